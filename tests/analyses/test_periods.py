"""Labels and dates as people write them, in the order of time."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenhand as eh
from evenhand.analyses.monitor.periods import read_periods

RULE = eh.Bound("selection_rate", at_most=0.2)


def names(values, every=None):
    return [period.name for period in read_periods(values, every).periods]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([1, 3], "1|2|3"),
        ([True, False], "False|True"),
        (["2025-03", "2025-01"], "2025-01|2025-02|2025-03"),
        (["2025-01-06", "2025-01-27"], "2025-01-06|2025-01-13|2025-01-20|2025-01-27"),
        ([10, 9, 12], "9|10|11|12"),
        (["10", "9", "8"], "8|9|10"),
        (["2025-02", "2024-11", "2024-12"], "2024-11|2024-12|2025-01|2025-02"),
        ([202502, 202411, 202412], "202411|202412|202501|202502"),
        (["Feb 2025", "Dec 2024", "Jan 2025"], "Dec 2024|Jan 2025|Feb 2025"),
        (["Jan-25", "Dec-24"], "Dec-24|Jan-25"),
        (["1/2025", "12/2024"], "12/2024|1/2025"),
        (["Q1 2025", "Q4 2024", "Q3 2025"], "Q4 2024|Q1 2025|2025-Q2|Q3 2025"),
        (["2025-W02", "2024-W52"], "2024-W52|2025-W01|2025-W02"),
        (["mar", "jan", "feb"], "jan|feb|mar"),
        (["nov", "dec", "jan"], "nov|dec|jan"),
        (["jan", "nov", "feb", "dec", "jan"], "nov|dec|jan|feb"),
        (np.repeat([11, 12, 1, 2], 9), "11|12|1|2"),
        (np.repeat([2, 1, 12, 11], 9), "11|12|1|2"),
        (np.repeat(["Q3", "Q4", "Q1", "Q2"], 9), "Q3|Q4|Q1|Q2"),
        (np.repeat([1, 10, 11, 12, *range(2, 10)], 9), "|".join(map(str, range(1, 13)))),
        (np.tile([1, 2, 3, 4], 9), "1|2|3|4"),
        ([1_738_368_000, 1_735_689_600], "1735689600|1738368000"),
        (["week 10", "week 9"], "week 9|week 10"),
        (["31/01/2025", "31/12/2024", "31/03/2025"], "31/12/2024|31/01/2025|2025-02-28|31/03/2025"),
        (
            [date(2025, 4, 1), date(2025, 1, 1), date(2025, 2, 1)],
            "2025-01-01|2025-02-01|2025-03-01|2025-04-01",
        ),
        (np.array(["2025-02", "2025-01"], "datetime64[M]"), "2025-01-01|2025-02-01"),
        (
            pd.Categorical(["after", "before"], ["before", "pilot", "after"], True),
            "before|pilot|after",
        ),
        (
            pd.PeriodIndex(["2025-04", "2025-01", "2025-02"], freq="M"),
            "2025-01|2025-02|2025-03|2025-04",
        ),
    ],
)
def test_labels_are_put_in_the_order_of_time_with_the_gaps(labels, expected):
    assert "|".join(names(labels)) == expected


@given(st.lists(st.dates(date(2019, 12, 1), date(2021, 2, 1)), min_size=1, max_size=8))
def test_dates_fall_in_the_periods_that_the_calendar_gives(days):
    forms = {"day": "%F", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}
    for unit, form in forms.items():
        codes, periods = read_periods(days, unit)
        assert [periods[code].name for code in codes] == [day.strftime(form) for day in days]


@pytest.mark.parametrize(
    "form",
    [
        "%F",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y %H:%M",
        "%d %b %Y",
        "%B %d, %Y",
        "%Y%m%d",
        "%FT%T-05:00",
    ],
)
def test_dates_as_text(form):
    moments = pd.to_datetime(["2025-01-31 23:30", "2025-03-02 00:10"])
    assert names(list(moments.strftime(form)), "month") == ["2025-01", "2025-02", "2025-03"]


@pytest.mark.parametrize("kind", [int, float, str])
@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_unix_times_in_any_unit(unit, kind):
    moments = pd.to_datetime(["2025-01-31 23:59:59", "2025-02-01 00:00:01"], utc=True)
    stamps = [kind(int(one.timestamp()) * unit) for one in moments]
    assert names(stamps, "day") == ["2025-01-31", "2025-02-01"]


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_dates_in_digits_are_no_unix_times(form):
    moments = pd.to_datetime(["2025-01-31 23:59:59", "2025-02-01 00:00:01"])
    assert names(moments.strftime(form).astype("int64"), "day") == ["2025-01-31", "2025-02-01"]


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(
    "year",
    [
        range(1, 13),
        range(1, 53),
        ["Q1", "Q2", "Q3", "Q4"],
        [f"M{month:02}" for month in range(1, 13)],
        pd.date_range("2025-01", periods=12, freq="MS").strftime("%B"),
    ],
)
def test_two_years_of_labels_without_a_year_are_refused(year, newest_first):
    for labels in [*year, *year], [*year, year[0]]:
        with pytest.raises(ValueError, match="without a year.*different years would be merged"):
            names(np.repeat(labels[:: 1 - 2 * newest_first], 20))


def test_one_year_that_is_sorted_by_group_is_not_taken_for_two():
    rows = {
        "period": np.tile(np.arange(1, 13).repeat(20), 2),
        "sensitive_features": np.arange(480) > 239,
    }
    watched = eh.monitor(eh.Parity("selection_rate", "g", gap=0.1), None, [0, 1] * 240, **rows)
    assert watched.periods == list(range(1, 13))


def test_a_spreadsheets_day_numbers_are_read_with_a_warning():
    with pytest.warns(eh.DataWarning, match="spreadsheet's days"):
        assert names([45688.9, 45689], "day") == ["2025-01-31", "2025-02-01"]


def test_time_stamps_are_read_on_their_own_clock():
    moments = pd.Series(pd.to_datetime(["2025-03-31 23:30"]).tz_localize("America/New_York"))
    assert names(moments, "quarter") == names(pl.from_pandas(moments), "quarter") == ["2025-Q1"]


@pytest.mark.parametrize(
    "labels",
    [
        pd.period_range("2025-01", periods=2, freq="M"),
        pd.date_range("2025-01-01", periods=2, freq="MS"),
        np.array([date(2025, 1, 1), date(2025, 1, 8)]),
        np.array([2024, 2025]),
    ],
)
def test_the_alarm_and_the_frame_have_the_users_own_labels(labels):
    watched = eh.monitor(RULE, None, [0] * 50 + [1] * 50, period=labels.repeat(50))
    frame = watched.to_frame()
    assert watched.alarm == labels[1]
    assert list(frame["period"] == watched.alarm) == [False, True]
    assert frame["since"][1] == labels[1]
    assert len(watched.to_frame(backend="polars")) == 2


def test_an_unfinished_period_is_named_and_takes_more_to_raise_an_alarm():
    def watch(last):
        days = pd.to_datetime(["2025-03-31"] * 100 + [last] * 100)
        return eh.monitor(RULE, None, [0] * 160 + [1] * 40, period=days, every="month")

    assert (watch("2025-04-30").alarm, watch("2025-04-06").alarm) == ("2025-04", None)
    assert "only 20% of 2025-04" in str(watch("2025-04-06"))


def test_words_without_an_order_are_taken_as_they_come_with_a_warning():
    with pytest.warns(eh.DataWarning, match="do not say which period is first"):
        assert names(["pilot", "pilot", "launch"]) == ["pilot", "launch"]


@pytest.mark.parametrize(
    ("labels", "every", "message"),
    [
        (["01/02/2025", "03/04/2025"], "month", "day or the month first"),
        (["2025-01-05", "soon"], "month", "'soon', which is no date"),
        (["2025-01", "2025-02", "Total"], None, "'Total' among dates"),
        ([1, None], None, "missing"),
        (["2025-01-05", ""], "month", "missing"),
        (["2025-01-05"], "fortnight", "every"),
        (1_735_689_600 + 977 * np.arange(100), None, "Unix times.*--every month"),
        ([1_735_689_600, 0], "month", "holds 0, which is no date"),
        ([1, 2, 3], "month", "which is no date"),
        (["1900-01-01", "2025-01-05"], "day", "runs from 1900-01-01"),
        (pd.date_range("2025-01-01", periods=100, freq="h"), None, "--every month"),
    ],
)
def test_unclear_periods_are_refused(labels, every, message):
    with pytest.raises(ValueError, match=message):
        read_periods(labels, every)
