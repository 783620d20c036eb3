"""Columns as the data frame that the user has."""

from importlib import import_module
from importlib.util import find_spec
from math import isfinite
from typing import Any

import pyarrow as pa


def as_frame(columns: dict[str, Any]) -> Any:
    table = pa.table(columns)
    if find_spec("pandas"):
        return table.to_pandas()
    return import_module("polars").from_arrow(table) if find_spec("polars") else table


def as_records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Rows for JSON, which has neither NaN nor infinity."""
    rows = pa.table(columns).to_pylist()
    return [
        {
            name: None if isinstance(cell, float) and not isfinite(cell) else cell
            for name, cell in row.items()
        }
        for row in rows
    ]
