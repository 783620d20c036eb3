"""A quick measure of every conjunction of some columns, from a cube of totals by their bins.

The measure only proposes groups, in order. No claim rests on it: see `testing.py`.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from evenhand.analyses.subgroups.conditions import Searched
from evenhand.audits.predictions import Predictions
from evenhand.rules.declarations import Bound, Parity, Rule
from evenhand.rules.rates.cutoffs import selection_at, slack_at
from evenhand.rules.rates.function import rates_of
from evenhand.rules.rates.layouts import Groups, Partition
from evenhand.rules.rates.metrics import ScoreMetric, reads_labels
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide

FULL_SIZE = 200
"""A group of fewer rows can show only a large gap, and so gets a smaller part of the risk."""


def priority(rows: Any) -> Any:
    """The weight of a group with so many rows in the denominator, when the risk is shared out."""
    return np.minimum(rows / FULL_SIZE, 1) ** 2


def limits(rule: Rule, overall: float) -> dict[int, float]:
    """The rates that a group may reach: the highest under the sign 1, and the lowest under -1."""
    if isinstance(rule, Bound):
        return {
            s: end for s, end in {1: rule.at_most, -1: rule.at_least}.items() if end is not None
        }
    assert isinstance(rule, Parity)
    signs = {"above": [1], "below": [-1], "both": [1, -1]}[rule.side]
    return {s: overall / (rule.ratio or 1) ** s + s * (rule.gap or 0) for s in signs}


class Terms(NamedTuple):
    """A rate as sum(total) / sum(size), over the `rows` that are in its denominator.

    `binary` says that the rows are independent, of equal size, and have one of two totals.
    """

    rows: Array
    size: Array
    total: Array
    person: Array | None
    binary: bool

    @classmethod
    def of(cls, rule: Rule, rows: Predictions) -> "Terms":
        """A metric that is a function is replaced by its linear approximation."""
        metric, weights = rule.metric, rows.weights
        if reads_labels(metric):
            weights = weights * rows.labelled
        if isinstance(metric, ScoreMetric):
            assert rows.scores is not None
            top, bottom = metric.values(1.0 * rows.labels_or(0), rows.scores), 1.0
            if metric.standardized:
                top = top / (np.sqrt(np.cov(top, aweights=weights, ddof=0)) or 1)
        else:
            top, bottom = _by_outcome(rule, rows)
        used, person = np.flatnonzero(weights * bottom), rows.row_weights.person
        size, total = (weights * bottom)[used], (weights * top)[used]
        plain = person is None and not metric.of_scores and (size == size[:1]).all()
        binary = bool(plain and len(np.unique(total)) <= 2)
        return cls(used, size, total, None if person is None else person[used], binary)

    @property
    def rate(self) -> float:
        return float(self.total.sum() / self.size.sum())

    @property
    def residuals(self) -> Array:
        return self.total - self.rate * self.size

    def take(self, mask: Array) -> "Terms":
        person = None if self.person is None else self.person[mask]
        return Terms(self.rows[mask], self.size[mask], self.total[mask], person, self.binary)


def _by_outcome(rule: Rule, rows: Predictions) -> tuple[Array, Any]:
    """What each row adds to the numerator and to the denominator of a metric of decisions."""
    metric, labels, decided = rule.metric, rows.positives, rows.decisions
    if isinstance(rule.top, float | int):
        assert rows.scores is not None
        decided = selection_at(rule.top, rows.scores, rows.row_weights, float(slack_at(rule.top)))
    assert decided is not None
    parts: Any = metric.numerator, metric.denominator
    if metric.coefficients is not None:
        everyone = Groups(Partition(1), np.zeros(len(labels), np.intp), 1)
        rates, drawn = rates_of(metric, everyone, labels, rows.row_weights), decided > 0.5
        slopes = rates.influence(drawn)[:, -1] * rows.weights.sum()
        parts = rates.linearize(drawn).values[-1] + slopes, np.ones(4)
    top, bottom = (
        part[2 * labels] * (1.0 - decided) + part[2 * labels + 1] * decided
        for part in np.array(parts)
    )
    return top, bottom


class Candidate(NamedTuple):
    """A condition on each of some columns. The group lies above its limit if `sign` is 1.

    `strength` is about the logarithm of the likelihood ratio against the limit, and `score` adds the
    logarithm of the group's weight: its `priority` times the `weights` of its conditions.
    """

    columns: tuple[Searched, ...]
    places: tuple[int, ...]
    sign: int
    strength: float
    score: float

    @property
    def weight(self) -> float:
        """The product of the conditions' weights."""
        return prod(
            float(one.weights[at]) for one, at in zip(self.columns, self.places, strict=True)
        )

    @property
    def conditions(self) -> dict[str, Any]:
        return {
            one.name: one.condition(at) for one, at in zip(self.columns, self.places, strict=True)
        }


class Screen:
    """Finds the strongest group of a set of columns, among the rows of some `Terms`.

    A group whose total lies t past its limit has the strength t^2 / (2 v). For binary terms v is
    Bernstein's, n s^2 + b t / 3, where s^2 is the variance of a row and b its third moment over s^2.
    Otherwise v is the variance that the pooled rows give, moved halfway to the group's own if that
    is larger. So a single huge value makes no group strong.
    """

    def __init__(self, terms: Terms, rule: Rule, min_size: int) -> None:
        self.terms, self._min_size = terms, min_size
        bounds = limits(rule, terms.rate)
        residuals, unit = terms.residuals, terms.size.mean()
        squares = residuals**2
        if terms.person is not None:
            sums, counts = np.bincount(terms.person, residuals), np.bincount(terms.person)
            squares = divide(sums**2, counts)[terms.person]
        scale = np.sqrt(squares.mean()) or 1.0
        self._slack = {s: float(s * (end - terms.rate) * unit / scale) for s, end in bounds.items()}
        self._skew = float(np.mean((residuals / scale) ** 3))
        more = [] if terms.binary else [terms.size / unit, squares / scale**2]
        self._summed = [residuals / scale, *more]
        self._codes: dict[Searched, Array] = {}

    def best(
        self, columns: tuple[Searched, ...], signs: Sequence[int], within: Array | None = None
    ) -> tuple[list[Candidate], float]:
        """The best group for each sign, and the total weight of all groups that are large enough.

        With the mask `within`, the groups hold only those rows.
        """
        rows, excess, *more = self._totals(columns, slice(None) if within is None else within)
        weights = priority(rows) * (rows >= self._min_size)
        weights *= reduce(np.multiply.outer, (column.weights for column in columns)).ravel()
        rows, found = np.maximum(rows, 1), []
        size = variance = rows
        if more:
            size, pooled = more[0], more[0] ** 2 / rows + 1e-9
            variance = pooled + np.maximum(more[1] - excess**2 / rows - pooled, 0) / 2
        prior = np.log(weights + 1e-30)
        for sign in signs:
            past = np.maximum(sign * excess - self._slack[sign] * size, 0) * (weights > 0)
            skew = max(sign * self._skew, 0) / 3 * self.terms.binary
            strength = past * past / (variance + skew * past) / 2
            at = int(np.argmax(strength + prior - 99 * (past == 0).astype(np.float32)))
            if strength[at] > 0:
                places = tuple(map(int, np.unravel_index(at, tuple(map(len, columns)))))
                figures = float(strength[at]), float(strength[at] + prior[at])
                found.append(Candidate(columns, places, sign, *figures))
        return found, float(weights.sum())

    def _totals(self, columns: tuple[Searched, ...], rows: Array | slice) -> Array:
        """The count and the sums of every group: sums x groups, with the last column running fastest."""
        cell: Any = np.zeros(1, np.int32)
        for column in columns:
            if column not in self._codes:
                self._codes[column] = column.codes[self.terms.rows]
            cell = cell * column.bins + self._codes[column][rows]
        cell, cells = cell.astype(np.intp), prod(column.bins for column in columns)
        sums = [np.bincount(cell, part[rows], cells) for part in self._summed]
        cube = np.stack([np.bincount(cell, minlength=cells), *sums], axis=1, dtype=np.float32)
        for column in columns:
            cube = column.totals(cube.reshape(column.bins, -1))
        return cube.reshape(len(sums) + 1, -1)
