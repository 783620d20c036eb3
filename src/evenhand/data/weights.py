"""How much each row counts."""

from dataclasses import dataclass

import numpy as np

from evenhand.utils.checks import Array


@dataclass(frozen=True)
class RowWeights:
    """Weights, of mean 1 over the original rows.

    Where a row stands for many that are alike, its weight is their sum, and `merged` holds the sum
    of their squared weights and their number. `person` numbers the rows' persons, if any has several.
    """

    weights: Array
    merged: Array | None = None
    person: Array | None = None

    @property
    def squares(self) -> Array:
        """The sum of the squared original weights that each row stands for."""
        return self.weights**2 if self.merged is None else self.merged[0]

    @property
    def row_counts(self) -> Array:
        """How many original rows of positive weight each row stands for."""
        return self.weights > 0 if self.merged is None else self.merged[1]

    @property
    def rows(self) -> float:
        """The number of original rows."""
        return len(self.weights) if self.merged is None else float(self.merged[1].sum())

    @property
    def persons(self) -> int | None:
        """The number of persons who have weight, if the rows have persons."""
        if self.person is None:
            return None
        return int(np.count_nonzero(np.bincount(self.person, self.weights)))

    @property
    def squared_weight_ratio(self) -> Array:
        """sum(w^2) / sum(w)^2 over the original rows that each row stands for; 1 for a single row."""
        if self.merged is None:
            return np.ones(len(self.weights))
        return self.merged[0] / np.maximum(self.weights**2, 1e-300)

    def only(self, rows: Array) -> "RowWeights":
        """With no weight on the rows outside a mask."""
        merged = None if self.merged is None else self.merged * rows
        return RowWeights(self.weights * rows, merged, self.person)

    def take(self, rows: Array) -> "RowWeights":
        merged = None if self.merged is None else self.merged[:, rows]
        person = None if self.person is None else self.person[rows]
        return RowWeights(self.weights[rows], merged, person)
