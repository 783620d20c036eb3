"""Whole fits of the learner at chosen multipliers, and the choice among them."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.models.composite import BlendedModel
from evenhand.rules.constraints.system import Linearizations
from evenhand.solvers.base import Fit, Problem, Solution
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.refits import refits
from evenhand.solvers.selection import Iterate, history_of
from evenhand.utils.checks import Array

MAX_BLENDED, MAX_PASSES = 8, 12
"""Limits on the latest fits that are kept in memory for a blend, and on the passes of its search."""
SHARES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
"""The steps of a blend toward another model. It starts from the best one, so most steps are short."""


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
        fit = None if self.made else self.problem.plain
        fit = fit or self._learner.fit_under(self._multipliers, self._point)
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
        solution = Solution(fit.model(), len(self.made), history, multipliers)
        return replace(solution, validation_scores=fit.scores, plain=self.kept[0])


def blend(problem: Problem, scores: Array) -> tuple[Array, Iterate]:
    """Weights for a mean of models (the rows of `scores`) that each miss the rules, and its record.

    A refit can jump over the whole band that a rule allows, and the mean of the scores on either side
    moves through that band. The search starts at the best model and steps toward the others.
    """
    corners = np.eye(len(scores))
    options = list(corners)
    previous = None
    for done in range(MAX_PASSES):
        records = [problem.record_of(weights @ scores) for weights in options]
        chosen = min(range(len(records)), key=lambda at: (records[at].constant, records[at].key(0)))
        weights, found = options[chosen], records[chosen]
        if found.met and not found.constant:
            break
        shares = np.array(SHARES) if found != previous else np.linspace(0.01, 0.99, 15 + 7 * done)
        options = [weights + share * (corner - weights) for corner in corners for share in shares]
        options.append(weights)
        previous = found
    return weights, found
