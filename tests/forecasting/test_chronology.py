"""However a table says when its rows are, no row is shown its future."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from forecast_tables import prepared

from hedgerow.tables.cells import CellError

ROWS = 60
RNG = np.random.default_rng(0)
VALUES = pl.DataFrame(500 + 40 * RNG.normal(size=(ROWS, 3)), schema=["y", "a", "b"])
HOURS = pl.Series([datetime(2024, 1, 30) + timedelta(hours=at) for at in range(ROWS)])
MONTHS = pl.datetime_range(datetime(2020, 1, 1), datetime(2024, 12, 1), "1mo", eager=True)
DAYS = pl.Series([datetime(2024, 1, 1) + timedelta(days=at) for at in range(ROWS)])


def times(frame, **options):
    found = prepared(frame, **options)
    assert found.roles.experts == ("a", "b")
    return found.keys["time"].to_list()


@pytest.mark.parametrize(
    ("columns", "meant"),
    [
        ({"Date": HOURS.dt.date(), "Time": HOURS.dt.time()}, HOURS),
        ({"Date": HOURS.dt.to_string("%d/%m/%Y"), "Time": HOURS.dt.to_string("%I:%M %p")}, HOURS),
        ({"day": HOURS.dt.date(), "slot": HOURS.dt.to_string("%H:00 - %H:59")}, HOURS),
        ({"date": HOURS.dt.date(), "Hour": HOURS.dt.hour()}, HOURS),
        ({"date": HOURS.dt.date(), "HE": HOURS.dt.hour() + 1}, HOURS + timedelta(hours=1)),
        ({"time": HOURS, "hour": HOURS.dt.hour()}, HOURS),
        ({unit: getattr(HOURS.dt, unit)() for unit in ("year", "month", "day", "hour")}, HOURS),
        ({"Year": MONTHS.dt.year(), "Month": MONTHS.dt.to_string("%b")}, MONTHS),
        ({"month": MONTHS.dt.to_string("%m/%Y")}, MONTHS),
        ({"month": MONTHS.dt.year() * 100 + MONTHS.dt.month()}, MONTHS.dt.year() * 100 + MONTHS.dt.month()),
        ({"t": np.arange(ROWS)}, range(ROWS)),
        ({"year": np.arange(1950, 2010)}, range(1950, 2010)),
        ({"Date": 45292 + np.arange(ROWS)}, DAYS),
        ({"when": DAYS.dt.to_string("%A, %d %B %Y")}, DAYS),
    ],
)
def test_a_newest_first_table_gets_its_true_times(columns, meant):
    assert times(VALUES.with_columns(**columns).reverse()) == list(meant)[::-1]


def test_an_hour_with_its_own_weights_stays_apart_only_if_a_delay_counts_days():
    frame = VALUES.with_columns(date=HOURS.dt.date(), hour=HOURS.dt.hour())
    assert times(frame, by="hour", delay=1) == times(frame, ignore="hour") == HOURS.dt.truncate("1d").to_list()
    assert times(frame, by="hour") == HOURS.to_list()
    assert times(frame.with_columns(cutoff=HOURS - timedelta(hours=6)), by="hour") == HOURS.to_list()


@pytest.mark.parametrize(
    "column",
    [
        pl.Series("step", np.arange(ROWS)),
        pl.Series("", np.arange(ROWS)),
        pl.Series("when", 45000 + np.arange(ROWS)),
        pl.Series("week", [f"week {at}" for at in range(ROWS)]),
        MONTHS.dt.to_string("%b").alias("month"),
    ],
    ids=lambda column: column.name,
)
def test_with_no_time_a_table_that_runs_backwards_is_refused(column):
    frame = VALUES.with_columns(column)
    assert prepared(frame).roles.time is None
    with pytest.raises(CellError, match="runs backwards"):
        prepared(frame.reverse())
    assert prepared(frame.reverse(), ignore=[column.name]).roles.time is None


@pytest.mark.parametrize("options", [{}, {"experts": ["a", "b"]}])
def test_the_hour_of_the_day_cannot_stand_for_the_time(options):
    with pytest.raises(CellError, match="out of order; pass --time 'date'"):
        prepared(VALUES.with_columns(date=HOURS.dt.date(), time=HOURS.dt.hour()), **options)
    assert times(VALUES.with_columns(date=HOURS.dt.date(), time=np.arange(ROWS)), **options) == list(range(ROWS))


def test_a_fiscal_year_and_a_bad_hour_are_refused():
    with pytest.raises(CellError, match=r"row 12.*'year' and 'month' are out of order"):
        prepared(VALUES.with_columns(year=MONTHS.dt.offset_by("6mo").dt.year(), month=MONTHS.dt.month()))
    with pytest.raises(CellError, match=r"row 3.*'hour': '30' is no hour"):
        prepared(VALUES.with_columns(date=HOURS.dt.date(), hour=HOURS.dt.hour().scatter(3, 30)))


def test_an_hour_that_local_clocks_repeat_never_sees_its_second_pass():
    true = pl.Series([datetime(2024, 10, 26, 20) + timedelta(minutes=15 * at) for at in range(ROWS)])
    local = true.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin").dt.replace_time_zone(None)
    read = times(VALUES.with_columns(time=local))
    assert read == sorted(read)
    assert len(set(read)) == ROWS - 7


def test_a_forecasts_origin_is_its_cutoff():
    roles = prepared(VALUES.with_columns(due=DAYS, issue_date=DAYS - timedelta(days=7))).roles
    assert (roles.time, roles.cutoff) == ("due", "issue_date")


def test_a_clock_that_is_not_the_rows_own_is_left_alone():
    assert times(VALUES.with_columns(date=DAYS, sunrise=pl.lit("06:30"))) == DAYS.to_list()
