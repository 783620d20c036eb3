"""From predictions and their rules to an `Audit`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evenhand.audits.evidence import Evidence, gather
from evenhand.audits.measuring import measure
from evenhand.audits.partly_labelled import measure_partly
from evenhand.audits.predictions import Predictions
from evenhand.audits.quality import ndcg
from evenhand.audits.result import Audit, Role
from evenhand.audits.totals import RankingTotals, audit_fingerprint, totals_of
from evenhand.audits.wording.selection import UNFAVOURABLE, is_impact_ratio
from evenhand.rules.constraints.classes import ClassConstraints
from evenhand.rules.constraints.comparison import RuleStatus
from evenhand.rules.constraints.queries import Order, Ranking
from evenhand.rules.constraints.system import Constraints, RuleConstraints
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.layouts import joint_codes
from evenhand.rules.rates.metrics import reads_labels
from evenhand.utils.checks import Array

MAX_TIED = 0.9
"""The largest part of a ranking's outcomes that ties may decide. See `Order.left_to_ties`."""

LEFT_TO_TIES = "too many scores are tied to settle the positions"
UNMIXED = "no query has documents of two groups"


def audit_predictions(rules: Sequence[Rule], rows: Predictions, confidence: float) -> Audit:
    """Bind the rules to the rows, and audit them. With missing outcomes, the totals use no labels."""
    if rows.known is None:
        constraints = rows.bind(rules)
        evidence = [
            measure(bound, rows.view(bound.rule), confidence) for bound in constraints.rules
        ]
        totals = totals_of(constraints, rows)
    else:
        evidence = [measure_partly(rule, view, confidence) for rule, view in rows.by_rule(rules)]
        totals = totals_of(rows.bind([]), replace(rows, labels=None))
    if rows.classes is None and rows.selection.endswith(UNFAVOURABLE):
        _check_other_outcome(evidence, rows, confidence)
    evidence = [_unless_absent(one, rows.absent) for one in evidence]
    return Audit(evidence, totals, confidence, Role.HELD_OUT, selection=rows.selection)


def _check_other_outcome(
    evidence: Sequence[Evidence], rows: Predictions, confidence: float
) -> None:
    """Refuse a ratio that is kept only because it compares the rates of a bad outcome.

    Rejecting 90% and 80% is a ratio of 0.89, and hiring 10% and 20% is one of 0.5.
    """
    others = replace(
        rows,
        decisions=None if rows.decisions is None else ~rows.decisions,
        scores=None if rows.scores is None else -rows.scores,
    )
    for rule in (one.rule for one in evidence if one.status.met and is_impact_ratio(one.rule)):
        rest = None if rule.top is None else tuple(1 - np.resize(rule.top, 2)[::-1])
        other = measure_partly(rule.amended(top=rest), others, confidence)
        if (other.status.violation > 0).any():
            raise ValueError(
                f"Selected means {rows.selection}. The rule '{rule}' is kept for that, but broken "
                f"for the other outcome, whose ratio is {other.attained:.4f}. Name the favourable "
                "outcome in its place. To bound the ratio of the unfavourable one, list it under "
                "the rule's classes."
            )


def _unless_absent(evidence: Evidence, absent: Sequence[Any]) -> Evidence:
    """A class that no row has can break a rule, but keeps none, since its name may be a wrong one."""
    named, violation = evidence.rule.classes, evidence.status.violation
    if not named or named[0] not in absent or not evidence.judged or (violation > 0).any():
        return evidence
    status = RuleStatus(np.nan * violation, f"no row has the class {named[0]!r}")
    return replace(evidence, status=status)


def audit_decisions(
    constraints: Constraints,
    labels: Array | None,
    decisions: Array | None,
    confidence: float = 0.95,
    role: Role = Role.HELD_OUT,
    scores: Array | None = None,
    power: float | None = None,
) -> Audit:
    """The audit of a model under the rules that training has bound. The arrays are as in `Predictions`.

    A classifier's `scores` are its probabilities.
    """
    classes = constraints.classes if isinstance(constraints, ClassConstraints) else None
    numeric = classes is None and labels is not None and labels.dtype != bool
    rows = Predictions(constraints.row_weights, None, labels, decisions, scores, classes, numeric)
    rows = replace(rows, power=power)
    evidence = [measure(bound, rows.view(bound.rule), confidence) for bound in constraints.rules]
    return Audit(evidence, totals_of(constraints, rows), confidence, role)


def audit_ranking(
    ranking: Ranking, scores: Array, confidence: float = 0.95, role: Role = Role.HELD_OUT
) -> Audit:
    """Audit the documents' scores against the rules that are bound to their queries."""
    documents, constraints = ranking.documents, ranking.constraints
    order, weights = Order(ranking, scores), constraints.row_weights.weights
    queries, first, query = np.unique(documents.query, return_index=True, return_inverse=True)
    totals = RankingTotals(
        len(scores),
        len(queries),
        float(np.average(1 - order.in_order, weights=weights)) if weights.any() else None,
        ndcg(documents, scores),
        bool((scores == scores[first][query]).all()),
        audit_fingerprint(constraints, documents.labels, scores, documents.query),
    )
    evidence = [_of_order(bound, order) for bound in constraints.rules]
    return Audit(evidence, totals, confidence, role)


def _of_order(bound: RuleConstraints, order: Order) -> Evidence:
    """Outcomes that the scores do not decide can break a rule, but keep none.

    A draw among tied documents is fair to all groups, and says nothing of how the ties will be broken.
    A group that is left to ties, while the ranking as a whole is not, is undefined by itself.
    """
    found = gather(bound, order.outcomes_of(bound.rates))
    if not found.status.met:
        return found
    tied, violation = order.left_to_ties(bound.rates) > MAX_TIED, found.status.violation
    if found.sampled:
        violation = np.where(tied[:-1], np.nan, violation)
    reason = LEFT_TO_TIES if tied[-1] or np.isnan(violation).all() else None
    reason = UNMIXED if _is_unmixed(bound, order.ranking.documents.query) else reason
    return replace(found, status=RuleStatus(np.nan * violation if reason else violation, reason))


def _is_unmixed(bound: RuleConstraints, query: Array) -> bool:
    """Whether every order gives the groups the same rates, as it does if they are kinds of queries."""
    rule = bound.rule
    if rule.grouping.declared is None or reads_labels(rule.metric):
        return False
    return len(joint_codes(np.column_stack([query, bound.cell]))[1]) == len(np.unique(query))
