"""What a worker does with its rows. Totals leave it, and for two checks a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.aggregation import AggregatedRows, Binner, subsample
from evenhand.fitting.provenance import fingerprint
from evenhand.inputs.columns import Column, Numbers, arrow_of, stack
from evenhand.inputs.dataset import Arguments, Dataset, Part, sensitive_of, sensitive_tables
from evenhand.inputs.labels import Classes, distinct, unscaled_weights
from evenhand.inputs.sensitive import required
from evenhand.inputs.tables import Table
from evenhand.models.predictor import Predictor
from evenhand.rules import Rule, columns_of
from evenhand.tasks.splitting import hold_out
from evenhand.utils.checks import Array

RawPart = tuple[Any, Any, Any, Any]
"""One partition's X, y, sensitive_features and sample_weight."""


@dataclass(frozen=True)
class Shard:
    """The weights of `given` are as the user gave them. `place` is each row's position in `totals`."""

    given: Dataset
    role: Array
    totals: AggregatedRows | None = None
    place: Array | None = None


def count_rows(part: RawPart) -> int:
    return len(part[0])


def load(training: list[RawPart], validation: list[RawPart]) -> Shard:
    read = partial(Dataset.read, weigher=unscaled_weights)
    parts = [read(Arguments(*part)) for part in training] + [
        read(Arguments(*part), "_val") for part in validation
    ]
    roles = [Part.TRAIN] * len(training) + [Part.VALIDATION] * len(validation)
    return Shard(joined(parts), np.repeat(roles, [len(part.labels) for part in parts]))


def joined(parts: list[Dataset]) -> Dataset:
    sensitive = sensitive_tables(parts)
    return Dataset(
        _stacked([part.features for part in parts], Table.column),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.weights for part in parts]),
        _stacked(sensitive, Table.exact) if sensitive else None,
    )


def some_rows(shard: Shard, step: int) -> Dataset:
    given, rows = shard.given, np.arange(0, len(shard.role), step)
    sensitive = given.sensitive and given.sensitive.take(rows)
    return joined(
        [Dataset(given.features.take(rows), given.labels[rows], given.weights[rows], sensitive)]
    )


def _stacked(tables: list[Table], read: Callable[[Table, str], Column]) -> Table:
    first = tables[0]
    columns = {
        name: arrow_of(stack([read(table, name) for table in tables])) for name in first.headings()
    }
    return Table(pa.table(columns) if first.names else np.asarray(columns["0"]), first.argument)


@dataclass(frozen=True)
class Survey:
    """`text` names the features that are no numbers here."""

    names: list[str]
    text: set[str]
    classes: Array
    samples: dict[str, Array]
    rows: int
    fingerprint: str


def survey(shard: Shard, rules: Sequence[Rule], quantile_columns: list[str]) -> Survey:
    given = shard.given
    names = given.features.headings()
    text = {name for name in names if not isinstance(given.features.typed(name), Numbers)}
    sensitive = sensitive_of([given], columns_of(rules))
    samples = {name: subsample([required(sensitive).numbers(name)]) for name in quantile_columns}
    return Survey(
        names, text, distinct(given.labels, "y"), samples, len(given.labels), fingerprint([given])
    )


def count_categories(shard: Shard, names: list[str]) -> list[dict[str, int]]:
    training = shard.given.features.take(np.flatnonzero(shard.role == Part.TRAIN))
    columns = (training.column(name).as_text() for name in names)
    return [dict(zip(text.levels, text.counts().tolist(), strict=True)) for text in columns]


def _unmerged(shard: Shard, binner: Binner, *keys: Array) -> AggregatedRows:
    given = shard.given
    columns = [*binner.of(given.sensitive), *(Numbers(1.0 * key) for key in keys)]
    return AggregatedRows.of(columns, given.weights, np.arange(len(given.weights)))


def divide(
    shard: Shard, seed: int, binner: Binner, classes: Classes, aside: float, holdout: float
) -> Shard:
    """Give each row its role. The keys of the totals end with the label and the role."""
    labels, role = classes.encode(shard.given.labels, "y"), shard.role.copy()
    role[(role == Part.TRAIN) & (np.random.default_rng([seed, 1]).random(len(role)) < aside)] = (
        Part.CERTIFICATION
    )
    free = np.flatnonzero(role == Part.TRAIN)
    strata = _unmerged(shard, binner, labels).with_places()[1]
    role[free[hold_out(strata[free], None, holdout, seed)]] = Part.VALIDATION
    totals, place = _unmerged(shard, binner, labels, role).with_places()
    return Shard(replace(shard.given, labels=labels), role, totals, place)


def totals_of(shard: Shard) -> AggregatedRows | None:
    return shard.totals


def decided(shard: Shard, binner: Binner, predictor: Predictor, role: int) -> AggregatedRows:
    """Totals of the rows in one role, whose keys end with the label and the finished model's decision."""
    rows, decisions = np.flatnonzero(shard.role == role), np.zeros(len(shard.role))
    decisions[rows] = predictor.scores(shard.given.features.take(rows), None) > 0
    return _unmerged(shard, binner, shard.given.labels, decisions).take(rows).merged()
