"""Rules on the decisions among several classes: each class against the rest, or all of them together.

Labels are the classes' positions. Decisions are positions too or, where a row stands for many, an
array of rows x classes with the share of the row's weight that gets each.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from evenhand.data.decisions import position_of
from evenhand.data.favour import suggestion
from evenhand.data.labels import Classes
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.system import (
    Constraints,
    Linearizations,
    RuleConstraints,
    bind_rule,
)
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.base import Linearization
from evenhand.rules.rates.metrics import BUILT_IN
from evenhand.utils.checks import Array, listing

OVERALL = BUILT_IN["accuracy"], BUILT_IN["error_rate"]
"""Unless a rule names classes, these metrics count the right decisions among all classes."""


@dataclass(frozen=True)
class ClassRule(RuleConstraints):
    """A rule whose `rates` count the class at `position` as positive, and all others as negative.

    An overall rule has no position. Each row's own class is then its positive one, so every label of
    `rates` is 1, and a decision is 1 where it is right. `labels` are the rows' classes.
    """

    position: int | None = field(kw_only=True)
    labels: Array = field(kw_only=True)

    def picked(self, by_class: Array) -> Array:
        """From rows x classes, each row's entry for its positive class."""
        if self.position is None:
            return by_class[np.arange(len(by_class)), self.labels]
        return by_class[:, self.position]

    def decided(self, decisions: Array) -> Array:
        """The 0/1 decisions that `rates` read."""
        if decisions.ndim == 2:
            return self.picked(decisions)
        return decisions == (self.labels if self.position is None else self.position)

    def linearize(self, outcomes: Array) -> Linearization:
        return super().linearize(self.decided(outcomes))

    def variance(self, outcomes: Array) -> Array:
        return super().variance(self.decided(outcomes))

    def take(self, rows: Array) -> "ClassRule":
        return replace(self, rates=self.rates.take(rows), labels=self.labels[rows], ignored=None)


class ClassConstraints(Constraints):
    """Constraints on decisions among the `classes`, of which there are `width`."""

    rules: Sequence[ClassRule]

    def __init__(
        self, rules: Sequence[ClassRule], row_weights: RowWeights, classes: Classes
    ) -> None:
        super().__init__(rules, row_weights)
        self.classes, self.width = classes, len(classes.values)

    def costs(
        self,
        multipliers: Array,
        point: Linearizations,
        proba: Array | None = None,
    ) -> Array:
        """Rows x classes: what each decision adds to multipliers . violations, to first order."""
        assert proba is None
        costs = np.zeros((self.rows, self.width), order="F")
        for rule, part, now in zip(self.rules, self.split(multipliers), point, strict=True):
            if not part.any():
                continue
            if rule.position is None:
                costs[np.arange(self.rows), rule.labels] += rule.costs(part, now)
            else:
                costs[:, rule.position] += rule.costs(part, now)
        return costs


def by_class(rules: Sequence[Rule], classes: Classes) -> list[Rule]:
    """One copy of each rule for each of its classes. A rule on overall accuracy or error is not copied."""
    values = classes.values.tolist()
    found: list[Rule] = []
    for rule in rules:
        if rule.classes is None and rule.metric in OVERALL:
            own = [rule]
        else:
            wanted = [_position(name, values) for name in rule.classes or values]
            own = [rule.amended(classes=(values[at],)) for at in dict.fromkeys(wanted)]
        if rule.grouping.needs_labels and (len(own) > 1 or own[0].classes is None):
            raise ValueError(
                f"The rule '{rule}' has a table for the positive and the negative label, and there are "
                f"{len(values)} classes. Of {listing(values)}, give it the one that its tables are "
                "about under classes."
            )
        found += own
    return found


def _position(name: object, values: list[object]) -> int:
    if (at := position_of(name, values)) is None:
        raise ValueError(f"classes has {name!r}, which is no class. {suggestion(name, values)}")
    return at


def bind_classes(
    rules: Sequence[Rule],
    classes: Classes,
    labels: Array,
    row_weights: RowWeights,
    sensitive: Sensitive | None,
    validation: Array | None = None,
) -> ClassConstraints:
    """As `bind`, with a bound rule for each of `by_class`."""
    values, bound = classes.values.tolist(), []
    for rule in by_class(rules, classes):
        position = None if rule.classes is None else values.index(rule.classes[0])
        positive = np.ones(len(labels), bool) if position is None else labels == position
        own = bind_rule(rule, positive, row_weights, sensitive, validation)
        bound.append(ClassRule(own.rates, own.form, position=position, labels=labels))
    return ClassConstraints(bound, row_weights, classes)
