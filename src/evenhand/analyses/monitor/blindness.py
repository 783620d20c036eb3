"""Whether a rule can still be judged at the end of a log, so that "no alarm" means something.

A rule needs certain rows: some in each group's denominator, some in a second group, some selected and
some not. A thin period may lack them by chance. They have run out only if the last periods have
almost none, although the earlier ones predict many. Of c such rows in all, the number in the last
periods is Binomial(c, their share of all rows) while the rate is steady (Przyborowski and Wilenski 1940).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from evenhand.analyses.monitor.record import Blindness, Reading
from evenhand.analyses.monitor.sequential import ByPeriod
from evenhand.analyses.monitor.windows import Census
from evenhand.audits.evidence import NOT_JUDGED, Evidence
from evenhand.audits.wording.rules import some_names
from evenhand.rules.constraints.comparison import (
    NO_DENOMINATOR,
    NOTHING_TO_COMPARE,
    ZERO_RATIO,
    RateComparison,
    highest_of_others,
)
from evenhand.rules.declarations import Parity
from evenhand.rules.groupings.subgroups import Subgroups
from evenhand.rules.rates.metrics import denominator_moves, span
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

FEW = 5
"""So few rows show no breach at the levels of a monitor's tests."""
CHANCE = 1e-4
"""A lack of rows is no accident if it is less likely than this."""
THIN = 30, 200
"""The last periods are too thin with under half of a usual one's rows, held within these limits."""
SETTLED, BELOW, ERRORS = 50, 0.02, 3
"""A share of known outcomes is measured on `SETTLED` rows. Another is clearly lower if it is short by
`BELOW`, and by `ERRORS` standard errors."""
UNEVEN = "the outcome is known for"
LONGER = "the periods are too short to compare the groups within them, so choose longer ones"


def count_mature(census: Census) -> int:
    """The number of periods before the last ones whose outcomes are still arriving.

    Those are taken off the end for as long as their share of known outcomes is clearly below the
    highest that the periods before them reach together.
    """
    rows, known = (
        np.r_[0, np.cumsum(part)] for part in (census.counted, census.counted * census.coverage)
    )
    shares, end = divide(known, rows), len(census.counted)
    best = np.maximum.accumulate(shares * (rows >= SETTLED))
    for start in range(end - 1, 0, -1):
        if not (count := rows[end] - rows[start]) or not rows[start]:
            continue
        shortfall = max(best[start], shares[start]) - (known[end] - known[start]) / count
        variance = shares[end] * (1 - shares[end]) * (1 / count + 1 / rows[start])
        if shortfall > max(BELOW, ERRORS * np.sqrt(abs(variance))):
            end = start
        elif count >= SETTLED:
            break
    return end


class Shortage(NamedTuple):
    """The last periods, from `start` on, in which some `columns` have almost no rows, or `none`."""

    start: int
    columns: Array
    none: bool

    @property
    def almost(self) -> str:
        return "" if self.none else "almost "


class Sight:
    """One rule in the periods that have rows. The outcomes of the first `mature` ones have arrived."""

    def __init__(
        self,
        layout: Evidence,
        readings: Sequence[Reading],
        rates: ByPeriod,
        census: Census,
        mature: int,
    ) -> None:
        self._layout, self._rule, self._comparison = layout, layout.rule, layout.comparison
        self._readings, self._census = readings[:mature], census
        self._enough = np.clip(np.median(census.rows) / 2, *THIN)
        self._compared = np.zeros(census.members.shape, bool)
        self._compared[:, layout.listed] = True
        for at, one in enumerate(readings):
            self._compared[at] &= True if one.small is None else ~one.small
        self._faults = [_fault(one) for one in self._readings]
        sound = np.array([not fault for fault in self._faults])
        self._known = census.rows[:mature] * sound * [one.known for one in self._readings]
        """Per mature period, the rows that could show something."""
        self._sizes = rates.rows[:mature].max(axis=1) * sound[:, None]
        self._hits = np.nansum(np.abs(rates.values) * rates.rows, axis=1)[:mature, -1] * sound
        self._pairs = _pairs(self._comparison, self._sizes, self._compared[:mature])

    def lost(self) -> Blindness | None:
        """The first reason, if any, why the last periods can show no breach."""
        return next(self._causes(), None)

    def first(self) -> Blindness | None:
        """As `lost`, for a rule without any alarm, whose rows may never have sufficed for one."""
        sizes = self._census.needed.sum(axis=0, keepdims=True)
        pooled = _pairs(self._comparison, sizes, self._compared.max(axis=0, keepdims=True))[0]
        within = _pairs(self._comparison, self._census.needed, self._compared).sum()
        short = np.median(self._census.counted) <= 2 * self._comparison.shape[0]
        if self._rule.grouping.observed and within < pooled / 4 and short:
            return Blindness(0, LONGER)
        if found := self.lost():
            return found
        if not (pairs := self._pairs.sum()):
            return Blindness(0, self._faults[-1] or self._readings[-1].reason or NOTHING_TO_COMPARE)
        if pairs < _needed(self._comparison, max(one.risk for one in self._readings)):
            return Blindness(0, "too few rows are compared to show any breach")
        return None

    def _causes(self) -> Iterator[Blindness]:
        census, metric = self._census, self._rule.metric
        yield from self._lasting_fault()
        yield from self._constant_decisions()
        if self._rule.grouping.observed:
            # Decisions are known at once, so what they leave is looked at in all periods.
            yield from self._emptied(census.needed[:, :-1], census.members)
            yield from self._vanished()
            yield from self._lost_subgroups()
            share = divide(self._known, census.rows[: len(self._known)])[:, None]
            yield from self._emptied(self._sizes[:, :-1], census.members[: len(share)] * share)
        if run := self._run_out(self._pairs[:, None], self._known[:, None]):
            yield Blindness(run.start, f"{run.almost}{NOTHING_TO_COMPARE}")
        if self._comparison.ratio and not metric.of_scores:
            run = self._run_out(self._hits[:, None], self._known[:, None])
            if run or (self._pairs.any() and not self._hits.any()):
                yield Blindness(
                    run.start if run else 0, f"all rates are {run.almost if run else ''}0"
                )

    def _lasting_fault(self) -> Iterator[Blindness]:
        start = max((at + 1 for at, fault in enumerate(self._faults) if not fault), default=0)
        rows = self._census.rows[start : len(self._faults)]
        if not rows.size:
            return
        fault = self._faults[start + int(rows.argmax())]
        # One period's outcomes may look uneven by chance.
        lasting = rows.sum() >= self._enough and (len(rows) > 1 or not fault.startswith(UNEVEN))
        if lasting or not start:
            yield Blindness(start, fault)

    def _constant_decisions(self) -> Iterator[Blindness]:
        """Groups cannot differ where all rows get one decision. A bound is still kept or broken."""
        rows, selected = self._census.rows, self._census.selected
        if not isinstance(self._rule, Parity) or np.isnan(selected).any():
            return
        for who, counts in ("no one", selected), ("everyone", rows - selected):
            if not counts.any() and rows.sum() >= THIN[0]:
                yield Blindness(0, f"{who} is selected")
            elif run := self._run_out(counts[:, None], rows[:, None]):
                yield Blindness(run.start, f"{run.almost}{who} is selected")

    def _emptied(self, sizes: Array, members: Array) -> Iterator[Blindness]:
        """Groups that have rows, but none in the denominator. Both arrays are periods x groups."""
        compared, metric = self._compared[: len(sizes)], self._rule.metric
        sizes, members = sizes * compared, members * compared
        run = self._run_out(sizes, members)
        if run is None and denominator_moves(metric):
            unseen = (1 - divide(sizes.sum(), members.sum())) ** members.sum(axis=0)
            never = ~sizes.any(axis=0) & (unseen < CHANCE / sizes.shape[1])
            run = Shortage(0, np.flatnonzero(never), True) if never.any() else None
        if run:
            where = f" in {self._names(run)}" * (len(self._layout.groups) > 1)
            yield Blindness(run.start, f"there are {run.almost}no {metric.counted}{where}")

    def _vanished(self) -> Iterator[Blindness]:
        """Groups without recent rows, if their rows became unknown or little else is left to compare."""
        census = self._census
        members = census.members * self._compared.any(axis=0)
        if not (run := self._run_out(members, census.rows[:, None])):
            return

        def shares(counts: Array) -> Array:
            before, after = (np.add.reduceat(one, [0, run.start]) for one in (counts, census.rows))
            return np.asarray(before / after)

        own = min(shares(members[:, group])[0] for group in run.columns[: 10 * FEW])
        pairs = shares(_pairs(self._comparison, census.needed, self._compared))
        gone = f"there are {run.almost}no rows in {self._names(run)}"
        if np.diff(shares(census.unknown))[0] > own / 2:
            yield Blindness(run.start, f"{gone}, and more rows have an unknown group")
        elif pairs[1] < pairs[0] / 10:
            yield Blindness(run.start, gone)

    def _lost_subgroups(self) -> Iterator[Blindness]:
        """Named groups without rows. A value that is misspelt or recoded forms no group to watch."""
        census, fixed = self._census, self._layout.fixed
        if not isinstance(fixed.grouping, Subgroups):
            return
        members = census.members.reshape(-1, *self._comparison.shape).sum(axis=1)[:, : len(fixed)]
        run = self._run_out(members, census.rows[:, None])
        if (never := ~members.any(axis=0)).any() and census.rows.sum() >= self._enough:
            run = Shortage(0, np.flatnonzero(never), True)
        if run:
            names = some_names(fixed, run.columns, FEW)
            yield Blindness(run.start, f"there are {run.almost}no rows in {names}")

    def _run_out(self, counts: Array, among: Array) -> Shortage | None:
        """The columns of `counts`, periods x columns, that have run out relative to the rows `among`."""
        late, rows = (np.cumsum(part[::-1], axis=0)[::-1] for part in (counts, among))
        share = np.broadcast_to(divide(rows, rows[0]), late.shape)
        thick = np.cumsum(self._census.rows[: len(late)][::-1])[::-1, None] >= self._enough
        expected = (late[0] - late) * divide(share, 1 - share)
        starts, columns = np.nonzero(thick & (late <= FEW) & (10 * late < expected))
        found = late[starts, columns]
        chance = betainc(late[0, columns] - found, found + 1, 1 - share[starts, columns])
        if not (sure := chance < CHANCE / counts.shape[1]).any():
            return None
        start = starts[chance.argmin()]
        columns = columns[sure & (starts == start)]
        return Shortage(int(start), columns, not late[start, columns].any())

    def _names(self, run: Shortage) -> str:
        return some_names(self._layout.groups, run.columns, FEW)


def _fault(reading: Reading) -> str:
    """Why a period cannot be judged. It is empty if the period only lacks some kind of rows."""
    if reading.reason in (None, NO_DENOMINATOR, NOTHING_TO_COMPARE, ZERO_RATIO):
        return ""
    return str(reading.reason).removeprefix(f"{NOT_JUDGED}: ")


def _pairs(comparison: RateComparison, sizes: Array, compared: Array) -> Array:
    """Per period, the rows on the smaller side of the largest comparison, summed over the strata.

    `sizes` is periods x rates, and `compared` is periods x groups.
    """
    own, other = comparison.by_stratum(sizes)
    own = own * compared.reshape(own.shape)
    if comparison.pairwise:
        other = np.nan_to_num(highest_of_others(own))
    elif comparison.rule.against == "overall":
        other = other - own
    elif comparison.rule.against is None:
        other = own
    else:
        other = own[:, [comparison.reference]] * (np.arange(own.shape[1]) != comparison.reference)
    return np.minimum(own, other).max(axis=1).reshape(len(sizes), -1).sum(axis=1)


def _needed(comparison: RateComparison, risk: float) -> float:
    """The fewest rows that can show a breach: n rows that all agree have the limit risk^(1/n)."""
    ends = np.array(span(comparison.rule.metric))
    if not np.isfinite(ends).all() or not risk:
        return FEW + 1
    worst = (comparison.sides[:, :2, None] * ends).max(axis=2).sum(axis=1) + comparison.sides[:, 2]
    room = worst.max() / (np.ptp(ends) or 1)
    return float(max(FEW + 1, np.log(risk) / np.log1p(-room) if 0 < room < 1 else 0))
