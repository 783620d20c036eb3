"""The file's inputs, and the tables that pass from one part of a model to the next.

The first part of the model that reads a raw column settles the type of its input. Each part notes the
values that matter to it, from which probe rows are made.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from evenhand.artifacts.onnx.functions import halves, is_finite, singles
from evenhand.artifacts.onnx.graph import TEXT, Graph, Value, hstack, where
from evenhand.artifacts.onnx.spellings import as_numbers, is_one_of, loosely_mapped
from evenhand.data.column_types import GAP_WORDS, ColumnType
from evenhand.data.columns import to_text
from evenhand.utils.checks import Array

OUTPUTS = ("decision", "score")


def input_name(column: str) -> str:
    """An input cannot have an output's name, or none."""
    return f"{column} (feature)" if column in (*OUTPUTS, "") else column


@dataclass(eq=False)
class Source:
    """A raw column. `missing` has the words and numbers that stand for no value."""

    graph: Graph
    name: str
    missing: Sequence[str]
    fitted: ColumnType | None = None
    """Its type at fit, if the model knows it."""
    restored: bool = False
    """Whether the learner gets it in that type, rather than through our own encoder."""
    given: Value | None = None
    """The input, once its type is settled."""
    cleaned: Value | None = None
    unread: bool = False
    points: list[Array] = field(default_factory=list)
    """Numbers at which a score jumps."""
    usual: tuple[float, float] | None = None
    """The centre and the spread of its numbers."""
    least: float = -np.inf
    """The least number that the model is known to take."""
    levels: set[Any] = field(default_factory=set)
    """The values that are looked up."""
    allowed: set[Any] | None = None
    """The only values that the model takes, if it refuses any."""
    objects: dict[str, Any] = field(default_factory=dict)
    """What the model must be given for a text, where that is not the text itself."""
    categorical: bool = False
    """Whether the model needs a categorical type."""

    def read(self, text: bool) -> Value:
        """The cells, as `text` or as numbers unless they have been read as the other."""
        if self.cleaned is None:
            text |= self.gaps is not None
            cells = Value(self.graph, input_name(self.name), TEXT if text else np.dtype(float))
            self.given, self.cleaned = cells, self._as_fitted(self._without_missing(cells))
        return self.cleaned

    @property
    def gaps(self) -> tuple[Any, ...] | None:
        """For text that goes to a learner, its forms of a missing value. "" stands for the first."""
        return self.fitted.gaps if self.fitted and self.fitted.is_text and self.restored else None

    def _as_fitted(self, cells: Value) -> Value:
        """See `ColumnType.cast`."""
        if self.gaps is not None:
            words = dict.fromkeys(sorted(GAP_WORDS - set(self.gaps)), 0)
            return where(cells.mapped(words).equals(0), "", cells) if words else cells
        if self.fitted is None or not self.fitted.is_single or cells.dtype == TEXT:
            return cells
        return singles(cells) if self.fitted.values == "float" else halves(cells)

    def _without_missing(self, cells: Value) -> Value:
        text, numbers = cells.dtype == TEXT, _by_number(dict.fromkeys(self.missing, 0))
        if text and self.missing:
            cells = where(is_one_of(cells, self.missing), "", cells)
        if numbers:
            gone = (as_numbers(cells) if text else cells).mapped(numbers).equals(0)
            cells = where(gone, "" if text else np.nan, cells)
        return cells


@dataclass(frozen=True)
class Column:
    """A column of `values`, or without those the `source` itself.

    Where it has a source, a number x in it stands for `scale` x + `shift` there.
    """

    source: Source | None
    values: Value | None = None
    position: int = 0
    width: int = 1
    scale: float = 1.0
    shift: float = 0.0

    def cells(self, text: bool) -> Value:
        """A raw column that nothing has read yet becomes `text` or numbers."""
        if self.values is None:
            assert self.source is not None
            return self.source.read(text)
        return self.values.take([self.position]) if self.width > 1 else self.values

    def numbers(self) -> Value:
        cells = self.cells(text=False)
        return as_numbers(cells) if cells.dtype == TEXT else cells

    def is_gap(self, form: Any) -> bool:
        """Whether a missing input can reach the learner in this `form`: None, NaN or ""."""
        gaps = self.source and self.source.gaps
        return not gaps or type(gaps[0]) is type(form) or (gaps[0] != gaps[0] and form != form)

    def is_missing(self) -> Value:
        cells = self.cells(text=False)
        return cells.equals("") if cells.dtype == TEXT else cells.isnan()

    def codes(self, codes: Mapping[str, int], text: bool, loose: bool = False) -> Value:
        """Each cell's code by its text, which is "" for a missing value; -1 if it has none."""
        cells = self.cells(text)
        self._note_levels(keys := self._keyed(codes))
        if cells.dtype == TEXT:
            return loosely_mapped(cells, keys) if loose else cells.mapped(keys)
        return where(cells.isnan(), codes.get("", -1), cells.mapped(keys))

    def only(self, levels: Iterable[str], found: Value, reason: str) -> None:
        """Refuse the rows whose code was not `found` among these levels."""
        name = f"Column {self.source.name!r}" if self.source else "A column"
        found.graph.refuse(found < 0, f"{name} holds {reason}")
        if source := self._unscaled_source:
            known = set(self._keyed(dict.fromkeys(levels, 0)))
            source.allowed = known if source.allowed is None else source.allowed & known

    def note_points(self, points: Any) -> None:
        if self.source:
            self.source.points.append(self.scale * np.asarray(points, float) + self.shift)

    def note_usual(self, centre: float, spread: float) -> None:
        if self.source and self.source.usual is None:
            self.source.usual = self.scale * centre + self.shift, self.scale * spread

    def note_objects(self, values: Iterable[Any], categorical: bool = False) -> None:
        if self.source and self.values is None:
            self.source.objects |= {level_of(value): value for value in values}
            self.source.categorical |= categorical

    @property
    def _unscaled_source(self) -> Source | None:
        return self.source if (self.scale, self.shift) == (1, 0) else None

    def _keyed(self, codes: Mapping[str, int]) -> dict[Any, int]:
        cells = self.values or self.cells(text=False)
        return dict(codes) if cells.dtype == TEXT else _by_number(codes)

    def _note_levels(self, levels: Iterable[Any]) -> None:
        if source := self._unscaled_source:
            source.levels.update(levels)


def level_of(value: Any) -> str:
    """The text of a category, and "" for a missing one."""
    if value is None or (isinstance(value, float | np.floating) and np.isnan(value)):
        return ""
    return to_text(value.item() if isinstance(value, np.generic) else value)


def _by_number(codes: Mapping[str, int]) -> dict[float, int]:
    """The entries whose texts are numbers."""
    found = {}
    for text, code in codes.items():
        with suppress(ValueError):
            found[float({"True": "1", "False": "0"}.get(text, text))] = code
    return {number: code for number, code in found.items() if not np.isnan(number)}


@dataclass(frozen=True)
class Frame:
    """Columns, with their `names` if they have any. In the model they may be a `sparse` matrix.

    `examples` are some rows as the model has them at this point: see `Precision`.
    """

    graph: Graph
    columns: Sequence[Column]
    names: Sequence[str] | None = None
    sparse: bool = False
    examples: Sequence[Any] = ()

    @classmethod
    def of(cls, values: Value, width: int) -> "Frame":
        """The columns of a matrix, which stand for no raw columns."""
        return cls(values.graph, [Column(None, values, at, width) for at in range(width)])

    def __len__(self) -> int:
        return len(self.columns)

    def __add__(self, other: "Frame") -> "Frame":
        return Frame(self.graph, [*self.columns, *other.columns], None, self.sparse or other.sparse)

    def take(self, positions: Iterable[int]) -> "Frame":
        positions = list(positions)
        names = self.names and [self.names[at] for at in positions]
        return Frame(self.graph, [self.columns[at] for at in positions], names, self.sparse)

    def holding(self, values: Value, scale: Any = 1.0, shift: Any = 0.0) -> "Frame":
        """These columns with other values, in which x stands for `scale` x + `shift` in these."""
        maps = zip(self.columns, *np.broadcast_arrays(scale, shift, range(len(self))), strict=True)
        columns = [
            Column(c.source, values, int(at), len(self), c.scale * times, c.shift + c.scale * plus)
            for c, times, plus, at in maps
        ]
        return replace(self, columns=columns)

    def numbers(self) -> Value:
        """All columns as one matrix of doubles."""
        pieces = []
        for values, run in groupby(self.columns, lambda column: column.values):
            columns = list(run)
            if values is None or values.dtype == TEXT:
                pieces += [column.numbers() for column in columns]
                continue
            positions = [column.position for column in columns]
            whole = positions == list(range(columns[0].width))
            pieces.append(values if whole else values.take(positions))
        return hstack(pieces)

    def checked(self, reader: Any, allow_nan: bool = False) -> Value:
        """The matrix, where rows are refused as scikit-learn's checks refuse them for this reader."""
        values, name = self.numbers(), type(reader).__name__
        if allow_nan:
            self.graph.refuse(abs(values) >= np.inf, f"{name} takes no infinite value")
        else:
            self.graph.refuse(~is_finite(values), f"{name} takes no missing or infinite value")
        return values

    def note_usual(self, centres: Any, spreads: Any) -> None:
        pairs = np.broadcast_arrays(centres, spreads, range(len(self)))[:2]
        for column, centre, spread in zip(self.columns, *pairs, strict=True):
            column.note_usual(centre, spread)
