"""Tables out, a batch at a time."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from evenhand.files.parquet import PARQUET
from evenhand.files.reading import WORKBOOKS, is_text
from evenhand.inputs.atomic import replacing

FORMULA = r"^\s*[=+\-@]|^[\t\r]"
HARMLESS = r"^\s*([+-][\d.,]*(\d[eE][+-]?\d+)?%?|--)\s*$"


def write_table(path: Path, tables: Iterable[pa.Table]) -> int:
    """Write Parquet, TSV or CSV (gzipped for .gz), by the name. Returns the number of rows."""
    if path.suffix.lower() in WORKBOOKS:
        raise ValueError(f"Cannot write the workbook {path}. Name a .csv or .parquet file.")
    as_parquet = path.suffix.lower() in PARQUET
    options = csv.WriteOptions(delimiter="\t" if ".tsv" in path.suffixes else ",")
    rows, writer = 0, None
    with replacing(path) as draft, ExitStack() as open_files:
        for table in tables:
            table = table if as_parquet else _for_spreadsheets(table)
            if writer is None and as_parquet:
                writer = open_files.enter_context(parquet.ParquetWriter(draft, table.schema))
            elif writer is None:
                sink = open_files.enter_context(pa.output_stream(draft))
                writer = csv.CSVWriter(sink, table.schema, write_options=options)
                open_files.enter_context(writer)
            writer.write_table(table)
            rows += len(table)
    return rows


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    names = _defused(pa.array(table.column_names)).to_pylist()
    columns = [
        cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells
        for cells in table.columns
    ]
    return pa.table([_defused(cells) if is_text(cells) else cells for cells in columns], names)


def _defused(cells: pa.Array) -> pa.Array:
    """An apostrophe before text that a spreadsheet would run as a formula."""
    risky = pc.match_substring_regex(cells, FORMULA)
    if not pc.any(risky).as_py():
        return cells
    risky = pc.and_not(risky, pc.match_substring_regex(cells, HARMLESS))
    return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
