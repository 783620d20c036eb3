"""Columns as a data frame of the user's library, or as rows for JSON."""

from collections.abc import Sequence
from importlib.util import find_spec
from math import isfinite
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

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


def joined(parts: Sequence[dict[str, Array]], names: Sequence[str] = ()) -> dict[str, Array]:
    """The rows of all parts in turn, in these columns or else in those of the first part."""
    return {
        name: np.concatenate([part[name] for part in parts] or [np.empty(0)])
        for name in names or parts[0]
    }


def as_records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Rows for JSON."""
    return finite(pa.table(columns).to_pylist())


def finite(value: Any) -> Any:
    """The value with None for each NaN and infinity within it, since JSON has neither."""
    if isinstance(value, dict):
        return {key: finite(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(finite, value))
    return None if isinstance(value, float) and not isfinite(value) else value
