"""Parquet: a file, a pattern, or a folder of files whose subfolders may name values as key=value."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from evenhand.files.delimited import Source, header_key
from evenhand.inputs.checks import listing

PARQUET = (".parquet", ".pq")
BATCH_ROWS = 1 << 17
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Piece:
    """A row group, with the rows before it in the whole table and the values in its folders' names."""

    path: Path
    group: int | None
    before: int
    values: dict[str, str]


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET or path.is_dir()


def pieces_of(data: Path) -> list[Piece]:
    """Those that have rows or, if none has, one that gives the header."""
    if data.is_dir():
        hidden = (".", "_")  # such as a writer's temporary folders
        files = [
            p
            for p in data.rglob("*")
            if not any(part.startswith(hidden) for part in p.relative_to(data).parts)
        ]
    else:
        files = [data] if data.exists() else list(map(Path, glob.glob(str(data), recursive=True)))  # noqa: PTH207
    files = sorted(path for path in files if path.suffix.lower() in PARQUET and path.is_file())
    if not files:
        raise FileNotFoundError(f"There is no Parquet file at {data}.")
    pieces, before = [], 0
    for path in files:
        folders = [part.partition("=") for part in path.parts[:-1] if part not in data.parts]
        values = {
            key: unquote(value).replace(NO_VALUE, "") for key, equals, value in folders if equals
        }
        metadata = _open(path).metadata
        for group in range(metadata.num_row_groups):
            if rows := metadata.row_group(group).num_rows:
                pieces.append(Piece(path, group, before, values))
                before += rows
    return pieces or [Piece(files[0], None, 0, {})]


def _open(path: Path) -> parquet.ParquetFile:
    try:
        return parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a Parquet file: {error}") from None


def open_parquet(pieces: Sequence[Piece]) -> Source:
    """All under the columns of the first."""
    own = _open(pieces[0].path).schema_arrow
    schema = pa.schema(
        [*own, *((key, pa.string()) for key in pieces[0].values if key not in own.names)]
    )
    return Source(schema.names, _batches(pieces, schema), pieces[0].before + 1)


def _batches(pieces: Sequence[Piece], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for path, same in groupby(pieces, lambda piece: piece.path):
        parts = list(same)
        groups = [part.group for part in parts if part.group is not None]
        for batch in _open(path).iter_batches(BATCH_ROWS, groups) if groups else ():
            yield batch if batch.schema.equals(schema) else _conformed(batch, parts[0], schema)


def _conformed(batch: pa.RecordBatch, piece: Piece, schema: pa.Schema) -> pa.RecordBatch:
    columns = {header_key(key): pa.repeat(value, len(batch)) for key, value in piece.values.items()}
    columns |= {header_key(name): batch[name] for name in batch.schema.names}
    if absent := [name for name in schema.names if header_key(name) not in columns]:
        raise ValueError(f"{piece.path} lacks the columns {listing(absent)} of the first file.")
    try:
        return pa.record_batch(
            [columns[header_key(field.name)].cast(field.type) for field in schema], schema
        )
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ValueError(
            f"{piece.path} has other column types than the first file: {error}"
        ) from None
