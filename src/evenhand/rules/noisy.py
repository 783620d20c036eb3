"""Groups that are observed with error."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.inputs.checks import Array, check_choice, listing
from evenhand.inputs.columns import Text, fold, spell
from evenhand.inputs.labels import find_classes, read_labels
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import Table, check_aligned

LABELS = ("negative", "positive")
SLACK = 0.011
"""How far from 1 probabilities may sum: they come rounded, as 0.33, 0.33, 0.33."""
WORST_CONDITION = 20
"""The most that inverting may magnify an error. Two equal groups reach it at 47.5% flips."""
Matrix = tuple[tuple[float, ...], ...]
Names = tuple[str, ...]


@dataclass(frozen=True, init=False, repr=False)
class Noisy:
    """The true groups behind a `column` that is observed with error.

    `transition` is P(true | observed), a row per observed value: `{observed: {true: p}}`, a pandas
    frame, or a square matrix in the sorted order of the values. Rates that condition on the label
    need one for each, as `{"positive": table, "negative": table}`.

    Without a table, `column` names columns of each row's probabilities: a list, or `{group: column}`.

    `method="invert"` assumes that what is observed tells nothing more about the decision once the
    true group is known. `"sample"` assumes the reverse, and keeps the rule on 20 drawn memberships.
    """

    columns: Names
    observed: Names
    groups: Names
    tables: tuple[Matrix, ...]
    labelled: Matrix
    """Per table and observed value, the rows that it was counted on; empty if it is exact."""
    method: str

    def __init__(self, column: Any, transition: Any = None, *, method: str = "invert") -> None:
        if transition is None:
            columns, groups = _probability_columns(column)
            self._declare(columns, (), groups, [], method)
            return
        observed, groups, tables = _read_tables(transition)
        names = [repr(name) for name in observed] or range(len(tables[0]))
        tables = [check_stochastic(table, "transition", names) for table in tables]
        self._declare(_one_column(column), observed, groups, tables, method)

    def _declare(
        self,
        columns: Names,
        observed: Names,
        groups: Names,
        tables: list[Array],
        method: str,
        labelled: Matrix = (),
    ) -> None:
        check_choice("method", method, ("invert", "sample"))
        for table in tables if method == "invert" else []:
            check_invertible(table.T @ table, "transition")
        vars(self).update(
            columns=columns,
            observed=observed,
            groups=groups,
            tables=tuple(_frozen(table) for table in tables),
            labelled=labelled,
            method=method,
        )

    @staticmethod
    def estimate(
        column: str,
        observed: Any,
        true: Any,
        *,
        y: Any = None,
        pos_label: Any = None,
        method: str = "invert",
    ) -> "Noisy":
        """Count the table on a random sample whose `true` groups are known; with `y`, one per label.

        Rows without a true group are passed over. Audits allow for the error of the count.
        """
        check_aligned(observed=observed, true=true, y=y)
        known = _table("true", true)
        asked = np.flatnonzero(known.column(known.headings()[0]).as_text().merged()[0].codes >= 0)
        seen, real = (_values(*pair, asked) for pair in (("observed", observed), ("true", true)))
        counts = np.zeros((1 if y is None else 2, len(seen.levels), len(real.levels)))
        label = np.zeros(len(seen.codes), int)
        if y is not None:
            labels = read_labels(y, "y")
            label += find_classes(labels, "y", pos_label, matters=True).encode(labels, "y")[asked]
        np.add.at(counts, (label, seen.codes, real.codes), 1)
        tables = [
            {name: dict(zip(real.levels, row, strict=True)) for name, row in rows}
            for rows in (zip(seen.levels, part, strict=True) for part in counts)
        ]
        return from_counts(
            column, tables[0] if y is None else dict(zip(LABELS, tables, strict=True)), method
        )

    def __repr__(self) -> str:
        given = ("probabilities", "a table", "a table per label")[len(self.tables)]
        return f"Noisy({listing(self.columns)}, <{given}>, method={self.method!r})"


def from_counts(column: str, counts: Any, method: str = "invert") -> Noisy:
    """From how many labelled rows had each pair of values, in any form that a transition takes."""
    observed, groups, tables = _read_tables(counts)
    sizes = np.sum(tables, axis=2)
    for table, row in np.argwhere(~(sizes >= 1) | ~(np.min(tables, axis=2) >= 0) | np.isinf(sizes)):
        label = f" with the {LABELS[table]} label" * (len(tables) > 1)
        raise ValueError(
            f"The observed value {observed[row] if observed else row!r}{label} needs one or more "
            f"labelled rows, but its counts are {tables[table][row].tolist()}."
        )
    shares = [table / table.sum(axis=1, keepdims=True) for table in tables]
    noisy = object.__new__(Noisy)
    noisy._declare(_one_column(column), observed, groups, shares, method, _frozen(sizes))
    return noisy


def check_invertible(gram: Array, what: str) -> None:
    """`gram` is the probabilities' cross product. Its scale does not count: a group may be rare."""
    scale = np.sqrt(np.diag(gram))
    if not scale.all() or np.linalg.cond(gram / np.outer(scale, scale)) > WORST_CONDITION**2:
        raise ValueError(
            f"{what} is singular or nearly so: what is observed hardly tells some true groups "
            "apart, and their rates cannot be recovered. Merge those groups, or observe more."
        )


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


def _frozen(table: Array) -> Matrix:
    return tuple(map(tuple, table.tolist()))


def _table(argument: str, given: Any) -> Table:
    table = Table(given, argument)
    if table.width != 1:
        raise ValueError(f"{argument} must be one column of groups, got {table.width}.")
    return table


def _values(argument: str, given: Any, rows: Array) -> Text:
    table = _table(argument, given).take(rows)
    return Sensitive([table], table.headings()).categories(table.headings()[0])


def _probability_columns(given: Any) -> tuple[Names, Names]:
    if not isinstance(given, Mapping | list | tuple) or len(given) < 2:
        raise TypeError(
            f"The noisy column {given!r} needs a transition, P(true | observed); or else name two "
            "or more columns of probabilities, one for each true group."
        )
    columns = list(given.values() if isinstance(given, Mapping) else given)
    if not all(isinstance(column, str | int) for column in columns):
        raise TypeError("Rules hold no data: name the columns that hold the probabilities.")
    return _names(columns), _names(given)


def _names(given: Any) -> Names:
    names = tuple(spell(name) for name in given)
    if len({fold(name) for name in names}) < len(names):
        raise ValueError(f"Noisy needs each name once, got {listing(names)}.")
    return names


def _one_column(column: Any) -> Names:
    if not isinstance(column, str | int):
        raise TypeError("With a transition, column must be the name of one sensitive column.")
    return (str(column),)


def _read_tables(given: Any) -> tuple[Names, Names, list[Array]]:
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
        observed, groups = _names(given), _names(keys)
        given = [[row.get(key, 0) for key in keys] for row in given.values()]
    elif isinstance(given, Mapping):  # the rows are in the order of their keys
        observed = groups = _names(given)
        given = list(given.values())
    elif hasattr(given, "columns") and hasattr(given, "index"):
        observed, groups = _names(given.index), _names(given.columns)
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
