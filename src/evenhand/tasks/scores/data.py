"""Rows whose model is a score, trained on its plain loss and pushed by its rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from evenhand.models.calibration import ThresholdSettings
from evenhand.models.learners.base import Objective
from evenhand.models.learners.losses import Loss
from evenhand.multipliers.controller import Response
from evenhand.rules.constraints.system import Constraints, Linearizations
from evenhand.solvers.base import Solution
from evenhand.solvers.data import ConstrainedData, Evaluation, LeafSteps, Rows, TrainingObjective
from evenhand.tasks.scores.outcomes import Scored, local_means
from evenhand.tasks.scores.rules import (
    OnErrors,
    Placement,
    ScoreLinearization,
    ScoreRule,
    on_scores,
)
from evenhand.utils.checks import Array
from evenhand.utils.numeric import TINY, dot

MIN_WEIGHT = 0.02
"""The least share of its weight that a row keeps under a rule on errors, so that no group is dropped."""


@dataclass(frozen=True)
class ScoreData(ConstrainedData):
    """The `loss` is the mean of the rows' losses over that of a constant, so that 1 is useless."""

    audited: Constraints = field(kw_only=True)
    """The rules as an audit binds them. In `constraints` they are functions of the scores."""
    loss_function: Loss = field(kw_only=True)
    targets: Array | None = field(default=None, kw_only=True)
    """For a correction, the learner's predictions, which replace the labels in the loss."""
    offset: float = field(default=0.0, kw_only=True)
    thresholding: ThresholdSettings = field(default=ThresholdSettings(), kw_only=True)

    @classmethod
    def of(cls, rows: Rows, **fields: Any) -> Self:
        scored = rows._replace(constraints=on_scores(rows.constraints, rows.rows))
        return cls(*scored, audited=rows.constraints, **fields)

    @property
    def objective(self) -> "ScoreObjective":
        return ScoreObjective(self)

    @property
    def leaf_steps(self) -> LeafSteps:
        return _ScoreSteps(self)

    @property
    def loss_targets(self) -> Array:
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
        return self.loss_function.constant(self.loss_targets, mean)

    @cached_property
    def constant_totals(self) -> tuple[float, float]:
        """The total loss of the best constant, and the total weight."""
        ones = np.ones(len(self.labels))
        losses = self.loss_function.losses(self.loss_targets, self.constant_score * ones)
        total, weight = self._total(losses, ones)
        return float(total) or TINY, float(weight)

    @property
    def scales(self) -> tuple[float, float]:
        """The typical sizes of a label and of a score, which make the multipliers free of units."""
        return 1.0, 1.0

    @property
    def reweights(self) -> bool:
        """Whether any rule acts through the rows' weights."""
        return any(isinstance(rule, OnErrors) for rule in self.constraints.rules)

    def following(self, scores: Array, offset: float) -> Self:
        """These rows for a correction, whose loss is its distance from a learner's `scores`.

        Only the labels can lower a group's errors, so under such a rule they stay the targets.
        """
        if self.reweights:
            return replace(self, offset=offset)
        loss = self.loss_function.of_predictions()
        return replace(self, loss_function=loss, targets=loss.mean(scores), offset=offset)

    def outcomes(self, scores: Array) -> Scored:
        loss = self.loss_function.at(self.loss_targets, scores, self.mean)
        return Scored(self, scores, loss, self.thresholding, self.offset)

    def loss(self, outcomes: Scored) -> float:
        losses = self.loss_function.losses(self.loss_targets, outcomes.scores)
        return float(self._total(losses)[0]) / self.constant_totals[0]

    def constant_loss(self, feasible: bool) -> float:
        return 1.0

    def is_nearly_constant(self, outcomes: Scored) -> bool:
        return self.rows.std(outcomes.scores) < 1e-6

    def variance(self, outcomes: Scored) -> float:
        return outcomes.ranks.std**2

    def mean(self, per_row: Array) -> float:
        """The weighted mean over the rows of all workers."""
        total = self.rows.allreduce(np.array([dot(self.weights, per_row)]))[0]
        return float(total / self.constraints.row_weights.rows)

    def priced(self, solution: Solution) -> Solution:
        """The solution with the shadow price of each rule, in units of the loss."""
        now = replace(self, offset=solution.model.offset).evaluate(solution.fit.scores)
        each = _by_rule(
            self.constraints, self.objective.prices(solution.multipliers, now), now.point
        )
        prices = [rule.form.shadow_price(part, np.nan_to_num(at.values)) for rule, part, at in each]
        return replace(solution, prices=prices)


class ScoreObjective(TrainingObjective):
    """The gradient of row i is w_i (l'(s_i) + H_i D_i), and its hessian H_i is the plain one.

    A Newton step thus ends at the plain model's score less the displacement D_i, which the rules
    give. No label is flipped, so rows that the rules treat alike keep their order.
    """

    data: ScoreData

    def prices(self, multipliers: Array, evaluation: Evaluation) -> Array:
        if not multipliers.any():
            return multipliers
        each = _by_rule(self.data.constraints, multipliers, evaluation.point)
        prices = [rule.prices(part * _unit(rule, now), now).ravel() for rule, part, now in each]
        loss, weight = self.data.constant_totals
        return np.concatenate(prices) * weight / loss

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
        for rule, part, now in _by_rule(self.data.constraints, multipliers, point):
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
            fixed += ranked - local_means(
                ranked, self.data.weights[at.rows], at.bins, self.data.rows
            )
        return totals[1:]

    def gradient(self, multipliers: Array, now: Evaluation) -> Array:
        """The gradient of multipliers . violations in the scores, which `now` has for these rows."""
        data, at = self.data, Placement(now.outcomes, slice(None), now.scores)
        total = self.pushes(multipliers, now.point, at, gradient=True)[0]
        for rule, part, point in _by_rule(data.constraints, multipliers, now.point):
            if rule.reweights and part.any():
                total += rule.push(part, point, at) * rule.error_slopes(now.outcomes)
        return total * data.weights / data.constraints.row_weights.rows

    def for_booster(
        self,
        plain: Array,
        rows: Array | slice,
        multipliers: Array,
        latest: Evaluation | None,
    ) -> Objective:
        """The pushes are computed once, at the first scores that the booster passes in."""
        own = np.abs(self.data.rows.distribute(plain)), self.data.loss_targets
        weights, targets = (part[rows].astype(np.float32) for part in own)
        displacements: Array | None = None

        def objective(scores: Array) -> tuple[Array, Array]:
            nonlocal weights, displacements
            if latest is not None and displacements is None:
                at = Placement(latest.outcomes, rows, scores)
                displacements, added = self.pushes(multipliers, latest.point, at).astype(np.float32)
                weights = self._reweighted(weights, added)
            return self.data.loss_function.objective(targets, scores, weights, displacements)

        return objective

    def signed_weights(self, plain: Array, multipliers: Array, point: Linearizations) -> Array:
        """Sample weights cannot displace scores, so only rules on errors act here."""
        if not self.data.reweights:
            return plain
        assert isinstance(point[0], ScoreLinearization)
        at = Placement(point[0].now, slice(None), np.zeros(len(plain)))
        added = self.pushes(multipliers, point, at)[1]
        return np.sign(plain) * self._reweighted(np.abs(plain), added)

    def _reweighted(self, weights: Array, added: Array) -> Array:
        if not self.data.reweights:
            return weights
        changed = weights * np.maximum(1 + added, MIN_WEIGHT)
        before, after = self.data.rows.allreduce(np.array([weights.sum(), changed.sum()]))
        return changed * np.float32(before / after)

    def for_network(
        self, loop: Any, plain: Array, multipliers: Array, latest: Evaluation | None
    ) -> Callable[[int], None]:
        def step(number: int) -> None:
            rows = loop.batch(number)
            objective = self.for_booster(plain, rows, multipliers, latest)
            loop.follow(rows, lambda scores: objective(scores)[0])

        return step


class _ScoreSteps(LeafSteps):
    data: ScoreData

    def targets(
        self, weights: Array, now: Evaluation, scores: Array, rows: Array | slice, band: float
    ) -> tuple[Array, Array]:
        """Each row counts by its hessian, so that the moves cost as little loss as they can."""
        data, at = self.data, Placement(now.outcomes, rows, scores)
        mass = data.weights[rows] * data.loss_function.curvature(scores)
        return mass, -mass * data.objective.pushes(weights, now.point, at)[0]

    def effects(self, weights: Array, now: Evaluation, moves: Array, shares: Array) -> Array:
        """To first order, through the rules' windows."""
        at = Placement(now.outcomes, slice(None), now.scores)
        gradient = self.data.objective.pushes(weights, now.point, at, gradient=True)[0]
        return shares * self.data.mean(gradient * moves)

    def sensitivities(self, now: Evaluation) -> Array:
        return self.data.objective.response(now).slopes(self.data.constraints, now.point)

    def unit(self, scores: Array) -> float:
        """A regressor's scores have the scale of its labels, which may be any."""
        return (self.data.rows.std(scores) or 1.0) if self.data.of_numbers else super().unit(scores)


def _by_rule(constraints: Constraints, vector: Array, point: Linearizations) -> Iterator[Any]:
    """Each rule with its part of a vector over the constraints, and its linearisation."""
    return zip(constraints.rules, constraints.split(vector), point, strict=True)


def _unit(rule: ScoreRule, point: ScoreLinearization) -> float:
    """The displacement, or the added weight, that a multiplier of 1 stands for.

    Whatever the scale of the labels, multipliers are then about 1, and each rule's multipliers times
    its violations are in the same unit, so that they can be added up.
    """
    data = point.now.data
    assert isinstance(data, ScoreData)
    least = min(other.power for other in data.constraints.rules if isinstance(other, ScoreRule))
    labels, scores = data.scales
    return labels ** (rule.power - least) * (1.0 if rule.reweights else scores)


class _Response(Response):
    def __init__(self, objective: ScoreObjective, evaluation: Evaluation) -> None:
        self._objective, self.level = objective, 1 / evaluation.outcomes.ranks.std

    def slopes(self, constraints: Constraints, point: Linearizations) -> Array:
        each = _by_rule(self._objective.data.constraints, np.zeros(len(constraints)), point)
        slopes = (_unit(rule, now) * rule.slopes(now).ravel() for rule, _, now in each)
        return np.concatenate([np.zeros(0), *slopes])

    def along(self, constraints: Constraints, change: Array, point: Linearizations) -> float:
        assert isinstance(point[0], ScoreLinearization)
        at = Placement(point[0].now, slice(None), point[0].now.scores)
        pushes = partial(self._objective.pushes, change, point, at)
        return self._objective.data.mean((pushes() * pushes(gradient=True)).sum(axis=0))
