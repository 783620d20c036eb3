"""Raw tables for learners that take only numbers."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from evenhand.data.features import Encoder
from evenhand.data.tables import Table
from evenhand.utils.checks import Array

MAX_CATEGORIES = 100


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encodes a table as a dense matrix without missing values.

    Numbers are standardised. Missing ones get the mean, and each column that had any in training gets
    an indicator. Each of a text column's commonest categories becomes a 0/1 column.
    """

    def fit(self, X: Any, y: Any = None, person: Array | None = None) -> Self:
        table = Table(X, "X")
        self.encoder_ = Encoder.fit(table, MAX_CATEGORIES, person)
        numbers = np.ma.masked_invalid(self._numbers(self.encoder_.transform(table)))
        self.centre_ = numbers.mean(axis=0).filled(0.0)
        scale = numbers.std(axis=0).filled(0.0)
        self.scale_ = np.where(scale > 0, scale, 1.0)
        self.missing_columns_ = np.flatnonzero(np.ma.getmaskarray(numbers).any(axis=0))
        return self

    def transform(self, X: Any) -> Array:
        matrix = self.encoder_.transform(Table(X, "X"))
        numbers = (self._numbers(matrix) - self.centre_) / self.scale_
        missing = ~np.isfinite(numbers)
        flags = [
            matrix[:, [column]] == np.arange(len(known))
            for column, known in enumerate(self.encoder_.categories)
            if known is not None
        ]
        indicators = missing[:, self.missing_columns_]
        return np.hstack([np.where(missing, 0.0, numbers), indicators, *flags])

    def _numbers(self, matrix: Any) -> Array:
        dense = matrix.toarray() if sparse.issparse(matrix) else matrix
        return np.delete(dense, self.encoder_.categorical, axis=1)
