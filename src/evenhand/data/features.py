"""Raw tables as matrices of numbers, with categories as codes or as 0/1 columns."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin

from evenhand.data.columns import MISSING_WORDS, Text, normalize_text
from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array, listing

FEW_ROWS = 50
"""Up to here, looking at each cell in Python is quicker than setting up Arrow for each column."""
MAX_CATEGORIES = 100
"""The most 0/1 columns that `TableEncoder` makes of one feature, since its matrix is dense."""


@dataclass(frozen=True)
class Encoder:
    """Per feature, its name and its categories (None for a number).

    A category that only one person has is not kept: it teaches nothing, and it may be a name or an id.
    Such categories, and new ones, are read as missing.
    """

    names: list[str]
    categories: list[list[str] | None]
    named: bool
    given: dict[int, dict[str, Any]] | None = field(default=None, compare=False, repr=False)
    """By position, all levels of each categorical feature, with their values in the user's table.
    Archives do not keep it."""

    @classmethod
    def fit(
        cls, table: DataTable, limit: int | None = None, person: Array | None = None
    ) -> "Encoder":
        """Learn the categories. `limit` keeps only so many of a column's commonest ones.

        `person` numbers the rows' persons. By default each row is another person.
        """
        matrix = _as_matrix(table)
        if matrix is not None:
            width = matrix.shape[1]
            return cls([str(position) for position in range(width)], [None] * width, named=False)
        names = table.headings()
        columns = list(map(table.typed, names))
        dtypes = pandas_dtypes(table) or [None] * len(names)
        text = {at: column for at, column in enumerate(columns) if isinstance(column, Text)}
        kept = {
            at: kept_categories(c.levels, persons_by_level(c, person), limit)
            for at, c in text.items()
        }
        given = {at: _values_of(column.levels, dtypes[at]) for at, column in text.items()}
        return cls(names, list(map(kept.get, range(len(names)))), table.names is not None, given)

    def values(self, position: int) -> list[Any]:
        """The kept categories of a feature, in the order of their codes, as the user gave them."""
        given = (self.given or {}).get(position, {})
        return [given.get(level, level) for level in self.categories[position] or []]

    @property
    def categorical(self) -> list[int]:
        return [position for position, known in enumerate(self.categories) if known is not None]

    def transform(self, table: DataTable) -> Any:
        """A float matrix. Named columns are found by name; their order and extras do not matter."""
        matrix = _as_matrix(table)
        keys = self._keys(table, len(table.headings()) if matrix is None else matrix.shape[1])
        if matrix is not None and not self.categorical:
            return matrix
        matrix = np.empty((len(table), len(keys)), order="F")
        cells = table.python_cells() if len(table) <= FEW_ROWS else {}
        for position, (key, codes) in enumerate(zip(keys, self._codes, strict=True)):
            values: Any = _plain_values(cells[key], codes) if cells else None
            if values is None:
                values = table.numbers(key) if codes is None else codes.of_column(table, key)
            matrix[:, position] = values
        return matrix

    @cached_property
    def _codes(self) -> list["_Codes | None"]:
        return [None if known is None else _Codes(known) for known in self.categories]

    def _keys(self, table: DataTable, width: int) -> list[str]:
        """The table's heading for each feature: by name if both sides have names, else by position."""
        if self.named and table.names is not None:
            present = set(table.names)
            if absent := [name for name in self.names if name not in present]:
                raise ValueError(f"{table.argument} lacks the feature columns {listing(absent)}.")
            return self.names
        if width != len(self.names):
            raise ValueError(
                f"{table.argument} has {width} features, but FairClassifier is expecting "
                f"{len(self.names)} features as input."
            )
        return table.names or [str(position) for position in range(width)]


def _as_matrix(table: DataTable) -> Any:
    """The table itself if it is a matrix of numbers already, otherwise None."""
    if table.names is not None:
        return None
    data = table.native()
    matrix = sparse.csr_matrix(data) if sparse.issparse(data) else np.asarray(data)
    if matrix.ndim != 2:
        raise ValueError(
            f"{table.argument} must be a table with a row per person, got shape {matrix.shape}. "
            "Reshape your data with reshape(-1, 1) if it holds one feature."
        )
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {table.argument}.")
    if not matrix.shape[1]:
        raise ValueError(
            f"Found 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is required."
        )
    if matrix.dtype.kind not in "biuf":
        return None
    return matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)


def pandas_dtypes(table: DataTable) -> list[Any] | None:
    """The dtypes of a pandas DataFrame; None for any other container."""
    no_rows = table.take(np.arange(0)).native()
    return list(no_rows.dtypes) if is_pandas_dataframe(no_rows) else None


def _values_of(levels: list[str], dtype: Any) -> dict[str, Any]:
    """The categories of a pandas type may be numbers or intervals. All others are their own text."""
    values: Any = getattr(dtype, "categories", None)
    if values is None or len(values) != len(levels):
        values = levels
    elif values.dtype.kind in "iu":
        values = values.to_numpy()  # XGBoost tells integers of different widths apart
    return dict(zip(levels, values, strict=True))


def persons_by_level(column: Text, person: Array | None) -> Array:
    if person is None:
        return column.counts()
    pairs = person.astype(np.int64) * (len(column.levels) + 1) + column.codes
    first = np.unique(pairs, return_index=True)[1]
    return column.take(first).counts()


def kept_categories(levels: list[str], counts: Array, limit: int | None = None) -> list[str]:
    """The sorted levels that several persons have, and that are no words for a missing value."""
    commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > 1)]
    common = {levels[level] for level in commonest[:limit]}
    kept = (level for level in common if normalize_text(level) not in MISSING_WORDS)
    return sorted(kept, key=lambda level: (normalize_text(level), level))


class _Codes:
    """A text's position in `known`, by its exact spelling or else loosely; NaN if it has none."""

    def __init__(self, known: list[str]) -> None:
        self._exact = {level: code for code, level in enumerate(known)}
        self._loose = {normalize_text(level): code for level, code in self._exact.items()}

    def of(self, text: str) -> float:
        return self._exact.get(text, self._loose.get(normalize_text(text), np.nan))

    def of_column(self, table: DataTable, key: str) -> Array:
        column = table.column(key).as_text()
        return column.map(list(map(self.of, column.levels)), np.nan)


def _plain_values(cells: list[Any], codes: _Codes | None) -> list[Any] | None:
    """The values of cells that need no parsing: all numbers, or all text for a categorical feature."""
    kinds = set(map(type, cells))
    if codes is None:
        return cells if kinds <= {int, float} else None
    return list(map(codes.of, cells)) if kinds <= {str} else None


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encodes a table as a dense matrix without missing values.

    Numbers are standardised. Missing ones get the mean, and each column that had any in training gets
    an indicator. Each of a text column's commonest categories becomes a 0/1 column.
    """

    def fit(self, X: Any, y: Any = None, person: Array | None = None) -> Self:
        table = DataTable(X, "X")
        self.encoder_ = Encoder.fit(table, MAX_CATEGORIES, person)
        numbers = np.ma.masked_invalid(self._numbers(self.encoder_.transform(table)))
        self.centre_ = numbers.mean(axis=0).filled(0.0)
        scale = numbers.std(axis=0).filled(0.0)
        self.scale_ = np.where(scale > 0, scale, 1.0)
        self.missing_columns_ = np.flatnonzero(np.ma.getmaskarray(numbers).any(axis=0))
        return self

    def transform(self, X: Any) -> Array:
        matrix = self.encoder_.transform(DataTable(X, "X"))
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
