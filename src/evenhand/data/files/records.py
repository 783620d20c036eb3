"""JSON records: in an array, in an array within an object, or one on each line."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from evenhand.data.files.layout import named
from evenhand.data.files.source import Location, OpenTable, chunk_of_cells, open_text
from evenhand.utils.checks import listing

JSON = (".jsonl", ".ndjson", ".json")
_SHAPES = (
    'JSON is read as records such as {"age": 40, "sex": "f"}, in an array or one on each line. '
    'From pandas, save with to_json(orient="records", date_format="iso").'
)


def open_json(path: Location, wanted: Sequence[str], encoding: str) -> OpenTable:
    """A key that a record leaves out is a missing value. A list or an object is kept as its text.

    A row's number is that of its line or, in an array, its position from 1.
    """
    with open_text(path, encoding) as file:
        lines = list(file)
    if not any(map(str.strip, lines)):
        raise ValueError(f"{path} is empty.")
    try:
        values = dict(enumerate(_array_in(path, json.loads("".join(lines)), wanted), start=1))
        unit, blank = "Item", 0
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be a table. {_SHAPES}") from None
    except json.JSONDecodeError as error:
        if _parsed(error.doc[: error.pos]) is None:  # JSON lines fail after a whole first value
            where = f"line {error.lineno}, column {error.colno}"
            raise ValueError(f"{path} is not valid JSON at {where}: {error.msg}.") from None
        values = {n: _parsed(line) for n, line in enumerate(lines, start=1) if line.strip()}
        unit, blank = "Line", len(lines) - len(values)
    for number, value in values.items():
        if not _is_record(value):
            shown = lines[number - 1].strip() if unit == "Line" else _flat(value)
            problem = f"is not one whole record: {str(shown)[:60]!r}"
            raise ValueError(f"{unit} {number} of {path} {problem}. {_SHAPES}")
    names = list(dict.fromkeys(name for record in values.values() for name in record))
    if not names:
        raise ValueError(f"{path} is empty.")
    columns = [[_flat(record.get(name)) for record in values.values()] for name in names]
    return OpenTable(names, iter([chunk_of_cells(columns, np.array(list(values)))]), blank=blank)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (json.JSONDecodeError, RecursionError):
        return None


def _array_in(path: Location, document: Any, wanted: Sequence[str]) -> list[Any]:
    """The document if it is an array. Of an object, the array of records with the wanted names.

    An object that has those names itself, or that holds no such array, is the only record.
    """
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    arrays = dict(_arrays_of_records(document))
    ranks = {
        key: (named([list(record) for record in records[:50]], wanted), sum(map(len, records)))
        for key, records in arrays.items()
    }
    best = max(ranks, key=lambda key: ranks[key], default=None)
    if best is not None and ranks[best][0] >= named([list(document)], wanted):
        rivals = [key for key, rank in ranks.items() if rank[0] == ranks[best][0] > 0]
        if len(rivals) > 1:
            raise ValueError(f"{path} holds several tables: {listing(rivals)}. Save one alone.")
        return arrays[best]
    if not _is_record(document):
        problem = f"holds no records, but lists or objects under the keys {listing(list(document))}"
        raise ValueError(f"{path} {problem}. {_SHAPES}")
    return [document]


def _arrays_of_records(document: dict[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """The arrays of records in an object, at any depth, each with a path such as result.rows."""
    for key, value in document.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", found) for inner, found in _arrays_of_records(value))
        elif isinstance(value, list) and value and all(isinstance(one, dict) for one in value):
            yield key, value


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and not (value and all(map(_is_nested, value.values())))


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict)


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if _is_nested(value) else value
