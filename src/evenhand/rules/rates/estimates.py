"""Rates with their sampling error."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import betaincinv, ndtri

from evenhand.rules.rates.metrics import Metric, span
from evenhand.rules.rates.persons import Squares
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

MANY_HITS = 10_000
"""With more hits and more misses, a series gives the limits to five figures of their widths."""

POWERS = {"variance": 1, "inverse_effective_n": 1, "row_variance": 2, "third": 2}
"""The power of the number of rows with which each field of an estimate falls."""


@dataclass(frozen=True)
class Estimate(ABC):
    """Observed rates, and their variance by the delta method."""

    values: Array
    variance: Array

    @abstractmethod
    def widths(self, alpha: float) -> tuple[Array, Array]:
        """How far below and how far above the true rate may lie, each with error at most `alpha`."""

    def mapped(self, change: Callable[[Array], Array]) -> Self:
        """The estimate with a function applied to each of its arrays, such as a reshape or a selection."""
        arrays = {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return replace(self, **{name: change(part) for name, part in arrays.items()})

    def grown(self, growth: float) -> Self:
        """The same rates, as `growth` times the rows would estimate them."""
        fields = {k: v / growth ** POWERS[k] for k, v in vars(self).items() if k in POWERS}
        return replace(self, **fields)


@dataclass(frozen=True)
class NormalEstimate(Estimate):
    """Rates of unknown range. `row_variance` is what one more row of each outcome would add."""

    row_variance: Array

    def widths(self, alpha: float) -> tuple[Array, Array]:
        """Normal limits. They add z^2 / 2 rows of each outcome, so that a group whose rows all agree
        is not taken as certain.
        """
        z = -ndtri(alpha)
        width = z * np.sqrt(self.variance + z * z / 2 * self.row_variance)
        return width, width


@dataclass(frozen=True)
class BoundedEstimate(Estimate):
    """Rates from `lower` to `upper`. `inverse_effective_n` is one over Kish's effective sample size."""

    inverse_effective_n: Array
    lower: float
    upper: float

    @property
    def _share(self) -> Array:
        return np.clip((self.values - self.lower) / (self.upper - self.lower or 1), 0, 1)

    @property
    def inverse_n(self) -> Array:
        """One over the smaller of Kish's sample size and the one that the variance implies."""
        of_one_row = self._share * (1 - self._share) * (self.upper - self.lower) ** 2
        return np.maximum(self.inverse_effective_n, divide(self.variance, of_one_row))

    def widths(self, alpha: float) -> tuple[Array, Array]:
        """Clopper-Pearson limits."""
        extent, share = self.upper - self.lower, self._share
        rows = divide(1.0, self.inverse_n * 1e9) * 1e9
        below, above = (part - _lower_limit(part, rows, alpha) for part in (share, 1 - share))
        return extent * below, extent * above


@dataclass(frozen=True)
class Summary:
    """The fields of an `Evidence` that depend on the kind of rates. See `Evidence` for their meaning."""

    rows: Array
    rates: Estimate
    rest: Estimate | None = None
    share: Array | None = None
    share_variance: Array | None = None
    selected: Array | None = None
    spread: Estimate | None = None


def _lower_limit(share: Array, rows: Array, alpha: float) -> Array:
    """The Clopper-Pearson lower limit: the alpha quantile of Beta(hits, rows - hits + 1)."""
    hits = share * rows
    first, second = np.maximum(hits, 1e-9), rows - hits + 1
    large, found = np.minimum(first, second) > MANY_HITS, np.empty(hits.shape)
    found[large] = _expanded_quantile(first[large], second[large], alpha)
    pairs = (first + 1j * second)[~large]  # small groups often have the same counts
    distinct, position = np.unique(pairs, return_inverse=True, equal_nan=False)
    found[~large] = betaincinv(distinct.real, distinct.imag, alpha)[position]
    return np.where(hits > 1e-9, found, 0.0)


def _expanded_quantile(a: Array, b: Array, alpha: float) -> Array:
    """The alpha quantile of Beta(a, b), by the Cornish-Fisher expansion in four moments."""
    n, z = a + b, ndtri(alpha)
    skew = 2 * (b - a) * np.sqrt((n + 1) / (a * b)) / (n + 2)
    kurtosis = (1.5 * skew**2 * (n + 2) - 6) / (n + 3)
    z += skew * (z**2 - 1) / 6 + kurtosis * (z**3 - 3 * z) / 24 - skew**2 * (2 * z**3 - 5 * z) / 36
    return (a + z * np.sqrt(a * b / (n + 1))) / n


def from_influence(values: Array, influence: Array, sums: Array, squares: Squares) -> Estimate:
    """For a metric of unknown range: the variance is sum_k squares[k] * influence[k]^2.

    `influence`, and the `sums` of the weights and of their `squares`, are outcomes x rates.
    """
    typical = divide(squares.sums.sum(axis=0), squares.counted(sums).sum(axis=0)) ** 2
    variance = (squares.sums * influence**2).sum(axis=0) * squares.shrinkage(influence, sums)
    return NormalEstimate(values, variance, typical * (influence**2).sum(axis=0))


def estimate_from_counts(metric: Metric, weights: Array, squares: Squares) -> Estimate:
    """For a ratio of counts, from the sums of the weights and of their squares, outcomes x rates."""
    top, bottom = np.array(metric.numerator), np.array(metric.denominator)
    denominator = bottom @ weights
    values = divide(top @ weights, denominator, np.nan)
    influence = divide(top[:, None] - bottom[:, None] * values, denominator, np.nan)
    estimate = from_influence(values, influence, weights, squares)
    lower, upper = span(metric)
    if not np.isfinite(upper - lower):
        return estimate
    inverse_n = divide(divide(bottom**2 @ squares.sums, denominator), denominator)
    inverse_n *= squares.shrinkage(influence, weights)
    return BoundedEstimate(values, estimate.variance, inverse_n, lower, upper)
