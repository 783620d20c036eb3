"""A grouping's sum and spread, for each bin of the scores, without a copy of the rows for each."""

from functools import cached_property

import numpy as np

from evenhand.rules.rates.layouts import Groups, Repeated
from evenhand.solvers.data import RowMap
from evenhand.utils.checks import Array

FEW_GROUPS = 32
"""Below this many groups, a dense table of rates x cells is small enough to replace the layout."""


class BinnedGroups:
    """Groups over the learner's rows. "Per rate" is a column for each group and one for all rows.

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
