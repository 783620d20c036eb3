"""Arithmetic that is guarded against empty totals."""

from statistics import NormalDist
from typing import Any

import numpy as np

from evenhand.utils.checks import Array

TINY = 1e-9
"""Totals of weights (of mean 1) below this are rounding error: nothing is there."""


def divide(top: Any, bottom: Array, otherwise: float = 0.0) -> Array:
    """top / bottom, and `otherwise` where the bottom is empty."""
    result = np.full(np.broadcast(top, bottom).shape, otherwise)
    return np.divide(top, bottom, out=result, where=bottom > TINY)


def inverse(values: Array) -> Array:
    """1 / values, and 0 where a value is not positive."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def dot(first: Array, second: Array) -> float:
    """The dot product without BLAS, whose idle threads would compete with the booster's."""
    return float(np.einsum("i,i", first, second))


def scrambled(keys: Array) -> Array:
    """A hash of each unsigned 64-bit integer, by the output function of SplitMix64."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def chance_limit(count: int) -> float:
    """The standard errors that the largest of this many errors passes at most 1 time in 20 (Bonferroni)."""
    return -NormalDist().inv_cdf(0.05 / max(count, 1))
