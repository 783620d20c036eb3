"""Telling copies of a row from different people who happen to have the same values.

Two people agree in all columns far less often than in all columns but one. So where equal rows are
natural, nearly equal rows are commoner still. Copies show as repeats of rows that have no such
neighbour.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from evenhand.data.columns import Numbers
from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array
from evenhand.utils.numeric import TINY, scrambled

MAX_ROWS, MAX_CELLS = 50_000, 2_000_000
"""A larger table is judged by a random sample of its rows."""
MIN_REPEATED = 10
"""Fewer repeated rows than this, such as a row of defaults, show nothing."""
MIN_COPIES = 0.05
"""The share of a stratum's rows that must be copies, beyond those that chance explains."""
MANY = 100
"""The distinct values from which a column can identify rows, and a common divisor of counts is no luck."""
NEIGHBOURS_PER_TWIN = (0.01, 0.01, 0.03, 0.2, 1, 2)
"""At least how many neighbours a row has for each row that equals it by chance, if neighbours differ
in 0, 1, 2, ... columns. One or two may be just a lopsided label and group. Found on real tables."""
MIN_JOINED, MAX_MIXED = 0.3, 0.02
"""The share of rows whose fine columns must repeat, and how often, against chance, they may mix groups."""
SPARSE_BLOCKS, POSITION_BITS = 32, 16
"""The dense columns into which a sparse matrix is summed, and the bits that can number `MAX_ROWS`."""


def sample_size(width: int) -> int:
    """How many rows of so many columns are looked at."""
    return min(MAX_ROWS, max(MAX_CELLS // width, 2_000))


def columns_of_table(table: DataTable) -> Iterator[Array]:
    """The columns as numbers that are equal where the cells are. A sparse matrix is summed in blocks."""
    data: Any = None if table.names else table.native()
    if sparse.issparse(data):
        at = np.arange(width := data.shape[1])
        factors = np.random.default_rng(0).random(width)
        data = (data @ sparse.csr_array((factors, (at, at * SPARSE_BLOCKS // width)))).toarray()
    if isinstance(data, np.ndarray) and data.dtype.kind in "biuf":
        yield from data.reshape(len(data), -1).T
        return
    for column in map(table.column, table.readable()):
        yield column.values if isinstance(column, Numbers) else column.codes


def has_copies(columns: Iterable[Array], group: Array, strata: Array, sampled: float) -> bool:
    """Whether whole rows, or their finest columns, repeat well beyond chance.

    The rows may be a random sample, the share `sampled` of a table. `group` numbers their
    combinations of categorical groups, and `strata` their combinations of label and groups. A column
    of whole numbers or text in which no value repeats is left out, since it may only number the rows.
    """
    hashes, counts, all_differ = [], [], False
    for position, column in enumerate(columns):
        if (count := _distinct(hashed := _hashed(column, position))) < len(column):
            hashes.append(hashed)
            counts.append(count)
        elif not all_differ:
            all_differ = bool((column != np.floor(column + 0.0)).any())
    cells, levels = np.array(hashes, np.uint64).reshape(-1, len(strata)), np.array(counts)
    if _fine_columns_repeat(cells, levels, group.astype(np.uint64), sampled):
        return True
    return not all_differ and _rows_repeat(cells, levels, strata, sampled)


def _distinct(keys: Array) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(keys))))


def _fine_columns_repeat(cells: Array, levels: Array, group: Array, sampled: float) -> bool:
    """Whether columns of many values repeat together, and all but never for rows of different groups.

    They then describe a person, whose rows differ in other columns, as after a join with a table of
    months. Columns that describe a district repeat too, but for people of every group. The finest is
    left out, since it may be a score that was computed from the group.
    """
    most = len(group) * (1 - MIN_JOINED * sampled)
    fine = [at for at in np.argsort(-levels) if MANY <= levels[at] <= most][1:]
    if not fine or (distinct := _distinct(keys := cells[fine].sum(axis=0))) > most:
        return False
    shuffled = np.random.default_rng(0).permutation(group)
    mixed, by_chance = (_distinct(keys + codes) - distinct for codes in (group, shuffled))
    return mixed + 1 <= MAX_MIXED * by_chance


def _rows_repeat(cells: Array, levels: Array, strata: Array, sampled: float) -> bool:
    """Whether whole rows repeat well beyond chance, overall or in one of the strata."""
    keys, first, counts = np.unique(cells.sum(axis=0), return_index=True, return_counts=True)
    if (counts > 1).sum() < MIN_REPEATED:
        return False
    if len(counts) >= MANY and np.gcd.reduce(counts) > 1:
        return True
    found = list(_with_neighbour(cells[:, first], keys, levels))
    alone = np.ones(len(keys), bool)
    for rows in found:
        alone[rows] = False
    per_twin = np.take(NEIGHBOURS_PER_TWIN, len(found), mode="clip")
    return _beyond_chance(counts, alone, strata[first], per_twin, MIN_COPIES * sampled)


def _hashed(column: Array, position: int) -> Array:
    values = np.add(column, 0.0, dtype=np.float64)  # turns -0 into 0
    values[np.isnan(values)] = np.nan
    return scrambled(values.view(np.uint64) + scrambled(np.array([position], np.uint64)))


def _with_neighbour(cells: Array, keys: Array, levels: Array) -> Iterator[Array]:
    """For each column that has any, the distinct rows from which another differs in just that column.

    `cells` is columns x rows of hashes, `keys` has their sums, and `levels` counts each column's
    values. A fine column that coarser ones determine, such as a score, is dropped, since it changes
    with each of them. Two adjacent columns of two values also count as one, as they may encode one
    category. A column that identifies rows does not count, because all may be alike without it.
    """
    flags = np.flatnonzero((levels[:-1] == 2) & (levels[1:] == 2))
    of_pairs = [_equal(keys - cells[flag] - cells[flag + 1]) for flag in flags]
    if any(map(len, of_pairs)):
        yield np.concatenate(of_pairs)
    order = np.argsort(-levels, kind="stable")
    typical = levels[np.take(order, (np.count_nonzero(levels > 2) + 1) // 2, mode="clip")]
    for column in order:
        equal = _equal(others := keys - cells[column])
        if not equal.size and levels[column] > 1.5 * typical:
            keys = others
        elif equal.size and levels[column] < max(MANY, len(keys) / 2):
            yield equal


def _equal(keys: Array) -> Array:
    """The positions of the keys that equal another. With those in the low bits, no argsort is needed."""
    ordered = np.sort(keys << POSITION_BITS | np.arange(len(keys), dtype=np.uint64))
    same = np.flatnonzero(np.diff(ordered >> POSITION_BITS) == 0)
    return ordered[np.append(same, same + 1)] % (1 << POSITION_BITS)


def _beyond_chance(
    counts: Array, alone: Array, strata: Array, per_twin: float, share: float
) -> bool:
    """Whether more than this share of the rows that are `alone` are repeats that chance cannot explain.

    If a part s of the distinct rows has a neighbour, a row has about -log(1 - s) of them. That bounds
    its mean number of twins t, and a Poisson count then makes 1 - (1 - exp(-t)) / t of the rows repeats.
    """
    # So that a few very common rows decide nothing, none counts for more than the tenth commonest.
    counts = np.minimum(counts * alone, np.sort(counts * alone)[-MIN_REPEATED])
    distinct, isolated, repeated, rows = (
        np.bincount(strata, part) for part in (None, alone, counts > 1, counts)
    )
    twins = np.log((distinct + 1) / (isolated + 1)) / per_twin + TINY
    by_chance = (1 + np.expm1(-twins) / twins) * rows
    isolated, repeated, rows, by_chance = (
        np.append(part, part.sum()) for part in (isolated, repeated, rows, by_chance)
    )
    excess = rows - isolated - by_chance - 3 * np.sqrt(by_chance)
    return bool(((repeated >= MIN_REPEATED) & (excess > share * rows)).any())
