"""Dates in the spellings that people use, read a column at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import matches
from evenhand.utils.checks import Array

ORDERS = {"dmy": (2, 1, 0), "mdy": (2, 0, 1), "ymd": (0, 1, 2)}
"""Where the year, the month and the day stand among the three parts of a date."""

USUAL_LAST_YEAR = 2068
"""POSIX reads the years 69 to 99 as 1969 to 1999, and 00 to 68 as 2000 to 2068."""

_NAMES = "january february march april may june july august september october november december"
MONTHS = {
    name[:length]: number
    for number, name in enumerate(_NAMES.split(), start=1)
    for length in (3, 4, 9)
}
_PARTS = (
    r"^(?P<a>\d{1,4}|[a-z]{3,9})[ ,./-]*(?P<b>\d\d?|[a-z]{3,9})[ ,./-]*(?P<c>\d{1,4})"
    r"(?:[ ,:t]+(?P<hour>\d\d?)[:.](?P<minute>\d\d?)(?:[:.](?P<second>\d\d?)(?:\.\d+)?)?"
    r" ?(?P<half>[ap]m)?)?$"
)


def with_time_of_day(cells: pa.Array) -> pa.Array:
    """ISO dates with a T and the whole time of day, so that a moment has one spelling."""
    short = matches(cells, r"^\d{4}-\d\d-\d\d( \d\d:\d\d(:\d\d)?)?$")
    if not short.any():
        return cells
    ends = pa.array(["00:00:00", ":00", ""]).take(np.searchsorted([10, 16], _lengths(cells)))
    whole = pc.binary_join_element_wise(pc.binary_replace_slice(cells, 10, 11, "T"), ends, "")
    return pc.if_else(short, whole, cells)


class Dates:
    """Cells in lower case, split into three parts and a time of day.

    A year of four digits in front, or the name of a month, settles the order of a cell's parts.
    Otherwise the caller names it. Only a date such as 39-Mar-16 can have a short year before a name.
    """

    def __init__(self, cells: pa.Array) -> None:
        a, b, c, hour, minute, second, half = pc.extract_regex(cells, _PARTS).flatten()
        self._parts = np.array([_numbers(part) for part in (a, b, c)])
        self._lengths = np.array([_lengths(part) for part in (a, b, c)])
        self._words = np.array([np.asarray(pc.ascii_is_alpha(p).fill_null(False)) for p in (a, b)])
        self._joined = matches(cells, r"^\d+[a-z]")
        hours, minutes, seconds = (np.maximum(_numbers(part), 0) for part in (hour, minute, second))
        twelve = _lengths(half) > 0
        afternoon = np.asarray(pc.equal(half, "pm").fill_null(False))
        self._valid_time = (hours <= np.where(twelve, 12, 23)) & (minutes < 60) & (seconds < 60)
        hours = np.where(twelve, hours % 12 + 12 * afternoon, hours)
        self._seconds = (3600 * hours + 60 * minutes + seconds).astype("timedelta64[s]")

    def read(self, order: str, last_year: int) -> tuple[Array, Array]:
        """Per cell, its moment (NaT if it is no date) and whether its year has two digits.

        Such a year is the latest one up to `last_year` that ends in those digits.
        """
        day_first = (order != "ymd") | self._joined | (self._lengths[2] == 4)
        evident = [self._words[0], self._lengths[0] == 4, self._words[1] & day_first]
        choice = np.select(evident, [0, 1, 2], 3)
        places = np.array([ORDERS[name] for name in ("mdy", "ymd", "dmy", order)])[choice].T
        year, month, day = np.take_along_axis(self._parts, places, axis=0)
        digits = np.take_along_axis(self._lengths, places[:1], axis=0)[0]
        year = np.where(digits == 2, last_year - (last_year - year) % 100, year)
        months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        valid = (days.astype("datetime64[M]") == months) & (month >= 1) & (month <= 12)
        valid &= ((digits == 2) | (digits == 4)) & (year > 0) & self._valid_time
        moments = np.where(valid, days + self._seconds, np.datetime64("NaT", "s"))
        return moments, valid & (digits == 2)


def as_iso(moments: Array) -> pa.Array:
    """Text such as 2024-01-31T00:00:00, and null for NaT."""
    text = pa.array(moments, pa.timestamp("s"), from_pandas=True).cast(pa.string())
    return pc.binary_replace_slice(text, 10, 11, "T")


def _lengths(cells: pa.Array) -> Array:
    return np.asarray(pc.binary_length(cells).fill_null(0))


def _numbers(part: pa.Array) -> Array:
    """The number that digits or a month's name stand for, and -1 for anything else."""
    coded = pc.dictionary_encode(part.fill_null(""))
    levels = coded.dictionary.to_pylist()
    values = [int(level) if level.isdecimal() else MONTHS.get(level, -1) for level in levels]
    return np.array(values, np.int64)[coded.indices.to_numpy()]
