"""From decisions or rankings to their audit, with no model."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evenhand.constraints.queries import QueryRules
from evenhand.constraints.system import bind
from evenhand.inputs.labels import Classes, distinct, find_classes, read_labels, read_weights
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
    query: Any = None,
    pos_label: Any = None,
    confidence: float = 0.95,
) -> Audit:
    """Check decisions against rules. `y_true` may be None if no rule reads the labels.

    For ranking metrics, `y_true` holds each document's relevance, `y_pred` its score, and `query`
    its query.
    """
    rules = as_rules(rules)
    if not rules:
        raise ValueError("rules is empty, so there is nothing to audit. Give at least one rule.")
    remedy = (
        "Pass query, and scores as y_pred." if query is None else "query is for ranking metrics."
    )
    check_task(rules, (Metric if query is None else PairMetric).task, remedy)
    check_number("confidence", confidence, 0.5, 1, strict=True)
    check_aligned(
        y_true=y_true,
        y_pred=y_pred,
        sensitive_features=sensitive_features,
        sample_weight=sample_weight,
        query=query,
    )
    sensitive = Sensitive.of(sensitive_features, columns_of(rules))
    if query is not None:
        grades, scores = read_grades(y_true, "y_true", pos_label), read_numbers(y_pred, "y_pred")
        weights = read_weights(sample_weight, len(scores))
        bound = QueryRules(rules, read_queries(query, "query"), grades, weights, sensitive)
        return audit_ranking(bound.on(), scores, confidence)
    decisions = read_labels(y_pred, "y_pred")
    row_weights = RowWeights(read_weights(sample_weight, len(decisions)))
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
    labels, decisions = _encoded(rules, y_true, y_pred, pos_label)
    constraints = bind(rules, decisions if labels is None else labels, row_weights, sensitive)
    return audit_decisions(constraints, labels, decisions, confidence)


def _encoded(
    rules: Sequence[Rule], y_true: Any, decisions: Array, pos_label: Any
) -> tuple[Array | None, Array]:
    matters = need_positive(rules)
    labelled = need_labels(rules)
    labels = read_labels(y_true, "y_true") if labelled or y_true is not None else None
    if labels is not None and (labelled or len(distinct(labels, "y_true")) == 2):
        classes = find_classes(labels, "y_true", pos_label, matters)
    else:
        classes = _classes_seen(labels, decisions, pos_label)
    truth = None if labels is None else classes.encode(labels, "y_true")
    return truth, classes.encode(decisions, "y_pred")


def _classes_seen(labels: Array | None, decisions: Array, pos_label: Any) -> Classes:
    """Where the labels do not show both classes, the decisions and conventions complete them."""
    seen = distinct(decisions, "y_pred").tolist() + ([] if labels is None else labels[:1].tolist())
    if len(set(seen)) == 1 and pos_label not in (None, seen[0]):
        seen.append(pos_label)
    elif len(set(seen)) == 1 and (pos_label is not None or seen[0] in (-1, 0, 1)):
        seen.append(f"not {seen[0]}" if isinstance(seen[0], str) else int(seen[0] != 1))
    return find_classes(np.array(seen, dtype=object), "y_pred", pos_label, matters=True)
