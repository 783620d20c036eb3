"""Training on a cluster from Parquet files, which its workers read as `fit` reads any file."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from evenhand.estimators.samples import Partitions
from evenhand.files.fitting import TrainingFile, feature_table
from evenhand.files.reading import PARQUET, Dialect
from evenhand.files.roles import positive_of, row_options
from evenhand.files.rule_file import RuleFile
from evenhand.inputs.checks import Array, import_extra

CONNECT_SECONDS = 10


def fit_from_parquet(rules: RuleFile, data: Path, dialect: Dialect, scheduler: str) -> Any:
    """`data` is a file, a folder or a pattern, which the workers must see under the same path."""
    distributed, delayed = import_extra("distributed", "dask"), import_module("dask").delayed
    if rules.settings.query is not None:
        raise ValueError("Rankings train on one machine. Leave --scheduler out.")
    pieces = [
        (path, range(at, at + 1))
        for path in _files(data.resolve())
        for at, rows in enumerate(_row_groups(path))
        if rows
    ]
    if not pieces:
        raise ValueError(f"{data} has no rows.")
    features, known = _first_look(rules, pieces, dialect)
    model = rules.model.set_params(pos_label=positive_of(rules, known))
    if "learner" not in rules.settings.model_fields_set:
        model.set_params(estimator=None)
    read = delayed(partial(_read, rules, dialect, features, known))
    with distributed.Client(scheduler, timeout=CONNECT_SECONDS):
        return model.fit(Partitions([read(*piece) for piece in pieces]), None)


def _files(data: Path) -> list[Path]:
    found = (
        [data]
        if data.is_file()
        else data.rglob("*")
        if data.is_dir()
        else data.parent.glob(data.name)
    )
    files = sorted(path for path in found if path.suffix.lower() in PARQUET and path.is_file())
    if not files:
        raise ValueError(f"--scheduler needs Parquet files, and {data} names none.")
    return files


def _row_groups(path: Path) -> list[int]:
    try:
        metadata = parquet.read_metadata(path)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{path} is not a Parquet file: {error}") from None
    return [metadata.row_group(at).num_rows for at in range(metadata.num_row_groups)]


def _first_look(
    rules: RuleFile, pieces: list[tuple[Path, range]], dialect: Dialect
) -> tuple[list[str], Array]:
    """The features, from the first batch, and the classes, from as many as it takes to see both."""
    features: list[str] = []
    known = None
    for path, group in pieces:
        source = TrainingFile(rules, path, dialect, group)
        for batch in source.file.batches(source.used, source.as_is):
            features = features or list(source.without_ids(source.columns(batch)))
            labels = source.labels(batch, known)
            known = np.unique(labels if known is None else np.append(known, labels))
            if len(known) > 1:
                return features, known
    raise ValueError(f"Column {rules.settings.label!r} holds only one class. Give rows of both.")


def _read(
    rules: RuleFile, dialect: Dialect, features: list[str], known: Array, path: Path, group: range
) -> Any:
    try:
        source = TrainingFile(rules, path, dialect, group, features)
        batch = source.file.whole(source.used, source.as_is)
        options = row_options(rules, batch)
        return feature_table(source.columns(batch)), source.labels(batch, known), *options.values()
    except ValueError as error:
        raise ValueError(f"In {path.name}: {error}") from None
