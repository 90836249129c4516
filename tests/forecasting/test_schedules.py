"""However a table states its schedule, no forecast uses an outcome that was not yet known."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from forecast_tables import combined, prepared
from hypothesis import given, settings
from hypothesis import strategies as st

import hedgerow as hr

DAY, START = timedelta(days=1), datetime(2024, 1, 4)


def with_values(rows, seed=0):
    """Outcomes that wander, so that the latest is worth much, and two biased models."""
    generator, moments = np.random.default_rng(seed), rows.select(pl.struct("shop", "ds").rank("dense")).to_series()
    y = 100 + np.cumsum(generator.normal(size=moments.max() + 1))[moments]
    return rows.with_columns(y=y, a=y + generator.normal(2, 1, len(y)), b=y + generator.normal(-1, 2, len(y)))


def backtest(steps=5, stride=5, windows=8, shops=1, seed=0):
    """Every way to state the schedule is a column of this table."""
    rows = [
        (f"shop {shop}", START + (stride * k + h) * DAY, START + stride * k * DAY, h, k)
        for shop in range(shops)
        for k in range(windows)
        for h in range(1, steps + 1)
    ]
    return with_values(pl.DataFrame(rows, ["shop", "ds", "cutoff", "h", "k"], orient="row"), seed)


def stated(table, **columns):
    return table.drop("cutoff", "h", "k").with_columns(table.select(**columns))


def regular(step, rows, zone=None, start=datetime(2026, 10, 10)):
    times = pl.select(pl.lit(start).dt.offset_by(pl.format("{}" + step, pl.int_range(rows)))).to_series()
    return with_values(pl.DataFrame({"ds": times.dt.replace_time_zone(zone), "shop": "only"}))


H, TIME, CUTOFF = pl.col("h"), pl.col("ds"), pl.col("cutoff")
COLUMNS = {
    "cutoff": CUTOFF,
    "forecast_date": CUTOFF,
    "erstellt": CUTOFF.dt.to_string("%d.%m.%Y"),
    "horizon": H,
    "step": H,
    "fh": H - 1,
    "échéance": H,
    "lead_hours": 24 * H,
    "lead": pl.duration(days=H),
    "Dauer": pl.duration(days=H),
    "vorlauf": pl.format("t+{}", H),
    "steps_ahead": -H,
    "Versatz": -H,
    "lead_time": pl.duration(days=-H),
    "issued": CUTOFF.dt.epoch("s"),
    "origin": CUTOFF.dt.epoch("ms").cast(pl.String),
    "ts": CUTOFF.dt.epoch("s").cast(pl.Float64),
    "Stand": CUTOFF.dt.epoch("ms"),
    "created": CUTOFF.dt.epoch("ns"),
    "init": CUTOFF.dt.to_string("%Y%m%d%H").cast(int),
    "Lauf": CUTOFF.dt.to_string("%Y%m%d%H%M").cast(int),
    "batch": CUTOFF.dt.to_string("run_%Y-%m-%d"),
    "target": pl.format("{} day ahead", H),
    "fold": pl.col("k"),
    "Durchlauf": pl.col("k") + 1,
    "day": H,
    "h_idx": H,
    "plazo": pl.format("M+{}", H),
    ".id": pl.col("k") + 1,
    "round": pl.col("k"),
    "Resample": pl.format("Slice{}", pl.col("k") + 1),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("stride", [5, 2])
@pytest.mark.parametrize("shops", [1, 3])
def test_every_column_of_the_schedule_gives_the_result_of_cutoffs(name, stride, shops):
    table = backtest(stride=stride, shops=shops)
    result = hr.combine(stated(table, **{name: COLUMNS[name]}))
    np.testing.assert_allclose(combined(result), combined(hr.combine(table.drop("h", "k"))), rtol=1e-12)
    assert result.roles.experts == ("a", "b")
    assert repr(name) in str(result)


@st.composite
def schedules(draw):
    """A table, the options that go with it, when each forecast was made, and when each outcome was known."""
    way = draw(st.sampled_from([*COLUMNS, "index", "round", "as of", "day-ahead", "unfinished", "delay", "local days"]))
    sizes = {"steps": st.integers(3, 6), "stride": st.integers(2, 6), "shops": st.integers(1, 3)}
    table = backtest(**{name: draw(size) for name, size in sizes.items()}, seed=draw(st.integers(0, 99)))
    made, known, options = CUTOFF, TIME, {}
    if way == "day-ahead":
        table, made = regular("h", 120), TIME.dt.truncate("1d") - timedelta(hours=12)
    elif way == "unfinished":
        table = regular("mo", 30, start=datetime(2020, 1, 1)).with_columns(stand=TIME - draw(st.integers(1, 27)) * DAY)
        made, known = pl.col("stand"), TIME.dt.offset_by("1mo")
    elif way == "delay":
        table, options = regular("d", 40), {"delay": draw(st.sampled_from([2, "2d", "48h"]))}
        made = TIME - 3 * DAY
    elif way == "local days":
        table, options, made = regular("d", 30, "Europe/Berlin"), {"delay": "1d"}, TIME.dt.offset_by("-2d")
    elif way == "round":
        table = table.with_columns(CUTOFF + 2 * DAY)
        made = pl.min_horizontal(CUTOFF, TIME) - DAY
    elif way == "as of":
        known = TIME + 3 * DAY
    made, known = table.select(made=made, known=known)
    if "k" in table.columns:
        name = {"index": "origin", "round": "reference_date", "as of": "cutoff"}.get(way, way)
        table = stated(table, **{name: COLUMNS.get(name, CUTOFF)})
    order = np.random.default_rng(draw(st.integers(0, 99))).permutation(table.height)
    return way, table[order], options, made[order], known[order]


def forecasts_of(way, table, known, options):
    if way == "index":
        return hr.combine(table.to_pandas().set_index(["shop", "origin", "ds"])).frame["combined"].to_numpy()
    if way == "as of":
        return combined(hr.combine(table.drop("y"), actuals=table.select("shop", "ds", "y", as_of=known)))
    return combined(hr.combine(table, **options))


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(schedules(), st.floats(0.2, 0.7), st.sampled_from([-20, 5, 1000]))
def test_changing_an_outcome_changes_no_forecast_made_before_it_was_known(case, share, change):
    way, table, options, made, known = case
    moment = known.sort()[int(share * len(known))]
    changed = table.with_columns(pl.col("y") + change * (known == moment).cast(int))
    before, after = (forecasts_of(way, rows, known, options) for rows in (table, changed))
    earlier = (made < moment).to_numpy()
    np.testing.assert_array_equal(after[earlier], before[earlier])
    assert earlier.all() or not np.array_equal(after, before)


def test_hourly_rows_are_day_ahead_unless_told_and_rows_with_no_outcome_use_all_that_is_known():
    table = regular("h", 120)
    noon = TIME.dt.truncate("1d") - timedelta(hours=12)
    result = hr.combine(table)
    np.testing.assert_array_equal(combined(result), combined(hr.combine(table.with_columns(cutoff=noon))))
    assert "day-ahead" in str(result).splitlines()[1] and "delay=0" in str(result)
    one_step = combined(hr.combine(table, delay=0))
    np.testing.assert_array_equal(one_step, combined(hr.combine(table.with_columns(cutoff=TIME - timedelta(hours=1)))))
    waiting = table.with_columns(table["y"].clone().scatter([110, 119], None))
    assert combined(hr.combine(waiting))[110] == combined(result)[110]
    last = table.with_columns(table["y"].clone().scatter(119, None))
    assert prepared(last).keys["known"][119] == table["ds"][118]


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata"])
def test_the_day_before_is_the_local_one_even_if_the_times_have_bare_offsets(zone):
    table = regular("h", 24 * 4, zone)
    text = table.with_columns(TIME.dt.to_string("%Y-%m-%dT%H:%M:%S%:z"))
    assert prepared(text).keys["known"].dt.convert_time_zone(zone).dt.hour().unique().to_list() == [12]


@pytest.mark.parametrize(("name", "hours"), [("bis", 1), ("Zeit (UTC)", -2), ("utc_time", 5)])
def test_the_same_hours_on_another_clock_are_no_schedule(name, hours):
    table = regular("h", 72).select("y", "a", "b", (TIME + timedelta(hours=hours)).alias(name), von=TIME)
    roles = prepared(table).roles
    assert (roles.time, roles.cutoff, roles.ignored) == ("von", None, {name: "dates"})
    assert "day-ahead" in roles.schedule


@pytest.mark.parametrize("name", ["Hour Ending", "settlement_period"])
def test_a_day_in_numbered_parts_is_forecast_whole_on_the_day_before(name):
    table = regular("h", 96).with_columns(TIME.dt.date(), (TIME.dt.hour() + 1).alias(name))
    assert prepared(table).keys["known"].equals(table["ds"].cast(pl.Datetime) - timedelta(hours=12))
    with pytest.raises(ValueError, match="the series, or the parts of each day"):
        prepared(table.rename({name: "x"}))


def test_a_horizon_shows_through_missing_rows():
    table = stated(backtest(steps=9, stride=9, windows=20), x=H).sample(fraction=0.7, seed=0)
    assert prepared(table).roles.horizon == "x"


def test_a_cutoff_inside_a_month_waits_for_its_end_unless_months_are_dated_by_their_ends():
    months = regular("mo", 40, start=datetime(2020, 1, 1))
    table = months.with_columns(as_of=TIME.dt.offset_by("-1mo") + 14 * DAY)
    expected = combined(hr.combine(months, delay=1))
    for options in ({}, {"delay": "1mo"}):
        np.testing.assert_array_equal(combined(hr.combine(table, **options)), expected)
    ends = months.with_columns(ds=TIME.dt.month_end(), as_of=TIME + 14 * DAY)
    np.testing.assert_array_equal(combined(hr.combine(ends)), combined(hr.combine(months)))


def test_a_delay_in_months_treats_month_ends_as_it_does_month_starts():
    starts = regular("mo", 40, start=datetime(2020, 1, 1)).with_columns(cutoff=TIME.dt.offset_by("-1mo"))
    ends = starts.with_columns(pl.col("ds", "cutoff").dt.month_end())
    np.testing.assert_array_equal(combined(hr.combine(ends, delay="1mo")), combined(hr.combine(starts, delay="1mo")))


def test_a_horizon_counts_the_tables_own_days_across_weekends_and_holidays():
    days = [day for day in pl.date_range(date(2024, 1, 1), date(2024, 4, 30), eager=True) if day.weekday() < 5]
    del days[30]
    table = with_values(pl.DataFrame({"ds": days[3:], "cutoff": days[:-3], "shop": "only"}))
    result = hr.combine(table.drop("cutoff").with_columns(horizon=3))
    np.testing.assert_array_equal(combined(result), combined(hr.combine(table)))


def test_weekdays_hours_and_months_are_no_horizons():
    for step, part in (("d", TIME.dt.weekday()), ("d", TIME.dt.weekday() % 7), ("mo", TIME.dt.month())):
        roles = prepared(regular(step, 60).with_columns(x=part)).roles
        assert (roles.horizon, roles.experts) == (None, ("a", "b"))


def test_times_may_be_given_as_an_origin_and_a_horizon():
    table = backtest(stride=1, windows=30)
    expected = combined(hr.combine(table.drop("h", "k")))
    origins = table.drop("ds", "k").rename({"cutoff": "forecast_date"})
    np.testing.assert_array_equal(combined(hr.combine(origins)), expected)
    with pytest.raises(ValueError, match="when the forecasts were made; pass cutoff='date'"):
        hr.combine(origins.rename({"forecast_date": "date"}))
    np.testing.assert_array_equal(
        combined(hr.combine(origins.rename({"forecast_date": "date"}), cutoff="date")), expected
    )


def test_origins_that_are_numbers():
    table = backtest().drop("h", "k").with_columns(pl.col("ds", "cutoff").dt.ordinal_day())
    np.testing.assert_array_equal(combined(hr.combine(table.rename({"cutoff": "x"}))), combined(hr.combine(table)))


def test_what_can_be_read_in_two_ways_names_the_flag():
    table = backtest(stride=1, windows=4)
    expected, unclear = combined(hr.combine(table.drop("h", "k"))), stated(table, n=pl.col("k") + 1)
    with pytest.raises(ValueError, match=r"'n'.*horizon=, fold= or series="):
        hr.combine(unclear)
    np.testing.assert_array_equal(combined(hr.combine(unclear, fold="n")), expected)
    np.testing.assert_array_equal(combined(hr.combine(stated(table, n=H), horizon="n")), expected)
    with pytest.raises(ValueError, match=r"both 'p' and 'q' could be the cutoff"):
        hr.combine(stated(table, p=CUTOFF, q=CUTOFF - DAY))


def test_a_copy_counts_once_and_a_conflict_is_refused():
    table = backtest().drop("h", "k")
    once, twice = hr.combine(table), hr.combine(pl.concat([table, table[3:9]]))
    np.testing.assert_array_equal(combined(twice), np.append(combined(once), combined(once)[3:9]))
    assert twice.certificate == once.certificate
    assert "counted once: 6 rows" in str(twice)
    with pytest.raises(ValueError, match=r"row 40 .*same time and cutoff"):
        hr.combine(pl.concat([table, table[3].with_columns(pl.col("y") + 1)]))


def test_the_hour_that_autumn_repeats_is_neither_a_copy_nor_a_conflict():
    table = regular("h", 72, "UTC", datetime(2026, 10, 24))
    table = table.with_columns(TIME.dt.convert_time_zone("Europe/Berlin").dt.replace_time_zone(None))
    result = hr.combine(table.with_columns(cutoff=TIME.dt.truncate("1d") - timedelta(hours=12)))
    assert result.scores.combined.rows == 72


@pytest.mark.parametrize("name", ["erstellt", "échéance", "fh", "Durchlauf"])
def test_a_state_keeps_the_schedule_and_the_series_that_a_few_rows_cannot_show(tmp_path, name):
    table = backtest(shops=2)
    rows = stated(table, **{name: COLUMNS[name]}).with_columns(nr=pl.col("shop").str.slice(-1).cast(int)).drop("shop")
    hr.combine(rows.filter(table["k"] < 7), state=tmp_path / "state")
    last = rows.filter(table["k"] == 7).head(2)
    result = hr.combine(last, state=tmp_path / "state")
    np.testing.assert_allclose(combined(result), combined(hr.combine(rows))[35:37], rtol=1e-10)


def test_a_state_that_began_a_day_ahead_stays_so(tmp_path):
    table = regular("h", 100)
    hr.combine(table[:99], state=tmp_path / "state")
    with pytest.raises(ValueError, match="began with day-ahead"):
        hr.combine(table[99], state=tmp_path / "state", delay=0)
    assert combined(hr.combine(table[99], state=tmp_path / "state")) == pytest.approx(combined(hr.combine(table))[99])


def mixed(months=14):
    """Monthly, weekly and daily series, each forecast one step ahead, and the moment at which each period ends."""
    parts = []
    for step, rows in (("mo", months), ("w", 4 * months), ("d", 30 * months)):
        table = regular(step, rows, start=datetime(2024, 1, 1)).with_columns(shop=pl.lit(step))
        parts.append(table.with_columns(cutoff=TIME.dt.offset_by(f"-1{step}"), ends=TIME.dt.offset_by(f"1{step}")))
    return pl.concat(parts).sample(fraction=1, shuffle=True, seed=0)


@pytest.mark.parametrize(
    ("name", "column"), [("note", pl.lit("")), ("cutoff", CUTOFF), ("horizon", 1), ("made", TIME - DAY / 2)]
)
@pytest.mark.parametrize("shop", ["mo", "w", "d"])
def test_among_series_of_other_frequencies_no_forecast_sees_an_unfinished_period(name, column, shop):
    table = mixed()
    rows = table.with_columns(stated=column).drop("cutoff", "ends").rename({"stated": name})
    changed = (table["shop"] == shop) & (table["ds"] == datetime(2024, 7, 1))
    before, after = (combined(hr.combine(rows.with_columns(pl.col("y") + size * changed.cast(int)))) for size in (0, 5))
    earlier = (table["ds"] < table["ends"].filter(changed)[0]).to_numpy()
    np.testing.assert_array_equal(after[earlier], before[earlier])
    assert (after != before)[(table["shop"] != shop).to_numpy()].any()
    rows = rows.rename({"ds": "period_start"})
    alone = combined(hr.combine(rows.filter(shop=shop), pool=False))
    np.testing.assert_allclose(combined(hr.combine(rows, pool=False))[(table["shop"] == shop).to_numpy()], alone)


@pytest.mark.parametrize("lead", [{}, {"cutoff": CUTOFF}, {"horizon": 1}])
def test_a_week_that_may_be_dated_by_its_end_sees_none_of_its_own_days(lead):
    table = mixed().with_columns(**lead).select("ds", "shop", "y", "a", "b", *lead)
    changed = (table["shop"] == "d") & (table["ds"] == datetime(2024, 7, 2))
    before, after = (
        combined(hr.combine(table.with_columns(pl.col("y") + size * changed.cast(int)))) for size in (0, 5)
    )
    assert table.filter(after != before, shop="w")["ds"].min() == datetime(2024, 7, 15)


@pytest.mark.parametrize("name", ["cutoff", "ts"])
def test_epoch_cutoffs_beside_hours_need_a_zone_or_the_flag(name):
    zoned = regular("h", 96, "America/New_York").with_columns(cutoff=TIME.dt.truncate("1d") - DAY / 4)
    bare = zoned.with_columns(pl.col("ds", "cutoff").dt.replace_time_zone(None))
    for table, flags in ((zoned, {}), (bare, {"cutoff": name})):
        epochs = table.with_columns(CUTOFF.dt.epoch("s")).rename({"cutoff": name})
        np.testing.assert_array_equal(combined(hr.combine(epochs, **flags)), combined(hr.combine(table)))
    with pytest.raises(ValueError, match=r"no zone.*cutoff"):
        hr.combine(epochs)


@pytest.mark.parametrize("name", ["cutoff", "issued", "ts"])
@pytest.mark.parametrize("stride", [5, 2])
def test_epoch_cutoffs_in_a_long_table(name, stride):
    table = backtest(stride=stride).drop("h", "k")
    epochs = table.with_columns(CUTOFF.dt.epoch("s")).rename({"cutoff": name})
    long = epochs.unpivot(["a", "b"], index=["shop", "ds", name, "y"], variable_name="model")
    np.testing.assert_allclose(combined(hr.combine(long)), combined(hr.combine(table)))


@pytest.mark.parametrize("name", ["cutoff", "issued"])
def test_of_each_models_own_epoch_the_earliest_counts(name):
    table = backtest().drop("h", "k")
    long = table.unpivot(["a", "b"], index=["shop", "ds", "cutoff", "y"], variable_name="model")
    long = long.with_columns(CUTOFF.dt.epoch("s") + 86_400 * (pl.col("model") == "a")).rename({"cutoff": name})
    np.testing.assert_allclose(combined(hr.combine(long)), combined(hr.combine(table)))


@pytest.mark.parametrize("factor", [0, 1000])
def test_a_stray_epoch_is_refused_and_does_not_hide_its_column(factor):
    table = stated(backtest(), issued=CUTOFF.dt.epoch("s") * pl.when(pl.int_range(40) == 7).then(factor).otherwise(1))
    with pytest.raises(ValueError, match=r"row 7.*no moment"):
        hr.combine(table)


@pytest.mark.parametrize("time", [TIME.dt.epoch("d") + 25_569, TIME.dt.epoch("s")])
def test_epoch_cutoffs_beside_times_in_another_unit_are_refused(time):
    with pytest.raises(ValueError, match="another unit"):
        hr.combine(stated(backtest(), issued=CUTOFF.dt.epoch("ms")).with_columns(time))


def test_amounts_as_large_as_epochs_stay_models():
    table = regular("d", 60).with_columns((pl.col("y", "a", "b") * 1000 + 1.79e9).round())
    roles = prepared(table).roles
    assert (roles.cutoff, roles.experts) == (None, ("a", "b"))


@pytest.mark.parametrize("horizon", [1 - H, H - 6])
def test_negative_horizons_that_may_be_a_nowcasts_name_the_flag(horizon):
    with pytest.raises(ValueError, match=r"nowcast.*cutoff"):
        hr.combine(stated(backtest(), horizon=horizon))


@pytest.mark.parametrize("horizon", [H - 2, H - 4, -H])
def test_a_state_keeps_the_direction_of_its_horizons(tmp_path, horizon):
    table = stated(backtest(), horizon=horizon)
    hr.combine(table[:35], state=tmp_path / "state")
    result = hr.combine(table[35:], state=tmp_path / "state")
    np.testing.assert_allclose(combined(result), combined(hr.combine(stated(backtest(), horizon=H)))[35:], rtol=1e-10)


def test_a_delay_in_steps_holds_an_outcome_back_from_faster_series_too():
    table = mixed().drop("cutoff", "ends")
    changed = (table["shop"] == "w") & (table["ds"] == datetime(2024, 7, 1))
    before, after = (
        combined(hr.combine(table.with_columns(pl.col("y") + size * changed.cast(int)), delay=2)) for size in (0, 5)
    )
    assert table["ds"].filter(after != before).min() == datetime(2024, 7, 22)


def test_a_state_remembers_each_series_frequency():
    table = mixed().drop("ends")
    today = prepared(table.filter(ds=datetime(2024, 7, 1)), earlier=prepared(table, earlier={}).record).keys
    assert (today.sort("series")["arrives"].dt.day()).to_list() == [1, 31, 7]


def test_hourly_rows_beside_daily_ones_are_still_forecast_a_day_ahead():
    table = pl.concat([regular("d", 200).with_columns(shop=pl.lit("daily")), regular("h", 72)])
    known = prepared(table).keys.filter(series="only")["known"]
    assert known.dt.hour().unique().to_list() == [12]


def test_a_delay_in_steps_skips_weekends():
    days = regular("d", 60).filter(TIME.dt.weekday() <= 5)
    table = days.with_columns(cutoff=TIME.shift()).slice(1)
    np.testing.assert_array_equal(combined(hr.combine(table, delay=2)), combined(hr.combine(days[1:], delay=2)))


def last_points(ahead, rows=200):
    """A backtest that keeps only the last step of each window, and does not say which step that is."""
    table = regular("d", rows + 20).drop("shop")
    heard = pl.col("y").shift(ahead)
    return table.with_columns(a=heard, b=heard.ewm_mean(alpha=0.7)).slice(20)


@pytest.mark.parametrize("ahead", [1, 2, 5, 14])
def test_errors_betray_a_horizon_that_no_column_gives(ahead):
    table = last_points(ahead)
    result = hr.combine(table)
    np.testing.assert_array_equal(combined(result), combined(hr.combine(table, delay=ahead - 1)))
    assert f"{ahead if ahead > 1 else 'one'} step" in result.roles.schedule


def test_errors_that_merely_drift_or_one_seasonal_model_betray_no_horizon():
    table = last_points(1)
    drift = np.cumsum(np.random.default_rng(1).normal(size=table.height))
    for rows in (table.with_columns(pl.col("a", "b") + drift), table.with_columns(b=last_points(7)["a"])):
        assert "known" not in prepared(rows).keys.columns


def test_a_state_keeps_the_horizon_that_the_errors_showed(tmp_path):
    table = last_points(5)
    hr.combine(table[:-3], state=tmp_path / "state")
    np.testing.assert_allclose(
        combined(hr.combine(table[-3:], state=tmp_path / "state")), combined(hr.combine(table))[-3:]
    )


def test_windows_put_end_to_end_with_nothing_to_mark_them_are_refused():
    with pytest.raises(ValueError, match=r"backtest's windows.*fold="):
        hr.combine(backtest(stride=1).drop("cutoff", "h", "k"))


NUMBERED_HOURS = [TIME.dt.epoch("s"), TIME.dt.epoch("ms"), TIME.dt.to_string("%Y%m%d%H").cast(int)]


@pytest.mark.parametrize("hours", NUMBERED_HOURS, ids=["seconds", "milliseconds", "digits"])
@pytest.mark.parametrize("name", ["time", "Zeit"])
def test_hours_written_as_numbers_are_day_ahead_too(hours, name, tmp_path):
    table = regular("h", 120).drop("shop")
    numbered, expected = table.with_columns(hours.alias(name)).drop("ds"), combined(hr.combine(table))
    np.testing.assert_allclose(combined(hr.combine(numbered)), expected)
    np.testing.assert_allclose(combined(hr.combine(numbered.drop("y"), actuals=numbered.select(name, "y"))), expected)
    hr.combine(numbered[:72], state=tmp_path / "s")
    np.testing.assert_allclose(combined(hr.combine(numbered[72:], state=tmp_path / "s")), expected[72:])


def test_large_ids_are_no_moments_and_a_state_that_began_with_numbers_keeps_them():
    table = regular("h", 50).drop("shop")
    assert prepared(table.with_columns(ds=1_700_000_000 + pl.int_range(50))).keys.schema["time"] == pl.Int64
    earlier = {"columns": {"a": True, "b": True}}
    assert prepared(table.with_columns(NUMBERED_HOURS[0]), earlier=earlier).keys.schema["time"] == pl.Int64


@pytest.mark.parametrize("name", ["valid_time", "gültig"])
@pytest.mark.parametrize("shops", [1, 2])
def test_a_time_beside_later_dates_with_the_outcomes_is_the_cutoff(name, shops):
    table = backtest(stride=2, shops=shops).drop("h", "k")
    result = hr.combine(table.rename({"cutoff": "time", "ds": name}))
    np.testing.assert_allclose(combined(result), combined(hr.combine(table)))


def test_later_dates_of_another_kind_leave_the_time_alone():
    table = backtest(shops=2).drop("h", "k", "cutoff")
    roles = prepared(table.with_columns(delivered=TIME + pl.duration(days=pl.int_range(pl.len()) % 7))).roles
    assert (roles.time, roles.cutoff) == ("ds", None)


def test_folds_are_known_with_rows_missing():
    table = backtest(steps=7, stride=7, windows=30)
    kept = np.random.default_rng(1).random(table.height) > 0.1
    assert prepared(stated(table, pli=pl.col("k")).filter(kept)).roles.fold == "pli"


@pytest.mark.parametrize("name", ["fold", "step"])
def test_a_state_may_begin_with_one_window(name, tmp_path):
    table = stated(backtest(), **{name: COLUMNS[name]})
    hr.combine(table[:5], state=tmp_path / "s")
    np.testing.assert_allclose(combined(hr.combine(table[5:], state=tmp_path / "s")), combined(hr.combine(table))[5:])


def test_a_model_called_fold_sets_no_schedule():
    table = regular("d", 80).with_columns(fold=pl.col("y").round() + pl.int_range(80) % 2)
    assert prepared(table).roles.experts == ("a", "b", "fold")
