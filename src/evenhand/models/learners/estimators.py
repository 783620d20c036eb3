"""Fitted scikit-learn classifiers and regressors as models."""

from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import expit, log_expit, logit, softmax

from evenhand.data.features import Encoder
from evenhand.data.tables import DataTable
from evenhand.models.base import Model, Rows
from evenhand.models.composite import SURE
from evenhand.models.contributions import settled, through, through_log_softmax, with_base
from evenhand.models.learners.boosters import adapter_of
from evenhand.models.learners.explaining import by_link, input_means, margin_contributions
from evenhand.models.learners.pipelines import innermost
from evenhand.utils.checks import Array

NEAR = 1e-4
"""How near the sum of contributions must come to a probability, or relatively to a prediction."""
LINKS = (np.asarray, np.exp, expit, lambda root: root * np.abs(root))
"""From a margin to a prediction, under the objectives of the boosters and of linear models."""


@dataclass(frozen=True)
class SklearnModel(Model):
    """A classifier whose second class is the positive one, unless `positive_first`.

    With `cut`, its own decisions count, and they change at those log-odds of the second class.
    `means` are those of the inputs of a linear estimator.
    """

    estimator: Any
    positive_first: bool = False
    cut: float | None = None
    means: Array | None = field(default=None, kw_only=True)

    @property
    def offset(self) -> float:
        return (-1 if self.positive_first else 1) * (self.cut or 0.0)

    def scores(self, features: DataTable) -> Array:
        scores = self._of_second_class(features)
        # A tie goes to the first class, as in scikit-learn.
        return np.where(scores == 0, SURE, -scores) if self.positive_first else scores

    def contributions(self, features: DataTable) -> Array:
        margins = margin_contributions(self.estimator, features, self.means)
        return settled(self._linked(margins, features), self.scores(features))

    def _linked(self, margins: Array, features: DataTable) -> Array:
        """Turn the contributions to the estimator's margins into contributions to the scores."""
        own = _log_odds(self.estimator, features.native())

        def matches(sums: Array) -> bool:
            return own is not None and np.allclose(expit(sums).T, expit(own), 0, NEAR)

        parts = with_base(by_link(self.estimator, margins, [np.asarray], matches), -(self.cut or 0))
        return -parts if self.positive_first else parts

    def centred(self, rows: Rows) -> Model:
        return replace(self, means=input_means(self.estimator, rows))

    def trained(self, kind: str, encoder: Encoder | None = None) -> Any:
        """`encoder` made the matrix that the estimator was fitted on, if any did."""
        if kind == "booster" and (adapter := adapter_of(self.estimator)):
            return adapter.booster_of(self.estimator, encoder)
        return self.estimator if kind == "estimator" else super().trained(kind)

    def _of_second_class(self, features: DataTable) -> Array:
        estimator, X = self.estimator, features.native()
        scores = _log_odds(estimator, X)
        thresholded = hasattr(estimator, "best_threshold_") or hasattr(estimator, "threshold")
        if scores is not None and self.cut is None and not thresholded:
            return scores
        scores = np.ones(len(features)) if scores is None else scores - (self.cut or 0)
        return np.where(_chosen(estimator, X), np.maximum(scores, SURE), np.minimum(scores, -SURE))


def with_own_threshold(
    estimator: Any, features: DataTable, positive_first: bool = False
) -> SklearnModel:
    """The model of a classifier whose decisions may change elsewhere than at a probability of 0.5.

    Its decisions on these rows bracket that point. A threshold that it declares gives the exact one,
    whichever class and scale it is for.
    """
    X, declared = features.native(), declared_threshold(estimator)
    scores, chosen = _log_odds(estimator, X), _chosen(estimator, X)
    if scores is None or (declared is None and np.array_equal(scores > 0, chosen)):
        return SklearnModel(estimator, positive_first)
    ranked = np.r_[-np.inf, np.sort(scores), np.inf]
    low, high = ranked[np.count_nonzero(~chosen) :][:2]
    named = [] if declared is None else [logit(declared), -logit(declared), declared, -declared]
    cuts = [*named, 0.0, (low + high) / 2, low, high]
    cut = next(cut for cut in cuts if np.isfinite(cut) and low - SURE <= cut <= high + SURE)
    return SklearnModel(estimator, positive_first, float(cut))


def declared_threshold(estimator: Any) -> float | None:
    """The threshold among the attributes of the classifier inside any trained wrappers."""
    last = innermost(estimator)
    found = (getattr(last, name, None) for name in ("best_threshold_", "threshold_", "threshold"))
    return next((float(value) for value in found if isinstance(value, Real)), None)


def _log_odds(estimator: Any, X: Any) -> Array | None:
    """The scores of the second class, if the classifier gives any."""
    by_votes = not hasattr(estimator, "decision_function") or not hasattr(estimator, "coef_")
    if hasattr(estimator, "predict_proba") and by_votes:
        return logit(np.clip(np.asarray(estimator.predict_proba(X), float)[:, 1], SURE, 1 - SURE))
    if hasattr(estimator, "decision_function"):
        return np.asarray(estimator.decision_function(X), float).ravel()
    return None


def _chosen(estimator: Any, X: Any) -> Array:
    return np.asarray(estimator.predict(X)) == getattr(estimator, "classes_", (0, 1))[1]


@dataclass(frozen=True)
class EncodedModel(Model):
    """A stock booster that was fitted on the codes of a table that it could not read itself."""

    encoder: Encoder
    last: SklearnModel

    parts = ()  # `last` reads codes, and so cannot stand for this model

    def scores(self, features: DataTable) -> Array:
        return self.last.scores(self._encoded(features))

    def contributions(self, features: DataTable) -> Array:
        return self.last.contributions(self._encoded(features))

    def centred(self, rows: Rows) -> Model:
        return super().centred(lambda: self._encoded(rows()))

    def _encoded(self, features: DataTable) -> DataTable:
        return DataTable(self.encoder.transform(features), features.argument)

    @property
    def input_encoder(self) -> Encoder:
        return self.encoder

    def trained(self, kind: str) -> Any:
        return self.last.trained(kind, self.encoder)


@dataclass(frozen=True)
class ClassesModel(SklearnModel):
    """Its scores, rows x `width`, are the logs of the estimator's probabilities if it has any.

    A `frozen` estimator knows all the classes, and its own `predict` counts where the scores differ.
    Any other was fitted on the classes' positions, of which some may have had no weight.
    """

    width: int = field(kw_only=True)
    frozen: bool = field(default=False, kw_only=True)

    @property
    def _known(self) -> Array:
        """The estimator's classes in its own order, which need not be sorted."""
        return np.asarray(getattr(self.estimator, "classes_", range(self.width)))

    def scores(self, features: DataTable) -> Array:
        estimator, X, known, own = self.estimator, features.native(), self._known, None
        if hasattr(estimator, "predict_proba"):
            own = np.log(np.maximum(np.asarray(estimator.predict_proba(X), float), SURE))
        elif hasattr(estimator, "decision_function") and len(known) > 2:
            by_pairs = getattr(estimator, "decision_function_shape", None) == "ovo"
            own = None if by_pairs else np.asarray(estimator.decision_function(X), float)
        if own is None or self.frozen:
            chosen = np.reshape(estimator.predict(X), (-1, 1)) == known
            own = 1.0 * chosen if own is None else _led_by(chosen, own)
        if self.frozen or len(known) == self.width:
            return own[:, known.argsort()]
        scores = np.tile(own.min(axis=1, keepdims=True) + np.log(SURE), self.width)
        scores[:, known] = own
        return scores

    def _linked(self, margins: Array, features: DataTable) -> Array:
        own = softmax(self.scores(features), axis=1)
        if margins.shape[2] == self.width:
            margins = margins[:, :, self._known.argsort()]

        def matches(sums: Array) -> bool:
            return sums.shape == own.shape and np.allclose(softmax(sums, axis=1), own, 0, 10 * NEAR)

        gives_logs = hasattr(self.estimator, "predict_proba")
        links = [through_log_softmax, _one_against_rest] if gives_logs else [np.asarray]
        return by_link(self.estimator, margins, links, matches)


def _one_against_rest(margins: Array) -> Array:
    return through_log_softmax(through(margins, log_expit))


def _led_by(chosen: Array, scores: Array) -> Array:
    """The scores, with each row's `chosen` class raised just above the others if it is not there."""
    others = np.where(chosen, -np.inf, scores).max(axis=1, keepdims=True)
    return np.where(chosen & (scores <= others), others + SURE, scores)


@dataclass(frozen=True)
class RegressorModel(SklearnModel):
    """Its scores are the estimator's predictions or, if `logarithmic`, their logs."""

    logarithmic: bool = False

    def scores(self, features: DataTable) -> Array:
        predictions = np.asarray(self.estimator.predict(features.native()), float).ravel()
        if len(predictions) != len(features) or not np.isfinite(predictions).all():
            raise ValueError(
                f"{type(self.estimator).__name__} must predict one finite number a row."
            )
        return _log(predictions) if self.logarithmic else predictions

    def _linked(self, margins: Array, features: DataTable) -> Array:
        own = replace(self, logarithmic=False).scores(features)
        slack = NEAR * np.abs(margins).sum(axis=(1, 2))

        def matches(sums: Array) -> bool:
            return sums.shape[1] == 1 and np.allclose(sums[:, 0], own, NEAR, slack)

        links = [partial(through, function=link) for link in LINKS]
        parts = by_link(self.estimator, margins, links, matches)
        return through(parts, _log) if self.logarithmic else parts


def _log(predictions: Array) -> Array:
    return np.log(np.maximum(predictions, 1e-300))
