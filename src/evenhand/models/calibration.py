"""From a classifier's scores to its probabilities and its decisions."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from scipy.special import expit

from evenhand.utils.checks import Array

MIN_SLOPE = 0.01
"""Keeps a calibration strictly increasing, so that it ties no scores and has an inverse."""
BENDING, PRIOR = 8.0, 0.5
"""Penalties, in units of log-likelihood: neighbouring slopes differ by about 0.35 a priori, and a
slope is about 1 unless the rows say otherwise."""
NEWTON_STEPS = 25  # a limit only: the fit ends as soon as it converges
ROUNDING = 5e-7
"""How far, relatively, two computations of one score in single precision may lie apart."""


@dataclass(frozen=True)
class Calibration:
    """A strictly increasing broken line from scores to log-odds, continued straight past its ends."""

    knots: Array
    logits: Array

    @classmethod
    def shift(cls, amount: float) -> "Calibration":
        """The map that only adds an amount."""
        return cls(np.array([0.0, 1.0]), np.array([amount, amount + 1.0]))

    @classmethod
    def fit(cls, scores: Array, weights: Array, positives: Array, knots: Array) -> "Calibration":
        """The map with these knots that has the most penalised likelihood.

        Each entry of the first three arrays is a bin of rows: its mean score, its weight, and the
        weight of its positives. The log-odds are X @ b, where X has a constant and a ramp for each
        segment, so that b has the slopes. With two knots this is Platt scaling. Each Newton step
        is a least-squares problem under the bounds slope >= `MIN_SLOPE`.
        """
        knots = np.unique(np.round(knots, 6))
        knots = knots if len(knots) > 1 else knots + np.array([-1.0, 1.0])
        design, count = _ramps(scores, knots), len(knots) - 1
        bends = np.diff(np.eye(count), axis=0)
        penalty = np.pad(BENDING * bends.T @ bends + PRIOR / count * np.eye(count), (1, 0))
        usual, least = np.ones(count + 1), np.r_[-1e3, np.full(count, MIN_SLOPE)]
        # Half a row of each class, spread over the bins, keeps the log-odds finite.
        extra = weights / weights.sum()
        weights, positives = weights + extra, positives + extra / 2
        found = np.r_[0.0, least[1:]]
        for _ in range(NEWTON_STEPS):
            proba = expit(design @ found)
            slope = design.T @ (weights * proba - positives) + penalty @ (found - usual)
            curvature = (design.T * (weights * proba * (1 - proba) + 1e-9)) @ design + penalty
            root = cholesky(curvature)
            target = root @ (found - least) - solve_triangular(root, slope, trans="T")
            step = least + nnls(root, target)[0] - found
            change = np.abs(design @ step).max()
            found += step / max(change / 3, 1)
            if change < 1e-4:
                break
        return cls(knots, _ramps(knots, knots) @ found)

    def logit(self, scores: Array) -> Array:
        return _along(scores, self.knots, self.logits)

    def score(self, logit: float) -> float:
        """The score that has these log-odds."""
        return float(_along(np.array([logit]), self.logits, self.knots)[0])


def _ramps(scores: Array, knots: Array) -> Array:
    """Scores x knots: a constant, then how far each score reaches into each segment."""
    low, high = np.r_[-np.inf, knots[1:-1]], np.r_[knots[1:-1], np.inf]
    return np.c_[np.ones(len(scores)), np.clip(scores[:, None], low, high) - knots[:-1]]


def _along(at: Array, x: Array, y: Array) -> Array:
    slopes = np.diff(y) / np.diff(x)
    outside = slopes[0] * np.minimum(at - x[0], 0) + slopes[-1] * np.maximum(at - x[-1], 0)
    return np.interp(at, x, y) + outside


@dataclass(frozen=True)
class ThresholdSettings:
    """What the user asks of a classifier's operating point and of its probabilities."""

    top: float | None = None
    threshold: float | None = None
    calibrate: bool = False
    straight: bool = False
    """Whether the calibration is Platt's, which a linear model takes into its coefficients."""

    @property
    def moves_the_cut(self) -> bool:
        return self.top is not None or self.threshold is not None

    @property
    def active(self) -> bool:
        return self.moves_the_cut or self.calibrate

    @property
    def follows_ranks(self) -> bool:
        """Whether an increasing map of the scores would leave the decisions as they are."""
        return self.top is not None or (self.threshold is not None and self.calibrate)


@dataclass(frozen=True)
class OperatingPoint:
    """Where a model selects: above the score `cut`, which has the probability `threshold`.

    `top` is the share of the validation rows that the cut was set to select, if it was set so.
    """

    cut: float
    threshold: float
    calibration: Calibration
    calibrated: bool
    top: float | None = None


def for_mean_of_folds(
    point: OperatingPoint, scores: Array, fold_scores: Array
) -> tuple[OperatingPoint, Array]:
    """An operating point and its out-of-fold `scores`, moved to the scale of the folds' mean.

    The mean of the folds' models has less noise than each of them, and so fewer scores beyond a far
    cut. `fold_scores` is folds x rows, for rows that no fold has seen. The new cut c' selects as many
    of those rows by the mean as the old cut c does by single folds. A score s becomes
    c' + (s - c) sd(mean) / sd(single), which changes no decision and no calibrated probability.
    """
    mean, share = fold_scores.mean(axis=0), np.mean(fold_scores > point.cut)
    low = np.quantile(mean, 1 - share, method="lower")
    if not 0 < share < 1 or low == mean.max():
        return point, scores
    cut, factor = float(low + mean[mean > low].min()) / 2, mean.std() / fold_scores.std()
    line, threshold = point.calibration, point.threshold
    if point.calibrated:
        line = replace(line, knots=cut + factor * (line.knots - point.cut))
    else:
        threshold = float(expit(line.logit(np.array([cut]))[0]))
    moved = replace(point, cut=cut, threshold=threshold, calibration=line)
    return moved, cut + factor * (scores - point.cut)


def clearance(scores: Array, cut: float) -> float:
    """How far to raise a cut so that it lies between scores, from which it has been subtracted.

    A cut that selects a share of the rows is itself a score, which many rows may have. Another batch
    size or another runtime rounds that score differently, and would select them all.
    """
    rounding = ROUNDING * (abs(cut) + np.abs(scores + cut).mean())
    tied = scores[scores <= rounding].max(initial=0)
    gap = scores[scores > rounding].min(initial=np.inf) - tied
    return float(tied + min(gap / 2, 20 * rounding)) if gap > 2 * rounding else 0.0


def probabilities(scores: Array, point: OperatingPoint | None) -> Array:
    """The probabilities of scores from which the point's `cut` has been subtracted.

    Rounding never puts one on the other side of the threshold than its decision.
    """
    proba = expit(scores if point is None else point.calibration.logit(scores + point.cut))
    threshold = 0.5 if point is None else point.threshold
    above = np.nextafter(threshold, 1)
    return np.where(scores > 0, np.maximum(proba, above), np.minimum(proba, threshold))
