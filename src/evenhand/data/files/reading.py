"""Data files as batches of rows, under the column names that the caller asked for."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import is_text
from evenhand.data.columns import Column, read_column, to_text
from evenhand.data.files.formats import naming_failures, open_table
from evenhand.data.files.layout import FOOTER_WITHIN, filled, is_remark
from evenhand.data.files.notation import Normalizer
from evenhand.data.files.parquet import Piece
from evenhand.data.files.source import Chunk, renamed
from evenhand.data.files.source import Dialect as Dialect
from evenhand.data.parsing import UnparseableCellError, as_numbers, blanked
from evenhand.utils.checks import Array, listing, nearest

PANDAS_INDEX = re.compile(r"Unnamed: [\d.]+|__index_level_\d+__|__null_dask_index__")


@dataclass
class RowCount:
    """How many rows of a file were read, and which were skipped. It grows as the file is read."""

    path: Path
    read: int = 0
    above: int = 0
    blank: int = 0
    footer: list[str] = field(default_factory=list)
    whole: bool = True

    @property
    def skipped(self) -> int:
        return self.above + self.blank + len(self.footer)

    def as_dict(self) -> dict[str, int]:
        return {"rows_read": self.read, "rows_skipped": self.skipped}

    def __str__(self) -> str:
        if not self.whole:
            return f"Read the first {self.read:,} rows of {self.path}."
        kinds = {
            "above the table": self.above,
            "blank": self.blank,
            f"below the table ({listing(self.footer, 3)})": len(self.footer),
        }
        skipped = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)
        total = f"Read {self.read:,} rows of {self.path} and skipped {self.skipped:,}"
        return f"{total}: {skipped}." if skipped else f"{total}."


@dataclass(frozen=True)
class Batch:
    """Some rows of a file. `raw` is as in the file, and `table` has the columns in use, normalized.

    `rows` holds their numbers in the file. For aggregated rows, `row_counts` says how many original
    rows each stands for.
    """

    raw: pa.Table
    table: pa.Table
    rows: Array
    row_counts: Array | None = None

    def take(self, mask: Array) -> "Batch":
        if mask.all():
            return self
        counts = None if self.row_counts is None else self.row_counts[mask]
        return Batch(self.raw.filter(mask), self.table.filter(mask), self.rows[mask], counts)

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
        """Report an unparseable cell by its row in the file."""
        try:
            yield
        except UnparseableCellError as error:
            raise ValueError(
                f"Column {error.column!r} should hold numbers, but row {self.rows[error.row]} "
                f"holds {error.cell!r}. Correct that cell, or say that it means no value: "
                f"missing = [{json.dumps(error.cell, ensure_ascii=False)}] in the rule file, or "
                "--missing. If these are categories, train with the column under `categorical`."
            ) from None


class DataFile:
    """A table on disk, or one piece of a Parquet table, that is read in batches.

    The `required` columns must be there. They and the `optional` ones are matched loosely, and get the
    spelling given here. In the columns that name `groups`, "$100" and "€100" stay apart.
    """

    def __init__(
        self,
        data: Path | Piece,
        dialect: Dialect,
        required: Sequence[str],
        optional: Sequence[str] = (),
        groups: Collection[str] = (),
    ) -> None:
        self.path = path = data if isinstance(data, Path) else Path(str(data.path))
        self._dialect, wanted = dialect, [*required, *optional]
        with naming_failures(path, dialect.encoding):
            self._source = open_table(data, dialect, wanted)
        self._normalizer = Normalizer(dialect, self._source.separator, groups)
        self.count = RowCount(path, above=self._source.above or 0)
        self.header = self._source.names
        self.names = renamed(self.header, wanted)
        """Per column of the file; empty for one without a name. A name may come twice."""
        is_index = (own in self._source.index or PANDAS_INDEX.fullmatch(own) for own in self.header)
        self.index = list(compress(self.names, is_index))
        """The columns that hold the row labels of the data frame that the file was saved from."""
        for name in required:
            if name not in self.names:
                others = [own for own in self.names if own and own not in required] or self.names
                raise ValueError(f"{path} has no column {name!r}. {nearest(name, others)}")

    def batches(self, used: Sequence[str], as_is: Sequence[str] = ()) -> Iterator[Batch]:
        """The rows of the table. Columns in `as_is` hold categories, and are not normalized."""
        return (self.batch(chunk, used, as_is) for chunk in self.chunks())

    def whole(self, used: Sequence[str], as_is: Sequence[str] = ()) -> Batch:
        return self.batch(Chunk.joined(list(self.chunks())), used, as_is)

    def chunks(self) -> Iterator[Chunk]:
        """The rows as they came, without blank ones and without a footer."""
        source, count = self._source, self.count
        held: list[Chunk] = []
        starts = pa.nulls(0)
        with naming_failures(self.path, self._dialect.encoding):
            for whole in source.chunks:
                chunk = whole.where(_filled(whole.table))
                count.blank += len(whole.rows) - len(chunk.rows)
                chunk = Chunk.joined([*held, chunk])
                # Remarks at the end of a chunk wait: they are a footer only if no record follows.
                remarks = 0 if source.above is None else _remarks_at_end(chunk.table)
                body = np.arange(len(chunk.rows)) < len(chunk.rows) - remarks
                held = [chunk.where(~body)] if remarks else []
                if body.any():
                    if source.ragged and source.ragged[0].row < chunk.rows[body][-1]:
                        raise source.ragged[0].error
                    count.read += int(body.sum())
                    starts = chunk.table.column(0)
                    yield chunk.where(body)
        for line in source.ragged:
            if not is_remark(line.cells, len(self.header) + 2) or _holds(starts, line.cells[0]):
                raise line.error
        footer = [filled(_row(rest.table, at)) for rest in held for at in range(len(rest.rows))]
        count.footer = [cells[0][:60] for cells in (*footer, *(s.cells for s in source.ragged))]
        count.blank += source.blank
        if not count.read:
            raise ValueError(f"{self.path} has a header but no rows.")

    def batch(self, chunk: Chunk, used: Sequence[str], as_is: Sequence[str] = ()) -> Batch:
        """Take the `used` columns of a chunk, with missing values, numbers and dates normalized."""
        columns, typed = {}, {}
        for name in used:
            if (row := self.first_difference(chunk, name)) is not None:
                raise ValueError(
                    f"{self.path} has more than one column named {name!r}, and they differ in row "
                    f"{row}. Rename one or, if neither is needed, list the name under drop."
                )
            position = self.names.index(name)
            cells = chunk.table.column(position).combine_chunks()
            columns[name] = blanked(cells, self._dialect.missing)
            if position in chunk.typed:
                typed[name] = chunk.typed[position]
        text = {n: cells for n, cells in columns.items() if is_text(cells.type)}
        table = pa.table(columns | self._normalizer.normalize(text, chunk.rows, typed, as_is))
        return Batch(chunk.table.rename_columns(self.header), table, chunk.rows)

    def reading(self) -> dict[str, Any]:
        """How the rows so far were read, as JSON data for `Dialect.trained`. It holds no cell's value.

        The keys are the flags that were given, the `separator` of a text file, `commas` if any
        parted thousands, and `columns`. A column's entry may say:

        - `decimal`, `dates`: its decimal mark, or its order of day, month and year;
        - `decade`: the first year of the earliest decade among its dates;
        - `text`: that it held neither numbers nor dates;
        - `labels`: whether value labels replaced its codes.
        """
        flags = ("encoding", "header", "decimal", "dates", "last_year")
        found = {flag: getattr(self._dialect, flag) for flag in flags}
        columns = {name: dict(facts) for name, facts in self._normalizer.facts.items()}
        for name, labels in self._source.labelled.items():
            columns.setdefault(name, {})["labels"] = labels
        commas = self._normalizer.commas or None
        found |= {"separator": self._source.separator, "commas": commas, "columns": columns}
        return {key: value for key, value in found.items() if value is not None}

    def first_difference(self, chunk: Chunk, name: str) -> int | None:
        """The first row in which the columns of this name differ, if there are several."""
        first, *others = (chunk.table.column(at) for at, n in enumerate(self.names) if n == name)
        for other in (other for other in others if not other.equals(first)):
            for row, *pair in zip(chunk.rows, first.to_pylist(), other.to_pylist(), strict=True):
                if to_text(pair[0]).strip() != to_text(pair[1]).strip():
                    return int(row)
        return None


def _filled(table: pa.Table) -> Array:
    """For each row, whether any of its cells is not blank."""
    found = np.zeros(len(table), bool)
    for cells in table.columns:
        if is_text(cells.type):
            found |= np.asarray(pc.match_substring_regex(cells, r"[^\s\x1a]").fill_null(False))
        else:
            found |= np.asarray(cells.is_valid())
        if found.all():
            break
    return found


def _row(table: pa.Table, at: int) -> list[str]:
    return [to_text(cells[at].as_py()) if cells[at].is_valid else "" for cells in table.columns]


def _remarks_at_end(table: pa.Table) -> int:
    """How many of the last rows are totals or sentences that start with no value of the table."""
    last = (_row(table, at) for at in range(len(table) - 1, -1, -1)[:FOOTER_WITHIN])
    remarks = list(takewhile(lambda row: filled(row) and is_remark(filled(row), len(row)), last))
    for count, row in enumerate(remarks):
        position = next(position for position, cell in enumerate(row) if cell.strip())
        above = table.column(position)[: len(table) - len(remarks)]
        if not is_text(above.type) or _holds(above, row[position]):
            return count
    return len(remarks)


def _holds(cells: pa.ChunkedArray, cell: str) -> bool:
    return is_text(cells.type) and pc.index(cells, cell).as_py() >= 0
