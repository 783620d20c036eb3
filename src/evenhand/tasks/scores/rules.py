"""Rules on scores, and how their multipliers push the rows.

A decision at a cutoff has no gradient in the score, so the cutoff is widened to a window. With
multipliers m, row i is to be moved down by

    D_i = n sum_k K_k(rank_i) sum_j m_jk a_ijk,

where K_k is the window around cutoff k, and a_ijk is what selecting a unit of the row's weight adds
to constraint j there. A multiplier is thus a displacement of scores, whatever the loss. A mean of
the scores has one window, over all rows.

Where a denominator moves with the decisions, as that of precision does, a_ijk is averaged over the
label. Otherwise a group's rate would be steered by how closely the trees memorise its labels.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from evenhand.rules.constraints.range_form import RangeForm
from evenhand.rules.constraints.system import TINY_GROUP, Constraints, RuleConstraints
from evenhand.rules.rates.base import Linearization, Rates
from evenhand.rules.rates.cutoffs import chance_of_ties, shares_of, slack_at
from evenhand.rules.rates.layouts import Groups, Repeated
from evenhand.rules.rates.metrics import ScoreMetric, denominator_moves, is_error, span
from evenhand.solvers.data import RowMap
from evenhand.tasks.scores.outcomes import CutoffWindows, Scored
from evenhand.utils.checks import Array
from evenhand.utils.numeric import TINY, divide, dot

MAX_ENTRIES, MIN_CUTOFFS = 200_000, 5
"""A limit on cutoffs x groups. Past it, evenly spaced ones of a rule's cutoffs get multipliers."""
MEASURED_CUTOFFS = 5
"""A variance takes a pass over the rows, so it is measured at this many cutoffs and interpolated."""
ERROR_RESPONSE = 0.1
"""The share of its error that a group is taken to lose when its weight doubles."""
FEW_GROUPS = 32
"""Below this many groups, a dense table of rates x cells is small enough to replace the layout."""


@dataclass(frozen=True)
class Placement:
    """Some of the learner's `rows` and their `scores`, to be ranked among the validation scores `now`."""

    now: Scored
    rows: Array | slice
    scores: Array

    @cached_property
    def bins(self) -> Array:
        return self.now.ranks.bins(self.scores)

    @cached_property
    def proba(self) -> Array:
        return self.now.loss.mean(self.scores + self.now.offset)


@dataclass(frozen=True)
class ScoreLinearization(Linearization):
    """A rule's linearisation, with the scores `now` and the `cutoffs` at which it was taken."""

    now: Scored
    cutoffs: Array

    @cached_property
    def windows(self) -> CutoffWindows:
        ranks = self.now.ranks
        if len(self.cutoffs):
            return ranks.windows(self.cutoffs)
        slopes = self.now.loss.mean_slope(self.now.bin_scores + self.now.offset)
        return ranks.everywhere(max(dot(ranks.weights, slopes) / ranks.weights.sum(), TINY))


@dataclass(frozen=True)
class ScoreRule(RuleConstraints, ABC):
    """One rule on the scores of some rows. Its `rates` are those of a single decision."""

    rows: RowMap = field(kw_only=True)

    reweights = False
    """Whether its `push` is an addition to each row's weight, in the place of a displacement."""

    @abstractmethod
    def push(self, multipliers: Array, point: ScoreLinearization, at: Placement) -> Array:
        """The displacement of each placed row."""

    @property
    def power(self) -> int:
        """The unit of the rule's rates, as a power of the labels' unit: 2 for a squared error."""
        return 0

    def follows_ranks(self, now: Scored) -> bool:
        """Whether an increasing map of the scores would leave the rates as they are."""
        return self.rule.top is not None or now.thresholding.follows_ranks

    def gradient(self, multipliers: Array, point: ScoreLinearization, at: Placement) -> Array:
        """n times the smoothed gradient of multipliers . violations, per unit of a row's weight."""
        reach = point.windows.density / point.windows.mass
        return self.push(multipliers * self._by_column(reach), point, at)

    def slopes(self, point: ScoreLinearization) -> Array:
        """Per constraint, how far a unit of its own multiplier lowers it: n density sum_i a_i^2."""
        squares = self._squared_slopes(self.rates.row_weights.squared_weight_ratio, point)
        density = self._by_column(self._density(point))
        return self.rates.row_weights.rows * density * self.form.combined(squares)

    def prices(self, multipliers: Array, point: ScoreLinearization) -> Array:
        """The multipliers of the mean loss: a displacement D of rows with hessian H costs H D."""
        now, ranks = point.now, point.now.ranks
        curvature = ranks.weights * now.loss.curvature(now.bin_scores) / ranks.weights.sum()
        return multipliers * self._by_column(
            curvature @ point.windows.kernel / self._density(point)
        )

    def _density(self, point: ScoreLinearization) -> Array:
        return point.windows.density

    def _squared_slopes(self, per_row: Array, point: ScoreLinearization) -> Array:
        return self.rates.squared_slopes(per_row, point)

    def _by_column(self, per_cutoff: Array) -> Array:
        return np.repeat(per_cutoff, self.form.shape[1] // len(per_cutoff))

    def _unit_costs(self, multipliers: Array, point: ScoreLinearization, at: Placement) -> Array:
        """n sum_j m_j a_ij for each placed row, where the rule has one window."""
        scaled = self.rates.row_weights.rows * multipliers

        def given(label: Array | None) -> Array:
            costs = self.costs(scaled, point, label)
            return self.rows.repeat(divide(costs, self.rates.weights))[at.rows]

        if not denominator_moves(self.rates.metric):
            return given(None)
        negative = given(np.array(0.0))
        return negative + at.proba * (given(np.array(1.0)) - negative)

    def _point(self, point: Linearization, now: Scored, cutoffs: Array) -> ScoreLinearization:
        point = self._without_ignored(point)
        return ScoreLinearization(point.values, point.factors, point.size, now, cutoffs)


class AtCutoff(ScoreRule):
    """A rule on the decisions at one cutoff: its own, or the model's operating point."""

    def linearize(self, outcomes: Scored) -> ScoreLinearization:
        cutoffs = outcomes.cutoffs(self.rule.top)
        point = self.rates.linearize(self.rows.mean(outcomes.scores > cutoffs[0]))
        return self._point(point, outcomes, cutoffs)

    def variance(self, outcomes: Scored) -> Array:
        cutoff = outcomes.cutoffs(self.rule.top)[0]
        return self.rates.variance(self.rows.mean(outcomes.scores > cutoff))

    def push(self, multipliers: Array, point: ScoreLinearization, at: Placement) -> Array:
        return self._unit_costs(multipliers, point, at) * point.windows.kernel[:, 0][at.bins]


class BinnedGroups:
    """A grouping's sum and spread for each bin of the scores, without a copy of the rows for each bin.

    Arrays of rates have a column for each group and one for all rows.
    Few groups are handled one by one, however many cells they have, and many by their layout.
    """

    def __init__(self, groups: Groups, rows: RowMap) -> None:
        self._groups, self._rows, self.cell = groups, rows, rows.repeat(groups.cell)
        self._cells, self._few = groups.layout.cells, len(groups) < FEW_GROUPS

    @property
    def width(self) -> int:
        """The numbers that are kept for each bin."""
        return len(self._groups) if self._few else max(len(self._groups), self._cells)

    @cached_property
    def _members(self) -> Array:
        """Rates x cells."""
        return self._spread(np.eye(len(self._groups) + 1))

    def _layout(self, count: int) -> Repeated:
        return Repeated(self._groups.layout, count, with_overall=True)

    def _spread(self, per_rate: Array) -> Array:
        return self._layout(len(per_rate)).spread(per_rate.ravel()).reshape(len(per_rate), -1)

    def sum(self, bins: Array, count: int, per_row: Array) -> Array:
        """Bins x rates: the total over the rows of all workers."""
        if self._few and count * self._cells > len(self._members) * len(bins):
            own = [np.bincount(bins, per_row * part[self.cell], count) for part in self._members]
            return self._rows.allreduce(np.column_stack(own))
        cells = np.bincount(bins * self._cells + self.cell, per_row, count * self._cells)
        if self._few:
            return self._rows.allreduce(cells.reshape(count, -1) @ self._members.T)
        return self._rows.allreduce(self._layout(count).sum(cells).reshape(count, -1))

    def spread(self, kernel: Array, per_rate: Array, bins: Array, cell: Array) -> Array:
        """For rows with these bins and cells, the total of kernel @ per_rate over their groups.

        `kernel` is bins x cutoffs, and `per_rate` is cutoffs x rates.
        """
        by_bin, by_cell = (
            (kernel @ per_rate, self._members) if self._few else (kernel, self._spread(per_rate))
        )
        if len(kernel) * self._cells <= len(by_cell) * len(bins):
            return (by_bin @ by_cell).ravel()[bins * self._cells + cell]
        total = np.zeros(len(bins))
        for left, right in zip(by_bin.T, by_cell, strict=True):
            total += left[bins] * right[cell]
        return total


@dataclass(frozen=True)
class OverRange(ScoreRule):
    """A rule at each of the `shares`. The rows are binned once, between the cutoffs.

    The `factors` of its points are cutoffs x rates, times the size of each rate.
    """

    form: RangeForm
    shares: Array = field(kw_only=True)
    groups: BinnedGroups = field(kw_only=True)
    between: Sequence["OverRange"] = field(default=(), kw_only=True)
    """The same rule at the cutoffs that have no multipliers, if there are too many for that."""

    def with_rates(self, rates: Rates) -> Self:
        groups = BinnedGroups(rates.groups, self.rows)
        between = [replace(rule, rates=rates, groups=groups) for rule in self.between]
        return replace(self, rates=rates, groups=groups, between=between)

    @property
    def overlap(self) -> bool:
        return True

    @cached_property
    def size(self) -> Array:
        return self.form.flat(self.rates.size)

    @property
    def tiny_groups(self) -> Array:
        """A far cutoff sees few of a group's rows, so the group needs more of them, up to 100."""
        rarer = max(0.5 - np.abs(np.array(self.rule.top) - 0.5).max(), 0.1)
        return self.form.flat(self._smaller_than(TINY_GROUP / (2 * rarer)))

    def worst(self, point: ScoreLinearization) -> float:  # type: ignore[override]
        found = super().worst(point)
        for rule in self.between if found <= 0 else ():
            rule = rule if self.ignored is None else replace(rule, ignored=rule.tiny_groups)
            found = max(found, rule.worst(rule.linearize(point.now)))
        return found

    @cached_property
    def _labels(self) -> Array:
        return self.rows.repeat(self.rates.labels).astype(np.intp)

    def _splits_tie(self, share: float, cutoff: float, outcomes: Scored) -> bool:
        """Whether an audit selects some of the rows on this cutoff, which training must then see."""
        weights, on = outcomes.data.weights, outcomes.scores == cutoff
        sums = weights.sum(), weights[outcomes.scores > cutoff].sum(), weights[on].sum(), on.sum()
        total, above, tied, rows = self.rows.allreduce(np.array(sums))
        return bool(chance_of_ties(share - above / total, tied / total, rows, slack_at(share)))

    def linearize(self, outcomes: Scored) -> ScoreLinearization:
        metric, count = self.rates.metric, len(self.shares)
        cutoffs = self.rows.cutoffs(self.shares, outcomes.scores)
        if self._splits_tie(self.shares[-1], cutoffs[-1], outcomes):
            cutoffs[-1] = np.nextafter(cutoffs[-1], -np.inf)
        missed = count - np.searchsorted(cutoffs[::-1], outcomes.scores)
        tally = self.groups.sum(2 * missed + self._labels, 2 * count + 2, outcomes.data.weights)
        tally = tally.reshape(count + 1, 2, -1)
        selected, rejected = tally.cumsum(axis=0)[:-1], tally[::-1].cumsum(axis=0)[-2::-1]
        counts = np.stack([rejected, selected], axis=2).reshape(count, 4, -1)
        top, bottom = (np.array(part) @ counts for part in (metric.numerator, metric.denominator))
        # Ties can leave a cutoff that selects nobody, and so says nothing.
        telling = selected[:, :, -1:].sum(axis=1) > TINY
        values = np.clip(divide(top, bottom * telling, np.nan), *span(metric))
        scale = divide(self.rates.size, bottom)
        factors = [scale, -np.nan_to_num(values) * scale][: len(self.rates.slopes)]
        size = np.append(self.form.flat(self.rates.size * telling)[:-1], self.size[-1])
        return self._point(Linearization(self.form.flat(values), factors, size), outcomes, cutoffs)

    def variance(self, outcomes: Scored) -> Array:
        shares = self.shares[_evenly(len(self.shares), MEASURED_CUTOFFS)]
        cutoffs = self.rows.cutoffs(shares, outcomes.scores)
        measured = [self.rates.variance(self.rows.mean(outcomes.scores > c)) for c in cutoffs]
        between = [np.interp(self.shares, shares, unit) for unit in np.eye(len(shares))]
        return self.form.flat(np.transpose(between) @ np.array(measured))

    def _squared_slopes(self, per_row: Array, point: ScoreLinearization) -> Array:
        factors = [divide(factor, self.rates.size) for factor in point.factors]
        return self.form.flat(self.rates.squared_slopes(per_row, replace(point, factors=factors)))

    def push(self, multipliers: Array, point: ScoreLinearization, at: Placement) -> Array:
        rates, cell = self.rates, self.groups.cell
        coefficients = self.form.by_cutoff(self.form.rate_coefficients(multipliers))
        coefficients = divide(rates.row_weights.rows * coefficients, rates.size)

        pushes = [
            self.groups.spread(point.windows.kernel, coefficients * factor, at.bins, cell[at.rows])
            for factor in point.factors
        ]
        if rates.linear and rates.slopes[0][0] == rates.slopes[0][1]:
            return rates.slopes[0][0] * pushes[0]
        negative, positive = np.transpose(rates.slopes) @ np.array(pushes)
        labels = at.proba if denominator_moves(rates.metric) else self._labels[at.rows]
        return negative + (positive - negative) * labels


class OnMeans(ScoreRule):
    """A rule on the groups' means of the predictions, or of their residuals."""

    @property
    def _metric(self) -> ScoreMetric:
        assert isinstance(self.rates.metric, ScoreMetric)
        return self.rates.metric

    @property
    def power(self) -> int:
        return self._metric.unit_power

    def follows_ranks(self, now: Scored) -> bool:
        return now.thresholding.calibrate

    def _divisor(self, now: Scored) -> float:
        """The standard deviation of the predictions for a standardised metric, and otherwise 1."""
        if not self._metric.standardized:
            return 1.0
        return self.rows.moments(now.predictions, now.data.weights)[1] or np.nan

    def _values(self, now: Scored) -> Array:
        return self._metric.values(now.data.labels, now.predictions) / self._divisor(now)

    def _means(self, values: Array) -> Linearization:
        rates = self.rates
        totals = rates.groups.sum(rates.weights * self.rows.mean(values))
        return Linearization(
            divide(totals, rates.size, np.nan), [divide(1, rates.size)], rates.size
        )

    def linearize(self, outcomes: Scored) -> ScoreLinearization:
        return self._point(self._means(self._values(outcomes)), outcomes, np.zeros(0))

    def variance(self, outcomes: Scored) -> Array:
        """sum_i w_i^2 (v_i - mean)^2 / size^2, in which a person's rows count as one.

        It is doubled for noisy groups, as the variances of `WeightedRates` are.
        """
        values, weights = self._values(outcomes), outcomes.data.weights
        point, person = self._means(values), self.rates.row_weights.person
        values, means = values - point.values[-1], point.values - point.values[-1]
        squares = weights * (weights if person is None else np.bincount(person, weights)[person])
        totals = (self.rows.total(squares * part) for part in (1, values, values**2))
        count, first, second = (
            self.rates.squared_slopes(divide(total, self.rows.weights**2), point)
            for total in totals
        )
        factor = 1 if self.rule.grouping.observed else 2
        return factor * np.fmax(second - 2 * means * first + means**2 * count, 0)

    def _density(self, point: ScoreLinearization) -> Array:
        return point.windows.density / np.nan_to_num(self._divisor(point.now), nan=1.0)

    def push(self, multipliers: Array, point: ScoreLinearization, at: Placement) -> Array:
        return (-1 if self._metric.of_errors else 1) * self._unit_costs(multipliers, point, at)

    def gradient(self, multipliers: Array, point: ScoreLinearization, at: Placement) -> Array:
        steepness = point.now.loss.mean_slope(at.scores + point.now.offset)
        unit = self._density(point) / point.windows.density
        return unit * steepness * self.push(multipliers, point, at)


class OnErrors(OnMeans):
    """A rule on the groups' mean errors. No displacement lowers those, but more weight in the loss does."""

    reweights = True

    def error_slopes(self, now: Scored) -> Array:
        """The slope of each row's error in its score, as a central difference that smooths a kink."""
        step, values = 0.1 * now.predictions.std() or 1.0, self._metric.values
        low, high = (values(now.data.labels, now.predictions + move) for move in (-step, step))
        return (high - low) / (2 * step) * now.loss.mean_slope(now.linked)

    def _density(self, point: ScoreLinearization) -> Array:
        return np.array([max(ERROR_RESPONSE * point.values[-1], TINY)])

    def push(self, multipliers: Array, point: ScoreLinearization, at: Placement) -> Array:
        return self._unit_costs(multipliers, point, at)

    def gradient(self, multipliers: Array, point: ScoreLinearization, at: Placement) -> Array:
        return self._density(point) * self.push(multipliers, point, at)

    def prices(self, multipliers: Array, point: ScoreLinearization) -> Array:
        now = point.now
        losses = now.ranks.totals(now.loss.losses(now.data.labels, now.scores))
        return multipliers * losses.sum() / now.ranks.weights.sum() / max(point.values[-1], TINY)


def _evenly(count: int, most: int) -> Array:
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(np.intp))


def on_scores(constraints: Constraints, rows: RowMap) -> Constraints:
    """The same rules as functions of scores."""
    return Constraints([_on_scores(r, rows) for r in constraints.rules], constraints.row_weights)


def _on_scores(bound: RuleConstraints, rows: RowMap) -> ScoreRule:
    rates, form, metric, top = bound.rates, bound.form, bound.rule.metric, bound.rule.top
    if isinstance(metric, ScoreMetric):
        return (OnErrors if is_error(metric) else OnMeans)(rates, form, rows=rows)
    if not isinstance(top, tuple):
        return AtCutoff(rates, form, rows=rows)
    groups, shares = BinnedGroups(rates.groups, rows), shares_of(top)
    shares = shares[(shares > 0) & (shares < 1)]
    most = max(MAX_ENTRIES // groups.width, MIN_CUTOFFS)
    steered = _evenly(len(shares), most)
    rest = np.delete(shares, steered)

    def at(part: Array) -> OverRange:
        return OverRange(rates, RangeForm(form, part), rows=rows, shares=part, groups=groups)

    between = [at(rest[start : start + most]) for start in range(0, len(rest), most)]
    return replace(at(shares[steered]), between=between)
