"""One boosting run over all workers.

Each runs the same `Boosting` solver on the same condensed rows, and so finds the same multipliers.
XGBoost's collective adds up their histograms, and their decisions by condensed row.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Thread
from typing import Any

import numpy as np
from sklearn.base import clone
from xgboost import collective
from xgboost.core import XGBoostError
from xgboost.tracker import RabitTracker

from evenhand.constraints.rates import divide, dot
from evenhand.constraints.system import Constraints
from evenhand.estimators.cluster.shards import Shard
from evenhand.estimators.samples import TRAIN
from evenhand.inputs.checks import Array
from evenhand.inputs.features import Encoder
from evenhand.learners.refitting import plain_signs
from evenhand.multipliers.controller import Crowd, band_of
from evenhand.solvers.problem import Problem, Solution, Solver
from evenhand.solvers.sample import Sample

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


@dataclass(frozen=True)
class ShardSample(Sample):
    """The learner's rows are this worker's. `place` puts each in a row of the constraints, which are
    everyone's and have the labels `truth`."""

    place: Array
    truth: Array

    def _total(self, per_row: Array) -> Array:
        return self.pooled(np.bincount(self.place, per_row, self.constraints.rows))

    @cached_property
    def _weight(self) -> Array:
        return self._total(self.weights)

    def decide(self, scores: Array) -> Array:
        return divide(self._total(self.weights * (scores > 0)), self._weight)

    def crowd(self, scores: Array) -> Crowd:
        band = band_of(self.spread(scores))
        near = self._total(self.weights * (np.abs(scores) < band)) / band
        return Crowd(near.sum() / self._weight.sum(), lambda: divide(near, self._weight))

    def error(self, decisions: Array) -> float:
        return dot(self._weight, np.abs(decisions - self.truth)) / float(self._weight.sum())

    def constant(self, decisions: Array) -> bool:
        return super().constant(decisions[self._weight > 0])

    def plain(self, weights: Array) -> Array:
        return plain_signs(self.truth, self._total(weights))

    def pooled(self, totals: Array) -> Array:
        return np.asarray(collective.allreduce(totals.astype(np.float64), collective.Op.SUM))

    def by_row(self, amounts: Array) -> Array:
        return divide(amounts, self._weight)[self.place] * self.weights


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

    def sample(self, shard: Shard, start: int, role: int) -> ShardSample:
        assert shard.place is not None
        given, rows, shared = (
            shard.given,
            np.flatnonzero(shard.role == role),
            np.flatnonzero(self.roles == role),
        )
        features = given.features.take(rows)
        return ShardSample(
            features,
            given.labels[rows],
            given.weights[rows] / self.unit,
            self.constraints.take(shared),
            None,
            features,
            np.searchsorted(shared, start + shard.place[rows]),
            self.labels[shared],
            encoder=self.encoder,
        )


def boost(
    shard: Shard, start: int, threads: int, plan: Plan, solver: Solver, tracker: dict[str, Any]
) -> Solution | None:
    """The first worker returns the solution."""
    train = plan.sample(shard, start, TRAIN)
    judged = train if plan.judging == TRAIN else plan.sample(shard, start, plan.judging)
    estimator = clone(plan.estimator).set_params(n_jobs=plan.estimator.n_jobs or threads)
    with collective.CommunicatorContext(**tracker):
        solution = solver._solve(Problem(estimator, train, judged, plan.margin, plan.seed))
    return None if start else replace(solution, judged_scores=None)
