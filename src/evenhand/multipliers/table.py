"""One multiplier per constraint."""

from collections.abc import Callable

from sklearn.base import BaseEstimator

from evenhand.constraints.system import Constraints
from evenhand.inputs.checks import Array

Projection = Callable[[Array, Array], Array]
"""From wanted multipliers and a gain for each to the nearest ones that can be had."""


class Table(BaseEstimator):
    """A free multiplier for every constraint."""

    def _start(self, constraints: Constraints) -> Projection:
        return constraints.project
