"""A metric over groups of rows: its values, and how they answer a change of decisions.

Arrays "per rate" have an entry for each group and a last one for all rows together.
Decisions are booleans or, where a row stands for many, the share of its weight that is decided 1.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from evenhand.inputs.weights import RowWeights
from evenhand.rates.estimates import Summary
from evenhand.rates.layouts import Groups
from evenhand.rates.metrics import Metric, denominator_moves
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide


def eligible(metric: Metric, labels: Array) -> Array:
    """The rows in the denominator; all of them where that depends on the decisions."""
    if metric.coefficients is not None or denominator_moves(metric):
        return np.ones(len(labels), bool)
    return np.where(labels, metric.denominator[2] > 0, metric.denominator[0] > 0)


@dataclass(frozen=True)
class Linearization:
    """Per rate, the value (NaN if undefined) and one factor for each of `Rates.directions`.

    d rate_g / d decision_i = sum_t factors[t][g] * directions[t][i] for row i in group g.
    `size` is the weight of the eligible rows that the reading was taken on.
    """

    values: Array
    factors: list[Array]
    size: Array


class Rates(ABC):
    slopes: list[tuple[float, float]]
    """Per direction, its value on a unit of weight with label 0 and with label 1."""

    strata_present: Array | None = None
    """The strata that have rows here, if the rates also cover strata that have none."""

    def __init__(
        self, metric: Metric, groups: Groups, labels: Array, row_weights: RowWeights
    ) -> None:
        self.metric, self.groups, self.labels = metric, groups, labels
        self.row_weights, self.weights = row_weights, row_weights.weights

    def take(self, rows: Array) -> "Rates":
        return type(self)(
            self.metric, self.groups.take(rows), self.labels[rows], self.row_weights.take(rows)
        )

    @abstractmethod
    def linearize(self, decisions: Array) -> Linearization: ...

    @abstractmethod
    def influence(self, decisions: Array) -> Array:
        """Outcomes x rates: what one more unit of weight with that outcome would add."""

    @abstractmethod
    def summarize(self, decisions: Array, values: Array, with_rest: bool) -> Summary:
        """What an audit needs of the rates `values`. `with_rest` asks for the rates outside the groups."""

    def _tallies(self, decisions: Array) -> tuple[Array, Array, Array]:
        """The sums of the weights, of their squares and of the rows, each outcomes x rates."""
        weights, of_rows = self.tally(decisions, self.weights), self.row_weights
        if (self.weights == 1).all() and of_rows.merged is None:
            return weights, weights, weights
        squares = self.tally(decisions, of_rows.squares)
        return weights, squares, self.tally(decisions, 1.0 * of_rows.row_counts)

    def moved(self, at: Linearization, values: Array) -> Linearization:
        """The slopes as they would be at other rates with the same denominators."""
        return at

    @property
    def linear(self) -> bool:
        """Whether the rates are known to be linear in the decisions, so that costs are exact."""
        return len(self.slopes) == 1

    def _by_label(self, negative: float, positive: float, labels: Array | None = None) -> Array:
        labels = self.labels if labels is None else labels
        return self.weights * (negative + (positive - negative) * labels)

    @cached_property
    def directions(self) -> list[Array]:
        return [self._by_label(*slope) for slope in self.slopes]

    @cached_property
    def size(self) -> Array:
        return self.groups.sum(self.weights * eligible(self.metric, self.labels))

    def tally(self, decisions: Array, per_row: Array) -> Array:
        """Outcomes x rates: the total of `per_row` over the rows with that outcome."""
        layout = self.groups.layout
        slots = 2 * layout.cells * self.labels + self.groups.cell
        if decisions.dtype == bool:
            cells = np.bincount(slots + layout.cells * decisions, per_row, 4 * layout.cells)
        else:
            cells = np.bincount(slots, per_row * (1 - decisions), 4 * layout.cells)
            cells += np.bincount(slots + layout.cells, per_row * decisions, 4 * layout.cells)
        return np.array([np.append(layout.sum(part), part.sum()) for part in cells.reshape(4, -1)])

    def variance(self, decisions: Array) -> Array:
        """Per rate, its sampling variance; half a row of each outcome keeps it from being 0."""
        squares = self.tally(decisions, self.row_weights.squares) + 0.5
        return np.asarray((squares * self.influence(decisions) ** 2).sum(axis=0))

    def costs(self, prices: Array, at: Linearization, proba: Array | None = None) -> Array:
        """Per row, what deciding 1 instead of 0 adds to prices . rates.

        `at` may be a reading of other rows: its rates are kept, and its sizes exchanged for ours.
        With `proba` of a positive label, the costs are averaged over the label.
        """
        if at.size is not self.size:
            prices = prices * divide(at.size, self.size)
        terms, directions = [], self.directions
        if proba is not None:
            directions = [self._by_label(*slope, proba) for slope in self.slopes]
        for direction, factor in zip(directions, at.factors, strict=True):
            priced = prices * factor
            terms.append((self.groups.layout.spread(priced[:-1]) + priced[-1])[self.groups.cell])
            terms[-1] *= direction
        return sum(terms[1:], terms[0])

    def squared_slopes(self, per_row: Array, at: Linearization) -> Array:
        """Per rate, the total of per_row_i * (d rate / d decision_i) ** 2."""
        total = np.zeros(len(at.values))
        for t, u in combinations_with_replacement(range(len(self.directions)), 2):
            both = self.groups.sum(self.directions[t] * self.directions[u] * per_row)
            total += (1 if t == u else 2) * at.factors[t] * at.factors[u] * both
        return total
