"""Reading tables of P(true group | observed value), in the forms that users give them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evenhand.data.columns import normalize_text, to_text
from evenhand.utils.checks import Array, listing

LABELS = ("negative", "positive")
SUM_TOLERANCE = 0.011
"""How far from 1 probabilities may sum: they come rounded, as 0.33, 0.33, 0.33."""
Names = tuple[str, ...]
Transitions = tuple[Names, Names, list[Array]]
"""The observed values, the true groups (neither for a bare matrix), and a table or one per label."""


def check_stochastic(rows: Array, what: str, names: Sequence[object] | Array) -> Array:
    """Check that each row is a distribution, and return the rows rescaled to sum to exactly 1."""
    with np.errstate(invalid="ignore"):
        bad = ~((rows >= 0).all(axis=1) & (np.abs(rows.sum(axis=1) - 1) <= SUM_TOLERANCE))
    if bad.any():
        row = int(bad.argmax())
        raise ValueError(
            f"{what} is not stochastic: row {names[row]} is {rows[row].tolist()}. Each row holds the "
            "probabilities of the true groups, which are not negative and sum to 1."
        )
    return rows / rows.sum(axis=1, keepdims=True)


def distinct_names(given: Any) -> Names:
    names = tuple(to_text(name) for name in given)
    if len({normalize_text(name) for name in names}) < len(names):
        raise ValueError(f"Noisy needs each name once, got {listing(names)}.")
    return names


def read(given: Any) -> Transitions:
    """Read one table, or a table for each label. Rows and columns are ordered as in the first table."""
    nested = isinstance(given, Mapping) and any(map(_is_table, given.values()))
    if nested and set(given) != set(LABELS):
        keys = listing(list(given))
        raise ValueError(f"Tables per label must be keyed 'positive' and 'negative', got {keys}.")
    observed, groups, first = _read_table(given[LABELS[0]] if nested else given)
    if not nested:
        return observed, groups, [first]
    rows, columns, second = _read_table(given[LABELS[1]])
    if (set(rows), set(columns), second.shape) != (set(observed), set(groups), first.shape):
        raise ValueError("The tables of the two labels must name the same values and groups.")
    if observed:
        second = second[np.ix_(list(map(rows.index, observed)), list(map(columns.index, groups)))]
    return observed, groups, [first, second]


def _is_table(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(isinstance(row, Mapping) for row in value.values())
    return np.array(value, object).ndim == 2


def _read_table(given: Any) -> tuple[Names, Names, Array]:
    observed: Names = ()
    groups: Names = ()
    if isinstance(given, Mapping) and all(isinstance(row, Mapping) for row in given.values()):
        keys = list(dict.fromkeys(key for row in given.values() for key in row))
        observed, groups = distinct_names(given), distinct_names(keys)
        given = [[row.get(key, 0) for key in keys] for row in given.values()]
    elif isinstance(given, Mapping):  # the rows are in the order of their keys
        observed = groups = distinct_names(given)
        given = list(given.values())
    elif hasattr(given, "columns") and hasattr(given, "index"):
        observed, groups = distinct_names(given.index), distinct_names(given.columns)
    try:
        table = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.ndim != 2 or min(table.shape) < 2 or table.shape[1] != (len(groups) or len(table)):
        raise ValueError(
            "transition must be a table of numbers for two or more groups: {observed: {true: p}}, "
            "a pandas frame, or a square matrix; or {'positive': table, 'negative': table}."
        )
    return observed, groups, table
