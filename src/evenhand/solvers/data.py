"""Rows under rules, as a solver sees them. Each task says how their scores become outcomes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from evenhand.data.tables import Table
from evenhand.models.base import Model
from evenhand.models.calibration import OperatingPoint, ThresholdSettings
from evenhand.models.learners.base import Objective, TrainingData
from evenhand.models.learners.stopping import EarlyStopping
from evenhand.multipliers.controller import Response, ThresholdDensity, threshold_density
from evenhand.rules.constraints.system import Constraints, Linearizations, Outcomes
from evenhand.rules.rates.cutoffs import cutoffs_at
from evenhand.solvers.smoothing import Smoother
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot

MAX_LABEL_COST = 1.5
"""How much dearer a rule with a moving denominator may make it to select a positive than a negative.

The loss makes it cheaper by 2. Past that, a model would level a group's precision or false omission
rate by preferring the wrong rows, while below it the costs can still move a threshold anywhere.
"""

FAR_SCORE = 1e3
"""Log-odds that no row has."""

CLOSE = 1e-3

FAR_WEIGHT = 0.02
"""In leaf refitting, what a row counts that is far from the threshold."""


class RowMap:
    """How the learner's rows lie in the rows of the constraints. Here they are the same rows.

    A backend that shards the rows has constraints on the totals of all workers, and overrides
    each method with a sum across them. `labels` and `weights` are those of the constraints' rows.
    """

    occupied: Array | slice = slice(None)
    """The rows of the constraints that stand for any of the learner's."""

    def __init__(self, labels: Array, weights: Array) -> None:
        self.labels, self.weights = labels, weights

    def allreduce(self, totals: Array) -> Array:
        """Totals over the learner's rows here, added to those of any other workers."""
        return totals

    def total(self, per_row: Array) -> Array:
        """For each row of the constraints, the sum over the learner's rows."""
        return per_row

    def mean(self, per_row: Array) -> Array:
        """For each row of the constraints, the weighted mean over the learner's rows."""
        return per_row

    def shares(self, positions: Array, width: int) -> Array:
        """For each row of the constraints, its class or, as rows x width, each class's share of it."""
        return positions

    def distribute(self, amounts: Array) -> Array:
        """An amount for each row of the constraints, shared out among the learner's rows by weight."""
        return amounts

    def repeat(self, per_row: Array) -> Array:
        """For each of the learner's rows, the entry of its row of the constraints."""
        return per_row

    def density(self, scores: Array) -> ThresholdDensity:
        return threshold_density(scores)

    def cutoffs(self, shares: Array, scores: Array) -> Array:
        """The cutoffs that select these shares of the weight of all workers' rows."""
        return cutoffs_at(shares, scores, self.weights)

    def cut(self, share: float, scores: Array) -> float:
        """A cutoff for that share which is no row's score, so that rounding cannot move a row."""
        low = self.cutoffs(np.array([share]), scores)[0]
        high = scores[scores > low].min(initial=np.inf)
        return float(np.clip((low + high) / 2, -FAR_SCORE, FAR_SCORE))

    def quantiles(self, scores: Array, levels: Array) -> Array:
        """The quantiles of the scores, averaged over the workers."""
        own = np.quantile(scores, levels, method="lower") if len(scores) else 0 * levels
        totals = self.allreduce(len(scores) * np.append(own, 1.0))
        return totals[:-1] / totals[-1]

    def std(self, scores: Array) -> float:
        """The standard deviation of the scores of all workers."""
        return self.moments(scores)[1]

    def moments(self, values: Array, weights: Array | None = None) -> tuple[float, float]:
        """The mean and the standard deviation of the values of all workers."""
        weighted, count = (
            (values, len(values)) if weights is None else (weights * values, weights.sum())
        )
        count, first, second = self.allreduce(
            np.array([count, weighted.sum(dtype=float), dot(weighted, values)])
        )
        return float(first / count), float(np.sqrt(max(second / count - (first / count) ** 2, 0)))


class Shifts(NamedTuple):
    """Amounts to take from all rows' scores, the loss under each, and whether it gives a constant."""

    amounts: Array
    losses: Array
    constant: Array


@dataclass(frozen=True)
class ConstrainedData(TrainingData, ABC):
    """Training or validation rows with the rules bound to them: a task's side of a `Problem`.

    Scores have an entry for each of the learner's rows. Outcomes and signed weights have one for
    each row of the constraints, which may stand for many.
    """

    constraints: Constraints
    rows: RowMap
    sensitive: Table | None
    raw: Table
    """The features as the user gave them, before any step of a pipeline."""
    thresholding: ThresholdSettings = field(default=ThresholdSettings(), kw_only=True)

    has_threshold: ClassVar[bool]
    """Whether an outcome depends only on its own row's scores: their sign, or which is highest."""
    shrinks: ClassVar = False
    """Whether drawing the scores toward a constant makes another model, as it does of a regressor."""
    pointwise: ClassVar = True
    """Whether the loss is a sum over the learner's rows, and not over pairs of them."""

    @abstractmethod
    def outcomes(self, scores: Array) -> Outcomes:
        """What the rules count."""

    @abstractmethod
    def response(self, evaluation: "Evaluation") -> Response:
        """How readily the outcomes follow a change of the multipliers."""

    def decisions(self, scores: Array) -> Array:
        """What the scores of any rows decide."""
        return scores > 0

    def is_close(self, scores: Array) -> Array:
        """For each row, whether rounding could change that."""
        return np.abs(scores) < CLOSE

    def spread(self, outcomes: Outcomes) -> float:
        """A variance with which those of the rules' rates grow."""
        selected = float(outcomes.mean())
        return selected * (1 - selected)

    def prices(self, multipliers: Array, evaluation: "Evaluation") -> Array:
        """The multipliers in units of the `loss`."""
        return multipliers

    @abstractmethod
    def loss(self, outcomes: Outcomes) -> float:
        """The weighted share of outcomes that are wrong, under the learner's class weights."""

    def error(self, outcomes: Outcomes, loss: float) -> float:
        """The same without class weights, given the `loss`."""
        return loss

    def losses_at(self, scores: Array, cuts: Array) -> Array:
        """The loss of the scores less each of the increasing `cuts`."""
        return np.array([self.loss(self.outcomes(scores - cut)) for cut in cuts])

    def thresholds(self, scores: Array, count: int) -> Array:
        """Evenly spaced quantiles of one score a row, between two thresholds that no row passes."""
        inner = self.rows.quantiles(scores, np.arange(1, count) / count)
        # A cut lies just above its quantile, so that rounding cannot move the rows that are on it.
        inner = np.unique(inner + 1e-5 * (1 + np.abs(inner)))
        far = 1 + 2 * self.rows.allreduce(np.abs(scores).max(initial=0, keepdims=True))[0]
        return np.r_[-far, inner, far]

    def cuts(self, scores: Array, count: int) -> Shifts:
        """About `count` simple changes of a model with these scores, among which are the constants."""
        cuts = self.thresholds(scores, count)
        return Shifts(cuts, self.losses_at(scores, cuts), np.isin(cuts, cuts[[0, -1]]))

    def constant_loss(self, feasible: bool) -> float:
        """The loss of the better constant. With `feasible`, of one that meets the rules, or else 1."""
        if not feasible:
            return float(min(self.losses_at(np.zeros(len(self.labels)), np.array([-1.0, 1.0]))))
        constants = (self.evaluate(np.full(len(self.labels), score)) for score in (-1.0, 1.0))
        kept = (one for one in constants if self.constraints.worst(one.point) <= 0)
        return min((self.loss(one.outcomes) for one in kept), default=1.0)

    def following(self, scores: Array, offset: float) -> Self:
        """These rows for a correction, which is to stay close to a trained model's `scores`."""
        return self

    def for_learner(self, estimator: Any, trained_on: Array) -> Self:
        """These rows under a learner's own loss. `trained_on` has the labels of the training rows."""
        return self

    def predicting(self, model: Model) -> Model:
        """A trained model as users get it. A regressor's scores become its predictions."""
        return model

    def predicted(self, scores: Array) -> Array:
        """The scores of that model, given those of the trained one."""
        return scores

    @property
    def has_operating_point(self) -> bool:
        """Whether anything is left to settle on these rows once a model is trained."""
        return self.thresholding.active

    def operating_point(self, scores: Array, offset: float) -> OperatingPoint | None:
        """Where a model with these scores and this `Model.offset` selects, if not simply above 0."""
        return None

    @abstractmethod
    def is_nearly_constant(self, outcomes: Outcomes) -> bool:
        """Whether the model tells hardly any rows apart."""

    @abstractmethod
    def plain_weights(self, weights: Array) -> Array:
        """The signed weights without rules, from the weights of the learner's rows in its loss."""

    @abstractmethod
    def objective(self, signed: Array) -> Objective:
        """The smooth loss of these signed weights, for a booster."""

    @abstractmethod
    def descent(self, loop: Any, signed: Array) -> Callable[[int], None]:
        """The same, as the numbered steps of a network's training loop."""

    def stopping_loss(self, stopping: EarlyStopping, evaluation: "Evaluation") -> float:
        """What early stopping watches."""
        return self.loss(evaluation.outcomes)

    def penalized_loss(self, loss: float, point: Linearizations) -> float | None:
        """What ranks the models that miss the rules, if their worst violation should not."""
        return None

    def evaluate(self, scores: Array) -> "Evaluation":
        outcomes = self.outcomes(scores)
        return Evaluation(self, scores, outcomes, self.constraints.linearize(outcomes))

    def signed_weights(self, plain: Array, multipliers: Array, point: Linearizations) -> Array:
        """The Lagrangian as a weighted classification, with label [d < 0] and weight |d|.

        Outcome 1 in row i adds d_i = plain_i + n cost_i to n times the Lagrangian, where
        plain_i = w_i (1 - 2 y_i). These are the weights of OmniFair (Zhang et al. 2021).
        """
        signed = self.constraints.costs(
            self.constraints.row_weights.rows * multipliers, point, None, MAX_LABEL_COST
        )
        signed += plain
        return signed

    def lagrangian(
        self,
        plain: Array,
        rows: Array | slice,
        multipliers: Array,
        latest: "Evaluation | None",
        smoother: Smoother | None = None,
    ) -> Objective:
        """A booster's objective on these `rows`. `latest` is what the multipliers have answered."""
        signed = plain if latest is None else self.signed_weights(plain, multipliers, latest.point)
        if smoother:
            signed = plain + smoother.costs(signed - plain)
        return self.objective(signed[rows])

    def steered(
        self, loop: Any, plain: Array, multipliers: Array, latest: "Evaluation | None"
    ) -> Callable[[int], None]:
        """The same, as the numbered steps of a network's training loop."""
        signed = plain if latest is None else self.signed_weights(plain, multipliers, latest.point)
        return self.descent(loop, signed)

    def leaf_targets(
        self, weights: Array, now: "Evaluation", scores: Array, rows: Array | slice, band: float
    ) -> tuple[Array, Array]:
        """For leaf refitting: each row's weight, and that times the move that lowers weights . h.

        The `scores` are those of these `rows`. Rows within `band` of the threshold count most.
        """
        near = 1 / (1 + (scores / band) ** 2) + FAR_WEIGHT
        costs = self.rows.distribute(self.constraints.costs(weights, now.point))
        return near * self.weights[rows], -near * costs[rows]

    def effects(self, weights: Array, now: "Evaluation", moves: Array, shares: Array) -> Array:
        """What each of the rising `shares` of the scores' `moves` adds to weights . h.

        Each row adds its cost at the share where its score crosses 0.
        """
        costs = self.rows.distribute(self.constraints.costs(weights, now.point))
        flips = (now.scores > 0) != (now.scores + moves > 0)
        crossing = np.searchsorted(shares[:-1], -now.scores[flips] / moves[flips])
        added = np.bincount(crossing, costs[flips] * np.sign(moves[flips]), len(shares))
        return self.rows.allreduce(added).cumsum()

    def sensitivities(self, now: "Evaluation") -> Array:
        """Per constraint, the squared length of its gradient in the rows' outcomes."""
        ratio = self.constraints.row_weights.squared_weight_ratio
        return self.constraints.squared_slopes(ratio, now.point)

    def unit(self, scores: Array) -> float:
        """The scale on which scores are changed."""
        return float(np.clip(self.rows.std(scores), 1e-3, 1))


@dataclass(frozen=True)
class Evaluation:
    """A model's scores of some rows, with their outcomes and the rules' rates."""

    data: ConstrainedData
    scores: Array
    outcomes: Outcomes
    point: Linearizations

    @cached_property
    def standard_errors(self) -> Array:
        return self.data.constraints.standard_errors(self.outcomes)
