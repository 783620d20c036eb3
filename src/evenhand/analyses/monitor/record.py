"""The parts of a monitor: its periods, and each rule's reading in each period."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time
from functools import cached_property
from typing import Any

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.findings import Finding
from evenhand.audits.verdicts import INCONCLUSIVE
from evenhand.data.columns import to_text
from evenhand.rules.rates.metrics import is_selection_rate
from evenhand.utils.checks import Array

VIOLATED, NO_ALARM, UNDEFINED, LEFT_OUT = "violated", "no alarm", "undefined", "left out"
NO_ROWS, WAITING = "the period has no rows", "its outcomes are still arriving"


@dataclass(frozen=True)
class Period:
    """`label` is the user's own value, and `elapsed` the share of the period that its rows cover."""

    label: Any
    rows: int = 0
    elapsed: float = 1.0

    @property
    def name(self) -> str:
        dated = isinstance(self.label, datetime) and self.label.time() == time()
        return to_text(self.label.date() if dated else self.label).strip()


@dataclass(frozen=True)
class Breach:
    """A rule that is shown to be broken on a run of periods that ends in the present one.

    `starts` has, for each group, the first period of the shortest run that shows it, or -1. `evidence`
    is that of the shortest of all those runs, which is `provisional` if it lacks rows or outcomes.
    """

    starts: Array
    evidence: Evidence
    provisional: bool

    @property
    def since(self) -> int:
        return int(self.starts.max())


@dataclass(frozen=True)
class Reading:
    """One rule in one period. Without `evidence`, the `obstacle` says why there is none.

    `compared` is the evidence without the groups that are too `small`. `known` is the share of the
    rows that have the outcome which the rule needs. `risk` is the chance that the period's intervals
    may miss.
    """

    evidence: Evidence | None = None
    obstacle: str = NO_ROWS
    known: float = 1.0
    compared: Evidence | None = None
    small: Array | None = None
    risk: float = 0.0
    breach: Breach | None = None

    @property
    def reason(self) -> str | None:
        """Why the rule has no figure in this period, if it has none."""
        return self.compared.status.undefined_reason if self.compared else self.obstacle

    @property
    def verdict(self) -> str:
        return VIOLATED if self.breach else UNDEFINED if self.reason else NO_ALARM

    @property
    def constant(self) -> bool:
        """Whether the rule is on selection rates, and this period selects everyone or no one."""
        if self.evidence is None or self.reason or self.evidence.curve:
            return False
        everyone = self.evidence.rates.values[-1]
        return is_selection_rate(self.evidence.rule.metric) and round(everyone, 12) in (0, 1)

    @cached_property
    def finding(self) -> Finding | None:
        """The period's intervals. Its verdicts are all inconclusive, since alarms come from `breach`."""
        if self.compared is None:
            return None
        risks = self.risk / (2 * len(self.compared.listed)), self.risk / 2
        return _undecided(self.compared, *risks)

    @property
    def figures(self) -> tuple[float, float, float]:
        """The rule's own figure and its limits."""
        if self.finding is None or self.reason:
            return np.nan, np.nan, np.nan
        return self.finding.evidence.attained, *self.finding.limits


@dataclass(frozen=True)
class Blindness:
    """Why a rule cannot be judged, from the period at the position `since` to the last one."""

    since: int
    reason: str


@dataclass(frozen=True)
class Track:
    """One rule, with a reading for each period.

    `layout` is the evidence of all rows, which names the groups. `present` is periods
    x groups, and says which have rows. `obstacle` says why the periods cannot be judged together, if
    they cannot. `trained` names the groups that a model had fixed, if one had. `blindness` is None
    while the rule can still raise an alarm.
    """

    layout: Evidence
    readings: Sequence[Reading]
    present: Array
    obstacle: str = ""
    trained: Sequence[str] | None = None
    blindness: Blindness | None = None

    @property
    def alarm(self) -> int | None:
        """The position of the first period with an alarm."""
        return next((at for at, one in enumerate(self.readings) if one.breach), None)

    @property
    def has_figures(self) -> bool:
        return any(one.verdict != UNDEFINED for one in self.readings)

    @property
    def judged_until(self) -> int | None:
        """The position of the last period before those whose outcomes are still arriving, if any are."""
        reasons = [one.reason for one in self.readings]
        if WAITING not in reasons:
            return None
        return max(at for at in range(reasons.index(WAITING)) if reasons[at] != NO_ROWS)

    @property
    def missed_overall(self) -> bool:
        """Whether all rows together are past the bound, if no period omits groups or outcomes."""
        fit = (r.compared is r.evidence and (r.evidence or not r.known % 1) for r in self.readings)
        return all(fit) and not self.obstacle and 0 < self.layout.status.worst < np.inf

    def summary(self) -> dict[str, Array]:
        """The rule's rows of `Monitor.summary`, with positions for the periods."""
        count, figures = len(self.readings), np.array([one.figures for one in self.readings])
        return {
            "period": np.arange(count),
            "rule": np.full(count, str(self.layout.rule), object),
            "measure": np.full(count, self.layout.measure, object),
            **dict(zip(("value", "low", "high"), figures.T, strict=True)),
            "verdict": np.array([one.verdict for one in self.readings], object),
            "since": np.array([one.breach.since if one.breach else -1 for one in self.readings]),
            "known": np.array([one.known for one in self.readings]),
            "reason": np.array([one.reason for one in self.readings], object),
        }

    def frame(self, at: int) -> dict[str, Array]:
        """The rule's rows of `Monitor.to_frame` for one period, with positions for the periods."""
        reading, listed = self.readings[at], self.layout.listed
        found = (reading.finding or self._unread).frame()
        if (evidence := reading.evidence) is None:
            blank = {k: np.nan * part for k, part in found.items() if part.dtype.kind == "f"}
            found |= blank | {"n": 0 * found["n"]}
        verdicts = np.where(np.isnan(found["violation"]), UNDEFINED, NO_ALARM).astype(object)
        if evidence and reading.small is not None:
            small = reading.small[listed] & self.present[at, listed]
            found["value"] = np.where(small, evidence.rates.values[listed], found["value"])
            verdicts[small] = LEFT_OUT
        since = reading.breach.starts[listed] if reading.breach else np.full(len(listed), -1)
        verdicts[since >= 0] = VIOLATED
        return found | {"period": np.full(len(listed), at), "verdict": verdicts, "since": since}

    @cached_property
    def _unread(self) -> Finding:
        return _undecided(self.layout, None, None)


def _undecided(evidence: Evidence, *risks: float | None) -> Finding:
    count = len(evidence.groups)
    return Finding(evidence, np.full(count, INCONCLUSIVE), np.full(count, np.nan), None, *risks)
