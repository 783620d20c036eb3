"""Algorithm 1 of the multiplier paper: the learner is refitted after each step of the multipliers."""

from typing import Any

import numpy as np

from evenhand.inputs.checks import check_count, check_number
from evenhand.learners.refitting import plain_signs, refitter, refitting_obstacle
from evenhand.multipliers.controller import Controller, crowd_of
from evenhand.multipliers.models import as_multipliers
from evenhand.solvers.problem import Problem, Solution, Solver, progress
from evenhand.solvers.selection import Iterate, shortfall
from evenhand.solvers.snapshots import Snapshots

PACE = 0.5


class BestResponse(Solver):
    """Refits any scikit-learn classifier `rounds` times, under any multiplier model.

    With `step`, the multipliers take projected gradient steps of that size, as the paper's Theorem 1
    assumes; by default their steps are scaled as in `Boosting`. `iterate` is "best", "balanced",
    "last", "mixture" (of all rounds) or "shrunk" (the best mixture).
    """

    def __init__(
        self,
        *,
        multipliers: Any = None,
        rounds: int = 40,
        step: float | None = None,
        iterate: str = "best",
    ) -> None:
        self.multipliers = multipliers
        self.rounds = rounds
        self.step = step
        self.iterate = iterate

    def _obstacle(self, estimator: Any) -> str | None:
        return refitting_obstacle(estimator)

    def _solve(self, problem: Problem) -> Solution:
        judged, constraints = problem.judged, problem.judged.constraints
        rounds = check_count("rounds", self.rounds) if len(constraints) else 1
        step = None if self.step is None else check_number("step", self.step, 0, strict=True)
        controller = Controller(constraints, as_multipliers(self.multipliers), PACE, problem.seed)
        snapshots = Snapshots(problem, self.iterate)
        learner = refitter(problem.estimator, problem.train, problem.seed)
        plain = plain_signs(problem.train.labels, learner.weights)
        multipliers, anchor = controller.settled, constraints.read(judged.labels)
        for done in range(rounds):
            model = learner.fit(problem.train.signed_weights(plain, multipliers, anchor))
            scores = model.scores(judged.features)
            at, errors = constraints.read(scores > 0), constraints.standard_errors(scores > 0)
            if done == 0:  # as in the guided search, moving denominators are linearised once
                anchor = constraints.at_bounds(at) if constraints.worst(at) < np.inf else anchor
            if step is None:
                violations = constraints.violations(at, problem.margins(errors, controller.settled))
                multipliers = controller.update(violations, errors, crowd_of(scores), anchor)
            else:
                violations = constraints.violations(at, problem.margin * errors)
                multipliers = controller.ascend(violations, step)
            missing = shortfall(controller.settled, violations, problem.missing(at, errors))
            snapshots.add(Iterate.of(judged, scores > 0, at, missing), lambda model=model: model)  # type: ignore[misc]
            progress.get()(done + 1, rounds)
            if not multipliers.any() and done == 0:
                break
        return snapshots.solution(lambda model: model, len(snapshots.iterates), controller.settled)
