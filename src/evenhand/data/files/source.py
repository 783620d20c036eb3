"""What the readers of all formats share: their options, their output, and the opening of a file."""

import codecs
import io
import lzma
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.data.columns import normalize_text, text_array
from evenhand.utils.checks import Array, check_choice, check_number

Location = Path | zipfile.Path
"""A file on disk, or a member of a zip file."""

COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".xz": None, ".zst": "zstd", ".lz4": "lz4"}
"""Per suffix, Arrow's name for the codec, if it has one."""


@dataclass(frozen=True)
class Dialect:
    """What settles the things that a file leaves open: the command's flags, and the columns' uses."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    sheet: str | None = None
    header: bool | None = None
    last_year: int | None = None
    missing: tuple[str, ...] = ()

    numbers: frozenset[str] = frozenset()
    """The columns that are used as numbers."""
    categories: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The columns that are used as categories, each with any that a model or a rule file names."""
    trained: Mapping[str, Any] = field(default_factory=dict)
    """How a model's training file was read, as `DataFile.reading` has recorded it."""
    decisive: frozenset[str] = frozenset()
    """The columns that a model decides by. No row may change how another's cells in them are read."""

    def __post_init__(self) -> None:
        check_choice("--decimal", self.decimal or ".", (".", ","))
        check_choice("--dates", self.dates or "dmy", ("dmy", "mdy", "ymd"))
        if self.last_year is not None:
            check_number("--last-year", self.last_year, 1000, 9999)
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            problem = "must be one character, and no quote or line break"
            raise ValueError(f"--separator {problem}, got {mark!r}.")

    def with_missing(self, more: Iterable[str]) -> "Dialect":
        return replace(self, missing=tuple(dict.fromkeys([*self.missing, *more])))

    def with_uses(
        self, numbers: Iterable[str], categories: Mapping[str, Collection[str]]
    ) -> "Dialect":
        """A column that has both uses is read as numbers."""
        merged = {**self.categories, **categories}
        return replace(self, numbers=self.numbers.union(numbers), categories=merged)


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file.

    `rows` holds the number that a spreadsheet would show for each row. `typed` has an entry for
    each column, by position, that mixes text with cells stored as numbers. It marks those cells,
    whose spelling is exact and must not be interpreted again.
    """

    table: pa.Table
    rows: Array
    typed: Mapping[int, Array] = field(default_factory=dict)

    def where(self, keep: Array) -> "Chunk":
        """The rows that a mask marks."""
        if keep.all():
            return self
        typed = {position: mask[keep] for position, mask in self.typed.items()}
        return Chunk(self.table.filter(keep), self.rows[keep], typed)

    @staticmethod
    def joined(chunks: Sequence["Chunk"]) -> "Chunk":
        typed = {
            at: np.concatenate([c.typed.get(at, np.zeros(len(c.rows), bool)) for c in chunks])
            for at in {position for chunk in chunks for position in chunk.typed}
        }
        table = pa.concat_tables(chunk.table for chunk in chunks)
        return Chunk(table, np.concatenate([chunk.rows for chunk in chunks]), typed)


@dataclass(frozen=True)
class Skipped:
    """A line whose number of cells is not the header's, with the error if it is no footer."""

    row: int
    cells: Sequence[str]
    error: ValueError


@dataclass
class OpenTable:
    """An opened table.

    `above` counts the rows above the header. It is None for a format that cannot have titles
    or footers. `index` names the columns that hold a data frame's row labels. `blank` and `ragged`
    grow as `chunks` is read, with the lines that the reader itself left out. `labelled` says, for
    each column with value labels, whether they have replaced its codes.
    """

    names: list[str]
    chunks: Iterator[Chunk]
    above: int | None = None
    separator: str | None = None
    index: Sequence[str] = ()
    blank: int = 0
    ragged: list[Skipped] = field(default_factory=list)
    labelled: Mapping[str, bool] = field(default_factory=dict)


def header_key(name: str) -> str:
    """Column names match whatever their case, and whether a space, - or _ parts the words."""
    return normalize_text(re.sub("[_-]", " ", name))


def renamed(header: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The header, with each wanted name in the place of a column that spells it differently."""
    names = [name.strip() for name in header]
    spelled = {header_key(name): name for name in wanted if name not in names}
    return [name if name in wanted else spelled.get(header_key(name), name) for name in names]


def suffix_of(path: Location) -> str:
    """The suffix that names the format, in lower case: ".csv" for "a.CSV.gz"."""
    name = Path(path.name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED else name).suffix


def open_bytes(path: Location) -> Any:
    """Open a file for reading, and decompress it if its suffix says so."""
    file = path.open("rb") if isinstance(path, zipfile.Path) else path
    suffix = path.suffix.lower()
    if suffix == ".xz":
        return lzma.open(file)
    if suffix in COMPRESSED:
        return pa.input_stream(file, COMPRESSED[suffix])
    return pa.input_stream(file) if isinstance(file, Path) else file


def read_bytes(path: Location) -> bytes:
    with open_bytes(path) as file:
        return file.read()


def open_text(path: Location, encoding: str) -> io.TextIOWrapper:
    """As `open_bytes`, but decoded. A UTF-8 byte order mark is dropped."""
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        return io.TextIOWrapper(open_bytes(path), codec, newline="")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from None


def chunk_of_cells(columns: Sequence[Sequence[Any]], rows: Array) -> Chunk:
    """Columns of Python values. A column of numbers keeps their type; any other becomes text."""
    arrays, typed = {}, {}
    for position, cells in enumerate(columns):
        numbers = np.array([type(cell) in (int, float) for cell in cells], bool)
        if all(cell is None or (type(cell) in (int, float) and _fits(cell)) for cell in cells):
            whole = all(cell is None or cell % 1 == 0 for cell in cells)
            array = pa.array(cells, pa.int64() if whole else pa.float64())
        else:
            array = text_array(cells)
            if numbers.any():
                typed[position] = numbers
        arrays[str(position)] = array
    return Chunk(pa.table(arrays), rows, typed)


def _fits(number: float) -> bool:
    """Whether both an int64 and a float64 hold numbers of this size exactly."""
    return not abs(number) > 2**53
