"""The audit of given outputs: it settles whether they are of two classes, several or numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenhand.audits.bound import audit_classes
from evenhand.audits.evidence import Evidence
from evenhand.audits.outputs import Outputs
from evenhand.audits.partly_labelled import PartlyLabelled
from evenhand.audits.result import Audit, Role
from evenhand.audits.wording.selection import UNFAVOURABLE, is_impact_ratio, selection_of
from evenhand.data.class_scores import ClassScores
from evenhand.data.decisions import classes_in
from evenhand.data.labels import (
    CONVENTIONAL_PAIRS,
    Classes,
    SeveralClasses,
    distinct,
    find_classes,
    has_several,
    read_labels,
)
from evenhand.data.scores import are_probabilities, read_quantities
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.classes import bind_classes
from evenhand.rules.constraints.comparison import RuleStatus
from evenhand.rules.constraints.system import Constraints, bind, check_two_classes
from evenhand.rules.declarations import (
    Rule,
    need_labels,
    need_positive,
)
from evenhand.rules.rates.metrics import reads_labels
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

NAME_SELECTED = "If the decisions have words of their own, name the favourable one as selected=."


@dataclass(frozen=True)
class Encoded:
    """Labels and outputs as rules read them. `Audit` describes `selection`.

    Of two classes, labels and decisions are True for the positive one. Of several `classes` they are
    positions, and the scores have a column each. `numeric` says that the scores predict numbers.
    `absent` has the classes that a rule names, and that nothing else shows to exist.
    """

    labels: Array | None
    decisions: Array | None
    scores: Array | None
    numeric: bool = False
    classes: SeveralClasses | None = None
    selection: str = ""
    absent: Sequence[Any] = ()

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
        scores: Array | ClassScores | None,
        pos_label: Any,
        known: Array | None = None,
    ) -> Encoded:
        """Rules on scores need `scores`, which must be the same in all rows that one row stands for.

        `known` has a model's classes, if it has several.
        """
        by_class, scores = (scores, None) if isinstance(scores, ClassScores) else (None, scores)
        one_score = scores is not None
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
            two = pos_label is not None or (given is not None and given.dtype == bool)
            several = known is not None or _several(rules, given, y_pred)
            if (by_class and not two) or (several and pos_label is None):
                return _of_several(rules, given, y_pred, by_class or scores, known)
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
        scores: Array | ClassScores | None,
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
        if found.selection.endswith(UNFAVOURABLE):
            self._check_other_outcome(evidence, found, confidence)
        totals = outputs.totals()
        return Audit(evidence, totals, confidence, Role.HELD_OUT, selection=found.selection)

    def _check_other_outcome(
        self, evidence: Sequence[Evidence], found: Encoded, confidence: float
    ) -> None:
        """Refuse a ratio that is kept only because it compares the rates of a bad outcome.

        Rejecting 90% and 80% is a ratio of 0.89, and hiring 10% and 20% is one of 0.5.
        """
        decisions, scores = found.decisions, found.scores
        others = replace(
            self.partly_labelled(found),
            decisions=None if decisions is None else ~decisions,
            scores=None if scores is None else -scores,
        )
        for rule in (one.rule for one in evidence if one.status.met and is_impact_ratio(one.rule)):
            rest = None if rule.top is None else tuple(1 - np.resize(rule.top, 2)[::-1])
            other = others.about(rule.amended(top=rest), confidence)
            if (other.status.violation > 0).any():
                raise ValueError(
                    f"Selected means {found.selection}. The rule '{rule}' is kept for that, but broken "
                    f"for the other outcome, whose ratio is {other.attained:.4f}. Name the favourable "
                    "outcome in its place. To bound the ratio of the unfavourable one, list it under "
                    "the rule's classes."
                )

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
            evidence = judged.evidence
        else:
            unruled = bind_classes([], classes, decisions, *rest)
            evidence = self.partly_labelled(found).evidence(rules, classes, confidence)
            judged = audit_classes(unruled, classes, None, decisions, confidence)
        evidence = [_unless_absent(one, found.absent) for one in evidence]
        return replace(judged, evidence=evidence, selection=found.selection)


def _unless_absent(evidence: Evidence, absent: Sequence[Any]) -> Evidence:
    """A class that no row has can break a rule, but keeps none, since its name may be a wrong one."""
    named, violation = evidence.rule.classes, evidence.status.violation
    if not named or named[0] not in absent or not evidence.judged or (violation > 0).any():
        return evidence
    status = RuleStatus(np.nan * violation, f"no row has the class {named[0]!r}")
    return replace(evidence, status=status)


def _of_several(
    rules: Sequence[Rule],
    y_true: Array | None,
    y_pred: Array | None,
    scores: Array | ClassScores | None,
    known: Array | None,
) -> Encoded:
    if not isinstance(scores, ClassScores | None):
        raise ValueError(
            "y_score needs a column for each class, and has one. To audit one class against the "
            "rest, pass y_true == that class, and give no rule classes."
        )
    named = [name for rule in rules for name in rule.classes or ()]
    classes, absent = (
        classes_in(y_true, y_pred, named, scores) if known is None else (SeveralClasses(known), [])
    )
    trained = [name for rule in rules if rule.fixed for name in rule.classes or ()]
    if absent := [name for name in absent if name not in trained]:
        warn(f"A rule names {listing(absent)} under classes, which no row has.")
    labels = None if y_true is None else classes.encode(y_true, "y_true")
    columns = None if scores is None else scores.in_order(classes.values.tolist())
    decisions = (
        np.asarray(columns).argmax(axis=1) if y_pred is None else classes.encode(y_pred, "y_pred")
    )
    return Encoded(labels, decisions, columns, classes=classes, absent=absent)


def _quantities(
    rules: Sequence[Rule], y_true: Any, y_pred: Array | None, amounts: bool = False
) -> Array | None:
    """The labels as numbers, unless they, the rules or the decisions show that they are classes."""
    if y_true is None or _need_classes(rules) or (y_pred is not None and has_several(y_pred)):
        return None
    return read_quantities(y_true, "y_true", amounts)


def _several(rules: Sequence[Rule], labels: Array | None, y_pred: Array | None) -> bool:
    """Whether the classes are three or more. These rows may show fewer, in the labels or in all.

    Labels of 0 and 1 are taken to be all there are, so a decision of 2 beside them is an error.
    """
    if any(rule.classes for rule in rules) or (labels is not None and has_several(labels)):
        return True
    if y_pred is None or not has_several(y_pred):
        return False
    true = set() if labels is None else set(labels.tolist())
    return true <= set(y_pred.tolist()) and true not in map(set, CONVENTIONAL_PAIRS)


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
