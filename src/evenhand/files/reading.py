"""Data files as batches of rows, under the column names that the caller asked for."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.files.delimited import Source, header_key, open_csv, open_workbook
from evenhand.files.parquet import Piece, is_parquet, open_parquet, pieces_of
from evenhand.files.spellings import Speller
from evenhand.files.svmlight import is_svmlight, open_svmlight
from evenhand.inputs.cells import StrayCellError, as_numbers
from evenhand.inputs.checks import Array, check_choice, listing, nearest
from evenhand.inputs.columns import Column, read_column

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True)
class Dialect:
    """The options that settle what a file leaves open."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        check_choice("--decimal", self.decimal or ".", (".", ","))
        check_choice("--dates", self.dates or "dmy", ("dmy", "mdy"))
        if self.separator is not None and not (
            len(self.separator) == 1 and self.separator.isascii()
        ):
            raise ValueError(f"--separator must be one character, got {self.separator!r}.")


@dataclass(frozen=True)
class Batch:
    """`raw` is as in the file. `table` has the columns in use, with numbers and dates respelled.

    `rows` are their numbers in the file. Where each stands for many, `copies` counts those.
    """

    raw: pa.Table
    table: pa.Table
    rows: Array
    copies: Array | None = None

    def column(self, name: str) -> Column:
        try:
            return read_column(self.table[name])
        except TypeError as error:
            raise ValueError(f"Column {name!r}: {error} List it under drop.") from None

    def numbers(self, name: str) -> Array:
        with self.naming_rows():
            return as_numbers(name, self.column(name))

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Report a stray cell by its row in the file."""
        try:
            yield
        except StrayCellError as stray:
            raise ValueError(
                f"Column {stray.column!r} should hold numbers, but row {self.rows[stray.row]} "
                f"holds {stray.cell!r}. Correct or empty that cell or, if these are categories, "
                "train with the column listed under `categorical` in the rule file."
            ) from None


class DataFile:
    """`required` columns must be there; they and `optional` ones get the spelling given here.

    In the columns that name `groups`, "$100" and "€100" stay apart. `piece` picks part of a Parquet table.
    """

    def __init__(
        self,
        path: Path,
        dialect: Dialect,
        required: Sequence[str],
        optional: Sequence[str] = (),
        groups: Collection[str] = (),
        piece: Piece | None = None,
    ) -> None:
        self.path = path
        self._source = (
            open_parquet([piece]) if piece else _open(path, dialect, [*required, *optional])
        )
        self._speller = Speller(dialect.decimal, dialect.dates, self._source.separator, groups)
        self.header = self._source.names
        self.names = _renamed(path, self.header, [*required, *optional])
        """Per column of the file; empty for one without a name."""
        for name in required:
            if name not in self.names:
                others = [other for other in self.names if other and other not in required]
                raise ValueError(
                    f"{path} has no column {name!r}. {nearest(name, others or self.names)}"
                )

    def batches(self, used: Sequence[str], as_is: Sequence[str] = ()) -> Iterator[Batch]:
        """Rows that are not blank. Columns in `as_is` hold categories, and are not respelled."""
        start, found = self._source.first_row, 0
        for batch in self._source.batches:
            raw = pa.Table.from_batches([batch]).rename_columns(self.header)
            filled = self._batch(raw, start, used, as_is)
            start, found = start + len(raw), found + len(filled.rows)
            if len(filled.rows):
                yield filled
        if not found:
            raise self._no_rows()

    def whole(self, used: Sequence[str], as_is: Sequence[str] = ()) -> Batch:
        parts = list(self._source.batches)
        if parts:
            raw = pa.Table.from_batches(parts).rename_columns(self.header)
            batch = self._batch(raw, self._source.first_row, used, as_is)
            if len(batch.rows):
                return batch
        raise self._no_rows()

    def _no_rows(self) -> ValueError:
        return ValueError(f"{self.path} has a header but no rows.")

    def _batch(self, raw: pa.Table, start: int, used: Sequence[str], as_is: Sequence[str]) -> Batch:
        filled = _filled(raw)
        rows = start + np.flatnonzero(filled)
        raw = raw if filled.all() else raw.filter(filled)
        columns = {name: raw.column(self.names.index(name)).combine_chunks() for name in used}
        text = {
            name: cells for name, cells in columns.items() if is_text(cells) and name not in as_is
        }
        return Batch(raw, pa.table(columns | self._speller.respell(text, rows)), rows)


def is_text(cells: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _filled(table: pa.Table) -> Array:
    filled = np.zeros(len(table), bool)
    for cells in table.columns:
        if is_text(cells):
            filled |= np.asarray(pc.match_substring_regex(cells, r"\S").fill_null(False))
        else:
            filled |= np.asarray(cells.is_valid())
        if filled.all():
            break
    return filled


def _open(path: Path, dialect: Dialect, wanted: Sequence[str]) -> Source:
    if is_parquet(path):
        return open_parquet(pieces_of(path))
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if path.suffix.lower() in WORKBOOKS:
        return open_workbook(path, wanted, dialect.sheet)
    if is_svmlight(path, dialect.encoding):
        return open_svmlight(path, wanted, dialect.encoding)
    return open_csv(path, wanted, dialect.encoding, dialect.separator)


def _renamed(path: Path, header: Sequence[str], wanted: Sequence[str]) -> list[str]:
    names = [name.strip() for name in header]
    spelled = {header_key(name): name for name in wanted if name not in names}
    names = [name if name in wanted else spelled.get(header_key(name), name) for name in names]
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"{path} has more than one column named {listing(twice)}. Rename them.")
    return names
