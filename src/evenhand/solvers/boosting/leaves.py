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
from evenhand.solvers.data import ConstrainedData, Evaluation, LeafSteps
from evenhand.solvers.selection import PAST_CONSTANT, Iterate
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot, inverse

MIN_TREES, MAX_TREES, MAX_ENTRIES = 5, 30, 10_000_000
"""How many of the last trees are refitted. More trees can single out finer sets of rows, and the
limit on rows x trees bounds the memory and the time of a step."""
MAX_STEPS, PATIENCE = 100, 30
"""Limits on all steps and on steps without improvement, which end a search for rules that cannot be met."""
MANY_CONSTRAINTS = 100_000
"""Past this, steps are slow, and the search ends with the first model that meets the rules. It aims
at half of the margins, since chasing the rest in so many groups keeps pushing others out."""
AMPLE_ROWS = 100_000
"""The leaves cannot memorise this many validation rows, which then serve for the regression too."""
MOMENTUM = 0.8
"""The share of a surrogate that stays in the next, so that a step does not undo those before."""
BAND = 0.25
"""Rows within this many standard deviations of the threshold count most, as they are cheapest to flip."""
LENGTHS = np.geomspace(2e-4, 2, 200)
"""The step lengths to choose from, in bands. They are geometric, as one row or many may need to flip."""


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
    problem: Problem, run: Run, start: Scores, margins: Array, max_cost: float
) -> Refitted:
    """The best model on the way to meeting the rules with half of the `margins`.

    The search ends early if nothing has improved for a while, or if the loss has passed the cost
    of a constant or of a model that meets the rules.
    """
    data, leaves = problem.validation, _Leaves(problem, run, start)
    constraints, now = data.constraints, data.evaluate(start.validation)
    standard_errors, weights = now.standard_errors, np.zeros(len(constraints))
    gain = inverse(_steps(data).sensitivities(now))
    best, since = Refitted(leaves.changes, now.scores, problem.record(now, standard_errors)), 0
    constant = data.constant_loss(feasible=False)
    useful = max(constant, best.iterate.loss + max_cost)
    max_loss = max(useful, constant + PAST_CONSTANT) if constraints.has_band else useful
    many = len(constraints) > MANY_CONSTRAINTS
    aim = margins / 2 if many else margins
    nearest = best.iterate.key(max_cost)
    for _ in range(MAX_STEPS):
        violations = constraints.violations(now.point, aim)
        weights = constraints.project(MOMENTUM * weights + gain * violations, gain)
        now = leaves.step(now, weights, dot(weights, violations))
        iterate, since = problem.record(now, standard_errors), since + 1
        if iterate.loss > max_loss:
            break
        if (key := iterate.key(max_cost)) < nearest:
            nearest, since = key, 0
        if key < best.iterate.key(max_cost) and (iterate.met or iterate.loss <= useful):
            best = Refitted(leaves.changes, now.scores, iterate)
        if iterate.met:
            max_loss = min(max_loss, iterate.cost(max_cost))
            if many or not infeasibility(problem, now.point, margins):
                break
        if since >= PATIENCE:
            break
    return best


def _steps(data: ConstrainedData) -> LeafSteps:
    assert data.leaf_steps is not None
    return data.leaf_steps


class _Leaves:
    """The scores as a linear model of the `changes` to the leaves of the last trees.

    Where a row has several scores, the trees take turns to add to them.
    """

    def __init__(self, problem: Problem, run: Run, start: Scores) -> None:
        self._train, self._validation, self._rows = problem.train, problem.validation, run.rows
        self._scores, self._width = start.train, run.width
        if ample := problem.validation.constraints.row_weights.rows >= AMPLE_ROWS:
            self._train, self._scores, self._rows = self._validation, start.validation, slice(None)
        rows = int(self._train.constraints.row_weights.rows)
        count = min(start.trees, MAX_TREES, max(MAX_ENTRIES // (rows * run.width), MIN_TREES))
        parts = run.leaves(start.trees, count, not ample)[1 if ample else 0 :]
        found = [part.T.astype(np.intp, order="C") for part in parts]
        self._train_leaves, self._validation_leaves = found[0], found[-1]
        self._orders = run.leaf_orders(start.trees, len(found[0]) // run.width)
        self.changes = [np.zeros(len(order.values)) for order in self._orders]
        self._band = BAND * _steps(self._train).unit(self._scores)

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

        The step, and any share of it, keeps the order that monotone constraints set among the leaves.
        """
        steps, total = _steps(self._train), self._train.rows.allreduce
        found = steps.targets(weights, now, self._scores, self._rows, self._band)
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
        """The least share of the `moves` that leaves as little of the `excess` as possible."""
        shares = LENGTHS / LENGTHS[-1]
        left = np.maximum(excess + _steps(self._validation).effects(weights, now, moves, shares), 0)
        return float(shares[left.argmin()])

    def _moves(self, changes: list[Array], leaves: Array) -> Array:
        """What the changes add to the scores of rows with these `leaves`, trees x rows."""
        moves = np.zeros((self._width, leaves.shape[1]))
        for tree, (change, leaf) in enumerate(zip(changes, leaves, strict=True)):
            moves[tree % self._width] += change[leaf]
        return moves.T if self._width > 1 else moves[0]
