"""What a solver is given and what it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum, StrEnum, auto
from functools import cache, cached_property, partial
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
from evenhand.rules.constraints.system import Linearizations
from evenhand.solvers.data import ConstrainedData, Evaluation
from evenhand.solvers.margins import Margin
from evenhand.solvers.selection import Iterate, history_of
from evenhand.utils.checks import Array

MADE_UP_ROWS, RARER_ROWS = 10_000, 250
"""Every real row has trained some fold, so the folds are compared on made-up rows. This many measure a
share of 2% to about a fourteenth of itself. For decisions, enough for this many of the rarest class do."""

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
    _: KW_ONLY
    positive_first: bool = False
    """Whether an estimator that is already trained has the positive class first."""
    constrained_on_train: bool = False
    """Whether violations are measured on `train`, so that `validation` only chooses the model."""
    progress: Progress = no_progress
    folds: Folds | None = None
    start: "Start | None" = None
    """The trained learner, for a solver that leaves it as it is."""
    prepared: list[BoosterRun] | None = None
    """A cache of the binned training data, shared by problems with the same learner and rows."""
    corrector: "Corrector | None" = None
    """The task's way to correct a trained learner."""
    max_share_change: float | None = None
    """The width of the band, if one applies: see `evenhand.solvers.band`."""
    wants_plain: bool = False
    """Whether the user asked for the model without rules, so that a fit of that model is to be kept."""
    plain: "Fit | None" = None
    """A classifier's model without rules, which is trained first."""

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

    def fold_scores(
        self, run: Run, scores: Array, trees: int, changes: Sequence[Array] = ()
    ) -> Callable[[], Array] | None:
        """`Solution.fold_scores` for a model with these validation `scores`, until its run restarts."""
        if not isinstance(run, CrossRun) or (folds := self.folds) is None:
            return None
        data, count = self.train, MADE_UP_ROWS
        if data.has_threshold:
            classes = np.bincount(data.labels)
            count = min(count, RARER_ROWS * len(data.labels) // classes[classes > 0].min())
        pairs = partial(folds.pairs, scores, count, self.seed)
        return cache(lambda: run.fold_scores(trees, changes, data.features, pairs()))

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

    def with_each(self, change: Callable[[Any], ConstrainedData]) -> "Problem":
        """The problem with the same change made to its training and its validation data."""
        validation = change(self.validation)
        train = validation if self.train is self.validation else change(self.train)
        return replace(self, train=train, validation=validation)

    @cached_property
    def constant_loss(self) -> float:
        """The loss of the better constant that meets the rules, or 1 if neither does."""
        data = self.validation
        # The band rules out constants, but a weak model is still weak.
        data = replace(data, constraints=data.constraints.without_band())
        return data.constant_loss(feasible=True)

    def linearized(self, latest: Evaluation) -> Evaluation:
        """An evaluation with the point at which every solver that reweights rows takes their costs.

        A rate N / D with a moving denominator keeps a bound b exactly if N - b D does, which is linear in
        the decisions. So b is where the rule wants the plain model's rate to be. The scale 1 / D is the
        plain model's too, since costs that followed a shrinking denominator would shrink it further.
        """
        constraints = latest.data.constraints
        if not latest.data.has_threshold or all(rule.rates.linear for rule in constraints.rules):
            return latest
        return replace(latest, point=constraints.at_bounds(self._plain_point or latest.point))

    @cached_property
    def _plain_point(self) -> Linearizations | None:
        """None without a plain model, or if that leaves a rate undefined."""
        point = self.plain and self.validation.evaluate(self.plain.scores).point
        return point if point and self.validation.constraints.worst(point) < np.inf else None

    def max_margin_cost(self, least_loss: float) -> float:
        """The loss that the margin may cost, given the least loss of any model so far."""
        return self.margin.max_cost(self.constant_loss - least_loss) if self.margin.size else 0.0

    def record_of(self, scores: Array) -> Iterate:
        """The record of a model that gives the validation rows these scores."""
        return self.record(self.validation.evaluate(scores))

    def unchanged(self, plain: "Fit", record: Iterate | None = None) -> "Solution":
        """The solution whose model is one that was trained without rules, and has this `record`."""
        record = record or self.record_of(plain.scores)
        return Solution(
            plain.model(),
            self.start.n_fits if self.start else 1,
            history_of([record], 0),
            np.zeros(len(self.validation.constraints)),
            validation_scores=plain.scores,
            plain=plain if self.start else None,
            fold_scores=plain.fold_scores,
            margin_missed=record.missed,
        )

    def record(self, evaluation: Evaluation, standard_errors: Array | None = None) -> Iterate:
        """The record of a model. `standard_errors` may be those of a similar model, to save time."""
        data, outcomes, point = evaluation.data, evaluation.outcomes, evaluation.point
        loss, worst = data.loss(outcomes), data.constraints.worst(point)
        missed = float(worst > 0)
        if self.margin.size and worst <= 0:
            errors = evaluation.standard_errors if standard_errors is None else standard_errors
            missed = data.constraints.margin_missed(point, self.margin.size * errors)
        penalized = data.penalized_loss(loss, point) if 0 < worst < np.inf else None
        error, constant = data.error(outcomes, loss), data.is_nearly_constant(outcomes)
        outside = data.constraints.outside_band(point)
        return Iterate(loss, error, worst, constant, missed, penalized, outside)


class Fit(NamedTuple):
    """One fit of the learner: its scores of the validation rows, and a function that gives its model."""

    scores: Array
    model: Callable[[], Model]
    fold_scores: Callable[[], Array] | None = None
    branch: Run | None = None
    """For a booster without rules, a run that starts from its earlier trees."""

    def shifted(self, amount: float | Array) -> "Fit":
        """The fit whose scores are higher by `amount`."""
        model, folds = cache(lambda: self.model().shifted(amount)), self.fold_scores
        return Fit(self.scores + amount, model, (lambda: folds() + amount) if folds else None)

    def scaled(self, factor: float, centre: float) -> "Fit":
        """The fit whose scores lie `factor` times as far from the `centre`."""
        model = cache(lambda: self.model().scaled(factor, centre))
        return Fit(centre + factor * (self.scores - centre), model)


class Start(NamedTuple):
    """A learner that was trained without the rules, in `n_fits` fits."""

    fit: Fit
    n_fits: int
    learner: Any
    """The estimator at the end of any pipeline, with the parameters that any search chose."""
    train_scores: Array | None = None
    """The learner's scores of the training rows, if boosting runs are to continue from them."""
    may_stand: bool = True
    """Whether the learner is returned unchanged if it already keeps the rules."""


class Fallback(StrEnum):
    """Which fallback replaced the solver's model."""

    OWN = "own"
    """The solver's model with another threshold."""
    PLAIN = "plain"
    """The model without rules, with another threshold."""
    SHRUNK = "shrunk"
    """The solver's model, with its predictions drawn toward the best constant."""
    UNCHANGED = "unchanged"
    """The model without rules, since training found no better one."""


@dataclass(frozen=True)
class Solution:
    model: Model
    n_fits: int
    history: list[dict[str, Any]]
    multipliers: Array
    _: KW_ONLY
    validation_scores: Array | None = None
    """The predictor's scores of the validation rows. Under cross-fitting a solver must give them."""
    plain: Fit | None = None
    """The model without rules, if the solver fitted one on its way."""
    cutoffs: CellCutoffs | None = None
    row_hash: RowHash | None = None
    plain_scores: Array | None = None
    """The validation scores of the model without rules, if that model is not kept."""
    fold_scores: Callable[[], Array] | None = None
    """If the model is a mean over folds, gives folds x rows: their scores of rows that none has seen."""
    margin_missed: float = 0.0
    fallback: Fallback | None = None
    operating_point: OperatingPoint | None = None
    prices: list[float] | None = None
    """Per rule, the loss that a unit of its bound costs, if the multipliers are in other units."""
    learner: Any = None
    """For a model without rules, the estimator that was trained."""
    binding_band: float | None = None
    """`max_share_change`, if the band holds the model back."""

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.model, self.cutoffs, self.row_hash, self.operating_point)

    @property
    def fit(self) -> Fit:
        """The model with its validation scores, which `solve_and_repair` fills in if they are missing."""
        assert self.validation_scores is not None
        return Fit(self.validation_scores, lambda: self.model, self.fold_scores)


class Corrector(ABC):
    """A task's part of the `Correction` solver. The problem's `start` is the learner to correct."""

    def following(self, problem: Problem, learner: Fit) -> Problem:
        """The problem whose validation loss is that of the correction."""
        return problem

    @abstractmethod
    def solve(
        self, problem: Problem, params: dict[str, Any], boost: Callable[[Problem], Solution]
    ) -> Solution:
        """Pose the correction as a problem for LightGBM with these `params`, and `boost` it."""


class ObjectiveKind(Enum):
    """What training minimises under the rules. The task says which kind a fit needs."""

    DECISIONS = auto()
    """The weighted error of decisions between two classes."""
    CLASSES = auto()
    """The weighted error of decisions among three or more classes."""
    PAIRS = auto()
    """The weighted error in the order of pairs of documents."""
    SCORES = auto()
    """The learner's own loss, with scores displaced by the rules. It can also keep rules on decisions."""
    ERRORS = auto()
    """The learner's own loss, where all rules bound groups' errors and so only change sample weights."""


class Solver(BaseEstimator, ABC):
    """A method that trains an estimator under constraints.

    The attributes say what the solver needs. A task, backend or grouping that cannot give that
    refuses the solver before training.
    """

    needs_all_rows = True
    """False if the solver sums only through `RowMap`, so that the rows may lie on several workers."""
    needs_groups = False
    """Whether the trained model reads each row's groups in order to decide."""
    cross_fits = False
    """Whether the solver can train on a problem's `folds`."""

    @property
    def objectives(self) -> set[ObjectiveKind]:
        """The kinds of objective that the solver can train, as it is set."""
        return {ObjectiveKind.DECISIONS}

    @abstractmethod
    def obstacle(self, estimator: Any) -> str | None:
        """What keeps this solver from training that estimator, or None."""

    @abstractmethod
    def solve(self, problem: Problem) -> Solution:
        """Train. The solution is audited afterwards, whatever the solver believes of it."""

    def plain(self, problem: Problem) -> Fit | None:
        """The model without rules, if this solver trains that in a way of its own."""
        return None

    def pose(self, problem: Problem) -> Problem:
        """The problem to solve, given the user's, whose estimator may still be a pipeline or a search."""
        return problem

    @property
    def chooses_best(self) -> bool:
        """Whether the solver is set to return its best model, which may then be repaired."""
        return getattr(self, "iterate", "best") == "best"

    @property
    def multiplier_model(self) -> Multipliers:
        """The model that the solver's `multipliers` parameter names, and by default a `Table`."""
        return as_multipliers(getattr(self, "multipliers", None))


class LostSolver(Solver):
    """Stands for a user's own solver, of which a model archive keeps only the name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def obstacle(self, estimator: Any) -> str:
        return f"anything: an archive keeps only the name of {self.name}, so give that solver again"

    def solve(self, problem: Problem) -> Solution:
        raise ValueError(f"This solver cannot train {self.obstacle(problem.estimator)}.")
