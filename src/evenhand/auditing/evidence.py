"""What one sample says about one rule: per-group totals, and no rows."""

from dataclasses import dataclass

import numpy as np

from evenhand.auditing.estimates import Estimate, from_counts, from_influence
from evenhand.constraints.blocks import BlockComparison, with_everyone
from evenhand.constraints.comparisons import OVERALL, Standing
from evenhand.constraints.queries import PairRates
from evenhand.constraints.rates import WeightedRates, divide
from evenhand.constraints.system import BoundRule
from evenhand.inputs.checks import Array
from evenhand.rules.groupings import FixedGroups
from evenhand.rules.rules import Rule


@dataclass(frozen=True)
class Evidence:
    """`rates` has a last entry for everyone; `rows` counts each group's rows in the denominator.

    For a rule against the overall rate, `rest` is the rate outside each group, which unlike the
    overall rate is independent of the group's own, and `share` is the group's part of the whole.
    For a rule that holds in each query or each drawn membership, `blocks` has the groups of all those.
    """

    rule: Rule
    rows: Array
    rates: Estimate
    standing: Standing
    rest: Estimate | None = None
    share: Array | None = None
    blocks: FixedGroups | None = None

    @property
    def fixed(self) -> FixedGroups:
        """The rule's own groups."""
        assert isinstance(self.rule.by, FixedGroups)
        return self.rule.by

    @property
    def groups(self) -> FixedGroups:
        """The groups that have a rate."""
        return self.blocks or self.fixed

    def past_by_block(self) -> Array:
        """The worst violation in each block that defines one."""
        assert self.blocks is not None
        worst = np.full(len(self.blocks.levels[0]), np.nan)
        np.fmax.at(worst, self.blocks.codes[:, 0], self.standing.excess)
        return worst[~np.isnan(worst)]


def gather(bound: BoundRule, decisions: Array) -> Evidence:
    rates, rule = bound.rates, bound.rule
    reading = rates.read(decisions)
    standing = bound.comparison.standing(reading)
    blocks = bound.comparison.groups if isinstance(bound.comparison, BlockComparison) else None
    if isinstance(rates, WeightedRates):
        estimate = Estimate(reading.values, *rates.errors(decisions))
        evidence = Evidence(rule, rates.counted(decisions), estimate, standing, blocks=blocks)
        return _of_queries(evidence, rates.queries) if isinstance(rates, PairRates) else evidence
    weights = squares = rows = rates.tally(decisions, rates.weights)
    if (rates.weights != 1).any() or rates.mass.merged is not None:
        squares = rates.tally(decisions, rates.mass.squares)
        rows = rates.tally(decisions, 1.0 * rates.mass.copies)
    if rule.metric.coefficients is not None:
        estimate = from_influence(reading.values, rates.influence(decisions), weights, squares)
        return Evidence(rule, rows.sum(axis=0)[:-1].astype(int), estimate, standing, blocks=blocks)
    denominator = np.array(rule.metric.denominator)
    counted = np.rint((denominator > 0) @ rows)[:-1].astype(int)
    estimate = from_counts(rule.metric, weights, squares)
    if blocks or not with_everyone(rule):
        return Evidence(rule, counted, estimate, standing, blocks=blocks)
    outside = (np.maximum(part[:, OVERALL:] - part[:, :-1], 0) for part in (weights, squares))
    sizes = denominator @ weights
    share = divide(sizes[:-1], sizes[OVERALL:])
    return Evidence(rule, counted, estimate, standing, from_counts(rule.metric, *outside), share)


def _of_queries(evidence: Evidence, queries: Array) -> Evidence:
    """Training binds a rule for each query to all of them. Keep those of this sample."""
    blocks, rates = evidence.blocks, evidence.rates
    if blocks is None:
        return evidence
    names, groups = blocks.levels
    kept = np.flatnonzero(np.isin(blocks.codes[:, 0], queries))
    blocks = FixedGroups(
        None, (tuple(names[query] for query in queries), groups), blocks.codes[: len(kept)]
    )
    estimate = Estimate(
        *(part[np.append(kept, -1)] for part in (rates.values, rates.variance, rates.grain))
    )
    standing = Standing(evidence.standing.excess[kept], evidence.standing.flaw)
    return Evidence(evidence.rule, evidence.rows[kept], estimate, standing, blocks=blocks)
