"""Every conjunction of the values of some columns."""

from dataclasses import dataclass, replace

import numpy as np

from evenhand.groupings.axes import Axis, as_axes, check_any, coded, known_codes, minimum_size
from evenhand.groupings.base import ANY, FixedGroups, Grouping
from evenhand.groupings.conjunctions import find_conjunctions, lay_out_conjunctions
from evenhand.inputs.sensitive import Sensitive
from evenhand.rates.layouts import Groups, first_of_each, joint_codes
from evenhand.utils.checks import Array, check_count, check_number


@dataclass(frozen=True, init=False)
class Intersections(Grouping):
    """Every conjunction of values of one or more of the columns, up to `depth` columns at a time.

    Groups with fewer than `min_size` judged rows, or `min_share` of them, are left out, and so are
    groups that hold the same rows as a simpler one.
    """

    columns: tuple[Axis, ...]
    min_size: int
    min_share: float
    depth: int | None

    def __init__(
        self, *columns: Axis, min_size: int = 1, min_share: float = 0, depth: int | None = None
    ) -> None:
        vars(self).update(
            columns=as_axes(columns),
            min_size=check_count("min_size", min_size),
            min_share=check_number("min_share", min_share, 0, 1),
            depth=None if depth is None else check_count("depth", depth),
        )

    def describe(self) -> str:
        return f"intersections of {', '.join(self.column_names)}"

    def locate(
        self, known: FixedGroups | None, sensitive: Sensitive, counts: Array
    ) -> tuple[FixedGroups, Groups]:
        levels, codes = coded(self.columns, known.levels if known else None, sensitive)
        cell, cells = joint_codes(codes)
        sizes, smallest = [len(values) for values in levels], minimum_size(self, counts)
        if known is None:
            size = np.bincount(cell, counts, len(cells))
            groups, undersized = find_conjunctions(cells, size, smallest, self.depth or len(levels))
            check_any(self, len(groups))
            kept = first_of_each(lay_out_conjunctions(cells, groups, sizes), np.ones(len(cells)))
            known = FixedGroups(self, levels, groups[kept], undersized, len(groups) - len(kept))
        found = [known.codes]
        for axis, values in enumerate(
            known.levels
        ):  # a value not seen before must not escape the rule
            size = np.bincount(codes[:, axis], counts, sizes[axis])
            new = len(values) + np.flatnonzero(size[len(values) :] >= smallest)
            found.append(
                np.where(np.arange(len(sizes)) == axis, new[:, None], ANY).astype(np.int32)
            )
        fixed = replace(known, levels=levels, codes=np.concatenate(found))
        return fixed, Groups(lay_out_conjunctions(cells, fixed.codes, sizes), cell, len(fixed))

    def cell_codes(self, fixed: FixedGroups, sensitive: Sensitive) -> Array:
        return known_codes(self.columns, fixed.levels, sensitive)

    def values_left_out(self, fixed: FixedGroups) -> list[str]:
        single = fixed.codes[(fixed.codes != ANY).sum(axis=1) == 1]
        return [
            terms[code]
            for terms, present in zip(self.terms(fixed.levels), single.T, strict=True)
            for code in np.setdiff1d(np.arange(len(terms)), present)
        ]
