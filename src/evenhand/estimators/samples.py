"""From the arguments of `fit` to the rows that train and the rows that judge."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier

from evenhand.constraints.groups import categories_of
from evenhand.constraints.layouts import joint_codes
from evenhand.constraints.system import bind
from evenhand.inputs.checks import Array
from evenhand.inputs.labels import Classes, read_labels, read_weights
from evenhand.inputs.mass import Mass
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import Table, check_aligned
from evenhand.learners.base import Rows, log_loss
from evenhand.learners.boosters import start_run
from evenhand.learners.refitting import plain_signs
from evenhand.rules.groupings import axes_of, continuous
from evenhand.rules.rules import Rule, columns_of
from evenhand.solvers.sample import Sample

TRAIN, JUDGED, UNTOUCHED = range(3)
"""What a row or query is for."""
Reader = Callable[[Any, str], Array]
SMALL_GROUP = 1000
"""Judged rows. In larger groups the luck of the split moves a rate by less than about 0.01."""

pilots: ContextVar[list[Array] | None] = ContextVar("pilots", default=None)
"""While this holds a list, fits on the same rows share their pilot scores through it."""


@dataclass(frozen=True)
class Partitions:
    """In the place of X: Dask's delayed tuples of X, y, sensitive_features and sample_weight."""

    parts: list[Any]


@dataclass(frozen=True)
class Given:
    """One set of rows as the user passed it, checked."""

    features: Table
    labels: Array
    weights: Array
    sensitive: Table | None

    @classmethod
    def read(
        cls,
        X: Any,
        y: Any,
        sensitive: Any,
        weights: Any,
        suffix: str = "",
        reader: Reader = read_labels,
        weigher: Callable[[Any, int, str], Array] = read_weights,
    ) -> "Given":
        names = [name + suffix for name in ("X", "y", "sensitive_features", "sample_weight")]
        features = Table(X, names[0])
        labels = reader(y, names[1])
        check_aligned(**dict(zip(names, (X, y, sensitive, weights), strict=True)))
        table = None if sensitive is None else Table(sensitive, names[2])
        return cls(features, labels, weigher(weights, len(labels), names[3]), table)

    @classmethod
    def validation(
        cls, X: Any, y: Any, sensitive: Any, weights: Any, reader: Reader = read_labels
    ) -> "Given | None":
        if X is None and y is None and sensitive is None and weights is None:
            return None
        if X is None or y is None:
            raise ValueError("Validation rows need both X_val and y_val.")
        return cls.read(X, y, sensitive, weights, "_val", reader)

    def take(self, rows: Array) -> "Given":
        weights = read_weights(self.weights[rows], len(rows))
        return Given(
            self.features.take(rows),
            self.labels[rows],
            weights,
            self.sensitive and self.sensitive.take(rows),
        )


def divide_rows(
    rules: Sequence[Rule],
    classes: Classes,
    given: Given,
    validation: Given | None,
    holdout: float,
    seed: int,
    booster: Any,
) -> tuple[Sample, Sample]:
    """The training sample and the judged one: one object if nothing is held out.

    Given the user's `booster`, a split that has small groups is also stratified by a pilot model's scores.
    """
    parts = [given] if validation is None else [given, validation]
    labels = np.concatenate([classes.encode(part.labels, "y_val") for part in parts])
    weights = np.concatenate([part.weights for part in parts])
    sensitive = sensitive_of(parts, rules)
    if validation is not None:
        judged = np.arange(len(labels)) >= len(given.labels)
    elif holdout and rules:
        codes = _group_codes(rules, sensitive)
        small = any(
            np.unique_counts(column).counts.min() * holdout < SMALL_GROUP for column in codes
        )
        everyone = Rows(given.features, labels, weights)
        pilot = (
            _pilot_scores(everyone, booster.n_jobs, seed) if booster is not None and small else None
        )
        strata = joint_codes(np.column_stack([weights > 0, labels, *codes]).astype(np.int32))[0]
        judged = hold_out(strata, pilot, holdout, seed)
    else:
        constraints = bind(rules, labels, Mass(weights), sensitive)
        whole = Sample(
            given.features, labels, weights, constraints, given.sensitive, given.features
        )
        return whole, whole
    constraints = bind(rules, labels, Mass(weights), sensitive, judged)
    samples = []
    for rows, part in zip(map(np.flatnonzero, (~judged, judged)), (given, parts[-1]), strict=True):
        if not weights[rows].any():
            raise ValueError(
                f"holdout={holdout} of {len(labels):,} rows leaves none to train on or none to "
                "judge on. Give more rows, or set holdout=0."
            )
        features, groups = part.features, part.sensitive
        if validation is None:
            features, groups = features.take(rows), groups and groups.take(rows)
        samples.append(
            Sample(features, labels[rows], weights[rows], constraints.take(rows), groups, features)
        )
    return samples[0], samples[1]


def sensitive_tables(parts: list[Given]) -> list[Table]:
    tables = [part.sensitive for part in parts if part.sensitive is not None]
    if 0 < len(tables) < len(parts):
        raise ValueError("Give both sensitive_features and sensitive_features_val, or neither.")
    return tables


def sensitive_of(parts: list[Given], rules: Sequence[Rule]) -> Sensitive | None:
    tables = sensitive_tables(parts)
    return Sensitive(tables, columns_of(rules)) if tables else None


def _group_codes(rules: Sequence[Rule], sensitive: Sensitive | None) -> list[Array]:
    grouped = [rule.by for rule in rules if not continuous(rule.by)]
    axes = dict.fromkeys(axis for by in grouped for axis in axes_of(by))
    return [] if sensitive is None else [categories_of(axis, sensitive).codes for axis in axes]


def _pilot_scores(rows: Rows, jobs: int | None, seed: int) -> Array:
    """Ten trees' scores. A small group's held-out rows are then more typical of all its rows,
    and training has less luck of the split to chase."""
    kept = pilots.get()
    if kept:
        return kept[0]
    pilot = LGBMClassifier(n_estimators=10, learning_rate=0.4, n_jobs=jobs)
    run = start_run(pilot, rows, rows.features, seed)
    objective = partial(log_loss, plain_signs(rows.labels, run.weights))
    for _ in range(run.rounds):
        run.grow(objective)
    scores = run.train_scores()
    if kept is not None:
        kept.append(scores)
    return scores


def hold_out(strata: Array, scores: Array | None, share: float, seed: int) -> Array:
    """A share of every stratum, as near as whole rows allow: evenly along `scores`, or at random."""
    generator = np.random.default_rng(seed)
    order = generator.permutation(len(strata))
    for key in [strata] if scores is None else [scores, strata]:
        order = order[np.argsort(key[order], kind="stable")]
    taken = np.floor(generator.random() + share * np.arange(len(strata) + 1))
    held = np.empty(len(strata), bool)
    held[order] = np.diff(taken) > 0
    return held
