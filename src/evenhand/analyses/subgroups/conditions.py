"""The conditions that a scan tries on each raw column. They depend on that column alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.data.arrow import decoded, is_moment, is_number_type, matches
from evenhand.data.columns import Column, Numbers, Text, to_arrow, to_text
from evenhand.data.dates import ISO_DATE
from evenhand.data.likeness import is_id
from evenhand.data.sensitive import MISSING, Sensitive
from evenhand.data.singles import lower_edges
from evenhand.data.tables import DataTable
from evenhand.rules.groupings.subgroups import value_key, values_of
from evenhand.utils.checks import Array, listing

BINS, FINE_BINS = 8, 64
"""The search cuts a number into about `BINS` bins. It then moves a finding's ends on the finer grid."""
MAX_VALUES = 100
"""Of a column's categories, so many of the commonest are tried."""
NEARLY_ALL, BROAD, TWO_ENDS, TWO_FINE_ENDS = 0.8, 0.1, 0.5, 0.05
"""A condition that nearly all rows meet makes near copies of simpler groups, and so weighs little. A
range with two ends weighs less than one with a single end, the more so on the finer grid."""
EPOCH = np.datetime64("1970-01-01")


@dataclass(frozen=True, eq=False)
class Values:
    """A column of categories. A row's code is its position in `conditions`, or their number."""

    name: str
    conditions: list[Any]
    codes: Array

    def __len__(self) -> int:
        return len(self.conditions)

    @property
    def bins(self) -> int:
        return len(self) + 1

    @property
    def finer(self) -> "Values":
        return self

    @cached_property
    def weights(self) -> Array:
        """Each condition's factor in a group's part of the risk."""
        return _by_breadth(self)

    def condition(self, at: int) -> Any:
        return self.conditions[at]

    def totals(self, by_bin: Array) -> Array:
        """From bins x anything to anything x conditions."""
        return by_bin[:-1].T


@dataclass(frozen=True, eq=False)
class Ranges:
    """A column of numbers or dates. Its conditions are all runs of bins, and any missing values.

    `fine_edges` is empty if this is the finer grid itself. `gaps` has the spellings of any missing values.
    """

    name: str
    values: Array
    edges: list[float]
    fine_edges: list[float]
    dated: bool
    gaps: list[str]

    def __len__(self) -> int:
        return self.bins * (self.bins - 1) // 2 - 1 + bool(self.gaps)

    @property
    def bins(self) -> int:
        """The last bin has the missing values."""
        return len(self.edges) + 2

    @cached_property
    def finer(self) -> "Ranges":
        edges = sorted({*self.edges, *self.fine_edges})
        return Ranges(self.name, self.values, edges, [], self.dated, self.gaps)

    @cached_property
    def codes(self) -> Array:
        found = np.searchsorted(lower_edges(self.edges), self.values, side="right")
        return np.where(np.isnan(self.values), self.bins - 1, found).astype(np.uint8)

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        """Each condition's first bin, and the bin after its last."""
        last = self.bins - 1
        runs = [run for run in combinations(range(self.bins), 2) if run != (0, last)]
        return runs + [(last, last + 1)] * bool(self.gaps)

    @cached_property
    def _members(self) -> Array:
        (first, after), bins = np.transpose(self._runs), np.arange(self.bins)[:, None]
        return ((bins >= first) & (bins < after)).astype(np.float32)

    @cached_property
    def weights(self) -> Array:
        """Each condition's factor in a group's part of the risk."""
        closed = [first > 0 and after < self.bins - 1 for first, after in self._runs]
        two_ends = TWO_ENDS if self.fine_edges else TWO_FINE_ENDS
        return _by_breadth(self) * np.where(closed, two_ends, 1).astype(np.float32)

    def condition(self, at: int) -> Any:
        first, after = self._runs[at]
        if after == self.bins:
            return self.gaps if len(self.gaps) > 1 else self.gaps[0]
        ends = {"at_least": first - 1, "below": after - 1}
        inner = {key: self.edges[k] for key, k in ends.items() if 0 <= k < len(self.edges)}
        return {key: self._written(edge) for key, edge in inner.items()}

    def _written(self, edge: float) -> Any:
        if self.dated:
            return str(EPOCH + int(edge))
        return int(edge) if edge.is_integer() and abs(edge) < 2**53 else edge

    def totals(self, by_bin: Array) -> Array:
        """From bins x anything to anything x conditions."""
        return by_bin.T @ self._members


Searched = Values | Ranges


def _by_breadth(column: Searched) -> Array:
    rows = column.totals(np.bincount(column.codes, minlength=column.bins)[:, None])[0]
    return np.where(rows > NEARLY_ALL * len(column.codes), BROAD, 1).astype(np.float32)


def name_of(conditions: dict[str, Any]) -> str:
    """A group's name in the style of other groupings, such as "sex=f, 35<=age<45"."""
    parts = []
    for column, condition in conditions.items():
        if not isinstance(condition, dict):
            values = values_of(condition)
            parts.append(f"{column}={' or '.join(map(to_text, values))}")
        elif "below" not in condition:
            parts.append(f"{column}>={condition['at_least']}")
        else:
            start = f"{condition['at_least']}<=" if "at_least" in condition else ""
            parts.append(f"{start}{column}<{condition['below']}")
    return ", ".join(parts)


def read_columns(
    table: DataTable, sensitive: Sensitive, person: Array | None, min_size: int
) -> tuple[list[Searched], list[str]]:
    """The columns that can form groups, and notes on the others."""
    found: list[Searched] = []
    passed: dict[str, list[str]] = {}
    if not table.readable():
        raise ValueError("features has no column of numbers, dates or text. Give the raw table.")
    for name in table.headings():
        column, reason = _read(name, table, sensitive, person, min_size)
        if column is not None:
            found.append(column)
        if reason:
            passed.setdefault(reason, []).append(name)
    notes = [f"{reason}: {listing(names, 20)}." for reason, names in passed.items()]
    if not found:
        raise ValueError(" ".join(["No column of features can form a group.", *notes]))
    return found, notes


def _read(
    name: str, table: DataTable, sensitive: Sensitive, person: Array | None, min_size: int
) -> tuple[Searched | None, str]:
    """A column if it can be searched, and the start of any note on it."""
    if not table.can_read(name):
        return None, "Passed over, holding neither numbers, dates nor text"
    column, kind = table.lenient(name), decoded(to_arrow(table.cells(name))).type
    dated = is_moment(kind)
    if isinstance(column, Numbers) and isinstance(text := table.column(name), Text):
        levels = pa.array([level.lower() for level in text.levels], pa.string())
        dated = bool(matches(levels, ISO_DATE).any())
        column = text if matches(levels, r"^0\d+$").any() else column  # codes such as 007
    if not dated and is_id(name, column, person):
        return None, "Passed over as ids or free text"
    if isinstance(column, Numbers):
        ordered = np.sort(column.values[np.isfinite(column.values)])
        if np.count_nonzero(np.diff(ordered)) > 1 and (edges := _edges(ordered, BINS, dated)):
            fine, gaps = _edges(ordered, FINE_BINS, dated), _gaps(table.column(name), column)
            return Ranges(name, column.values, edges, fine, dated, gaps), ""
    text = sensitive.categories(name)
    counts = text.counts()
    large = np.flatnonzero((counts >= min_size) & (counts < len(table)))
    if not large.size:
        return None, f"Passed over, having no value that sets {min_size:,} or more rows apart"
    kept = np.sort(large[np.argsort(-counts[large], kind="stable")[:MAX_VALUES]])
    position = np.full(len(counts), len(kept), np.uint8)
    position[kept] = np.arange(len(kept))
    values = Values(name, [_typed(text.levels[at], kind) for at in kept], position[text.codes])
    return values, f"Only the {MAX_VALUES} commonest values were tried" * (len(kept) < len(large))


def _gaps(cells: Column, numbers: Numbers) -> list[str]:
    """The conditions that the rows without a number meet, since such a cell may hold a word."""
    lacking = np.isnan(numbers.values)
    if not isinstance(cells, Text):
        return [MISSING] * bool(lacking.any())
    codes = np.unique(cells.codes[lacking])
    return sorted({MISSING if at < 0 else value_key(cells.levels[at]) for at in codes})


def _typed(level: str, kind: pa.DataType) -> Any:
    """A category's text as a value of the column's own type."""
    if level != MISSING and pa.types.is_boolean(kind):
        return value_key(level) == "1"
    if level != MISSING and is_number_type(kind):
        return int(level) if level.lstrip("-").isdecimal() else float(level)
    return level


def _edges(ordered: Array, bins: int, dated: bool) -> list[float]:
    """Round numbers that cut sorted values into about so many bins of like size, none of them empty."""
    distinct = np.unique(ordered)
    windows = pairwise(distinct) if len(distinct) <= bins else _windows(ordered, distinct, bins)
    edges = [edge for low, high in windows if (edge := _roundest(low, high, dated)) is not None]
    below = np.searchsorted(ordered, lower_edges(edges))
    counts, first = np.unique(below, return_index=True)
    return [edges[at] for at in first[(counts > 0) & (counts < len(ordered))]]


def _windows(ordered: Array, distinct: Array, bins: int) -> Iterator[tuple[float, float]]:
    """The values around each quantile. A value that fills that window gets an edge on each side."""
    for at in range(1, bins):
        low, high = (ordered[int((at + step) / bins * len(ordered))] for step in (-0.45, 0.45))
        if low < high:
            yield low, high
        else:
            tie = int(np.searchsorted(distinct, low))
            yield from pairwise(distinct[max(tie - 1, 0) : tie + 2])


def _roundest(low: float, high: float, dated: bool) -> float | None:
    """The roundest number above `low` and up to `high`. Dates are days, and round at years or months."""
    if dated:
        for unit in ("Y", "3M", "M", "D"):
            start = (EPOCH + int(np.floor(high))).astype(f"datetime64[{unit}]")
            if (day := float(start.astype("datetime64[D]").astype(int))) > low:
                return day
        return None
    middle, top = low / 2 + high / 2, int(np.floor(np.log10(max(abs(low), abs(high))))) + 1
    for power in range(top, max(top - 16, -300), -1):
        for step in (10.0**power, 10.0**power / 2):
            for count in (round(middle / step), round(middle / step) + 1):
                if low < (edge := float(f"{count * step:.15g}")) <= high:
                    return edge + 0.0
    return None
