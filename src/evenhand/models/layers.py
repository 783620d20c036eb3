"""A trained network as plain arrays."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from evenhand.data.features import Encoder, TableEncoder
from evenhand.data.tables import DataTable
from evenhand.models.base import Model, Rows
from evenhand.models.contributions import column_means, from_means, linear, summed_back
from evenhand.models.lineage import sources
from evenhand.utils.checks import Array

ACTIVATIONS: dict[str, Any] = {
    "ReLU": lambda x: np.maximum(x, 0),
    "Tanh": np.tanh,
    "Sigmoid": expit,
}


def network_input(encoder: TableEncoder | None, features: DataTable) -> Array:
    """The dense matrix that a network reads."""
    X = features.native()
    if encoder is not None:
        return encoder.transform(X)
    # A copy, since torch refuses views with negative strides.
    return np.array(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


@dataclass(frozen=True)
class LayeredModel(Model):
    """Each layer is the name of an activation, or a matrix with a bias.

    A single matrix is a linear model, and `means` are then those of its inputs.
    """

    encoder: TableEncoder | None
    layers: list[str | tuple[Array, Array]]
    means: Array | None = None

    @property
    def input_encoder(self) -> Encoder | None:
        return self.encoder.encoder_ if self.encoder else None

    def scores(self, features: DataTable) -> Array:
        values = network_input(self.encoder, features)
        for layer in self.layers:
            if isinstance(layer, str):
                values = ACTIVATIONS[layer](values)
            else:
                values = values @ layer[0].T + layer[1]
        return values if values.shape[1] > 1 else values.reshape(-1)

    @property
    def _only_layer(self) -> tuple[Array, Array] | None:
        first, *others = self.layers
        return None if others or isinstance(first, str) else first

    def contributions(self, features: DataTable) -> Array:
        if (layer := self._only_layer) is None:
            return super().contributions(features)
        parts = linear(network_input(self.encoder, features), *layer)
        parts = from_means(parts, layer[0], self.means)
        return summed_back(parts, sources(self.encoder, features.width))

    def centred(self, rows: Rows) -> Model:
        if self._only_layer is None:
            return self
        return replace(self, means=column_means(network_input(self.encoder, rows())))
