"""ARFF, the format of Weka and OpenML, with dense or sparse rows."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evenhand.data.files.source import Chunk, Location, OpenTable, chunk_of_cells, open_text
from evenhand.data.parsing import NUMBER

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(
    rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*"
    r"(?:\{(?P<values>.*)\}|(?P<number>numeric|real|integer)|string|date)"
)
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[^\s,][^,\t%]*")
"""A value, or a comment at the end of a line. Values are parted by commas or tabs."""
_SPARSE = re.compile(rf"(\d+)\s+({_QUOTED}|[^\s,}}]+)")


class _Attribute(NamedTuple):
    """`default` is the value that a sparse row leaves out."""

    name: str
    numeric: bool
    nominal: bool
    default: str


def is_arff(lines: Sequence[str]) -> bool:
    first = next((line for line in map(str.strip, lines) if line and line[0] != "%"), "")
    return bool(re.match(r"(?i)@relation\s", first))


def open_arff(path: Location, encoding: str) -> OpenTable:
    """Nominal attributes are categories, even if their values are numbers. Rows are numbered by line."""
    with open_text(path, encoding) as text:
        stripped = enumerate(map(str.strip, text), start=1)
        lines = ((number, line) for number, line in stripped if line and line[0] != "%")
        attributes = list(_attributes(path, lines))
        rows = {number: _row(path, number, line, attributes) for number, line in lines}
    if not attributes:
        raise ValueError(f"{path} has no line that starts with @attribute, as an ARFF file must.")
    columns = [
        [_value(row[at], attribute.numeric) for row in rows.values()]
        for at, attribute in enumerate(attributes)
    ]
    chunk = chunk_of_cells(columns, np.array(list(rows), int))
    arrays = [
        pa.array(cells, pa.string()).dictionary_encode() if attribute.nominal else plain
        for attribute, cells, plain in zip(attributes, columns, chunk.table.columns, strict=True)
    ]
    table = pa.table(arrays, chunk.table.column_names)
    return OpenTable(
        [one.name for one in attributes], iter([Chunk(table, chunk.rows, chunk.typed)])
    )


def _attributes(path: Location, lines: Iterator[tuple[int, str]]) -> Iterator[_Attribute]:
    """Read the lines as far as @data."""
    for number, line in lines:
        if line.lower().startswith("@data"):
            return
        if found := _ATTRIBUTE.match(line):
            values = _tokens(found["values"] or "") or ["0"]
            nominal = found["values"] is not None
            yield _Attribute(_unquoted(found[1]), bool(found["number"]), nominal, values[0])
        elif not line.lower().startswith("@relation"):
            raise ValueError(
                f"Line {number} of {path} is neither @data nor an ARFF attribute that is numeric, "
                f"nominal, a string or a date: {line[:60]!r}."
            )


def _row(path: Location, number: int, line: str, attributes: Sequence[_Attribute]) -> list[str]:
    if line.startswith("{"):
        given = {int(at): token for at, token in _SPARSE.findall(line)}
        cells = [given.pop(at, attribute.default) for at, attribute in enumerate(attributes)]
        cells += [*given.values(), *re.findall(r"\}\s*,\s*(\{.*\})$", line)]
    else:
        cells = _tokens(line)
    if len(cells) != len(attributes):
        raise ValueError(
            f"Line {number} of {path} has {len(cells)} values where the ARFF header has "
            f"{len(attributes)} attributes: {line[:80]!r}. Write ? for a missing value, and give any "
            "weights as an attribute."
        )
    return cells


def _tokens(line: str) -> list[str]:
    return [token.strip() for token in _TOKEN.findall(line) if token[0] != "%"]


def _unquoted(token: str) -> str:
    return re.sub(r"\\(['\"\\%])", r"\1", token[1:-1]) if re.fullmatch(_QUOTED, token) else token


def _value(token: str, numeric: bool) -> float | str | None:
    if numeric and re.fullmatch(NUMBER, token.lower()):
        return int(token) if token.isdecimal() else float(token)
    return None if token == "?" else _unquoted(token)
