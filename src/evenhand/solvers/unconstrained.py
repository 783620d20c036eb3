"""The model that ignores the rules, to compare with."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from evenhand.learners.base import grow_all
from evenhand.learners.boosters import boosting_obstacle, start_run
from evenhand.learners.estimators import SklearnModel
from evenhand.learners.refitting import refitter, refitting_obstacle
from evenhand.solvers.base import Problem, Solution, Solver


class Unconstrained(Solver):
    """Fits the estimator once, as it is."""

    def obstacle(self, estimator: Any) -> str | None:
        return None if isinstance(estimator, FrozenEstimator) else refitting_obstacle(estimator)

    def solve(self, problem: Problem) -> Solution:
        estimator, train = problem.estimator, problem.train
        zeros = np.zeros(len(problem.validation.constraints))
        if isinstance(estimator, FrozenEstimator):
            return Solution(SklearnModel(estimator.estimator, problem.positive_first), 0, [], zeros)
        if boosting_obstacle(estimator) is None:
            run = start_run(estimator, train, train.features, problem.seed)
            return Solution(
                grow_all(run, train.objective(train.plain_weights(run.weights))), 1, [], zeros
            )
        learner = refitter(estimator, train, problem.seed)
        return Solution(learner.fit(train.plain_weights(learner.weights)), 1, [], zeros)
