"""The rows at or above each combination of cut points."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from evenhand.data.sensitive import Sensitive
from evenhand.data.singles import lower_edges
from evenhand.rules.groupings import axes
from evenhand.rules.groupings.axes import Levels, check_any, minimum_size, rising_numbers
from evenhand.rules.groupings.base import CutPoints, FixedGroups, Grouping, Located, Reference
from evenhand.rules.rates.layouts import Groups, Orthants, check_groups, first_of_each
from evenhand.utils.checks import Array, check_count, check_number
from evenhand.utils.warnings import warn


@dataclass(frozen=True, init=False)
class Thresholds(Grouping):
    """A group for each combination of cut points: the rows at or above it in every column.

    These are the groups of Narasimhan et al. (2020), Section 6.1. Small groups are left out, and so
    are groups that hold the same rows as an earlier one.

    Parameters
    ----------
    *columns : str
        The numeric sensitive columns.
    levels : int or iterable of float, default=10
        The number of cut points in each column, at its quantiles (k + 0.5) / levels, or else the
        rising cut points themselves.
    min_size : int, default=1
        The fewest validation rows that a group needs in the metric's denominator.
    min_share : float, default=0
        The same limit, as a share of all such rows.

    Examples
    --------
    >>> import evenhand as eh
    >>> rule = eh.Bound("error_rate", by=eh.Thresholds("age", levels=[30, 50]), at_most=0.5)
    >>> audit = eh.audit(rule, [0, 1, 0, 1], [0, 1, 1, 1], sensitive_features=[20, 35, 55, 60])
    >>> list(audit.to_frame()["group"])
    ['age>=30', 'age>=50']
    """

    columns: tuple[str, ...]
    levels: int | tuple[float, ...]
    min_size: int
    min_share: float

    continuous = ordered = True

    def __init__(
        self,
        *columns: str,
        levels: int | Iterable[float] = 10,
        min_size: int = 1,
        min_share: float = 0,
    ) -> None:
        listed = isinstance(levels, Iterable)
        vars(self).update(
            columns=axes.as_axes([axes.column_name(column) for column in columns]),
            levels=rising_numbers("levels", levels) if listed else check_count("levels", levels),
            min_size=check_count("min_size", min_size),
            min_share=check_number("min_share", min_share, 0, 1),
        )

    def describe(self) -> str:
        return f"thresholds of {', '.join(self.columns)}"

    def locate(self, known: FixedGroups | None, sensitive: Sensitive, counts: Array) -> Located:
        columns = {name: sensitive.numbers(name) for name in self.columns}
        for name, values in columns.items():
            if (missing := np.isnan(values)).any():
                warn(
                    f"Column {name!r} has no value in {sensitive.share(missing)}. They are "
                    "at or above no cut point, so they count only towards the overall rate."
                )
        samples = {**columns, **sensitive.samples}
        cuts = tuple(points for _, points in self.cut_points(known, samples))
        shape = tuple(len(points) for points in cuts)
        check_groups(prod(shape), "Thresholds makes", "Lower levels, or name fewer columns.")
        cell, outside = np.zeros(len(counts), np.intp), np.zeros(len(counts), bool)
        for points, values in zip(map(lower_edges, cuts), columns.values(), strict=True):
            cell = cell * len(points) + np.searchsorted(points, values, side="right") - 1
            outside |= ~(values >= points[0])
        cell[outside] = prod(shape)
        fixed = known or _prune_corners(self, cuts, cell, counts)
        layout = Orthants(shape, np.ravel_multi_index(tuple(fixed.codes.T), shape))
        return fixed, Groups(layout, cell, len(fixed))

    @property
    def quantile_columns(self) -> list[str]:
        return self.column_names if isinstance(self.levels, int) else []

    def cut_points(self, known: FixedGroups | None, samples: Mapping[str, Array]) -> CutPoints:
        if known:
            return list(zip(self.columns, known.levels, strict=True))
        return [(name, _cuts_of(self, samples.get(name, np.empty(0)))) for name in self.columns]

    def terms(self, levels: Levels) -> Sequence[Sequence[str]]:
        pairs = zip(self.columns, levels, strict=True)
        return [[f"{name}>={cut:.10g}" for cut in cuts] for name, cuts in pairs]

    def cell_codes(self, fixed: FixedGroups, sensitive: Sensitive) -> Array:
        columns = zip(
            map(lower_edges, fixed.levels), map(sensitive.numbers, self.columns), strict=True
        )
        codes = [np.digitize(values, cuts) * ~np.isnan(values) for cuts, values in columns]
        return np.column_stack(codes)

    def check_reference(self, reference: Reference) -> None:
        raise ValueError("Thresholds have no reference group. Use against='overall' or 'each'.")


def _cuts_of(source: Thresholds, values: Array) -> tuple[float, ...]:
    if not isinstance(source.levels, int):
        return source.levels
    check_groups(source.levels, "Thresholds asks for at least", "Lower levels.")
    present = values[np.isfinite(values)]
    check_any(source, len(present))
    shares = (np.arange(source.levels) + 0.5) / source.levels
    return tuple(np.unique(np.quantile(present, shares)).tolist())


def _prune_corners(source: Thresholds, cuts: Levels, cell: Array, counted: Array) -> FixedGroups:
    """Fix the groups: those corners of the grid that are large enough and duplicate no other."""
    shape = tuple(len(points) for points in cuts)
    full = Orthants(shape, np.arange(prod(shape)))
    sizes = full.sum(np.bincount(cell, counted, full.cells))
    large = np.flatnonzero(sizes >= minimum_size(source, counted))
    check_any(source, len(large))
    kept = large[first_of_each(Orthants(shape, large), np.bincount(cell, None, full.cells) > 0)]
    codes = np.column_stack(np.unravel_index(kept, shape)).astype(np.int32)
    return FixedGroups(source, cuts, codes, prod(shape) - len(large), len(large) - len(kept))
