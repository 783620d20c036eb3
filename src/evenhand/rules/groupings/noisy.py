"""Groups that are observed with error."""

import warnings
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from evenhand.data.columns import Text, normalize_text
from evenhand.data.labels import find_classes, read_labels
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable, check_aligned
from evenhand.data.weights import RowWeights
from evenhand.rules.groupings import transitions
from evenhand.rules.groupings.axes import as_axes
from evenhand.rules.groupings.base import Binding, FixedGroups, GroupedRows, Grouping, Located
from evenhand.rules.groupings.categories import Categories
from evenhand.rules.groupings.crossed import CrossedNoisy
from evenhand.rules.groupings.draws import drawn_memberships
from evenhand.rules.groupings.leaks import ProxyTest, revealing
from evenhand.rules.groupings.transitions import LABELS, Names, Transitions, check_stochastic
from evenhand.rules.rates.inverted import InvertedRates, MembershipProbabilities, check_invertible
from evenhand.rules.rates.metrics import BUILT_IN, Metric, conditions_on_label, reads_labels
from evenhand.utils.checks import Array, check_choice, listing
from evenhand.utils.warnings import warn

FrozenTable = tuple[tuple[float, ...], ...]

UNCONFIRMED = (
    "A model whose features follow a guessed group can meet the rule on these estimates and break it for "
    "the true groups, so nothing is confirmed or certified. Audit people whose true group is known or, if "
    "the errors are made at random, set random_errors."
)


@dataclass(frozen=True, init=False, repr=False)
class Noisy(Grouping):
    """The true groups behind a sensitive column that is observed with error.

    Parameters
    ----------
    column : str, list or mapping
        With `transition`, the name of the observed column. Without it, the columns that hold each
        row's probabilities of the true groups, as a list or as `{group: column}`. Rows that have
        none are left out and counted. In a list with other columns, these groups are crossed with them.
    transition : mapping, DataFrame or array-like, optional
        P(true | observed), with a row per observed value: `{observed: {true: p}}`, a pandas frame,
        or a square matrix in the sorted order of the values. A rate that conditions on the label
        needs a table for each label, as `{"positive": table, "negative": table}`.
    method : {"invert", "sample"}, default="invert"
        "invert" recovers the true groups' rates by least squares. It assumes that what is observed
        tells nothing more about the decision once the true group is known. "sample" also keeps the
        rule on each of 20 drawn memberships (Narasimhan et al. 2020, Section 6.2), which assume the
        reverse. It lets the model read the observed column, and never confirms a rule. Under both,
        training also learns from the features who is in which true group. Verdicts do not use that.
    random_errors : bool, default=False
        Whether you know that the errors are made at random within each true group, as clerical errors
        and randomised answers are. A guess from names or postcodes is not: features can follow it, and
        training can then meet the rule on paper alone. Unless this is set, the rule is not certified,
        and is not confirmed for a model that was trained under it or from each row's probabilities.

    Attributes
    ----------
    columns : tuple of str
        The sensitive columns that are read.
    observed_values, groups : tuple of str
        The names of a table's rows and of the true groups. They are empty for a bare matrix.
    tables : tuple
        No table, one, or one for the negative and one for the positive label.

    Examples
    --------
    >>> import evenhand as eh
    >>> by = eh.Noisy("guess", {"f": {"f": 0.8, "m": 0.2}, "m": {"f": 0.1, "m": 0.9}})
    >>> print(eh.Parity("selection_rate", by, gap=0.05))
    selection_rate by true guess: gap <= 0.05
    """

    columns: Names
    observed_values: Names
    groups: Names
    tables: tuple[FrozenTable, ...]
    labelled: FrozenTable
    """Per table and observed value, the size of the labelled sample. It is empty for an exact table."""
    method: str
    random_errors: bool = False
    trained: bool = field(default=False, compare=False)
    """Whether a model has been trained under these groups."""

    observed = False

    def __init__(
        self,
        column: Any,
        transition: Any = None,
        *,
        method: str = "invert",
        random_errors: bool = False,
    ) -> None:
        self._declare_errors(random_errors)
        if transition is None:
            columns, groups = _probability_columns(column)
            self._declare(columns, ((), groups, []), method)
            return
        observed, groups, tables = transitions.read(transition)
        names = [repr(name) for name in observed] or range(len(tables[0]))
        tables = [check_stochastic(table, "transition", names) for table in tables]
        self._declare(_one_column(column), (observed, groups, tables), method)

    def _declare_errors(self, random_errors: bool) -> None:
        if not isinstance(random_errors, bool | np.bool_):
            raise TypeError(f"random_errors must be True or False, got {random_errors!r}.")
        vars(self)["random_errors"] = bool(random_errors)

    def _declare(self, columns: Names, given: Transitions, method: str, sizes: Any = ()) -> None:
        observed, groups, tables = given
        check_choice("method", method, ("invert", "sample"))
        for table in tables if method == "invert" else []:
            check_invertible(table.T @ table, "transition")
        vars(self).update(columns=columns, observed_values=observed, groups=groups)
        vars(self).update(tables=tuple(map(_frozen, tables)), labelled=sizes, method=method)

    @staticmethod
    def estimate(
        column: str,
        observed: Any,
        true: Any,
        *,
        y: Any = None,
        pos_label: Any = None,
        method: str = "invert",
        random_errors: bool = False,
    ) -> "Noisy":
        """Count the transition table on a random sample whose true groups are known.

        Audits allow for the sampling error of the counts.

        Parameters
        ----------
        column : str
            The name of the observed column.
        observed : array-like of shape (n_samples,)
            The observed value of each row in the sample.
        true : array-like of shape (n_samples,)
            The true group of each row. Rows where it is missing are skipped.
        y : array-like of shape (n_samples,), optional
            The labels. With them, a table is counted for each label.
        pos_label : label, optional
            The positive class, needed unless the labels are 0/1, -1/1 or booleans. It must be that
            of the fits and audits that use this grouping.
        method : {"invert", "sample"}, default="invert"
            As for `Noisy`.
        random_errors : bool, default=False
            As for `Noisy`.

        Returns
        -------
        by : Noisy
            The grouping.

        Examples
        --------
        >>> import evenhand as eh
        >>> eh.Noisy.estimate("guess", list("ffffmmmm"), list("fffmmmmm")).tables
        (((0.75, 0.25), (0.0, 1.0)),)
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
        rows = ([dict(zip(real.levels, row, strict=True)) for row in table] for table in counts)
        tables = [dict(zip(seen.levels, table, strict=True)) for table in rows]
        given = tables[0] if y is None else dict(zip(LABELS, tables, strict=True))
        return from_counts(column, given, method, random_errors)

    def __repr__(self) -> str:
        given = ("probabilities", "a table", "a table per label")[len(self.tables)]
        errors = ", random_errors=True" * self.random_errors
        return f"Noisy({listing(self.columns)}, <{given}>, method={self.method!r}{errors})"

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

    def can_confirm(self, certifying: bool) -> bool:
        """No data show whether a feature follows the true group or only the guess.

        A table may describe clerical errors, so it can confirm a model that was not trained under it.
        """
        return self.random_errors or not (self.continuous or self.trained or certifying)

    def after_training(self) -> "Noisy":
        vars(marked := copy(self))["trained"] = True
        return marked

    def describe(self) -> str:
        return f"true {', '.join(self.columns)}{' (sampled)' if self.method == 'sample' else ''}"

    def locate(self, known: FixedGroups | None, sensitive: Sensitive, counts: Array) -> Located:
        raise TypeError("No row can be placed in a noisy group. Only its rates can be estimated.")

    def crossed(self, by: Sequence[Any]) -> Grouping:
        if self.tables or self.method == "sample":
            raise TypeError(
                "Noisy groups cannot be crossed with other columns, unless each row has its own "
                "probabilities, and these are inverted. Give them a rule of their own."
            )
        whole = len(by) == 1 and isinstance(by[0], Categories) and not by[0].min_share
        return CrossedNoisy(self, by[0] if whole else as_axes(by))

    def bind(self, metric: Metric, known: FixedGroups | None, rows: GroupedRows) -> Binding:
        fixed, proba = self.memberships(known, rows.sensitive, rows.labels)
        if known is not None:  # only a fit hands out fixed groups
            fixed = replace(fixed, grouping=self.after_training())
        if self.method == "sample":
            return drawn_memberships(metric, fixed, proba, rows)
        return Binding(fixed, InvertedRates(metric, proba, rows.labels, rows.row_weights))

    def memberships(
        self, known: FixedGroups | None, sensitive: Sensitive, labels: Array
    ) -> tuple[FixedGroups, MembershipProbabilities]:
        """The true groups, and the probabilities that each row is in them."""
        if not self.tables:
            rows = np.arange(len(sensitive))
            given = np.column_stack([sensitive.numbers(column) for column in self.columns])
            table, placed = np.zeros(given.shape), ~np.isnan(given).all(axis=1)
            if not placed.all():
                found = f"The columns {listing(self.columns)} have no value in {sensitive.share(~placed)}."
                if self.method == "sample" or not placed.any():
                    raise ValueError(
                        f"{found} Those can be in no group. Remove them, or fill them in."
                    )
                warn(f"{found} They are left out of the groups.")
            what = f"The table of {listing(self.columns)}"
            table[placed] = check_stochastic(given[placed], what, rows[placed])
            proba = MembershipProbabilities(rows, table, 0 * rows, np.full(len(rows), np.inf))
            return FixedGroups.named(self, self.groups), proba
        column, tables = self.columns[0], np.array(self.tables)
        text, values = sensitive.categories(column), tables.shape[1]
        sensitive.note_missing(column, text)
        observed = self.observed_values or (known.levels[0] if known else _in_order(text.levels))
        if len(observed) != values:
            raise ValueError(
                f"Column {column!r} holds {listing(observed)}, but transition has {values} rows. "
                "Name them, as {observed: {true: p}}."
            )
        position = {normalize_text(name): k for k, name in enumerate(observed)}
        if absent := [level for level in text.levels if normalize_text(level) not in position]:
            raise ValueError(
                f"Column {column!r} holds {listing(absent)}, for which transition has no row. It has "
                f"{listing(observed)}."
            )
        cell = text.map([position[normalize_text(level)] for level in text.levels], -1)
        cell = cell + values * labels * (len(tables) - 1)
        stratum = np.repeat(np.arange(len(tables)), values)
        labelled = np.ravel(self.labelled) if self.labelled else np.full(len(stratum), np.inf)
        proba = MembershipProbabilities(cell, np.concatenate(tables), stratum, labelled)
        return FixedGroups.named(self, self.groups or observed), proba

    def check_metric(self, metric: Metric) -> None:
        if metric.has_queries:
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
        self, known: FixedGroups | None, features: DataTable, sensitive: Sensitive, labels: Array
    ) -> None:
        for cause in self.revealing(known, features, sensitive, labels).values():
            raise ValueError(
                f"The noise in {', '.join(self.columns)} cannot be inverted, because {cause}: the "
                "model could meet the rule on paper and break it for the true groups. Take that "
                "column out of the features."
            )

    def revealing(
        self, known: FixedGroups | None, features: DataTable, sensitive: Sensitive, labels: Array
    ) -> dict[str, str]:
        """The features that give away what was observed, each with the cause in words."""
        with warnings.catch_warnings(action="ignore"):
            observed = [
                sensitive.categories(name).codes if self.tables else sensitive.numbers(name)
                for name in self.columns
            ]
            try:
                proba, ones = self.memberships(known, sensitive, labels)[1], np.ones(len(labels))
                rates = InvertedRates(
                    BUILT_IN["selection_rate"], proba, labels > 0, RowWeights(ones)
                )
                memberships = rates.memberships()
            except ValueError:  # the sample lacks a value; if all rows do, `bind` reports it
                memberships = np.empty((0, len(labels)))
        labelled = np.min(self.labelled) if self.labelled else np.inf
        return revealing(features, self.columns, ProxyTest(observed, memberships, labelled))

    def assumptions(self, metric: Metric) -> list[str]:
        observed = listing(self.columns)
        with_label = reads_labels(metric) and len(self.tables) < 2
        outcome = "decision or the label" if with_label else "decision"
        if self.method == "invert":
            assumed = (
                f"The true groups' rates are estimates. They assume that {observed} tells nothing more "
                f"about the {outcome} once the true group is known, and are wrong if the model reads it."
            )
            return [assumed, *[UNCONFIRMED] * (not self.can_confirm(certifying=False))]
        return [
            f"The draws assume that the true group tells nothing more about the {outcome} once {observed} "
            "is known, and otherwise understate the gaps. The inverted rates, where the table and the "
            f"metric allow them, assume the reverse. If the model reads {observed}, both can understate."
        ]


def from_counts(
    column: str, counts: Any, method: str = "invert", random_errors: bool = False
) -> Noisy:
    """A `Noisy` from how many labelled rows had each pair of values, in any form of a transition."""
    observed, groups, tables = transitions.read(counts)
    sizes = np.sum(tables, axis=2)
    for table, row in np.argwhere(~(sizes >= 1) | ~(np.min(tables, axis=2) >= 0) | np.isinf(sizes)):
        label = f" with the {LABELS[table]} label" if len(tables) > 1 else ""
        raise ValueError(
            f"The observed value {observed[row] if observed else row!r}{label} needs one or more "
            f"labelled rows, but its counts are {tables[table][row].tolist()}."
        )
    shares = [table / table.sum(axis=1, keepdims=True) for table in tables]
    noisy = object.__new__(Noisy)
    noisy._declare_errors(random_errors)
    noisy._declare(_one_column(column), (observed, groups, shares), method, _frozen(sizes))
    return noisy


def _frozen(table: Array) -> FrozenTable:
    return tuple(map(tuple, table.tolist()))


def _table(argument: str, given: Any) -> DataTable:
    table = DataTable(given, argument)
    if table.width != 1:
        raise ValueError(f"{argument} must be one column of groups, got {table.width}.")
    return table


def _values(argument: str, given: Any, rows: Array) -> Text:
    table = _table(argument, given).take(rows)
    return Sensitive([table], table.headings()).categories(table.headings()[0])


def _probability_columns(given: Any) -> tuple[Names, Names]:
    """The columns of probabilities, and the true groups that they stand for."""
    if not isinstance(given, Mapping | list | tuple) or len(given) < 2:
        raise TypeError(
            f"The noisy column {given!r} needs a transition, P(true | observed); or else name two "
            "or more columns of probabilities, one for each true group."
        )
    columns = list(given.values() if isinstance(given, Mapping) else given)
    if not all(isinstance(column, str | int) for column in columns):
        raise TypeError("Rules hold no data: name the columns that hold the probabilities.")
    return transitions.distinct_names(columns), transitions.distinct_names(given)


def _one_column(column: Any) -> Names:
    if not isinstance(column, str | int):
        raise TypeError("With a transition, column must be the name of one sensitive column.")
    return (str(column),)


def _in_order(levels: list[str]) -> tuple[str, ...]:
    """The order of a bare matrix's rows: numeric if all values are numbers, and else alphabetical."""
    try:
        return tuple(sorted(levels, key=float))
    except ValueError:
        return tuple(sorted(levels, key=normalize_text))
