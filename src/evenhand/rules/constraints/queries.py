"""Ranking rules bound to queries. The classes of pairs are the rows, and all else is as for decisions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from evenhand.data.columns import Text
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.form import Form
from evenhand.rules.constraints.system import Constraints, RuleConstraints, columns_for, form_of
from evenhand.rules.declarations import Rule
from evenhand.rules.groupings.base import Strata
from evenhand.rules.groupings.plain import groups_in_strata
from evenhand.rules.rates.layouts import joint_codes
from evenhand.rules.rates.metrics import PairMetric
from evenhand.rules.rates.pair_rates import PairRates, PairScope
from evenhand.rules.rates.pairs import BATCH, Pairs
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

MAX_CELLS, MAX_CLASSES = 64, 50_000_000
"""Limits on memory: the pairs are summed in cells^2 classes for each query."""
MAX_QUERY_MULTIPLIER = 2.0
"""The most that one query's multiplier may add to the weight of its pairs, in multiples of that
weight. Some queries can never keep the rule, and their multipliers must not dominate the loss."""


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
    """Some queries' documents, their pairs, and the constraints on those pairs."""

    documents: Documents
    pairs: Pairs
    constraints: Constraints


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
        counts = (weights > 0) & validation
        found = [r.grouping.locate(r.fixed, columns_for(r, sensitive), counts) for r in rules]
        sizes = [len(fixed) for fixed, _ in found]
        _check_size(max(sizes, default=0), "groups", self._queries)
        members = [np.column_stack(list(groups.members())).astype(np.int8) for _, groups in found]
        self._cell, cells = joint_codes(np.hstack([np.zeros((len(labels), 0), np.int8), *members]))
        self._cells = len(cells)
        _check_size(self._cells, "combinations of groups", self._queries)
        self._members = np.split(cells.T.astype(bool), np.cumsum(sizes))[:-1]
        self._forms: list[Form] = []
        names = [f"query {name}" for name in query.levels]
        n_constrained = len(np.unique(query.codes[constrained]))
        for rule, (fixed, groups), inside in zip(rules, found, members, strict=True):
            strata = None
            if rule.per_query:
                stratified = groups_in_strata(names, fixed, rule.against == "overall")
                part, width = inside.mean(axis=0), len(stratified.levels[1])
                share = np.append(part * (1 - part) if _crosses(rule) else part, 1) / n_constrained
                strata = Strata(stratified, query_features, share[:width], MAX_QUERY_MULTIPLIER)
            self._forms.append(form_of(rule, fixed, groups, strata))

    def on(self, rows: Array | None = None, batch: int = BATCH) -> Ranking:
        """Bind the rules to the documents `rows`, which must make up whole queries. The default is all."""
        rows = np.arange(len(self._cell)) if rows is None else rows
        documents, cell, queries = self._documents.take(rows), self._cell[rows], self._queries
        query, labels, weight = documents.query, documents.labels, documents.weights
        pairs = Pairs(query, labels, weight, cell, self._cells, batch)
        # A query weighs the mean of its documents' weights, however many pairs it has.
        means = divide(np.bincount(query, weight, queries), np.bincount(query, None, queries))
        totals = np.bincount(pairs.query, pairs.weight)
        weights = pairs.weight * (means[pairs.query] / totals[pairs.query])
        weights *= len(rows) / (weights.sum() or 1)
        row_weights = RowWeights(weights, np.array([weights, weights]))
        rules = []
        for form, members in zip(self._forms, self._members, strict=True):
            rule, count = form.comparison.rule, len(form.comparison.groups)
            scope = PairScope(rule.metric, members, _crosses(rule), rule.per_query, count)
            rules.append(RuleConstraints(PairRates(scope, pairs, means, row_weights), form))
        return Ranking(documents, pairs, Constraints(rules, row_weights))


def _crosses(rule: Rule) -> bool:
    """Whether only pairs across groups count. Without groups, all pairs do."""
    assert isinstance(rule.metric, PairMetric)
    return rule.metric.cross and rule.grouping.declared is not None


def _check_size(count: int, what: str, queries: int) -> None:
    if count > MAX_CELLS or count * count * queries > MAX_CLASSES:
        raise ValueError(
            f"The ranking rules make {count:,} {what} in {queries:,} queries. The limit is "
            f"{MAX_CELLS}, and {MAX_CLASSES:,} for their square times the queries. Merge some."
        )
