"""What a solver is given and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from evenhand.constraints.system import Linearizations
from evenhand.models.base import Model
from evenhand.models.cutoffs import CellCutoffs
from evenhand.models.mixtures import RowHash
from evenhand.models.predictor import Predictor
from evenhand.multipliers.models import Multipliers, as_multipliers
from evenhand.solvers.data import ConstrainedData
from evenhand.utils.checks import Array

MIN_EXTRA_MARGIN, MAX_EXTRA_MARGIN = 0.1, 0.7
"""Standard errors that solvers aim further inside than the margin. A search lands on either side of
its aim, and one that is steered by held-out rows flatters itself there by about half an error."""

MAX_ACCURACY_COST = 0.0006
"""The accuracy that aiming further inside than `MIN_EXTRA_MARGIN` may cost."""


Progress = Callable[[int, int], None]
"""A callback that is told the steps done and the steps expected."""


def no_progress(done: int, expected: int) -> None:
    pass


@dataclass(frozen=True)
class Problem:
    """Minimise the estimator's loss on `train`, subject to the constraints on `validation`.

    The two are the same object if nothing is held out. `margin` is in standard errors.
    """

    estimator: Any
    train: ConstrainedData
    validation: ConstrainedData
    margin: float
    seed: int
    positive_first: bool = False
    """Whether an estimator that is already trained has the positive class first."""
    constrained_on_train: bool = False
    """Whether violations come from `train` after all, and `validation` only chooses the model."""
    progress: Progress = no_progress

    @property
    def constrained(self) -> ConstrainedData:
        """The constraint set: the rows whose violations move the multipliers."""
        return self.train if self.constrained_on_train else self.validation

    def infeasibility(self, point: Linearizations, standard_errors: Array) -> tuple[float, float]:
        """How far a model is from the rules, and then from within a standard error of its margin."""
        worst = max(self.validation.constraints.worst(point), 0.0)
        return worst, 0.0 if worst else self.margin_violation(point, standard_errors)

    def margin_violation(self, point: Linearizations, standard_errors: Array) -> float:
        """By how much a model misses its margin, beyond one standard error."""
        if self.margin <= 1:
            return 0.0
        constraints = self.validation.constraints
        near_enough = np.maximum(
            constraints.capped(point, self.margin * standard_errors) - standard_errors, 0
        )
        return float(constraints.violations(point, near_enough).max(initial=0))

    def margins(self, standard_errors: Array, multipliers: Array | None = None) -> Array:
        """How far inside each bound to aim, given the standard errors and the multipliers so far."""
        if multipliers is None or self.constrained is self.train:
            return (self.margin + MIN_EXTRA_MARGIN) * standard_errors
        affordable = MAX_ACCURACY_COST / max(multipliers.sum(), 1e-9)
        return self.margin * standard_errors + np.clip(
            affordable, MIN_EXTRA_MARGIN * standard_errors, MAX_EXTRA_MARGIN * standard_errors
        )


@dataclass(frozen=True)
class Solution:
    model: Model
    n_fits: int
    history: list[dict[str, Any]]
    multipliers: Array
    validation_scores: Array | None = None
    """The model's scores of the validation rows, if the solver has them at hand."""
    plain_scores: Array | None = None
    """Those of the model without rules, if the solver fitted one on its way."""
    cutoffs: CellCutoffs | None = None
    row_hash: RowHash | None = None

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.model, self.cutoffs, self.row_hash)


class Solver(BaseEstimator, ABC):
    """A method that trains an estimator under constraints.

    The attributes say what it needs. A task, backend or grouping that cannot give that refuses
    the solver before training.
    """

    needs_decisions = True
    """Whether it needs a 0/1 decision for each row, to reweight, to cut or to mix."""
    needs_all_rows = True
    """Whether it needs all rows in one process, as it does unless it sums only through `RowMap`."""
    needs_groups = False
    """Whether its model reads each row's groups in order to decide."""

    @abstractmethod
    def obstacle(self, estimator: Any) -> str | None:
        """What keeps this solver from training that estimator, or None."""

    @abstractmethod
    def solve(self, problem: Problem) -> Solution:
        """Train. The solution is audited afterwards, whatever the solver believes of it."""

    @property
    def multiplier_model(self) -> Multipliers:
        """What the solver's `multipliers` parameter, if it has one, stands for."""
        return as_multipliers(getattr(self, "multipliers", None))


class LostSolver(Solver):
    """Stands for a user's own solver, of which a model archive keeps only the name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def obstacle(self, estimator: Any) -> str:
        return f"anything: an archive keeps only the name of {self.name}, so give that solver again"

    def solve(self, problem: Problem) -> Solution:
        raise ValueError(f"This solver cannot train {self.obstacle(problem.estimator)}.")
