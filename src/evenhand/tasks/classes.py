"""Rows that each get one of several classes: the one of highest score.

Giving row i the class c adds d_ic = n cost_ic - w_i [y_i = c] to n times the Lagrangian. The rewards
r_ic = max_k d_ik - d_ic are not negative, and serve as the soft label and the weight of a softmax:

    loss_i = -sum_c r_ic log p_ic.

Its minimiser has p_c(x) in proportion to E[r_c | x], so the class of highest score is the one of least
expected d. Without rules this is the plain cross-entropy, and for two classes it is OmniFair's
reweighting. Arrays are rows x classes.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from evenhand.models.learners.base import Objective
from evenhand.models.learners.losses import cross_entropy, rewards_of, softmax
from evenhand.multipliers.controller import MIN_DENSITY, Response
from evenhand.rules.constraints.classes import ClassConstraints
from evenhand.rules.constraints.system import Constraints, Linearizations
from evenhand.solvers.data import Evaluation, LeafSteps, Shifts
from evenhand.tasks.decisions import FAR_WEIGHT, CostSensitive, DecisionData
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot

BAND = 0.3
"""The window that estimates the density of ties between two classes, as a share of the mean lead."""


class TopTwo(NamedTuple):
    """For each row, its `best` class and the `second`, and the `lead` of the one over the other."""

    best: Array
    second: Array
    lead: Array

    @classmethod
    def of(cls, scores: Array) -> "TopTwo":
        rows, best, others = np.arange(len(scores)), scores.argmax(axis=1), scores.copy()
        others[rows, best] = -np.inf
        second = others.argmax(axis=1)
        return cls(best, second, scores[rows, best] - scores[rows, second])

    def over_rivals(self, values: Array) -> Array:
        """Each class's value minus the best class's. For the best class, minus the second's."""
        rows = np.arange(len(values))
        found = values - values[rows, self.best][:, None]
        found[rows, self.best] = -found[rows, self.second]
        return found


@dataclass(frozen=True)
class MulticlassData(DecisionData):
    """The outcome is the position of each row's class or, where a row stands for many, their shares."""

    constraints: ClassConstraints

    @property
    def objective(self) -> "SoftmaxObjective":
        return SoftmaxObjective(self)

    @property
    def leaf_steps(self) -> "ClassSteps":
        return ClassSteps(self)

    @property
    def width(self) -> int:
        return self.constraints.width

    def start(self, weights: Array) -> Array:
        totals = self.rows.allreduce(np.bincount(self.labels, weights, self.width))
        logs = np.log(np.maximum(totals / totals.sum(), 1e-6))
        return logs - logs.mean()

    def outcomes(self, scores: Array) -> Array:
        return self.rows.shares(scores.argmax(axis=1), self.width)

    def _shares(self, outcomes: Array) -> Array:
        """For each class, the share of all weight that gets it."""
        weights = self.rows.weights
        totals = np.bincount(outcomes, weights) if outcomes.ndim == 1 else weights @ outcomes
        return totals / weights.sum()

    def variance(self, outcomes: Array) -> float:
        shares = self._shares(outcomes)
        return 1 - dot(shares, shares)

    def _wrong(self, outcomes: Array) -> Array:
        labels = self.rows.labels
        if outcomes.ndim == 1:
            return outcomes != labels
        return 1 - outcomes[np.arange(len(labels)), labels]

    def is_nearly_constant(self, outcomes: Array) -> bool:
        """Whether the rows outside the commonest class are under a sixth of what the labels have."""
        decided, true = (1 - self._shares(part).max() for part in (outcomes, self.rows.labels))
        return bool(decided <= min(true, 0.5) / 6)

    def constant_loss(self, feasible: bool) -> float:
        losses = 1 - np.bincount(self.rows.labels, self._loss_weights, self.width)
        for position in np.argsort(losses, kind="stable"):
            point = self.constraints.linearize(np.full(len(self.rows.labels), position))
            if not feasible or self.constraints.worst(point) <= 0:
                return float(losses[position])
        return 1.0

    def shifts(self, scores: Array, count: int) -> Shifts:
        """Candidate shifts of each class's intercept, with their losses."""
        top_two, found = TopTwo.of(scores), []
        leads, weights = top_two.over_rivals(scores), self.rows.distribute(self._loss_weights)
        for position, unit in enumerate(np.eye(self.width)):
            own = self._thresholds(leads[:, position], max(2 * count // self.width, 4))
            rival = np.where(top_two.best == position, top_two.second, top_two.best)
            added = weights * (1.0 * (self.labels == rival) - (self.labels == position))
            bins = np.bincount(np.searchsorted(own, leads[:, position]), added, len(own) + 1)
            totals = self.rows.allreduce(np.append(bins, dot(weights, self.labels != rival)))
            losses = totals[-1] + np.cumsum(totals[-2::-1])[-2::-1]
            found.append((own[:, None] * unit, losses))
        return Shifts(*map(np.concatenate, zip(*found, strict=True)))

    def plain_weights(self, weights: Array) -> Array:
        own = self.rows.labels == np.arange(self.width)[:, None]
        return (-self.rows.total(weights) * own).T

    def distributed(self, amounts: Array) -> Array:
        """`RowMap.distribute`, class by class."""
        return np.array([self.rows.distribute(column) for column in amounts.T]).T


class SoftmaxObjective(CostSensitive):
    data: MulticlassData

    def response(self, evaluation: Evaluation) -> Response:
        return TieDensity(self.data, softmax(evaluation.scores))

    def _surrogate(self, signed: Array) -> Objective:
        rewards = self.data.distributed(rewards_of(signed)).astype(np.float32)
        return partial(cross_entropy, rewards, rewards.sum(axis=1, keepdims=True))


class ClassSteps(LeafSteps):
    data: MulticlassData

    def _costs(self, weights: Array, now: Evaluation) -> Array:
        return self.data.distributed(self.data.constraints.costs(weights, now.point))

    def targets(
        self, weights: Array, now: Evaluation, scores: Array, rows: Array | slice, band: float
    ) -> tuple[Array, Array]:
        """A class's score counts most where it is about to win the row, or to lose it."""
        top_two = TopTwo.of(scores)
        near = 1 / (1 + (top_two.over_rivals(scores) / band) ** 2) + FAR_WEIGHT
        costs = top_two.over_rivals(self._costs(weights, now)[rows])
        return near * self.data.weights[rows, None], -near * costs

    def effects(self, weights: Array, now: Evaluation, moves: Array, shares: Array) -> Array:
        """Each row follows the upper envelope of its classes' lines, and adds a cost at every corner."""
        best, last = now.scores.argmax(axis=1), (now.scores + moves).argmax(axis=1)
        rows, added = np.flatnonzero(best != last), np.zeros(len(shares))
        costs, best = self._costs(weights, now), best[rows]
        while len(rows):
            behind = now.scores[rows, best, None] - now.scores[rows]
            faster = moves[rows] - moves[rows, best, None]
            crossings = np.divide(behind, faster, np.full(behind.shape, np.inf), where=faster > 0)
            new, share = crossings.argmin(axis=1), crossings.min(axis=1)
            change = (costs[rows, new] - costs[rows, best]) * (share <= 1)
            added += np.bincount(np.searchsorted(shares[:-1], share), change, len(shares))
            more = (new != last[rows]) & (share <= 1)
            rows, best = rows[more], new[more]
        return self.data.rows.allreduce(added).cumsum()

    def unit(self, scores: Array) -> float:
        """The mean lead of a row's class, up to 1."""
        return float(np.clip(self.data.rows.moments(TopTwo.of(scores).lead)[0], 1e-3, 1))


class TieDensity(Response):
    """The response of decisions, from how densely rows lie where their two best classes tie.

    A cost moves the probability of its class by about -n cost, so constraint j responds at the rate
    n sum_i (d h_j / d decision_i)^2 density_i, over the rows that have its class among those two.
    """

    def __init__(self, data: MulticlassData, proba: Array) -> None:
        top_two = TopTwo.of(proba)
        band = max(BAND * data.rows.moments(top_two.lead)[0], 1e-3)
        self._data, self._contest = data, top_two
        self._density = (top_two.lead < band) / (2 * band)
        self.level = max(data.rows.moments(self._density)[0], MIN_DENSITY)

    def slopes(self, constraints: Constraints, point: Linearizations) -> Array:
        data, (best, second, _) = self._data, self._contest
        near = [((best == c) | (second == c)) * self._density for c in range(data.width)]
        density = np.array(list(map(data.rows.mean, near))).T
        ratio, parts = constraints.row_weights.squared_weight_ratio, [np.zeros(0)]
        for rule, own in zip(data.constraints.rules, point, strict=True):
            both = rule.picked(density), 2 * MIN_DENSITY / data.width
            squares = (rule.form.combined(rule.rates.squared_slopes(d * ratio, own)) for d in both)
            parts.append(np.maximum(*squares).ravel())
        return constraints.row_weights.rows * np.concatenate(parts)

    def along(self, constraints: Constraints, change: Array, point: Linearizations) -> float:
        data, (best, second, _) = self._data, self._contest
        costs, rows = data.distributed(constraints.costs(change, point)), np.arange(len(best))
        near = dot(self._density, (costs[rows, best] - costs[rows, second]) ** 2)
        # The lower limit takes every pair of classes to tie equally often, at the least density.
        least = MIN_DENSITY * 2 * data.width / (data.width - 1) * costs.var(axis=1).sum()
        return constraints.row_weights.rows * data.rows.allreduce(np.array([near, least])).max()
