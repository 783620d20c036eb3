"""The objectives of scikit-learn's linear and generalised linear models, with their Newton steps.

Each minimises  sum_i w_i loss(y_i, x_i . b) + sum_j a_j b_j^2 / 2  over the coefficients b, where a
has the ridge penalty of each column. Coefficients are scores x (columns + 1), with the intercept last.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.base import clone
from sklearn.linear_model import (
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    TweedieRegressor,
)
from sklearn.svm import LinearSVC
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_class_weight

from evenhand.data.tables import DataTable
from evenhand.models.learners.base import TrainingData
from evenhand.models.learners.losses import LogLoss, Loss, softmax
from evenhand.models.learners.numeric_losses import Squared, Tweedie, loss_of
from evenhand.utils.checks import Array

GENERALIZED = (PoissonRegressor, GammaRegressor, TweedieRegressor)
KINDS = (LogisticRegression, LinearRegression, Ridge, *GENERALIZED)
"""A subclass may have another objective, so only these very classes count."""
MAX_FACTORED = 2000
"""The hessian of more coefficients is never formed, and conjugate gradients solve with it."""
JITTER = 1e-10
"""The share of its diagonal that is added to a hessian, which a full set of dummies makes singular."""


def linear_obstacle(estimator: Any) -> str | None:
    """What keeps this estimator's objective from having the form above, or None."""
    name = type(estimator).__name__
    if type(estimator) not in KINDS:
        return f"{name}, which is none of {', '.join(kind.__name__ for kind in KINDS)}"
    params = estimator.get_params()
    penalty = params.get("penalty", "deprecated")
    mixed = penalty == "elasticnet" or (penalty == "deprecated" and params.get("l1_ratio"))
    if (penalty == "l1" or mixed) and params["C"] < np.inf:
        setting = "penalty='l1'" if penalty == "l1" else f"l1_ratio={params['l1_ratio']}"
        return f"{name} with an L1 or elastic-net penalty ({setting})"
    if params.get("multi_class") in ("ovr", "multinomial"):
        return f"{name} with multi_class={params['multi_class']!r}"
    if params.get("link") == "identity" and params["power"]:
        return f"{name} with link='identity' and power={params['power']}"
    if params.get("link") == "auto" and params["power"] < 0:
        return f"{name} with power={params['power']}"
    return None


def for_fold(estimator: Any, train: TrainingData, rows: Array) -> tuple[Any, TrainingData]:
    """The learner and the data of a fold whose scores stand for those of a fit on all the rows.

    A penalty that is set against the sum of the losses weighs more on fewer rows. It is scaled down,
    or the fold would shrink its scores, and so their gaps, more than the final model does.
    """
    share = np.count_nonzero(train.weights[rows]) / np.count_nonzero(train.weights)
    if type(estimator) in (LogisticRegression, LinearSVC) and estimator.penalty is not None:
        estimator = clone(estimator).set_params(C=estimator.C / share)
    elif type(estimator) in (Ridge, RidgeClassifier):
        estimator = clone(estimator).set_params(alpha=np.multiply(estimator.alpha, share))
    return estimator, train.only(rows)


def design_of(features: DataTable) -> Any:
    """The learner's inputs, and then a column of ones."""
    X = check_array(features.native(), accept_sparse="csr", dtype=float)
    ones = np.ones((X.shape[0], 1))
    return (
        sparse.hstack([sparse.csr_array(X), sparse.csr_array(ones)], "csr")
        if sparse.issparse(X)
        else np.hstack([X, ones])
    )


def coefficients_of(fitted: Any) -> Array:
    slopes = np.atleast_2d(
        fitted.coef_.toarray() if sparse.issparse(fitted.coef_) else fitted.coef_
    )
    return np.c_[slopes, np.broadcast_to(fitted.intercept_, len(slopes))].astype(float)


def with_coefficients(fitted: Any, coefficients: Array) -> Any:
    """A copy of a fitted stock estimator, with other coefficients."""
    own, intercepts = deepcopy(fitted), coefficients[:, -1].copy()
    own.coef_ = coefficients[:, :-1].reshape(fitted.coef_.shape).copy()
    own.intercept_ = intercepts if np.ndim(fitted.intercept_) else intercepts[0]
    return own


@dataclass(frozen=True)
class LinearObjective:
    """One learner's objective on some rows. `targets` is rows x scores, and several have a softmax."""

    design: Any
    targets: Array
    weights: Array
    loss: Loss
    penalties: Array
    has_intercept: bool
    positive: bool
    """Whether no coefficient but the intercept may be negative."""

    @classmethod
    def of(cls, estimator: Any, rows: TrainingData, width: int) -> Self:
        """With the weights that a stock fit gets. Of two classes, the score is the second one's."""
        params, design, labels = estimator.get_params(), design_of(rows.features), rows.fit_labels
        weights, targets = rows.weights / rows.weights[rows.weights > 0].mean(), labels[:, None]
        loss: Loss = Squared()
        penalties = np.r_[np.ones(design.shape[1] - 1), 0]
        if isinstance(estimator, LogisticRegression):
            classes = np.arange(max(width, 2))
            weights = (
                weights
                * compute_class_weight(
                    params["class_weight"], classes=classes, y=labels, sample_weight=weights
                )[labels]
            )
            loss, targets = LogLoss(), targets == classes[-width:]
            penalties[-1] = (params["solver"] == "liblinear") / params["intercept_scaling"] ** 2
            penalties *= (params.get("penalty", "l2") is not None) / params["C"]
        else:
            penalties *= params.get("alpha", 0)
            penalties *= weights.sum() if isinstance(estimator, GENERALIZED) else 1
            if isinstance(own := loss_of(estimator), Tweedie):
                loss = Tweedie(params.get("power", own.power))
        signs = params["fit_intercept"], params.get("positive", False)
        return cls(design, 1.0 * targets, weights, loss, penalties, *signs)

    def loss_of_constant(self) -> float:
        """The total loss of each target's mean, by which the objective is made free of units."""
        means = np.average(self.targets, 0, self.weights)
        scores = np.broadcast_to(list(map(self.loss.link, means)), self.targets.shape)
        return float((self.weights @ self.loss.losses(self.targets, scores)).sum()) or 1.0

    def gradient(self, coefficients: Array, scores: Array, added: Array) -> Array:
        """In the coefficients, where `added` is a further gradient in the rows' `scores`."""
        several = scores.shape[1] > 1
        slopes = (
            softmax(scores) - self.targets
            if several
            else self.loss.derivatives(self.targets, scores)[0]
        )
        return (
            self.weights[:, None] * slopes + added
        ).T @ self.design + self.penalties * coefficients

    def free(self, coefficients: Array, gradient: Array) -> Array:
        """A mask of the coefficients that may move: all but those that press against a limit."""
        free = (coefficients > 0) | (gradient < 0) | (not self.positive)
        free[:, -1] = self.has_intercept
        return free

    def clipped(self, coefficients: Array) -> Array:
        limits = np.r_[np.zeros(len(self.penalties) - 1), -np.inf]
        return np.maximum(coefficients, limits) if self.positive else coefficients

    def curvatures(self, scores: Array) -> Array:
        """Rows x scores x scores: the expected hessian of each row's loss."""
        if scores.shape[1] == 1:
            return self.loss.curvature(scores[:, 0])[:, None, None]
        proba = softmax(scores)
        return proba[:, :, None] * (np.eye(scores.shape[1]) - proba[:, None, :])

    def inverse_hessian(self, curvatures: Array, free: Array) -> Callable[[Array], Array]:
        """The product with the inverse of the hessian, among the `free` coefficients."""
        X, width, mask = self.design, len(free), free.ravel()
        blocks = curvatures * self.weights[:, None, None]
        penalties = np.tile(self.penalties, width)
        solve: Callable[[Array], Array]
        if mask.size <= MAX_FACTORED:
            pairs = [[_gram(X, block) for block in row] for row in blocks.transpose(1, 2, 0)]
            hessian = (np.block(pairs) + np.diag(penalties)) * np.outer(mask, mask)
            diagonal = hessian.diagonal()
            factor = cho_factor(hessian + np.diag(JITTER * diagonal + (diagonal == 0)))
            solve = partial(cho_solve, factor)
        else:
            diagonal = (np.einsum("ikk->ki", blocks) @ (X * X)).ravel() + penalties

            def times(vector: Array) -> Array:
                moves = np.einsum("ikl,il->ki", blocks, X @ vector.reshape(width, -1).T)
                return mask * ((moves @ X).ravel() + (penalties + JITTER * diagonal) * vector)

            def solve(vector: Array) -> Array:
                scaling = sparse.diags_array(1 / np.where(diagonal > 0, diagonal, 1))
                hessian = LinearOperator(scaling.shape, times, dtype=float)
                return cg(hessian, vector, rtol=1e-3, maxiter=200, M=scaling)[0]

        return lambda gradient: solve(mask * gradient.ravel()).reshape(free.shape)


def _gram(X: Any, weights: Array) -> Array:
    product = (
        X.T @ (X * weights[:, None])
        if not sparse.issparse(X)
        else X.T @ (sparse.diags_array(weights) @ X)
    )
    return product.toarray() if sparse.issparse(product) else product
