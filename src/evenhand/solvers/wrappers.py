"""Running a solver on the classifier inside the user's pipelines and searches."""

from dataclasses import replace
from typing import Any

from sklearn import config_context

from evenhand.data.features import TableEncoder
from evenhand.data.tables import DataTable
from evenhand.models.composite import PipedModel
from evenhand.models.learners.pipelines import final_estimator, is_frozen, is_search, split_pipeline
from evenhand.models.learners.refitting import seeded
from evenhand.models.learners.searches import searched
from evenhand.solvers.band import solve_in_band
from evenhand.solvers.base import Fit, Problem, Solution, Solver, Start
from evenhand.solvers.unconstrained import Unconstrained


def solve_wrapped(solver: Solver, problem: Problem) -> Solution:
    """A search runs once, without the rules, and transformers are fitted once."""
    problem = solver.pose(problem)
    if problem.start is None:
        return _solve_inside(solver, problem)
    if problem.start.may_stand:
        record = problem.record_of(problem.start.fit.scores)
        # A frozen model gives way only to a margin that was asked for, or that a certificate needs.
        excused = is_frozen(problem.estimator) and problem.margin.automatic
        if record.met and (excused or not record.missed):
            return problem.unchanged(problem.start.fit, record)
    return solve_in_band(solver, problem)


def trained_once(problem: Problem) -> Start:
    """The problem's learner, trained without the rules unless it is frozen."""
    plain = solve_wrapped(Unconstrained(), problem)
    return Start(plain.fit, plain.n_fits, plain.learner)


def _solve_inside(solver: Solver, problem: Problem) -> Solution:
    steps, last = split_pipeline(problem.estimator)
    if steps is not None:
        return _solve_after(seeded(steps, problem.seed), solver, replace(problem, estimator=last))
    if is_search(last):
        learner = searched(last, problem.train, problem.seed)
        chosen = final_estimator(learner), problem.train.labels
        problem = problem.with_each(lambda data: data.for_learner(*chosen))
        return _solve_inside(solver, replace(problem, estimator=learner))
    return solve_in_band(solver, replace(problem, estimator=last))


def _solve_after(steps: Any, solver: Solver, problem: Problem) -> Solution:
    train = problem.train
    ours = (
        {f"{steps.steps[0][0]}__person": train.person} if isinstance(steps[0], TableEncoder) else {}
    )
    with config_context(enable_metadata_routing=False):
        encoded = steps.fit_transform(train.features.native(), train.fit_labels, **ours)
    train = validation = replace(train, features=DataTable(encoded, "X"))
    if problem.validation is not problem.train:
        encoded = steps.transform(problem.validation.features.native())
        validation = replace(problem.validation, features=DataTable(encoded, "X_val"))
    solution = _solve_inside(solver, replace(problem, train=train, validation=validation))
    if (plain := solution.plain) is not None:
        piped = Fit(plain.scores, lambda: PipedModel(steps, plain.model()))
        solution = replace(solution, plain=piped)
    return replace(solution, model=PipedModel(steps, solution.model))
