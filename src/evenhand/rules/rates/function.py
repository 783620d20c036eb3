"""Rates that a function of the user's computes."""

import inspect
from functools import cached_property

import numpy as np

from evenhand.data.weights import RowWeights
from evenhand.rules.rates.base import Linearization, Rates
from evenhand.rules.rates.counts import CountRates, count_rows
from evenhand.rules.rates.estimates import Summary, from_influence
from evenhand.rules.rates.layouts import Groups
from evenhand.rules.rates.metrics import Metric
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

MAX_FUNCTION_GROUPS = 2_000
"""A limit on time: the function is called several times for each group at each step."""


class FunctionRates(Rates):
    """A metric in the form of OmniFair (Zhang, Chu, Asudeh and Navathe 2021), called group by group.

    The function returns (c, c0), and the rate is sum_i c_i * [decision_i == label_i] + c0.

    Derivatives come from adding a row of each outcome and calling again, and not from c. Where c
    depends on the decisions, as for the false omission rate, holding it fixed gives the wrong sign.
    """

    def __post_init__(self) -> None:
        metric, count = self.metric, len(self.groups)
        assert metric.coefficients is not None
        self._function = metric.coefficients
        self._weighted = "sample_weight" in inspect.signature(self._function).parameters
        if not self._weighted and np.ptp(self.weights) > 0:
            raise ValueError(
                f"The rows are weighted, but the function of {metric.name} takes no sample_weight. "
                "Add that parameter to it, or declare the metric by its numerator."
            )
        if count > MAX_FUNCTION_GROUPS:
            raise ValueError(
                f"{metric.name} is a function, called once a group, and {count:,} groups is "
                f"past the limit of {MAX_FUNCTION_GROUPS:,}. Declare it by its numerator."
            )
        self.slopes = [(1.0, 0.0), (0.0, 1.0)]

    @cached_property
    def _members(self) -> list[Array]:
        return [*map(np.flatnonzero, self.groups.members()), np.arange(len(self.labels))]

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
        """The rates and their influence, outcomes x rates, by finite differences.

        One more row in a group of size n moves a mean by 1 / (n + 1), where the derivative is 1 / n.
        The factor 1 + 1 / n corrects for that.
        """
        values, influence = np.empty(len(self._members)), np.empty((4, len(self._members)))
        for group, rows in enumerate(self._members):
            columns = self.labels[rows], decisions[rows], self.weights[rows]
            values[group] = self._value(*columns)
            for outcome in range(4):
                row = (outcome >= 2, bool(outcome % 2), 1.0)
                influence[outcome, group] = self._value(*map(np.append, columns, row))
        return values, np.nan_to_num(influence - values) * (1 + divide(1.0, self.size))

    def linearize(self, decisions: Array) -> Linearization:
        values, (tn, fp, fn, tp) = self._probe(decisions)
        return Linearization(values, [fp - tn, tp - fn], self.size)

    def influence(self, decisions: Array) -> Array:
        return self._probe(decisions)[1]

    def summarize(self, decisions: Array, values: Array, with_rest: bool) -> Summary:
        weights, squares, rows = self._tallies(decisions, with_rest)
        estimate = from_influence(values, self.influence(decisions), weights, squares)
        counted, selected = count_rows(self.metric, rows)
        return Summary(counted, estimate, selected=selected)


def rates_of(metric: Metric, groups: Groups, labels: Array, row_weights: RowWeights) -> Rates:
    """The rates of a metric in groups whose rows are known."""
    kind = CountRates if metric.coefficients is None else FunctionRates
    return kind(metric, groups, labels, row_weights)
