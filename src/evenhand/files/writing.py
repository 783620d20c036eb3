"""Tables out, a batch at a time."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from itertools import chain, count
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from evenhand.files.parquet import PARQUET
from evenhand.files.records import JSON, STATISTICAL, WORKBOOKS
from evenhand.files.source import suffix_of
from evenhand.inputs.arrow import is_text
from evenhand.utils.atomic import replacing

FORMULA = r"^\s*[=+\-@]|^[\t\r]"
HARMLESS = r"^\s*([+-][\d.,]*(\d[eE][+-]?\d+)?%?|--)\s*$"


def write_table(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write Parquet, TSV or CSV (gzipped for .gz), by the name."""
    if suffix_of(path) in (*WORKBOOKS, *JSON, *STATISTICAL) or path.suffix.lower() in (
        ".zip",
        ".xz",
    ):
        raise ValueError(f"Cannot write a file such as {path}. Name a .csv or .parquet file.")
    as_parquet = path.suffix.lower() in PARQUET
    options = csv.WriteOptions(delimiter="\t" if ".tsv" in path.suffixes else ",")
    writer = None
    with replacing(path) as draft, ExitStack() as open_files:
        for table in tables:
            table = _with_distinct_names(table) if as_parquet else _for_spreadsheets(table)
            if writer is None and as_parquet:
                writer = open_files.enter_context(parquet.ParquetWriter(draft, table.schema))
            elif writer is None:
                sink = open_files.enter_context(pa.output_stream(draft))
                writer = csv.CSVWriter(sink, table.schema, write_options=options)
                open_files.enter_context(writer)
            writer.write_table(table)


def _with_distinct_names(table: pa.Table) -> pa.Table:
    """Parquet's readers need them. A second "age" becomes "age.1", as in pandas."""
    names: dict[str, None] = {}
    for name in table.column_names:
        options = chain([name], (f"{name}.{number}" for number in count(1)))
        names[next(option for option in options if option not in names)] = None
    return table.rename_columns(list(names))


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    names = _defused(pa.array(table.column_names)).to_pylist()
    columns = map(_flat, table.columns)
    return pa.table([_defused(cells) if is_text(cells.type) else cells for cells in columns], names)


def _flat(cells: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Categories as their values, and lists, records and bytes as text."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _flat(cells.cast(kind.value_type))
    if pa.types.is_nested(kind):
        write = partial(json.dumps, ensure_ascii=False, default=str)
    elif "binary" in str(kind):
        write = partial(bytes.decode, errors="backslashreplace")
    else:
        return cells
    return pa.array(
        [None if cell is None else write(cell) for cell in cells.to_pylist()], pa.string()
    )


def _defused(cells: pa.Array) -> pa.Array:
    """An apostrophe before text that a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(cells, FORMULA)
    if not pc.any(risky).as_py():
        return cells
    risky = pc.and_not(risky, pc.match_substring_regex(cells, HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
