"""What rules read of a model's scores: their ranks, the decisions and the predictions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from evenhand.models.calibration import Calibration, OperatingPoint, ThresholdSettings
from evenhand.models.learners.losses import Loss
from evenhand.rules.rates.cutoffs import Top, shares_of
from evenhand.solvers.data import ConstrainedData
from evenhand.tasks.scores.ranks import Ranks
from evenhand.utils.checks import Array

KNOTS = np.linspace(-1.8, 1.8, 7)
"""The ranks, as normal scores, at which a calibration may bend."""
SURE = 1e-12


@dataclass(frozen=True)
class Scored:
    """A model's scores of the learner's rows of `data`. Everything else is computed on demand.

    `offset` is what turns the scores into the learner's own log-odds.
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
        thresholding, threshold = self.thresholding, self.thresholding.threshold
        if threshold is None:
            at_cut = expit(self.calibration.logit(np.array([self.cut])))[0]
            threshold = float(np.clip(at_cut, 0, 1 - SURE))
        return OperatingPoint(
            self.cut, threshold, self.calibration, thresholding.calibrate, thresholding.top
        )
