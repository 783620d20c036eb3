"""What a solver is given and what it returns."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from evenhand.constraints.cells import CellCutoffs
from evenhand.constraints.rates import dot
from evenhand.constraints.system import Constraints, Readings
from evenhand.inputs.checks import Array
from evenhand.inputs.tables import Table
from evenhand.learners.base import Model, Rows
from evenhand.learners.mixtures import Coin
from evenhand.solvers.decider import Decider

LEAST_HAIR, MOST_HAIR = 0.1, 0.7
"""Standard errors that solvers aim further inside than the margin. A search lands on either side of
its aim, and one that is steered by held-out rows flatters itself there by about half an error."""

SPARE = 0.0006
"""The accuracy that aiming further inside than `LEAST_HAIR` may cost."""

progress: ContextVar[Callable[[int, int], None]] = ContextVar("progress", default=lambda *_: None)
"""Told the steps done and the steps expected."""


@dataclass(frozen=True)
class Sample(Rows):
    constraints: Constraints
    sensitive: Table | None
    raw: Table
    """The features as the user gave them, before any step of a pipeline."""

    def error(self, decisions: Array) -> float:
        return dot(self.weights, decisions != self.labels) / float(self.weights.sum())

    def signed_weights(self, plain: Array, multipliers: Array, at: Readings) -> Array:
        """The Lagrangian as a weighted classification: label [d < 0] with weight |d|.

        Deciding 1 for row i adds d_i = plain_i + n cost_i to n times the Lagrangian, where
        plain_i = w_i (1 - 2 y_i).
        """
        signed = self.constraints.costs(len(plain) * multipliers, at)
        signed += plain
        return signed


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
        if multipliers is None or self.judged is self.train:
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
