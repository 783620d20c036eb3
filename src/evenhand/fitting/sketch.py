"""Recognising the rows of a fit in any order, from a few sums that keep none of them.

Each row's features are hashed. The sum of all hashes tells the whole table again. For a part of it
there is a count sketch (Charikar, Chen and Farach-Colton 2002): a row adds 1 or -1 to one bucket, and
the dot product of two sketches estimates how many rows they share. A bucket mixes so many rows that
it says next to nothing about any one of them.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from evenhand.data.columns import Numbers
from evenhand.data.parsing import UnparseableCellError
from evenhand.data.tables import DataTable
from evenhand.models.mixtures import number_bits, text_bits
from evenhand.utils.checks import Array
from evenhand.utils.numeric import scrambled

ROWS_PER_BUCKET, MAX_BUCKETS = 16, 4096
MAX_UNNAMED, MAX_CELLS = 32, 10_000_000
"""Of an array, the most columns that are hashed, and the size past which it is not worth their copies."""
FALSE_ALARMS = 1e-4
MIN_OVERLAP = 0.05
"""The share of a table that must be rows of the fit for it to count as seen."""
MIN_OVERLAP_WITH_COPIES = 0.6
"""The same after a fit on copied rows, which hide how often different people agree by chance."""
DRIFT = 1.25
"""New rows may match this many times more often than the fit's own rows suggest."""


class Sketch(NamedTuple):
    """What a fit keeps of its rows. Archives store the fields in this order.

    `text` names the features that are not numbers. `sums` has one for the training and one for any
    validation table. `buckets` holds only the rows that came once, since common rows come in every
    sample. `chance` is how often a new row equals one of those (the Good-Turing estimate), and
    `needed` is the share of a table's rows that must do so beyond chance.
    """

    text: list[str]
    sums: list[int]
    buckets: Array = np.zeros(0)
    chance: float = 0.0
    needed: float = 0.0


def sketched_names(table: DataTable) -> list[str]:
    """The columns that tell rows apart. Those of a dense array of numbers are known by position."""
    if table.names is not None:
        return table.names
    cells = table.native()
    dense = isinstance(cells, np.ndarray) and cells.ndim == 2 and cells.dtype.kind in "biuf"
    return (
        table.headings()[:: 1 + table.width // MAX_UNNAMED]
        if dense and cells.size <= MAX_CELLS
        else []
    )


def sketch_of(tables: Sequence[DataTable], person: Array | None, copies: bool) -> Sketch | None:
    """The sketch of a fit's tables; None if their rows cannot be hashed. `copies` says that rows repeat."""
    names = sketched_names(tables[0])
    if not names or not all(table.can_read(name) for table in tables for name in names):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            text = [name for name in names if not isinstance(tables[0].typed(name), Numbers)]
        parts = [row_hashes(table, names, text) for table in tables]
    except UnparseableCellError:
        return None
    hashes = np.concatenate(parts)
    if person is not None:
        hashes = hashes[np.unique(hashes + person.astype(np.uint64), return_index=True)[1]]
    distinct, counts = np.unique(hashes, return_counts=True)
    divisor = np.gcd.reduce(counts) if copies else 1
    if copies and divisor == 1:
        single, chance, needed = distinct, 0.0, MIN_OVERLAP_WITH_COPIES
    else:
        single, rows = distinct[counts == divisor], len(hashes) / divisor
        chance, needed = 2 * (counts == 2 * divisor).sum() / rows, MIN_OVERLAP * len(single) / rows
    buckets = _bucketed(single, min(len(single) // ROWS_PER_BUCKET, MAX_BUCKETS))
    buckets = buckets.astype(np.int8 if np.abs(buckets).max(initial=0) < 128 else np.int32)
    return Sketch(text, [int(part.sum()) for part in parts], buckets, chance, needed)


def row_hashes(table: DataTable, names: Sequence[str], text: Sequence[str]) -> Array:
    """A hash of each row that survives a round trip through a file. Archives rely on it as it is."""
    hashes = np.zeros(len(table), np.uint64)
    factors = scrambled(np.arange(1, len(names) + 1, dtype=np.uint64)) | np.uint64(1)
    for name, factor in zip(names, factors, strict=True):
        bits = text_bits(table, name) if name in text else number_bits(table.numbers(name))
        bits *= factor
        hashes += bits
    return scrambled(hashes)


def _bucketed(hashes: Array, count: int) -> Array:
    if count < 2:
        return np.zeros(0)
    bucket = (hashes >> np.uint64(1)) % np.uint64(count)
    return np.bincount(bucket.astype(np.intp), 2.0 * (hashes & np.uint64(1)) - 1, count)


class Overlap:
    """Compares the batches of a table with a sketch, in constant memory."""

    def __init__(self, sketch: Sketch, names: Sequence[str]) -> None:
        self._sketch, self._names = sketch, names
        self._buckets = np.zeros(len(sketch.buckets))
        self._sum = self._rows = self._distinct = 0

    def add(self, table: DataTable) -> None:
        hashes = row_hashes(table, self._names, self._sketch.text)
        distinct = np.unique(hashes)
        self._buckets += _bucketed(distinct, len(self._buckets))
        self._sum = (self._sum + int(hashes.sum())) % 2**64
        self._rows += len(hashes)
        self._distinct += len(distinct)

    def is_whole(self) -> bool:
        """Whether the table is one of the fit's, or all of them together."""
        return self._sum in (*self._sketch.sums, sum(self._sketch.sums) % 2**64)

    def is_large(self) -> bool:
        """Whether the table shares more rows with the fit than chance and the sketch's noise explain."""
        ours, theirs = self._buckets, self._sketch.buckets.astype(float)
        if not len(ours):
            return False
        shared, freedom = ours @ theirs, len(ours) - 1
        noise = np.sqrt(max((ours @ ours) * (theirs @ theirs) - shared**2, 0) / freedom)
        excess = shared - DRIFT * self._sketch.chance * self._rows
        least = max(-stdtrit(freedom, FALSE_ALARMS) * noise, self._sketch.needed * self._distinct)
        return bool(excess > least)
