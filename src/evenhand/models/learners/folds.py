"""Cross-fitting: a learner for each fold, so that each row is scored by one that never saw it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import Any

import numpy as np
from scipy import sparse

from evenhand.data.tables import DataTable
from evenhand.models.base import Model
from evenhand.models.learners.base import BoosterRun, Objective, Run
from evenhand.models.learners.monotone import LeafOrder
from evenhand.utils.checks import Array

NEIGHBOURS = 0.02
"""Two rows' scores are close if their ranks are within this share of all rows."""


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

    def pairs(self, scores: Array, count: int, seed: int) -> Array:
        """2 x count: random rows, of which every other pair has close out-of-fold `scores`.

        Rows joined at random have too few extreme scores where features are correlated, and close ones
        too many where scores are noisy. Half of each measures a far share best.
        """
        random, rows = np.random.default_rng(seed), len(scores)
        ranks = random.integers(rows, size=(2, count))
        steps = random.integers(1, 2 + int(NEIGHBOURS * rows), len(ranks[0, ::2]))
        ranks[1, ::2] = np.abs(ranks[0, ::2] + random.choice([-1, 1], len(steps)) * steps)
        ranks = np.minimum(ranks, 2 * (rows - 1) - ranks).clip(0)
        lead = scores if scores.ndim == 1 else scores.max(axis=1) - scores.mean(axis=1)
        return self.validation[np.argsort(lead, kind="stable")][ranks]


class CrossRun(Run):
    """A booster for each fold, grown in lockstep under one objective. The model is their mean.

    Its training rows are those of all folds, end to end, and its validation scores are out of fold.
    The folds share the rows that `whole` has encoded and binned, and share out its threads.
    """

    def __init__(self, whole: BoosterRun, folds: Folds) -> None:
        self._whole, self._folds = whole, folds
        at_once = min(whole.threads, len(folds))
        self._runs = [whole.fold(*split, whole.threads // at_once) for split in folds.splits]
        self._map: Any = ThreadPoolExecutor(at_once).map if at_once > 1 else map
        self._take_settings(whole)
        trains = [train for train, _ in folds.splits]
        self.rows = np.concatenate(trains)
        self._starts = np.cumsum([len(train) for train in trains[:-1]])
        self._counts = [[0] * len(folds)]
        """Each fold's trees after each round. A round that finds no split may add none."""

    def restart(self) -> None:
        for run in self._runs:
            run.restart()
        self._counts = self._counts[: self.inherited + 1]

    def branch(self) -> "CrossRun":
        run = copy(self)
        run._runs, run.inherited = [one.branch() for one in self._runs], self.trees
        return run

    @property
    def trees(self) -> int:
        return len(self._counts) - 1

    def finish_branch(self) -> int:
        """A fold's trees past the fewest of any fold are dropped, since no change would reach them."""
        count, first = min(run.finish_branch() for run in self._runs), self._counts[self.inherited]
        self._counts[self.inherited :] = [[n + more for n in first] for more in range(count + 1)]
        return count

    def grow(self, objective: Objective) -> None:
        gradients, hessians = (np.split(p, self._starts) for p in objective(self.train_scores()))
        list(
            self._map(
                lambda run, *slopes: run.grow(lambda _: slopes), self._runs, gradients, hessians
            )
        )
        self._counts.append([run.trees for run in self._runs])

    def train_scores(self) -> Array:
        return np.concatenate([run.train_scores() for run in self._runs])

    def validation_scores(self) -> Array:
        return self._folds.joined([run.validation_scores() for run in self._runs])

    def leaves(self, trees: int, count: int, with_train: bool = True) -> tuple[Array, Array]:
        """Leaf l of fold f has the number l * folds + f."""
        counts, folds = self._counts[trees], len(self._runs)
        count = min(count, *np.subtract(counts, self._counts[self.inherited]).tolist())
        found = [
            [part * folds + fold for part in run.leaves(counts[fold], count)]
            for fold, run in enumerate(self._runs)
        ]
        return np.concatenate([f[0] for f in found]), self._folds.joined([f[1] for f in found])

    def leaf_orders(self, trees: int, count: int) -> list[LeafOrder]:
        runs = zip(self._runs, self._counts[trees], strict=True)
        by_fold = [run.leaf_orders(own, count) for run, own in runs]
        return [LeafOrder.interleaved(orders) for orders in zip(*by_fold, strict=True)]

    def model(self, trees: int, changes: Sequence[Array] = ()) -> Model:
        return self._whole.assemble(self._exported(trees, changes))

    def fold_scores(
        self, trees: int, changes: Sequence[Array], features: DataTable, pairs: Array
    ) -> Array:
        """Folds x rows: what the models of which `model` is the mean give some made-up rows.

        Each of those joins the columns of two training rows, whose positions are in the 2 x rows `pairs`.
        """
        models = [self._whole.assemble([one]) for one in self._exported(trees, changes)]
        rows = spliced(*(models[0].encoder.transform(features.take(part)) for part in pairs))
        return np.array([model.margins(rows) for model in models], float)

    def _exported(self, trees: int, changes: Sequence[Array]) -> list[Any]:
        counts, folds = self._counts[trees], len(self._runs)
        return [
            run.export(counts[fold], [change[fold::folds] for change in changes])
            for fold, run in enumerate(self._runs)
        ]


def spliced(first: Any, second: Any) -> Any:
    """The even columns of one matrix, dense or sparse, with the odd columns of another."""
    odd = np.arange(first.shape[1]) % 2 == 1
    if sparse.issparse(first):
        return (first.multiply(~odd) + second.multiply(odd)).tocsr()
    return np.where(odd, second, first)
