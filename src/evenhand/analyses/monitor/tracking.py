"""From rows and their periods to each rule's readings and alarms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evenhand.analyses.monitor import sequential
from evenhand.analyses.monitor.blindness import Sight, count_mature
from evenhand.analyses.monitor.periods import Periods
from evenhand.analyses.monitor.record import WAITING, Blindness, Breach, Period, Reading, Track
from evenhand.analyses.monitor.result import Monitor
from evenhand.analyses.monitor.sequential import ByPeriod
from evenhand.analyses.monitor.windows import Census, RuleLog
from evenhand.analyses.monitor.wording import blind_sentences
from evenhand.audits.evidence import NOT_JUDGED, Evidence
from evenhand.audits.predictions import Predictions
from evenhand.data.sensitive import MISSING
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.inverted import NotInvertibleError
from evenhand.rules.rule_sets import need_labels
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn

NOT_APART = f"{NOT_JUDGED}: too few rows tell the true groups apart"
HELD_BACK = (
    "the known outcomes alone would raise an alarm, but too many stay unknown to show a breach"
)
MAX_RATES = 20_000_000
"""The limit on the periods times the groups times the cutoffs of one rule, which bounds the memory."""


def check_rules(rules: Sequence[Rule], has_labels: bool) -> None:
    """Refuse rules that have no test at a known level, and a set in which none can ever be read."""
    if not rules:
        raise ValueError("rules is empty, so there is nothing to monitor. Give at least one rule.")
    for rule in rules:
        if rule.metric.has_queries or rule.first:
            raise ValueError(
                f"The rule '{rule}' cannot be monitored, since it is on a ranking metric. "
                "Audit each period's queries."
            )
        if not rule.grouping.observed and not rule.grouping.additive:
            raise ValueError(
                f"The rule '{rule}' cannot be monitored: its groups are drawn at random, and so can "
                'show no breach. Use method="invert".'
            )
    if not has_labels and all(need_labels([rule]) for rule in rules):
        raise ValueError(
            f"The rule '{rules[0]}' reads the true labels, and there are none. Give them, and leave "
            "empty those that are not known yet."
        )


def watch(rules: Sequence[Rule], rows: Predictions, periods: Periods, confidence: float) -> Monitor:
    """The rules, each once for every class that it counts, share the risk equally."""
    counts = np.bincount(periods.codes, rows.row_weights.row_counts, len(periods.periods))
    timeline = [replace(one, rows=int(n)) for one, n in zip(periods.periods, counts, strict=True)]
    each, tracks = list(rows.by_rule(rules)), []
    for rule, own in each:
        log = RuleLog(rule, own, periods.codes, len(timeline), confidence)
        track = _Tracker(log, timeline, (1 - confidence) / len(each)).track()
        tracks.append(replace(track, trained=rule.fixed.names() if rule.fixed else None))
    monitor = Monitor(timeline, tracks, confidence, rows.selection)
    for sentence in blind_sentences(monitor):
        warn(sentence)
    return monitor


class _Tracker:
    """One rule's tests. Time is counted in the periods that have rows, so that empty ones cost no risk."""

    def __init__(self, log: RuleLog, timeline: Sequence[Period], risk: float) -> None:
        self._log, self._timeline, self._risk = log, timeline, risk
        self._layout, self._obstacle = log.layout(), ""
        self._times = [at for at, period in enumerate(timeline) if period.rows]
        self._readings, groups = [Reading()] * len(timeline), len(self._layout.groups)
        shares = len(self._layout.all_values)
        if len(timeline) * groups * shares > MAX_RATES:
            raise ValueError(
                f"The rule '{self._layout.rule}' has {groups * shares:,} rates in each of "
                f"{len(timeline):,} periods, which is past the limit of {MAX_RATES:,} in all. Choose "
                "longer periods, or make fewer groups."
            )
        self._present = np.zeros((len(timeline), groups), bool)
        self._sizes = np.zeros((len(timeline) + 1, groups))
        """The groups' sizes before each period, and at the end."""
        self._known, self._counted, self._expected = np.zeros((3, len(timeline)))
        self._rates = ByPeriod(*np.zeros((3, len(timeline), shares, groups + 1)))
        self._missing = np.array([MISSING in name for name in self._layout.groups.names()])
        self._censuses: list[Census] = []

    def track(self) -> Track:
        for count, at in enumerate(self._times, start=1):
            self._sizes[at : at + 2] = self._sizes[self._times[count - 2] + 1] if count > 1 else 0
            reading = self._readings[at] = self._read(at, self._runs(count)[1])
            self._readings[at] = replace(reading, breach=self._breach(count))
        census = Census(*map(np.array, zip(*self._censuses, strict=True)))
        mature, readings = count_mature(census), list(self._readings)
        for at in self._times[mature:]:
            if not readings[at].breach:
                readings[at] = Reading(obstacle=WAITING, known=readings[at].known)
        track = Track(self._layout, readings, self._present, self._obstacle)
        return replace(track, blindness=self._blindness(census, mature, track.alarm is not None))

    def _runs(self, count: int) -> tuple[list[list[int]], float]:
        """The runs of periods that end in the `count`-th, and the risk of each."""
        lengths = sequential.window_lengths(count)
        risk = self._risk * sequential.risk_at(count) / len(lengths)
        return [self._times[count - length : count] for length in lengths], risk

    def _blindness(self, census: Census, mature: int, alarmed: bool) -> Blindness | None:
        readings = [self._readings[at] for at in self._times]
        if readings[-1].breach:
            return None
        sight = Sight(self._layout, readings, self._rates.take(self._times), census, mature)
        found = sight.lost() if alarmed else sight.first() or self._held_back(mature)
        return found and replace(found, since=self._times[found.since])

    def _held_back(self, mature: int) -> Blindness | None:
        """The first alarm that the mature periods would have without their rows of unknown outcome."""
        lacking = np.cumsum((self._known < self._counted)[self._times[:mature]])
        self._obstacle = ""
        for at in np.flatnonzero(lacking).tolist():
            if breach := self._breach(at + 1, known_only=True):
                return Blindness(self._times.index(breach.since), HELD_BACK)
        if self._obstacle and (lasting := self._log.of(self._times[:mature]).obstacle):
            return Blindness(0, lasting.removeprefix(f"{NOT_JUDGED}: "))
        return None

    def _read(self, at: int, risk: float) -> Reading:
        """One period by itself. Its figures are kept for the windows that hold it."""
        members, rows = np.zeros(len(self._missing) + 1), np.array(self._timeline[at].rows)
        self._censuses.append(Census(rows, members[:-1], members, *np.array([1, np.nan, 0])))
        try:
            window = self._log.of([at])
            rows, sizes = window.sizes()
            self._present[at], self._counted[at] = np.abs(rows) > 1e-9, window.counted
            self._censuses[-1] = window.census(self._missing)
            self._expected[at] = window.counted / self._timeline[at].elapsed
            known = window.known / window.counted if window.counted else 1.0
            if window.obstacle:
                return Reading(obstacle=window.obstacle, known=known)
            small = self._log.small(sizes, self._sizes[at] + sizes)
            evidence, compared = window.evidence(small)
        except NotInvertibleError:
            return Reading(obstacle=NOT_APART)
        self._known[at] = window.known
        self._sizes[at + 1] += sizes
        for part, own in zip(self._rates, ByPeriod.of(evidence), strict=True):
            part[at] = own
        level = sequential.risk_when(risk, self._share_known([at]))
        return Reading(evidence, "", known, compared, small, level)

    def _share_known(self, run: Sequence[int], known_only: bool = False) -> float:
        expected = self._expected[run].sum()
        known = self._counted if known_only else self._known
        return known[run].sum() / expected if expected else 1.0

    def _breach(self, count: int, known_only: bool = False) -> Breach | None:
        """Test the runs that end in the `count`-th period, the shortest first.

        Periods without a reading are passed over. With `known_only`, so are rows without an outcome.
        """
        last = self._readings[self._times[count - 1]].evidence
        if last is None or not (last.status.violation > 0).any():
            return None
        starts, first = np.full(len(self._layout.groups), -1), None
        runs, risk = self._runs(count)
        for run in runs:
            known = self._share_known(run, known_only)
            run = [at for at in run if self._readings[at].evidence is not None]
            level, rates = sequential.risk_when(risk, known), self._rates.take(run)
            so_far = self._sizes[run[-1] + 1]
            small = self._log.small(so_far - self._sizes[run[0]], so_far)
            suspects = sequential.suspects(self._layout.comparison, rates, small, level)
            if not level or not (suspects & (starts < 0)).any():
                continue
            if (together := self._together(run, small)) is None:
                continue
            together = _of_known(together) if known_only else together
            groups = sequential.broken_groups(together, rates, level)
            starts[groups[starts[groups] < 0]] = run[0]
            if groups.size and first is None:
                first = together, known < 1
        return first and Breach(starts, *first)

    def _together(self, run: Sequence[int], small: Array) -> Evidence | None:
        """Periods may each be too small to show an obstacle that their rows together do."""
        try:
            if not (window := self._log.of(run)).obstacle:
                return window.evidence(small)[1]
            self._obstacle = window.obstacle
        except NotInvertibleError:
            self._obstacle = NOT_APART
        return None


def _of_known(evidence: Evidence) -> Evidence:
    curve = evidence.curve and replace(evidence.curve, stack=_of_known(evidence.curve.stack))
    return replace(evidence, least=None, most=None, curve=curve)
