"""Dates and names of periods, such as "Jan 2025" and "2025-Q1", as days of the calendar."""

import re
from collections.abc import Sequence
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.arrow import matches
from evenhand.data.dates import (
    DATE,
    MONTHS,
    NO_DATE,
    best_orders,
    read_dates,
)
from evenhand.utils.checks import Array

UNITS = ("day", "week", "month", "quarter", "year")
FIRST_STAMP, LAST_STAMP = 631_152_000, 4_102_444_800
"""The Unix times at which 1990 and 2100 begin."""
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_YEAR, _GAP = r"(?P<year>(19|20)\d\d)", "[ ,./_'’-]*"
_PARTS = {
    "month": (r"m?(?P<part>\d\d?|[a-z]{3,9})", r"(?P<part>[a-z]{3,9})"),
    "quarter": (r"(q|qtr|quarter) ?(?P<part>\d)", r"q(?P<part>\d)"),
    "week": (r"(w|wk|week) ?(?P<part>\d\d?)", r"w(?P<part>\d\d?)"),
}
"""For each unit, how its number is spelled beside a year of four digits, and before one of two."""


def ordinals_of(days: Array, unit: str) -> Array:
    """The number of each day's period, counted from 1970. A week starts on Monday."""
    if unit in _MONTHS_IN:
        return days.astype("datetime64[M]").astype(int) // _MONTHS_IN[unit]
    count = days.astype("datetime64[D]").astype(int)
    return count if unit == "day" else (count + 3) // 7


def first_days(ordinals: Array, unit: str) -> Array:
    if unit in _MONTHS_IN:
        return (ordinals * _MONTHS_IN[unit]).astype("datetime64[M]").astype("datetime64[D]")
    return (ordinals if unit == "day" else 7 * ordinals - 3).astype("datetime64[D]")


def name_of(ordinal: int, unit: str) -> str:
    """As ISO 8601 has it: 2025-03-31, 2025-W14, 2025-03, 2025-Q1 or 2025."""
    day = first_days(np.array(ordinal), unit).item()
    if unit == "week":
        return "{}-W{:02}".format(*day.isocalendar())
    if unit == "quarter":
        return f"{day.year}-Q{(day.month + 2) // 3}"
    return str(day)[: {"day": 10, "month": 7, "year": 4}[unit]]


def read_moments(texts: Sequence[str], argument: str) -> Array:
    """For texts in lower case, their moments on the local clock, and NaT for what is no date."""
    cells = pa.array(texts, pa.string())
    dated = matches(cells, DATE) | matches(cells, r"^(19|20)\d{6}$")
    if not dated.any():
        return np.full(len(texts), NO_DATE)
    readings = read_dates(pc.if_else(dated, cells, ""))
    moments, *rivals = (readings[order].local for order in best_orders(readings))
    if rivals and (differ := (moments != rivals[0]) & ~np.isnat(moments)).any():
        raise ValueError(
            f"{argument} holds {texts[int(differ.argmax())]!r}, which may have the day or the month "
            "first. Convert the column to dates, or write them as 2025-01-31."
        )
    return moments


def read_stamps(numbers: Array) -> Array:
    """Unix times from 1990 to 2099 in UTC, and numbers such as 202501311430. Others are NaT.

    Over those years, the size of a number tells seconds from milli-, micro- and nanoseconds.
    """
    seconds = np.full(len(numbers), np.nan)
    for unit in 1, 1e3, 1e6, 1e9:
        inside = (numbers >= FIRST_STAMP * unit) & (numbers < LAST_STAMP * unit)
        seconds[inside] = numbers[inside] // unit
    for unit in 1e2, 1e4, 1e6:
        day = numbers // unit
        if ((day >= 19_000_101) & (day <= 20_991_231)).all():
            days, codes = np.unique(day.astype(int), return_inverse=True)
            moments = read_moments(list(map(str, days)), "")[codes]
            hours = numbers % unit // (unit / 100)
            if not np.isnat(moments).any() and (hours < 24).all():
                return moments + hours.astype("timedelta64[h]")
    return seconds.astype("datetime64[s]")


def read_names(texts: Sequence[str]) -> tuple[str, Array]:
    """The unit that most of these texts name, and their first days, with NaT for the others."""
    found = {
        unit: np.array([_first_day(text, unit) for text in texts], "datetime64[D]")
        for unit in _PARTS
    }
    return min(found.items(), key=lambda pair: np.isnat(pair[1]).sum())


def _first_day(text: str, unit: str) -> date | None:
    part, short = _PARTS[unit]
    forms = _YEAR + _GAP + part, part + _GAP + _YEAR, rf"{short}[/'’-](?P<year>\d\d)"
    found = next(filter(None, (re.fullmatch(form, text) for form in forms)), None)
    if found is None or (text.isdecimal() and len(text) != 6):
        return None
    year, name = int(found["year"]), found["part"]
    year += 2000 * (year < 100)
    number = int(name) if name.isdecimal() else MONTHS.get(name, 0)
    try:
        if unit == "week":
            return date.fromisocalendar(year, number, 1)
        return date(year, _MONTHS_IN[unit] * (number - 1) + 1, 1)
    except ValueError:
        return None
