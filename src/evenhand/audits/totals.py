"""What an audit says of all its rows together. Each task has totals of its own."""

import hashlib
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Protocol

import numpy as np

from evenhand.audits.predictions import Predictions
from evenhand.audits.quality import (
    OF_CLAIMS,
    Quality,
    binary_quality,
    class_quality,
    deviation,
    errors,
    numeric_quality,
)
from evenhand.data.columns import to_text
from evenhand.rules.constraints.system import Constraints
from evenhand.utils.checks import Array


class Totals(Protocol):
    """The figures of all the audited rows that frames, text and reports read."""

    @property
    def rows(self) -> int: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def quality(self) -> Quality | None:
        """How good the scores are, overall and by group, if that was measured."""

    @property
    def constant(self) -> bool:
        """Whether the model tells no rows apart."""

    @property
    def nearly_constant(self) -> bool:
        """Whether it tells hardly any apart."""

    @property
    def worse_than_constant(self) -> bool:
        """Whether it does plainly worse than a model that tells none apart."""

    def figures(self) -> dict[str, Any]:
        """The measures of the model's quality, by name."""

    def measures(self) -> dict[str, float | None]:
        """Those of them that `Audit.measures` adds to its own."""


def is_nearly_constant(selected: float, positives: float) -> bool:
    """Whether the rarer decision goes to under 2% of the rows, or to under a sixth of the rarer class.

    Where that class is itself under 4% of the rows, half of it takes the place of the 2%.
    """
    rarer = min(positives, 1 - positives)
    return min(selected, 1 - selected) <= max(min(0.02, rarer / 2), rarer / 6)


def _plainly_worse(figure: float | None, of_constant: float | None) -> bool:
    return figure is not None and figure < (of_constant or 0) - 0.05


@dataclass(frozen=True)
class DecisionTotals:
    """Weighted shares of all rows; those that need labels are None without them.

    Those that need decisions are None in an audit of scores alone. `persons` is None unless some
    person has several rows. `quality` needs labels and scores.
    """

    rows: int
    selected: float | None
    accuracy: float | None
    constant_accuracy: float | None
    fingerprint: str
    persons: int | None = None
    quality: Quality | None = field(default=None, compare=False)
    recall: float | None = field(default=None, compare=False)

    @property
    def constant(self) -> bool:
        return self.selected in (0, 1)

    @property
    def nearly_constant(self) -> bool:
        share = self.selected
        return share is not None and is_nearly_constant(share, self.constant_accuracy or 0.5)

    @property
    def worse_than_constant(self) -> bool:
        return _plainly_worse(self.accuracy, self.constant_accuracy)

    def figures(self) -> dict[str, float | None]:
        accuracies = {"accuracy": self.accuracy, "constant_accuracy": self.constant_accuracy}
        return accuracies | self.measures()

    def measures(self) -> dict[str, float | None]:
        return self.quality.overall() if self.quality else {}


@dataclass(frozen=True)
class ClassTotals:
    """For each of three or more `classes`, its weighted share of the decisions and of the labels.

    Without labels, `labelled`, `accuracy` and `quality` are None.
    """

    rows: int
    classes: list[str]
    decided: list[float]
    labelled: list[float] | None
    accuracy: float | None
    fingerprint: str
    persons: int | None = None
    quality: Quality | None = field(default=None, compare=False)

    @property
    def constant_accuracy(self) -> float | None:
        return max(self.labelled) if self.labelled else None

    @property
    def constant(self) -> bool:
        return sum(share > 0 for share in self.decided) == 1

    @property
    def nearly_constant(self) -> bool:
        """As for two classes: the commonest one, and all others together."""
        common, labelled = max(self.decided), self.constant_accuracy or 0.5
        return common > 0.5 and is_nearly_constant(common, max(labelled, 0.5))

    @property
    def worse_than_constant(self) -> bool:
        return _plainly_worse(self.accuracy, self.constant_accuracy)

    def figures(self) -> dict[str, Any]:
        accuracies = {"accuracy": self.accuracy, "constant_accuracy": self.constant_accuracy}
        shares = zip_longest(self.classes, self.decided, self.labelled or ())
        listed = [dict(zip(("class", "decided", "labelled"), one, strict=True)) for one in shares]
        return self.measures() | accuracies | {"classes": listed}

    def measures(self) -> dict[str, float | None]:
        return self.quality.overall() if self.quality else {}


@dataclass(frozen=True)
class NumberTotals:
    """The weighted mean and standard deviation of the predictions and, if any, of the labels."""

    rows: int
    mean_score: float
    deviation: float
    observed: float | None
    label_deviation: float | None
    rmse: float | None
    mae: float | None
    fingerprint: str
    persons: int | None = None
    quality: Quality | None = field(default=None, compare=False)

    @property
    def r2(self) -> float | None:
        if self.rmse is None or not self.label_deviation:
            return None
        return 1 - (self.rmse / self.label_deviation) ** 2

    @property
    def power(self) -> float | None:
        """The variance power of the deviance by which the predictions are judged, if they are."""
        return self.quality.power if self.quality else None

    @property
    def constant(self) -> bool:
        return not self.deviation

    @property
    def nearly_constant(self) -> bool:
        """Prices are set against their own mean too, since even good ones vary far less than claims."""
        spread = self.label_deviation or 0
        if self.power is None:
            return self.deviation <= 0.02 * spread
        return self.deviation <= 0.05 * min(spread, abs(self.mean_score))

    @property
    def worse_than_constant(self) -> bool:
        """Whether the deviance explained is below -0.01 or, without one, R^2 is below -0.05.

        An offset such as a quantile has does not count against R^2.
        """
        if (explained := self.measures().get("deviance_explained")) is not None:
            return explained < -0.01
        if self.r2 is None or self.observed is None or not self.label_deviation:
            return False
        offset = (self.mean_score - self.observed) / self.label_deviation
        return _plainly_worse(self.r2, 0) and self.r2 + offset**2 < 0

    def figures(self) -> dict[str, float | None]:
        own = {
            name: getattr(self, name) for name in ("r2", "rmse", "mae", "mean_score", "observed")
        }
        return own | {name: value for name, value in self.measures().items() if name in OF_CLAIMS}

    def measures(self) -> dict[str, float | None]:
        return self.quality.overall() if self.quality else {}


@dataclass(frozen=True)
class RankingTotals:
    """Weighted means over the queries that define them; None if none does."""

    rows: int
    queries: int
    pairwise_error: float | None
    ndcg: float | None
    constant: bool
    fingerprint: str

    quality = None

    @property
    def nearly_constant(self) -> bool:
        return self.constant

    @property
    def worse_than_constant(self) -> bool:
        return (self.pairwise_error or 0) > 0.55

    def figures(self) -> dict[str, float | None]:
        return {"pairwise_error": self.pairwise_error, "ndcg": self.ndcg}

    measures = figures


def totals_of(constraints: Constraints, rows: Predictions) -> Totals:
    """The totals of the rows to which the `constraints` are bound."""
    labels, decisions, scores, weights = rows.labels, rows.decisions, rows.scores, rows.weights
    read = scores if any(bound.rule.reads_scores for bound in constraints.rules) else None
    digest = audit_fingerprint(constraints, labels, decisions, read)
    count = int(rows.row_weights.row_counts.sum())
    common = digest, rows.row_weights.persons, _quality(constraints, rows)

    def mean(values: Array) -> float:
        return float(np.average(values, weights=weights))

    if rows.numeric and decisions is None:
        assert scores is not None
        own = count, mean(scores), deviation(scores, weights)
        if labels is None:
            return NumberTotals(*own, None, None, None, None, *common)
        observed, found = mean(labels), errors(labels, scores, weights)
        spread = deviation(labels, weights)
        return NumberTotals(*own, observed, spread, found["rmse"], found["mae"], *common)
    if decisions is None:
        return DecisionTotals(count, None, None, None, *common)
    labels = None if rows.numeric else labels
    accuracy = None if labels is None else mean(labels == decisions)
    if rows.classes is None:
        constant = None if labels is None else 0.5 + abs(mean(labels) - 0.5)
        recall = (
            mean(labels * decisions) / mean(labels) if labels is not None and mean(labels) else None
        )
        return DecisionTotals(count, mean(decisions), accuracy, constant, *common, recall)
    names = list(map(to_text, rows.classes.values.tolist()))

    def shares(positions: Array) -> list[float]:
        totals = np.bincount(positions, weights, len(names))
        return list(map(float, totals / totals.sum()))

    labelled = None if labels is None else shares(labels)
    return ClassTotals(count, names, shares(decisions), labelled, accuracy, *common)


def _quality(constraints: Constraints, rows: Predictions) -> Quality | None:
    labels, scores = rows.labels, rows.scores
    if labels is not None and rows.classes is not None:
        likelihood = None
        if scores is not None and rows.has_probabilities:
            likelihood = scores[np.arange(len(labels)), labels]
        return class_quality(constraints, labels == rows.decisions, likelihood)
    if labels is None or scores is None:
        return None
    if rows.numeric:
        return numeric_quality(constraints, labels, scores, rows.power)
    return binary_quality(constraints, labels, scores)


def audit_fingerprint(constraints: Constraints, *columns: Array | None) -> str:
    """A digest of the audited data: these columns, and the rows' weights, persons and groups."""
    digest, row_weights = hashlib.sha256(), constraints.row_weights
    cells = (rule.rates.groups.cell for rule in constraints.rules)
    for column in (*columns, row_weights.weights, row_weights.person, *cells):
        digest.update(b"" if column is None else np.ascontiguousarray(column).data)
    return digest.hexdigest()
