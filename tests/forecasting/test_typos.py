"""What the default method is for: wild values, changes of regime and biased experts."""

import numpy as np
import polars as pl
import pytest
from forecast_tables import combined, panel, stream, table

import hedgerow as hr


def rmse(predictions, outcomes):
    return np.sqrt(np.mean((predictions - outcomes) ** 2))


@pytest.mark.parametrize("experts", [1, 2, 5])
@pytest.mark.parametrize("row", [0, 1, 2, 90])
@pytest.mark.parametrize("column", ["y", "m0"])
@pytest.mark.parametrize("delay", [0, 4])
def test_one_typo_is_soon_forgotten_and_is_pointed_out(experts, row, column, delay):
    clean = table(*stream(250, experts))
    typed = clean.with_columns(clean[column].clone().scatter(row, 1000 * clean[column][row]))
    expected, result = hr.combine(clean, delay=delay), hr.combine(typed, delay=delay)
    later, outcomes = slice(row + 20, None), clean["y"].to_numpy()
    assert rmse(combined(result)[later], outcomes[later]) <= 1.05 * rmse(combined(expected)[later], outcomes[later])
    assert [(suspect.row, suspect.column) for suspect in result.suspects] == [(row, column)]
    assert expected.suspects == ()


def test_a_typo_repeated_by_overlapping_windows_counts_as_one():
    clean = panel(series=1, cutoffs=150, horizon=12, gaps=0)
    typed = clean.with_columns(y=pl.when(pl.col("ds") == 60).then(1000 * pl.col("y")).otherwise("y"))
    later, result = (clean["cutoff"] >= 80).to_numpy(), hr.combine(typed)
    errors = [rmse(combined(run)[later], clean["y"].to_numpy()[later]) for run in (result, hr.combine(clean))]
    assert errors[0] <= 1.05 * errors[1]
    assert len(result.suspects) == 12


def test_a_wild_forecast_is_left_out_of_its_own_row():
    forecasts, outcomes = stream()
    forecasts[100, 1] *= 1000
    assert hr.Combiner(4).run(forecasts, outcomes).predictions[100] == pytest.approx(outcomes[100], abs=5)


def test_a_typo_is_left_out_beside_an_expert_that_has_broken():
    forecasts, outcomes = stream(experts=5)
    forecasts[60:, 0] = -500
    forecasts[100, 1] *= 1000
    combiner = hr.Combiner(5)
    trace = combiner.run(forecasts, outcomes, keep_weights=True)
    assert trace.weights[100, 1] == 0
    assert trace.predictions[100] == pytest.approx(outcomes[100], abs=5)


@pytest.mark.parametrize("factors", [(1000, 1000), (1000, 400), (-1000, -400)])
def test_two_experts_in_other_units_cost_nothing(factors):
    forecasts, outcomes = stream(experts=5)
    forecasts[:, 3:] *= factors
    with_them, without = (hr.Combiner(x.shape[1]).run(x, outcomes).predictions for x in (forecasts, forecasts[:, :3]))
    assert rmse(with_them[1:], outcomes[1:]) < 1.05 * rmse(without[1:], outcomes[1:])


def test_two_experts_that_merely_disagree_are_both_heeded():
    forecasts, outcomes = stream(experts=2)
    combiner = hr.Combiner(2)
    combiner.run(forecasts + 500, outcomes + 500)
    last = outcomes[-1] + 500
    assert combiner.weights([last, last - 100]).all()
    assert combiner.weights([last, last * 1000])[1] == 0
    assert combiner.predict([last, 0]) == pytest.approx(last, abs=5)


@pytest.mark.parametrize("seed", range(4))
def test_a_hopeless_expert_does_not_set_the_pace(seed):
    """The mean of a growing series falls ever further behind, too gradually to be taken for a typo."""
    generator = np.random.default_rng(seed)
    outcomes = 100 * np.exp(np.cumsum(generator.normal(0.008, 0.006, 400)))
    good = outcomes[:, None] * generator.normal(1, 0.006, (400, 3))
    forecasts = np.column_stack([good, np.cumsum(outcomes) / np.arange(1, 401)])
    with_it, without = (hr.Combiner(x.shape[1]).run(x, outcomes).predictions for x in (forecasts, good))
    assert rmse(with_it, outcomes) < 1.25 * rmse(without, outcomes)


def test_the_first_forecast_may_be_mistyped_beside_tiny_errors():
    forecasts, outcomes = (values + 1e4 for values in stream(experts=2))
    typed = forecasts.copy()
    typed[0, 0] *= 1000
    clean, hurt = (rmse(hr.Combiner(2).run(x, outcomes).predictions[20:], outcomes[20:]) for x in (forecasts, typed))
    assert hurt <= 1.05 * clean


def test_a_real_change_of_scale_is_learnt():
    forecasts, outcomes = stream(300)
    outcomes[150:] += 1000
    assert rmse(hr.Combiner(4).run(forecasts, outcomes).predictions[180:], outcomes[180:]) < 60


def test_a_first_row_of_near_zeros_does_not_stall_learning():
    forecasts, outcomes = stream(40)
    forecasts += 5
    forecasts[0], outcomes[0] = 1e-12 * np.arange(4), 0
    assert rmse(hr.Combiner(4).run(forecasts, outcomes).predictions[15:], outcomes[15:]) < 2


def test_the_one_expert_who_foresees_rare_spikes_is_heeded():
    forecasts, outcomes = stream(600)
    outcomes[50::50] += 500
    forecasts[50::50, 0] += 500
    assert (hr.Combiner(4).run(forecasts, outcomes).predictions[150::50] > 300).all()


def test_a_bias_shared_by_all_experts_is_corrected_and_shown():
    forecasts, outcomes = stream(300)
    frame = table(forecasts + 3, np.append(outcomes[:-1], np.nan))
    result = hr.combine(frame)
    assert result.scores.combined.rmse < 0.5 * result.scores.best_mixture.rmse
    assert result.weights.bias[0] < -1
    assert result.weights.values[0] @ (forecasts[-1] + 3) + result.weights.bias[0] == pytest.approx(
        combined(result)[-1]
    )


def test_a_change_of_leader_is_followed_sooner_than_by_mlpol():
    generator = np.random.default_rng(0)
    noise = np.where(np.arange(1200)[:, None] // 300 == np.arange(4), 0.2, 2.0)
    outcomes = generator.normal(size=1200)
    forecasts = outcomes[:, None] + noise * generator.normal(size=noise.shape)
    auto, mlpol = (hr.Combiner(4, method=method).run(forecasts, outcomes).losses.mean() for method in ("auto", "mlpol"))
    assert auto < 0.8 * mlpol
