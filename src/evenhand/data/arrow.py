"""Any column as an Arrow array of one of the few types that the rest of the code handles."""

import json
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.utils.checks import Array


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_moment(kind: pa.DataType) -> bool:
    return pa.types.is_date(kind) or pa.types.is_timestamp(kind)


def is_number_type(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
    return any(test(kind) for test in tests)


def decoded(cells: pa.Array) -> pa.Array:
    """The values of a column, whether or not it is categorical."""
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def plain(cells: pa.Array, field: pa.Field | None = None, as_names: bool = False) -> pa.Array:
    """The same values without views, run lengths and extension types.

    pandas' intervals become categories such as "(17, 40]". Its periods become the moments at which
    they start or, with `as_names`, text such as "2021Q1". Where pandas has not registered its
    types, a file names them in the metadata of the column's `field`.
    """
    kind = cells.type
    if pa.types.is_dictionary(kind):
        levels = decoded(plain(cells.dictionary, as_names=True))
        return pa.DictionaryArray.from_arrays(cells.indices, levels, ordered=kind.ordered)
    stored = (field and field.metadata) or {}
    name = stored.get(b"ARROW:extension:name", b"").decode()
    details = stored.get(b"ARROW:extension:metadata")
    if isinstance(kind, pa.BaseExtensionType):
        name, cells = kind.extension_name, cells.storage
        details = kind.__arrow_ext_serialize__() if isinstance(kind, pa.ExtensionType) else None
    if name == "pandas.interval" and details:
        return _intervals(cells, json.loads(details)["closed"])
    if name == "pandas.period" and details:
        return _periods(cells, json.loads(details)["freq"], as_names)
    if pa.types.is_run_end_encoded(cells.type):
        return plain(pc.run_end_decode(cells))
    views = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return cells.cast(views[cells.type]) if cells.type in views else cells


def _intervals(cells: pa.StructArray, closed: str) -> pa.Array:
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    names = [c and f"{opening}{c['left']}, {c['right']}{closing}" for c in cells.tolist()]
    return pa.array(names, pa.string()).dictionary_encode()


def _periods(ordinals: pa.Array, frequency: str, as_names: bool) -> pa.Array:
    try:
        pandas: Any = import_module("pandas")
    except ModuleNotFoundError:
        raise ModuleNotFoundError("A column holds pandas' periods. Install pandas.") from None
    filled = ordinals.fill_null(np.iinfo(np.int64).min).to_numpy()  # pandas' code for NaT
    periods = pandas.PeriodIndex.from_ordinals(filled, freq=frequency)
    if as_names:
        return pa.array(list(map(str, periods)), pa.string(), mask=periods.isna())
    return pa.array(periods.to_timestamp().as_unit("us"), pa.timestamp("us"))


def matches(cells: pa.Array, pattern: str) -> Array:
    """For each cell, whether a regular expression matches it."""
    return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))
