"""A column of labels or dates as periods in the order of time, the empty ones included."""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.analyses.monitor.calendars import (
    UNITS,
    first_days,
    name_of,
    ordinals_of,
    read_moments,
    read_names,
    read_stamps,
)
from evenhand.analyses.monitor.cycles import RowOrder
from evenhand.analyses.monitor.record import Period
from evenhand.data.arrow import is_moment, matches
from evenhand.data.columns import MISSING_WORDS, normalize_text, to_arrow, to_text
from evenhand.data.labels import check_complete
from evenhand.data.parsing import NUMBER
from evenhand.data.tables import DataTable
from evenhand.utils.checks import Array, check_choice, listing
from evenhand.utils.warnings import warn

MAX_PERIODS = 5_000
"""Over 13 years of days. More labels than this are likely time stamps or ids."""
SERIAL = re.compile(r"[345]\d{4}(\.\d*)?")
"""How a spreadsheet saves a date from 1982 to 2064 whose cell has lost its format."""
BIN_DATES = 'To gather dates into periods, give every="month" in Python, or --every month.'


class Periods(NamedTuple):
    """Each row's position among the `periods`."""

    codes: Array
    periods: list[Period]


class _Scale(NamedTuple):
    """A number for each distinct label, rising with time, and perhaps the label of any other one.

    Labels that do not name their unit, as dates may stand for days or weeks, have possible `steps`.
    """

    places: Array
    label_at: Callable[[int], Any] | None = None
    steps: tuple[int, ...] = ()


def read_periods(
    values: Any,
    every: str | None,
    argument: str = "period",
    order: RowOrder | None = None,
    groups: Sequence[pa.Array] = (),
) -> Periods:
    """The periods that the labels name or, with `every`, those that the dates fall in.

    If the values are those of merged rows, `order` is that of the rows that they stand for. Otherwise
    `groups` are the rows' columns that make groups.
    """
    table = DataTable(values, argument)
    if table.width != 1:
        raise ValueError(f"{argument} must be one column of labels or dates, got {table.width}.")
    # A series without a name would lose its time zone, or its order of categories, in a table.
    series = (
        hasattr(values, "dtype") and not isinstance(values, np.ndarray) and len(values.shape) == 1
    )
    cells = values if series or isinstance(values, pa.Array) else table.cells(table.headings()[0])
    codes, levels, ordered = _coded(cells, argument)
    if every is not None:
        check_choice("every", every, UNITS)
        return _binned(codes, days_of(levels, argument), every, argument)
    check_count(len(levels), argument)
    labels = levels.to_pylist()
    if order is None:
        (order := RowOrder()).add(levels.take(codes), groups)
    places = order.places(labels, _texts(levels), argument, declared=ordered)
    if ordered:
        return _laid_out(codes, labels, _Scale(np.arange(len(labels))))
    if places is not None:
        return _laid_out(codes, labels, _Scale(places))
    first = cells.iloc[0] if hasattr(cells, "iloc") else cells[0]
    if hasattr(first, "ordinal"):  # one of pandas' periods, of which Arrow has kept the start
        labels = [type(first)(start, first.freq) for start in labels]
        scale = _Scale(
            np.array([label.ordinal for label in labels]),
            lambda place: type(first)(ordinal=place, freq=first.freq),
        )
        return _laid_out(codes, labels, scale)
    return _laid_out(codes, labels, _scale_of(levels, codes, order.rows, argument))


def check_count(count: int, argument: str) -> None:
    if count > MAX_PERIODS:
        raise ValueError(
            f"{argument} has at least {count:,} distinct values, past the limit of {MAX_PERIODS:,} "
            f"periods. {BIN_DATES}"
        )


def _coded(cells: Any, argument: str) -> tuple[Array, pa.Array, bool]:
    """Each row's position among the distinct values, the values, and whether their order is declared."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind == "M":
        coarse = np.datetime_data(cells.dtype)[0] in "YMWD"
        cells = cells.astype("datetime64[D]" if coarse else "datetime64[us]")
    array = to_arrow(cells)
    ordered = pa.types.is_dictionary(array.type) and array.type.ordered
    if not ordered:
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        check_complete(np.asarray(array.is_null(nan_is_null=True)), argument)
        array = array.dictionary_encode()
    codes, levels = array.indices.cast(pa.int64()).fill_null(-1).to_numpy(), array.dictionary
    wordless = is_moment(levels.type) or _is_number(levels.type)
    blank = [] if wordless else [text in MISSING_WORDS for text in _texts(levels)]
    check_complete((codes < 0) | np.isin(codes, np.flatnonzero(blank)), argument)
    return codes, levels, bool(ordered)


def _texts(levels: pa.Array) -> list[str]:
    return [normalize_text(to_text(level)) for level in levels.to_pylist()]


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _stamps(levels: pa.Array) -> Array:
    """The moments of numbers that are time stamps, with NaT for other values."""
    if not _is_number(levels.type):
        texts = pc.utf8_lower(pc.utf8_trim_whitespace(levels.cast(pa.string())))
        texts = pc.replace_substring_regex(texts, r"^(\d+),(\d+(e\+?\d+)?)$", r"\1.\2")
        levels = pc.if_else(matches(texts, NUMBER), texts, "nan")
    return read_stamps(levels.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _moments(levels: pa.Array, argument: str) -> Array:
    """On the local clock, with NaT for what is no date."""
    if not is_moment(levels.type):
        return read_moments(_texts(levels), argument)
    local = pc.local_timestamp(levels) if getattr(levels.type, "tz", None) else levels
    return np.asarray(local.to_numpy(zero_copy_only=False)).astype("datetime64[s]")


def days_of(levels: pa.Array, argument: str) -> Array:
    """The day of each date, or the first day of each month, quarter or week that is named."""
    if not is_moment(levels.type) and not np.isnat(days := _stamps(levels)).all():
        days = days.astype("datetime64[D]")
    else:
        days = _moments(levels, argument).astype("datetime64[D]")
    if np.isnat(days).any():
        days = np.where(np.isnat(days), read_names(_texts(levels))[1], days)
    if np.isnat(days).all() and all(map(SERIAL.fullmatch, texts := _texts(levels))):
        warn(f"The numbers in {argument} are read as a spreadsheet's days: 45658 is 2025-01-01.")
        return np.datetime64("1899-12-30") + np.array(texts, float).astype(int)
    if np.isnat(days).any():
        odd = levels[int(np.isnat(days).argmax())].as_py()
        raise ValueError(
            f"every gathers dates into periods, but {argument} holds {odd!r}, which is no date. Correct "
            "it or, if these are the names of the periods, leave every out."
        )
    return days


def _binned(codes: Array, days: Array, unit: str, argument: str) -> Periods:
    """The last period is unfinished if its rows stop well before those of the others usually do."""
    places = ordinals_of(days, unit)
    start, count = places.min(), int(np.ptp(places)) + 1
    if count > MAX_PERIODS:
        raise ValueError(
            f"{argument} runs from {days.min()} to {days.max()}, which is past the limit of "
            f"{MAX_PERIODS:,} periods of a {unit}. Check those dates, or choose longer periods."
        )
    periods = [Period(name_of(place, unit)) for place in range(start, start + count)]
    spare = np.full(count, np.inf)
    np.minimum.at(spare, places - start, (first_days(places + 1, unit) - days).astype(int) - 1)
    length = np.ptp(first_days(start + count - np.arange(2), unit)).astype(int)
    earlier = spare[:-1][np.isfinite(spare[:-1])]
    if spare[-1] > (np.median(earlier) if earlier.size else 0) + 3 * (length > 7):  # a long weekend
        periods[-1] = Period(periods[-1].label, elapsed=float(1 - spare[-1] / length))
    return Periods((places - start)[codes], periods)


def _laid_out(codes: Array, labels: Sequence[Any], scale: _Scale) -> Periods:
    """Labels of one place are one period. A regular series also gets the places that no row has."""
    places, first = np.unique(scale.places, return_index=True)
    named = dict(zip(places.tolist(), (labels[at] for at in first), strict=True))
    if scale.label_at and len(places) > 1:
        step = next((one for one in scale.steps if not (np.diff(places) % one).any()), 1)
        if np.ptp(places) // step < (3 * len(places) + 12 if scale.steps else MAX_PERIODS):
            places = np.arange(places[0], places[-1] + 1, step)
            named = {at: named[at] if at in named else scale.label_at(at) for at in places.tolist()}
    periods = [Period(label) for label in named.values()]
    return Periods(np.searchsorted(places, scale.places)[codes], periods)


def _scale_of(levels: pa.Array, codes: Array, rows: float, argument: str) -> _Scale:
    if pa.types.is_boolean(levels.type) or pa.types.is_duration(levels.type):
        return _Scale(levels.cast(pa.int64()).to_numpy())
    moments, labels = _moments(levels, argument), levels.to_pylist()
    if not np.isnat(moments).any():
        return _of_moments(moments, labels[0], rows, argument)
    texts = _texts(levels)
    unit, days = read_names(texts)
    if not np.isnat(days).any():
        return _Scale(ordinals_of(days, unit), lambda at: _like(labels[0], name_of(at, unit)))
    alike = len({re.sub(r"[\d\W_]+", " ", text).strip() for text in texts}) == 1
    for read in (moments, days)[: 2 - alike]:
        if (odd := np.isnat(read)).mean() < 0.5:
            raise ValueError(
                f"{argument} holds {labels[int(odd.argmax())]!r} among dates such as "
                f"{labels[int(odd.argmin())]!r}. Correct it, or remove its rows."
            )
    if all(re.fullmatch(NUMBER, text) for text in texts):
        if len(levels) > max(rows / 5, 50) and not np.isnat(_stamps(levels)).any():
            raise ValueError(
                f"{argument} has time stamps such as Unix times, with few rows at each. {BIN_DATES}"
            )
        return _of_numbers(texts, labels[0])
    return _of_words(texts, labels, codes, alike, argument)


def _like(example: Any, name: str) -> Any:
    """The name of a date or a month, as a number such as 202503 if the other labels are numbers."""
    return name if isinstance(example, str) else type(example)(name.replace("-", ""))


def _of_moments(moments: Array, example: Any, rows: float, argument: str) -> _Scale:
    """Dates stand for months if all are on one day of the month, or all on its last."""
    days = moments.astype("datetime64[D]")
    if (days != moments).any():
        if len(moments) > max(rows / 5, 50):
            raise ValueError(f"{argument} has times of day, with few rows at each. {BIN_DATES}")
        return _Scale(moments.astype(int))

    def label(day: Any) -> Any:
        if isinstance(example, str | int | float):
            return _like(example, str(day))
        return example + timedelta(int((day - days[0]).astype(int)))

    months = ordinals_of(days, "month")
    end = int((days + 1 == first_days(months + 1, "month")).all())
    if not np.ptp(shift := days - first_days(months + end, "month")):
        return _Scale(
            months, lambda at: label(first_days(np.array(at + end), "month") + shift[0]), (12, 3, 1)
        )
    return _Scale(ordinals_of(days, "day"), lambda at: label(np.datetime64(at, "D")), (14, 7, 1))


def _of_numbers(texts: Sequence[str], example: Any) -> _Scale:
    """Numbers of five digits or more may be codes, such as 202552 for a week, with gaps of their own."""
    numbers = np.array(texts, float)
    if isinstance(example, str) and all(re.fullmatch(r"\d{4}\.\d\d?", text) for text in texts):
        return _Scale(_ranks(list(map(_key, texts))))
    if (numbers % 1).any() or np.abs(numbers).max() >= 10_000:
        return _Scale(numbers)
    return _Scale(numbers.astype(int), type(example), (10, 1))


def _of_words(
    texts: Sequence[str], labels: Sequence[Any], codes: Array, alike: bool, argument: str
) -> _Scale:
    """Labels that are `alike` but for their numbers are sorted by those, with any year first."""
    in_order = (np.diff(codes) >= 0).all()
    if alike:
        return _Scale(_ranks(list(map(_key, texts))))
    places = _ranks([texts.index(text) for text in texts] if in_order else list(map(_key, texts)))
    shown = listing([labels[at] for at in np.unique(places, return_index=True)[1]])
    warn(
        f"The labels in {argument} do not say which period is first, so they are taken in the order "
        f"{shown}. For another, use numbers, dates or an ordered categorical."
    )
    return _Scale(places)


def _key(text: str) -> tuple[str, list[int], list[int]]:
    numbers = list(map(int, re.findall(r"\d+", text)))
    words = re.sub(r"[\d\W_]+", " ", text).strip()
    years = [number for number in numbers if 1900 <= number < 2100 and len(numbers) > 1]
    return words, years or list(map(int, re.findall(r"fy ?(\d+)", text))), numbers


def _ranks(keys: Sequence[Any]) -> Array:
    """For each key, the number of keys below it."""
    return np.array(list(map(sorted(keys).index, keys)))
