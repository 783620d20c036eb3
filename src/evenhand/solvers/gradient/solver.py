"""Networks under rules, by simultaneous gradient steps."""

from dataclasses import replace
from typing import Any

from evenhand.models.learners.base import NetworkLearner
from evenhand.solvers.base import Fit, ObjectiveKind, Problem, Solution, Solver
from evenhand.solvers.mixing import MIXTURES
from evenhand.utils.checks import check_count


class Gradient(Solver):
    """Train a network and the Lagrange multipliers by simultaneous gradient steps.

    The network descends on smooth surrogates of the rates, and the multipliers ascend on the true
    rates. This is the method of Section 6 of Narasimhan, Cotter, Zhou, Wang and Guo, "Approximate
    Heavily-Constrained Learning with Lagrange Multiplier Models" (2020).

    Parameters
    ----------
    multipliers : multiplier model, optional
        One of `evenhand.multipliers`. By default each constraint has its own multiplier.
    optimizer : str or optimizer class, default "Adagrad"
        The multipliers' optimizer, from `torch.optim`.
    learning_rate : float, optional
        A fixed learning rate for the multipliers, as in the paper. By default each step is scaled
        by its effect on the rates, and damped.
    every : int, default 2
        The multipliers move once in this many steps of the network.
    sample : int, optional
        The number of constraints that each move draws. By default it takes all.
    iterate : {"best", "balanced", "last", "mixture", "shrunk"}, default "best"
        The model to return, as for `BestResponse`.
    checkpoint : path, optional
        A file to which the run is saved as it goes, and from which it resumes if the file exists.

    Examples
    --------
    >>> import evenhand as eh
    >>> eh.solvers.Gradient(multipliers=eh.multipliers.Network((50,)), sample=100).every
    2
    """

    def __init__(
        self,
        *,
        multipliers: Any = None,
        optimizer: Any = "Adagrad",
        learning_rate: float | None = None,
        every: int = 2,
        sample: int | None = None,
        iterate: str = "best",
        checkpoint: Any = None,
    ) -> None:
        self.multipliers = multipliers
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.every = every
        self.sample = sample
        self.iterate = iterate
        self.checkpoint = checkpoint

    @property
    def objectives(self) -> set[ObjectiveKind]:
        return {ObjectiveKind.DECISIONS} if self.iterate in MIXTURES else set(ObjectiveKind)

    def obstacle(self, estimator: Any) -> str | None:
        if isinstance(estimator, NetworkLearner):
            return None
        return f"{type(estimator).__name__}, which is no torch network"

    def plain(self, problem: Problem) -> Fit | None:
        """A network that predicts numbers has no fit of its own, so it takes these steps without rules."""
        if not problem.train.of_numbers:
            return None
        free = problem.with_each(
            lambda one: replace(one, constraints=one.constraints.without_rules())
        )
        return Gradient().solve(free).fit

    def solve(self, problem: Problem) -> Solution:
        from evenhand.solvers.gradient.steps import train_network  # needs the torch extra

        check_count("every", self.every)
        check_count("sample", 1 if self.sample is None else self.sample)
        return train_network(self, problem)
