"""Long tables, outcomes in a second table, and other libraries' backtests give the result of the plain wide table."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from forecast_tables import combined, panel, prepared, stream, table

import hedgerow as hr
from hedgerow.forecasting.inputs.entries import entries_of

MODELS, KEYS = ["m0", "m1", "m2", "m3"], ["unique_id", "ds", "cutoff"]
WIDE = panel(gaps=0).with_columns(pl.col("ds", "cutoff").cast(pl.Date)).select(*KEYS, "y", *MODELS)
LONG = WIDE.unpivot(MODELS, index=[*KEYS, "y"], variable_name="model").drop_nulls("value")
DAY = timedelta(days=1)


@pytest.fixture(scope="module")
def expected():
    return hr.combine(WIDE).frame


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ({}, {}),
        ({"model": "Model ID", "value": "forecast"}, {}),
        ({"model": "who", "value": "what"}, {"model": "who"}),
        ({"unique_id": "Filiale", "cutoff": "erstellt"}, {}),
    ],
)
def test_a_long_table_has_one_row_a_forecast(expected, names, options):
    assert hr.combine(LONG.rename(names), **options).frame.equals(expected.rename(names, strict=False))


def test_a_long_table_keeps_the_order_of_first_appearance_and_the_kind_of_frame(expected):
    shuffled = LONG.sample(fraction=1, shuffle=True, seed=0)
    ordered = shuffled.select(KEYS).unique(maintain_order=True).join(expected, KEYS, maintain_order="left")
    for frame in (shuffled.to_pandas(), shuffled.to_arrow()):
        result = hr.combine(frame)
        assert type(result.frame) is type(frame)
        np.testing.assert_array_equal(result.frame["combined"], ordered["combined"])


def test_what_differs_between_models_is_named_and_their_earliest_date_is_the_cutoff(expected):
    late = pl.col("cutoff") + pl.duration(hours=3 * (pl.col("model") == "m1"))
    frame = LONG.with_columns(pl.col("ds", "cutoff").cast(pl.Datetime)).with_columns(
        error=pl.col("y") - pl.col("value")
    )
    result = hr.combine(
        frame.with_columns(made=late, h=(pl.col("ds") - pl.col("cutoff")).dt.total_days()).drop("cutoff")
    )
    np.testing.assert_array_equal(combined(result), expected["combined"])
    assert "error (not the same for every model)" in str(result)


def test_models_of_a_long_table_can_be_chosen_ignored_and_benchmarks():
    fewer = combined(hr.combine(WIDE.drop("m1")))
    for options in ({"ignore": "m1"}, {"benchmark": "m1"}, {"experts": ["m0", "m2", "m3"]}):
        for frame in (LONG, WIDE):
            np.testing.assert_array_equal(combined(hr.combine(frame, **options)), fewer)
    assert hr.combine(LONG, benchmark="m1").roles.benchmarks == ("m1",)


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (pl.concat([LONG, LONG[5].with_columns(value=0.0)]), {}, r"row 5 .*another value"),
        (LONG.with_columns(LONG["y"].clone().scatter(300, 0)), {"model": "model"}, r"row 300 .*another model's"),
        (LONG.with_columns(LONG["value"].cast(str).scatter(300, "x")), {}, r"row 300 .*'value'.*not a number"),
        (LONG.with_columns(pl.col("model").replace("m1", "y")), {}, "a model is called 'y'"),
        (LONG.rename({"model": "who"}), {}, "'who'.*model= or series="),
    ],
)
def test_refusals_of_long_tables(frame, options, cause):
    with pytest.raises(ValueError, match=cause):
        hr.combine(frame, **options)


def test_a_model_of_car_is_a_series():
    frame = WIDE.select("ds", "cutoff", "y", model="unique_id", forecast="m0")
    assert (prepared(frame).roles.series, prepared(frame).roles.experts) == ("model", ("forecast",))


def test_levels_in_the_rows_of_a_long_table_need_no_option_and_any_precision():
    rows = [LONG.with_columns(pl.col("value") + shift, quantile=level) for level, shift in ((0.1, -1), (0.9, 1))]
    result = hr.combine(pl.concat(rows).cast({"quantile": pl.Float32}))
    wide = WIDE.with_columns((pl.col(MODELS) + by).name.suffix(f"_q{q}") for q, by in ((0.1, -1), (0.9, 1))).drop(
        MODELS
    )
    np.testing.assert_array_equal(combined(result), combined(hr.combine(wide, quantiles="all")).T.ravel())
    assert list(result.coverage) == [0.1, 0.9]


@pytest.mark.parametrize("classes", [["home", "draw", "away"], [0, 1, 2]])
def test_classes_in_rows_are_events_of_their_own(classes):
    generator = np.random.default_rng(0)
    happened = generator.integers(3, size=30)
    rows = [
        (time, model, label, classes[happened[time]], chance)
        for time in range(30)
        for model in "ab"
        for label, chance in zip(classes, generator.dirichlet([2, 2, 2]), strict=True)
    ]
    frame = pl.DataFrame(rows, ["time", "model", "class", "y", "value"], orient="row")
    for given in (frame, frame.with_columns(y=(pl.col("y") == pl.col("class")).cast(int))):
        found = prepared(given)
        assert (found.roles.classes, found.roles.series, found.roles.experts) == ("class", None, ("a", "b"))
        assert found.outcomes["outcome"].to_list() == np.eye(3)[happened].ravel().tolist()


ACTUALS = WIDE.select("unique_id", "ds", "y").unique(maintain_order=True)


@pytest.mark.parametrize("frame", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize("names", [{}, {"ds": "date", "y": "sales"}, {"unique_id": "item_id", "y": "value"}])
def test_outcomes_may_come_in_a_second_table(expected, frame, names):
    result = hr.combine(frame.drop("y"), actuals=ACTUALS.reverse().with_row_index("id").rename(names))
    assert result.frame.select(expected.columns).equals(expected)


def test_the_actuals_may_be_a_pandas_series(expected):
    actuals = ACTUALS.to_pandas().set_index(["unique_id", "ds"])["y"]
    np.testing.assert_array_equal(combined(hr.combine(WIDE.drop("y"), actuals=actuals)), expected["combined"])


def test_a_series_that_the_actuals_lack_is_named():
    assert "not scored: the series s1" in str(
        hr.combine(WIDE.drop("y"), actuals=ACTUALS.filter(pl.col("unique_id") != "s1"))
    )


def test_a_label_typed_once_with_a_hard_space_is_the_same_series(expected):
    labels = WIDE["unique_id"].str.replace("s", "shop ").scatter(9, "shop\u00a00")
    np.testing.assert_array_equal(combined(hr.combine(WIDE.with_columns(labels))), expected["combined"])


def test_labels_of_the_actuals_are_matched_and_their_faults_named(expected, tmp_path):
    number = pl.col("unique_id").str.slice(1)
    ACTUALS.with_columns(number.cast(int)).write_csv(tmp_path / "actuals.csv")
    result = hr.combine(WIDE.drop("y").with_columns(number.str.zfill(2)), actuals=tmp_path / "actuals.csv")
    np.testing.assert_array_equal(combined(result), expected["combined"])
    for actuals, cause in (
        (pl.concat([ACTUALS, ACTUALS[2].with_columns(y=0.0)]), r"actuals, row at position 75.*another outcome"),
        (ACTUALS.with_columns(pl.col("unique_id") + "x"), "no row has the same 'unique_id'"),
        (ACTUALS.filter(unique_id="s0").drop("unique_id"), "actuals has no such column"),
    ):
        with pytest.raises(ValueError, match=cause):
            hr.combine(WIDE.drop("y"), actuals=actuals)


def test_first_releases_are_learnt_when_they_came_and_the_latest_are_scored():
    first = ACTUALS.with_columns(pl.col("y") - 1, as_of=pl.col("ds") + 2 * DAY)
    result = hr.combine(WIDE.drop("y"), actuals=pl.concat([ACTUALS.with_columns(as_of=pl.col("ds") + 90 * DAY), first]))
    issued = combined(hr.combine(WIDE.with_columns(pl.col("y") - 1), delay="2d"))
    np.testing.assert_allclose(combined(result), issued, rtol=1e-12)
    assert result.scores.combined.loss == pytest.approx(np.mean((issued - WIDE["y"].to_numpy()) ** 2))


def test_a_melted_copy_of_the_outcome_or_error_is_no_model(expected):
    wide = WIDE.with_columns(sold="y", miss=pl.col("y") - pl.col("m1"))
    result = hr.combine(wide.unpivot(index=[*KEYS, "y"]).drop_nulls("value"))
    assert list(result.roles.ignored) == ["sold", "miss"]
    np.testing.assert_allclose(combined(result), expected["combined"])


def test_first_releases_that_run_low_are_learnt_as_earlier_ones_were_revised():
    forecasts, outcomes = stream(120)
    days = pl.date_range(date(2024, 1, 1), date(2024, 4, 29), eager=True)
    frame = table(forecasts, outcomes, ds=days)
    first = frame.select("ds", pl.col("y") * 0.8, as_of="ds")
    final = frame.select("ds", "y", as_of=pl.col("ds") + 3 * DAY)

    def result(final):
        return hr.combine(frame.drop("y"), actuals=pl.concat([first, final]))

    issued = combined(result(final))
    assert np.mean(issued[60:] - outcomes[60:]) == pytest.approx(0, abs=0.3)  # as published, it would be -10
    changed = combined(result(final.with_columns(pl.col("y") + 9 * (pl.col("as_of") >= days[70]))))
    np.testing.assert_array_equal(changed[:71], issued[:71])
    assert (changed[90:] != issued[90:]).all()


def test_with_a_state_the_actuals_settle_earlier_runs_forecasts(expected, tmp_path):
    for today in WIDE["cutoff"].unique().sort()[:9]:
        made = WIDE["cutoff"] == today
        result = hr.combine(
            WIDE.filter(made).drop("y"), actuals=ACTUALS.filter(pl.col("ds") <= today), state=tmp_path / "s"
        )
    np.testing.assert_allclose(result.frame["combined"], expected["combined"].filter(made), rtol=1e-10)


def test_several_columns_may_name_a_series_and_coarser_ones_are_left_out(expected):
    labels = {"s0": ("a|b", 1, "north"), "s1": ("a|b", 2, "north"), "s2": ("c", 1, "south")}
    columns = pl.DataFrame([labels[name] for name in WIDE["unique_id"]], ["store", "Artikel", "Gebiet"], orient="row")
    frame = WIDE.drop("unique_id").hstack(columns)
    for options in ({}, {"series": ["store", "Artikel"], "ignore": "Gebiet"}):
        result = hr.combine(frame, **options)
        np.testing.assert_allclose(combined(result), expected["combined"], rtol=1e-12)
        assert (result.roles.series_columns, list(result.roles.ignored)) == (("store", "Artikel"), ["Gebiet"])
    found = prepared(frame)
    assert found.roles.series_labels(found.keys["series"]).equals(columns.drop("Gebiet").cast(pl.String))


@pytest.mark.parametrize(
    "extras",
    [
        {"m0-lo-80": -1, "m0-hi-80": 1},  # statsforecast, mlforecast
        {"m0-median": 0.01, "m0-lo-80.0": -1, "m0-hi-80.0": 1, "m0-loc": 0, "m0-scale": -49, "m0-df": -45},
        {"m0_ql0.1": -1, "m0_ql0.9": 1, "m0-mu-1": 1, "m0-std-1": -49},  # neuralforecast
        {"m0_lower": -1, "m0_upper": 1},  # Prophet
        {"m0_q0.050": -1, "m0_q0.950": 1},  # darts
    ],
)
def test_what_libraries_add_beside_a_model_is_no_model(expected, extras):
    result = hr.combine(WIDE.with_columns(**{name: pl.col("m0") + shift for name, shift in extras.items()}))
    np.testing.assert_array_equal(combined(result), expected["combined"])
    assert list(result.roles.ignored) == list(extras)


def test_the_parts_of_prophets_forecast_are_no_models():
    rows = table(*stream(30), ds=np.arange(30)).select(
        "ds", trend="m1", yhat_lower=pl.col("m0") - 1, yhat_upper=pl.col("m0") + 1, additive_terms=1.5, yhat="m0", y="y"
    )
    assert prepared(rows).roles.experts == ("yhat",)


def test_prophets_predictions_leave_only_yhat():
    rows = table(*stream(30), ds=np.arange(30))
    parts = dict.fromkeys(["additive_terms", "weekly", "yearly", "Christmas Day", "extra_regressors_additive"], "m2")
    parts |= {"trend": "m1", "yhat": "m0"}
    ends = {"": 0, "_lower": -1, "_upper": 1}
    columns = {name + end: pl.col(model) + shift for name, model in parts.items() for end, shift in ends.items()}
    columns |= {f"multiplicative_terms{end}": 0.0 for end in ends}
    assert prepared(rows.select("ds", "y", arima="m2", **columns)).roles.experts == ("arima", "yhat")
    no_intervals = {name: model for name, model in parts.items() if name != "Christmas Day"}
    assert prepared(rows.select("ds", "y", **no_intervals)).roles.experts == ("yhat",)


def test_autogluons_backtest_predictions(expected):
    names = {"unique_id": "item_id", "ds": "timestamp"}
    windows = {
        (model, number): rows.select(
            "unique_id", "ds", mean=model, **{"0.1": pl.col(model) - 1, "0.9": pl.col(model) + 1}
        )
        for model in MODELS
        for number, rows in enumerate(WIDE.sort("cutoff").partition_by("cutoff"))
    }
    indexed = {key: rows.rename(names).to_pandas().set_index(list(names.values())) for key, rows in windows.items()}
    actuals = ACTUALS.rename(names | {"y": "target"}).to_pandas().set_index(list(names.values()))
    predictions = pd.concat(indexed, names=["model", "window"])
    result = hr.combine(predictions, actuals=actuals)
    np.testing.assert_allclose(
        result.frame["combined"], expected.sort("cutoff", "unique_id", "ds")["combined"], rtol=1e-12
    )
    levels = hr.combine(predictions, actuals=actuals, quantiles="all")
    assert levels.columns == ("combined-q0.1", "combined-q0.5", "combined-q0.9")
    assert levels.weights.experts == tuple(MODELS)


def test_darts_historical_forecasts_put_end_to_end():
    one = WIDE.filter(unique_id="s0").drop("unique_id")
    windows = [
        rows.drop("cutoff").to_pandas().set_index("ds").rename_axis("Month") for rows in one.partition_by("cutoff")
    ]
    result = hr.combine(pd.concat(windows, keys=range(len(windows)), names=["window"]))
    np.testing.assert_array_equal(result.frame["combined"], combined(hr.combine(one)))


def test_a_models_name_may_be_retyped_unless_both_spellings_forecast_the_same(expected):
    assert hr.combine(LONG.with_columns(LONG["model"].clone().scatter(0, "M0 "))).frame.equals(expected)
    assert hr.combine(LONG.with_columns(pl.col("model").replace("m1", "M0"))).roles.experts == ("m0", "M0", "m2", "m3")


def test_the_entries_carry_the_tables_own_horizons_and_a_point_benchmark_at_the_median():
    frame = WIDE.with_columns(horizon=(pl.col("ds") - pl.col("cutoff")).dt.total_days() - 1)
    entries = entries_of(prepared(frame, quantiles=[0.1, 0.5], benchmark="m0"), "pinball")
    assert entries.keys["horizon"].to_list() == 2 * frame["horizon"].to_list()
    np.testing.assert_array_equal(entries.benchmarks["m0"].reshape(2, -1), [np.full(WIDE.height, np.nan), WIDE["m0"]])
