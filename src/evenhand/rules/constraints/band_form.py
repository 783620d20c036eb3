"""Limits on the share of a decision, which training keeps before any rule. They are never audited."""

import numpy as np

from evenhand.rules.constraints.comparison import RateComparison
from evenhand.rules.constraints.group_form import GroupForm
from evenhand.utils.checks import Array


class BandForm(GroupForm):
    """The constraints of a `Bound` on all rows, drawn in by an `inset` above and another below.

    A rule's margin is given up when it costs too much, as it does where the rule and the band
    conflict. The insets stay, so that training still ends inside the band. They are its only margin.
    """

    is_band = True

    def __init__(self, comparison: RateComparison, insets: Array) -> None:
        super().__init__(comparison)
        self._offset += insets[:, None, None]

    def standard_errors(self, variance: Array) -> Array:
        return np.zeros(self.shape)

    def worst(self, values: Array, margins: Array | float = 0.0) -> float:
        return -np.inf
