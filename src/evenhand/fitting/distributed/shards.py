"""The tasks that a worker runs on its own rows. Only totals and small samples leave it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.data.columns import Column, Numbers, arrow_of, stack
from evenhand.data.dataset import Arguments, Dataset, Part, sensitive_of, sensitive_tables
from evenhand.data.labels import Classes, all_classes, read_labels, unscaled_weights
from evenhand.data.sensitive import required
from evenhand.data.tables import DataTable
from evenhand.fitting.provenance import fingerprint
from evenhand.fitting.sketch import row_hashes
from evenhand.models.predictor import Predictor
from evenhand.rules.aggregation import AggregatedRows, Binner, subsample
from evenhand.rules.declarations import Rule
from evenhand.rules.rule_sets import checked_rows, columns_of
from evenhand.tasks.rows import RowTask, encoded
from evenhand.tasks.splitting import hold_out, holds_copies
from evenhand.utils.checks import Array

RawPartition = tuple[Any, Any, Any, Any]
"""One partition's X, y, sensitive_features and sample_weight."""


@dataclass(frozen=True)
class Shard:
    """One worker's rows, with their weights as the user gave them and the `Part` that each is in.

    `position` is each row's position among the aggregated rows `totals`.
    """

    data: Dataset
    part: Array
    totals: AggregatedRows | None = None
    position: Array | None = None


def count_rows(part: RawPartition) -> int:
    return len(part[0])


def some_classes(part: RawPartition) -> list[Any]:
    """Up to three of a partition's classes."""
    return all_classes(read_labels(part[1], "y"), "y")[:3].tolist() if len(part[0]) else []


def load(training: list[RawPartition], validation: list[RawPartition], task: RowTask) -> Shard:
    """Check this worker's partitions and join them."""
    read = partial(Dataset.read, reader=task.read_labels, weigher=unscaled_weights)
    datasets = [read(Arguments(*partition)) for partition in training]
    datasets += [read(Arguments(*partition), "_val") for partition in validation]
    parts = [Part.TRAIN] * len(training) + [Part.VALIDATION] * len(validation)
    return Shard(joined(datasets), np.repeat(parts, [len(data.labels) for data in datasets]))


def joined(parts: list[Dataset]) -> Dataset:
    sensitive = sensitive_tables(parts)
    return Dataset(
        _stacked([part.features for part in parts], DataTable.column),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.weights for part in parts]),
        _stacked(sensitive, DataTable.exact) if sensitive else None,
    )


def sample_rows(shard: Shard, total: int) -> Dataset:
    """This shard's part of the rows that `check_features` reads, out of `total` in all shards."""
    data, rows = shard.data, checked_rows(len(shard.part), total)
    features, sensitive = data.features.take(rows), data.sensitive and data.sensitive.take(rows)
    return joined([Dataset(features, data.labels[rows], data.weights[rows], sensitive)])


def _stacked(tables: list[DataTable], read: Callable[[DataTable, str], Column]) -> DataTable:
    first, names = tables[0], tables[0].headings()
    columns = {name: arrow_of(stack([read(table, name) for table in tables])) for name in names}
    return DataTable(pa.table(columns) if first.names else np.asarray(columns["0"]), first.argument)


@dataclass(frozen=True)
class Survey:
    """What the client needs to know of one shard. `text` names its features that are not numbers."""

    names: list[str]
    text: set[str]
    classes: Array
    samples: dict[str, Array]
    rows: int
    fingerprint: str
    copies: bool


def survey(
    shard: Shard, task: RowTask, rules: Sequence[Rule], quantile_columns: list[str]
) -> Survey:
    data = shard.data
    names = data.features.headings()
    text = {name for name in names if not isinstance(data.features.typed(name), Numbers)}
    sensitive = sensitive_of([data], columns_of(rules))
    samples = {name: subsample([required(sensitive).numbers(name)]) for name in quantile_columns}
    classes = task.examples(data.labels)
    copies = holds_copies(rules, data)
    return Survey(names, text, classes, samples, len(data.labels), fingerprint([data]), copies)


def sum_of_hashes(shard: Shard, text: list[str]) -> int:
    """This shard's part of the sum by which a `Sketch` tells the whole table."""
    features = shard.data.features
    return int(row_hashes(features, features.headings(), text).sum())


def count_categories(shard: Shard, names: list[str]) -> list[dict[str, int]]:
    """For each of these text features, how many training rows have each value."""
    training = shard.data.features.take(np.flatnonzero(shard.part == Part.TRAIN))
    columns = (training.column(name).as_text() for name in names)
    return [dict(zip(text.levels, text.counts().tolist(), strict=True)) for text in columns]


def _unmerged(shard: Shard, binner: Binner, *keys: Array) -> AggregatedRows:
    data = shard.data
    columns = [*binner.of(data.sensitive), *(Numbers(1.0 * key) for key in keys)]
    return AggregatedRows.of(columns, data.weights, np.arange(len(data.weights)))


def assign_parts(
    shard: Shard,
    seed: int,
    binner: Binner,
    task: RowTask,
    classes: Classes | None,
    shares: tuple[float, float],
) -> Shard:
    """Move the `shares` of the training rows to the certification and the validation part.

    The keys of the resulting totals end with the label and the part.
    """
    labels, part = encoded(classes, shard.data, "y"), shard.part.copy()
    key = task.merging(labels)
    certifying = np.random.default_rng([seed, 1]).random(len(part)) < shares[0]
    part[(part == Part.TRAIN) & certifying] = Part.CERTIFICATION
    train = np.flatnonzero(part == Part.TRAIN)
    strata = _unmerged(shard, binner, key).merged_with_positions()[1]
    part[train[hold_out(strata[train], shares[1], seed)]] = Part.VALIDATION
    totals, position = _unmerged(shard, binner, key, part).merged_with_positions()
    return Shard(replace(shard.data, labels=labels), part, totals, position)


def decide(
    shard: Shard, binner: Binner, task: RowTask, predictor: Predictor, part: Part, exact: bool
) -> AggregatedRows:
    """The totals of one part's rows. Their keys end with the label and the model's output.

    Unless it must be `exact`, the output is only the decision, so that far more rows merge.
    """
    rows, last = np.flatnonzero(shard.part == part), np.zeros(len(shard.part))
    if len(rows):
        last[rows] = task.outputs(predictor.scores(shard.data.features.take(rows), None), exact)
    return _unmerged(shard, binner, shard.data.labels, last).take(rows).merged()
