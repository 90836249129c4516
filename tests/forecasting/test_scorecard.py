"""The scorecard as a function of a record, against slow twins and the field's own libraries."""

import copy
import dataclasses
import pickle

import numpy as np
import polars as pl
import pytest
import scoringrules
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats
from utilsforecast import losses

from hedgerow.forecasting.inputs.entries import Entries
from hedgerow.forecasting.scoring import blocks
from hedgerow.forecasting.scoring.blocks import MOST_BLOCKS, block_width
from hedgerow.forecasting.scoring.record import Record, horizons_of
from hedgerow.forecasting.scoring.scorecard import Scorecard
from hedgerow.forecasting.scoring.sums import Sums
from hedgerow.forecasting.scoring.verdict import standing_of, verdict_of
from hedgerow.support.strict_json import plain

LEVELS = np.array([0.025, 0.1, 0.5, 0.9, 0.975])


def record_of(keys, forecasts, outcomes, issued, loss="square", benchmarks=None, **options):
    experts = tuple(f"m{at}" for at in range(forecasts.shape[1]))
    entries = Entries(
        keys=keys.with_row_index("row"), experts=experts, forecasts=forecasts, outcomes=outcomes,
        has_forecast=~np.isnan(issued), benchmarks=benchmarks or {},
    )  # fmt: skip
    return Record(entries=entries, issued=issued, loss=loss, **options)


def grid(series, cutoffs, horizon):
    number, cutoff, ahead = (axis.ravel() for axis in np.indices((series, cutoffs, horizon)))
    return pl.DataFrame({"series": number, "cutoff": cutoff, "time": cutoff + ahead + 1})


def panel(series=4, cutoffs=30, horizon=3, gaps=0.0, seed=0, **options):
    """Series whose sizes differ tenfold, three noisy models and a benchmark, and a combination that beats them."""
    generator, keys = np.random.default_rng(seed), grid(series, cutoffs, horizon)
    sizes = 10.0 ** (keys["series"].to_numpy() % 5)
    outcomes = sizes * generator.normal(20, 3, (series, cutoffs + horizon + 1))[keys["series"], keys["time"]]
    noisy = outcomes[:, None] + sizes[:, None] * generator.normal(0.2, [1, 2, 3, 2, 0.5], (keys.height, 5))
    noisy[:, 1:4][generator.random((keys.height, 3)) < gaps] = np.nan
    return record_of(keys, noisy[:, :3].copy(), outcomes, noisy[:, 4], benchmarks={"old": noisy[:, 3]}, **options)


def with_quantiles(record, spread=0.5, **options):
    """Normal quantiles around each forecast, level after level."""
    entries = record.entries
    keys = pl.concat([entries.keys.drop("row").with_columns(level=level) for level in LEVELS])
    shifts = np.outer(stats.norm.ppf(LEVELS), spread * 10.0 ** (entries.keys["series"].to_numpy() % 5)).ravel()
    forecasts = np.tile(entries.forecasts, (5, 1)) + (0 if options.get("points") else shifts[:, None])
    issued = np.tile(record.issued, 5) + shifts
    return record_of(keys, forecasts, np.tile(entries.outcomes, 5), issued, "pinball", **options)


def part_of(record, chosen):
    horizons = horizons_of(record.entries.keys)
    return dataclasses.replace(record, issued=np.where(chosen, record.issued, np.nan), horizons=horizons)


def scaled_rmse(record, forecasts, chosen):
    series, outcomes = record.entries.keys["series"].to_numpy(), record.entries.outcomes
    return np.mean(
        [
            np.sqrt(np.mean((forecasts - outcomes)[chosen & (series == one)] ** 2)) / outcomes[series == one].std()
            for one in np.unique(series[chosen])
        ]
    )


def flat(value):
    """The numbers in plain data."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [leaf for item in value for leaf in flat(item)]
    return [value] if isinstance(value, int | float) else []


def test_each_rival_is_compared_on_its_own_rows():
    record = panel(gaps=0.3)
    entries, scores = record.entries, Scorecard(record).scores
    rivals = [np.nanmedian(entries.forecasts, axis=1), np.nanmean(entries.forecasts, axis=1), *entries.forecasts.T]
    found = [scores.median, scores.average, *scores.experts, *scores.benchmarks]
    assert (scores.measure, scores.best_expert.name, scores.best_mixture) == ("scaled RMSE", "m0", None)
    for forecasts, score in zip([*rivals, entries.benchmarks["old"]], found, strict=True):
        own = ~np.isnan(forecasts)
        theirs, ours = scaled_rmse(record, forecasts, own), scaled_rmse(record, record.issued, own)
        assert (score.rows, score.headline, score.ratio) == pytest.approx((own.sum(), theirs, ours / theirs))
        assert score.interval[0] < score.ratio < score.interval[1] < 1
        assert (score.combined is None) == own.all()
        beside = score.combined or scores.combined
        assert beside.mae == pytest.approx(np.abs(record.issued - entries.outcomes)[own].mean())


def test_point_measures_agree_with_utilsforecast():
    record = panel()
    card, entries = Scorecard(record), record.entries
    table = entries.keys.select(unique_id="series", y=entries.outcomes, combined=record.issued)
    for name, measure in {"rmse": losses.rmse, "mae": losses.mae, "wape": losses.nd, "bias": losses.bias}.items():
        each = measure(table, ["combined"]).sort("unique_id")["combined"]
        assert card.by_series[name].to_list() == pytest.approx(each.to_list())
        whole = measure(table.with_columns(unique_id=0), ["combined"])["combined"].item()
        assert getattr(card.scores.combined, name) == pytest.approx(whole)
        by_horizon = measure(table.with_columns(unique_id=horizons_of(entries.keys)), ["combined"]).sort("unique_id")
        assert card.by_horizon[name].to_list() == pytest.approx(by_horizon["combined"].to_list())


def test_interval_measures_agree_with_scoringrules_and_utilsforecast():
    record = with_quantiles(panel())
    card, quantiles, outcomes = Scorecard(record), record.issued.reshape(5, -1), panel().entries.outcomes
    # Bracher et al. (2021), equation 1: half the median's error, and α/2 of each interval score, over K + 1/2.
    scores = [scoringrules.interval_score(outcomes, quantiles[k], quantiles[-1 - k], 2 * LEVELS[k]) for k in (0, 1)]
    wis = (np.abs(outcomes - quantiles[2]) / 2 + LEVELS[:2] @ np.array(scores)) / 2.5
    assert card.scores.measure == "scaled WIS"
    assert card.scores.combined.wis == pytest.approx(wis.mean())
    assert card.scores.combined.wis == pytest.approx(scoringrules.crps_quantile(outcomes, quantiles.T, LEVELS).mean())
    assert card.scores.combined.mae == pytest.approx(np.abs(outcomes - quantiles[2]).mean())
    ends = {"c-lo-80": quantiles[1], "c-hi-80": quantiles[3]}
    table = panel().entries.keys.select(unique_id="series", y=outcomes, **ends)
    covered = losses.coverage(table, ["c"], 80).sort("unique_id")["c"]
    assert card.by_series["coverage_80"].to_list() == pytest.approx(covered.to_list())
    assert [interval.nominal for interval in card.scores.intervals] == [0.8, 0.95]
    assert card.scores.intervals[0].covered == pytest.approx(covered.mean())


def test_one_large_series_does_not_decide_the_headline():
    record = panel(series=5)
    largest = record.entries.keys["series"].to_numpy() == 4
    issued = np.where(largest, record.entries.forecasts[:, 1], record.issued)
    card = Scorecard(dataclasses.replace(record, issued=issued))
    median = card.scores.median
    assert median.combined_loss > median.loss
    assert median.ratio < 0.8
    assert median.series_won == 0.8
    assert (card.by_series["vs_median"] < 1).to_list() == [True] * 4 + [False]


def test_a_series_that_never_changes_is_left_out_of_the_scaled_score():
    record = panel()
    changing = record.entries.keys["series"].to_numpy() > 0
    record.entries.outcomes[~changing] = 0.1
    scores = Scorecard(record).scores
    assert scores.flat_series == 1
    assert (Scorecard(record).by_series["vs_median"] < 1).sum() == 4 * scores.median.series_won
    assert Scorecard(record).by_series["vs_median"].null_count() == 0
    assert scores.combined.headline == pytest.approx(scaled_rmse(record, record.issued, changing))


def test_point_forecasts_are_compared_with_the_middle_quantile_alone():
    points = panel(series=1)
    scores = Scorecard(with_quantiles(points, points=True)).scores
    plain_scores = Scorecard(dataclasses.replace(points, loss="absolute")).scores
    assert (scores.measure, scores.median.rows, scores.median.wis) == ("MAE", len(points.issued), None)
    assert scores.median.ratio == pytest.approx(plain_scores.median.ratio)
    assert scores.combined.headline == pytest.approx(plain_scores.combined.mae)

    record = with_quantiles(points, points=True)
    scores = Scorecard(part_of(record, record.entries.keys["level"].to_numpy() != 0.5)).scores
    assert (scores.median, scores.average, scores.experts) == (None, None, ())
    assert verdict_of(scores).standing == "unclear"


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from(["time", "series", "random"]), st.integers(1, 70), st.booleans())
def test_the_sums_of_parts_add_up_to_those_of_the_whole(seed, cut, cutoffs, quantiles):
    record = panel(cutoffs=cutoffs, gaps=0.2 * (seed % 2), seed=seed)
    record = with_quantiles(record) if quantiles else record
    keys, generator = record.entries.keys, np.random.default_rng(seed)
    labels = generator.integers(0, 4, keys.height) if cut == "random" else keys[cut].to_numpy() // (1 + seed % 9)
    parts = [Sums.of(part_of(record, labels == label)) for label in generator.permutation(labels.max() + 2)]
    whole, merged = Scorecard(record), Scorecard(None, pickle.loads(pickle.dumps(sum(parts[1:], parts[0]))))
    assert flat(plain(merged.scores)) == pytest.approx(flat(plain(whole.scores)), rel=1e-6, abs=1e-9)
    assert_frame_equal(merged.by_series, whole.by_series)
    assert_frame_equal(merged.by_horizon, whole.by_horizon)


def test_sums_stay_the_same_size_however_long_the_history():
    short, long = (Sums.of(panel(cutoffs=cutoffs)).arrays["by_block"].size for cutoffs in (14, 1000))
    assert long <= short


def test_renaming_joins_an_experts_two_lives():
    record = panel(gaps=0.1)
    early = record.entries.keys["time"].to_numpy() < 15
    later = Sums.of(part_of(record, ~early)).renamed("m0", "new")
    sums = copy.deepcopy(Sums.of(part_of(record, early)) + later)
    assert sums.experts == ("m0", "m1", "m2", "new")
    joined = Scorecard(None, sums.renamed("new", "m0")).scores
    assert flat(plain(joined)) == pytest.approx(flat(plain(Scorecard(record).scores)))


def test_bare_totals_count_for_the_mean_and_the_experts_but_not_the_median():
    record = panel()
    old = record.entries.keys["time"].to_numpy() < 10
    blank = dataclasses.replace(record.entries, forecasts=np.where(old[:, None], np.nan, record.entries.forecasts))
    lost = Sums.of(part_of(record, old))
    totals = Sums.of_totals("square", lost.series, lost.experts, lost.arrays["by_series"][:, 2:6], 9.0)
    scores = Scorecard(None, Sums.of(dataclasses.replace(record, entries=blank)) + totals).scores
    whole = Scorecard(record).scores
    assert scores.median.rows == (~old).sum()
    for found, expected in zip((scores.average, *scores.experts), (whole.average, *whole.experts), strict=True):
        assert (found.rows, found.rmse, found.ratio) == pytest.approx((expected.rows, expected.rmse, expected.ratio))


@pytest.mark.parametrize("shuffled", [False, True])
def test_horizons_count_the_times_of_each_window(shuffled):
    keys = pl.concat([grid(3, 5, 4).with_columns(level=level) for level in (0.1, 0.9)]).sort("series", "cutoff", "time")
    keys = keys.sample(fraction=1, shuffle=shuffled, seed=0) if shuffled else keys
    assert horizons_of(keys).tolist() == (keys["time"] - keys["cutoff"]).to_list()


def test_a_long_lead_or_a_delay_counts_as_overlap():
    record = panel(cutoffs=48, horizon=1)
    keys = record.entries.keys.with_columns(cutoff=pl.col("time") - 12)
    assert Scorecard(record).windows == 48
    assert Scorecard(dataclasses.replace(record, entries=dataclasses.replace(record.entries, keys=keys))).windows == 4
    assert Scorecard(dataclasses.replace(record, delay=11)).windows == 4


def test_a_learning_curve_does_not_hide_a_clear_gain():
    record = panel(series=200, cutoffs=12, horizon=6)
    median, learnt = np.median(record.entries.forecasts, axis=1), np.minimum(record.entries.keys["cutoff"] / 6, 1)
    record = dataclasses.replace(record, issued=median + learnt.to_numpy() * (record.issued - median))
    assert standing_of(Scorecard(record).scores.median) == "win"


def test_students_quantiles():
    assert pytest.approx(stats.t.ppf(0.975, np.arange(1, blocks.MOST_BLOCKS)), abs=5e-4) == blocks.STUDENT


def equal_rivals(seed, series, cutoffs, horizon):
    """The combination and the one model are equally good. Their errors overlap, and all series share most of them."""
    generator, keys = np.random.default_rng(seed), grid(series, cutoffs, horizon)
    shocks = generator.normal(size=(2, 1, cutoffs + horizon + 1)) + generator.normal(
        0, 0.5, (2, series, 1 + cutoffs + horizon)
    )
    paths = shocks.cumsum(axis=2)
    errors = paths[:, keys["series"], keys["time"]] - paths[:, keys["series"], keys["cutoff"]]
    outcomes = generator.normal(size=(series, cutoffs + horizon + 1))[keys["series"], keys["time"]]
    return record_of(keys, (outcomes + errors[0])[:, None], outcomes, outcomes + errors[1])


@pytest.mark.parametrize("shape", [(1, 40, 1), (20, 12, 6), (5, 60, 12)])
def test_few_false_wins_under_overlap_and_correlation(shape):
    standings = [standing_of(Scorecard(equal_rivals(seed, *shape)).scores.median) for seed in range(150)]
    assert standings.count("win") <= 0.05 * len(standings)


def test_the_verdict_follows_the_intervals():
    record = panel()
    verdict = verdict_of(Scorecard(record).scores)
    assert (verdict.standing, verdict.colour) == ("win", "green")
    assert verdict.text.startswith(
        "The combination beat the median, the plain average and the benchmark old. Its scaled"
    )
    assert "ahead of the median in 100% of 4 series" in verdict.text

    def standing(**changes):
        return verdict_of(Scorecard(dataclasses.replace(record, **changes)).scores).standing

    assert standing(issued=record.entries.forecasts[:, 2]) == "loss"
    twins = dataclasses.replace(record.entries, forecasts=np.column_stack([record.issued] * 3))
    assert standing(entries=twins, issued=record.issued * (1 - 1e-15)) == "tie"
    assert standing(entries=dataclasses.replace(record.entries, benchmarks={"old": record.entries.outcomes})) == "loss"
    one_window = verdict_of(Scorecard(panel(series=50, cutoffs=1, horizon=12)).scores)
    assert one_window.text.startswith("The history is too short")
    assert verdict_of(Scorecard(part_of(record, False)).scores).text.startswith("No outcome is known")


@pytest.mark.parametrize(("spread", "colour"), [(0.54, "green"), (0.25, "red"), (1.5, "red")])
def test_poor_coverage_turns_the_verdict_red(spread, colour):
    verdict = verdict_of(Scorecard(with_quantiles(panel(), spread)).scores)
    assert (verdict.standing, verdict.colour) == ("win", colour)
    assert verdict.text.startswith("Do not rely on the intervals") == (colour == "red")


def test_counts_that_tie_with_their_quantiles_are_well_covered():
    outcomes = np.random.default_rng(0).poisson(0.05, 500).astype(float)
    keys = pl.concat([grid(1, 500, 1).with_columns(level=level) for level in (0.25, 0.75)])
    record = record_of(keys, np.zeros((1000, 1)), np.tile(outcomes, 2), np.zeros(1000), "pinball")
    (interval,) = Scorecard(record).scores.intervals
    assert (interval.covered, interval.inside, interval.poor) == ((outcomes == 0).mean(), 0, False)


@pytest.mark.parametrize(("cutoffs", "has_interval"), [(20, False), (100, True)])
def test_a_benchmark_needs_two_windows_of_its_own_for_an_interval(cutoffs, has_interval):
    keys, rng = grid(1, 300, 14), np.random.default_rng(0)
    outcomes, issued, ours = rng.normal(size=(3, keys.height))
    ours[keys["cutoff"].to_numpy() < 300 - cutoffs] = np.nan
    scores = Scorecard(record_of(keys, issued[:, None] + 1, outcomes, issued, benchmarks={"ours": ours})).scores
    assert scores.median.interval is not None
    assert (scores.benchmarks[0].interval is not None) == has_interval


@pytest.mark.parametrize("seed", range(10))
def test_many_uneven_times_get_the_narrowest_blocks_that_are_few_enough(seed):
    times = np.random.default_rng(seed).lognormal(0, 3, 5000).cumsum()
    width = block_width(times)
    assert len(np.unique(times // width)) <= MOST_BLOCKS < len(np.unique(times // (width / 2)))
