"""What a task gives a solver: rows with their outcomes, an objective, and perhaps leaf steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from evenhand.data.tables import DataTable
from evenhand.models.learners.base import Objective, TrainingData
from evenhand.models.learners.stopping import EarlyStopping
from evenhand.multipliers.controller import Response, ThresholdDensity, threshold_density
from evenhand.rules.constraints.system import Constraints, Linearizations, Outcomes, RuleConstraints
from evenhand.rules.rates.cutoffs import cutoffs_at
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot

FAR_SCORE = 1e3
"""Log-odds beyond any row's. A threshold that selects all rows or none lies here, to stay finite."""


class RowMap:
    """How the learner's rows lie in the rows of the constraints. Here they are the same rows.

    A backend that shards the rows has constraints on the totals of all workers, and overrides
    each method with a sum across them. `labels` and `weights` are those of the constraints' rows.
    """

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
        """Each row's class. Where a row stands for many, rows x `width` shares of each class."""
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
        """A cutoff for this share that lies between two scores, so that rounding cannot move a row."""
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


class Rows(NamedTuple):
    """The leading fields of a `ConstrainedData`."""

    features: DataTable
    labels: Array
    weights: Array
    constraints: Constraints
    rows: RowMap
    sensitive: DataTable | None
    raw: DataTable


class Shifts(NamedTuple):
    """Amounts to subtract from all scores, and the loss under each."""

    amounts: Array
    losses: Array


@dataclass(frozen=True)
class ConstrainedData(TrainingData, ABC):
    """Training or validation rows with the rules bound to them, which judge a model by its outcomes.

    Scores have an entry for each of the learner's rows. Outcomes and signed weights have one for
    each row of the constraints, which may stand for many.
    """

    constraints: Constraints
    rows: RowMap
    sensitive: DataTable | None
    raw: DataTable
    """The features as the user gave them, before any step of a pipeline."""

    has_threshold: ClassVar = False
    """Whether the outcomes are decisions, by the sign of a row's score or by its highest score."""
    pointwise: ClassVar = True
    """Whether the loss is a sum over the learner's rows, and not over pairs of them."""

    @property
    @abstractmethod
    def objective(self) -> "TrainingObjective": ...

    @property
    def classifies(self) -> bool:
        """Whether each row gets one of some classes."""
        return self.pointwise and not self.of_numbers

    @property
    def leaf_steps(self) -> "LeafSteps | None":
        """None if the leaves of a trained booster cannot be refitted."""
        return None

    def for_learner(self, estimator: Any, trained_on: Array) -> Self:
        """These rows under a learner's own loss. `trained_on` has the labels of the training rows."""
        return self

    @abstractmethod
    def outcomes(self, scores: Array) -> Outcomes:
        """What the rules count."""

    def decisions(self, scores: Array) -> Array:
        """For a classifier, the position of each row's class. Of two classes, the positive one is 1."""
        return scores.argmax(axis=1) if self.width > 1 else (scores > 0).astype(np.intp)

    def with_limits(self, limits: Sequence[RuleConstraints]) -> Self:
        """These rows under further constraints on their decisions, which no audit reads."""
        return replace(self, constraints=self.constraints.followed_by(limits))

    def evaluate(self, scores: Array) -> "Evaluation":
        outcomes = self.outcomes(scores)
        return Evaluation(self, scores, outcomes, self.constraints.linearize(outcomes))

    @abstractmethod
    def is_nearly_constant(self, outcomes: Outcomes) -> bool:
        """Whether the model tells hardly any rows apart."""

    def variance(self, outcomes: Outcomes) -> float:
        """The variance of the outcomes, with which the variances of the rules' rates grow."""
        selected = float(outcomes.mean())
        return selected * (1 - selected)

    @abstractmethod
    def loss(self, outcomes: Outcomes) -> float:
        """The weighted share of outcomes that are wrong, under the learner's class weights."""

    def error(self, outcomes: Outcomes, loss: float) -> float:
        """The loss without class weights, given the `loss` with them."""
        return loss

    @abstractmethod
    def plain_weights(self, weights: Array) -> Array:
        """The signed weights without rules, from the weights of the learner's rows in its loss."""

    def constant_loss(self, feasible: bool) -> float:
        """The loss of the best constant. With `feasible`, of one that meets the rules, or else 1."""
        constants = (self.evaluate(np.full(len(self.labels), score)) for score in (-1.0, 1.0))
        kept = (one for one in constants if not feasible or self.constraints.worst(one.point) <= 0)
        return min((self.loss(one.outcomes) for one in kept), default=1.0)

    def stopping_loss(self, stopping: EarlyStopping, evaluation: "Evaluation") -> float:
        """The loss that early stopping watches."""
        return self.loss(evaluation.outcomes)

    def penalized_loss(self, loss: float, point: Linearizations) -> float | None:
        """A key that ranks the models which miss the rules, or None to rank by the worst violation."""
        return None

    def shifts(self, scores: Array, count: int) -> Shifts:
        """With `has_threshold`, about `count` other thresholds, including those of the constants."""
        raise NotImplementedError

    @property
    def shrink_centre(self) -> float | None:
        """The score toward which a model may be shrunk, or None if shrinking changes no outcome."""
        return None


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


class TrainingObjective(ABC):
    """The Lagrangian of some rows, in the form that each kind of learner minimises.

    `plain` has the signed weights without rules. `latest` is the evaluation from which the
    multipliers were last updated, or None for the loss of `plain` alone.
    """

    def __init__(self, data: ConstrainedData) -> None:
        self.data = data

    @abstractmethod
    def signed_weights(self, plain: Array, multipliers: Array, point: Linearizations) -> Array:
        """The signed sample weights of a learner that is fitted afresh."""

    @abstractmethod
    def for_booster(
        self,
        plain: Array,
        rows: Array | slice,
        multipliers: Array,
        latest: Evaluation | None,
    ) -> Objective:
        """A booster's objective on these training `rows`."""

    @abstractmethod
    def for_network(
        self, loop: Any, plain: Array, multipliers: Array, latest: Evaluation | None
    ) -> Callable[[int], None]:
        """A function that takes the step with a given number in a network's training `loop`."""

    @abstractmethod
    def response(self, evaluation: Evaluation) -> Response:
        """How strongly the violations respond to a change of the multipliers."""

    def prices(self, multipliers: Array, evaluation: Evaluation) -> Array:
        """The multipliers in the units of `ConstrainedData.loss`."""
        return multipliers


class LeafSteps(ABC):
    """What leaf refitting needs of some rows, to lower a weighted sum of violations, weights . h."""

    def __init__(self, data: ConstrainedData) -> None:
        self.data = data

    @abstractmethod
    def targets(
        self, weights: Array, now: Evaluation, scores: Array, rows: Array | slice, band: float
    ) -> tuple[Array, Array]:
        """Each row's weight in the regression on the leaves, and its wanted move times that weight.

        The `scores` are those of these `rows`. Rows within `band` of the threshold count most.
        """

    @abstractmethod
    def effects(self, weights: Array, now: Evaluation, moves: Array, shares: Array) -> Array:
        """What each of the rising `shares` of the scores' `moves` adds to weights . h."""

    def sensitivities(self, now: Evaluation) -> Array:
        """Per constraint, the squared length of its gradient in the rows' outcomes."""
        constraints = self.data.constraints
        return constraints.squared_slopes(constraints.row_weights.squared_weight_ratio, now.point)

    def unit(self, scores: Array) -> float:
        """The scale on which scores are changed."""
        return float(np.clip(self.data.rows.std(scores), 1e-3, 1))
