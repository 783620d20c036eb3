"""What one sample says about one rule: per-group totals, and no rows."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.constraints.comparison import RuleStatus
from evenhand.constraints.system import RuleConstraints
from evenhand.groupings.base import FixedGroups
from evenhand.rates.estimates import Estimate
from evenhand.rules import Parity, Rule
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class Evidence:
    """`rates` has a last entry for everyone; `rows` counts each group's rows in the denominator.

    For a rule against the overall rate, `rest` is the rate outside each group, which unlike the
    overall rate is independent of the group's own, and `share` is the group's part of the whole.
    Where persons have several rows, `share_variance` is the sampling variance of that part.
    For a rule that holds in each query or each drawn membership, `strata` has the groups of all those.
    """

    rule: Rule
    rows: Array
    rates: Estimate
    status: RuleStatus
    rest: Estimate | None = None
    share: Array | None = None
    strata: FixedGroups | None = None
    share_variance: Array | None = None

    @property
    def fixed(self) -> FixedGroups:
        """The rule's own groups."""
        return self.rule.by

    @property
    def groups(self) -> FixedGroups:
        """The groups that have a rate."""
        return self.strata or self.fixed

    @property
    def attained(self) -> float:
        """The figure that the rule bounds, as observed: a gap, a ratio, or the worst group's value."""
        rule, violation = self.rule, self.status.violation
        if np.isnan(violation).all():
            return np.nan
        worst = int(np.nanargmax(violation))
        if not isinstance(rule, Parity):
            return float(self.rates.values[worst])
        largest = float(violation[worst])
        return largest + (rule.gap or 0.0) if rule.ratio is None else rule.ratio - largest

    def worst_by_stratum(self) -> Array:
        """The worst violation in each stratum that defines one."""
        assert self.strata is not None
        worst = np.full(len(self.strata.levels[0]), np.nan)
        np.fmax.at(worst, self.strata.codes[:, 0], self.status.violation)
        return worst[~np.isnan(worst)]


def gather(bound: RuleConstraints, outcomes: Array) -> Evidence:
    """The evidence of these outcomes about a rule."""
    rates, comparison = bound.rates, bound.form.comparison
    point, strata = rates.linearize(outcomes), comparison.groups if comparison.stratified else None
    with_rest = bound.rule.against == "overall" and strata is None
    summary = rates.summarize(outcomes, point.values, with_rest)
    evidence = Evidence(bound.rule, status=comparison.status(point), strata=strata, **vars(summary))
    return evidence if rates.strata_present is None else _within(evidence, rates.strata_present)


def _within(evidence: Evidence, present: Array) -> Evidence:
    """Keep only the strata that are `present`. In training, a rule is bound to the queries of all parts."""
    strata, rates, status = evidence.groups, evidence.rates, evidence.status
    names, groups = strata.levels
    kept = np.flatnonzero(np.isin(strata.codes[:, 0], present))
    levels = tuple(names[stratum] for stratum in present), groups
    rates = replace(rates, **{key: part[np.append(kept, -1)] for key, part in vars(rates).items()})
    status = replace(status, violation=status.violation[kept])
    strata = replace(strata, levels=levels, codes=strata.codes[: len(kept)])
    return Evidence(evidence.rule, evidence.rows[kept], rates, status, strata=strata)
