"""Decisions between two classes. A row is selected where its score is above 0."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import is_classifier

from evenhand.constraints.system import Constraints, bind
from evenhand.evidence.records import Role
from evenhand.evidence.rule import gather
from evenhand.evidence.totals import DecisionTotals, audit_fingerprint
from evenhand.inputs.dataset import Arguments, Dataset, Part, sensitive_of
from evenhand.inputs.labels import Classes, find_classes
from evenhand.inputs.weights import RowWeights
from evenhand.learners.base import Objective, log_loss
from evenhand.learners.boosters import adapter_of
from evenhand.learners.pipelines import final_estimator, with_plain_columns
from evenhand.learners.refitting import signed_labels
from evenhand.learners.stopping import EarlyStopping
from evenhand.multipliers.controller import ThresholdDensity
from evenhand.rates.metrics import Metric
from evenhand.results.audit import Audit
from evenhand.rules import check_features, columns_of, need_positive
from evenhand.solvers.base import Solver
from evenhand.solvers.data import ConstrainedData, Evaluation, RowMap
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.tasks.base import Job, Split, Task
from evenhand.tasks.splitting import set_aside, validation_mask
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot


@dataclass(frozen=True)
class BinaryData(ConstrainedData):
    """The outcome is the decision, or the share of a row's weight that is selected."""

    has_threshold = True

    def outcomes(self, scores: Array) -> Array:
        return self.rows.mean(scores > 0)

    def density(self, scores: Array) -> ThresholdDensity:
        return self.rows.density(scores)

    def loss(self, outcomes: Array) -> float:
        labels, weights = self.rows.labels, self.rows.weights
        wrong = outcomes != labels if outcomes.dtype == bool else np.abs(outcomes - labels)
        return dot(weights, wrong) / float(weights.sum())

    def stopping_loss(self, stopping: EarlyStopping, evaluation: Evaluation) -> float:
        own = [
            stopping.total_loss(self.labels, self.weights, evaluation.scores),
            self.weights.sum(),
        ]
        return float(np.divide(*self.rows.allreduce(np.array(own))))

    def is_constant(self, outcomes: Array) -> bool:
        present = outcomes[self.rows.occupied]
        return bool((present == 1).all() or not present.any())

    def plain_weights(self, weights: Array) -> Array:
        return signed_labels(self.rows.labels, self.rows.total(weights))

    def objective(self, signed: Array) -> Objective:
        return partial(log_loss, self.rows.distribute(signed))

    def descent(self, loop: Any, signed: Array) -> Callable[[int], None]:
        return partial(loop.step, signed=loop.tensor(signed))


class BinaryTask(Task):
    name, remedy = Metric.task, "Train rankings with FairRanker."

    def prepare(self, estimator: Any) -> Any:
        if estimator is None:
            return LGBMClassifier()
        if adapter_of(last := final_estimator(estimator)) and not is_classifier(last):
            raise ValueError(
                f"No solver can train {type(last).__name__}, which is not a scikit-learn classifier."
            )
        return with_plain_columns(estimator)

    def read(self, arguments: Arguments, suffix: str, pos_label: Any) -> Dataset:
        return Dataset.read(arguments, suffix)

    def split(self, job: Job, datasets: list[Dataset], assignment: Array | None) -> Split:
        whole, others = datasets[0], datasets[1:]
        classes = find_classes(whole.labels, "y", job.pos_label, need_positive(job.rules))
        check_features(
            job.rules, whole.features, whole.sensitive, classes.encode(whole.labels, "y")
        )
        given, aside = set_aside(whole, job.seed) if job.certifies else (whole, None)
        train, validation, held = _hold_out(job, classes, [given, *others], assignment)
        parts = {Part.TRAIN: train, Part.VALIDATION: validation}
        if aside is not None:
            labels, fixed = (
                classes.encode(aside.labels, "y"),
                [r.rule for r in validation.constraints.rules],
            )
            constraints = bind(
                fixed, labels, RowWeights(aside.weights), sensitive_of([aside], columns_of(fixed))
            )
            parts[Part.CERTIFICATION] = _data(aside, labels, constraints)
        return Split(parts, held, classes)

    def baseline_solver(self, solver: Solver) -> Solver:
        return Unconstrained()

    def audit(self, data: BinaryData, scores: Array, role: Role, confidence: float) -> Audit:
        return audit_decisions(data.constraints, data.labels, scores > 0, confidence, role)

    def output_columns(self, scores: Array, classes: Classes | None) -> dict[str, Array]:
        assert classes is not None
        return {"decision": classes.decode(scores > 0), "score": expit(scores)}


def _data(
    dataset: Dataset, labels: Array, constraints: Constraints, rows: Array | None = None
) -> BinaryData:
    """`labels` and `constraints` are those of the dataset's `rows`, or of all."""
    features, sensitive, weights = (
        dataset.features,
        dataset.sensitive,
        constraints.row_weights.weights,
    )
    if rows is not None:
        features, sensitive = features.take(rows), sensitive and sensitive.take(rows)
    return BinaryData(
        features, labels, weights, constraints, RowMap(labels, weights), sensitive, features
    )


def _hold_out(
    job: Job, classes: Classes, datasets: list[Dataset], held: Array | None
) -> tuple[BinaryData, BinaryData, Array | None]:
    """The training and the validation data, and the mask of the second among all rows."""
    labels = np.concatenate([classes.encode(part.labels, "y_val") for part in datasets])
    weights = np.concatenate([part.weights for part in datasets])
    sensitive, apart = sensitive_of(datasets, columns_of(job.rules)), len(datasets) > 1
    if apart:
        held = np.arange(len(labels)) >= len(datasets[0].labels)
    elif held is None and job.holdout and job.rules:
        held = validation_mask(job, datasets[0], labels, sensitive)
    constraints = bind(job.rules, labels, RowWeights(weights), sensitive, held)
    if held is None:
        whole = _data(datasets[0], labels, constraints)
        return whole, whole, None
    if not weights[held].any() or not weights[~held].any():
        raise ValueError(
            f"holdout={job.holdout} of {len(labels):,} rows leaves none to train on or none to "
            "validate on. Give more rows, or set holdout=0."
        )
    train, validation = (
        _data(dataset, labels[rows], constraints.take(rows), None if apart else rows)
        for dataset, rows in (
            (datasets[0], np.flatnonzero(~held)),
            (datasets[-1], np.flatnonzero(held)),
        )
    )
    return train, validation, held


def audit_decisions(
    constraints: Constraints,
    labels: Array | None,
    decisions: Array,
    confidence: float = 0.95,
    role: Role = Role.HELD_OUT,
) -> Audit:
    """The audit of rules that are already bound to the rows."""
    accuracy = constant = None
    weights, rows = constraints.row_weights.weights, int(constraints.row_weights.row_counts.sum())
    if labels is not None:
        accuracy = float(np.average(labels == decisions, weights=weights))
        constant = 0.5 + abs(float(np.average(labels, weights=weights)) - 0.5)
    selected = float(np.average(decisions, weights=weights))
    digest = audit_fingerprint(constraints, labels, decisions)
    persons = constraints.row_weights.persons
    totals = DecisionTotals(rows, selected, accuracy, constant, digest, persons)
    return Audit([gather(rule, decisions) for rule in constraints.rules], totals, confidence, role)
