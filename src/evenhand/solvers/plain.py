"""The model that ignores the rules, to compare with."""

from typing import Any

import numpy as np

from evenhand.learners.refitting import plain_signs, refitter, refitting_obstacle
from evenhand.solvers.problem import Problem, Solution, Solver


class Plain(Solver):
    def _obstacle(self, estimator: Any) -> str | None:
        return refitting_obstacle(estimator)

    def _solve(self, problem: Problem) -> Solution:
        learner = refitter(problem.estimator, problem.train, problem.seed)
        model = learner.fit(plain_signs(problem.train.labels, learner.weights))
        return Solution(model, 1, [], np.zeros(len(problem.judged.constraints)))
