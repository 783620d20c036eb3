"""One boosting run over all workers.

Every worker runs the same `Boosting` solver on the same aggregated rows, and so finds the same
multipliers. XGBoost's collective sums the workers' histograms, and their decisions by aggregated row.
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

from evenhand.data.dataset import Part
from evenhand.data.features import Encoder
from evenhand.data.labels import Classes
from evenhand.fitting.distributed.shards import Shard
from evenhand.models.learners.xgboost import start_score
from evenhand.multipliers.controller import ThresholdDensity, bandwidth
from evenhand.rules.constraints.system import Constraints
from evenhand.solvers.band import solve_in_band
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.solvers.data import FAR_SCORE, ConstrainedData, RowMap, Rows
from evenhand.solvers.margins import NO_MARGIN, Margin
from evenhand.tasks.base import Job
from evenhand.tasks.rows import RowTask
from evenhand.tasks.scores.outcomes import Ranks
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

TIMEOUT = 600
"""Seconds that a worker waits for a silent peer. The client notices a dead one much sooner."""
SLOTS = 1 << 16
"""Workers cannot sort all scores, so cutoffs come from a summed histogram with this many slots."""


def start_tracker(workers: int, host: str) -> dict[str, Any]:
    """Start the XGBoost tracker through which the workers find one another, and return its address.

    The tracker ends when the workers are done.
    """
    tracker = RabitTracker(workers, host, timeout=TIMEOUT)
    tracker.start()

    def wait_for_workers() -> None:
        with suppress(XGBoostError):  # the workers report the failure
            tracker.wait_for()

    arguments = tracker.worker_args()
    Thread(target=wait_for_workers, daemon=True).start()
    return {**arguments, "dmlc_timeout": TIMEOUT}


class ShardRows(RowMap):
    """Maps this worker's rows, on which the learner trains, to the aggregated rows of all workers.

    `position` has the aggregated row of each local row, and `weights` has the local row's weight.
    """

    def __init__(self, labels: Array, position: Array, weights: Array) -> None:
        self.labels, self._position, self._local_weights = labels, position, weights
        self.weights = self.total(weights)

    def allreduce(self, totals: Array) -> Array:
        own = np.ravel(totals).astype(np.float64)
        return np.reshape(collective.allreduce(own, collective.Op.SUM), totals.shape)

    def total(self, per_row: Array) -> Array:
        return self.allreduce(np.bincount(self._position, per_row, len(self.labels)))

    def mean(self, per_row: Array) -> Array:
        return divide(self.total(self._local_weights * per_row), self.weights)

    def shares(self, positions: Array, width: int) -> Array:
        own = np.bincount(
            self._position * width + positions, self._local_weights, len(self.labels) * width
        )
        return divide(self.allreduce(own).reshape(-1, width), self.weights[:, None])

    def distribute(self, amounts: Array) -> Array:
        return divide(amounts, self.weights)[self._position] * self._local_weights

    def repeat(self, per_row: Array) -> Array:
        return per_row[self._position]

    def cutoffs(self, shares: Array, scores: Array) -> Array:
        """To the width of a slot, which is a four-thousandth of a standard deviation."""
        return Ranks(scores, self._local_weights, self, SLOTS).cutoffs(shares)

    def cut(self, share: float, scores: Array) -> float:
        inner = float(self.cutoffs(np.array([share]), scores)[0])
        return {0.0: FAR_SCORE, 1.0: -FAR_SCORE}.get(share, inner)

    def density(self, scores: Array) -> ThresholdDensity:
        width = bandwidth(self.std(scores))
        near = self.total(self._local_weights * (np.abs(scores) < width)) / width
        return ThresholdDensity(near.sum() / self.weights.sum(), lambda: divide(near, self.weights))


@dataclass(frozen=True)
class Plan:
    """What every worker needs for a run.

    `constraints`, `labels` and `parts` cover the aggregated rows of all workers, end to end.
    `unit` is the mean of the user's sample weights.
    """

    job: Job
    encoder: Encoder
    classes: Classes | None
    constraints: Constraints
    labels: Array
    parts: Array
    held_out: bool
    unit: float
    margin: Margin = NO_MARGIN

    def data(self, shard: Shard, start: int, part: Part) -> ConstrainedData:
        """One part of a shard whose aggregated rows begin at `start` among those of all workers."""
        assert shard.position is not None
        rows, shared = np.flatnonzero(shard.part == part), np.flatnonzero(self.parts == part)
        features, weights = shard.data.features.take(rows), shard.data.weights[rows] / self.unit
        position = np.searchsorted(shared, start + shard.position[rows])
        row_map = ShardRows(self.labels[shared], position, weights)
        task, labels = self.job.task, shard.data.labels[rows]
        assert isinstance(task, RowTask)
        constraints = self.constraints.take(shared)
        own = Rows(features, labels, weights, constraints, row_map, None, features)
        return replace(task.data(self.job, own, self.labels, self.classes), encoder=self.encoder)


def boost(
    shard: Shard, start: int, threads: int, plan: Plan, solver: Solver, tracker: dict[str, Any]
) -> tuple[Solution, Solution | None] | None:
    """Take part in the run. Only the first worker returns the solution, and any plain one."""
    estimator = clone(plan.job.estimator).set_params(n_jobs=plan.job.estimator.n_jobs or threads)
    with collective.CommunicatorContext(**tracker):
        train = plan.data(shard, start, Part.TRAIN)
        validation = plan.data(shard, start, Part.VALIDATION) if plan.held_out else train
        if train.start(train.weights) is None:  # a run would take it from its own rows
            codes = train.rows.labels ^ train.positive_first
            estimator.base_score = start_score(estimator, codes, train.rows.weights)
        problem = Problem(estimator, train, validation, plan.margin, plan.job.seed)
        problem = replace(problem, max_share_change=plan.job.max_share_change, wants_plain=True)
        solution, plain = solve_in_band(solver, problem), None
        if solution.plain:
            plain = plan.job.task.finish(plan.job, validation, problem.unchanged(solution.plain))
        solution = plan.job.task.finish(plan.job, validation, solution)
    local: dict[str, Any] = dict.fromkeys(["validation_scores", "plain", "plain_scores"])
    return None if start else (replace(solution, **local), plain and replace(plain, **local))
