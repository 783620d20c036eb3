"""The outer loop of every solver, and its store of iterates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from evenhand.solvers.base import Problem
from evenhand.solvers.data import Evaluation
from evenhand.solvers.selection import Iterate
from evenhand.utils.checks import Array


class Candidate(NamedTuple):
    """The model of one round. The functions are called only if their results are needed."""

    scores: Array
    """Of the validation rows."""
    keep: Callable[[], Any]
    """Returns what it takes to have this model again."""
    train_scores: Callable[[], Array] | None = None


class SolverLoop(ABC):
    """Rounds of a primal step, which gives a model, and a dual step, which answers its violations.

    `iterates` has the record of every round. `kept` has, by round, what it takes to have those
    models again that may still be chosen.
    """

    def __init__(self, problem: Problem, rounds: int) -> None:
        self.problem, self.rounds = problem, rounds
        self.iterates: list[Iterate] = []
        self.kept: dict[int, Any] = {}

    @abstractmethod
    def primal(self) -> Candidate:
        """Train under the current multipliers."""

    @abstractmethod
    def dual(self, constrained: Evaluation) -> float:
        """Answer the model's violations on the constraint set, and return its margin penalty."""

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
        self.iterates.append(Iterate.of(validation, self.dual(constrained)))
        kept = self.worth_keeping([*self.kept, now])
        self.kept = {at: candidate.keep() if at == now else self.kept[at] for at in kept}
        last = self.finished(validation, constrained)
        problem.progress(now + 1, self.rounds)
        return last

    def run(self) -> None:
        while len(self.iterates) < self.rounds and not self.step():
            pass
