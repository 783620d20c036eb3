"""What a worker does with its rows. Totals leave it, and for two checks a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.constraints.condensing import Coarsener, Condensed, thinned
from evenhand.constraints.groups import required
from evenhand.estimators.provenance import fingerprint
from evenhand.estimators.samples import (
    JUDGED,
    TRAIN,
    UNTOUCHED,
    Given,
    hold_out,
    sensitive_of,
    sensitive_tables,
)
from evenhand.inputs.checks import Array
from evenhand.inputs.columns import Column, Numbers, arrow_of, stack
from evenhand.inputs.labels import Classes, distinct, unscaled_weights
from evenhand.inputs.tables import Table
from evenhand.rules.rules import Rule
from evenhand.solvers.decider import Decider

Part = tuple[Any, Any, Any, Any]
"""One partition's X, y, sensitive_features and sample_weight."""


@dataclass(frozen=True)
class Shard:
    """The weights of `given` are as the user gave them. `place` is each row's position in `totals`."""

    given: Given
    role: Array
    totals: Condensed | None = None
    place: Array | None = None


def count_rows(part: Part) -> int:
    return len(part[0])


def load(training: list[Part], validation: list[Part]) -> Shard:
    read = partial(Given.read, weigher=unscaled_weights)
    parts = [read(*part) for part in training] + [read(*part, "_val") for part in validation]
    roles = [TRAIN] * len(training) + [JUDGED] * len(validation)
    return Shard(joined(parts), np.repeat(roles, [len(part.labels) for part in parts]))


def joined(parts: list[Given]) -> Given:
    sensitive = sensitive_tables(parts)
    return Given(
        _stacked([part.features for part in parts], Table.column),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.weights for part in parts]),
        _stacked(sensitive, Table.exact) if sensitive else None,
    )


def some_rows(shard: Shard, step: int) -> Given:
    given, rows = shard.given, np.arange(0, len(shard.role), step)
    sensitive = given.sensitive and given.sensitive.take(rows)
    return joined(
        [Given(given.features.take(rows), given.labels[rows], given.weights[rows], sensitive)]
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


def survey(shard: Shard, rules: Sequence[Rule], quantiled: list[str]) -> Survey:
    given = shard.given
    names = given.features.headings()
    text = {name for name in names if not isinstance(given.features.typed(name), Numbers)}
    sensitive = sensitive_of([given], rules)
    samples = {name: thinned([required(sensitive).numbers(name)]) for name in quantiled}
    return Survey(
        names, text, distinct(given.labels, "y"), samples, len(given.labels), fingerprint([given])
    )


def count_categories(shard: Shard, names: list[str]) -> list[dict[str, int]]:
    training = shard.given.features.take(np.flatnonzero(shard.role == TRAIN))
    columns = (training.column(name).as_text() for name in names)
    return [dict(zip(text.levels, text.counts().tolist(), strict=True)) for text in columns]


def _unmerged(shard: Shard, coarsener: Coarsener, *keys: Array) -> Condensed:
    given = shard.given
    columns = [*coarsener.of(given.sensitive), *(Numbers(1.0 * key) for key in keys)]
    return Condensed.of(columns, given.weights, np.arange(len(given.weights)))


def divide(
    shard: Shard, seed: int, coarsener: Coarsener, classes: Classes, aside: float, holdout: float
) -> Shard:
    """Give each row its role. The keys of the totals end with the label and the role."""
    labels, role = classes.encode(shard.given.labels, "y"), shard.role.copy()
    role[(role == TRAIN) & (np.random.default_rng([seed, 1]).random(len(role)) < aside)] = UNTOUCHED
    free = np.flatnonzero(role == TRAIN)
    strata = _unmerged(shard, coarsener, labels).with_places()[1]
    role[free[hold_out(strata[free], None, holdout, seed)]] = JUDGED
    totals, place = _unmerged(shard, coarsener, labels, role).with_places()
    return Shard(replace(shard.given, labels=labels), role, totals, place)


def totals_of(shard: Shard) -> Condensed | None:
    return shard.totals


def decided(shard: Shard, coarsener: Coarsener, decider: Decider, role: int) -> Condensed:
    """Totals of the rows in one role, whose keys end with the label and the finished model's decision."""
    rows, decisions = np.flatnonzero(shard.role == role), np.zeros(len(shard.role))
    decisions[rows] = decider.scores(shard.given.features.take(rows), None) > 0
    return _unmerged(shard, coarsener, shard.given.labels, decisions).take(rows).merged()
