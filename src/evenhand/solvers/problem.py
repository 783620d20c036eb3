"""What a solver is given and what it returns."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from evenhand.constraints.cells import CellCutoffs
from evenhand.constraints.system import Readings
from evenhand.inputs.checks import Array
from evenhand.learners.base import Model
from evenhand.learners.mixtures import Coin
from evenhand.solvers.decider import Decider
from evenhand.solvers.sample import Sample

LEAST_HAIR, MOST_HAIR = 0.1, 0.7
"""Standard errors that solvers aim further inside than the margin. A search lands on either side of
its aim, and one that is steered by held-out rows flatters itself there by about half an error."""

SPARE = 0.0006
"""The accuracy that aiming further inside than `LEAST_HAIR` may cost."""

progress: ContextVar[Callable[[int, int], None]] = ContextVar("progress", default=lambda *_: None)
"""Told the steps done and the steps expected."""


@dataclass(frozen=True)
class Problem:
    """Costs land on `train`; violations come from `judged`, which may be the same object."""

    estimator: Any
    train: Sample
    judged: Sample
    margin: float
    seed: int
    positive_first: bool = False
    """Whether an estimator that is already trained has the positive class first."""
    steered_by_train: bool = False
    """Whether violations come from `train` after all, and `judged` only chooses the model."""

    @property
    def steering(self) -> Sample:
        return self.train if self.steered_by_train else self.judged

    def distance(self, at: Readings, errors: Array) -> tuple[float, float]:
        """How far a model is from the rules, and then from within a standard error of its margin."""
        worst = max(self.judged.constraints.worst(at), 0.0)
        return worst, 0.0 if worst else self.missing(at, errors)

    def missing(self, at: Readings, errors: Array) -> float:
        """By how much a model misses its margin, beyond one standard error."""
        if self.margin <= 1:
            return 0.0
        constraints = self.judged.constraints
        near_enough = np.maximum(constraints.capped(at, self.margin * errors) - errors, 0)
        return float(constraints.violations(at, near_enough).max(initial=0))

    def margins(self, errors: Array, multipliers: Array | None = None) -> Array:
        """How far inside each bound to aim, given the standard errors and the prices so far."""
        if multipliers is None or self.steering is self.train:
            return (self.margin + LEAST_HAIR) * errors
        affordable = SPARE / max(multipliers.sum(), 1e-9)
        return self.margin * errors + np.clip(affordable, LEAST_HAIR * errors, MOST_HAIR * errors)


@dataclass(frozen=True)
class Solution:
    model: Model
    n_fits: int
    history: list[dict[str, Any]]
    multipliers: Array
    judged_scores: Array | None = None
    """The model's scores of the judged rows, if the solver has them at hand."""
    plain_scores: Array | None = None
    """Those of the model without rules, if the solver fitted one on its way."""
    cutoffs: CellCutoffs | None = None
    coin: Coin | None = None

    @property
    def decider(self) -> Decider:
        return Decider(self.model, self.cutoffs, self.coin)


class Solver(BaseEstimator):
    def _obstacle(self, estimator: Any) -> str | None:
        """What keeps this solver from training that estimator, or None."""
        raise NotImplementedError

    def _solve(self, problem: Problem) -> Solution:
        raise NotImplementedError
