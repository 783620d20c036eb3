"""Best responses of the learner to gradient steps of the multipliers."""

from dataclasses import replace
from typing import Any

from evenhand.models.learners.refitting import refitting_obstacle
from evenhand.multipliers.controller import Controller
from evenhand.solvers.base import ObjectiveKind, Problem, Solution, Solver
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate
from evenhand.solvers.mixing import MIXTURES, MixingLoop
from evenhand.solvers.refits import refits
from evenhand.utils.checks import check_count, check_number

LEARNING_RATE = 0.5
"""A refit responds far more than one tree does, so `Controller` treats it as a fast learner."""


class BestResponse(Solver):
    """Refit any scikit-learn classifier after each step of the Lagrange multipliers.

    This is Algorithm 1 of Narasimhan, Cotter, Zhou, Wang and Guo, "Approximate Heavily-Constrained
    Learning with Lagrange Multiplier Models" (2020).

    Parameters
    ----------
    multipliers : multiplier model, optional
        One of `evenhand.multipliers`. By default each constraint has its own multiplier.
    rounds : int, default 40
        The number of fits.
    step : float, optional
        The size of the multipliers' projected gradient steps, which the paper's Theorem 1 assumes.
        By default the steps are scaled as in `Boosting`.
    iterate : {"best", "balanced", "last", "mixture", "shrunk"}, default "best"
        The model to return: the most accurate that meets the rules; the one whose worse rank, by
        error or by violation, is best; the last; a uniform mixture of all; or the best mixture.

    Examples
    --------
    >>> import evenhand as eh
    >>> from sklearn.linear_model import LogisticRegression
    >>> solver = eh.solvers.BestResponse(multipliers=eh.multipliers.Linear(), rounds=10)
    >>> eh.FairClassifier(LogisticRegression(), solver=solver).solver.rounds
    10
    """

    cross_fits = True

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

    @property
    def objectives(self) -> set[ObjectiveKind]:
        mixes = self.iterate in MIXTURES
        return {ObjectiveKind.DECISIONS} | (set() if mixes else {ObjectiveKind.CLASSES})

    def obstacle(self, estimator: Any) -> str | None:
        return refitting_obstacle(estimator)

    def solve(self, problem: Problem) -> Solution:
        loop = _Refits(self, problem)
        loop.run()
        solution = loop.solution(lambda fit: fit, len(loop.iterates), loop.controller.integral)
        return replace(solution, plain=loop.problem.plain)


class _Refits(MixingLoop):
    def __init__(self, solver: BestResponse, problem: Problem) -> None:
        constraints, step = problem.validation.constraints, solver.step
        rounds = check_count("rounds", solver.rounds) if len(constraints) else 1
        super().__init__(problem, rounds, solver.iterate)
        self._step = None if step is None else check_number("step", step, 0, strict=True)
        self.controller = Controller(
            constraints, solver.multiplier_model, LEARNING_RATE, problem.seed
        )
        self._learner, self._multipliers = refits(problem), self.controller.integral
        self._point = constraints.linearize(problem.validation.labels)

    def primal(self) -> Candidate:
        fit = None if self.iterates else self.problem.plain
        fit = fit or self._learner.fit_under(self._multipliers, self._point)
        if self.problem.plain is None:  # the first fit has no multipliers
            self.problem = replace(self.problem, plain=fit)
        return Candidate(fit.scores, lambda: fit)

    def dual(self, constrained: Evaluation) -> None:
        controller, constraints = self.controller, constrained.data.constraints
        point, self._point = constrained.point, self.problem.linearized(constrained).point
        violations = constraints.violations(point, self.margins(constrained, controller.integral))
        if self._step is None:
            response = constrained.data.objective.response(constrained)
            self._multipliers = controller.update(
                violations, constrained.standard_errors, response, self._point
            )
        else:
            self._multipliers = controller.ascend(violations, self._step)

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        return len(self.iterates) == 1 and not self._multipliers.any()
