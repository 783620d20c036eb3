"""A new solver, in one file."""

import numpy as np

from evenhand.models.learners.refitting import refitter, refitting_obstacle
from evenhand.solvers.base import Solution, Solver


class DualAscent(Solver):
    """Refits a classifier after each projected gradient step of the multipliers, and keeps the best."""

    def __init__(self, *, rounds=40, step=0.5):
        self.rounds = rounds
        self.step = step

    def obstacle(self, estimator):
        return refitting_obstacle(estimator)

    def solve(self, problem):
        train, validation = problem.train, problem.validation
        constraints = validation.constraints
        learner = refitter(problem.estimator, train, problem.seed)
        plain = train.plain_weights(train.weights)
        multipliers, point = np.zeros(len(constraints)), constraints.linearize(validation.labels)
        models, history = [], []
        for step in range(self.rounds):
            models.append(learner.fit(train.objective.signed_weights(plain, multipliers, point)))
            found = validation.evaluate(models[-1].scores(validation.features))
            error, violation = validation.loss(found.outcomes), constraints.worst(found.point)
            history.append({"step": step, "error": error, "violation": violation, "chosen": False})
            margins = (problem.margin.size + 0.5) * found.standard_errors
            wanted = multipliers + self.step * constraints.violations(found.point, margins)
            multipliers = constraints.project(wanted, np.ones(len(wanted)))
        best = min(history, key=lambda record: (max(record["violation"], 0), record["error"]))
        best["chosen"] = True
        return Solution(models[best["step"]], self.rounds, history, multipliers)
