"""Ranking rules bound to queries.

The rows of a rule on pairwise errors are classes of pairs, and those of any other rule are documents.
All else is as for decisions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
from scipy import sparse

from evenhand.data.columns import Text
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.form import Form
from evenhand.rules.constraints.system import Constraints, RuleConstraints, columns_for, form_of
from evenhand.rules.declarations import Rule
from evenhand.rules.groupings.base import Strata
from evenhand.rules.groupings.plain import groups_in_strata
from evenhand.rules.rates.base import Linearization, Rates
from evenhand.rules.rates.layouts import Groups, Matrix, Partition, joint_codes
from evenhand.rules.rates.metrics import PairMetric, reads_labels
from evenhand.rules.rates.pair_rates import PairRates, PairScope
from evenhand.rules.rates.pairs import BATCH, Pairs
from evenhand.rules.rates.position_rates import PooledRates, PositionRates, RatesInQueries
from evenhand.rules.rates.positions import Positions, Ranked
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide, scrambled

MAX_CELLS, MAX_CLASSES = 64, 50_000_000
"""Limits on memory: the pairs are summed in cells^2 classes for each query."""
MAX_GROUPS, MAX_TOTALS = 10_000, 20_000_000
"""Limits on memory for the other rules, which total each group in each query."""
MAX_QUERY_MULTIPLIER = 2.0
"""The most that one query's multiplier may add to the weight of its pairs, in multiples of that
weight. Some queries can never keep the rule, and their multipliers must not dominate the loss."""


@dataclass(frozen=True)
class Documents:
    """Per document, its query's code, its label as a number, and its weight."""

    query: Array
    labels: Array
    weights: Array

    def take(self, rows: Array | slice) -> "Documents":
        return Documents(self.query[rows], self.labels[rows], self.weights[rows])


@dataclass(frozen=True)
class Ranking:
    """Some queries' documents, their pairs and positions, and the constraints on those."""

    documents: Documents
    pairs: Pairs
    positions: Positions
    constraints: Constraints


@dataclass(frozen=True)
class Order:
    """The outcomes of some scores, of which each rule reads its own kind."""

    ranking: Ranking
    scores: Array

    @cached_property
    def in_order(self) -> Array:
        """Per class of pairs, the share that is in order."""
        return self.ranking.pairs.in_order(self.scores)

    @cached_property
    def _ranked(self) -> Ranked:
        return self.ranking.positions.ranked(self.scores)

    @cached_property
    def untied(self) -> "Order":
        """The order with its ties broken by lot. Every model gets the same lots."""
        lots = scrambled(np.arange(len(self.scores), dtype=np.uint64)) / 2.0**64
        return Order(self.ranking, self.scores + 1e-9 * lots)

    def outcomes_of(self, rates: Rates) -> Array:
        """An outcome for each row of these rates."""
        if isinstance(rates, PositionRates):
            return self._ranked.shared(rates.worth)
        return self.in_order

    def left_to_ties(self, rates: Rates) -> Array:
        """Per rate, the part of its outcomes that ties decide, and not the scores.

        For pairs, that is the share that is tied. For positions, it is t / (t + s), where t sums the
        outcomes' variances within ties, and s their squared distances from their queries' means.
        """
        if isinstance(rates, PositionRates):
            outcomes = self.outcomes_of(rates)
            within = self._ranked.shared(rates.worth**2) - outcomes**2
            parts = within, (outcomes - rates.unordered) ** 2
            tied, settled = (rates.groups.sum(rates.weights * part) for part in parts)
            return divide(tied, tied + settled)
        grade = np.unique(self.ranking.documents.labels, return_inverse=True)[1]
        best = self.ranking.pairs.in_order(grade / (grade.max() + 1) - self._ranked.of_document)
        return rates.linearize(1 - 2 * (best - self.in_order)).values


class RankingRule(RuleConstraints):
    """A rule in training, which takes its outcomes from an `Order`.

    For a rule in each query, ties are broken. Shared outcomes have none of the chance that breaks
    such a rule, so training would otherwise prefer the model that orders the fewest documents.
    """

    def _own(self, outcomes: Order) -> Array:
        return (outcomes.untied if self.rule.per_query else outcomes).outcomes_of(self.rates)

    def linearize(self, outcomes: Order) -> Linearization:
        return super().linearize(self._own(outcomes))

    def variance(self, outcomes: Order) -> Array:
        return super().variance(self._own(outcomes))


class QueryRules:
    """Rules with their groups found in all the documents. `on` binds them to some of the queries.

    Groups are sized on the documents that the mask `validation` marks. Multipliers are scaled for
    the queries whose violations update them, which the mask `constrained` marks. `query_features`
    returns queries x features for a multiplier model.
    """

    def __init__(
        self,
        rules: Sequence[Rule],
        query: Text,
        labels: Array,
        weights: Array,
        sensitive: Sensitive | None,
        validation: Array | bool = True,
        constrained: Array | slice = slice(None),
        query_features: Callable[[], Array] = lambda: np.zeros((0, 0)),
    ) -> None:
        self._documents, self._queries = Documents(query.codes, labels, weights), len(query.levels)
        _check_relevance(rules, labels)
        counts = (weights > 0) & validation
        found = [r.grouping.locate(r.fixed, columns_for(r, sensitive), counts) for r in rules]
        for rule, (_, groups) in zip(rules, found, strict=True):
            _check_size(len(groups), "groups", self._queries, not rule.reads_positions)
        self._groups = [_on_occupied_cells(groups) for _, groups in found]
        # Only the groups of rules on pairs divide the pairs into classes.
        paired = compress(self._groups, (not rule.reads_positions for rule in rules))
        codes = np.array([np.zeros(len(labels), int), *(groups.cell for groups in paired)])
        self._cell, cells = joint_codes(codes.T)
        self._cells, self._examples = len(cells), np.unique(self._cell, return_index=True)[1]
        _check_size(self._cells, "combinations of groups", self._queries, of_pairs=True)
        self._forms: list[Form] = []
        names = [f"query {name}" for name in query.levels]
        n_constrained = len(np.unique(query.codes[constrained]))
        for rule, (fixed, groups), own in zip(rules, found, self._groups, strict=True):
            _check_size(
                own.layout.cells, "combinations of groups", self._queries, not rule.reads_positions
            )
            strata = None
            if rule.per_query:
                stratified = groups_in_strata(names, fixed, rule.against == "overall")
                part = groups.sum(np.ones(len(labels)))[:-1] / len(labels)
                share = np.append(part * (1 - part) if _crosses(rule) else part, 1) / n_constrained
                share = share[: len(stratified.levels[1])]
                strata = Strata(stratified, query_features, share, MAX_QUERY_MULTIPLIER)
            self._forms.append(form_of(rule, fixed, groups, strata))

    def on(self, rows: Array | None = None, batch: int = BATCH) -> Ranking:
        """Bind the rules to the documents `rows`, which must make up whole queries. The default is all."""
        rows = np.arange(len(self._cell)) if rows is None else rows
        documents, cell, queries = self._documents.take(rows), self._cell[rows], self._queries
        query, labels, weight = documents.query, documents.labels, documents.weights
        pairs = Pairs(query, labels, weight, cell, self._cells, batch)
        positions = Positions(query, queries)
        # A query weighs the mean of its documents' weights, however many pairs it has.
        means = divide(np.bincount(query, weight, queries), positions.lengths)
        totals = np.bincount(pairs.query, pairs.weight)
        weights = pairs.weight * (means[pairs.query] / totals[pairs.query])
        weights *= len(rows) / (weights.sum() or 1)
        row_weights = RowWeights(weights, np.array([weights, weights]))

        def rates_of(rule: Rule, groups: Groups, count: int) -> Rates:
            if not rule.reads_positions:
                members = np.array(list(groups.take(self._examples).members()))
                scope = PairScope(rule.metric, members, _crosses(rule), rule.per_query, count)
                return PairRates(scope, pairs, means, row_weights)
            kind, groups = RatesInQueries if rule.per_query else PooledRates, groups.take(rows)
            if rule.per_query:
                groups = groups.within(query, queries, rule.against == "overall")
            return kind(rule.metric, groups, labels > 0, weight, query, positions, rule.first)

        rules = [
            RankingRule(rates_of(form.comparison.rule, groups, len(form.comparison.groups)), form)
            for form, groups in zip(self._forms, self._groups, strict=True)
        ]
        return Ranking(documents, pairs, positions, Constraints(rules, row_weights))


def _crosses(rule: Rule) -> bool:
    """Whether only pairs across groups count. Without groups, all pairs do."""
    metric = rule.metric
    return isinstance(metric, PairMetric) and metric.cross and rule.grouping.declared is not None


def _on_occupied_cells(groups: Groups) -> Groups:
    """The same groups on the fewest cells, in a layout that is quick to repeat for every query."""
    if isinstance(groups.layout, Partition):
        return groups
    _, examples, cell = np.unique(groups.cell, return_index=True, return_inverse=True)
    merged, members = joint_codes(np.array(list(groups.take(examples).members()), np.int8).T)
    return Groups(Matrix(sparse.csr_array(members.T, dtype=float)), merged[cell], len(groups))


def _check_relevance(rules: Sequence[Rule], labels: Array) -> None:
    for rule in rules:
        if rule.first and reads_labels(rule.metric) and 0 < labels.min() < labels.max():
            raise ValueError(
                f"The rule '{rule}' counts a label above 0 as relevant, and all labels are. Give "
                "irrelevant documents the label 0, or name the relevant class as pos_label."
            )


def _check_size(count: int, what: str, queries: int, of_pairs: bool) -> None:
    made = f"The ranking rules make {count:,} {what} in {queries:,} queries."
    if of_pairs and (count > MAX_CELLS or count * count * queries > MAX_CLASSES):
        raise ValueError(
            f"{made} For pairwise errors the limit is {MAX_CELLS}, and {MAX_CLASSES:,} for their "
            "square times the queries. Merge some."
        )
    if count > MAX_GROUPS or (not of_pairs and count * queries > MAX_TOTALS):
        raise ValueError(
            f"{made} The limit is {MAX_GROUPS:,}, and {MAX_TOTALS:,} for their number times the "
            "queries. Merge some."
        )
