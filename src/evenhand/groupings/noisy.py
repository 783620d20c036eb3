"""Groups that are observed with error."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.groupings.base import Binding, FixedGroups, GroupedRows, Grouping
from evenhand.groupings.draws import drawn_memberships
from evenhand.groupings.leaks import ProxyTest, check_no_proxy
from evenhand.groupings.transitions import (
    LABELS,
    Names,
    check_stochastic,
    distinct_names,
    read_transitions,
)
from evenhand.inputs.columns import Text, normalize_text
from evenhand.inputs.labels import find_classes, read_labels
from evenhand.inputs.sensitive import Sensitive
from evenhand.inputs.tables import Table, check_aligned
from evenhand.inputs.weights import RowWeights
from evenhand.rates.inverted import InvertedRates, MembershipProbabilities, check_invertible
from evenhand.rates.layouts import Groups
from evenhand.rates.metrics import BUILT_IN, Metric, conditions_on_label, reads_labels
from evenhand.utils.checks import Array, check_choice, listing

FrozenTable = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, init=False, repr=False)
class Noisy(Grouping):
    """The true groups behind a `column` that is observed with error.

    `transition` is P(true | observed), a row per observed value: `{observed: {true: p}}`, a pandas
    frame, or a square matrix in the sorted order of the values. Rates that condition on the label
    need one for each, as `{"positive": table, "negative": table}`.

    Without a table, `column` names columns of each row's probabilities: a list, or `{group: column}`.

    `method="invert"` assumes that what is observed tells nothing more about the decision once the
    true group is known. `"sample"` assumes the reverse, and keeps the rule on 20 drawn memberships.
    """

    columns: Names
    observed_values: Names
    groups: Names
    tables: tuple[FrozenTable, ...]
    labelled: FrozenTable
    """Per table and observed value, the rows that it was counted on; empty if it is exact."""
    method: str

    observed = False

    def __init__(self, column: Any, transition: Any = None, *, method: str = "invert") -> None:
        if transition is None:
            columns, groups = _probability_columns(column)
            self._declare(columns, (), groups, [], method)
            return
        observed, groups, tables = read_transitions(transition)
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
        labelled: FrozenTable = (),
    ) -> None:
        check_choice("method", method, ("invert", "sample"))
        for table in tables if method == "invert" else []:
            check_invertible(table.T @ table, "transition")
        vars(self).update(
            columns=columns,
            observed_values=observed,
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

    @property
    def continuous(self) -> bool:  # type: ignore[override]
        return not self.tables

    @property
    def additive(self) -> bool:  # type: ignore[override]
        return self.method == "invert"

    needs_unrevealing_features = additive

    @property
    def needs_labels(self) -> bool:  # type: ignore[override]
        return len(self.tables) > 1

    def describe(self) -> str:
        return f"true {', '.join(self.columns)}{' (sampled)' if self.method == 'sample' else ''}"

    def locate(
        self, known: FixedGroups | None, sensitive: Sensitive, counts: Array
    ) -> tuple[FixedGroups, Groups]:
        raise TypeError("No row can be placed in a noisy group. Only its rates can be estimated.")

    def bind(self, metric: Metric, known: FixedGroups | None, rows: GroupedRows) -> Binding:
        fixed, proba = self._memberships(known, rows.sensitive, rows.labels)
        if self.method == "sample":
            return drawn_memberships(metric, fixed, proba, rows)
        return Binding(fixed, InvertedRates(metric, proba, rows.labels, rows.row_weights))

    def _memberships(
        self, known: FixedGroups | None, sensitive: Sensitive, labels: Array
    ) -> tuple[FixedGroups, MembershipProbabilities]:
        if not self.tables:
            rows = np.arange(len(sensitive))
            given = np.column_stack([sensitive.numbers(column) for column in self.columns])
            table = check_stochastic(given, f"The table of {listing(self.columns)}", rows)
            proba = MembershipProbabilities(rows, table, 0 * rows, np.full(len(rows), np.inf))
            return FixedGroups.named(self, self.groups), proba
        column, tables = self.columns[0], np.array(self.tables)
        text, values = sensitive.categories(column), tables.shape[1]
        observed = self.observed_values or (known.levels[0] if known else _in_order(text.levels))
        if len(observed) != values:
            raise ValueError(
                f"Column {column!r} holds {listing(observed)}, but transition has {values} rows. "
                "Name them, as {observed: {true: p}}."
            )
        position = {normalize_text(name): at for at, name in enumerate(observed)}
        if absent := [level for level in text.levels if normalize_text(level) not in position]:
            raise ValueError(
                f"Column {column!r} holds {listing(absent)}, for which transition has no row. It has "
                f"{listing(observed)}."
            )
        cell = text.map([position[normalize_text(level)] for level in text.levels], -1)
        return FixedGroups.named(self, self.groups or observed), MembershipProbabilities(
            cell + values * labels * (len(tables) - 1),
            np.concatenate(tables),
            np.repeat(np.arange(len(tables)), values),
            np.ravel(self.labelled) if self.labelled else np.full(len(tables) * values, np.inf),
        )

    def check_metric(self, metric: Metric) -> None:
        if metric.task != Metric.task:
            raise ValueError(f"{metric.name} is {metric.kind}, and those take no noisy groups.")
        if self.method == "invert" and metric.coefficients is not None:
            raise ValueError(
                f"{metric.name} is a function, which has no counts to correct for Noisy groups. "
                "Declare it by its numerator."
            )
        if self.method == "invert" and len(self.tables) == 1 and conditions_on_label(metric):
            raise ValueError(
                f"{metric.name} conditions on the label, so noisy groups need a matrix per label: "
                "P(true | observed) differs between them wherever the groups' base rates do. Give "
                "two tables, under the keys positive and negative, or estimate them from labelled rows."
            )

    def check_features(
        self, known: FixedGroups | None, features: Table, sensitive: Sensitive, labels: Array
    ) -> None:
        with warnings.catch_warnings(action="ignore"):
            observed = [
                sensitive.categories(name).codes if self.tables else sensitive.numbers(name)
                for name in self.columns
            ]
            try:
                proba, ones = self._memberships(known, sensitive, labels)[1], np.ones(len(labels))
                rates = InvertedRates(BUILT_IN["selection_rate"], proba, labels, RowWeights(ones))
                memberships = rates.memberships()
            except ValueError:  # these few rows lack a value; if all rows do, binding them says so
                memberships = np.empty((0, len(labels)))
        labelled = np.min(self.labelled) if self.labelled else np.inf
        check_no_proxy(features, self.columns, ProxyTest(observed, memberships, labelled))

    def assumptions(self, metric: Metric) -> list[str]:
        observed = listing(self.columns)
        outcome = (
            "decision or the label" if reads_labels(metric) and len(self.tables) < 2 else "decision"
        )
        if self.method == "invert":
            return [
                f"The true groups' rates are estimates. They assume that {observed} tells nothing more "
                f"about the {outcome} once the true group is known, and are wrong if the model reads it."
            ]
        return [
            f"The groups are drawn at random. That assumes that the true group tells nothing more about "
            f"the {outcome} once {observed} is known. Where it does, the true gaps are wider than these."
        ]


def from_counts(column: str, counts: Any, method: str = "invert") -> Noisy:
    """From how many labelled rows had each pair of values, in any form that a transition takes."""
    observed, groups, tables = read_transitions(counts)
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


def _frozen(table: Array) -> FrozenTable:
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
    return distinct_names(columns), distinct_names(given)


def _one_column(column: Any) -> Names:
    if not isinstance(column, str | int):
        raise TypeError("With a transition, column must be the name of one sensitive column.")
    return (str(column),)


def _in_order(levels: list[str]) -> tuple[str, ...]:
    try:
        return tuple(sorted(levels, key=float))
    except ValueError:
        return tuple(sorted(levels, key=normalize_text))
