"""The id of the person whom each row is about."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import decoded, is_text
from evenhand.data.columns import text_array, to_arrow
from evenhand.data.labels import check_complete
from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array

MISSING_IDS = ("", "nan", "<NA>", "NaT", "None")
"""What missing values become when a column is turned into text."""
PERSON_IN_RANKING = (
    "Ranking metrics take no person: their intervals count queries, which must be independent. "
    "Leave person out, and keep one query of each person who asks."
)


def read_ids(values: Any, argument: str) -> pa.Array:
    """An id of any type for each row, with none missing."""
    table = DataTable(values, argument)
    if table.width != 1 and not (isinstance(values, list) and isinstance(values[0], tuple)):
        raise ValueError(f"{argument} must hold one id for each row, got {table.width} columns.")
    ids = as_ids(values if isinstance(values, list) else table.cells(table.headings()[0]))
    check_complete(np.asarray(ids.is_null()), argument)
    return ids


def as_ids(cells: Any) -> pa.Array:
    """Cells as ids that Arrow can compare exactly. NaN and blank text become null."""
    ids = decoded(to_arrow(cells, as_names=True))
    if pa.types.is_nested(ids.type):
        return text_array(ids.to_pylist())
    if pa.types.is_floating(ids.type):
        return pc.if_else(pc.is_finite(ids), ids, None)
    if is_text(ids.type):
        ids = pc.utf8_trim_whitespace(ids)
        return pc.if_else(pc.is_in(ids, pa.array(MISSING_IDS)), None, ids)
    return ids


def person_codes(*parts: pa.Array) -> Array:
    """A number for each row's person, from 0 in their order of appearance, with the parts end to end."""
    if len({part.type for part in parts}) > 1:
        parts = tuple(text_array(part.to_pylist()) for part in parts)
    return np.asarray(pc.dictionary_encode(pa.concat_arrays(parts)).indices)


def if_repeated(person: Array, row_counts: Array | None = None) -> Array | None:
    """The codes, or None if no person has two rows. `row_counts` is how many each row stands for."""
    return person if np.bincount(person, row_counts).max() > 1 else None
