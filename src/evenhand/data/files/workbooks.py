"""Workbooks: the sheet that holds the table, read whole, with its merged cells."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, CellError

from evenhand.data.columns import MISSING_WORDS, normalize_text, to_text
from evenhand.data.files.layout import FIRST_LINES, filled, find_header, has_header, named
from evenhand.data.files.source import (
    Dialect,
    Location,
    OpenTable,
    Skipped,
    chunk_of_cells,
    read_bytes,
    suffix_of,
)
from evenhand.utils.checks import nearest

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Corners = tuple[tuple[int, int], tuple[int, int]]
"""The row and column of a range's first cell and of its last, counted from 0."""


class _Merge(NamedTuple):
    """Merged cells. A workbook stores their value in the first one alone."""

    rows: range
    columns: range
    value: Any


class _Sheet:
    """A sheet's cells, with "" for an empty one, and those of its merged ranges that have a value."""

    def __init__(self, rows: list[list[Any]], ranges: Sequence[Corners]) -> None:
        self.rows, height, width = rows, len(rows), len(rows[0]) if rows else 0
        self.merges = [
            _Merge(range(top, min(bottom + 1, height)), range(left, right + 1), rows[top][left])
            for (top, left), (bottom, right) in ranges
            if top < height and left < width and rows[top][left] != ""
        ]
        self.top = [list(map(to_text, row)) for row in rows[:FIRST_LINES]]
        """The first rows as text. A merged value is in its last row, as a name in a tall header is."""
        for tall, columns, value in self.merges:
            if tall[-1] < len(self.top):
                self.top[tall[0]][columns[0]] = ""
                self.top[tall[-1]][columns[0]] = to_text(value)


def open_workbook(path: Location, wanted: Sequence[str], dialect: Dialect) -> OpenTable:
    """The named worksheet, or the one whose header holds most of the wanted names."""
    sheets = _sheets(path, dialect.sheet)
    ranks = {
        name: (named(sheet.top, wanted), max((len(filled(row)) for row in sheet.top), default=0))
        for name, sheet in sheets.items()
    }
    name = max(ranks, key=lambda name: ranks[name])
    rivals = sorted(other for other, rank in ranks.items() if rank[0] == ranks[name][0] > 0)
    if len(rivals) > 1:
        raise ValueError(f"The sheets {rivals} of {path} all fit. Choose one with --sheet.")
    sheet = sheets[name]
    header = has_header(sheet.top, wanted, dialect)
    start, names = find_header(path, sheet.top, wanted, header)
    _check_merged_names(path, sheet, start, names)
    across = _unmerge(path, sheet, start, names)
    kept = [at for at in range(start, len(sheet.rows)) if at not in across]
    body = [sheet.rows[at] for at in kept]
    columns = [[None if row[at] == "" else row[at] for row in body] for at in range(len(names))]
    chunks = iter([chunk_of_cells(columns, 1 + np.array(kept, int))])
    ragged = [across[at] for at in sorted(across)]
    return OpenTable(names, chunks, above=start - (header is not False), ragged=ragged)


def _sheets(path: Location, chosen: str | None) -> dict[str, _Sheet]:
    """The chosen sheet, or all. An error such as #DIV/0! is read as that text, as from a CSV file."""
    content, is_ods, sheets = read_bytes(path), suffix_of(path) == ".ods", {}
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            if chosen is not None and chosen not in book.sheet_names:
                hint = nearest(chosen, book.sheet_names)
                raise ValueError(f"{path} has no sheet {chosen!r}. {hint}")
            of_ods = _merged_in_ods(content) if is_ods else {}
            for name in [chosen] if chosen else book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=not is_ods)
                ranges = of_ods.get(name, []) if is_ods else sheet.merged_cell_ranges
                rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                shown = [[c.value if isinstance(c, CellError) else c for c in row] for row in rows]
                sheets[name] = _Sheet(shown, ranges)
    except (CalamineError, ElementTree.ParseError) as error:
        raise ValueError(f"{path} is not a workbook: {error}") from None
    return sheets


def _merged_in_ods(content: bytes) -> dict[str, list[Corners]]:
    """Each sheet's merged ranges, which calamine does not give for OpenDocument."""
    document = zipfile.Path(zipfile.ZipFile(io.BytesIO(content)), "content.xml").read_bytes()
    tables = (
        ElementTree.fromstring(document).iter(f"{_ODS}table") if b"-spanned" in document else ()
    )
    return {table.get(f"{_ODS}name", ""): list(_spans(table)) for table in tables}


def _spans(table: ElementTree.Element) -> Iterator[Corners]:
    def count(element: ElementTree.Element, what: str) -> int:
        return max(1, int(element.get(f"{_ODS}number-{what}", 1)))  # pandas writes 0

    top = 0
    for row in table.iter(f"{_ODS}table-row"):
        left = 0
        for cell in row:
            height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            if height * width > 1:
                yield (top, left), (top + height - 1, left + width - 1)
            left += count(cell, "columns-repeated")
        top += count(row, "rows-repeated")


def _check_merged_names(path: Location, sheet: _Sheet, start: int, names: list[str]) -> None:
    """Refuse one name over several columns of values, since all but the first would go unread."""
    for rows, columns, value in sheet.merges:
        for at in columns[1:] if start - 1 in rows else ():
            nameless = at < len(names) and not names[at].strip()
            if nameless and any(row[at] != "" for row in sheet.rows[start:]):
                raise ValueError(
                    f"In row {start} of {path}, the name {to_text(value)!r} is merged over "
                    f"{len(columns)} columns. Unmerge it, and give each column a name in that row."
                )


def _unmerge(path: Location, sheet: _Sheet, start: int, names: list[str]) -> dict[int, Skipped]:
    """Give a value that is merged down the table to each row that is not blank.

    Returns, by position, the rows in which a value covers several named columns. Like a line of too
    few cells in a text file, such a row is an error unless it belongs to a footer.
    """
    across = {}
    for rows, columns, value in sheet.merges:
        first, text = rows[0], to_text(value)
        if first < start or normalize_text(text) in MISSING_WORDS:
            continue
        if len(covered := filled(names[columns.start : columns.stop])) > 1:
            error = ValueError(
                f"In row {first + 1} of {path}, {text[:80]!r} is merged across the columns "
                f"{covered[0]!r} to {covered[-1]!r}. Unmerge it and give each column its own "
                "value, or remove the row."
            )
            cells = filled(list(map(to_text, sheet.rows[first])))
            across[first] = Skipped(first + 1, cells, error)
            continue
        for row in (sheet.rows[at] for at in rows[1:]):
            if row[columns[0]] != "":  # the ranges that pandas writes to OpenDocument are too long
                value = row[columns[0]]
            elif any(cell != "" for cell in row):
                row[columns[0]] = value
    return across
