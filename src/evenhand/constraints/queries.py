"""Ranking rules bound to queries. The classes of pairs are the rows, and all else is as for decisions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from evenhand.constraints.blocks import BlockComparison, with_everyone
from evenhand.constraints.comparisons import Comparison
from evenhand.constraints.groups import Groups
from evenhand.constraints.layouts import Matrix, joint_codes
from evenhand.constraints.pairs import BATCH, Pairs
from evenhand.constraints.rates import Reading, WeightedRates, divide
from evenhand.constraints.system import BoundRule, Constraints, groups_of
from evenhand.inputs.checks import Array
from evenhand.inputs.columns import Text
from evenhand.inputs.mass import Mass
from evenhand.inputs.sensitive import Sensitive
from evenhand.rules.groupings import source_of
from evenhand.rules.metrics import PairMetric
from evenhand.rules.rules import Rule, amended, in_each_query

MOST_CELLS = 64
MOST_CLASSES = 50_000_000
MOST_PRICE = 2.0
"""The most that one query's multiplier may add to the weight of its pairs, in multiples of that
weight. Some queries cannot be mended, and must not take the model over."""


@dataclass(frozen=True)
class Documents:
    """Per document, its query's code, its label as a number, and its weight."""

    query: Array
    labels: Array
    weights: Array

    def take(self, rows: Array) -> "Documents":
        return Documents(self.query[rows], self.labels[rows], self.weights[rows])


@dataclass(frozen=True)
class Ranking:
    """Some queries under the rules."""

    documents: Documents
    pairs: Pairs
    constraints: Constraints


class QueryRules:
    """Rules with their groups found in all the documents. `on` binds them to some of the queries.

    Groups are sized on the documents that the mask `judged` marks, and prices are scaled for those
    that `steering` marks. `describe` gives each query's features.
    """

    def __init__(
        self,
        rules: Sequence[Rule],
        query: Text,
        labels: Array,
        weights: Array,
        sensitive: Sensitive | None,
        judged: Array | bool = True,
        steering: Array | slice = slice(None),
        describe: Callable[[], Array] = lambda: np.zeros((0, 0)),
    ) -> None:
        self._documents, self._queries = Documents(query.codes, labels, weights), len(query.levels)
        found = [groups_of(rule, sensitive, (weights > 0) & judged) for rule in rules]
        _check_size(max(map(len, found), default=0), "groups", self._queries)
        members = [_membership(groups) for groups in found]
        self._cell, cells = joint_codes(np.hstack([np.zeros((len(labels), 0), np.int8), *members]))
        _check_size(len(cells), "combinations of groups", self._queries)
        self._cells = len(cells)
        self._members = np.split(cells.T.astype(bool), np.cumsum(list(map(len, found))))[:-1]
        self._comparisons: list[Comparison] = []
        names = [f"query {name}" for name in query.levels]
        steered = len(np.unique(query.codes[steering]))
        for rule, groups, inside in zip(rules, found, members, strict=True):
            rule = amended(rule, by=groups.fixed)
            comparison = Comparison(rule, groups.fixed)
            if in_each_query(rule):
                part = inside.mean(axis=0)
                share = part * (1 - part) if _crosses(rule) else part
                share = np.append(share, 1)[: len(groups) + with_everyone(rule)] / steered
                comparison = BlockComparison(rule, groups.fixed, names, describe, share, MOST_PRICE)
            self._comparisons.append(comparison)

    def on(self, rows: Array | None = None, batch: int = BATCH) -> Ranking:
        rows = np.arange(len(self._cell)) if rows is None else rows
        documents = self._documents.take(rows)
        query, queries = documents.query, self._queries
        pairs = Pairs(
            query, documents.labels, documents.weights, self._cell[rows], self._cells, batch
        )
        # A query weighs the mean of its documents' weights, however many pairs it has.
        means = divide(
            np.bincount(query, documents.weights, queries), np.bincount(query, None, queries)
        )
        weights = pairs.weight * (
            means[pairs.query] / np.bincount(pairs.query, pairs.weight)[pairs.query]
        )
        weights *= len(rows) / (weights.sum() or 1)
        mass = Mass(weights, np.array([weights, weights]))
        rules = [
            BoundRule(PairRates(comparison, members, pairs, means, mass), comparison)
            for comparison, members in zip(self._comparisons, self._members, strict=True)
        ]
        return Ranking(documents, pairs, Constraints(rules, mass))


def _membership(groups: Groups) -> Array:
    """Documents x groups."""
    return np.column_stack([groups.spread(one) > 0.5 for one in np.eye(len(groups))]).astype(
        np.int8
    )


def _crosses(rule: Rule) -> bool:
    """Without groups there is no other side, and all pairs count."""
    assert isinstance(rule.metric, PairMetric)
    return rule.metric.cross and source_of(rule.by) is not None


def _check_size(count: int, what: str, queries: int) -> None:
    if count > MOST_CELLS or count * count * queries > MOST_CLASSES:
        raise ValueError(
            f"The ranking rules make {count:,} {what} in {queries:,} queries. The limit is "
            f"{MOST_CELLS}, and {MOST_CLASSES:,} for their square times the queries. Merge some."
        )


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(top / np.where(bottom > 0, bottom, 1))


class PairRates(WeightedRates):
    """Pairwise errors in each query, or their weighted mean over the queries that define them."""

    def __init__(
        self, comparison: Comparison, members: Array, pairs: Pairs, query_weights: Array, mass: Mass
    ) -> None:
        rule, classes = comparison.rule, len(pairs.weight)
        self._averaged, self.queries = not in_each_query(rule), np.flatnonzero(query_weights)
        inside = members[:, pairs.better] & ~(members[:, pairs.worse] & _crosses(rule))
        group, row = np.nonzero(np.vstack([inside, np.ones(classes, bool)]))
        width = len(inside) + 1
        slot = pairs.query[row] * width + group
        self._each = sparse.csr_array(
            (pairs.weight[row], (slot, row)), (len(query_weights) * width, classes)
        )
        self._pairs = self._each.sum(axis=1).reshape(-1, width)
        """Queries x groups, with a last column for all of a query's pairs."""
        self._query_weights = query_weights[:, None] * (self._pairs > 0)

        rates = len(comparison.groups)
        if self._averaged:
            # Each query counts alike in a group, however small the group's part of its pairs.
            part = _ratio(self._pairs, self._pairs[:, -1:])
            usual = _ratio(part.sum(axis=0), (part > 0).sum(axis=0))
            factor, rate, kept = usual[group] / part.ravel()[slot], group, group < rates
        else:
            block = rates // len(query_weights)
            factor, rate, kept = np.ones(len(row)), pairs.query[row] * block + group, group < block
        layout = Matrix(sparse.csr_array((factor[kept], (rate[kept], row[kept])), (rates, classes)))
        groups = Groups(comparison.groups, layout, np.arange(classes))
        super().__init__(rule.metric, groups, np.ones(classes, bool), mass)
        counts = np.bincount(slot, pairs.count[row], self._pairs.size).reshape(-1, width)
        self._counts = counts[:, : -1 if self._averaged else block].astype(int)

    def costs(self, prices: Array, at: Reading, chances: Array | None = None) -> Array:
        """A reading of other queries says nothing of these, whose multipliers are scaled as theirs."""
        if not self._averaged:
            theirs, ours = (int(np.count_nonzero(size[:-1])) for size in (at.size, self.size))
            prices = prices * (theirs / max(ours, 1))
        return super().costs(prices, replace(at, factors=[self._fixed_scale], size=self.size))

    def counted(self, decisions: Array) -> Array:
        """Queries, or each query's pairs."""
        return (self._counts > 0).sum(axis=0) if self._averaged else self._counts.ravel()

    def errors(self, decisions: Array) -> tuple[Array, Array]:
        if not self._averaged:  # that of an AUC of 1/2, with as many better documents as worse ones
            variance = np.append(divide(1 / 6, np.sqrt(self._counts)), 0.0)
            return variance, 0 * variance
        wrong = (self._each @ (1 - decisions)).reshape(self._pairs.shape)
        each = _ratio(wrong, self._pairs)
        shares = divide(self._query_weights, self._query_weights.sum(axis=0))
        mean = (shares * each).sum(axis=0)
        grain = (shares**2).sum(axis=0) ** 2 * (mean**2 + (1 - mean) ** 2)
        return 2 * (shares**2 * (each - mean) ** 2).sum(axis=0), 2 * grain
