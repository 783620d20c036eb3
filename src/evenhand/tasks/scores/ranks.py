"""Where scores lie among those of the validation rows, by a histogram that workers can add up."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from evenhand.solvers.data import RowMap
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

SLOTS, SPAN = 4096, 8
"""The histogram has this many slots, over so many standard deviations on each side of the mean."""

NORMAL = np.linspace(-3.15, 3.15, 64)
"""The normal scores of the ranks at the middle of each bin."""
_EDGES = ndtr((NORMAL[1:] + NORMAL[:-1]) / 2)

WIDTH = 0.7
"""The window around a cutoff is exp(-distance / WIDTH), in normal scores. Its peak lets neighbouring
cutoffs be steered apart, and its long tails reach a group that lies far below the cutoff."""
FARTHEST = 2.5
"""A window lies no further out than this, so that it holds some rows."""
MIN_DENSITY, MAX_DENSITY = 0.1, 4.0
"""Per standard deviation. A large step would bring more rows to a cutoff, or spread tied ones."""


def _kernel(centres: Array) -> Array:
    return np.exp(-np.abs(NORMAL[:, None] - centres) / WIDTH)


_NEIGHBOURS = _kernel(NORMAL)


@dataclass(frozen=True)
class CutoffWindows:
    """The rows that a rule looks at, around each of its cutoffs.

    `kernel` is bins x cutoffs, and 1 at the cutoff. `density` is the share of the rows that cross
    each cutoff when the scores move by 1, and `mass` is the mean of the kernel over the rows.
    """

    kernel: Array
    density: Array
    mass: Array


class Ranks:
    """The distribution of some weighted scores, over all workers."""

    def __init__(self, scores: Array, weights: Array, rows: RowMap, slots: int = SLOTS) -> None:
        self._scores, self._weights, self._rows, self._count = scores, weights, rows, slots
        mean, std = rows.moments(scores)
        self.std = max(std, 1e-9 * abs(mean), 1e-12)
        self._edges = mean + SPAN * self.std * np.linspace(-1, 1, slots + 1)
        self._slots = self._slots_of(scores)
        self._mass = rows.allreduce(np.bincount(self._slots, weights, slots))
        self._below = np.r_[0, np.cumsum(self._mass)] / self._mass.sum()

    def _slots_of(self, scores: Array) -> Array:
        position = (scores - self._edges[0]) * (self._count / (2 * SPAN * self.std))
        return np.clip(position, 0, self._count - 1, out=position).astype(np.intp)

    @cached_property
    def _bin_of_slot(self) -> Array:
        return np.searchsorted(_EDGES, (self._below[1:] + self._below[:-1]) / 2)

    def bins(self, scores: Array) -> Array:
        """For any scores, the bin of `NORMAL` that their rank among these falls in."""
        return self._bin_of_slot[self._slots if scores is self._scores else self._slots_of(scores)]

    @cached_property
    def weights(self) -> Array:
        """The weight of each bin."""
        return np.bincount(self._bin_of_slot, self._mass, len(NORMAL))

    def totals(self, per_row: Array) -> Array:
        """For each bin, the weighted total over its rows."""
        own = np.bincount(self.bins(self._scores), self._weights * per_row, len(NORMAL))
        return self._rows.allreduce(own)

    def quantiles(self, normal: Array) -> Array:
        """The scores whose ranks have these normal scores."""
        return np.interp(ndtr(normal), self._below, self._edges)

    def cutoffs(self, shares: Array) -> Array:
        """The lowest edges of slots above which lies no more than each share of the weight."""
        return self._edges[np.searchsorted(self._below, 1 - shares - 1e-12)]

    def windows(self, cutoffs: Array) -> CutoffWindows:
        centres = ndtri(np.interp(cutoffs, self._edges, self._below).clip(0, 1))
        centres = centres.clip(-FARTHEST, FARTHEST)
        ends = np.array([centres - WIDTH, centres + WIDTH])
        share, stretch = np.diff([ndtr(ends), self.quantiles(ends) / self.std], axis=1)[:, 0]
        density = divide(share, stretch, MAX_DENSITY).clip(MIN_DENSITY, MAX_DENSITY) / self.std
        kernel = _kernel(centres)
        return CutoffWindows(
            kernel, density, np.fmax(self.weights @ kernel / self.weights.sum(), 1e-3)
        )

    def everywhere(self, density: float) -> CutoffWindows:
        """The window of a rule that looks at all rows alike."""
        return CutoffWindows(np.ones((len(NORMAL), 1)), np.array([density]), np.ones(1))


def local_means(values: Array, weights: Array, bins: Array, rows: RowMap) -> Array:
    """For each row, the weighted mean of the values over the window around its own bin."""
    sums = [np.bincount(bins, part, len(NORMAL)) for part in (weights * values, weights)]
    total, weight = rows.allreduce(np.array(sums)) @ _NEIGHBOURS
    return divide(total, weight)[bins]
