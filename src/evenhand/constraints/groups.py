"""Groupings applied to rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from evenhand.constraints.intersections import find_conjunctions, lay_out_conjunctions
from evenhand.constraints.layouts import (
    MOST_GROUPS,
    Layout,
    Matrix,
    Orthants,
    Partition,
    first_of_each,
    joint_codes,
)
from evenhand.inputs.checks import Array, listing
from evenhand.inputs.columns import Text, fold
from evenhand.inputs.sensitive import Sensitive, check_discrete
from evenhand.rules.groupings import (
    ANY,
    Axis,
    Bins,
    FixedGroups,
    Grouping,
    Intersections,
    Thresholds,
    axes_of,
    bin_names,
    column_of,
    source_of,
)


@dataclass(frozen=True)
class Groups:
    """Each row lies in one cell, and a layout makes groups of the cells: O(rows + groups)."""

    fixed: FixedGroups
    layout: Layout
    cell: Array

    def __len__(self) -> int:
        return len(self.fixed)

    def sum(self, per_row: Array) -> Array:
        """For each group, the total over its rows."""
        return self.layout.sum(np.bincount(self.cell, per_row, self.layout.cells))

    def spread(self, per_group: Array) -> Array:
        """For each row, the total over the groups that hold it: the transpose of `sum`."""
        return self.layout.spread(per_group)[self.cell]

    def take(self, rows: Array) -> "Groups":
        return replace(self, cell=self.cell[rows])


def locate(by: Grouping | FixedGroups, sensitive: Sensitive | None, counted: Array) -> Groups:
    """Find the groups of all rows. `counted` is what each row counts towards `min_size`."""
    source = source_of(by)
    known = by if isinstance(by, FixedGroups) else None
    if source is None:
        everyone = FixedGroups(None, (), np.zeros((1, 0), np.int32))
        return Groups(everyone, Partition(1), np.zeros(len(counted), np.intp))
    sensitive = required(sensitive)
    if isinstance(source, Thresholds):
        return _thresholds(source, known, sensitive, counted)
    if callable(source):
        return _function(source, known, sensitive)
    levels, codes = _coded(axes_of(source), known, sensitive)
    if isinstance(source, Intersections):
        return _intersections(source, known, levels, codes, counted)
    return _cross(source, known, levels, codes)


def required(sensitive: Sensitive | None) -> Sensitive:
    if sensitive is None:
        raise ValueError(
            "The rules group by sensitive columns, but sensitive_features is None. Pass the table "
            "that holds them; they are never looked up in X."
        )
    return sensitive


def cell_codes(fixed: FixedGroups, sensitive: Sensitive) -> Array:
    """Per row, codes that settle which groups it is in. Values not seen before are refused."""
    source = fixed.source
    if callable(source):
        members, rows = sensitive.members(source), np.arange(len(sensitive))
        if new := [name for name in members if name not in fixed.levels[0] and len(members[name])]:
            raise ValueError(
                f"The groups {listing(new)} were not there in training: no cutoff is set."
            )
        return np.column_stack([np.isin(rows, members.get(name, [])) for name in fixed.levels[0]])
    if isinstance(source, Thresholds):
        columns = zip(fixed.levels, map(sensitive.numbers, source.columns), strict=True)
        return np.column_stack(
            [np.digitize(values, cuts) * ~np.isnan(values) for cuts, values in columns]
        )
    axes = axes_of(source)
    with warnings.catch_warnings(action="ignore"):
        levels, codes = _coded(axes, fixed, sensitive)
    for axis, now, known in zip(axes, levels, fixed.levels, strict=True):
        if len(now) > len(known):
            raise ValueError(
                f"Column {column_of(axis)!r} holds {listing(now[len(known) :])}, not seen in training, "
                "so no cutoff is set for those rows. Map them to a known group, or train again."
            )
    return codes


def categories_of(axis: Axis, sensitive: Sensitive) -> Text:
    if not isinstance(axis, Bins):
        return sensitive.categories(axis)
    values = sensitive.numbers(axis.column)
    codes = np.where(np.isnan(values), -1, np.searchsorted(axis.edges, values, side="right"))
    return sensitive.with_missing_group(axis.column, Text(codes, bin_names(axis)))


Levels = tuple[tuple[Any, ...], ...]


def _coded(
    axes: tuple[Axis, ...], known: FixedGroups | None, sensitive: Sensitive
) -> tuple[Levels, Array]:
    """Each column's values, the known ones first, and each row's position in them."""
    levels, codes = [], np.empty((len(sensitive), len(axes)), np.int32, order="F")
    for position, axis in enumerate(axes):
        text = categories_of(axis, sensitive)
        if known is None and not isinstance(axis, Bins):
            check_discrete(axis, text, sensitive.copies)
        values = {fold(level): level for level in (known.levels[position] if known else ())}
        new = [level for level in text.levels if fold(level) not in values]
        if known and new:
            warnings.warn(
                f"Column {column_of(axis)!r} holds {listing(new)}, not seen when the rule's groups "
                "were fixed.",
                stacklevel=2,
            )
        values.update((fold(level), level) for level in new)
        code = {key: index for index, key in enumerate(values)}
        codes[:, position] = text.map([code[fold(level)] for level in text.levels], -1)
        levels.append(tuple(values.values()))
    return tuple(levels), codes


def _cross(source: Grouping, known: FixedGroups | None, levels: Levels, codes: Array) -> Groups:
    """The occupied combinations. Known ones stay even if empty, and new ones join them."""
    earlier = known.codes if known else codes[:0]
    cell, groups = joint_codes(np.concatenate([earlier, codes]))
    check_groups(len(groups), "The columns make", "Name fewer, or merge their values.")
    return Groups(FixedGroups(source, levels, groups), Partition(len(groups)), cell[len(earlier) :])


def _function(
    source: Callable[[Any], Any], known: FixedGroups | None, sensitive: Sensitive
) -> Groups:
    members = {name: np.empty(0, np.intp) for name in (known.levels[0] if known else ())}
    members.update(sensitive.members(source))
    positions = np.arange(len(members), dtype=np.int32)
    group = np.repeat(positions, [len(rows) for rows in members.values()])
    shape = (len(members), len(sensitive))
    layout = Matrix.of_pairs(group, np.concatenate(list(members.values())), shape)
    fixed = FixedGroups(source, (tuple(members),), positions[:, None])
    return Groups(fixed, layout, np.arange(len(sensitive)))


def _intersections(
    source: Intersections, known: FixedGroups | None, levels: Levels, codes: Array, counted: Array
) -> Groups:
    cell, cells = joint_codes(codes)
    sizes = [len(values) for values in levels]
    if known is None:
        size = np.bincount(cell, counted, len(cells))
        depth = source.depth or len(levels)
        groups, undersized = find_conjunctions(cells, size, _least(source, counted), depth)
        _check_any(source, len(groups))
        kept = first_of_each(lay_out_conjunctions(cells, groups, sizes), np.ones(len(cells)))
        known = FixedGroups(source, levels, groups[kept], undersized, len(groups) - len(kept))
    newcomers = [known.codes]
    for axis, values in enumerate(known.levels):  # a value not seen before must not escape the rule
        size = np.bincount(codes[:, axis], counted, sizes[axis])
        new = len(values) + np.flatnonzero(size[len(values) :] >= _least(source, counted))
        newcomers.append(
            np.where(np.arange(len(sizes)) == axis, new[:, None], ANY).astype(np.int32)
        )
    fixed = replace(known, levels=levels, codes=np.concatenate(newcomers))
    return Groups(fixed, lay_out_conjunctions(cells, fixed.codes, sizes), cell)


def _thresholds(
    source: Thresholds, known: FixedGroups | None, sensitive: Sensitive, counted: Array
) -> Groups:
    columns = [sensitive.numbers(name) for name in source.columns]
    for name, values in zip(source.columns, columns, strict=True):
        if (missing := np.isnan(values)).any():
            warnings.warn(
                f"Column {name!r} has no value in {sensitive.share(missing)}. They are "
                "at or above no cut point, so they count only towards the overall rate.",
                stacklevel=2,
            )
    spread = map(sensitive.samples.get, source.columns, columns)
    cuts = known.levels if known else tuple(cuts_of(source, values) for values in spread)
    shape = tuple(len(points) for points in cuts)
    check_groups(prod(shape), "Thresholds makes", "Lower levels, or name fewer columns.")
    cell, outside = np.zeros(len(counted), np.intp), np.zeros(len(counted), bool)
    for points, values in zip(cuts, columns, strict=True):
        cell = cell * len(points) + np.searchsorted(points, values, side="right") - 1
        outside |= ~(values >= points[0])
    cell[outside] = prod(shape)
    fixed = known or _prune_corners(source, cuts, cell, counted)
    return Groups(fixed, Orthants(shape, np.ravel_multi_index(tuple(fixed.codes.T), shape)), cell)


def cuts_of(source: Thresholds, values: Array) -> tuple[float, ...]:
    if not isinstance(source.levels, int):
        return source.levels
    check_groups(source.levels, "Thresholds asks for at least", "Lower levels.")
    present = values[np.isfinite(values)]
    _check_any(source, len(present))
    shares = (np.arange(source.levels) + 0.5) / source.levels
    return tuple(np.unique(np.quantile(present, shares)).tolist())


def _prune_corners(source: Thresholds, cuts: Levels, cell: Array, counted: Array) -> FixedGroups:
    shape = tuple(len(points) for points in cuts)
    full = Orthants(shape, np.arange(prod(shape)))
    large = np.flatnonzero(
        full.sum(np.bincount(cell, counted, full.cells)) >= _least(source, counted)
    )
    _check_any(source, len(large))
    kept = large[first_of_each(Orthants(shape, large), np.bincount(cell, None, full.cells) > 0)]
    codes = np.column_stack(np.unravel_index(kept, shape)).astype(np.int32)
    return FixedGroups(source, cuts, codes, prod(shape) - len(large), len(large) - len(kept))


def check_groups(count: int, cause: str, remedy: str) -> None:
    if count > MOST_GROUPS:
        raise ValueError(f"{cause} {count:,} groups, past the limit of {MOST_GROUPS:,}. {remedy}")


def _least(source: Intersections | Thresholds, counted: Array) -> float:
    return max(source.min_size, source.min_share * int(counted.sum()) - 1e-9)


def _check_any(source: Intersections | Thresholds, groups: int) -> None:
    if not groups:
        raise ValueError(
            f"No group of {source!r} has enough judged rows in the metric's denominator. Lower "
            "min_size or min_share, or judge on more rows."
        )
