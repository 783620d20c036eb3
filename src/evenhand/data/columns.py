"""One column of any container, as numbers or as coded text."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import is_moment, is_number_type, is_text, plain
from evenhand.utils.checks import Array

MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>", "-", "--", "\\n"}
)
"""Spellings of a missing value, after `normalize_text`."""

MICROSECONDS_A_DAY = 86_400e6

_LONG_DECIMAL = re.compile(r"-?\d{1,7}\.\d{10,}")
_END = r"(-?\d[\d.e+-]*|-?inf)"
_INTERVAL = re.compile(rf"\{{'left': {_END}, 'right': {_END}\}}|\[{_END}, {_END}\)")


def to_text(value: Any) -> str:
    """The text of a value, the same for 1, 1.0 and "1"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def text_array(cells: Iterable[Any], write: Callable[[Any], str] = to_text) -> pa.Array:
    """Python values as an Arrow array of text, with null for None."""
    return pa.array([None if cell is None else write(cell) for cell in cells], pa.string())


@lru_cache(4096)
def normalize_text(text: str) -> str:
    """What is left of a text when letter case, extra spaces and Unicode form do not count.

    An interval is known by its ends, since archives of format 1 did not keep which one is closed.
    A number in single precision is known by its shortest decimal.
    """
    text = " ".join(normalize("NFKC", text).split()).casefold()
    if _LONG_DECIMAL.fullmatch(text) and float(single := np.float32(text)) == float(text):
        return str(single)
    if text.startswith(("{", "[")) and (ends := _INTERVAL.fullmatch(text)):
        return "({}, {}]".format(*filter(None, ends.groups()))
    return text


@dataclass(frozen=True)
class Numbers:
    """Floats, NaN where missing. Dates are days since 1970."""

    values: Array

    def take(self, rows: Array) -> "Numbers":
        return Numbers(self.values[rows])

    def as_text(self) -> "Text":
        coded = pc.dictionary_encode(pa.array(self.values + 0.0, from_pandas=True))
        return _text(coded, declared=True)


@dataclass(frozen=True)
class Text:
    """A position in `levels` per row, -1 where missing.

    `declared` marks a categorical type, whose values are categories even if they look like numbers.
    """

    codes: Array
    levels: list[str]
    declared: bool = False

    def take(self, rows: Array) -> "Text":
        return replace(self, codes=self.codes[rows])

    def as_text(self) -> "Text":
        return self

    @property
    def blank(self) -> Array:
        """For each row, whether it is missing or holds only spaces."""
        return self.map([not level.strip() for level in self.levels], True)

    def counts(self, row_counts: Array | None = None) -> Array:
        """The number of rows at each level. `row_counts` says how many rows each row stands for."""
        return np.bincount(self.codes + 1, row_counts, len(self.levels) + 1)[1:]

    def map(self, per_level: Any, missing: float) -> Array:
        """Per row, the entry of `per_level` for its level."""
        return np.append(np.asarray(per_level, dtype=type(missing)), missing)[self.codes]

    def merged(self, row_counts: Array | None = None) -> tuple["Text", list[list[str]]]:
        """Join levels that differ in case or spaces under the commonest spelling; drop unused ones.

        Also returns the sets of spellings that were joined.
        """
        counts = self.counts(row_counts)
        spellings: dict[str, list[str]] = {}
        for level in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            spellings.setdefault(normalize_text(self.levels[level]), []).append(self.levels[level])
        keys = sorted(spellings.keys() - MISSING_WORDS, key=_natural_order)
        position = {key: index for index, key in enumerate(keys)}
        codes = self.map([position.get(normalize_text(level), -1) for level in self.levels], -1)
        text = Text(codes, [spellings[key][0].strip() for key in keys], self.declared)
        return text, [spellings[key] for key in keys if len(set(spellings[key])) > 1]


Column = Numbers | Text


def _natural_order(key: str) -> tuple[int, float, str]:
    """Whole numbers by size, then intervals by their lower end, then text."""
    if key.isdecimal():
        return 0, len(key), key
    lower = re.match(r"\((-?\d+\.?\d*|-inf), ", key) if key.startswith("(") else None
    return (1, float(lower[1]), key) if lower else (2, 0, key)


def read_column(values: Any) -> Column:
    """Read a list, a NumPy array, or a pandas, Polars or Arrow column."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return Numbers(values.astype(np.float64, copy=False))
    array = to_arrow(values)
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _text(array, declared=True)
    if is_moment(kind) or pa.types.is_duration(kind):
        unit = pa.timestamp("us") if is_moment(kind) else pa.duration("us")
        ticks = pc.cast(array, unit, safe=False).cast(pa.int64())
        return Numbers(ticks.to_numpy(zero_copy_only=False) / MICROSECONDS_A_DAY)
    if pa.types.is_decimal(kind):  # Arrow's own cast misses the nearest double
        array = array.cast(pa.string())
    if is_number_type(kind):
        return Numbers(pc.cast(array, pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    if pa.types.is_nested(kind):
        raise TypeError(f"A cell must be a string or a number, but a column holds {kind}.")
    return _text(pc.dictionary_encode(array), declared=False)


def as_names(values: Any, numbers: Numbers) -> Column:
    """The column as text if floats would merge its long ids or turn its dates into days.

    Otherwise `numbers`, which `read_column` made of the same `values`.
    """
    long = np.fmax.reduce(np.abs(numbers.values), initial=0) >= 2**53
    if not long and isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
        return numbers
    array = to_arrow(values, as_names=True)
    if is_moment(array.type):
        array = pc.strftime(pc.cast(array, pa.timestamp("s"), safe=False), "%Y-%m-%dT%H:%M:%S")
    as_text = long or is_text(array.type)
    return _text(pc.dictionary_encode(array), declared=False) if as_text else numbers


def to_arrow(values: Any, as_names: bool = False) -> pa.Array:
    """Any column as one Arrow array. Cells of mixed types become text."""
    try:
        if nw.dependencies.is_polars_series(values):
            values = values.to_arrow()
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
        values = text_array(values)
    whole = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return plain(whole, as_names=as_names)


def _text(coded: pa.DictionaryArray, declared: bool) -> Text:
    levels = ["" if level is None else to_text(level) for level in coded.dictionary.to_pylist()]
    codes = coded.indices.cast(pa.int32()).fill_null(-1).to_numpy()
    return Text(codes, levels, declared)


def arrow_of(column: Column) -> pa.Array:
    """What `read_column` reads back as this column."""
    if isinstance(column, Numbers):
        return pa.array(column.values)
    codes = pa.array(column.codes, pa.int32(), mask=column.codes < 0)
    coded = pa.DictionaryArray.from_arrays(codes, pa.array(column.levels, pa.string()))
    return coded if column.declared else coded.dictionary_decode()


def stack(columns: list[Column]) -> Column:
    """The columns end to end."""
    if len(columns) == 1:
        return columns[0]
    numbers = [column.values for column in columns if isinstance(column, Numbers)]
    if len(numbers) == len(columns):
        return Numbers(np.concatenate(numbers))
    texts = [column.as_text() for column in columns]
    levels = list(dict.fromkeys(level for text in texts for level in text.levels))
    position = {level: index for index, level in enumerate(levels)}
    codes = [text.map([position[level] for level in text.levels], -1) for text in texts]
    return Text(np.concatenate(codes), levels, all(text.declared for text in texts))
