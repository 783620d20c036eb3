"""Ways to form groups from the sensitive columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from evenhand.inputs.checks import Array, check_count, check_number
from evenhand.inputs.columns import spell
from evenhand.rules.metrics import function_name
from evenhand.rules.noisy import Noisy


@dataclass(frozen=True, init=False)
class Bins:
    """Ranges of a numeric column: closed on the left, and open-ended at both extremes."""

    column: str
    edges: tuple[float, ...]

    def __init__(self, column: str, edges: Iterable[float]) -> None:
        vars(self).update(column=_name(column), edges=_rising("edges", edges))


Axis = str | Bins


@dataclass(frozen=True, init=False)
class Intersections:
    """Every conjunction of values of one or more of the columns, up to `depth` columns at a time.

    Groups with fewer than `min_size` judged rows, or `min_share` of them, are left out, and so are
    groups that hold the same rows as a simpler one.
    """

    columns: tuple[Axis, ...]
    min_size: int
    min_share: float
    depth: int | None

    def __init__(
        self, *columns: Axis, min_size: int = 1, min_share: float = 0, depth: int | None = None
    ) -> None:
        vars(self).update(
            columns=_axes(columns),
            min_size=check_count("min_size", min_size),
            min_share=check_number("min_share", min_share, 0, 1),
            depth=None if depth is None else check_count("depth", depth),
        )


@dataclass(frozen=True, init=False)
class Thresholds:
    """For each combination of cut points, the rows at or above it in every column.

    `levels` is the number of cut points a column, at the quantiles (k + 0.5) / levels, or else the
    cut points themselves. Small and duplicate groups are left out as in `Intersections`.
    """

    columns: tuple[str, ...]
    levels: int | tuple[float, ...]
    min_size: int
    min_share: float

    def __init__(
        self,
        *columns: str,
        levels: int | Iterable[float] = 10,
        min_size: int = 1,
        min_share: float = 0,
    ) -> None:
        listed = isinstance(levels, Iterable)
        vars(self).update(
            columns=_axes([_name(column) for column in columns]),
            levels=_rising("levels", levels) if listed else check_count("levels", levels),
            min_size=check_count("min_size", min_size),
            min_share=check_number("min_share", min_share, 0, 1),
        )


Grouping = (
    Axis | tuple[Axis, ...] | Intersections | Thresholds | Noisy | Callable[[Any], Any] | None
)

ANY = -1
"""The code of a column that a group does not look at."""


@dataclass(frozen=True, eq=False, repr=False)
class FixedGroups:
    """A grouping with its groups and cut points settled.

    `levels` holds each column's values (or cut points), and `codes` a row per group of positions
    in them. A function's groups have one column, their names.
    """

    source: Grouping
    levels: tuple[tuple[Any, ...], ...]
    codes: Array
    undersized: int = 0
    duplicates: int = 0

    def __len__(self) -> int:
        return len(self.codes)

    def __repr__(self) -> str:
        return f"<{len(self):,} fixed groups of {self.source!r}>"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, FixedGroups)
            and (self.source, self.levels) == (other.source, other.levels)
            and np.array_equal(self.codes, other.codes)
        )

    def __hash__(self) -> int:
        return hash(self.levels)

    def names(self, groups: Array | slice = slice(None)) -> list[str]:
        terms = self._terms()
        return [
            ", ".join(terms[axis][code] for axis, code in enumerate(codes) if code != ANY) or "all"
            for codes in self.codes[groups].tolist()
        ]

    def values_left_out(self) -> list[str]:
        """For intersections, the values of a column that are no group by themselves."""
        if not isinstance(self.source, Intersections):
            return []
        single = self.codes[(self.codes != ANY).sum(axis=1) == 1]
        return [
            terms[code]
            for terms, present in zip(self._terms(), single.T, strict=True)
            for code in np.setdiff1d(np.arange(len(terms)), present)
        ]

    def _terms(self) -> Sequence[Sequence[str]]:
        axes = axes_of(self.source)
        if isinstance(self.source, Thresholds):
            pairs = zip(axes, self.levels, strict=True)
            return [[f"{axis}>={cut:.10g}" for cut in cuts] for axis, cuts in pairs]
        if len(axes) < 2 or isinstance(self.source, Noisy):
            return self.levels
        return [
            [level if _is_range(axis, level) else f"{column_of(axis)}={level}" for level in levels]
            for axis, levels in zip(axes, self.levels, strict=True)
        ]


def _is_range(axis: Axis, level: str) -> bool:
    return isinstance(axis, Bins) and level in bin_names(axis)


def bin_names(bins: Bins) -> list[str]:
    edges = [spell(edge) for edge in bins.edges]
    inner = [f"{low}<={bins.column}<{high}" for low, high in pairwise(edges)]
    return [f"{bins.column}<{edges[0]}", *inner, f"{bins.column}>={edges[-1]}"]


def as_grouping(by: Any) -> Grouping | FixedGroups:
    if (
        by is None
        or isinstance(by, Bins | Intersections | Thresholds | Noisy | FixedGroups)
        or callable(by)
    ):
        return by
    return _axes(by) if isinstance(by, list | tuple) else _name(by)


def source_of(by: Grouping | FixedGroups) -> Grouping:
    return by.source if isinstance(by, FixedGroups) else by


def axes_of(by: Grouping | FixedGroups) -> tuple[Axis, ...]:
    """The columns that a grouping names; none for a function."""
    source = source_of(by)
    if isinstance(source, Intersections | Thresholds | Noisy):
        return source.columns
    if isinstance(source, str | Bins):
        return (source,)
    return source if isinstance(source, tuple) else ()


def continuous(by: Grouping | FixedGroups) -> bool:
    """Whether the grouping reads its columns as numbers, and not as a few categories or ranges."""
    source = source_of(by)
    return isinstance(source, Thresholds) or (isinstance(source, Noisy) and not source.tables)


def column_of(axis: Axis) -> str:
    return axis.column if isinstance(axis, Bins) else axis


def describe_grouping(by: Grouping | FixedGroups) -> str:
    source = source_of(by)
    columns = [column_of(axis) for axis in axes_of(source)]
    if isinstance(source, Intersections | Thresholds):
        return f"{type(source).__name__.lower()} of {', '.join(columns)}"
    if isinstance(source, Noisy):
        return f"true {', '.join(columns)}" + " (sampled)" * (source.method == "sample")
    return function_name(source) if callable(source) else " x ".join(columns)


def _name(column: Any) -> str:
    if isinstance(column, Noisy):
        raise TypeError(
            "Noisy groups cannot be crossed with other columns. Give them a rule of their own."
        )
    if isinstance(column, bool) or not isinstance(column, str | Integral):
        raise TypeError(
            f"Expected the name of a column to group by, got a {type(column).__name__}. "
            "Rules hold no data: name the column here, and give its values with the other data."
        )
    return str(column)


def _axes(columns: Sequence[Any]) -> tuple[Axis, ...]:
    axes = tuple(column if isinstance(column, Bins) else _name(column) for column in columns)
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"A grouping needs one or more columns, each once, got {list(axes)!r}.")
    return axes


def _rising(argument: str, given: Any) -> tuple[float, ...]:
    if not isinstance(given, Iterable):
        raise TypeError(f"{argument} must be a list of numbers such as [25, 45], got {given!r}.")
    points = tuple(check_number(f"Each of {argument}", point) for point in given)
    if not points or any(low >= high for low, high in pairwise(points)):
        raise ValueError(f"{argument} must be one or more rising numbers, got {list(points)}.")
    return points
