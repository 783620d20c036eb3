"""The means of a value of each row, such as its score or its error, with their confidence limits.

All of it comes from power sums, which add up over cells as counts do.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaincinv

from evenhand.rules.rates.base import Rates
from evenhand.rules.rates.estimates import Estimate, NormalEstimate, Summary
from evenhand.rules.rates.inverted import InvertedRates
from evenhand.rules.rates.layouts import Groups, Matrix
from evenhand.rules.rates.metrics import ScoreMetric, is_residual, span
from evenhand.rules.rates.persons import Visits
from evenhand.rules.rates.tails import Tails, tails_of
from evenhand.utils.checks import Array
from evenhand.utils.numeric import TINY, divide


@dataclass(frozen=True)
class MeanEstimate(Estimate):
    """Means of values from about `lower` to `upper`, either of which may be infinite.

    With each unit's share p of the weight and its distance d from the mean, `variance` is
    sum(p^2 d^2), `third` is sum(p^3 d^3), and `inverse_effective_n` is sum(p^2).
    """

    third: Array
    inverse_effective_n: Array
    lower: Array
    upper: Array

    def widths(self, alpha: float) -> tuple[Array, Array]:
        """Gaffke's limits (see Learned-Miller and Thomas 2019), at Kish's effective sample size.

        A sample from a skewed law tends to miss the tail, and then understates both its mean and its
        variance. Gaffke's limit allows for that: it is a quantile
        of the mean under Dirichlet weights, with one more row at the end of the range. For 0/1 values
        it is Clopper and Pearson's. The quantile here is that of a gamma law with three equal moments.
        """
        rows = divide(1.0, self.inverse_effective_n * 1e9, np.nan) * 1e9
        square, cube, found = self.variance * rows, self.third * rows**2, []
        for sign, room in ((-1, self.values - self.lower), (1, self.upper - self.values)):
            room = np.maximum(room, 0)
            endless = np.isinf(room)
            gaffke = _dirichlet_quantile(
                rows, square, sign * cube, np.where(endless, 0, room), alpha
            )
            found.append(np.where(endless, room, np.clip(gaffke, 0, room)))
        return found[0], found[1]


def _dirichlet_quantile(
    rows: Array, square: Array, cube: Array, room: Array, alpha: float
) -> Array:
    """The upper alpha quantile of the mean of `rows` values of mean 0, and one more at `room`.

    `square` and `cube` are the means of the values' powers. Under flat Dirichlet weights on n + 1
    points with central moments m2 and m3, the mean has m2 / (n + 2) and 2 m3 / ((n + 2) (n + 3)).
    """
    mean = room / (rows + 1)
    second = (rows * (square + mean**2) + (room - mean) ** 2) / (rows + 1)
    third = (rows * (cube - 3 * mean * square - mean**3) + (room - mean) ** 3) / (rows + 1)
    deviation = np.sqrt(second / (rows + 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        skew = np.nan_to_num(2 * third / ((rows + 2) * (rows + 3)) / deviation**3)
    shape = 4 / np.clip(np.abs(skew), 1e-3, 10) ** 2
    beyond = np.abs(gammaincinv(shape, np.where(skew > 0, 1 - alpha, alpha)) - shape)
    return mean + deviation * beyond / np.sqrt(shape)


def summarize_means(
    rates: Rates, labels: Array, scores: Array, probabilities: bool, with_rest: bool
) -> Summary:
    """The evidence about a `ScoreMetric`. `rates` gives the groups and the weights.

    If the scores are `probabilities`, the range of the values is known.
    """
    metric, weights = rates.metric, rates.weights
    assert isinstance(metric, ScoreMetric)
    values, of_rows = metric.values(1.0 * labels, scores), rates.row_weights
    if metric.standardized:
        squared = (scores - np.average(scores, weights=weights)) ** 2
        # Tied scores have no spread to divide by, though rounding leaves them a little.
        variance = np.average(squared, weights=weights) * (np.ptp(scores[weights > 0]) > 0) or 1.0
        scale, squared = float(np.sqrt(variance)), squared / variance
    else:
        scale = 1.0
    values = values / scale
    if probabilities:
        tails = Tails((-1.0 if is_residual(metric) else 0.0, 1 / scale))
    else:
        source = labels if metric.of_errors else scores
        sign = np.sign(np.average(source, weights=weights) or np.average(scores, weights=weights))
        tails = tails_of(values, source, sign * (span(metric)[0] < 0), of_rows, span(metric))
    summary = _summary(rates, values, tails, with_rest)
    if not metric.standardized:
        return summary
    everyone = Groups(Matrix(np.ones((0, 1))), np.zeros(len(scores), np.intp), 0)
    reach = tails_of(squared, scores, 0, of_rows, (0, np.inf))
    return replace(summary, spread=_Sums(everyone, rates, squared, reach, True).estimate())


def _summary(rates: Rates, values: Array, tails: Tails, with_rest: bool) -> Summary:
    counts = np.maximum(rates.groups.sum(1.0 * rates.row_weights.row_counts)[:-1], 0)
    rows = np.rint(counts).astype(int)
    if isinstance(rates, InvertedRates):
        return Summary(rows, _inverted(rates, values, tails))
    sums = _Sums(rates.groups, rates, values, tails, with_rest)
    if not with_rest:
        return Summary(rows, sums.estimate())
    wholes, (size, _, squares, *_) = rates.groups.wholes, sums.totals
    share, inner = divide(size[:-1], size[wholes]), squares[:-1]
    spread = (1 - share) ** 2 * inner + share**2 * np.maximum(squares[wholes] - inner, 0)
    rest = sums.estimate(sums.totals[:, wholes] - sums.totals[:, :-1])
    return Summary(rows, sums.estimate(), rest, share, divide(spread, size[wholes] ** 2))


class _Sums:
    """Power sums of the values of independent units: rows, or each person's rows in a cell.

    `totals` is 9 x rates: the sums of w x^k for k < 2, of w^2 x^k for k < 3 and of w^3 x^k for k < 4.
    The values x are centred first, which keeps the differences of those sums accurate.
    """

    def __init__(
        self,
        groups: Groups,
        rates: Rates,
        values: Array,
        tails: Tails,
        with_rest: bool,
    ) -> None:
        weights, squares, person = (
            rates.weights,
            rates.row_weights.squares,
            rates.row_weights.person,
        )
        self._tails, self._centre = tails, float(np.average(values, weights=weights))
        values = values - self._centre
        if person is not None:
            visits = Visits(person, groups)
            total, weights = (np.bincount(visits.of_row, weights * part) for part in (values, 1))
            values, squares = divide(total, weights), weights * visits.reach(weights, with_rest)
            groups = visits.groups
        totals = []
        for count, term in enumerate([weights, squares, divide(squares**2, weights)], 2):
            for _ in range(count):
                totals.append(groups.sum(term))
                term = term * values
        self.totals = np.array(totals)

    def estimate(self, totals: Array | None = None) -> MeanEstimate:
        size, total, a0, a1, a2, b0, b1, b2, b3 = self.totals if totals is None else totals
        size = np.where(size > TINY, size, np.nan)
        mean = total / size
        variance = np.maximum(a2 - 2 * mean * a1 + mean**2 * a0, 0) / size**2
        third = (b3 - 3 * mean * b2 + 3 * mean**2 * b1 - mean**3 * b0) / size**3
        ends = self._tails.at(a0 / size)
        return MeanEstimate(self._centre + mean, variance, third, a0 / size**2, *ends)


def _inverted(rates: InvertedRates, values: Array, tails: Tails) -> Estimate:
    """The means of noisy groups, with normal limits at twice the variance as for their other rates."""
    groups, weights, squares = rates.groups, rates.weights, rates.row_weights.squares
    assert isinstance(groups.layout, Matrix)
    if (person := rates.row_weights.person) is not None:
        squares = weights * np.bincount(person, weights)[person]
    centre = np.average(values, weights=weights)
    values, squared = values - centre, replace(groups, layout=Matrix(groups.layout.members**2))
    scale = divide(1.0, groups.sum(weights), np.nan)
    mean = groups.sum(weights * values) * scale
    a0, a1, a2 = (squared.sum(squares * values**power) for power in range(3))
    variance = np.maximum(a2 - 2 * mean * a1 + mean**2 * a0, 0) * scale**2
    influence = (np.array([[0], [1], [0], [1]]) - mean) * scale
    variance[:-1] += (
        rates.table_variance(values, np.nan_to_num(influence[:, :-1])) * rates.table_skew()
    )
    fourth = replace(groups, layout=Matrix(groups.layout.members**4)).sum(
        divide(squares**2, weights)
    )
    ends = tails.at(np.array(squares.sum() / weights.sum()))
    unseen = sum((end - centre - mean) ** 2 for end in ends) / 4 * scale**2
    row_variance = divide(fourth, squared.sum(weights)) * unseen
    return NormalEstimate(
        np.clip(centre + mean, *span(rates.metric)), 2 * variance, 2 * row_variance
    )
