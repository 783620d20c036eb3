"""How well one feature alone, or one of its values, tells the groups apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from evenhand.data.columns import Column, Numbers, Text, to_text
from evenhand.data.sensitive import MISSING, Sensitive
from evenhand.data.tables import DataTable
from evenhand.rules.declarations import Rule
from evenhand.rules.groupings.axes import categories_of, column_of
from evenhand.rules.groupings.plain import ByFunction
from evenhand.rules.rule_sets import columns_of
from evenhand.utils.checks import Array

MIN_ROWS = 20
"""A group or a value with fewer rows is not judged, and is not named."""
MAX_GROUPS = 12
"""Of each sensitive column, only so many of the largest groups are looked at."""
RANGES, CLEARLY = 20, 0.05
PURE = 0.9
"""A value nearly gives a group away if it leaves a tenth of the chance of not being in that group."""
OTHER = "(other)"


@dataclass(frozen=True)
class Members:
    """Rows x groups, 1 where a row is in a group, with each group's name and sensitive column."""

    matrix: Array
    names: list[str]
    columns: list[str]

    @classmethod
    def of(cls, rules: Sequence[Rule], table: DataTable | None, rows: int) -> "Members":
        """The groups of each column that a rule groups by. A number is cut at its mean."""
        found: dict[tuple[str, str], Array] = {}
        sensitive = Sensitive([] if table is None else [table], columns_of(rules))
        for grouping in [] if table is None else [rule.grouping for rule in rules]:
            if isinstance(grouping, ByFunction):
                groups = sensitive.members(grouping.function)
                for name in sorted(groups, key=lambda name: -len(groups[name]))[:MAX_GROUPS]:
                    found[grouping.describe(), name] = np.isin(np.arange(rows), groups[name])
            for axis in grouping.columns:
                if grouping.continuous:
                    values = sensitive.numbers(column := column_of(axis))
                    mean = np.nanmean(values)
                    found[column, f"{column}>{mean:.3g}"] = values > mean
                    found[column, f"{column}<={mean:.3g}"] = values <= mean
                    continue
                text = categories_of(axis, sensitive)
                for code in np.argsort(-text.counts(), kind="stable")[:MAX_GROUPS]:
                    found[column_of(axis), text.levels[code]] = text.codes == code
        kept = {
            key: mask
            for key, mask in found.items()
            if MIN_ROWS <= mask.sum() <= rows - MIN_ROWS and key[1] != MISSING
        }
        matrix = np.array(list(kept.values()), float).reshape(len(kept), rows).T
        return cls(matrix, [name for _, name in kept], [column for column, _ in kept])

    def counted(self, codes: Array, levels: int) -> tuple[Array, Array]:
        """The rows at each level, as levels x 1, and those in each group, as levels x groups."""
        pick = sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
        pick.resize(levels, len(codes))
        return np.bincount(codes, minlength=levels)[:, None], pick @ self.matrix

    def signals(self, codes: Array, levels: int) -> Array:
        """Per group, 2 AUC - 1 for telling it from the rest by a row's level, or 0 if that is less.

        Each half of the rows is ranked by the group's share of its level in the other half, so that
        a column of ids has no signal.
        """
        half = np.random.default_rng(0).integers(2, size=len(codes))
        rows, inside = (
            np.stack(np.split(c, 2)) for c in self.counted(codes + half * levels, 2 * levels)
        )
        shares = (inside + self.matrix.mean(axis=0)) / (rows + 1)
        order = np.argsort(shares[::-1], axis=1, kind="stable")
        inside, outside = (np.take_along_axis(c, order, 1) for c in (inside, rows - inside))
        # Within a level, as many pairs are in order as out of it.
        lower, higher = outside.cumsum(axis=1), outside[:, ::-1].cumsum(axis=1)[:, ::-1]
        pairs = (inside.sum(axis=1) * outside.sum(axis=1)).sum(axis=0)
        return np.clip((inside * (lower - higher)).sum(axis=(0, 1)) / np.maximum(pairs, 1), 0, 1)

    def revealed(self, codes: Array, levels: int) -> list[str]:
        """For each level that nearly gives a group away, that group's share of it in words, or "".

        A level counts as if it had one more row outside the group, so that few rows prove nothing.
        """
        if not self.names:
            return [""] * levels
        rows, inside = self.counted(codes, levels)
        usual = self.matrix.mean(axis=0)
        gain = (inside / (rows + 1) - usual) / (1 - usual)
        return [
            f"{100 * inside[level, group] // rows[level, 0]:.0f}% {self.names[group]}"
            if gain[level, group] >= PURE and rows[level, 0] >= MIN_ROWS
            else ""
            for level, group in enumerate(gain.argmax(axis=1))
        ]


@dataclass(frozen=True)
class Levels:
    """A feature's values, as categories or as ranges with these upper `edges`.

    The last two levels are for all other values, and for missing ones.
    """

    names: list[str]
    edges: Array | None = None

    @classmethod
    def of(cls, column: Column, values: int, ranges: int) -> "Levels":
        """The commonest `values` of a column or, if it has more numbers than that, `ranges` of them."""
        if isinstance(column, Text):
            counts = column.counts()
            commonest = np.argsort(-counts, kind="stable")[: min(values, np.count_nonzero(counts))]
            return cls([*(column.levels[code] for code in commonest), OTHER, MISSING])
        numbers = np.sort(column.values[~np.isnan(column.values)])
        edges = np.unique(numbers)
        if len(edges) <= values:
            return cls([*map(_short, edges), OTHER, MISSING], edges)
        # A value that fills a range by itself, as 0 often does, leaves the ranges to the others.
        starts = np.searchsorted(numbers, edges)
        sizes = np.diff(starts, append=len(numbers))
        filled = np.minimum(sizes, sizes[sizes < len(numbers) / ranges].sum() / ranges + 1).cumsum()
        last = np.unique(np.searchsorted(filled, np.linspace(0, filled[-1], ranges + 1)[1:]))
        spans = [(edges[low + 1], edges[high]) for low, high in pairwise(last)]
        names = [" to ".join(dict.fromkeys(map(_short, span))) for span in spans[:-1]]
        # The outer ranges are open, since a column's extremes may be those of one known person.
        names = [f"up to {_short(edges[last[0]])}", *names, f"from {_short(spans[-1][0])}"]
        return cls([*names, OTHER, MISSING], np.append(edges[last[:-1]], np.inf))

    def __len__(self) -> int:
        return len(self.names)

    def codes(self, column: Column) -> Array:
        other, missing = len(self) - 2, len(self) - 1
        if self.edges is not None and isinstance(column, Numbers):
            found = np.searchsorted(self.edges, column.values)
            return np.where(np.isnan(column.values), missing, found)
        known, text = {name: code for code, name in enumerate(self.names)}, column.as_text()
        return text.map([known.get(level, other) for level in text.levels], missing)


def _short(number: float) -> str:
    return to_text(float(f"{number:.3g}") if abs(number) < 100 else np.round(number))


def finest(column: Column, members: Members) -> tuple[Levels, Array]:
    """The levels by which a feature tells the groups apart best, and its signal for each group.

    Numbers that repeat may be codes, such as those of places, and so are tried as categories too.
    """
    rows = len(members.matrix)
    levels = Levels.of(column, rows if isinstance(column, Text) else RANGES, RANGES)
    signals = members.signals(levels.codes(column), len(levels))
    if isinstance(column, Numbers) and RANGES < len(np.unique(column.values)) <= rows // 10:
        exact = Levels.of(column, rows, RANGES)
        better = members.signals(exact.codes(column), len(exact))
        if better.max(initial=0) > signals.max(initial=0) + CLEARLY:
            return exact, better
    return levels, signals
