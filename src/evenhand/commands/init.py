"""A first rule file for a data file, with its guesses marked as such."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evenhand.commands.labels import CLEAR_POSITIVE, label_key
from evenhand.commands.roles import is_id
from evenhand.files.reading import DataFile, Dialect, RowCount
from evenhand.files.source import header_key
from evenhand.inputs.columns import Column, Numbers
from evenhand.inputs.parsing import (
    UnparseableCellError,
    interpret,
    numbers_or_gaps,
    unparseable_cells,
)
from evenhand.utils.atomic import replacing

LABEL = re.compile(r"\b(label|target|outcome|class|y|relevance)\b")
QUERY = re.compile(r"^(qid|query( id)?)$")
SENSITIVE = re.compile(
    r"\b(sex|gender|race|ethnic\w*|age|religio\w*|nationality|citizenship|disab\w*|marital)\b"
)
FAVOURABLE = {"yes", "y", "good", "approved", "accepted", "passed", "hired", "repaid"}
MAX_GROUPS, SMALL_GROUP = 12, 400


def write_starter(path: Path, dialect: Dialect, output: Path, label: str | None) -> RowCount:
    """Guess from the first batch of rows."""
    if output.exists():
        raise ValueError(f"{output} exists already. Remove it, or name another file with -o.")
    file = DataFile(path, dialect, list(filter(None, [label])))
    chunks = file.chunks()
    chunk = next(chunks)
    names = [n for n in dict.fromkeys(file.names) if n and (n not in file.index or n == label)]
    twice = [name for name in names if name != label and file.first_difference(chunk, name)]
    names = [name for name in names if name not in twice]
    batch = file.batch(chunk, names)
    count = (
        file.count if next(chunks, None) is None else RowCount(path, len(chunk.rows), whole=False)
    )
    nested = [field.name for field in batch.table.schema if pa.types.is_nested(field.type)]
    columns = {name: batch.column(name) for name in names if name not in nested or name == label}
    text = _Starter(columns, label).text(path.name, [*nested, *twice], dialect.missing)
    with replacing(output) as draft:
        draft.write_text(text, encoding="utf-8")
    return count


def _typed(name: str, column: Column) -> Column:
    try:
        return interpret(name, column)
    except UnparseableCellError:  # offered under `missing`
        return Numbers(numbers_or_gaps(column.as_text()))


def _strays(name: str, column: Column) -> list[str]:
    try:
        interpret(name, column)
    except UnparseableCellError:
        return unparseable_cells(column.as_text())
    return []


def _toml(value: Any) -> str:
    """Text stays text, in a value or a comment, whatever it holds."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


class _Starter:
    def __init__(self, columns: dict[str, Column], label: str | None) -> None:
        self._columns = {name: _typed(name, column) for name, column in columns.items()}
        self._strays = {name: _strays(name, column) for name, column in columns.items()}
        self._values = {name: column.as_text().merged()[0] for name, column in columns.items()}
        self._query = next((name for name in columns if QUERY.search(header_key(name))), None)
        self._sensitive = [name for name in columns if SENSITIVE.search(header_key(name))]
        self._label = label or self._guess_label()

    def _guess_label(self) -> str:
        most = MAX_GROUPS if self._query else 2
        fitting = [
            name
            for name, values in self._values.items()
            if 2 <= len(values.levels) <= most and name not in (*self._sensitive, self._query)
        ]
        if not fitting:
            raise ValueError("No column holds two classes, as a label must. Name it with --label.")
        return next((name for name in fitting if LABEL.search(header_key(name))), fitting[-1])

    def text(self, source: str, unreadable: list[str], missing: Sequence[str]) -> str:
        others = [name for name in self._columns if name not in (self._label, self._query)]
        named = [name for name in self._sensitive if name in others]
        few = [name for name in others if 2 <= len(self._values[name].levels) <= MAX_GROUPS]
        ranges = [
            name
            for name in others
            if isinstance(self._columns[name], Numbers)
            and len(self._values[name].levels) > MAX_GROUPS
        ]
        usable = [name for name in named if name in (*few, *ranges)]
        groupings = (
            sorted(usable, key=lambda name: len(self._values[name].levels)) or [*few, *ranges][:1]
        )
        if not groupings:
            raise ValueError("No column holds a few groups that a rule could compare. Add one.")
        ids = [name for name in others if is_id(name, self._columns[name])]
        dropped = [
            name for name in dict.fromkeys((*unreadable, *ids, *named)) if name != groupings[0]
        ]
        lines = [
            f"# Rules for {_toml(source)}. Every line is a guess from the file: check each one.",
            "",
            *self._about_label(),
            "",
            "# The learner sees all other columns, but not those that a rule groups by.",
            f"drop = {_toml(dropped)}  # no features either",
            *self._about_missing(missing, [name for name in others if name not in dropped]),
            "# keep = []         # columns that a rule groups by and the learner may see",
            "# categorical = []  # numbers that are codes",
            '# weight = ""       # a column of sample weights',
            "# confidence = 0.95 # set rows aside to certify the model",
            "",
            *["# No name suggests a protected attribute, so this column is only an example."]
            * (not usable),
            *self._rule(groupings[0]),
        ]
        for name in groupings[1:]:
            lines += ["", *(f"# {line}" for line in self._rule(name))]
        return "\n".join([*lines, ""])

    def _about_missing(self, missing: Sequence[str], features: list[str]) -> list[str]:
        """Words among numbers are likely to mean no value. `fit` names cells such as "12 kg"."""
        strays = (cell for name in features for cell in self._strays[name])
        words = list(dict.fromkeys([*missing, *(c for c in strays if not re.search(r"\d", c))]))
        if words:
            return [
                f"missing = {_toml(words[: MAX_GROUPS + len(missing)])}  # cells that mean no value"
            ]
        return ["# missing = []      # cells that mean no value"]

    def _about_label(self) -> list[str]:
        values, lines = (
            self._values[self._label],
            [f"label = {_toml(self._label)}  # the column to predict"],
        )
        if self._query and isinstance(self._columns[self._label], Numbers):
            return [
                *lines,
                f"query = {_toml(self._query)}  # documents are ranked within its values",
            ]
        self._query = None
        if not 2 <= len(values.levels) <= MAX_GROUPS:
            raise ValueError(
                f"Column {self._label!r} holds {len(values.levels):,} values, and a label needs two "
                "or a few."
            )
        if len(values.levels) > 2:
            commonest = values.levels[int(values.counts().argmax())]
            rest = [level for level in values.levels if level != commonest]
            return [
                *lines,
                f"positive = {_toml([commonest])}  # list all that count as selected; "
                f"the others are {_toml(rest)}",
            ]
        keys = [label_key(level) for level in values.levels]
        clear = CLEAR_POSITIVE.get(tuple(sorted(keys)))
        likely = [key == clear or key in FAVOURABLE for key in keys]
        positive = int(np.argmax(likely) if any(likely) else values.counts().argmin())
        chosen, other = (_toml(values.levels[at]) for at in (positive, 1 - positive))
        return [
            *lines,
            f"positive = {chosen}  # what counts as selected; the other class is {other}",
        ]

    def _rule(self, name: str) -> list[str]:
        values = self._values[name]
        column, by = self._columns[name], _toml(name)
        sizes = np.unique(values.codes, return_counts=True)[1]  # rows without a value are a group
        if len(values.levels) > MAX_GROUPS and isinstance(column, Numbers):
            present = np.sort(column.values[np.isfinite(column.values)])
            thirds = present[[len(present) // 3, 2 * len(present) // 3]]
            edges = np.unique(np.maximum(thirds, np.unique(present)[1])).tolist()  # none is empty
            by = f"{{ column = {by}, edges = {edges} }}"
        elif sizes.min() < SMALL_GROUP <= np.sort(sizes)[-2] / 2:
            by = f"{{ intersections = [{by}], min_size = {SMALL_GROUP // 4} }}  # small groups are left out"
        if self._query:
            bound = [
                "gap = 0.1  # highest minus lowest",
                "# per_query = true  # in each query, not on average",
            ]
            return ["[[rule]]", 'metric = "pairwise_error"', f"by = {by}", *bound]
        metric = 'metric = "selection_rate"  # or recall, false_positive_rate, precision, error_rate, ...'
        return [
            "[[rule]]",
            metric,
            f"by = {by}",
            "ratio = 0.8  # lowest over highest; or gap = 0.05, highest minus lowest",
        ]
