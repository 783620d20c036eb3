"""CSV, TSV and worksheets as batches of text, wherever the header is."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv
from python_calamine import CalamineError, CalamineWorkbook

from evenhand.inputs.checks import nearest
from evenhand.inputs.columns import fold, spell

SEPARATORS = (",", ";", "\t", "|")
HEADER_WITHIN = 50
"""How many rows from the top the header is looked for."""
BLOCK_BYTES = 8 << 20


def header_key(name: str) -> str:
    """Column names match whatever their case, and whether a space, - or _ parts the words."""
    return fold(re.sub("[_-]", " ", name))


@dataclass(frozen=True)
class Source:
    """`first_row` is the number that a spreadsheet would show for the first row of data."""

    names: list[str]
    batches: Iterator[pa.RecordBatch]
    first_row: int = 1
    separator: str | None = None


def _header_rank(row: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    """The header is the row with most of the wanted names and, among those, the most cells."""
    cells = [header_key(cell) for cell in row if cell.strip()]
    named = len(set(cells) & set(map(header_key, wanted)))
    return named, len(cells)


def open_csv(path: Path, wanted: Sequence[str], encoding: str, separator: str | None) -> Source:
    lines = first_lines(path, encoding)
    found = []
    for mark in [separator] if separator else SEPARATORS:
        reader = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        try:
            for index, row in enumerate(islice(reader, HEADER_WITHIN)):
                found.append((_header_rank(row, wanted), index, reader.line_num, mark, row))
        except csv.Error as error:
            raise ValueError(f"{path} is not a table: {error}.") from None
    if not any(rank[1] for rank, *_ in found):
        raise ValueError(f"{path} is empty.")
    _, index, skipped, mark, names = max(found, key=lambda candidate: candidate[0])
    return Source(names, _csv_batches(path, encoding, mark, skipped, len(names)), index + 2, mark)


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        return io.TextIOWrapper(pa.input_stream(path), codec, newline="")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None


def _wrong_encoding(path: Path, encoding: str) -> ValueError:
    return ValueError(
        f"{path} is not {encoding} text. Name its encoding, such as --encoding cp1252 (Excel on "
        "Windows) or --encoding utf-16."
    )


def first_lines(path: Path, encoding: str) -> list[str]:
    try:
        with open_text(path, encoding) as text:
            lines = list(islice(text, 2 * HEADER_WITHIN))
    except UnicodeError:
        raise _wrong_encoding(path, encoding) from None
    if any("\0" in line for line in lines):
        raise _wrong_encoding(path, encoding)
    return lines


def _csv_batches(
    path: Path, encoding: str, mark: str, skipped: int, width: int
) -> Iterator[pa.RecordBatch]:
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        if row.text.strip(f'{mark} \t"\x1a'):
            ragged.append(row)
        return "error" if ragged else "skip"

    names = [str(position) for position in range(width)]
    reading = arrow_csv.ReadOptions(
        use_threads=False,
        block_size=BLOCK_BYTES,
        skip_rows=skipped,
        column_names=names,
        encoding=encoding,
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=mark,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=on_ragged,
    )
    as_text = arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    try:
        with arrow_csv.open_csv(str(path), reading, parsing, as_text) as reader:
            yield from reader
    except (pa.ArrowInvalid, UnicodeError) as error:
        if ragged:
            row = ragged[0]
            raise ValueError(
                f"Row {row.number} of {path} has {row.actual_columns} cells where the header has "
                f"{width}: {row.text[:80]!r}. Mend or remove it; quote cells that hold {mark!r}."
            ) from None
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise _wrong_encoding(path, encoding) from None
        if not re.search("Empty CSV|Could not skip", str(error)):  # a header and no rows
            raise ValueError(f"{path} is not a table: {error}") from None


def open_workbook(path: Path, wanted: Sequence[str], sheet: str | None) -> Source:
    """The named worksheet, or the one whose header holds most of the wanted names."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise ValueError(
                    f"{path} has no sheet {sheet!r}. {nearest(sheet, book.sheet_names)}"
                )
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in ([sheet] if sheet else book.sheet_names)
            }
    except CalamineError as error:
        raise ValueError(f"{path} is not a workbook: {error}") from None
    found = [
        (_header_rank([spell(cell) for cell in row], wanted), name, index)
        for name, rows in sheets.items()
        for index, row in enumerate(rows[:HEADER_WITHIN])
    ]
    if not found:
        raise ValueError(f"{path} is empty.")
    rank, name, index = max(found, key=lambda candidate: candidate[0])
    rivals = {other for other_rank, other, _ in found if other_rank[0] == rank[0] > 0}
    if len(rivals) > 1:
        raise ValueError(f"The sheets {sorted(rivals)} of {path} all fit. Choose one with --sheet.")
    columns = [[spell(cell) for cell in cells] for cells in zip(*sheets[name][index:], strict=True)]
    body = {str(at): pa.array(cells[1:], pa.string()) for at, cells in enumerate(columns)}
    return Source([cells[0] for cells in columns], iter([pa.record_batch(body)]), index + 2)
