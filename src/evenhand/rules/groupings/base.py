"""The interface of a grouping, and the record of the groups that a grouping has found."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from evenhand.data.columns import normalize_text
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable
from evenhand.data.weights import RowWeights
from evenhand.rules.groupings.axes import Axis, Bins, Levels, column_of, is_range, level_holding
from evenhand.rules.rates.base import Rates
from evenhand.rules.rates.function import rates_of
from evenhand.rules.rates.layouts import Groups
from evenhand.rules.rates.metrics import Metric
from evenhand.utils.checks import Array, listing, nearest
from evenhand.utils.warnings import DataWarning

ANY = -1
"""The code of a column that a group does not look at."""

Reference = tuple[tuple[str, str], ...]
"""A reference group, as pairs of a column and its value."""
Located = tuple["FixedGroups", Groups]
"""The groups that a grouping has found, and the rows' places in them."""
CutPoints = list[tuple[str, tuple[float, ...]]]
"""Columns, each with its cut points."""


class Grouping(ABC):
    """A way to form groups from the sensitive columns.

    A subclass is a frozen dataclass with `columns`, `describe` and `locate`. The defaults of the
    other methods suit groups that are made of the values of those columns.
    """

    columns: tuple[Axis, ...]

    continuous = False
    """Whether the columns are read as numbers, and not as a few categories or ranges."""
    ordered = False
    """Whether the levels are cut points, with which alone the columns are compared."""
    additive = True
    """Whether rows with equal values are always in the same groups, so that their totals will do."""
    observed = True
    """Whether the groups of each row are known."""
    storable = True
    """Whether the grouping is plain data, and so still works once it is loaded from an archive."""
    unknown = "group"
    """What becomes of rows with missing values: "group" makes a group of them, and "omit" drops them."""
    listed_in_full = False
    """Whether an audit prints all of the groups, and not only the worst."""
    needs_labels = False
    """Whether the groups' rates depend on the labels, whatever the metric."""
    needs_unrevealing_features = False
    """Whether the rates are wrong for a model that can read the columns. See `check_features`."""

    @abstractmethod
    def describe(self) -> str:
        """The words that follow "by" in the name of a rule."""

    @abstractmethod
    def locate(self, known: "FixedGroups | None", sensitive: Sensitive, counts: Array) -> Located:
        """Find the groups, or start from the `known` ones, and place every row in them.

        `counts` is what each row counts towards the size of a group.
        """

    def bind(self, metric: Metric, known: "FixedGroups | None", rows: "GroupedRows") -> "Binding":
        """The rates of a metric in the groups of these rows."""
        fixed, groups = self.locate(known, rows.sensitive, rows.counts)
        return Binding(fixed, rates_of(metric, groups, rows.labels, rows.row_weights))

    @property
    def declared(self) -> Any:
        """What the user gave as `by`."""
        return self

    @property
    def parts(self) -> list["Grouping"]:
        """The simple groupings that this grouping crosses. A simple grouping is its own only part."""
        return [self]

    @property
    def omits(self) -> bool:
        return self.unknown == "omit"

    def crossed(self, by: Sequence[Any]) -> "Grouping":
        """This grouping crossed with the columns `by`."""
        raise TypeError(
            f"{type(self).__name__} groups cannot be crossed with other columns. Give them a rule of "
            "their own."
        )

    @property
    def column_names(self) -> list[str]:
        return [column_of(axis) for axis in self.columns]

    @property
    def discrete_axes(self) -> tuple[Axis, ...]:
        """The columns whose values or ranges name groups."""
        return () if self.continuous else self.columns

    @property
    def reads_exact_numbers(self) -> bool:
        """Whether every digit of the columns counts, so that few rows have equal values."""
        return self.continuous and not self.ordered

    @property
    def quantile_columns(self) -> list[str]:
        """The columns of which `cut_points` needs a sample, until the groups are fixed."""
        return []

    def cut_points(self, known: "FixedGroups | None", samples: Mapping[str, Array]) -> CutPoints:
        """Pairs of a column and its cut points, for the columns that are only compared with cut points."""
        return [(axis.column, axis.edges) for axis in self.columns if isinstance(axis, Bins)]

    def terms(self, levels: Levels) -> Sequence[Sequence[str]]:
        """For each column and level, its part in the name of a group."""
        if len(self.discrete_axes) < 2:
            return levels
        return [
            [value if is_range(axis, value) else f"{column_of(axis)}={value}" for value in values]
            for axis, values in zip(self.discrete_axes, levels, strict=True)
        ]

    def cell_codes(self, fixed: "FixedGroups", sensitive: Sensitive) -> Array:
        """Rows x codes that settle which groups each row is in. New groups are refused."""
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            found, groups = self.locate(fixed, sensitive, np.ones(len(sensitive)))
        members = np.column_stack(list(groups.members()))
        names, known = found.names(), fixed.names()
        occupied = [names[k] for k in np.flatnonzero(members.any(axis=0))]
        if new := [name for name in occupied if name not in known]:
            shown = listing(new)
            raise ValueError(f"The groups {shown} were not there in training: no cutoff is set.")
        return members[:, list(map(names.index, known))]

    def check_reference(self, reference: Reference) -> None:
        """Refuse a reference group that this grouping cannot have."""
        columns = [column_of(axis) for axis in self.discrete_axes]
        for column, _ in reference:
            if columns and column not in columns:
                problem = f"against names {column!r}, which the rule does not group by."
                raise ValueError(f"{problem} {nearest(column, columns)}")

    def check_metric(self, metric: Metric) -> None:
        """Refuse a metric that has no rates in these groups."""
        if self.omits and metric.has_queries:
            raise ValueError(
                f"{metric.name} is {metric.kind}, and those cannot omit unknown groups."
            )

    def check_features(  # noqa: B027
        self, known: "FixedGroups | None", features: DataTable, sensitive: Sensitive, labels: Array
    ) -> None:
        """Refuse features that would make the rates wrong, judging by a sample of the rows."""

    def can_confirm(self, certifying: bool) -> bool:
        """Whether the rates can show that a rule holds, in an audit or else in a certificate."""
        return True

    def after_training(self) -> "Grouping":
        """The grouping for auditing a model that was trained under estimated groups."""
        return self

    def assumptions(self, metric: Metric) -> list[str]:
        """Sentences on what the rates take for granted."""
        return []

    def values_left_out(self, fixed: "FixedGroups") -> list[str]:
        """The values that a reader may expect to be groups, and that are not."""
        return []


@dataclass(frozen=True, eq=False, repr=False)
class FixedGroups:
    """A grouping with its groups and cut points settled.

    `levels` holds each column's values or cut points. `codes` is groups x columns, and has positions
    in those levels or `ANY`. A function's groups have one column, their names. `undersized` and
    `duplicates` count the groups that were left out.
    """

    grouping: Grouping
    levels: Levels
    codes: Array
    undersized: int = 0
    duplicates: int = 0

    @classmethod
    def named(cls, grouping: Grouping, names: Iterable[str]) -> "FixedGroups":
        """One group for each name."""
        levels = tuple(names)
        return cls(grouping, (levels,), np.arange(len(levels), dtype=np.int32)[:, None])

    @property
    def source(self) -> Any:
        """The grouping as the user declared it."""
        return self.grouping.declared

    def __len__(self) -> int:
        return len(self.codes)

    def __repr__(self) -> str:
        return f"<{len(self):,} fixed groups of {self.source!r}>"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FixedGroups) or self.grouping != other.grouping:
            return False
        return self.levels == other.levels and np.array_equal(self.codes, other.codes)

    def __hash__(self) -> int:
        return hash(self.levels)

    def names(self, groups: Array | slice = slice(None)) -> list[str]:
        """The names of these groups, by default of all."""
        terms = self.grouping.terms(self.levels)
        return [
            ", ".join(terms[axis][code] for axis, code in enumerate(codes) if code != ANY) or "all"
            for codes in self.codes[groups].tolist()
        ]

    def with_empty_ranges(self) -> "FixedGroups":
        """The groups, followed by an empty group for each unused range of a `Bins` column."""
        codes = [self.codes]
        for axis, column in enumerate(self.grouping.columns):
            if isinstance(column, Bins):
                empty = np.setdiff1d(np.arange(len(column.edges) + 1), self.codes[:, axis])
                codes.append(np.where(np.arange(len(self.levels)) == axis, empty[:, None], ANY))
        return replace(self, codes=np.concatenate(codes, dtype=self.codes.dtype))

    def find(self, reference: Reference) -> int:
        """The position of the reference group."""
        axes, wanted = self.grouping.discrete_axes, np.full(len(self.levels), ANY)
        for column, value in reference:
            axis = self.grouping.column_names.index(column) if axes else 0
            levels = self.levels[axis]
            name = level_holding(axes[axis], value) if axes else value
            same = [k for k, v in enumerate(levels) if normalize_text(v) == normalize_text(name)]
            if not same:
                hint = nearest(value, levels)
                raise ValueError(f"against names {column}={value!r}, which no row has. {hint}")
            wanted[axis] = levels.index(name) if name in levels else same[0]
        found = np.flatnonzero((self.codes == wanted).all(axis=1))
        if not found.size:
            raise ValueError(
                f"against={dict(reference)!r} is not one of the rule's groups. Name a value for every "
                "column of a cross, and a group that is neither empty nor left out."
            )
        return int(found[0])


class GroupedRows(NamedTuple):
    """The rows that a rule is bound to. `counts` is what each counts towards the size of a group.

    `with_overall` says that the rule compares with the overall rate, which each stratum then needs.
    """

    sensitive: Sensitive
    labels: Array
    row_weights: RowWeights
    counts: Array
    with_overall: bool


@dataclass(frozen=True)
class Strata:
    """The strata within each of which a rule must hold, such as queries or drawn memberships.

    `groups` has a group for each stratum and group, stratum by stratum. Strata that are too small or
    too many to have a centre each are trained pair by pair, and set the other fields. `features`
    returns strata x features for a multiplier model. `share` has, for each group, the multiplier
    that puts a cost of 1 on its rows. No multiplier exceeds `max_multiplier` times its share.
    `given` has the strata themselves, where they are the values of sensitive columns.
    """

    groups: FixedGroups
    features: Callable[[], Array] | None = None
    share: Array | float = 1.0
    max_multiplier: float = np.inf
    given: FixedGroups | None = None


class Binding(NamedTuple):
    """A grouping's groups in some rows, and a metric's rates in them."""

    fixed: FixedGroups
    rates: Rates
    strata: Strata | None = None
