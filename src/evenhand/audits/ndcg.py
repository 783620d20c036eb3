"""The quality of a ranking."""

import numpy as np

from evenhand.rules.constraints.queries import Documents
from evenhand.utils.checks import Array

TOP = 10


def ndcg(documents: Documents, scores: Array) -> float | None:
    """The weighted mean NDCG at `TOP`, or None if no query has a relevant document.

    As in scikit-learn's `ndcg_score`, the gain is the label, and tied documents share their places.
    """
    query, gains = documents.query, documents.labels - min(documents.labels.min(), 0)
    found, best = (_discounted(query, gains, by) for by in (scores, gains))
    weights = np.bincount(query, documents.weights) / np.maximum(np.bincount(query), 1) * (best > 0)
    ratios = found / np.where(best > 0, best, 1)
    return float(weights @ ratios / weights.sum()) if weights.any() else None


def _discounted(query: Array, gains: Array, scores: Array) -> Array:
    """Per query, the sum of gain / log2(place + 2) over its first `TOP` places, counted from 0."""
    order = np.lexsort((-scores, query))
    query, gains, scores = query[order], gains[order], scores[order]
    place = np.arange(len(query)) - np.searchsorted(query, query)
    tie = np.cumsum((place == 0) | (scores != np.roll(scores, 1))) - 1
    shared = np.bincount(tie, (place < TOP) / np.log2(place + 2)) / np.bincount(tie)
    return np.bincount(query, gains * shared[tie])
