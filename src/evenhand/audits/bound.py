"""Audits of rules that are already bound to rows, one function for each task."""

import numpy as np

from evenhand.audits.evidence import gather
from evenhand.audits.ndcg import ndcg
from evenhand.audits.outputs import Outputs
from evenhand.audits.quality import class_quality
from evenhand.audits.result import Audit, Role
from evenhand.audits.totals import ClassTotals, RankingTotals, audit_fingerprint
from evenhand.data.columns import to_text
from evenhand.data.labels import Classes
from evenhand.data.scores import are_probabilities
from evenhand.rules.constraints.classes import ClassConstraints
from evenhand.rules.constraints.queries import Ranking
from evenhand.rules.constraints.system import Constraints
from evenhand.utils.checks import Array


def audit_decisions(
    constraints: Constraints,
    labels: Array | None,
    decisions: Array | None,
    confidence: float = 0.95,
    role: Role = Role.HELD_OUT,
    scores: Array | None = None,
) -> Audit:
    """The audit of rules that are already bound to the rows. See `Outputs` for what they read.

    A model's `scores` are its probabilities.
    """
    outputs = Outputs(constraints, labels, decisions, scores)
    return Audit(outputs.evidence(confidence), outputs.totals(), confidence, role)


def audit_classes(
    constraints: ClassConstraints,
    classes: Classes,
    labels: Array | None,
    decisions: Array,
    confidence: float = 0.95,
    role: Role = Role.HELD_OUT,
    proba: Array | None = None,
) -> Audit:
    """The audit of rules that `bind_classes` has bound to the rows.

    `labels` and `decisions` are positions among the `classes`, and `proba` is rows x classes.
    """
    of_rows, evidence = constraints.row_weights, []
    for bound in constraints.rules:
        if bound.position is None and bound.rule.top is not None:
            raise ValueError(
                f"The rule '{bound.rule}' selects by the score of one class. Name it under classes."
            )
        scores = None if proba is None else bound.picked(proba)
        alone = Constraints([bound], of_rows), bound.rates.labels, bound.decided(decisions)
        evidence += Outputs(*alone, scores).evidence(confidence)

    def shares(positions: Array) -> list[float]:
        totals = np.bincount(positions, of_rows.weights, len(classes.values))
        return list(map(float, totals / totals.sum()))

    labelled = accuracy = quality = None
    if labels is not None:
        right, labelled, likelihood = labels == decisions, shares(labels), None
        if proba is not None and are_probabilities(proba):
            likelihood = proba[np.arange(len(labels)), labels]
        accuracy = float(np.average(right, weights=of_rows.weights))
        quality = class_quality(constraints, right, likelihood)
    read = proba if any(bound.rule.reads_scores for bound in constraints.rules) else None
    digest = audit_fingerprint(constraints, labels, decisions, read)
    rows, names = int(of_rows.row_counts.sum()), list(map(to_text, classes.values.tolist()))
    figures = shares(decisions), labelled, accuracy
    totals = ClassTotals(rows, names, *figures, digest, of_rows.persons, quality)
    return Audit(evidence, totals, confidence, role)


def audit_ranking(
    ranking: Ranking, scores: Array, confidence: float = 0.95, role: Role = Role.HELD_OUT
) -> Audit:
    """Audit the documents' scores against the rules that are bound to their queries."""
    documents, constraints = ranking.documents, ranking.constraints
    in_order, weights = ranking.pairs.in_order(scores), constraints.row_weights.weights
    queries, first, query = np.unique(documents.query, return_index=True, return_inverse=True)
    totals = RankingTotals(
        len(scores),
        len(queries),
        float(np.average(1 - in_order, weights=weights)) if weights.any() else None,
        ndcg(documents, scores),
        bool((scores == scores[first][query]).all()),
        audit_fingerprint(constraints, documents.labels, scores, documents.query),
    )
    return Audit([gather(rule, in_order) for rule in constraints.rules], totals, confidence, role)
