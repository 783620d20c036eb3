"""Fitted scikit-learn classifiers of three or more classes as models."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_expit, softmax

from evenhand.data.tables import Table
from evenhand.models.composite import SURE
from evenhand.models.contributions import through, through_log_softmax
from evenhand.models.learners.estimators import NEAR, SklearnModel
from evenhand.models.learners.explaining import by_link
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class ClassesModel(SklearnModel):
    """Its scores, rows x `width`, are the logs of the estimator's probabilities if it has any.

    A `frozen` estimator knows all the classes, and its own `predict` counts where the scores differ.
    Any other was fitted on the classes' positions, of which some may have had no weight.
    """

    width: int = field(kw_only=True)
    frozen: bool = field(default=False, kw_only=True)

    def scores(self, features: Table) -> Array:
        estimator, X = self.estimator, features.native()
        known = np.asarray(getattr(estimator, "classes_", range(self.width)))
        own = None
        if hasattr(estimator, "predict_proba"):
            own = np.log(np.maximum(np.asarray(estimator.predict_proba(X), float), SURE))
        elif hasattr(estimator, "decision_function") and len(known) > 2:
            by_pairs = getattr(estimator, "decision_function_shape", None) == "ovo"
            own = None if by_pairs else np.asarray(estimator.decision_function(X), float)
        if own is None or self.frozen:
            chosen = np.reshape(estimator.predict(X), (-1, 1)) == known
            own = 1.0 * chosen if own is None else _led_by(chosen, own)
        if self.frozen or len(known) == self.width:
            return own
        scores = np.tile(own.min(axis=1, keepdims=True) + np.log(SURE), self.width)
        scores[:, known] = own
        return scores

    def _linked(self, margins: Array, features: Table) -> Array:
        own = softmax(self.scores(features), axis=1)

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
