"""The constraints of a rule at each of several cutoffs."""

import numpy as np

from evenhand.rules.constraints.comparison import RateComparison
from evenhand.rules.constraints.form import Form
from evenhand.rules.constraints.group_form import GroupForm
from evenhand.rules.groupings.base import ANY, FixedGroups
from evenhand.rules.groupings.plain import groups_in_strata
from evenhand.utils.checks import Array

HATS = 5
"""A multiplier model's multipliers are broken lines over the cutoffs, with this many corners."""


class RangeForm(GroupForm):
    """A rule's constraints repeated for each cutoff, by treating each (cutoff, stratum) as a stratum."""

    def __init__(self, single: Form, shares: Array) -> None:
        comparison, self.cutoffs = single.comparison, len(shares)
        self._single = GroupForm(comparison, single.given)
        rule, overall = comparison.rule, comparison.rule.against == "overall"
        assert rule.fixed is not None
        strata = (
            [f", {name}" for name in comparison.groups.levels[0]] if comparison.stratified else [""]
        )
        names = [f"top {100 * share:g}%{stratum}" for share in shares for stratum in strata]
        super().__init__(RateComparison(rule, groups_in_strata(names, rule.fixed, overall)))
        self._rates, self._used = len(comparison.groups) + 1, self.shape[1] // len(shares)

    def flat(self, by_cutoff: Array) -> Array:
        """Flatten an array of cutoffs x rates into one entry per rate of this form."""
        by_cutoff = np.broadcast_to(by_cutoff, (self.cutoffs, self._rates))
        return np.append(by_cutoff[:, : self._used], by_cutoff[0, -1])

    def by_cutoff(self, coefficients: Array) -> Array:
        """The transpose of `flat`."""
        found = np.zeros((self.cutoffs, self._rates))
        found[:, : self._used] = coefficients[:-1].reshape(self.cutoffs, -1)
        return found

    def _padded(self, per_group: Array, value: int) -> Array:
        """Append a row for the overall rate, which counts as a group once there are strata."""
        return np.pad(per_group, [(0, self._used - len(per_group)), (0, 0)], constant_values=value)

    def coded_groups(self) -> list[tuple[FixedGroups, Array]]:
        return [
            (groups, np.tile(self._padded(codes, ANY), (self.cutoffs, 1)))
            for groups, codes in self._single.coded_groups()
        ]

    def features(self, size: Array) -> Array:
        """Each feature of the single form, times each of a few hat functions of the cutoff."""
        own = self._single.features(np.append(size[: self._rates - 1], size[-1]))
        count = min(HATS, self.cutoffs)
        distance = np.linspace(0, count - 1, self.cutoffs)[:, None] - np.arange(count)
        hats = np.maximum(1 - np.abs(distance), 0)
        return np.kron(hats, self._padded(own, 0)).astype(np.float32)
