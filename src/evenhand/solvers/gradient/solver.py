"""Networks under rules, by simultaneous gradient steps."""

from typing import Any

from evenhand.learners.base import NetworkLearner
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.utils.checks import check_count


class Gradient(Solver):
    """Trains an `eh.torch.Classifier`: it descends on surrogates, the multipliers ascend on true rates.

    The multipliers have their own `optimizer` and `learning_rate`, and move once in `every` steps.
    Each move prices all constraints, or a `sample` of that many. `iterate` is as for `BestResponse`.
    With `checkpoint`, the run is saved to that file as it goes, and resumes from it if it is there.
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
    def needs_decisions(self) -> bool:  # type: ignore[override]
        return self.iterate in ("mixture", "shrunk")

    def obstacle(self, estimator: Any) -> str | None:
        if isinstance(estimator, NetworkLearner):
            return None
        return f"{type(estimator).__name__}, which is no torch network"

    def solve(self, problem: Problem) -> Solution:
        from evenhand.solvers.gradient.steps import train_network  # needs the torch extra

        check_count("every", self.every)
        check_count("sample", 1 if self.sample is None else self.sample)
        return train_network(self, problem)
