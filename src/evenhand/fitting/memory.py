"""The backend for rows in memory."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from evenhand.audits.result import Audit, Role
from evenhand.data.dataset import Arguments, Dataset, Part, persons_of
from evenhand.data.labels import has_several, read_labels
from evenhand.data.schema import Schema
from evenhand.fitting.backend import Backend, LoadedData
from evenhand.fitting.identifiers import kept_identifiers
from evenhand.fitting.learnt_types import in_one_form, known_gaps
from evenhand.fitting.provenance import DataRecord, fingerprint, label_fingerprint
from evenhand.fitting.proxies.measuring import Sample
from evenhand.fitting.recognition import TrainingRows
from evenhand.fitting.sketch import sketch_of
from evenhand.models.learners.labels import positive_comes_first
from evenhand.solvers.base import Problem, Progress, Solution, Solver
from evenhand.solvers.data import ConstrainedData
from evenhand.solvers.margins import NO_MARGIN, Margin
from evenhand.solvers.wrappers import solve_wrapped
from evenhand.tasks.base import Job, Split
from evenhand.tasks.classes import TopTwo
from evenhand.utils.checks import Array
from evenhand.utils.sampling import some_rows

SPOT_CHECKS, CLOSE = 1024, 1e-3
"""A solver's scores are checked on this many rows, and on all whose decision rounding could change."""
MAX_CONSTANTS = 100
"""Out-of-fold scores with more distinct values than this are not one constant for each fold."""
CENTRING_ROWS = 10_000
"""A linear model's contributions are measured from the means of this many rows, to bound the time."""

Solving = Callable[[Solver, Problem], Solution]


class MemoryBackend(Backend):
    """Rows are read and split once. Further jobs of the same task get the first job's split."""

    def __init__(self, training: Arguments, validation: Arguments) -> None:
        self._training, self._validation = training, validation
        self._assignment: Any = None
        self._datasets: list[Dataset] = []
        self._record: DataRecord | None = None
        self._schema: Schema | None = None
        self._solving: Solving = solve_wrapped

    @contextmanager
    def solved_by(self, solving: Solving) -> Iterator[None]:
        """Within the context, fits call this function in the place of `solve_wrapped`."""
        self._solving = solving
        try:
            yield
        finally:
            self._solving = solve_wrapped

    @property
    def has_validation(self) -> bool:
        return self._validation.given()

    def has_several_classes(self) -> bool:
        with warnings.catch_warnings(action="ignore"):  # `load` gives them
            return has_several(read_labels(self._training.y, "y"))

    @contextmanager
    def load(self, job: Job) -> Iterator[LoadedData]:
        if not (datasets := self._datasets):
            datasets.append(job.task.read(self._training, "", job.pos_label))
            if self.has_validation:
                datasets.append(job.task.read(self._validation, "_val", job.pos_label))
            self._schema = Schema.of(datasets[0].features, known_gaps(job.estimator))
            datasets[:] = in_one_form(datasets, self._schema, job.estimator)
        split = job.task.split(job, datasets, self._assignment)
        self._assignment = split.assignment
        self._record = self._record or _record_of(datasets, split, self._training.y)
        record = self._record._replace(schema=self._schema)
        yield _InMemory(job, split, record, self._solving, datasets)


def _record_of(datasets: list[Dataset], split: Split, y: Any) -> DataRecord:
    features, rows = datasets[0].features, sum(len(dataset.labels) for dataset in datasets)
    fingerprints = fingerprint(datasets), label_fingerprint(datasets[0].labels)
    person = None if datasets[0].person is None else persons_of(datasets)
    sketch = sketch_of([dataset.features for dataset in datasets], person, split.copies)
    facts = rows, *fingerprints, sketch, split.copies
    record, name = (
        DataRecord(features.names, features.width, split.classes, *facts),
        getattr(y, "name", None),
    )
    return record._replace(label=name if isinstance(name, str) else None)


class _InMemory(LoadedData):
    def __init__(
        self, job: Job, split: Split, record: DataRecord, solving: Solving, given: list[Dataset]
    ) -> None:
        self._job, self._given = job, given
        self._task, self._parts, self.record, self._solving = job.task, split.parts, record, solving
        train, validation = split.parts[Part.TRAIN], split.parts[Part.VALIDATION]
        first = bool(split.classes and positive_comes_first(job.estimator, split.classes))
        self._problem = Problem(
            job.estimator,
            train,
            validation,
            NO_MARGIN,
            job.seed,
            positive_first=first,
            constrained_on_train=split.constrained_on_train,
            folds=split.folds,
            corrector=job.task.corrector,
            max_share_change=job.max_share_change,
            wants_plain=job.baseline,
        )
        self.constraints, self.folds = self._problem.constrained.constraints, len(split.folds or ())
        self.held_out = validation is not train or bool(self.folds)
        self.sizes = {part: len(data.labels) for part, data in split.parts.items()}

    def solve(self, solver: Solver, margin: Margin, progress: Progress) -> Solution:
        problem = replace(self._problem, margin=margin, progress=progress)
        solution = self._task.finish(self._job, problem.validation, self._solving(solver, problem))
        raw = problem.train.raw
        rows = cache(lambda: raw.copy_of(some_rows(len(raw), CENTRING_ROWS)))
        return replace(solution, model=solution.model.centred(rows))

    def audit(self, solution: Solution, part: Part, role: Role, confidence: float = 0.95) -> Audit:
        data, scores = self._parts[part], solution.validation_scores
        stands = _varies if self.folds else _repeats
        if part != Part.VALIDATION or scores is None or not stands(solution, data, scores):
            scores = solution.predictor.scores(data.features, data.sensitive)
        return self._task.audit(data, scores, solution.operating_point, role, confidence)

    def baseline(self, solver: Solver) -> Solution:
        problem = self._problem.with_each(
            lambda data: replace(data, constraints=data.constraints.without_rules())
        )
        return self._task.finish(self._job, problem.validation, solve_wrapped(solver, problem))

    def kept_identifiers(self, solution: Solution) -> tuple[str, ...]:
        return kept_identifiers(solution.model, self._problem.train.raw, self._problem.train.person)

    def seen_by(self, estimator: Any) -> set[Part]:
        seen = [TrainingRows(estimator).add(one.features).seen(one.labels) for one in self._given]
        by_part = {Part.CERTIFICATION: seen[0], Part.VALIDATION: seen[-1]}
        return {part for part in by_part if by_part[part] and part in self._parts}

    def sample(self) -> Sample:
        train = self._problem.train
        features, sensitive = train.raw, train.sensitive
        if train.person is not None:  # one row a person, so that no single person's value is named
            rows = np.sort(np.unique(train.person, return_index=True)[1])
            features, sensitive = features.take(rows), sensitive and sensitive.take(rows)
        return Sample(features, sensitive, self._problem.validation.raw)

    def known_baseline(self, solution: Solution, role: Role) -> Audit | None:
        plain, data = solution.plain, self._problem.validation
        if (scores := plain.scores if plain else solution.plain_scores) is None:
            return None
        job, point = self._job, None
        if job.on_scores or job.thresholding.active:
            point = self._task.operating_point(job, data, scores, solution.model.offset)
        return self._task.audit(data, scores - (point.cut if point else 0), point, role, 0.95)


def _varies(solution: Solution, data: ConstrainedData, scores: Array) -> bool:
    """Whether the finished model tells any rows apart.

    If each fold's model is a constant of its own, the out-of-fold scores would seem to.
    """
    if len(np.unique(scores[:: 1 + len(scores) // SPOT_CHECKS], axis=0)) > MAX_CONSTANTS:
        return True
    return bool(np.ptp(solution.predictor.scores(data.features, data.sensitive), axis=0).any())


def _repeats(solution: Solution, data: ConstrainedData, scores: Array) -> bool:
    """Whether the finished model gives the scores that its solver kept.

    This is checked on evenly spaced rows and on every row close to the threshold, which saves
    most of a prediction of the validation rows.
    """
    checked = (np.abs(scores) if scores.ndim == 1 else TopTwo.of(scores).lead) < CLOSE
    checked[:: 1 + len(scores) // SPOT_CHECKS] = True
    rows, kept = np.flatnonzero(checked), scores[checked]
    sensitive = data.sensitive.take(rows) if data.sensitive and solution.cutoffs else None
    found = solution.predictor.scores(data.features.take(rows), sensitive)
    new, old = (one > 0 if one.ndim == 1 else one.argmax(axis=1) for one in (found, kept))
    return np.array_equal(new, old) and np.allclose(found, kept, atol=1e-5)
