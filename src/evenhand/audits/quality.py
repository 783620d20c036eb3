"""How good a model's scores are, in all rows and in the rules' groups.

A task gives its own measures as a `Measure`. The groups, the sort and the calibration are shared.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from evenhand.data.scores import are_probabilities
from evenhand.data.weights import RowWeights
from evenhand.models.learners.numeric_losses import Tweedie
from evenhand.render.frames import joined
from evenhand.rules.constraints.queries import Documents
from evenhand.rules.constraints.system import Constraints
from evenhand.rules.groupings.base import FixedGroups
from evenhand.rules.rates.layouts import Groups
from evenhand.rules.rates.positions import Positions
from evenhand.utils.checks import Array
from evenhand.utils.numeric import divide, dot

BINS = 10
"""Calibration is shown by tenths of the rows, as is usual."""
TOP = 10
"""The places of a ranking that NDCG counts: the usual NDCG@10."""
MIN_BINNED = 100
"""The fewest rows that are binned. The bins of fewer would show chance, and give single rows away."""
MAX_MEASURED = 60
"""The most groups of one grouping that are measured, since each takes a pass over the rows."""
OF_CLAIMS = ("deviance_explained", "gini", "actual_to_expected")
"""The measures that a Poisson, gamma or Tweedie loss adds."""

Measure = Callable[[Array], dict[str, float]]
"""From the positions of some rows, in the rising order of their scores, to named figures."""


@dataclass(frozen=True)
class QualityTable:
    """The figures of some of the `count` groups that `by` describes, or of all rows if it is empty.

    `rows` and each of the `measures` have an entry for each name, which is NaN where it is undefined.
    `bins` is names x 3 x `BINS`: each bin's share of the group's weight, its mean score and its mean
    label. It is None if the scores do not estimate the labels. `power` is the variance power of the
    deviance, where that is among the measures.
    """

    by: str
    count: int
    names: list[str]
    rows: Array
    measures: dict[str, Array]
    bins: Array | None
    power: float | None = None


class Quality:
    """The table of all rows, followed by one for each grouping.

    They are measured when first read, so an audit does not pay for a sort that no one looks at.
    A copy, a pickle or an archive holds the tables, and never the rows.
    """

    def __init__(self, measure: Callable[[], list[QualityTable]]) -> None:
        self._measure = measure

    @cached_property
    def tables(self) -> list[QualityTable]:
        tables = self._measure()
        self._measure = tables.copy  # lets go of the rows
        return tables

    @property
    def power(self) -> float | None:
        return self.tables[0].power

    def __getstate__(self) -> dict[str, Any]:
        return {"tables": self.tables}

    def stored(self) -> list[dict[str, Any]]:
        """The tables as plain data, for an archive."""
        return [vars(table) for table in self.tables]

    @classmethod
    def restored(cls, stored: Sequence[dict[str, Any]]) -> "Quality":
        return cls([QualityTable(**table) for table in stored].copy)

    def overall(self) -> dict[str, float | None]:
        """The measures of all rows, with None for those that are undefined."""
        found = self.tables[0].measures.items()
        return {name: None if np.isnan(value[0]) else float(value[0]) for name, value in found}

    def columns(self, bins: bool = False) -> dict[str, Array]:
        """A row for each group or, with `bins`, for each of its bins that has weight."""
        return joined([_bin_columns(table) if bins else _columns(table) for table in self.tables])


def _columns(table: QualityTable) -> dict[str, Array]:
    by, names = np.full(len(table.names), table.by, object), np.array(table.names, object)
    return {"by": by, "group": names, "n": table.rows, **table.measures}


def _bin_columns(table: QualityTable) -> dict[str, Array]:
    if table.bins is None:
        raise ValueError(
            "The scores are not probabilities of one class, so they have no calibration to bin."
        )
    group, position = np.nonzero(table.bins[:, 0] > 0)
    named = {name: _columns(table)[name][group] for name in ("by", "group")}
    figures = zip(
        ("share", "mean_score", "observed"), table.bins[group, :, position].T, strict=True
    )
    return named | dict(figures)


def binary_quality(constraints: Constraints, labels: Array, scores: Array) -> Quality:
    """The AUC of any scores and, if all lie in [0, 1], their log loss and calibration."""
    row_weights = constraints.row_weights
    labels, scores = labels.astype(bool), scores.astype(float)  # copies, as they are read later
    rows, groupings = ScoredRows(labels, scores, row_weights), groupings_in(constraints)

    def measured() -> list[QualityTable]:
        probabilities = are_probabilities(scores)
        return rows.tables(groupings, partial(_of_two_classes, rows, probabilities), probabilities)

    return Quality(measured)


def numeric_quality(
    constraints: Constraints, labels: Array, scores: Array, power: float | None
) -> Quality:
    """The errors and the calibration of scores that estimate numbers, and any deviance."""
    rows = ScoredRows(labels.copy(), scores.copy(), constraints.row_weights)
    groupings = groupings_in(constraints)
    power = power or power_for(labels, rows.row_weights.weights)

    def measure(taken: Array) -> dict[str, float]:
        own = rows.take(taken)
        return errors(*own) | ({} if power is None else _of_claims(*own, power))

    return Quality(lambda: [replace(t, power=power) for t in rows.tables(groupings, measure, True)])


def power_for(labels: Array, weights: Array) -> float | None:
    """Poisson's variance power for labels that are mostly 0 and never negative, as claims are."""
    return 1.0 if labels.min() == 0 and 0.5 < _mean(labels == 0, weights) < 1 else None


def has_deviance(labels: Array, scores: Array, power: float) -> bool:
    """Whether the deviance with this variance power is defined for every label and its score."""
    return bool(scores.min() > 0 and (labels.min() >= 0 if power < 2 else labels.min() > 0))


def _of_claims(labels: Array, scores: Array, weights: Array, power: float) -> dict[str, float]:
    """The measures of a tariff, for sorted scores. Each is NaN where it is undefined.

    The deviance explained is 1 - D(scores) / D(mean label), which is R^2 under the squared error. The
    Lorenz curve has the share of the labels' total against the share of the weight, from the lowest score
    up and straight across ties. The Gini index is twice the area between it and the diagonal.
    """
    labels, scores, weights = (part[weights > 0] for part in (labels, scores, weights))
    actual, expected, loss = _mean(labels, weights), _mean(scores, weights), Tweedie(power)
    explained = gini = np.nan
    if actual > 0 and labels.min() >= 0:
        tie = _ties(scores)
        width, height = (np.bincount(tie, w / w.sum()) for w in (weights, weights * labels))
        gini = 1 - dot(width, 2 * np.cumsum(height) - height)
        if np.ptp(labels) and has_deviance(labels, scores, power):
            means = scores, np.full(len(labels), actual)
            own, flat = (dot(weights, loss.losses(labels, np.log(mean))) for mean in means)
            explained = 1 - own / flat
    ratio = actual / expected if expected > 0 else np.nan
    return dict(zip(OF_CLAIMS, (explained, gini, ratio), strict=True))


def errors(labels: Array, scores: Array, weights: Array) -> dict[str, float]:
    """R^2 against these rows' own mean, the root mean squared error and the mean absolute error."""
    residuals, spread = np.abs(labels - scores), deviation(labels, weights)
    rmse = _mean(residuals**2, weights) ** 0.5
    r2 = 1 - (rmse / spread) ** 2 if spread else np.nan
    return {"r2": r2, "rmse": rmse, "mae": _mean(residuals, weights)}


def deviation(values: Array, weights: Array) -> float:
    """The weighted standard deviation. That of equal values is 0, with no rounding error."""
    if not weights.any() or not np.ptp(values[weights > 0]):
        return 0.0
    return _mean((values - _mean(values, weights)) ** 2, weights) ** 0.5


def class_quality(constraints: Constraints, right: Array, likelihood: Array | None) -> Quality:
    """The accuracy and, given each row's probability of its own class, the log loss."""
    scores = np.zeros(len(right)) if likelihood is None else likelihood
    rows = ScoredRows(right, scores, constraints.row_weights)

    def measure(taken: Array) -> dict[str, float]:
        hits, chances, weights = rows.take(taken)
        found = {"accuracy": _mean(hits, weights)}
        return found if likelihood is None else found | {"log_loss": _log_loss(chances, weights)}

    return Quality(partial(rows.tables, groupings_in(constraints), measure, False))


def ndcg(documents: Documents, scores: Array) -> float | None:
    """The weighted mean NDCG at `TOP`, or None if no query has a relevant document.

    As in scikit-learn's `ndcg_score`, the gain is the label, and tied documents share their places.
    """
    query, gains = documents.query, documents.labels - min(documents.labels.min(), 0)
    positions = Positions(query)
    worth = positions.discount * (positions.place < TOP)
    found, best = (
        np.bincount(query, gains * positions.ranked(by).shared(worth)) for by in (scores, gains)
    )
    weights = np.bincount(query, documents.weights) / np.maximum(np.bincount(query), 1) * (best > 0)
    ratios = found / np.where(best > 0, best, 1)
    return float(weights @ ratios / weights.sum()) if weights.any() else None


def _log_loss(likelihood: Array, weights: Array) -> float:
    return _mean(-np.log(np.maximum(likelihood, np.finfo(float).eps)), weights)


def _of_two_classes(rows: "ScoredRows", probabilities: bool, taken: Array) -> dict[str, float]:
    labels, scores, weights = rows.take(taken)
    found = {"auc": _auc(labels, scores, weights)}
    if probabilities:
        found["log_loss"] = _log_loss(np.where(labels, scores, 1 - scores), weights)
    return found


def _auc(labels: Array, scores: Array, weights: Array) -> float:
    """The weighted share of the pairs of a positive and a negative row that are in order.

    A tie counts half. The scores must be sorted.
    """
    tie = _ties(scores)
    positive, negative = (np.bincount(tie, weights * side) for side in (labels, ~labels))
    pairs = positive.sum() * negative.sum()
    return dot(positive, np.cumsum(negative) - negative / 2) / pairs if pairs else np.nan


def _ties(rising: Array) -> Array:
    """For sorted scores, the number of distinct scores below each."""
    return np.cumsum(np.diff(rising, prepend=rising[:1]) > 0)


def _mean(values: Array, weights: Array) -> float:
    return dot(1.0 * values, weights) / weights.sum() if weights.any() else np.nan


Grouped = tuple[str, FixedGroups, Groups]
"""A grouping's description, its groups, and the rows' places in them."""


def groupings_in(constraints: Constraints) -> list[Grouped]:
    """The rules' distinct groupings, but for noisy ones, in which no row has a known place."""
    found: dict[FixedGroups, Grouped] = {}
    for bound in constraints.rules:
        rule, fixed = bound.rule, bound.form.comparison.groups
        if rule.grouping.observed and rule.grouping.declared is not None:
            by = " within ".join(grouping.describe() for grouping in rule.groupings)
            found.setdefault(fixed, (by, fixed, bound.rates.groups))
    return list(found.values())


def notable(sizes: Array, residuals: Array, limit: int) -> Array:
    """The positions of at most `limit` groups that have rows, in their own order.

    Of more, half are the largest. The others are those whose mean residual is furthest from 0 for
    their size, as |residual| * sqrt(size).
    """
    by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    largest, rest = np.split(by_size, [limit // 2])
    distance = np.nan_to_num(np.abs(residuals[rest]) * np.sqrt(sizes[rest]))
    return np.sort(np.r_[largest, rest[np.argsort(-distance, kind="stable")[: limit // 2]]])


@dataclass(frozen=True)
class ScoredRows:
    """Rows with a label and a score. Where a row stands for many, its score is their mean."""

    labels: Array
    scores: Array
    row_weights: RowWeights

    def take(self, rows: Array) -> tuple[Array, Array, Array]:
        return self.labels[rows], self.scores[rows], self.row_weights.weights[rows]

    def tables(
        self, groupings: Sequence[Grouped], measure: Measure, estimates: bool
    ) -> list[QualityTable]:
        """The tables of a `Quality`. Scores that are `estimates` of the labels have a calibration."""
        order, counts = np.argsort(self.scores), self.row_weights.row_counts
        table = partial(self._table, measure, estimates, counts)
        tables, weights = [table("", 1, ["all"], iter([order]))], self.row_weights.weights
        for by, fixed, groups in groupings:
            totals = groups.sum(weights * (self.labels - self.scores) * estimates)
            residuals = divide(totals, groups.sum(weights))[:-1]
            chosen = notable(np.rint(groups.sum(1.0 * counts)[:-1]), residuals, MAX_MEASURED)
            if chosen.size:
                members = (order[mask] for mask in groups.take(order).members(chosen))
                tables.append(table(by, len(fixed), fixed.names(chosen), members))
        return tables

    def _table(
        self,
        measure: Measure,
        estimates: bool,
        counts: Array,
        by: str,
        count: int,
        names: list[str],
        members: Iterator[Array],
    ) -> QualityTable:
        sizes, figures, bins = [], [], []
        for rows in members:
            sizes.append(int(counts[rows].sum()))
            figures.append(measure(rows))
            if estimates:
                calibration, binned = _calibration(*self.take(rows), sizes[-1] >= MIN_BINNED)
                figures[-1] |= calibration
                bins.append(binned)
        measures = {name: np.array([found[name] for found in figures]) for name in figures[0]}
        stacked = np.array(bins) if estimates else None
        return QualityTable(by, count, names, np.array(sizes), measures, stacked)


def _calibration(
    labels: Array, scores: Array, weights: Array, binned: bool
) -> tuple[dict[str, float], Array]:
    """The figures of calibration, and the 3 x `BINS` of `QualityTable.bins`, for sorted scores.

    The bins hold equal weight, as far as that splits no tied scores. The calibration error is the
    sum over them of share * |mean label - mean score|.
    """
    means = {"mean_score": _mean(scores, weights), "observed": _mean(labels, weights)}
    if not binned:
        return {"calibration_error": np.nan} | means, np.full((3, BINS), np.nan)
    tie, shares = _ties(scores), weights / weights.sum()
    tied = np.bincount(tie, shares)
    position = np.minimum(BINS * (np.cumsum(tied) - tied / 2), BINS - 1).astype(int)[tie]
    share, score, label = (np.bincount(position, shares * v, BINS) for v in (1, scores, labels))
    bins = np.array([share, divide(score, share, np.nan), divide(label, share, np.nan)])
    return {"calibration_error": float(np.abs(label - score).sum())} | means, bins
