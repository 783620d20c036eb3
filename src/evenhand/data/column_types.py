"""The type that a column had at `fit`, and any other form of the same values cast back to it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from narwhals.dependencies import is_polars_series

from evenhand.data.arrow import decoded, is_moment, is_number_type, is_text, matches
from evenhand.data.columns import MICROSECONDS_A_DAY, read_column, text_array, to_arrow, to_text
from evenhand.data.parsing import NUMBER, UnparseableCellError, as_numbers
from evenhand.data.singles import as_written
from evenhand.utils.checks import Array

GAP_WORDS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "None"}
)
"""The texts that programs write for a missing value, and that `pandas.read_csv` reads as one."""
LOST = "lost"
"""As a `notation`: the column's codes have leading zeros that a number does not determine."""
UNKNOWN, PERHAPS_NUMBERS = "", "numbers?"
"""As `values`: cells that are passed on as they come, and text that is parsed if all of it can be."""


@dataclass(frozen=True)
class ColumnType:
    """`values` names the Arrow type of the values, and `dtype` the type in the user's own container.

    A column of text also has `gaps`, the forms that its missing values had: None, NaN or some of
    `GAP_WORDS`. A missing value in any other form becomes the first of these. Its `notation` is the
    format in which it spelled numbers, such as "03.0f" for 007.

    A `categorical` column has `levels`, which archives mostly leave out: they may be persons' names.
    """

    values: str
    dtype: str
    zone: str | None = None
    gaps: tuple[Any, ...] = (np.nan,)
    notation: str | None = None
    categorical: bool = False
    ordered: bool = False
    levels: list[Any] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, cells: Any, dtype: str, known_gaps: Sequence[Any] = ()) -> "ColumnType":
        """The type of a column. `known_gaps` are forms of missing values that the learner names."""
        array = to_arrow(cells)
        found, has_nulls = cls(UNKNOWN, dtype), array.null_count > 0
        if pa.types.is_dictionary(array.type):
            levels = getattr(getattr(cells, "dtype", None), "categories", None)
            levels = None if dtype == "Categorical" or levels is None else list(levels)
            found = replace(found, categorical=True, ordered=array.type.ordered, levels=levels)
            array = array.dictionary
        kind = array.type
        if not is_text(kind):
            return replace(found, values=_alias(kind), zone=getattr(kind, "tz", None))
        in_arrow = isinstance(cells, pa.Array | pa.ChunkedArray) or is_polars_series(cells)
        null: Any = None if in_arrow else np.nan  # as NumPy gets it
        nulls = [null] * has_nulls
        if dtype == "object":
            others = [cell for cell in np.asarray(cells) if not isinstance(cell, str)]
            if len(others) > array.null_count:
                return found  # cells of mixed types
            nulls = [np.nan] * any(cell is not None for cell in others)
            nulls += [None] * any(cell is None for cell in others)
        texts = pc.unique(array).drop_null()
        words = sorted(texts.filter(pc.is_in(texts, pa.array(GAP_WORDS))).to_pylist())
        usual = [gap for gap in (None, "") if gap in known_gaps][:1] or [null]
        first = nulls or [""] * ("" in words) or usual
        gaps = tuple(dict.fromkeys([*first, *words, *filter(None, known_gaps)]))
        return replace(found, values="string", gaps=gaps, notation=_notation(texts))

    @cached_property
    def arrow(self) -> pa.DataType | None:
        if self.values in (UNKNOWN, PERHAPS_NUMBERS):
            return None
        kind = pa.type_for_alias(self.values)
        return pa.timestamp(kind.unit, self.zone) if self.zone else kind

    @property
    def is_text(self) -> bool:
        return self.values == "string"

    @property
    def holds_numbers(self) -> bool:
        return self.arrow is not None and (is_number_type(self.arrow) or self.values == "bool")

    @property
    def is_date(self) -> bool:
        return self.arrow is not None and is_moment(self.arrow)

    @property
    def is_single(self) -> bool:
        return self.values in ("float", "halffloat")

    @cached_property
    def limits(self) -> tuple[int, int] | None:
        """The least and the greatest value, if the column is of whole numbers or of booleans."""
        if self.arrow is None or self.categorical or not re.match("u?int|bool", self.values):
            return None
        info = None if self.values == "bool" else np.iinfo(self.values)
        return (info.min, info.max) if info else (0, 1)

    @property
    def is_narrow(self) -> bool:
        """Whether the type is a small integer, with which NumPy computes in float32 or float16."""
        return self.limits is not None and self.limits[1] < 2**16 and not self.takes_gaps

    @property
    def takes_gaps(self) -> bool:
        """Whether the type can hold a missing value, as NumPy's integers and booleans cannot."""
        return self.dtype != self.values

    def cast(self, name: str, cells: Any) -> pa.Array:
        """The cells in the type of the `values`. Numbers that do not fit the type stay doubles."""
        array, kind = decoded(to_arrow(cells, as_names=self.is_text)), self.arrow
        if self.values == PERHAPS_NUMBERS and is_text(array.type):
            with suppress(UnparseableCellError):
                return _numbers(name, array, pa.int64())
        if kind is None:
            return array
        if self.is_text:
            return self._text(name, array)
        if array.type == kind or array.null_count == len(array):
            return array if array.type == kind else pa.nulls(len(array), kind)
        if is_moment(kind) or pa.types.is_duration(kind):
            return self._moments(name, array, kind)
        return _numbers(name, array, kind)

    def misfits(self, array: pa.Array) -> Array:
        """Which cells of a cast column the type of whole numbers cannot hold."""
        assert self.limits is not None
        gaps = np.asarray(array.is_null())
        if array.type == self.arrow:
            return gaps & (not self.takes_gaps)
        values = array.to_numpy(zero_copy_only=False)
        fits = (values == np.floor(values)) & (values >= self.limits[0])
        return ~np.where(gaps, self.takes_gaps, fits & (values <= self.limits[1]))

    def _text(self, name: str, array: pa.Array) -> pa.Array:
        if not is_text(array.type):
            array = self._spelled(name, array)
        words = GAP_WORDS - set(self.gaps)
        array = pc.if_else(pc.is_in(array, pa.array(words, pa.string())), None, array)
        return array.fill_null("") if self.gaps[0] == "" else array

    def _spelled(self, name: str, array: pa.Array) -> pa.Array:
        if self.notation is None or not is_number_type(array.type):
            array = as_written(array) if array.type == pa.float32() else array
            return text_array(array.to_pylist())
        if self.notation == LOST and array.null_count < len(array):
            raise ValueError(
                f"Column {name!r} held text at fit, with codes that start with 0, and now holds "
                "numbers, which have lost those zeros. Read the column as text."
            )
        return text_array(array.to_pylist(), lambda number: f"{float(number):{self.notation}}")

    def _moments(self, name: str, array: pa.Array, kind: pa.DataType) -> pa.Array:
        """A time without a zone is in the column's zone. Numbers are days since 1970."""
        ticks = np.round(as_numbers(name, read_column(array)) * MICROSECONDS_A_DAY)
        unit = pa.timestamp("us") if is_moment(kind) else pa.duration("us")
        moments = pa.array(ticks, from_pandas=True).cast(pa.int64(), safe=False).cast(unit)
        if self.zone and not is_number_type(array.type) and not getattr(array.type, "tz", None):
            changes = {"ambiguous": "earliest", "nonexistent": "latest"}
            local = pc.assume_timezone(moments, self.zone, **changes).cast(unit)
            text = array.cast(pa.string()).fill_null("")
            moments = pc.if_else(matches(text, r":\d\d(\.\d+)? ?([zZ]|[+-]\d\d)"), moments, local)
        return moments.cast(kind, safe=False)

    def is_kept_by(self, cells: Any) -> bool:
        """Whether a column that has this `dtype` is in the fitted form already."""
        if self.categorical and self.dtype == "category":
            return self.levels is not None and list(cells.dtype.categories) == self.levels
        if self.categorical and self.dtype.startswith("dictionary") and cells.null_count:
            return False
        if not self.is_text:
            return self.dtype != "object" or self.arrow is None
        if self.dtype != "object":
            null = None if self.gaps[0] == "" else self.gaps[0]
            cells = [null if c is None else c for c in pc.unique(to_arrow(cells)).to_pylist()]
        return all(map(self._is_fitted_form, set(cells)))

    def _is_fitted_form(self, cell: Any) -> bool:
        if isinstance(cell, str) and cell not in GAP_WORDS:
            return True
        if isinstance(cell, float) and np.isnan(cell):
            return any(isinstance(gap, float) for gap in self.gaps)
        return (cell is None or isinstance(cell, str)) and cell in self.gaps

    def for_numpy(self, array: pa.Array) -> Array:
        if self.dtype != "object" and not is_text(array.type):
            return array.to_numpy(zero_copy_only=False, writable=True)
        cells = np.empty(len(array), object)
        cells[:] = array.to_pylist()
        cells[np.asarray(array.is_null())] = self.gaps[0]
        return cells

    def for_pandas(self, array: pa.Array) -> Any:
        pd: Any = import_module("pandas")
        if self.categorical:
            levels, codes = self._coded(array)
            index = pd.Index(levels)
            if array.type == self.arrow and is_number_type(array.type):
                index = index.astype(array.type.to_pandas_dtype())  # XGBoost tells widths apart
            return pd.Series(pd.Categorical.from_codes(codes, index, ordered=self.ordered))
        if self.dtype == "object":
            return pd.Series(self.for_numpy(array), dtype=object)
        if self.is_text:
            return array.to_pandas().astype(self.dtype).mask(np.asarray(array.is_null()))
        held = array.type == self.arrow and (self.takes_gaps or not array.null_count)
        if held and self.dtype.endswith("[pyarrow]"):
            return pd.Series(pd.arrays.ArrowExtensionArray(array))
        nullable = held and re.match("U?Int|Float|boolean", self.dtype)
        mapper = (lambda _: pd.api.types.pandas_dtype(self.dtype)) if nullable else None
        return array.to_pandas(types_mapper=mapper)

    def for_arrow(self, array: pa.Array) -> pa.Array:
        """A cast column with its categorical type, if it had one.

        A missing value gets a level of its own, since Arrow would hand NumPy another level for it.
        """
        if not self.categorical:
            return array
        levels, codes = self._coded(array)
        levels += [None] * bool(array.null_count)
        values = text_array(levels) if self.is_text else pa.array(levels, array.type)
        codes = pa.array(codes % max(len(levels), 1), pa.int32())
        return pa.DictionaryArray.from_arrays(codes, values, ordered=self.ordered)

    def for_polars(self, array: pa.Array) -> Any:
        pl: Any = import_module("polars")
        if not self.categorical:
            return pl.Series(array)
        kind = pl.Enum(self._coded(array)[0]) if self.dtype == "Enum" else pl.Categorical
        return pl.Series(array).cast(kind)

    def _coded(self, array: pa.Array) -> tuple[list[Any], Array]:
        """The fitted levels followed by any new ones, and each row's position among them."""
        coded = array.dictionary_encode()
        found = coded.dictionary.to_pylist()
        levels = {_key(level): level for level in self.levels or ()}
        levels |= {_key(level): level for level in sorted(found) if _key(level) not in levels}
        position = {key: at for at, key in enumerate(levels)}
        positions = np.array([*(position[_key(level)] for level in found), -1])
        return list(levels.values()), positions[coded.indices.fill_null(-1).to_numpy()]


def _key(level: Any) -> Any:
    """Arrow has pandas' intervals and periods as their text."""
    return level if isinstance(level, int | float) or hasattr(level, "tzinfo") else str(level)


def _alias(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return "double"
    if pa.types.is_timestamp(kind):
        return f"timestamp[{kind.unit}]"
    tests = (is_number_type, is_moment, pa.types.is_boolean, pa.types.is_duration)
    return str(kind) if any(test(kind) for test in tests) and kind != pa.null() else UNKNOWN


def _numbers(name: str, array: pa.Array, kind: pa.DataType) -> pa.Array:
    if (is_text(array.type) or pa.types.is_integer(array.type)) and kind != pa.bool_():
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return array.cast(kind)  # integers stay exact, however long
    if array.type == pa.float32():
        array = as_written(array)
    values = as_numbers(name, read_column(array))
    with np.errstate(over="ignore", invalid="ignore"):
        cast, gaps = values.astype(kind.to_pandas_dtype()), np.isnan(values)
    holds = pa.types.is_floating(kind) or ((cast == values) | gaps).all()
    return pa.array(cast if holds else values, mask=gaps)


def _notation(texts: pa.Array) -> str | None:
    """The format that gives back each numeric text from its number; None if `to_text` does."""
    numeric = texts.filter(matches(texts, NUMBER)).to_pylist()
    if _spell(numeric, None):
        return None
    decimals = len(numeric[0].partition(".")[2])
    formats = ("", f"0{min(map(len, numeric))}.{decimals}f")
    fallback = LOST if any(re.match(r"0\d", text) for text in numeric) else None
    return next((notation for notation in formats if _spell(numeric, notation)), fallback)


def _spell(texts: Iterable[str], notation: str | None) -> bool:
    write = to_text if notation is None else lambda number: format(number, notation)
    return all(write(float(text)) == text for text in texts)
