"""What an audit says of all its rows together."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evenhand.constraints.queries import Documents
from evenhand.inputs.checks import Array

TOP = 10


@dataclass(frozen=True)
class Totals:
    """Weighted shares of all rows; those that need labels are None without them."""

    rows: int
    selected: float
    accuracy: float | None
    constant_accuracy: float | None
    fingerprint: str

    @property
    def constant(self) -> bool:
        return self.selected in (0, 1)

    @property
    def worse_than_constant(self) -> bool:
        return self.accuracy is not None and self.accuracy < (self.constant_accuracy or 0) - 0.05

    @property
    def extent(self) -> str:
        return f"{self.rows:,} rows"

    @property
    def whom(self) -> str:
        return "people"

    def figures(self) -> dict[str, Any]:
        return {"accuracy": self.accuracy, "constant_accuracy": self.constant_accuracy}

    def brief(self) -> str:
        return f"accuracy {self.accuracy:.4f}, with {self.selected:.1%} positive decisions"

    def sentence(self) -> str:
        if self.accuracy is None:
            scored = f"{self.selected:.1%} of the decisions are positive."
        else:
            scored = (
                f"Accuracy {self.accuracy:.4f}, with {self.selected:.1%} positive decisions; "
                f"one decision for everyone would score {self.constant_accuracy:.4f}."
            )
        if not self.constant:
            return scored
        who = "everyone" if self.selected else "no one"
        return f"The decisions are constant: {who} gets the positive one. {scored}"


@dataclass(frozen=True)
class RankingTotals:
    """Weighted means over the queries that define them; None if none does."""

    rows: int
    queries: int
    pairwise_error: float | None
    ndcg: float | None
    constant: bool
    fingerprint: str

    @property
    def worse_than_constant(self) -> bool:
        return (self.pairwise_error or 0) > 0.55

    @property
    def extent(self) -> str:
        return f"{self.queries:,} queries"

    @property
    def whom(self) -> str:
        return "queries"

    def figures(self) -> dict[str, Any]:
        return {"pairwise_error": self.pairwise_error, "ndcg": self.ndcg}

    def brief(self) -> str:
        error, ndcg = ("undefined" if x is None else f"{x:.4f}" for x in self.figures().values())
        return f"pairwise error {error} and NDCG@{TOP} {ndcg}"

    def sentence(self) -> str:
        scored = f"The ranking of {self.rows:,} documents has {self.brief()}."
        return "The scores are constant within every query. " * self.constant + scored


def ndcg(documents: Documents, scores: Array) -> float | None:
    """As scikit-learn's `ndcg_score`: the gain is the label, and tied documents share their places."""
    query, gains = documents.query, documents.labels - min(documents.labels.min(), 0)
    found, best = (_discounted(query, gains, by) for by in (scores, gains))
    weights = np.bincount(query, documents.weights) / np.maximum(np.bincount(query), 1) * (best > 0)
    return (
        float(weights @ (found / np.where(best > 0, best, 1)) / weights.sum())
        if weights.any()
        else None
    )


def _discounted(query: Array, gains: Array, scores: Array) -> Array:
    order = np.lexsort((-scores, query))
    query, gains, scores = query[order], gains[order], scores[order]
    place = np.arange(len(query)) - np.searchsorted(query, query)
    tie = np.cumsum((place == 0) | (scores != np.roll(scores, 1))) - 1
    shared = np.bincount(tie, (place < TOP) / np.log2(place + 2)) / np.bincount(tie)
    return np.bincount(query, gains * shared[tie])
