"""Running a solver on the classifier inside the user's pipelines and searches."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import config_context

from evenhand.data.features import TableEncoder
from evenhand.data.tables import Table
from evenhand.models.composite import PipedModel
from evenhand.models.learners.pipelines import final_estimator, is_frozen, is_search, split_pipeline
from evenhand.models.learners.refitting import seeded
from evenhand.models.learners.searches import searched
from evenhand.solvers.base import Fit, Problem, Solution, Solver, Start
from evenhand.solvers.floor import solve_with_floor
from evenhand.solvers.selection import history_of
from evenhand.solvers.unconstrained import Unconstrained


def solve_wrapped(solver: Solver, problem: Problem) -> Solution:
    """A search runs once, without the rules, and transformers are fitted once."""
    problem = solver.pose(problem)
    if (start := problem.start) is None:
        return _solve_inside(solver, problem)
    return unchanged(problem) if start.stands else solve_with_floor(solver, problem)


def unchanged(problem: Problem) -> Solution:
    """The learner as it was trained without the rules."""
    start = problem.start
    assert start is not None
    fit, zeros = start.fit, np.zeros(len(problem.validation.constraints))
    record = problem.record(problem.validation.evaluate(fit.scores))
    parts = start.n_fits, history_of([record], 0), zeros, fit.scores, fit
    return Solution(fit.model(), *parts, margin_missed=record.missed)


def started(problem: Problem) -> Problem:
    """The problem with its learner trained, once and without the rules.

    A frozen model that meets the rules stands. It gives way only to a margin that was asked for, or
    that a certificate needs.
    """
    plain, frozen = solve_wrapped(Unconstrained(), problem), is_frozen(problem.estimator)
    assert plain.validation_scores is not None
    fit = Fit(plain.validation_scores, lambda: plain.model)
    problem = problem.with_validation(problem.validation.following(fit.scores, plain.model.offset))
    record = problem.record(problem.validation.evaluate(fit.scores))
    stands = record.met and (not record.missed or (frozen and problem.margin.max_worth < 1))
    return replace(problem, start=Start(fit, plain.n_fits, stands, plain.learner))


def _solve_inside(solver: Solver, problem: Problem) -> Solution:
    steps, last = split_pipeline(problem.estimator)
    if steps is not None:
        return _solve_after(seeded(steps, problem.seed), solver, replace(problem, estimator=last))
    if is_search(last):
        learner = searched(last, problem.train, problem.seed)
        chosen = final_estimator(learner), problem.train.labels
        problem = problem.with_validation(problem.validation.for_learner(*chosen))
        if problem.train is not problem.validation:
            problem = replace(problem, train=problem.train.for_learner(*chosen))
        return _solve_inside(solver, replace(problem, estimator=learner))
    return solve_with_floor(solver, replace(problem, estimator=last))


def _solve_after(steps: Any, solver: Solver, problem: Problem) -> Solution:
    train = problem.train
    ours = (
        {f"{steps.steps[0][0]}__person": train.person} if isinstance(steps[0], TableEncoder) else {}
    )
    with config_context(enable_metadata_routing=False):
        encoded = steps.fit_transform(train.features.native(), train.fit_labels, **ours)
    train = validation = replace(train, features=Table(encoded, "X"))
    if problem.validation is not problem.train:
        encoded = steps.transform(problem.validation.features.native())
        validation = replace(problem.validation, features=Table(encoded, "X_val"))
    solution = _solve_inside(solver, replace(problem, train=train, validation=validation))
    if (plain := solution.plain) is not None:
        piped = Fit(plain.scores, lambda: PipedModel(steps, plain.model()))
        solution = replace(solution, plain=piped)
    return replace(solution, model=PipedModel(steps, solution.model))
