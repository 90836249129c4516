"""Tables as a forecasting library gives them from day to day: fresh forecasts have no cutoff and no outcome."""

import numpy as np
import pandas as pd
import pytest

import hedgerow as hr

KEYS = ["unique_id", "ds"]


def windows(calendar="D", horizon=3):
    """A cross-validation table with 12 cutoffs, and the times."""
    times = np.arange(20) if calendar == "numbers" else pd.date_range("2024-01-01", periods=20, freq=calendar)
    generator, rows = np.random.default_rng(0), []
    for series in "ab":
        truth = generator.normal(size=20)
        for made in range(12):
            for t in range(made + 1, made + 1 + horizon):
                rows.append((series, times[t], times[made], *(truth[t] + generator.normal(size=3) * [0, 0.3, 1])))
    return pd.DataFrame(rows, columns=[*KEYS, "cutoff", "y", "ets", "arima"]), times


def fresh(table, today):
    return table[table.cutoff == today].drop(columns=["cutoff", "y"])


def known(table, today):
    rows = table[table.cutoff < today]
    return rows.assign(y=rows.y.where(rows.ds <= today))


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.mark.parametrize("calendar", ["D", "MS", "B", "numbers"])
def test_fresh_forecasts_under_a_cross_validation_are_made_at_its_end(calendar):
    table, times = windows(calendar)
    today = fresh(table, times[10])
    result = hr.combine(pd.concat([table[table.ds <= times[10]], today]), history=True)
    np.testing.assert_allclose(result.frame.combined[-6:], hr.combine(table).frame.combined[today.index], rtol=1e-12)
    assert result.frame.cutoff[-6:].isna().all()


@pytest.mark.parametrize(("calendar", "horizon"), [("D", 3), ("MS", 1), ("B", 1), ("numbers", 3)])
@pytest.mark.parametrize("outcomes", ["bare", "bare, together", "cross-validation", "cross-validation, together"])
def test_daily_runs_with_no_cutoffs_equal_one_run(state, calendar, horizon, outcomes):
    table, times = windows(calendar, horizon)
    whole = hr.combine(table)
    hr.combine(known(table, times[8]), state=state)
    for day in times[8:12]:
        today, news = fresh(table, day), table[table.ds <= day]
        if outcomes.startswith("bare"):
            news = news.loc[news.ds == day, [*KEYS, "y"]].drop_duplicates()
        if outcomes.endswith("together"):
            today = pd.concat([news, today])
        else:
            hr.combine(news, state=state)
        result = hr.combine(today, state=state)
        issued = result.frame.combined[-2 * horizon :]
        np.testing.assert_allclose(issued, whole.frame.combined[issued.index], rtol=1e-10)
        assert (result.daily.issued, result.daily.backdated) == (2 * horizon, 0)
    last = hr.combine(table, state=state)
    assert (last.daily.issued, last.certificate.rounds) == (0, len(table))
    again = hr.combine(fresh(table, times[9]), state=state)
    assert again.daily.issued == 0
    np.testing.assert_allclose(again.frame.combined, whole.frame.combined[again.frame.index], rtol=1e-10)


def test_an_old_file_with_outcomes_filled_in_is_not_issued_again(state):
    table, times = windows()
    hr.combine(table[table.ds <= times[8]], state=state)
    today = fresh(table, times[8])
    first = hr.combine(today, state=state)
    filled = today.assign(y=table.y.where(table.ds == times[9]))
    later = hr.combine(filled, state=state)
    assert (later.daily.issued, later.daily.learnt) == (0, 2)
    assert later.frame.combined.equals(first.frame.combined)
    hr.combine(fresh(table, times[9]), state=state)
    with pytest.raises(ValueError, match=r"forecast more than once.*without the forecasts"):
        hr.combine(filled, state=state)


def test_a_new_series_goes_by_the_calendar_of_the_others(state):
    table, times = windows()
    hr.combine(table[(table.ds <= times[8]) & (table.unique_id == "a")], state=state)
    assert hr.combine(fresh(table, times[8]), state=state).daily.issued == 6
    assert hr.combine(table[table.cutoff == times[8]], state=state).daily.issued == 0


def test_what_is_in_doubt_is_refused_with_advice(state):
    table, times = windows()
    past, today = table[table.ds <= times[8]], fresh(table, times[8])
    with pytest.raises(ValueError, match="no column 'y' for target="):
        hr.combine(today, state=state)
    with pytest.raises(ValueError, match="no later than an outcome"):
        hr.combine(pd.concat([past, fresh(table, times[6])]))
    with pytest.raises(ValueError, match=r"row 0 .*has forecasts and an outcome.* cutoff="):
        hr.combine(past.assign(cutoff=past.cutoff.where(past.index > 0)))
    hr.combine(past, state=state)
    before = state.read_bytes()
    with pytest.raises(ValueError, match="times seem to be missing"):
        hr.combine(fresh(table, times[9]), state=state)
    with pytest.raises(ValueError, match="pass target='sales'"):
        hr.combine(today.assign(sales=1.5), state=state)
    with pytest.raises(ValueError, match="was started with"):
        hr.combine(today.drop(columns="unique_id")[:3], state=state)
    assert state.read_bytes() == before


@pytest.mark.parametrize("options", [{"quantiles": [0.1, 0.9]}, {"pool": True}, {"delay": "2d"}], ids=str)
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_fresh_forecasts_keep_to_the_other_options(state, options, zone):
    table, times = windows()
    past, today = table[table.ds <= times[8]], fresh(table, times[8])

    def run(part, **more):
        dates = {name: part[name].dt.tz_localize(zone) for name in ("ds", "cutoff") if name in part}
        return hr.combine(part.assign(**dates), **options, **more, history=True)

    run(past, state=state)
    result = run(today, state=state)
    columns = list(result.columns)
    np.testing.assert_allclose(result.frame[columns], run(table).frame.loc[today.index, columns], rtol=1e-10)
    assert "6 forecasts issued" in hr.combination_report(result).html()
