"""All the rules of a problem on one sample of rows: everything that solvers know about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from evenhand.constraints.comparison import Comparison
from evenhand.constraints.form import Form
from evenhand.constraints.group_form import GroupForm
from evenhand.constraints.pair_form import PairForm
from evenhand.groupings.base import FixedGroups, GroupedRows, Strata
from evenhand.inputs.sensitive import Sensitive, required
from evenhand.inputs.weights import RowWeights
from evenhand.rates.base import Linearization, Rates, eligible
from evenhand.rates.layouts import Groups, Partition
from evenhand.rules import Rule
from evenhand.utils.checks import Array

Linearizations = Sequence[Linearization]


@dataclass(frozen=True)
class RuleConstraints:
    """One rule on some rows: its groups' rates, and the constraints on those."""

    rates: Rates
    form: Form

    @property
    def rule(self) -> Rule:
        """The rule, with its groups fixed."""
        return self.form.comparison.rule


class Constraints:
    """Constraints h_j <= 0 on the decisions of some rows, as one vector over all rules."""

    def __init__(self, rules: Sequence[RuleConstraints], row_weights: RowWeights) -> None:
        self.rules, self.row_weights, self.rows = rules, row_weights, len(row_weights.weights)
        self._ends = np.cumsum([0, *(np.prod(rule.form.shape) for rule in rules)]).tolist()

    def __len__(self) -> int:
        return int(self._ends[-1])

    @property
    def overlap(self) -> bool:
        """Whether one row's decision can move several constraints in the same direction."""
        return len(self.rules) > 1 or any(
            not isinstance(rule.rates.groups.layout, Partition)
            or (rule.rule.against is not None and not rule.form.has_centre)
            for rule in self.rules
        )

    def take(self, rows: Array) -> "Constraints":
        """The same constraints on some of the rows."""
        taken = [RuleConstraints(rule.rates.take(rows), rule.form) for rule in self.rules]
        return Constraints(taken, self.row_weights.take(rows))

    def without_rules(self) -> "Constraints":
        return Constraints([], self.row_weights)

    def split(self, vector: Array) -> list[Array]:
        """A vector over all constraints as one view of sides x groups per rule."""
        bounds = zip(self.rules, self._ends[:-1], self._ends[1:], strict=True)
        return [vector[start:end].reshape(rule.form.shape) for rule, start, end in bounds]

    def _join(self, parts: Iterator[Array]) -> Array:
        flat = [part.ravel() for part in parts] or [np.zeros(0)]
        return flat[0] if len(flat) == 1 else np.concatenate(flat)

    def _with(self, at: Linearizations) -> Iterator[tuple[Rates, Form, Linearization]]:
        for rule, reading in zip(self.rules, at, strict=True):
            yield rule.rates, rule.form, reading

    def linearize(self, decisions: Array) -> Linearizations:
        return [rule.rates.linearize(decisions) for rule in self.rules]

    def violations(self, at: Linearizations, margins: Array | None = None) -> Array:
        """One number per constraint, <= 0 when kept. An undefined one is 0: it steers nothing.

        With `margins`, each bound is drawn in by that much, where it leaves room.
        """
        wanted = [None] * len(at) if margins is None else self.split(margins)
        violations = self._join(
            rule.violations(now.values, 0.0 if part is None else rule.margins(now.values, part))
            for (_, rule, now), part in zip(self._with(at), wanted, strict=True)
        )
        violations[np.isnan(violations)] = 0
        return violations

    def capped(self, at: Linearizations, margins: Array) -> Array:
        """The margins, cut down to what the bounds leave room for."""
        parts = zip(self._with(at), self.split(margins), strict=True)
        return self._join(rule.margins(now.values, part) for (_, rule, now), part in parts)

    def worst(self, at: Linearizations) -> float:
        """The largest excess of any rule, as an audit measures it: <= 0 when all are met."""
        return max(
            (rule.comparison.status(now).worst for _, rule, now in self._with(at)), default=0.0
        )

    def costs(self, multipliers: Array, at: Linearizations, proba: Array | None = None) -> Array:
        """Per row, what deciding 1 instead of 0 adds to multipliers . violations, to first order."""
        terms = [
            rates.costs(rule.rate_coefficients(part), now, proba)
            for (rates, rule, now), part in zip(
                self._with(at), self.split(multipliers), strict=True
            )
            if part.any()
        ]
        return sum(terms[1:], terms[0]) if terms else np.zeros(self.rows)

    def squared_slopes(self, per_row: Array, at: Linearizations) -> Array:
        """Per constraint, the total of per_row_i * (d h / d decision_i) ** 2."""
        return self._join(
            rule.combined(rates.squared_slopes(per_row, now)) for rates, rule, now in self._with(at)
        )

    def standard_errors(self, decisions: Array) -> Array:
        return self._join(
            rule.form.standard_errors(rule.rates.variance(decisions)) for rule in self.rules
        )

    def project(self, wanted: Array, gain: Array) -> Array:
        """The valid multipliers nearest to `wanted`."""
        parts = zip(self.rules, self.split(wanted), self.split(gain), strict=True)
        return self._join(rule.form.project(*part) for rule, *part in parts)

    def netted(self, multipliers: Array) -> Array:
        """The smallest multipliers that give the same costs."""
        parts = zip(self.rules, self.split(multipliers), strict=True)
        return self._join(rule.form.netted(part) for rule, part in parts)

    def centre_coefficients(self) -> Array:
        """Constraints x centres: the coefficient of each rule's free centres."""
        blocks = (rule.form.centre_coefficients() for rule in self.rules)
        return block_diag(np.zeros((0, 0)), *blocks)

    def at_bounds(self, at: Linearizations) -> Linearizations:
        """Readings that linearise moving denominators where the rules want the rates to be.

        There the linear form is exact: precision >= b is tp - b (tp + fp) >= 0.
        """
        return [
            now if rates.linear else rates.moved(now, rule.nearest_kept(now.values))
            for rates, rule, now in self._with(at)
        ]


def bind(
    rules: Sequence[Rule],
    labels: Array,
    row_weights: RowWeights,
    sensitive: Sensitive | None,
    validation: Array | None = None,
) -> Constraints:
    """Bind rules to rows. Groups are sized on the rows that the mask `validation` marks, or on all."""
    present = row_weights.row_counts if validation is None else row_weights.row_counts * validation
    bound = []
    for rule in rules:
        counts = present * eligible(rule.metric, labels)
        rows = GroupedRows(
            columns_for(rule, sensitive), labels, row_weights, counts, rule.against == "overall"
        )
        fixed, rates, strata = rule.grouping.bind(rule.metric, rule.fixed, rows)
        bound.append(RuleConstraints(rates, form_of(rule, fixed, rates.groups, strata)))
    return Constraints(bound, row_weights)


def columns_for(rule: Rule, sensitive: Sensitive | None) -> Sensitive:
    """The sensitive columns. Only a rule without groups can do without them."""
    return Sensitive([], []) if rule.grouping.declared is None else required(sensitive)


def form_of(rule: Rule, fixed: FixedGroups, groups: Groups, strata: Strata | None) -> Form:
    """The constraints of a rule whose groups have just been found."""
    if rule.against is not None and rule.fixed is None and groups.layout.cells == 1:
        raise ValueError(
            f"Every row has the same {rule.grouping.describe()} ({fixed.names()[0]}), "
            "and a single group leaves nothing to compare. Check the column, or limit the rate "
            "itself with at_least or at_most."
        )
    comparison = Comparison(rule.amended(by=fixed), strata.groups if strata else None)
    return PairForm(comparison, strata) if strata and strata.features else GroupForm(comparison)
