"""The cutoff of each row's groups."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain
from operator import and_
from typing import Any

import numpy as np

from evenhand.artifacts.onnx.columns import Column
from evenhand.artifacts.onnx.graph import Graph, UnexportableError, Value, where
from evenhand.data.columns import MISSING_WORDS, normalize_text, to_text
from evenhand.data.sensitive import MISSING, Sensitive
from evenhand.data.singles import lower_edges
from evenhand.data.tables import DataTable
from evenhand.models.cutoffs import CellCutoffs
from evenhand.rules.groupings.axes import Axis, Bins, Merged, coded, column_of
from evenhand.rules.groupings.base import FixedGroups
from evenhand.rules.groupings.categories import Categories
from evenhand.rules.groupings.intersections import Intersections
from evenhand.rules.groupings.plain import Cross, Everyone
from evenhand.rules.groupings.subgroups import Subgroups, position_of, value_key, values_of
from evenhand.rules.groupings.thresholds import Thresholds
from evenhand.utils.checks import Array
from evenhand.utils.warnings import DataWarning

NEW_GROUP = "a group that was not seen in training, so no cutoff is set for it"


def cutoffs_of(cutoffs: CellCutoffs, columns: Mapping[str, Column], graph: Graph) -> Value:
    """See `CellCutoffs.of`. The cells are told apart by one more code at a time."""
    codes = (code for by in cutoffs.groupings for code in _cell_codes(by, columns, graph))
    found, cell = graph.filled([0], np.int64), np.zeros(len(cutoffs.cells), np.int64)
    for code, known in zip(codes, cutoffs.cells.T, strict=True):
        keys, cell = np.unique(cell * 2**32 + known, return_inverse=True)
        found = (found * 2**32 + code).mapped({key: at for at, key in enumerate(keys.tolist())})
    table = np.zeros(len(cell) + 1)  # the last entry is for the cells that have no cutoff
    table[cell] = cutoffs.cutoffs
    return found.entries_of(table)


def _cell_codes(fixed: FixedGroups, columns: Mapping[str, Column], graph: Graph) -> Iterator[Value]:
    """See `Grouping.cell_codes`."""
    grouping = fixed.grouping
    if isinstance(grouping, Subgroups):
        for name in grouping.column_names:
            conditions = [one[name] for one in grouping.groups.values() if name in one]
            columns[name].cells(text=_may_hold_text(conditions))
        for name in fixed.levels[0]:
            first, *others = (_meets(columns[k], one) for k, one in grouping.groups[name].items())
            yield reduce(and_, others, first).astype(np.int64)
        return
    if type(grouping) not in (Everyone, Cross, Categories, Intersections, Thresholds):
        raise UnexportableError(
            f"cutoffs by the groups of {grouping.describe()}, which are found by your own code",
            "Put the groups in columns of sensitive_features, and group by those.",
        )
    if isinstance(grouping, Everyone):
        yield graph.filled([1], np.int64)
    for axis, levels in zip(grouping.columns, fixed.levels, strict=True):
        column = columns[column_of(axis)]
        if isinstance(grouping, Thresholds):
            yield _edges_reached(column, levels)
        elif isinstance(axis, Bins):
            codes = _codes(axis, levels, np.r_[-np.inf, axis.edges, np.nan], grouping.omits)
            ranges = _edges_reached(column, axis.edges)
            found = where(column.numbers().isnan(), -1, ranges).entries_of(codes)
            graph.refuse(found < 0, f"Column {axis.column!r} holds {NEW_GROUP}")
            yield found
        else:
            yield _category_codes(axis, levels, column, grouping.omits)


def _may_hold_text(conditions: Sequence[Any]) -> bool:
    """Whether a column's input must be text. A missing value alone does not show that it is numbers."""
    if any(isinstance(condition, dict) for condition in conditions):
        return False
    values = chain.from_iterable(map(values_of, conditions))
    keys = set(map(value_key, values)) - {MISSING}
    return not (keys and all(map(_is_number, keys)))


def _meets(column: Column, condition: Any) -> Value:
    """See `evenhand.rules.groupings.subgroups.meets`."""
    if isinstance(condition, dict):
        edges = sorted(map(position_of, condition.values()))
        inside = _edges_reached(column, edges).equals(int("at_least" in condition))
        return inside & ~column.numbers().isnan()
    values = values_of(condition)
    keys = set(map(value_key, values))
    spellings = [*map(to_text, values), "True", "False", "1", "0", *sorted(MISSING_WORDS)]
    codes = {text: int(value_key(text) in keys) for text in spellings}
    return column.codes(codes, text=True, loose=True) > 0


def _edges_reached(column: Column, edges: Sequence[float]) -> Value:
    column.note_points(edges)
    return (column.numbers() >= lower_edges(edges)).astype(np.float64).sum().astype(np.int64)


def _category_codes(axis: str | Merged, levels: Sequence[str], column: Column, omit: bool) -> Value:
    merged = dict(axis.groups) if isinstance(axis, Merged) else {}
    values = [level for level in levels if level not in merged and level != MISSING]
    values += [
        v for group in merged.values() for v in group if normalize_text(v) not in MISSING_WORDS
    ]
    texts = list(dict.fromkeys([*levels, *merged, *values, *sorted(MISSING_WORDS), "unknown"]))
    pairs = zip(texts, _codes(axis, levels, texts, omit).tolist(), strict=True)
    codes = {text: code for text, code in pairs if code >= 0}
    found = column.codes(codes, text=not all(map(_is_number, values)), loose=True)
    column.only(codes, found, NEW_GROUP)
    return found


def _codes(axis: Axis, levels: Sequence[str], cells: Any, omit: bool) -> Array:
    """The model's own codes of some cells, and -1 for those that it refuses."""
    sensitive = Sensitive([DataTable({column_of(axis): cells}, "sensitive_features")], [])
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        codes = coded([axis], (tuple(levels),), sensitive, omit)[1].ravel()
    return np.where(codes < len(levels), codes, -1).astype(np.int64)


def _is_number(text: str) -> bool:
    """Whether a double can stand for the text, which a code such as 007 or a long id rules out."""
    try:
        return to_text(float(text)) == text
    except ValueError:
        return False
