"""The outer loop of every solver, and its store of iterates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from evenhand.solvers.base import Problem
from evenhand.solvers.data import Evaluation
from evenhand.solvers.margins import OVERSHOOT
from evenhand.solvers.selection import Iterate
from evenhand.utils.checks import Array

LATE = 0.75
"""Models from before this share of the rounds count as undertrained."""


class Candidate(NamedTuple):
    """The model of one round. The functions are called only if their results are needed."""

    scores: Array
    """The scores of the validation rows."""
    keep: Callable[[], Any]
    """Returns the state from which this model can be rebuilt."""
    train_scores: Callable[[], Array] | None = None


class SolverLoop(ABC):
    """Rounds of a primal step, which gives a model, and a dual step, which moves the multipliers.

    `iterates` has the record of every round. `kept` has, by round, the state of each model
    that may still be chosen.
    """

    overshoot = OVERSHOOT
    prefers_late = False
    """Whether the early rounds are undertrained, as in a run that trains one model from nothing."""

    def __init__(self, problem: Problem, rounds: int) -> None:
        self.problem, self.rounds = problem, rounds
        self.iterates: list[Iterate] = []
        self.kept: dict[int, Any] = {}
        self._least_loss = np.inf

    @abstractmethod
    def primal(self) -> Candidate:
        """Train under the current multipliers."""

    @abstractmethod
    def dual(self, constrained: Evaluation) -> None:
        """Update the multipliers from the model's violations on the constraint set."""

    def standard_errors(self, evaluation: Evaluation) -> Array:
        return evaluation.standard_errors

    @property
    def max_margin_cost(self) -> float:
        """The loss that the margin may cost."""
        return self.problem.max_margin_cost(self._least_loss)

    def margins(self, evaluation: Evaluation, multipliers: Array) -> Array:
        """How far inside each bound to aim. See `evenhand.solvers.margins`."""
        wanted = (self.problem.margin.size + self.overshoot) * self.standard_errors(evaluation)
        usable = evaluation.data.constraints.capped(evaluation.point, wanted)
        prices = evaluation.data.objective.prices(multipliers, evaluation)
        return self.problem.margin.aim(usable, prices, self.max_margin_cost) * usable

    def best(self, rounds: Iterable[int]) -> int:
        """The best of these rounds, and the latest among equals.

        Of regressors that miss a rule, and of rankers that miss a rule for each query, late ones come
        first. An early one is nearly constant or random, which spares it violations and makes it useless.
        """
        max_cost, late = self.max_margin_cost, LATE * self.rounds * self.prefers_late
        regresses = self.problem.validation.pointwise and self.problem.validation.of_numbers

        def key(at: int) -> tuple[Any, ...]:
            iterate = self.iterates[at]
            misses = not iterate.met if regresses else iterate.penalized_loss is not None
            return misses and at < late, iterate.key(max_cost), -at

        return min(rounds, key=key)

    def worth_keeping(self, rounds: list[int]) -> list[int]:
        """Of the rounds whose models are at hand, those that may still be chosen."""
        return rounds

    def finished(self, validation: Evaluation, constrained: Evaluation) -> bool:
        """Called at the end of each round: whether to stop before all rounds are done."""
        return False

    def step(self) -> bool:
        """Run one round. Returns whether it is to be the last."""
        problem, candidate, now = self.problem, self.primal(), len(self.iterates)
        constrained = validation = problem.validation.evaluate(candidate.scores)
        if problem.constrained is not problem.validation:
            assert candidate.train_scores is not None
            constrained = problem.constrained.evaluate(candidate.train_scores())
        same = constrained is validation
        iterate = problem.record(validation, self.standard_errors(validation) if same else None)
        self.iterates.append(iterate)
        self._least_loss = min(self._least_loss, iterate.loss)
        self.dual(constrained)
        kept = self.worth_keeping([*self.kept, now])
        self.kept = {at: candidate.keep() if at == now else self.kept[at] for at in kept}
        last = self.finished(validation, constrained)
        problem.progress(now + 1, self.rounds)
        return last

    def run(self) -> None:
        while len(self.iterates) < self.rounds and not self.step():
            pass
