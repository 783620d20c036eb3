"""Fitted scikit-learn classifiers as models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from evenhand.inputs.features import Encoder
from evenhand.inputs.tables import Table
from evenhand.learners.boosters import adapter_of
from evenhand.models.base import Model
from evenhand.models.composite import SURE
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class SklearnModel(Model):
    """A classifier whose second class is the positive one, unless `positive_first`."""

    estimator: Any
    positive_first: bool = False

    def scores(self, features: Table) -> Array:
        scores = self._of_second_class(features)
        return -scores if self.positive_first else scores

    def trained(self, kind: str, encoder: Encoder | None = None) -> Any:
        """`encoder` made the matrix that the estimator was fitted on, if any did."""
        if kind == "booster" and (adapter := adapter_of(self.estimator)):
            return adapter.booster_of(self.estimator, encoder)
        return self.estimator if kind == "estimator" else super().trained(kind)

    def _of_second_class(self, features: Table) -> Array:
        estimator, X = self.estimator, features.native()
        thresholded = hasattr(estimator, "best_threshold_") or hasattr(estimator, "threshold")
        by_votes = not hasattr(estimator, "decision_function") or not hasattr(estimator, "coef_")
        if hasattr(estimator, "predict_proba") and by_votes:
            scores = logit(
                np.clip(np.asarray(estimator.predict_proba(X), float)[:, 1], SURE, 1 - SURE)
            )
        elif hasattr(estimator, "decision_function"):
            scores = np.asarray(estimator.decision_function(X), float).ravel()
        else:
            scores, thresholded = np.ones(len(features)), True
        if not thresholded:
            return scores
        chosen = np.asarray(estimator.predict(X)) == getattr(estimator, "classes_", (0, 1))[1]
        return np.where(chosen, np.maximum(scores, SURE), np.minimum(scores, -SURE))


@dataclass(frozen=True)
class EncodedModel(Model):
    """A stock booster that was fitted on the codes of a table that it could not read itself."""

    encoder: Encoder
    last: SklearnModel

    def scores(self, features: Table) -> Array:
        return self.last.scores(Table(self.encoder.transform(features), features.argument))

    @property
    def input_encoder(self) -> Encoder:
        return self.encoder

    def trained(self, kind: str) -> Any:
        return self.last.trained(kind, self.encoder)
