"""Changing the leaves of a tree without breaking its monotone constraints."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.utils.checks import Array

MIN_DISTANCE = 1e-9
"""Between two ordered leaves after a change, so that rounding cannot swap them."""


def signs_of(constraints: Any, reverse: bool = False) -> Array:
    """The parameter `monotone_constraints`, be it a sequence, text or None, as -1, 0 or 1 by feature.

    The user's signs are for the score of the second class. `reverse` gives those of the first.
    """
    if isinstance(constraints, Mapping):  # by name, so the signs are not in the features' order
        constraints = list(constraints.values())
    if constraints is None or isinstance(constraints, str):
        constraints = re.findall(r"-?\d+", constraints or "")
    return np.ravel(constraints).astype(int) * (-1 if reverse else 1)


@dataclass(frozen=True)
class LeafOrder:
    """The `values` of a tree's leaves, and the `pairs`, 2 x m, of a lower and an upper leaf.

    Two rows that differ only in a constrained feature part at a split on it. So the tree stays
    monotone if no leaf on the lower side of such a split passes one on the upper side. LightGBM's
    finer methods leave some such pairs out of order, and those may not get further apart.
    """

    values: Array
    pairs: Array

    @classmethod
    def of_tree(cls, values: Array, children: Array, features: Array, signs: Array) -> "LeafOrder":
        """Each split has one of `features`, and left and right `children`, which are 2 x splits.

        A child is a later split or, as ~leaf, a leaf.
        """
        below: dict[int, list[int]] = {}
        pairs = [np.zeros((2, 0), np.int32)]
        for split in reversed(range(len(features) if signs.any() else 0)):
            sides = [[~child] if child < 0 else below[child] for child in children[:, split]]
            below[split] = sides[0] + sides[1]
            if features[split] < len(signs) and (sign := signs[features[split]]):
                pairs.append(np.array(np.meshgrid(*sides[::sign]), np.int32).reshape(2, -1))
        return cls(values, np.hstack(pairs))

    @classmethod
    def interleaved(cls, orders: Sequence["LeafOrder"]) -> "LeafOrder":
        """Several trees as one, in which leaf l of tree t has the number l * trees + t."""
        values = np.zeros((max(len(order.values) for order in orders), len(orders)))
        for at, order in enumerate(orders):
            values[: len(order.values), at] = order.values
        pairs = [order.pairs * len(orders) + at for at, order in enumerate(orders)]
        return cls(values.ravel(), np.hstack(pairs))

    def kept(self, change: Array) -> Array:
        """A change of the values that keeps their order, and is near `change`.

        It is midway between the least such change above `change` and the greatest below it, which is
        an isotonic regression in the maximum norm.
        """
        if not self.pairs.size:
            return change
        lower, upper = self.pairs
        slack = np.maximum(self.values[upper] - self.values[lower], 0) - MIN_DISTANCE
        return (_raised(change, lower, upper, slack) - _raised(-change, upper, lower, slack)) / 2


def _raised(change: Array, lower: Array, upper: Array, slack: Array) -> Array:
    """The least change, at or above this one, with change[upper] >= change[lower] - slack."""
    change = change.copy()
    while ((needed := change[lower] - slack) > change[upper]).any():  # the pairs form no cycle
        np.maximum.at(change, upper, needed)
    return change
