"""The rates of a metric in groups of rows, and their derivatives in the decisions.

An array "per rate" has an entry for each group and a last one for all rows together. Decisions are
booleans or, where a row stands for many, the share of its weight that is decided 1. The four
outcomes are tn, fp, fn and tp, in that order.

The derivatives turn Lagrange multipliers into a cost for each row, and so a constrained problem into
a weighted one. That is the reduction of Zhang, Chu, Asudeh and Navathe, "OmniFair: A Declarative
System for Model-Agnostic Group Fairness in Machine Learning" (2021).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from evenhand.data.weights import RowWeights
from evenhand.rules.rates.estimates import Summary
from evenhand.rules.rates.layouts import Groups
from evenhand.rules.rates.metrics import Metric, denominator_moves
from evenhand.rules.rates.persons import Squares, Visits
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide


def eligible(metric: Metric, labels: Array) -> Array:
    """A mask of the rows that can be in the metric's denominator under some decision."""
    if metric.coefficients is not None or denominator_moves(metric) or all(metric.denominator):
        return np.ones(len(labels), bool)
    return np.where(labels, metric.denominator[2] > 0, metric.denominator[0] > 0)


@dataclass(frozen=True)
class Linearization:
    """Rates and their derivatives at some decisions. Every array is per rate.

    `values` is NaN where a rate is undefined. For row i in group g,

        d rate_g / d decision_i = sum_t factors[t][g] * Rates.directions[t][i].

    `size` is the weight of each group's eligible rows, among the rows that were linearised.
    """

    values: Array
    factors: list[Array]
    size: Array


@dataclass(eq=False, repr=False)
class Rates(ABC):
    """A metric in the groups of some rows, as a function of the decisions on those rows."""

    metric: Metric
    groups: Groups
    labels: Array
    row_weights: RowWeights

    slopes: list[tuple[float, float]] = field(init=False)
    """For each direction, its value on a unit of weight with label 0 and with label 1."""
    strata_present: Array | None = field(init=False, default=None)
    """The strata that have rows here, if the rates also cover strata that have none."""

    @abstractmethod
    def __post_init__(self) -> None:
        """Check the metric against these rows, and set `slopes`."""

    @property
    def weights(self) -> Array:
        return self.row_weights.weights

    def take(self, rows: Array) -> "Rates":
        return self.reweighted(rows, self.row_weights.take(rows))

    def reweighted(self, rows: Array, row_weights: RowWeights) -> "Rates":
        """The same metric and groups on the given `rows`, with new weights."""
        return type(self)(self.metric, self.groups.take(rows), self.labels[rows], row_weights)

    @abstractmethod
    def linearize(self, decisions: Array) -> Linearization:
        """The rates at these decisions, with their derivatives."""

    @abstractmethod
    def influence(self, decisions: Array) -> Array:
        """Outcomes x rates: what one more unit of weight with that outcome would add."""

    @abstractmethod
    def summarize(self, decisions: Array, values: Array, with_rest: bool) -> Summary:
        """What an audit needs of the rates `values`. `with_rest` asks for the rates outside the groups."""

    def _tallies(self, decisions: Array, with_rest: bool) -> tuple[Array, Squares, Array]:
        """The sums of the weights, of their squares and of the rows, each outcomes x rates."""
        weights, of_rows = self.tally(decisions, self.weights), self.row_weights
        if (self.weights == 1).all() and of_rows.merged is None and of_rows.person is None:
            return weights, Squares(weights), weights
        squares = self.squares(decisions, with_rest)
        return weights, squares, self.tally(decisions, 1.0 * of_rows.row_counts)

    def squares(self, decisions: Array, with_rest: bool = False) -> Squares:
        """The sums of the squared weights, of rows or of persons."""
        of_rows = self.tally(decisions, self.row_weights.squares)
        if self._visits is None:
            return Squares(of_rows)
        return self._visits.squares(self._by_outcome(decisions), of_rows, with_rest)

    @cached_property
    def _visits(self) -> Visits | None:
        person = self.row_weights.person
        return None if person is None else Visits(person, self.groups)

    def _by_outcome(self, decisions: Array) -> Array:
        """Outcomes x rows: each row's weight with that outcome, if the metric counts the outcome."""
        metric = self.metric
        counted = np.any([metric.numerator or (1,) * 4, metric.denominator or (1,) * 4], axis=0)
        by_label = (self._by_label(1, 0), self._by_label(0, 1))
        parts = [weights * share for weights in by_label for share in (1.0 - decisions, decisions)]
        return counted[:, None] * np.array(parts)

    def moved(self, point: Linearization, values: Array) -> Linearization:
        """The derivatives as they would be at the rates `values`, with the same denominators."""
        return point

    @property
    def linear(self) -> bool:
        """Whether the rates are known to be linear in the decisions, so that costs are exact."""
        return len(self.slopes) == 1

    def _by_label(self, negative: float, positive: float, labels: Array | None = None) -> Array:
        """Each row's weight, times `negative` or `positive` according to its label."""
        labels = self.labels if labels is None else labels
        return self.weights * (negative + (positive - negative) * labels)

    @cached_property
    def directions(self) -> list[Array]:
        """The arrays per row of which every derivative is a combination. See `Linearization`."""
        return [self._by_label(*slope) for slope in self.slopes]

    @cached_property
    def size(self) -> Array:
        """Per rate, the weight of its eligible rows."""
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
        """Per rate, its sampling variance by the delta method: sum_k squares[k] * influence[k]^2.

        The sum is over the outcomes. Half a row of each is added, so that the variance is never 0.
        """
        squares, influence = self.squares(decisions), self.influence(decisions)
        variance = ((squares.sums + 0.5) * influence**2).sum(axis=0)
        if self._visits is None:
            return variance
        return variance * squares.shrinkage(influence, self.tally(decisions, self.weights))

    def costs(self, coefficients: Array, point: Linearization, proba: Array | None = None) -> Array:
        """Per row i, the cost of deciding 1: sum_g coefficients[g] * d rate_g / d decision_i.

        `point` may come from other rows, such as the validation rows. Its rates are then kept, and
        its derivatives are rescaled to the sizes of the groups here. With each row's `proba` of a
        positive label, the costs are expected values over the label.
        """
        if point.size is not self.size:
            coefficients = coefficients * divide(point.size, self.size)
        terms, directions = [], self.directions
        if proba is not None:
            directions = [self._by_label(*slope, proba) for slope in self.slopes]
        for direction, factor in zip(directions, point.factors, strict=True):
            scaled = coefficients * factor
            terms.append((self.groups.layout.spread(scaled[:-1]) + scaled[-1])[self.groups.cell])
            terms[-1] *= direction
        return sum(terms[1:], terms[0])

    def squared_slopes(self, per_row: Array, point: Linearization) -> Array:
        """Per rate, the total of per_row_i * (d rate / d decision_i) ** 2."""
        total = np.zeros(point.factors[0].shape)
        for t, u in combinations_with_replacement(range(len(self.directions)), 2):
            both = self.groups.sum(self.directions[t] * self.directions[u] * per_row)
            total += (1 if t == u else 2) * point.factors[t] * point.factors[u] * both
        return total
