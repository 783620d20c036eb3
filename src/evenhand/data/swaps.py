"""Rows in which some features have another row's values, in the container that the user gave."""

from collections.abc import Callable, Mapping
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array

MAX_CELLS = 1 << 22
"""The size of the largest table that is scored at once."""


def swapped_scores(
    score: Callable[[DataTable], Array], table: DataTable, columns: Array, own: Array, donors: Array
) -> Array:
    """Columns x rows x ...: the scores of the `own` rows when one column is the `donors`'."""
    data = table.native()
    step, found = max(MAX_CELLS // (len(own) * table.width), 1), []
    for start in range(0, len(columns), step):
        some = columns[start : start + step]
        rows = np.tile(own, len(some)), np.tile(donors, len(some))
        after = score(DataTable(swapped(data, *rows, np.repeat(some, len(own))), table.argument))
        found.append(after.reshape(len(some), len(own), *after.shape[1:]))
    return np.concatenate(found)


def swapped(data: Any, own: Array, donors: Array, column: Array) -> Any:
    """A table whose row i is row `own[i]`, but for cell `column[i]`, which is row `donors[i]`'s."""

    def rows(position: int) -> Array:
        return np.where(column == position, donors, own)

    if sparse.issparse(data):
        kept, taken = data[own].tocoo(), data[donors].tocoo()
        kept.data = np.where(column[kept.row] == kept.col, 0, kept.data)
        taken.data = np.where(column[taken.row] == taken.col, taken.data, 0)
        return (kept + taken).tocsr()
    if isinstance(data, Mapping):
        return {name: np.asarray(data[name])[rows(at)] for at, name in enumerate(data)}
    if isinstance(frame := nw.from_native(data, eager_only=True, pass_through=True), nw.DataFrame):
        parts = [nw.maybe_reset_index(frame[:, [at]][rows(at)]) for at in range(frame.shape[1])]
        return nw.concat(parts, how="horizontal").to_native()
    if DataTable(data, "X").width == 1:
        return DataTable(data, "X").take(donors).native()
    cells = np.asarray(data, dtype=object if isinstance(data, list) else None)
    flat = cells.reshape(len(cells), -1)
    mixed = np.where(column[:, None] == np.arange(flat.shape[1]), flat[donors], flat[own])
    mixed = mixed.reshape(len(own), *cells.shape[1:])
    return mixed.tolist() if isinstance(data, list) else mixed
