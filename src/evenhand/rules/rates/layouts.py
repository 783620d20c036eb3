"""How cells make up groups.

A cell is a set of rows that are in exactly the same groups. A layout is a matrix M of groups x cells
that is seldom stored: `sum(x)` computes M @ x, and its transpose `spread(y)` computes M.T @ y. Both
take time linear in cells plus groups, which is what lets a rule have a million groups.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from evenhand.utils.checks import Array

MAX_GROUPS = 2_000_000
"""The limit on the groups of one rule, which keeps a mistaken column of ids from exhausting memory."""


class Layout(Protocol):
    """A linear map from an entry per cell to an entry per group, with its transpose."""

    @property
    def cells(self) -> int: ...

    def sum(self, per_cell: Array) -> Array:
        """For each group, the total over its cells."""

    def spread(self, per_group: Array) -> Array:
        """For each cell, the total over the groups that hold it."""


@dataclass(frozen=True)
class Partition:
    """Each cell is a group."""

    cells: int

    def sum(self, per_cell: Array) -> Array:
        return per_cell

    def spread(self, per_group: Array) -> Array:
        return per_group


@dataclass(frozen=True)
class Matrix:
    """Any groups, as a sparse matrix of groups x cells."""

    members: Any

    @classmethod
    def of_pairs(cls, group: Array, cell: Array, shape: tuple[int, int]) -> "Matrix":
        """The layout in which `group[k]` holds `cell[k]`, for every k."""
        return cls(sparse.csr_array((np.ones(len(cell)), (group, cell)), shape=shape))

    @property
    def cells(self) -> int:
        return int(self.members.shape[1])

    def sum(self, per_cell: Array) -> Array:
        return self.members @ per_cell

    def spread(self, per_group: Array) -> Array:
        return self.members.T @ per_group


@dataclass(frozen=True)
class Orthants:
    """Cells on a grid, and a last one for rows below it. A group is the cells at or above a corner.

    `corners` has each group's position in the flattened grid of this `shape`. `sum` is a cumulative
    sum down every axis, and `spread` is a cumulative sum up every axis.
    """

    shape: tuple[int, ...]
    corners: Array

    @property
    def cells(self) -> int:
        return prod(self.shape) + 1

    def sum(self, per_cell: Array) -> Array:
        grid = per_cell[:-1].astype(np.float64)
        _accumulate(np.flip(grid.reshape(self.shape)))
        return grid[self.corners]

    def spread(self, per_group: Array) -> Array:
        grid = np.zeros(self.cells)
        grid[self.corners] = per_group
        _accumulate(grid[:-1].reshape(self.shape))
        return grid


def _accumulate(grid: Array) -> None:
    """Cumulative sums along every axis, in place."""
    for axis, length in enumerate(grid.shape):
        if axis == grid.ndim - 1 or length * length > grid.size:
            np.cumsum(grid, axis=axis, out=grid)
        else:  # adding whole slices is several times faster than a strided cumsum
            slices = np.moveaxis(grid, axis, 0)
            for index in range(1, length):
                slices[index] += slices[index - 1]


@dataclass(frozen=True)
class Marginals:
    """Groups that fix some columns and ignore the others: the marginal totals of a cube of cells.

    The last slot on each axis of `shape` holds the total along that axis. `slot_of_cell` and
    `slot_of_group` are positions in the flattened cube.
    """

    shape: tuple[int, ...]
    slot_of_cell: Array
    slot_of_group: Array

    @property
    def cells(self) -> int:
        return len(self.slot_of_cell)

    def sum(self, per_cell: Array) -> Array:
        cube = np.bincount(self.slot_of_cell, per_cell, prod(self.shape))
        for view in self._axes(cube):
            view[:, -1] = view[:, :-1].sum(axis=1)
        return cube[self.slot_of_group]

    def spread(self, per_group: Array) -> Array:
        cube = np.zeros(prod(self.shape))
        cube[self.slot_of_group] = per_group
        for view in self._axes(cube):
            view[:, :-1] += view[:, -1:]
        return cube[self.slot_of_cell]

    def _axes(self, cube: Array) -> list[Array]:
        """For each axis, a view of the cube as (earlier axes, that axis, later axes)."""
        shape = self.shape
        return [cube.reshape(prod(shape[:axis]), shape[axis], -1) for axis in range(len(shape))]


@dataclass(frozen=True)
class Union:
    """Layouts over the same cells, each with the positions of its groups among all."""

    cells: int
    parts: Sequence[tuple[Layout, Array]]

    def sum(self, per_cell: Array) -> Array:
        totals = np.empty(sum(len(groups) for _, groups in self.parts))
        for layout, groups in self.parts:
            totals[groups] = layout.sum(per_cell)
        return totals

    def spread(self, per_group: Array) -> Array:
        totals = np.zeros(self.cells)
        for layout, groups in self.parts:
            totals += layout.spread(per_group[groups])
        return totals


@dataclass(frozen=True)
class Repeated:
    """A layout repeated for each stratum, with cells and groups numbered stratum by stratum.

    With `with_overall`, the last group of each stratum holds all of its cells.
    """

    layout: Layout
    strata: int
    with_overall: bool

    @property
    def cells(self) -> int:
        return self.strata * self.layout.cells

    def sum(self, per_cell: Array) -> Array:
        blocks = per_cell.reshape(self.strata, -1)
        totals = self._of_each(self.layout.sum, blocks)
        return (np.c_[totals, blocks.sum(axis=1)] if self.with_overall else totals).ravel()

    def spread(self, per_group: Array) -> Array:
        blocks = per_group.reshape(self.strata, -1)
        if not self.with_overall:
            return self._of_each(self.layout.spread, blocks).ravel()
        return (self._of_each(self.layout.spread, blocks[:, :-1]) + blocks[:, -1:]).ravel()

    def _of_each(self, operation: Callable[[Array], Array], blocks: Array) -> Array:
        if isinstance(self.layout, Partition | Matrix):  # these take many columns at once
            return operation(blocks.T).T
        return np.array([operation(block) for block in blocks])


@dataclass(frozen=True)
class LeftOutCells:
    """Sets of cells that an audit counts, but that no rule compares.

    `where` has each cell's position in `names`, or their number for a cell that is not left out.
    """

    names: Sequence[str]
    where: Array


@dataclass(frozen=True)
class Groups:
    """Groups of rows. Each row lies in one `cell`, and the `layout` makes `count` groups of the cells."""

    layout: Layout
    cell: Array
    count: int
    left_out: LeftOutCells | None = None

    def __len__(self) -> int:
        return self.count

    def sum(self, per_row: Array) -> Array:
        """The total of each group's rows, followed by the total of all rows."""
        cells = np.bincount(self.cell, per_row, self.layout.cells)
        return np.concatenate([self.layout.sum(cells), cells.sum(keepdims=True)])

    @property
    def wholes(self) -> Array:
        """For each group, the position of the overall rate of its stratum, or of all rows."""
        if not isinstance(self.layout, Repeated) or not self.layout.with_overall:
            return np.full(self.count, -1)
        width = self.count // self.layout.strata
        return np.arange(self.count) // width * width + width - 1

    def spread(self, per_group: Array) -> Array:
        """For each row, the total over the groups that hold it: the transpose of the groups' `sum`."""
        return self.layout.spread(per_group)[self.cell]

    def members(self, groups: Array | slice = slice(None)) -> Iterator[Array]:
        """For each of these groups in turn, by default all, the mask of its rows."""
        positions = np.arange(self.count)
        return (self.spread(1.0 * (positions == group)) > 0.5 for group in positions[groups])

    def take(self, rows: Array) -> "Groups":
        return replace(self, cell=self.cell[rows])

    def within(self, stratum: Array, strata: int, with_overall: bool) -> "Groups":
        """These groups within each of some strata, given each row's `stratum`. See `Repeated`."""
        layout: Layout = Repeated(self.layout, strata, with_overall)
        if isinstance(self.layout, Partition) and not with_overall:
            layout = Partition(layout.cells)
        cell = stratum * self.layout.cells + self.cell
        left_out = self.left_out and replace(
            self.left_out, where=np.tile(self.left_out.where, strata)
        )
        return Groups(layout, cell, strata * (self.count + with_overall), left_out)


def check_groups(count: int, cause: str, remedy: str) -> None:
    """Refuse more than `MAX_GROUPS` groups."""
    if count > MAX_GROUPS:
        raise ValueError(f"{cause} {count:,} groups, past the limit of {MAX_GROUPS:,}. {remedy}")


def joint_codes(codes: Array) -> tuple[Array, Array]:
    """Number the distinct rows of a matrix of codes, in sorted order.

    Returns each row's number and the distinct rows, as `np.unique(axis=0)` would, but faster: the
    columns are packed into one integer key, which is renumbered whenever it could overflow.
    """
    key, size = np.zeros(len(codes), np.int64), 1
    for column in codes.T:
        levels = int(column.max(initial=0)) + 2  # codes start at -1
        if size * levels >= 1 << 62:
            key, size = _compact(key, size)
        key *= levels
        key += column + 1
        size *= levels
    key, size = _compact(key, size)
    example = np.empty(size, np.intp)
    example[key] = np.arange(len(key))
    return key, codes[example]


def _compact(key: Array, size: int) -> tuple[Array, int]:
    """Renumber keys below `size` without holes, and count the distinct ones."""
    if size > 4 * len(key):
        used, key = np.unique(key, return_inverse=True)
        return key, len(used)
    occupied = np.bincount(key, minlength=size) > 0
    return (np.cumsum(occupied) - 1)[key], int(occupied.sum())


def first_of_each(layout: Layout, occupied: Array) -> Array:
    """The positions of the groups whose occupied cells differ from those of every earlier group.

    Groups are compared by a hash: two sums of random whole numbers, which floats hold exactly.
    """
    draws = np.random.default_rng(0).integers(1, 2**53 // len(occupied), (2, len(occupied)))
    first, second = (layout.sum((draw * occupied).astype(np.float64)) for draw in draws)
    key = first.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + second.astype(np.uint64)
    return np.sort(np.unique(key, return_index=True)[1])
