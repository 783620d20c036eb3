"""The model that ignores the rules, to compare with."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from evenhand.learners.refitting import SklearnModel, plain_signs, refitter, refitting_obstacle
from evenhand.solvers.problem import Problem, Solution, Solver


class Plain(Solver):
    def _obstacle(self, estimator: Any) -> str | None:
        return None if isinstance(estimator, FrozenEstimator) else refitting_obstacle(estimator)

    def _solve(self, problem: Problem) -> Solution:
        unpriced = np.zeros(len(problem.judged.constraints))
        if isinstance(problem.estimator, FrozenEstimator):
            trained = SklearnModel(problem.estimator.estimator, problem.positive_first)
            return Solution(trained, 0, [], unpriced)
        learner = refitter(problem.estimator, problem.train, problem.seed)
        model = learner.fit(plain_signs(problem.train.labels, learner.weights))
        return Solution(model, 1, [], unpriced)
