"""The search under one rule, and how its risk of a false finding is shared among the groups.

The groups are all conjunctions of up to `depth` conditions that have `min_size` rows. Which groups
those are, and each one's part of the risk, depend on the features and on which rows are in the
metric's denominator, but not on the rates. The parts add up to the whole. So by the union bound, no
group within the bound passes its test, except with that risk (weighted Bonferroni; Genovese, Roeder
and Wasserman 2006). That holds in whatever order the groups are tried, and whichever are left untried.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, count
from math import comb, prod

import numpy as np
from scipy.special import ndtri

from evenhand.analyses.subgroups.conditions import Searched
from evenhand.analyses.subgroups.screening import Candidate, Screen, limits, priority
from evenhand.analyses.subgroups.testing import Found, Tester
from evenhand.rules.declarations import Rule
from evenhand.utils.checks import Array

MAX_GROUPS, MAX_IN_SET, MAX_SETS, MAX_VISITS = 2e9, 5e6, 200_000, 2e10
"""Limits on the groups in all and in one set of columns, on those sets, and on the sets times the rows."""
MAX_FINDINGS = 10
MAX_FAILURES = 8
"""A side is given up once so many of its best candidates in a row have failed their tests."""
DEEPEST, FINE = 0.7, 0.02
"""The shares of the risk for the groups with most conditions, and for those on the finer grid."""
SIMPLER = 0.5
"""The score that one more condition must gain, so that a tie goes to the simpler group."""
SIZES = (30, 100, 300, 1_000, 3_000, 10_000, 100_000)


@dataclass(frozen=True)
class Outcome:
    """What the search under one rule has found among the `n` rows of its denominator.

    `detectable` has, by a group's size, the distance from the `overall` rate that would be found in
    a group of one condition, and in one of `depth` conditions.
    """

    rule: Rule
    n: int
    overall: float
    found: list[Found]
    depth: int
    detectable: dict[int, tuple[float, float]]


def count_groups(columns: Sequence[Searched], depth: int) -> float:
    """The number of conjunctions of up to `depth` conditions, whatever their sizes."""
    by_depth = np.eye(depth + 1)[0]
    for column in columns:
        by_depth[1:] += by_depth[:-1] * len(column)
    return float(by_depth[1:].sum())


def check_size(columns: Sequence[Searched], depth: int, rows: int) -> None:
    groups = count_groups(columns, depth)
    sets = sum(comb(len(columns), size) for size in range(1, depth + 1))
    largest = prod(sorted(max(len(one), one.bins) for one in columns)[-depth:])
    sizes = {
        "groups": (groups, MAX_GROUPS),
        "groups in one set of columns": (largest, MAX_IN_SET),
        "sets of columns": (sets, MAX_SETS),
        "sets of columns times rows": (sets * rows, MAX_VISITS),
    }
    for what, (size, limit) in sizes.items():
        if size > limit:
            raise ValueError(
                f"At depth {depth}, {len(columns):,} columns make {size:,.0f} {what}, past the limit "
                f"of {limit:,.0f}. Lower depth, or give fewer columns."
            )


class Search:
    """Takes the strongest group that passes its test, sets its rows aside, and looks again.

    A later group must pass its test on all rows, and also stand out among the rows that are left. So a
    group is not found merely for overlapping an earlier one, or for being all the others.
    """

    def __init__(
        self, tester: Tester, columns: Sequence[Searched], depth: int, min_size: int, risk: float
    ) -> None:
        self._tester, self._columns, self._min_size = tester, columns, min_size
        signs = list(limits(tester.rule, tester.overall))
        self._screen = Screen(tester.terms, tester.rule, min_size)
        risk /= len(signs)
        self._fine_risk = FINE * risk / count_groups([one.finer for one in columns], depth)
        weights, best = np.zeros(depth + 1), []
        for size in range(1, depth + 1):
            for chosen in combinations(columns, size):
                candidates, weight = self._screen.best(chosen, signs)
                weights[size] += weight
                best += candidates
        if not weights.any():
            raise ValueError(
                f"No group has {min_size:,} of the {tester.n:,} rows in the denominator of "
                f"{tester.rule.metric.name}. Lower min_size, or scan more rows."
            )
        self._depth = deepest = int(np.flatnonzero(weights)[-1])
        shares = np.append(np.full(deepest - 1, (1 - DEEPEST) / max(deepest - 1, 1)), DEEPEST)
        weights = weights[1 : deepest + 1]
        risks = np.maximum.accumulate((shares / weights)[::-1])[::-1]  # no simpler group gets less
        self._risks = (1 - FINE) * risk * risks / (risks @ weights)
        """By the number of conditions less one, the risk of a group with a weight of 1."""
        self._found: list[Found] = []
        self._queue: list[tuple[float, int, int, Candidate]] = []
        self._fresh: set[tuple[tuple[Searched, ...], int]] = set()
        self._order = count()
        self._enqueue(best)

    def _enqueue(self, candidates: list[Candidate]) -> None:
        for one in candidates:
            size = len(one.columns)
            rank = SIMPLER * size - one.score - np.log(self._risks[size - 1])
            heapq.heappush(self._queue, (rank, next(self._order), len(self._found), one))

    def _refresh(self, chosen: set[Searched], sign: int) -> bool:
        """Screen a set of columns on the rows that are left, unless that is done. Say if it was not."""
        columns = tuple(one for one in self._columns if one in chosen)
        if not 0 < len(columns) <= self._depth or (columns, sign) in self._fresh:
            return False
        self._fresh.add((columns, sign))
        self._enqueue(self._screen.best(columns, [sign])[0])
        return True

    def _candidates(self, failures: Counter[int]) -> Iterator[Candidate]:
        """The strongest candidate at each moment.

        After a finding, a set of columns is screened again only when it comes to the top, or when a
        set with one column more or less does.
        """
        while self._queue:
            *_, found_before, one = heapq.heappop(self._queue)
            chosen = set(one.columns)
            if failures[one.sign] >= MAX_FAILURES:
                continue
            if found_before < len(self._found):
                self._refresh(chosen, one.sign)
            elif self._found and sum(self._refresh(chosen ^ {c}, one.sign) for c in self._columns):
                self._enqueue([one])
            else:
                yield one

    def _risk(self, conditions: int, rows: int) -> float:
        return float(self._risks[conditions - 1] * priority(rows))

    def run(self) -> Outcome:
        tester, failures = self._tester, Counter[int]()
        left = np.ones(len(tester.terms.rows), bool)
        for candidate in self._candidates(failures):
            if (found := self._tested(candidate, left)) is None:
                failures[candidate.sign] += 1
                continue
            self._found.append(found)
            left &= ~tester.members(found.conditions)[tester.terms.rows]
            if len(self._found) == MAX_FINDINGS or left.sum() < self._min_size:
                break
            self._screen = Screen(tester.terms.take(left), tester.rule, self._min_size)
            failures.clear()
            self._fresh.clear()
            self._refresh(set(candidate.columns), candidate.sign)
        half = tester.n // 2
        larger = (*(n for n in SIZES if 1.5 * n <= half), half)
        sizes = [self._min_size, *(n for n in larger if n > self._min_size)]
        detectable = {
            n: (
                tester.detectable(n, self._risk(1, n)),
                tester.detectable(n, self._risk(self._depth, n)),
            )
            for n in sizes
        }
        return Outcome(tester.rule, tester.n, tester.overall, self._found, self._depth, detectable)

    def _tested(self, candidate: Candidate, left: Array) -> Found | None:
        tester, conditions = self._tester, candidate.conditions
        inside = tester.members(conditions)[tester.terms.rows]
        if (rows := int(inside.sum())) < self._min_size:
            return None
        risk = self._risk(len(conditions), rows) * candidate.weight
        needed = ndtri(risk) ** 2 / 2 * (1 - inside[left].mean())
        # The screen may understate a group by half, so it only spares the tests of hopeless ones.
        if (
            candidate.strength < (needed if self._found else needed / 2)
            or inside[left].sum() < rows / 2
        ):
            return None
        if (found := tester.test(conditions, candidate.sign, risk)) is None:
            return None
        refined = self._refined(candidate)
        if refined == conditions:
            return found
        return tester.test(refined, candidate.sign, self._fine_risk) or found

    def _refined(self, candidate: Candidate) -> dict[str, object]:
        """Move the ends of each range on the finer grid, where that gains more than chance would."""
        conditions, strength = candidate.conditions, candidate.strength
        for column in (one.finer for one in candidate.columns if one.finer is not one):
            others = {name: one for name, one in conditions.items() if name != column.name}
            within = self._tester.members(others)[self._screen.terms.rows]
            for better in self._screen.best((column,), [candidate.sign], within)[0]:
                if better.strength > strength + np.log(len(column)) / 2:
                    conditions, strength = conditions | better.conditions, better.strength
        return conditions
