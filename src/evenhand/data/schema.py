"""The form in which a learner got its features at `fit`, and new rows in that same form."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
from narwhals.dependencies import is_pandas_dataframe
from scipy import sparse

from evenhand.data.column_types import ColumnType
from evenhand.data.parsing import UnparseableCellError
from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array

Columns = dict[str, pa.Array]
SERIES = " series"
"""Follows the library's name where one column came without a frame."""
SINGLES = ("float32", "Float32", "float[pyarrow]")
MATRIX, OBJECTS, DICT = "matrix", "objects", "dict"
"""Containers besides the data frame libraries: an array or a sparse matrix of numbers, an array of
Python objects, and a dict of columns."""


@dataclass(frozen=True)
class Schema:
    """The features' `container`, their `labels` in it and their `types`. A matrix has one type.

    A `guessed` schema was inferred from a fitted learner, and is applied only to rows that come in
    another container.
    """

    container: str
    labels: list[Any]
    types: list[ColumnType]
    guessed: bool = False

    @classmethod
    def of(cls, table: DataTable, known_gaps: Callable[[str], Sequence[Any]]) -> "Schema | None":
        """None for features that are no table, such as a list of documents."""
        data, container = table.native(), _container_of(table)
        if container == MATRIX:
            return cls(MATRIX, [], [ColumnType.of(np.zeros(0, data.dtype), data.dtype.name)])
        if container is None:
            return None
        names = table.headings()
        labels = list(data.columns) if container == "pandas" else names
        plain = all(type(label) in (str, int) for label in labels)
        columns = zip(names, table.dtypes(), strict=True)
        types = [ColumnType.of(table.cells(n), dtype, known_gaps(n)) for n, dtype in columns]
        return cls(container, labels if plain else names, types)

    @cached_property
    def by_name(self) -> dict[str, ColumnType]:
        return dict(zip(map(str, self.labels), self.types, strict=False))

    def type_of(self, name: str) -> ColumnType | None:
        return self.types[0] if self.container == MATRIX else self.by_name.get(name)

    def with_levels_of(self, names: Collection[str]) -> "Schema":
        """The schema without the levels of any other columns."""
        pairs = self.by_name.items()
        types = [kind if name in names else replace(kind, levels=None) for name, kind in pairs]
        return replace(self, types=types or self.types)

    def for_encoder(
        self, table: DataTable, categorical: Callable[[], Collection[str]]
    ) -> DataTable:
        """The rows for our own encoder, which reads any container and any missing value.

        It needs only the precision of numbers, time zones, and the spelling of its `categorical`
        features. This leaves nothing to do in most calls.
        """
        if self.container == MATRIX:
            return self.restored(table) if self.types[0].is_single else table
        changed: dict[str, Any] = {}
        for name, kind, dtype in self._matched(table):
            if dtype == kind.dtype or (kind.values == "float" and dtype in SINGLES):
                continue
            spelled = kind.notation is not None or (kind.categorical and not kind.is_text)
            narrowed = kind.values == "double" and dtype in SINGLES
            zoned = kind.zone and dtype not in ("float64", "double[pyarrow]")
            with suppress(UnparseableCellError):  # the encoder names it, or knows no such category
                if kind.values == "float" and not kind.categorical:
                    with np.errstate(over="ignore"):
                        changed[name] = table.numbers(name).astype(np.float32)
                elif kind.is_single or zoned or narrowed or (spelled and name in categorical()):
                    changed[name] = kind.for_arrow(kind.cast(name, table.cells(name)))
        if not changed:
            return table
        columns = {name: changed.get(name, table.cells(name)) for name in table.headings()}
        order = columns if table.names else dict(zip(self.by_name, columns.values(), strict=True))
        return DataTable(order, table.argument)

    def restored(self, table: DataTable, wide: bool = False) -> DataTable:
        """The rows as the learner was given them at `fit`. With `wide`, small integers are doubles."""
        types, cast = self._cast(table, wide)
        return self._built(table, types, cast, wide) if cast else self._as_whole(table)

    def apply(self, function: Callable[[DataTable], Array], table: DataTable) -> Array:
        """A function's values for the restored rows.

        A missing value or a fraction turns a column of integers into doubles, with which a learner
        may compute differently. Such rows go apart, so that they do not affect the other rows.
        """
        types, cast = self._cast(table)
        if not cast:
            return function(self._as_whole(table))
        groups = np.zeros(len(table), int)
        for name in (name for name in cast if types[name].limits):
            groups |= types[name].misfits(cast[name]) << int(types[name].is_narrow)
        if not groups.any() or not np.ptp(groups):
            return function(self._built(table, types, cast))
        parts = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        tables = (
            self._built(table.take(rows), types, {n: cells.take(rows) for n, cells in cast.items()})
            for rows in parts
        )
        return np.concatenate(list(map(function, tables)))[np.argsort(np.concatenate(parts))]

    def _cast(self, table: DataTable, wide: bool = False) -> tuple[dict[str, ColumnType], Columns]:
        """The types of the table's features, and the columns that have to change, cast."""
        data, same = table.native(), _container_of(table) == self.container
        if same and self.container == MATRIX:
            kind = self.types[0]
            if sparse.issparse(data) or not kind.limits or (kind.dtype == data.dtype and not wide):
                return {}, {}
        matched = [] if same and self.guessed else self._matched(table)
        types = {name: kind for name, kind, _ in matched}
        stay = {n for n, kind, dtype in matched if same and dtype == kind.dtype}
        stay = {name for name in stay if _is_kept(types[name], table, name)}
        if wide or any(kind.is_narrow and name not in stay for name, kind in types.items()):
            stay = {name for name in stay if not types[name].is_narrow}
        return types, {n: t.cast(n, table.cells(n)) for n, t in types.items() if n not in stay}

    def _as_whole(self, table: DataTable) -> DataTable:
        """Rows of which no column has to be cast on its own. A matrix may need another precision."""
        if self.container == MATRIX == _container_of(table):
            data, kind = table.native(), self.types[0]
            if not kind.limits and kind.dtype != data.dtype:
                with np.errstate(over="ignore"):
                    return DataTable(data.astype(kind.dtype), table.argument)
        return table

    def _matched(self, table: DataTable) -> list[tuple[str, ColumnType, str]]:
        """The table's features: by name if both sides have names, else by position.

        Each has its heading, its fitted type and its present dtype.
        """
        dtypes = table.dtypes()
        if table.names is not None and self.container not in (MATRIX, OBJECTS):
            present = dict(zip(table.names, dtypes, strict=True))
            return [(n, kind, present[n]) for n, kind in self.by_name.items() if n in present]
        types = self.types * len(dtypes) if self.container == MATRIX else self.types
        if not dtypes or len(types) != len(dtypes):
            return []
        return list(zip(table.headings(), types, dtypes, strict=True))

    def _built(
        self, table: DataTable, types: dict[str, ColumnType], cast: Columns, wide: bool = False
    ) -> DataTable:
        """The fitted container, with the `cast` columns and the table's own others.

        If one column of small integers has to hold doubles, all of them do.
        """
        whole = {name: types[name] for name in cast if types[name].limits}
        misfit = {name for name, kind in whole.items() if kind.misfits(cast[name]).any()}
        wide |= any(whole[name].is_narrow for name in misfit)
        for name, kind in whole.items():
            doubles = name in misfit or (wide and kind.is_narrow)
            cast[name] = cast[name].cast(pa.float64() if doubles else kind.arrow, safe=False)
        own = DataTable(table.native(), table.argument) if len(cast) < len(types) else table
        label_of = dict(zip(self.by_name, self.labels, strict=True))
        named = table.names is not None and self.container not in (MATRIX, OBJECTS)
        labels = [label_of[name] for name in types] if named else self.labels or list(types)
        container = self._available(cast, types)
        writers = {
            "pandas": ColumnType.for_pandas,
            "polars": ColumnType.for_polars,
            "pyarrow": ColumnType.for_arrow,
        }
        write: Callable[[ColumnType, pa.Array], Any] = writers.get(container, ColumnType.for_numpy)
        columns = [write(t, cast[n]) if n in cast else own.cells(n) for n, t in types.items()]
        data = _joined(container, dict(zip(labels, columns, strict=True)))
        if container == "pandas" and is_pandas_dataframe(given := table.native()):
            data.index = given.index
        return DataTable(
            data[labels[0]] if self.container.endswith(SERIES) else data, table.argument
        )

    def _available(self, cast: Columns, types: Mapping[str, ColumnType]) -> str:
        """The fitted container or, if its library is not installed, Arrow where that is equivalent."""
        library = self.container.removesuffix(SERIES)
        if library not in ("pandas", "polars") or find_spec(library):
            return library
        for name, array in cast.items():
            kind = types[name]
            nan = kind.is_text and array.null_count and kind.gaps[0] is not None
            if library == "pandas" and (kind.categorical or nan):
                raise ModuleNotFoundError(
                    "The learner was fitted on pandas, whose form of categories and missing values "
                    f"it needs in column {name!r}. Install pandas."
                )
        return "pyarrow"


def _is_kept(kind: ColumnType, table: DataTable, name: str) -> bool:
    """Whether a column is in its fitted form. For most, the dtype tells without the cells."""
    settled = not (kind.is_text or kind.categorical or kind.dtype == "object")
    return settled or kind.is_kept_by(table.cells(name))


def _container_of(table: DataTable) -> str | None:
    data = table.native()
    if sparse.issparse(data) or isinstance(data, np.ndarray):
        kinds = {**dict.fromkeys("biuf", MATRIX), "O": OBJECTS}
        return kinds.get(data.dtype.kind) if data.ndim == 2 else None
    if table.names is None:
        return None
    if isinstance(data, Mapping):
        return DICT
    if is_pandas_dataframe(data):
        return "pandas"
    frame = nw.from_native(data, allow_series=True)
    if (library := frame.implementation.value) not in ("pandas", "polars", "pyarrow"):
        return None
    return library + SERIES * isinstance(frame, nw.Series)


def _joined(container: str, columns: dict[Any, Any]) -> Any:
    if container in (MATRIX, OBJECTS):
        return np.column_stack(list(columns.values()))
    if container == "pyarrow":
        return pa.table({str(label): cells for label, cells in columns.items()})
    if container == "pandas":
        columns = {label: cells.reset_index(drop=True) for label, cells in columns.items()}
    return columns if container == DICT else import_module(container).DataFrame(columns)
