"""Training on a cluster from Parquet files, which its workers read as `fit` reads any file."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.estimators.samples import Partitions
from evenhand.files.fitting import TrainingFile, feature_table
from evenhand.files.parquet import Piece, pieces_of
from evenhand.files.reading import Dialect
from evenhand.files.roles import positive_of, row_options
from evenhand.files.rule_file import RuleFile
from evenhand.inputs.checks import Array, import_extra
from evenhand.inputs.columns import Text

CONNECT_SECONDS = 10


def fit_from_parquet(rules: RuleFile, data: Path, dialect: Dialect, scheduler: str) -> Any:
    """`data` is a file, a folder or a pattern, which the workers must see under the same path."""
    distributed, delayed = import_extra("distributed", "dask"), import_module("dask").delayed
    if rules.settings.query is not None:
        raise ValueError("Rankings train on one machine. Leave --scheduler out.")
    pieces = pieces_of(data.absolute())
    kinds, known = _first_look(rules, pieces, dialect)
    model = rules.model.set_params(pos_label=positive_of(rules, known))
    if "learner" not in rules.settings.model_fields_set:
        model.set_params(estimator=None)
    read = delayed(partial(_read, rules, dialect, kinds, known))
    with distributed.Client(scheduler, timeout=CONNECT_SECONDS):
        return model.fit(Partitions([read(piece) for piece in pieces]), None)


def _first_look(
    rules: RuleFile, pieces: list[Piece], dialect: Dialect
) -> tuple[dict[str, bool], Array]:
    """Which features are categories, from the first batch: every piece must read them alike.
    And the classes, from as many batches as it takes to see both."""
    kinds: dict[str, bool] = {}
    known = None
    for piece in pieces:
        source = TrainingFile(rules, piece.path, dialect, piece)
        for batch in source.file.batches(source.used, source.as_is):
            if not kinds:
                columns = source.without_ids(source.columns(batch))
                kinds = {name: isinstance(column, Text) for name, column in columns.items()}
            labels = source.labels(batch, known)
            known = np.unique(labels if known is None else np.append(known, labels))
            if len(known) > 1:
                return kinds, known
    raise ValueError(
        f"Column {rules.settings.label!r} holds fewer than two classes. Give rows of both."
    )


def _read(
    rules: RuleFile, dialect: Dialect, kinds: dict[str, bool], known: Array, piece: Piece
) -> Any:
    try:
        source = TrainingFile(rules, piece.path, dialect, piece, kinds)
        batch = source.file.whole(source.used, source.as_is)
        options = row_options(rules, batch)
        return feature_table(source.columns(batch)), source.labels(batch, known), *options.values()
    except ValueError as error:
        raise ValueError(f"In {piece.path}: {error}") from None
