"""A constant model, and the deterministic models that are made of others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import logit, softmax
from sklearn.pipeline import Pipeline

from evenhand.data.features import Encoder, TableEncoder
from evenhand.data.tables import DataTable
from evenhand.models.base import Model, Rows
from evenhand.models.contributions import (
    by_name,
    summed_back,
    through,
    through_log_softmax,
    with_base,
)
from evenhand.models.lineage import sources
from evenhand.utils.checks import Array

SURE = 1e-6
"""How near to 0 and 1 a probability may come before it is turned into log-odds."""


@dataclass(frozen=True)
class ConstantModel(Model):
    """A model that gives every row the same decision."""

    decision: bool

    def scores(self, features: DataTable) -> Array:
        return np.full(len(features), logit(1 - SURE if self.decision else SURE))

    def contributions(self, features: DataTable) -> Array:
        return np.c_[np.zeros((len(features), features.width)), self.scores(features)][:, :, None]


@dataclass(frozen=True)
class Ensemble(Model):
    """Several models, each with a weight."""

    models: list[Model]
    weights: Array

    @property
    def parts(self) -> Sequence[Model]:
        return self.models

    def centred(self, rows: Rows) -> Model:
        return replace(self, models=[model.centred(rows) for model in self.models])


class BlendedModel(Ensemble):
    """A weighted mean of several models' scores."""

    def scores(self, features: DataTable) -> Array:
        parts = zip(self.weights, self.models, strict=True)
        return np.sum([weight * model.scores(features) for weight, model in parts], axis=0)

    def contributions(self, features: DataTable) -> Array:
        parts = zip(self.weights, self.models, strict=True)
        return np.sum([weight * model.contributions(features) for weight, model in parts], axis=0)


@dataclass(frozen=True)
class PipedModel(Model):
    """A model behind the fitted transformers of a Pipeline."""

    steps: Pipeline
    last: Model

    @property
    def input_encoder(self) -> Encoder | None:
        return self.steps[0].encoder_ if isinstance(self.steps[0], TableEncoder) else None

    def scores(self, features: DataTable) -> Array:
        return self.last.scores(self._transformed(features))

    def contributions(self, features: DataTable) -> Array:
        parts = self.last.contributions(self._transformed(features))
        parts = summed_back(parts, sources(self.steps, features.width, parts.shape[1] - 1))
        return by_name(parts, getattr(self.steps[0], "feature_names_in_", None), features.names)

    def centred(self, rows: Rows) -> Model:
        return replace(self, last=self.last.centred(cache(lambda: self._transformed(rows()))))

    def _transformed(self, features: DataTable) -> DataTable:
        return DataTable(self.steps.transform(features.native()), features.argument)


@dataclass(frozen=True)
class ExponentialModel(Model):
    """The predictions of a model whose scores are their logs."""

    model: Model

    def scores(self, features: DataTable) -> Array:
        return np.exp(self.model.scores(features))

    def contributions(self, features: DataTable) -> Array:
        return through(self.model.contributions(features), np.exp)


@dataclass(frozen=True)
class CorrectedModel(Model):
    """The scores of a model that was trained without rules, plus those of a `correction`."""

    base: Model
    correction: Model

    def trained(self, kind: str) -> Any:
        """No one booster gives these scores. An estimator or a module is the base's."""
        return super().trained(kind) if kind == "booster" else self.base.trained(kind)

    def scores(self, features: DataTable) -> Array:
        return self.base.scores(features) + self.correction.scores(features)

    def contributions(self, features: DataTable) -> Array:
        return self.base.contributions(features) + self.correction.contributions(features)


@dataclass(frozen=True)
class NudgedModel(CorrectedModel):
    """The `correction` is added to the probabilities of the `base`, and not to its scores."""

    def scores(self, features: DataTable) -> Array:
        proba = softmax(self.base.scores(features), axis=1)
        return as_scores(proba + self.correction.scores(features))

    def contributions(self, features: DataTable) -> Array:
        proba = through(through_log_softmax(self.base.contributions(features)), np.exp)
        nudged = proba + self.correction.contributions(features)
        nudged = with_base(nudged - nudged.mean(axis=2, keepdims=True), 1 / nudged.shape[2])
        return through(nudged, lambda values: np.log(np.maximum(values, SURE)))


def as_scores(nudged: Array) -> Array:
    """Logs of corrected probabilities, once each row's sum to 1 again. The highest stays so."""
    excess = nudged.mean(axis=1, keepdims=True) - 1 / nudged.shape[1]
    return np.log(np.maximum(nudged - excess, SURE))
