"""Algorithm 1 of the multiplier paper: the learner is refitted after each step of the multipliers."""

from typing import Any

import numpy as np

from evenhand.learners.refitting import refitter, refitting_obstacle
from evenhand.multipliers.controller import Controller
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate
from evenhand.solvers.mixing import MixingLoop
from evenhand.solvers.selection import margin_penalty
from evenhand.utils.checks import check_count, check_number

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

    def obstacle(self, estimator: Any) -> str | None:
        return refitting_obstacle(estimator)

    def solve(self, problem: Problem) -> Solution:
        loop = _Refits(self, problem)
        loop.run()
        return loop.solution(lambda model: model, len(loop.iterates), loop.controller.integral)


class _Refits(MixingLoop):
    def __init__(self, solver: BestResponse, problem: Problem) -> None:
        constraints, step = problem.validation.constraints, solver.step
        rounds = check_count("rounds", solver.rounds) if len(constraints) else 1
        super().__init__(problem, rounds, solver.iterate)
        self._step = None if step is None else check_number("step", step, 0, strict=True)
        self.controller = Controller(constraints, solver.multiplier_model, PACE, problem.seed)
        self._learner = refitter(problem.estimator, problem.train, problem.seed)
        self._plain = problem.train.plain_weights(self._learner.weights)
        self._multipliers = self.controller.integral
        self._point = constraints.linearize(problem.validation.labels)

    def primal(self) -> Candidate:
        signed = self.problem.train.signed_weights(self._plain, self._multipliers, self._point)
        model = self._learner.fit(signed)
        return Candidate(model.scores(self.problem.validation.features), lambda: model)

    def dual(self, steering: Evaluation) -> float:
        problem, controller, constraints = self.problem, self.controller, steering.data.constraints
        point, errors = steering.point, steering.standard_errors
        if not self.iterates and constraints.worst(point) < np.inf:
            self._point = constraints.at_bounds(point)  # moving denominators are linearised once
        if self._step is None:
            violations = constraints.violations(point, problem.margins(errors, controller.integral))
            density = steering.data.density(steering.scores)
            self._multipliers = controller.update(violations, errors, density, self._point)
        else:
            violations = constraints.violations(point, problem.margin * errors)
            self._multipliers = controller.ascend(violations, self._step)
        return margin_penalty(
            controller.integral, violations, problem.margin_violation(point, errors)
        )

    def finished(self, validation: Evaluation, steering: Evaluation) -> bool:
        return len(self.iterates) == 1 and not self._multipliers.any()
