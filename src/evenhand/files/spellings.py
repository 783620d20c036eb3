"""Numbers and dates as spreadsheets spell them, rewritten as 1234.5 and 2024-01-31."""

import re
from collections.abc import Collection, Mapping
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.inputs.cells import MOSTLY, NUMBER_GAPS, matches
from evenhand.inputs.checks import Array

_SPACE = "[ \u00a0\u202f'’]"
_SPACED = rf"\d{{1,3}}({_SPACE}\d{{3}})+"
_NUMBER = {
    ".": rf"^[+-]?(\d*|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}}|{_SPACED})(\.\d*)?(e[+-]?\d+)?%?$",
    ",": rf"^[+-]?(\d*|[1-9]\d{{0,2}}(\.\d{{3}})+|{_SPACED})(,\d+)?(e[+-]?\d+)?%?$",
}
_ORNAMENTS = (
    (f"{_SPACE}*([$€£¥₹]|\\b(usd|eur|gbp|chf)\\b){_SPACE}*", ""),
    (f"{_SPACE}+%", "%"),
    ("^[−–](.+)", r"-\1"),
    (r"^\((.+)\)$|^(.*\d)-$", r"-\1\2"),
)
_DATE = (
    r"^(\d{1,4}[./-]\d\d?[./-]\d{2,4}|\d{4}[./]\d\d?[./]\d"
    r"|\d\d?[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})\b"
)
_ORDERS = {"dmy": "%d %m", "mdy": "%m %d"}
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


class Speller:
    """Settles the decimal mark and date order of each column from cells that allow one reading.

    What a batch settles holds for the later ones.
    """

    def __init__(
        self, decimal: str | None, dates: str | None, separator: str | None, groups: Collection[str]
    ) -> None:
        self._groups = groups
        self._decimal, self._dates, self._separator = decimal, dates, separator
        self._marks: dict[str, str] = {}
        self._orders: dict[str, str] = {}

    def respell(self, columns: Mapping[str, pa.Array], rows: Array) -> dict[str, pa.Array]:
        """`rows` holds the row numbers, for messages."""
        texts = {name: _Cells(name, cells, rows) for name, cells in columns.items()}
        numeric = {
            name: cells
            for name, cells in texts.items()
            if cells.mostly(cells.numeric)
            and (name not in self._groups or cells.bare.equals(cells.plain))
        }
        for name, cells in numeric.items():
            if name not in self._marks and (mark := cells.evident_mark()):
                self._marks[name] = mark
        respelled = {}
        for name, cells in texts.items():
            if name in numeric:
                respelled[name] = cells.as_numbers(self._mark_of(cells))
            elif cells.mostly(matches(cells.plain, _DATE)):
                respelled[name] = self._as_dates(cells)
            else:
                respelled[name] = cells.rewritten(cells.levels)
        return respelled

    def _mark_of(self, cells: "_Cells") -> str:
        if self._decimal:
            return self._decimal
        either = cells.fits["."] & cells.fits[","]
        commas, points = (either & matches(cells.bare, mark) for mark in (",", r"\."))
        elsewhere = set(self._marks.values())
        mark = self._marks.get(cells.name) or (elsewhere.pop() if len(elsewhere) == 1 else None)
        if mark is None and not commas.any() and (self._separator != ";" or not points.any()):
            mark = "."
        grouped = (cells.fits["."] & matches(cells.bare, ",")).sum() > commas.sum()
        if mark is None or (mark == "." and commas.sum() == 1 and not grouped):
            raise cells.error(
                commas if commas.any() else points,
                "whose mark may be a decimal mark or part the thousands",
                "Say which is the decimal mark with --decimal . or --decimal ,",
            )
        return mark

    def _as_dates(self, cells: "_Cells") -> pa.Array:
        texts = cells.plain.to_pylist()
        chosen = self._dates or self._orders.get(cells.name)
        read = {order: [_date(text, order) for text in texts] for order in _ORDERS}
        if chosen is None:
            failures = {order: dates.count(None) for order, dates in read.items()}
            chosen = min(failures, key=lambda order: failures[order])
            if len(set(failures.values())) > 1:
                self._orders[cells.name] = chosen
            elif (differ := np.array(read["dmy"]) != np.array(read["mdy"])).any():
                raise cells.error(
                    differ,
                    "which may have the day or the month first",
                    "Say which with --dates dmy or --dates mdy.",
                )
        pairs = zip(read[chosen], cells.levels.to_pylist(), strict=True)
        return cells.rewritten(pa.array([date or level for date, level in pairs], pa.string()))


def _date(text: str, order: str) -> str | None:
    words = re.sub(r"[\s,./-]+", " ", text)
    days = [f"{start} {year}" for year in ("%Y", "%y") for start in (_ORDERS[order], "%d %b")]
    days += ["%Y %m %d", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
    for layout in (day + time for time in _TIMES if bool(time) == (":" in text) for day in days):
        try:
            return datetime.strptime(words, layout).isoformat()
        except ValueError:
            continue
    return None


class _Cells:
    """A column's distinct cells: trimmed, `plain` in lower case, and `bare` without ornaments."""

    def __init__(self, name: str, cells: pa.Array, rows: Array) -> None:
        self.name, self._rows = name, rows
        coded = pc.dictionary_encode(cells.fill_null(""))
        self._codes = coded.indices.to_numpy()
        trimmed = pc.utf8_trim_whitespace(coded.dictionary.cast(pa.string()))
        self.levels = pc.replace_substring_regex(trimmed, '^=?"(.*)"$', r"\1")
        self.bare = self.plain = pc.utf8_lower(self.levels)
        self._counts = np.bincount(self._codes, minlength=len(self.levels))
        self._counts[np.asarray(pc.is_in(self.plain, pa.array(sorted(NUMBER_GAPS))))] = 0
        if not matches(self.plain, r"^[\w.+]*$|^-[\d.]+$").all():
            for pattern, replacement in _ORNAMENTS:
                self.bare = pc.replace_substring_regex(self.bare, pattern, replacement)
        digits = matches(self.bare, r"^[+-]?[.,]?\d")
        self.fits = {mark: digits & matches(self.bare, form) for mark, form in _NUMBER.items()}
        self.numeric = self.fits["."] | self.fits[","]

    def mostly(self, levels: Array) -> bool:
        return bool(self._counts[levels].sum() >= max(MOSTLY * self._counts.sum(), 1))

    def evident_mark(self) -> str | None:
        """The mark of the cells that can be read one way only, by a majority."""
        marked = matches(self.bare, "[.,]")
        point = self._counts[marked & self.fits["."] & ~self.fits[","]].sum()
        comma = self._counts[marked & self.fits[","] & ~self.fits["."]].sum()
        return None if point == comma else "." if point > comma else ","

    def as_numbers(self, mark: str) -> pa.Array:
        other = "," if mark == "." else r"\."
        if (against := self.numeric & ~self.fits[mark]).any():
            raise self.error(
                against,
                f"which is no number if {mark!r} is the decimal mark",
                "Use one decimal mark throughout, and name it with --decimal.",
            )
        digits = pc.replace_substring_regex(self.bare, f"{other}|{_SPACE}", "")
        digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "%", "e-2")
        return self.rewritten(pc.if_else(self.numeric, digits, self.levels))

    def rewritten(self, levels: pa.Array) -> pa.Array:
        return levels.take(self._codes)

    def error(self, levels: Array, problem: str, remedy: str) -> ValueError:
        row = int(np.argmax(levels[self._codes]))
        cell = self.levels[self._codes[row]].as_py()
        return ValueError(
            f"Column {self.name!r}, row {self._rows[row]} holds {cell!r}, {problem}. {remedy}"
        )
