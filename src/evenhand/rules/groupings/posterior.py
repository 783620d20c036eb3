"""The chances of each row's true group, given its features and its label as well as what was observed.

Few rows of a small group are observed in it, so its inverted rate is very uncertain. But all rows, of every
label, show which features go with the group. The model is a multinomial logit, which tilts the groups'
shares pi by the features x and the label y:

    P(g | x, y)            is proportional to  pi_g exp(a_g . y + b_g . x),
    P(g | x, y, observed)  is proportional to  T_g  exp(a_g . y + b_g . x),

where T is the row's P(true | observed). The likelihood of what was observed is then the ratio of the two
sums over g, which is known as the forward correction. Each b_g has a normal prior. Rates from these chances
vary several times less than inverted ones, but are biased where the model is wrong, so no audit reads them.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.stats import rankdata

from evenhand.data.columns import Column, Numbers
from evenhand.utils.checks import Array
from evenhand.utils.numeric import TINY, divide

MAX_WIDTH, MAX_ENTRIES = 256, 50_000_000
"""Limits on the columns of the design, and on its entries. Further columns are added onto earlier ones."""
MIN_LEVEL_ROWS = 20
"""A category with fewer rows gets no column, so that ids and free text take up none."""
PRIOR_VARIANCES = np.logspace(-4, 1, 26)
"""The variances of a coefficient among which the evidence chooses, from no effect to a decisive one."""


def design_of(columns: Iterable[Column], rows: int) -> Array:
    """Rows x columns, centred: numbers as ranks, and categories as 0/1 columns.

    The ranks run from 0 to 2, so that the two values of a flag lie 1 apart, as those of a category do.
    """
    width = int(np.clip(MAX_ENTRIES // rows, 1, MAX_WIDTH))
    design, used = np.zeros((rows, width), np.float32, order="F"), 0
    for column in columns:
        if isinstance(column, Numbers):
            design[:, used % width] += (
                2 * rankdata(np.nan_to_num(column.values, nan=-np.inf)) / rows
            )
            used += 1
            continue
        common = np.append(column.counts() >= MIN_LEVEL_ROWS, False)
        marked = np.flatnonzero(common[column.codes])
        design[marked, (used + common.cumsum()[column.codes[marked]] - 1) % width] += 1
        used += int(common.sum())
    return design[:, :used] - design[:, :used].mean(axis=0, dtype=float).astype(np.float32)


class MembershipModel:
    """`features` and `labels` are designs. `table` and `shares` are T and pi, as rows x groups."""

    def __init__(self, features: Array, labels: Array, table: Array, shares: Array) -> None:
        self._design = np.column_stack([np.ones(len(table), np.float32), labels, features])
        self._free, self._table, self._shares = 1 + labels.shape[1], table, shares
        self._tilted = np.arange(table.shape[1]) != table.sum(axis=0).argmax()
        """The largest group is the reference, whose coefficients are 0."""

    def chances(self, rows: Array) -> Array:
        """2 x groups x all rows: the chances without and with what was observed, as fitted on `rows`."""
        tilts = self._tilts(self._design, self._coefficients(rows))
        odds = np.array([self._shares * tilts, self._table * tilts])
        return divide(odds, odds.sum(axis=2, keepdims=True)).transpose(0, 2, 1)

    def _tilts(self, design: Array, coefficients: Array) -> Array:
        logits = np.zeros((len(design), len(self._tilted)))
        logits[:, self._tilted] = design @ coefficients.astype(np.float32)
        return np.exp(logits.clip(-30, 30))

    def _coefficients(self, rows: Array) -> Array:
        """The most probable ones. The search runs in a basis where the curvature is about 1."""
        design, table, shares = self._design[rows], self._table[rows], self._shares[rows]
        basis, sizes = _whitening((design.T @ design).astype(float), self._free)

        def slopes(residuals: Array) -> Array:
            return basis.T @ (design.T @ residuals[:, self._tilted].astype(np.float32))

        squares = ((table - shares)[:, self._tilted] ** 2).sum(axis=0)
        information = squares / max(len(rows), 1) + TINY
        free = basis.shape[1] - len(sizes)
        prior = _prior_variances(slopes(table - shares)[free:], sizes, information)
        # The labels' part of a logit has a variance of 1.
        unit = np.full((free, len(prior)), len(rows))
        precision = 1 / np.vstack([unit, np.outer(sizes, prior)])
        scale = 1 / np.sqrt(information + precision)

        def loss(point: Array) -> tuple[float, Array]:
            amounts = scale * point.reshape(scale.shape)
            tilts = self._tilts(design, basis @ amounts)
            before, after = shares * tilts, table * tilts
            whole, seen = before.sum(axis=1, keepdims=True), after.sum(axis=1, keepdims=True)
            gradient = slopes(before / whole - after / seen) + precision * amounts
            value = np.log(whole / seen).sum() + (precision * amounts**2).sum() / 2
            return value, (scale * gradient).ravel()

        if not scale.size:
            return basis @ scale
        options = {"maxiter": 25, "gtol": 0.03}
        found = minimize(loss, np.zeros(scale.size), jac=True, method="L-BFGS-B", options=options)
        return basis @ (scale * found.x.reshape(scale.shape))


def _whitening(gram: Array, free: int) -> tuple[Array, Array]:
    """The combinations that make a design's columns orthonormal, given their `gram` matrix.

    The first span the `free` leading columns. The others are the principal axes of what those leave of
    the rest, and their sums of squares are returned too. An axis with less than one row's is dropped.
    """

    def axes_of(part: Array) -> tuple[Array, Array]:
        sizes, axes = np.linalg.eigh(part)
        return axes[:, sizes > 1] / np.sqrt(sizes[sizes > 1]), sizes[sizes > 1]

    first = axes_of(gram[:free, :free])[0]
    shared = first.T @ gram[:free, free:]
    rest, sizes = axes_of(gram[free:, free:] - shared.T @ shared)
    basis = block_diag(first, rest)
    basis[:free, first.shape[1] :] = -first @ shared @ rest
    return basis, sizes


def _prior_variances(slopes: Array, sizes: Array, information: Array) -> Array:
    """For each group, the variance t of its coefficients that is likeliest (empirical Bayes).

    At b = 0, the likelihood's slope along an axis with the sum of squares e is about normal, with the
    variance w (1 + t e w), where w is the `information` of one row. `slopes` is axes x groups.
    """
    spread = 1 + PRIOR_VARIANCES[:, None, None] * np.outer(sizes, information)
    deviance = (np.log(spread) + slopes**2 / information / spread).sum(axis=1)
    return PRIOR_VARIANCES[deviance.argmin(axis=0)]
