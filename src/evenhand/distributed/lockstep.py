"""One boosting run over all workers.

Each runs the same `Boosting` solver on the same condensed rows, and so finds the same multipliers.
XGBoost's collective adds up their histograms, and their decisions by condensed row.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Thread
from typing import Any

import numpy as np
from sklearn.base import clone
from xgboost import collective
from xgboost.core import XGBoostError
from xgboost.tracker import RabitTracker

from evenhand.constraints.system import Constraints
from evenhand.distributed.shards import Shard
from evenhand.inputs.dataset import Part
from evenhand.inputs.features import Encoder
from evenhand.multipliers.controller import ThresholdDensity, bandwidth
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.solvers.data import RowMap
from evenhand.tasks.binary import BinaryData
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

TIMEOUT = 600
"""Seconds that a worker waits for a silent peer. The client notices a dead one much sooner."""


def start_tracker(workers: int, host: str) -> dict[str, Any]:
    """Where the workers find one another. It ends when they are done."""
    tracker = RabitTracker(workers, host, timeout=TIMEOUT)
    tracker.start()

    def outlast() -> None:
        with suppress(XGBoostError):  # the workers report the failure
            tracker.wait_for()

    arguments = tracker.worker_args()
    Thread(target=outlast, daemon=True).start()
    return {**arguments, "dmlc_timeout": TIMEOUT}


class ShardRows(RowMap):
    """The learner's rows are this worker's, and the constraints' rows are totals of all workers'.

    `place` has the constraints' row of each of this worker's rows, whose weights are `own`.
    """

    def __init__(self, labels: Array, place: Array, own: Array) -> None:
        self.labels, self._place, self._own = labels, place, own
        self.weights = self.total(own)
        self.occupied = self.weights > 0

    def allreduce(self, totals: Array) -> Array:
        return np.asarray(collective.allreduce(totals.astype(np.float64), collective.Op.SUM))

    def total(self, per_row: Array) -> Array:
        return self.allreduce(np.bincount(self._place, per_row, len(self.labels)))

    def mean(self, per_row: Array) -> Array:
        return divide(self.total(self._own * per_row), self.weights)

    def distribute(self, amounts: Array) -> Array:
        return divide(amounts, self.weights)[self._place] * self._own

    def density(self, scores: Array) -> ThresholdDensity:
        width = bandwidth(self.std(scores))
        near = self.total(self._own * (np.abs(scores) < width)) / width
        return ThresholdDensity(near.sum() / self.weights.sum(), lambda: divide(near, self.weights))


@dataclass(frozen=True)
class Plan:
    """`constraints`, `labels` and `roles` are of all workers' condensed rows, end to end."""

    estimator: Any
    encoder: Encoder
    constraints: Constraints
    labels: Array
    roles: Array
    judging: int
    unit: float
    margin: float
    seed: int

    def sample(self, shard: Shard, start: int, role: int) -> BinaryData:
        assert shard.place is not None
        given, rows = shard.given, np.flatnonzero(shard.role == role)
        shared = np.flatnonzero(self.roles == role)
        features, weights = given.features.take(rows), given.weights[rows] / self.unit
        row_map = ShardRows(
            self.labels[shared], np.searchsorted(shared, start + shard.place[rows]), weights
        )
        bound = self.constraints.take(shared), row_map, None, features
        return BinaryData(features, given.labels[rows], weights, *bound, encoder=self.encoder)


def boost(
    shard: Shard, start: int, threads: int, plan: Plan, solver: Solver, tracker: dict[str, Any]
) -> Solution | None:
    """The first worker returns the solution."""
    estimator = clone(plan.estimator).set_params(n_jobs=plan.estimator.n_jobs or threads)
    with collective.CommunicatorContext(**tracker):
        train = plan.sample(shard, start, Part.TRAIN)
        validation = (
            train if plan.judging == Part.TRAIN else plan.sample(shard, start, plan.judging)
        )
        solution = solver.solve(Problem(estimator, train, validation, plan.margin, plan.seed))
    return None if start else replace(solution, validation_scores=None)
