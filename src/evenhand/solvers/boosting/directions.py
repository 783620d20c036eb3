"""The last trees of a booster, grown to tell the rules' groups apart.

At given multipliers, the best decision compares a row's probability with its expected cost, and that
cost is a weighted sum of the probabilities of being in each group (Menon and Williamson 2018). So the
last trees regress the groups on the features. Each leaf holds a value for each of a few contrasts between
the groups, and any weighted sum of those values is again an ordinary booster.
"""

from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np

from evenhand.models.learners.base import Run
from evenhand.rules.rates.layouts import Groups
from evenhand.solvers.boosting.leaves import MAX_ENTRIES
from evenhand.solvers.data import ConstrainedData
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

MAX_CONTRASTS = 24
"""With fewer free numbers than small groups, a model cannot chase the noise in each group's rate."""
TREES = 20
"""The trees that are given to the contrasts."""
ALL_FOLDS = 1.5
"""The folds together keep this many times the learner's trees, so that their mean is quick to predict.
A fold has fewer rows, and gains little from its later trees, but keeps at least half of them."""
CONVERGED = 3.0
"""The learning rates of the trees before them must add up to this, which fits about 95% of the signal."""
STEP, PRIOR_ROWS = 0.3, 50
"""A leaf takes this share of its rows' mean residual, as if it had this many more rows without any."""


@dataclass(frozen=True)
class Directions:
    """Ways to move the scores. The first is the intercept, and each other one estimates a contrast.

    `start` has the validation scores without the last trees, and `moves` is directions x validation rows.
    For each of those trees, `leaves` is directions x leaves, and `grown` has the booster's own values.
    """

    start: Array
    moves: Array
    leaves: list[Array]
    grown: list[Array]

    def changes(self, amounts: Array) -> list[Array]:
        """What to add to each tree's leaves, for the scores `start + amounts @ moves`."""
        return [amounts @ new - old for new, old in zip(self.leaves, self.grown, strict=True)]


def rounds_before(run: Run, folds: int) -> int:
    """The rounds that learn the label alone, or 0 if the run has no trees to spare for the groups."""
    last, least = _last_trees(run), ceil(CONVERGED / run.learning_rate - 1e-9)
    free = run.leaves_are_free and not run.is_monotone and not run.stopping
    if not free or last < TREES // 2 or run.rounds - last < least:
        return 0
    share = np.clip(ALL_FOLDS / max(folds, 1), 0.5, 1)
    return max(int(share * run.rounds) - last, least)


def _last_trees(run: Run) -> int:
    return min(TREES, run.rounds // 2)


def contrasts(train: ConstrainedData, seed: int) -> Array:
    """Contrasts x rows, each of variance 1: the leading principal components of the groups' membership.

    Among intersections, the values of single columns come first, so that a small group moves with its
    relatives. The method is subspace iteration (Halko, Martinsson and Tropp 2011).
    """
    weights, random = train.rows.weights / train.rows.weights.sum(), np.random.default_rng(seed)
    each = [rule.rates.groups for rule in train.constraints.without_band().rules]
    # A group counts by the root of its size: by its size, the largest would take all the contrasts.
    scales = [divide(1.0, np.sqrt(np.abs(groups.sum(weights)[:-1]))) for groups in each]

    def through(groups: Groups, scale: Array, row: Array) -> Array:
        return groups.spread(scale * groups.sum(weights * (row - row @ weights))[:-1])

    found = random.normal(size=(min(MAX_CONTRASTS, sum(map(len, each))), len(weights)))
    for _ in range(3):
        for row in found:
            row[:] = sum(map(partial(through, row=row), each, scales))
            row -= row @ weights
        sizes, axes = np.linalg.eigh((found * weights) @ found.T)
        kept = np.flatnonzero(sizes > 1e-12 * max(sizes.max(initial=0), 1e-12))[::-1]
        found = (axes[:, kept] / np.sqrt(sizes[kept])).T @ found
    return np.array([train.rows.repeat(row) for row in found], np.float32)


def grow_directions(run: Run, train: ConstrainedData, targets: Array) -> Directions:
    """Grow a branch's last trees, which take turns among the `targets`, which are contrasts x rows."""
    run.restart()
    start, before = run.validation_scores(), run.train_scores()
    targets, weights = targets[:, run.rows], train.weights[run.rows].astype(np.float32)
    left = targets.copy()
    for done in range(_last_trees(run)):
        residuals = left[done % len(left)]
        run.grow(lambda _, slopes=(-weights * residuals, weights): slopes)  # type: ignore[misc]
        after = run.train_scores()
        residuals -= STEP / run.learning_rate * (after - before)
        before = after
    return _backfitted(run, train, start, targets, weights)


def _backfitted(
    run: Run, train: ConstrainedData, start: Array, left: Array, weights: Array
) -> Directions:
    """One pass over the trees, in which each leaf takes a share of what is `left` of every target."""
    count, moves = run.finish_branch(), np.zeros((1 + len(left), len(start)))
    leaves: list[Array] = []
    grown = [order.values for order in run.leaf_orders(run.trees, count)] if count else []
    piece = max(MAX_ENTRIES // int(train.constraints.row_weights.rows), 1)
    for first in range(0, count, piece):
        last = min(first + piece, count)
        found = run.leaves(run.trees - count + last, last - first)
        for own, other in zip(*(part.T.astype(np.intp, order="C") for part in found), strict=True):
            size = len(grown[len(leaves)])
            sums = [np.bincount(own, row, size) for row in (weights, *(weights * left))]
            mass, *totals = train.rows.allreduce(np.array(sums))
            values = STEP * np.array(totals) / (mass + PRIOR_ROWS)
            left -= values.astype(np.float32).take(own, axis=1)
            leaves.append(np.r_[np.full((1, size), 1 / count), values])
            moves += leaves[-1].take(other, axis=1)
    return Directions(start, moves, leaves, grown)
