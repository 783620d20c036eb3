"""Finding the conjunctions of several columns, and laying them out over the occupied cells."""

from math import prod

import numpy as np

from evenhand.rules.groupings.base import ANY
from evenhand.rules.rates.layouts import MAX_GROUPS, Layout, Marginals, Matrix, Union, joint_codes
from evenhand.utils.checks import Array

MAX_PATTERNS = 5_000
"""The limit on the sets of columns that hold a group, each of which takes a pass over the cells."""


def find_conjunctions(cells: Array, size: Array, min_size: float, depth: int) -> tuple[Array, int]:
    """The codes of the conjunctions of at least `min_size`, simplest first, as groups x columns.

    `cells` is cells x columns of codes, and `size` has the size of each cell. The search refines only
    groups that are large enough. It also returns how many of the refinements that it tried were
    occupied but too small.
    """
    columns = np.ascontiguousarray(cells.T)
    levels = columns.max(axis=1) + 1
    found = [np.empty((0, len(columns)), np.int32)]
    groups = undersized = 0
    everyone = np.full((1, len(columns)), ANY, np.int32)
    pending = [(0, 0, everyone, np.arange(len(cells)), np.zeros(len(cells), np.intp))]
    while pending:
        start, used, parents, alive, parent = pending.pop()
        for axis in range(start, len(columns)):
            child, pairs = joint_codes(np.column_stack([parent, columns[axis, alive]]))
            large = np.bincount(child, size[alive], len(pairs)) >= min_size
            undersized += int((~large).sum())
            if not large.any():
                continue
            codes = parents[pairs[large, 0]]
            codes[:, axis] = pairs[large, 1]
            found.append(codes)
            groups += len(codes)
            _check_limits(groups, len(found), levels)
            if used + 1 < depth:
                kept = large[child]
                renumbered = (np.cumsum(large) - 1)[child[kept]]
                pending.append((axis + 1, used + 1, codes, alive[kept], renumbered))
    found.sort(key=lambda codes: ((codes[:1] != ANY).sum(), (codes[:1] == ANY).tolist()))
    return np.concatenate(found), undersized


def _check_limits(groups: int, patterns: int, levels: Array) -> None:
    if groups > MAX_GROUPS or patterns > MAX_PATTERNS:
        possible = prod(int(count) + 1 for count in levels) - 1
        raise ValueError(
            f"The intersections make at least {groups:,} groups (of {possible:,} possible) in "
            f"{patterns:,} sets of columns, past the limit of {MAX_GROUPS:,} groups or "
            f"{MAX_PATTERNS:,} sets. Raise min_size, set depth, or name fewer columns."
        )


def lay_out_conjunctions(cells: Array, groups: Array, levels: list[int]) -> Layout:
    """Pack the groups into a few dense cubes, each about as large as the cells are many.

    One pass over the cells then serves every set of columns inside a cube. A set whose own cube
    would be too large is a sparse matrix on the occupied cells.
    """
    slots = np.array(levels) + 1
    budget = np.log(max(2 * len(cells), 1 << 14))  # for the logarithm of a cube's size
    pattern_of, patterns = joint_codes((groups != ANY).astype(np.int8))
    patterns = patterns.astype(bool)
    waiting = np.ones(len(patterns), bool)
    parts: list[tuple[Layout, Array]] = []
    for pattern in np.argsort(-patterns.sum(axis=1), kind="stable"):
        if not waiting[pattern]:
            continue
        axes = patterns[pattern]
        dense = np.log(slots) @ axes <= budget
        if dense:
            axes = _widened(axes, patterns[waiting], np.log(slots), budget)
            served = waiting & ~(patterns & ~axes).any(axis=1)
        else:
            served = np.arange(len(patterns)) == pattern
        waiting &= ~served
        members = np.flatnonzero(served[pattern_of])
        inside = cells[:, axes], groups[members][:, axes]
        parts.append((_cube(*inside, slots[axes]) if dense else _matched(*inside), members))
    return Union(len(cells), parts)


def _widened(axes: Array, waiting: Array, cost: Array, budget: float) -> Array:
    """Add columns while the cube stays small enough, each time the one that serves most patterns.

    A pattern is a mask of the columns that some groups look at. `waiting` has those not yet served.
    """
    axes = axes.copy()
    while (options := np.flatnonzero(~axes & (cost @ axes + cost <= budget))).size:
        outside = waiting & ~axes
        gain = outside[outside.sum(axis=1) == 1][:, options].sum(axis=0)
        if not gain.any():
            break
        axes[options[gain.argmax()]] = True
    return axes


def _cube(cells: Array, groups: Array, slots: Array) -> Marginals:
    """A dense layout. The remainder puts the code `ANY` in the last slot, which holds the total."""
    shape = tuple(slots.tolist())
    slot_of_cell = np.ravel_multi_index(tuple(cells.T), shape)
    return Marginals(shape, slot_of_cell, np.ravel_multi_index(tuple((groups % slots).T), shape))


def _matched(cells: Array, groups: Array) -> Matrix:
    """A sparse layout, in which a group holds the cells that have exactly its codes."""
    key, distinct = joint_codes(np.concatenate([groups, cells]))
    group_of_key = np.full(len(distinct), -1)
    group_of_key[key[: len(groups)]] = np.arange(len(groups))
    group = group_of_key[key[len(groups) :]]
    inside = np.flatnonzero(group >= 0)
    return Matrix.of_pairs(group[inside], inside, (len(groups), len(cells)))
