"""A metric over groups of rows: its values, and how they answer a change of decisions.

Arrays "per rate" have an entry for each group and a last one for all rows together.
Decisions are booleans or, where a row stands for many, the share of its weight that is decided 1.
"""

import inspect
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from evenhand.constraints.groups import Groups
from evenhand.constraints.layouts import Matrix
from evenhand.inputs.checks import Array
from evenhand.inputs.mass import Mass
from evenhand.rules.metrics import Metric, denominator_moves

TINY = 1e-9
"""Totals of weights (of mean 1) below this are rounding error: nothing is there."""

MOST_FUNCTION_GROUPS = 2_000


def divide(top: Any, bottom: Array, otherwise: float = 0.0) -> Array:
    """top / bottom, and `otherwise` where the bottom is empty."""
    result = np.full(np.broadcast(top, bottom).shape, otherwise)
    return np.divide(top, bottom, out=result, where=bottom > TINY)


def inverse(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def dot(first: Array, second: Array) -> float:
    """Without BLAS, whose idle threads would spin against the booster's in every round."""
    return float(np.einsum("i,i", first, second))


def eligible(metric: Metric, labels: Array) -> Array:
    """The rows in the denominator; all of them where that depends on the decisions."""
    if metric.coefficients is not None or denominator_moves(metric):
        return np.ones(len(labels), bool)
    return np.where(labels, metric.denominator[2] > 0, metric.denominator[0] > 0)


@dataclass(frozen=True)
class Reading:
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

    def __init__(self, metric: Metric, groups: Groups, labels: Array, mass: Mass) -> None:
        self.metric, self.groups, self.labels = metric, groups, labels
        self.mass, self.weights = mass, mass.weights

    def take(self, rows: Array) -> "Rates":
        return type(self)(
            self.metric, self.groups.take(rows), self.labels[rows], self.mass.take(rows)
        )

    @abstractmethod
    def read(self, decisions: Array) -> Reading: ...

    @abstractmethod
    def influence(self, decisions: Array) -> Array:
        """Outcomes x rates: what one more unit of weight with that outcome would add."""

    def moved(self, at: Reading, values: Array) -> Reading:
        """The slopes as they would be at other rates with the same denominators."""
        return at

    def sum(self, per_row: Array) -> Array:
        cells = np.bincount(self.groups.cell, per_row, self.groups.layout.cells)
        return np.concatenate([self.groups.layout.sum(cells), cells.sum(keepdims=True)])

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
        return self.sum(self.weights * eligible(self.metric, self.labels))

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
        squares = self.tally(decisions, self.mass.squares) + 0.5
        return np.asarray((squares * self.influence(decisions) ** 2).sum(axis=0))

    def costs(self, prices: Array, at: Reading, chances: Array | None = None) -> Array:
        """Per row, what deciding 1 instead of 0 adds to prices . rates.

        `at` may be a reading of other rows: its rates are kept, and its sizes exchanged for ours.
        With `chances` of a positive label, the costs are averaged over the label.
        """
        if at.size is not self.size:
            prices = prices * divide(at.size, self.size)
        terms, directions = [], self.directions
        if chances is not None:
            directions = [self._by_label(*slope, chances) for slope in self.slopes]
        for direction, factor in zip(directions, at.factors, strict=True):
            priced = prices * factor
            terms.append((self.groups.layout.spread(priced[:-1]) + priced[-1])[self.groups.cell])
            terms[-1] *= direction
        return sum(terms[1:], terms[0])

    def squared_slopes(self, per_row: Array, at: Reading) -> Array:
        """Per rate, the total of per_row_i * (d rate / d decision_i) ** 2."""
        total = np.zeros(len(at.values))
        for t, u in combinations_with_replacement(range(len(self.directions)), 2):
            both = self.sum(self.directions[t] * self.directions[u] * per_row)
            total += (1 if t == u else 2) * at.factors[t] * at.factors[u] * both
        return total


class CountRates(Rates):
    """A ratio of weighted confusion counts, each of which is linear in the decisions."""

    def __init__(self, metric: Metric, groups: Groups, labels: Array, mass: Mass) -> None:
        super().__init__(metric, groups, labels, mass)
        top, bottom = metric.numerator, metric.denominator
        self._moves = denominator_moves(metric)
        self.slopes = [(fp - tn, tp - fn) for tn, fp, fn, tp in (top, bottom)[: 1 + self._moves]]

    @cached_property
    def _none_chosen(self) -> list[Array]:
        parts = (self.metric.numerator, self.metric.denominator)
        return [self.sum(self._by_label(tn, fn)) for tn, _, fn, _ in parts]

    @cached_property
    def _fixed_scale(self) -> Array:
        return divide(1.0, self._none_chosen[1])

    def _fraction(self, decisions: Array) -> tuple[Array, Array]:
        """The values, and one over their denominators (0 where those are empty)."""
        top = self._none_chosen[0] + self.sum(self.directions[0] * decisions)
        if not self._moves:
            return divide(top, self._none_chosen[1], np.nan), self._fixed_scale
        # Summed afresh, not as a difference, so that an emptied denominator is exactly 0.
        tn, fp, fn, tp = self.metric.denominator
        chosen, passed = self._by_label(fp, tp), self._by_label(tn, fn)
        bottom = self.sum(chosen * decisions + passed * (1.0 - decisions))
        return divide(top, bottom, np.nan), divide(1.0, bottom)

    def read(self, decisions: Array) -> Reading:
        values, scale = self._fraction(decisions)
        factors = [scale, -np.nan_to_num(values) * scale] if self._moves else [scale]
        return Reading(values, factors, self.size)

    def moved(self, at: Reading, values: Array) -> Reading:
        scale = at.factors[0]
        return (
            Reading(values, [scale, -np.nan_to_num(values) * scale], at.size) if self._moves else at
        )

    def influence(self, decisions: Array) -> Array:
        values, scale = self._fraction(decisions)
        top, bottom = np.array([self.metric.numerator, self.metric.denominator])[:, :, None]
        return np.asarray((top - bottom * np.nan_to_num(values)) * scale)


class WeightedRates(CountRates):
    """Rows count towards a group by any real factor: the entries of a `Matrix` layout.

    Such groups' rates can err in opposite directions, and audits combine errors as if they were
    independent. Variances are therefore doubled, which covers any correlation.
    """

    @cached_property
    def _squared(self) -> CountRates:
        assert isinstance(self.groups.layout, Matrix)
        groups = replace(self.groups, layout=Matrix(self.groups.layout.members**2))
        return CountRates(self.metric, groups, self.labels, self.mass)

    def squared_slopes(self, per_row: Array, at: Reading) -> Array:
        return self._squared.squared_slopes(per_row, at)

    @abstractmethod
    def errors(self, decisions: Array) -> tuple[Array, Array]:
        """Per rate, its variance, and the variance that one more row of each outcome would add."""

    @abstractmethod
    def counted(self, decisions: Array) -> Array:
        """Per group, the size that an audit reports."""

    def variance(self, decisions: Array) -> Array:
        variance, grain = self.errors(decisions)
        return np.nan_to_num(variance + grain / 2)


class FunctionRates(Rates):
    """A metric in OmniFair's form, called group by group.

    Slopes come from adding a row of each outcome and calling again, not from the coefficients:
    where those depend on the decisions (FOR, FDR), holding them fixed points the wrong way.
    """

    def __init__(self, metric: Metric, groups: Groups, labels: Array, mass: Mass) -> None:
        super().__init__(metric, groups, labels, mass)
        assert metric.coefficients is not None
        self._function = metric.coefficients
        self._weighted = "sample_weight" in inspect.signature(self._function).parameters
        if not self._weighted and np.ptp(self.weights) > 0:
            raise ValueError(
                f"The rows are weighted, but the function of {metric.name} takes no sample_weight. "
                "Add that parameter to it, or declare the metric by its numerator."
            )
        if len(groups) > MOST_FUNCTION_GROUPS:
            raise ValueError(
                f"{metric.name} is a function, called once a group, and {len(groups):,} groups is "
                f"past the limit of {MOST_FUNCTION_GROUPS:,}. Declare it by its numerator."
            )
        self.slopes = [(1.0, 0.0), (0.0, 1.0)]

    @cached_property
    def _members(self) -> list[Array]:
        positions = np.arange(len(self.groups))
        masks = (self.groups.spread(1.0 * (positions == group)) > 0.5 for group in positions)
        return [*map(np.flatnonzero, masks), np.arange(len(self.labels))]

    def _value(self, labels: Array, decisions: Array, weights: Array) -> float:
        extra = {"sample_weight": weights} if self._weighted else {}
        try:
            with np.errstate(divide="ignore", invalid="ignore"):
                c, c0 = self._function(labels.astype(int), decisions.astype(int), **extra)
                value = float(np.sum(np.asarray(c, float) * (labels == decisions)) + c0)
        except ZeroDivisionError:
            return np.nan
        return value if len(labels) and np.isfinite(value) else np.nan

    def _probe(self, decisions: Array) -> tuple[Array, Array]:
        values, influence = np.empty(len(self._members)), np.empty((4, len(self._members)))
        for group, rows in enumerate(self._members):
            columns = self.labels[rows], decisions[rows], self.weights[rows]
            values[group] = self._value(*columns)
            for outcome in range(4):
                row = (outcome >= 2, bool(outcome % 2), 1.0)
                influence[outcome, group] = self._value(*map(np.append, columns, row))
        return values, np.nan_to_num(influence - values) * (1 + divide(1.0, self.size))

    def read(self, decisions: Array) -> Reading:
        values, (tn, fp, fn, tp) = self._probe(decisions)
        return Reading(values, [fp - tn, tp - fn], self.size)

    def influence(self, decisions: Array) -> Array:
        return self._probe(decisions)[1]


def rates_of(metric: Metric, groups: Groups, labels: Array, mass: Mass) -> Rates:
    kind = CountRates if metric.coefficients is None else FunctionRates
    return kind(metric, groups, labels, mass)
