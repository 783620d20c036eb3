"""Named conjunctions of conditions on raw columns, which may overlap."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from evenhand.data.columns import MISSING_WORDS, Numbers, Text, normalize_text, to_text
from evenhand.data.parsing import coerced
from evenhand.data.sensitive import MISSING, Sensitive
from evenhand.data.singles import lower_edges
from evenhand.rules.groupings.axes import Axis, Bins, Levels, Merged, check_any, column_name
from evenhand.rules.groupings.base import FixedGroups, Grouping, Located, Reference
from evenhand.rules.rates.layouts import Groups, Matrix, joint_codes
from evenhand.rules.rates.metrics import Metric
from evenhand.utils.checks import Array, check_count, nearest
from evenhand.utils.warnings import warn

ENDS = {"at_least": -np.inf, "below": np.inf}
"""The keys of a range, each with the end that a range has without it."""


@dataclass(frozen=True, init=False)
class Subgroups(Grouping):
    """Named groups, each of the rows that meet all of its conditions.

    The groups may overlap, as tags do. A row that is in none counts only towards the overall rate.

    Parameters
    ----------
    groups : mapping
        For each group's name, its conditions by column. A condition is a value, a list of values, or
        a range: a mapping with `at_least`, `below` or both, which are numbers or dates. The value
        None, or "(missing)", stands for a missing value, which is in no range. Letter case and extra
        spaces do not count, and True and False are the same as 1 and 0.
    min_size : int, default=1
        The fewest validation rows that a group needs in the metric's denominator. By default no group
        is left out: one without such rows is undefined, and keeps the rule from being confirmed.

    Attributes
    ----------
    groups : dict
        The conditions, with dates as ISO text and None as "(missing)".

    Examples
    --------
    >>> import evenhand as eh
    >>> older_women = {"sex": "f", "age": {"at_least": 60}}
    >>> by = eh.Subgroups({"older women": older_women, "veterans": {"veteran": 1}})
    >>> people = {"sex": list("ffmm"), "age": [70, 30, 65, 40], "veteran": [1, 0, 1, 0]}
    >>> rule = eh.Parity("selection_rate", by, gap=0.1, against="overall")
    >>> list(eh.audit(rule, None, [0, 1, 1, 1], sensitive_features=people).to_frame()["value"])
    [0.0, 0.5]
    """

    groups: dict[str, dict[str, Any]]
    min_size: int

    def __init__(self, groups: Mapping[str, Mapping[str, Any]], *, min_size: int = 1) -> None:
        if not isinstance(groups, Mapping):
            raise TypeError(
                "Subgroups takes a mapping from each group's name to its conditions, such as "
                f"{{'veterans': {{'veteran': 1}}}}, got {groups!r}."
            )
        checked = {str(name): _conditions(name, given) for name, given in groups.items()}
        if len(checked) < len(groups):
            raise ValueError(f"Group names must differ as text, got {list(groups)!r}.")
        vars(self).update(groups=checked, min_size=check_count("min_size", min_size))

    def __hash__(self) -> int:
        return hash(frozenset(self.groups))

    def __len__(self) -> int:
        return len(self.groups)

    @cached_property
    def columns(self) -> tuple[Axis, ...]:  # type: ignore[override]
        """A column under ranges is read as `Bins` at their ends, and a column under values as it is."""
        edges: dict[str, set[float]] = {}
        pairs = [pair for conditions in self.groups.values() for pair in conditions.items()]
        for column, condition in pairs:
            if isinstance(condition, dict):
                edges.setdefault(column, set()).update(map(position_of, condition.values()))
        axes = (
            Bins(column, sorted(edges[column]))
            if isinstance(condition, dict) or (condition == MISSING and column in edges)
            else column
            for column, condition in pairs
        )
        return tuple(dict.fromkeys(axes))

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys(super().column_names))

    def merging(self, merged: Mapping[str, Merged]) -> "Subgroups":
        """With each name of a merged group, by column, standing for the values in that group too."""
        groups = {name: dict(conditions) for name, conditions in self.groups.items()}
        for conditions in groups.values():
            for column in conditions.keys() & merged.keys():
                own = values_of(conditions[column])
                keys = set(map(value_key, own))
                parts = (
                    values for name, values in merged[column].groups if value_key(name) in keys
                )
                if more := [value for values in parts for value in values]:
                    conditions[column] = [*own, *more]
        return Subgroups(groups, min_size=self.min_size)

    def describe(self) -> str:
        names = self.column_names
        more = f" and {len(names) - 3} more columns" if len(names) > 5 else ""
        return f"subgroups of {', '.join(names[:3] if more else names)}{more}"

    def terms(self, levels: Levels) -> Sequence[Sequence[str]]:
        return levels

    def locate(self, known: FixedGroups | None, sensitive: Sensitive, counts: Array) -> Located:
        names = known.levels[0] if known else tuple(self.groups)
        members = self._members(names, sensitive)
        if known is None:
            large = np.array([counts[rows].sum() >= self.min_size for rows in members.T])
            for name in np.array(names, object)[~members.any(axis=0)]:
                warn(f"No row is in the subgroup {name!r}.{self._unseen(name, sensitive)}")
            self._note_idle_ranges(sensitive)
            check_any(self, int(large.sum()))
            large |= self.min_size == 1  # a named group without rows is undefined, and not dropped
            kept = tuple(name for name, keep in zip(names, large, strict=True) if keep)
            known = replace(FixedGroups.named(self, kept), undersized=int((~large).sum()))
            members = members[:, large]
        cell, cells = joint_codes(members.view(np.int8))
        layout = Matrix(sparse.csr_array(cells.T, dtype=float))
        return known, Groups(layout, cell, len(known))

    def cell_codes(self, fixed: FixedGroups, sensitive: Sensitive) -> Array:
        return self._members(fixed.levels[0], sensitive).astype(np.int32)

    def _members(self, names: Sequence[str], sensitive: Sensitive) -> Array:
        """Rows x groups: whether the row meets all conditions of the group with that name."""
        return np.array([meets_all(self.groups[name], sensitive) for name in names]).T

    def _unseen(self, name: str, sensitive: Sensitive) -> str:
        """A sentence on a value of an empty group that no row has, since it may be misspelt."""
        for column, condition in self.groups[name].items():
            if not isinstance(condition, dict) and not meets(column, condition, sensitive).any():
                hint = nearest(
                    to_text(values_of(condition)[0]), sensitive.categories(column).levels
                )
                return f" Column {column!r} does not hold {condition!r}. {hint}"
        return ""

    def _note_idle_ranges(self, sensitive: Sensitive) -> None:
        """Dates are read as days since 1970, so a year set against them holds all rows or none."""
        for name, conditions in self.groups.items():
            for column, condition in conditions.items():
                if isinstance(condition, dict) and meets(column, condition, sensitive).all():
                    warn(
                        f"In the subgroup {name!r}, every row's {column!r} is in the range {condition!r}. "
                        "Check that its ends are dates for a column of dates, and otherwise numbers."
                    )

    def check_reference(self, reference: Reference) -> None:
        raise ValueError("Subgroups have no reference group. Use against='overall' or 'each'.")

    def check_metric(self, metric: Metric) -> None:
        if not self.groups:
            raise ValueError(
                "These Subgroups are empty, as those of a scan without findings are, so they make no "
                "rule. Check them first, as in `if found.grouping:`."
            )

    def values_left_out(self, fixed: FixedGroups) -> list[str]:
        return [name for name in self.groups if name not in fixed.levels[0]]


def meets_all(conditions: Mapping[str, Any], sensitive: Sensitive) -> Array:
    inside = np.ones(len(sensitive), bool)
    for column, condition in conditions.items():
        inside &= meets(column, condition, sensitive)
    return inside


def meets(column: str, condition: Any, sensitive: Sensitive) -> Array:
    """For each row, whether its value in the column meets a condition of `Subgroups.groups`."""
    if isinstance(condition, dict):
        values = sensitive.numbers(column)
        inside = np.ones(len(values), bool)
        for key, end in condition.items():
            edge = lower_edges([position_of(end)])[0]
            inside &= values >= edge if key == "at_least" else values < edge
        return inside
    if condition == MISSING and isinstance(cells := sensitive.column(column), Numbers):
        return np.isnan(cells.values)
    wanted, text = set(map(value_key, values_of(condition))), sensitive.categories(column)
    return text.map([value_key(level) in wanted for level in text.levels], False)


def value_key(value: Any) -> str:
    """The same text for all spellings of a value: True and 1, or a date with and without midnight."""
    key = re.sub(r"(?<=^\d{4}-\d\d-\d\d)[t ]00:00:00$", "", normalize_text(to_text(value)))
    return MISSING if key in MISSING_WORDS else {"true": "1", "false": "0"}.get(key, key)


def values_of(condition: Any) -> list[Any]:
    """The values that a condition other than a range names."""
    return condition if isinstance(condition, list) else [condition]


def position_of(end: Any) -> float:
    """The end of a range as a number, or NaN if it is none. Dates are days since 1970."""
    return float(coerced(Text(np.zeros(1, int), [end]))[0] if isinstance(end, str) else end)


def _conditions(name: Any, given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not given:
        raise TypeError(
            f"The subgroup {name!r} needs conditions by column, such as {{'sex': 'female'}}, got "
            f"{given!r}."
        )
    try:
        return {column_name(column): _condition(one) for column, one in given.items()}
    except ValueError as error:
        raise ValueError(f"In the subgroup {name!r}: {error}") from None


def _condition(given: Any) -> Any:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    if not several:
        return _value(given)
    if not (parts := list(given)):
        raise ValueError("A condition is empty. Give a value, a list of values, or a range.")
    if not isinstance(given, Mapping):
        values = list(map(_value, parts))
        return sorted(values, key=to_text) if isinstance(given, set | frozenset) else values
    ends = {}
    for key in parts:
        if key not in ENDS:
            raise ValueError(f"A range takes at_least, below or both, got {key!r}.")
        ends[key] = _value(given[key])
        if not np.isfinite(position_of(ends[key])):
            raise ValueError(f"{key} must be a number or a date as 2024-01-31, got {given[key]!r}.")
    low, high = (position_of(ends.get(key, default)) for key, default in ENDS.items())
    if low >= high:
        raise ValueError(f"at_least must be less than below, got {ends!r}.")
    return ends


def _value(given: Any) -> Any:
    """A value as plain data, which archives and rule files can hold."""
    if isinstance(given, np.datetime64):
        given = given.astype("datetime64[s]")
    given = given.item() if isinstance(given, np.generic) else given
    if given is None or (isinstance(given, Real | date) and given != given):
        return MISSING
    if isinstance(given, date):
        return given.isoformat()
    if not isinstance(given, str | int | float):
        raise ValueError(f"A value must be a text, a number, a boolean or a date, got {given!r}.")
    return given
