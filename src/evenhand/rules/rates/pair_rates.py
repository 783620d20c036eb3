"""The pairwise errors of groups, as rates whose rows are the classes of pairs.

The error in one query is that of Narasimhan, Cotter, Zhou, Wang and Guo, "Approximate
Heavily-Constrained Learning with Lagrange Multiplier Models" (2020), Section 6.3: the share of the
pairs with a better document in one group, and a worse one in the other, that are in the wrong order.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from evenhand.data.weights import RowWeights
from evenhand.rules.rates.base import Linearization
from evenhand.rules.rates.counts import WeightedRates
from evenhand.rules.rates.layouts import Groups, Matrix
from evenhand.rules.rates.metrics import Metric
from evenhand.rules.rates.pairs import Pairs
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide


def _ratio(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, 1)


class PairScope(NamedTuple):
    """Which pairs a rule's rates count.

    `members` is groups x cells. With `cross`, only pairs whose worse document is outside the group
    count. There are `rates` rates: with `per_query` the same number for each query, and otherwise
    one for each group.
    """

    metric: Metric
    members: Array
    cross: bool
    per_query: bool
    rates: int


class PairRates(WeightedRates):
    """Pairwise errors in each query, or their weighted mean over the queries that define them."""

    def __init__(
        self, scope: PairScope, pairs: Pairs, query_weights: Array, row_weights: RowWeights
    ) -> None:
        metric, members, cross, per_query, rates = scope
        self._averaged, classes = not per_query, len(pairs.weight)
        self.strata_present = np.flatnonzero(query_weights) if per_query else None
        inside = members[:, pairs.better] & ~(members[:, pairs.worse] & cross)
        group, row = np.nonzero(np.vstack([inside, np.ones(classes, bool)]))
        width = len(inside) + 1
        slot = pairs.query[row] * width + group
        shape = len(query_weights) * width, classes
        self._each = sparse.csr_array((pairs.weight[row], (slot, row)), shape)
        """(Queries x groups) x classes: the weight of each class that counts for that query and group."""
        self._pairs = self._each.sum(axis=1).reshape(-1, width)
        """Queries x groups, with a last column for all of a query's pairs."""
        self._query_weights = query_weights[:, None] * (self._pairs > 0)

        if self._averaged:
            # Each query counts alike in a group, however small the group's part of its pairs.
            part = _ratio(self._pairs, self._pairs[:, -1:])
            usual = _ratio(part.sum(axis=0), (part > 0).sum(axis=0))
            factor, rate, kept = usual[group] / part.ravel()[slot], group, group < rates
        else:
            per_stratum = rates // len(query_weights)
            rate, kept = pairs.query[row] * per_stratum + group, group < per_stratum
            factor = np.ones(len(row))
        layout = Matrix(sparse.csr_array((factor[kept], (rate[kept], row[kept])), (rates, classes)))
        groups = Groups(layout, np.arange(classes), rates)
        super().__init__(metric, groups, np.ones(classes, bool), row_weights)
        counts = np.bincount(slot, pairs.count[row], self._pairs.size).reshape(-1, width)
        self._counts = counts[:, : -1 if self._averaged else per_stratum].astype(int)

    def costs(self, coefficients: Array, point: Linearization, proba: Array | None = None) -> Array:
        """As `Rates.costs`, but with these queries' own denominators.

        `point` may come from other queries, whose denominators do not apply here. Multipliers for
        each query are rescaled by the ratio of the numbers of rates, so that their total is kept.
        """
        if not self._averaged:
            theirs, ours = (int(np.count_nonzero(size[:-1])) for size in (point.size, self.size))
            coefficients = coefficients * (theirs / max(ours, 1))
        own = Linearization(point.values, [self._fixed_scale], self.size)
        return super().costs(coefficients, own)

    def counted(self, decisions: Array) -> tuple[Array, None]:
        """Queries, or each query's pairs."""
        return (self._counts > 0).sum(axis=0) if self._averaged else self._counts.ravel(), None

    def variances(self, decisions: Array) -> tuple[Array, Array]:
        """The variance of a weighted mean over queries or, for one query of n pairs, 1 / (6 sqrt(n)).

        The latter is about that of an AUC of 1/2 with as many better documents as worse ones.
        """
        if not self._averaged:
            variance = np.append(divide(1 / 6, np.sqrt(self._counts)), 0.0)
            return variance, 0 * variance
        wrong = (self._each @ (1 - decisions)).reshape(self._pairs.shape)
        each = _ratio(wrong, self._pairs)
        shares = divide(self._query_weights, self._query_weights.sum(axis=0))
        mean = (shares * each).sum(axis=0)
        row_variance = (shares**2).sum(axis=0) ** 2 * (mean**2 + (1 - mean) ** 2)
        return 2 * (shares**2 * (each - mean) ** 2).sum(axis=0), 2 * row_variance
