"""Predicting a number. Training is that of `tasks.scores`, under the learner's own loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.base import is_classifier

from evenhand.audits.bound import audit_decisions
from evenhand.audits.result import Audit, Role
from evenhand.data.labels import Classes, read_numbers
from evenhand.data.sensitive import Sensitive
from evenhand.data.weights import RowWeights
from evenhand.models.base import Model
from evenhand.models.calibration import OperatingPoint
from evenhand.models.learners.base import NetworkLearner, Objective
from evenhand.models.learners.boosters import adapter_of, boosting_obstacle
from evenhand.models.learners.losses import Loss
from evenhand.models.learners.numeric_losses import Pinball, Squared, loss_of
from evenhand.models.learners.pipelines import final_estimator, with_plain_columns
from evenhand.rules.constraints.system import Constraints, bind
from evenhand.rules.declarations import Rule, check_for_numbers
from evenhand.solvers.base import Solver
from evenhand.solvers.margins import Margin
from evenhand.solvers.unconstrained import Unconstrained
from evenhand.tasks.base import Job
from evenhand.tasks.rows import Rows, RowTask
from evenhand.tasks.scores.data import ScoreData
from evenhand.tasks.scores.outcomes import Scored
from evenhand.tasks.scores.rules import on_scores
from evenhand.utils.checks import Array

BANDS = 5
"""A split shares out evenly the labels of each of so many bands of equal size."""


@dataclass(frozen=True)
class NumericData(ScoreData):
    """Rows with a number each. The rules' own 0/1 labels are all 0, and no rule reads them."""

    shrinks = True

    @property
    def class_labels(self) -> Array:
        return np.zeros(len(self.labels), bool)

    @property
    def fit_labels(self) -> Array:
        return self.labels

    @property
    def logarithmic(self) -> bool:
        return self.loss_function.logarithmic

    def start(self, weights: Array) -> Array:
        return np.array([self.constant_score])

    def for_learner(self, estimator: Any, trained_on: Array) -> Self:
        loss = loss_of(estimator)
        if isinstance(estimator, NetworkLearner) or (
            boosting_obstacle(estimator) and not self.logarithmic
        ):
            return self
        if loss.logarithmic != self.logarithmic:
            raise ValueError(
                "The search chose an objective with another link than its estimator has. Set the "
                "objective on the estimator, and search its other parameters."
            )
        loss.check(self.labels, "y")
        return replace(self, loss_function=loss)

    def corrector(self, **settings: Any) -> Any:
        loss = self.loss_function
        if isinstance(loss, Pinball):
            return LGBMRegressor(**settings, objective="quantile", alpha=loss.level)
        return LGBMRegressor(**settings)

    @property
    def prediction_limits(self) -> tuple[float, float] | None:
        """If no label is negative, predictions stay at or above half the least label, and so are
        positive if the labels are. If no label is above 1 either, no prediction is.
        """
        least, most = self.labels.min(), self.labels.max()
        if self.logarithmic or least < 0:
            return None
        return float(least / 2), 1.0 if most <= 1 else np.inf

    def limited(self, limits: tuple[float, float] | None) -> Self:
        loss = self.loss_function
        return (
            replace(self, loss_function=replace(loss, limits=limits))
            if isinstance(loss, Squared)
            else self
        )

    def predicting(self, model: Model) -> Model:
        return self.loss_function.predicting(model)

    def predicted(self, scores: Array) -> Array:
        return self.loss_function.mean(scores)

    def is_nearly_constant(self, outcomes: Scored) -> bool:
        return outcomes.ranks.std <= 1e-6 * abs(self.constant_score) + 1e-12

    @cached_property
    def scales(self) -> tuple[float, float]:
        spread, slope = (
            self.rows.std(self.labels) or 1.0,
            self.loss_function.mean_slope(np.zeros(1)),
        )
        return spread, 1.0 if self.logarithmic else float(spread / slope[0])

    def unit(self, scores: Array) -> float:
        return self.rows.std(scores) or 1.0

    def plain_weights(self, weights: Array) -> Array:
        return self.rows.total(weights)

    def objective(self, signed: Array) -> Objective:
        return self.lagrangian(signed, slice(None), np.zeros(0), None)

    def descent(self, loop: Any, signed: Array) -> Callable[[int], None]:
        return self.steered(loop, signed, np.zeros(0), None)


class RegressionTask(RowTask):
    name, remedy = "regression", "Train rankings with FairRanker."
    needs_scores = True
    auto_margin = Margin(3.0, max_worth=0.03)
    """As for two classes, at a cost of at most 0.03 of R^2."""

    def prepare(self, estimator: Any) -> Any:
        if estimator is None:
            return LGBMRegressor()
        last = final_estimator(estimator)
        ranker = adapter_of(last) and type(last).__name__.endswith("Ranker")
        if ranker or (is_classifier(last) and not isinstance(last, NetworkLearner)):
            raise ValueError(
                f"FairRegressor cannot train {type(getattr(last, 'estimator', None) or last).__name__}, "
                "which is no regressor. Give it one, such as LGBMRegressor, or use FairClassifier."
            )
        return with_plain_columns(estimator)

    def check_rules(self, rules: Sequence[Rule]) -> None:
        check_for_numbers(rules)

    def read_labels(self, values: Any, argument: str) -> Array:
        return read_numbers(values, argument)

    def examples(self, labels: Array) -> Array:
        return np.array([labels.min(), labels.max()])

    def merging(self, labels: Array) -> Array:
        return np.zeros(len(labels), bool)

    def classes(self, job: Job, labels: Array) -> None:
        loss = loss_of(job.estimator)
        loss.check(labels, "y")
        if loss.logarithmic and not labels.any():
            raise ValueError("y is 0 in every row, and the learner's loss needs a mean above 0.")

    def kinds(self, labels: Array) -> Array:
        return np.searchsorted(np.quantile(labels, np.arange(1, BANDS) / BANDS), labels)

    def bind(
        self,
        rules: Sequence[Rule],
        classes: Classes | None,
        labels: Array,
        row_weights: RowWeights,
        sensitive: Sensitive | None,
        validation: Array | None = None,
    ) -> Constraints:
        return bind(rules, self.merging(labels), row_weights, sensitive, validation)

    def data(self, job: Job, rows: Rows, trained_on: Array, classes: Classes | None) -> NumericData:
        loss: Loss = loss_of(job.estimator)
        loss.check(rows.labels, "y_val")
        if isinstance(final_estimator(job.estimator), NetworkLearner):
            loss = Squared(float(trained_on.mean()), float(trained_on.std()) or 1.0)
        scored = rows._replace(constraints=on_scores(rows.constraints, rows.rows))
        return NumericData(*scored, audited=rows.constraints, loss_function=loss)

    def baseline_solver(self, solver: Solver) -> Solver:
        return Unconstrained()

    def audit(
        self,
        data: NumericData,
        scores: Array,
        point: OperatingPoint | None,
        role: Role,
        confidence: float,
    ) -> Audit:
        return audit_decisions(data.audited, data.labels, None, confidence, role, scores)

    def audit_outputs(
        self,
        constraints: Any,
        labels: Array,
        outputs: Array,
        point: OperatingPoint | None,
        role: Role,
        confidence: float,
    ) -> Audit:
        return audit_decisions(constraints, labels, None, confidence, role, outputs)

    def output_columns(
        self, scores: Array, classes: Classes | None, point: OperatingPoint | None
    ) -> dict[str, Array]:
        return {"prediction": scores}
