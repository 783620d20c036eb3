"""The combinations of some columns' values, without the unknown and the rare."""

from dataclasses import dataclass

import numpy as np

from evenhand.data.sensitive import UNKNOWN, Sensitive
from evenhand.rules.groupings.axes import (
    Axis,
    as_axes,
    check_any,
    check_unknown,
    coded,
    known_codes,
    unknown_in,
)
from evenhand.rules.groupings.base import FixedGroups, Grouping, Located
from evenhand.rules.rates.layouts import (
    Groups,
    Layout,
    LeftOutCells,
    Matrix,
    Partition,
    check_groups,
    joint_codes,
)
from evenhand.utils.checks import Array, check_number


@dataclass(frozen=True, init=False)
class Categories(Grouping):
    """The groups of `by=[columns]`, with the option to leave out unknown values and rare groups.

    An audit lists every group, and counts the rows and the rate of whatever is left out. Those rows
    still count towards the overall rate, and towards the share that a rule's `top` selects.

    Parameters
    ----------
    *columns : str, Bins or Merged
        The sensitive columns. Each combination of their values that occurs is a group.
    unknown : {"group", "omit"}, default="group"
        Whether a missing value is a group like any other, or its rows are left out. "omit" also
        leaves out the value "unknown".
    min_share : float, default=0
        A group with less than this share of the rows in all groups is left out. The rows are those in
        the metric's denominator.

    Examples
    --------
    >>> import evenhand as eh
    >>> rule = eh.Parity("selection_rate", eh.Categories("sex", unknown="omit"), ratio=0.8)
    >>> audit = eh.audit(rule, None, [1, 1, 0], sensitive_features=["f", "m", None])
    >>> audit.met, list(audit.left_out()["n"])
    (True, [1])
    """

    columns: tuple[Axis, ...]
    unknown: str
    min_share: float

    listed_in_full = True

    def __init__(self, *columns: Axis, unknown: str = "group", min_share: float = 0) -> None:
        vars(self).update(columns=as_axes(columns), unknown=check_unknown(unknown))
        vars(self).update(min_share=check_number("min_share", min_share, 0, 1))

    def describe(self) -> str:
        return " x ".join(self.column_names)

    def locate(self, known: FixedGroups | None, sensitive: Sensitive, counts: Array) -> Located:
        """Keep the known groups whatever their size, and add each new group that is large enough."""
        levels, codes = coded(self.columns, known.levels if known else None, sensitive, self.omits)
        earlier = known.codes if known else codes[:0]
        places, cells = joint_codes(np.concatenate([earlier, codes]))
        check_groups(len(cells), "The columns make", "Name fewer, or merge their values.")
        cell, unknown = places[len(earlier) :], unknown_in(levels, cells).any(axis=1) & self.omits
        size = np.bincount(cell, counts, len(cells))
        kept = ~unknown & (size >= self.min_share * size[~unknown].sum() - 1e-9)
        kept[places[: len(earlier)]] = True
        check_any(self, count := int(kept.sum()))
        small = ~kept & ~unknown
        fixed = FixedGroups(self, levels, cells[kept], int(small.sum()))
        if kept.all():
            return fixed, Groups(Partition(count), cell, count)
        names = [*FixedGroups(self, levels, cells[small]).names(), *[UNKNOWN] * bool(unknown.any())]
        where = np.select([small, unknown], [small.cumsum() - 1, len(names) - 1], len(names))
        layout: Layout = Matrix.of_pairs(
            np.arange(count), np.flatnonzero(kept), (count, len(cells))
        )
        return fixed, Groups(layout, cell, count, LeftOutCells(names, where))

    def cell_codes(self, fixed: FixedGroups, sensitive: Sensitive) -> Array:
        return known_codes(self.columns, fixed.levels, sensitive, self.omits)
