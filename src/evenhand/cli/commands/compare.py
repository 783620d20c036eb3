"""The comparison of models and columns on the rows of a file. Features are read a batch at a time."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.analyses.compare.compare import checked_rules
from evenhand.analyses.compare.contenders import power_of
from evenhand.analyses.compare.judging import ComparedRows, judge
from evenhand.analyses.compare.result import Comparison
from evenhand.artifacts.archive.archive import load
from evenhand.audits.predictions import Predictions
from evenhand.audits.reading import weights_of
from evenhand.audits.wording.selection import quoted
from evenhand.cli.commands import labels, roles
from evenhand.cli.commands.features import FeatureCheck
from evenhand.cli.commands.labels import DecisionColumn, LabelColumn
from evenhand.cli.commands.persons import CopyCheck, unnamed_persons
from evenhand.cli.commands.predict import (
    dialect_for,
    features_of,
    inputs_of,
    scores_of,
    several_classes,
)
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.cli.commands.subjects import decisions_of, subject_of
from evenhand.data.files.reading import Batch, DataFile, RowCount
from evenhand.data.labels import SeveralClasses
from evenhand.data.parsing import NUMBER
from evenhand.data.scores import are_probabilities
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable
from evenhand.data.weights import RowWeights
from evenhand.fitting.recognition import TrainingRows
from evenhand.rules.rule_sets import category_columns, check_features, need_unrevealing_features
from evenhand.utils.checks import Array, check_number, nearest


def compare_file(
    declared: RuleFile,
    path: Path,
    names: Sequence[str],
    top: float | None,
    cutoff: float | None,
    tolerance: float | None,
) -> tuple[Comparison, RowCount]:
    """Compare archives and columns with the first. Options that are None fall back on the rule file."""
    settings = declared.settings
    if settings.query or not settings.label:
        raise ValueError(
            "compare is for classifiers and regressors, and needs their labels. Give the rule file a "
            'label, as in label = "repaid", and no query.'
        )
    if len(set(names)) < max(len(names), 2):
        raise ValueError("Name the champion and then its challengers, at least one, and each once.")
    if top is not None and cutoff is not None:
        raise ValueError(
            "--top and --cutoff both say how many rows are selected. Give one of them."
        )
    top = settings.top if top is None and cutoff is None else top
    tolerance = settings.tolerance if tolerance is None else tolerance
    confidence = settings.confidence or 0.95
    rules = checked_rules(declared.rules, top, tolerance, confidence)

    rows = _Rows(declared, path, names)
    models = {n: rows.of_model(n) if n in rows.models else rows.of_column(n) for n in names}
    models[names[0]] = _with_decisions(declared, names[0], models[names[0]], top, cutoff)
    options = roles.row_options(declared, rows.batch)
    if options["sample_weight"] is not None:
        roles.check_some_weight(declared, options["sample_weight"].sum())
    unnamed, person = rows.unnamed_persons(models)
    of_rows = weights_of(options["sample_weight"], options.get("person", person), len(rows.labels))
    with rows.batch.naming_rows():
        sensitive = Sensitive.of(options["sensitive_features"], declared.grouped)
        models = {
            n: replace(m, row_weights=of_rows, sensitive=sensitive) for n, m in models.items()
        }
        compared = ComparedRows(rules, models, top)
    repeated = not unnamed and rows.have_copies()
    found = judge(compared, tolerance, confidence, rows.selects(), repeated)
    return found, rows.file.count


def _with_decisions(
    declared: RuleFile, name: str, champion: Predictions, top: float | None, cutoff: float | None
) -> Predictions:
    """A champion that is a column of scores selects above `--cutoff`, or the rule file's threshold."""
    scores, is_scores = champion.scores, champion.decisions is None and champion.binary
    if cutoff is not None and not is_scores:
        raise ValueError("--cutoff is for a champion that is a column of scores. Give --top.")
    if not is_scores or top is not None or scores is None:
        return champion
    cutoff = declared.settings.threshold if cutoff is None else check_number("--cutoff", cutoff)
    cutoff = 0.5 if cutoff is None and are_probabilities(scores) else cutoff
    if cutoff is None and all(rule.reads_scores for rule in declared.rules):
        return champion
    if cutoff is None or not scores.min() <= cutoff < scores.max():
        raise ValueError(
            f"The scores in column {name!r} run from {scores.min():g} to {scores.max():g}. "
            "Say how many rows are selected: with --top SHARE, or with a --cutoff between those."
        )
    return replace(champion, decisions=scores > cutoff)


class _Rows:
    """A file's labels, groups and compared columns. A name that is no column's is an archive's."""

    def __init__(self, declared: RuleFile, path: Path, names: Sequence[str]) -> None:
        self.declared, self._label = declared, declared.settings.label or ""
        self._groups, required = category_columns(declared.rules), [self._label, *declared.needed]
        archives = {name: load(name) for name in names if zipfile.is_zipfile(name)}
        words = (word for model in archives.values() for word in model.fitted_.missing)
        dialect = declared.dialect.with_missing(words)
        if archives:
            dialect = replace(dialect, trained=next(iter(archives.values())).fitted_.reading)
        header = DataFile(path, dialect, required, names).names
        for name in names:
            if name not in header and not Path(name).is_file():
                problem = f"{name!r} is neither a model's file nor a column of {path}."
                raise ValueError(f"{problem} {nearest(name, filter(None, header))}")
        self.models: dict[str, Any] = {
            n: archives.get(n) or load(n) for n in names if n not in header
        }
        used = list(dict.fromkeys([*required, *(name for name in names if name in header)]))
        self.file = DataFile(path, dialect, used, groups=self._groups)
        self.batch = self.file.whole(used, declared.as_is)
        for model in self.models.values():
            subject_of(declared, model, None, None, None)  # refuses a model of another task
        self._truth = None if declared.regresses else LabelColumn(declared, self.batch, self._label)
        classes, self.labels = self._read_labels()
        weights = RowWeights(np.ones(len(self.labels)))  # until the persons are known
        self._rows = Predictions(
            weights, None, self.labels, classes=classes, numeric=not self._truth
        )

    def _read_labels(self) -> tuple[SeveralClasses | None, Array]:
        """The classes, if there are several, and the encoded labels."""
        if (truth := self._truth) is None:
            return None, roles.filled_numbers(self.declared, self.batch, self._label)
        known = {name: several_classes(model) for name, model in self.models.items()}
        several = next((classes for classes in known.values() if classes is not None), None)
        naming = any(rule.classes for rule in self.declared.rules)
        labels.check_no_classes(self.declared, two_classes=False)
        if several is None and not (truth.several or naming):
            return None, labels.against_scores(self.declared, truth)
        if two := [name for name, classes in known.items() if classes is None]:
            raise ValueError(
                f"The model {two[0]} has two classes, and these rows or another model have more. To "
                "merge labels into two, list the favourable ones in the rule file: positive = [...]."
            )
        given = truth.classes(several)
        classes = SeveralClasses(np.unique(given) if several is None else several)
        return classes, classes.encode(given, f"Column {self._label!r}")

    def of_column(self, name: str) -> Predictions:
        """Words, and one or two whole numbers, are decisions. Any other numbers are scores."""
        declared, batch, rows = self.declared, self.batch, self._rows
        if rows.classes is not None:
            decided = DecisionColumn(declared, batch, name).classes(rows.classes.values)
            return replace(rows, decisions=rows.classes.encode(decided, f"Column {name!r}"))
        if rows.numeric or _holds_scores(batch, name):
            return replace(rows, scores=roles.scores_in(batch, name))
        column = DecisionColumn(declared, batch, name)
        _, decided, positive = labels.against_decisions(declared, self._truth, column, True)
        return replace(rows, decisions=decided == positive, scores=1.0 * (decided == positive))

    def of_model(self, name: str) -> Predictions:
        scores, seen = self._scored(model := self.models[name])
        rows = replace(self._rows, seen=seen)
        if rows.numeric:
            return replace(rows, scores=scores, power=power_of(model))
        if rows.classes is not None:
            positions = rows.classes.encode(model.classes_, f"The model {name}")
            return replace(rows, decisions=positions[scores.argmax(axis=1)])
        truth, positive = labels.against_model(self.declared, self._truth, model)
        decided, proba = decisions_of(model, scores, positive)
        if np.array_equal(truth == positive, self.labels):
            return replace(rows, decisions=decided == positive, scores=proba)
        return replace(rows, decisions=decided != positive, scores=1 - proba)

    def _scored(self, model: Any) -> tuple[Array, bool | None]:
        """A model's scores, from a pass of its own, and whether it was fitted on many of these rows."""
        rules, features = self.declared.rules, features_of(model)
        used = list(dict.fromkeys([*inputs_of(model), *self.declared.grouped]))
        file = DataFile(
            self.file.path, dialect_for(model, self.declared.dialect), used, groups=self._groups
        )
        training, check = TrainingRows(model), FeatureCheck(model)
        scores: list[Array] = []
        for batch in file.batches(used, model.fitted_.predictor.categorical()):
            check.check(batch)
            table = DataTable(batch.table, "X")
            if need_unrevealing_features(rules) and not scores:
                kinds = self._rows.positives[: len(table)]
                check_features(rules, DataTable(batch.table.select(features), "X"), table, kinds)
            scores.append(scores_of(model, batch))
            training.add(table)
        return np.concatenate(scores), training.seen(self.labels)

    def selects(self) -> str | None:
        """The label that is selected, in words. It warns of one that reads as a bad outcome."""
        if not self._rows.binary or self._truth is None:
            return None
        chosen = self._truth.levels_in(self.labels)
        remark = labels.note_unfavourable(self.declared, self._label, chosen[0])
        return f"{' or '.join(map(quoted, chosen))} for {self._label!r}{remark}"

    def unnamed_persons(self, models: Mapping[str, Predictions]) -> tuple[str | None, Array | None]:
        """Any column of persons' ids that the rule file does not name, and each row's person."""
        judged = [self._label, *(name for name in models if name not in self.models)]
        archived = (models[name] for name in self.models)
        scores = (one.decisions if one.scores is None else one.scores for one in archived)
        outputs = (values for values in scores if values is not None)
        return unnamed_persons(self.declared, self.file.names, self.batch.raw, judged, *outputs)

    def have_copies(self) -> bool:
        if not self.declared.seeks_persons:
            return False
        copies = CopyCheck(len(self.file.names))
        copies.add(self.batch.raw)
        return copies.found(self.file.names, self._label if self._truth else "", self._groups)


def _holds_scores(batch: Batch, name: str) -> bool:
    keys = set(map(labels.label_key, batch.column(name).as_text().levels[: labels.MAX_VALUES]))
    numbers = [key for key in keys if re.fullmatch(NUMBER, key)]
    return len(numbers) > 2 or any("." in key for key in numbers)
