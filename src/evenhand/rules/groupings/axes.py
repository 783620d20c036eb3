"""The columns that a grouping reads as categories: as they are, merged, or cut into ranges."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from evenhand.data.columns import MISSING_WORDS, Text, normalize_text, to_text
from evenhand.data.sensitive import MISSING, Sensitive, check_discrete, with_missing_group
from evenhand.data.singles import lower_edges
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


@dataclass(frozen=True, init=False)
class Merged:
    """A column with some of its values merged, for use wherever a rule takes the name of a column.

    Parameters
    ----------
    column : str
        The sensitive column.
    groups : mapping
        For each new group, the values that it takes the place of. Letter case and extra spaces do not
        count, and all other values stay as they are.

    Examples
    --------
    >>> import evenhand as eh
    >>> race = eh.Merged("race", {"Asian": ["Chinese", "Korean"]})
    >>> rule = eh.Parity("selection_rate", by=race, gap=0.1)
    >>> audit = eh.audit(rule, None, [0, 1, 1], sensitive_features=["Chinese", "Korean", "White"])
    >>> list(audit.to_frame()["group"])
    ['Asian', 'White']
    """

    column: str
    groups: tuple[tuple[str, tuple[str, ...]], ...]

    def __init__(self, column: str, groups: Mapping[Any, Any]) -> None:
        if not isinstance(groups, Mapping) or not groups:
            raise TypeError(
                f"To merge the values of {column!r}, map each new group to a list of them, got {groups!r}."
            )
        pairs, taken = [], dict[str, Any]()
        for name, given in groups.items():
            several = isinstance(given, Iterable) and not isinstance(given, str)
            values = (
                "" if value is None else to_text(value) for value in (given if several else [given])
            )
            pairs.append((to_text(name), tuple(values)))
            for value in pairs[-1][1]:
                if (other := taken.setdefault(_key(value), name)) != name:
                    raise ValueError(
                        f"{value!r} is merged into both {other!r} and {name!r}. Choose one."
                    )
        vars(self).update(column=column_name(column), groups=tuple(pairs))


def _key(value: str) -> str:
    return MISSING if (key := normalize_text(value)) in MISSING_WORDS else key


Axis = str | Bins | Merged


def column_of(axis: Axis) -> str:
    return axis if isinstance(axis, str) else axis.column


def bin_names(bins: Bins) -> list[str]:
    edges = [to_text(edge) for edge in bins.edges]
    inner = [f"{low}<={bins.column}<{high}" for low, high in pairwise(edges)]
    return [f"{bins.column}<{edges[0]}", *inner, f"{bins.column}>={edges[-1]}"]


def is_range(axis: Axis, level: str) -> bool:
    return isinstance(axis, Bins) and level in bin_names(axis)


def column_name(column: Any) -> str:
    if hasattr(column, "locate"):
        raise TypeError(
            f"{type(column).__name__} groups cannot be crossed with other columns here. Give them "
            "a rule of their own."
        )
    if isinstance(column, bool) or not isinstance(column, str | Integral):
        raise TypeError(
            f"Expected the name of a column to group by, got a {type(column).__name__}. "
            "Rules hold no data: name the column here, and give its values with the other data."
        )
    return str(column)


def as_axes(columns: Sequence[Any]) -> tuple[Axis, ...]:
    axes = tuple(
        column if isinstance(column, Bins | Merged) else column_name(column) for column in columns
    )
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
    if isinstance(axis, str):
        return sensitive.categories(axis)
    if isinstance(axis, Merged):
        names = {_key(name): name for name, _ in axis.groups}
        names |= {_key(value): name for name, values in axis.groups for value in values}
        return _renamed(sensitive.categories(axis.column), names)
    values = sensitive.numbers(axis.column)
    ranges = np.searchsorted(lower_edges(axis.edges), values, side="right")
    codes = np.where(np.isnan(values), -1, ranges)
    return with_missing_group(Text(codes, bin_names(axis)))


def _renamed(text: Text, names: Mapping[str, str]) -> Text:
    """Rename the levels whose normalised text is in `names`, and merge levels with equal names."""
    wanted = [names.get(normalize_text(level), level) for level in text.levels]
    position = {name: at for at, name in enumerate(dict.fromkeys(wanted))}
    return Text(text.map([position[name] for name in wanted], -1), list(position))


def check_unknown(unknown: str) -> str:
    if unknown not in ("group", "omit"):
        raise ValueError(f"unknown must be 'group', or 'omit' to leave rows out, got {unknown!r}.")
    return unknown


def unknown_in(levels: Levels, codes: Array) -> Array:
    """Which entries of a matrix of codes stand for a missing value."""
    return codes == [
        values.index(MISSING) if MISSING in values else len(values) for values in levels
    ]


def coded(
    axes: Sequence[Axis], known: Levels | None, sensitive: Sensitive, omit: bool = False
) -> tuple[Levels, Array]:
    """Each column's values, the known ones first, and each row's position in them.

    `omit` says that missing values will be left out, and the word "unknown" with them.
    """
    levels, codes = [], np.empty((len(sensitive), len(axes)), np.int32, order="F")
    for position, axis in enumerate(axes):
        text = categories_of(axis, sensitive)
        if omit:
            text = _renamed(text, {"unknown": MISSING})
        else:
            sensitive.note_missing(column_of(axis), text)
        if known is None and not isinstance(axis, Bins):
            check_discrete(column_of(axis), text, sensitive.row_counts)
        values = {normalize_text(level): level for level in (known[position] if known else ())}
        new = [level for level in text.levels if normalize_text(level) not in values]
        if known and new and not (omit and new == [MISSING]):
            found = f"Column {column_of(axis)!r} holds {listing(new)}"
            warn(f"{found}, not seen when the rule's groups were fixed.")
        values.update((normalize_text(level), level) for level in new)
        code = {key: index for index, key in enumerate(values)}
        codes[:, position] = text.map([code[normalize_text(level)] for level in text.levels], -1)
        levels.append(tuple(values.values()))
    return tuple(levels), codes


def level_holding(axis: Axis, value: str) -> str:
    """A range of `Bins` can be named by any number in it."""
    if isinstance(axis, Bins) and value.lstrip("-").replace(".", "", 1).isdecimal():
        return bin_names(axis)[np.searchsorted(axis.edges, float(value), side="right")]
    return value


def known_codes(
    axes: tuple[Axis, ...], known: Levels, sensitive: Sensitive, omit: bool = False
) -> Array:
    """Each row's position in the known values of each column. New values are refused."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        levels, codes = coded(axes, known, sensitive, omit)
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
        lowest = {"min_size": 1, "min_share": 0}
        limits = [name for name, least in lowest.items() if getattr(source, name, 0) > least]
        remedy = f"Lower {' or '.join(limits)}" if limits else "Check the columns' values"
        raise ValueError(
            f"No group of {source!r} has enough rows in the metric's denominator. {remedy}, or give "
            "more rows. In a fit, only the validation rows count."
        )
