"""Which reader opens a file, and what its failures are called."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

import pyarrow as pa

from evenhand.data.files.arff import is_arff, open_arff
from evenhand.data.files.delimited import open_csv
from evenhand.data.files.layout import FIRST_LINES
from evenhand.data.files.parquet import PARQUET, Piece, is_parquet, open_parquet, pieces_of
from evenhand.data.files.records import JSON, open_json
from evenhand.data.files.source import Dialect, Location, OpenTable, open_text, suffix_of
from evenhand.data.files.statistical import STATISTICAL, open_statistical
from evenhand.data.files.svmlight import is_svmlight, open_svmlight
from evenhand.data.files.workbooks import WORKBOOKS, open_workbook
from evenhand.utils.checks import listing

TEXT = (".csv", ".tsv", ".tab", ".psv", ".data", ".dat", ".test")
READ_ONLY = (*WORKBOOKS, *JSON, *STATISTICAL, ".arff")
FORMATS = "CSV, TSV, Parquet, workbooks, JSON, Stata, SPSS, SAS, ARFF and svmlight"
DAMAGED = (pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)


def open_table(path: Location | Piece, dialect: Dialect, wanted: Sequence[str]) -> OpenTable:
    """Choose a reader by the file's name, or else by its first lines.

    The `wanted` column names help to find the sheet, the separator and the header.
    """
    if isinstance(path, Piece):
        return open_parquet([path])
    suffix = suffix_of(path)
    if isinstance(path, Path) and is_parquet(path):
        return open_parquet(pieces_of(path))
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    if suffix == ".zip" and isinstance(path, Path):
        return open_table(_table_in(path), dialect, wanted)
    if suffix in PARQUET:
        return open_parquet([Piece(path, None, 0, {})])
    if suffix in WORKBOOKS:
        return open_workbook(path, wanted, dialect)
    if suffix in STATISTICAL:
        return open_statistical(path, wanted, dialect)
    encoding = _encoding_of(path, dialect)
    with open_text(path, encoding) as text:
        lines = list(islice(text, FIRST_LINES))
    if row := next((row for row, line in enumerate(lines, start=1) if "\0" in line), 0):
        if row == 1:
            raise UnicodeError
        raise ValueError(f"Line {row} of {path} holds a NUL byte, which is no text. Remove it.")
    if suffix in JSON or re.match(r'\s*(\[\s*)?\{\s*"', "".join(lines[:5])):
        return open_json(path, wanted, encoding)
    if suffix == ".arff" or is_arff(lines):
        return open_arff(path, encoding)
    if is_svmlight(lines):
        return open_svmlight(path, wanted, encoding)
    return open_csv(path, lines, wanted, dialect, encoding)


def _encoding_of(path: Location, dialect: Dialect) -> str:
    """The flag's encoding, or UTF-8. A file that is not UTF-8 takes that of a model's training file."""
    if dialect.encoding or "encoding" not in dialect.trained:
        return dialect.encoding or "utf-8"
    with suppress(UnicodeError), open_text(path, "utf-8") as text:
        if not any("\0" in line for line in text):
            return "utf-8"
    return dialect.trained["encoding"]


def _table_in(path: Path) -> zipfile.Path:
    """The only file in a zip, or else its only file with a table's suffix."""
    archive = zipfile.ZipFile(path)
    entries = [e for e in archive.infolist() if not re.search(r"(^|/)(\.|__MACOSX|$)", e.filename)]
    if any(entry.flag_bits & 1 for entry in entries):
        raise ValueError(f"{path} is locked with a password. Unpack it first.")
    members = [zipfile.Path(archive, entry.filename) for entry in entries]
    known = (*TEXT, *PARQUET, *READ_ONLY)
    tables = [member for member in members if suffix_of(member) in known] or members
    if len(tables) != 1:
        found = listing([member.name for member in tables]) or "no file"
        raise ValueError(f"{path} must hold one table, but holds {found}. Unpack the one to read.")
    return tables[0]


@contextmanager
def naming_failures(path: Path, encoding: str | None) -> Iterator[None]:
    """Turn what a library raises on a damaged file into a message that names the file."""
    try:
        yield
    except UnicodeError:
        other = "" if suffix_of(path) in TEXT else f" If it is no text: Evenhand reads {FORMATS}."
        raise ValueError(
            f"{path} is not {encoding or 'utf-8'} text. Name its encoding, such as --encoding cp1252 "
            f"(Excel on Windows) or --encoding utf-16.{other}"
        ) from None
    except (FileNotFoundError, PermissionError, MemoryError):
        raise
    except (*DAMAGED, NotImplementedError) as error:
        problem = "is damaged, cut short, or not the kind of file that its name says"
        raise ValueError(f"{path} {problem} ({error}).") from None
