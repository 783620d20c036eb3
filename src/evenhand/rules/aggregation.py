"""Aggregation: rows that agree in every column that the rules read are merged into one weighted row.

A stream of batches or a Dask shard is reduced to such totals, on which rules work as they do on rows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.columns import Column, Numbers, arrow_of
from evenhand.data.labels import weight_unit
from evenhand.data.persons import if_repeated, person_codes
from evenhand.data.sensitive import Sensitive, required
from evenhand.data.singles import lower_edges
from evenhand.data.tables import DataTable
from evenhand.data.weights import RowWeights
from evenhand.rules.declarations import Rule
from evenhand.rules.groupings.axes import Bins, column_of
from evenhand.rules.rates.layouts import check_groups
from evenhand.rules.rule_sets import columns_of
from evenhand.utils.checks import Array
from evenhand.utils.sampling import EvenSample

MAX_SAMPLED = 1_000_000
"""Quantiles are exact up to this many rows. Past it, they are those of evenly spaced rows."""
TOTALS = ("weights", "squares", "counted", "copies")
"""The sums of weights and of squared weights, and the counts of rows with weight and of all rows."""


def quantile_columns(rules: Iterable[Rule]) -> list[str]:
    """The columns whose cut points have to be found before rows can be merged."""
    unfixed = (rule.grouping for rule in rules if rule.fixed is None)
    return list(dict.fromkeys(name for grouping in unfixed for name in grouping.quantile_columns))


def subsample(parts: Iterable[Array]) -> Array:
    """All of the values or, if they are too many, every second, fourth, ... of them."""
    sample = EvenSample(MAX_SAMPLED, np.concatenate)
    for values in parts:
        sample.add(values)
    return sample.rows


class Binner:
    """Rounds a column down to its cut points, where the rules only compare it with those points."""

    def __init__(self, rules: Sequence[Rule], samples: Mapping[str, Array]) -> None:
        self.columns, self.samples = columns_of(rules), samples
        self._points: dict[str, list[float]] = {name: [] for name in self.columns}
        self.categories: set[str] = set()
        exact: set[str] = set()
        settled = (pair for rule in rules for pair in zip_longest(rule.groupings, [rule.fixed]))
        for grouping, fixed in ((part, fixed) for by, fixed in settled for part in by.parts):
            for name, points in grouping.cut_points(fixed, samples):
                self._points[name] += points
            named = (axis for axis in grouping.discrete_axes if not isinstance(axis, Bins))
            self.categories.update(map(column_of, named))
            if grouping.reads_exact_numbers:
                exact.update(grouping.column_names)
        self._exact = exact | self.categories

    def of(self, table: DataTable | None) -> list[Column]:
        """The sensitive columns that the rules read, each as coarse as the rules allow."""
        sensitive = None if table is None else Sensitive([table], self.columns)
        return [self._column(name, required(sensitive)) for name in self.columns]

    def _column(self, name: str, sensitive: Sensitive) -> Column:
        if name in self.categories and not self._points[name]:
            return sensitive.column(name)
        values = sensitive.numbers(name)  # refuses an unparseable value while its row is known
        if name in self._exact:
            return sensitive.column(name) if name in self.categories else Numbers(values)
        points = np.append(-np.inf, np.unique(self._points[name]))
        rounded = points[np.searchsorted(lower_edges(points), values, "right") - 1]
        return Numbers(np.where(np.isnan(values), np.nan, rounded))


@dataclass(frozen=True)
class AggregatedRows:
    """A table of key columns, named by their positions, then the `TOTALS` and the first row's number.

    `declared` says of each key whether its column was declared to be categorical.
    """

    table: pa.Table
    declared: list[bool]

    @classmethod
    def of(cls, keys: Sequence[Column | pa.Array], weights: Array, rows: Array) -> "AggregatedRows":
        """One entry for each row, before merging."""
        arrays = [key if isinstance(key, pa.Array) else arrow_of(key) for key in keys]
        declared = [pa.types.is_dictionary(array.type) for array in arrays]
        plain = [a.dictionary_decode() if d else a for a, d in zip(arrays, declared, strict=True)]
        totals = weights, weights**2, 1.0 * (weights > 0), np.ones(len(weights))
        names = [*map(str, range(len(keys))), *TOTALS, "first"]
        return cls(pa.table([*plain, *totals, rows], names=names), declared)

    @classmethod
    def stacked(cls, parts: Sequence["AggregatedRows"]) -> "AggregatedRows":
        """Concatenate the parts. A key that is numbers in one part and text in another becomes text."""
        tables = [part.table for part in parts]
        for index, key in enumerate(tables[0].column_names[: len(parts[0].declared)]):
            if len({table[key].type for table in tables}) > 1:
                for position, table in enumerate(tables):
                    text = arrow_of(DataTable(table, "").exact(key).as_text()).dictionary_decode()
                    tables[position] = table.set_column(index, key, text)
        return cls(pa.concat_tables(tables), parts[0].declared)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice) -> "AggregatedRows":
        return AggregatedRows(self.table[rows], self.declared)

    def take(self, rows: Array) -> "AggregatedRows":
        return AggregatedRows(self.table.take(rows), self.declared)

    def merged(self) -> "AggregatedRows":
        """One row for each distinct combination of the keys."""
        return self._merge(self.table)[0]

    def merged_with_positions(self) -> tuple["AggregatedRows", Array]:
        """The merged rows and, for each original row, the position of its merged row."""
        numbered = self.table.append_column("row", [np.arange(len(self))])
        merged, grouped = self._merge(numbered, ("row", "list"))
        members, positions = grouped["row_list"].combine_chunks(), np.empty(len(self), np.intp)
        positions[members.flatten().to_numpy()] = members.value_parent_indices().to_numpy()
        return merged, positions

    def _merge(self, table: pa.Table, *extra: tuple[str, str]) -> tuple["AggregatedRows", pa.Table]:
        """The merged rows, and Arrow's own result, which also has the `extra` aggregates."""
        keys = table.column_names[: len(self.declared)]
        sums = [*((name, "sum") for name in TOTALS), ("first", "min")]
        grouped = table.group_by(keys, use_threads=False).aggregate([*sums, *extra])
        merged = grouped.select([*keys, *map("_".join, sums)])
        return replace(self, table=merged.rename_columns(self.table.column_names)), grouped

    def key(self, position: int) -> pa.Array:
        values = self.table.column(position % len(self.declared)).combine_chunks()
        return values.dictionary_encode() if self.declared[position] else values

    def total(self, name: str) -> Array:
        return np.asarray(self.table[name].to_numpy())

    def row_weights(self, ids: pa.Array | None = None) -> RowWeights:
        """`ids` is the key that names the rows' persons, if there is one."""
        weights, squares, counted, row_counts = map(self.total, TOTALS)
        unit = weight_unit(weights.sum(), row_counts.sum())
        person = None if ids is None else if_repeated(person_codes(ids), row_counts)
        return RowWeights(weights / unit, np.array([squares / unit**2, counted]), person)

    def sensitive(self, binner: Binner) -> Sensitive | None:
        """The sensitive columns of these rows, whose first keys must be those that `binner` gave."""
        names = binner.columns
        if not names:
            return None
        table = DataTable({name: self.key(k) for k, name in enumerate(names)}, "sensitive_features")
        return Sensitive([table], names, self.total("copies"), binner.samples)


def aggregate(parts: Iterator[AggregatedRows], binner: Binner) -> AggregatedRows:
    """Merge a stream, in memory that grows with its distinct rows alone."""
    held: list[AggregatedRows] = []
    for part in parts:
        held.append(part.merged())
        if sum(map(len, held[1:])) > max(len(held[0]), 1 << 16):
            held = [AggregatedRows.stacked(held).merged()]
            for index, name in enumerate(binner.columns):
                if name in binner.categories:
                    count = pc.count_distinct(held[0].table.column(index)).as_py()
                    cause = f"Column {name!r} makes at least"
                    check_groups(count, cause, "Is it continuous, or an id?")
    return AggregatedRows.stacked(held).merged()
