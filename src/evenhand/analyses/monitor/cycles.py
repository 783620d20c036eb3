"""Months, quarters and weeks without a year, which only the order of a log's rows can place."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.columns import to_text
from evenhand.data.dates import MONTHS
from evenhand.utils.checks import Array
from evenhand.utils.warnings import warn

LONG = 5
"""So many rows in a row with one label show that the log has reached that period. Fewer may be strays."""
MAX_STRETCHES = 10_000
"""The most stretches that are kept, so that memory does not grow with the log."""
CYCLES = {4: "quarters", 12: "months", 52: "weeks", 53: "weeks"}


class RowOrder:
    """How the labels follow each other in a log, which may come in batches."""

    def __init__(self) -> None:
        self._stretches: list[tuple[Any, int]] = []
        self.rows = 0
        self._changes: dict[int, tuple[int, Any]] = {}

    def add(self, labels: pa.Array, groups: Sequence[pa.Array]) -> None:
        """The next rows' labels, and their values in each column that makes groups."""
        ends, values = _stretches(labels)
        lengths = np.diff(ends, prepend=0)
        kept = np.flatnonzero((lengths >= LONG) | (len(ends) == len(pc.unique(values))))
        kept = kept[: MAX_STRETCHES - len(self._stretches)]
        self._stretches += zip(values.take(kept).to_pylist(), lengths[kept].tolist(), strict=True)
        self.rows += len(labels)
        for at, column in enumerate(groups if len(labels) else ()):
            values = _stretches(column)[1]
            count, last = self._changes.get(at, (0, values[0]))
            self._changes[at] = count + len(values) - (values[0] == last), values[-1]

    def places(
        self, labels: Sequence[Any], texts: Sequence[str], argument: str, declared: bool
    ) -> Array | None:
        """For labels that go round a year, numbers that rise with time. A second round is refused.

        If the labels' order is `declared`, the call only checks for a second round.
        """
        if (found := _numbers(texts)) is None:
            return None
        numbers, cycle, named = found
        number_of = dict(zip(map(to_text, labels), numbers.tolist(), strict=True))
        passed = np.array([number_of[to_text(label)] for label, _ in self._stretches], int)
        steps = (np.diff(passed) + cycle // 2) % cycle - cycle // 2
        ahead = steps * np.sign(steps.sum())
        ordered = 2 * sum(rows for _, rows in self._stretches) > self.rows
        if ordered and ((ahead >= -1) & (ahead <= max(cycle // 4, 1))).all():
            path = passed[0] + np.r_[0, np.cumsum(steps)]
            if np.ptp(path) < cycle:
                wraps = path.min() < 1 or path.max() > cycle
                return (numbers - path.min()) % cycle if wraps or named else None
            rounds = np.ptp(path) // cycle
            if all(count != rounds for count, _ in self._changes.values()):
                raise ValueError(
                    f"{argument} holds {CYCLES[cycle]} without a year, and its rows pass through "
                    f"{self._stretches[0][0]!r} more than once, so different years would be merged. Add "
                    "the year, as in 2025-01. If the rows are all of one year, sort them by period."
                )
        if declared or not named:
            return None
        distinct = np.unique(numbers)
        if len(distinct) == cycle:
            warn(
                f"{argument} holds {CYCLES[cycle]} without a year and in no order, so they are taken as "
                "those of one calendar year. If they are not, add the year, as in 2025-01."
            )
        first = distinct[np.diff(distinct, prepend=distinct[-1] - cycle).argmax()]
        return (numbers - first) % cycle


def _stretches(column: pa.Array) -> tuple[Array, pa.Array]:
    """Where each stretch of equal values ends, and its value."""
    plain = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    runs = pc.run_end_encode(plain)
    return runs.run_ends.to_numpy(), runs.values


def _numbers(texts: Sequence[str]) -> tuple[Array, int, bool] | None:
    """Each label's number in the year, the length of that, and whether the labels name their unit."""
    if (months := np.array([MONTHS.get(text.rstrip("."), 0) for text in texts])).all():
        return months, 12, True
    found = [re.fullmatch(r"(\D*?)\W*(\d\d?)(\.0)?", text) for text in texts]
    if not all(found) or len(words := {one[1] for one in found if one}) > 1:
        return None
    numbers = np.array([int(one[2]) for one in found if one])
    if words <= {"q", "qtr", "quarter"} and numbers.max() <= 4:
        return numbers, 4, True
    signed = any(text.startswith("-") for text in texts)
    if signed or not numbers.all() or numbers.max() not in CYCLES:
        return None
    return numbers, int(numbers.max()), False
