"""From predictions to the evidence about one bound rule: on decisions, on mean scores or on cutoffs."""

from dataclasses import replace

import numpy as np

from evenhand.audits.evidence import Curve, Evidence, LeftOut, gather, picked, strata_of, wants_rest
from evenhand.audits.predictions import Predictions
from evenhand.audits.unknowns import with_extremes
from evenhand.rules.constraints.comparison import RuleStatus
from evenhand.rules.constraints.system import RuleConstraints
from evenhand.rules.rates.base import Linearization, Rates
from evenhand.rules.rates.cutoffs import selection_at, slack_at
from evenhand.rules.rates.estimates import Summary
from evenhand.rules.rates.function import rates_of
from evenhand.rules.rates.inverted import InvertedRates
from evenhand.rules.rates.layouts import Groups, Partition
from evenhand.rules.rates.means import summarize_means
from evenhand.rules.rates.metrics import reads_labels
from evenhand.rules.rates.selections import Cuts
from evenhand.rules.rates.sweeps import drawn_if_needed, summarize_cutoffs
from evenhand.utils.checks import Array

MAX_RATES = 10_000_000
"""The limit on the groups times the cutoffs of one rule, since several arrays have that size."""
ALL_TIED = "all scores are tied"
NO_CUTOFF = "every cutoff selects no one or everyone"
OUT_OF_REACH = "too many scores are tied to select"


def measure(
    bound: RuleConstraints, rows: Predictions, confidence: float, unknown: Array | None = None
) -> Evidence:
    """The evidence about a rule that is bound to the `rows`, which are its `Predictions.view`.

    `unknown` marks rows whose outcome the rule needs and lacks. They have no weight in its rates.
    """
    found, rates = _compared(bound, rows, confidence, unknown), bound.rates
    if isinstance(rates, InvertedRates) and bound.rule.grouping.continuous:
        other = _compared(RuleConstraints(rates.weighted(), bound.form), rows, confidence, unknown)
        found = replace(found, weighted=np.append(other.values_beside(found), other.attained))
    return replace(found, left_out=_left_out(rates, rows, found))


def _left_out(rates: Rates, rows: Predictions, found: Evidence) -> LeftOut | None:
    if (cells := rates.groups.left_out) is None:
        return None
    count, decisions = len(cells.names) + 1, rows.decisions
    groups = Groups(Partition(count), cells.where[rates.groups.cell], count)
    rates = rates_of(rates.metric, groups, rates.labels, rates.row_weights)
    if curve := found.curve:
        share = curve.worst[np.nan_to_num(found.status.violation, nan=-np.inf).argmax()]
        assert rows.scores is not None
        top = curve.cuts.shares[share]
        decisions = selection_at(top, rows.scores, rows.row_weights, float(slack_at(top)))
    if rates.metric.of_scores:
        summary = _means(rates, rows, with_rest=False)
    else:
        assert decisions is not None
        decisions = drawn_if_needed(rates, decisions)
        summary = rates.summarize(decisions, rates.linearize(decisions).values, False)
    shown = np.flatnonzero(groups.sum(1.0 * rates.row_weights.row_counts)[: count - 1])
    selected = None if summary.selected is None else summary.selected[shown]
    figures = summary.rows[shown], selected, summary.rates.values[shown]
    return LeftOut([cells.names[at] for at in shown.tolist()], *figures) if shown.size else None


def _compared(
    bound: RuleConstraints, rows: Predictions, confidence: float, unknown: Array | None
) -> Evidence:
    """The evidence about the rule's own groups."""
    if not bound.rule.reads_scores:
        assert rows.decisions is not None
        found = gather(bound, drawn_if_needed(bound.rates, rows.decisions))
        return with_extremes(found, bound.rates, rows, unknown, 1 * rows.decisions, 1)
    if rows.scores is None:
        raise ValueError(f"The rule '{bound.rule}' reads scores, and there are only decisions.")
    if bound.rule.top is None:
        return with_extremes(_of_means(bound, rows), bound.rates, rows, unknown)
    return _of_cutoffs(bound, rows, confidence, unknown)


def _all_tied(rows: Predictions) -> bool:
    assert rows.scores is not None
    return not np.ptp(rows.scores[rows.weights > 0])


def _means(rates: Rates, rows: Predictions, with_rest: bool) -> Summary:
    assert rows.scores is not None
    labels = rates.labels if rows.labels is None else rows.labels
    return summarize_means(rates, labels, rows.scores, rows.has_probabilities, with_rest)


def _of_means(bound: RuleConstraints, rows: Predictions) -> Evidence:
    rates, comparison = bound.rates, bound.form.comparison
    summary = _means(rates, rows, wants_rest(comparison))
    status = comparison.status(Linearization(summary.rates.values, [], rates.size))
    if _all_tied(rows) and not reads_labels(rates.metric):
        status = RuleStatus(np.nan * status.violation, ALL_TIED)
    return Evidence(bound.rule, status=status, strata=strata_of(comparison), **vars(summary))


def _of_cutoffs(
    bound: RuleConstraints, rows: Predictions, confidence: float, unknown: Array | None
) -> Evidence:
    """The evidence at each cutoff, shown at each group's worst cutoff.

    The shares 0 and 1 select no one and everyone whatever the scores, so a ratio or a denominator
    that is undefined there is passed over. A bound that is broken there still counts.
    """
    rule, rates, comparison = bound.rule, bound.rates, bound.form.comparison
    assert rule.top is not None
    cuts, level, heights = rows.ranked.cut(rule.top, confidence)
    if len(cuts.cutoffs) * len(rates.groups) > MAX_RATES:
        raise ValueError(
            f"The rule '{rule}' has {len(rates.groups):,} groups, and its audit counts each at "
            f"{len(cuts.cutoffs):,} cutoffs. That is past the limit of {MAX_RATES:,} rates. "
            "Narrow the range of top, or make fewer groups."
        )
    summary = summarize_cutoffs(rates, level, heights, wants_rest(comparison))

    def status_at(places: Array | slice) -> RuleStatus:
        values = summary.rates.values[places]
        return comparison.status(Linearization(values, [], np.broadcast_to(size, values.shape)))

    size, own, inner = rates.size, cuts.places[0], cuts.shares % 1 > 0
    violation = status_at(slice(None)).violation
    if (tied := _all_tied(rows)) or cuts.trivial.all():
        status = RuleStatus(np.nan * violation, ALL_TIED if tied else NO_CUTOFF)
    else:
        status = RuleStatus(violation, status_at(own[inner]).undefined_reason)
    stack = Evidence(rule, status=status, strata=strata_of(comparison), **vars(summary))
    return at_worst(with_extremes(stack, rates, rows, unknown, level, heights), cuts)


def at_worst(stack: Evidence, cuts: Cuts) -> Evidence:
    """From the evidence at all cutoffs, the evidence of each group at its worst cutoff."""
    own, stack = cuts.places[0], _within_reach(stack, cuts)
    worst = _worst(stack.status.violation[own], cuts.shares % 1 > 0, cuts.trivial)
    return replace(picked(stack, own[worst]), curve=Curve(cuts, stack, worst))


def _within_reach(stack: Evidence, cuts: Cuts) -> Evidence:
    """At a share that tied scores put out of reach, a rule can be broken but cannot be kept.

    A draw among many tied rows is fair to all groups, and says nothing of how the tie will be broken.
    """
    if not (missed := cuts.out_of_reach).any():
        return stack
    violation, own = stack.status.violation.copy(), cuts.places[0]
    violation[own[missed]] = np.where(violation[own[missed]] > 0, violation[own[missed]], np.nan)
    reason = stack.status.undefined_reason
    if reason is None and not (violation[own] > 0).any():
        reason = f"{OUT_OF_REACH} the top {100 * cuts.shares[missed][0]:g}%"
    return replace(stack, status=RuleStatus(violation, reason))


def _worst(violation: Array, inner: Array, trivial: Array) -> Array:
    """For each group, its worst share: the most broken, else an undefined one, else the nearest.

    `violation` is shares x groups. A trivial cutoff that keeps the rule tells nothing, and comes last.
    """
    undefined = np.isnan(violation) & inner[:, None]
    kept = np.where(trivial[:, None], -np.inf, np.fmax(violation, -np.inf) - 1)
    return np.select([violation > 0, undefined], [violation, 0], kept).argmax(axis=0)
