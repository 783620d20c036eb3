"""Leaf refitting: small changes of leaf values that close what violations remain.

Each step adds the violated constraints up to one surrogate constraint, regresses its costs on the
leaves, and goes just far enough along that direction to meet it. The regression is on the training
rows near the threshold, so that few decisions change in vain. The validation rows set only the
weights of the sum and one step length, as they set only the multipliers while boosting.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evenhand.models.learners.base import Run
from evenhand.rules.constraints.system import Linearizations
from evenhand.solvers.base import Problem
from evenhand.solvers.data import Evaluation
from evenhand.solvers.selection import Iterate
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot, inverse

MIN_TREES, MAX_TREES = 5, 30
MAX_ENTRIES = 10_000_000
"""A limit on rows x trees, which bounds the memory and the time of a step."""

MAX_STEPS, PATIENCE = 100, 30
MANY_CONSTRAINTS = 100_000
"""Past this, steps are slow, and the search ends with the first model that meets the rules. It aims
at half of the margins, since chasing the rest in so many groups keeps pushing others out."""

AMPLE_ROWS = 100_000
"""So many validation rows are too many for the leaves to memorise, and serve for the regression too."""

MOMENTUM = 0.8
"""The share of a surrogate that stays in the next, so that a step does not undo those before."""

BAND = 0.25
"""Rows within this many standard deviations of the threshold are near it."""

LENGTHS = np.geomspace(2e-4, 2, 200)
"""The step lengths to choose from, in bands. A direction is scaled to the last."""


@dataclass(frozen=True)
class Scores:
    trees: int
    train: Array
    validation: Array


class Refitted(NamedTuple):
    """Changes to the leaves of each of the last trees, with the validation scores and their record."""

    changes: list[Array]
    scores: Array
    iterate: Iterate


def infeasibility(problem: Problem, point: Linearizations, margins: Array) -> float:
    """How far the rules are from being met with half of the `margins`."""
    constraints = problem.validation.constraints
    short = constraints.violations(point, margins / 2).max(initial=0) if problem.margin.size else 0
    return max(constraints.worst(point), short, 0.0)


def refit_leaves(
    problem: Problem, run: Run, start: Scores, margins: Array, worth: float
) -> Refitted:
    """The best model on the way to meeting the rules with half of the `margins`.

    The search ends early if nothing has improved for a while, or if the loss rules out what follows:
    it is past the cost of a model that meets the rules, or past that of a constant.
    """
    data, leaves = problem.validation, _Leaves(problem, run, start)
    constraints, now = data.constraints, data.evaluate(start.validation)
    standard_errors, weights = now.standard_errors, np.zeros(len(constraints))
    gain = inverse(data.sensitivities(now))
    best, since = Refitted(leaves.changes, now.scores, problem.record(now, standard_errors)), 0
    max_loss = max(data.constant_loss(feasible=False), best.iterate.loss + worth)
    many = len(constraints) > MANY_CONSTRAINTS
    aim = margins / 2 if many else margins
    for _ in range(MAX_STEPS):
        violations = constraints.violations(now.point, aim)
        weights = constraints.project(MOMENTUM * weights + gain * violations, gain)
        now = leaves.step(now, weights, dot(weights, violations))
        iterate, since = problem.record(now, standard_errors), since + 1
        if iterate.loss > max_loss:
            break
        if iterate.key(worth) < best.iterate.key(worth):
            best, since = Refitted(leaves.changes, now.scores, iterate), 0
        if iterate.met:
            max_loss = min(max_loss, iterate.key(worth)[1])
            if many or not infeasibility(problem, now.point, margins):
                break
        if since >= PATIENCE:
            break
    return best


class _Leaves:
    """The scores as a linear model of the `changes` to the leaves of the last trees.

    Where a row has several scores, the trees take turns to add to them.
    """

    def __init__(self, problem: Problem, run: Run, start: Scores) -> None:
        self._train, self._validation, self._rows = problem.train, problem.validation, run.rows
        self._scores, self._width = start.train, run.width
        if ample := problem.validation.constraints.row_weights.rows >= AMPLE_ROWS:
            self._train, self._scores, self._rows = (
                problem.validation,
                start.validation,
                slice(None),
            )
        rows = int(self._train.constraints.row_weights.rows)
        count = min(start.trees, MAX_TREES, max(MAX_ENTRIES // (rows * run.width), MIN_TREES))
        parts = run.leaves(start.trees, count)[1 if ample else 0 :]
        found = [part.T.astype(np.intp, order="C") for part in parts]
        self._train_leaves, self._validation_leaves = found[0], found[-1]
        self._orders = run.leaf_orders(start.trees, len(found[0]) // run.width)
        self.changes = [np.zeros(len(order.values)) for order in self._orders]
        self._band = BAND * self._train.unit(self._scores)

    def step(self, now: Evaluation, weights: Array, excess: float) -> Evaluation:
        """Move so as to lower weights . violations, which is `excess`, to 0."""
        direction = self._direction(weights, now)
        moves = self._moves(direction, self._validation_leaves)
        share = self._share(now, moves, weights, excess)
        self.changes = [old + share * new for old, new in zip(self.changes, direction, strict=True)]
        self._scores = self._scores + share * self._moves(direction, self._train_leaves)
        return self._validation.evaluate(now.scores + share * moves)

    def _direction(self, weights: Array, now: Evaluation) -> list[Array]:
        """The longest step: one pass of backfitting, in which each tree fits what the others left.

        It keeps the order of the leaves, and so does any share of it.
        """
        train, total = self._train, self._train.rows.allreduce
        found = train.leaf_targets(weights, now, self._scores, self._rows, self._band)
        mass, target = (np.ascontiguousarray(part.T).reshape(self._width, -1) for part in found)
        moves, fitted = np.zeros(mass.shape), []
        for tree, (leaf, change) in enumerate(zip(self._train_leaves, self.changes, strict=True)):
            own = tree % self._width
            parts = target[own] - mass[own] * moves[own], mass[own]
            pull, size = (total(np.bincount(leaf, part, len(change))) for part in parts)
            fitted.append(pull / (size + 1))
            moves[own] += fitted[-1][leaf]
        squares, size = total(np.array([dot((mass * moves).ravel(), moves.ravel()), mass.sum()]))
        scale = LENGTHS[-1] * self._band / (np.sqrt(squares / size) or 1)
        trees = zip(self._orders, self.changes, fitted, strict=True)
        return [order.kept(change + scale * part) - change for order, change, part in trees]

    def _share(self, now: Evaluation, moves: Array, weights: Array, excess: float) -> float:
        """The least share of the `moves` that removes the `excess`, or else as much of it as any."""
        shares = LENGTHS / LENGTHS[-1]
        left = np.maximum(excess + self._validation.effects(weights, now, moves, shares), 0)
        return float(shares[left.argmin()])

    def _moves(self, changes: list[Array], leaves: Array) -> Array:
        """What the changes add to the scores of rows with these `leaves`, trees x rows."""
        moves = np.zeros((self._width, leaves.shape[1]))
        for tree, (change, leaf) in enumerate(zip(changes, leaves, strict=True)):
            moves[tree % self._width] += change[leaf]
        return moves.T if self._width > 1 else moves[0]
