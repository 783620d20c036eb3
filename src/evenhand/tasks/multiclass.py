"""Decisions among three or more classes. A row gets the class of highest score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evenhand.data.dataset import Dataset, Part
from evenhand.data.labels import Classes, find_several
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.models.calibration import OperatingPoint, ThresholdSettings
from evenhand.models.learners.boosters import adapter_of
from evenhand.models.learners.labels import adapt_to_labels
from evenhand.models.learners.losses import softmax
from evenhand.models.learners.pipelines import final_estimator
from evenhand.models.terms import folded
from evenhand.rules.constraints.classes import ClassConstraints, bind_classes, by_class
from evenhand.rules.declarations import Rule
from evenhand.solvers import Coefficients
from evenhand.solvers.base import ObjectiveKind, Solution
from evenhand.solvers.data import Rows
from evenhand.tasks.base import Job, Split
from evenhand.tasks.binary import BinaryTask
from evenhand.tasks.classes import MulticlassData
from evenhand.tasks.corrections import ClassCorrector
from evenhand.tasks.rows import Reported, RowTask
from evenhand.utils.checks import Array

TWO_CLASSES = "or train on one class against the rest, as in y == 'approve'"


class MulticlassTask(RowTask):
    name, remedy, auto_margin = BinaryTask.name, BinaryTask.remedy, BinaryTask.auto_margin
    corrector = ClassCorrector()

    def objective(self, rules: Sequence[Rule], thresholding: ThresholdSettings) -> ObjectiveKind:
        return ObjectiveKind.CLASSES

    def prepare(self, estimator: Any) -> Any:
        estimator = BinaryTask().prepare(estimator)
        if adapter := adapter_of(last := final_estimator(estimator)):
            adapter.without_softmax(last)
        return estimator

    def check(self, job: Job) -> None:
        if job.objective not in job.solver.objectives:
            raise ValueError(
                f"Only binary classification is supported by the {type(job.solver).__name__} solver as "
                "it is set, and y has more than two classes. Leave solver unset, or choose Boosting, "
                "Correction, or BestResponse or Gradient without a mixture."
            )
        for rule in job.rules:
            if rule.reads_scores:
                raise ValueError(
                    f"The rule '{rule}' is about scores, and with three or more classes training "
                    f"keeps only rules on decisions. Take it out, {TWO_CLASSES}."
                )
        if job.thresholding.active:
            raise ValueError(
                "Only binary classification is supported under threshold, top and calibrate. Of more "
                f"classes, a row gets that of highest score. Leave them unset, {TWO_CLASSES}."
            )

    def classes(self, job: Job, labels: Array) -> Classes:
        classes = find_several(labels, "y")
        adapt_to_labels(job.estimator, classes)
        return classes

    def each_rule(self, rules: Sequence[Rule], classes: Classes | None) -> Sequence[Rule]:
        assert classes is not None
        return by_class(rules, classes)

    def check_features(
        self, rules: Sequence[Rule], classes: Classes | None, data: Dataset, kinds: Array
    ) -> None:
        """Check each grouping once. A grouping that reads the labels gets those of its rule's class."""
        assert classes is not None
        for rule in {rule.grouping: rule for rule in by_class(rules, classes)}.values():
            positive = classes.values.tolist().index(rule.classes[0]) if rule.classes else 0
            super().check_features([rule], classes, data, kinds == positive)

    def bind(
        self,
        rules: Sequence[Rule],
        classes: Classes | None,
        labels: Array,
        row_weights: RowWeights,
        sensitive: Sensitive | None,
        validation: Array | None = None,
    ) -> ClassConstraints:
        assert classes is not None
        return bind_classes(rules, classes, labels, row_weights, sensitive, validation)

    def data(
        self, job: Job, rows: Rows, trained_on: Array, classes: Classes | None
    ) -> MulticlassData:
        constraints = rows.constraints
        assert isinstance(constraints, ClassConstraints)
        if job.rules:
            _check_present(constraints.classes, rows.rows.labels, rows.rows.weights)
        data = MulticlassData(*rows[:3], constraints, *rows[4:])
        return data.for_learner(job.estimator, trained_on)

    def split(self, job: Job, datasets: list[Dataset], assignment: Any) -> Split:
        split = super().split(job, datasets, assignment)
        train = split.parts[Part.TRAIN]
        for rows, _ in split.folds.splits if split.folds else ():
            assert split.classes is not None
            _check_present(split.classes, train.labels[rows], train.weights[rows])
        return split

    def finish(self, job: Job, data: Any, solution: Solution) -> Solution:
        """Any shift of a linear model's classes goes into its own intercepts."""
        linear = isinstance(job.solver, Coefficients)
        return replace(solution, model=folded(solution.model)) if linear else solution

    def outputs(self, scores: Array, exact: bool) -> Array:
        return scores.argmax(axis=1)

    def read_outputs(self, outputs: Array, point: OperatingPoint | None, exact: bool) -> Reported:
        if exact:
            return outputs.argmax(axis=1), softmax(outputs)
        return outputs.astype(np.intp), None

    def output_columns(
        self, scores: Array, classes: Classes | None, point: OperatingPoint | None
    ) -> dict[str, Array]:
        assert classes is not None
        names = (f"score_{value}" for value in classes.values.tolist())
        by_name = dict(zip(names, softmax(scores).T, strict=True))
        return {"decision": classes.decide(scores), **by_name}


def _check_present(classes: Classes, labels: Array, weights: Array) -> None:
    """Refuse a part of the rows in which a class has no weight."""
    absent = classes.values[np.bincount(labels, weights, len(classes.values)) == 0]
    if absent.size:
        raise ValueError(
            f"The class {absent.tolist()[0]!r} is missing from one side of a split, so the rules "
            "cannot be both trained and checked for it. Give more rows of it, or merge it with "
            "another class."
        )
