"""The audit of a file. Batches are aggregated to totals, so memory does not grow with its rows.

With `person`, the totals are kept for each person, and memory grows with the persons. A file whose
persons show only in its content is read a second time, to count them. Rules on
scores need every row's score, which is kept with its groups and label, and without its features.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from evenhand.audits.audit import audit
from evenhand.audits.bound import audit_predictions
from evenhand.audits.predictions import Predictions
from evenhand.audits.quality import Quality, binary_quality
from evenhand.audits.reading import weights_of
from evenhand.audits.result import Audit, Role
from evenhand.audits.wording.rules import NAME_PERSONS, REPEATED
from evenhand.cli.commands import labels, roles
from evenhand.cli.commands.features import FeatureCheck
from evenhand.cli.commands.labels import DecisionColumn, LabelColumn
from evenhand.cli.commands.persons import (
    CopyCheck,
    keys_of_persons,
    person_codes_in,
    taken_for_persons,
)
from evenhand.cli.commands.predict import dialect_for, features_of
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.cli.commands.subjects import Subject
from evenhand.data.columns import Column, Numbers, to_text
from evenhand.data.files.reading import Batch, DataFile, RowCount
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable
from evenhand.data.weights import RowWeights
from evenhand.fitting.provenance import label_fingerprint
from evenhand.fitting.recognition import TrainingRows
from evenhand.rules.aggregation import (
    AggregatedRows,
    Binner,
    aggregate,
    quantile_columns,
    subsample,
)
from evenhand.rules.constraints.system import bind
from evenhand.rules.declarations import Rule
from evenhand.rules.rule_sets import (
    CHECKED_ROWS,
    category_columns,
    check_features,
    need_labels,
    need_unrevealing_features,
)
from evenhand.utils.checks import Array
from evenhand.utils.sampling import EvenSample
from evenhand.utils.warnings import warn

MAX_SCORED = 250_000
"""The most rows on which the scores' quality is measured, so that a streamed file's memory is bounded."""
MAX_APART = 200_000
"""In a longer file, persons whom the rule file does not name are pooled, so that memory stays bounded."""

Found = TypeVar("Found")


def audit_file(declared: RuleFile, path: Path, subject: Subject) -> tuple[Audit, RowCount]:
    """Audit a model on the rows of a file, or columns of that file.

    A rule that the model was trained under is checked on the groups that were fixed in training.
    """
    job = FileAudit(declared, path, subject)
    # Pairs of documents, and memberships that are drawn row by row, cannot be kept as totals.
    additive = all(rule.grouping.additive for rule in declared.rules)
    found = job.counting_persons(
        job.streamed if additive and not declared.settings.query else job.whole
    )
    job.check_features()
    found = replace(found, source=job.source())
    if job.was_trained_on():
        found = replace(found, role=Role.IN_SAMPLE)
    if job.has_copies():
        warn(f"{REPEATED} So no verdict is given. {NAME_PERSONS}")
        found = replace(found, repeated=True)
    return found, job.file.count


class FileAudit:
    """One pass over a file. With a `period` column, rows are merged only within its values."""

    def __init__(self, declared: RuleFile, path: Path, subject: Subject, period: str = "") -> None:
        self._declared, self._subject, self._model = declared, subject, subject.model
        self._rules, self._as_is, self._dialect = subject.rules, declared.as_is, declared.dialect
        model, label = subject.model, declared.settings.label or ""
        if model is not None:
            self._features = FeatureCheck(model)
            own = [name for name in self._as_is if name not in features_of(model)]
            self._as_is = [*own, *model.fitted_.predictor.categorical()]
            self._dialect = dialect_for(model, self._dialect)
        else:
            selected = list(map(to_text, declared.selected or declared.positive))
            decisions = {subject.decision: selected} if subject.decision else {}
            self._dialect = self._dialect.with_uses(set(subject.inputs) - {*decisions}, decisions)
        if period:
            self._dialect = self._dialect.with_uses((), {period: ()})
        # The file need not hold the labels unless a rule reads them: outcomes often come later.
        if need_labels(self._rules) and not label:
            remedy = 'Name their column, as in label = "income".'
            raise ValueError(f"A rule reads the true labels. {remedy}")
        required = [*subject.inputs, *declared.needed]
        required += [period] if period else [label] * need_labels(self._rules)
        groups = category_columns(self._rules)
        self.file = DataFile(path, self._dialect, required, [label] if label else [], groups)
        self._label = label if label in self.file.names else ""
        self._used = list(dict.fromkeys([*required, *filter(None, [self._label])]))
        self._confidence = declared.settings.confidence or 0.95
        self._first_label, self._rows, self._weight = "", 0, 0.0
        self._like_first: list[Array] = []
        self._sample = EvenSample(2 * CHECKED_ROWS, pa.concat_tables)
        self._copies = CopyCheck(len(self.file.names)) if declared.seeks_persons else None
        self._period = period
        # Settled now, since a subject that selects a share learns its cutoff in the first pass.
        self._exact = subject.cutoff is None or any(rule.reads_scores for rule in self._rules)
        self._unnamed: str | None = None
        self._pooled = False
        self._overlap = None if model is None else TrainingRows(model)

    def counting_persons(self, judge: Callable[[], Found]) -> Found:
        """Call `judge`, which reads the file, and call it again by person if a column of ids is found."""
        found, declared = judge(), self._declared
        judged = [self._label, *([] if self._model else self._subject.inputs)]
        name = self._copies and self._copies.person(self.file.names, declared, judged, self._period)
        if not name:
            return found
        self._unnamed, self._copies, self._pooled = name, None, self.file.count.read > MAX_APART
        self.file = self._reopened()
        warn(taken_for_persons(name))
        with warnings.catch_warnings(action="ignore"):  # the first pass has given them
            return judge()

    def _reopened(self) -> DataFile:
        groups = category_columns(self._rules)
        return DataFile(self.file.path, self._dialect, self._used, groups=groups)

    @property
    def by_person(self) -> bool:
        """Whether the totals have a key for the person."""
        return bool(self._declared.settings.person or self._unnamed)

    def source(self) -> str:
        """Where the decisions come from, and any column that was taken for the persons."""
        persons = taken_for_persons(self._unnamed) if self._unnamed else ""
        return f"{self._subject.described()} {persons}".strip()

    def _unnamed_ids(self, batch: Batch) -> pa.ChunkedArray:
        return batch.raw.column(self.file.names.index(self._unnamed or ""))

    def whole(self) -> Audit:
        """Audit with all rows in memory."""
        batch = self.file.whole(self._used, self._as_is)
        if not self._declared.settings.query:
            rows = self._predictions(batch)
            with batch.naming_rows():
                return audit_predictions(self._rules, rows, self._confidence)
        options, scores = roles.row_options(self._declared, batch), self._remember(batch)
        if self._subject.score:
            roles.note_positions(self._subject.score, scores, options["query"])
        truth, options["pos_label"] = self._relevance(batch)
        with batch.naming_rows():
            return audit(self._rules, truth, scores, **options, confidence=self._confidence)

    def _predictions(self, batch: Batch) -> Predictions:
        """The predictions of a batch that holds the whole file."""
        options, scores = roles.row_options(self._declared, batch), self._remember(batch)
        if self._unnamed:
            options["person"] = person_codes_in(self._unnamed_ids(batch))
        weights = weights_of(options["sample_weight"], options.get("person"), len(scores))
        with batch.naming_rows():
            sensitive = Sensitive.of(options["sensitive_features"], self._declared.grouped)
            rows = Predictions(weights, sensitive, scores=scores)
            return self._read(rows, batch, options["sample_weight"])

    def streamed(self) -> Audit:
        """Audit the totals of each combination of groups, label and decision, where they suffice."""
        binner, scored = self._binner(), EvenSample(MAX_SCORED, AggregatedRows.stacked)
        merged, rows = self._totals(binner, scored)
        found = audit_predictions(self._rules, rows, self._confidence)
        totals: Any = found.totals
        if self._pooled:
            totals = replace(totals, persons=None)
        if scored.rows is not None:
            rules = [one.rule for one in found.evidence]
            totals = replace(totals, quality=self._quality(rules, merged, scored.rows, binner))
        return replace(found, totals=totals)

    def _binner(self) -> Binner:
        samples = {name: subsample(self._numbers(name)) for name in quantile_columns(self._rules)}
        return Binner(self._rules, samples)

    def _totals(
        self, binner: Binner, scored: EvenSample | None = None
    ) -> tuple[AggregatedRows, Predictions]:
        """A pass over the file. Rows that are alike are merged, unless each row's score is needed."""
        exact, parts = self._exact, self._parts(binner)
        if self._subject.has_scores and not exact:
            parts = self._by_side(parts, scored)
        merged = AggregatedRows.stacked(list(parts)) if exact else aggregate(parts, binner)
        roles.check_some_weight(self._declared, self._weight)
        weights = merged.row_weights(merged.key(len(binner.columns)) if self.by_person else None)
        weights = replace(weights, merged=None) if exact else weights
        rows = self._read_totals(merged, weights, merged.sensitive(binner))
        return merged, rows if exact else replace(rows, scores=None)

    def _quality(
        self, rules: list[Rule], merged: AggregatedRows, sample: AggregatedRows, binner: Binner
    ) -> Quality | None:
        """The quality of a sample's scores. The merged rows show the classes that the sample may lack."""
        both = AggregatedRows.stacked([merged, sample])
        rows = self._read_totals(both, both.row_weights(), None)
        if rows.labels is None or rows.scores is None or rows.known is not None:
            return None
        truth = rows.labels[len(merged) :]
        constraints = bind(rules, truth, sample.row_weights(), sample.sensitive(binner))
        return binary_quality(constraints, truth, rows.scores[len(merged) :])

    def _read_totals(
        self, totals: AggregatedRows, weights: RowWeights, sensitive: Sensitive | None
    ) -> Predictions:
        """The predictions in the last keys of the totals: any label, any decision, and the score."""
        names = list(filter(None, (self._label, self._subject.decision)))
        table = pa.table({name: totals.key(k) for k, name in enumerate(names, -len(names) - 1)})
        batch = Batch(table, table, totals.total("first"), totals.total("copies"))
        rows = Predictions(weights, sensitive, scores=totals.key(-1).to_numpy())
        amounts = batch.numbers(self._label) if self._label and self._declared.regresses else None
        return self._read(rows, batch, totals.total("weights"), amounts)

    def _numbers(self, name: str) -> Iterator[Array]:
        """A column of numbers, from a pass of its own over the file."""
        return (batch.numbers(name) for batch in self._reopened().batches(self._used, self._as_is))

    def _parts(self, binner: Binner) -> Iterator[AggregatedRows]:
        """The batches, keyed by the rules' columns, any person, label and decision, and the score."""
        subject = self._subject
        for batch in self.file.batches(self._used, self._as_is):
            scores = self._remember(batch)
            with batch.naming_rows():
                keys: list[Any] = binner.of(DataTable(batch.table, str(self.file.path)))
            if person := self._declared.settings.person:
                keys.append(roles.person_ids(batch, person))
            elif self._unnamed:
                ids = self._unnamed_ids(batch)
                keys.append(keys_of_persons(ids, batch.rows, keys if self._pooled else None))
            keys += self._more_keys(batch)
            if self._label and self._declared.regresses:
                keys.append(Numbers(self._amounts(batch)))
            elif self._label:
                keys.append(self._classes(batch, self._label, LabelColumn))
            if subject.decision:
                keys.append(self._classes(batch, subject.decision, DecisionColumn))
            weights = roles.weights_of(self._declared, batch)
            weights = np.ones(len(batch.rows)) if weights is None else weights
            self._weight += weights.sum()
            yield AggregatedRows.of([*keys, pa.array(scores)], weights, batch.rows)

    def _more_keys(self, batch: Batch) -> list[pa.Array]:
        return []

    def _by_side(
        self, parts: Iterator[AggregatedRows], sample: EvenSample | None
    ) -> Iterator[AggregatedRows]:
        """The parts with only the side of the cutoff for a score, so that their rows merge.

        The scores go to the `sample`, shuffled, since a file's rows may follow a cycle.
        """
        random, cutoff = np.random.default_rng(0), self._subject.cutoff
        for part in parts:
            if self._label and sample is not None:
                sample.add(part.take(random.permutation(len(part))))
            last, above = len(part.declared) - 1, part.key(-1).to_numpy() > cutoff
            sides = [np.where(above, np.inf, -np.inf)]
            yield replace(part, table=part.table.set_column(last, str(last), sides))

    def _classes(self, batch: Batch, name: str, kind: type[LabelColumn]) -> Column:
        """A column of classes. Scores or ids are refused now, before their totals fill the memory."""
        if len((found := batch.column(name)).as_text().levels) > labels.MAX_VALUES:
            kind(self._declared, batch.take(roles.filled(batch, name)), name).check_classes()
        return found

    def _amounts(self, batch: Batch) -> Array:
        """A regression's labels, with NaN for an unknown one."""
        if need_labels(self._rules):
            return roles.filled_numbers(self._declared, batch, self._label, gaps=True)
        return roles.per_exposure(self._declared, batch, batch.numbers(self._label))

    def _relevance(self, batch: Batch) -> tuple[Array | None, Any]:
        """Any labels of a ranking and, if they are two classes, the better one."""
        if not self._label:
            return None, None
        if self._declared.graded:
            return roles.filled_numbers(self._declared, batch, self._label), None
        column = LabelColumn(self._declared, batch, self._label)
        if self._declared.merges:
            return column.checked_positive(), True
        return (truth := column.two_classes()), labels.positive_of(self._declared, truth)

    def _read(
        self, rows: Predictions, batch: Batch, weights: Array | None, amounts: Array | None = None
    ) -> Predictions:
        """Complete `rows` that have only scores. Incomplete labels go unused unless a rule reads them.

        `amounts` are a regression's labels, if they have already been read.
        """
        declared, name, subject = self._declared, self._label, self._subject
        if not name:  # a monitor's file without the label's column has no outcomes yet
            known = np.zeros(len(rows.weights), bool) if self._period else None
            return subject.read(replace(rows, known=known), batch, None, weights)
        if amounts is None and declared.regresses:
            amounts = self._amounts(batch)
        known = roles.filled(batch, name) if amounts is None else np.isfinite(amounts)
        if not known.all() and need_labels(self._rules):
            rows = replace(rows, known=known)
        if not (known.all() if rows.known is None else known.any()):
            return subject.read(rows, batch, None, weights)
        if amounts is not None:
            return subject.read(rows, batch, None, weights).with_labels(amounts[known])
        return subject.read(rows, batch, LabelColumn(declared, batch.take(known), name), weights)

    def _remember(self, batch: Batch) -> Array:
        """A batch's scores. The checks of the whole file also take what they need of the batch."""
        if self._model is not None and not self._unnamed:
            self._check_against_model(batch)
        scores = self._subject.scores(batch)
        if self._copies:
            self._copies.add(batch.raw, *[scores] * (self._model is not None))
        return scores

    def _check_against_model(self, batch: Batch) -> None:
        self._features.check(batch)
        if self._overlap:
            self._overlap.add(DataTable(batch.table, "X"))
        if need_unrevealing_features(self._rules):
            self._sample.add(batch.table)
        self._rows += len(batch.rows)
        # Of numbers, the labels' fingerprint says no more than that they differ from the first.
        if (
            self._label
            and not self._declared.regresses
            and self._rows <= self._model.result_.n_rows
        ):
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
            blank = Predictions(RowWeights(np.ones(len(table))), scores=np.zeros(len(table)))
            rows = self._read(blank, batch, None)
            seen = rows.decisions if rows.labels is None or rows.known is not None else rows.labels
            kinds = rows.positives if seen is None else self._model.task_.kinds(seen)
            features = DataTable(table.select(features_of(self._model)), "X")
            check_features(self._rules, features, DataTable(table, str(self.file.path)), kinds)

    def has_copies(self) -> bool:
        """Whether the file's rows repeat well beyond chance, and no `person` says whose they are."""
        label = "" if self._declared.regresses else self._label
        columns = self.file.names, label, category_columns(self._rules)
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
        """A model from a cluster has no fingerprint of its labels, so the number of rows decides."""
        if not self._like_first or self._rows > (result := self._model.result_).n_rows:
            return False
        if result.label_fingerprint is None:
            return self._rows == result.n_rows
        return label_fingerprint(np.concatenate(self._like_first)) == result.label_fingerprint
