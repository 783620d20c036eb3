"""What a rule asks of its groups' rates: the one definition that training and audits share."""

from dataclasses import dataclass

import numpy as np

from evenhand.constraints.rates import TINY, Reading
from evenhand.inputs.checks import Array, nearest
from evenhand.inputs.columns import fold
from evenhand.rules.groupings import ANY, Bins, FixedGroups, axes_of, bin_names, column_of
from evenhand.rules.metrics import denominator_moves, span
from evenhand.rules.noisy import Noisy
from evenhand.rules.rules import Bound, Parity, Reference, Rule

ROUNDING = 1e-12
"""A rate that is past its bound by less than this is on it: 0.8 - 0.5 keeps a gap of 0.3."""

MOST_ROOM = 0.9
"""The share of the room inside a bound that a margin may take."""

OVERALL = -1
NOTHING_TO_COMPARE = "nothing is left to compare"


@dataclass(frozen=True)
class Standing:
    """How far past the bound each group is, in the rule's own unit (NaN if undefined).

    `flaw` says why the rule is not met whatever those numbers are.
    """

    excess: Array
    flaw: str | None

    @property
    def worst(self) -> float:
        return np.inf if self.flaw else float(np.fmax.reduce(self.excess))

    @property
    def met(self) -> bool:
        return self.worst <= 0


class Comparison:
    """Constraints `own * rate + other * partner + const <= 0`: one per side and group.

    The partner is the reference rate or, for `against="each"`, every other group's. Training
    replaces those m^2 pairs by 2m constraints against a free centre: a gap holds when all rates
    are within gap / 2 of some c, and a ratio when ratio * c <= rate <= c.
    """

    def __init__(self, rule: Rule, groups: FixedGroups) -> None:
        self.rule = rule
        self.pairwise = isinstance(rule, Parity) and rule.against == "each"
        self.reference = OVERALL
        if isinstance(rule, Parity) and not isinstance(rule.against, str):
            self.reference = _find_reference(rule.against, groups)
        self.sides = np.array(_sides(rule))
        self.own, self.other, self.const = self.sides.T[:, :, None].copy()
        self.ratio = rule.ratio if isinstance(rule, Parity) else None
        if self.pairwise:
            self.const /= 2
            self.own[0] = 1
        self.shape = (len(self.sides), len(groups))
        self.groups = groups
        """The groups that have a rate."""

    def violations(self, values: Array, margins: Array | float = 0.0) -> Array:
        """Sides x groups, <= 0 where kept and NaN where undefined."""
        own = self.own * values[:-1] + (self.const + margins)
        if self.pairwise:  # the centre at which the worst of both sides are equal
            above, below = np.fmax.reduce(own, axis=1)
            own += self.other * (above - below) / (self.other[1] - self.other[0])
        else:
            own += np.where(self.other == 0, 0, self.other * values[self.reference])
        return own

    def prices(self, multipliers: Array) -> Array:
        """Per rate, its coefficient in multipliers . violations."""
        prices = np.append((self.own * multipliers).sum(axis=0), 0.0)
        if not self.pairwise:
            prices[self.reference] += self.other[:, 0] @ multipliers.sum(axis=1)
        return prices

    def combined(self, squares: Array) -> Array:
        """Per constraint, the sum of squares (such as a variance) from those of its rates."""
        own = self.own**2 * squares[:-1]
        if self.pairwise:
            return own
        partner = self.other**2 * squares[self.reference]
        if self.reference == OVERALL:  # a group is part of everyone, and moves with them
            return np.maximum(own + partner + 2 * self.own * self.other * squares[-1], partner)
        return own + partner

    def standard_errors(self, variance: Array) -> Array:
        """Per constraint; for pairs, each group's part of the error of its best-measured pair."""
        combined = self.combined(variance)
        if not self.pairwise:
            return np.sqrt(combined)
        measured = np.where(variance[:-1] > 0, variance[:-1], np.inf)
        partner = -_highest_of_others(-measured)
        return np.nan_to_num(combined / np.sqrt(combined + partner))

    def margins(self, values: Array, wanted: Array | float) -> Array:
        """The wanted margins, cut down to what the bound leaves room for."""
        return np.minimum(wanted, MOST_ROOM * np.fmax(self._room(values), 0))

    def _room(self, values: Array) -> Array | float:
        rule = self.rule
        if isinstance(rule, Bound):
            low, high = span(rule.metric)
            low = low if rule.at_least is None else rule.at_least
            return ((high if rule.at_most is None else rule.at_most) - low) / 2
        if rule.ratio is None:
            return -self.const[0, 0]
        if self.pairwise:
            return (1 - rule.ratio) * np.fmax.reduce(values[:-1]) / 2
        return (1 - rule.ratio) * values[self.reference]

    def project(self, wanted: Array, gain: Array) -> Array:
        """The nearest valid multipliers, in the metric that `gain` defines.

        They are non-negative and, since the centre is free, those above and below it balance.
        """
        if not self.pairwise:
            return np.maximum(wanted, 0)
        slope = gain * self.other
        with np.errstate(divide="ignore", invalid="ignore"):
            kink = np.where(gain > 0, -wanted / slope, np.nan)
        high, low = np.fmax.reduce(kink[0]), np.fmin.reduce(kink[1])
        if not low < high:
            return np.zeros(self.shape)
        near = np.array([kink[0] > low, kink[1] < high])
        # The imbalance is piecewise linear in the centre: evaluate it at each kink, in order.
        kinks, mass = kink[near], (slope * self.other)[near]
        order = kinks.argsort()
        kinks, mass, upper = kinks[order], mass[order], order < np.count_nonzero(near[0])
        sums = np.array([mass, mass * kinks])
        lower, uppers = (sums * ~upper).cumsum(axis=1), (sums * upper).cumsum(axis=1)
        weight, moment = lower + (uppers[:, -1:] - uppers)
        centre = np.interp(0, weight * kinks - moment, kinks)
        return np.maximum(wanted + slope * centre, 0) * near

    def netted(self, multipliers: Array) -> Array:
        """Without what a group's two multipliers cancel in each other."""
        cancel = len(self.sides) == 2 and self.ratio is None
        return multipliers - multipliers.min(axis=0) if cancel else multipliers

    def price(self, multipliers: Array, values: Array) -> float:
        """The multipliers times how far their constraints move when the bound does."""
        if self.ratio is None:
            return float(multipliers.sum() / (2 if self.pairwise else 1))
        if self.pairwise:
            return float(multipliers[1].sum() * values[:-1].max())
        return float(
            (multipliers * np.where(self.own > 0, values[:-1], values[self.reference])).sum()
        )

    def nearest_kept(self, values: Array) -> Array:
        """The rates, with those that break the rule moved to its bound."""
        excess = np.fmax(self.violations(values), 0)
        return values - np.append((excess / self.own).sum(axis=0), 0)

    def excess(self, values: Array) -> Array:
        """Per group, how far its worst comparison is past the bound, in the bound's own unit."""
        rates = values[:-1]
        partners = [values[self.reference]] * len(self.sides)
        if self.pairwise:
            partners = [-_highest_of_others(-rates), _highest_of_others(rates)]
        sides = zip(self.sides, partners, strict=True)
        excess = np.fmax.reduce([self._excess(side, rates, partner) for side, partner in sides])
        excess[np.abs(excess) < ROUNDING] = 0
        return excess

    def standing(self, at: Reading) -> Standing:
        excess, defined = self.excess(at.values), ~np.isnan(at.values[:-1])
        return Standing(excess, self._flaw(at, self._comparable(at, defined), excess[defined]))

    def _flaw(self, at: Reading, comparable: bool, excess: Array) -> str | None:
        """`excess` is that of the groups that have something to be compared with."""
        metric = self.rule.metric
        emptied = np.isnan(at.values[:-1]) & (at.size[:-1] > TINY)
        if (metric.coefficients or denominator_moves(metric)) and emptied.any():
            return "the decisions leave a group without a denominator"
        if not comparable:
            return NOTHING_TO_COMPARE
        return "a ratio is 0/0" if np.isnan(excess).any() else None

    def _excess(self, side: Array, rates: Array, partner: Array) -> Array:
        own, other, const = side
        if self.ratio is None:
            return np.asarray(own * rates + (other * partner if other else 0) + const)
        top, bottom = (partner, rates) if own > 0 else (rates, partner)
        top, bottom = (np.where(np.abs(rate) < ROUNDING, 0, rate) for rate in (top, bottom))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.ratio - np.minimum(top / bottom, 1))

    def _comparable(self, at: Reading, defined: Array) -> bool:
        if isinstance(self.rule, Bound):
            return bool(defined.any())
        if not self.pairwise and np.isnan(at.values[self.reference]):
            return False
        if self.pairwise or self.reference != OVERALL:
            return bool(defined.sum() > 1)
        return bool((at.size[:-1][defined] < at.size[OVERALL] * (1 - TINY)).any())


def _sides(rule: Rule) -> list[tuple[float, float, float]]:
    """(own, other, const) for the side that bounds a rate from above, then from below."""
    if isinstance(rule, Bound):
        above = [] if rule.at_most is None else [(1.0, 0.0, -rule.at_most)]
        return above + ([] if rule.at_least is None else [(-1.0, 0.0, rule.at_least)])
    ratio, gap = rule.ratio or 1.0, rule.gap or 0.0
    sides = {"above": (ratio, -1.0, -gap), "below": (-1.0, ratio, -gap)}
    return [side for name, side in sides.items() if rule.side in (name, "both")]


def _highest_of_others(values: Array) -> Array:
    """For each entry, the highest of the other entries along the first axis, passing over NaN."""
    filled = np.fmax(values, -np.inf)
    top = filled.argmax(axis=0, keepdims=True)
    highest = np.broadcast_to(filled.max(axis=0), values.shape).copy()
    np.put_along_axis(filled, top, -np.inf, axis=0)
    np.put_along_axis(highest, top, filled.max(axis=0, keepdims=True), axis=0)
    highest[highest == -np.inf] = np.nan
    return highest


def _find_reference(reference: Reference, groups: FixedGroups) -> int:
    axes = () if isinstance(groups.source, Noisy) else axes_of(groups)
    wanted = np.full(len(groups.levels), ANY)
    for column, value in reference:
        axis = [column_of(axis) for axis in axes].index(column) if axes else 0
        levels = groups.levels[axis]
        name = _bin_holding(axes[axis], value) if axes else value
        folded = [fold(level) for level in levels]
        if name not in levels and fold(name) not in folded:
            raise ValueError(
                f"against names {column}={value!r}, which no row has. {nearest(value, levels)}"
            )
        wanted[axis] = levels.index(name) if name in levels else folded.index(fold(name))
    found = np.flatnonzero((groups.codes == wanted).all(axis=1))
    if not found.size:
        raise ValueError(
            f"against={dict(reference)!r} is not one of the rule's groups. Name a value for every "
            "column of a cross, and a group that is neither empty nor left out."
        )
    return int(found[0])


def _bin_holding(axis: str | Bins, value: str) -> str:
    """A range of `Bins` can be named by any number in it."""
    if isinstance(axis, Bins) and value.lstrip("-").replace(".", "", 1).isdecimal():
        return bin_names(axis)[np.searchsorted(axis.edges, float(value), side="right")]
    return value
