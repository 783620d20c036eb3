"""Every conjunction of the values of some columns."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.data.sensitive import MISSING, UNKNOWN, Sensitive
from evenhand.rules.groupings.axes import (
    Axis,
    as_axes,
    check_any,
    check_unknown,
    coded,
    known_codes,
    minimum_size,
    unknown_in,
)
from evenhand.rules.groupings.base import ANY, FixedGroups, Grouping, Located
from evenhand.rules.groupings.conjunctions import find_conjunctions, lay_out_conjunctions
from evenhand.rules.rates.layouts import Groups, LeftOutCells, first_of_each, joint_codes
from evenhand.utils.checks import Array, check_count, check_number


@dataclass(frozen=True, init=False)
class Intersections(Grouping):
    """A group for every conjunction of values of one or more of the columns.

    Small groups are left out, and so are groups that hold the same rows as a simpler one.

    Parameters
    ----------
    *columns : str, Bins or Merged
        The sensitive columns.
    min_size : int, default=1
        The fewest validation rows that a group needs in the metric's denominator.
    min_share : float, default=0
        The same limit, as a share of all such rows.
    depth : int, optional
        The most columns that one group may combine. By default, all of them.
    unknown : {"group", "omit"}, default="group"
        Whether a missing value is one like any other, or is in no group. Under "omit" so is the value
        "unknown", and such a row is still in the groups of its other columns.

    Examples
    --------
    >>> import evenhand as eh
    >>> table = {"sex": ["f", "f", "m", "m"], "city": ["a", "b", "a", "b"]}
    >>> rule = eh.Bound("selection_rate", by=eh.Intersections("sex", "city"), at_most=0.9)
    >>> audit = eh.audit(rule, [0, 1, 0, 1], [0, 1, 1, 0], sensitive_features=table)
    >>> list(audit.to_frame()["group"])[:5]
    ['sex=f', 'sex=m', 'city=a', 'city=b', 'sex=f, city=a']
    """

    columns: tuple[Axis, ...]
    min_size: int
    min_share: float
    depth: int | None
    unknown: str

    def __init__(
        self,
        *columns: Axis,
        min_size: int = 1,
        min_share: float = 0,
        depth: int | None = None,
        unknown: str = "group",
    ) -> None:
        vars(self).update(
            columns=as_axes(columns),
            min_size=check_count("min_size", min_size),
            min_share=check_number("min_share", min_share, 0, 1),
            depth=None if depth is None else check_count("depth", depth),
            unknown=check_unknown(unknown),
        )

    def describe(self) -> str:
        return f"intersections of {', '.join(self.column_names)}"

    def locate(self, known: FixedGroups | None, sensitive: Sensitive, counts: Array) -> Located:
        levels, codes = coded(self.columns, known.levels if known else None, sensitive, self.omits)
        cell, cells = joint_codes(codes)
        sizes, smallest = [len(values) for values in levels], minimum_size(self, counts)
        if known is None:
            size = np.bincount(cell, counts, len(cells))
            groups, undersized = find_conjunctions(cells, size, smallest, self.depth or len(levels))
            groups = groups[~(unknown_in(levels, groups).any(axis=1) & self.omits)]
            check_any(self, len(groups))
            kept = first_of_each(lay_out_conjunctions(cells, groups, sizes), np.ones(len(cells)))
            known = FixedGroups(self, levels, groups[kept], undersized, len(groups) - len(kept))
        found = [known.codes]
        # A value that was not seen before forms a group, so that it cannot escape the rule.
        for axis, values in enumerate(known.levels):
            size = np.bincount(codes[:, axis], counts, sizes[axis])
            if self.omits and MISSING in levels[axis]:
                size[levels[axis].index(MISSING)] = 0
            new = len(values) + np.flatnonzero(size[len(values) :] >= smallest)
            found.append(np.where(np.arange(len(sizes)) == axis, new[:, None], ANY))
        fixed = replace(known, levels=levels, codes=np.concatenate(found, dtype=np.int32))
        unknown = unknown_in(levels, cells).any(axis=1) & self.omits
        left_out = LeftOutCells([UNKNOWN], np.where(unknown, 0, 1)) if unknown.any() else None
        layout = lay_out_conjunctions(cells, fixed.codes, sizes)
        return fixed, Groups(layout, cell, len(fixed), left_out)

    def cell_codes(self, fixed: FixedGroups, sensitive: Sensitive) -> Array:
        return known_codes(self.columns, fixed.levels, sensitive, self.omits)

    def values_left_out(self, fixed: FixedGroups) -> list[str]:
        single = fixed.codes[(fixed.codes != ANY).sum(axis=1) == 1]
        return [
            terms[code]
            for terms, present in zip(self.terms(fixed.levels), single.T, strict=True)
            for code in np.setdiff1d(np.arange(len(terms)), present)
            if not (self.omits and terms[code].endswith(MISSING))
        ]
