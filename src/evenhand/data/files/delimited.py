"""Text files with a separator, such as CSV and TSV, as chunks of text."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from evenhand.data.files import layout
from evenhand.data.files.layout import (
    FIRST_LINES,
    FOOTER_WITHIN,
    Rows,
    filled,
    is_number,
    usual_width,
)
from evenhand.data.files.source import (
    Chunk,
    Dialect,
    Location,
    OpenTable,
    Skipped,
    open_bytes,
    open_text,
)
from evenhand.utils.warnings import warn

SPACES = " +"
"""Stands for a separator of one or more spaces, as between aligned columns."""
SEPARATORS = (";", "\t", "|", ",", SPACES, " ")
BLOCK_BYTES = 8 << 20
"""The text that is parsed at a time, which bounds both the memory and the length of a row."""


def open_csv(
    path: Location, lines: list[str], wanted: Sequence[str], dialect: Dialect, encoding: str
) -> OpenTable:
    """Find the separator and the header in the file's first `lines`, and open the rows below it."""
    given = dialect.separator
    usual = (*dialect.trained.get("separator", "").strip(" "), *SEPARATORS)  # the first wins a tie
    marks = usual if given is None else (SPACES, " ") if given == " " else (given,)
    with _long_cells():
        parsed = {mark: list(_reader(lines, mark)) for mark in marks}
    mark = max(marks, key=lambda mark: _separator_score(mark, parsed[mark], wanted))
    rows = parsed[mark]
    reader = _Reader(path, encoding, mark, usual_width(rows)[0])
    if len(rows) < len(lines):
        reader.check_quotes()
    header = layout.has_header(rows, wanted, dialect)
    start, names = layout.find_header(path, rows, wanted, header)
    with _long_cells():
        above = _reader(lines, mark)
        skipped = max((above.line_num for _ in islice(above, start)), default=0)
    names = _widened(names, rows[start:], lines[skipped:])
    source = OpenTable(names, iter(()), start - (header is not False), mark[0])
    if skipped < len(lines) or len(lines) == FIRST_LINES:  # Arrow fails on a header without rows
        source.chunks = reader.chunks(source, start, start if mark == SPACES else skipped)
    return source


def _reader(lines: Iterable[str], mark: str, strict: bool = False) -> Any:
    """Python's CSV reader, for the first lines and for checking quotes. Arrow reads the rows."""
    if mark == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    skip = mark == SPACES or (mark != " " and not strict)
    return csv.reader(lines, delimiter=mark[0], skipinitialspace=skip, strict=strict)


@contextmanager
def _long_cells() -> Iterator[None]:
    """Raise the csv module's limit on the length of a cell, which is global, for a while."""
    limit = csv.field_size_limit(BLOCK_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _separator_score(mark: str, rows: Rows, wanted: Sequence[str]) -> tuple[int, bool, int]:
    """The right separator shows the wanted names, and gives the most rows one width."""
    width, count = usual_width(rows)
    return layout.named(rows, wanted), width > 1 and mark[0] != " ", count * (width > 1)


def _widened(names: list[str], rows: Rows, lines: Sequence[str]) -> list[str]:
    """Allow for a separator that ends only the header or only the rows, and for R's row names."""
    width, _ = usual_width(rows)
    if not width or width == len(names):
        return names
    if width == len(names) + 1 and lines[0].startswith('"1"'):
        return ["", *names]
    surplus = [*names[width:], *(cell for row in rows for cell in row[len(names) :])]
    return names if filled(surplus) else (names + [""] * width)[:width]


class _Reader:
    """Reads a file with Arrow, and keeps track of row numbers, ragged lines and unclosed quotes."""

    def __init__(self, path: Location, encoding: str, mark: str, width: int) -> None:
        self._path, self._encoding, self._mark, self._width = path, encoding, mark, width
        self._quotes_checked = False

    def chunks(self, source: OpenTable, start: int, lines: int) -> Iterator[Chunk]:
        """The rows after the first `start`, which take up `lines` lines."""
        self._width, row = len(source.names), start + 1
        left_out: list[int] = []

        def on_ragged(found: Any) -> str:
            number = found.number + start - lines
            left_out.append(number)
            if not found.text.strip(f'{self._mark[0]} \t"\x1a'):
                source.blank += 1
                return "skip"
            error = ValueError(
                f"Row {number} of {self._path} has {found.actual_columns} cells where the header "
                f"has {self._width}: {found.text[:80]!r}. Mend or remove it; quote cells that hold "
                f"{self._mark[0]!r}."
            )
            cells = filled(found.text.replace('"', "").split(self._mark[0]))
            source.ragged.append(Skipped(number, cells or [found.text], error))
            broken = "\n" in found.text or "\r" in found.text
            return "error" if broken or len(source.ragged) > FOOTER_WITHIN else "skip"

        try:
            for batch in self._batches(lines, on_ragged):
                if any(map(_holds_line_break, batch.columns)):
                    self.check_quotes()
                rows = np.arange(row, row + len(batch) + len(left_out))
                rows = rows[~np.isin(rows, left_out)][: len(batch)]
                row = int(rows.max(initial=row - 1)) + 1
                left_out[:] = [number for number in left_out if number >= row]
                yield Chunk(pa.Table.from_batches([batch]), rows)
        except pa.ArrowInvalid:
            self.check_quotes()
            if source.ragged:
                raise source.ragged[0].error from None
            raise

    def _batches(self, skip: int, on_ragged: Any) -> Iterator[pa.RecordBatch]:
        names = [str(position) for position in range(self._width)]
        encoding = "utf-8" if self._mark == SPACES else self._encoding
        options = {"skip_rows": skip, "column_names": names, "encoding": encoding}
        reading = arrow_csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, **options)
        parsing = arrow_csv.ParseOptions(
            delimiter=self._mark[0],
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        )
        types = dict.fromkeys(names, pa.string())
        as_text = arrow_csv.ConvertOptions(column_types=types, check_utf8=False)
        with self._bytes() as file, arrow_csv.open_csv(file, reading, parsing, as_text) as reader:
            yield from map(_decodable, reader)

    @contextmanager
    def _bytes(self) -> Iterator[Any]:
        """Arrow takes one character for a separator, so runs of spaces are shortened in a copy."""
        if self._mark != SPACES:
            yield open_bytes(self._path)
            return
        self.check_quotes()
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as copy:
            with open_text(self._path, self._encoding) as text, _long_cells():
                csv.writer(copy, delimiter=" ").writerows(_reader(text, SPACES))
            copy.seek(0)
            yield copy.buffer

    def check_quotes(self) -> None:
        """Refuse a file in which an unclosed quote makes one cell of several rows.

        Arrow reads such a file without complaint. So a cell with a line break is the cue for one
        pass with Python's strict reader.
        """
        if self._quotes_checked:
            return
        self._quotes_checked, broken = True, []
        with open_text(self._path, self._encoding) as text, _long_cells():
            for row, (lines, valid) in enumerate(self._records(text), start=1):
                if len(filled(lines)) < 2:
                    continue
                if not valid or self._are_rows(filled(lines)):
                    raise ValueError(
                        f"Row {row} of {self._path} opens a quote that it does not close, so that "
                        f"the rows after it would be read as one cell: {lines[0].strip()[:200]!r}. "
                        'Remove the quote, or write it twice within a quoted cell: "5"" nails".'
                    )
                broken.append(row)
        if broken:
            warn(
                f"{len(broken):,} rows of {self._path} have a line break in a quoted cell, first "
                f"row {broken[0]}. Each counts as one row."
            )

    def _records(self, text: Iterable[str]) -> Iterator[tuple[list[str], bool]]:
        """The lines of each record, and whether its quotes are valid."""
        lines: list[str] = []

        def noted() -> Iterator[str]:
            for line in text:
                lines.append(line)
                yield line

        reader = _reader(noted(), self._mark, strict=True)
        while True:
            try:
                if next(reader, None) is None:
                    return
                yield lines, True
            except csv.Error:
                yield lines, False
            lines.clear()

    def _are_rows(self, lines: Sequence[str]) -> bool:
        """Whether the lines between two quotes are shaped like whole rows of the table."""
        split = (re.split(re.escape(self._mark[0]) + self._mark[1:], line) for line in lines)
        first, *later = ([is_number(cell) for cell in cells] for cells in split)
        whole = [shape for shape in later if len(shape) == self._width > 1]
        return (any(first) and first in whole) or len(whole) > max(2, len(later) / 2)


def _decodable(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Check the UTF-8 apart from parsing, since Arrow raises one class of error for both."""
    try:
        batch.validate(full=True)
    except pa.ArrowInvalid:
        raise UnicodeError from None
    return batch


def _holds_line_break(cells: pa.Array) -> bool:
    content = cells.buffers()[2].to_pybytes()
    return b"\n" in content or b"\r" in content
