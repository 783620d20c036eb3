"""Looking for repeated persons in a file that is read in batches, with all of its columns."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from evenhand.commands.roles import PERSON_NAME
from evenhand.inputs.columns import Numbers, read_column
from evenhand.inputs.parsing import coerced
from evenhand.inputs.persons import as_ids, person_codes
from evenhand.inputs.repeats import MIN_COPIES, MIN_REPEATED, has_copies, sample_size
from evenhand.tasks.splitting import combined
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn


class CopyCheck:
    """Keeps a random sample of the rows. Evenly spaced ones would miss copies that are adjacent."""

    def __init__(self, width: int) -> None:
        self._limit, self._random = sample_size(width), np.random.default_rng(0)
        self._parts: list[pa.Table] = []
        self._share = 1.0

    def add(self, rows: pa.Table) -> None:
        self._parts.append(self._thinned(rows, self._share))
        while sum(map(len, self._parts)) > self._limit:
            self._parts = [self._thinned(pa.concat_tables(self._parts), 0.75)]
            self._share *= 0.75

    def _thinned(self, rows: pa.Table, share: float) -> pa.Table:
        return rows if share == 1 else rows.filter(self._random.random(len(rows)) < share)

    def found(self, names: Sequence[str], label: str, groups: Collection[str]) -> bool:
        """Whether whole rows repeat well beyond chance, or the ids in a column such as customer_id do.

        `names` are those of all columns. `groups` names those whose values are groups.
        """
        rows = pa.concat_tables(self._parts)
        named = zip(names, rows.columns, strict=True)
        flat = [(name, cells) for name, cells in named if not pa.types.is_nested(cells.type)]
        if any(repeats_persons(name, cells, self._share) for name, cells in flat):
            return True
        group, strata = (
            combined(
                [read_column(c).as_text().codes for n, c in flat if n and n in used], len(rows)
            )
            for used in (groups, {label, *groups})
        )
        return has_copies((_numbers(cells) for _, cells in flat), group, strata, self._share)


def repeats_persons(name: str, cells: pa.ChunkedArray, sampled: float = 1.0) -> bool:
    """Whether a column is named like the ids of persons, and many of those repeat."""
    if not PERSON_NAME.fullmatch(name):
        return False
    counts = np.bincount(person_codes(as_ids(cells).drop_null()))
    counts = np.sort(counts)[:-1]  # the commonest may be a word for a missing value
    repeats = counts[counts > 1] - 1
    return len(repeats) >= MIN_REPEATED and bool(
        repeats.sum() > MIN_COPIES * sampled * counts.sum()
    )


def unnamed_persons(names: Sequence[str], rows: pa.Table) -> Array | None:
    """Numbers for the persons in a column such as customer_id, if it repeats. Empty cells are one each."""
    for name, cells in zip(names, rows.columns, strict=True):
        if repeats_persons(name, cells):
            warn(
                f"The ids in column {name!r} repeat, so the rows of each are taken as one person's. "
                f'To confirm that, and to keep it from the features, set person = "{name}".'
            )
            codes = read_column(as_ids(cells).dictionary_encode()).as_text().merged()[0].codes
            return np.where(codes < 0, -1 - np.arange(len(codes)), codes)
    return None


def _numbers(cells: pa.ChunkedArray) -> Array:
    """Codes for text, but numbers for text that holds fractions, which can be no row's label."""
    column = read_column(cells)
    if isinstance(column, Numbers):
        return column.values
    values = coerced(column)
    return values if np.isfinite(values).all() and (values % 1).any() else column.codes
