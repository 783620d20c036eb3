"""Rates with their sampling error."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, ndtri

from evenhand.constraints.rates import divide
from evenhand.inputs.checks import Array
from evenhand.rules.metrics import Metric, span


@dataclass(frozen=True)
class Estimate:
    """Observed rates and their variance by the delta method.

    For a metric that lies between `least` and `most`, `grain` is one over Kish's effective number
    of rows. For any other it is the variance that one more row of each outcome would add.
    """

    values: Array
    variance: Array
    grain: Array
    least: float = -np.inf
    most: float = np.inf

    def widths(self, alpha: float) -> tuple[Array, Array]:
        """How far below and how far above the true rate may lie, each with error at most `alpha`.

        Bounded metrics get Clopper-Pearson limits at the effective number of rows: the smaller of
        Kish's and the one that the variance implies. Others get normal limits, with z^2 / 2 rows
        of each outcome added so that a group whose rows all agree is not taken as certain.
        """
        extent = self.most - self.least
        if not np.isfinite(extent):
            z = -ndtri(alpha)
            width = z * np.sqrt(self.variance + z * z / 2 * self.grain)
            return width, width
        share = np.clip((self.values - self.least) / (extent or 1), 0, 1)
        spread = share * (1 - share) * extent**2
        rows = divide(1.0, np.maximum(self.grain, divide(self.variance, spread)) * 1e9) * 1e9
        below, above = (part - _lower_limit(part, rows, alpha) for part in (share, 1 - share))
        return extent * below, extent * above


def _lower_limit(share: Array, rows: Array, alpha: float) -> Array:
    hits = share * rows
    return np.where(hits > 1e-9, betaincinv(np.maximum(hits, 1e-9), rows - hits + 1, alpha), 0.0)


def from_influence(values: Array, influence: Array, weights: Array, squares: Array) -> Estimate:
    """For a metric of unknown range. The other arguments are outcomes x groups."""
    typical = divide(squares.sum(axis=0), weights.sum(axis=0)) ** 2
    return Estimate(
        values, (squares * influence**2).sum(axis=0), typical * (influence**2).sum(axis=0)
    )


def from_counts(metric: Metric, weights: Array, squares: Array) -> Estimate:
    """From outcomes x groups of the sums of weights and of squared weights."""
    top, bottom = np.array(metric.numerator), np.array(metric.denominator)
    denominator = bottom @ weights
    values = divide(top @ weights, denominator, np.nan)
    influence = divide(top[:, None] - bottom[:, None] * values, denominator, np.nan)
    estimate = from_influence(values, influence, weights, squares)
    least, most = span(metric)
    if not np.isfinite(most - least):
        return estimate
    grain = divide(divide(bottom**2 @ squares, denominator), denominator)
    return Estimate(values, estimate.variance, grain, least, most)
