"""From decisions, scores or rankings to their audit, with no model."""

from collections.abc import Iterable
from typing import Any

from evenhand.audits.bound import audit_predictions, audit_ranking
from evenhand.audits.reading import read_predictions
from evenhand.audits.result import Audit
from evenhand.data.labels import (
    read_weights,
)
from evenhand.data.persons import PERSON_IN_RANKING
from evenhand.data.rankings import read_grades, read_numbers, read_queries
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import check_aligned
from evenhand.rules.constraints.queries import QueryRules
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.metrics import Metric, PairMetric
from evenhand.rules.rule_sets import as_rules, check_task, columns_of, need_labels
from evenhand.utils.checks import check_number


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
        The id of each document's query. Ranking metrics and rules with `first` require it, and
        others refuse it.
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
        check_task(
            rules, PairMetric.task, "Give the rule first=10 or the like, or leave query out."
        )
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
        if y_true is None and (needy := [rule for rule in rules if need_labels([rule])]):
            raise ValueError(f"The rule '{needy[0]}' reads the labels, so give y_true.")
        scores = read_numbers(*given)
        grades = 0 * scores if y_true is None else read_grades(y_true, "y_true", pos_label)
        weights = read_weights(sample_weight, len(scores))
        bound = QueryRules(rules, read_queries(query, "query"), grades, weights, sensitive)
        return audit_ranking(bound.on(), scores, confidence)
    outputs = y_true, y_pred, y_score
    rows = read_predictions(rules, *outputs, sensitive, sample_weight, person, pos_label, selected)
    return audit_predictions(rules, rows, confidence)
