"""A view of the user's table that reads each column at most once."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from math import prod
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from scipy import sparse

from evenhand.data.columns import Column, Numbers, as_names, read_column, to_arrow
from evenhand.data.parsing import UnparseableCellError, as_numbers, blanked, interpret
from evenhand.utils.checks import Array, nearest


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


class DataTable:
    """Some rows of a data frame, a dict of columns, an array, a sparse matrix or a list.

    `names` is None where the columns have none; they are then known by their positions.
    """

    def __init__(self, data: Any, argument: str) -> None:
        if is_dask(data):
            raise TypeError(
                f"{argument} is a Dask collection. Only FairClassifier's fit and predict take those, "
                "with X as a Dask DataFrame. Call compute() on it."
            )
        self.argument = argument
        self._data = data = data.tocsr() if sparse.issparse(data) else data
        self._rows: Array | None = None
        self._read: dict[str, Column] = {}
        self._named = _named_columns(data)
        self.names = None if self._named is None else list(self._named)
        if self._named is None and not sparse.issparse(data) and not isinstance(data, list):
            self._data = np.asarray(data)
        self._length = self._count_rows()

    def __len__(self) -> int:
        return self._length if self._rows is None else len(self._rows)

    @property
    def width(self) -> int:
        if self.names is not None:
            return len(self.names)
        first = np.array(self._data[:1], object) if isinstance(self._data, list) else self._data
        return int(prod(first.shape[1:]))

    def _count_rows(self) -> int:
        if isinstance(self._named, _FrameColumns):
            return len(self._data)
        if self._named is not None:
            lengths = {len(column) for column in self._named.values()}
            if len(lengths) != 1:
                raise ValueError(f"{self.argument} needs one or more columns, all of one length.")
            return lengths.pop()
        if getattr(self._data, "ndim", 1) == 0:
            raise TypeError(
                f"{self.argument} must be a table or an array with an entry per row, "
                f"got {self._data.item()!r}."
            )
        return len(self._data) if isinstance(self._data, list) else int(self._data.shape[0])

    def take(self, rows: Array) -> "DataTable":
        """A view of some rows, which shares the columns that have been read."""
        part = copy(self)
        part._rows = rows if self._rows is None else self._rows[rows]
        return part

    def copy_of(self, rows: Array) -> "DataTable":
        """Some rows as a table of their own, for which no column of the whole is read."""
        return DataTable(self.take(rows).native(), self.argument)

    def in_order(self, names: list[str]) -> "DataTable":
        """Just these columns, if the table is a data frame that has them all."""
        if not names or self.names == names:
            return self
        frame = nw.from_native(self._data, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame) or not set(names) <= set(frame.columns):
            return self
        return DataTable(frame.select(names).to_native(), self.argument)

    def without(self, missing: Sequence[str]) -> "DataTable":
        """All rows, with no value in the cells that are one of `missing`."""
        if not missing:
            return self
        cells = self._columns()
        table = pa.table({name: blanked(to_arrow(cells[name]), missing) for name in cells})
        return DataTable(table if self.names else np.column_stack(table.columns), self.argument)

    def native(self) -> Any:
        """These rows in the container that the user gave."""
        if self._rows is None:
            return self._data
        if isinstance(self._data, Mapping):
            return {name: np.asarray(cells)[self._rows] for name, cells in self._data.items()}
        if self._named is not None:
            return nw.from_native(self._data, allow_series=True)[self._rows].to_native()
        if isinstance(self._data, list):
            return [self._data[row] for row in self._rows]
        return self._data[self._rows]

    def headings(self) -> list[str]:
        """The names of the columns, or their positions as text."""
        return list(self._columns())

    def dtypes(self) -> list[str]:
        """The name of each column's type in the user's container. Empty if it is no table."""
        if isinstance(self._named, _FrameColumns):
            return list(map(_dtype_name, self._data.dtypes))
        if isinstance(self._data, pa.Table) and self._data.num_columns == self.width:
            return list(map(_dtype_name, self._data.schema.types))
        if self._named is not None:
            kinds = (getattr(c, "dtype", getattr(c, "type", object)) for c in self._named.values())
            return list(map(_dtype_name, kinds))
        if isinstance(self._data, list):
            shape = np.array(self._data[:1], object).shape
            return ["object"] * shape[1] if len(shape) == 2 else []
        is_table = isinstance(self._data, np.ndarray) and self._data.ndim == 2
        return [self._data.dtype.name] * self.width if is_table else []

    def cells(self, name: str) -> Any:
        """A column of the whole table, in the container that the user gave."""
        return self._columns()[name]

    def python_cells(self) -> dict[str, list[Any]]:
        """Each column of a whole pandas or Polars frame as a list. Empty for other tables."""
        if self._rows is not None or not isinstance(self._named, _FrameColumns):
            return {}
        if is_polars_dataframe(self._data):
            return self._data.to_dict(as_series=False)
        return dict(zip(self._named, self._data.to_numpy(object).T.tolist(), strict=True))

    def readable(self) -> list[str]:
        """The headings of the columns that hold numbers or text. A sparse matrix has none."""
        return [] if sparse.issparse(self._data) else list(filter(self.can_read, self.headings()))

    def can_read(self, name: str) -> bool:
        """False for cells such as lists and dicts, which only the user's own pipeline can read."""
        try:
            self._whole(name)
        except (TypeError, ValueError):
            return False
        return True

    def column(self, name: str) -> Column:
        """The cells as they came."""
        return self._part(self._whole(name))

    def exact(self, name: str) -> Column:
        """As `column`, but long ids and dates become text, since floats would not name them exactly."""
        column = self._whole(name)
        if isinstance(column, Numbers):
            column = as_names(self._columns()[name], column)
        return self._part(column)

    def typed(self, name: str) -> Column:
        """Numbers where the cells are numbers, whatever their type; otherwise text."""
        return self._part(interpret(name, self._whole(name)))

    def lenient(self, name: str) -> Column:
        """As `typed`, but a column of numbers with an unparseable cell is text, and no error."""
        try:
            return self.typed(name)
        except UnparseableCellError:
            return self.column(name)

    def numbers(self, name: str) -> Array:
        """A column that must hold numbers."""
        values = as_numbers(name, self._whole(name))
        return values if self._rows is None else values[self._rows]

    def _part(self, column: Column) -> Column:
        return column if self._rows is None else column.take(self._rows)

    def _whole(self, name: str) -> Column:
        if name not in self._read:
            columns = self._columns()
            if name not in columns:
                suggestion = nearest(name, columns)
                raise ValueError(f"{self.argument} has no column {name!r}. {suggestion}")
            self._read[name] = read_column(columns[name])
        return self._read[name]

    def _columns(self) -> Mapping[str, Any]:
        if self._named is None:
            cells = np.asarray(self._data, dtype=object if isinstance(self._data, list) else None)
            columns = cells.reshape(len(cells), -1).T
            return {str(position): column for position, column in enumerate(columns)}
        return self._named


@lru_cache(256)
def _plain_name(dtype: Any) -> str:
    return str(dtype)


def _dtype_name(dtype: Any) -> str:
    """The name of a type. NumPy's are cached, since making one takes longer than scoring a row."""
    if isinstance(dtype, np.dtype):
        return _plain_name(dtype)
    if isinstance(dtype, pa.DataType):
        return f"{dtype}[pyarrow]"  # as pandas names these, and unlike NumPy's types
    name = type(dtype).__name__  # the full name of Polars' categorical types has their levels
    return "object" if dtype is object else name if name in ("Enum", "Categorical") else str(dtype)


class _FrameColumns(Mapping[str, Any]):
    """Makes a column's Series only when it is asked for, since that costs more than scoring a row."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._labels = {str(label): label for label in list(frame.columns)}

    def __getitem__(self, name: str) -> Any:
        return self._frame[self._labels[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)


def _named_columns(data: Any) -> Mapping[str, Any] | None:
    if isinstance(data, np.ndarray):
        return None
    is_frame = is_pandas_dataframe(data) or is_polars_dataframe(data)
    if is_frame and 0 < len(columns := _FrameColumns(data)) == data.shape[1]:
        return columns
    if isinstance(data, Mapping):
        return {str(name): cells for name, cells in data.items()}
    frame = nw.from_native(data, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return {str(column.name): column.to_native() for column in frame.iter_columns()}
    if isinstance(frame, nw.Series) and frame.name not in (None, ""):
        return {str(frame.name): frame.to_native()}
    return None


def check_aligned(**arguments: Any) -> None:
    """Refuse arguments whose lengths differ, or whose pandas indexes do."""
    given = {name: data for name, data in arguments.items() if data is not None}
    lengths = {name: len(DataTable(data, name)) for name, data in given.items()}
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        remedy = "Give the same rows."
        if isinstance(given.get("sensitive_features"), dict):
            remedy += " Cross-validation does not split a dict, so give it a frame or an array."
        raise ValueError(f"Found inconsistent numbers of samples: {counts}. {remedy}")
    indexes = []
    for name, data in given.items():
        parts = data.values() if isinstance(data, Mapping) and not sparse.issparse(data) else [data]
        indexes += [(name, p.index) for p in parts if hasattr(getattr(p, "index", None), "equals")]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise ValueError(
                f"The indexes of {indexes[0][0]} and {name} differ, so their rows may not be the "
                "same people. Align them, or use reset_index(drop=True) if the order is right."
            )
