"""A model's decisions or scores for the rows of a file, a batch at a time."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.cli.commands.features import FeatureCheck
from evenhand.cli.commands.reasons import Reasons
from evenhand.data.columns import normalize_text
from evenhand.data.files.reading import Batch, DataFile, Dialect, RowCount
from evenhand.data.files.writing import write_table
from evenhand.data.labels import SeveralClasses
from evenhand.rules.rule_sets import category_columns, columns_of
from evenhand.utils.checks import Array, listing


def features_of(model: Any) -> list[str]:
    """The names of the model's features, by which a file's columns are matched to it."""
    if not hasattr(model, "feature_names_in_"):
        raise ValueError("This model was fitted without column names, so no file can match it.")
    return list(model.feature_names_in_)


def inputs_of(model: Any) -> list[str]:
    """The columns that the model needs to decide."""
    cutoffs = model.fitted_.predictor.cutoffs
    return list(dict.fromkeys([*features_of(model), *(cutoffs.columns if cutoffs else [])]))


def dialect_for(model: Any, dialect: Dialect) -> Dialect:
    """The dialect in which a file is read for a model: as its training file was, but for any flags."""
    fitted, encoder = model.fitted_, model.fitted_.predictor.model.input_encoder
    known = dict(zip(encoder.names, encoder.categories, strict=True)) if encoder else {}
    if not encoder and (schema := fitted.predictor.schema):
        typed = {
            name: kind
            for name, kind in schema.by_name.items()
            if kind.is_text or kind.holds_numbers
        }
        known = {name: [] if kind.is_text else None for name, kind in typed.items()}
    categories = {name: levels for name, levels in known.items() if levels is not None}
    dialect = dialect.with_missing(fitted.missing).with_uses(known.keys() - categories, categories)
    return replace(dialect, trained=fitted.reading, decisive=frozenset(inputs_of(model)))


def several_classes(model: Any) -> Array | None:
    """The model's classes, if it has three or more."""
    return model.classes_ if isinstance(model.fitted_.classes, SeveralClasses) else None


def scores_of(model: Any, batch: Batch) -> Array:
    X = batch.table.select(features_of(model))
    with batch.naming_rows():
        return model.fitted_.scores(X, batch.table)


def outputs_of(model: Any, scores: Array) -> dict[str, Array]:
    """The columns that the model gives for these scores, such as `decision` and `score`."""
    fitted = model.fitted_
    return model.task_.output_columns(scores, fitted.classes, fitted.predictor.operating_point)


def predict_file(
    model: Any,
    path: Path,
    dialect: Dialect,
    output: Path,
    prefix: str,
    reasons: int | None = None,
    unfavourable: str | None = None,
) -> RowCount:
    """Write the file's rows with the model's columns added, and any `reasons` for a decline."""
    groups = category_columns(model.rules_)
    uses = set(columns_of(model.rules_)) - groups, dict.fromkeys(groups, ())
    file = DataFile(
        path, dialect_for(model, dialect.with_uses(*uses)), inputs_of(model), (), groups
    )
    several = several_classes(model)
    nothing = np.zeros(0 if several is None else (0, len(several)))
    why = None if reasons is None else Reasons(model, reasons, unfavourable)
    added = [prefix + name for name in [*outputs_of(model, nothing), *(why.names if why else [])]]
    if taken := [name for name in file.names if normalize_text(name) in map(normalize_text, added)]:
        remedy = "Name ours apart, as with --prefix fair_"
        raise ValueError(f"{path} already has the columns {listing(taken)}. {remedy}")

    def decided() -> Iterator[pa.Table]:
        features = FeatureCheck(model)
        for batch in file.batches(inputs_of(model), model.fitted_.predictor.categorical()):
            features.check(batch)
            table, scores = batch.raw, scores_of(model, batch)
            columns = list(outputs_of(model, scores).values())
            if why:
                columns += why.of(batch.table.select(features_of(model)), scores)
            for name, column in zip(added, columns, strict=True):
                table = table.append_column(name, [column])
            yield table

    write_table(output, decided())
    return file.count
