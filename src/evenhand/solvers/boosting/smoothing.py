"""Costs of small groups that trees cannot memorise.

A rule puts a cost of order 1 / share on each row of a small group. Trees fit those few rows one by
one, which adds noise and moves nobody else in the group. What the Lagrangian asks of a decision is
only the expected cost given the row, so a small cell s is replaced by its probability:

    cost_i = w_i * ([i is in no small cell] c(cell_i, y_i) + sum_s P(s | x_i, y_i) c(s, y_i)),

where c is the cost of a unit of weight. The expectation is the same, and the variance far less.
Each row's probabilities come from a small model that was fitted on the other half of the rows.
"""

from collections.abc import Callable
from itertools import permutations

import lightgbm as lgb
import numpy as np
from scipy.special import expit

from evenhand.inputs.features import Encoder
from evenhand.learners.threads import training_threads
from evenhand.rates.layouts import joint_codes
from evenhand.solvers.base import Problem
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

SMALL_ROWS, SMALL_SHARE = 1000, 0.25
"""A cell is small if it has less than both."""
MAX_SMALL_CELLS = 8
"""Each takes about a fifth of a plain fit. Where there are more, costs are left as they are."""
ROUNDS = 15
PARAMS = {"objective": "binary", "learning_rate": 0.3, "num_leaves": 15, "lambda_l2": 10}
REPEATABLE = {"deterministic": True, "force_row_wise": True, "verbosity": -1}


def cost_smoother(problem: Problem) -> Callable[[Array], Array] | None:
    """A function from the training rows' costs to their expectation, or None if no cell is small."""
    train, labels = problem.train, problem.train.labels.astype(np.intp)
    cell, _ = joint_codes(np.column_stack([r.rates.groups.cell for r in train.constraints.rules]))
    counts = np.bincount(cell)
    small = np.flatnonzero(counts < min(SMALL_ROWS, SMALL_SHARE * len(cell)))
    if not 0 < len(small) <= MAX_SMALL_CELLS:
        return None
    slots, own = 2 * cell + labels, ~np.isin(cell, small)
    weights, proba = (
        np.bincount(slots, train.weights, 2 * len(counts)),
        _proba(problem, cell, small),
    )

    def smooth(costs: Array) -> Array:
        unit = divide(np.bincount(slots, costs, len(weights)), weights).reshape(-1, 2)[small]
        return own * costs + train.weights * np.einsum("si,si->i", proba, unit[:, labels])

    return smooth


def _proba(problem: Problem, cell: Array, small: Array) -> Array:
    """Small cells x rows: the out-of-fold probability of being in the cell, given features and label."""
    train = problem.train
    encoder = Encoder.fit(train.features)
    threads = training_threads(problem.estimator.n_jobs, train.features)
    matrix, labels = encoder.transform(train.features), train.labels.astype(np.intp)
    params = PARAMS | REPEATABLE | {"num_threads": threads}
    whole = lgb.Dataset(matrix, params=params, categorical_feature=encoder.categorical).construct()
    order, proba = np.argsort(cell, kind="stable"), np.empty((len(small), len(cell)))
    for fitted, scored in permutations([np.sort(order[::2]), np.sort(order[1::2])]):
        data, unseen = whole.subset(fitted.tolist()).construct(), matrix[scored]
        for position, member in enumerate(cell == small[:, None]):
            # The label enters as the start of the scores: the log-odds of the cell within each class.
            inside, outside = (np.bincount(labels, rows, 2) + 0.5 for rows in (member, ~member))
            start = np.log(inside / outside)[labels]
            data.set_label(member[fitted]).set_init_score(start[fitted])
            booster = lgb.train(params, data, ROUNDS, keep_training_booster=True)
            scores = booster.predict(unseen, raw_score=True, num_threads=threads)
            proba[position, scored] = expit(start[scored] + scores)
    return proba
