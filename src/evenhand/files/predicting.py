"""A model's decisions or scores for the rows of a file, a batch at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from scipy.special import expit

from evenhand.estimators.ranker import FairRanker
from evenhand.files.familiar import Familiar
from evenhand.files.reading import Batch, DataFile, Dialect, RowCount
from evenhand.files.writing import write_table
from evenhand.inputs.checks import Array, listing
from evenhand.inputs.columns import fold
from evenhand.rules.rules import category_columns


def features_of(model: Any) -> list[str]:
    if not hasattr(model, "feature_names_in_"):
        raise ValueError(
            "This model was fitted without column names, so no file can be matched to it."
        )
    return list(model.feature_names_in_)


def inputs_of(model: Any) -> list[str]:
    """The columns that the model needs to decide."""
    cutoffs = model._decider.cutoffs
    return list(dict.fromkeys([*features_of(model), *(cutoffs.columns if cutoffs else [])]))


def scores_of(model: Any, batch: Batch) -> Array:
    X = batch.table.select(features_of(model))
    with batch.naming_rows():
        return model.predict(X) if isinstance(model, FairRanker) else model._scores(X, batch.table)


def predict_file(model: Any, path: Path, dialect: Dialect, output: Path, prefix: str) -> RowCount:
    """Write the file's rows with `decision` (but for a ranker) and `score` added."""
    dialect = dialect.with_missing(model._missing)
    file = DataFile(path, dialect, inputs_of(model), groups=category_columns(model.rules_))
    ranks = isinstance(model, FairRanker)
    added = [prefix + name for name in ["decision", "score"][ranks:]]
    if taken := [name for name in file.names if fold(name) in map(fold, added)]:
        raise ValueError(
            f"{path} already has the columns {listing(taken)}. Name ours apart, as with --prefix fair_"
        )

    def decided() -> Iterator[pa.Table]:
        familiar = Familiar(model)
        for batch in file.batches(inputs_of(model), model._decider.categorical()):
            familiar.check(batch)
            table, scores = batch.raw, scores_of(model, batch)
            columns = [scores] if ranks else [model._classes.decode(scores > 0), expit(scores)]
            for name, column in zip(added, columns, strict=True):
                table = table.append_column(name, [column])
            yield table

    write_table(output, decided())
    return file.count
