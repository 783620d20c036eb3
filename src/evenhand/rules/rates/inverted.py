"""Rates of true groups, from rows whose groups are known only as probabilities."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from evenhand.data.sensitive import UNKNOWN
from evenhand.data.weights import RowWeights
from evenhand.rules.rates.base import Linearization, Rates
from evenhand.rules.rates.counts import CountRates, WeightedRates, count_rows
from evenhand.rules.rates.estimates import Summary
from evenhand.rules.rates.layouts import Groups, LeftOutCells, Matrix
from evenhand.rules.rates.metrics import Metric, span
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

WORST_CONDITION = 20
"""The limit on the condition number of a table. Two equal groups reach the limit at 47.5% flips."""


class NotInvertibleError(ValueError):
    """The true groups' rates cannot be recovered from what is observed."""


@dataclass(frozen=True)
class MembershipProbabilities:
    """The probabilities of the true groups, for cells of rows that were observed alike.

    `cell` has each row's cell, and `table` is cells x true groups. For each cell, `stratum` is the
    label within which its probabilities hold, and `labelled` is the number of rows that they were
    counted on, or infinity if they are exact. A cell of zeros is in no group.
    """

    cell: Array
    table: Array
    stratum: Array
    labelled: Array


class SignedRates(WeightedRates):
    """Rates of groups whose memberships are estimates, which may be negative or above 1."""

    def linearize(self, decisions: Array) -> Linearization:
        """The estimates are clipped to the metric's range, which the true rates cannot leave."""
        point = super().linearize(decisions)
        return replace(point, values=np.clip(point.values, *span(self.metric)))

    def counted(self, decisions: Array) -> tuple[Array, Array]:
        """The expected numbers of rows."""
        return count_rows(self.metric, self.tally(decisions, 1.0 * self.row_weights.row_counts))

    def variances(self, decisions: Array) -> tuple[Array, Array]:
        """With the memberships taken as exact."""
        squared = self.influence(decisions) ** 2
        variance = (self._squared.squares(decisions).sums * squared).sum(axis=0)
        return 2 * variance, 2 * squared.sum(axis=0)


class EstimatedRates(SignedRates):
    """Rates that are those of an `inversion`, or that include them."""

    @property
    @abstractmethod
    def inversion(self) -> "InvertedRates": ...

    def effective_rows(self, weights: Array) -> Array:
        """Per rate, how many rows of known group would measure it as well (Kish's formula)."""
        return divide(self.groups.sum(weights).clip(0) ** 2, self._squared.groups.sum(weights**2))

    def with_memberships(self, members: Any, first: int) -> SignedRates:
        """The rates with other memberships, which are groups x rows, from the group `first` on."""
        groups = self.groups
        assert isinstance(groups.layout, Matrix)
        if len(groups) > (count := members.shape[0]):
            old = groups.layout.members[:, groups.cell]
            parts = old[:first], sparse.csr_array(members), old[first + count :]
            members = sparse.vstack(parts, "csr")
        groups = Groups(Matrix(members), np.arange(len(self.labels)), len(groups))
        return SignedRates(self.metric, groups, self.labels, self.row_weights)


class InvertedRates(EstimatedRates):
    """The rates of true groups, recovered by weighted least squares.

    If the decision depends on the true group alone, the cells' mean outcomes are T @ mu, where T is
    the table (cells x groups) and mu has the groups' mean outcomes. With the cells' weights
    W = diag(w), the groups' sizes are s = T' w, and their totals s * mu are estimated by

        M @ (the cells' totals),  where  M = diag(s) @ inverse(T' W T) @ T'.

    M is groups x cells, has entries of either sign, and serves as the layout. Each stratum is solved
    by itself. That includes a label which the metric does not read, since training learns from all rows
    how the features tell the groups apart.
    """

    def __init__(
        self, metric: Metric, proba: MembershipProbabilities, labels: Array, row_weights: RowWeights
    ) -> None:
        self._proba, table = proba, proba.table
        self._cell_weights = np.bincount(proba.cell, row_weights.weights, len(table))
        members = np.zeros(table.T.shape)
        by_label = np.abs([metric.numerator, metric.denominator]).reshape(2, 2, 2).sum(axis=(0, 2))
        read = by_label[1 * labels] * row_weights.weights > 0
        needed = np.unique(proba.stratum[proba.cell[read]])
        for stratum in np.unique(proba.stratum):
            inside = proba.stratum == stratum
            weighted = table[inside].T * self._cell_weights[inside]
            gram = weighted @ table[inside]
            # The check leaves out the cells' weights, so that a rare observed value does not fail it.
            occurring = table[inside & (self._cell_weights > 0)]
            if stratum not in needed and not _is_invertible(occurring.T @ occurring):
                continue
            check_invertible(occurring.T @ occurring, "On these rows, the table of probabilities")
            sizes = weighted.sum(axis=1, keepdims=True)
            members[:, inside] = sizes * np.linalg.solve(gram, table[inside].T)
        self._all_members, self._members = members, members * np.isin(proba.stratum, needed)
        """M, and M in only the strata that the metric reads."""
        placed = table.any(axis=1)
        left_out = None if placed.all() else LeftOutCells([UNKNOWN], np.where(placed, 1, 0))
        groups = Groups(Matrix(members), proba.cell, len(members), left_out)
        super().__init__(metric, groups, labels, row_weights)

    @property
    def inversion(self) -> "InvertedRates":
        return self

    def chances(self) -> tuple[Array, Array]:
        """Rows x groups: each row's probabilities, and their mean over the rows of its stratum."""
        proba = self._proba
        totals = np.zeros((proba.stratum.max() + 1, proba.table.shape[1]))
        np.add.at(totals, proba.stratum, self._cell_weights[:, None] * proba.table)
        shares = divide(totals, totals.sum(axis=1, keepdims=True))
        return proba.table[proba.cell], shares[proba.stratum[proba.cell]]

    def memberships(self) -> Array:
        """Groups x rows: unbiased estimates of the rows' true 0/1 memberships."""
        return self._all_members[:, self._proba.cell]

    def weighted(self) -> Rates:
        """The rates in which a row counts towards each group by its probability (Chen et al. 2019)."""
        groups = Groups(Matrix(self._proba.table.T), self._proba.cell, len(self.groups))
        return CountRates(self.metric, groups, self.labels, replace(self.row_weights, person=None))

    def reweighted(self, rows: Array, row_weights: RowWeights) -> "InvertedRates":
        proba = replace(self._proba, cell=self._proba.cell[rows])
        return InvertedRates(self.metric, proba, self.labels[rows], row_weights)

    def variances(self, decisions: Array) -> tuple[Array, Array]:
        """All rows of a person count as one, however much they differ."""
        influence, squares = self.influence(decisions), self.row_weights.squares
        rows_each: Array | float = 1.0
        if (person := self.row_weights.person) is not None:
            counted = self._by_outcome(decisions).sum(axis=0)
            squares = np.maximum(squares, self.weights * np.bincount(person, counted)[person])
            total = self._squared.groups.sum
            rows_each = divide(total(squares), total(self.row_weights.squares))
        variance = (self._squared.tally(decisions, squares) * influence**2).sum(axis=0)
        variance[:-1] += self.table_variance(decisions, influence[:, :-1])
        # One more row moves a rate by its factor, which for a rare group can be large.
        cell_squares = np.bincount(self.groups.cell, squares, len(self._cell_weights))
        factors = self._members**2
        typical = divide(factors**2 @ cell_squares, factors @ self._cell_weights)
        return 2 * variance, 2 * np.append(typical, 1) * rows_each * (influence**2).sum(axis=0)

    def summarize(self, decisions: Array, values: Array, with_rest: bool) -> Summary:
        found = super().summarize(decisions, values, with_rest)
        of_table = self.table_variance(decisions, self.influence(decisions)[:, :-1])
        extra = np.append(2 * of_table * (self.table_skew() - 1), 0)
        return replace(found, rates=replace(found.rates, variance=found.rates.variance + extra))

    def table_skew(self) -> Array:
        """Per group, the factor on `table_variance` that confidence limits need.

        Inverting divides by an uncertain table, so an estimate that falls short of a gap understates its
        own error too. The error is thus taken at a table that is two standard errors worse. The relative
        variance of the inverse is about sum_c (M[g, c] w_c / s_g)^2 (1 - |p_c|^2) / n_c.
        """
        proba, parts = self._proba, self._members * self._cell_weights
        of_cell = (1 - (proba.table**2).sum(axis=1)) / proba.labelled
        relative = divide(np.sqrt(parts**2 @ of_cell), parts.sum(axis=1))
        return (1 + 2 * relative) ** 2

    def table_variance(self, decisions: Array, influence: Array) -> Array:
        """Per group, the variance that comes of having counted the table on a sample.

        Row c of the table is a multinomial mean p over n_c labelled rows. By the delta method it adds
        w_c^2 * (E^2 @ p - (E @ p)^2) / n_c, where `effects` E[g, k] is the derivative of rate g in
        p[k] per unit of the cell's weight w_c. `influence` is outcomes x groups.
        """
        proba, variance = self._proba, np.zeros(len(self.groups))
        counted = np.isfinite(proba.labelled)
        for stratum in np.unique(proba.stratum[counted]):
            inside = proba.stratum == stratum
            counts = self.tally(decisions, self.weights * inside[proba.cell])[:, :-1]
            means = influence.T @ divide(counts, counts.sum(axis=0))  # rates x true groups
            for cell in np.flatnonzero(inside & counted):
                effects = np.diag(np.diag(means)) - self._members[:, [cell]] * means
                of_row = effects**2 @ proba.table[cell] - (effects @ proba.table[cell]) ** 2
                variance += self._cell_weights[cell] ** 2 * of_row / proba.labelled[cell]
        return variance


def _is_invertible(gram: Array) -> bool:
    """The columns are scaled alike first, because a rare group is no reason to refuse."""
    scale = np.sqrt(np.diag(gram))
    return bool(scale.all() and np.linalg.cond(gram / np.outer(scale, scale)) <= WORST_CONDITION**2)


def check_invertible(gram: Array, what: str) -> None:
    """Refuse a table T of probabilities that is nearly singular, given `gram` = T' T."""
    if not _is_invertible(gram):
        raise NotInvertibleError(
            f"{what} is singular or nearly so: what is observed hardly tells some true groups "
            "apart, and their rates cannot be recovered. Merge those groups, or observe more."
        )
