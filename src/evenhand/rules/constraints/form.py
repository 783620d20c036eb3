"""The interface between a comparison and training: the constraints that get a multiplier each."""

from abc import ABC, abstractmethod

import numpy as np

from evenhand.rules.constraints.comparison import RateComparison
from evenhand.rules.declarations import Bound
from evenhand.rules.groupings.base import ANY, FixedGroups
from evenhand.rules.rates.metrics import span
from evenhand.utils.checks import Array

MAX_SLACK_SHARE = 0.9
"""The share of a bound's slack that a margin may take. With all of it, only equal rates would do."""


class Form(ABC):
    """A comparison as constraints h <= 0 that are linear in the rates.

    Arrays with an entry per constraint have the two-dimensional `shape`. Multiplier models treat
    each of its rows as one kind of constraint, and tell its columns apart by their features.
    """

    shape: tuple[int, int]
    has_centre = False
    """Whether each rate is compared with a free centre, in the place of every other rate."""
    is_band = False
    """Whether these are the limits of `max_share_change`, and no rule's constraints."""

    def __init__(self, comparison: RateComparison, given: FixedGroups | None = None) -> None:
        self.comparison, self.given = comparison, given

    def coded_groups(self) -> list[tuple[FixedGroups, Array]]:
        """The rule's groups and any `given` strata, each with its codes for every group that has a rate."""
        rated, own = self.comparison.groups, self.comparison.rule.fixed
        if self.given is None or own is None:
            return [(rated, rated.codes)]
        stratum, group = rated.codes.T
        with_overall = np.pad(own.codes, [(0, 1), (0, 0)], constant_values=ANY)
        return [(own, with_overall[group]), (self.given, self.given.codes[stratum])]

    @abstractmethod
    def violations(self, values: Array, margins: Array | float = 0.0) -> Array:
        """h at these rates, with each bound tightened by its margin. NaN where a rate is undefined."""

    @abstractmethod
    def rate_coefficients(self, multipliers: Array) -> Array:
        """For each rate, its coefficient in multipliers . h."""

    @abstractmethod
    def combined(self, squares: Array) -> Array:
        """Each constraint's variance, or another sum of squares, from the same quantity of each rate."""

    @abstractmethod
    def slack(self, values: Array) -> Array | float:
        """The largest margin that each bound allows: beyond it, no rates could keep the constraints."""

    @abstractmethod
    def project(self, wanted: Array, gain: Array) -> Array:
        """The valid multipliers with the least sum of (multiplier - wanted)^2 / gain."""

    @abstractmethod
    def shadow_price(self, multipliers: Array, values: Array) -> float:
        """The loss that a unit of the rule's bound costs: multipliers . |d h / d bound|."""

    @abstractmethod
    def shares(self, size: Array) -> Array:
        """For each constraint, the multiplier that puts a cost of 1 on each of its group's rows."""

    @abstractmethod
    def features(self, size: Array) -> Array:
        """Columns of `shape` x features from 0 to 1, for multiplier models."""

    @abstractmethod
    def names(self) -> tuple[list[str], list[str]]:
        """The names of the rows and of the columns of `shape`."""

    def centre_coefficients(self) -> Array:
        """Constraints x centres: the coefficient of each free centre, or one column of zeros."""
        return np.zeros((np.prod(self.shape), 1))

    def standard_errors(self, variance: Array) -> Array:
        """For each constraint, from the variances of the rates."""
        return np.sqrt(self.combined(variance))

    def margins(self, values: Array, wanted: Array | float) -> Array:
        """The wanted margins, capped by the slack."""
        return np.minimum(wanted, MAX_SLACK_SHARE * np.fmax(self.slack(values), 0))

    def worst(self, values: Array, margins: Array | float = 0.0) -> float:
        """The largest violation when each bound is tightened by its whole margin."""
        return float(np.fmax.reduce(self.violations(values, margins), None))

    def netted(self, multipliers: Array) -> Array:
        """The multipliers after cancelling the common part of each upper and lower constraint."""
        cancel = len(multipliers) == 2 and self.comparison.ratio is None
        return multipliers - multipliers.min(axis=0) if cancel else multipliers

    def nearest_kept(self, values: Array) -> Array:
        """The rates at which to linearise denominators that move with the decisions."""
        return values

    def _width(self) -> float:
        """The gap of a `Parity`, or half the range that a `Bound` allows."""
        rule = self.comparison.rule
        if not isinstance(rule, Bound):
            return -self.comparison.sides[0, 2]
        low, high = span(rule.metric)
        low = low if rule.at_least is None else rule.at_least
        return ((high if rule.at_most is None else rule.at_most) - low) / 2
