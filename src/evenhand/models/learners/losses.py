"""The losses that learners minimise, with their gradients and their links from scores to predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from evenhand.models.base import Model
from evenhand.models.calibration import Calibration
from evenhand.utils.checks import Array

Mean = Callable[[Array], float]
"""The weighted mean of a value of each row, over all workers."""

PIECE = 1 << 16
"""The rows that `log_loss` takes at a time, so that its arrays stay in the processor's cache."""
CERTAIN = 10.0
"""Log-odds past which a row has no curvature left to speak of."""
LOG_LINK = ("poisson", "gamma", "tweedie")
"""The objectives whose prediction is the exponential of the score."""
BY_QUANTILES = ("absolute", "quantile")
"""The objectives under which a booster sets each leaf to a quantile of its rows' residuals."""


class Loss(ABC):
    """A loss of a target and a score. Every array has an entry per row."""

    logarithmic = False
    """Whether the score is the log of the prediction."""

    @abstractmethod
    def mean(self, scores: Array) -> Array:
        """The prediction that each score stands for. It rises with the score."""

    @abstractmethod
    def mean_slope(self, scores: Array) -> Array:
        """The derivative of `mean`."""

    @abstractmethod
    def link(self, mean: float) -> float:
        """The score that stands for a prediction."""

    @abstractmethod
    def losses(self, targets: Array, scores: Array) -> Array:
        """The loss of each row, which is never negative."""

    @abstractmethod
    def derivatives(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        """The gradients and hessians in the scores, as new arrays."""

    def objective(
        self, targets: Array, scores: Array, weights: Array, displacements: Array | None
    ) -> tuple[Array, Array]:
        """A booster's `Objective`, whose Newton step ends lower by the `displacements`."""
        gradient, hessian = self.derivatives(targets, scores.astype(np.float32))
        if displacements is not None:
            gradient += self.expected(scores, hessian) * displacements
        return gradient * weights, hessian * weights

    @abstractmethod
    def curvature(self, scores: Array) -> Array:
        """The expected hessian at scores that are right."""

    def expected(self, scores: Array, hessians: Array) -> Array | float:
        """The `hessians` of `derivatives`, averaged over the label. They weigh the displacements."""
        return hessians

    def at(self, targets: Array, scores: Array, mean: Mean) -> "Loss":
        """The same loss, with any scale that its curvature needs measured on these residuals."""
        return self

    def constant(self, targets: Array, mean: Mean) -> float:
        """The one score from which a booster starts."""
        return self.link(mean(targets))

    def of_predictions(self) -> "Loss":
        """The loss with the same link by which one model's predictions are kept near another's."""
        return self

    def predicting(self, model: Model) -> Model:
        """For a regressor, the model whose scores are the `mean` of this one's."""
        return model

    def check(self, targets: Array, argument: str) -> None:  # noqa: B027
        """Refuse labels at which the loss is not defined."""

    def tempering(self, scores: Array) -> Calibration | None:
        """A map that brings a learner's scores within a correction's reach, if they need one."""
        return None


class LogLoss(Loss):
    """log(1 + e^s) - y s, for a target y from 0 to 1 and log-odds s."""

    def mean(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):  # several times faster than scipy's expit
            return 1 / (1 + np.exp(-scores))

    def mean_slope(self, scores: Array) -> Array:
        proba = self.mean(scores)
        return proba * (1 - proba)

    curvature = mean_slope

    def link(self, mean: float) -> float:
        return float(logit(np.clip(mean, 1e-6, 1 - 1e-6)))

    def losses(self, targets: Array, scores: Array) -> Array:
        return np.log1p(np.exp(-np.abs(scores))) + np.maximum(scores, 0) - targets * scores

    def derivatives(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        proba = self.mean(scores)
        return proba - targets, proba * (1 - proba) + 1e-16

    def tempering(self, scores: Array) -> Calibration | None:
        """Probabilities of 0 and 1 come to lie just beyond the others."""
        unsure = scores[np.abs(scores) < CERTAIN]
        if len(unsure) == len(scores):
            return None
        low, high = unsure.min(initial=-1.0), unsure.max(initial=1.0)
        knots, beyond = np.array([low, low, high, high]), np.array([-1, 0, 0, 1])
        return Calibration(knots + CERTAIN * beyond, knots + beyond)


class StockObjective(NamedTuple):
    """A regressor's objective, and its parameter if it has one.

    The names are "squared", "absolute", "poisson" and "gamma"; "huber" (LightGBM's) and
    "pseudo_huber" (XGBoost's), with the residual at which they turn linear; "quantile", with its
    level; and "tweedie", with its variance power.
    """

    name: str
    parameter: float | None = None


def log_loss(signed: Array, scores: Array) -> tuple[Array, Array]:
    """Gradient and hessian of the log loss with label [signed < 0] and weight |signed|.

    With p = expit(score), they are |signed| p + min(signed, 0) and |signed| p (1 - p).
    """
    gradient, hessian = np.empty((2, len(scores)), np.float32)  # the boosters keep no more
    for start in range(0, len(scores), PIECE):
        rows = slice(start, start + PIECE)
        _log_loss(signed[rows].astype(np.float32), scores[rows], gradient[rows], hessian[rows])
    return gradient, hessian


def _log_loss(signed: Array, scores: Array, gradient: Array, hessian: Array) -> None:
    proba = np.negative(scores, out=hessian, casting="same_kind")
    with np.errstate(over="ignore"):
        np.exp(proba, out=proba)
    proba += 1
    np.reciprocal(proba, out=proba)
    np.abs(signed, out=gradient)
    gradient *= proba
    np.subtract(1, proba, out=hessian)
    hessian *= gradient
    hessian += 1e-16
    gradient += np.minimum(signed, 0, out=signed)


def softmax(scores: Array, dtype: type = np.float64) -> Array:
    """Rows x classes. The result is stored class by class, in which order it is fastest."""
    proba: Array = np.array(scores, dtype, order="F")
    proba -= proba.max(axis=1, keepdims=True)
    np.exp(proba, out=proba)
    proba /= proba.sum(axis=1, keepdims=True)
    return proba


def rewards_of(signed: Array) -> Array:
    """Rows x classes: how far each class's loss in `signed` lies below the row's highest loss."""
    return signed.max(axis=1, keepdims=True) - signed


def cross_entropy(rewards: Array, totals: Array, scores: Array) -> tuple[Array, Array]:
    """Gradient and diagonal hessian of -sum_c rewards_c log p_c, given each row's total reward.

    They are totals p - rewards and totals p (1 - p).
    """
    proba = softmax(scores, np.float32)
    gradient = totals * proba
    hessian = np.subtract(1, proba, out=proba)
    hessian *= gradient
    hessian += 1e-16
    gradient -= rewards
    return gradient, hessian
