"""Dates in the spellings that people use, read a column at a time."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import matches
from evenhand.utils.checks import Array

ISO_DATE = r"^\d{4}-\d\d-\d\d([t ]\d\d:\d\d(:\d\d(\.\d+)?)?(z|[+-]\d\d:?\d\d)?)?$"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DATE = (
    r"^(\d{1,4}[./-]\d\d?[./-]\d{2,4}|\d{4}[./-]\d\d?[./-]\d"
    rf"|\d\d?[ ./-]*{_MONTH}[ ,./-]*(\d\d|\d{{4}})|\d{{4}}[ ./-]?{_MONTH}[ ./-]?\d\d?"
    r"|\d\d?[ /-][a-z]{3,9}[ /-]\d{2,4}|[a-z]{3,9}\.? \d\d?,? \d{4}"
    rf"|{_MONTH}[ ./-]+\d\d?[ ,./-]+(\d\d|\d{{4}}))($|[ ,:t])"
)
"""The start of a date in any usual spelling, in lower case."""
TIME_ZONE = r"(?P<time>:[\d.]+) ?(?:z|utc|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d))$"
"""The end of a time of day that names its zone."""
NO_DATE = np.datetime64("NaT", "s")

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
    r"(?:[ ,:t]+(?P<hour>\d\d?)[:.](?P<minute>\d\d?)"
    r"(?:[:.](?P<second>\d\d?)(?:\.(?P<fraction>\d{1,6})\d*)?)? ?(?P<half>[ap]m)?)?$"
)


class Dates(NamedTuple):
    """For each cell, its timestamp, which is NaT if the cell is no date."""

    local: Array
    """On the clock that the cell shows, in whole seconds."""
    utc: Array
    """In microseconds. A time without a zone counts as UTC."""
    short_year: Array
    """Whether the year has two digits."""


def read_dates(
    cells: pa.Array, orders: Iterable[str] = ("dmy", "mdy"), last_year: int = USUAL_LAST_YEAR
) -> dict[str, Dates]:
    """The timestamps of cells in lower case, under each of the `orders` of day, month and year.

    A year of four digits in front, or the name of a month, settles a cell's order by itself. Only a
    date such as 39-Mar-16 can have a short year before a name. A year of two digits is the latest
    one up to `last_year` that ends in those digits.
    """
    unzoned = pc.replace_substring_regex(cells, TIME_ZONE, r"\1")
    *parts, hour, minute, second, fraction, half = pc.extract_regex(unzoned, _PARTS).flatten()
    seconds = _time_of_day(hour, minute, second, half)
    to_utc = _numbers(pc.utf8_rpad(fraction, 6, "0")).astype("timedelta64[us]") - _offsets(cells)
    numbers, lengths = np.array(list(map(_numbers, parts))), np.array(list(map(_lengths, parts)))
    words = [np.asarray(pc.ascii_is_alpha(part).fill_null(False)) for part in parts[:2]]
    day_first = matches(cells, r"^\d+[a-z]") | (lengths[2] == 4)
    found = {}
    for order in orders:
        evident = [words[0], lengths[0] == 4, words[1] & (day_first | (order != "ymd"))]
        choice = np.select(evident, [0, 1, 2], 3)
        places = np.array([ORDERS[name] for name in ("mdy", "ymd", "dmy", order)])[choice].T
        year, month, day = np.take_along_axis(numbers, places, axis=0)
        digits = np.take_along_axis(lengths, places[:1], axis=0)[0]
        year = np.where(digits == 2, last_year - (last_year - year) % 100, year)
        months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        valid = (days.astype("datetime64[M]") == months) & (month >= 1) & (month <= 12)
        valid &= ((digits == 2) | (digits == 4)) & (year > 0)
        local = np.where(valid, days + seconds, NO_DATE)
        found[order] = Dates(local, local + to_utc, (digits == 2) & ~np.isnat(local))
    return found


def best_orders(readings: Mapping[str, Dates]) -> list[str]:
    """The orders under which the most cells are dates."""
    failures = {order: np.isnat(dates.local).sum() for order, dates in readings.items()}
    return [order for order in failures if failures[order] == min(failures.values())]


def iso_timestamps(cells: pa.Array) -> pa.Array:
    """The `Dates.utc` of cells that match `ISO_DATE`, with null for a date that does not exist.

    Arrow's cast is quicker, but needs every date to be valid, and all or none to have a zone.
    """
    unit = "ns" if matches(cells, r"\.\d{7}").any() else "us"
    kind = pa.timestamp(unit, "UTC" if matches(cells[:1], TIME_ZONE).any() else None)
    with suppress(pa.ArrowInvalid):
        pc.ascii_upper(cells[:1]).cast(kind)  # a failure on every cell is slow
        return pc.ascii_upper(cells).cast(kind)
    return pa.array(read_dates(cells, ["ymd"])["ymd"].utc, from_pandas=True)


def with_time_of_day(cells: pa.Array) -> pa.Array:
    """ISO dates with a T and the whole time of day, so that a moment has one spelling."""
    short = matches(cells, r"^\d{4}-\d\d-\d\d( \d\d:\d\d(:\d\d)?)?$")
    if not short.any():
        return cells
    ends = pa.array(["00:00:00", ":00", ""]).take(np.searchsorted([10, 16], _lengths(cells)))
    whole = pc.binary_join_element_wise(pc.binary_replace_slice(cells, 10, 11, "T"), ends, "")
    return pc.if_else(short, whole, cells)


def as_iso(moments: Array) -> pa.Array:
    """Text such as 2024-01-31T00:00:00, and null for NaT."""
    text = pa.array(moments, pa.timestamp("s"), from_pandas=True).cast(pa.string())
    return pc.binary_replace_slice(text, 10, 11, "T")


def _time_of_day(hour: pa.Array, minute: pa.Array, second: pa.Array, half: pa.Array) -> Array:
    """The seconds since midnight, and NaT for a time that does not exist. `half` is am, pm or empty."""
    hours, minutes, seconds = (np.maximum(_numbers(part), 0) for part in (hour, minute, second))
    twelve, afternoon = _lengths(half) > 0, np.asarray(pc.equal(half, "pm").fill_null(False))
    valid = (hours <= np.where(twelve, 12, 23)) & (minutes < 60) & (seconds < 60)
    hours = np.where(twelve, hours % 12 + 12 * afternoon, hours)
    return np.where(valid, 3600 * hours + 60 * minutes + seconds, np.nan).astype("timedelta64[s]")


def _offsets(cells: pa.Array) -> Array:
    """How far each cell's zone is ahead of UTC, and NaT if that is a day or more."""
    _, sign, hours, minutes = pc.extract_regex(cells, TIME_ZONE).flatten()
    size = np.maximum(60 * _numbers(hours) + _numbers(minutes), 0)
    signed = np.where(np.asarray(pc.equal(sign, "-").fill_null(False)), -size, size)
    return np.where(size < 24 * 60, signed, np.nan).astype("timedelta64[m]")


def _lengths(cells: pa.Array) -> Array:
    return np.asarray(pc.binary_length(cells).fill_null(0))


def _numbers(part: pa.Array) -> Array:
    """The number that digits or a month's name stand for, and -1 for anything else."""
    coded = pc.dictionary_encode(part.fill_null(""))
    levels = coded.dictionary.to_pylist()
    values = [int(level) if level.isdecimal() else MONTHS.get(level, -1) for level in levels]
    return np.array(values, np.int64)[coded.indices.to_numpy()]
