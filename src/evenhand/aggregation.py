"""Rows that are alike in all that the rules read, merged into one: the cell totals of a stream or shard."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.inputs.columns import Column, Numbers, arrow_of
from evenhand.inputs.labels import weight_unit
from evenhand.inputs.sensitive import Sensitive, required
from evenhand.inputs.tables import Table
from evenhand.inputs.weights import RowWeights
from evenhand.rates.layouts import check_groups
from evenhand.rules import Rule, columns_of
from evenhand.utils.checks import Array
from evenhand.utils.sampling import EvenSample

MAX_SAMPLED = 1_000_000
"""Quantiles are exact up to this many rows. Past it, they are those of evenly spaced rows."""
TOTALS = ("weights", "squares", "counted", "copies")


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
    """Rounds the columns that rules only compare with cut points down to those points."""

    def __init__(self, rules: Sequence[Rule], samples: Mapping[str, Array]) -> None:
        self.columns, self.samples = columns_of(rules), samples
        self._points: dict[str, list[float]] = {name: [] for name in self.columns}
        self.categories: set[str] = set()
        exact: set[str] = set()
        for rule in rules:
            grouping = rule.grouping
            for name, points in grouping.cut_points(rule.fixed, samples):
                self._points[name] += points
            self.categories.update(axis for axis in grouping.discrete_axes if isinstance(axis, str))
            if grouping.reads_exact_numbers:
                exact.update(grouping.column_names)
        self._exact = exact | self.categories

    def of(self, table: Table | None) -> list[Column]:
        sensitive = None if table is None else Sensitive([table], self.columns)
        return [self._column(name, required(sensitive)) for name in self.columns]

    def _column(self, name: str, sensitive: Sensitive) -> Column:
        if name in self.categories and not self._points[name]:
            return sensitive.column(name)
        values = sensitive.numbers(name)  # a stray cell is refused here, while its row is known
        if name in self._exact:
            return sensitive.column(name) if name in self.categories else Numbers(values)
        points = np.append(-np.inf, np.unique(self._points[name]))
        return Numbers(
            np.where(np.isnan(values), np.nan, points[np.searchsorted(points, values, "right") - 1])
        )


@dataclass(frozen=True)
class AggregatedRows:
    """Key columns named by position, the `TOTALS` of the rows with those keys, and the first of them."""

    table: pa.Table
    declared: list[bool]

    @classmethod
    def of(cls, keys: Sequence[Column], weights: Array, rows: Array) -> "AggregatedRows":
        """The rows as they are, not yet merged."""
        arrays = [arrow_of(key) for key in keys]
        declared = [pa.types.is_dictionary(array.type) for array in arrays]
        columns = {
            str(at): a.dictionary_decode() if declared[at] else a for at, a in enumerate(arrays)
        }
        totals = (weights, weights**2, 1.0 * (weights > 0), np.ones(len(weights)))
        return cls(
            pa.table(columns | dict(zip(TOTALS, totals, strict=True)) | {"first": rows}), declared
        )

    @classmethod
    def stacked(cls, parts: Sequence["AggregatedRows"]) -> "AggregatedRows":
        tables = [part.table for part in parts]
        for key in map(str, range(len(parts[0].declared))):
            if len({table[key].type for table in tables}) > 1:  # numbers here and text there
                tables = [
                    t.set_column(
                        int(key),
                        key,
                        arrow_of(Table(t, "").column(key).as_text()).dictionary_decode(),
                    )
                    for t in tables
                ]
        return cls(pa.concat_tables(tables), parts[0].declared)

    def __len__(self) -> int:
        return len(self.table)

    def take(self, rows: Array) -> "AggregatedRows":
        return AggregatedRows(self.table.take(rows), self.declared)

    def merged(self) -> "AggregatedRows":
        return self.with_places(False)[0]

    def with_places(self, wanted: bool = True) -> tuple["AggregatedRows", Array]:
        """Merged, with the place that each row went to."""
        keys = [str(at) for at in range(len(self.declared))]
        sums = [*((name, "sum") for name in TOTALS), ("first", "min"), *[("row", "list")] * wanted]
        table = self.table.append_column("row", [np.arange(len(self))]) if wanted else self.table
        table = table.group_by(keys, use_threads=False).aggregate(sums)
        places = np.empty(len(self) * wanted, np.intp)
        if wanted:
            lists = table["row_list"].combine_chunks()
            places[lists.flatten().to_numpy()] = lists.value_parent_indices().to_numpy()
        merged = table.select([*keys, *(f"{name}_{how}" for name, how in sums[:5])])
        return AggregatedRows(merged.rename_columns(self.table.column_names), self.declared), places

    def key(self, position: int) -> pa.Array:
        values = self.table.column(position % len(self.declared)).combine_chunks()
        return values.dictionary_encode() if self.declared[position] else values

    def total(self, name: str) -> Array:
        return np.asarray(self.table[name].to_numpy())

    def row_weights(self) -> RowWeights:
        weights, squares, counted, row_counts = map(self.total, TOTALS)
        unit = weight_unit(weights.sum(), row_counts.sum())
        return RowWeights(weights / unit, np.array([squares / unit**2, counted]))

    def sensitive(self, binner: Binner) -> Sensitive | None:
        """The first keys must be those that `binner` gave."""
        names = binner.columns
        if not names:
            return None
        table = Table({name: self.key(at) for at, name in enumerate(names)}, "sensitive_features")
        return Sensitive([table], names, self.total("copies"), binner.samples)


def aggregate(parts: Iterator[AggregatedRows], binner: Binner) -> AggregatedRows:
    """Merge a stream, in memory that grows with its distinct rows alone."""
    held: list[AggregatedRows] = []
    for part in parts:
        held.append(part.merged())
        if sum(map(len, held[1:])) > max(len(held[0]), 1 << 16):
            held = [AggregatedRows.stacked(held).merged()]
            for at, name in enumerate(binner.columns):
                values = (
                    pc.count_distinct(held[0].table.column(at)).as_py()
                    if name in binner.categories
                    else 0
                )
                check_groups(
                    values, f"Column {name!r} makes at least", "Is it continuous, or an id?"
                )
    return AggregatedRows.stacked(held).merged()
