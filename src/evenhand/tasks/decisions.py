"""Rows whose outcomes are decisions. Their Lagrangian is a cost-sensitive classification."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from evenhand.audits.totals import is_nearly_constant
from evenhand.models.learners.base import Objective
from evenhand.models.learners.labels import class_weights
from evenhand.models.learners.losses import log_loss
from evenhand.models.learners.refitting import signed_labels
from evenhand.models.learners.stopping import EarlyStopping
from evenhand.multipliers.controller import Response
from evenhand.rules.constraints.system import Linearizations
from evenhand.solvers.data import ConstrainedData, Evaluation, LeafSteps, Shifts, TrainingObjective
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot

FAR_WEIGHT = 0.02
"""The least weight of a row in leaf refitting, so that leaves far from the threshold do not drift."""


def learner_class_weights(data: ConstrainedData, estimator: Any, trained_on: Array) -> Array:
    """The learner's own weight for each of the data's labels."""
    found = class_weights(
        estimator, trained_on.astype(int) ^ data.positive_first, max(data.width, 2)
    )
    return found[::-1] if data.positive_first else found


def stock_loss(data: ConstrainedData, stopping: EarlyStopping, scores: Array) -> float:
    """The mean loss that a stock classifier's early stopping watches, over all workers."""
    total_loss = stopping.total_class_loss if data.width > 1 else stopping.total_loss
    totals = np.array([total_loss(data.labels, data.weights, scores), data.weights.sum()])
    return float(np.divide(*data.rows.allreduce(totals)))


@dataclass(frozen=True)
class DecisionData(ConstrainedData):
    """What two classes and several classes share: the loss is the class-weighted error."""

    class_weights: Array = field(default_factory=lambda: np.ones(2), kw_only=True)

    has_threshold = True

    def for_learner(self, estimator: Any, trained_on: Array) -> Self:
        return replace(self, class_weights=learner_class_weights(self, estimator, trained_on))

    @cached_property
    def _loss_weights(self) -> Array:
        """For each row of the constraints, its share of the loss."""
        weights = self.rows.weights * self.class_weights[self.rows.labels.astype(np.intp)]
        return weights / weights.sum()

    @abstractmethod
    def _wrong(self, outcomes: Array) -> Array:
        """For each row of the constraints, the share of its weight that is decided wrongly."""

    def loss(self, outcomes: Array) -> float:
        return dot(self._loss_weights, self._wrong(outcomes))

    def error(self, outcomes: Array, loss: float) -> float:
        if not np.ptp(self.class_weights):
            return loss
        return float(np.average(self._wrong(outcomes), weights=self.rows.weights))

    def stopping_loss(self, stopping: EarlyStopping, evaluation: Evaluation) -> float:
        return stock_loss(self, stopping, evaluation.scores)

    def _thresholds(self, scores: Array, count: int) -> Array:
        """Evenly spaced quantiles of one score a row, between two thresholds that no row passes."""
        inner = self.rows.quantiles(scores, np.arange(1, count) / count)
        # A cut lies just above its quantile, so that rounding cannot move the rows that are on it.
        inner = np.unique(inner + 1e-5 * (1 + np.abs(inner)))
        far = 1 + 2 * self.rows.allreduce(np.abs(scores).max(initial=0, keepdims=True))[0]
        return np.r_[-far, inner, far]


class CostSensitive(TrainingObjective):
    """The Lagrangian as a weighted classification, with label [d < 0] and weight |d|.

    Outcome 1 in row i adds d_i = plain_i + n cost_i to n times the Lagrangian, where
    plain_i = w_i (1 - 2 y_i). These are the weights of OmniFair (Zhang et al. 2021).
    Subclasses give other outcomes than 0/1 decisions their own `_surrogate` and `response`.
    """

    def signed_weights(self, plain: Array, multipliers: Array, point: Linearizations) -> Array:
        constraints = self.data.constraints
        signed = constraints.costs(constraints.row_weights.rows * multipliers, point)
        signed += plain
        return signed

    def for_booster(
        self,
        plain: Array,
        rows: Array | slice,
        multipliers: Array,
        latest: Evaluation | None,
    ) -> Objective:
        signed = plain if latest is None else self.signed_weights(plain, multipliers, latest.point)
        return self._surrogate(signed[rows])

    def for_network(
        self, loop: Any, plain: Array, multipliers: Array, latest: Evaluation | None
    ) -> Callable[[int], None]:
        signed = plain if latest is None else self.signed_weights(plain, multipliers, latest.point)
        return partial(loop.step, signed=loop.tensor(signed))

    def response(self, evaluation: Evaluation) -> Response:
        return self.data.rows.density(evaluation.scores)

    def _surrogate(self, signed: Array) -> Objective:
        """The smooth loss of these signed weights."""
        return partial(log_loss, self.data.rows.distribute(signed))


@dataclass(frozen=True)
class BinaryData(DecisionData):
    """The outcome is the decision, or the share of a row's weight that is selected."""

    @property
    def objective(self) -> CostSensitive:
        return CostSensitive(self)

    @property
    def leaf_steps(self) -> LeafSteps:
        return _ThresholdSteps(self)

    def outcomes(self, scores: Array) -> Array:
        return self.rows.mean(scores > 0)

    def _wrong(self, outcomes: Array) -> Array:
        labels = self.rows.labels
        return outcomes != labels if outcomes.dtype == bool else np.abs(outcomes - labels)

    def is_nearly_constant(self, outcomes: Array) -> bool:
        total, positives = self._totals
        return is_nearly_constant(dot(self.rows.weights, outcomes) / total, positives / total)

    @cached_property
    def _totals(self) -> tuple[float, float]:
        return float(self.rows.weights.sum()), dot(self.rows.weights, self.rows.labels)

    def plain_weights(self, weights: Array) -> Array:
        return signed_labels(self.rows.labels, self.rows.total(weights))

    def constant_loss(self, feasible: bool) -> float:
        if feasible:
            return super().constant_loss(feasible)
        return float(min(self._losses_at(np.zeros(len(self.labels)), np.array([-1.0, 1.0]))))

    def shifts(self, scores: Array, count: int) -> Shifts:
        cuts = self._thresholds(scores, count)
        return Shifts(cuts, self._losses_at(scores, cuts))

    def _losses_at(self, scores: Array, cuts: Array) -> Array:
        """The loss at each of the increasing thresholds `cuts`."""
        added = self.rows.distribute(signed_labels(self.rows.labels, self._loss_weights))
        by_bin = self.rows.allreduce(
            np.bincount(np.searchsorted(cuts, scores), added, len(cuts) + 1)
        )
        return dot(self._loss_weights, self.rows.labels) + np.cumsum(by_bin[::-1])[-2::-1]


class _ThresholdSteps(LeafSteps):
    def _costs(self, weights: Array, now: Evaluation) -> Array:
        return self.data.rows.distribute(self.data.constraints.costs(weights, now.point))

    def targets(
        self, weights: Array, now: Evaluation, scores: Array, rows: Array | slice, band: float
    ) -> tuple[Array, Array]:
        near = 1 / (1 + (scores / band) ** 2) + FAR_WEIGHT
        return near * self.data.weights[rows], -near * self._costs(weights, now)[rows]

    def effects(self, weights: Array, now: Evaluation, moves: Array, shares: Array) -> Array:
        """Each row adds its cost at the share where its score crosses 0."""
        costs, flips = self._costs(weights, now), (now.scores > 0) != (now.scores + moves > 0)
        crossing = np.searchsorted(shares[:-1], -now.scores[flips] / moves[flips])
        added = np.bincount(crossing, costs[flips] * np.sign(moves[flips]), len(shares))
        return self.data.rows.allreduce(added).cumsum()
