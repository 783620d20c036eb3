"""From raw columns to numbers: our own encoders, and the categories that a stock booster keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evenhand.artifacts.onnx.columns import Column, Frame, level_of
from evenhand.artifacts.onnx.functions import is_finite
from evenhand.artifacts.onnx.graph import TEXT, Value, where
from evenhand.artifacts.onnx.spellings import is_one_of
from evenhand.data.features import Encoder, TableEncoder
from evenhand.data.parsing import MISSING_NUMBER_WORDS


def encoded(encoder: Encoder, features: Frame) -> Frame:
    """See `Encoder.transform`."""
    if encoder.named and features.names is not None:
        features = features.take(map(list(features.names).index, encoder.names))
    columns = list(features.columns)
    for column, known in zip(columns, encoder.categories, strict=True):
        if known is None and (cells := column.cells(text=False)).dtype == TEXT:
            unparseable = column.numbers().isnan() & ~is_one_of(cells, sorted(MISSING_NUMBER_WORDS))
            name = f"Column {column.source.name!r}" if column.source else "A column"
            cells.graph.refuse(unparseable, f"{name} should hold numbers")
    for at in encoder.categorical:
        codes = {level: code for code, level in enumerate(encoder.categories[at] or [])}
        columns[at] = code_column(columns[at].codes(codes, text=True, loose=True))
    return replace(features, columns=columns, names=None)


def table_encoded(encoder: TableEncoder, features: Frame) -> Frame:
    """See `TableEncoder.transform`."""
    coded, categories = encoded(encoder.encoder_, features), encoder.encoder_.categories
    result = coded.take(at for at, known in enumerate(categories) if known is None)
    if len(result):
        result.note_usual(encoder.centre_, encoder.scale_)
        numbers = (result.numbers() - encoder.centre_) / encoder.scale_
        present, gaps = is_finite(numbers), encoder.missing_columns_
        result = result.holding(where(present, numbers, 0.0), encoder.scale_, encoder.centre_)
        result += Frame.of((~present).astype(np.float64).take(gaps), len(gaps))
    for column, known in zip(coded.columns, categories, strict=True):
        if known:
            flags = column.numbers().equals(np.arange(len(known)))
            result += Frame.of(flags.astype(np.float64), len(known))
    return result


def with_codes(
    features: Frame, categories: Mapping[int, Sequence[Any]], refuser: str | None = None
) -> Frame:
    """With codes in the place of categorical columns. New categories are missing, or are refused."""
    columns = list(features.columns)
    for at, values in categories.items():
        codes = {level_of(value): code for code, value in enumerate(values)}
        columns[at].note_objects(values, categorical=True)
        found = columns[at].codes(codes, text=True)
        if refuser:
            known = where(columns[at].is_missing(), 0, found)
            columns[at].only(codes, known, f"a category that {refuser} has not seen")
        columns[at] = code_column(found)
    return replace(features, columns=columns)


def code_column(codes: Value) -> Column:
    return Column(None, where(codes < 0, np.nan, codes.astype(np.float64)))
