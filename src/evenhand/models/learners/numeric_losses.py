"""The losses of regressors. In the formulas y is the target, s the score, and r = s - y."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import xlogy
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, VotingRegressor
from sklearn.linear_model import (
    GammaRegressor,
    PoissonRegressor,
    QuantileRegressor,
    TweedieRegressor,
)

from evenhand.models.base import MappedModel, Model
from evenhand.models.calibration import Calibration
from evenhand.models.composite import ExponentialModel
from evenhand.models.learners.boosters import objective_of
from evenhand.models.learners.losses import BY_QUANTILES, LOG_LINK, Loss, Mean, StockObjective
from evenhand.models.learners.pipelines import final_estimator, innermost, members_of
from evenhand.utils.checks import Array

POWERS = {"poisson": 1.0, "gamma": 2.0}
SQUARED = StockObjective("squared")
FAR = 30.0
"""No log of a prediction goes further than this, so that a wild step cannot overflow."""


@dataclass(frozen=True)
class Squared(Loss):
    """r^2 / 2, where the prediction is centre + scale * s, and r is in units of the scale."""

    centre: float = 0.0
    scale: float = 1.0
    limits: tuple[float, float] | None = None
    """The least and the greatest prediction, if any."""

    def mean(self, scores: Array) -> Array:
        predictions = self.centre + self.scale * scores
        return predictions if self.limits is None else np.clip(predictions, *self.limits)

    def mean_slope(self, scores: Array) -> Array:
        return np.full(len(scores), self.scale)

    def link(self, mean: float) -> float:
        return (mean - self.centre) / self.scale

    def _residuals(self, targets: Array, scores: Array) -> Array:
        return scores - (targets - self.centre) / self.scale

    def losses(self, targets: Array, scores: Array) -> Array:
        return self._residuals(targets, scores) ** 2 / 2

    def derivatives(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        return self._residuals(targets, scores), np.ones_like(scores)

    def curvature(self, scores: Array) -> Array:
        return np.ones(len(scores))

    def predicting(self, model: Model) -> Model:
        ends = np.array([0.0, 1.0])
        plain = (self.centre, self.scale) == (0, 1)
        return model if plain else MappedModel(model, Calibration(ends, self.mean(ends)))

    def of_predictions(self) -> Loss:
        return Squared(self.centre, self.scale, self.limits)


@dataclass(frozen=True)
class Huber(Squared):
    """Squared up to |r| = `turn`, and linear beyond. The hessian is LightGBM's, which is 1."""

    turn: float = 1.0

    def losses(self, targets: Array, scores: Array) -> Array:
        size = np.abs(scores - targets)
        inner = np.minimum(size, self.turn)
        return inner * (size - inner / 2)

    def derivatives(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        return np.clip(scores - targets, -self.turn, self.turn), np.ones_like(scores)


@dataclass(frozen=True)
class PseudoHuber(Squared):
    """turn^2 (sqrt(1 + (r / turn)^2) - 1)."""

    turn: float = 1.0

    def losses(self, targets: Array, scores: Array) -> Array:
        return self.turn * (np.hypot(self.turn, scores - targets) - self.turn)

    def derivatives(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        share = self.turn / np.hypot(self.turn, scores - targets)
        return (scores - targets) * share, share**3


@dataclass(frozen=True)
class Pinball(Squared):
    """max(-level r, (1 - level) r), whose minimum is the quantile at that level.

    A displacement moves the targets, and the boosters' own objectives fit the quantile of those. The
    loss has no hessian. Its expected `curvature` is the `density` of the residuals at 0, which is
    estimated as 2 level (1 - level) mean(1 / max(|r|, c)), with c = mean(sqrt |r|)^2.
    """

    level: float = 0.5
    density: float = 1.0

    def at(self, targets: Array, scores: Array, mean: Mean) -> Loss:
        size = np.abs(scores - targets)
        nearness = mean(1 / np.maximum(size, max(mean(np.sqrt(size)) ** 2, 1e-12)))
        return replace(self, density=2 * self.level * (1 - self.level) * nearness)

    def constant(self, targets: Array, mean: Mean) -> float:
        """By bisection between Cantelli's bounds on the quantile."""
        centre = mean(targets)
        reach = np.sqrt(mean((targets - centre) ** 2) / min(self.level, 1 - self.level))
        low, high = centre - reach, centre + reach
        for _ in range(30):  # which leaves a billionth of the range
            middle = (low + high) / 2
            low, high = (low, middle) if mean(targets <= middle) >= self.level else (middle, high)
        return float(high)

    def losses(self, targets: Array, scores: Array) -> Array:
        residuals = scores - targets
        return np.maximum(-self.level * residuals, (1 - self.level) * residuals)

    def objective(
        self, targets: Array, scores: Array, weights: Array, displacements: Array | None
    ) -> tuple[Array, Array]:
        moved = targets if displacements is None else targets - displacements
        return scores.astype(np.float64) - moved, weights

    def curvature(self, scores: Array) -> Array:
        return np.full(len(scores), self.density)


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the deviance of a mean m = e^s whose variance grows as m^power: 1 is Poisson, 2 gamma.

    The gradient is m^(1 - power) (m - y). See Jorgensen, "The Theory of Dispersion Models" (1997).
    """

    power: float

    logarithmic = True

    def mean(self, scores: Array) -> Array:
        return np.exp(np.clip(scores, -FAR, FAR))

    mean_slope = mean

    def link(self, mean: float) -> float:
        return float(np.log(mean))

    def losses(self, targets: Array, scores: Array) -> Array:
        mean, rest = self.mean(scores), 2 - self.power
        if self.power == 1:
            return xlogy(targets, targets / mean) - targets + mean
        if self.power == 2:
            return np.log(mean / targets) + targets / mean - 1
        crossed = (targets**rest / rest - targets * mean ** (rest - 1)) / (rest - 1)
        return crossed + mean**rest / rest

    def derivatives(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        expected, rest = self.curvature(scores), 2 - self.power
        observed = targets * expected / self.mean(scores)
        return expected - observed, rest * expected + (1 - rest) * observed

    def curvature(self, scores: Array) -> Array:
        return np.exp((2 - self.power) * np.clip(scores, -FAR, FAR))

    def expected(self, scores: Array, hessians: Array) -> Array:
        return hessians if self.power == 1 else self.curvature(scores)

    def predicting(self, model: Model) -> Model:
        return ExponentialModel(model)

    def check(self, targets: Array, argument: str) -> None:
        name = {power: name for name, power in POWERS.items()}.get(self.power, "tweedie")
        strict = self.power >= 2
        if (outside := targets <= 0 if strict else targets < 0).any():
            other = "tweedie" if targets.min() == 0 else "squared"
            raise ValueError(
                f"The learner's {name} loss needs labels {'above 0' if strict else 'of at least 0'}, "
                f"and {argument} holds {targets[outside][0]:g}. Drop "
                f"such rows, or give the learner a {other} loss."
            )


def loss_of(estimator: Any) -> Loss:
    """The loss of a booster. Another learner's counts as squared, but for a log link or a quantile."""
    name, parameter = _objective(final_estimator(estimator))
    if name in LOG_LINK:
        return Tweedie(parameter or POWERS[name])
    if name in BY_QUANTILES:
        return Pinball(level=parameter or 0.5)
    if name in ("huber", "pseudo_huber"):
        return (Huber if name == "huber" else PseudoHuber)(turn=parameter or 1.0)
    return Squared()


def _objective(estimator: Any) -> StockObjective:
    learner = innermost(estimator)
    if own := objective_of(learner):
        return own
    params = learner.get_params(deep=False) if hasattr(learner, "get_params") else {}
    loss = params.get("loss", params.get("criterion"))
    if isinstance(learner, PoissonRegressor | GammaRegressor):
        loss = "poisson" if isinstance(learner, PoissonRegressor) else "gamma"
    if isinstance(learner, TweedieRegressor):
        logs = learner.link == "log" or (learner.link == "auto" and learner.power > 0)
        return StockObjective("tweedie", float(np.clip(learner.power, 1, 2))) if logs else SQUARED
    if isinstance(learner, TransformedTargetRegressor):
        return StockObjective("poisson") if _takes_logs(learner) else SQUARED
    if loss in ("poisson", "gamma"):
        return StockObjective(loss)
    if loss == "quantile" or isinstance(learner, QuantileRegressor):
        return StockObjective("quantile", params.get("quantile", params.get("alpha")))
    is_ours = hasattr(learner, "fitted_")
    if is_ours or isinstance(learner, BaggingRegressor | AdaBoostRegressor | VotingRegressor):
        found = [_objective(final_estimator(member)) for member in members_of(learner)]
        if found and all(one.name in LOG_LINK for one in found):
            return found[0]
    return SQUARED


def _takes_logs(learner: TransformedTargetRegressor) -> bool:
    """Whether the target's transformation sends 0 to minus infinity, as any logarithm does."""
    function = learner.func or getattr(learner.transformer, "func", None)
    with np.errstate(all="ignore"):
        return function is not None and bool(np.isneginf(function(np.zeros((1, 1)))).all())
