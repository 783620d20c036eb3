"""What a solver is given and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from evenhand.models.base import Model
from evenhand.models.calibration import OperatingPoint
from evenhand.models.cutoffs import CellCutoffs
from evenhand.models.learners.base import BoosterRun, ContinuedRun, Run
from evenhand.models.learners.boosters import start_run
from evenhand.models.learners.folds import CrossRun, Folds
from evenhand.models.mixtures import RowHash
from evenhand.models.predictor import Predictor
from evenhand.multipliers.models import Multipliers, as_multipliers
from evenhand.solvers.data import ConstrainedData, Evaluation
from evenhand.solvers.margins import Margin
from evenhand.solvers.selection import Iterate
from evenhand.utils.checks import Array

Progress = Callable[[int, int], None]
"""A callback that is told the steps done and the steps expected."""


def no_progress(done: int, expected: int) -> None:
    pass


@dataclass(frozen=True)
class Problem:
    """Minimise the estimator's loss on `train`, subject to the constraints on `validation`.

    The two are the same object if nothing is held out. With `folds`, the validation rows are
    among the training rows, and their scores are out of fold.
    """

    estimator: Any
    train: ConstrainedData
    validation: ConstrainedData
    margin: Margin
    seed: int
    positive_first: bool = False
    """Whether an estimator that is already trained has the positive class first."""
    constrained_on_train: bool = False
    """Whether violations come from `train` after all, and `validation` only chooses the model."""
    progress: Progress = no_progress
    folds: Folds | None = None
    start: "Start | None" = None
    """The trained learner, for a solver that leaves it as it is."""
    prepared: list[BoosterRun] | None = None
    """Where problems with the same learner and rows keep a run, so that those are binned once."""

    @property
    def constrained(self) -> ConstrainedData:
        """The constraint set: the rows whose violations move the multipliers."""
        return self.train if self.constrained_on_train else self.validation

    def start_run(self) -> Run:
        """A boosting run of the estimator, or one for each fold. Call its `restart` to begin."""
        scored = self.train if self.folds else self.validation
        if self.prepared:
            run = self.prepared[0].again()
        else:
            run = start_run(self.estimator, self.train, scored.features, self.seed)
            if self.prepared is not None:
                self.prepared.append(run.again())
        joint = CrossRun(run, self.folds) if self.folds else run
        if (start := self.start) is None or start.train_scores is None:
            return joint
        return ContinuedRun(joint, start.fit.model(), start.train_scores, start.fit.scores)

    def without_tiny_groups(self) -> "Problem":
        """The problem without the groups that are too small to measure, or itself if it has none."""
        constraints = self.validation.constraints.without_tiny_groups()
        if constraints is self.validation.constraints:
            return self
        return self.with_validation(replace(self.validation, constraints=constraints))

    def with_validation(self, validation: ConstrainedData) -> "Problem":
        """The problem with another view of the same validation rows."""
        train = validation if self.train is self.validation else self.train
        return replace(self, train=train, validation=validation)

    @cached_property
    def constant_loss(self) -> float:
        """The loss of the better constant that meets the rules, or 1 if neither does."""
        return self.validation.constant_loss(feasible=True)

    def margin_worth(self, least_loss: float) -> float:
        """The loss that the margin may cost, given the least that any model has had."""
        return self.margin.worth(self.constant_loss - least_loss) if self.margin.size else 0.0

    def record(self, evaluation: Evaluation, standard_errors: Array | None = None) -> Iterate:
        """The record of a model. `standard_errors` may be those of a similar one, to save time."""
        data, outcomes, point = evaluation.data, evaluation.outcomes, evaluation.point
        loss, worst = data.loss(outcomes), data.constraints.worst(point)
        missed = float(worst > 0)
        if self.margin.size and worst <= 0:
            errors = evaluation.standard_errors if standard_errors is None else standard_errors
            missed = data.constraints.margin_missed(point, self.margin.size * errors)
        penalized = data.penalized_loss(loss, point) if 0 < worst < np.inf else None
        error = data.error(outcomes, loss)
        return Iterate(loss, error, worst, data.is_nearly_constant(outcomes), missed, penalized)


class Fit(NamedTuple):
    """One fit of the learner: its scores of the validation rows, and a function that gives its model."""

    scores: Array
    model: Callable[[], Model]


class Start(NamedTuple):
    """A learner that was trained without the rules, in `n_fits` fits."""

    fit: Fit
    n_fits: int
    stands: bool
    """Whether it keeps the rules well enough to be returned unchanged."""
    learner: Any
    """The estimator at the end of any pipeline, with the parameters that any search chose."""
    train_scores: Array | None = None
    """Its scores of the training rows, if boosting runs are to continue from it."""


class Fallback(StrEnum):
    """The model on which the floor has set a threshold, in the place of the solver's choice."""

    OWN = "own"
    PLAIN = "plain"
    SHRUNK = "shrunk"
    """The solver's own, with its predictions drawn toward the best constant."""


@dataclass(frozen=True)
class Solution:
    model: Model
    n_fits: int
    history: list[dict[str, Any]]
    multipliers: Array
    validation_scores: Array | None = None
    """The predictor's scores of the validation rows. Under cross-fitting a solver must give them."""
    plain: Fit | None = None
    """The model without rules, if the solver fitted one on its way."""
    cutoffs: CellCutoffs | None = None
    row_hash: RowHash | None = None
    preview: Array | None = None
    """The validation scores of a partly trained plain model."""
    margin_missed: float = 0.0
    fallback: Fallback | None = None
    operating_point: OperatingPoint | None = None
    prices: list[float] | None = None
    """Per rule, the loss that a unit of its bound costs, where the multipliers alone do not tell."""
    learner: Any = None
    """For a model without rules, the estimator that was trained."""

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.model, self.cutoffs, self.row_hash, self.operating_point)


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
    cross_fits = False
    """Whether it can train on a problem's `folds`."""
    trains_scores = False
    """Whether it can keep rules on scores, and at an operating point: see `tasks.scores`."""
    trains_classes = False
    """Whether it can train a score for each of three or more classes."""
    needs_scores = False
    """Whether it trains in that way under any rules."""
    weighs_errors = False
    """Whether, if it trains no scores, it can still keep rules on the size of their errors."""

    @abstractmethod
    def obstacle(self, estimator: Any) -> str | None:
        """What keeps this solver from training that estimator, or None."""

    @abstractmethod
    def solve(self, problem: Problem) -> Solution:
        """Train. The solution is audited afterwards, whatever the solver believes of it."""

    def pose(self, problem: Problem) -> Problem:
        """The problem to solve, given the user's, whose estimator may still be a pipeline or a search."""
        return problem

    @property
    def chooses_best(self) -> bool:
        """Whether it is to return the best model that it can, and so gets a floor under it."""
        return getattr(self, "iterate", "best") == "best"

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
