"""The columns that rules group by."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from evenhand.data.columns import MISSING_WORDS, Column, Numbers, Text, normalize_text, stack
from evenhand.data.parsing import as_numbers
from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

MISSING = "(missing)"
"""The group of the rows that have no value."""

UNKNOWN = "(unknown)"
"""The name of the rows that are left out because their group is not known."""

MANY_VALUES = 20
"""More groups than a protected attribute usually has, so that the column may be a quantity or an id."""


class Sensitive:
    """The sensitive tables of one or more datasets, end to end.

    `wanted` holds the names that the rules use. If there is just one, a lone unnamed column is taken
    for it. For aggregated rows, `row_counts` says how many original rows each stands for, and `samples`
    holds original values of the columns whose quantiles are needed.
    """

    def __init__(
        self,
        parts: Sequence[DataTable],
        wanted: Sequence[str],
        row_counts: Array | None = None,
        samples: Mapping[str, Array] | None = None,
    ) -> None:
        self._parts, self.row_counts, self.samples = parts, row_counts, samples or {}
        self._only = wanted[0] if len(set(wanted)) == 1 else None
        self._categories: dict[str, Text] = {}
        self._noted: set[str] = set()

    @classmethod
    def of(cls, data: Any, wanted: Sequence[str]) -> "Sensitive | None":
        return None if data is None else cls([DataTable(data, "sensitive_features")], wanted)

    def __len__(self) -> int:
        return sum(len(part) for part in self._parts)

    def share(self, rows: Array) -> str:
        """How many rows a mask marks, in words."""
        row_counts = np.ones(len(rows)) if self.row_counts is None else self.row_counts
        return f"{row_counts[rows].sum():,.0f} of {row_counts.sum():,.0f} rows"

    def _key(self, part: DataTable, name: str) -> str:
        lone = part.names is None and name == self._only and part.headings() == ["0"]
        return "0" if lone else name

    def numbers(self, name: str) -> Array:
        return np.concatenate([part.numbers(self._key(part, name)) for part in self._parts])

    def column(self, name: str) -> Column:
        return stack([part.exact(self._key(part, name)) for part in self._parts])

    def categories(self, name: str) -> Text:
        """The column as groups: spellings joined, and rows without a value in a group of theirs."""
        if name not in self._categories:
            column = self.column(name)
            if isinstance(column, Text) and not column.declared and _reads_as_numbers(column):
                column = Numbers(as_numbers(name, column))
            text, joined = column.as_text().merged(self.row_counts)
            for spellings in joined:
                warn(f"In column {name!r}, {listing(spellings)} are taken as one group.")
            self._categories[name] = with_missing_group(text)
        return self._categories[name]

    def note_missing(self, name: str, text: Text) -> None:
        """Warn, once for a column, that its rows without a value are a group."""
        if MISSING in text.levels and name not in self._noted:
            self._noted.add(name)
            warn(
                f"Column {name!r} has no value in {self.share(text.codes == text.levels.index(MISSING))}. "
                f"They form the group {MISSING!r}, which the rules treat like any other. To leave them "
                'out, give unknown="omit" to Categories, or put it at the top of a rule file.'
            )

    def members(self, function: Callable[[Any], Any]) -> dict[str, Array]:
        """Call a grouping function on each table, and return the row positions of each group."""
        found: dict[str, list[Array]] = {}
        start = 0
        for part in self._parts:
            groups = function(part.native())
            if not isinstance(groups, Mapping) or not groups:
                raise TypeError(
                    "A grouping function must return {name: boolean mask or row positions} with "
                    f"at least one group, got {type(groups).__name__}."
                )
            if len({str(name) for name in groups}) < len(groups):
                raise ValueError(f"Group names must differ as text, got {listing(list(groups))}.")
            for name, rows in groups.items():
                found.setdefault(str(name), []).append(start + _positions(name, rows, len(part)))
            start += len(part)
        return {name: np.concatenate(rows) for name, rows in found.items()}


def with_missing_group(text: Text) -> Text:
    """Put the rows without a value in a group of their own."""
    if not (missing := text.codes < 0).any():
        return text
    levels = text.levels if MISSING in text.levels else [*text.levels, MISSING]
    return Text(np.where(missing, levels.index(MISSING), text.codes), levels)


def _plain_numbers(levels: list[str]) -> bool:
    """Whether every level is a plain number or missing. Codes such as 007 are not."""
    plain = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?(e-\d+)?")
    return all(plain.fullmatch(cell) or normalize_text(cell) in MISSING_WORDS for cell in levels)


def _reads_as_numbers(column: Text) -> bool:
    """Whether 1 and 1.0 are one group. If 1.1 and 1.10 are both there, the levels are codes."""
    if not _plain_numbers(column.levels):
        return False
    numbers = (float(cell) for cell in column.levels if normalize_text(cell) not in MISSING_WORDS)
    fractions = [number for number in numbers if number % 1]
    return len(set(fractions)) == len(fractions)


def check_discrete(name: str, text: Text, row_counts: Array | None) -> None:
    """Refuse to group by a column that is continuous or an id, and warn of many tiny numeric groups."""
    distinct, counts = len(text.levels), text.counts(row_counts)
    numeric = _plain_numbers([level for level in text.levels if level != MISSING])
    fractions = numeric and any("." in level for level in text.levels)
    mostly_unique = distinct > counts.sum() / 2
    advice = "To compare ranges of numbers, group by Bins: give the column with its edges."
    if distinct > MANY_VALUES and (fractions or mostly_unique):
        raise ValueError(
            f"Column {name!r} has {distinct:,} distinct values in {counts.sum():,.0f} rows: it is "
            f"continuous or an id, not a set of groups. {advice}"
        )
    if numeric and distinct > MANY_VALUES and counts.min() < MANY_VALUES:
        warn(
            f"Each of the {distinct:,} numbers in column {name!r} is a group of its own, some of "
            f"very few rows. {advice}"
        )


def _positions(name: object, rows: Any, length: int) -> Array:
    """The row positions of one group of a grouping function, from its mask or its own positions."""
    given = np.asarray(list(rows) if isinstance(rows, set | frozenset) else rows)
    if given.dtype == bool and given.shape == (length,):
        return np.flatnonzero(given)
    if given.ndim == 1 and (not given.size or given.dtype.kind in "iu"):
        positions = np.unique(given).astype(np.intp)
        zeros_and_ones = length > 2 and given.size == length and set(positions[-2:]) <= {0, 1}
        if not zeros_and_ones and ((positions >= 0) & (positions < length)).all():
            return positions
    raise ValueError(
        f"The grouping function's group {name!r} must be a boolean mask of {length:,} rows, none "
        f"missing, or row positions from 0 to {length - 1:,} (not index labels, nor 0/1 flags)."
    )


def required(sensitive: Sensitive | None) -> Sensitive:
    """The sensitive columns, which must have been given."""
    if sensitive is None:
        raise ValueError(
            "The rules group by sensitive columns, but sensitive_features is None. Pass the table "
            "that holds them; they are never looked up in X."
        )
    return sensitive
