"""The sampling variance of rates whose rows come in clusters, one for each person.

A visit is one person's rows in one cell. Let x[k] be its weight with outcome k, and f[k] the
influence of that outcome on a rate. The cluster-robust variance squares each person's total of
f . x. That does not add up over cells, but by the Cauchy-Schwarz inequality it is at most

    sum over visits of (reach / sum(x)) * (f . x)^2,

where `reach` is the weight of all the person's rows. This does add up over cells, so no table of
persons x groups is needed. It is exact for a person who stays in one cell. For the others it also
covers the covariance of two groups, so that their rates can be compared as if independent.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evenhand.rules.rates.layouts import Groups, Partition, joint_codes
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

PAIRS = np.triu_indices(4)
"""The ten pairs of outcomes."""
UNSEEN_PERSONS = 8
"""A sample can miss a few persons whose rows all have the rarest outcome. Variances allow for this
many, which keeps them honest where persons are few."""


@dataclass(frozen=True)
class Squares:
    """The sums of squared weights that variances are made of. Their last axis is per rate.

    `sums` has one for each outcome, and counts all rows of a person as if they were one. Where there
    are persons, `of_rows` has the same for independent rows, and `products` has the sums of
    x[k] * x[l] * reach / sum(x) for the `PAIRS` of outcomes.
    """

    sums: Array
    of_rows: Array | None = None
    products: Array | None = None

    def mapped(self, change: Callable[[Array], Array]) -> "Squares":
        return Squares(*(change(part) for part in vars(self).values() if part is not None))

    def counted(self, weights: Array) -> Array:
        """The weights that `sums` covers: for persons, only those of outcomes that the metric counts."""
        return weights if self.products is None else weights * (self.sums > 0)

    def shrinkage(self, influence: Array, weights: Array) -> Array | float:
        """Per rate, the cluster-robust variance as a share of the one that `sums` gives.

        It is below 1 where a person's rows differ, and so tell more than one row does. It never takes
        the variance below that of independent rows. Both arguments are outcomes x rates.
        """
        if self.products is None or self.of_rows is None:
            return 1.0
        influence = np.nan_to_num(influence)
        pairs = zip(*PAIRS, self.products, strict=True)
        robust = sum((2 - (j == k)) * influence[j] * influence[k] * both for j, k, both in pairs)
        squared = influence**2
        of_rows, of_persons = ((part * squared).sum(axis=0) for part in (self.of_rows, self.sums))
        typical = divide(self.sums.sum(axis=0), self.counted(weights).sum(axis=0))
        variance = np.maximum(robust, of_rows) + UNSEEN_PERSONS * typical**2 * squared.max(axis=0)
        shrinks = variance < of_persons
        return np.divide(variance, of_persons, out=np.ones(len(variance)), where=shrinks)


def outside(totals: Array, wholes: Array) -> Array:
    """For each group, the totals of the other rows of its whole, from totals per rate."""
    return np.maximum(totals[..., wholes] - totals[..., :-1], 0)


class Visits:
    """The rows of each person in each cell of some groups."""

    def __init__(self, person: Array, groups: Groups) -> None:
        self.of_row, visits = joint_codes(np.column_stack([person, groups.cell]))
        self._person, self.groups = visits[:, 0], Groups(groups.layout, visits[:, 1], len(groups))

    def reach(self, own: Array, with_rest: bool) -> Array:
        """For each visit, the weight of all its person's visits, given each one's `own`.

        If the cells are the groups and no rate is taken outside them, a comparison reads at most two of
        a person's visits. Twice a visit's own weight then serves as its reach.
        """
        reach = np.bincount(self._person, own)[self._person]
        if isinstance(self.groups.layout, Partition) and not with_rest:
            return np.where(reach > own, 2 * own, own)
        return reach

    def squares(self, by_outcome: Array, of_rows: Array, with_rest: bool) -> Squares:
        """`by_outcome` is outcomes x rows, and has the weights that count towards the rates."""
        weights = np.array([np.bincount(self.of_row, part) for part in by_outcome])
        own = weights.sum(axis=0)
        reach = self.reach(own, with_rest)
        factor = np.divide(reach, own, out=np.zeros(len(own)), where=own > 0)
        sums = [self.groups.sum(part * reach) for part in weights]
        pairs = zip(*PAIRS, strict=True)
        products = [self.groups.sum(weights[j] * weights[k] * factor) for j, k in pairs]
        return Squares(np.array(sums), of_rows, np.array(products))
