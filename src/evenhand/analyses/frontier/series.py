"""Fits of one learner on one split, under several sets of bounds, which share what work they can."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, parallel_config

from evenhand.fitting.estimators.rows import RowEstimator
from evenhand.fitting.memory import MemoryBackend
from evenhand.fitting.workflow import fit_model
from evenhand.models.base import Model
from evenhand.models.composite import PipedModel
from evenhand.models.learners.base import BoosterModel, BoosterRun
from evenhand.models.learners.boosters import boosting_obstacle
from evenhand.models.learners.pipelines import split_pipeline
from evenhand.solvers import Boosting
from evenhand.solvers.band import is_in_band
from evenhand.solvers.base import Problem, Solution, Solver
from evenhand.solvers.repair import first_met
from evenhand.solvers.selection import history_of
from evenhand.solvers.wrappers import solve_wrapped
from evenhand.utils.warnings import DataWarning

STEPS = 32
"""The weights that bisection tries for a mean: enough to land near a bound, in about five evaluations."""


class Member(NamedTuple):
    """A fitted model, with its solver's solution before any operating point or link."""

    model: RowEstimator
    solution: Solution


class _NoMeanError(Exception):
    """No weighted mean of the two models will do."""


class Series:
    """Boosters bin the rows once, and most of their models are weighted means of two others.

    The best score under a set of multipliers is close to linear in them. So a mean of two models'
    scores is close to the model that the same mean of their multipliers would train.
    """

    def __init__(self, backend: MemoryBackend, model: RowEstimator, n_jobs: int | None) -> None:
        self._backend, self._n_jobs = backend, n_jobs
        learner, solver = split_pipeline(model.estimator)[1], model.solver or Boosting()
        is_booster = learner is None or not boosting_obstacle(learner)
        self._boosts = is_booster and type(solver) is Boosting and solver.chooses_best
        self._prepared: list[BoosterRun] | None = [] if self._boosts else None

    def plain(self, model: RowEstimator) -> Member:
        """The first fit, which splits the rows and gives the warnings about them."""
        first = _trained(model, self._backend, self._prepared)
        self._plain_scores = first.solution.fit.scores
        return first

    def trained(self, models: Sequence[RowEstimator]) -> Iterator[Member]:
        parallel = len(models) > 1 and self._n_jobs and effective_n_jobs(self._n_jobs) > 1
        prepared = None if parallel else self._prepared  # binned rows cannot leave their process
        options = {"backend": "loky", "inner_max_num_threads": 1} if parallel else {}
        with parallel_config(**options):
            tasks = (delayed(_quietly)(_trained, one, self._backend, prepared) for one in models)
            yield from Parallel(self._n_jobs if parallel else 1, return_as="generator")(tasks)

    def after(
        self,
        start: Member,
        models: Sequence[RowEstimator],
        levels: list[float],
        progress: Callable[[int], None],
    ) -> list[RowEstimator]:
        """The model of `start`, followed by these, fitted. `levels` has the strictness of them all.

        The last model and the model of strictness 1 are always trained, and are never means.
        """
        done, declared, last = {0: start}, levels.index(1.0), len(models)

        def train(positions: list[int]) -> None:
            fits = self.trained([models[at - 1] for at in positions])
            for at, member in zip(positions, fits, strict=True):
                done[at] = member
                progress(len(done))

        if self._boosts:
            train(sorted({declared, last}))
            for at in sorted(set(range(last)) - set(done)):
                ends = (0, declared) if at < declared else (declared, last)
                share = (levels[at] - levels[ends[0]]) / (levels[ends[1]] - levels[ends[0]])
                with suppress(_NoMeanError):
                    done[at] = _quietly(self._mean, models[at - 1], ends, share, done)
                    progress(len(done))
        train([at for at in range(last + 1) if at not in done])
        return [done[at].model for at in range(last + 1)]

    def _mean(
        self, model: RowEstimator, ends: tuple[int, int], share: float, done: dict[int, Member]
    ) -> Member:
        loose, strict = (done[at].solution for at in ends)

        def solve(_: Solver, problem: Problem) -> Solution:
            mean = _between(problem, loose, strict, share)
            if not is_in_band(problem, self._plain_scores, mean.fit.scores):
                raise _NoMeanError
            return mean

        member = _fitted(model, self._backend, solve)
        source = f"a weighted mean of the frontier's points {ends[0]} and {ends[1]}, from Boosting"
        model.result_.provenance["solver"] = source
        return member


def _trained(model: RowEstimator, backend: MemoryBackend, prepared: Any) -> Member:
    def solve(solver: Solver, problem: Problem) -> Solution:
        return solve_wrapped(solver, replace(problem, prepared=prepared))

    return _fitted(model, backend, solve)


def _fitted(
    model: RowEstimator, backend: MemoryBackend, solve: Callable[[Solver, Problem], Solution]
) -> Member:
    found = []

    def kept(solver: Solver, problem: Problem) -> Solution:
        found.append(solve(solver, problem))
        return found[0]

    with backend.solved_by(kept):
        model.set_fitted(fit_model(model, backend))
    # The solver's closures hold its boosting run, which is large and cannot leave a worker process.
    folds = found[0].fold_scores if model.result_.operating_point else None
    folds = folds and partial(np.asarray, folds())
    return Member(model, replace(found[0], plain=None, fold_scores=folds))


def _quietly(fit: Callable[..., Member], *arguments: Any) -> Member:
    """Fit without the warnings about the data, which the first fit has already given."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return fit(*arguments)


def _between(problem: Problem, loose: Solution, strict: Solution, share: float) -> Solution:
    """A weighted mean of two solutions of the same rows. Raises `_NoMeanError` if none will do.

    `strict` has the weight `share`, or as much more as it takes to meet the problem's rules.
    """
    first, last = loose.fit.scores, strict.fit.scores
    if not problem.record_of(first + share * (last - first)).met:
        share = first_met(problem, first, last, np.linspace(share, 1, STEPS, endpoint=False))
    if not (found := problem.record_of(first + share * (last - first))).met or found.constant:
        raise _NoMeanError
    folds = None
    if loose.fold_scores and strict.fold_scores:
        mean = (1 - share) * loose.fold_scores() + share * strict.fold_scores()
        folds = partial(np.asarray, mean)
    return Solution(
        _blended(loose.model, strict.model, share),
        0,
        history_of([found], 0),
        (1 - share) * loose.multipliers + share * strict.multipliers,
        validation_scores=first + share * (last - first),
        fold_scores=folds,
        margin_missed=found.missed,
    )


def _blended(loose: Model, strict: Model, share: float) -> Model:
    """A pipeline's steps were fitted on the same rows with the same seed, so either's will do."""
    if isinstance(loose, PipedModel) and isinstance(strict, PipedModel):
        return replace(strict, last=_blended(loose.last, strict.last, share))
    assert isinstance(loose, BoosterModel) and isinstance(strict, BoosterModel)
    return loose.blended(strict, share)
