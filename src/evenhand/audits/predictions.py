"""The record that audits, comparisons and monitors all read: a model's output beside the labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from evenhand.data.labels import Classes
from evenhand.data.scores import are_probabilities
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.classes import bind_classes, by_class
from evenhand.rules.constraints.system import Constraints, bind, check_two_classes
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.selections import Ranked
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class Predictions:
    """Labels, decisions and scores, with an entry for each row. A row may stand for many that are alike.

    There are three kinds:

    - Two classes: labels and decisions are True for the positive class, and higher scores are selected
      first. Where ties are broken at random, a decision is the row's chance of being selected.
    - Several `classes`: labels and decisions are positions among them, and scores are rows x classes.
    - `numeric`: labels are floats, which the scores predict.
    """

    row_weights: RowWeights
    sensitive: Sensitive | None = None
    labels: Array | None = None
    decisions: Array | None = None
    scores: Array | None = None
    classes: Classes | None = None
    numeric: bool = False
    known: Array | None = None
    """Where some outcomes are missing, the mask of the other rows. Missing labels are placeholders."""
    class_decisions: Array | None = None
    """The decisions among several classes, where `decisions` only says whether they are right."""
    absent: Sequence[Any] = ()
    """The classes that a rule names, and that nothing else shows to exist."""
    selection: str = ""
    """What counts as selected, in words."""
    seen: bool | None = None
    """Whether the model was fitted on these rows, or None where that cannot be told."""
    power: float | None = None
    """The variance power of the model's loss, if that is known to be Poisson, gamma or Tweedie."""

    @property
    def binary(self) -> bool:
        return self.classes is None and not self.numeric

    @property
    def weights(self) -> Array:
        return self.row_weights.weights

    @property
    def labelled(self) -> Array:
        """For each row, whether its label is known."""
        everyone = np.full(len(self.weights), self.labels is not None)
        return everyone if self.known is None else self.known

    @property
    def positives(self) -> Array:
        """For each row, whether its label is the positive one of two classes. Other kinds have none."""
        if self.labels is None or not self.binary:
            return np.zeros(len(self.weights), bool)
        return self.labels

    @cached_property
    def has_probabilities(self) -> bool:
        return self.scores is not None and not self.numeric and are_probabilities(self.scores)

    @cached_property
    def ranked(self) -> Ranked:
        """The rows sorted by score, once for all rules."""
        assert self.scores is not None
        return Ranked(self.scores, self.row_weights)

    def with_labels(self, labels: Array | None) -> "Predictions":
        """With these labels, which are those of the `known` rows alone if some are missing."""
        if labels is None or self.known is None:
            return replace(self, labels=labels)
        spread = np.zeros(len(self.known), labels.dtype)
        spread[self.known] = labels
        return replace(self, labels=spread)

    def labels_or(self, placeholder: float) -> Array:
        """A label for every row, with the `placeholder` for each missing one."""
        kind = bool if self.binary else float if self.numeric else int
        labels = np.full(len(self.weights), placeholder, kind)
        return labels if self.labels is None else np.where(self.labelled, self.labels, labels)

    def filled(self, placeholder: float) -> "Predictions":
        return replace(self, labels=self.labels_or(placeholder), known=self.labelled)

    def take(self, rows: Array, row_weights: RowWeights | None = None) -> "Predictions":
        """The rows at these positions, for rules that are already bound, and perhaps with new weights."""
        arrays: Any = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        weights = row_weights or self.row_weights.take(rows)
        return replace(self, row_weights=weights, sensitive=None, **arrays)

    def bind(self, rules: Sequence[Rule]) -> Constraints:
        """The rules bound to these rows. Where no labels are classes, the decisions stand in for them."""
        labels = self.decisions if self.labels is None or self.numeric else self.labels
        labels = np.zeros(len(self.weights), bool) if labels is None else labels
        if self.classes is None:
            return bind(rules, labels, self.row_weights, self.sensitive)
        return bind_classes(rules, self.classes, labels, self.row_weights, self.sensitive)

    def by_rule(self, rules: Sequence[Rule]) -> Iterator[tuple[Rule, "Predictions"]]:
        """Each rule, once for every class that it counts, with its `view`."""
        if self.classes is None:
            check_two_classes(rules)
        for rule in rules if self.classes is None else by_class(rules, self.classes):
            yield rule, self.view(rule)

    def view(self, rule: Rule) -> "Predictions":
        """The rows as one rule reads them: of several classes, the rule's own against the rest.

        Under a rule that names no class, such as overall accuracy, a row's label is its positive class.
        """
        if self.classes is None:
            return self
        if rule.classes is not None:
            positive: Any = self.classes.values.tolist().index(rule.classes[0])
            scores = None if self.scores is None else self.scores[:, positive]
        elif rule.top is None:
            positive, scores = self.labels_or(0), None
        else:
            raise ValueError(
                f"The rule '{rule}' selects by the score of one class. Name it under classes."
            )
        return replace(
            self,
            labels=None if self.labels is None else self.labels == positive,
            decisions=self.decisions == positive,
            scores=scores,
            classes=None,
            class_decisions=None if rule.classes else self.decisions,
        )
