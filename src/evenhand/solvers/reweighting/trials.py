"""Whole fits of the learner at chosen multipliers, and the choice among them."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.constraints.system import Linearizations
from evenhand.learners.refitting import refitter
from evenhand.models.base import Model
from evenhand.models.composite import BlendedModel
from evenhand.solvers.base import Problem, Solution
from evenhand.solvers.data import Evaluation
from evenhand.solvers.loop import Candidate, SolverLoop
from evenhand.solvers.reweighting.blending import blend
from evenhand.solvers.selection import Iterate, best, history_of, margin_penalty
from evenhand.utils.checks import Array

MAX_BLENDED = 8


@dataclass(frozen=True)
class Trial:
    """One fit, seen on the validation rows. `violations` include the user's margin."""

    multipliers: Array
    scores: Array
    point: Linearizations
    standard_errors: Array
    violations: Array
    iterate: Iterate


class Trials(SolverLoop):
    """A loop whose multipliers a search chooses. It starts with the plain fit."""

    def __init__(self, problem: Problem, max_fits: int, expected: int) -> None:
        super().__init__(problem, expected)
        self._max_fits = max_fits
        self.made: list[Trial] = []
        self._blend: tuple[Model, Iterate] | None = None
        self._learner = refitter(problem.estimator, problem.train, problem.seed)
        self._plain = problem.train.plain_weights(self._learner.weights)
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
        signed = self.problem.train.signed_weights(self._plain, self._multipliers, self._point)
        model = self._learner.fit(signed)
        return Candidate(model.scores(self.problem.validation.features), lambda: model)

    def dual(self, constrained: Evaluation) -> float:
        point, standard_errors = constrained.point, constrained.standard_errors
        violations = constrained.data.constraints.violations(
            point, self.problem.margin * standard_errors
        )
        self.made.append(
            Trial(
                self._multipliers,
                constrained.scores,
                point,
                standard_errors,
                violations,
                Iterate.of(constrained),
            )
        )
        return 0.0

    def worth_keeping(self, rounds: list[int]) -> list[int]:
        """The best fit, those that are nearer to their margins, and those that may yet be blended."""
        leader = rounds[best([self.iterates[at] for at in rounds])]
        short = {at: self.made[at].violations.max(initial=0) for at in rounds}
        wanted = [leader] if self.any_met else [leader, 0, *rounds[-MAX_BLENDED:]]
        return [
            at
            for at in rounds
            if at in wanted or (self.iterates[at].met and short[at] < short[leader])
        ]

    def try_blend(self) -> bool:
        """Look for a mean of the models so far that meets the rules, which then is the solution."""
        kept = list(self.kept)
        weights, iterate = blend(
            self.problem.validation, np.array([self.made[k].scores for k in kept])
        )
        if iterate.met and not iterate.constant:
            used = np.flatnonzero(weights)
            self._blend = (
                BlendedModel([self.kept[kept[k]] for k in used], weights[used]),
                iterate,
            )
        return self._blend is not None

    def solution(self, multipliers: Array) -> Solution:
        """The best model, where missing the margin counts at these multipliers."""
        if self._blend is not None:
            history = history_of([*self.iterates, self._blend[1]], len(self.made))
            return Solution(
                self._blend[0], len(self.made), history, multipliers, None, self.made[0].scores
            )
        kept = list(self.kept)
        priced = [
            replace(trial.iterate, margin_penalty=margin_penalty(multipliers, trial.violations))
            for trial in (self.made[position] for position in kept)
        ]
        chosen = kept[best(priced)]
        history = history_of(self.iterates, chosen)
        trial = self.made[chosen]
        return Solution(
            self.kept[chosen],
            len(self.made),
            history,
            trial.multipliers if trial.iterate.met else multipliers,
            trial.scores,
            self.made[0].scores,
        )
