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
from evenhand.rules.declarations import Rule, check_task
from evenhand.solvers.base import Solver
from evenhand.solvers.data import ConstrainedData
from evenhand.solvers.margins import Margin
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

    @property
    def on_scores(self) -> bool:
        """Whether training is that of `tasks.scores`."""
        moved = self.thresholding.moves_the_cut or any(rule.reads_scores for rule in self.rules)
        by_solver = self.solver.needs_scores and not self.task.several_scores
        return self.task.needs_scores or by_solver or (moved and bool(self.rules))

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
    """Whether rows repeat well beyond chance, with no ids by which to keep them together. It
    need be looked for only in the first split of some rows."""


class Task(ABC):
    """What is predicted. A task reads the labels, splits the rows and audits scores.

    Its subclass of `ConstrainedData` gives solvers the outcomes and the loss.
    """

    name: str
    """The `task` of the metrics that count its outcomes."""
    remedy: str
    """What to do about a rule of another task."""
    needs_scores = False
    """Whether it has no decisions, and so is trained as `tasks.scores` does under any rules."""
    auto_margin = Margin(1.6)
    """A rate that is this many standard errors inside a bound is truly inside about 19 times in 20."""
    several_scores = False
    """Whether a row has a score for each class, which only a solver that `trains_classes` can give."""

    @abstractmethod
    def prepare(self, estimator: Any) -> Any:
        """A copy of the user's estimator to train, or the default for None."""

    def check_rules(self, rules: Sequence[Rule]) -> None:
        """Refuse rules on the outcomes of another task."""
        check_task(rules, self.name, self.remedy)

    def check(self, job: Job) -> None:  # noqa: B027
        """Refuse settings that cannot work for this task."""

    @abstractmethod
    def read(self, arguments: Arguments, suffix: str, pos_label: Any) -> Dataset:
        """Check the training or validation arguments, whose names end with `suffix`."""

    @abstractmethod
    def split(self, job: Job, datasets: list[Dataset], assignment: Any) -> Split:
        """Split the training data, which may be followed by the user's own validation data."""

    def each_rule(self, rules: Sequence[Rule], classes: Classes | None) -> Sequence[Rule]:
        """The rules as they are bound, with one for each piece of evidence in an audit."""
        return rules

    @abstractmethod
    def baseline_solver(self, solver: Solver) -> Solver:
        """What trains the plain model that a model from `solver` is compared with."""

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
