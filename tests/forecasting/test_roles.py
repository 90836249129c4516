import json
import pickle
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from forecast_tables import panel, prepared, skipped

from hedgerow.tables.cells import CellError

ROWS = 30
RNG = np.random.default_rng(0)
Y = 500 + 40 * RNG.normal(size=ROWS)
DAYS = [f"2024-01-{day + 1:02}" for day in range(ROWS)]
TABLE = pl.DataFrame({"time": DAYS, "y": Y, "a": Y + RNG.normal(size=ROWS), "b": (Y + 5).round()})


def below(frame, *rows):
    return pl.concat([frame, pl.DataFrame(rows, schema=frame.columns, orient="row")], how="vertical_relaxed")


def test_names_give_roles_in_any_case_and_flags_override_them():
    frame = pl.DataFrame({"Unique ID": ["s"], "DS": [2], " Cutoff": [1], "Y": [None], "a": [1], "step": [5]})
    roles = prepared(frame).roles
    assert (roles.series, roles.time, roles.cutoff, roles.target) == ("Unique ID", "DS", " Cutoff", "Y")
    assert roles.experts == ("a",)
    roles = prepared(frame, time="STEP", experts=["a", "ds"], ignore="cutoff").roles
    assert (roles.time, roles.cutoff, roles.experts) == ("step", None, ("a", "DS"))


def test_the_only_column_of_dates_is_the_time_and_a_stray_date_needs_a_choice():
    assert prepared(TABLE.rename({"time": "week ending"})).roles.time == "week ending"
    with pytest.raises(ValueError, match=r"'entered'.*--cutoff"):
        prepared(TABLE.rename({"time": "due"}).with_columns(entered=date(2023, 1, 1)))


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "...1", "#", "ID", "index", "row_nr", "storeId", "No.", "hour"])
def test_an_ids_name_is_enough_in_a_table_of_one_row(name):
    assert prepared(TABLE.head(1).with_columns(pl.lit(57).alias(name))).roles.experts == ("a", "b")


@pytest.mark.parametrize(
    "values",
    [
        np.arange(ROWS) + 100,
        np.arange(ROWS, 0, -1.0),
        RNG.permutation(ROWS) + 1,
        1000 + 10 * np.arange(ROWS),
        RNG.integers(10**6, 10**7, ROWS),
    ],
)
def test_a_counter_under_any_name_is_no_expert(values):
    assert prepared(TABLE.with_columns(ticket=values)).roles.ignored == {"ticket": "a row number or id"}


def test_whole_numbers_that_follow_the_outcome_are_forecasts():
    rising = pl.DataFrame({"y": np.arange(ROWS), "id1": np.arange(ROWS) + 1, "id2": np.arange(ROWS) * 1.1})
    assert prepared(rising).roles.experts == ("id1", "id2")


def test_earlier_runs_settle_the_roles_of_a_tiny_table():
    today = TABLE.head(1).with_columns(ticket=31, y=None)
    assert prepared(today, earlier={"columns": {"ticket": False}}).roles.experts == ("a", "b")
    with pytest.raises(CellError, match="column 'a': 'failed'"):
        prepared(today.with_columns(a=pl.lit("failed")), earlier={"columns": {"a": True}})


@pytest.mark.parametrize("cell", ["oops", "12,5x", "#DIV/0!", "?", "inf"])
@pytest.mark.parametrize("rows", [2, ROWS])
def test_one_bad_cell_does_not_turn_an_expert_into_text(cell, rows):
    frame = TABLE.head(rows)
    with pytest.raises(CellError) as caught:
        prepared(frame.with_columns(frame["a"].cast(pl.String).scatter(1, cell)))
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.row, error.column) == (1, "a")


@pytest.mark.parametrize("form", ["${}", "{}%", "{} MW", "({})"])
def test_a_column_of_dressed_numbers_is_refused_rather_than_dropped(form):
    with pytest.raises(CellError, match="column 'c'"):
        prepared(TABLE.with_columns(c=pl.format(form, pl.col("b"))))


def test_text_is_ignored_and_an_empty_column_is_an_expert_asleep():
    found = prepared(TABLE.with_columns(who=pl.format("shop {}", pl.int_range(ROWS)), new=None, gone=pl.lit("NA")))
    assert found.roles.experts == ("a", "b", "new", "gone")
    assert found.roles.ignored == {"who": "text"}
    assert found.forecasts.select("new", "gone").null_count().row(0) == (ROWS, ROWS)


@pytest.mark.parametrize("label", ["Total", "TOTAL:", "Grand total", "2024 total", "Average", "Summe", None])
def test_a_total_row_is_skipped(label):
    frame = below(TABLE, [None] * 4, [label, *TABLE.drop("time").sum().row(0)], ["Source: us", *[None] * 3])
    assert skipped(frame) == [ROWS, ROWS + 1, ROWS + 2]
    assert prepared(frame).roles.left_out() == ["left out: 2 rows (totals, notes or headers)"]


def test_totals_without_times():
    bare = TABLE.drop("time")
    assert not skipped(bare)
    assert skipped(below(bare, bare.sum().row(0))) == [ROWS]
    assert skipped(below(bare, ["Total", 1.0, 2.0])) == [ROWS]


def test_a_days_total_is_skipped_but_a_series_named_total_is_data():
    frame = pl.concat([TABLE.with_columns(area=pl.lit(name)) for name in ("north", "Total")])
    assert skipped(frame) == list(range(ROWS, 2 * ROWS))
    assert not skipped(frame, series="area")
    assert not skipped(frame.tail(ROWS))


def test_time_and_cutoff_share_a_type_and_the_order_of_day_and_month():
    frame = pl.DataFrame({"time": ["01/02/2024"], "cutoff": ["31/01/2024"], "y": [1], "a": [1]})
    assert prepared(frame).keys.select("time", "cutoff").row(0) == (datetime(2024, 2, 1), datetime(2024, 1, 31))


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (TABLE.rename({"y": "sales"}), {"target": "sale"}, "did you mean 'sales'"),
        (TABLE.select("time", "y"), {}, "no column holds forecasts"),
        (TABLE, {"experts": ["a", "y"]}, "'y' was given two roles"),
        (TABLE.with_columns(ds="time"), {}, "could be the time column"),
        (TABLE.rename({"time": "cutoff"}), {}, "cutoffs need a time column"),
        (TABLE.with_columns(cutoff=date(2024, 1, 1)), {}, "row 0.*not after the row's cutoff"),
        (TABLE.with_columns(cutoff=0), {}, "must be alike"),
        (below(TABLE, [None, 1.0, 2.0, 3.0]), {}, f"row {ROWS}.*'time'.*empty"),
        (TABLE.with_columns(unique_id=pl.lit(" ")), {}, "'unique_id'.*empty"),
        (TABLE.rename({"a": "a0.1"}), {"quantiles": [0.9]}, "its levels are 0.1"),
        (TABLE, {"quantiles": [90]}, "below 1"),
        (TABLE.with_columns(quantile_level=50), {"quantiles": "all"}, "not between 0 and 1"),
    ],
)
def test_refusals(frame, options, cause):
    with pytest.raises(ValueError, match=cause):
        prepared(frame, **options)


@pytest.mark.parametrize(
    "names",
    [
        ("m-lo-80", "m", "m-hi-80"),
        ("m0.1", "m0.5", "m0.9"),
        ("m_q0.1", "m_q0.50", "m_q0.9"),
        ("m_p10", "m-median", "m 90%"),
    ],
)
def test_levels_from_names(names):
    frame = TABLE.select("y", *(pl.col("a").alias(name) for name in names))
    expected = {level: {"m": name} for level, name in zip((0.1, 0.5, 0.9), names, strict=True)}
    assert prepared(frame, quantiles="all").roles.quantile_experts == expected
    assert prepared(frame, quantiles=[0.9]).roles.forecast_columns == [names[2]]


def test_intervals_levels_and_earlier_results_are_never_point_experts():
    frame = TABLE.with_columns(**{"a-lo-80": "a", "a-hi-80": "a", "quantile_level": 0.5, "combined": "a"})
    assert prepared(frame).roles.experts == ("a", "b")
    roles = prepared(frame, quantiles="all").roles
    assert (roles.level, roles.experts) == ("quantile_level", ("a", "b"))


@pytest.mark.parametrize("name", ["Horizon (days)", "lead_days", "yr", "week_of_year", "is_holiday", "Monat"])
def test_more_names_of_the_calendar_and_the_schedule(name):
    assert prepared(TABLE.head(1).with_columns(pl.lit(2).alias(name))).roles.experts == ("a", "b")


def test_a_few_codes_far_from_the_outcomes_are_no_expert_but_coarse_forecasts_are():
    frame = TABLE.with_columns(h=np.arange(ROWS) // 10, coarse=(Y / 100).round() * 100)
    assert prepared(frame).roles.experts == ("a", "b", "coarse")


def test_unlabelled_means_and_sums_at_either_end():
    bare = TABLE.drop("time")
    sums, means = bare.sum(), bare.mean().select(pl.all().round(2))
    for parts, rows in (([bare, means], [ROWS]), ([bare, sums, means], [ROWS, ROWS + 1]), ([sums, bare], [0])):
        assert skipped(pl.concat(parts)) == rows


def test_statistics_units_and_repeated_headers_are_skipped():
    text = TABLE.cast(pl.String)
    frame = below(text.clear(), [None, "MW", "MW", "MW"], *text.rows(), text.columns, ["RMSE", None, "1", "2"])
    frame = below(frame, ["30 rows selected", None, None, None])
    assert skipped(frame) == [0, ROWS + 1, ROWS + 2, ROWS + 3]


A, OUTCOME = pl.col("a"), pl.col("y")


@pytest.mark.parametrize(
    "leak",
    [
        OUTCOME,
        OUTCOME.round(1),
        OUTCOME - A,
        (OUTCOME - A).round(1),
        (A - OUTCOME).abs().round(3),
        (OUTCOME - A) ** 2,
        100 * (A / OUTCOME - 1),
        OUTCOME.log(),
        -OUTCOME,
        OUTCOME.shift(-1),
        OUTCOME.diff(),
        OUTCOME.clip(OUTCOME.quantile(0.08), OUTCOME.quantile(0.92)),
        (1.19 * OUTCOME).round(2),
    ],
    ids=str,
)
def test_what_is_computed_from_the_rows_outcome_is_left_out_under_any_name(leak):
    for frame in (TABLE.with_columns(x=leak), TABLE.select(leak.alias("x"), pl.all())):
        roles = prepared(frame).roles
        assert (roles.experts, list(roles.ignored)) == (("a", "b"), ["x"])


@pytest.mark.parametrize(
    "smoothing",
    [
        OUTCOME.rolling_mean(3),
        OUTCOME.rolling_mean(28, min_samples=1).round(2),
        OUTCOME.rolling_median(5),
        OUTCOME.rolling_max(3),
        OUTCOME.ewm_mean(span=5).round(1),
    ],
    ids=str,
)
def test_a_smoothing_is_a_model_only_if_it_stops_before_the_rows_outcome(smoothing):
    frame = panel(series=2, cutoffs=90, horizon=1, gaps=0).select("unique_id", "ds", "y", "m0")
    frame = frame.with_columns(x=smoothing.over("unique_id"), lagged=smoothing.shift().over("unique_id"))
    roles = prepared(frame.sample(fraction=1, shuffle=True, seed=0)).roles
    assert (roles.experts, list(roles.ignored)) == (("m0", "lagged"), ["x"])


@pytest.mark.parametrize("width", [4, 7])
def test_a_centred_average_is_left_out(width):
    assert list(prepared(TABLE.with_columns(x=OUTCOME.rolling_mean(width, center=True))).roles.ignored) == ["x"]


@pytest.mark.parametrize("y", [np.tile(Y[:5], 12), np.tile(Y, 3).cumsum(), -np.tile(Y, 3).cumsum()])
def test_earlier_outcomes_are_models_even_where_a_formula_with_the_rows_own_gives_them_too(y):
    models = {
        "naive": OUTCOME.shift(),
        "third": OUTCOME.shift(3),
        "most": OUTCOME.rolling_max(4).shift(),
        "middle": OUTCOME.rolling_median(3).shift(2),
        "late": OUTCOME.rolling_mean(2).shift(3),
    }
    assert prepared(pl.DataFrame({"y": y}).with_columns(**models)).roles.experts == tuple(models)


def test_a_weeks_own_mean_and_the_best_model_in_hindsight_are_left_out():
    frame = panel(series=1, cutoffs=98, horizon=1, gaps=0).select("ds", "y", "m0", "m1")
    weekly, nearer = (
        OUTCOME.mean().over(pl.col("ds") // 7),
        (pl.col("m0") - OUTCOME).abs() < (pl.col("m1") - OUTCOME).abs(),
    )
    frame = frame.with_columns(pl.col("m0", "m1") - (pl.col("m0", "m1") - OUTCOME).mean())
    frame = frame.with_columns(x=weekly, z=pl.when(nearer).then("m0").otherwise("m1"), last_week=weekly.shift(7))
    assert prepared(frame.drop("z")).roles.experts == ("m0", "m1", "last_week")
    assert prepared(frame.drop("x", "last_week")).roles.experts == ("m0", "m1")


MODELS = pl.col(r"^m\d+$")


def with_shared_errors(rows, models, seed=0):
    rng = np.random.default_rng(seed)
    level = 100 + rng.normal(0, 3, rows).cumsum()
    forecasts = {f"m{at}": level + rng.normal(0, rng.uniform(1, 6), rows) for at in range(models)}
    return pl.DataFrame({"y": level + rng.normal(0, 5, rows), **forecasts})


@pytest.mark.parametrize(
    "summary",
    [
        pl.mean_horizontal,
        lambda *columns: pl.concat_list(columns).list.median(),
        lambda *columns: 0.2 * columns[0] + 0.8 * pl.col("m1"),
        lambda *columns: 0.5 * columns[0] + 0.5 * pl.mean_horizontal(MODELS),
    ],
    ids=["mean", "median", "a fifth", "a half"],
)
@pytest.mark.parametrize(("rows", "models"), [(40, 2), (200, 9)])
def test_a_blend_of_the_models_is_one_only_if_the_outcome_is_not_in_it(summary, rows, models):
    frame = with_shared_errors(rows, models)
    leaking, honest = summary(OUTCOME, MODELS), summary(pl.col("m0"), MODELS + 0)
    assert list(prepared(frame.with_columns(x=leaking).select(pl.all().round(2))).roles.ignored) == ["x"]
    assert not prepared(frame.with_columns(x=honest).select(pl.all().round(2))).roles.ignored


def test_a_rows_mean_with_the_outcome_is_found_among_many_models_with_gaps():
    frame, rng = with_shared_errors(60, 80), np.random.default_rng(1)
    frame = frame.with_columns(pl.when(pl.Series(rng.random(60) < 0.7)).then(name) for name in frame.columns[1:])
    assert list(prepared(frame.with_columns(x=pl.mean_horizontal(pl.all()))).roles.ignored) == ["x"]


@pytest.mark.parametrize("seed", range(5))
def test_the_best_model_is_no_blend_where_whole_numbers_hide_the_others_own_errors(seed):
    rng = np.random.default_rng(seed)
    level = 100 + rng.normal(0, 3, 300).cumsum()
    noisier = {f"m{at}": level + rng.normal(0, 2.5, 300) for at in range(20)}
    frame = pl.DataFrame({"y": level + rng.normal(0, 3, 300), "best": level, **noisier})
    assert not prepared(frame.select(pl.all().round())).roles.ignored


def test_models_of_smooth_growth_stay():
    y = (10 * 1.03 ** np.arange(150) + np.random.default_rng(5).normal(0, 0.01, 150)).round(2)
    models = {"naive": OUTCOME.shift(), "smooth": OUTCOME.ewm_mean(alpha=0.5).shift().round(2)}
    assert prepared(pl.DataFrame({"y": y}).with_columns(**models)).roles.experts == tuple(models)


def test_a_copy_is_found_once_a_state_has_the_rows_to_show_it():
    frame = TABLE.with_columns(final="y")
    first = prepared(frame.head(3), earlier={})
    second = prepared(frame, earlier=first.record)
    assert (first.roles.experts, second.roles.experts) == (("a", "b", "final"), ("a", "b"))
    assert prepared(frame.tail(2), earlier=second.record).roles.experts == ("a", "b")


@pytest.mark.parametrize(
    ("name", "levels"),
    [("quantile", ["P10", "P90"]), ("percentile", [10, 90]), ("tau", [0.1, 0.9]), ("q", ["10%", "90%"])],
)
def test_levels_in_rows_as_people_write_them(name, levels):
    roles = prepared(pl.concat(TABLE.with_columns(pl.lit(level).alias(name)) for level in levels)).roles
    assert (roles.level, list(roles.quantile_experts), roles.series) == (name, [0.1, 0.9], None)


def test_a_function_of_small_counts_is_left_out():
    counts = np.random.default_rng(4).poisson(4, 60)
    frame = pl.DataFrame({"y": counts, "a": 4.2, "x": 2 * counts + 1})
    assert prepared(frame).roles.experts == ("a",)


def test_the_effect_of_a_prophet_regressor_is_no_model():
    parts = {"trend": A - 9, "additive_terms": 9.0, "traffic": A * 0.9, "yhat": A + 1}
    assert prepared(TABLE.with_columns(**parts)).roles.experts == ("a", "b", "yhat")


def test_covariates_are_left_out_and_poor_models_are_not():
    noise = np.random.default_rng(1).normal(size=(4, ROWS))
    covariates = {"Preis": 9 + noise[0], "Aktion": (noise[1] > 0).astype(int), "temperature": Y - 480 + 9 * noise[2]}
    poor = {"biased": A + 2000, "in_kw": 1000 * A, "flat": 0.0, "wild": 500 + 900 * noise[3], "high": 700 + noise[0]}
    roles = prepared(TABLE.with_columns(**covariates, **poor)).roles
    assert (list(roles.ignored), roles.experts) == (list(covariates), ("a", "b", *poor))
    assert "left out: Preis, Aktion (a covariate" in roles.left_out()[0]


@pytest.mark.parametrize(
    "name", ["yr", "met_no", "hr", "price", "store", "lower", "model", "class", "quantile_rf", "q"]
)
@pytest.mark.parametrize("whole", [False, True])
def test_a_model_may_have_any_name(name, whole):
    forecasts = (Y + 18 * np.random.default_rng(2).normal(size=ROWS)) / 50
    frame = TABLE.with_columns(pl.col("y", "a", "b") / 50, **{name: forecasts.round(0 if whole else 2)})
    assert prepared(frame.with_columns(pl.col("a", "b") + 0.3)).roles.experts == ("a", "b", name)


@pytest.mark.parametrize(
    "labels", [["A", "B"], [101, 102], [1, 2], ["01", "1"], [True, False], [50.25, 51.25], ["1.1", "1.10"]], ids=str
)
def test_the_labels_that_tell_rows_apart_are_the_series(labels):
    parts = [TABLE.with_columns(pl.col("y", "a", "b") + 9 * at, x=pl.lit(label)) for at, label in enumerate(labels)]
    found = prepared(pl.concat(parts).with_columns(promo=np.arange(2 * ROWS) % 7 == 0))
    assert (found.roles.series, found.roles.experts) == ("x", ("a", "b"))
    assert found.keys["series"].unique(maintain_order=True).to_list() == labels


def test_a_state_knows_a_label_in_another_spelling_unless_that_is_in_doubt():
    def series(first, then):
        record = prepared(pl.concat(TABLE.with_columns(unique_id=pl.lit(label)) for label in first), earlier={}).record
        return prepared(TABLE.with_columns(unique_id=pl.lit(then)), earlier=json.loads(json.dumps(record))).keys[
            "series"
        ][0]

    assert [series(["01"], 1), series([1], "1.0"), series(["1"], "01"), series(["1.10"], 1.1)] == [
        "01",
        "1",
        "1",
        "1.10",
    ]
    assert series(["01", "1"], "1") == "1"
    for first, then in ((["01", "001"], 1), (["1.1"], "1.10")):
        with pytest.raises(CellError, match="may or may not be the label"):
            series(first, then)


def test_words_and_numbers_for_no_value():
    frame = TABLE.with_columns(TABLE["a"].clone().scatter(0, -999), TABLE["b"].cast(str).scatter(1, "k.A."))
    assert prepared(frame, na=[-999, "k.a."]).forecasts.null_count().row(0) == (1, 1)


@pytest.mark.parametrize("rate", [0.0, 0.03, 0.2])
def test_smooth_models_of_intermittent_demand_stay_beside_one_of_zeros(rate):
    generator = np.random.default_rng(3)
    y = 5.0 * (generator.random(200) < rate)
    frame = pl.DataFrame(
        {"y": y, "naive": np.roll(y, 1), "zero": 0.0, "croston": 5 * rate + generator.random(200) / 10}
    )
    assert prepared(frame).roles.experts == ("naive", "zero", "croston")


def test_a_model_that_is_far_off_stays_if_its_name_or_its_range_is_a_models():
    spikes = 1.0 * (np.arange(ROWS) % 10 == 3)
    rare = pl.DataFrame({"y": spikes, "a": 0.0, "stuck": 1 + Y / 5000})
    assert prepared(rare).roles.experts == ("a", "stuck")
    assert prepared(TABLE.with_columns(AutoETS=-Y[::-1])).roles.experts == ("a", "b", "AutoETS")


def test_a_model_of_zeros_is_no_rounded_copy_of_small_outcomes():
    assert prepared(TABLE.with_columns(pl.col("y", "a", "b") / 5000, zero=0.0)).roles.experts == ("a", "b", "zero")


def test_whole_forecasts_under_a_horizons_name_are_a_model():
    assert prepared(TABLE.with_columns(h=pl.col("b") - 3)).roles.experts == ("a", "b", "h")


def test_series_that_share_times_but_no_cutoffs_are_told_apart():
    dated = TABLE.with_columns(pl.col("time").str.to_date())
    parts = [
        dated.with_columns(pl.col("y", "a", "b") + 9 * x, x=x, cutoff=pl.col("time") - timedelta(days=x))
        for x in (1, 2)
    ]
    assert prepared(pl.concat(parts)).roles.series == "x"
