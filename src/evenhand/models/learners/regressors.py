"""Fitted scikit-learn regressors as models."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit

from evenhand.data.tables import Table
from evenhand.models.contributions import through
from evenhand.models.learners.estimators import NEAR, SklearnModel
from evenhand.models.learners.explaining import by_link
from evenhand.utils.checks import Array

LINKS = (np.asarray, np.exp, expit, lambda root: root * np.abs(root))
"""From a margin to a prediction, under the objectives of the boosters and of linear models."""


@dataclass(frozen=True)
class RegressorModel(SklearnModel):
    """Its scores are the estimator's predictions or, if `logarithmic`, their logs."""

    logarithmic: bool = False

    def scores(self, features: Table) -> Array:
        predictions = np.asarray(self.estimator.predict(features.native()), float).ravel()
        if len(predictions) != len(features) or not np.isfinite(predictions).all():
            raise ValueError(
                f"{type(self.estimator).__name__} must predict one finite number a row."
            )
        return _log(predictions) if self.logarithmic else predictions

    def _linked(self, margins: Array, features: Table) -> Array:
        own = replace(self, logarithmic=False).scores(features)
        slack = NEAR * np.abs(margins).sum(axis=(1, 2))

        def matches(sums: Array) -> bool:
            return sums.shape[1] == 1 and np.allclose(sums[:, 0], own, NEAR, slack)

        links = [partial(through, function=link) for link in LINKS]
        parts = by_link(self.estimator, margins, links, matches)
        return through(parts, _log) if self.logarithmic else parts


def _log(predictions: Array) -> Array:
    return np.log(np.maximum(predictions, 1e-300))
