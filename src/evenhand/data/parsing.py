"""Numbers and dates that arrive as text."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import is_number_type, is_text, matches
from evenhand.data.columns import MISSING_WORDS, Column, Numbers, Text, read_column
from evenhand.data.dates import DATE, ISO_DATE, iso_timestamps
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
MISSING_NUMBER_WORDS = MISSING_WORDS | {"none", "nil", "missing", "unknown", ".", "–", "—"}
"""In a column of numbers, these too plainly mean that there is no value."""

MAJORITY = 0.75
"""The share of cells that must be numbers for the others to count as unparseable."""
FEW_WORDS, MANY_NUMBERS = 2, 20
"""Up to 2 distinct words among 20 or more distinct numbers may mean missing, however frequent."""


class UnparseableCellError(ValueError):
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


def interpret(name: str, column: Column) -> Column:
    """Numbers if the cells mostly are numbers or dates, otherwise the text as it came."""
    if isinstance(column, Numbers) or column.declared:
        return column
    values, unparseable = _parse(column)
    counts = column.counts()
    good, bad = counts[~np.isnan(values)].sum(), counts[unparseable].sum()
    if bad > (1 - MAJORITY) * (good + bad):
        dated = unparseable & matches(_lowered(pa.array(column.levels, pa.string())), DATE)
        if counts[dated].sum() > (1 - MAJORITY) * (good + bad):
            warn(
                f"Column {name!r} is read as categories, although it holds text that looks like "
                f"dates, such as {column.levels[int(dated.argmax())]!r}. Give dates a date type or "
                "write them as 2021-03-15; declare categories as categorical."
            )
        elif unparseable.sum() <= FEW_WORDS and (~np.isnan(values)).sum() >= MANY_NUMBERS:
            warn(
                f"Column {name!r} is read as categories, because {bad:,} cells among its numbers "
                f"hold {listing(unparseable_cells(column))}. If that means no value, mark those cells as "
                "missing; declare categories as categorical."
            )
        return column
    return _numbers(name, column, values, unparseable)


def as_numbers(name: str, column: Column) -> Array:
    """The values of a column that has to hold numbers."""
    if isinstance(column, Text):
        column = _numbers(name, column, *_parse(column))
    return column.values


def unparseable_cells(column: Text) -> list[str]:
    """The values that are neither numbers nor missing."""
    return list(compress(column.levels, _parse(column)[1]))


def coerced(column: Text) -> Array:
    """The numbers of a column, with NaN also in its unparseable cells."""
    return column.map(_parse(column)[0], np.nan)


def _numbers(name: str, column: Text, values: Array, unparseable: Array) -> Numbers:
    if (rows := np.flatnonzero(column.map(unparseable, False))).size:
        raise UnparseableCellError(name, int(rows[0]), column.levels[column.codes[rows[0]]])
    return Numbers(column.map(values, np.nan))


def blanked(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Null in the cells that are one of `missing`: the same number, or text in any letter case."""
    if not missing:
        return cells
    if pa.types.is_dictionary(cells.type):
        gone = blanked(cells.dictionary, missing).is_null().take(cells.indices)
        indices = pc.if_else(gone, None, cells.indices)
        return pa.DictionaryArray.from_arrays(indices, cells.dictionary)
    words = _lowered(pa.array(missing, pa.string()))
    if is_text(cells.type):
        text = _lowered(cells.fill_null(""))
        gone = np.asarray(pc.is_in(text, words)) | np.isin(_floats(text), _floats(words))
    elif is_number_type(cells.type) and not pa.types.is_null(cells.type):
        gone = np.isin(as_numbers("", read_column(cells)), _floats(words))
    else:
        return cells
    return pc.if_else(gone, None, cells)


def _lowered(cells: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(cells))


def _floats(cells: pa.Array) -> Array:
    values, numeric = np.full(len(cells), np.nan), matches(cells, NUMBER)
    values[numeric] = cells.filter(numeric).cast(pa.float64()).to_numpy()
    return values


def _parse(column: Text) -> tuple[Array, Array]:
    """Per level, its number (NaN if it has none) and whether it is unparseable, not just missing.

    Numbers and dates have no common scale, so in a column with both the rarer kind is unparseable.
    """
    cells = _lowered(pa.array(column.levels, pa.string()))
    values = _floats(cells)
    values[matches(cells, "^true$")] = 1.0
    values[matches(cells, "^false$")] = 0.0
    dated = matches(cells, ISO_DATE)
    if dated.any() and (counts := column.counts())[dated].sum() >= counts[~np.isnan(values)].sum():
        values[:] = np.nan
        values[dated] = as_numbers("", read_column(iso_timestamps(cells.filter(dated))))
    missing = np.asarray(pc.is_in(cells, pa.array(sorted(MISSING_NUMBER_WORDS))))
    return values, np.isnan(values) & ~missing
