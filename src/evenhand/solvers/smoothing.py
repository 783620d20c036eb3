"""Costs of small groups that trees cannot memorise.

A rule puts a cost of order 1 / share on each row of a small group. Trees fit those few rows one by
one, which adds noise and moves nobody else in the group. What the Lagrangian asks of a decision is
only the expected cost given the row, so a small cell s is replaced by its probability:

    cost_i = w_i * ([i is in no small cell] c(cell_i, y_i) + sum_s P(s | x_i, y_i) c(s, y_i)),

where c is the cost of a unit of weight. The expectation is the same, and the variance far less.
Each row's probabilities come from a small model that was fitted on the other half of the rows.
"""

from functools import cached_property
from itertools import permutations
from typing import Any

import lightgbm as lgb
import numpy as np
from scipy.special import expit

from evenhand.models.learners.base import TrainingData
from evenhand.models.learners.threads import training_threads
from evenhand.rules.constraints.system import Constraints
from evenhand.rules.rates.layouts import joint_codes
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

SMALL_ROWS, SMALL_SHARE = 1000, 0.25
"""A cell is small if it is below both: few rows can be memorised, and a low share has high costs."""
MAX_SMALL_CELLS = 8
"""Each small cell takes about a fifth of a plain fit. Where there are more, costs are left as they are."""
ROUNDS = 15
PARAMS = {"objective": "binary", "learning_rate": 0.3, "num_leaves": 15, "lambda_l2": 10}
"""A short and regularised booster, since the probabilities must be smooth rather than exact."""
REPEATABLE = {"deterministic": True, "force_row_wise": True, "verbosity": -1}


class Smoother:
    """Replaces the costs of the `small` cells by their expectation. `proba` is small cells x rows."""

    def __init__(self, cell: Array, small: Array, proba: Array, train: TrainingData) -> None:
        self._labels, self._weights = train.class_labels.astype(np.intp), train.weights
        self._small, self._proba, self._own = small, proba, ~np.isin(cell, small)
        self._classes = max(train.width, 2)
        self._slots = self._classes * cell + self._labels
        self._totals = np.bincount(self._slots, train.weights, self._classes * (cell.max() + 1))

    def costs(self, costs: Array) -> Array:
        """The expectation of costs that depend on the rows' cells and labels alone."""
        if costs.ndim > 1:
            return np.array([self.costs(column) for column in costs.T]).T
        unit = divide(np.bincount(self._slots, costs, len(self._totals)), self._totals)
        of_small = unit.reshape(-1, self._classes)[self._small][:, self._labels]
        return self._own * costs + self._weights * np.einsum("si,si->i", self._proba, of_small)

    @cached_property
    def stand_ins(self) -> list[tuple[Array, Array]]:
        """Pairs of rows and weights: row i's expected cost is the weighted sum of what it would be
        in the cell of each rows[i].
        """
        example = np.full(len(self._totals), -1)
        example[self._slots] = positions = np.arange(len(self._slots))
        like = example.reshape(-1, self._classes)[self._small][:, self._labels]
        return [(positions, self._own), *zip(like, self._proba * (like >= 0), strict=True)]


def cost_smoother(train: TrainingData, constraints: Constraints, n_jobs: Any) -> Smoother | None:
    """The smoother of the training rows' costs, or None if no cell is small."""
    cell, _ = joint_codes(np.column_stack([rule.cell for rule in constraints.rules]))
    small = np.flatnonzero(np.bincount(cell) < min(SMALL_ROWS, SMALL_SHARE * len(cell)))
    if not 0 < len(small) <= MAX_SMALL_CELLS:
        return None
    return Smoother(cell, small, _proba(train, cell, small, n_jobs), train)


def _proba(train: TrainingData, cell: Array, small: Array, n_jobs: Any) -> Array:
    """Small cells x rows: the out-of-fold probability of being in the cell, given features and label."""
    encoder = train.fit_encoder()
    threads = training_threads(n_jobs, train.features)
    matrix, labels = encoder.transform(train.features), train.class_labels.astype(np.intp)
    params = PARAMS | REPEATABLE | {"num_threads": threads}
    whole = lgb.Dataset(matrix, params=params, categorical_feature=encoder.categorical).construct()
    order, proba = np.argsort(cell, kind="stable"), np.empty((len(small), len(cell)))
    for fitted, scored in permutations([np.sort(order[::2]), np.sort(order[1::2])]):
        data, unseen = whole.subset(fitted.tolist()).construct(), matrix[scored]
        for position, member in enumerate(cell == small[:, None]):
            # The label enters as the start of the scores: the log-odds of the cell within each class.
            inside, outside = (np.bincount(labels, rows) + 0.5 for rows in (member, ~member))
            start = np.log(inside / outside)[labels]
            data.set_label(member[fitted]).set_init_score(start[fitted])
            booster = lgb.train(params, data, ROUNDS, keep_training_booster=True)
            scores = booster.predict(unseen, raw_score=True, num_threads=threads)
            proba[position, scored] = expit(start[scored] + scores)
    return proba
