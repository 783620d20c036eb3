"""The command line's jobs: from files to a model, decisions or an audit."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import expit

from evenhand.auditing.audit import Audit
from evenhand.auditing.examine import audit
from evenhand.estimators.classifier import FairClassifier
from evenhand.estimators.provenance import LABELS, label_fingerprint
from evenhand.files.reading import Batch, DataFile, Dialect
from evenhand.files.rule_file import RuleFile
from evenhand.files.writing import write_table
from evenhand.inputs.cells import MOSTLY
from evenhand.inputs.checks import Array, listing, nearest
from evenhand.inputs.columns import Column, Numbers, Text, fold, spell
from evenhand.inputs.tables import Table
from evenhand.rules.groupings import source_of
from evenhand.rules.metrics import depends_on_positive, reads_labels
from evenhand.rules.rules import Rule, amended

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|index|key|no|nr|number|unnamed)([\W_]|$))|[a-z]I[dD]$")
CLEAR_POSITIVE = {("0", "1"): "1", ("-1", "1"): "1", ("false", "true"): "true"}
"""Pairs of labels, folded and sorted, whose positive one goes without saying."""


@dataclass(frozen=True)
class Training:
    """A model, not yet fitted, with the arguments for its `fit`."""

    model: FairClassifier
    X: pa.Table
    y: Array
    options: dict[str, Any]
    batch: Batch

    def summary(self) -> str:
        """Which columns the learner saw, and as what."""
        text = [field.name for field in self.X.schema if pa.types.is_dictionary(field.type)]
        numbers = [name for name in self.X.column_names if name not in text]
        kinds = (("numbers", numbers), ("categories", text))
        return "\n".join(
            f"Features read as {kind}: {listing(names, 20)}." for kind, names in kinds if names
        )


def prepare_training(rules: RuleFile, path: Path, dialect: Dialect) -> Training:
    settings = rules.settings
    if settings.label is None:
        raise ValueError('The rule file must name the column to predict, as in label = "income".')
    roles = [settings.label, *filter(None, [settings.weight]), *rules.grouped]
    if settings.label in settings.keep:
        raise ValueError(f"The label {settings.label!r} cannot be a feature: take it out of keep.")
    file = DataFile(path, dialect, [*roles, *settings.drop, *settings.keep, *settings.categorical])
    excluded = {"", *roles, *settings.drop} - set(settings.keep)
    features = [name for name in file.names if name not in excluded]
    batch = file.whole(list(dict.fromkeys([*features, *roles])), settings.categorical)
    table = Table(batch.table, str(path))
    with batch.naming_rows():
        columns = {
            name: table.column(name).as_text()
            if name in settings.categorical
            else table.typed(name)
            for name in features
        }
        options = _row_options(rules, batch)
    ids = [name for name in features if name not in settings.keep and _is_id(name, columns[name])]
    if ids:
        warnings.warn(
            f"Left out as ids: {listing(ids)}. To use one, list it under keep.", stacklevel=2
        )
    if len(ids) == len(features):
        raise ValueError(f"{path} has no column left to learn from. List some under keep.")
    X = pa.table({name: _as_arrow(columns[name]) for name in features if name not in ids})
    y = _labels(batch, settings.label)
    return Training(rules.model.set_params(pos_label=_positive(rules, y)), X, y, options, batch)


def _row_options(rules: RuleFile, batch: Batch) -> dict[str, Any]:
    weight = rules.settings.weight
    weights = Table(batch.table, "the data").numbers(weight) if weight else None
    if weights is not None and (bad := np.flatnonzero(~(weights >= 0) | np.isinf(weights))).size:
        raise ValueError(
            f"Column {weight!r}, row {batch.rows[bad[0]]} needs a weight of 0 or more."
        )
    sensitive = batch.table.select(rules.grouped) if rules.grouped else None
    return {"sensitive_features": sensitive, "sample_weight": weights}


def _is_id(name: str, column: Column) -> bool:
    if isinstance(column, Text):
        return bool((column.counts() == 1).sum() > MOSTLY * len(column.codes))
    values = column.values
    if not (values % 1 == 0).all() or len(np.unique(values)) < len(values):
        return False
    return bool(ID_NAME.search(name) or (np.diff(values) == 1).all())


def _as_arrow(column: Column) -> pa.Array:
    if isinstance(column, Numbers):
        return pa.array(column.values)
    text, _ = column.merged()
    codes = pa.array(text.codes, pa.int32(), mask=text.codes < 0)
    return pa.DictionaryArray.from_arrays(codes, pa.array(text.levels, pa.string()))


def _label_key(label: Any) -> str:
    text = fold(spell(label))
    return text.split(".")[0] if re.fullmatch(r"-?\d+\.0*", text) else text


def _labels(batch: Batch, name: str, known: Array | None = None) -> Array:
    """A column of classes, in the spelling of `known` where they match. Whole numbers are ints."""
    text, _ = Table(batch.table, "the data").column(name).as_text().merged()
    if (missing := np.flatnonzero(text.codes < 0)).size:
        raise ValueError(
            f"Column {name!r} is empty in {len(missing):,} rows, first in row "
            f"{batch.rows[missing[0]]}. Fill it in, or remove those rows."
        )
    keys = [_label_key(level) for level in text.levels]
    if len(set(keys)) > 2:
        rarest = int(text.counts().argmin())
        raise ValueError(
            f"Column {name!r} must hold two classes, not probabilities or more classes, but holds "
            f"{listing(text.levels)}. The rarest, {text.levels[rarest]!r}, is first in row "
            f"{batch.rows[np.argmax(text.codes == rarest)]}."
        )
    whole = all(re.fullmatch(r"-?\d{1,18}", key) for key in keys)
    spelled = {_label_key(label): label for label in ([] if known is None else known.tolist())}
    own = [int(key) for key in keys] if whole else text.levels
    return np.array([spelled.get(key, label) for key, label in zip(keys, own, strict=True)])[
        text.codes
    ]


def _positive(rules: RuleFile, labels: Array) -> Any:
    found = {_label_key(label): label for label in np.unique(labels).tolist()}
    given = rules.settings.positive
    if given is None:
        clear = CLEAR_POSITIVE.get(tuple(sorted(found)))  # type: ignore[arg-type]
        if clear or len(found) < 2 or not any(depends_on_positive(r.metric) for r in rules.rules):
            return found.get(clear or "")
        raise ValueError(
            f"The rules depend on which of {listing(list(found.values()))} is the positive label. "
            f'Name it in the rule file, as in positive = "{list(found.values())[-1]}".'
        )
    if _label_key(given) not in found and len(found) > 1:
        choices = [str(label) for label in found.values()]
        raise ValueError(f"positive = {given!r} is not among the labels. {nearest(given, choices)}")
    return found.get(_label_key(given), given)


def _features(model: FairClassifier) -> list[str]:
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            "This model was fitted without column names, so no file can be matched to it."
        )
    return list(model.feature_names_in_)


def _inputs(model: FairClassifier) -> list[str]:
    """The columns that the model needs to decide."""
    return list(
        dict.fromkeys(
            [*_features(model), *(model._decider.cutoffs.columns if model._decider.cutoffs else [])]
        )
    )


def _scores(model: FairClassifier, batch: Batch) -> Array:
    with batch.naming_rows():
        return model._scores(batch.table.select(_features(model)), batch.table)


def predict_file(model: FairClassifier, path: Path, dialect: Dialect, output: Path) -> int:
    """Write the file's rows with `decision` and `score` added. Returns the number of rows."""
    file = DataFile(path, dialect, _inputs(model))
    if taken := [name for name in file.names if fold(name) in ("decision", "score")]:
        raise ValueError(f"{path} already has the columns {listing(taken)}. Rename or remove them.")

    def decided() -> Iterator[pa.Table]:
        for batch in file.batches(_inputs(model), model._decider.categorical()):
            if len(batch.rows):
                scores = _scores(model, batch)
                table = batch.raw.append_column("decision", [model._classes.decode(scores > 0)])
                yield table.append_column("score", [expit(scores)])

    return write_table(output, decided())


def audit_column(rules: RuleFile, path: Path, dialect: Dialect, column: str) -> Audit:
    """Audit the decisions in one of a file's columns."""
    batch, labels = _rows_to_audit(rules, path, dialect, [column], rules.settings.categorical)
    decisions = _labels(batch, column, None if labels is None else np.unique(labels))
    positive = _positive(rules, decisions if labels is None else labels)
    return _audited(rules, rules.rules, batch, labels, decisions, positive)


def audit_model(rules: RuleFile, path: Path, dialect: Dialect, model: FairClassifier) -> Audit:
    """Audit a model's decisions on a file, with its own groups for the rules it was trained under."""
    as_is, known = model._decider.categorical(), model.classes_
    batch, labels = _rows_to_audit(rules, path, dialect, _inputs(model), as_is, known)
    decisions = model._classes.decode(_scores(model, batch) > 0)
    fixed = {amended(rule, by=source_of(rule.by)): rule for rule in model.rules_}
    positive = (
        known[model._classes.positive]
        if rules.settings.positive is None
        else _positive(rules, known)
    )
    found = _audited(
        rules, [fixed.get(rule, rule) for rule in rules.rules], batch, labels, decisions, positive
    )
    trained_on = (
        labels is not None and label_fingerprint(labels) == model.result_.provenance[LABELS]
    )
    return (
        Audit(found._evidence, found._totals, found._confidence, "steered") if trained_on else found
    )


def _rows_to_audit(
    rules: RuleFile,
    path: Path,
    dialect: Dialect,
    inputs: list[str],
    as_is: list[str],
    known: Array | None = None,
) -> tuple[Batch, Array | None]:
    """The file need not hold the labels unless a rule reads them: outcomes often come later."""
    label = list(filter(None, [rules.settings.label]))
    required = [*inputs, *filter(None, [rules.settings.weight]), *rules.grouped]
    if any(reads_labels(rule.metric) for rule in rules.rules):
        if not label:
            raise ValueError(
                'A rule reads the true labels. Name their column, as in label = "income".'
            )
        required += label
    file = DataFile(path, dialect, required, optional=label)
    label = [name for name in label if name in file.names]
    batch = file.whole(list(dict.fromkeys([*required, *label])), as_is)
    return batch, _labels(batch, label[0], known) if label else None


def _audited(
    rules: RuleFile,
    checked: list[Rule],
    batch: Batch,
    labels: Array | None,
    decisions: Array,
    positive: Any,
) -> Audit:
    with batch.naming_rows():
        options = _row_options(rules, batch) | {"confidence": rules.settings.confidence or 0.95}
        return audit(checked, labels, decisions, pos_label=positive, **options)
