"""Looking for repeated persons in a file that is read in batches, with all of its columns."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from evenhand.cli.commands.persons import person_codes_in, person_column, taken_for_persons
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.data.columns import Numbers, read_column
from evenhand.data.parsing import coerced
from evenhand.data.repeats import has_copies, sample_size
from evenhand.tasks.splitting import combined
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn


class CopyCheck:
    """Keeps a random sample of the rows. Evenly spaced ones would miss copies that are adjacent."""

    def __init__(self, width: int) -> None:
        self._limit, self._random = sample_size(width), np.random.default_rng(0)
        self._parts: list[pa.Table] = []
        self._share = 1.0

    def add(self, rows: pa.Table, *scores: Array) -> None:
        """Take in a batch, with the `scores` that any models give its rows."""
        for values in scores:
            rows = rows.append_column("", [values])
        self._parts.append(self._thinned(rows, self._share))
        while sum(map(len, self._parts)) > self._limit:
            self._parts = [self._thinned(pa.concat_tables(self._parts), 0.75)]
            self._share *= 0.75

    def _thinned(self, rows: pa.Table, share: float) -> pa.Table:
        return rows if share == 1 else rows.filter(self._random.random(len(rows)) < share)

    def _columns(self, names: Sequence[str]) -> list[tuple[str, pa.ChunkedArray]]:
        named = zip(names, pa.concat_tables(self._parts).columns, strict=False)
        return [(name, cells) for name, cells in named if not pa.types.is_nested(cells.type)]

    def person(
        self, names: Sequence[str], declared: RuleFile, judged: Sequence[str], period: str = ""
    ) -> str | None:
        """The column that holds persons' ids, if one does. Those that are `judged` hold outcomes."""
        columns = {n: cells for n, cells in self._columns(names) if n and names.count(n) == 1}
        outcomes = [columns[name] for name in judged if name in columns]
        outcomes += pa.concat_tables(self._parts).columns[len(names) :]
        taken = [*judged, *declared.needed, period]
        return person_column(columns, declared.grouped, taken, outcomes, self._share)

    def found(self, names: Sequence[str], label: str, groups: Collection[str]) -> bool:
        """Whether whole rows repeat well beyond chance.

        `names` are those of all columns. `groups` names those whose values are groups.
        """
        flat, rows = self._columns(names), sum(map(len, self._parts))
        group, strata = (
            combined([read_column(c).as_text().codes for n, c in flat if n and n in used], rows)
            for used in (groups, {label, *groups})
        )
        return has_copies((_numbers(cells) for _, cells in flat), group, strata, self._share)


def unnamed_persons(
    declared: RuleFile, names: Sequence[str], rows: pa.Table, judged: Sequence[str], *scores: Array
) -> tuple[str | None, Array | None]:
    """The column of persons' ids that a whole file shows, with a note, and a number for each row's person.

    Under `independent`, no column is looked for, and each row is a person.
    """
    if not declared.seeks_persons:
        return None, np.arange(len(rows)) if declared.settings.independent else None
    check = CopyCheck(len(names))
    check.add(rows, *scores)
    if (name := check.person(names, declared, judged)) is None:
        return None, None
    warn(taken_for_persons(name))
    return name, person_codes_in(rows.column(names.index(name)))


def _numbers(cells: pa.ChunkedArray) -> Array:
    """Codes for text, but numbers for text that holds fractions, which can be no row's label."""
    column = read_column(cells)
    if isinstance(column, Numbers):
        return column.values
    values = coerced(column)
    return values if np.isfinite(values).all() and (values % 1).any() else column.codes
