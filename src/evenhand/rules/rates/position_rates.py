"""Exposure, and metrics of the first documents of each query, as rates whose rows are documents.

A document's outcome is the worth of its position: its exposure, or 1 among the first and 0 after them.
That outcome stands where a decision would, so a rate pools its group's documents over all queries.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from evenhand.data.weights import RowWeights
from evenhand.rules.rates.base import Linearization, eligible
from evenhand.rules.rates.counts import CountRates, count_rows
from evenhand.rules.rates.estimates import NormalEstimate, Summary
from evenhand.rules.rates.layouts import Groups
from evenhand.rules.rates.metrics import Metric
from evenhand.rules.rates.positions import Positions
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide


class PositionRates(CountRates):
    """What rates in each query and rates over all queries share. A label is True if it is relevant."""

    def __init__(
        self,
        metric: Metric,
        groups: Groups,
        labels: Array,
        weights: Array,
        query: Array,
        positions: Positions,
        first: int | None,
    ) -> None:
        self._query, self._positions, self._selects = query, positions, first is not None
        super().__init__(metric, groups, labels, RowWeights(weights))
        self.worth = positions.exposure() if first is None else 1.0 * (positions.place < first)
        """Per position, the outcome of the document that takes it."""

    @cached_property
    def sensitivity(self) -> float:
        """How far a document's outcome rises with its score, per standard deviation of normal scores.

        By Stein's lemma, that is the covariance of the outcome with the standardised score.
        """
        normal = -ndtri((self._positions.place + 0.5) / self._positions.length)
        return float(np.mean(self.worth * normal)) if np.ptp(self.worth) else 0.0

    @cached_property
    def unordered(self) -> Array:
        """The outcomes if all documents are tied."""
        return self._positions.ranked(np.zeros(len(self._query))).shared(self.worth)

    @cached_property
    def _scale(self) -> Array:
        """One over the denominators under ties, which unlike a model's own cannot run empty."""
        return self._fraction(self.unordered)[1]

    def _point(self, values: Array) -> Linearization:
        filled = np.where(np.isnan(values), values[-1], values)
        point = self.moved(Linearization(filled, [self._scale], self.size), filled)
        return replace(point, values=values)

    def linearize(self, decisions: Array) -> Linearization:
        return self._point(self._fraction(decisions)[0])

    def costs(self, coefficients: Array, point: Linearization, proba: Array | None = None) -> Array:
        """As `Rates.costs`, but with these queries' own denominators, wherever `point` comes from."""
        return super().costs(coefficients, self._point(point.values))

    def _summary(self, decisions: Array, rates: NormalEstimate) -> Summary:
        rows, selected = count_rows(self.metric, self.tally(decisions, 1.0 * (self.weights > 0)))
        return Summary(rows, rates, selected=selected if self._selects else None)


class RatesInQueries(PositionRates):
    """The groups are repeated for each query."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.strata_present = np.flatnonzero(np.bincount(self._query, self.weights))

    def costs(self, coefficients: Array, point: Linearization, proba: Array | None = None) -> Array:
        """Multipliers are rescaled by the ratio of the numbers of rates, so that their total is kept."""
        theirs, ours = (int(np.count_nonzero(size[:-1])) for size in (point.size, self.size))
        return super().costs(coefficients * (theirs / max(ours, 1)), point)

    def variance(self, decisions: Array) -> Array:
        """As if the outcomes were drawn at random. It sets margins, and no verdict reads it."""
        spread = np.full(len(decisions), self.worth.var())
        return self.squared_slopes(spread, self.linearize(decisions))

    def summarize(self, decisions: Array, values: Array, with_rest: bool) -> Summary:
        variance = self.variance(decisions)
        return self._summary(decisions, NormalEstimate(values, variance, 0 * variance))


class PooledRates(PositionRates):
    """Rates over all queries, whose sampling errors count queries and not documents.

    One group's gain in a query is another's loss, whereas audits combine errors as if they were
    independent. So the variances are doubled, which covers any correlation.
    """

    @cached_property
    def _in_queries(self) -> CountRates:
        groups = self.groups.within(self._query, len(self._positions.lengths), with_overall=True)
        return CountRates(self.metric, groups, self.labels, self.row_weights)

    def _by_query(self, per_rate: Array) -> Array:
        """The last axis of `_in_queries` as queries x rates."""
        return per_rate[..., :-1].reshape(*per_rate.shape[:-1], -1, len(self.groups) + 1)

    @cached_property
    def _swings(self) -> Array:
        """Queries x rates: how far a group's weighted outcomes differ between the top and the bottom."""
        counted = (self.weights > 0) & eligible(self.metric, self.labels)
        count = np.rint(self._by_query(self._in_queries.groups.sum(1.0 * counted))).astype(int)
        start, length = self._positions.starts[:, None], self._positions.lengths[:, None]
        moved, total = np.minimum(count, length // 2), np.append(0, self.worth.cumsum())
        top = total[start + moved] - total[start]
        bottom = total[start + length] - total[start + length - moved]
        return np.maximum(top - bottom, 1) * divide(self._by_query(self._in_queries.size), count)

    def _variances(self, decisions: Array) -> tuple[Array, Array]:
        """Per rate, its variance, and the variance that one more query at an extreme would add.

        The former is the sum over queries q of (sum_k tally[k, q] * influence[k])^2, over the four
        outcomes k. The extreme query has all of the group's documents at one end, or all of its
        rejected ones relevant. Its size is a mean that leans to the large queries.
        """
        influence = self.influence(decisions)
        tallies = self._by_query(self._in_queries.tally(decisions, self.weights))
        variance = (np.einsum("kqr,kr->qr", tallies, influence) ** 2).sum(axis=0)
        by_labels = self._by_query(self._in_queries.size) * (influence[0] - influence[2])
        squares = np.maximum((self._swings * np.ptp(influence, axis=0)) ** 2, by_labels**2)
        shares = squares / np.maximum(squares.sum(axis=0), 1e-300)
        return 2 * variance, 2 * (shares * squares).sum(axis=0)

    def variance(self, decisions: Array) -> Array:
        variance, query_variance = self._variances(decisions)
        return variance + query_variance / 2

    def summarize(self, decisions: Array, values: Array, with_rest: bool) -> Summary:
        """Outcomes that no order has touched could not have shown a breach, and so give no limits."""
        variance, query_variance = self._variances(decisions)
        query_variance += np.inf if np.allclose(decisions, self.unordered) else 0
        return self._summary(decisions, NormalEstimate(values, variance, query_variance))
