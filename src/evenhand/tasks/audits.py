"""The audit of given outputs: it settles whether they are of two classes, several or numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenhand.constraints.classes import bind_classes
from evenhand.constraints.system import Constraints, bind, check_two_classes
from evenhand.evidence.records import Role
from evenhand.evidence.scores import Outputs
from evenhand.inputs.decisions import classes_in
from evenhand.inputs.labels import (
    Classes,
    SeveralClasses,
    distinct,
    find_classes,
    has_several,
    read_labels,
)
from evenhand.inputs.scores import are_probabilities, read_quantities
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.weights import RowWeights
from evenhand.prose.selection import selection_of
from evenhand.rates.metrics import reads_labels
from evenhand.results.audit import Audit
from evenhand.rules import (
    Rule,
    need_labels,
    need_positive,
)
from evenhand.tasks.class_audits import audit_classes
from evenhand.tasks.partial_audits import PartlyLabelled
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

NAME_SELECTED = "If the decisions have words of their own, name the favourable one as selected=."


@dataclass(frozen=True)
class Encoded:
    """Labels and outputs as rules read them. `AuditRecord` describes `selection`.

    Of two classes, labels and decisions are True for the positive one. Of several `classes` they are
    positions, and the scores have a column each. `numeric` says that the scores predict numbers.
    """

    labels: Array | None
    decisions: Array | None
    scores: Array | None
    numeric: bool = False
    classes: SeveralClasses | None = None
    selection: str = ""

    @classmethod
    def of_numbers(
        cls, rules: Sequence[Rule], labels: Array | None, predictions: Array
    ) -> "Encoded":
        """What are known to be predictions of numbers, whatever values they and the labels have."""
        return cls(labels, None, predictions, numeric=True, selection=selection_of(rules, None))


@dataclass(frozen=True)
class AuditedRows:
    """Rows that may each stand for many, as those of a streamed file do.

    If some lack an outcome, `labelled` marks the others, and labels are given for those alone.
    """

    row_weights: RowWeights
    sensitive: Sensitive | None
    labelled: Array | None = None

    def read_labels(
        self,
        rules: Sequence[Rule],
        y_true: Any,
        y_pred: Array | None,
        scores: Array | None,
        pos_label: Any,
        known: Array | None = None,
    ) -> Encoded:
        """Rules on scores need `scores`, which must be the same in all rows that one row stands for.

        `known` has a model's classes, if it has several.
        """
        one_score = scores is not None and scores.ndim == 1
        errors = [rule for rule in rules if rule.metric.of_scores and reads_labels(rule.metric)]
        amounts = bool(errors) and scores is not None and not are_probabilities(scores)
        truth = (
            _quantities(rules, y_true, y_pred, amounts) if one_score and pos_label is None else None
        )
        if truth is not None:
            _, decisions, positive = _encoded([], None, y_pred, None)
        else:
            needed = need_labels(rules) and self.labelled is None
            given = read_labels(y_true, "y_true") if y_true is not None or needed else None
            by_class = scores is not None and not one_score
            if pos_label is None and (several := _several(rules, given, y_pred, by_class, known)):
                return _of_several(several, given, y_pred, scores)
            if by_class:
                raise ValueError(
                    "y_score has a column for each of several classes, but this audit is of two. Pass "
                    "the positive one's column alone, or give all classes as y_true and no pos_label."
                )
            truth, decisions, positive = _encoded(rules, given, y_pred, pos_label)
        classes = truth is not None and truth.dtype == bool
        if amounts and classes and scores is not None:
            warn(
                f"The rule '{errors[0]}' takes the scores from labels of 0 and 1, but they run from "
                f"{scores.min():g} to {scores.max():g}. Pass probabilities."
            )
        numeric = truth is not None and not classes
        selection = selection_of(rules, None if y_pred is None else positive)
        return Encoded(truth, decisions, scores, numeric, selection=selection)

    def read_selected(
        self,
        rules: Sequence[Rule],
        y_true: Any,
        selected: Array,
        scores: Array | None,
        pos_label: Any,
    ) -> Encoded:
        """As `read_labels`, for decisions that are True where they select, whatever the labels' classes."""
        if y_true is not None and _quantities(rules, y_true, None) is None:
            words = read_labels(y_true, "y_true")
            y_true = _classes_of(words, None, pos_label, matters=True).encode(words, "y_true")
            return self.read_labels(rules, y_true, selected, scores, True)
        return self.read_labels(rules, None if scores is None else y_true, selected, scores, None)

    def partly_labelled(self, found: Encoded) -> PartlyLabelled:
        """The rows with whatever labels they have."""
        labels, known = found.labels, self.labelled
        if known is None:
            known = np.full(len(self.row_weights.weights), labels is not None)
        if labels is None:
            labels = np.zeros(0, int if found.classes else float if found.numeric else bool)
        outputs = found.decisions, found.scores
        return PartlyLabelled(known, labels, *outputs, self.row_weights, self.sensitive)

    def audit(self, rules: Sequence[Rule], found: Encoded, confidence: float) -> Audit:
        if found.classes is not None:
            return self._of_several(rules, found, found.classes, confidence)
        truth, weights = found.labels, self.row_weights
        rest = found.decisions, found.scores, found.numeric
        if self.labelled is None:
            labels = found.decisions if truth is None or found.numeric else truth
            labels = np.zeros(len(weights.weights), bool) if labels is None else labels
            outputs = Outputs(bind(rules, labels, weights, self.sensitive), truth, *rest)
            evidence = outputs.evidence(confidence)
        else:
            check_two_classes(rules)
            outputs = Outputs(Constraints([], weights), None, *rest)
            evidence = self.partly_labelled(found).evidence(rules, None, confidence)
        totals = outputs.totals()
        return Audit(evidence, totals, confidence, Role.HELD_OUT, selection=found.selection)

    def _of_several(
        self, rules: Sequence[Rule], found: Encoded, classes: SeveralClasses, confidence: float
    ) -> Audit:
        labels, decisions, rest = found.labels, found.decisions, (self.row_weights, self.sensitive)
        assert decisions is not None
        if self.labelled is None:
            bound = bind_classes(rules, classes, decisions if labels is None else labels, *rest)
            judged = audit_classes(
                bound, classes, labels, decisions, confidence, proba=found.scores
            )
            return replace(judged, selection=found.selection)
        unruled = bind_classes([], classes, decisions, *rest)
        evidence = self.partly_labelled(found).evidence(rules, classes, confidence)
        judged = audit_classes(unruled, classes, None, decisions, confidence)
        return replace(judged, evidence=evidence, selection=found.selection)


def _of_several(
    classes: SeveralClasses, y_true: Array | None, y_pred: Array | None, scores: Array | None
) -> Encoded:
    width = len(classes.values)
    labels = None if y_true is None else classes.encode(y_true, "y_true")
    if scores is not None and scores.shape[1:] != (width,):
        raise ValueError(
            f"There are {width} classes, so y_score needs a column for each, in the order "
            f"{listing(classes.values.tolist())}, but has the shape {scores.shape}. To audit one "
            "class against the rest, pass y_true == that class."
        )
    if y_pred is None:
        return Encoded(labels, np.asarray(scores).argmax(axis=1), scores, classes=classes)
    return Encoded(labels, classes.encode(y_pred, "y_pred"), scores, classes=classes)


def _quantities(
    rules: Sequence[Rule], y_true: Any, y_pred: Array | None, amounts: bool = False
) -> Array | None:
    """The labels as numbers, unless they, the rules or the decisions show that they are classes."""
    if y_true is None or _need_classes(rules) or (y_pred is not None and has_several(y_pred)):
        return None
    return read_quantities(y_true, "y_true", amounts)


def _several(
    rules: Sequence[Rule], labels: Array | None, y_pred: Array | None, by_class: bool, known: Any
) -> SeveralClasses | None:
    """The classes, if there are three or more. `by_class` says that the scores have several columns."""
    if known is not None:
        return SeveralClasses(known)
    first = y_pred if labels is None else labels
    if by_class or any(r.classes for r in rules) or (first is not None and has_several(first)):
        fixed = [name for rule in rules if rule.fixed for name in rule.classes or ()]
        return classes_in(labels, y_pred, fixed)
    return None


def _encoded(
    rules: Sequence[Rule], labels: Array | None, y_pred: Array | None, pos_label: Any
) -> tuple[Array | None, Array | None, Any]:
    """The labels and the decisions, True for the positive one of two classes, and that class."""
    if labels is None and y_pred is None:
        return None, None, None
    classes = _classes_of(labels, y_pred, pos_label, need_positive(rules) or not rules)
    truth = None if labels is None else classes.encode(labels, "y_true")
    try:
        decisions = None if y_pred is None else classes.encode(y_pred, "y_pred")
    except ValueError as error:
        raise ValueError(f"{error} {NAME_SELECTED}") from None
    return truth, decisions, classes.selected


def _need_classes(rules: Sequence[Rule]) -> bool:
    """Whether any rule tells positive labels from negative ones."""
    counting = [rule for rule in rules if not rule.metric.of_scores]
    return need_labels(counting) or any(r.grouping.needs_labels or r.classes for r in rules)


def _classes_of(labels: Any, decisions: Array | None, pos_label: Any, matters: bool) -> Classes:
    """Find both classes: in the labels or, if those show only one, in the decisions or by convention."""
    seen = [] if labels is None else labels[:1].tolist()
    if labels is not None and (labels != labels[0]).any():
        return find_classes(labels, "y_true", pos_label, matters)
    seen += [] if decisions is None else distinct(decisions, "y_pred").tolist()
    if len(set(seen)) > 2:
        raise ValueError(
            f"y_true holds {seen[0]!r}, but y_pred holds {listing(seen[1:])}. {NAME_SELECTED}"
        )
    if len(set(seen)) == 1 and pos_label not in (None, seen[0]):
        seen.append(pos_label)
    elif len(set(seen)) == 1 and (pos_label is not None or seen[0] in (-1, 0, 1) or not matters):
        seen.append(f"not {seen[0]}" if isinstance(seen[0], str) else int(seen[0] != 1))
    elif len(set(seen)) == 1:
        raise ValueError(
            f"The rows hold only one class, {seen[0]!r}. Name the favourable class as pos_label."
        )
    return find_classes(np.array(seen, dtype=object), "y_pred", pos_label, matters)
