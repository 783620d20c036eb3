"""The audit of a file. Batches are aggregated to totals, so memory does not grow with its rows.

With `person`, the totals are kept for each person, and memory grows with the persons.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.aggregation import AggregatedRows, Binner, aggregate, quantile_columns, subsample
from evenhand.auditing import audit, audit_labels
from evenhand.commands import labels, roles
from evenhand.commands.copies import CopyCheck
from evenhand.commands.features import FeatureCheck
from evenhand.commands.predict import features_of, inputs_of, scores_of
from evenhand.commands.rule_file import RuleFile
from evenhand.evidence.records import Role
from evenhand.files.reading import Batch, DataFile, RowCount
from evenhand.fitting.provenance import label_fingerprint
from evenhand.fitting.sketch import Overlap, Sketch
from evenhand.inputs.columns import Numbers
from evenhand.inputs.tables import Table
from evenhand.prose.audits import NAME_PERSONS, REPEATED
from evenhand.results.audit import Audit
from evenhand.rules import (
    CHECKED_ROWS,
    category_columns,
    check_features,
    need_labels,
    need_unrevealing_features,
)
from evenhand.utils.checks import Array
from evenhand.utils.sampling import EvenSample
from evenhand.utils.warnings import warn


def audit_file(declared: RuleFile, path: Path, model: Any, column: Any) -> tuple[Audit, RowCount]:
    """Audit the decisions of a model or, if that is None, those in a column of the file.

    A rule that the model was trained under is checked on the groups that were fixed in training.
    """
    job = _FileAudit(declared, path, model, column or "")
    # Pairs of documents, and memberships that are drawn row by row, cannot be kept as totals.
    additive = all(rule.grouping.additive for rule in declared.rules)
    found = job.streamed() if additive and not declared.settings.query else job.whole()
    job.check_features()
    if job.was_trained_on():
        found = replace(found, role=Role.IN_SAMPLE)
    if job.has_copies():
        warn(f"{REPEATED} So no verdict is given. {NAME_PERSONS}")
        found = replace(found, repeated=True)
    return found, job.file.count


class _FileAudit:
    """One pass over a file. With a model, `column` is "", the name under which its scores are kept."""

    def __init__(self, declared: RuleFile, path: Path, model: Any, column: str) -> None:
        self._declared, self._model, self._column = declared, model, column
        self._rules, self._as_is, self._dialect = declared.rules, declared.as_is, declared.dialect
        inputs, label = [column], declared.settings.label or ""
        if model is not None:
            if model.task.name != declared.model.task.name:
                raise ValueError("The rule file and the model differ: only one is for rankings.")
            fixed = {rule.amended(by=rule.grouping.declared): rule for rule in model.rules_}
            self._rules = [fixed.get(rule, rule) for rule in declared.rules]
            inputs, self._features = inputs_of(model), FeatureCheck(model)
            own = [name for name in self._as_is if name not in features_of(model)]
            self._as_is = [*own, *model.fitted_.predictor.categorical()]
            self._dialect = self._dialect.with_missing(model.fitted_.missing)
        # The file need not hold the labels unless a rule reads them: outcomes often come later.
        if need_labels(self._rules) and not label:
            remedy = 'Name their column, as in label = "income".'
            raise ValueError(f"A rule reads the true labels. {remedy}")
        required = [*inputs, *declared.needed, *([label] if need_labels(self._rules) else [])]
        groups = category_columns(self._rules)
        self.file = DataFile(path, self._dialect, required, [label] if label else [], groups)
        self._label = label if label in self.file.names else ""
        self._used = list(dict.fromkeys([*required, *filter(None, [self._label])]))
        self._confidence = declared.settings.confidence or 0.95
        self._first_label, self._rows, self._weight = "", 0, 0.0
        self._like_first: list[Array] = []
        self._sample = EvenSample(2 * CHECKED_ROWS, pa.concat_tables)
        independent = not (declared.settings.person or declared.settings.query)
        self._copies = CopyCheck(len(self.file.names)) if independent else None
        sketch = model and model.result_.sketch
        self._overlap = sketch and Overlap(Sketch(*sketch), features_of(model))

    def whole(self) -> Audit:
        """Audit with all rows in memory."""
        declared, batch = self._declared, self.file.whole(self._used, self._as_is)
        self._remember(batch)
        options = roles.row_options(declared, batch) | {"confidence": self._confidence}
        scores = None if self._model is None else scores_of(self._model, batch)
        truth: Array | None
        if declared.settings.query and self._label:
            truth, positive = self._relevance(batch)
            found = roles.filled_numbers(batch, self._column) if scores is None else scores
        else:
            truth, found, positive = self._classes(batch, scores)
        with batch.naming_rows():
            return audit(self._rules, truth, found, pos_label=positive, **options)

    def streamed(self) -> Audit:
        """Audit the totals of each combination of groups, label and decision."""
        samples = {name: subsample(self._numbers(name)) for name in quantile_columns(self._rules)}
        binner = Binner(self._rules, samples)
        totals = aggregate(self._parts(binner), binner)
        truths = {self._label: totals.key(-2)} if self._label else {}
        table = pa.table({self._column: totals.key(-1)} | truths)
        batch = Batch(table, table, totals.total("first"), totals.total("copies"))
        truth, decisions, positive = self._classes(batch, self._model and batch.numbers(""))
        sensitive = totals.sensitive(binner)
        roles.check_some_weight(self._declared, self._weight)
        ids = totals.key(len(binner.columns)) if self._declared.settings.person else None
        rows = truth, decisions, totals.row_weights(ids), sensitive
        with batch.naming_rows():
            return audit_labels(self._rules, *rows, positive, self._confidence)

    def _numbers(self, name: str) -> Iterator[Array]:
        """A column of numbers, from a pass of its own over the file."""
        again = DataFile(self.file.path, self._dialect, self._used)
        return (batch.numbers(name) for batch in again.batches(self._used, self._as_is))

    def _parts(self, binner: Binner) -> Iterator[AggregatedRows]:
        """The batches, keyed by the rules' columns, the person and label if any, and the decision."""
        for batch in self.file.batches(self._used, self._as_is):
            self._remember(batch)
            with batch.naming_rows():
                keys: list[Any] = binner.of(Table(batch.table, str(self.file.path)))
            if person := self._declared.settings.person:
                keys.append(roles.person_ids(batch, person))
            for name in filter(None, (self._label, self._column)):
                keys.append(batch.column(name))
                if len(keys[-1].as_text().levels) > labels.MAX_VALUES:
                    # Either call refuses scores or ids now, before their totals fill the memory.
                    column = labels.LabelColumn(self._declared, batch, name)
                    (column.is_positive if self._declared.merges else column.two_classes)()
            if self._model is not None:
                keys.append(Numbers(1.0 * (scores_of(self._model, batch) > 0)))
            weights = roles.weights_of(self._declared, batch)
            weights = np.ones(len(batch.rows)) if weights is None else weights
            self._weight += weights.sum()
            yield AggregatedRows.of(keys, weights, batch.rows)

    def _relevance(self, batch: Batch) -> tuple[Array, Any]:
        """The labels of a ranking and, if they are two classes, the better one."""
        if self._declared.graded:
            return roles.filled_numbers(batch, self._label), None
        column = labels.LabelColumn(self._declared, batch, self._label)
        if self._declared.merges:
            return column.checked_positive(), True
        return (truth := column.two_classes()), labels.positive_of(self._declared, truth)

    def _classes(self, batch: Batch, scores: Array | None) -> tuple[Array | None, Array, Any]:
        """The labels, the decisions, and the positive class. Incomplete labels go unused if they can."""
        declared, truth = self._declared, None
        if self._label and (need_labels(self._rules) or roles.is_filled(batch, self._label)):
            truth = labels.LabelColumn(declared, batch, self._label)
        if scores is None:
            decided = labels.LabelColumn(declared, batch, self._column)
            return labels.against_decisions(declared, truth, decided)
        classes, positive = labels.against_model(declared, truth, self._model)
        return classes, self._model.fitted_.classes.decode(scores > 0), positive

    def _remember(self, batch: Batch) -> None:
        """Check a batch against the model, and keep what the checks of the whole file need."""
        if self._copies:
            self._copies.add(batch.raw)
        if self._model is None:
            return
        self._features.check(batch)
        if self._overlap:
            with batch.naming_rows():
                self._overlap.add(Table(batch.table, "X"))
        if need_unrevealing_features(self._rules):
            self._sample.add(batch.table)
        self._rows += len(batch.rows)
        if self._label and self._rows <= self._model.result_.n_rows:
            text = batch.column(self._label).as_text()
            keys = [*map(labels.label_key, text.levels), ""]
            if self._declared.merges:
                listed = labels.keys_of(self._declared.positive)
                keys = [str(key in listed) for key in keys]
            self._first_label = self._first_label or keys[text.codes[0]]
            self._like_first.append((np.array(keys) == self._first_label)[text.codes])

    def check_features(self) -> None:
        """Refuse a model whose features reveal a noisy group, judging by evenly spaced rows."""
        if (table := self._sample.rows) is not None:
            batch = Batch(table, table, np.arange(len(table)))
            truth, decisions, positive = self._classes(batch, np.zeros(len(table)))
            features = Table(table.select(features_of(self._model)), "X")
            is_positive = (decisions if truth is None else truth) == positive
            check_features(self._rules, features, Table(table, str(self.file.path)), is_positive)

    def has_copies(self) -> bool:
        """Whether the file's rows repeat well beyond chance, and no `person` says whose they are."""
        columns = self.file.names, self._label, category_columns(self._rules)
        return self._copies is not None and self._copies.found(*columns)

    def was_trained_on(self) -> bool:
        """Whether this is the model's training file, or shares many rows with it."""
        if self._has_training_labels() or (self._overlap and self._overlap.is_whole()):
            return True
        shares_rows = bool(self._overlap and self._overlap.is_large())
        if shares_rows:
            warn(
                f"Many rows of {self.file.path} were among those that the model was fitted on. They "
                "flatter it, so no rule is confirmed. Audit a file that has only new rows."
            )
        return shares_rows

    def _has_training_labels(self) -> bool:
        """A model from a cluster has no fingerprint of them, so there the number of rows decides."""
        if not self._like_first or self._rows > (result := self._model.result_).n_rows:
            return False
        if result.label_fingerprint is None:
            return self._rows == result.n_rows
        return label_fingerprint(np.concatenate(self._like_first)) == result.label_fingerprint
