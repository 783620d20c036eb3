"""From a rule file and a data file to the arguments of `fit`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from evenhand.files.parquet import Piece
from evenhand.files.reading import Batch, DataFile, Dialect
from evenhand.files.roles import (
    filled_numbers,
    is_id,
    labels_of,
    positive_of,
    row_options,
)
from evenhand.files.rule_file import RuleFile
from evenhand.inputs.cells import interpret
from evenhand.inputs.checks import Array, listing
from evenhand.inputs.columns import Column, Numbers, arrow_of
from evenhand.rules.rules import category_columns


@dataclass(frozen=True)
class Training:
    """A model, not yet fitted, with the arguments for its `fit`."""

    model: Any
    X: pa.Table
    y: Array
    options: dict[str, Any]
    batch: Batch


def summary(model: Any) -> str:
    """Which columns the learner saw, and as what."""
    text = model._decider.categorical()
    kinds = (
        ("numbers", [name for name in model.feature_names_in_ if name not in text]),
        ("categories", text),
    )
    return "\n".join(
        f"Features read as {kind}: {listing(names, 20)}." for kind, names in kinds if names
    )


class TrainingFile:
    """A data file, with its columns in the roles that the rule file gives them.

    For one `piece` of many, `kinds` says which columns are features, and whether they are categories.
    """

    def __init__(
        self,
        rules: RuleFile,
        path: Path,
        dialect: Dialect,
        piece: Piece | None = None,
        kinds: Mapping[str, bool] | None = None,
    ) -> None:
        settings = rules.settings
        if settings.label is None:
            raise ValueError(
                'The rule file must name the column to predict, as in label = "income".'
            )
        if settings.label in settings.keep:
            raise ValueError(
                f"The label {settings.label!r} cannot be a feature: take it out of keep."
            )
        self._rules, self._label = rules, settings.label
        roles = [settings.label, *rules.needed]
        listed = [*settings.drop, *settings.keep, *settings.categorical]
        self._kinds = kinds or dict.fromkeys(settings.categorical, True)
        groups = category_columns(rules.rules)
        self.file = DataFile(path, dialect, [*roles, *listed, *self._kinds], (), groups, piece)
        excluded = {"", *roles, *settings.drop} - set(settings.keep)
        self._features = list(kinds or (name for name in self.file.names if name not in excluded))
        self.used = list(dict.fromkeys([*self._features, *roles]))
        self.as_is = [*rules.as_is, *(name for name, text in self._kinds.items() if text)]

    def columns(self, batch: Batch) -> dict[str, Column]:
        with batch.naming_rows():
            return {name: self._column(batch, name) for name in self._features}

    def _column(self, batch: Batch, name: str) -> Column:
        if name not in self._kinds:
            return interpret(name, batch.column(name))
        return batch.column(name).as_text() if self._kinds[name] else Numbers(batch.numbers(name))

    def without_ids(self, columns: dict[str, Column]) -> dict[str, Column]:
        keep = self._rules.settings.keep
        ids = [name for name, column in columns.items() if name not in keep and is_id(name, column)]
        if ids:
            warnings.warn(
                f"Left out as ids: {listing(ids)}. To use one, list it under keep.", stacklevel=2
            )
        if len(ids) == len(columns):
            raise ValueError(
                f"{self.file.path} has no column left to learn from. List some under keep."
            )
        return {name: column for name, column in columns.items() if name not in ids}

    def labels(self, batch: Batch, known: Array | None = None) -> Array:
        return (
            filled_numbers(batch, self._label)
            if self._rules.graded
            else labels_of(batch, self._label, known)
        )


def feature_table(columns: dict[str, Column]) -> pa.Table:
    """Text is categories from here on, under one spelling each."""
    return pa.table(
        {
            name: arrow_of(
                column
                if isinstance(column, Numbers)
                else replace(column.merged()[0], declared=True)
            )
            for name, column in columns.items()
        }
    )


def prepare_training(rules: RuleFile, path: Path, dialect: Dialect) -> Training:
    source = TrainingFile(rules, path, dialect)
    batch = source.file.whole(source.used, source.as_is)
    X, y = feature_table(source.without_ids(source.columns(batch))), source.labels(batch)
    model = rules.model.set_params(pos_label=None if rules.graded else positive_of(rules, y))
    return Training(model, X, y, row_options(rules, batch), batch)
