"""What rules read of a model's scores: their ranks, the decisions and the predictions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from evenhand.models.calibration import Calibration, OperatingPoint, ThresholdSettings
from evenhand.models.learners.losses import Loss
from evenhand.rules.rates.cutoffs import Top, shares_of
from evenhand.solvers.data import ConstrainedData, RowMap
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
"""Limits per standard deviation, as a large step would bring rows to a cutoff or spread ties."""
KNOTS = np.linspace(-1.8, 1.8, 7)
"""The ranks, as normal scores, at which a calibration may bend. They are few, so that it stays smooth."""
SURE = 1e-12
"""Keeps a threshold below 1, and an empty bin from dividing by 0."""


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
    """The distribution of some weighted scores, as a histogram that workers can add up."""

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


@dataclass(frozen=True)
class Scored:
    """A model's scores of the learner's rows of `data`. Everything else is computed on demand.

    The scores plus `offset` are the learner's own log-odds.
    """

    data: ConstrainedData
    scores: Array
    loss: Loss
    thresholding: ThresholdSettings
    offset: float = 0.0

    @cached_property
    def ranks(self) -> Ranks:
        return Ranks(self.scores, self.data.weights, self.data.rows)

    @cached_property
    def bin_scores(self) -> Array:
        """The mean score in each of the bins of `ranks`, or 0 in an empty one."""
        return self.ranks.totals(self.scores) / np.maximum(self.ranks.weights, SURE)

    @cached_property
    def calibration(self) -> Calibration:
        if not self.thresholding.calibrate:
            return Calibration.shift(self.offset)
        ranks, used = self.ranks, self.ranks.weights > 0
        scores, positives = self.bin_scores[used], ranks.totals(self.data.labels)[used]
        knots = np.r_[scores[0], ranks.quantiles(KNOTS).clip(scores[0], scores[-1]), scores[-1]]
        knots = knots[[0, -1]] if self.thresholding.straight else knots
        return Calibration.fit(scores, ranks.weights[used], positives, knots)

    @cached_property
    def linked(self) -> Array:
        """The scores as the loss reads them, once they are calibrated."""
        if self.thresholding.calibrate:
            return self.calibration.logit(self.scores)
        return self.scores + self.offset

    @cached_property
    def predictions(self) -> Array:
        return self.loss.mean(self.linked)

    @cached_property
    def cut(self) -> float:
        """The score above which the model selects."""
        top, threshold = self.thresholding.top, self.thresholding.threshold
        if top is not None:
            return self.data.rows.cut(top, self.scores)
        return 0.0 if threshold is None else self.calibration.score(logit(threshold))

    def cutoffs(self, top: Top | None) -> Array:
        """The cutoffs of a rule with this `top`."""
        if top is None:
            return np.array([self.cut])
        return self.data.rows.cutoffs(shares_of(top), self.scores)

    @property
    def operating_point(self) -> OperatingPoint:
        settings, threshold = self.thresholding, self.thresholding.threshold
        if threshold is None:
            at_cut = expit(self.calibration.logit(np.array([self.cut])))[0]
            threshold = float(np.clip(at_cut, 0, 1 - SURE))
        return OperatingPoint(
            self.cut, threshold, self.calibration, settings.calibrate, settings.top
        )
