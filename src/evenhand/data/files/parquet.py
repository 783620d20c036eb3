"""Parquet: a file, a pattern, or a folder of files whose subfolders may name values as key=value."""

import glob
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from evenhand.data.arrow import is_number_type, is_text, plain
from evenhand.data.files.source import Chunk, Location, OpenTable, header_key
from evenhand.utils.checks import listing

PARQUET = (".parquet", ".pq")
BATCH_ROWS = 1 << 17
"""The rows that are read at a time, which bounds the memory."""
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Piece:
    """A row group, with the rows before it in the whole table and the values in its folders' names.

    A `group` of None stands for the whole file.
    """

    path: Location
    group: int | None
    before: int
    values: dict[str, str]


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET or path.is_dir()


def files_of(data: Path) -> list[Path]:
    """The Parquet files that a path, a folder or a pattern stands for."""
    if data.is_dir():
        hidden = (".", "_")  # such as a writer's temporary folders
        below = (path.relative_to(data) for path in data.rglob("*"))
        files = [data / p for p in below if not any(part.startswith(hidden) for part in p.parts)]
    else:
        files = [data] if data.exists() else list(map(Path, glob.glob(str(data), recursive=True)))  # noqa: PTH207
    return sorted(path for path in files if path.suffix.lower() in PARQUET and path.is_file())


def pieces_of(data: Path) -> list[Piece]:
    """The row groups that have rows or, if none has, one piece that gives the header."""
    files = files_of(data)
    if not files:
        raise FileNotFoundError(f"There is no Parquet file at {data}.")
    pieces, before = [], 0
    for path in files:
        folders = (part.split("=", 1) for part in path.parts[:-1] if part not in data.parts)
        values = {pair[0]: unquote(pair[1]).replace(NO_VALUE, "") for pair in folders if pair[1:]}
        metadata = _open(path).metadata
        for group in range(metadata.num_row_groups):
            if rows := metadata.row_group(group).num_rows:
                pieces.append(Piece(path, group, before, values))
                before += rows
    return pieces or [Piece(files[0], None, 0, {})]


def rows_in(pieces: Sequence[Piece]) -> int:
    """The number of rows in all pieces of a table."""
    last = pieces[-1]
    return last.before + int(_open(last.path).metadata.row_group(last.group).num_rows)


def _open(path: Location) -> parquet.ParquetFile:
    try:
        file = path if isinstance(path, Path) else io.BytesIO(path.read_bytes())
        return parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a Parquet file: {error}") from None


def open_parquet(pieces: Sequence[Piece]) -> OpenTable:
    """All pieces under the columns of the first, in types that hold the values of every file."""
    schemas = [_open(path).schema_arrow for path, _ in groupby(piece.path for piece in pieces)]
    first = schemas[0]
    others: dict[str, list[pa.Field]] = defaultdict(list)
    for field in (field for schema in schemas if not schema.equals(first) for field in schema):
        key = field.name if field.name in first.names else header_key(field.name)
        others[key].append(field)
    fields = [(f.name, _common([f, *others[f.name], *others[header_key(f.name)]])) for f in first]
    fields += [(key, pa.string()) for key in pieces[0].values if key not in first.names]
    stored = (first.pandas_metadata or {}).get("index_columns", [])
    index, schema = [name for name in stored if isinstance(name, str)], pa.schema(fields)
    return OpenTable(schema.names, _chunks(pieces, schema, index), index=index)


def _common(fields: Iterable[pa.Field]) -> pa.DataType:
    """The narrowest type that holds all these fields; text if they have nothing else in common."""
    types = dict.fromkeys(plain(pa.nulls(0, field.type), field).type for field in fields)
    try:
        schemas = [pa.schema({"": kind}) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.string()


def _chunks(pieces: Sequence[Piece], schema: pa.Schema, index: Sequence[str]) -> Iterator[Chunk]:
    before = pieces[0].before
    for path, same in groupby(pieces, lambda piece: piece.path):
        parts = list(same)
        groups = None if parts[0].group is None else [part.group for part in parts]
        file = _open(path)
        for batch in file.iter_batches(BATCH_ROWS, groups) if file.metadata.num_rows else ():
            columns = _matched(batch, parts[0], schema, index)
            typed = {
                position: np.asarray(cells.is_valid())
                for position, cells in enumerate(columns)
                if is_number_type(cells.type) and is_text(schema.types[position])
            }
            try:
                columns = [c.cast(kind) for c, kind in zip(columns, schema.types, strict=True)]
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                problem = "has column types that do not go with the other files'"
                raise ValueError(f"{path} {problem}: {error}") from None
            rows = before + 1 + np.arange(len(batch))
            yield Chunk(pa.Table.from_arrays(columns, schema=schema), rows, typed)
            before += len(batch)


def _matched(
    batch: pa.RecordBatch, piece: Piece, schema: pa.Schema, index: Sequence[str]
) -> list[pa.Array]:
    """The columns of a batch, and the values in its folders' names, in the order of `schema`."""
    own = [plain(cells, field) for cells, field in zip(batch.columns, batch.schema, strict=True)]
    if batch.schema.names == schema.names:
        return own
    exact = dict(zip(batch.schema.names, own, strict=True))
    columns = {header_key(name): pa.nulls(len(batch)) for name in index}
    columns |= {header_key(key): pa.repeat(text, len(batch)) for key, text in piece.values.items()}
    columns |= {header_key(name): cells for name, cells in exact.items()}
    if absent := [name for name in schema.names if header_key(name) not in columns]:
        raise ValueError(f"{piece.path} lacks the columns {listing(absent)} of the first file.")
    return [exact.get(name, columns[header_key(name)]) for name in schema.names]
