"""Decisions between two classes. A row is selected where its score is above 0."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from lightgbm import LGBMClassifier
from scipy.special import logit
from sklearn.base import is_classifier, is_regressor

from evenhand.data.labels import Classes, find_classes
from evenhand.models.calibration import (
    Calibration,
    OperatingPoint,
    ThresholdSettings,
    for_mean_of_folds,
    probabilities,
)
from evenhand.models.learners.boosters import adapter_of
from evenhand.models.learners.labels import adapt_to_labels
from evenhand.models.learners.losses import LogLoss
from evenhand.models.learners.pipelines import final_estimator, is_frozen, with_plain_columns
from evenhand.models.learners.refitting import signed_labels
from evenhand.models.learners.stopping import EarlyStopping
from evenhand.models.terms import folded
from evenhand.rules.constraints.system import RuleConstraints
from evenhand.rules.declarations import Rule
from evenhand.rules.rates.metrics import Metric
from evenhand.rules.rule_sets import need_positive
from evenhand.solvers.base import ObjectiveKind, Solution
from evenhand.solvers.data import ConstrainedData, Evaluation, Rows
from evenhand.solvers.margins import Margin
from evenhand.tasks.base import Job, check_trains_scores, score_objective
from evenhand.tasks.corrections import ScoreCorrector
from evenhand.tasks.decisions import BinaryData, learner_class_weights, stock_loss
from evenhand.tasks.rows import Reported, RowTask
from evenhand.tasks.scores.data import ScoreData
from evenhand.tasks.scores.outcomes import Scored
from evenhand.tasks.scores.rules import AtCutoff
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class BinaryScores(ScoreData):
    """Rows of two classes, for rules on scores or at an operating point."""

    class_weights: Array = field(default_factory=lambda: np.ones(2), kw_only=True)

    def for_learner(self, estimator: Any, trained_on: Array) -> Self:
        return replace(self, class_weights=learner_class_weights(self, estimator, trained_on))

    @cached_property
    def row_loss_weights(self) -> Array:
        return self.weights * self.class_weights[self.labels.astype(np.intp)]

    def error(self, outcomes: Scored, loss: float) -> float:
        return self.mean((outcomes.scores > outcomes.cut) != self.labels)

    def decisions(self, scores: Array) -> Array:
        return super().decisions(scores - self.outcomes(scores).cut)

    def with_limits(self, limits: Sequence[RuleConstraints]) -> Self:
        return super().with_limits([AtCutoff(r.rates, r.form, rows=self.rows) for r in limits])

    def plain_weights(self, weights: Array) -> Array:
        return signed_labels(self.rows.labels, self.rows.total(weights))

    def stopping_loss(self, stopping: EarlyStopping, evaluation: Evaluation) -> float:
        return stock_loss(self, stopping, evaluation.scores)


class BinaryTask(RowTask):
    name, remedy = Metric.task, "Train rankings with FairRanker."
    auto_margin = Margin(3.0, cost_cap=0.02, automatic=True)
    """Tuning flatters the validation rows, and each of a rule's constraints can fail, so a nominal 95%
    would hold less often. This margin is wide where it is cheap, and its cost is capped."""
    corrector = ScoreCorrector()

    def objective(self, rules: Sequence[Rule], thresholding: ThresholdSettings) -> ObjectiveKind:
        moved = thresholding.moves_the_cut and bool(rules)
        scored = moved or any(rule.reads_scores for rule in rules)
        return score_objective(rules) if scored else ObjectiveKind.DECISIONS

    def check(self, job: Job) -> None:
        setting = "threshold" if job.thresholding.top is None else "top"
        check_trains_scores(job, f"keep rules at the operating point that {setting} sets")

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

    def data(
        self, job: Job, rows: Rows, trained_on: Array, classes: Classes | None
    ) -> ConstrainedData:
        assert classes is not None
        data: ConstrainedData = BinaryData(*rows)
        if job.on_scores:
            data = BinaryScores.of(rows, loss_function=LogLoss(), thresholding=job.thresholding)
        data = replace(data, positive_first=classes.positive == 0)
        return data.for_learner(job.estimator, trained_on)

    def operating_point(
        self, job: Job, data: Any, scores: Array, offset: float
    ) -> OperatingPoint | None:
        if not job.thresholding.active and not offset:
            return None
        return Scored(data, scores, LogLoss(), job.thresholding, offset).operating_point

    def finish(self, job: Job, data: Any, solution: Solution) -> Solution:
        solution, scores = data.priced(solution) if job.on_scores else solution, solution.fit.scores
        if (point := self.operating_point(job, data, scores, solution.model.offset)) is None:
            return solution
        if solution.fold_scores and job.thresholding.follows_ranks:
            point, scores = for_mean_of_folds(point, scores, solution.fold_scores())
        if job.thresholding.straight:  # the line moves into the model's coefficients
            line, identity = point.calibration.logit, Calibration.shift(0.0)
            zero, one, cut = line(np.array([0.0, 1.0, point.cut])).tolist()
            cut = cut if job.thresholding.threshold is None else float(logit(point.threshold))
            solution = replace(solution, model=folded(solution.model, one - zero, zero))
            point, scores = replace(point, cut=cut, calibration=identity), line(scores)
        return replace(solution, validation_scores=scores - point.cut, operating_point=point)

    def outputs(self, scores: Array, exact: bool) -> Array:
        return scores if exact else scores > 0

    def read_outputs(self, outputs: Array, point: OperatingPoint | None, exact: bool) -> Reported:
        return outputs > 0, probabilities(outputs, point) if exact else None

    def output_columns(
        self, scores: Array, classes: Classes | None, point: OperatingPoint | None
    ) -> dict[str, Array]:
        assert classes is not None
        return {"decision": classes.decode(scores > 0), "score": probabilities(scores, point)}
