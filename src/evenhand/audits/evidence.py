"""What one sample says about one rule: per-group totals, and no rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenhand.rules.constraints.comparison import RateComparison, RuleStatus
from evenhand.rules.constraints.system import RuleConstraints
from evenhand.rules.declarations import Parity, Rule
from evenhand.rules.groupings.base import FixedGroups
from evenhand.rules.rates.estimates import Estimate
from evenhand.rules.rates.selections import Cuts
from evenhand.utils.checks import Array

NOT_JUDGED = "cannot be judged"


@dataclass(frozen=True)
class LeftOut:
    """Rows that are in none of a rule's groups: each group that is too small, and the unknown.

    The arrays are as those of `Evidence`. Over a range, they are at the rule's worst cutoff.
    """

    names: list[str]
    rows: Array
    selected: Array | None
    values: Array


@dataclass(frozen=True)
class Evidence:
    """`rates` has a last entry for everyone; `rows` counts each group's rows in the denominator.

    For a rule against the overall rate, `rest` is the rate outside each group, which unlike the
    overall rate is independent of the group's own, and `share` is the group's part of the whole.
    Where persons have several rows, `share_variance` is the sampling variance of that part.
    For a rule that holds in each stratum, query or drawn membership, `strata` has the groups of all
    those. `selected` counts the rows among `rows` that are selected. For a standardised mean, `spread`
    is the variance of all scores over its estimate. For a rule with `top`, each group's entries are
    those of its worst cutoff, and `curve` has all cutoffs.

    For groups that are known as each row's probabilities, `weighted` has their rates with those as
    weights, and last the figure that the rule would then attain. `unlabelled` counts the rows that the
    rule passes over for want of an outcome. `least` and `most` are then the rates under the outcomes
    that would make each lowest and highest.
    """

    rule: Rule
    rows: Array
    rates: Estimate
    status: RuleStatus
    rest: Estimate | None = None
    share: Array | None = None
    strata: FixedGroups | None = None
    share_variance: Array | None = None
    selected: Array | None = None
    spread: Estimate | None = None
    curve: "Curve | None" = None
    left_out: LeftOut | None = None
    weighted: Array | None = None
    unlabelled: int = 0
    least: Estimate | None = None
    most: Estimate | None = None

    @property
    def judged(self) -> bool:
        """Whether the rows have the outcomes that the rule needs."""
        return not (self.status.undefined_reason or "").startswith(NOT_JUDGED)

    @property
    def comparison(self) -> RateComparison:
        return RateComparison(self.rule, self.strata)

    @property
    def sampled(self) -> bool:
        """Whether the rates estimate those of a population, unlike those of one query or draw."""
        return self.strata is None or self.rule.given is not None

    @property
    def listed(self) -> Array:
        """The positions of the groups that an audit lists: all but the totals of `given` strata."""
        positions = np.arange(len(self.groups))
        if self.strata is None or self.rule.given is None:
            return positions
        return positions[self.strata.codes[:, 1] < len(self.fixed)]

    @property
    def tops(self) -> Array:
        """For each group, the share of all rows at whose cutoff it is shown, if the rule has `top`."""
        if self.curve is None:
            return np.full(len(self.groups), np.nan)
        return self.curve.cuts.shares[self.curve.worst]

    @property
    def stack(self) -> "Evidence":
        """The evidence at all cutoffs, or this evidence if the rule has none."""
        return self.curve.stack if self.curve else self

    @property
    def places(self) -> Array:
        """For each of the rule's shares, its position among the cutoffs. Without `top` it is one 0."""
        return self.curve.cuts.places[0] if self.curve else np.zeros(1, int)

    @property
    def all_values(self) -> Array:
        """Shares x rates: the rates at each of the rule's cutoffs, or in one row if it has none."""
        return np.atleast_2d(self.stack.rates.values)[self.places]

    def values_beside(self, other: "Evidence") -> Array:
        """Each group's rate at the share at which `other`, about the same rule, shows that group."""
        groups = np.arange(len(self.groups))
        return self.all_values[other.curve.worst if other.curve else 0, groups]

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

    @property
    def measure(self) -> str:
        """What `attained` is: a "gap", a "ratio", the one group's "value" or the "worst" group's."""
        if isinstance(self.rule, Parity):
            return "gap" if self.rule.ratio is None else "ratio"
        return "value" if len(self.groups) == 1 else "worst"

    @property
    def setters(self) -> list[int]:
        """The groups whose rates make up `attained`: the worst one, and any that it is compared with."""
        if np.isnan(self.status.violation).all():
            return []
        worst, comparison = int(np.nanargmax(self.status.violation)), self.comparison
        first = worst - worst % (width := comparison.shape[1])
        if not comparison.pairwise:
            named = isinstance(self.rule.against, tuple)
            return list(dict.fromkeys([worst, *[first + comparison.reference] * named]))
        values = self.all_values[
            self.curve.worst[worst] if self.curve else 0, first : first + width
        ]
        return list({first + int(end(values)): None for end in (np.nanargmin, np.nanargmax)})

    @property
    def overall(self) -> float:
        """For a rule against the overall rate, that rate at the cutoff and in the stratum of `attained`."""
        if self.rule.against != "overall" or not self.sampled or not self.setters:
            return np.nan
        worst, width = self.setters[0], self.comparison.shape[1]
        values = self.all_values[self.curve.worst[worst] if self.curve else 0]
        return float(values[-1 if self.strata is None else worst // width * width + width - 1])

    def worst_by_stratum(self) -> Array:
        """The worst violation in each stratum that defines one."""
        assert self.strata is not None
        worst = np.full(len(self.strata.levels[0]), np.nan)
        np.fmax.at(worst, self.strata.codes[:, 0], self.status.violation)
        return worst[~np.isnan(worst)]


@dataclass(frozen=True)
class Curve:
    """A rule at all its cutoffs. The arrays of `stack` have a first axis for `cuts.cutoffs`.

    `worst` has, for each group, a position in `cuts.shares`.
    """

    cuts: Cuts
    stack: Evidence
    worst: Array

    @property
    def distinct(self) -> int:
        """The number of distinct brackets, among which a test over all shares divides its risk."""
        return int(np.unique(self.cuts.places, axis=1).shape[1])


def picked(stack: Evidence, places: Array) -> Evidence:
    """Each group's evidence at its own place among the cutoffs. The overall rate takes the first's."""

    def pick(part: Array) -> Array:
        columns = np.arange(part.shape[1])
        return part[np.resize(places, len(columns)), columns]

    fields: dict[str, Any]
    fields = {
        name: pick(part) for name, part in vars(stack).items() if isinstance(part, np.ndarray)
    }
    fields |= {k: v.mapped(pick) for k, v in vars(stack).items() if isinstance(v, Estimate)}
    status = replace(stack.status, violation=pick(stack.status.violation))
    return replace(stack, status=status, **fields)


def strata_of(comparison: RateComparison) -> FixedGroups | None:
    return comparison.groups if comparison.stratified else None


def wants_rest(comparison: RateComparison) -> bool:
    """Whether the verdicts need the rates outside the groups."""
    rule = comparison.rule
    return rule.against == "overall" and (rule.given is not None or not comparison.stratified)


def gather(bound: RuleConstraints, outcomes: Array) -> Evidence:
    """The evidence of these outcomes about a rule."""
    rates, comparison = bound.rates, bound.form.comparison
    point, strata = rates.linearize(outcomes), strata_of(comparison)
    summary = rates.summarize(outcomes, point.values, wants_rest(comparison))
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
