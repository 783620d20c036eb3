"""One rule bound to the rows of all periods, and its evidence on any of them together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evenhand.audits.evidence import Evidence
from evenhand.audits.measuring import ALL_TIED, NO_CUTOFF, at_worst, measure
from evenhand.audits.partly_labelled import NO_OUTCOME, Coverage, bind_partly
from evenhand.audits.predictions import Predictions
from evenhand.data.labels import weight_unit
from evenhand.data.sensitive import UNKNOWN
from evenhand.data.weights import RowWeights
from evenhand.rules.constraints.comparison import RuleStatus
from evenhand.rules.constraints.system import RuleConstraints
from evenhand.rules.declarations import Rule
from evenhand.rules.groupings.categories import Categories
from evenhand.rules.rates.base import Linearization, Rates, eligible
from evenhand.rules.rates.layouts import joint_codes
from evenhand.utils.checks import Array


class Census(NamedTuple):
    """Counts of rows that need no outcomes, for one period or with a first axis of periods.

    `members` counts each group's rows. `needed` counts those that the rule's rates are about, with a
    last entry for all groups, which is also `counted`. `coverage` is the usable share of the counted rows.
    `selected` is NaN unless the rule reads decisions. `unknown` counts the rows of unknown group.
    """

    rows: Array
    members: Array
    needed: Array
    coverage: Array
    selected: Array
    unknown: Array

    @property
    def counted(self) -> Array:
        return self.needed[..., -1]


class Window(Coverage):
    """Some periods under one rule. Its rates are about `counted` rows, of which `known` are usable."""

    def __init__(self, bound: RuleConstraints, rows: Predictions, confidence: float) -> None:
        super().__init__(bound, rows.filled(0))
        self._confidence = confidence
        self.counted, self.known = float(self.counts.sum()), float(self.counts[self.usable].sum())

    def sizes(self) -> tuple[Array, Array]:
        """Per group, the number of its rows, and of those that count towards its size."""
        rates, counts = self.bound.rates, 1.0 * self.rows.row_weights.row_counts
        inside = counts * self.usable * eligible(rates.metric, rates.labels)
        return rates.groups.sum(counts)[:-1], rates.groups.sum(inside)[:-1]

    def census(self, missing: Array) -> Census:
        """`missing` marks the groups of rows that have no value."""
        rows, groups = self.rows, self.bound.rates.groups
        counts, selected = 1.0 * rows.row_weights.row_counts, np.nan
        if not self.bound.rule.reads_scores and rows.class_decisions is None:
            selected = counts[rows.decisions].sum()
        members, needed = groups.sum(counts)[:-1], groups.sum(self.counts)
        unknown = members[missing].sum()
        if (cells := groups.left_out) and UNKNOWN in cells.names:
            unknown += counts[cells.where[groups.cell] == cells.names.index(UNKNOWN)].sum()
        coverage = self.known / self.counted if self.counted else 1.0
        if self.known and NO_OUTCOME in self.obstacle:  # one group's lack is no sign of a delay
            known = groups.sum(self.counts * self.usable)[:-1]
            coverage = known.sum() / needed[:-1][known > 0].sum() if known.any() else coverage
        found = counts.sum(), members, needed, coverage, selected, unknown
        return Census(*map(np.asarray, found))

    def evidence(self, small: Array) -> tuple[Evidence, Evidence]:
        """The evidence about all groups, and about those that are not `small`."""
        found, size = self.measure(self._confidence)
        return found, _without(found, np.append(small, False), size) if small.any() else found


class RuleLog:
    """All rows under one rule, sorted by period. Rows that the rule cannot tell apart are merged.

    The groups are found once, on all rows, so every period has the same ones.
    """

    def __init__(
        self, rule: Rule, rows: Predictions, period: Array, count: int, confidence: float
    ) -> None:
        self._rule, self._confidence = rule, confidence
        rare = isinstance(rule.grouping, Categories) and rule.grouping.min_share > 0
        self._limited = rare or (rule.fixed is None and getattr(rule.grouping, "min_size", 1) > 1)
        bound, rows = bind_partly(_with_rare_groups(rule), rows)
        rows = rows if rule.reads_scores else replace(rows, scores=None)
        order, weights = _in_order(bound.rates, rows, period)
        self._rows = rows.take(order, weights)
        self._bound = RuleConstraints(bound.rates.reweighted(order, weights), bound.form)
        self._starts = np.searchsorted(period[order], np.arange(count + 1))

    def layout(self) -> Evidence:
        """Evidence that names the groups, and counts the rows that are in none."""
        return measure(self._bound, self._rows, self._confidence)

    def of(self, periods: Sequence[int]) -> Window:
        """The rows of these periods, of which some must have weight."""
        at = np.concatenate([np.arange(*self._starts[one : one + 2]) for one in periods])
        own = self._rows.row_weights.take(at)
        unit = weight_unit(own.weights.sum(), own.row_counts.sum())
        merged = None if own.merged is None else own.merged / [[unit**2], [1]]
        weights = RowWeights(own.weights / unit, merged, own.person)
        bound = RuleConstraints(self._bound.rates.reweighted(at, weights), self._bound.form)
        return Window(bound, self._rows.take(at, weights), self._confidence)

    def small(self, within: Array, so_far: Array) -> Array:
        """Per group, whether it is too small to compare, given its sizes in a window and up to its end.

        Neither size depends on later rows, so new periods change no earlier verdict.
        """
        if not self._limited:
            return np.zeros(len(within), bool)
        rule, comparison = self._rule, self._bound.form.comparison
        (strata, width), fixed = comparison.shape, comparison.rule.by
        within, so_far = (s.reshape(strata, -1).sum(axis=0)[: len(fixed)] for s in (within, so_far))
        small = so_far < getattr(rule.grouping, "min_size", 0)
        if isinstance(rule.grouping, Categories):
            small = within < rule.grouping.min_share * within.sum() - 1e-9
            small &= ~np.isin(fixed.names(), rule.fixed.names() if rule.fixed else [])
        return np.tile(np.pad(small, (0, width - len(fixed))), strata)


def _with_rare_groups(rule: Rule) -> Rule:
    """A category that is rare among all rows may be common in the last period, so none is dropped."""
    if not isinstance(grouping := rule.grouping, Categories):
        return rule
    whole = Categories(*grouping.columns, unknown=grouping.unknown)
    return rule.amended(by=replace(rule.fixed, grouping=whole) if rule.fixed else whole)


def _in_order(rates: Rates, rows: Predictions, period: Array) -> tuple[Array, RowWeights]:
    """One row for each set that is alike, sorted by period, and the weights of the sets."""
    own, outputs = rows.row_weights, (rows.decisions, rows.class_decisions)
    if rows.scores is not None or own.person is not None or rates.metric.coefficients is not None:
        return (order := np.argsort(period, kind="stable")), own.take(order)
    keys = [period, rates.groups.cell, rates.labels, rows.labelled]
    codes, sets = joint_codes(np.column_stack([*keys, *(d for d in outputs if d is not None)]))
    examples = np.empty(len(sets), np.intp)
    examples[codes] = np.arange(len(codes))
    weights, *merged = (np.bincount(codes, x) for x in (own.weights, own.squares, own.row_counts))
    return examples, RowWeights(weights, np.array(merged, float))


def _without(evidence: Evidence, hidden: Array, size: Array) -> Evidence:
    """The evidence as if the `hidden` rates had no rows. `size` is as in a `Linearization`."""
    curve, stack, comparison = evidence.curve, evidence.stack, evidence.comparison
    if evidence.status.undefined_reason in (ALL_TIED, NO_CUTOFF):
        return evidence
    rates = replace(stack.rates, values=np.where(hidden, np.nan, stack.rates.values))

    def status_of(values: Array) -> RuleStatus:
        sizes = np.broadcast_to(size * ~hidden, values.shape)
        return comparison.status(Linearization(values, [], sizes))

    status = status_of(rates.values)
    if curve is None:
        return replace(stack, rates=rates, status=status)
    inner = status_of(rates.values[curve.cuts.places[0][curve.cuts.shares % 1 > 0]])
    status = replace(status, undefined_reason=inner.undefined_reason)
    return at_worst(replace(stack, rates=rates, status=status), curve.cuts)
