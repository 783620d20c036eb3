"""From decisions or rankings to their audit, with no model."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evenhand.constraints.queries import QueryRules
from evenhand.constraints.system import bind
from evenhand.inputs.labels import Classes, distinct, find_classes, read_labels, read_weights
from evenhand.inputs.persons import PERSON_IN_RANKING, if_repeated, person_codes, read_ids
from evenhand.inputs.rankings import read_grades, read_numbers, read_queries
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import check_aligned
from evenhand.inputs.weights import RowWeights
from evenhand.rates.metrics import Metric, PairMetric
from evenhand.results.audit import Audit
from evenhand.rules import Rule, as_rules, check_task, columns_of, need_labels, need_positive
from evenhand.tasks.binary import audit_decisions
from evenhand.tasks.ranking import audit_ranking
from evenhand.utils.checks import Array, check_number


def audit(
    rules: Rule | Iterable[Rule],
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any = None,
    sample_weight: Any = None,
    person: Any = None,
    query: Any = None,
    pos_label: Any = None,
    confidence: float = 0.95,
) -> Audit:
    """Check decisions, or a ranking, against rules. No model is needed.

    Parameters
    ----------
    rules : Parity, Bound or iterable of them
        The rules to check. Pass a fitted model's `rules_` to use the groups that it fixed.
    y_true : array-like of shape (n_rows,) or None
        The true classes or, for ranking metrics, each document's relevance. It may be None if no
        rule reads the labels.
    y_pred : array-like of shape (n_rows,)
        The decisions, as classes, or, for ranking metrics, each document's score.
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
        The positive class. It is needed if a rule depends on it, unless the classes are 0 and 1,
        -1 and 1, or False and True.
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
    check_aligned(y_true=y_true, y_pred=y_pred, **columns, query=query, person=person)
    sensitive = Sensitive.of(sensitive_features, columns_of(rules))
    if query is not None:
        grades, scores = read_grades(y_true, "y_true", pos_label), read_numbers(y_pred, "y_pred")
        weights = read_weights(sample_weight, len(scores))
        bound = QueryRules(rules, read_queries(query, "query"), grades, weights, sensitive)
        return audit_ranking(bound.on(), scores, confidence)
    decisions = read_labels(y_pred, "y_pred")
    persons = None if person is None else if_repeated(person_codes(read_ids(person, "person")))
    row_weights = RowWeights(read_weights(sample_weight, len(decisions)), person=persons)
    return audit_labels(rules, y_true, decisions, row_weights, sensitive, pos_label, confidence)


def audit_labels(
    rules: Sequence[Rule],
    y_true: Any,
    y_pred: Array,
    row_weights: RowWeights,
    sensitive: Sensitive | None,
    pos_label: Any,
    confidence: float,
) -> Audit:
    """Audit decisions whose rows may each stand for many, as those of a streamed file do."""
    required = need_labels(rules)
    labels = read_labels(y_true, "y_true") if required or y_true is not None else None
    if labels is not None and (required or len(distinct(labels, "y_true")) == 2):
        classes = find_classes(labels, "y_true", pos_label, need_positive(rules))
    else:
        classes = _classes_seen(labels, y_pred, pos_label)
    truth = None if labels is None else classes.encode(labels, "y_true")
    decisions = classes.encode(y_pred, "y_pred")
    constraints = bind(rules, decisions if truth is None else truth, row_weights, sensitive)
    return audit_decisions(constraints, truth, decisions, confidence)


def _classes_seen(labels: Array | None, decisions: Array, pos_label: Any) -> Classes:
    """Find both classes where the labels show at most one: from the decisions, or by convention."""
    seen = distinct(decisions, "y_pred").tolist() + ([] if labels is None else labels[:1].tolist())
    if len(set(seen)) == 1 and pos_label not in (None, seen[0]):
        seen.append(pos_label)
    elif len(set(seen)) == 1 and (pos_label is not None or seen[0] in (-1, 0, 1)):
        seen.append(f"not {seen[0]}" if isinstance(seen[0], str) else int(seen[0] != 1))
    return find_classes(np.array(seen, dtype=object), "y_pred", pos_label, matters=True)
