"""Columns as a data frame of the user's library, or as rows for JSON."""

from importlib.util import find_spec
from math import isfinite
from typing import Any

import narwhals as nw
import pyarrow as pa

from evenhand.audits.totals import Totals
from evenhand.utils.checks import Array, check_choice

BACKENDS = ("pandas", "polars", "pyarrow")


def as_frame(columns: dict[str, Any], backend: str | None = None) -> Any:
    """A frame of the `backend` library, by default the first of `BACKENDS` that is installed."""
    chosen: Any = next(filter(find_spec, BACKENDS), "pyarrow") if backend is None else backend
    check_choice("backend", chosen, BACKENDS)
    table = pa.table(columns)
    texts = [
        field.with_type(pa.string()) if field.type == pa.null() else field for field in table.schema
    ]
    return nw.from_arrow(table.cast(pa.schema(texts)), backend=chosen).to_native()


def quality_columns(totals: Totals, bins: bool) -> dict[str, Array]:
    if totals.quality is None:
        raise ValueError(
            "The quality of the scores was not measured. That takes labels and scores: give y_true "
            "and y_score to evenhand.audit."
        )
    return totals.quality.columns(bins)


def as_records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Rows for JSON, with None for NaN and infinity, which JSON lacks."""
    rows = pa.table(columns).to_pylist()
    return [{name: _finite(cell) for name, cell in row.items()} for row in rows]


def _finite(cell: Any) -> Any:
    return None if isinstance(cell, float) and not isfinite(cell) else cell
