"""Whole fits of a problem's learner under signed weights, on its training rows or on each fold."""

from abc import ABC, abstractmethod
from functools import cache, partial

import numpy as np

from evenhand.models.learners.boosters import boosting_obstacle
from evenhand.models.learners.linear import for_fold
from evenhand.models.learners.refitting import refitter
from evenhand.rules.constraints.system import Linearizations
from evenhand.solvers.base import Fit, Problem
from evenhand.solvers.data import ConstrainedData
from evenhand.utils.checks import Array


class Refits(ABC):
    plain: Array
    """The signed weights without rules."""
    _train: ConstrainedData

    @abstractmethod
    def fit(self, signed: Array) -> Fit:
        """Fit the labels [signed < 0] with the weights |signed|."""

    def fit_plain(self) -> Fit:
        """Fit without the rules."""
        return self.fit(self.plain)

    def fit_under(self, multipliers: Array, point: Linearizations) -> Fit:
        """Fit the Lagrangian of these multipliers, with moving denominators linearised at `point`."""
        return self.fit(self._train.objective.signed_weights(self.plain, multipliers, point))


def refits(problem: Problem) -> Refits:
    is_booster = boosting_obstacle(problem.estimator) is None
    return BoosterRefits(problem) if is_booster else EstimatorRefits(problem)


class BoosterRefits(Refits):
    """Encodes and bins the rows once. Under cross-fitting the model is the mean of the folds' boosters."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._train, self.run = problem, problem.train, problem.start_run()
        self.plain = problem.train.plain_weights(self.run.weights)

    def fit(self, signed: Array) -> Fit:
        """Refits keep the plain fit's early stop. The labels' loss would end their own too soon."""
        run, scale = self.run, np.abs(self.plain).sum() / np.abs(signed).sum()
        if stopping := run.stopping:
            self.fit_plain()
            run.rounds, run.stopping = stopping.best_round or run.rounds, None
        run.restart()
        objective = self._train.objective.for_booster(scale * signed, run.rows, np.zeros(0), None)
        for _ in range(run.rounds):
            run.grow(objective)
        model = run.model(run.trees)
        return Fit(run.validation_scores(), lambda: model)

    def fit_plain(self, branch_at: int = 0) -> Fit:
        """The stock booster's fit, with its early stopping. It uses the run up.

        The fit has a `branch` from the end of the round `branch_at`, unless that is 0.
        """
        run, data, branch = self.run, self._problem.validation, None
        run.restart()
        objective = self._train.objective.for_booster(self.plain, run.rows, np.zeros(0), None)
        best = None
        for done in range(1, run.rounds + 1):
            run.grow(objective)
            branch = run.branch() if done == branch_at else branch
            if stopping := run.stopping:
                now = data.evaluate(run.validation_scores())
                if stopping.should_stop(done, data.stopping_loss(stopping, now)):
                    break
                best = (run.trees, now.scores) if stopping.best_round == done else best
        trees, scores = best or (run.trees, run.validation_scores())
        model = cache(partial(run.model, trees))
        return Fit(scores, model, self._problem.fold_scores(run, scores, trees), branch)


class EstimatorRefits(Refits):
    """Under cross-fitting the model is one more fit, on all rows, made only if it is asked for."""

    def __init__(self, problem: Problem) -> None:
        self._train = train = problem.train
        self._folds, self._validation = problem.folds, problem.validation
        start = partial(refitter, seed=problem.seed, logs=train.logarithmic)
        self._whole, self.plain = (
            start(problem.estimator, train),
            train.plain_weights(train.weights),
        )
        self._by_fold = [
            (start(*for_fold(problem.estimator, train, rows)), rows, train.features.take(test))
            for rows, test in (self._folds.splits if self._folds else ())
        ]

    def fit(self, signed: Array) -> Fit:
        model = cache(partial(self._whole.fit, signed))
        if self._folds is None:
            return Fit(model().scores(self._validation.features), model)
        scores = [one.fit(signed[rows]).scores(test) for one, rows, test in self._by_fold]
        return Fit(self._folds.joined(scores), model)
