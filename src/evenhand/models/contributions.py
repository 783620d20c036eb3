"""Arithmetic on contributions: arrays of rows x (features + 1) x scores that sum to the scores.

The entry after the last feature is the base, which is the same for every row.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import log_softmax, softmax

from evenhand.utils.checks import Array

NODES = 16
"""The points of the Gauss-Legendre rule in `through_log_softmax`. `settled` takes up its error."""


class UnexplainedError(TypeError, ValueError):
    """A model has no exact contributions."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Exact contributions exist for LightGBM, XGBoost and linear models, but not for {what}. "
            "Use the shap package, which estimates them from the predictions of any model."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return TypeError, self.args


def linear(X: Any, coefficients: Array, intercept: Any) -> Array:
    """The contributions x_j b_j of a linear model, whose `coefficients` are scores x features."""
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, float)
    base = np.broadcast_to(np.ravel(intercept), (len(X), 1, len(coefficients)))
    return np.concatenate([X[:, :, None] * coefficients.T, base], axis=1)


def column_means(X: Any) -> Array:
    """The means of a linear model's inputs, in which a missing value counts as 0."""
    X = X if sparse.issparse(X) else np.nan_to_num(np.asarray(X, float))
    return np.asarray(X.mean(axis=0), float).ravel()


def from_means(parts: Array, coefficients: Array, means: Array | None) -> Array:
    """A linear model's contributions as (x_j - mean_j) b_j, which are its Shapley values."""
    if means is None:
        return parts
    usual = means[:, None] * coefficients.T
    return parts - np.vstack([usual, -usual.sum(axis=0)])


def with_base(parts: Array, amount: float | Array) -> Array:
    """The contributions to scores that are higher by `amount`."""
    return np.concatenate([parts[:, :-1], parts[:, -1:] + amount], axis=1)


def through(parts: Array, function: Callable[[Array], Array]) -> Array:
    """The contributions to a function f of the score s: each times (f(s) - f(base)) / (s - base).

    Under an increasing function, they keep their signs and their proportions.
    """
    base, scores = parts[:, -1:], parts.sum(axis=1, keepdims=True)
    least = 1e-9 * (1 + np.abs(base))
    run = np.where(np.abs(scores - base) < least, least, scores - base)
    slope = (function(base + run) - function(base)) / run
    return np.concatenate([parts[:, :-1] * slope, function(base)], axis=1)


def through_log_softmax(parts: Array) -> Array:
    """The contributions to the logs of the classes' probabilities.

    A feature's part in log sum exp is its contributions, weighted by the classes' mean probabilities
    on the straight path from the base to the scores.
    """
    base, scores = parts[:, -1], parts.sum(axis=1)
    nodes, weights = np.polynomial.legendre.leggauss(NODES)
    path = base + (nodes[:, None, None] + 1) / 2 * (scores - base)
    mean = np.tensordot(weights / 2, softmax(path, axis=2), 1)
    own = parts[:, :-1] - (parts[:, :-1] * mean[:, None]).sum(axis=2, keepdims=True)
    found = np.concatenate([own, log_softmax(base, axis=1)[:, None]], axis=1)
    return settled(found, log_softmax(scores, axis=1))


def settled(parts: Array, scores: Array) -> Array:
    """The contributions, changed in proportion to their sizes so that they sum to these scores.

    This takes up what single precision, or the clipping of a probability, has left over.
    """
    sizes = np.abs(parts)
    sizes[:, -1] = ~sizes[:, :-1].any(axis=1)
    rest = scores.reshape(len(parts), -1) - parts.sum(axis=1)
    return parts + sizes * (rest / sizes.sum(axis=1))[:, None]


def by_name(parts: Array, own: Any, names: list[str] | None) -> Array:
    """A model that was trained elsewhere may pick some of the columns, and in an order of its `own`."""
    if own is None or names is None or not set(own) <= set(names):
        return parts
    position = {name: at for at, name in enumerate(names)}
    each = sparse.eye_array(len(names), format="csr")
    return summed_back(parts, each[[position[name] for name in own]])


def summed_back(parts: Array, sources: Any) -> Array:
    """Contributions of encoded columns as those of the raw ones. `sources` is encoded x raw."""
    shares = sparse.block_diag([sources, np.ones((1, 1))], format="csr")
    return np.stack([parts[:, :, k] @ shares for k in range(parts.shape[2])], axis=2)
