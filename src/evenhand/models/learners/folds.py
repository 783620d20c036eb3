"""Cross-fitting: a learner for each fold, so that each row is scored by one that never saw it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evenhand.models.base import Model
from evenhand.models.learners.base import BoosterRun, Objective, Run
from evenhand.models.learners.monotone import LeafOrder
from evenhand.utils.checks import Array


class Folds:
    """For each fold, the sorted positions of its training rows and of its test rows.

    No row is in two test folds. The validation rows are those in any, in their own order.
    """

    def __init__(self, splits: Sequence[tuple[Array, Array]]) -> None:
        self.splits = splits
        tests = np.concatenate([test for _, test in splits])
        self._order = np.argsort(tests, kind="stable")
        self.validation = tests[self._order]

    def __len__(self) -> int:
        return len(self.splits)

    def joined(self, per_fold: Sequence[Array]) -> Array:
        """Values for each fold's test rows, as one array over the validation rows."""
        return np.concatenate(per_fold)[self._order]


class CrossRun(Run):
    """A booster for each fold, grown in lockstep under one objective. The model is their mean.

    Its training rows are those of all folds, end to end, and its validation scores are out of fold.
    The folds share the rows that `whole` has encoded and binned.
    """

    def __init__(self, whole: BoosterRun, folds: Folds) -> None:
        self._whole, self._folds = whole, folds
        self._runs = [whole.fold(train, test) for train, test in folds.splits]
        self._take_settings(whole)
        trains = [train for train, _ in folds.splits]
        self.rows = np.concatenate(trains)
        self._starts = np.cumsum([len(train) for train in trains[:-1]])

    def restart(self) -> None:
        for run in self._runs:
            run.restart()
        # Each fold's trees after each round. A round that finds no split may add none.
        self._counts = [[0] * len(self._runs)]

    @property
    def trees(self) -> int:
        return len(self._counts) - 1

    def grow(self, objective: Objective) -> None:
        gradients, hessians = (np.split(p, self._starts) for p in objective(self.train_scores()))
        for run, gradient, hessian in zip(self._runs, gradients, hessians, strict=True):
            run.grow(lambda _, slopes=(gradient, hessian): slopes)  # type: ignore[misc]
        self._counts.append([run.trees for run in self._runs])

    def train_scores(self) -> Array:
        return np.concatenate([run.train_scores() for run in self._runs])

    def validation_scores(self) -> Array:
        return self._folds.joined([run.validation_scores() for run in self._runs])

    def leaves(self, trees: int, count: int) -> tuple[Array, Array]:
        """Leaf l of fold f has the number l * folds + f."""
        counts, folds = self._counts[trees], len(self._runs)
        found = [
            [part * folds + fold for part in run.leaves(counts[fold], min(count, *counts))]
            for fold, run in enumerate(self._runs)
        ]
        return np.concatenate([f[0] for f in found]), self._folds.joined([f[1] for f in found])

    def leaf_orders(self, trees: int, count: int) -> list[LeafOrder]:
        runs = zip(self._runs, self._counts[trees], strict=True)
        by_fold = [run.leaf_orders(own, count) for run, own in runs]
        return [LeafOrder.interleaved(orders) for orders in zip(*by_fold, strict=True)]

    def model(self, trees: int, changes: Sequence[Array] = ()) -> Model:
        return self._whole.assemble(self._exported(trees, changes))

    def fold_models(self, trees: int, changes: Sequence[Array] = ()) -> list[Model]:
        """The models of which `model` is the mean."""
        return [self._whole.assemble([one]) for one in self._exported(trees, changes)]

    def _exported(self, trees: int, changes: Sequence[Array]) -> list[Any]:
        counts, folds = self._counts[trees], len(self._runs)
        return [
            run.export(counts[fold], [change[fold::folds] for change in changes])
            for fold, run in enumerate(self._runs)
        ]
