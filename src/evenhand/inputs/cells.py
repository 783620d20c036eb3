"""Numbers and dates that arrive as text."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.inputs.checks import Array
from evenhand.inputs.columns import GAPS, Column, Numbers, Text

NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
ISO_DATE = r"^\d{4}-\d\d-\d\d([t ]\d\d:\d\d(:\d\d(\.\d+)?)?(z|[+-]\d\d:?\d\d)?)?$"
NUMBER_GAPS = GAPS | {"none", "nil", "missing", "unknown", ".", "–", "—"}
"""In a column of numbers, these too plainly mean that there is no value."""

MOSTLY = 0.75
"""The share of cells that must be numbers for the others to count as strays."""


class StrayCellError(ValueError):
    """A cell that is no number, in a column of numbers. `row` counts from 0."""

    def __init__(self, column: str, row: int, cell: str) -> None:
        super().__init__(column, row, cell)
        self.column, self.row, self.cell = column, row, cell

    def __str__(self) -> str:
        return (
            f"Column {self.column!r} should hold numbers, but row {self.row} (counting from 0) "
            f"holds {self.cell!r}. Correct or empty that cell or, if these are categories, give "
            "the column a categorical type."
        )


def matches(cells: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))


def interpret(name: str, column: Column) -> Column:
    """Numbers if the cells mostly are numbers or dates, otherwise the text as it came."""
    if isinstance(column, Numbers) or column.declared:
        return column
    values, stray = _parse(column)
    counts = column.counts()
    good, bad = counts[~np.isnan(values)].sum(), counts[stray].sum()
    if bad > (1 - MOSTLY) * (good + bad):
        return column
    return _numbers(name, column, values, stray)


def as_numbers(name: str, column: Column) -> Array:
    """The values of a column that has to hold numbers."""
    if isinstance(column, Text):
        column = _numbers(name, column, *_parse(column))
    return column.values


def _numbers(name: str, column: Text, values: Array, stray: Array) -> Numbers:
    rows = np.flatnonzero(column.map(stray, False))
    if rows.size:
        raise StrayCellError(name, int(rows[0]), column.levels[column.codes[rows[0]]])
    return Numbers(column.map(values, np.nan))


def _parse(column: Text) -> tuple[Array, Array]:
    """Per level, its number (NaN if it has none) and whether it is neither a number nor a gap."""
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(pa.array(column.levels, pa.string())))
    values = np.full(len(cells), np.nan)
    plain = matches(cells, NUMBER)
    values[plain] = cells.filter(plain).cast(pa.float64()).to_numpy()
    values[matches(cells, "^true$")] = 1.0
    values[matches(cells, "^false$")] = 0.0
    dated = matches(cells, ISO_DATE)
    values[dated] = [_days(cell) for cell in cells.filter(dated).to_pylist()]
    gaps = pc.is_in(cells, pa.array(sorted(NUMBER_GAPS))).to_numpy(zero_copy_only=False)
    return values, np.isnan(values) & ~gaps


def _days(cell: str) -> float:
    try:
        moment = datetime.fromisoformat(cell.upper())
    except ValueError:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400
