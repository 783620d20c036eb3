"""All the rules of a problem on one set of rows: everything that solvers know about them."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag

from evenhand.data.sensitive import Sensitive, required
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.comparison import NOTHING_TO_COMPARE, RateComparison
from evenhand.rules.constraints.form import Form
from evenhand.rules.constraints.group_form import GroupForm
from evenhand.rules.constraints.pair_form import PairForm
from evenhand.rules.declarations import Rule
from evenhand.rules.groupings.base import FixedGroups, GroupedRows, Strata
from evenhand.rules.groupings.plain import groups_in_strata
from evenhand.rules.rates.base import Linearization, Rates, eligible
from evenhand.rules.rates.function import rates_of
from evenhand.rules.rates.layouts import Groups, Partition, check_groups
from evenhand.utils.checks import Array
from evenhand.utils.numeric import TINY

Linearizations = Sequence[Linearization]
Outcomes = Any
"""What rules count: an array of decisions, unless a subclass of `RuleConstraints` reads another kind."""

TINY_GROUP, TINY_SHARE = 20, 0.02
"""A rate of fewer rows than this has a standard error that can pass 0.1, and so cannot be steered."""


@dataclass(frozen=True)
class RuleConstraints:
    """One rule on some rows: its groups' rates, and the constraints on those."""

    rates: Rates
    form: Form
    ignored: Array | None = None
    """A mask of the rates that training treats as undefined."""
    min_error: Array | float = 0.0
    max_error: Array | float = np.inf
    """The limits on the standard error that training reckons with, for each constraint."""

    def linearize(self, outcomes: Outcomes) -> Linearization:
        return self._without_ignored(self.rates.linearize(outcomes))

    def variance(self, outcomes: Outcomes) -> Array:
        """Per rate, its sampling variance."""
        return self.rates.variance(outcomes)

    def take(self, rows: Array) -> "RuleConstraints":
        """The same rule on some of the rows."""
        return RuleConstraints(self.rates.take(rows), self.form)

    def with_rates(self, rates: Rates) -> Self:
        """The same rule with other estimates of who is in its groups."""
        return replace(self, rates=rates)

    @property
    def size(self) -> Array:
        """Per rate, the weight of its eligible rows."""
        return self.rates.size

    @property
    def cell(self) -> Array:
        """Each row's cell. Rows of one cell are in the same groups."""
        return self.rates.groups.cell

    @property
    def overlap(self) -> bool:
        """See `Constraints.overlap`."""
        shares_reference = self.rule.against is not None and not self.form.has_centre
        return shares_reference or not isinstance(self.rates.groups.layout, Partition)

    def _without_ignored(self, point: Linearization) -> Linearization:
        if self.ignored is None:
            return point
        return replace(
            point,
            values=np.where(self.ignored, np.nan, point.values),
            size=point.size * ~self.ignored,
        )

    def costs(self, multipliers: Array, point: Linearization, proba: Array | None = None) -> Array:
        """See `Constraints.costs`."""
        return self.rates.costs(self.form.rate_coefficients(multipliers), point, proba)

    def worst(self, point: Linearization) -> float:
        status = self.form.comparison.status(point)
        moot = self.ignored is not None and status.undefined_reason == NOTHING_TO_COMPARE
        return 0.0 if moot else status.worst

    @property
    def tiny_groups(self) -> Array:
        """A mask of the groups too small to steer, unless they hold over `TINY_SHARE` of the rows."""
        return self._smaller_than(TINY_GROUP)

    def _smaller_than(self, rows: float) -> Array:
        size = self.rates.size
        tiny = (size > TINY) & (size < rows) & isinstance(self.form, GroupForm)
        return tiny & (size[tiny].sum() <= TINY_SHARE * size[-1])

    @property
    def rule(self) -> Rule:
        """The rule, with its groups fixed."""
        return self.form.comparison.rule


class Constraints:
    """Constraints h_j <= 0 on the decisions of some rows, as one vector over all rules.

    Decisions give `violations` h, and multipliers give each row's `costs`, which are the gradient of
    multipliers . h in the decisions. A `point` has the `Linearization` of each rule's rates.
    """

    def __init__(self, rules: Sequence[RuleConstraints], row_weights: RowWeights) -> None:
        self.rules, self.row_weights, self.rows = rules, row_weights, len(row_weights.weights)
        self._ends = np.cumsum([0, *(np.prod(rule.form.shape) for rule in rules)]).tolist()

    def __len__(self) -> int:
        return int(self._ends[-1])

    @property
    def overlap(self) -> bool:
        """Whether one row's decision can move several constraints in the same direction."""
        return len(self.rules) > 1 or any(rule.overlap for rule in self.rules)

    @property
    def has_band(self) -> bool:
        return any(rule.form.is_band for rule in self.rules)

    def _with(self, rules: Sequence[RuleConstraints], row_weights: RowWeights) -> Self:
        changed = copy(self)
        Constraints.__init__(changed, rules, row_weights)
        return changed

    def take(self, rows: Array) -> Self:
        """The same constraints on some of the rows."""
        return self._with([rule.take(rows) for rule in self.rules], self.row_weights.take(rows))

    def with_rules(self, rules: Sequence[RuleConstraints]) -> Self:
        return self._with(rules, self.row_weights)

    def without_rules(self) -> Self:
        return self.with_rules([])

    def followed_by(self, rules: Sequence[RuleConstraints]) -> Self:
        return self.with_rules([*self.rules, *rules])

    def without_band(self) -> Self:
        return self.with_rules([rule for rule in self.rules if not rule.form.is_band])

    def without_tiny_groups(self) -> Self:
        """The constraints with the tiny groups' rates undefined. Without tiny groups, the same object."""
        masks = [rule.tiny_groups for rule in self.rules]
        if not any(mask.any() for mask in masks):
            return self
        rules = [
            replace(rule, ignored=mask if rule.ignored is None else mask | rule.ignored)
            for rule, mask in zip(self.rules, masks, strict=True)
        ]
        return self.with_rules(rules)

    def split(self, vector: Array) -> list[Array]:
        """A vector over all constraints as one view of sides x groups per rule."""
        bounds = zip(self.rules, self._ends[:-1], self._ends[1:], strict=True)
        return [vector[start:end].reshape(rule.form.shape) for rule, start, end in bounds]

    def _join(self, parts: Iterator[Array]) -> Array:
        flat = [part.ravel() for part in parts] or [np.zeros(0)]
        return flat[0] if len(flat) == 1 else np.concatenate(flat)

    def _each(self, *per_rule: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        """Each rule's rates and form, followed by its entry in each of the sequences."""
        for rule, *entries in zip(self.rules, *per_rule, strict=True):
            yield rule.rates, rule.form, *entries

    def linearize(self, outcomes: Outcomes) -> Linearizations:
        return [rule.linearize(outcomes) for rule in self.rules]

    def violations(self, point: Linearizations, margins: Array | None = None) -> Array:
        """One number per constraint, <= 0 when it is kept.

        An undefined constraint gives 0, which leaves its multiplier as it is. With `margins`, each
        bound is tightened by that much, as far as its slack allows.
        """
        wanted = [None] * len(point) if margins is None else self.split(margins)
        violations = self._join(
            form.violations(own.values, 0.0 if part is None else form.margins(own.values, part))
            for _, form, own, part in self._each(point, wanted)
        )
        violations[np.isnan(violations)] = 0
        return violations

    def capped(self, point: Linearizations, margins: Array) -> Array:
        """The margins, capped by the slack of their bounds."""
        parts = self._each(point, self.split(margins))
        return self._join(form.margins(own.values, part) for _, form, own, part in parts)

    def worst(self, point: Linearizations) -> float:
        """The largest violation of any rule, as an audit measures it: <= 0 when all are met.

        A band counts only where it is broken.
        """
        found = ((r.worst(own), r.form.is_band) for r, own in zip(self.rules, point, strict=True))
        return max((worst for worst, is_band in found if worst > 0 or not is_band), default=0.0)

    def outside_band(self, point: Linearizations) -> float:
        """How far any share lies outside its band, or 0."""
        pairs = zip(self.rules, point, strict=True)
        return max([0.0, *(rule.worst(own) for rule, own in pairs if rule.form.is_band)])

    def margin_missed(self, point: Linearizations, margins: Array) -> float:
        """How much of their margins the met rules miss, as a share from 0 to 1.

        The result lies halfway between the worst rule's share and the mean, so that a rule whose groups are
        too small for any margin leaves the other rules a reason to keep theirs.
        """
        shares = np.zeros(max(len(self.rules), 1))
        for at, (_, form, own, wanted) in enumerate(self._each(point, self.split(margins))):
            if (short := form.worst(own.values, wanted)) > 0:
                shares[at] = short / (short + max(-form.worst(own.values), 0))
        return float(shares.max() + shares.mean()) / 2

    def costs(
        self,
        multipliers: Array,
        point: Linearizations,
        proba: Array | None = None,
    ) -> Array:
        """Per row, what deciding 1 instead of 0 adds to multipliers . violations, to first order.

        With `proba` of a positive label, the costs are averaged over the label.
        """
        parts = zip(self.rules, self.split(multipliers), point, strict=True)
        terms = [rule.costs(part, now, proba) for rule, part, now in parts if part.any()]
        return sum(terms[1:], terms[0]) if terms else np.zeros(self.rows)

    def squared_slopes(self, per_row: Array, point: Linearizations) -> Array:
        """Per constraint, the total of per_row_i * (d h / d decision_i) ** 2."""
        parts = self._each(point)
        return self._join(form.combined(r.squared_slopes(per_row, own)) for r, form, own in parts)

    def standard_errors(self, outcomes: Outcomes) -> Array:
        """Per constraint, the sampling standard error of the violation."""
        return self._join(
            rule.form.standard_errors(rule.variance(outcomes)).clip(rule.min_error, rule.max_error)
            for rule in self.rules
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

    def at_bounds(self, point: Linearizations) -> Linearizations:
        """The point, with moving denominators linearised where the rules want the rates to be.

        There the linear form is exact: precision >= b is tp - b (tp + fp) >= 0.
        """
        return [
            own if rates.linear else rates.moved(own, form.nearest_kept(own.values))
            for rates, form, own in self._each(point)
        ]


def bind(
    rules: Sequence[Rule],
    labels: Array,
    row_weights: RowWeights,
    sensitive: Sensitive | None,
    validation: Array | None = None,
) -> Constraints:
    """Bind rules to rows. Groups are sized on the rows that the mask `validation` marks, or on all."""
    check_two_classes(rules)
    bound = [bind_rule(rule, labels, row_weights, sensitive, validation) for rule in rules]
    return Constraints(bound, row_weights)


def check_two_classes(rules: Sequence[Rule]) -> None:
    for rule in rules:
        if rule.classes is not None:
            raise ValueError(
                f"The rule '{rule}' has classes, which is for labels of three or more classes. Take "
                "it out. Of two classes, a rule counts the positive one."
            )


def bind_rule(
    rule: Rule,
    labels: Array,
    row_weights: RowWeights,
    sensitive: Sensitive | None,
    validation: Array | None,
) -> RuleConstraints:
    """Bind one rule to rows whose labels are True for its positive class."""
    present = row_weights.row_counts if validation is None else row_weights.row_counts * validation
    counts, overall = present * eligible(rule.metric, labels), rule.against == "overall"
    rows = GroupedRows(columns_for(rule, sensitive), labels, row_weights, counts, overall)
    fixed, rates, strata = rule.grouping.bind(rule.metric, rule.fixed, rows)
    groups = rates.groups
    if rule.given is not None:
        rates, strata = _within_strata(rule, fixed, groups, rows)
    return RuleConstraints(rates, form_of(rule, fixed, groups, strata))


def _within_strata(
    rule: Rule, fixed: FixedGroups, groups: Groups, rows: GroupedRows
) -> tuple[Rates, Strata]:
    """The rates of a rule's groups within each of the strata that `given` makes of these rows."""
    found, strata = rule.groupings[1].locate(None, rows.sensitive, rows.counts)
    found = found.with_empty_ranges()
    check_groups(len(found) * len(fixed), "The strata make", "Give fewer, or merge their values.")
    within = groups.within(strata.cell, len(found), rows.with_overall)
    rates = rates_of(rule.metric, within, rows.labels, rows.row_weights)
    return rates, Strata(groups_in_strata(found.names(), fixed, rows.with_overall), given=found)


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
    comparison = RateComparison(rule.amended(by=fixed), strata.groups if strata else None)
    if strata and strata.features:
        return PairForm(comparison, strata)
    return GroupForm(comparison, strata.given if strata else None)
