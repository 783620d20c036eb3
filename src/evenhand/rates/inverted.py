"""Rates of true groups, from rows whose groups are known only as probabilities."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.inputs.weights import RowWeights
from evenhand.rates.base import Linearization, Rates
from evenhand.rates.counts import WeightedRates
from evenhand.rates.layouts import Groups, Matrix
from evenhand.rates.metrics import Metric, span
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

WORST_CONDITION = 20
"""The most that inverting may magnify an error. Two equal groups reach it at 47.5% flips."""


@dataclass(frozen=True)
class MembershipProbabilities:
    """Rows fall into cells. Each cell has its probabilities of the true groups, the stratum (a
    label) within which they hold, and the number of labelled rows that they were counted on."""

    cell: Array
    table: Array
    stratum: Array
    labelled: Array


class InvertedRates(WeightedRates):
    """If the decision depends on the true group alone, a cell's mean outcome is its probabilities
    times the true groups' means. Least squares recovers those; for a square table, that is its
    inverse. The recovered counts are linear in the rows, with factors of either sign."""

    def __init__(
        self, metric: Metric, proba: MembershipProbabilities, labels: Array, row_weights: RowWeights
    ) -> None:
        self._chances, table = proba, proba.table
        self._cell_weights = np.bincount(proba.cell, row_weights.weights, len(table))
        members = np.zeros(table.T.shape)
        by_label = np.abs([metric.numerator, metric.denominator]).reshape(2, 2, 2).sum(axis=(0, 2))
        read = by_label[1 * labels] * row_weights.weights > 0
        for stratum in np.unique(proba.stratum[proba.cell[read]]):
            inside = proba.stratum == stratum
            weighted = table[inside].T * self._cell_weights[inside]
            gram = weighted @ table[inside]
            # Taken over the cells that occur, not their rows: a rare observed value is no flaw.
            occurring = table[inside & (self._cell_weights > 0)]
            check_invertible(occurring.T @ occurring, "On these rows, the table of probabilities")
            sizes = weighted.sum(axis=1, keepdims=True)
            members[:, inside] = sizes * np.linalg.solve(gram, table[inside].T)
        super().__init__(
            metric, Groups(Matrix(members), proba.cell, len(members)), labels, row_weights
        )
        self._members = members

    def memberships(self) -> Array:
        """Groups x rows: unbiased estimates of the rows' true 0/1 memberships."""
        return self._members[:, self._chances.cell]

    def take(self, rows: Array) -> Rates:
        proba = replace(self._chances, cell=self._chances.cell[rows])
        return InvertedRates(self.metric, proba, self.labels[rows], self.row_weights.take(rows))

    def linearize(self, decisions: Array) -> Linearization:
        """An estimate can leave the metric's range, and the true rate cannot."""
        reading = super().linearize(decisions)
        return replace(reading, values=np.clip(reading.values, *span(self.metric)))

    def counted(self, decisions: Array) -> Array:
        """The expected number of rows."""
        inside = (np.array(self.metric.denominator) > 0) @ self.tally(
            decisions, 1.0 * self.row_weights.row_counts
        )
        return np.rint(np.maximum(inside[:-1], 0)).astype(int)

    def variances(self, decisions: Array) -> tuple[Array, Array]:
        influence = self.influence(decisions)
        squares = self._squared.tally(decisions, self.row_weights.squares)
        variance = (squares * influence**2).sum(axis=0)
        variance[:-1] += self._of_counting(decisions, influence[:, :-1])
        # One more row moves a rate by its factor, which for a rare group can be large.
        cell_squares = np.bincount(
            self.groups.cell, self.row_weights.squares, len(self._cell_weights)
        )
        factors = self._members**2
        typical = divide(factors**2 @ cell_squares, factors @ self._cell_weights)
        return 2 * variance, 2 * np.append(typical, 1) * (influence**2).sum(axis=0)

    def _of_counting(self, decisions: Array, influence: Array) -> Array:
        """The variance that comes of having counted the table on a sample, by the delta method."""
        proba, variance = self._chances, np.zeros(len(self.groups))
        counted = np.isfinite(proba.labelled)
        for stratum in np.unique(proba.stratum[counted]):
            inside = proba.stratum == stratum
            counts = self.tally(decisions, self.weights * inside[proba.cell])[:, :-1]
            means = influence.T @ divide(counts, counts.sum(axis=0))  # rates x true groups
            for cell in np.flatnonzero(inside & counted):
                effects = np.diag(np.diag(means)) - self._members[:, [cell]] * means
                spread = effects**2 @ proba.table[cell] - (effects @ proba.table[cell]) ** 2
                variance += self._cell_weights[cell] ** 2 * spread / proba.labelled[cell]
        return variance


def check_invertible(gram: Array, what: str) -> None:
    """`gram` is the probabilities' cross product. Its scale does not count: a group may be rare."""
    scale = np.sqrt(np.diag(gram))
    if not scale.all() or np.linalg.cond(gram / np.outer(scale, scale)) > WORST_CONDITION**2:
        raise ValueError(
            f"{what} is singular or nearly so: what is observed hardly tells some true groups "
            "apart, and their rates cannot be recovered. Merge those groups, or observe more."
        )
