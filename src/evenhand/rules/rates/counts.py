"""Rates that are ratios of weighted confusion counts."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from evenhand.rules.rates.base import Linearization, Rates
from evenhand.rules.rates.estimates import Estimate, NormalEstimate, Summary, estimate_from_counts
from evenhand.rules.rates.layouts import Matrix
from evenhand.rules.rates.metrics import Metric, denominator_moves
from evenhand.rules.rates.persons import Squares, outside
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide


class CountRates(Rates):
    """A ratio N / D of weighted confusion counts, each of which is linear in the decisions.

    Its derivative in a decision is (dN - rate * dD) / D. The directions are thus dN and, only if the
    denominator depends on the decisions, dD. Their factors are 1 / D and -rate / D.
    """

    def __post_init__(self) -> None:
        top, bottom = self.metric.numerator, self.metric.denominator
        self._moves = denominator_moves(self.metric)
        self.slopes = [(fp - tn, tp - fn) for tn, fp, fn, tp in (top, bottom)[: 1 + self._moves]]

    @cached_property
    def _none_selected(self) -> list[Array]:
        """N and D when every decision is 0."""
        parts = (self.metric.numerator, self.metric.denominator)
        return [self.groups.sum(self._by_label(tn, fn)) for tn, _, fn, _ in parts]

    @cached_property
    def _fixed_scale(self) -> Array:
        return divide(1.0, self._none_selected[1])

    def _fraction(self, decisions: Array) -> tuple[Array, Array]:
        """The values, and one over their denominators (0 where those are empty)."""
        top = self._none_selected[0] + self.groups.sum(self.directions[0] * decisions)
        if not self._moves:
            return divide(top, self._none_selected[1], np.nan), self._fixed_scale
        # Summed afresh, not as a difference, so that an emptied denominator is exactly 0.
        tn, fp, fn, tp = self.metric.denominator
        selected, rejected = self._by_label(fp, tp), self._by_label(tn, fn)
        bottom = self.groups.sum(selected * decisions + rejected * (1.0 - decisions))
        return divide(top, bottom, np.nan), divide(1.0, bottom)

    def linearize(self, decisions: Array) -> Linearization:
        values, scale = self._fraction(decisions)
        return self.moved(Linearization(values, [scale], self.size), values)

    def moved(self, point: Linearization, values: Array) -> Linearization:
        if not self._moves:
            return point
        scale = point.factors[0]
        return Linearization(values, [scale, -np.nan_to_num(values) * scale], point.size)

    def influence(self, decisions: Array) -> Array:
        values, scale = self._fraction(decisions)
        top, bottom = np.array([self.metric.numerator, self.metric.denominator])[:, :, None]
        return (top - bottom * np.nan_to_num(values)) * scale

    def summarize(self, decisions: Array, values: Array, with_rest: bool) -> Summary:
        wholes = self.groups.wholes if with_rest else None
        return summarize_counts(self.metric, *self._tallies(decisions, with_rest), wholes)


def count_rows(metric: Metric, rows: Array) -> tuple[Array, Array]:
    """Per group, its rows in the denominator, and how many of them are selected.

    `rows` is outcomes x ... x rates.
    """
    inside = np.array(metric.denominator or (1,) * 4) > 0
    counted, selected = (
        np.rint(np.maximum(rows[mask].sum(axis=0)[..., :-1], 0)).astype(int)
        for mask in (inside, inside & [False, True, False, True])
    )
    return counted, selected


def summarize_counts(
    metric: Metric, weights: Array, squares: Squares, rows: Array, wholes: Array | None
) -> Summary:
    """From the sums of the weights, of their squares and of the rows, each outcomes x ... x rates.

    `wholes` asks for the rates outside the groups. See `Groups.wholes`.
    """

    def estimate(weights: Array, squares: Squares) -> Estimate:
        flat = weights.reshape(4, -1), squares.mapped(lambda part: part.reshape(len(part), -1))
        return estimate_from_counts(metric, *flat).mapped(lambda v: v.reshape(weights.shape[1:]))

    (counted, selected), rates = count_rows(metric, rows), estimate(weights, squares)
    if wholes is None:
        return Summary(counted, rates, selected=selected)
    denominator, others = (
        np.array(metric.denominator),
        squares.mapped(partial(outside, wholes=wholes)),
    )
    sizes, rest = np.tensordot(denominator, weights, 1), estimate(outside(weights, wholes), others)
    share, variance = divide(sizes[..., :-1], sizes[..., wholes]), None
    if squares.products is not None:
        inner, outer = (np.tensordot(denominator**2, part.sums, 1) for part in (squares, others))
        spread = (1 - share) ** 2 * inner[..., :-1] + share**2 * outer
        variance = divide(spread, sizes[..., wholes] ** 2)
    return Summary(counted, rates, rest, share, variance, selected)


class WeightedRates(CountRates):
    """Rates in which a row counts towards a group by any real factor, an entry of a `Matrix` layout.

    The errors of such groups can be negatively correlated, whereas audits combine errors as if they
    were independent. Subclasses therefore double their variances, which covers any correlation.
    """

    @cached_property
    def _squared(self) -> CountRates:
        """The same rates with every factor squared, for sums of squares."""
        assert isinstance(self.groups.layout, Matrix)
        groups = replace(self.groups, layout=Matrix(self.groups.layout.members**2))
        return CountRates(self.metric, groups, self.labels, self.row_weights)

    def squared_slopes(self, per_row: Array, point: Linearization) -> Array:
        return self._squared.squared_slopes(per_row, point)

    @abstractmethod
    def variances(self, decisions: Array) -> tuple[Array, Array]:
        """Per rate, its variance, and the variance that one more row of each outcome would add."""

    @abstractmethod
    def counted(self, decisions: Array) -> tuple[Array, Array | None]:
        """Per group, the size that an audit reports and, if it has decisions, the number selected."""

    def variance(self, decisions: Array) -> Array:
        variance, row_variance = self.variances(decisions)
        return np.nan_to_num(variance + row_variance / 2)

    def summarize(self, decisions: Array, values: Array, with_rest: bool) -> Summary:
        size, selected = self.counted(decisions)
        return Summary(size, NormalEstimate(values, *self.variances(decisions)), selected=selected)
