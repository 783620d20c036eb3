"""Predicting a number. Training is that of `tasks.scores`, under the learner's own loss."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.base import is_classifier

from evenhand.audits.bound import audit_decisions
from evenhand.audits.result import Audit, Role
from evenhand.data.labels import Classes, read_numbers
from evenhand.models.calibration import OperatingPoint, ThresholdSettings
from evenhand.models.learners.base import NetworkLearner
from evenhand.models.learners.boosters import adapter_of, boosting_obstacle
from evenhand.models.learners.losses import Loss
from evenhand.models.learners.numeric_losses import Squared, Tweedie, loss_of
from evenhand.models.learners.pipelines import (
    final_estimator,
    is_search,
    split_pipeline,
    with_plain_columns,
)
from evenhand.rules.declarations import Rule
from evenhand.rules.rule_sets import check_for_numbers
from evenhand.solvers import Coefficients, Gradient
from evenhand.solvers.base import Fit, ObjectiveKind, Solution, Solver
from evenhand.solvers.data import Rows
from evenhand.solvers.margins import Margin
from evenhand.tasks.base import Job, check_trains_scores, score_objective
from evenhand.tasks.corrections import NumberCorrector
from evenhand.tasks.rows import Reported, RowTask
from evenhand.tasks.scores.data import ScoreData
from evenhand.tasks.scores.outcomes import Scored
from evenhand.utils.checks import Array

BANDS = 5
"""A split is stratified by this many quantile bands of the labels, so that both sides have the tails."""


@dataclass(frozen=True)
class NumericData(ScoreData):
    """Rows with a number each. The rules' own 0/1 labels are all 0, and no rule reads them."""

    shrinks: bool = field(default=True, kw_only=True)
    """False where the model must stay the learner's own class, so that no map may follow it."""

    @property
    def shrink_centre(self) -> float | None:
        return self.constant_score if self.shrinks else None

    @property
    def class_labels(self) -> Array:
        return np.zeros(len(self.labels), bool)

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

    def is_nearly_constant(self, outcomes: Scored) -> bool:
        return outcomes.ranks.std <= 1e-6 * abs(self.constant_score) + 1e-12

    @cached_property
    def scales(self) -> tuple[float, float]:
        spread = self.rows.std(self.labels) or 1.0
        slope = self.loss_function.mean_slope(np.zeros(1))
        return spread, 1.0 if self.logarithmic else float(spread / slope[0])

    def plain_weights(self, weights: Array) -> Array:
        return self.rows.total(weights)


class RegressionTask(RowTask):
    name, remedy = "regression", "Train rankings with FairRanker."
    auto_margin = Margin(3.0, cost_cap=0.03, automatic=True)
    """As for two classes, at a cost of at most 0.03 of R^2."""
    corrector = NumberCorrector()

    def objective(self, rules: Sequence[Rule], thresholding: ThresholdSettings) -> ObjectiveKind:
        return score_objective(rules)

    def check(self, job: Job) -> None:
        check_trains_scores(job, "predict numbers")
        last = split_pipeline(job.estimator)[1]
        if isinstance(final_estimator(last), NetworkLearner) and (
            is_search(last) or not isinstance(job.solver, Gradient)
        ):
            raise ValueError(
                "Only the Gradient solver trains a network to predict numbers. A search, cv or another "
                "solver would fit it as a classifier. Leave them out, and give holdout or X_val."
            )

    def baseline_solver(self, solver: Solver) -> Solver:
        return Gradient() if isinstance(solver, Gradient) else super().baseline_solver(solver)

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

    def data(self, job: Job, rows: Rows, trained_on: Array, classes: Classes | None) -> NumericData:
        loss: Loss = loss_of(job.estimator)
        loss.check(rows.labels, "y_val")
        if isinstance(final_estimator(job.estimator), NetworkLearner):
            loss = Squared(float(trained_on.mean()), float(trained_on.std()) or 1.0)
        return NumericData.of(
            rows, loss_function=loss, shrinks=not isinstance(job.solver, Coefficients)
        )

    def finish(self, job: Job, data: Any, solution: Solution) -> Solution:
        """Apply the loss's link, so that the scores of the model and of the plain model are predictions."""
        solution, loss = data.priced(solution), data.loss_function
        if (plain := solution.plain) is not None:
            linked = Fit(loss.mean(plain.scores), lambda: loss.predicting(plain.model()))
            solution = replace(solution, plain=linked)
        model, scores = loss.predicting(solution.model), loss.mean(solution.fit.scores)
        return replace(solution, model=model, validation_scores=scores)

    def audit(
        self, data: Any, scores: Array, point: OperatingPoint | None, role: Role, confidence: float
    ) -> Audit:
        power = data.loss_function.power if isinstance(data.loss_function, Tweedie) else None
        return audit_decisions(data.audited, data.labels, None, confidence, role, scores, power)

    def variance_power(self, job: Job) -> float | None:
        return getattr(loss_of(job.estimator), "power", None)

    def read_outputs(self, outputs: Array, point: OperatingPoint | None, exact: bool) -> Reported:
        return None, outputs

    def output_columns(
        self, scores: Array, classes: Classes | None, point: OperatingPoint | None
    ) -> dict[str, Array]:
        return {"prediction": scores}
