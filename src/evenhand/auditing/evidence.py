"""What one sample says about one rule: per-group totals, and no rows."""

from dataclasses import dataclass

import numpy as np

from evenhand.auditing.estimates import Estimate, from_counts, from_influence
from evenhand.constraints.comparisons import OVERALL, Standing
from evenhand.constraints.rates import divide
from evenhand.constraints.system import BoundRule
from evenhand.inputs.checks import Array
from evenhand.rules.groupings import FixedGroups
from evenhand.rules.rules import Parity, Rule


@dataclass(frozen=True)
class Evidence:
    """`rates` has a last entry for everyone; `rows` counts each group's rows in the denominator.

    For a rule against the overall rate, `rest` is the rate outside each group, which unlike the
    overall rate is independent of the group's own, and `share` is the group's part of the whole.
    """

    rule: Rule
    rows: Array
    rates: Estimate
    standing: Standing
    rest: Estimate | None = None
    share: Array | None = None

    @property
    def groups(self) -> FixedGroups:
        assert isinstance(self.rule.by, FixedGroups)
        return self.rule.by


def gather(bound: BoundRule, decisions: Array) -> Evidence:
    rates, rule = bound.rates, bound.rule
    reading = rates.read(decisions)
    standing = bound.comparison.standing(reading)
    weights = squares = rows = rates.tally(decisions, rates.weights)
    if (rates.weights != 1).any():
        squares = rates.tally(decisions, rates.weights**2)
        rows = rates.tally(decisions, 1.0 * (rates.weights > 0))
    if rule.metric.coefficients is not None:
        estimate = from_influence(reading.values, rates.influence(decisions), weights, squares)
        return Evidence(rule, rows.sum(axis=0)[:-1].astype(int), estimate, standing)
    denominator = np.array(rule.metric.denominator)
    counted = np.rint((denominator > 0) @ rows)[:-1].astype(int)
    estimate = from_counts(rule.metric, weights, squares)
    if not (isinstance(rule, Parity) and rule.against == "overall"):
        return Evidence(rule, counted, estimate, standing)
    outside = (np.maximum(part[:, OVERALL:] - part[:, :-1], 0) for part in (weights, squares))
    sizes = denominator @ weights
    share = divide(sizes[:-1], sizes[OVERALL:])
    return Evidence(rule, counted, estimate, standing, from_counts(rule.metric, *outside), share)
