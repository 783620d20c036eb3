"""From labels, decisions and scores as users give them to `Predictions`, whose kind is inferred here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evenhand.audits.predictions import Predictions
from evenhand.audits.wording.selection import (
    quoted,
    selection_of,
    unfavourable,
)
from evenhand.data.class_scores import ClassScores, note_other_class
from evenhand.data.decisions import classes_in, read_selected
from evenhand.data.labels import (
    CONVENTIONAL_PAIRS,
    MANY_CLASSES,
    Classes,
    SeveralClasses,
    all_classes,
    distinct,
    find_classes,
    has_several,
    known_outcomes,
    read_labels,
    read_weights,
)
from evenhand.data.persons import if_repeated, person_codes, read_ids
from evenhand.data.scores import are_probabilities, read_quantities, read_scores
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable
from evenhand.data.weights import RowWeights
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.metrics import reads_labels
from evenhand.rules.rule_sets import check_for_numbers, need_labels, need_positive
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

NAME_SELECTED = "If the decisions have words of their own, name the favourable one as selected=."


def read_predictions(
    rules: Sequence[Rule],
    y_true: Any,
    y_pred: Any,
    y_score: Any,
    sensitive: Sensitive | None,
    sample_weight: Any,
    person: Any,
    pos_label: Any,
    selected: Any,
    awaited: bool = False,
) -> Predictions:
    """The arguments of `audit`, checked. If labels are `awaited`, rules that read them can do without."""
    y_true, known = known_outcomes(y_true)
    if pos_label is None and _are_continuous(y_true, y_pred, y_score):
        _check_for_numbers(rules)
    decisions, scores = _read_outputs(rules, y_pred, y_score)
    scored = DataTable(y_pred, "y_pred") if y_score is None else DataTable(y_score, "y_score")
    known = np.zeros(len(scored), bool) if awaited and y_true is None else known
    rows = Predictions(weights_of(sample_weight, person, len(scored)), sensitive, known=known)
    named = [] if selected is None else [selected] if np.ndim(selected) == 0 else list(selected)
    if scores is not None and not any(rule.classes for rule in rules):
        sides = [(decisions if y_true is None and not named else y_true, pos_label)]
        scores = _of_positive(scores, scored.names, sides + [(decisions, one) for one in named[:1]])
    if selected is None or decisions is None:
        rows = encode(rows, rules, y_true, decisions, scores, pos_label)
        remark = unfavourable(rules, pos_label, "as pos_label.")
        return replace(rows, selection=rows.selection + remark)
    decisions = read_selected(decisions, named)
    if y_true is not None and _quantities(rules, y_true, None) is None:
        words = read_labels(y_true, "y_true")
        y_true = _classes_of(words, None, pos_label, matters=True).encode(words, "y_true")
        rows = encode(rows, rules, y_true, decisions, scores, True)
    else:
        rows = encode(rows, rules, None if scores is None else y_true, decisions, scores, None)
    remark = unfavourable(rules, next(iter(named), None), "as selected.")
    return replace(rows, selection=f"the decision {' or '.join(map(quoted, named))}{remark}")


def encode(
    rows: Predictions,
    rules: Sequence[Rule],
    y_true: Any,
    y_pred: Array | None,
    scores: Array | ClassScores | None,
    pos_label: Any,
    model_classes: Array | None = None,
) -> Predictions:
    """The `rows` with these labels, decisions and scores, as two classes, several or numbers.

    `y_true` has the labels of the `known` rows alone. `model_classes` is for a model that has several.
    """
    by_class, scores = (scores, None) if isinstance(scores, ClassScores) else (None, scores)
    errors = [rule for rule in rules if rule.metric.of_scores and reads_labels(rule.metric)]
    amounts = bool(errors) and scores is not None and not are_probabilities(scores)
    labels = None
    if scores is not None and pos_label is None:
        labels = _quantities(rules, y_true, y_pred, amounts)
    if numeric := labels is not None:
        _, decisions, positive = _of_two([], None, y_pred, None)
    else:
        needed = need_labels(rules) and rows.known is None
        given = read_labels(y_true, "y_true") if y_true is not None or needed else None
        two = pos_label is not None or (given is not None and given.dtype == bool)
        several = model_classes is not None or _are_several(rules, given, y_pred)
        if (by_class and not two) or (several and pos_label is None):
            return _of_several(rows, rules, given, y_pred, by_class or scores, model_classes)
        if by_class:
            raise ValueError(
                "y_score has a column for each of several classes, but this audit is of two. Pass "
                "the positive one's column alone, or give all classes as y_true and no pos_label."
            )
        labels, decisions, positive = _of_two(rules, given, y_pred, pos_label)
        if amounts and labels is not None and scores is not None:
            warn(
                f"The rule '{errors[0]}' takes the scores from labels of 0 and 1, but they run from "
                f"{scores.min():g} to {scores.max():g}. Pass probabilities."
            )
    selection = selection_of(rules, None if y_pred is None else positive)
    rows = replace(rows, decisions=decisions, scores=scores, numeric=numeric, selection=selection)
    return rows.with_labels(labels)


def _of_positive(
    scores: Array | ClassScores, names: list[str] | None, sides: Sequence[tuple[Any, Any]]
) -> Array | ClassScores:
    """The positive class's column, of two that are named for the classes. Other scores are unchanged.

    The `names` may be spelled as any of the `sides` is: the labels or decisions, with their positive value.
    """
    if isinstance(scores, ClassScores) and scores.width > 2:
        return scores
    for values, positive in sides:
        if not names or (positive is None and len(names) == 1):
            continue
        seen = (
            [] if values is None else all_classes(read_labels(values, "y_true"), "y_true").tolist()
        )
        if not isinstance(scores, ClassScores):
            note_other_class(names[0], positive, seen)
            continue
        seen = list(dict.fromkeys([*seen, 1 if positive is None else positive]))
        named = scores.classes(seen)
        if named and (positive is not None or set(named) in map(set, CONVENTIONAL_PAIRS)):
            return scores.values[:, named.index(1 if positive is None else positive)]
    if isinstance(scores, ClassScores):
        raise ValueError(
            "y_score has two columns. Of predict_proba, pass the positive class's column, as in "
            "predict_proba(X)[:, 1]. Or name the columns for the classes, and give pos_label."
        )
    return scores


def weights_of(sample_weight: Any, person: Any, rows: int) -> RowWeights:
    persons = None if person is None else if_repeated(person_codes(read_ids(person, "person")))
    return RowWeights(read_weights(sample_weight, rows), person=persons)


def _are_continuous(y_true: Any, y_pred: Any, y_score: Any) -> bool:
    """Whether the labels can only be numbers, and the one column of output their predictions."""
    if y_true is None or (y_pred is not None and y_score is not None):
        return False
    given = np.asarray(y_score if y_pred is None else y_pred)
    if given.ndim != 1 or (labels := read_quantities(y_true, "y_true")) is None:
        return False
    fractions = given.dtype.kind == "f" and (np.nan_to_num(given) % 1).any()
    return bool(fractions) or not could_be_classes(labels)


def could_be_classes(numbers: Array) -> bool:
    """Whether numeric labels are whole and few. The models or the rules must then tell their kind."""
    return not (numbers % 1).any() and len(np.unique(numbers)) <= MANY_CLASSES


def _check_for_numbers(rules: Sequence[Rule]) -> None:
    try:
        check_for_numbers(rules)
    except ValueError as error:
        found = "y_true holds continuous values or counts, so this is the audit of a regressor."
        raise ValueError(f"{found} {error}") from None


def _read_outputs(rules: Sequence[Rule], y_pred: Any, y_score: Any) -> tuple[Any, Any]:
    """The decisions and the scores. One of them is None if it is neither given nor needed."""
    counting, scoring = (
        next((rule for rule in rules if rule.reads_scores == kind), None) for kind in (False, True)
    )
    if y_pred is None and counting:
        raise ValueError(
            f"The rule '{counting}' counts decisions, but y_pred is None. Pass them, as in "
            "y_score > 0.5, or give the rule a top."
        )
    if y_score is not None:
        given = ClassScores.read(y_score, "y_score") or read_scores(y_score, "y_score")
        return None if y_pred is None else read_labels(y_pred, "y_pred"), given
    if scoring is None:
        return read_labels(y_pred, "y_pred"), None
    advice = f"The rule '{scoring}' reads scores: pass them as y_score."
    scores = read_scores(y_pred, "y_pred", advice)
    if counting and (scores % 1).any():
        raise ValueError(
            f"y_pred holds scores, and the rule '{counting}' counts decisions. Pass the decisions as "
            "y_pred, and the scores as y_score."
        )
    if np.ptp(scores) and ((scores == 0) | (np.abs(scores) == 1)).all():
        warn(f"y_pred is taken for the scores, but it looks like decisions. {advice}")
    return read_labels(y_pred, "y_pred") if counting else None, scores


def _of_several(
    rows: Predictions,
    rules: Sequence[Rule],
    y_true: Array | None,
    y_pred: Array | None,
    scores: Array | ClassScores | None,
    model_classes: Array | None,
) -> Predictions:
    if not isinstance(scores, ClassScores | None):
        raise ValueError(
            "y_score needs a column for each class, and has one. To audit one class against the "
            "rest, pass y_true == that class, and give no rule classes."
        )
    named = [name for rule in rules for name in rule.classes or ()]
    if model_classes is None:
        classes, absent = classes_in(y_true, y_pred, named, scores)
    else:
        classes, absent = SeveralClasses(model_classes), []
    trained = [name for rule in rules if rule.fixed for name in rule.classes or ()]
    if absent := [name for name in absent if name not in trained]:
        warn(f"A rule names {listing(absent)} under classes, which no row has.")
    labels = None if y_true is None else classes.encode(y_true, "y_true")
    columns = None if scores is None else scores.in_order(classes.values.tolist())
    decisions = (
        np.asarray(columns).argmax(axis=1) if y_pred is None else classes.encode(y_pred, "y_pred")
    )
    rows = replace(rows, decisions=decisions, scores=columns, classes=classes, absent=absent)
    return rows.with_labels(labels)


def _quantities(
    rules: Sequence[Rule], y_true: Any, y_pred: Array | None, amounts: bool = False
) -> Array | None:
    """The labels as numbers, unless they, the rules or the decisions show that they are classes."""
    if y_true is None or _need_classes(rules) or (y_pred is not None and has_several(y_pred)):
        return None
    return read_quantities(y_true, "y_true", amounts)


def _are_several(rules: Sequence[Rule], labels: Array | None, y_pred: Array | None) -> bool:
    """Whether the classes are three or more. These rows may show fewer, in the labels or in all.

    Labels of 0 and 1 are taken to be all there are, so a decision of 2 beside them is an error.
    """
    if any(rule.classes for rule in rules) or (labels is not None and has_several(labels)):
        return True
    if y_pred is None or not has_several(y_pred):
        return False
    true = set() if labels is None else set(labels.tolist())
    return true <= set(y_pred.tolist()) and true not in map(set, CONVENTIONAL_PAIRS)


def _of_two(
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
