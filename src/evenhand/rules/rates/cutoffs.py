"""The cutoffs that select given shares of the rows, highest scores first."""

from math import ceil, floor

import numpy as np

from evenhand.data.weights import RowWeights
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

Top = float | tuple[float, float]
"""One share of the rows, or the two ends of a range of shares."""

ROUNDING = 1e-9
"""The allowance for floating-point error in a share: 0.29 * 100 is just under 29."""
SLACK = 0.01
"""A cutoff may select this much less than the share asked for. It is the step of a range of shares."""


def shares_of(top: Top) -> Array:
    """The rising shares that `top` stands for: both ends, and every whole percent between."""
    low, high = top if isinstance(top, tuple) else (top, top)
    percents = np.arange(floor(100 * low + ROUNDING) + 1, ceil(100 * high - ROUNDING))
    return np.unique(np.r_[low, percents / 100, high])


def cutoffs_at(shares: Array, scores: Array, weights: Array | None = None) -> Array:
    """For each share, the highest score that is not selected, or minus infinity if all rows are.

    The rows above a cutoff are as many as can be taken without passing the share of the weight, and
    without splitting tied scores.
    """
    if weights is None or not np.ptp(weights):
        falling = np.sort(scores)[::-1]
        taken = np.floor(shares * len(scores) + ROUNDING).astype(np.intp)
    else:
        order = np.argsort(scores)[::-1]
        falling, total = scores[order], np.cumsum(weights[order])
        taken = np.searchsorted(total, shares * total[-1] * (1 + ROUNDING**1.5), "right")
    return np.where(taken < len(scores), falling[np.minimum(taken, len(scores) - 1)], -np.inf)


def slack_at(shares: Array | float) -> Array:
    """min(`SLACK`, a tenth of the share of the rarer decision)."""
    return np.minimum(SLACK, np.minimum(shares, 1 - shares) / 10)


def chance_of_ties(short: Array, tied: Array, rows: Array, slack: Array | float) -> Array:
    """The chance with which each row on a cutoff is selected, when ties are broken at random.

    The rows above the cutoff are `short` of the share, and the `rows` on it hold the share `tied`. A
    shortfall that is within the `slack`, or less than one of those rows, splits no tie.
    """
    split = (short > slack + ROUNDING) & (short * rows >= tied * (1 - ROUNDING))
    return np.minimum(divide(short, tied), 1 - ROUNDING) * split


def selection_at(share: float, scores: Array, row_weights: RowWeights, slack: float) -> Array:
    """Each row's chance of being in the top share, which is 0 or 1 unless the share splits a tie."""
    weights = row_weights.weights
    cutoff = cutoffs_at(np.array([share]), scores, weights)[0]
    above, on = scores > cutoff, scores == cutoff
    reached, tied = (np.average(rows, weights=weights, keepdims=True) for rows in (above, on))
    chance = chance_of_ties(share - reached, tied, row_weights.row_counts[on].sum(), slack)
    return above + chance * on if chance.any() else above
