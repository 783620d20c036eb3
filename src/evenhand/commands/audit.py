"""The audit of a file. Batches are condensed to totals, so memory does not grow with its rows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.aggregation import AggregatedRows, Binner, aggregate, quantile_columns, subsample
from evenhand.auditing import audit, audit_labels
from evenhand.commands.familiar import Familiar
from evenhand.commands.labels import (
    MAX_VALUES,
    against_decisions,
    against_model,
    checked_positive,
    is_positive,
    keys_of,
    label_key,
    labels_of,
    positive_of,
)
from evenhand.commands.predict import features_of, inputs_of, scores_of
from evenhand.commands.roles import (
    check_some_weight,
    filled_numbers,
    is_filled,
    row_options,
    weights_of,
)
from evenhand.commands.rule_file import RuleFile
from evenhand.evidence.records import Role
from evenhand.files.reading import Batch, DataFile, Dialect, RowCount
from evenhand.fitting.provenance import label_fingerprint
from evenhand.inputs.columns import Numbers
from evenhand.inputs.tables import Table
from evenhand.results.audit import Audit
from evenhand.rules import (
    CHECKED_ROWS,
    category_columns,
    check_features,
    need_labels,
    need_unrevealing_features,
)
from evenhand.utils.checks import Array


def audit_file(
    declared: RuleFile, path: Path, dialect: Dialect, model: Any, column: str | None
) -> tuple[Audit, RowCount]:
    """Audit a model's decisions, with its own groups for the rules it was trained under, or a column's."""
    dialect = declared.dialect(dialect).with_missing(() if model is None else model.fitted_.missing)
    job = _Job(declared, path, dialect, model, column)
    # Pairs, and memberships that are drawn row by row, have no totals to keep.
    additive = not declared.settings.query and all(
        rule.grouping.additive for rule in declared.rules
    )
    found = job.streamed() if additive else job.whole()
    job.check_features()
    return replace(found, role=Role.IN_SAMPLE) if job.was_trained_on() else found, job.file.count


class _Job:
    def __init__(
        self, declared: RuleFile, path: Path, dialect: Dialect, model: Any, column: str | None
    ) -> None:
        self._declared, self._path, self._dialect = declared, path, dialect
        self._model, self._column, settings = model, column or "", declared.settings
        self._rules, inputs, self._as_is = declared.rules, [self._column], declared.as_is
        if model is not None:
            if model.task.name != declared.model.task.name:
                raise ValueError(
                    "The rule file and the model differ: one is for rankings, and one is not."
                )
            fixed = {rule.amended(by=rule.grouping.declared): rule for rule in model.rules_}
            self._rules = [fixed.get(rule, rule) for rule in declared.rules]
            inputs, self._familiar = inputs_of(model), Familiar(model)
            own = [name for name in self._as_is if name not in features_of(model)]
            self._as_is = [*own, *model.fitted_.predictor.categorical()]
        # The file need not hold the labels unless a rule reads them: outcomes often come later.
        label, labelled = list(filter(None, [settings.label])), need_labels(self._rules)
        if labelled and not label:
            raise ValueError(
                'A rule reads the true labels. Name their column, as in label = "income".'
            )
        required = [*inputs, *declared.needed, *label * labelled]
        self.file = DataFile(path, dialect, required, label, category_columns(self._rules))
        self._label = settings.label if settings.label in self.file.names else None
        self._used = list(dict.fromkeys([*required, *filter(None, [self._label])]))
        self._confidence = settings.confidence or 0.95
        self._seen: list[Array] = []
        self._first, self._rows, self._weight = "", 0, 0.0
        self._sample: list[pa.Table] = []
        self._step = 1

    def whole(self) -> Audit:
        declared, batch = self._declared, self.file.whole(self._used, self._as_is)
        self._remember(batch)
        options = row_options(declared, batch) | {"confidence": self._confidence}
        scores = None if self._model is None else scores_of(self._model, batch)
        labels: Array | None
        positive: Any
        if declared.settings.query and self._label:
            if declared.merges:
                labels, positive = checked_positive(declared, batch, self._label), True
            else:
                labels = (filled_numbers if declared.graded else labels_of)(batch, self._label)
                positive = None if declared.graded else positive_of(declared, labels)
            found = filled_numbers(batch, self._column) if scores is None else scores
        else:
            labels, found, positive = self._classes(batch, scores)
        with batch.naming_rows():
            return audit(self._rules, labels, found, pos_label=positive, **options)

    def streamed(self) -> Audit:
        samples = {name: subsample(self._numbers(name)) for name in quantile_columns(self._rules)}
        binner = Binner(self._rules, samples)
        totals = aggregate(self._parts(binner), binner)
        table = pa.table(
            {self._column: totals.key(-1)} | ({self._label: totals.key(-2)} if self._label else {})
        )
        batch = Batch(table, table, totals.total("first"), totals.total("copies"))
        labels, decisions, positive = self._classes(
            batch, None if self._model is None else batch.numbers("")
        )
        sensitive = totals.sensitive(binner)
        check_some_weight(self._declared, self._weight)
        with batch.naming_rows():
            return audit_labels(
                self._rules,
                labels,
                decisions,
                totals.row_weights(),
                sensitive,
                positive,
                self._confidence,
            )

    def _numbers(self, name: str) -> Iterator[Array]:
        again = DataFile(self._path, self._dialect, self._used)
        return (batch.numbers(name) for batch in again.batches(self._used, self._as_is))

    def _parts(self, binner: Binner) -> Iterator[AggregatedRows]:
        """The keys are the rules' columns, the label if there is one, and the decision."""
        for batch in self.file.batches(self._used, self._as_is):
            self._remember(batch)
            with batch.naming_rows():
                keys = binner.of(Table(batch.table, str(self._path)))
            keys += [batch.column(self._label)] if self._label else []
            if self._model is None:
                keys.append(batch.column(self._column))
            else:
                keys.append(Numbers(1.0 * (scores_of(self._model, batch) > 0)))
            for name, key in zip((self._column, self._label), keys[::-1], strict=False):
                if name and len(key.as_text().levels) > MAX_VALUES:
                    # Both refuse scores now, before they fill the memory.
                    if self._declared.merges:
                        is_positive(self._declared, batch, name)
                    else:
                        labels_of(batch, name)
            weights = weights_of(self._declared, batch)
            weights = np.ones(len(batch.rows)) if weights is None else weights
            self._weight += weights.sum()
            yield AggregatedRows.of(keys, weights, batch.rows)

    def _classes(self, batch: Batch, scores: Array | None) -> tuple[Array | None, Array, Any]:
        """The labels, the decisions, and the positive class."""
        label = self._label
        if label and not need_labels(self._rules) and not is_filled(batch, label):
            label = None
        if scores is None:
            return against_decisions(self._declared, batch, label, self._column)
        labels, positive = against_model(self._declared, batch, label, self._model)
        return labels, self._model.fitted_.classes.decode(scores > 0), positive

    def _remember(self, batch: Batch) -> None:
        """Evenly spaced rows, and the labels for as long as they could be the model's training labels."""
        if self._model is None:
            return
        self._familiar.check(batch)
        if need_unrevealing_features(self._rules):
            self._sample.append(batch.table.take(np.arange(0, len(batch.rows), self._step)))
            if sum(map(len, self._sample)) > 2 * CHECKED_ROWS:
                whole = pa.concat_tables(self._sample)
                self._sample, self._step = [whole.take(np.arange(0, len(whole), 2))], 2 * self._step
        self._rows += len(batch.rows)
        if self._label and self._rows <= self._model.result_.n_rows:
            text = batch.column(self._label).as_text()
            keys = [*map(label_key, text.levels), ""]
            if self._declared.merges:
                listed = keys_of(self._declared.positive)
                keys = [str(key in listed) for key in keys]
            self._first = self._first or keys[text.codes[0]]
            self._seen.append((np.array(keys) == self._first)[text.codes])

    def check_features(self) -> None:
        if self._sample:
            table = pa.concat_tables(self._sample)
            labels, decisions, positive = self._classes(
                Batch(table, table, np.arange(len(table))), np.zeros(len(table))
            )
            features = Table(table.select(features_of(self._model)), "X")
            truth = (decisions if labels is None else labels) == positive
            check_features(self._rules, features, Table(table, str(self._path)), truth)

    def was_trained_on(self) -> bool:
        """A cluster has no order of rows to take a fingerprint in, so there their number must tell."""
        if not self._seen or self._rows > (result := self._model.result_).n_rows:
            return False
        if result.label_fingerprint is None:
            return bool(self._rows == result.n_rows)
        return bool(label_fingerprint(np.concatenate(self._seen)) == result.label_fingerprint)
