"""OmniFair: any learner, refitted under weights until it keeps the rules."""

from dataclasses import replace
from typing import Any

from evenhand.models.learners.refitting import refitting_obstacle
from evenhand.multipliers.controller import USUAL_LEARNING_RATE, Controller
from evenhand.multipliers.models import Table
from evenhand.solvers.base import ObjectiveKind, Problem, Solution, Solver
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.refits import refits
from evenhand.solvers.reweighting.bisection import climb
from evenhand.solvers.reweighting.guided import guide
from evenhand.solvers.reweighting.trials import Trials
from evenhand.solvers.selection import history_of
from evenhand.utils.checks import check_choice, check_count

SEARCHES = {"guided": (guide, 30, 4), "bisection": (climb, 500, 16)}
"""Each search, its default limit on fits, and the fits that it usually takes."""
PATIENCE, GAIN = 4, 1e-3
"""Weights cannot always close a gap in errors, so their search ends once 4 fits gain under 0.001."""


class Reweighting(Solver):
    """Refit any scikit-learn learner under sample weights, until it keeps the rules.

    This is the method of Zhang, Chu, Asudeh and Navathe, "OmniFair: A Declarative System for
    Model-Agnostic Group Fairness in Machine Learning" (2021).

    Parameters
    ----------
    search : {"guided", "bisection"}, default "guided"
        "guided" predicts the Lagrange multipliers from the scores of the fits so far. "bisection"
        is OmniFair's own search, its Algorithms 1 and 2.
    max_fits : int, optional
        The limit on fits: by default 30 for the first search and 500 for the second.

    Examples
    --------
    >>> import evenhand as eh
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> eh.FairClassifier(RandomForestClassifier(), solver=eh.solvers.Reweighting(max_fits=8)).solver
    Reweighting(max_fits=8)
    """

    cross_fits = True

    def __init__(self, *, search: str = "guided", max_fits: int | None = None) -> None:
        self.search = search
        self.max_fits = max_fits

    @property
    def objectives(self) -> set[ObjectiveKind]:
        return {ObjectiveKind.DECISIONS, ObjectiveKind.ERRORS}

    def obstacle(self, estimator: Any) -> str | None:
        return refitting_obstacle(estimator)

    def solve(self, problem: Problem) -> Solution:
        check_choice("search", self.search, list(SEARCHES))
        search, most, usual = SEARCHES[self.search]
        most = most if self.max_fits is None else check_count("max_fits", self.max_fits)
        if not problem.train.has_threshold:
            return _ErrorFits(problem, most).solution()
        trials = Trials(problem, most, usual)
        return trials.solution(search(trials))


class _ErrorFits(SolverLoop):
    """Rules on the size of groups' errors, kept by refitting the learner under weights.

    The Lagrangian of a bound on each group's loss is the same loss with more weight on the groups
    that break it: the bounded group loss of Agarwal, Dudik and Wu, "Fair Regression" (2019).
    """

    def __init__(self, problem: Problem, most: int) -> None:
        super().__init__(problem, most)
        self._learner = refits(problem)
        self._signed = self._learner.plain
        self.controller = Controller(problem.validation.constraints, Table(), USUAL_LEARNING_RATE)

    def primal(self) -> Candidate:
        fit = self._learner.fit(self._signed)
        return Candidate(fit.scores, lambda: fit)

    def dual(self, constrained: Evaluation) -> None:
        """A refit responds in full and at once, so only the controller's integral is used."""
        train, data, controller = self.problem.train, constrained.data, self.controller
        margins = self.margins(constrained, controller.integral)
        violations = data.constraints.violations(constrained.point, margins)
        response = data.objective.response(constrained)
        controller.update(violations, constrained.standard_errors, response, constrained.point)
        plain, point = self._learner.plain, constrained.point
        self._signed = train.objective.signed_weights(plain, controller.integral, point)

    def worth_keeping(self, rounds: list[int]) -> list[int]:
        return sorted({0, self.best(rounds)})

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        keys = [iterate.key(self.max_margin_cost) for iterate in self.iterates]
        if len(keys) <= PATIENCE:
            return len(keys) == 1 and not self.controller.integral.any()
        (_, missed, cost), (_, misses, costs) = min(keys[:-PATIENCE]), min(keys)
        return misses >= missed * (1 - GAIN) and (misses > 0 or costs > cost - GAIN)

    def solution(self) -> Solution:
        self.run()
        chosen = self.best(self.kept)
        fit, history = self.kept[chosen], history_of(self.iterates, chosen)
        solution = Solution(fit.model(), len(self.iterates), history, self.controller.integral)
        return replace(solution, validation_scores=fit.scores, plain=self.kept[0])
