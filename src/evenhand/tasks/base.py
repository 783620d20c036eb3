"""The interface of a task, and the settings of one fit."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evenhand.audits.result import Audit, Role
from evenhand.data.dataset import Arguments, Dataset, Part
from evenhand.data.labels import Classes
from evenhand.models.calibration import OperatingPoint, ThresholdSettings
from evenhand.models.learners.folds import Folds
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.metrics import is_error
from evenhand.rules.rule_sets import check_task
from evenhand.solvers.base import Corrector, ObjectiveKind, Solution, Solver
from evenhand.solvers.data import ConstrainedData
from evenhand.solvers.margins import Margin
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class Job:
    """The checked settings of one fit. `estimator` is a copy that the task has prepared."""

    task: "Task"
    rules: Sequence[Rule]
    estimator: Any
    solver: Solver
    holdout: float
    """The share of the rows that validate, where the fit does not use folds."""
    cv: Any
    """The user's folds, "auto" where the task may choose to cross-fit, or None."""
    margin: float | str
    confidence: float | None
    pos_label: Any
    seed: int
    thresholding: ThresholdSettings
    max_share_change: float | None = None
    """None unless the band applies to this fit."""
    baseline: bool = False

    @property
    def objective(self) -> ObjectiveKind:
        """The objective that the task asks for. A solver that lacks `DECISIONS` trains `SCORES` instead."""
        kind = self.task.objective(self.rules, self.thresholding)
        lacks = kind is ObjectiveKind.DECISIONS and kind not in self.solver.objectives
        return ObjectiveKind.SCORES if lacks else kind

    @property
    def on_scores(self) -> bool:
        """Whether training keeps the learner's own loss: see `tasks.scores`."""
        return self.objective in (ObjectiveKind.SCORES, ObjectiveKind.ERRORS)

    @property
    def validates(self) -> bool:
        """Whether anything needs rows that the learner was not trained on."""
        return bool(self.rules) or self.thresholding.active

    @property
    def certifies(self) -> bool:
        return self.confidence is not None and bool(self.rules)


@dataclass(frozen=True)
class Split:
    """Rows in memory, split into parts and bound to the rules.

    The validation part is the training part itself if nothing is held out. `assignment` is what the
    task needs in order to split the same rows in the same way again.
    """

    parts: Mapping[Part, ConstrainedData]
    assignment: Any = None
    classes: Classes | None = None
    constrained_on_train: bool = False
    folds: Folds | None = None
    copies: bool = False
    """Whether rows repeat well beyond chance, and have no ids. Only the first split checks this."""


class Task(ABC):
    """What is predicted. A task reads the labels, splits the rows and audits scores.

    Its subclass of `ConstrainedData` gives solvers the outcomes, the objective and any leaf steps.
    """

    name: str
    """The `task` of the metrics that count its outcomes."""
    remedy: str
    """What to do about a rule of another task."""
    auto_margin = Margin(1.6, automatic=True)
    """A rate that is this many standard errors inside a bound is truly inside about 19 times in 20."""
    corrector: Corrector | None = None

    @abstractmethod
    def objective(self, rules: Sequence[Rule], thresholding: ThresholdSettings) -> ObjectiveKind:
        """The kind of objective that these settings need."""

    @abstractmethod
    def prepare(self, estimator: Any) -> Any:
        """A copy of the user's estimator to train, or the default for None."""

    def check_rules(self, rules: Sequence[Rule]) -> None:
        """Refuse rules on the outcomes of another task."""
        check_task(rules, self.name, self.remedy)

    @abstractmethod
    def check(self, job: Job) -> None:
        """Refuse settings that cannot work for this task, and a solver that lacks the job's objective."""

    @abstractmethod
    def read(self, arguments: Arguments, suffix: str, pos_label: Any) -> Dataset:
        """Check the training or validation arguments, whose names end with `suffix`."""

    @abstractmethod
    def split(self, job: Job, datasets: list[Dataset], assignment: Any) -> Split:
        """Split the training data, which may be followed by the user's own validation data."""

    def each_rule(self, rules: Sequence[Rule], classes: Classes | None) -> Sequence[Rule]:
        """The rules as they are bound, with one for each piece of evidence in an audit."""
        return rules

    def baseline_solver(self, solver: Solver) -> Solver:
        """The solver of the plain model that a model from `solver` is compared with."""
        return Unconstrained()

    def operating_point(
        self, job: Job, data: Any, scores: Array, offset: float
    ) -> OperatingPoint | None:
        """Where a model with these scores and this `Model.offset` selects, if not simply above 0."""
        return None

    def finish(self, job: Job, data: Any, solution: Solution) -> Solution:
        """Apply any threshold, calibration or link to a solution. `data` has the validation rows."""
        return solution

    @abstractmethod
    def audit(
        self, data: Any, scores: Array, point: OperatingPoint | None, role: Role, confidence: float
    ) -> Audit:
        """Audit a predictor's scores of a part of its own `Split`."""

    @abstractmethod
    def output_columns(
        self, scores: Array, classes: Classes | None, point: OperatingPoint | None
    ) -> dict[str, Array]:
        """The columns that the command line adds to a table."""


def score_objective(rules: Sequence[Rule]) -> ObjectiveKind:
    """The objective of a model of scores under these rules."""
    on_errors = all(is_error(rule.metric) for rule in rules)
    return ObjectiveKind.ERRORS if on_errors else ObjectiveKind.SCORES


def check_trains_scores(job: Job, purpose: str) -> None:
    """Refuse a solver that lacks the job's objective, naming a rule on scores or else the `purpose`."""
    if scored := [rule for rule in job.rules if rule.reads_scores]:
        purpose = f"keep the rule '{scored[0]}', which is about scores"
    if job.objective not in job.solver.objectives:
        raise ValueError(
            f"The {type(job.solver).__name__} solver cannot {purpose}: it trains decisions alone. Leave "
            "solver unset, or choose Boosting, Correction, or Gradient without a mixture."
        )
