"""The defaults that depend on a fit's other settings: its solver, its calibration and its margin."""

from dataclasses import replace
from math import sqrt
from typing import Any

from scipy.special import ndtri

from evenhand.models.calibration import ThresholdSettings
from evenhand.models.learners.searches import possible_learners
from evenhand.solvers import Boosting, Coefficients, Correction, Cutoffs, Gradient, Reweighting
from evenhand.solvers.base import ObjectiveKind, Solver
from evenhand.solvers.margins import Margin
from evenhand.tasks.base import Job, Task

POWER = 0.95
"""How often a model that training leaves at its aim is to pass each test of a certificate."""


def choose_solver(model: Any, task: Task, estimator: Any, objective: ObjectiveKind) -> Solver:
    """The user's solver if it can train this estimator; by default the fastest that has the objective."""
    solver, cross_fits = model.solver, model.cv is not None
    learners = [estimator, *map(task.prepare, possible_learners(model.estimator))]

    def obstacle_to(one: Solver) -> str | None:
        return next(filter(None, map(one.obstacle, learners)), None)

    if solver is None:
        able = (
            one
            for one in (
                Boosting(),
                Gradient(),
                Reweighting(),
                Cutoffs(),
                Coefficients(),
                Correction(),
            )
            if objective in one.objectives
            if not obstacle_to(one) and (one.cross_fits or not cross_fits)
        )
        # If no solver is able, the most general one words the refusal.
        solver = next(able, Correction() if objective in Correction().objectives else Reweighting())
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be a solver such as eh.solvers.Boosting(), got {solver!r}.")
    if obstacle := obstacle_to(solver):
        raise ValueError(
            f"The {type(solver).__name__} solver cannot train {obstacle}. Change either."
        )
    if cross_fits and not solver.cross_fits:
        raise ValueError(
            f"The {type(solver).__name__} solver cannot cross-fit. Give holdout or X_val in the place "
            "of cv, or choose Reweighting."
        )
    return solver


def choose_calibration(
    model: Any, settings: ThresholdSettings, solver: Solver, estimator: Any
) -> ThresholdSettings:
    """A scorecard is calibrated by a straight line, which one without an intercept gets only if asked.

    It then selects above 0.5, as its `estimator_` does, unless class weights have set another point.
    """
    if not (settings.calibrate and isinstance(solver, Coefficients)):
        return settings
    learners = [estimator, *possible_learners(model.estimator)]
    if model.calibrate == "auto" and not all(getattr(one, "fit_intercept", 0) for one in learners):
        return replace(settings, calibrate=False)
    placed = settings.moves_the_cut or any(getattr(one, "class_weight", 0) for one in learners)
    return replace(settings, threshold=settings.threshold if placed else 0.5, straight=True)


def choose_margin(job: Job, validation: float, certification: float) -> Margin:
    """Before a certificate, the margin is the width of its test plus room for both samples' noise.

    A certificate tests the finished model on rows that were set aside, after Thomas et al. (2019).
    Every constraint must pass, so a model that breaks one is certified at most as often as that one
    test errs. Each test can therefore take the full level.
    """
    margin, confidence = job.margin, job.confidence
    if not isinstance(margin, str):
        return Margin(float(margin))
    if confidence is None or not certification:
        return job.task.auto_margin
    ratio = validation / certification
    return Margin(float(ndtri(confidence) * sqrt(ratio) + ndtri(POWER) * sqrt(1 + ratio)))
