"""Reading tables of P(true group | observed value), in the forms that users give them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evenhand.inputs.columns import normalize_text, to_text
from evenhand.utils.checks import Array, listing

LABELS = ("negative", "positive")
SLACK = 0.011
"""How far from 1 probabilities may sum: they come rounded, as 0.33, 0.33, 0.33."""
Names = tuple[str, ...]


def check_stochastic(rows: Array, what: str, names: Sequence[object] | Array) -> Array:
    """Rows of probabilities, with their rounding taken out."""
    with np.errstate(invalid="ignore"):
        bad = ~((rows >= 0).all(axis=1) & (np.abs(rows.sum(axis=1) - 1) <= SLACK))
    if bad.any():
        at = int(bad.argmax())
        raise ValueError(
            f"{what} is not stochastic: row {names[at]} is {rows[at].tolist()}. Each row holds the "
            "probabilities of the true groups, which are not negative and sum to 1."
        )
    return np.asarray(rows / rows.sum(axis=1, keepdims=True))


def distinct_names(given: Any) -> Names:
    names = tuple(to_text(name) for name in given)
    if len({normalize_text(name) for name in names}) < len(names):
        raise ValueError(f"Noisy needs each name once, got {listing(names)}.")
    return names


def read_transitions(given: Any) -> tuple[Names, Names, list[Array]]:
    """The observed values and the true groups (none for a bare matrix), and a table or one per label."""
    nested = isinstance(given, Mapping) and any(map(_is_table, given.values()))
    if nested and set(given) != set(LABELS):
        raise ValueError(
            f"Tables per label must be keyed 'positive' and 'negative', got {listing(list(given))}."
        )
    parts = [_read_table(part) for part in ([given[k] for k in LABELS] if nested else [given])]
    observed, groups, first = parts[0]
    if any(
        (set(o), set(g), t.shape) != (set(observed), set(groups), first.shape) for o, g, t in parts
    ):
        raise ValueError("The tables of the two labels must name the same values and groups.")
    return (
        observed,
        groups,
        [
            table[np.ix_([o.index(name) for name in observed], [g.index(name) for name in groups])]
            if observed
            else table
            for o, g, table in parts
        ],
    )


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
