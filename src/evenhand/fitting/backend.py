"""The interface of a backend: where the rows live while a model is trained on them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from evenhand.audits.result import Audit, Role
from evenhand.data.dataset import Part
from evenhand.fitting.provenance import DataRecord
from evenhand.fitting.proxies.measuring import Sample
from evenhand.rules.constraints.system import Constraints
from evenhand.solvers.base import Progress, Solution, Solver
from evenhand.solvers.margins import Margin
from evenhand.tasks.base import Job, Task


class LoadedData(ABC):
    """A backend's rows, split into parts and bound to the rules of one job."""

    record: DataRecord
    constraints: Constraints
    """The constraints that a solution's multipliers belong to."""
    held_out: bool
    """Whether the validation rows are other than the training rows."""
    folds = 0
    """The number of folds, under cross-fitting."""
    sizes: Mapping[Part, float]

    @abstractmethod
    def solve(self, solver: Solver, margin: Margin, progress: Progress) -> Solution:
        """Train under the rules."""

    @abstractmethod
    def audit(self, solution: Solution, part: Part, role: Role, confidence: float = 0.95) -> Audit:
        """Audit what the finished model itself makes of a part's rows."""

    @abstractmethod
    def baseline(self, solver: Solver) -> Solution:
        """Train without the rules."""

    def known_baseline(self, solution: Solution, role: Role) -> Audit | None:
        """The validation audit of the model without rules, if the solver happened to fit that model."""
        return None

    def kept_identifiers(self, solution: Solution) -> tuple[str, ...]:
        """The features whose values belong to one person each, and are inside the model."""
        return ()

    def seen_by(self, estimator: Any) -> set[Part]:
        """The parts on whose rows a frozen Evenhand model within the estimator was trained."""
        return set()

    @abstractmethod
    def sample(self) -> Sample:
        """Rows, in this process, on which to look for proxies."""


class Backend(ABC):
    """The data of a fit, wherever they are."""

    @property
    @abstractmethod
    def has_validation(self) -> bool:
        """Whether the user gave validation rows."""

    @abstractmethod
    def has_several_classes(self) -> bool:
        """Whether the training labels, read as classes, are of more than two."""

    def default_estimator(self, task: Task) -> Any:
        """The estimator for a user who names none, or None for the task's."""
        return None

    def check(self, job: Job) -> None:  # noqa: B027
        """Refuse a job that cannot run here."""

    @abstractmethod
    def load(self, job: Job) -> AbstractContextManager[LoadedData]:
        """Read, check and split the rows. They can be used until the context ends."""
