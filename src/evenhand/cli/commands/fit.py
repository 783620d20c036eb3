"""From a rule file and a data file to the arguments of `fit`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.analyses.frontier.frontier import search_frontier
from evenhand.analyses.frontier.result import Frontier
from evenhand.audits.wording.selection import selection_of
from evenhand.cli.commands.features import dates_among, note_full_stops
from evenhand.cli.commands.labels import LabelColumn, note_unfavourable, positive_of
from evenhand.cli.commands.persons import looks_like_ids, unnamed_persons
from evenhand.cli.commands.protected import named_attribute
from evenhand.cli.commands.roles import (
    check_some_weight,
    filled_numbers,
    person_ids,
    row_options,
    unit_sentence,
)
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.data.columns import Column, Numbers, Text, arrow_of
from evenhand.data.dataset import Arguments
from evenhand.data.files.parquet import Piece
from evenhand.data.files.reading import Batch, DataFile, RowCount
from evenhand.data.likeness import copies_among, is_id
from evenhand.data.parsing import interpret
from evenhand.data.persons import person_codes
from evenhand.data.sensitive import MISSING
from evenhand.fitting.backend import Backend
from evenhand.fitting.memory import MemoryBackend
from evenhand.fitting.wording import warn_about
from evenhand.fitting.workflow import Fitted, fit_model
from evenhand.rules.declarations import Rule
from evenhand.rules.groupings.subgroups import Subgroups
from evenhand.rules.rule_sets import category_columns, groupings_of
from evenhand.solvers.base import Progress, no_progress
from evenhand.utils.checks import Array, listing
from evenhand.utils.warnings import warn

Kinds = dict[str, bool]
Facts = dict[str, Any]
HIDE = "To hide one, list it under drop; to allow it, under keep."


def summary(model: Any) -> str:
    """Which columns the learner saw and as what, and the unit of any rates."""
    text = model.fitted_.predictor.categorical()
    numbers = [name for name in model.feature_names_in_ if name not in text]
    kinds = [(kind, names) for kind, names in (("numbers", numbers), ("categories", text)) if names]
    lines = [f"Features read as {kind}: {listing(names, 20)}." for kind, names in kinds]
    return "\n".join([*lines, *unit_sentence(model.result_.provenance.get("exposure"))])


class TrainingFile:
    """A data file, or one piece of a Parquet table, with its columns in the rule file's roles.

    `kinds` fixes which columns are features, and for each whether it is categorical, so that all the
    pieces of a table are read alike.
    """

    def __init__(self, rules: RuleFile, data: Path | Piece, kinds: Kinds | None = None) -> None:
        settings, label = rules.settings, rules.settings.label
        if label is None:
            example = 'as in label = "income"'
            raise ValueError(f"The rule file must name the column to predict, {example}.")
        if label in settings.keep:
            raise ValueError(f"The label {label!r} cannot be a feature: take it out of keep.")
        self._rules, self.label = rules, label
        roles = [label, *rules.needed]
        listed = [*settings.drop, *settings.keep, *settings.categorical]
        self._kinds = kinds or dict.fromkeys(settings.categorical, True)
        required = [*roles, *(kinds or listed)]
        excluded = {"", *rules.withheld} - set(settings.keep)
        # A feature that also makes groups or strata may still be a number.
        fixed = (*excluded, *settings.categorical)
        categories = {n: known for n, known in rules.dialect.categories.items() if n in fixed}
        dialect = replace(rules.dialect, categories=categories)
        self.file = DataFile(data, dialect, required, groups=_naming_groups(rules.rules))
        names = (name for name in self.file.names if name not in excluded)
        self._features = list(kinds or dict.fromkeys(names))
        strata = (name for name in rules.grouped if name not in (*excluded, *settings.keep))
        if suspect := [name for name in strata if named_attribute(name)]:
            warn(f"The learner sees {listing(suspect)}, as it does all columns under given. {HIDE}")
        self.used = list(dict.fromkeys([*self._features, *roles]))
        self.as_is = [*rules.as_is, *(name for name, text in self._kinds.items() if text)]

    def columns(self, batch: Batch) -> dict[str, Column]:
        """The features of a batch, each as numbers or as text."""
        with batch.naming_rows():
            return {name: self._column(batch, name) for name in self._features}

    def _column(self, batch: Batch, name: str) -> Column:
        if name in self.file.index and name not in (*self._rules.settings.keep, *self._kinds):
            return Numbers(np.zeros(len(batch.rows)))  # left out, whatever it holds
        if name not in self._kinds:
            return interpret(name, batch.column(name))
        return batch.column(name).as_text() if self._kinds[name] else Numbers(batch.numbers(name))

    def facts(self, dates: list[str]) -> Facts:
        """The fields of `Fitted` that say how the file was read. `dates` names such features."""
        missing = self._rules.dialect.missing
        return {"missing": missing, "dates": tuple(dates), "reading": self.file.reading()}

    def persons(self, batch: Batch) -> tuple[str | None, Array | None]:
        """Any column of persons' ids that the rule file does not name, and each row's person, if known."""
        if name := self._rules.settings.person:
            return None, person_codes(person_ids(batch, name))
        return unnamed_persons(self._rules, self.file.names, batch.raw, [self.label])

    def features(
        self, batch: Batch, columns: dict[str, Column], found: str | None, person: Array | None
    ) -> dict[str, Column]:
        """Leave out, with a note, the ids of rows or `persons`, and the copies of a rule's columns."""
        keep, ids = self._rules.settings.keep, list(self.file.index)
        if found in columns and looks_like_ids(found, batch.table[found]):
            ids.append(found)
        unlisted = {name: column for name, column in columns.items() if name not in keep}
        ids = [name for name, one in unlisted.items() if name in ids or is_id(name, one, person)]
        if ids:
            warn(f"Left out as ids or row labels: {listing(ids)}. To use one, list it under keep.")
        groupings = (rule.grouping for rule in self._rules.rules if rule.grouping.observed)
        hidden = {n: batch.column(n) for by in groupings for n in by.column_names if n not in keep}
        copies = copies_among({n: c for n, c in unlisted.items() if n not in ids}, hidden)
        for name, original in copies.items():
            warn(
                f"Left out as a copy or recoding of {original!r}, by which a rule groups: {name!r}. "
                "To let the learner see it, list it under keep."
            )
        if len(ids) + len(copies) == len(columns):
            path = self.file.path
            raise ValueError(f"{path} has no column left to learn from. List some under keep.")
        return {name: one for name, one in columns.items() if name not in (*ids, *copies)}


def _naming_groups(rules: list[Rule]) -> set[str]:
    """The columns whose values name groups. One that is only asked for its gaps may hold amounts."""
    names: set[str] = set()
    for by in groupings_of(rules):
        if isinstance(by, Subgroups):
            names.update(n for one in by.groups.values() for n in one if one[n] != MISSING)
        else:
            names.update(by.column_names)
    return names & category_columns(rules)


def feature_table(columns: dict[str, Column]) -> pa.Table:
    """The features for `fit`. Text becomes categorical, with one spelling for each category."""
    text = {name: c.merged()[0] for name, c in columns.items() if isinstance(c, Text)}
    categorical = {name: replace(column, declared=True) for name, column in text.items()}
    return pa.table({name: arrow_of(column) for name, column in (columns | categorical).items()})


def fit_file(rules: RuleFile, path: Path, progress: Progress) -> tuple[Any, RowCount]:
    """The rule file's model, fitted and compared with a plain one."""
    with _training(rules, path) as (backend, facts, count):
        return fit_with_baseline(rules, backend, facts, progress), count


def frontier_of_file(
    rules: RuleFile, path: Path, points: int, jobs: int, progress: Progress
) -> tuple[Frontier, RowCount]:
    if rules.settings.query is not None:
        raise ValueError("The frontier is not for rankings, and this rule file has a query.")
    with _training(rules, path) as (backend, facts, count):
        found = search_frontier(rules.model, backend, points, jobs, progress)
    for model in found.models:
        _of_file(rules, model, model.fitted_, facts)
    return found, count


def fit_with_baseline(
    rules: RuleFile, backend: Backend, facts: Facts, progress: Progress = no_progress
) -> Any:
    """Fit the rule file's model. It keeps the `facts` of its training file."""
    model = rules.model.set_params(baseline=True)
    fitted = fit_model(model, backend, progress)
    result, label = fitted.result, rules.settings.label or ""
    if fitted.classes and (positive := fitted.classes.selected) is not None:
        note_unfavourable(rules, label, positive)
        selection = selection_of(rules.rules, positive, label)
        audits = {name: getattr(result, name) for name in ("audit", "plain", "certificate")}
        named = {name: one and replace(one, selection=selection) for name, one in audits.items()}
        fitted = replace(fitted, result=replace(result, **named))
    warn_about(result)
    return _of_file(rules, model, fitted, facts)


def _of_file(rules: RuleFile, model: Any, fitted: Fitted, facts: Facts) -> Any:
    """The model with its file's facts and its label's name. Its `pos_label` is the user's, or none."""
    if not rules.positive and fitted.classes and fitted.classes.values.dtype.kind in "biuf":
        model.set_params(pos_label=None)
    provenance = fitted.result.provenance | {"label": rules.settings.label or ""}
    provenance |= {"exposure": rules.settings.exposure} if rules.settings.exposure else {}
    result = replace(fitted.result, provenance=provenance)
    return model.set_fitted(replace(fitted, result=result, **facts))


@contextmanager
def _training(rules: RuleFile, path: Path) -> Iterator[tuple[MemoryBackend, Facts, RowCount]]:
    """Read the file, and give the model its positive class.

    Yields the rows, the facts that the model keeps of the file, and the count of rows. Within the
    context, an unparseable cell is reported by its row in the file.
    """
    source = TrainingFile(rules, path)
    batch = source.file.whole(source.used, source.as_is)
    found, person = source.persons(batch)
    columns = source.features(batch, source.columns(batch), found, person)
    note_full_stops(columns)
    X, options = feature_table(columns), row_options(rules, batch)
    if not rules.settings.query:
        options.setdefault("person", person)
    if options["sample_weight"] is not None:
        check_some_weight(rules, options["sample_weight"].sum())
    if rules.graded:
        y = filled_numbers(rules, batch, source.label)
    else:
        y = LabelColumn(rules, batch, source.label).for_training()
        rules.model.set_params(pos_label=positive_of(rules, y))
    with batch.naming_rows():
        backend = MemoryBackend(*Arguments.pair(X, y, **options))
        yield backend, source.facts(dates_among(batch, columns)), source.file.count
