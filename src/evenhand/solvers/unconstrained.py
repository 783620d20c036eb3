"""The model that ignores the rules, to compare with."""

from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from evenhand.models.base import Model
from evenhand.models.learners.estimators import ClassesModel, RegressorModel, with_own_threshold
from evenhand.models.learners.refitting import refitting_obstacle
from evenhand.solvers.base import Fit, ObjectiveKind, Problem, Solution, Solver
from evenhand.solvers.refits import refits
from evenhand.utils.checks import Array


class Unconstrained(Solver):
    """Fits the estimator once, as it is."""

    cross_fits = True
    chooses_best = False

    @property
    def objectives(self) -> set[ObjectiveKind]:
        return set(ObjectiveKind) - {ObjectiveKind.PAIRS}

    def obstacle(self, estimator: Any) -> str | None:
        return None if isinstance(estimator, FrozenEstimator) else refitting_obstacle(estimator)

    def solve(self, problem: Problem) -> Solution:
        fit, zeros = plain_fit(problem), np.zeros(len(problem.validation.constraints))
        n_fits = 0 if isinstance(problem.estimator, FrozenEstimator) else 1
        return Solution(
            fit.model(),
            n_fits,
            [],
            zeros,
            validation_scores=fit.scores,
            learner=problem.estimator,
            fold_scores=fit.fold_scores,
        )


def plain_fit(problem: Problem) -> Fit:
    if isinstance(problem.estimator, FrozenEstimator):
        data, trained = problem.validation, problem.estimator.estimator
        model: Model
        if data.of_numbers:
            model = RegressorModel(trained, logarithmic=data.logarithmic)
        elif data.width > 1:
            model = ClassesModel(trained, width=data.width, frozen=True)
        else:
            model = with_own_threshold(trained, data.features, problem.positive_first)
        scores = model.scores(data.features)
        if data.positive_first and not problem.positive_first:
            _check_orientation(scores, data.labels)
        return Fit(scores, lambda: model)
    return refits(problem).fit_plain()


def _check_orientation(scores: Array, positive: Array) -> None:
    """A model that was trained on 0 and 1, and not on the labels, has the positive class as its 1."""
    if np.cov(scores, positive)[0, 1] < 0:
        raise ValueError(
            "The frozen model has the classes 0 and 1, and its 1 is taken for pos_label, but it gives "
            "that class the lower scores. Give y in the labels that the model was trained on."
        )
