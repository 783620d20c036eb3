"""Training on a cluster from Parquet files, which its workers read as `fit` reads any file."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.cli.commands.features import dates_among
from evenhand.cli.commands.fit import Facts, Kinds, TrainingFile, feature_table, fit_with_baseline
from evenhand.cli.commands.labels import (
    LabelColumn,
    conventional_positive,
    label_key,
    merged_class,
    positive_of,
)
from evenhand.cli.commands.roles import filled_numbers, row_options
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.data.columns import Text
from evenhand.data.files.parquet import Piece, pieces_of, rows_in
from evenhand.data.files.reading import Batch, RowCount
from evenhand.utils.checks import Array, import_extra

CONNECT_SECONDS = 10
"""Shorter than Dask's default, so that a wrong address is soon reported."""


def fit_from_parquet(rules: RuleFile, data: Path, scheduler: str) -> tuple[Any, RowCount]:
    """`data` is a file, a folder or a pattern, which the workers must see under the same path."""
    distributed = import_extra("distributed", "dask")
    from dask import delayed

    from evenhand.fitting.distributed.backend import DaskBackend

    if rules.settings.query is not None:
        raise ValueError("Rankings train on one machine. Leave --scheduler out.")
    if rules.settings.person is not None:
        raise ValueError("Rows with a person train on one machine. Leave --scheduler out.")
    pieces = pieces_of(data.absolute())
    kinds, known, facts = _survey(rules, pieces)
    model = rules.model
    if known is not None and (rules.positive or known.dtype.kind != "i"):
        model.set_params(pos_label=positive_of(rules, known))
    if "learner" not in rules.settings.model_fields_set:
        model.set_params(estimator=None)
    read = delayed(partial(_read, rules, kinds, known))
    with distributed.Client(scheduler, timeout=CONNECT_SECONDS):
        backend = DaskBackend([read(piece) for piece in pieces], [])
        fit_with_baseline(rules, backend, facts)
    rows = model.result_.n_rows
    return model, RowCount(data, rows, blank=rows_in(pieces) - rows)


def _survey(rules: RuleFile, pieces: list[Piece]) -> tuple[Kinds, Array | None, Facts]:
    """Find what every piece must read alike: the kinds of features, the classes and the file's facts.

    It reads as many batches as are needed to see the classes, and a value of every feature. Two are
    taken for all the classes if `positive` names one, or if they are a pair such as 0 and 1.
    """
    kinds: Kinds = {}
    unseen: set[str] = set()
    dates: set[str] = set()
    known = None
    for piece in pieces:
        source = TrainingFile(rules, piece)
        for batch in source.file.batches(source.used, source.as_is):
            columns = source.columns(batch)
            dates.update(dates_among(batch, columns))
            if not kinds:
                found, person = source.persons(batch)
                if found:
                    raise ValueError(
                        f"Column {found!r} seems to hold persons' ids, and rows with a person train "
                        "on one machine. Leave --scheduler out, or set independent = true."
                    )
                kinds = dict.fromkeys(source.features(batch, columns, found, person), False)
                unseen = set(kinds)
            for name in unseen & columns.keys():
                column = columns[name]
                kinds[name] = isinstance(column, Text)
                if isinstance(column, Text) or not np.isnan(column.values).all():
                    unseen.remove(name)
            if not rules.regresses:
                labels = _labels(rules, batch, source.label, known)
                known = np.unique(labels if known is None else np.append(known, labels))
            if not unseen and (known is None or _are_all(rules, known)):
                return kinds, known, source.facts([name for name in kinds if name in dates])
    if not rules.regresses and (known is None or len(known) < 2):
        merged = " once positive has merged its values" if rules.merges else ""
        problem = f"holds fewer than two classes{merged}"
        raise ValueError(f"Column {rules.settings.label!r} {problem}. Give rows of both.")
    return kinds, known, source.facts([name for name in kinds if name in dates])


def _are_all(rules: RuleFile, known: Array) -> bool:
    keys = list(map(label_key, known.tolist()))
    return len(keys) > 1 and bool(rules.positive or conventional_positive(keys))


def _labels(rules: RuleFile, batch: Batch, name: str, known: Array | None) -> Array:
    """No piece shows all values of the label, so a list under `positive` always merges them."""
    if rules.regresses:
        return filled_numbers(rules, batch, name)
    column = LabelColumn(rules, batch, name)
    return merged_class(rules, column.is_positive()) if rules.merges else column.classes(known)


def _read(rules: RuleFile, kinds: Kinds, known: Array | None, piece: Piece) -> Any:
    """On a worker, read one piece as X, y, sensitive_features and sample_weight."""
    try:
        source = TrainingFile(rules, piece, kinds)
        batch = source.file.whole(source.used, source.as_is)
        options, X = row_options(rules, batch), feature_table(source.columns(batch))
        return X, _labels(rules, batch, source.label, known), *options.values()
    except ValueError as error:
        raise ValueError(f"In {piece.path}: {error}") from None
