"""Whole fits of the learner at chosen multipliers, and the choice among them."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.constraints.system import Readings
from evenhand.inputs.checks import Array
from evenhand.learners.base import Model
from evenhand.learners.refitting import BlendedModel, plain_signs, refitter
from evenhand.solvers.blending import blend
from evenhand.solvers.problem import Problem, Solution, progress
from evenhand.solvers.selection import Iterate, best, history_of, shortfall

MOST_BLENDED = 8


@dataclass(frozen=True)
class Trial:
    """One fit, seen on the judged rows. `violations` include the user's margin."""

    multipliers: Array
    scores: Array
    at: Readings
    errors: Array
    violations: Array
    iterate: Iterate


class Trials:
    """Starts with the plain fit. Keeps a model only while it could still be the one chosen."""

    def __init__(self, problem: Problem, most: int, expected: int) -> None:
        self.problem, self.most, self._expected = problem, most, expected
        self.made: list[Trial] = []
        self._models: dict[int, Model] = {}
        self._blend: tuple[Model, Iterate] | None = None
        self._learner = refitter(problem.estimator, problem.train, problem.seed)
        self._plain = plain_signs(problem.train.labels, self._learner.weights)
        constraints = problem.judged.constraints
        self.fit(np.zeros(len(constraints)), constraints.read(problem.judged.labels))

    @property
    def spent(self) -> bool:
        return len(self.made) >= self.most

    def fit(self, multipliers: Array, at: Readings) -> Trial:
        """Fit under these multipliers, with moving denominators linearised at `at`."""
        problem, constraints = self.problem, self.problem.judged.constraints
        model = self._learner.fit(problem.train.signed_weights(self._plain, multipliers, at))
        scores = model.scores(problem.judged.features)
        decisions = scores > 0
        at, errors = constraints.read(decisions), constraints.standard_errors(decisions)
        violations = constraints.violations(at, problem.margin * errors)
        iterate = Iterate.of(problem.judged, decisions, at)
        self._models[len(self.made)] = model
        self.made.append(Trial(multipliers, scores, at, errors, violations, iterate))
        self._forget_outdone()
        progress.get()(len(self.made), max(self._expected, len(self.made) + 1))
        return self.made[-1]

    @property
    def any_met(self) -> bool:
        return any(trial.iterate.met and not trial.iterate.constant for trial in self.made)

    def _forget_outdone(self) -> None:
        kept = list(self._models)
        leader = kept[best([self.made[position].iterate for position in kept])]
        nearest = self.made[leader].violations.max(initial=0)
        to_blend = [] if self.any_met else [0, *kept[-MOST_BLENDED:]]
        for position in set(kept) - {leader, *to_blend}:
            trial = self.made[position]
            if not (trial.iterate.met and trial.violations.max(initial=0) < nearest):
                del self._models[position]

    def try_blend(self) -> bool:
        """Look for a mean of the models so far that meets the rules, which then is the solution."""
        kept = list(self._models)
        weights, iterate = blend(self.problem.judged, np.array([self.made[k].scores for k in kept]))
        if iterate.met and not iterate.constant:
            used = np.flatnonzero(weights)
            self._blend = (
                BlendedModel([self._models[kept[k]] for k in used], weights[used]),
                iterate,
            )
        return self._blend is not None

    def solution(self, prices: Array) -> Solution:
        """The best model, where missing the margin counts at these prices."""
        if self._blend is not None:
            history = history_of([*(t.iterate for t in self.made), self._blend[1]], len(self.made))
            return Solution(
                self._blend[0], len(self.made), history, prices, None, self.made[0].scores
            )
        kept = list(self._models)
        priced = [
            replace(trial.iterate, shortfall=shortfall(prices, trial.violations))
            for trial in (self.made[position] for position in kept)
        ]
        chosen = kept[best(priced)]
        history = history_of([trial.iterate for trial in self.made], chosen)
        trial = self.made[chosen]
        return Solution(
            self._models[chosen],
            len(self.made),
            history,
            trial.multipliers if trial.iterate.met else prices,
            trial.scores,
            self.made[0].scores,
        )
