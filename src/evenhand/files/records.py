"""Formats whose cells have types and that are read whole: workbooks, JSON lines, Stata, SPSS, SAS."""

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from evenhand.files import source
from evenhand.files.layout import HEADER_WITHIN, filled, find_header, named
from evenhand.files.source import Dialect, Location, Source, chunk_of_cells
from evenhand.inputs.columns import to_text
from evenhand.utils.checks import import_extra, nearest

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".jsonl", ".ndjson", ".json")
SPSS = {".sav": "sav", ".zsav": "sav"}
STATISTICAL = {".dta": "dta", **SPSS, ".sas7bdat": "sas7bdat", ".xpt": "xport"}
"""Per suffix, pyreadstat's name for the format."""
SUFFIXES = (*WORKBOOKS, *JSON, *STATISTICAL)


def _content(path: Location) -> io.BytesIO:
    with source.open_bytes(path) as file:
        return io.BytesIO(file.read())


def open_workbook(path: Location, wanted: Sequence[str], dialect: Dialect) -> Source:
    """The named worksheet, or the one whose header holds most of the wanted names."""
    sheet = dialect.sheet
    try:
        with CalamineWorkbook.from_filelike(_content(path)) as book:
            names = book.sheet_names
            if sheet is not None and sheet not in names:
                raise ValueError(f"{path} has no sheet {sheet!r}. {nearest(sheet, names)}")
            chosen = [sheet] if sheet else names
            opened = (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
            sheets = {one.name: one.to_python(skip_empty_area=False) for one in opened}
    except CalamineError as error:
        raise ValueError(f"{path} is not a workbook: {error}") from None
    tops, ranks = {}, {}
    for name, rows in sheets.items():
        tops[name] = top = [list(map(to_text, row)) for row in rows[: 2 * HEADER_WITHIN]]
        ranks[name] = named(top, wanted), max((len(filled(row)) for row in top), default=0)
    name = max(ranks, key=lambda name: ranks[name])
    rivals = sorted(other for other, rank in ranks.items() if rank[0] == ranks[name][0] > 0)
    if len(rivals) > 1:
        raise ValueError(f"The sheets {rivals} of {path} all fit. Choose one with --sheet.")
    start, names = find_header(path, tops[name], wanted, dialect.header)
    body = sheets[name][start:]
    columns = [[None if row[at] == "" else row[at] for row in body] for at in range(len(names))]
    chunk = chunk_of_cells(columns, start + 1 + np.arange(len(body)))
    return Source(names, iter([chunk]), above=start - (dialect.header is not False))


def open_json_lines(path: Location, encoding: str) -> Source:
    """A key that a line leaves out is a missing value. A list or an object is kept as its text."""
    with source.open_text(path, encoding) as text:
        lines = dict(enumerate(text, start=1))
    records = {n: _record(path, n, line) for n, line in lines.items() if line.strip()}
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    if not names:
        raise ValueError(f"{path} is empty.")
    columns = [[_flat(record.get(name)) for record in records.values()] for name in names]
    chunk = chunk_of_cells(columns, np.array(list(records)))
    return Source(names, iter([chunk]), blank=len(lines) - len(records))


def _record(path: Location, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (json.JSONDecodeError, RecursionError):
        record = None
    if isinstance(record, dict) and not (record and all(map(_is_nested, record.values()))):
        return record
    raise ValueError(
        f"Line {number} of {path} is not one whole record: {line.strip()[:60]!r}. JSON is read as "
        'JSON lines, with an object such as {"age": 40, "sex": "f"} on each line.'
    )


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict)


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if _is_nested(value) else value


def open_statistical(path: Location, encoding: str) -> Source:
    """Read a Stata, SPSS or SAS file. Value labels replace a column's codes if every code has one."""
    library = import_extra("pyreadstat", "stats")
    read = getattr(library, f"read_{STATISTICAL[source.suffix_of(path)]}")
    own = {} if encoding == Dialect.encoding else {"encoding": encoding}
    try:
        table, about = read(_content(path), output_format="dict", **own)
    except (library.ReadstatError, library.PyreadstatError) as error:
        problem = "is not the Stata, SPSS or SAS file that its name says"
        raise ValueError(f"{path} {problem}: {error}.") from None
    columns = []
    for name, cells in table.items():
        labels = about.variable_value_labels.get(name, {})
        values = [None if cell != cell else cell for cell in np.asarray(cells, object).tolist()]
        labelled = labels and set(values) - {None} <= labels.keys()
        columns.append([labels.get(value) for value in values] if labelled else values)
    rows = 1 + np.arange(max(map(len, columns), default=0))
    return Source(list(table), iter([chunk_of_cells(columns, rows)]))
