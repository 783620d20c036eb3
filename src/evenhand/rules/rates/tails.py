"""Bounds on the value of an unsampled row, for values without a known range.

A mean's confidence limits allow for one such row: see `rules.rates.means`. All groups share the sample's
tails, so a group in which nobody has claimed is given the size of the other groups' claims.
"""

from dataclasses import dataclass

import numpy as np

from evenhand.data.weights import RowWeights
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

Ends = tuple[float, float]

FEW_ROWS = 30
"""The range of a few rows says little about the next one. See `_ends`."""
RARER, MAX_RARER, MAX_HEAVINESS = 6, 200, 2
"""See `_tail_end`. A greater heaviness comes of a few outliers over values that are nearly tied."""


@dataclass(frozen=True)
class Tails:
    """The ends of a missed row's `values`, and of its `totals`: weight * (value - `centre`).

    A claim on a policy of one day has a huge rate and an ordinary total. Under survey weights it is
    the totals that differ widely. A missed row must lie within both.
    """

    values: Ends
    totals: Ends = (-np.inf, np.inf)
    centre: float = 0.0

    def at(self, weight: Array) -> tuple[Array, Array]:
        """The lowest and the highest value of a missed row of each weight."""
        low, high = (self.centre + total * divide(1.0, weight, np.nan) for total in self.totals)
        return np.fmax(self.values[0], low), np.fmin(self.values[1], high)


def tails_of(values: Array, source: Array, sign: float, of_rows: RowWeights, span: Ends) -> Tails:
    """The tails of `values`, which lie within `span`.

    The values come of a `source`, such as the labels. Where most of that is one number, as claims are
    mostly 0, only the other rows show the tails, and they alone count as the sample. If that number
    is 0 and the others all have one sign, no row lies beyond 0: the values' other end is that of the
    rows at 0. The values rise with the source, and have the `sign` of such rows; or `sign` is 0.
    """
    used = of_rows.weights > 0
    weights, values, source = of_rows.weights[used], values[used], source[used]
    counts, centre = 1.0 * of_rows.row_counts[used], float(np.average(values, weights=weights))
    usual = _median(source, None if of_rows.merged is None else counts)
    telling, totals = source != usual, (values - centre) * of_rows.squares[used] / weights
    by_row = by_unit = telling
    number = counts.sum(), counts[telling].sum()
    if of_rows.person is not None:
        person = np.unique(of_rows.person[used], return_inverse=True)[1]
        totals = np.bincount(person, (values - centre) * weights).astype(np.float64)
        by_unit = np.bincount(person, telling) > 0
        number = len(by_unit), by_unit.sum()
    closed = sign if usual == 0 and (sign * source >= 0).all() else 0
    found = []
    for part, shown in ((values, by_row), (totals, by_unit)):
        low, high = _ends(part, shown, number[1])
        if closed and not shown.all():
            near = _ends(part[~shown], ~shown[~shown], number[0] - number[1])
            low, high = (
                (min(near[0], part.min()), high) if closed > 0 else (low, max(near[1], part.max()))
            )
        found.append((low, high))
    return Tails((max(found[0][0], span[0]), min(found[0][1], span[1])), found[1], centre)


def _median(values: Array, counts: Array | None) -> float:
    if counts is None:
        return float(np.partition(values, len(values) // 2)[len(values) // 2])
    return float(np.quantile(values, 0.5, method="inverted_cdf", weights=counts))


def _ends(values: Array, telling: Array, count: float) -> Ends:
    """The values' minimum and maximum, each moved outward by range * (1 + `FEW_ROWS` / `count`).

    `count` is the number of independent rows among the `telling` ones. With none, there are no ends.
    Past the largest of many rows, twice its size is the mean of the heaviest Pareto tail with a
    variance. A tail that shows itself to be heavier, as that of squared errors does, reaches further.
    """
    if count <= 0:
        return -np.inf, np.inf
    least, most = float(values.min()), float(values.max())
    beyond = (most - least or max(abs(most), 1)) * (1 + FEW_ROWS / count)
    middle = float(np.median(values))
    distances = values[telling] - middle
    return (
        min(least - beyond, middle - _tail_end(-distances, count)),
        max(most + beyond, middle + _tail_end(distances, count)),
    )


def _tail_end(distances: Array, count: float) -> float:
    """The value that is r times as rare as the largest, in a Pareto tail: largest * r^h.

    h is Hill's (1975) estimate from the sqrt(count) largest: the mean logarithm of their ratios to the
    next one. r is `RARER`, and more for few rows, whose h is unsure. It is set so that the limits hold
    for the squares of log-normal values: see `benchmarks/score_audits.py`.
    """
    positive = distances[distances > 0]
    taken = min(int(len(distances) / count**0.5), len(positive) - 1)
    if taken < 1:
        return 0.0
    largest = np.partition(positive, -taken - 1)[-taken - 1 :]
    heaviness = float(np.log(largest[1:] / largest[0]).mean())
    rarer = min(RARER * (1 + FEW_ROWS / count) ** 4, MAX_RARER)
    return float(largest.max() * rarer ** min(heaviness, MAX_HEAVINESS))
