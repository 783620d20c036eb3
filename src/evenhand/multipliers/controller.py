"""Moving multipliers while a learner trains, with no step size to tune."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache

import numpy as np

from evenhand.multipliers.models import Multipliers, Table
from evenhand.rules.constraints.system import Constraints, Linearizations
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot, inverse

INTEGRAL, PROPORTIONAL = 0.6, 3.0
"""Shares of a Newton step, for a learner with the `USUAL_LEARNING_RATE`. The integral stays below a
whole step so as not to overshoot. The proportional part is larger, to make up for the learner's lag."""
USUAL_LEARNING_RATE = 0.1
"""LightGBM's default, to which other learning rates are compared."""
BAND = 0.3
"""The half-width, in standard deviations, of the window that estimates the density at the threshold."""
MIN_DENSITY = 0.5
"""The least density assumed at the threshold, since a large step would bring more rows there."""
STEP_GROWTH, MAX_STEP_MULTIPLIER = 1.15, 12.0
"""A stalled step grows slowly, as the learner may only lag, and boundedly, as it may never respond."""
SWING = 3
"""A swing of this many standard errors is no noise, and lets the step shrink below the Newton step."""
ROUNDS_PER_GAIN = 4
"""Gains change slowly and take a pass over the rows, so they are reused for this many rounds."""


class Response(ABC):
    """How strongly the constraints respond to their multipliers, at some scores.

    `level` is a number that changes about in proportion to the slopes.
    """

    level: float

    @abstractmethod
    def slopes(self, constraints: Constraints, point: Linearizations) -> Array:
        """Per constraint, how far a unit of its own multiplier lowers its violation."""

    @abstractmethod
    def along(self, constraints: Constraints, change: Array, point: Linearizations) -> float:
        """How far a change of the multipliers lowers change . violations."""


class ThresholdDensity(Response):
    """The response of decisions, from how densely scores lie at the threshold: overall and by row.

    A cost c_i moves row i's log-odds by about -2 n c_i, so constraint j responds at the rate
    K_j = n sum_i (d h_j / d decision_i)^2 density_i.
    """

    def __init__(self, level: float, per_row: Callable[[], Array]) -> None:
        self.level, self._per_row = max(level, MIN_DENSITY), cache(per_row)

    def _densities(self, constraints: Constraints) -> list[Array]:
        ratio = constraints.row_weights.squared_weight_ratio
        return [self._per_row() * ratio, MIN_DENSITY * ratio]

    def slopes(self, constraints: Constraints, point: Linearizations) -> Array:
        near, least = (constraints.squared_slopes(d, point) for d in self._densities(constraints))
        return constraints.row_weights.rows * np.maximum(near, least)

    def along(self, constraints: Constraints, change: Array, point: Linearizations) -> float:
        squares = constraints.costs(change, point) ** 2
        answers = (dot(density, squares) for density in self._densities(constraints))
        return constraints.row_weights.rows * max(answers)


def bandwidth(std: float) -> float:
    return max(BAND * std, 1e-3)


def threshold_density(scores: Array) -> ThresholdDensity:
    sample = scores[:: 1 + len(scores) // 1024]
    band = bandwidth(float(sample.std()))
    level = np.count_nonzero(np.abs(sample) < band) / len(sample) / band
    return ThresholdDensity(level, lambda: (np.abs(scores) < band) / band)


class Controller:
    """Proportional-integral control, scaled by how strongly each constraint responds to its multiplier.

    The update is that of Stooke, Achiam and Abbeel, "Responsive Safety in Reinforcement Learning by
    PID Lagrangian Methods" (2020), with a gain for each constraint.

    If constraint j responds at the rate K_j, which a `Response` gives, its step is h_j / K_j. The
    steps are shortened as a whole where groups overlap and act together.
    A learner that cannot tell the groups apart responds less than K_j, so a constraint's step grows
    while its violation will not shrink, and halves when it overshoots.
    """

    def __init__(
        self, constraints: Constraints, model: Multipliers, learning_rate: float, seed: int = 0
    ) -> None:
        self._integral = INTEGRAL * min(USUAL_LEARNING_RATE / learning_rate, 1) ** 0.5
        self._proportional = PROPORTIONAL * min(USUAL_LEARNING_RATE / learning_rate, 1.5)
        self._constraints, self._model = constraints, model
        usable = model if len(constraints) else Table()
        self.projection = usable.projection(constraints, seed)
        self._pooled = usable.pooling(constraints)
        self.integral = np.zeros(len(constraints))
        """The multipliers without the proportional part, which the latest violations add."""
        self._step_multiplier = np.ones(len(constraints))
        self._previous = np.zeros(len(constraints))
        self._age, self._level = ROUNDS_PER_GAIN, 0.0

    def update(
        self,
        violations: Array,
        standard_errors: Array,
        response: Response,
        point: Linearizations,
    ) -> Array:
        """The multipliers for the next round, from the violations and their standard errors."""
        constraints, share = self._constraints, self._integral
        self._update_gain(response, point)
        gain = self._gain
        if constraints.overlap:
            direction = constraints.project(self.integral + gain * violations, gain) - self.integral
            if (answer := self._response.along(constraints, direction, point)) > 0:
                gain = gain * np.clip(dot(violations, direction) / answer, 1e-9, 1)
        step_multiplier = self._adapt_steps(self._pooled(violations), standard_errors)
        steady, quick = (
            gain * step_multiplier,
            gain * np.minimum(step_multiplier, np.sqrt(step_multiplier)),
        )
        wanted = self.integral + share * steady * violations
        before, self.integral = (
            self.integral,
            self._model.within_radius(self.projection(wanted, steady)),
        )
        if self._model.free:
            self.integral = constraints.netted(self.integral)
            proportional = self._proportional * quick * violations
        else:  # keep the proportional step within the multiplier model's span
            proportional = self._proportional / share / 2 * (self.integral - before)
        return self._model.within_radius(constraints.project(self.integral + proportional, quick))

    def ascend(self, violations: Array, step: float) -> Array:
        """A plain step of projected gradient ascent."""
        gain = np.full(len(violations), step)
        self.integral = self._model.within_radius(
            self.projection(self.integral + gain * violations, gain)
        )
        return self._constraints.project(self.integral, gain)

    def _update_gain(self, response: Response, point: Linearizations) -> None:
        """Measure K afresh: every few rounds, and whenever the response's level has changed."""
        self._age += 1
        if self._age < ROUNDS_PER_GAIN and 0.8 < self._level / response.level < 2:
            return
        self._age, self._level, self._response = 0, response.level, response
        self._gain = inverse(response.slopes(self._constraints, point))

    def _adapt_steps(self, violations: Array, standard_errors: Array) -> Array:
        agreement = violations * self._previous
        active = (self.integral > 0) | (violations > 0)
        stalled = active & (agreement > 0.9 * self._previous**2)
        change = np.where(stalled, STEP_GROWTH, np.where(agreement < 0, 0.5, 1.0))
        swinging = (agreement < 0) & (np.abs(violations - self._previous) > SWING * standard_errors)
        lower = np.where(swinging, 1e-3, np.minimum(self._step_multiplier, 1))
        self._step_multiplier = np.clip(self._step_multiplier * change, lower, MAX_STEP_MULTIPLIER)
        self._previous = violations
        return self._step_multiplier
