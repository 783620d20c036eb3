"""The columns that a grouping reads as categories: as they are, or cut into ranges."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from evenhand.inputs.columns import Text, normalize_text, to_text
from evenhand.inputs.sensitive import Sensitive, check_discrete
from evenhand.utils.checks import Array, check_number, listing
from evenhand.utils.warnings import DataWarning, warn

Levels = tuple[tuple[Any, ...], ...]
"""For each column, its values or its cut points."""


@dataclass(frozen=True, init=False)
class Bins:
    """Ranges of a numeric column, for use wherever a rule takes the name of a column.

    Each range includes its lower edge. The first and the last range are open-ended.

    Parameters
    ----------
    column : str
        The numeric sensitive column.
    edges : iterable of float
        The rising edges between the ranges.

    Examples
    --------
    >>> import evenhand as eh
    >>> rule = eh.Parity("selection_rate", by=eh.Bins("age", [25, 45]), gap=0.1)
    >>> audit = eh.audit(rule, [0, 1, 0], [0, 1, 1], sensitive_features=[20, 25, 60])
    >>> list(audit.to_frame()["group"])
    ['age<25', '25<=age<45', 'age>=45']
    """

    column: str
    edges: tuple[float, ...]

    def __init__(self, column: str, edges: Iterable[float]) -> None:
        vars(self).update(column=column_name(column), edges=rising_numbers("edges", edges))


Axis = str | Bins


def column_of(axis: Axis) -> str:
    return axis.column if isinstance(axis, Bins) else axis


def bin_names(bins: Bins) -> list[str]:
    edges = [to_text(edge) for edge in bins.edges]
    inner = [f"{low}<={bins.column}<{high}" for low, high in pairwise(edges)]
    return [f"{bins.column}<{edges[0]}", *inner, f"{bins.column}>={edges[-1]}"]


def is_range(axis: Axis, level: str) -> bool:
    return isinstance(axis, Bins) and level in bin_names(axis)


def column_name(column: Any) -> str:
    if hasattr(column, "locate"):
        raise TypeError(
            f"{type(column).__name__} groups cannot be crossed with other columns. Give them a rule "
            "of their own."
        )
    if isinstance(column, bool) or not isinstance(column, str | Integral):
        raise TypeError(
            f"Expected the name of a column to group by, got a {type(column).__name__}. "
            "Rules hold no data: name the column here, and give its values with the other data."
        )
    return str(column)


def as_axes(columns: Sequence[Any]) -> tuple[Axis, ...]:
    axes = tuple(column if isinstance(column, Bins) else column_name(column) for column in columns)
    if not axes or len(set(axes)) < len(axes):
        raise ValueError(f"A grouping needs one or more columns, each once, got {list(axes)!r}.")
    return axes


def rising_numbers(argument: str, given: Any) -> tuple[float, ...]:
    if not isinstance(given, Iterable):
        raise TypeError(f"{argument} must be a list of numbers such as [25, 45], got {given!r}.")
    points = tuple(check_number(f"Each of {argument}", point) for point in given)
    if not points or any(low >= high for low, high in pairwise(points)):
        raise ValueError(f"{argument} must be one or more rising numbers, got {list(points)}.")
    return points


def categories_of(axis: Axis, sensitive: Sensitive) -> Text:
    """Each row's value or range in this column, with the missing values as a group of their own."""
    if not isinstance(axis, Bins):
        return sensitive.categories(axis)
    values = sensitive.numbers(axis.column)
    codes = np.where(np.isnan(values), -1, np.searchsorted(axis.edges, values, side="right"))
    return sensitive.with_missing_group(axis.column, Text(codes, bin_names(axis)))


def coded(axes: Sequence[Axis], known: Levels | None, sensitive: Sensitive) -> tuple[Levels, Array]:
    """Each column's values, the known ones first, and each row's position in them."""
    levels, codes = [], np.empty((len(sensitive), len(axes)), np.int32, order="F")
    for position, axis in enumerate(axes):
        text = categories_of(axis, sensitive)
        if known is None and not isinstance(axis, Bins):
            check_discrete(axis, text, sensitive.row_counts)
        values = {normalize_text(level): level for level in (known[position] if known else ())}
        new = [level for level in text.levels if normalize_text(level) not in values]
        if known and new:
            found = f"Column {column_of(axis)!r} holds {listing(new)}"
            warn(f"{found}, not seen when the rule's groups were fixed.")
        values.update((normalize_text(level), level) for level in new)
        code = {key: index for index, key in enumerate(values)}
        codes[:, position] = text.map([code[normalize_text(level)] for level in text.levels], -1)
        levels.append(tuple(values.values()))
    return tuple(levels), codes


def level_holding(axis: str | Bins, value: str) -> str:
    """A range of `Bins` can be named by any number in it."""
    if isinstance(axis, Bins) and value.lstrip("-").replace(".", "", 1).isdecimal():
        return bin_names(axis)[np.searchsorted(axis.edges, float(value), side="right")]
    return value


def known_codes(axes: tuple[Axis, ...], known: Levels, sensitive: Sensitive) -> Array:
    """Each row's position in the known values of each column. New values are refused."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        levels, codes = coded(axes, known, sensitive)
    for axis, found, before in zip(axes, levels, known, strict=True):
        if len(found) > len(before):
            raise ValueError(
                f"Column {column_of(axis)!r} holds {listing(found[len(before) :])}, not seen in training, "
                "so no cutoff is set for those rows. Map them to a known group, or train again."
            )
    return codes


def minimum_size(source: Any, counted: Array) -> float:
    """The size that a group needs under the `min_size` and `min_share` of a grouping."""
    return max(source.min_size, source.min_share * int(counted.sum()) - 1e-9)


def check_any(source: Any, groups: int) -> None:
    if not groups:
        raise ValueError(
            f"No group of {source!r} has enough validation rows in the metric's denominator. Lower "
            "min_size or min_share, or validate on more rows."
        )
