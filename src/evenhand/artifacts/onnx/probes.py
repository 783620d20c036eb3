"""Rows on which a file is compared with its model. A model keeps none of its training rows."""

from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evenhand.artifacts.onnx.columns import Source, input_name
from evenhand.artifacts.onnx.graph import TEXT
from evenhand.utils.checks import Array

UNSEEN_TEXT, UNSEEN_NUMBER = "a value that no row had", 7_654_321.0

Rows = dict[Source, Array]


class Cell(NamedTuple):
    source: Source
    value: Any


def is_text(source: Source) -> bool:
    return source.given is not None and source.given.dtype == TEXT


def is_narrow(source: Source) -> bool:
    """Whether a learner reads the column, and was fitted on it as small integers."""
    read = source.restored and not source.unread and not is_text(source)
    return read and source.fitted is not None and source.fitted.is_narrow


def ordinary_rows(
    sources: Sequence[Source], count: int, random: np.random.Generator, fractions: bool = True
) -> Rows:
    """Rows that the model takes: known categories, usual numbers, and numbers at its splits.

    A column of integers has whole numbers, except for `fractions` in the last quarter of the rows.
    """
    rows = {source: _ordinary(source, count, random) for source in sources}
    for source, values in rows.items():
        if source.fitted and source.fitted.limits and not is_text(source):
            nullable = source.restored and source.fitted.takes_gaps
            free = count // 4 if fractions and not nullable else 0
            whole, (low, high) = values[: count - free], source.fitted.limits
            whole[:] = np.clip(whole.round(), max(low, np.ceil(source.least)), high)
    return rows


def _ordinary(source: Source, count: int, random: np.random.Generator) -> Array:
    levels = sorted((source.levels if source.allowed is None else source.allowed) - {""})
    if is_text(source):
        return random.choice(np.array(levels or ["1"], object), count)
    if levels and source.allowed is not None:
        return random.choice(levels, count)
    points = np.concatenate([np.array(levels, float), *source.points])
    points = points[np.abs(points) < 1e30]
    spread = (points.mean(), points.std() or 1.0) if points.size else (0.0, 1.0)
    centre, size = source.usual or spread
    usual = np.maximum(random.normal(centre, size, count), source.least)
    rough = np.round(usual, 1 - int(np.floor(np.log10(abs(size) or 1))))  # as real values often are
    usual = np.where((random.random(count) < 0.5) & (rough > source.least), rough, usual)
    if not points.size:
        return usual
    at = random.choice(points, count)
    single = at.astype(np.float32)
    near = [np.nextafter(v, v.dtype.type(way)) for v in (at, single) for way in (-np.inf, np.inf)]
    return np.choose(random.integers(8, size=count), [usual, at, at, single, *near])


def odd_cells(rows: Rows) -> list[Cell]:
    """Values that a model may refuse: missing ones, new categories and other spellings."""
    cells = []
    for source, ordinary in rows.items():
        boolean = source.fitted is not None and source.fitted.values == "bool"
        if source.unread:
            values: list[Any] = []
        elif source.categorical and source.allowed is not None:
            # XGBoost means to refuse new categories, but takes some for the next one in its order.
            values = [""] if is_text(source) else [np.nan]
        elif is_text(source) and source.fitted and source.fitted.holds_numbers:
            values = ["", *([] if boolean else ["77"]), *source.missing]
        elif is_text(source):
            values = ["", UNSEEN_TEXT, *source.missing, *(["NA"] if source.gaps else [])]
            values += [ordinary[0].upper(), f" {ordinary[1]}  "] if source.levels else []
        else:
            values = [np.nan, *([UNSEEN_NUMBER] if source.levels and not boolean else [])]
            values += [0.0] if source.points else []
            for word in source.missing:
                with suppress(ValueError):
                    values.append(float(word))
        cells += [Cell(source, value) for value in values]
    return cells


def rows_with(cells: Sequence[Cell], rows: Rows) -> Rows:
    """Some of the rows, each with one of the cells in it, or more if there are too many."""
    found = {source: values[: len(cells)].copy() for source, values in rows.items()}
    for row, (source, value) in enumerate(cells):
        found[source][row % len(found[source])] = value
    return found


def sprinkled(cells: Sequence[Cell], rows: Rows, random: np.random.Generator) -> Rows:
    """The rows, with each of the cells in one in 20."""
    found = {source: values.copy() for source, values in rows.items()}
    for source, value in cells:
        found[source][random.random(len(found[source])) < 0.05] = value
    return found


def as_feed(rows: Rows) -> dict[str, Array]:
    return {input_name(source.name): values[:, None] for source, values in rows.items()}


def as_table(rows: Rows, names: Sequence[str], named: bool = True) -> Any:
    """Some columns as the model takes them."""
    by_name = {source.name: source for source in rows}
    columns = {name: _objects(by_name[name], rows[by_name[name]]) for name in names}
    if not named:
        return np.column_stack(list(columns.values()))
    if not find_spec("pandas"):
        return pa.table(
            {name: pa.array(cells, from_pandas=True) for name, cells in columns.items()}
        )
    series = {name: _series(by_name[name], cells) for name, cells in columns.items()}
    return import_module("pandas").DataFrame(series)


def _series(source: Source, cells: Array) -> Any:
    pd = import_module("pandas")
    if not source.categorical:
        return pd.Series(cells, dtype=cells.dtype)
    categories = list(dict.fromkeys([*source.objects.values(), *cells[~pd.isna(cells)]]))
    whole = all(isinstance(category, np.integer) for category in categories)
    return pd.Categorical(cells, np.array(categories) if whole else categories)


def _objects(source: Source, values: Array) -> Array:
    if not is_text(source):
        return values
    objects = {"": np.nan} | source.objects | ({"": source.gaps[0]} if source.gaps else {})
    found = np.empty(len(values), object)
    found[:] = [objects.get(text, text) for text in values]
    return found
