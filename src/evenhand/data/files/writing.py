"""Tables out, a batch at a time."""

import json
from collections.abc import Iterable
from functools import partial
from itertools import chain, count
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from evenhand.data.arrow import is_text
from evenhand.data.columns import text_array
from evenhand.data.files.formats import READ_ONLY
from evenhand.data.files.parquet import PARQUET
from evenhand.data.files.source import suffix_of
from evenhand.utils.atomic import replacing

FORMULA = r"^\s*[=+\-@]|^[\t\r]"
HARMLESS = r"^\s*([+-][\d.,]*(\d[eE][+-]?\d+)?%?|--)\s*$"


def write_table(path: Path, tables: Iterable[pa.Table]) -> None:
    """Write one or more tables as one file: Parquet, TSV or CSV (gzipped for .gz), by its name."""
    if suffix_of(path) in READ_ONLY or path.suffix.lower() in (".zip", ".xz"):
        raise ValueError(f"Cannot write a file such as {path}. Name a .csv or .parquet file.")
    as_parquet = path.suffix.lower() in PARQUET
    options = csv.WriteOptions(delimiter="\t" if ".tsv" in path.suffixes else ",")
    opener = parquet.ParquetWriter if as_parquet else partial(csv.CSVWriter, write_options=options)
    prepared = map(_with_distinct_names if as_parquet else _for_spreadsheets, tables)
    with replacing(path) as draft:
        first = next(prepared)
        with pa.output_stream(draft) as sink, opener(sink, first.schema) as writer:
            for table in chain([first], prepared):
                writer.write_table(table)


def _with_distinct_names(table: pa.Table) -> pa.Table:
    """Rename a second "age" to "age.1", as pandas does, because Parquet's readers need that."""
    names: dict[str, None] = {}
    for name in table.column_names:
        options = chain([name], (f"{name}.{number}" for number in count(1)))
        names[next(option for option in options if option not in names)] = None
    return table.rename_columns(list(names))


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    columns = map(_flat, table.columns)
    return pa.table(
        [_escape_formulas(cells) if is_text(cells.type) else cells for cells in columns], names
    )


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
    return text_array(cells.to_pylist(), write)


def _escape_formulas(cells: pa.Array) -> pa.Array:
    """An apostrophe before text that a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(cells, FORMULA)
    if not pc.any(risky).as_py():
        return cells
    risky = pc.and_not(risky, pc.match_substring_regex(cells, HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
