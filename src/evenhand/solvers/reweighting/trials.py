"""Whole fits of the learner at chosen multipliers, and the choice among them."""

from dataclasses import dataclass

import numpy as np

from evenhand.models.composite import BlendedModel
from evenhand.rules.constraints.system import Linearizations
from evenhand.solvers.base import Fit, Problem, Solution
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.refits import refits
from evenhand.solvers.reweighting.blending import blend
from evenhand.solvers.selection import Iterate, history_of
from evenhand.utils.checks import Array

MAX_BLENDED = 8


@dataclass(frozen=True)
class Trial:
    """One fit, seen on the validation rows. `violations` include the margin."""

    multipliers: Array
    evaluation: Evaluation
    violations: Array
    iterate: Iterate

    @property
    def point(self) -> Linearizations:
        return self.evaluation.point


class Trials(SolverLoop):
    """A loop whose multipliers a search chooses. It starts with the plain fit."""

    overshoot = 0.0

    def __init__(self, problem: Problem, max_fits: int, expected: int) -> None:
        super().__init__(problem, expected)
        self._max_fits = max_fits
        self.made: list[Trial] = []
        self._blend: tuple[Fit, Iterate] | None = None
        self._learner = refits(problem)
        constraints = problem.validation.constraints
        self.fit(np.zeros(len(constraints)), constraints.linearize(problem.validation.labels))

    @property
    def spent(self) -> bool:
        return len(self.made) >= self._max_fits

    @property
    def any_met(self) -> bool:
        return any(iterate.met and not iterate.constant for iterate in self.iterates)

    def fit(self, multipliers: Array, point: Linearizations) -> Trial:
        """Fit under these multipliers, with moving denominators linearised at `point`."""
        self._multipliers, self._point = multipliers, point
        self.rounds = max(self.rounds, len(self.made) + 2)
        self.step()
        return self.made[-1]

    def primal(self) -> Candidate:
        train, learner = self.problem.train, self._learner
        fit = learner.fit(train.signed_weights(learner.plain, self._multipliers, self._point))
        return Candidate(fit.scores, lambda: fit)

    def dual(self, constrained: Evaluation) -> None:
        margins = self.margins(constrained, self._multipliers)
        violations = constrained.data.constraints.violations(constrained.point, margins)
        self.made.append(Trial(self._multipliers, constrained, violations, self.iterates[-1]))

    def worth_keeping(self, rounds: list[int]) -> list[int]:
        """The plain fit, the best, and those that may yet be blended."""
        wanted = [0, self.best(rounds), *([] if self.any_met else rounds[-MAX_BLENDED:])]
        return [at for at in rounds if at in wanted]

    def try_blend(self) -> bool:
        """Look for a mean of the models so far that meets the rules, which then is the solution."""
        fits = list(self.kept.values())
        scores = np.array([fit.scores for fit in fits])
        weights, iterate = blend(self.problem, scores)
        if iterate.met and not iterate.constant:
            used = np.flatnonzero(weights)
            model = BlendedModel([fits[at].model() for at in used], weights[used])
            self._blend = Fit(weights @ scores, lambda: model), iterate
        return self._blend is not None

    def solution(self, multipliers: Array) -> Solution:
        """The best model. `multipliers` are the search's last."""
        iterates, chosen = self.iterates, self.best(self.kept)
        fit = self.kept[chosen]
        if self._blend is not None:
            fit, iterates, chosen = self._blend[0], [*iterates, self._blend[1]], len(iterates)
        elif iterates[chosen].met:
            multipliers = self.made[chosen].multipliers
        history = history_of(iterates, chosen)
        return Solution(fit.model(), len(self.made), history, multipliers, fit.scores, self.kept[0])
