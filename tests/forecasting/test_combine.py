import datetime
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from forecast_tables import combined, panel, stream, table
from scipy.optimize import minimize, nnls
from scipy.stats import norm

import hedgerow as hr
from hedgerow.forecasting.scoring.mixture import best_mixture

LEVELS = [0.1, 0.5, 0.9]


def days(numbers):
    return np.datetime64("2024-01-01") + np.asarray(numbers, dtype=int)


def quantile_table(rows=600):
    forecasts, outcomes = stream(rows, 3)
    columns = {
        f"{name}_q{level}": forecasts[:, i] + 0.1 * (i + 1) * norm.ppf(level)
        for i, name in enumerate("abc")
        for level in LEVELS
    }
    return pl.DataFrame({"time": np.arange(rows), "y": outcomes, **columns})


@pytest.mark.parametrize("method", ["auto", "mlpol", "tsallis"])
def test_a_plain_table_is_a_run_of_the_combiner(method):
    forecasts, outcomes = stream(gaps=0.2)
    forecasts[10], outcomes[20], outcomes[-3:] = np.nan, np.nan, np.nan
    combiner, result = hr.Combiner(4, method=method), hr.combine(table(forecasts, outcomes), method=method)
    np.testing.assert_array_equal(combined(result), combiner.run(forecasts, outcomes).predictions)
    assert result.certificate.bound == pytest.approx(combiner.certificate().bound)
    assert result.method == method


def test_cutoffs_match_a_walk_through_time():
    frame = panel()
    for rows in hr.combine(frame, method="mlpol").frame.drop_nulls("combined").partition_by("unique_id"):
        combiner, waiting = hr.Combiner(4, method="mlpol"), []
        for *x, y, _, time, cutoff, issued in rows.iter_rows():
            for due in sorted(entry for entry in waiting if entry[0] <= cutoff):
                combiner.update(*due[2:])
                waiting.remove(due)
            assert combiner.predict(x) == issued
            waiting.append((time, cutoff, x, y, issued))


@pytest.mark.parametrize(
    "options",
    [{}, {"pool": True}, {"method": "frechet"}, {"quantiles": LEVELS}, {"by": "lead"}, {"loss": "absolute"}],
    ids=str,
)
def test_nothing_after_a_cutoff_reaches_its_forecasts(options):
    frame = panel().with_columns(lead=pl.col("ds") - pl.col("cutoff"))
    whole = combined(hr.combine(frame, **options))
    for today in (0, 5, 17):
        known = frame.filter(pl.col("cutoff") <= today).with_columns(y=pl.when(pl.col("ds") <= today).then("y"))
        known = known.drop("m3") if today < 12 else known
        np.testing.assert_allclose(combined(hr.combine(known, **options)), whole[frame["cutoff"] <= today], rtol=1e-11)


@pytest.mark.parametrize("options", [{}, {"pool": True}, {"ignore": ["unique_id"]}, {"ignore": ["cutoff"]}], ids=str)
def test_the_order_of_rows_and_columns_does_not_matter(options):
    frame = panel()
    order = np.random.default_rng(0).permutation(frame.height)
    plain, shuffled = hr.combine(frame, **options), hr.combine(frame[order, ::-1], **options)
    np.testing.assert_array_equal(combined(shuffled), combined(plain)[order])
    np.testing.assert_array_equal(shuffled.weights.values[:, ::-1], plain.weights.values)


def test_rows_of_one_time_do_not_see_each_other():
    frame = pl.DataFrame({"time": [-0.5, -0.5, 0.0], "y": [10, 10, 10], "a": [10.0] * 3, "b": [20.0] * 3})
    assert combined(hr.combine(frame, method="mlpol")).tolist() == [15, 15, 10]


@pytest.mark.parametrize("delay", [2, "2", "2d", "48h", datetime.timedelta(days=2)])
def test_a_delay_is_a_cutoff(delay):
    forecasts, outcomes = stream(60)
    frame, combiner, issued = table(forecasts, outcomes, ds=days(range(60))), hr.Combiner(4), []
    for t in range(60):
        issued.append(combiner.predict(forecasts[t]))
        if t >= 2:
            combiner.update(forecasts[t - 2], outcomes[t - 2], issued[t - 2])
    assert combined(hr.combine(frame, delay=delay)).tolist() == issued
    assert combined(hr.combine(frame.with_columns(cutoff=days(range(-3, 57))))).tolist() == issued
    assert combined(hr.combine(frame.with_columns(cutoff=days(range(-1, 59))), delay="2d")).tolist() == issued


def test_series_and_by_have_weights_of_their_own():
    frame = panel().with_columns(lead=pl.col("ds") - pl.col("cutoff"))
    result = hr.combine(frame, by="lead", pool=False)
    parts = [
        hr.combine(part) for part in result.frame.sort("unique_id", "lead", "ds").partition_by("unique_id", "lead")
    ]
    assert result.weights.groups.columns == ["unique_id", "lead"]
    np.testing.assert_array_equal(result.weights.values, np.vstack([part.weights.values for part in parts]))
    assert result.certificate.regret == pytest.approx(sum(part.certificate.regret for part in parts))
    assert hr.combine(frame, pool=True).weights.values.shape == (1, 4)


def test_each_kind_of_frame_comes_back_as_it_came():
    frame = table(*stream(20, gaps=0.1), ds=days(range(20)))
    expected = combined(hr.combine(frame))
    indexed = frame.to_pandas().set_axis([7] * 20)
    for given in (indexed, frame.to_pandas().set_index("ds").rename_axis(None).iloc[::-1]):
        result = hr.combine(given).frame
        pd.testing.assert_frame_equal(result.drop(columns="combined"), given)
        np.testing.assert_array_equal(result.sort_index(kind="stable")["combined"], expected)
    arrow = hr.combine(frame.to_arrow()).frame
    assert arrow.drop_columns("combined") == frame.to_arrow()
    np.testing.assert_array_equal(arrow["combined"], expected)


def test_pandas_columns_may_be_numbered_or_mixed():
    frame = pd.DataFrame({"y": [1.0, 2.0, 3.0], 0: [1.5, "n/a", 2.5], 1: [0.5, 2.2, 3.1]})
    assert hr.combine(frame).frame["combined"].tolist()[:2] == pytest.approx([1.0, 2.2], abs=0.01)


def test_scores_follow_their_definitions():
    forecasts, outcomes = stream()
    result = hr.combine(table(forecasts, outcomes))
    scores, squares = result.scores, (forecasts - outcomes[:, None]) ** 2
    assert scores.combined.rmse**2 == pytest.approx(np.mean((combined(result) - outcomes) ** 2))
    assert scores.average.loss == pytest.approx(np.mean((forecasts.mean(axis=1) - outcomes) ** 2))
    assert scores.best_expert.name == f"m{squares.mean(axis=0).argmin()}"
    best = minimize(
        lambda w: np.mean((forecasts @ w - outcomes) ** 2), np.full(4, 0.25), bounds=[(0, 1)] * 4, tol=1e-12,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    )  # fmt: skip
    assert list(scores.mixture_weights.values()) == pytest.approx(best.x, abs=1e-4)
    assert 200 * (scores.combined.loss - scores.best_mixture.loss) <= result.certificate.bound

    forecasts[:150, 1] = np.nan
    result = hr.combine(table(forecasts, outcomes))
    late = result.scores.experts[1]
    assert (late.rows, result.scores.best_mixture) == (50, None)
    assert late.loss == pytest.approx(squares[150:, 1].mean())
    assert late.combined_loss == pytest.approx(np.mean((combined(result) - outcomes)[150:] ** 2))


@pytest.mark.parametrize("seed", range(20))
def test_the_best_mixture_is_optimal_with_twins_wild_experts_and_few_rows(seed):
    generator = np.random.default_rng(seed)
    errors = generator.normal(size=(generator.integers(3, 40), 12)) * 10 ** generator.normal(size=12)
    errors[:, 0] = errors[:, 1]
    weights = best_mixture(errors.T @ errors)
    expected = nnls(np.vstack([errors, np.ones(12)]), np.eye(len(errors) + 1)[-1])[0]
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert np.sum((errors @ weights) ** 2) == pytest.approx(np.sum((errors @ expected / expected.sum()) ** 2), abs=1e-9)


@pytest.mark.parametrize("own_error", [1.0, 1e-3, 1e-6])
def test_the_best_mixture_is_optimal_among_many_experts_that_err_alike(own_error):
    generator = np.random.default_rng(0)
    errors = generator.normal(size=(400, 1)) + own_error * generator.normal(size=(400, 200))
    expected = nnls(np.vstack([errors, np.ones(200)]), np.eye(401)[-1])[0]
    least = np.sum((errors @ expected / expected.sum()) ** 2)
    assert np.sum((errors @ best_mixture(errors.T @ errors)) ** 2) == pytest.approx(least, rel=1e-10)


@pytest.mark.parametrize("method", ["auto", "mlpol"])
def test_quantiles_never_cross_and_are_scored_as_issued(method):
    frame = quantile_table()
    result = hr.combine(frame, quantiles="all", method=method)
    issued, outcomes = combined(result), frame["y"].to_numpy()[:, None]
    assert result.columns == ("combined-q0.1", "combined-q0.5", "combined-q0.9")
    assert (np.diff(issued) >= 0).all()
    pinball = np.maximum(LEVELS * (outcomes - issued), (np.array(LEVELS) - 1) * (outcomes - issued))
    assert result.scores.combined.loss == pytest.approx(pinball.mean())
    assert list(result.coverage.values()) == pytest.approx((outcomes <= issued).mean(axis=0))
    if method == "auto":  # the experts' own intervals are far too narrow
        assert list(result.coverage.values()) == pytest.approx(LEVELS, abs=0.07)


def test_levels_in_rows_equal_levels_in_columns():
    wide = quantile_table(80)
    long = pl.concat(
        wide.select("time", "y", quantile_level=level, **{name: f"{name}_q{level}" for name in "abc"})
        for level in LEVELS
    )
    expected = combined(hr.combine(wide, quantiles=LEVELS)).T.ravel()
    np.testing.assert_array_equal(combined(hr.combine(long.reverse(), quantiles=LEVELS))[::-1], expected)
    with pytest.raises(ValueError, match="same time and level"):
        hr.combine(pl.concat([long, long]), quantiles=LEVELS)


@pytest.mark.parametrize("method", ["auto", "mlpol"])
def test_history_ends_at_the_certificate_and_changes_no_forecast(method):
    frame = table(*stream(5000, gaps=0.1)).select("y", "m2", "m0", "m3", "m1")
    result = hr.combine(frame, method=method, history=True)
    history = result.history
    np.testing.assert_array_equal(combined(result), combined(hr.combine(frame, method=method)))
    assert len(history.times) == len(history.bound) <= 400
    assert (history.regret <= history.bound).all()
    assert (history.regret[-1], history.bound[-1]) == pytest.approx(
        (result.certificate.regret, result.certificate.bound)
    )
    leads = [score.rows * (score.combined_loss - score.loss) for score in result.scores.experts]
    assert history.expert_regret[-1] == pytest.approx(leads)
    np.testing.assert_allclose(history.weights.sum(axis=1), 1)
    assert result.weights.experts == ("m2", "m0", "m3", "m1")
    combiner = hr.Combiner(result.weights.experts, method=method)
    stepped = combiner.run(frame.drop("y"), frame["y"], keep_weights=True).weights
    assert history.weights.mean(axis=0) == pytest.approx(stepped.mean(axis=0), abs=0.01)


@pytest.mark.parametrize("quantiles", [None, [0.1, 0.5, 0.9]])
def test_a_panels_history_ends_at_the_certificate(quantiles):
    result = hr.combine(panel(), quantiles=quantiles, history=True)
    ends = result.history.regret[-1], result.history.bound[-1]
    assert ends == pytest.approx((result.certificate.regret, result.certificate.bound))


def test_scores_by_series_and_horizon_keep_the_tables_own_labels():
    frame = panel(gaps=0).with_columns(rows=pl.lit("007"), horizon=pl.col("ds") - pl.col("cutoff"))
    result = hr.combine(frame.filter(pl.col("horizon") != 2).to_pandas(), series=["unique_id", "rows"])
    assert result.by_series.select("unique_id", "rows", "rows_score").rows() == [
        ("s0", "007", 50), ("s1", "007", 46), ("s2", "007", 42)
    ]  # fmt: skip
    assert result.by_horizon["horizon"].to_list() == [1, 3]
    assert result.weights.groups.columns == ["unique_id", "rows"]
    assert pickle.loads(pickle.dumps(result)).scores == result.scores


def test_a_point_benchmark_is_no_interval():
    wide = panel(gaps=0).rename({"m0": "old"})
    shifted = (wide.with_columns(pl.col("^m.$") + at - 0.5, quantile_level=at) for at in (0.1, 0.5, 0.9))
    for frame in (wide, pl.concat(shifted)):
        (old,) = hr.combine(frame, quantiles=[0.1, 0.5, 0.9], benchmark="old").scores.benchmarks
        assert (old.rows, old.wis) == (wide.height, None)


@pytest.mark.parametrize("rows", [0, 1, 30])
@pytest.mark.parametrize("outcome", [None, 5.0])
def test_the_summary_is_strict_json_even_with_nothing_to_learn(rows, outcome):
    frame = pl.DataFrame({"ds": days(range(rows))}).with_columns(
        unique_id=pl.lit("x"), y=pl.lit(outcome, pl.Float64), a=5.0, b=5.0
    )
    result = hr.combine(frame, history=True)
    summary = json.loads(json.dumps(result.summary(), allow_nan=False))
    assert summary["certificate"]["rounds"] == (rows if outcome else 0)
    assert result.frame["combined"].to_list() == [5.0] * rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "log"}, r"row 0 .*column 'y': log loss"),
        ({"delay": -1}, "delay must be"),
        ({"delay": "soon"}, "delay must be"),
        ({"delay": "2d"}, "times are not dates"),
        ({"delay": 2}, "give the delay as a duration"),
        ({"quantiles": [0.5], "loss": "absolute"}, "pinball"),
        ({"method": "boa"}, "choose from auto, mlpol, shannon"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        hr.combine(panel(), **options)


def test_too_many_weights_are_refused_before_they_are_made(monkeypatch):
    monkeypatch.setattr("hedgerow.forecasting.methods.method.MOST_WEIGHTS", 11)
    with pytest.raises(ValueError, match="3 groups × 4 experts"):
        hr.combine(panel())
