"""A model of several classes whose probabilities are corrected."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from evenhand.data.tables import Table
from evenhand.models.composite import SURE, CorrectedModel
from evenhand.models.contributions import through, through_log_softmax, with_base
from evenhand.utils.checks import Array


@dataclass(frozen=True)
class NudgedModel(CorrectedModel):
    """The `correction` is added to the probabilities of the `base`, and not to its scores."""

    def scores(self, features: Table) -> Array:
        proba = softmax(self.base.scores(features), axis=1)
        return as_scores(proba + self.correction.scores(features))

    def contributions(self, features: Table) -> Array:
        proba = through(through_log_softmax(self.base.contributions(features)), np.exp)
        nudged = proba + self.correction.contributions(features)
        nudged = with_base(nudged - nudged.mean(axis=2, keepdims=True), 1 / nudged.shape[2])
        return through(nudged, lambda values: np.log(np.maximum(values, SURE)))


def as_scores(nudged: Array) -> Array:
    """Logs of corrected probabilities, once each row's sum to 1 again. The highest stays so."""
    excess = nudged.mean(axis=1, keepdims=True) - 1 / nudged.shape[1]
    return np.log(np.maximum(nudged - excess, SURE))
