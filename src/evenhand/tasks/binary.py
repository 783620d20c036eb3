"""Decisions between two classes. A row is selected where its score is above 0."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.base import is_classifier, is_regressor

from evenhand.audits.bound import audit_decisions
from evenhand.audits.result import Audit, Role
from evenhand.audits.totals import is_nearly_constant
from evenhand.data.labels import Classes, find_classes
from evenhand.models.calibration import OperatingPoint, ThresholdSettings, probabilities
from evenhand.models.learners.base import Objective
from evenhand.models.learners.boosters import adapter_of
from evenhand.models.learners.labels import adapt_to_labels, class_weights
from evenhand.models.learners.losses import LogLoss, log_loss
from evenhand.models.learners.pipelines import final_estimator, is_frozen, with_plain_columns
from evenhand.models.learners.refitting import signed_labels
from evenhand.models.learners.stopping import EarlyStopping
from evenhand.multipliers.controller import ThresholdDensity
from evenhand.rules.declarations import need_positive
from evenhand.rules.rates.metrics import Metric
from evenhand.solvers.base import Solver
from evenhand.solvers.data import ConstrainedData, Evaluation
from evenhand.solvers.margins import Margin
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.tasks.base import Job
from evenhand.tasks.rows import Rows, RowTask
from evenhand.tasks.scores.data import ScoreData
from evenhand.tasks.scores.outcomes import Scored
from evenhand.tasks.scores.rules import on_scores
from evenhand.utils.checks import Array
from evenhand.utils.numeric import dot


@dataclass(frozen=True)
class BinaryData(ConstrainedData):
    """The outcome is the decision, or the share of a row's weight that is selected."""

    class_weights: tuple[float, float] = (1.0, 1.0)
    """Those of the negative and the positive class."""

    has_threshold = True

    @cached_property
    def _loss_weights(self) -> Array:
        """For each row of the constraints, its share of the loss."""
        weights = self.rows.weights * np.where(self.rows.labels, *self.class_weights[::-1])
        return weights / weights.sum()

    def for_learner(self, estimator: Any, trained_on: Array) -> Self:
        first, second = class_weights(estimator, trained_on.astype(int) ^ self.positive_first)
        return replace(
            self, class_weights=(second, first) if self.positive_first else (first, second)
        )

    def outcomes(self, scores: Array) -> Array:
        return self.rows.mean(scores > 0)

    def response(self, evaluation: Evaluation) -> ThresholdDensity:
        return self.rows.density(evaluation.scores)

    def loss(self, outcomes: Array) -> float:
        return dot(self._loss_weights, self._wrong(outcomes))

    def error(self, outcomes: Array, loss: float) -> float:
        if self.class_weights[0] == self.class_weights[1]:
            return loss
        return float(np.average(self._wrong(outcomes), weights=self.rows.weights))

    def _wrong(self, outcomes: Array) -> Array:
        labels = self.rows.labels
        return outcomes != labels if outcomes.dtype == bool else np.abs(outcomes - labels)

    def losses_at(self, scores: Array, cuts: Array) -> Array:
        added = self.rows.distribute(signed_labels(self.rows.labels, self._loss_weights))
        by_bin = self.rows.allreduce(
            np.bincount(np.searchsorted(cuts, scores), added, len(cuts) + 1)
        )
        return dot(self._loss_weights, self.rows.labels) + np.cumsum(by_bin[::-1])[-2::-1]

    def stopping_loss(self, stopping: EarlyStopping, evaluation: Evaluation) -> float:
        own = [
            stopping.total_loss(self.labels, self.weights, evaluation.scores),
            self.weights.sum(),
        ]
        return float(np.divide(*self.rows.allreduce(np.array(own))))

    def is_nearly_constant(self, outcomes: Array) -> bool:
        total, positives = self._totals
        return is_nearly_constant(dot(self.rows.weights, outcomes) / total, positives / total)

    @cached_property
    def _totals(self) -> tuple[float, float]:
        return float(self.rows.weights.sum()), dot(self.rows.weights, self.rows.labels)

    def plain_weights(self, weights: Array) -> Array:
        return signed_labels(self.rows.labels, self.rows.total(weights))

    def objective(self, signed: Array) -> Objective:
        return partial(log_loss, self.rows.distribute(signed))

    def descent(self, loop: Any, signed: Array) -> Callable[[int], None]:
        return partial(loop.step, signed=loop.tensor(signed))

    def operating_point(self, scores: Array, offset: float) -> OperatingPoint | None:
        if not self.thresholding.active and not offset:
            return None
        return Scored(self, scores, LogLoss(), self.thresholding, offset).operating_point


@dataclass(frozen=True)
class BinaryScores(ScoreData, BinaryData):  # type: ignore[misc]
    """The same rows, for rules on scores or at an operating point."""

    @cached_property
    def row_loss_weights(self) -> Array:
        return self.weights * np.where(self.labels, *self.class_weights[::-1])

    def error(self, outcomes: Scored, loss: float) -> float:  # type: ignore[override]
        return self.mean((outcomes.scores > outcomes.cut) != self.labels)


def posed(data: BinaryData, thresholding: ThresholdSettings, scored: bool) -> BinaryData:
    """The rows as the solver of a job with this `thresholding` and `on_scores` is to see them."""
    data = replace(data, thresholding=thresholding)
    if not scored:
        return data
    own = {part.name: getattr(data, part.name) for part in fields(data)}
    own["constraints"] = on_scores(data.constraints, data.rows)
    return BinaryScores(**own, audited=data.constraints, loss_function=LogLoss())


class BinaryTask(RowTask):
    name, remedy = Metric.task, "Train rankings with FairRanker."
    auto_margin = Margin(3.0, max_worth=0.02)
    """Tuning flatters the validation rows, and each of a rule's constraints can fail, so a nominal 95%
    would hold less often. This margin is wide where it is cheap, and its cost is capped."""

    def prepare(self, estimator: Any) -> Any:
        if estimator is None:
            return LGBMClassifier()
        last = final_estimator(estimator)
        tagged = hasattr(last, "__sklearn_tags__") and not is_frozen(last)
        if (adapter_of(last) and not is_classifier(last)) or (tagged and is_regressor(last)):
            raise ValueError(
                f"No solver can train {type(last).__name__}, which is not a scikit-learn classifier. "
                "To predict numbers, use FairRegressor."
            )
        return with_plain_columns(estimator)

    def classes(self, job: Job, labels: Array) -> Classes:
        classes = find_classes(labels, "y", job.pos_label, need_positive(job.rules))
        adapt_to_labels(job.estimator, classes)
        return classes

    def data(self, job: Job, rows: Rows, trained_on: Array, classes: Classes | None) -> BinaryData:
        assert classes is not None
        data = BinaryData(*rows, positive_first=classes.positive == 0)
        data = data.for_learner(job.estimator, trained_on)
        return posed(data, job.thresholding, job.on_scores)

    def baseline_solver(self, solver: Solver) -> Solver:
        return Unconstrained()

    def audit(
        self,
        data: BinaryData,
        scores: Array,
        point: OperatingPoint | None,
        role: Role,
        confidence: float,
    ) -> Audit:
        constraints = data.audited if isinstance(data, ScoreData) else data.constraints
        decided = constraints, data.labels, scores > 0
        return audit_decisions(*decided, confidence, role, probabilities(scores, point))

    def outputs(self, scores: Array, exact: bool) -> Array:
        return scores if exact else scores > 0

    def audit_outputs(
        self,
        constraints: Any,
        labels: Array,
        outputs: Array,
        point: OperatingPoint | None,
        role: Role,
        confidence: float,
    ) -> Audit:
        exact = any(bound.rule.reads_scores for bound in constraints.rules)
        proba = probabilities(outputs, point) if exact else None
        return audit_decisions(constraints, labels, outputs > 0, confidence, role, proba)

    def output_columns(
        self, scores: Array, classes: Classes | None, point: OperatingPoint | None
    ) -> dict[str, Array]:
        assert classes is not None
        return {"decision": classes.decode(scores > 0), "score": probabilities(scores, point)}
