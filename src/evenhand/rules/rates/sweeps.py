"""A metric's rates at many cutoffs, from one pass over the rows and cumulative sums.

Each row has a level, and a cutoff of height k selects the rows whose level is above k. A height of
k - f also selects each row of level k with the chance f, and every sum is then the expected one. Arrays
have an axis of cutoffs before that of the rates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from evenhand.data.weights import RowWeights
from evenhand.rules.rates.base import Rates
from evenhand.rules.rates.counts import CountRates, summarize_counts
from evenhand.rules.rates.estimates import Estimate, Summary
from evenhand.rules.rates.layouts import Groups, Partition, joint_codes
from evenhand.rules.rates.persons import PAIRS, Squares, Visits
from evenhand.utils.checks import Array

MAX_TABLE = 1 << 22
"""The most entries of a table of cells x slots. Past it, the slots are summed one at a time."""


def summarize_cutoffs(rates: Rates, level: Array, heights: Array, with_rest: bool) -> Summary:
    """What `rates.summarize` gives at each of the rising `heights`, of which the last is whole."""
    if type(rates) is not CountRates:
        return _stacked(list(_one_by_one(rates, level, heights, with_rest)))
    sweep, of_rows = _Sweep(rates, level, int(heights[-1]) + 1), rates.row_weights
    weights = rows = sweep.tally(rates.weights)
    squares = Squares(weights)
    if of_rows.merged is not None or of_rows.person is not None or (rates.weights != 1).any():
        rows, squares = sweep.tally(1.0 * of_rows.row_counts), Squares(sweep.tally(of_rows.squares))
    if of_rows.person is not None:
        squares = sweep.of_persons(Visits(of_rows.person, rates.groups), squares.sums, with_rest)
    wholes, at = rates.groups.wholes if with_rest else None, partial(_at_heights, heights)
    return summarize_counts(rates.metric, at(weights), squares.mapped(at), at(rows), wholes)


def tally_cutoffs(rates: Rates, level: Array, cutoffs: Array | int, per_row: Array) -> Array:
    """Outcomes x cutoffs x rates: `rates.tally` at each height. An integer k means the first k heights."""
    heights = np.arange(cutoffs) if isinstance(cutoffs, int) else cutoffs
    return _at_heights(heights, _Sweep(rates, level, int(heights[-1]) + 1).tally(per_row))


def _at_heights(heights: Array, sums: Array) -> Array:
    """Interpolate sums at the integer heights, on the second axis, to all of the `heights`."""
    if not (part := (heights % 1)[:, None]).any():
        return sums
    below, above = (sums[:, end(heights).astype(int)] for end in (np.floor, np.ceil))
    return below + part * (above - below)


def drawn_if_needed(rates: Rates, chances: Array) -> Array:
    """Decisions for the metric. A user's function needs 0 or 1, so chances become one seeded draw."""
    if rates.metric.coefficients is None or chances.dtype == bool:
        return chances
    return np.random.default_rng(0).random(len(chances)) < chances


def _by_slot(groups: Groups, slot: Array, slots: int, per_row: Array) -> Array:
    """Slots x rates: the total of `per_row` over the rows in each slot and group."""
    layout = groups.layout
    if slots * layout.cells > MAX_TABLE:
        ends = np.cumsum(np.bincount(slot, minlength=slots))[:-1]
        parts = np.split(np.argsort(slot.astype(np.int16), kind="stable"), ends)
        return np.array([groups.take(rows).sum(per_row[rows]) for rows in parts], float)
    key = slot * layout.cells
    key += groups.cell
    table = np.bincount(key, per_row, slots * layout.cells).reshape(slots, -1)
    totals = table if isinstance(layout, Partition) else [layout.sum(cells) for cells in table]
    return np.c_[totals, table.sum(axis=1)]


@dataclass(frozen=True)
class _Sweep:
    rates: Rates
    level: Array
    cutoffs: int

    def tally(self, per_row: Array) -> Array:
        """Outcomes x cutoffs x rates. Each side is summed by itself, so an empty one is exactly 0."""
        levels = self.cutoffs + 1
        slot = levels * self.rates.labels
        slot += self.level
        table = _by_slot(self.rates.groups, slot, 2 * levels, per_row).reshape(2, levels, -1)
        rejected, selected = table.cumsum(axis=1)[:, :-1], table[:, ::-1].cumsum(axis=1)[:, -2::-1]
        return np.stack([rejected, selected], axis=1).reshape(4, self.cutoffs, -1)

    def of_persons(self, visits: Visits, of_rows: Array, with_rest: bool) -> Squares:
        """What `Visits.squares` gives at each cutoff.

        As the cutoff passes a row, the products of its visit change by a step, and the steps add up.
        A row counts towards its person's reach if the metric counts it under either decision.
        """
        rates, labels = self.rates, self.rates.labels
        counted = np.any([rates.metric.numerator, rates.metric.denominator], axis=0)
        weights = rates.weights * counted.reshape(2, 2).any(axis=1)[1 * labels]
        whole = np.array([np.bincount(visits.of_row, weights * side) for side in (~labels, labels)])
        own = whole.sum(axis=0)
        reach = visits.reach(own, with_rest)
        factor = np.divide(reach, own, out=np.zeros(len(own)), where=own > 0)
        sums = counted[:, None, None] * self.tally(weights * reach[visits.of_row])

        def by_outcome(rejected: Array, totals: Array) -> Array:
            both = np.stack([rejected, totals - rejected], axis=1)
            return counted[:, None] * both.reshape(4, -1)

        order = np.argsort(visits.of_row * (self.cutoffs + 1) + self.level)
        visit, step = visits.of_row[order], (weights * [~labels, labels])[:, order]
        passed = step.cumsum(axis=1) - (whole.cumsum(axis=1) - whole)[:, visit]
        before, after = (by_outcome(part, whole[:, visit]) for part in (passed - step, passed))
        start, groups, products = by_outcome(0 * whole, whole), rates.groups.take(order), []
        for j, k in zip(*PAIRS, strict=True):
            change = (after[j] * after[k] - before[j] * before[k]) * factor[visit]
            steps = _by_slot(groups, self.level[order], self.cutoffs + 1, change)
            first = visits.groups.sum(start[j] * start[k] * factor)
            products.append(np.maximum(first + steps.cumsum(axis=0)[:-1], 0))
        return Squares(sums, of_rows, np.array(products))


def _one_by_one(rates: Rates, level: Array, heights: Array, with_rest: bool) -> Iterator[Summary]:
    """For rates that are more than sums of counts. Rows that no cutoff tells apart are merged first."""
    of_rows = rates.row_weights
    if of_rows.person is None and rates.metric.coefficients is None:
        merged, _ = joint_codes(np.column_stack([rates.groups.cell, rates.labels, level]))
        parts = of_rows.weights, of_rows.squares, of_rows.row_counts
        weights, *totals = (np.bincount(merged, part) for part in parts)
        example = np.empty(len(weights), np.intp)
        example[merged] = np.arange(len(merged))
        rates, level = (
            rates.reweighted(example, RowWeights(weights, np.array(totals))),
            level[example],
        )
    for height in heights:
        chances = np.clip(level - height, 0, 1) if height % 1 else level > height
        decisions = drawn_if_needed(rates, chances)
        yield rates.summarize(decisions, rates.linearize(decisions).values, with_rest)


def _stacked(parts: list[Any]) -> Any:
    """Summaries, or one field of each, with a new first axis on all their arrays."""
    first = parts[0]
    if isinstance(first, Summary | Estimate):
        return replace(
            first, **{k: _stacked([vars(part)[k] for part in parts]) for k in vars(first)}
        )
    return np.array(parts) if isinstance(first, np.ndarray) else first
