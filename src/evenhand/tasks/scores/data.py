"""Rows whose model is a score, trained on its plain loss and pushed by its rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from lightgbm import LGBMClassifier

from evenhand.models.learners.base import Objective
from evenhand.models.learners.losses import Loss
from evenhand.multipliers.controller import Response
from evenhand.rules.constraints.system import Constraints, Linearizations
from evenhand.solvers.data import ConstrainedData, Evaluation
from evenhand.solvers.smoothing import Smoother
from evenhand.tasks.scores.outcomes import Scored
from evenhand.tasks.scores.ranks import local_means
from evenhand.tasks.scores.rules import OnErrors, Placement, ScoreLinearization, ScoreRule
from evenhand.utils.checks import Array
from evenhand.utils.numeric import TINY, dot

MIN_WEIGHT = 0.02
"""The share of its weight that a row keeps, however little a rule on errors wants it to count."""


@dataclass(frozen=True)
class ScoreData(ConstrainedData):
    """The gradient of row i is w_i (l'(s_i) + H_i D_i), and its hessian H_i is the plain one.

    A Newton step thus ends at the plain model's score less the displacement D_i, which the rules
    give. No label is flipped, so rows that the rules treat alike keep their order.

    The `loss` is the mean of the rows' losses over that of a constant, so that 1 is useless.
    """

    audited: Constraints = field(kw_only=True)
    """The rules as audits bind them. `constraints` has them as training does."""
    loss_function: Loss = field(kw_only=True)
    targets: Array | None = field(default=None, kw_only=True)
    """What the loss reads in the place of the labels."""
    offset: float = field(default=0.0, kw_only=True)

    has_threshold = False

    @property
    def has_operating_point(self) -> bool:
        return True

    @property
    def _targets(self) -> Array:
        return self.labels if self.targets is None else self.targets

    @property
    def row_loss_weights(self) -> Array:
        """The weights of the learner's rows in the `loss`."""
        return self.weights

    def _total(self, *per_row: Array) -> Array:
        return self.rows.allreduce(np.array([dot(self.row_loss_weights, part) for part in per_row]))

    def _mean_by(self, weights: Array, values: Array) -> float:
        totals = self.rows.allreduce(np.array([dot(weights, 1.0 * values), weights.sum()]))
        return float(totals[0] / totals[1])

    @cached_property
    def constant_score(self) -> float:
        """The best score for all rows alike."""
        mean = partial(self._mean_by, self.row_loss_weights)
        return self.loss_function.constant(self._targets, mean)

    @cached_property
    def _constant(self) -> tuple[float, float]:
        """The total loss of the best constant, and the total weight."""
        ones = np.ones(len(self.labels))
        losses = self.loss_function.losses(self._targets, self.constant_score * ones)
        total, weight = self._total(losses, ones)
        return float(total) or TINY, float(weight)

    @property
    def scales(self) -> tuple[float, float]:
        """The sizes of a label and of a score that matter, whatever the model."""
        return 1.0, 1.0

    @property
    def reweights(self) -> bool:
        """Whether any rule acts through the rows' weights."""
        return any(isinstance(rule, OnErrors) for rule in self.constraints.rules)

    def following(self, scores: Array, offset: float) -> Self:
        """Only the labels can lower a group's errors, so under such a rule they stay the targets."""
        if self.reweights:
            return replace(self, offset=offset)
        loss = self.loss_function.of_predictions()
        return replace(self, loss_function=loss, targets=loss.mean(scores), offset=offset)

    def corrector(self, **settings: Any) -> Any:
        """The booster of a correction."""
        return LGBMClassifier(**settings)

    @property
    def prediction_limits(self) -> tuple[float, float] | None:
        """The least and the greatest prediction that a correction may give, if the labels set any."""
        return None

    def limited(self, limits: tuple[float, float] | None) -> Self:
        """These rows, with the rules counting the predictions as clipped to the limits."""
        return self

    def outcomes(self, scores: Array) -> Scored:
        loss = self.loss_function.at(self._targets, scores, self.mean)
        return Scored(self, scores, loss, self.thresholding, self.offset)

    def loss(self, outcomes: Scored) -> float:
        losses = self.loss_function.losses(self._targets, outcomes.scores)
        return float(self._total(losses)[0]) / self._constant[0]

    def constant_loss(self, feasible: bool) -> float:
        return 1.0

    def is_nearly_constant(self, outcomes: Scored) -> bool:
        return self.rows.std(outcomes.scores) < 1e-6

    def spread(self, outcomes: Scored) -> float:
        return outcomes.ranks.std**2

    def _each(self, multipliers: Array, point: Linearizations) -> Iterator[tuple[Any, Array, Any]]:
        parts = self.constraints.rules, self.constraints.split(multipliers), point
        return zip(*parts, strict=True)

    def prices(self, multipliers: Array, evaluation: Evaluation) -> Array:
        if not multipliers.any():
            return multipliers
        each = self._each(multipliers, evaluation.point)
        prices = np.concatenate(
            [rule.prices(part * _unit(rule, now), now).ravel() for rule, part, now in each]
        )
        return prices * self._constant[1] / self._constant[0]

    def response(self, evaluation: Evaluation) -> Response:
        return _Response(self, evaluation)

    def pushes(
        self, multipliers: Array, point: Linearizations, at: Placement, gradient: bool = False
    ) -> Array:
        """2 x placed rows: their displacements, and what is added to their weights.

        With `gradient`, n times the gradient of multipliers . violations in those two. Where only
        ranks count, a push that all rows at a cutoff share moves the cutoff along, and is left out.
        """
        ranked, fixed, weight = totals = np.zeros((3, len(at.scores)))
        centre = False
        for rule, part, now in self._each(multipliers, point):
            if part.any():
                follows = not rule.reweights and rule.follows_ranks(at.now)
                total = weight if rule.reweights else ranked if follows else fixed
                total += (
                    rule.gradient(part, now, at)
                    if gradient
                    else rule.push(part * _unit(rule, now), now, at)
                )
                centre |= follows
        if centre:
            fixed += ranked - local_means(ranked, self.weights[at.rows], at.bins, self.rows)
        return totals[1:]

    def lagrangian(
        self,
        plain: Array,
        rows: Array | slice,
        multipliers: Array,
        latest: Evaluation | None,
        smoother: Smoother | None = None,
    ) -> Objective:
        """The pushes are those at the first scores that the objective is given."""
        own = (np.abs(self.rows.distribute(plain)), self._targets)
        weights, targets = (part[rows].astype(np.float32) for part in own)
        displacements: Array | None = None

        def objective(scores: Array) -> tuple[Array, Array]:
            nonlocal weights, displacements
            if latest is not None and displacements is None:
                at = Placement(latest.outcomes, rows, scores, smoother)
                displacements, added = self.pushes(multipliers, latest.point, at).astype(np.float32)
                weights = self._reweighted(weights, added)
            return self.loss_function.objective(targets, scores, weights, displacements)

        return objective

    def reweighted(self, plain: Array, multipliers: Array, latest: Evaluation) -> Array:
        """The signed weights under rules on errors, for a learner that is fitted afresh."""
        at = Placement(latest.outcomes, slice(None), np.zeros(len(plain)))
        added = self.pushes(multipliers, latest.point, at)[1]
        return np.sign(plain) * self._reweighted(np.abs(plain), added)

    def _reweighted(self, weights: Array, added: Array) -> Array:
        if not self.reweights:
            return weights
        changed = weights * np.maximum(1 + added, MIN_WEIGHT)
        before, after = self.rows.allreduce(np.array([weights.sum(), changed.sum()]))
        return changed * np.float32(before / after)

    def steered(
        self, loop: Any, plain: Array, multipliers: Array, latest: Evaluation | None
    ) -> Callable[[int], None]:
        def step(number: int) -> None:
            rows = loop.batch(number)
            objective = self.lagrangian(plain, rows, multipliers, latest)
            loop.follow(rows, lambda scores: objective(scores)[0])

        return step

    def leaf_targets(
        self, weights: Array, now: Evaluation, scores: Array, rows: Array | slice, band: float
    ) -> tuple[Array, Array]:
        """Each row counts by its hessian, so that the moves cost as little loss as they can."""
        mass = self.weights[rows] * self.loss_function.curvature(scores)
        displacements = self.pushes(weights, now.point, Placement(now.outcomes, rows, scores))[0]
        return mass, -mass * displacements

    def effects(self, weights: Array, now: Evaluation, moves: Array, shares: Array) -> Array:
        """To first order, through the rules' windows."""
        at = Placement(now.outcomes, slice(None), now.scores)
        return shares * self.mean(self.pushes(weights, now.point, at, gradient=True)[0] * moves)

    def mean(self, per_row: Array) -> float:
        """The weighted mean over the rows of all workers."""
        total = self.rows.allreduce(np.array([dot(self.weights, per_row)]))[0]
        return float(total / self.constraints.row_weights.rows)

    def sensitivities(self, now: Evaluation) -> Array:
        return self.response(now).slopes(self.constraints, now.point)


def _unit(rule: ScoreRule, point: ScoreLinearization) -> float:
    """What a multiplier of 1 stands for.

    Whatever the scale of the labels, multipliers are then about 1, and each rule's multipliers times
    its violations are in the same unit, so that they can be added up.
    """
    data = point.now.data
    assert isinstance(data, ScoreData)
    least = min(other.power for other in data.constraints.rules if isinstance(other, ScoreRule))
    labels, scores = data.scales
    return labels ** (rule.power - least) * (1.0 if rule.reweights else scores)


class _Response(Response):
    def __init__(self, data: ScoreData, evaluation: Evaluation) -> None:
        self._data, self.level = data, 1 / evaluation.outcomes.ranks.std

    def slopes(self, constraints: Constraints, point: Linearizations) -> Array:
        each = self._data._each(np.zeros(len(constraints)), point)
        return np.concatenate(
            [np.zeros(0), *(_unit(rule, now) * rule.slopes(now).ravel() for rule, _, now in each)]
        )

    def along(self, constraints: Constraints, change: Array, point: Linearizations) -> float:
        data, now = self._data, point[0].now  # type: ignore[attr-defined]
        at = Placement(now, slice(None), now.scores)
        products = data.pushes(change, point, at) * data.pushes(change, point, at, gradient=True)
        return data.mean(products.sum(axis=0))
