"""What the tasks with one label a row share: the split into parts and folds, bound to the rules."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np

from evenhand.audits.bound import audit_decisions
from evenhand.audits.result import Audit, Role
from evenhand.data.dataset import (
    Arguments,
    Dataset,
    Part,
    check_persons_apart,
    persons_of,
    sensitive_of,
)
from evenhand.data.labels import Classes, all_classes, read_labels
from evenhand.data.persons import if_repeated
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.models.calibration import OperatingPoint
from evenhand.models.learners.folds import Folds
from evenhand.rules.constraints.system import Constraints, bind
from evenhand.rules.declarations import Rule
from evenhand.rules.rule_sets import check_features, columns_of
from evenhand.solvers.base import ObjectiveKind
from evenhand.solvers.data import ConstrainedData, RowMap, Rows
from evenhand.tasks.base import Job, Split, Task
from evenhand.tasks.scores.data import ScoreData
from evenhand.tasks.splitting import (
    MAX_AUTO_ROWS,
    TWO_FOLDS_FROM,
    Splits,
    counted,
    dealt,
    from_splitter,
    hold_out,
    holds_copies,
    is_scarce,
    set_aside,
    strata_of,
    strata_of_persons,
)
from evenhand.utils.checks import Array

Reported = tuple[Array | None, Array | None]
"""The decisions, and the probabilities or predictions, that an audit reads."""


class RowTask(Task):
    """A task whose rows each have a label, a weight and a person."""

    def read_labels(self, values: Any, argument: str) -> Array:
        """The user's labels, checked."""
        return read_labels(values, argument)

    def read(self, arguments: Arguments, suffix: str, pos_label: Any) -> Dataset:
        return Dataset.read(arguments, suffix, self.read_labels)

    def examples(self, labels: Array) -> Array:
        """The distinct labels, or for numbers their extremes. Workers send these for `classes` to read."""
        return all_classes(labels, "y")

    def merging(self, labels: Array) -> Array:
        """The labels as the rules read them. Rows that agree in these and in their groups can merge."""
        return labels

    def outputs(self, scores: Array, exact: bool) -> Array:
        """The one number that an audit needs of each row's scores. With `exact`, a rule reads scores."""
        return scores

    def variance_power(self, job: Job) -> float | None:
        """The power of the learner's loss, if that is a Poisson, gamma or Tweedie deviance."""
        return None

    @abstractmethod
    def read_outputs(self, outputs: Array, point: OperatingPoint | None, exact: bool) -> Reported:
        """What an audit reads of the `outputs` or, with `exact`, of the scores themselves."""

    def audit(
        self, data: Any, scores: Array, point: OperatingPoint | None, role: Role, confidence: float
    ) -> Audit:
        constraints = data.audited if isinstance(data, ScoreData) else data.constraints
        decisions, reported = self.read_outputs(scores, point, exact=True)
        return audit_decisions(constraints, data.labels, decisions, confidence, role, reported)

    @abstractmethod
    def classes(self, job: Job, labels: Array) -> Classes | None:
        """The classes, if there are any, of the user's labels. The job's estimator is fitted to them."""

    @abstractmethod
    def data(
        self, job: Job, rows: Rows, trained_on: Array, classes: Classes | None
    ) -> ConstrainedData:
        """Some rows as solvers see them. `trained_on` has the labels of the training rows."""

    def kinds(self, labels: Array) -> Array:
        """A code for each label, by which a split is stratified."""
        return labels

    def check_features(
        self, rules: Sequence[Rule], classes: Classes | None, data: Dataset, kinds: Array
    ) -> None:
        """See `rules.check_features`. `kinds` are those of the rows' labels."""
        check_features(rules, data.features, data.sensitive, kinds)

    def bind(
        self,
        rules: Sequence[Rule],
        classes: Classes | None,
        labels: Array,
        row_weights: RowWeights,
        sensitive: Sensitive | None,
        validation: Array | None = None,
    ) -> Constraints:
        """See `rules.constraints.system.bind`."""
        return bind(rules, self.merging(labels), row_weights, sensitive, validation)

    def split(self, job: Job, datasets: list[Dataset], assignment: Any) -> Split:
        whole, others = datasets[0], datasets[1:]
        classes = self.classes(job, whole.labels)
        kinds = self.kinds(encoded(classes, whole, "y"))
        self.check_features(job.rules, classes, whole, kinds)
        for other in others:
            check_persons_apart(whole, other)
        copies = assignment is None and holds_copies(job.rules, whole)
        given, kept, aside = whole, np.arange(len(kinds)), None
        if job.certifies:
            kept, rows = set_aside(whole, job.seed)
            given, aside = whole.take(kept), whole.take(rows)
        if assignment is None and job.validates and not isinstance(job.cv, None | str | Integral):
            assignment = from_splitter(job.cv, kinds, whole.person, kept)
        split = self._validate(job, classes, [given, *others], assignment)
        split = replace(split, copies=copies)
        if aside is None:
            return split
        labels = encoded(classes, aside, "y")
        fixed = [rule.rule for rule in split.parts[Part.VALIDATION].constraints.rules]
        sensitive = sensitive_of([aside], columns_of(fixed))
        row_weights = RowWeights(aside.weights, person=if_repeated(persons_of([aside])))
        constraints = self.bind(fixed, classes, labels, row_weights, sensitive)
        tested = self.data(
            job, _rows(aside, labels, constraints), split.parts[Part.TRAIN].labels, classes
        )
        return replace(split, parts={**split.parts, Part.CERTIFICATION: tested})

    def _validate(
        self, job: Job, classes: Classes | None, datasets: list[Dataset], splits: Splits | None
    ) -> Split:
        """The training and the validation data. One split is a holdout, and several are folds."""
        labels = np.concatenate([encoded(classes, part, "y_val") for part in datasets])
        weights, rows = np.concatenate([part.weights for part in datasets]), np.arange(len(labels))
        sensitive, apart = sensitive_of(datasets, columns_of(job.rules)), len(datasets) > 1
        person = persons_of(datasets)
        row_weights = RowWeights(weights, person=if_repeated(person))
        bound = partial(self.bind, job.rules, classes, labels, row_weights, sensitive)
        on_all = cache(bound)
        if apart:
            splits = [(rows[: len(datasets[0].labels)], rows[len(datasets[0].labels) :])]
        elif splits is None and job.validates and (job.holdout or job.cv):
            strata, count = strata_of(job.rules, weights, self.kinds(labels), sensitive), job.cv
            strata = strata if row_weights.person is None else strata_of_persons(strata, person)
            if count == "auto":
                two = job.objective is ObjectiveKind.DECISIONS and len(rows) >= TWO_FOLDS_FROM
                count = 3 - two if len(rows) < MAX_AUTO_ROWS and is_scarce(on_all()) else None
            if count:
                splits = dealt(strata, person, count, job.seed)
            else:
                held = hold_out(strata, job.holdout, job.seed)[person]
                splits = [(rows[~held], rows[held])]
        if not all(weights[part].any() for pair in splits or () for part in pair):
            raise ValueError(
                f"Splitting {counted(person)} leaves none to train on or none to validate on. Give "
                "more rows, or set holdout=0."
            )
        folds = Folds(splits) if splits and len(splits) > 1 else None
        train, validating = (
            (rows, rows) if not splits else (rows, folds.validation) if folds else splits[0]
        )
        held = np.bincount(validating, minlength=len(rows)) > 0
        constraints = on_all() if held.all() else bound(held)

        def part(dataset: Dataset, taken: Array) -> ConstrainedData:
            if len(taken) == len(rows):
                found = _rows(dataset, labels, constraints)
            else:
                own = None if apart else taken
                found = _rows(dataset, labels[taken], constraints.take(taken), own)
            data = self.data(job, found, labels[train], classes)
            return replace(data, person=found.constraints.row_weights.person)

        parts = {Part.TRAIN: part(datasets[0], train)}
        parts[Part.VALIDATION] = parts[Part.TRAIN] if held.all() else part(datasets[-1], validating)
        return Split(parts, splits, classes, folds=folds)


def encoded(classes: Classes | None, dataset: Dataset, name: str) -> Array:
    """The labels as a task's data has them."""
    return dataset.labels if classes is None else classes.encode(dataset.labels, name)


def _rows(
    dataset: Dataset, labels: Array, constraints: Constraints, rows: Array | None = None
) -> Rows:
    """`labels` and `constraints` are those of the dataset's `rows`, or of all."""
    features, sensitive = dataset.features, dataset.sensitive
    if rows is not None:
        features, sensitive = features.take(rows), sensitive and sensitive.take(rows)
    weights = constraints.row_weights.weights
    return Rows(
        features, labels, weights, constraints, RowMap(labels, weights), sensitive, features
    )
