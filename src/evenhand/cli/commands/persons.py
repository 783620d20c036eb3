"""Finding copied rows, and the column of persons' ids, in a file whose rule file names no person.

Many columns repeat their values. Those of an id differ in two ways from those of an age, a postcode or
a score: the rows that share one keep their sex and groups, and they are more alike than the rows of
neighbouring values are.
"""

import zlib
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.stats import rankdata

from evenhand.cli.commands.protected import SEX, attributes_among
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.data.columns import Column, Numbers, read_column
from evenhand.data.likeness import ID_NAME, codes_of, comparable, keeps
from evenhand.data.parsing import MISSING_NUMBER_WORDS, blanked, coerced
from evenhand.data.persons import as_ids
from evenhand.data.repeats import has_copies, sample_size
from evenhand.tasks.splitting import combined
from evenhand.utils.checks import Array
from evenhand.utils.numeric import scrambled
from evenhand.utils.warnings import warn

MIN_PERSONS = 20
"""A column with fewer values that repeat holds categories."""
MAX_GROUPS = 12
"""A trait with more values makes strata too small to measure likeness within."""
POOLS = 1 << 14
"""Few enough to bound the memory of a long file, and enough to estimate a variance well."""
EXACTLY = 0.01
"""How often numbers that look like amounts may mix the sexes. Survey weights do so a little more."""
CLEARLY = 5
"""The standard errors by which a correlation must exceed 0."""
ALIKE, FIXED, DESIGN_EFFECT = 0.25, 0.7, 1.5
"""The correlation among one value's rows that counts, in an outcome and in any other column. A smaller
one in an outcome counts if it multiplies the variance of a mean by the design effect."""


def ids_in(cells: pa.ChunkedArray) -> pa.Array:
    """The cells as ids, with null where a word says that there is none."""
    return blanked(as_ids(cells), sorted(MISSING_NUMBER_WORDS))


def person_codes_in(cells: pa.ChunkedArray) -> Array:
    """A number for each row's person. A row without an id is a person of its own."""
    codes = np.asarray(ids_in(cells).dictionary_encode().indices.fill_null(-1))
    return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def keys_of_persons(
    cells: pa.ChunkedArray, rows: Array, groups: Sequence[Column] | None
) -> pa.Array:
    """A key for each row's person that is the same in every batch. `rows` are the rows' numbers.

    With `groups`, the persons of each group are dealt into `POOLS` pools by a hash. Pools are as
    independent as persons are, so a cluster-robust variance stays valid, and errs on the large side.
    """
    own = pc.binary_join_element_wise("\n", pa.array(rows).cast(pa.string()), "")
    keys = pc.coalesce(ids_in(cells).cast(pa.string()), own)
    if groups is None:
        return keys
    pools = _checksums(keys) % POOLS
    for column in (column.as_text() for column in groups):
        checks = column.map(_checksums(pa.array(column.levels, pa.string())), 0)
        pools = scrambled((pools + checks).astype(np.uint64)).astype(np.int64)
    return pa.array(pools)


def _checksums(texts: pa.Array) -> Array:
    return np.array([zlib.crc32(text.encode()) for text in texts.to_pylist()], np.int64)


def taken_for_persons(name: str) -> str:
    """The note on a column that `person_column` has found."""
    return (
        f"The rows that share a value in column {name!r} look like one person's, so they count as "
        f'one person. To confirm that, set person = "{name}" in the rule file. If every row is '
        "another person, set independent = true."
    )


def looks_like_ids(name: str, cells: pa.ChunkedArray) -> bool:
    """Whether a column that tells persons apart does nothing else, unlike their yearly incomes."""
    column = comparable(read_column(ids_in(cells)))
    if not isinstance(column, Numbers) or ID_NAME.search(name):
        return True
    values = np.unique(column.values[np.isfinite(column.values)])
    one_length = values[0] >= 1e5 and len({*np.floor(np.log10(values))}) == 1
    return bool(one_length or np.median(np.diff(values)) == 1)


def person_column(
    columns: Mapping[str, pa.ChunkedArray],
    groups: Collection[str],
    taken: Collection[str],
    outcomes: Sequence[pa.ChunkedArray],
    sampled: float = 1.0,
) -> str | None:
    """The name of the column whose equal cells look like one person's rows, if there is one.

    The rows may be a random sample, the share `sampled` of a file. Rules group them by the columns
    `groups`, and judge their `outcomes`. The columns that are `taken` have some other role.
    """
    free = [name for name in columns if name not in (*groups, *taken)]
    if not (repeating := [name for name in free if _repeats(columns[name])]):
        return None
    read = {name: read_column(cells) for name, cells in columns.items()}
    kinds = attributes_among(read)
    traits = {n: codes_of(comparable(read[n])) for n in read if n in kinds or n in groups}
    found = []
    judged = cache(lambda: _outcomes(outcomes))
    ranks = cache(lambda name: _ranks(read[name]))
    for name in (name for name in repeating if name not in traits):
        if (ids := _codes(columns[name])) is None:
            continue
        kept = {trait: keeps(ids, codes) for trait, codes in traits.items()}
        kept = {trait: answer for trait, answer in kept.items() if answer is not None}
        # A postcode may lie within one group of a rule by region, but it mixes the sexes.
        telling = [trait for trait in kept if kinds.get(trait) == SEX] or kept
        if telling and not any(kept[trait] for trait in telling):
            continue
        is_id = looks_like_ids(name, columns[name])
        if not (is_id or any(keeps(ids, traits[trait], EXACTLY) for trait in telling)):
            continue
        strata = [traits[t] for t in kept if kept[t] and traits[t].max() < MAX_GROUPS]
        likeness = _Likeness(ids, strata, sampled, keeps_groups=bool(telling))
        others = (ranks(n) for n in free if telling and n != name and n not in traits)
        if any(map(likeness.in_outcome, judged())) or any(map(likeness.in_other, others)):
            found.append((not is_id, not ID_NAME.search(name), name))
    return min(found, key=lambda entry: entry[:2])[2] if found else None


def _repeats(cells: pa.ChunkedArray) -> bool:
    counts = np.asarray(pc.value_counts(as_ids(cells)).field("counts"))
    return bool(np.count_nonzero(counts > 1) >= MIN_PERSONS)


def _codes(cells: pa.ChunkedArray) -> Array | None:
    """A code for each id, in their order, or None if the column holds fractions, as no ids do."""
    ids = ids_in(cells)
    if isinstance(column := comparable(read_column(ids)), Numbers):
        if np.nanmax(np.abs(column.values), initial=0) >= 2**53:  # floats would merge these
            column = read_column(ids.dictionary_encode()).as_text().merged()[0]
        elif (np.nan_to_num(column.values) % 1).any():
            return None
    codes = codes_of(column)
    counts = np.bincount(codes + 1, minlength=3)[1:]
    stands_out = counts.max() > 10 * np.sort(counts)[-2]  # it means that the id is not known
    return np.where(stands_out & (codes == counts.argmax()), -1, codes)


def _outcomes(outcomes: Sequence[pa.ChunkedArray]) -> list[Array]:
    """The outcomes' ranks, and each pair's product and difference, as errors and residuals."""
    ranks = [_ranks(read_column(cells)) for cells in outcomes]
    return [*ranks, *(mixed for a, b in combinations(ranks, 2) for mixed in (a * b, a - b))]


def _ranks(column: Column) -> Array:
    ranks = rankdata(codes_of(comparable(column)))
    return np.asarray(ranks - ranks.mean())


class _Likeness:
    """How alike the rows of one id are, beyond what the `strata` that they share explain."""

    def __init__(self, ids: Array, strata: list[Array], sampled: float, keeps_groups: bool) -> None:
        self._known, self._keeps_groups = ids >= 0, keeps_groups
        self._ids = np.unique(ids[self._known], return_inverse=True)[1]
        joint = np.column_stack([0 * ids, *strata])[self._known]
        self._strata = np.unique(joint, axis=0, return_inverse=True)[1].ravel()
        self._sizes = np.bincount(self._ids).astype(float)
        self._pairs = self._sizes @ (self._sizes - 1)
        self._others = self._pairs / len(self._ids) / sampled
        """How many other rows of its id a row has in the whole file."""

    def in_outcome(self, values: Array) -> bool:
        within, beyond, error = self._correlations(values)
        if not self._keeps_groups:  # no column shows whether the rows mix people, so ask for more
            return beyond > max(ALIKE, CLEARLY * error)
        least = min(ALIKE, (DESIGN_EFFECT - 1) / self._others)
        return within > max(FIXED, CLEARLY * error) or beyond > max(least, CLEARLY * error)

    def in_other(self, values: Array) -> bool:
        _, beyond, error = self._correlations(values)
        return beyond > max(FIXED, CLEARLY * error)

    def _correlations(self, values: Array) -> tuple[float, float, float]:
        """The intraclass correlation, its excess over that of neighbouring ids, and its standard error.

        With residuals r of variance v, the first is the mean of r[i] r[j] / v over the pairs of rows
        of one id. Its error is the one that it would have if the residuals' signs were random.
        """
        values = values[self._known]
        r = values - (np.bincount(self._strata, values) / np.bincount(self._strata))[self._strata]
        if np.allclose(r, 0):
            return 0.0, 0.0, np.inf
        sums, squares, fourths = (np.bincount(self._ids, (r / r.std()) ** k) for k in (1, 2, 4))
        within = (sums @ sums - squares.sum()) / self._pairs
        neighbours = sums[1:] @ sums[:-1] / (self._sizes[1:] @ self._sizes[:-1])
        error = np.sqrt(2 * max(squares @ squares - fourths.sum(), 0)) / self._pairs
        return within, within - max(neighbours, 0), error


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
