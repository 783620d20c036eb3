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

from evenhand.audits.audit import audit, weights_of
from evenhand.audits.quality import Quality, binary_quality
from evenhand.audits.result import Audit, Role
from evenhand.audits.rows import AuditedRows, Encoded
from evenhand.audits.wording.rules import NAME_PERSONS, REPEATED
from evenhand.cli.commands import labels, roles
from evenhand.cli.commands.copies import CopyCheck
from evenhand.cli.commands.features import FeatureCheck
from evenhand.cli.commands.labels import DecisionColumn, LabelColumn
from evenhand.cli.commands.persons import keys_of_persons, person_codes_in, taken_for_persons
from evenhand.cli.commands.predict import dialect_for, features_of, several_classes
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.cli.commands.subjects import Outputs, Subject
from evenhand.data.columns import Column, Numbers, to_text
from evenhand.data.files.reading import Batch, DataFile, RowCount
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import Table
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
from evenhand.rules.declarations import (
    CHECKED_ROWS,
    Rule,
    category_columns,
    check_features,
    need_labels,
    need_unrevealing_features,
)
from evenhand.utils.checks import Array
from evenhand.utils.sampling import EvenSample
from evenhand.utils.warnings import warn

MAX_SCORED = 250_000
"""Of a file that is kept as totals, the quality of the scores is measured on at most so many rows."""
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
        self._rules, self._as_is, self._dialect = declared.rules, declared.as_is, declared.dialect
        model, label = subject.model, declared.settings.label or ""
        if model is not None:
            fixed = {rule.amended(by=rule.grouping.declared): rule for rule in model.rules_}
            each = model.task_.each_rule(declared.rules, model.fitted_.classes)
            if not all(rule.grouping.observed for rule in model.rules_):
                each = [rule.amended(by=rule.grouping.after_training().declared) for rule in each]
            self._rules = [fixed.get(rule, rule) for rule in each]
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
        self._unnamed: str | None = None
        self._pooled = False
        self._overlap = None if model is None else TrainingRows(model)

    def counting_persons(self, judge: Callable[[], Found]) -> Found:
        """What `judge` finds in a pass over the file or, if that shows persons, in one that counts them."""
        found, declared = judge(), self._declared
        judged = [self._label, *([] if self._model else self._subject.inputs)]
        name = self._copies and self._copies.person(self.file.names, declared, judged, self._period)
        if not name:
            return found
        self._unnamed, self._copies, self._pooled = name, None, self.file.count.read > MAX_APART
        self.file = DataFile(
            self.file.path, self._dialect, self._used, groups=category_columns(self._rules)
        )
        warn(taken_for_persons(name))
        with warnings.catch_warnings(action="ignore"):  # the first pass has given them
            return judge()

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
        declared, batch = self._declared, self.file.whole(self._used, self._as_is)
        options, scores = roles.row_options(declared, batch), self._remember(batch)
        if self._unnamed:
            options["person"] = person_codes_in(self._unnamed_ids(batch))
        if declared.settings.query:
            truth, options["pos_label"] = self._relevance(batch)
            self._subject.check()
            with batch.naming_rows():
                return audit(self._rules, truth, scores, **options, confidence=self._confidence)
        found = self._outputs(batch, scores, options["sample_weight"])
        weights = weights_of(options["sample_weight"], options.get("person"), len(scores))
        with batch.naming_rows():
            sensitive = Sensitive.of(options["sensitive_features"], declared.grouped)
            rows, encoded = self._encoded(found, weights, sensitive)
            return rows.audit(self._rules, encoded, self._confidence)

    def streamed(self) -> Audit:
        """Audit the totals of each combination of groups, label and decision, where they suffice."""
        binner, subject = self._binner(), self._subject
        if self._needs_each_score:
            return self._audit(AggregatedRows.stacked(list(self._parts(binner))), binner, True)
        if not subject.has_scores:
            return self._audit(aggregate(self._parts(binner), binner), binner, False)
        scored = EvenSample(MAX_SCORED, AggregatedRows.stacked)
        merged = aggregate(self._sampled(self._parts(binner), scored), binner)
        found = self._audit(merged, binner, False)
        if scored.rows is None:
            return found
        totals: Any = found.totals
        quality = self._quality([one.rule for one in found.evidence], merged, scored.rows, binner)
        return replace(found, totals=replace(totals, quality=quality))

    @property
    def _needs_each_score(self) -> bool:
        return self._subject.cutoff is None or any(rule.reads_scores for rule in self._rules)

    def _binner(self) -> Binner:
        samples = {name: subsample(self._numbers(name)) for name in quantile_columns(self._rules)}
        return Binner(self._rules, samples)

    def _audit(self, rows: AggregatedRows, binner: Binner, exact: bool) -> Audit:
        """The audit of merged rows or, if they are `exact`, of the file's own with their scores."""
        audited, encoded = self._merged(rows, binner, exact)
        found = audited.audit(self._rules, encoded, self._confidence)
        totals: Any = found.totals
        return replace(found, totals=replace(totals, persons=None)) if self._pooled else found

    def _merged(
        self, rows: AggregatedRows, binner: Binner, exact: bool
    ) -> tuple[AuditedRows, Encoded]:
        roles.check_some_weight(self._declared, self._weight)
        batch, found = self._read(rows)
        ids = rows.key(len(binner.columns)) if self.by_person else None
        weights = replace(rows.row_weights(ids), merged=None) if exact else rows.row_weights(ids)
        with batch.naming_rows():
            found = found if exact else found._replace(y_score=None)
            return self._encoded(found, weights, rows.sensitive(binner))

    def _encoded(
        self, found: Outputs, weights: RowWeights, sensitive: Sensitive | None
    ) -> tuple[AuditedRows, Encoded]:
        self._subject.check()
        rules, (y_true, y_pred, scores, positive, labelled) = self._rules, found
        rows = AuditedRows(weights, sensitive, labelled)
        if self._declared.regresses:
            assert scores is not None
            return rows, Encoded.of_numbers(rules, y_true, scores)
        known = self._model and several_classes(self._model)
        read = rows.read_labels(rules, y_true, y_pred, scores, positive, known)
        return rows, replace(read, selection=self._subject.selection(found) or read.selection)

    def _quality(
        self, rules: list[Rule], merged: AggregatedRows, sample: AggregatedRows, binner: Binner
    ) -> Quality | None:
        """The quality of a sample's scores. The merged rows show the classes that it may lack."""
        y_true, _, y_score, positive, labelled = self._read(
            AggregatedRows.stacked([merged, sample])
        )[1]
        if y_true is None or y_score is None or labelled is not None:
            return None
        truth = y_true[len(merged) :] == positive
        constraints = bind(rules, truth, sample.row_weights(), sample.sensitive(binner))
        return binary_quality(constraints, truth, y_score[len(merged) :])

    def _read(self, rows: AggregatedRows) -> tuple[Batch, Outputs]:
        """The last keys of these rows as a batch, and what is audited of them."""
        names = list(filter(None, (self._label, self._subject.decision)))
        table = pa.table({name: rows.key(k) for k, name in enumerate(names, -len(names) - 1)})
        batch = Batch(table, table, rows.total("first"), rows.total("copies"))
        return batch, self._outputs(batch, rows.key(-1).to_numpy(), rows.total("weights"))

    def _numbers(self, name: str) -> Iterator[Array]:
        """A column of numbers, from a pass of its own over the file."""
        again = DataFile(self.file.path, self._dialect, self._used)
        return (batch.numbers(name) for batch in again.batches(self._used, self._as_is))

    def _parts(self, binner: Binner) -> Iterator[AggregatedRows]:
        """The batches, keyed by the rules' columns, any person, label and decision, and the score."""
        subject = self._subject
        for batch in self.file.batches(self._used, self._as_is):
            scores = self._remember(batch)
            with batch.naming_rows():
                keys: list[Any] = binner.of(Table(batch.table, str(self.file.path)))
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

    def _sampled(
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
        return batch.numbers(self._label)

    def _relevance(self, batch: Batch) -> tuple[Array, Any]:
        """The labels of a ranking and, if they are two classes, the better one."""
        if self._declared.graded:
            return roles.filled_numbers(self._declared, batch, self._label), None
        column = LabelColumn(self._declared, batch, self._label)
        if self._declared.merges:
            return column.checked_positive(), True
        return (truth := column.two_classes()), labels.positive_of(self._declared, truth)

    def _outputs(self, batch: Batch, scores: Array, weights: Any) -> Outputs:
        """What is audited of all rows. Incomplete labels go unused unless a rule reads them."""
        declared, name, subject = self._declared, self._label, self._subject
        if not name:
            return subject.outputs(batch, None, scores, weights)
        amounts = self._amounts(batch) if declared.regresses else None
        known = roles.filled(batch, name) if amounts is None else np.isfinite(amounts)
        labelled = None if known.all() or not need_labels(self._rules) else known
        usable = known.all() or (labelled is not None and known.any())
        truth = (
            LabelColumn(declared, batch.take(known), name) if usable and amounts is None else None
        )
        found = subject.outputs(batch, truth, scores, weights)._replace(labelled=labelled)
        return found._replace(y_true=amounts[known]) if usable and amounts is not None else found

    def _remember(self, batch: Batch) -> Array:
        """A batch's scores. What the checks of the whole file need of it is kept."""
        if self._model is not None and not self._unnamed:
            self._check_against_model(batch)
        scores = self._subject.scores(batch)
        if self._copies:
            self._copies.add(batch.raw, *[scores] * (self._model is not None))
        return scores

    def _check_against_model(self, batch: Batch) -> None:
        self._features.check(batch)
        if self._overlap:
            self._overlap.add(Table(batch.table, "X"))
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
            found = self._outputs(batch, np.zeros(len(table)), None)
            truth, decisions, _, positive, labelled = found
            features = Table(table.select(features_of(self._model)), "X")
            seen = decisions if truth is None or labelled is not None else truth
            if positive is not None:
                kinds = seen == positive
            elif seen is None:
                kinds = np.zeros(len(table), bool)
            else:
                classes = self._model.fitted_.classes
                kinds = self._model.task_.kinds(classes.encode(seen, "y") if classes else seen)
            check_features(self._rules, features, Table(table, str(self.file.path)), kinds)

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
        """A model from a cluster has no fingerprint of them, so there the number of rows decides."""
        if not self._like_first or self._rows > (result := self._model.result_).n_rows:
            return False
        if result.label_fingerprint is None:
            return self._rows == result.n_rows
        return label_fingerprint(np.concatenate(self._like_first)) == result.label_fingerprint
