"""Leaf refitting: small changes of leaf values that close what violations remain.

Each step moves the multipliers, regresses the costs of the training rows near the
threshold on the leaves, and goes as far along that direction as the validation rows call for. The
validation rows thus set only the multipliers and one step length, as they do while boosting.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from evenhand.constraints.system import Linearizations
from evenhand.learners.base import Run
from evenhand.solvers.base import Problem
from evenhand.solvers.selection import Iterate
from evenhand.utils.checks import Array
from evenhand.utils.numeric import inverse

MAX_TREES = 30
MAX_ENTRIES = 10_000_000
"""A limit on rows x trees, which bounds the memory and the time of a step."""
MAX_STEPS = 200
MOMENTUM = 0.7
STRIDES = (0.25, 0.5, 1.0, 2.0, 4.0)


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
    """Step until the rules are met with half of the `margins`, or nothing has improved for a while."""
    count = min(
        start.trees,
        MAX_TREES,
        max(MAX_ENTRIES // int(problem.train.constraints.row_weights.rows), 5),
    )
    leaves = run.leaves(start.trees, count)
    widest = np.maximum(*(part.max(axis=0, initial=0) for part in leaves))
    ends = np.cumsum(problem.train.rows.allreduce(widest + 1).astype(int))
    search = _Search(problem, run, start, margins, *(_indicators(part, ends) for part in leaves))
    best, least, since = (search.change, search.scores, search.iterate), search.infeasibility, 0
    patience = 25 if len(problem.validation.constraints) < 100_000 else 3
    for _ in range(min(MAX_STEPS, 8 * patience)):
        if not least or since >= patience or not search.step():
            break
        since += 1
        if search.infeasibility < least:
            least, since = search.infeasibility, since if search.infeasibility > 0.9 * least else 0
        if search.iterate.key(worth) < best[2].key(worth):
            best = search.change, search.scores, search.iterate
    return Refitted(np.split(best[0], ends[:-1]), *best[1:])


def _indicators(leaves: Array, ends: Array) -> Any:
    """Rows x leaves of all the trees."""
    columns = (leaves + np.append(0, ends[:-1]).astype(leaves.dtype)).ravel()
    starts = np.arange(0, leaves.size + 1, leaves.shape[1], dtype=np.int32)
    return sparse.csr_array((np.ones(leaves.size), columns, starts), (len(leaves), ends[-1]))


class _Search:
    def __init__(
        self, problem: Problem, run: Run, start: Scores, margins: Array, train: Any, validation: Any
    ) -> None:
        self._problem, self._constraints = problem, problem.validation.constraints
        self._train_leaves, self._validation_leaves, self._rows = train, validation, run.rows
        self._train, self._validation, self._margins = start.train, start.validation, margins
        self._width = 0.5 * float(np.clip(problem.train.rows.std(start.train), 1e-3, 1))
        self._multipliers = np.zeros(len(self._constraints))
        self._standard_errors = problem.validation.evaluate(start.validation).standard_errors
        self.change = np.zeros(train.shape[1])
        self._evaluate()

    def _evaluate(self) -> None:
        evaluation = self._problem.validation.evaluate(self._validation)
        self._point, self.scores = evaluation.point, self._validation
        self.iterate = self._problem.record(evaluation, self._standard_errors)
        self.infeasibility = infeasibility(self._problem, self._point, self._margins)

    def _nearness(self, scores: Array) -> Array:
        return 1 / (1 + (scores / self._width) ** 2)

    def step(self) -> bool:
        """Move once. False if nothing shows a way forward."""
        constraints, point = self._constraints, self._point
        train, validation = self._problem.train, self._problem.validation
        violations = constraints.violations(point, self._margins)
        gain = inverse(
            constraints.squared_slopes(constraints.row_weights.squared_weight_ratio, point)
        )
        multipliers = constraints.project(MOMENTUM * self._multipliers + gain * violations, gain)
        self._multipliers = multipliers

        near = self._nearness(self._train) + 0.02
        costs = train.rows.distribute(train.constraints.costs(multipliers, point))[self._rows]
        pull, weight = (
            train.rows.allreduce(self._train_leaves.T @ part) for part in (costs * near, near)
        )
        direction = -pull / (weight + 1)
        moves = self._validation_leaves @ direction
        density = self._nearness(self._validation) / (np.pi * self._width)
        costs = validation.rows.distribute(constraints.costs(multipliers, point))
        slope, squares, rows = validation.rows.allreduce(
            np.array([-(costs * density) @ moves, moves @ moves, len(moves)])
        )
        if not squares:
            return False
        newton = multipliers @ np.maximum(violations, 0) / slope if slope > 0 else np.inf
        length = self._length(moves, min(newton, 2 * self._width / np.sqrt(squares / rows)), gain)

        self.change = self.change + length * direction
        self._train = self._train + length * (self._train_leaves @ direction)
        self._validation = self._validation + length * moves
        self._evaluate()
        return True

    def _length(self, moves: Array, guess: float, gain: Array) -> float:
        """About the shortest step that meets the rules; failing that, the one that gets nearest."""
        constraints, distances, short = self._constraints, [], 0.0
        for stride in STRIDES:
            point = self._problem.validation.evaluate(
                self._validation + stride * guess * moves
            ).point
            if not (worst := infeasibility(self._problem, point, self._margins)):
                return (
                    stride * guess
                    if self._problem.margin.size
                    else self._shortest(moves, short, stride * guess)
                )
            pressure = constraints.project(
                gain * constraints.violations(point, self._margins), gain
            )
            distances.append((worst == np.inf, pressure**2 @ inverse(gain), stride * guess))
            short = stride * guess
        return min(distances)[2]

    def _shortest(self, moves: Array, short: float, enough: float) -> float:
        for _ in range(4):
            middle = (short + enough) / 2
            point = self._problem.validation.evaluate(self._validation + middle * moves).point
            short, enough = (
                (short, middle) if self._constraints.worst(point) <= 0 else (middle, enough)
            )
        return enough
