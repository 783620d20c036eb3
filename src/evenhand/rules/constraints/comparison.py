"""What a rule asks of its groups' rates: the one definition that training and audits share."""

from dataclasses import dataclass

import numpy as np

from evenhand.rules.declarations import Bound, Parity, Rule
from evenhand.rules.groupings.base import FixedGroups
from evenhand.rules.rates.base import Linearization
from evenhand.rules.rates.metrics import denominator_moves, span
from evenhand.utils.checks import Array
from evenhand.utils.numeric import TINY

ROUNDING = 1e-12
"""A smaller violation is floating-point error: the rates 0.8 and 0.5 meet a gap of 0.3."""
OVERALL = -1
"""The position of the overall rate, which is the last entry of an array per rate."""
NOTHING_TO_COMPARE = "nothing is left to compare"
NO_DENOMINATOR = "the decisions leave a group without a denominator"
ZERO_RATIO = "a ratio is 0/0"


@dataclass(frozen=True)
class RuleStatus:
    """How far past the bound each group is, in the rule's own unit (NaN if undefined).

    `undefined_reason` says why the rule is not met whatever those numbers are.
    """

    violation: Array
    undefined_reason: str | None

    @property
    def worst(self) -> float:
        return np.inf if self.undefined_reason else float(np.fmax.reduce(self.violation))

    @property
    def met(self) -> bool:
        return self.worst <= 0


class RateComparison:
    """A rule as inequalities `coef * rate + reference_coef * reference + offset <= 0`.

    There is one for each side of the rule, stratum and group. The reference is the overall rate or
    a reference group's rate or, if the rule is `pairwise`, every other group's, all within the
    stratum. Without strata, all rows are one stratum.

    Arrays "per rate" have the groups of the first stratum, then those of the next, and a last entry
    for all rows. Where a rule with strata compares with the overall rate, the last group of each
    stratum is all of its rows.
    """

    def __init__(self, rule: Rule, stratified: FixedGroups | None = None) -> None:
        """The rule's groups must be fixed. `stratified` repeats the groups for each stratum."""
        assert rule.fixed is not None
        self.rule, self.stratified = rule, stratified is not None
        self.groups = rule.fixed if stratified is None else stratified
        """The groups that have a rate."""
        strata = 1 if stratified is None else len(stratified.levels[0])
        width = len(rule.fixed) if stratified is None else len(stratified.levels[1])
        self.shape = strata, width
        """The number of strata, and of groups in each."""
        self.pairwise = rule.against == "each"
        self.ratio = rule.ratio if isinstance(rule, Parity) else None
        self.sides = np.array(_sides(rule))
        """Sides x (coef, reference_coef, offset)."""
        against = rule.against
        self.reference = rule.fixed.find(against) if isinstance(against, tuple) else OVERALL
        """The position of the reference group within a stratum, or `OVERALL`."""
        within = self.reference % (width if self.stratified else width + 1)
        self.references = width * np.arange(strata) + within
        """The position of each stratum's reference among the rates."""

    def by_stratum(self, per_rate: Array) -> tuple[Array, Array]:
        """The groups' entries as strata x groups, and their references' as strata x 1.

        An axis before that of the rates, such as one of cutoffs, repeats the strata.
        """
        own = per_rate[..., :-1].reshape(-1, self.shape[1])
        return own, per_rate[..., self.references].reshape(-1, 1)

    def violation(self, values: Array) -> Array:
        """For each group, how far its worst comparison is past the bound, in the bound's own unit."""
        rates, references = self._references(values)
        sides = zip(self.sides, references, strict=True)
        worst = np.fmax.reduce([self._past(side, rates, other) for side, other in sides])
        worst[np.abs(worst) < (ROUNDING if self.ratio else self._rounding(rates))] = 0
        return worst.reshape(values[..., :-1].shape)

    def _rounding(self, rates: Array) -> float:
        """The tolerance for floating-point error. For means of scores it is relative to their size."""
        if not self.rule.metric.of_scores:
            return ROUNDING
        return ROUNDING * float(np.fmax.reduce(np.abs(rates), None, initial=1e-200))

    def _references(self, values: Array) -> tuple[Array, list[Array]]:
        """The rates as strata x groups and, for each side, the reference rates that bind first."""
        rates, reference = self.by_stratum(values)
        if self.pairwise:
            return rates, [-highest_of_others(-rates), highest_of_others(rates)]
        return rates, [reference] * len(self.sides)

    def allowed(self, values: Array) -> Array:
        """For each group, the lowest and the highest rate that keep the rule, given the others' rates."""
        rates, references = self._references(values)
        ends = np.multiply.outer(span(self.rule.metric), np.ones(rates.shape))
        for (coef, reference_coef, offset), other in zip(self.sides, references, strict=True):
            ends[int(coef > 0)] = (
                -(offset + (reference_coef * other if reference_coef else 0)) / coef
            )
        return np.clip(ends, *span(self.rule.metric)).reshape(2, *values[..., :-1].shape)

    def ratios(self, values: Array) -> Array:
        """Each group's rate divided by the reference rate or, with no reference, by the highest rate."""
        rates, reference = self.by_stratum(values)
        if self.rule.against in (None, "each"):
            reference = np.fmax.reduce(rates, axis=1, keepdims=True)
        defined = (reference > self._rounding(rates)) & (rates >= 0)
        found = np.divide(rates, reference, out=np.full(rates.shape, np.nan), where=defined)
        return found.reshape(values[..., :-1].shape)

    def status(self, point: Linearization) -> RuleStatus:
        """Whether the rule is met. A stratum with nothing to compare leaves that to the others."""
        violation = self.violation(point.values)
        compared = self.compared(point).reshape(violation.shape)
        metric, reason = self.rule.metric, None
        emptied = np.isnan(point.values[..., :-1]) & (point.size[..., :-1] > TINY)
        if (metric.coefficients or denominator_moves(metric)) and emptied.any():
            reason = NO_DENOMINATOR
        elif not compared.any():
            reason = NOTHING_TO_COMPARE
        elif np.isnan(violation[compared]).any():
            reason = ZERO_RATIO if not (point.values < 0).any() else "a ratio has a negative rate"
        violation = np.where(compared, violation, np.nan) if self.stratified else violation
        return RuleStatus(violation, reason)

    def _past(self, side: Array, rates: Array, reference: Array) -> Array:
        """Strata x groups: the violation of one side, as a difference or as the shortfall of a ratio."""
        coef, reference_coef, offset = side
        if self.ratio is None:
            return coef * rates + (reference_coef * reference if reference_coef else 0) + offset
        top, bottom = (reference, rates) if coef > 0 else (rates, reference)
        top, bottom = (
            np.where(np.abs(rate) < self._rounding(rates), 0, rate) for rate in (top, bottom)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.ratio - np.minimum(top / np.where(bottom < 0, np.nan, bottom), 1)

    def compared(self, point: Linearization) -> Array:
        """Strata x groups: whether a group has a rate, and another rate to compare it with."""
        defined, has_reference = self.by_stratum(~np.isnan(point.values))
        if self.rule.against is None:
            return defined
        if self.rule.against == "overall":
            sizes, whole = self.by_stratum(point.size)
            enough = (defined & (sizes < whole * (1 - TINY))).any(axis=1, keepdims=True)
        else:
            enough = defined.sum(axis=1, keepdims=True) > 1
        return defined & (enough & (has_reference | self.pairwise))


def _sides(rule: Rule) -> list[tuple[float, float, float]]:
    """(coef, reference_coef, offset) for the side that bounds a rate from above, then from below."""
    if isinstance(rule, Bound):
        above = [] if rule.at_most is None else [(1.0, 0.0, -rule.at_most)]
        return above + ([] if rule.at_least is None else [(-1.0, 0.0, rule.at_least)])
    assert isinstance(rule, Parity)
    ratio, gap = rule.ratio or 1.0, rule.gap or 0.0
    sides = {"above": (ratio, -1.0, -gap), "below": (-1.0, ratio, -gap)}
    return [side for name, side in sides.items() if rule.side in (name, "both")]


def highest_of_others(values: Array) -> Array:
    """For each entry of a matrix, the highest of the other entries in its row, passing over NaN."""
    filled = np.fmax(values, -np.inf)
    top = np.arange(len(values)), filled.argmax(axis=1)
    highest = filled[top].repeat(values.shape[1]).reshape(values.shape)
    filled[top] = -np.inf
    highest[top] = filled.max(axis=1)
    highest[highest == -np.inf] = np.nan
    return highest
