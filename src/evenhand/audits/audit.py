"""From decisions, scores or rankings to their audit, with no model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evenhand.audits.bound import audit_ranking
from evenhand.audits.result import Audit
from evenhand.audits.rows import AuditedRows, Encoded
from evenhand.audits.wording.selection import quoted, unfavourable
from evenhand.data.class_scores import ClassScores, note_other_class
from evenhand.data.decisions import read_selected
from evenhand.data.labels import (
    CONVENTIONAL_PAIRS,
    MANY_CLASSES,
    all_classes,
    known_outcomes,
    read_labels,
    read_weights,
)
from evenhand.data.persons import PERSON_IN_RANKING, if_repeated, person_codes, read_ids
from evenhand.data.rankings import read_grades, read_numbers, read_queries
from evenhand.data.scores import read_quantities, read_scores
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import Table, check_aligned
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.queries import QueryRules
from evenhand.rules.declarations import (
    Rule,
    as_rules,
    check_for_numbers,
    check_task,
    columns_of,
)
from evenhand.rules.rates.metrics import Metric, PairMetric
from evenhand.utils.checks import Array, check_number
from evenhand.utils.warnings import warn


def audit(
    rules: Rule | Iterable[Rule],
    y_true: Any,
    y_pred: Any,
    *,
    y_score: Any = None,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    person: Any = None,
    query: Any = None,
    pos_label: Any = None,
    selected: Any = None,
    confidence: float = 0.95,
) -> Audit:
    """Check decisions, scores, predicted numbers or a ranking against rules. No model is needed.

    Parameters
    ----------
    rules : Parity, Bound or iterable of them
        The rules to check. Pass a fitted model's `rules_` to use the groups that it fixed.
    y_true : array-like of shape (n_rows,) or None
        The true classes or numbers or, for ranking metrics, each document's relevance. It may be None
        if no rule reads the labels. Whole numbers of three or more values are classes if a rule counts
        decisions or names `classes`, and otherwise numbers. NaN or None marks an outcome that is
        not known: each rule then uses the rows that it can, or says that it cannot be judged.
    y_pred : array-like of shape (n_rows,) or None
        The decisions, as classes, a regressor's predictions or, for ranking metrics, each document's
        score. It may be None if there is `y_score` and no rule needs decisions.
    y_score : array-like of shape (n_rows,) or (n_rows, n_classes), optional
        The scores, higher for the positive class. Rules with `top` and metrics of scores read them
        or, if there are none, `y_pred`. Metrics of errors need probabilities, or predictions of
        `y_true`. With labels, the audit also shows the scores' AUC and calibration. Three or more
        classes take a column each. Columns that are named for the classes, as "approve" or
        "p_approve" is, are matched by name, and may then be two. Others are taken in the classes'
        sorted order, as `predict_proba` gives them.
    sensitive_features : data frame, dict of columns or array-like, optional
        The columns that the rules group by.
    sample_weight : array-like of shape (n_rows,), optional
        Importance or survey weights. They are not taken as counts of rows.
    person : array-like of shape (n_rows,), optional
        The id of the person whom each row is about, of any type. Give it if anyone may have several
        rows: intervals and verdicts then count persons. Ranking metrics refuse it.
    query : array-like of shape (n_rows,), optional
        The id of each document's query. Ranking metrics require it, and others refuse it.
    pos_label : class label, optional
        The positive one of two classes. It is needed if a rule depends on it, unless the classes
        are 0 and 1, -1 and 1, or False and True. Make it the favourable outcome.
    selected : label or list of labels, optional
        The favourable decisions, where `y_pred` is worded otherwise than `y_true`, as "Approved" is
        beside "repaid". All other decisions count as not selected.
    confidence : float, default=0.95
        The level, above 0.5 and below 1, at which all verdicts hold together.

    Returns
    -------
    Audit
        The rate, confidence interval and verdict of each group.

    Examples
    --------
    >>> import evenhand as eh
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.1)
    >>> decisions = [1] * 30 + [0] * 70 + [1] * 80 + [0] * 20
    >>> people = {"sex": ["f"] * 100 + ["m"] * 100}
    >>> report = eh.audit(rule, None, decisions, sensitive_features=people)
    >>> report.met, report.verdict
    (False, 'violated')
    >>> rule = eh.Parity("selection_rate", by="sex", gap=0.1, top=(0.2, 0.6))
    >>> scores = [*range(0, 200, 2), *range(31, 231, 2)]
    >>> report = eh.audit(rule, None, None, y_score=scores, sensitive_features=people)
    >>> report.met, round(float(report.to_frame()["violation"].max()), 2)
    (False, 0.06)
    """
    rules = as_rules(rules)
    if not rules:
        raise ValueError("rules is empty, so there is nothing to audit. Give at least one rule.")
    if query is None:
        check_task(rules, Metric.task, "Pass query, and scores as y_pred.")
    else:
        check_task(rules, PairMetric.task, "query is for ranking metrics.")
        if person is not None:
            raise ValueError(PERSON_IN_RANKING)
    check_number("confidence", confidence, 0.5, 1, strict=True)
    columns = {"sensitive_features": sensitive_features, "sample_weight": sample_weight}
    check_aligned(
        y_true=y_true, y_pred=y_pred, y_score=y_score, **columns, query=query, person=person
    )
    sensitive = Sensitive.of(sensitive_features, columns_of(rules))
    if query is not None:
        given = (y_pred, "y_pred") if y_score is None else (y_score, "y_score")
        grades, scores = read_grades(y_true, "y_true", pos_label), read_numbers(*given)
        weights = read_weights(sample_weight, len(scores))
        bound = QueryRules(rules, read_queries(query, "query"), grades, weights, sensitive)
        return audit_ranking(bound.on(), scores, confidence)
    outputs = y_true, y_pred, y_score
    rows, found = read_rows(rules, *outputs, sensitive, sample_weight, person, pos_label, selected)
    return rows.audit(rules, found, confidence)


def read_rows(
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
) -> tuple[AuditedRows, Encoded]:
    """The arguments of `audit`, checked. If labels are `awaited`, rules that read them can do without."""
    y_true, labelled = known_outcomes(y_true)
    if pos_label is None and _are_continuous(y_true, y_pred, y_score):
        _check_for_numbers(rules)
    decisions, scores = _read_outputs(rules, y_pred, y_score)
    scored = Table(y_pred, "y_pred") if y_score is None else Table(y_score, "y_score")
    count = len(scored)
    labelled = np.zeros(count, bool) if awaited and y_true is None else labelled
    rows = AuditedRows(weights_of(sample_weight, person, count), sensitive, labelled)
    named = [] if selected is None else [selected] if np.ndim(selected) == 0 else list(selected)
    if scores is not None and not any(rule.classes for rule in rules):
        sides = [(decisions if y_true is None and not named else y_true, pos_label)]
        scores = _of_positive(scores, scored.names, sides + [(decisions, one) for one in named[:1]])
    if selected is None or decisions is None:
        found = rows.read_labels(rules, y_true, decisions, scores, pos_label)
        chosen, argument = pos_label, "pos_label"
    else:
        picked = read_selected(decisions, named)
        found = rows.read_selected(rules, y_true, picked, scores, pos_label)
        found = replace(found, selection=f"the decision {' or '.join(map(quoted, named))}")
        chosen, argument = next(iter(named), None), "selected"
    remark = unfavourable(rules, chosen, f"as {argument}.")
    return rows, replace(found, selection=found.selection + remark)


def _of_positive(
    scores: Array | ClassScores, names: list[str] | None, sides: Sequence[tuple[Any, Any]]
) -> Array | ClassScores:
    """Of two columns that are named for the classes, that of the positive one. Others stay as they are.

    The `names` may be in the words of either of the `sides`: labels or decisions, with their positive one.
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
    """Whether these can only be numbers and their predictions, and no decisions come with them."""
    if y_true is None or (y_pred is not None and y_score is not None):
        return False
    given = np.asarray(y_score if y_pred is None else y_pred)
    if given.ndim != 1 or (labels := read_quantities(y_true, "y_true")) is None:
        return False
    fractions = (labels % 1).any() or (given.dtype.kind == "f" and (np.nan_to_num(given) % 1).any())
    return bool(fractions or len(np.unique(labels)) > MANY_CLASSES)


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
