"""The plain groupings: no groups, the values of some columns, and what a function returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.data.sensitive import Sensitive
from evenhand.rules.groupings.axes import Axis, as_axes, coded, known_codes
from evenhand.rules.groupings.base import FixedGroups, Grouping, Located
from evenhand.rules.rates.layouts import Groups, Matrix, Partition, check_groups, joint_codes
from evenhand.rules.rates.metrics import function_name
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class Everyone(Grouping):
    """One group of all rows."""

    columns = ()

    @property
    def declared(self) -> None:
        return None

    def describe(self) -> str:
        return ""

    def locate(self, known: FixedGroups | None, sensitive: Sensitive, counts: Array) -> Located:
        fixed = FixedGroups(self, (), np.zeros((1, 0), np.int32))
        return fixed, Groups(Partition(1), np.zeros(len(counts), np.intp), 1)


@dataclass(frozen=True)
class Cross(Grouping):
    """The combinations of the values of one or more columns that occur."""

    by: Axis | tuple[Axis, ...]

    def __post_init__(self) -> None:
        vars(self)["columns"] = self.by if isinstance(self.by, tuple) else (self.by,)

    @property
    def declared(self) -> Any:
        return self.by

    def describe(self) -> str:
        return " x ".join(self.column_names)

    def locate(self, known: FixedGroups | None, sensitive: Sensitive, counts: Array) -> Located:
        """Known combinations stay even if they are empty, and new ones join them."""
        levels, codes = coded(self.columns, known.levels if known else None, sensitive)
        earlier = known.codes if known else codes[:0]
        cell, groups = joint_codes(np.concatenate([earlier, codes]))
        check_groups(len(groups), "The columns make", "Name fewer, or merge their values.")
        rows = Groups(Partition(len(groups)), cell[len(earlier) :], len(groups))
        return FixedGroups(self, levels, groups), rows

    def cell_codes(self, fixed: FixedGroups, sensitive: Sensitive) -> Array:
        return known_codes(self.columns, fixed.levels, sensitive)


@dataclass(frozen=True)
class ByFunction(Grouping):
    """The groups that a function of the sensitive table returns. They may overlap."""

    function: Callable[[Any], Any]

    columns = ()
    additive = storable = False

    @property
    def declared(self) -> Any:
        return self.function

    def describe(self) -> str:
        return function_name(self.function)

    def locate(self, known: FixedGroups | None, sensitive: Sensitive, counts: Array) -> Located:
        members = {name: np.empty(0, np.intp) for name in (known.levels[0] if known else ())}
        members.update(sensitive.members(self.function))
        group = np.repeat(np.arange(len(members)), [len(rows) for rows in members.values()])
        shape = (len(members), len(sensitive))
        layout = Matrix.of_pairs(group, np.concatenate(list(members.values())), shape)
        return FixedGroups.named(self, members), Groups(layout, np.arange(shape[1]), shape[0])


def as_grouping(by: Any) -> Grouping:
    """The grouping that a rule's `by` stands for."""
    if isinstance(by, FixedGroups):
        return by.grouping
    if isinstance(by, Grouping):
        return by
    if by is None:
        return Everyone()
    if callable(by):
        return ByFunction(by)
    if isinstance(by, list | tuple) and (whole := [one for one in by if isinstance(one, Grouping)]):
        first = min(whole, key=lambda one: one.observed)
        return first.crossed([one for one in by if one is not first]) if len(by) > 1 else first
    return Cross(as_axes(by) if isinstance(by, list | tuple) else as_axes([by])[0])


def groups_in_strata(strata: Sequence[str], fixed: FixedGroups, with_overall: bool) -> FixedGroups:
    """A group for each stratum and group. `with_overall` ends each stratum with all of its rows."""
    names = (*fixed.names(), "all") if with_overall else tuple(fixed.names())
    codes = np.indices((len(strata), len(names)), np.int32).reshape(2, -1).T
    return FixedGroups(Everyone(), (tuple(strata), names), codes)
