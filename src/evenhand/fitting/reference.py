"""The rows at a classifier's cutoff, as averages from which the reasons for a decision are measured.

Regulation B's comment 9(b)(2)-5 finds the principal reasons in the factors on which an applicant fell
furthest below the average of those whose total score was at or slightly above the passing score. With
contributions c[i, j], a row's shortfall on feature j is

    mean(c[k, j] over the passing rows k nearest to the cutoff) - c[i, j].

The shortfalls sum to the distance from those rows' mean score, so a declined row has a positive one.
Under a booster, c[i, j] also depends on the row's other features, so that even the best value can show
a small shortfall. The reference therefore also says which values do as well as those of the passing rows.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.stats import rankdata

from evenhand.data.columns import Numbers
from evenhand.data.tables import DataTable
from evenhand.fitting.proxies.measuring import Sample
from evenhand.fitting.sketch import row_hashes
from evenhand.models.predictor import Predictor
from evenhand.utils.checks import Array
from evenhand.utils.sampling import some_rows

SCORED_ROWS, NEAREST = 3_000, 30
"""The size of the sample of training rows, and how many on each side of the cutoff are averaged."""
MIN_ROWS = 8
"""The fewest rows of which an average is kept."""
TREND, NOISE = 0.3, 2
"""A feature counts as monotone from a rank correlation of `TREND`. A value on its good side is still a
reason if the shortfall passes `NOISE` standard deviations, since the effect may reverse at the extremes."""
NOTHING = 1e-9


@dataclass(frozen=True)
class Reference:
    """The rows just on the favourable side, with an entry for each feature. Archives store the fields.

    `usual` has their mean contributions, with the sign that makes higher better, and `spread` the
    standard deviations around the cutoff. `good` has the hashes of the common values that contribute
    at least as much as is usual. For features that are not `text`, `values` has the rows' mean, and
    `trend` is 1 if higher numbers are better, -1 if lower ones are, and 0 if neither is clear.
    """

    usual: Array
    spread: Array
    good: list[Array]
    text: list[str]
    values: Array
    trend: Array

    def reasons(self, table: DataTable, parts: Array, count: int) -> Array:
        """Rows x `count` positions of features, the largest shortfall first, and -1 past the last.

        `parts` has the contributions of the rows of `table`, signed as `usual` is.
        """
        shortfall, names = self.usual - parts, table.headings()
        unused = (np.abs(parts) < NOTHING) & (np.abs(self.usual) < NOTHING)
        hashes = (row_hashes(table, [name], self.text) for name in names)
        shortfall[unused | np.transpose(list(map(np.isin, hashes, self.good)))] = -np.inf
        better = np.zeros(parts.shape, bool)
        for at in np.flatnonzero(self.trend):
            better[:, at] = self.trend[at] * (table.numbers(names[at]) - self.values[at]) >= 0
        shortfall[better & (shortfall < NOISE * self.spread)] = -np.inf
        chosen = largest(shortfall, count)
        # Under a cutoff of its own group, a row can be declined without being below the usual anywhere.
        left = np.isfinite(shortfall).any(axis=1)
        chosen[left, 0] = shortfall[left].argmax(axis=1)
        return chosen


def largest(shortfall: Array, count: int) -> Array:
    """The positions of each row's `count` largest shortfalls, with -1 for those that are none."""
    order = np.argsort(-shortfall, axis=1, kind="stable")[:, :count]
    return np.where(np.take_along_axis(shortfall, order, 1) > NOTHING, order, -1)


class References(Sequence[dict[str, Any]]):
    """The fields of a `Reference` if the other class is the favourable one, and if the positive one is.

    There are none for a model without contributions, and for features without names, which no file matches.
    Explaining rows can take as long as a small fit, so they are computed when first read. A pickle or a
    copy holds the computed list, and never the rows.
    """

    def __init__(self, predictor: Predictor, sample: Sample) -> None:
        self._compute: Callable[[], list[dict[str, Any]]] = list
        if sample.features.names is not None and len(sample.features) >= MIN_ROWS:
            rows = some_rows(len(sample.features), SCORED_ROWS)
            groups = (
                sample.sensitive.copy_of(rows) if sample.sensitive and predictor.cutoffs else None
            )
            self._compute = cache(partial(_both, predictor, sample.features.copy_of(rows), groups))

    def __getitem__(self, at: Any) -> Any:
        return self._compute()[at]

    def __len__(self) -> int:
        return len(self._compute())

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._compute(),)


def _both(predictor: Predictor, table: DataTable, groups: DataTable | None) -> list[dict[str, Any]]:
    with warnings.catch_warnings(action="ignore"):  # the fit has given those about the data
        try:
            predictor.contributions(table.copy_of(np.arange(1)))
            scores = predictor.scores(table, groups)
            order = np.argsort(scores, kind="stable")
            cut = int(np.count_nonzero(scores <= 0))
            start = max(cut - NEAREST, 0)
            near = table.copy_of(order[start : cut + NEAREST])
            parts = predictor.contributions(near)[:, :-1, 0]
            below, above = max(cut - start, MIN_ROWS), min(cut - start, len(near) - MIN_ROWS)
            sides = (-parts, slice(below)), (parts, slice(above, None))
            return [vars(_reference(near, signed, side)) for signed, side in sides]
        except (TypeError, ValueError, LookupError):  # also cells that only a pipeline can read
            return []


def _reference(near: DataTable, parts: Array, passing: slice) -> Reference:
    """From the rows on both sides of the cutoff, their signed contributions, and which of them pass."""
    names, usual = near.headings(), parts[passing].mean(axis=0)
    text = [name for name in names if not isinstance(near.typed(name), Numbers)]
    good, (values, trend) = [], np.zeros((2, len(names)))
    for at, (name, own) in enumerate(zip(names, parts.T, strict=True)):
        hashes = row_hashes(near, [name], text)
        levels, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        means = np.bincount(codes, own) / counts
        good.append(
            levels[(counts >= MIN_ROWS) & (means >= means[codes][passing].mean() - NOTHING)]
        )
        if (
            name not in text
            and np.isfinite(numbers := near.numbers(name))[passing].sum() >= MIN_ROWS
        ):
            known = np.isfinite(numbers)
            correlation = np.corrcoef(rankdata([numbers[known], own[known]], axis=1))[0, 1]
            values[at] = numbers[passing][known[passing]].mean()
            trend[at] = np.sign(correlation) if abs(correlation) > TREND else 0
    return Reference(usual, parts.std(axis=0), good, text, values, trend)
