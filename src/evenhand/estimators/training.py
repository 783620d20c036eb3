"""Running a solver on the classifier inside the user's pipelines and searches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import Pipeline

from evenhand.auditing.audit import Audit
from evenhand.auditing.examine import examine, examine_ranking
from evenhand.constraints.system import Constraints
from evenhand.estimators.result import Result, prices_of
from evenhand.inputs.checks import Array
from evenhand.inputs.labels import Classes
from evenhand.inputs.tables import Table
from evenhand.learners.boosters import boosting_obstacle
from evenhand.learners.pipelines import PipedModel, innermost, is_search, peel
from evenhand.learners.refitting import seeded, weight_parameter
from evenhand.solvers import Boosting, Cutoffs, Gradient, Reweighting
from evenhand.solvers.decider import Decider
from evenhand.solvers.gradient import is_network
from evenhand.solvers.plain import Plain
from evenhand.solvers.problem import Problem, Solution, Solver
from evenhand.solvers.sample import QuerySample, Sample

CHECKED_ROWS = 1024


def choose_solver(solver: Any, estimator: Any) -> Solver:
    """The user's solver if it can train this estimator; by default the fastest that can."""
    classifier = innermost(estimator)
    if solver is None and isinstance(classifier, FrozenEstimator):
        solver = Cutoffs()
    elif solver is None and is_network(classifier):
        solver = Gradient()
    elif solver is None:
        solver = Reweighting() if boosting_obstacle(classifier) else Boosting()
    if not isinstance(solver, Solver):
        raise TypeError(f"solver must be a solver such as eh.solvers.Boosting(), got {solver!r}.")
    if obstacle := solver._obstacle(classifier):
        raise ValueError(
            f"The {type(solver).__name__} solver cannot train {obstacle}. Change either."
        )
    return solver


def adapt_to_labels(estimator: Any, classes: Classes) -> None:
    """Learners see the labels as 0 and 1, so weights keyed by the user's labels must follow."""
    codes = {label: int(at == classes.positive) for at, label in enumerate(classes.values.tolist())}

    def recoded(weights: Any) -> Any:
        return (
            {codes.get(k, k): v for k, v in weights.items()}
            if isinstance(weights, Mapping)
            else weights
        )

    def recoded_grid(grid: Any) -> Any:
        if not isinstance(grid, Mapping):
            return [recoded_grid(one) for one in grid]
        return {
            name: list(map(recoded, options))
            if name.split("__")[-1] == "class_weight" and isinstance(options, Sequence)
            else options
            for name, options in grid.items()
        }

    for name, value in estimator.get_params().items():
        own_name = name.split("__")[-1]
        if own_name == "class_weight" and isinstance(value, Mapping):
            estimator.set_params(**{name: recoded(value)})
        elif own_name in ("param_grid", "param_distributions"):
            estimator.set_params(**{name: recoded_grid(value)})


def positive_comes_first(estimator: Any, classes: Classes) -> bool:
    """For a model that is already trained: whether its first class is our positive one."""
    frozen = innermost(estimator)
    if not isinstance(frozen, FrozenEstimator):
        return False
    if not hasattr(frozen, "classes_"):
        raise TypeError(
            f"The frozen {type(frozen.estimator).__name__} is no trained classifier, so its scores "
            "make no decision. Freeze a fitted scikit-learn classifier, such as an LGBMClassifier; "
            "or give these scores as the only feature of a LogisticRegression, with solver=Cutoffs()."
        )
    known = np.asarray(frozen.classes_).tolist()
    if known not in (classes.values.tolist(), [0, 1]):
        raise ValueError(
            f"The frozen model has the classes {known}, and y has {classes.values.tolist()}. "
            "Give y in the labels that it was trained on."
        )
    return known == classes.values.tolist() and classes.positive == 0


def train_and_judge(solver: Solver, problem: Problem, baseline: bool) -> tuple[Decider, Result]:
    judged, held_out = problem.judged, problem.judged is not problem.train

    def audit_of(scores: Array, role: str) -> Audit:
        if isinstance(judged, QuerySample):
            return examine_ranking(judged.ranking, scores, role=role)
        return examine(judged.constraints, judged.labels, scores > 0, role=role)

    solution = solve(solver, problem)
    audit = audit_of(scores_of(solution, judged, solution.judged_scores), "steered")
    plain, n_fits = solution.plain_scores, solution.n_fits
    if plain is None and baseline:
        plain, n_fits = scores_of(solve(*_without_rules(solver, problem)), judged), n_fits + 1
    before = None if plain is None else audit_of(plain, "fresh" if held_out else "steered")
    prices = prices_of(problem.steering.constraints, solution.multipliers, audit)
    return solution.decider, Result(audit, n_fits, solution.history, held_out, prices, {}, before)


def _without_rules(solver: Solver, problem: Problem) -> tuple[Solver, Problem]:
    if not isinstance(problem.train, QuerySample):
        return Plain(), problem
    train = replace(problem.train, constraints=Constraints([], problem.train.constraints.mass))
    return type(solver)(iterate="last"), replace(problem, train=train, judged=train)


def solve(solver: Solver, problem: Problem) -> Solution:
    """A search runs once, without the rules, and transformers are fitted once."""
    steps, last = peel(problem.estimator)
    if steps is not None:
        return _solve_after(seeded(steps, problem.seed), solver, replace(problem, estimator=last))
    if is_search(last):
        return solve(solver, replace(problem, estimator=_searched(last, problem)))
    return solver._solve(replace(problem, estimator=last))


def _solve_after(steps: Any, solver: Solver, problem: Problem) -> Solution:
    train = problem.train
    encoded = steps.fit_transform(train.features.native(), train.labels.astype(int))
    train = judged = replace(train, features=Table(encoded, "X"))
    if problem.judged is not problem.train:
        encoded = steps.transform(problem.judged.features.native())
        judged = replace(problem.judged, features=Table(encoded, "X_val"))
    solution = solve(solver, replace(problem, train=train, judged=judged))
    return replace(solution, model=PipedModel(steps, solution.model), judged_scores=None)


class _WeightedPipeline(Pipeline):
    """A search weighs its scores only if the weights come as `sample_weight`, which Pipeline refuses."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        parameter = weight_parameter(Pipeline(self.steps))
        return super().fit(X, y, **({parameter: sample_weight} if parameter else {}))


def _searched(search: Any, problem: Problem) -> Any:
    train, search = problem.train, seeded(search, problem.seed)
    learner = search.estimator
    _check_folds(search.cv, len(train.labels))
    takes_weights = np.ptp(train.weights) and weight_parameter(learner)
    weighted = {"sample_weight": train.weights} if takes_weights else {}
    if weighted and type(learner) is Pipeline:
        search.estimator = _WeightedPipeline(**learner.get_params(deep=False))
    search.set_params(refit=search.refit is not True and search.refit)
    with config_context(enable_metadata_routing=False):
        search.fit(train.features.native(), train.labels.astype(int), **weighted)
    return clone(learner).set_params(**clone(search.best_params_, safe=False))


def _check_folds(cv: Any, rows: int) -> None:
    """Folds that are given as positions count all rows, and the search sees only the training rows."""
    folds = (
        cv.split() if isinstance(cv, PredefinedSplit) else cv if isinstance(cv, Sequence) else ()
    )
    if any(np.max(part, initial=0) >= rows for fold in folds for part in fold):
        raise ValueError(
            f"The search's cv lists rows by position, but only {rows:,} rows are left for it once "
            "some are held out. Give cv a splitter such as KFold, or give X_val, or set holdout=0."
        )


def scores_of(solution: Solution, sample: Sample, kept: Array | None = None) -> Array:
    """The scores that `predict` will give these rows, whatever the solver believes.

    Scores that a solver kept are used only if the finished model repeats them on a spread of rows
    and on every row close to the threshold.
    """
    if kept is not None and not isinstance(sample, QuerySample):
        checked = np.abs(kept) < 1e-3
        checked[:: 1 + len(kept) // CHECKED_ROWS] = True
        rows = np.flatnonzero(checked)
        fresh = solution.model.scores(sample.features.take(rows))
        if np.array_equal(fresh > 0, kept[rows] > 0) and np.allclose(fresh, kept[rows], atol=1e-5):
            return kept
    return solution.decider.scores(sample.features, sample.sensitive)
