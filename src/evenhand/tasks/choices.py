"""Rows that each get one of several classes: the one of highest score.

Giving row i the class c adds d_ic = n cost_ic - w_i [y_i = c] to n times the Lagrangian. The rewards
r_ic = max_k d_ik - d_ic are not negative, and serve as the soft label and the weight of a softmax:

    loss_i = -sum_c r_ic log p_ic.

Its minimiser has p_c(x) in proportion to E[r_c | x], so the class of highest score is the one of least
expected d. Without rules this is the plain cross-entropy, and for two classes it is OmniFair's
reweighting. Arrays are rows x classes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from lightgbm import LGBMClassifier

from evenhand.models.learners.base import Objective
from evenhand.models.learners.labels import class_weights
from evenhand.models.learners.losses import cross_entropy, rewards_of, softmax
from evenhand.models.learners.stopping import EarlyStopping
from evenhand.multipliers.controller import MIN_DENSITY, Response
from evenhand.rules.constraints.classes import ClassConstraints
from evenhand.rules.constraints.system import Constraints, Linearizations
from evenhand.solvers.data import CLOSE, FAR_WEIGHT, ConstrainedData, Evaluation, Shifts
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot

BAND = 0.3
"""Rows whose class leads by less than this share of the mean lead are about to change it."""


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
        """Each class's value less that of the best class. For that one, less that of the second."""
        rows = np.arange(len(values))
        found = values - values[rows, self.best][:, None]
        found[rows, self.best] = -found[rows, self.second]
        return found


@dataclass(frozen=True)
class MulticlassData(ConstrainedData):
    """The outcome is the position of each row's class or, where a row stands for many, their shares."""

    constraints: ClassConstraints
    class_weights: Array

    has_threshold = True

    @property
    def width(self) -> int:
        return self.constraints.width

    def start(self, weights: Array) -> Array:
        totals = self._by_class(self.labels, weights)
        logs = np.log(np.maximum(totals / totals.sum(), 1e-6))
        return logs - logs.mean()

    def _by_class(self, positions: Array, weights: Array) -> Array:
        return self.rows.allreduce(np.bincount(positions, weights, self.width))

    def for_learner(self, estimator: Any, trained_on: Array) -> Self:
        return replace(self, class_weights=class_weights(estimator, trained_on, self.width))

    def corrector(self, **settings: Any) -> Any:
        """The booster of a correction."""
        return LGBMClassifier(**settings)

    def proba(self, scores: Array) -> Array:
        """The scores on the scale on which a cost of 1 / n moves them by about 1."""
        return softmax(scores)

    def decisions(self, scores: Array) -> Array:
        return scores.argmax(axis=1)

    def is_close(self, scores: Array) -> Array:
        return TopTwo.of(scores).lead < CLOSE

    def outcomes(self, scores: Array) -> Array:
        return self.rows.shares(scores.argmax(axis=1), self.width)

    def response(self, evaluation: Evaluation) -> Response:
        return _Response(self, TopTwo.of(self.proba(evaluation.scores)))

    def _shares(self, outcomes: Array) -> Array:
        """For each class, the share of all weight that gets it."""
        weights = self.rows.weights
        totals = np.bincount(outcomes, weights) if outcomes.ndim == 1 else weights @ outcomes
        return totals / weights.sum()

    def spread(self, outcomes: Array) -> float:
        shares = self._shares(outcomes)
        return 1 - dot(shares, shares)

    @cached_property
    def _loss_weights(self) -> Array:
        """For each row of the constraints, its share of the loss."""
        weights = self.rows.weights * self.class_weights[self.rows.labels]
        return weights / weights.sum()

    def _wrong(self, outcomes: Array) -> Array:
        labels = self.rows.labels
        if outcomes.ndim == 1:
            return outcomes != labels
        return 1 - outcomes[np.arange(len(labels)), labels]

    def loss(self, outcomes: Array) -> float:
        return dot(self._loss_weights, self._wrong(outcomes))

    def error(self, outcomes: Array, loss: float) -> float:
        if not np.ptp(self.class_weights):
            return loss
        return float(np.average(self._wrong(outcomes), weights=self.rows.weights))

    def stopping_loss(self, stopping: EarlyStopping, evaluation: Evaluation) -> float:
        total = stopping.total_class_loss(self.labels, self.weights, evaluation.scores)
        return float(np.divide(*self.rows.allreduce(np.array([total, self.weights.sum()]))))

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

    def cuts(self, scores: Array, count: int) -> Shifts:
        """Each changes the score of one class, so that it goes to another share of the rows."""
        top_two, found = TopTwo.of(scores), []
        leads, weights = top_two.over_rivals(scores), self.rows.distribute(self._loss_weights)
        for position, unit in enumerate(np.eye(self.width)):
            own = self.thresholds(leads[:, position], max(2 * count // self.width, 4))
            rival = np.where(top_two.best == position, top_two.second, top_two.best)
            added = weights * (1.0 * (self.labels == rival) - (self.labels == position))
            bins = np.bincount(np.searchsorted(own, leads[:, position]), added, len(own) + 1)
            totals = self.rows.allreduce(np.append(bins, dot(weights, self.labels != rival)))
            losses = totals[-1] + np.cumsum(totals[-2::-1])[-2::-1]
            found.append((own[:, None] * unit, losses, np.arange(len(own)) == 0))
        return Shifts(*map(np.concatenate, zip(*found, strict=True)))

    def plain_weights(self, weights: Array) -> Array:
        own = self.rows.labels == np.arange(self.width)[:, None]
        return (-self.rows.total(weights) * own).T

    def _distributed(self, amounts: Array) -> Array:
        """`RowMap.distribute`, class by class."""
        return np.array([self.rows.distribute(column) for column in amounts.T]).T

    def objective(self, signed: Array) -> Objective:
        rewards = self._distributed(rewards_of(signed)).astype(np.float32)
        return partial(cross_entropy, rewards, rewards.sum(axis=1, keepdims=True))

    def descent(self, loop: Any, signed: Array) -> Callable[[int], None]:
        return partial(loop.step, signed=loop.tensor(signed))

    def _costs(self, multipliers: Array, now: Evaluation) -> Array:
        return self._distributed(self.constraints.costs(multipliers, now.point))

    def leaf_targets(
        self, weights: Array, now: Evaluation, scores: Array, rows: Array | slice, band: float
    ) -> tuple[Array, Array]:
        """A class's score counts most where it is about to win the row, or to lose it."""
        top_two = TopTwo.of(scores)
        near = 1 / (1 + (top_two.over_rivals(scores) / band) ** 2) + FAR_WEIGHT
        costs = top_two.over_rivals(self._costs(weights, now)[rows])
        return near * self.weights[rows, None], -near * costs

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
        return self.rows.allreduce(added).cumsum()

    def unit(self, scores: Array) -> float:
        """The mean lead of a row's class, up to 1."""
        return float(np.clip(self.rows.moments(TopTwo.of(scores).lead)[0], 1e-3, 1))


class _Response(Response):
    """The response of decisions, from how densely rows lie where their two best classes tie.

    A cost moves the probability of its class by about -n cost, so constraint j answers at the rate
    n sum_i (d h_j / d decision_i)^2 density_i, over the rows that have its class among those two.
    """

    def __init__(self, data: MulticlassData, top_two: TopTwo) -> None:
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
        costs, rows = data._distributed(constraints.costs(change, point)), np.arange(len(best))
        near = dot(self._density, (costs[rows, best] - costs[rows, second]) ** 2)
        # Were every pair of classes as likely to tie, at the least density.
        least = MIN_DENSITY * 2 * data.width / (data.width - 1) * costs.var(axis=1).sum()
        return constraints.row_weights.rows * data.rows.allreduce(np.array([near, least])).max()
