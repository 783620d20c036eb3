"""The cutoffs at which an audit counts, and the rows that each one selects.

A rule with `top` is about the cutoff that selects a share q of the population. The rows only estimate
it, so each share also gets a bracket: the cutoffs at q - d and q + d, where d is z standard errors of
the share of these rows that the population's cutoff selects. That cutoff is then inside the bracket,
ties or not, and a verdict that holds across the bracket holds at it (Berger and Boos 1994).

Where a share falls among tied scores, whoever selects it has to break the tie. Each tied row then
counts with the chance that a random draw selects it, so the rates are those expected at that share.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from evenhand.data.weights import RowWeights
from evenhand.rules.rates.cutoffs import ROUNDING, Top, chance_of_ties, shares_of, slack_at
from evenhand.utils.checks import Array

BUCKETS = 1 << 16
"""Enough buckets that the few hundred which hold a cutoff contain a small part of the rows."""
BRACKET_RISK = 0.2
"""The part of an audit's risk that goes to missing the population's cutoff."""
LARGE_TIE, NEAR = 0.25, 0.02
"""A share is out of reach if it falls inside a tie of more than `LARGE_TIE` of the rows, and farther
than `NEAR` from both ends of the tie."""


@dataclass(frozen=True)
class Cuts:
    """The rising `cutoffs`, each with the share of all weight that it has `selected`.

    `places` is 3 x `shares`, and has positions in `cutoffs`: that of each share, and those of the two
    ends of its bracket. A cutoff whose tied rows are selected in part comes once for each part, after
    an entry that selects them all and before one that selects none of them.
    """

    shares: Array
    places: Array
    cutoffs: Array
    selected: Array

    @property
    def trivial(self) -> Array:
        """For each share, whether its cutoff selects no one or everyone."""
        return np.isin(self.selected[self.places[0]], (0, 1))

    @property
    def ends(self) -> Array:
        """2 x shares: what is selected without and with the rows of a tie that a share splits.

        For a share that splits no tie, both entries are the share that its cutoff selects.
        """
        own = self.places[0]
        first, after = (
            np.searchsorted(self.cutoffs, self.cutoffs[own], side) for side in ("left", "right")
        )
        return self.selected[np.where(own < after - 1, [after - 1, first - 1], own)]

    @property
    def out_of_reach(self) -> Array:
        """A mask of the shares that lie, with their whole bracket, deep inside one large tie."""
        (fewer, more), cutoffs = self.ends, self.cutoffs[self.places]
        deep = np.minimum(self.shares - fewer, more - self.shares) > NEAR + ROUNDING
        return deep & (more - fewer > LARGE_TIE + ROUNDING) & (cutoffs == cutoffs[0]).all(axis=0)


class Ranked:
    """Scores in buckets of equal width, so that only the buckets that hold a cutoff are sorted."""

    def __init__(self, scores: Array, row_weights: RowWeights) -> None:
        self._scores, self._row_weights, weights = scores, row_weights, row_weights.weights
        self._weights = weights if np.ptp(weights) else None
        high, low = scores.max(), scores.min()
        with np.errstate(over="ignore", divide="ignore"):
            scale = (BUCKETS - 1) / (high - low)
        self._bucket = np.zeros(len(scores), np.intp)  # the highest scores come first
        if 0 < scale < np.inf:
            np.multiply(high - scores, scale, out=self._bucket, casting="unsafe")
        self._mass = np.bincount(self._bucket, self._weights, BUCKETS)

    def _rows_in(self, buckets: Array) -> tuple[Array, Array]:
        """The mask of these buckets, and the rows in them."""
        marked = np.zeros(BUCKETS, bool)
        marked[buckets] = True
        return marked, np.flatnonzero(marked[self._bucket])

    def _cutoffs(self, shares: Array) -> tuple[Array, Array]:
        """What `cutoffs_at` gives, and the bucket of each cutoff, which is `BUCKETS` for minus infinity."""
        through = np.cumsum(self._mass)
        limit = shares * through[-1]
        limit = limit + ROUNDING if self._weights is None else limit * (1 + ROUNDING**1.5)
        buckets = np.searchsorted(through, limit, "right")
        marked, rows = self._rows_in(buckets[buckets < BUCKETS])
        if not rows.size:
            return np.full(len(shares), -np.inf), buckets
        rows = rows[np.argsort(-self._scores[rows])]
        own = np.ones(len(rows)) if self._weights is None else self._weights[rows]
        total = np.cumsum(own) + np.cumsum(self._mass * ~marked)[self._bucket[rows]]
        ends = (np.searchsorted(self._bucket[rows], buckets, side) for side in ("left", "right"))
        taken = np.clip(np.searchsorted(total, limit, "right"), next(ends), next(ends) - 1)
        return np.where(buckets < BUCKETS, self._scores[rows[taken]], -np.inf), buckets

    def _levels(self, shares: Array) -> tuple[Array, Array, Array]:
        """The distinct cutoffs, each share's position among them, and how many are below each score."""
        found, buckets = self._cutoffs(shares)
        cutoffs, first, places = np.unique(found, return_index=True, return_inverse=True)
        lower = np.cumsum(np.bincount(buckets[first], minlength=BUCKETS + 1)[::-1])[-2::-1]
        level, rows = lower[self._bucket], self._rows_in(buckets[buckets < BUCKETS])[1]
        level[rows] = np.searchsorted(cutoffs, self._scores[rows])
        return cutoffs, places, level

    def _errors(self, shares: Array) -> Array:
        """For each share q, the standard error of the weighted mean of [selected] - q."""
        of_rows = self._row_weights
        if self._weights is None and of_rows.merged is None and of_rows.person is None:
            return np.sqrt(shares * (1 - shares) / len(self._scores))
        squares, weights = of_rows.squares, of_rows.weights
        if of_rows.person is not None:
            squares = weights * np.bincount(of_rows.person, weights)[of_rows.person]
        cutoffs, places, level = self._levels(shares)
        below = np.cumsum(np.bincount(level, squares, len(cutoffs) + 1))
        measured = shares**2 * below[places] + (1 - shares) ** 2 * (below[-1] - below[places])
        variance = np.maximum(measured, shares * (1 - shares) * below[-1])
        return np.sqrt(variance) / weights.sum() * (shares % 1 > 0)

    def _above(self, level: Array, cutoffs: int) -> Array:
        """The share of the weight above each cutoff."""
        above = np.cumsum(np.bincount(level, self._weights, cutoffs + 1)[::-1])[::-1]
        return above[1:] / above[0]

    def _chances(
        self, shares: Array, slack: Array, cutoffs: Array, at: Array, level: Array
    ) -> Array:
        """`chance_of_ties` for each share, whose position among the `cutoffs` is `at`."""
        of_rows, on = self._row_weights, self._scores == np.append(cutoffs, np.inf)[level]
        tied, rows = (
            np.bincount(level[on], part[on], len(cutoffs))[at]
            for part in (of_rows.weights, of_rows.row_counts)
        )
        short = shares - self._above(level, len(cutoffs))[at]
        return chance_of_ties(short, tied / self._mass.sum(), rows, slack)

    def cut(self, top: Top, confidence: float) -> tuple[Cuts, Array, Array]:
        """The cutoffs of a rule, with each row's level and each cutoff's height: see `sweeps.py`.

        The upper end of a bracket takes no slack, so that the bracket always holds the share itself.
        """
        shares = shares_of(top)
        reach = ndtri(BRACKET_RISK * (1 - confidence)) * self._errors(shares)
        wanted = np.clip(np.r_[shares, shares + reach, shares - reach], 0, 1)
        cutoffs, at, level = self._levels(wanted)
        slack = slack_at(wanted) * np.repeat([1, 1, 0], len(shares))
        chance, own = self._chances(wanted, slack, cutoffs, at, level), cutoffs[at]
        if chance.any():  # the rows of each tie that is split get a level to themselves
            cutoffs = np.union1d(cutoffs, np.nextafter(own[chance > 0], -np.inf))
            at, level = np.searchsorted(cutoffs, own), np.searchsorted(cutoffs, self._scores)
        whole = np.arange(len(cutoffs))
        heights = np.union1d(whole, at - chance)
        places = np.searchsorted(heights, at - chance).reshape(3, -1)
        selected = np.interp(heights, whole, self._above(level, len(cutoffs)))
        return Cuts(shares, places, cutoffs[np.ceil(heights).astype(int)], selected), level, heights
