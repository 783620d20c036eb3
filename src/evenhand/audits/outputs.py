"""The evidence of rows with scores: about rules on cutoffs, and about rules on the scores' means."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from evenhand.audits.evidence import Curve, Evidence, LeftOut, gather, picked, strata_of, wants_rest
from evenhand.audits.quality import binary_quality, deviation, errors, numeric_quality
from evenhand.audits.totals import DecisionTotals, NumberTotals, Totals, audit_fingerprint
from evenhand.audits.unknowns import extreme_counts, extreme_means
from evenhand.data.scores import are_probabilities
from evenhand.rules.constraints.comparison import RuleStatus
from evenhand.rules.constraints.system import Constraints, RuleConstraints
from evenhand.rules.rates.base import Linearization, Rates
from evenhand.rules.rates.cutoffs import selection_at, slack_at
from evenhand.rules.rates.estimates import Summary
from evenhand.rules.rates.function import rates_of
from evenhand.rules.rates.inverted import InvertedRates
from evenhand.rules.rates.layouts import Groups, Partition
from evenhand.rules.rates.means import summarize_means
from evenhand.rules.rates.metrics import reads_labels
from evenhand.rules.rates.selections import Cuts, Ranked
from evenhand.rules.rates.sweeps import drawn_if_needed, summarize_cutoffs
from evenhand.utils.checks import Array

MAX_RATES = 10_000_000
"""The limit on the groups times the cutoffs of one rule."""
ALL_TIED = "all scores are tied"
NO_CUTOFF = "every cutoff selects no one or everyone"
OUT_OF_REACH = "too many scores are tied to select"


@dataclass(frozen=True)
class Outputs:
    """What is audited of the rows that `constraints` are bound to. Rules have what they read.

    `labels` are booleans or, for metrics of errors, any numbers. Higher `scores` are selected first.
    They predict numbers if the labels are such or, without labels, if `numeric` says so.
    `decisions` are booleans or, where ties are broken at random, each row's chance of being selected.

    `unknown` marks rows whose outcome a rule needs and lacks. They have no weight in its rates.
    """

    constraints: Constraints
    labels: Array | None
    decisions: Array | None
    scores: Array | None
    numeric: bool = False
    unknown: Array | None = None

    @property
    def _of_numbers(self) -> bool:
        return self.numeric if self.labels is None else self.labels.dtype != bool

    def evidence(self, confidence: float) -> list[Evidence]:
        return [self._about(bound, confidence) for bound in self.constraints.rules]

    def totals(self) -> Totals:
        labels, decisions, scores = self.labels, self.decisions, self.scores
        constraints, of_rows = self.constraints, self.constraints.row_weights
        rows, quality = int(of_rows.row_counts.sum()), None
        if labels is not None and scores is not None:
            measured = numeric_quality if self._of_numbers else binary_quality
            quality = measured(constraints, labels, scores)
        read = scores if any(bound.rule.reads_scores for bound in constraints.rules) else None
        rest = audit_fingerprint(constraints, labels, decisions, read), of_rows.persons, quality
        if self._of_numbers and decisions is None:
            return NumberTotals(rows, *self._moments(), *rest)
        selected = accuracy = constant = None
        if decisions is not None:
            selected = self._mean(decisions)
        if decisions is not None and labels is not None and not self._of_numbers:
            accuracy, constant = (
                self._mean(labels == decisions),
                0.5 + abs(self._mean(labels) - 0.5),
            )
        return DecisionTotals(rows, selected, accuracy, constant, *rest)

    def _mean(self, values: Array) -> float:
        return float(np.average(values, weights=self.constraints.row_weights.weights))

    def _moments(self) -> tuple[float, float, Any, Any, Any, Any]:
        """The figures of `NumberTotals`."""
        labels, scores, weights = self.labels, self.scores, self.constraints.row_weights.weights
        assert scores is not None
        own = self._mean(scores), deviation(scores, weights)
        if labels is None:
            return *own, None, None, None, None
        found = errors(labels, scores, weights)
        return *own, self._mean(labels), deviation(labels, weights), found["rmse"], found["mae"]

    def _about(self, bound: RuleConstraints, confidence: float) -> Evidence:
        found, rates = self._compared(bound, confidence), bound.rates
        if isinstance(rates, InvertedRates) and bound.rule.grouping.continuous:
            other = self._compared(RuleConstraints(rates.weighted(), bound.form), confidence)
            found = replace(found, weighted=np.append(other.values_beside(found), other.attained))
        return replace(found, left_out=self._left_out(rates, found))

    def _left_out(self, rates: Rates, found: Evidence) -> LeftOut | None:
        if (cells := rates.groups.left_out) is None:
            return None
        count = len(cells.names) + 1
        groups = Groups(Partition(count), cells.where[rates.groups.cell], count)
        rates, decisions = (
            rates_of(rates.metric, groups, rates.labels, rates.row_weights),
            self.decisions,
        )
        if curve := found.curve:
            share = curve.worst[np.nan_to_num(found.status.violation, nan=-np.inf).argmax()]
            assert self.scores is not None
            top, of_rows = curve.cuts.shares[share], self.constraints.row_weights
            decisions = selection_at(top, self.scores, of_rows, float(slack_at(top)))
        if rates.metric.of_scores:
            summary = self._means(rates, with_rest=False)
        else:
            assert decisions is not None
            decisions = drawn_if_needed(rates, decisions)
            summary = rates.summarize(decisions, rates.linearize(decisions).values, False)
        shown = np.flatnonzero(groups.sum(1.0 * rates.row_weights.row_counts)[: count - 1])
        selected = None if summary.selected is None else summary.selected[shown]
        figures = summary.rows[shown], selected, summary.rates.values[shown]
        return LeftOut([cells.names[at] for at in shown.tolist()], *figures) if shown.size else None

    def _compared(self, bound: RuleConstraints, confidence: float) -> Evidence:
        if not bound.rule.reads_scores:
            assert self.decisions is not None
            found = gather(bound, drawn_if_needed(bound.rates, self.decisions))
            return self._with_extremes(found, bound.rates, 1 * self.decisions, 1)
        if self.scores is None:
            raise ValueError(f"The rule '{bound.rule}' reads scores, and there are only decisions.")
        return self._of_means(bound) if bound.rule.top is None else self._along(bound, confidence)

    def _with_extremes(
        self, found: Evidence, rates: Rates, level: Any = None, cutoffs: Any = 0
    ) -> Evidence:
        """The evidence with the rates that unknown outcomes allow. A metric of counts has a `level`."""
        if self.unknown is None:
            return found
        everyone = self.constraints.row_weights
        if level is not None:
            unknown = everyone.weights * self.unknown
            least, most = extreme_counts(rates, found.rates, level, cutoffs, unknown)
        else:
            assert self.labels is not None and self.scores is not None
            outputs = self.labels, self.scores, everyone, self._are_probabilities
            least, most = extreme_means(rates, found.rates, *outputs)
        return replace(found, least=least, most=most)

    @cached_property
    def _are_probabilities(self) -> bool:
        assert self.scores is not None
        return not self._of_numbers and are_probabilities(self.scores)

    @cached_property
    def _ranked(self) -> Ranked:
        assert self.scores is not None
        return Ranked(self.scores, self.constraints.row_weights)

    @cached_property
    def _tied(self) -> bool:
        assert self.scores is not None
        return not np.ptp(self.scores[self.constraints.row_weights.weights > 0])

    def _means(self, rates: Rates, with_rest: bool) -> Summary:
        assert self.scores is not None
        labels = rates.labels if self.labels is None else self.labels
        return summarize_means(rates, labels, self.scores, self._are_probabilities, with_rest)

    def _of_means(self, bound: RuleConstraints) -> Evidence:
        rates, comparison = bound.rates, bound.form.comparison
        summary = self._means(rates, wants_rest(comparison))
        status = comparison.status(Linearization(summary.rates.values, [], rates.size))
        if self._tied and not reads_labels(rates.metric):
            status = RuleStatus(np.nan * status.violation, ALL_TIED)
        found = Evidence(bound.rule, status=status, strata=strata_of(comparison), **vars(summary))
        return self._with_extremes(found, rates)

    def _along(self, bound: RuleConstraints, confidence: float) -> Evidence:
        """The evidence at each cutoff, shown at each group's worst.

        The shares 0 and 1 select no one and everyone whatever the scores, so a ratio or a denominator
        that is undefined there is passed over. A bound that is broken there still counts.
        """
        rule, rates, comparison = bound.rule, bound.rates, bound.form.comparison
        assert rule.top is not None
        cuts, level, heights = self._ranked.cut(rule.top, confidence)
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
        if self._tied or cuts.trivial.all():
            status = RuleStatus(np.nan * violation, ALL_TIED if self._tied else NO_CUTOFF)
        else:
            status = RuleStatus(violation, status_at(own[inner]).undefined_reason)
        stack = Evidence(rule, status=status, strata=strata_of(comparison), **vars(summary))
        return at_worst(self._with_extremes(stack, rates, level, heights), cuts)


def at_worst(stack: Evidence, cuts: Cuts) -> Evidence:
    """From the evidence at all cutoffs, that of each group at its worst."""
    own, stack = cuts.places[0], _within_reach(stack, cuts)
    worst = _worst(stack.status.violation[own], cuts.shares % 1 > 0, cuts.trivial)
    return replace(picked(stack, own[worst]), curve=Curve(cuts, stack, worst))


def _within_reach(stack: Evidence, cuts: Cuts) -> Evidence:
    """At a share that is out of reach a rule can be broken, but it cannot be kept.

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
