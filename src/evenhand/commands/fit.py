"""From a rule file and a data file to the arguments of `fit`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.commands.familiar import dates_among, note_full_stops
from evenhand.commands.labels import positive_of, training_labels
from evenhand.commands.roles import check_some_weight, filled_numbers, is_id, row_options
from evenhand.commands.rule_file import RuleFile
from evenhand.estimators.frontier import search_frontier
from evenhand.files.parquet import Piece
from evenhand.files.reading import Batch, DataFile, Dialect, RowCount
from evenhand.fitting.backend import Backend
from evenhand.fitting.memory import MemoryBackend
from evenhand.fitting.workflow import fit_model
from evenhand.inputs.columns import Column, Numbers, arrow_of
from evenhand.inputs.dataset import Arguments
from evenhand.inputs.parsing import interpret
from evenhand.prose.results import warn_about
from evenhand.results.frontier import Frontier
from evenhand.rules import category_columns
from evenhand.solvers.base import Progress, no_progress
from evenhand.utils.checks import listing
from evenhand.utils.warnings import warn


def summary(model: Any) -> str:
    """Which columns the learner saw, and as what."""
    text = model.fitted_.predictor.categorical()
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
        self._rules, self.label = rules, settings.label
        roles = [settings.label, *rules.needed]
        listed = [*settings.drop, *settings.keep, *settings.categorical]
        self._kinds = kinds or dict.fromkeys(settings.categorical, True)
        groups = category_columns(rules.rules)
        needed = [*roles, *(kinds or listed)]
        self.file = DataFile(path, rules.dialect(dialect), needed, (), groups, piece)
        excluded = {"", *roles, *settings.drop} - set(settings.keep)
        names = (name for name in self.file.names if name not in excluded)
        self._features = list(kinds or dict.fromkeys(names))
        self.used = list(dict.fromkeys([*self._features, *roles]))
        self.as_is = [*rules.as_is, *(name for name, text in self._kinds.items() if text)]

    def columns(self, batch: Batch) -> dict[str, Column]:
        with batch.naming_rows():
            return {name: self._column(batch, name) for name in self._features}

    def _column(self, batch: Batch, name: str) -> Column:
        if name in self.file.index and name not in (*self._rules.settings.keep, *self._kinds):
            return Numbers(np.zeros(len(batch.rows)))  # left out, whatever it holds
        if name not in self._kinds:
            return interpret(name, batch.column(name))
        return batch.column(name).as_text() if self._kinds[name] else Numbers(batch.numbers(name))

    def without_ids(self, columns: dict[str, Column]) -> dict[str, Column]:
        keep = self._rules.settings.keep
        ids = [
            name
            for name, column in columns.items()
            if name not in keep and (name in self.file.index or is_id(name, column))
        ]
        if ids:
            warn(f"Left out as ids or row labels: {listing(ids)}. To use one, list it under keep.")
        if len(ids) == len(columns):
            raise ValueError(
                f"{self.file.path} has no column left to learn from. List some under keep."
            )
        return {name: column for name, column in columns.items() if name not in ids}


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


def fit_file(
    rules: RuleFile, path: Path, dialect: Dialect, progress: Progress
) -> tuple[Any, RowCount]:
    """The rule file's model, fitted and compared with a plain one."""
    with _training(rules, path, dialect) as (backend, of_file, count):
        return fit_with_baseline(rules.model, backend, of_file, progress), count


def frontier_of_file(
    rules: RuleFile, path: Path, dialect: Dialect, points: int, jobs: int, progress: Progress
) -> tuple[Frontier, RowCount]:
    if rules.settings.query is not None:
        raise ValueError("The frontier is for decisions, and this rule file has a query.")
    with _training(rules, path, dialect) as (backend, of_file, count):
        found = search_frontier(rules.model, backend, points, jobs, progress)
    for model in found.models:
        model.set_fitted(replace(model.fitted_, **of_file))
    return found, count


def fit_with_baseline(
    model: Any, backend: Backend, of_file: dict[str, Any], progress: Progress = no_progress
) -> Any:
    """`of_file` has the fields of `Fitted` that tell of the data file."""
    fitted = fit_model(model.set_params(baseline=True), backend, progress)
    warn_about(fitted.result)
    return model.set_fitted(replace(fitted, **of_file))


@contextmanager
def _training(
    rules: RuleFile, path: Path, dialect: Dialect
) -> Iterator[tuple[Backend, dict[str, Any], RowCount]]:
    """Read the file, and give the model its positive class. In the context, errors name the file's rows."""
    source = TrainingFile(rules, path, dialect)
    batch = source.file.whole(source.used, source.as_is)
    columns = source.without_ids(source.columns(batch))
    note_full_stops(columns)
    X, options = feature_table(columns), row_options(rules, batch)
    if options["sample_weight"] is not None:
        check_some_weight(rules, options["sample_weight"].sum())
    if rules.graded:
        y, positive = filled_numbers(batch, source.label), None
    else:
        y = training_labels(rules, batch, source.label)
        positive = positive_of(rules, y)
    rules.model.set_params(pos_label=positive)
    of_file = {
        "missing": tuple(rules.dialect(dialect).missing),
        "dates": tuple(dates_among(batch, columns)),
    }
    with batch.naming_rows():
        yield MemoryBackend(*Arguments.pair(X, y, **options)), of_file, source.file.count
