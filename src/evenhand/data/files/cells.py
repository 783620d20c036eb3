"""A column of text as its distinct cells, and the numbers that they spell."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import matches
from evenhand.data.dates import DATE
from evenhand.data.parsing import MAJORITY, MISSING_NUMBER_WORDS
from evenhand.utils.checks import Array

_SPACE = "[ \u00a0\u202f'’]"
_SPACED = rf"\d{{1,3}}({_SPACE}\d{{3}})+"
_NUMBER = {
    ".": rf"^[+-]?(\d*|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}}|{_SPACED})(\.\d*)?(e[+-]?\d+)?%?$",
    ",": rf"^[+-]?(\d*|[1-9]\d{{0,2}}(\.\d{{3}})+|{_SPACED})(,\d+)?(e[+-]?\d+)?%?$",
}
_POINT_CURRENCY = (
    r"(\b(us|ca?|au?|nz|hk|sg?|mx|nt))?\$|[£¥₹₩₪₱₦฿]|\brs\b\.?"
    r"|\b(usd|gbp|chf|cad|aud|nzd|hkd|sgd|jpy|cny|inr)\b"
)
"""Currencies whose amounts are usually written with a decimal point."""
_CURRENCY = (
    rf"\br\$|{_POINT_CURRENCY}|\p{{Sc}}"
    r"|\b(eur|sek|nok|dkk|pln|czk|huf|brl|zar)\b|\bkr\b\.?|\bzł|\bkč"
)
_SIGNS_AND_UNITS = (
    (f"{_SPACE}*({_CURRENCY}){_SPACE}*", ""),
    (f"{_SPACE}+%", "%"),
    ("^[−–](.+)", r"-\1"),
    (r"^\((.+)\)$|^(.*\d)-$", r"-\1\2"),
)


class Cells:
    """A column's distinct cells in three forms.

    `levels` are trimmed, `plain` are also in lower case, and `bare` also lack currency symbols and
    have any minus sign in front.
    """

    def __init__(self, name: str, cells: pa.Array, rows: Array, typed: Array | None) -> None:
        self.name, self._rows, self._cells, self._typed = name, rows, cells, typed
        text = cells if typed is None else pc.if_else(typed, "", cells)
        coded = pc.dictionary_encode(text.fill_null(""))
        self._codes = coded.indices.to_numpy()
        trimmed = pc.utf8_trim_whitespace(coded.dictionary.cast(pa.string()))
        self.levels = pc.replace_substring_regex(trimmed, '^=?"(.*)"$', r"\1")
        self.plain = pc.utf8_lower(self.levels)
        self._counts = np.bincount(self._codes, minlength=len(self.levels))
        self._counts[np.asarray(pc.is_in(self.plain, pa.array(sorted(MISSING_NUMBER_WORDS))))] = 0

    @cached_property
    def dated(self) -> Array:
        return matches(self.plain, DATE)

    @cached_property
    def bare(self) -> pa.Array:
        bare = self.plain
        if matches(bare, r"\d").any() and not matches(bare, r"^[\w.+]*$|^-[\d.]+$").all():
            for pattern, replacement in _SIGNS_AND_UNITS:
                bare = pc.replace_substring_regex(bare, pattern, replacement)
        return bare

    @cached_property
    def fits(self) -> dict[str, Array]:
        """Per decimal mark, which levels are numbers under it."""
        digits = matches(self.bare, r"^[+-]?[.,]?\d")
        return {mark: digits & matches(self.bare, form) for mark, form in _NUMBER.items()}

    @property
    def numeric(self) -> Array:
        return self.fits["."] | self.fits[","]

    @property
    def is_text(self) -> bool:
        """Whether any cell is neither missing nor stored as a number."""
        return bool(self._counts.any())

    def with_commas(self) -> Array:
        """The levels in which commas may part the thousands."""
        return self.fits["."] & matches(self.bare, ",")

    def ambiguous(self, marks: str = ".,") -> Array:
        """The levels with one of these marks that are a number under either, as 1,200 is."""
        return self.fits["."] & self.fits[","] & matches(self.bare, f"[{marks}]")

    def mostly(self, levels: Array, typed: bool = False) -> bool:
        """Whether these levels, with the `typed` cells or without, make up most of the column."""
        others = 0 if self._typed is None else self._typed.sum()
        found = self._counts[levels].sum()
        return bool(found and found + typed * others >= MAJORITY * (self._counts.sum() + others))

    def evident_mark(self) -> str | None:
        """The mark of the cells that can be read one way only, by a majority."""
        marked = matches(self.bare, "[.,]")
        point = self._counts[marked & self.fits["."] & ~self.fits[","]].sum()
        comma = self._counts[marked & self.fits[","] & ~self.fits["."]].sum()
        return None if point == comma else "." if point > comma else ","

    def all_money(self, levels: Array) -> bool:
        """Whether there are such levels, and each has a currency."""
        return bool(levels.any() and matches(self.plain, _CURRENCY)[levels].all())

    def in_point_currency(self, levels: Array) -> bool:
        """Whether each of these levels starts with a currency such as $, and none such as €."""
        return bool(matches(self.plain, rf"^[(+−–-]*({_POINT_CURRENCY})")[levels].all())

    def as_numbers(self, mark: str) -> pa.Array:
        """The levels with a decimal point, no thousands separators, and percentages as fractions."""
        other = "," if mark == "." else r"\."
        if (against := self.numeric & ~self.fits[mark]).any():
            remedy = "Use one decimal mark throughout, and name it with --decimal."
            raise self.error(against, f"which is no number if {mark!r} is the decimal mark", remedy)
        digits = pc.replace_substring_regex(self.bare, f"{other}|{_SPACE}", "")
        digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "%", "e-2")
        return pc.if_else(self.numeric, digits, self.levels)

    def rewritten(self, levels: pa.Array) -> pa.Array:
        """The whole column, with these levels in the place of its own."""
        cells = levels.take(self._codes)
        return cells if self._typed is None else pc.if_else(self._typed, self._cells, cells)

    def error(self, levels: Array, problem: str, remedy: str) -> ValueError:
        """An error that names the first row with one of the marked levels."""
        first = int(np.argmax(levels[self._codes]))
        row, cell = self._rows[first], self.levels[self._codes[first]].as_py()
        return ValueError(f"Column {self.name!r}, row {row} holds {cell!r}, {problem}. {remedy}")
