"""Attacks on the default's guarantee. Every number is worked out again from the forecasts as issued."""

import numpy as np
import pytest
from forecast_tables import combined, table
from hypothesis import given
from hypothesis import strategies as st

import hedgerow as hr
from hedgerow.forecasting.awaited import MOST_AWAITED
from hedgerow.forecasting.methods.auto.state import COVERED

LOSSES = {
    "square": lambda x, y: (x - y) ** 2,
    "absolute": lambda x, y: abs(x - y),
    "pinball_0.9": lambda x, y: np.maximum(0.9 * (y - x), 0.1 * (x - y)),
}


def rivals_of(x):
    return np.append(x, [np.nanmedian(x), np.nanmean(x)])


def spoil_learning(combiner):
    """Make the first three steps follow the worst model, so that only the net stands between them and linear regret."""
    method = combiner._method
    for tables in (method.pool_tables, method.series_tables, method.horizon_tables):
        tables[...] = 0
        tables[..., 0, -1] = 1e9
    method.pools["rounds"] = 1
    method.mixing_tables[0, 1], method.leaders["total_weight"] = [0, 0, 1, 0, 0], 1
    method.correcting_tables[0, 1], method.series["scale"] = [1, 0], 1e3


@given(
    seed=st.integers(0, 10**6),
    loss=st.sampled_from(list(LOSSES)),
    longest_wait=st.sampled_from([0, 1, 5, 20]),
    sleep=st.sampled_from([0, 0.3]),
    growth=st.sampled_from([1, 1.01]),
    spoilt=st.booleans(),
)
def test_the_certificate_follows_its_formula_against_an_adversary(seed, loss, longest_wait, sleep, growth, spoilt):
    generator, combiner, loss_of = np.random.default_rng(seed), hr.Combiner(4, loss), LOSSES[loss]
    waiting, regrets, sizes, variance = [], np.zeros(6), [], 0.0
    for t in range(250):
        x = growth**t * (np.array([-1, 0, 1, 3]) + generator.normal(0, 0.2, 4))
        x[:3][generator.random(3) < sleep] = np.nan
        x[0] = x[0] if t > 40 else np.nan
        if spoilt:
            spoil_learning(combiner)
        issued = combiner.predict(x)
        # Of two outcomes, take the one that most favours whoever is ahead of us.
        outcomes = growth**t * np.array([-1.0, 1.0])
        harms = [np.nan_to_num(loss_of(issued, y) - loss_of(rivals_of(x), y)) for y in outcomes]
        worst = int(np.argmax([harm[regrets.argmax()] for harm in harms]))
        waiting.append((t + generator.integers(longest_wait + 1), x, outcomes[worst], harms[worst], len(sizes)))
        for _, row, outcome, harm, learnt_before in [item for item in waiting if item[0] <= t]:
            combiner.update(row, outcome)
            regrets, size = regrets + harm, np.linalg.norm(harm)
            variance += size * (size + 2 * sum(sizes[learnt_before:]))
            sizes.append(size)
            assert np.linalg.norm(regrets.clip(0)) <= 3 * np.sqrt(variance) * (1 + 1e-9)
        waiting = [item for item in waiting if item[0] > t]
    certificate = combiner.certificate()
    assert certificate.regret == pytest.approx(regrets.max())
    assert certificate.regret <= certificate.bound <= certificate.guarantee
    assert certificate.guarantee == pytest.approx(3 * np.sqrt(variance), rel=0.05)  # the rest is excused


def test_without_the_net_that_regret_would_be_linear():
    combiner = hr.Combiner(2)
    for _ in range(2500):
        spoil_learning(combiner)
        combiner.update([2.0, 3.0], 2.0)
    assert 10 < combiner.certificate().regret <= combiner.certificate().guarantee < 250


@pytest.mark.parametrize("seed", range(10))
def test_guarded_quantiles_are_in_order_and_never_add_to_the_weighted_regret(seed):
    """Models give only some levels, and crossed ones, so that sorting would not do."""
    from hedgerow.forecasting.methods.catalogue import new_method
    from hedgerow.forecasting.methods.events import batch_of
    from hedgerow.forecasting.methods.method import Layout

    generator, levels = np.random.default_rng(seed), np.array([0.05, 0.3, 0.5, 0.7, 0.95])
    method, rows = new_method("auto", "pinball"), np.arange(5)
    method.set_shape("quantiles")
    method.rearrange(Layout(levels, np.zeros(5, np.int64), np.zeros(5, np.int64)), np.full(4, -1))
    for _ in range(50):
        weights = generator.exponential(size=6) ** 3 * (generator.random(6) < 0.6) + [1e-3, 0, 0, 0, 0, 0]
        method.rivals[0, COVERED] = weights
        x = np.where(generator.random((5, 4)) < [0.5, 0.5, 0.5, 0], np.nan, generator.normal(10, 1, (5, 4)))
        batch = batch_of(rows, x, np.zeros(5), np.zeros(5, method.note))._replace(follows=rows > 0)
        method.try_out(rows, batch)
        assert (np.diff(batch.predictions) >= 0).all()
        forecasts = np.column_stack([batch.predictions, [rivals_of(row) for row in x]])
        for y in np.linspace(5, 15, 41):
            losses = np.maximum(levels[:, None] * (y - forecasts), (levels[:, None] - 1) * (y - forecasts))
            assert np.nansum((losses[:, :1] - losses[:, 1:]) * weights) <= 1e-9 * weights.sum()


def test_the_guarantee_grows_as_a_root_under_overlapping_windows():
    generator, shares = np.random.default_rng(0), []
    for cutoffs in (300, 30_000):
        cutoff, step = np.divmod(np.arange(4 * cutoffs), 4)
        outcomes = generator.normal(size=cutoffs + 4)[cutoff + step]
        forecasts = outcomes[:, None] + generator.normal(size=(len(step), 3))
        certificate = hr.combine(table(forecasts, outcomes, ds=cutoff + step + 1, cutoff=cutoff)).certificate
        shares.append(certificate.guarantee / certificate.rounds)
    assert shares[1] == pytest.approx(shares[0] / 10, rel=0.2)


def test_a_wild_forecast_that_is_right_is_soon_heeded():
    outcomes = np.where(np.arange(600) % 50 == 49, 1e6, 1.0) + np.random.default_rng(0).normal(0, 0.1, 600)
    forecasts = np.column_stack([np.round(outcomes), np.ones(600), np.ones(600)])
    result = hr.combine(table(forecasts, outcomes), experts=["m0", "m1", "m2"])
    assert (combined(result)[99::50] > 8e5).all()
    assert 0.99e12 < result.certificate.regret <= result.certificate.bound <= result.certificate.guarantee


@pytest.mark.parametrize("method", ["auto", "mlpol", "shannon"])
def test_a_late_outcome_is_scored_on_the_forecast_that_was_issued(method):
    combiner, outcomes, issued = hr.Combiner(2, method=method), np.arange(1000) // 20 % 2, []
    for t in range(1020):
        if t < 1000:
            issued.append(combiner.predict([0, 1]))
        if t >= 20:
            combiner.update([0, 1], outcomes[t - 20])
    rival = 250 if method == "auto" else 500
    certificate = combiner.certificate()
    assert certificate.regret == pytest.approx(np.sum((np.array(issued) - outcomes) ** 2) - rival)
    assert certificate.regret <= certificate.bound


def test_a_forecast_chosen_elsewhere_is_charged_in_full():
    combiner = hr.Combiner(2)
    for _ in range(400):
        combiner.update([0, 1], 0, prediction=5)
    certificate = combiner.certificate()
    assert certificate.regret == 10_000 <= certificate.bound <= certificate.guarantee


def test_nothing_is_certified_once_an_outcome_may_be_a_forgotten_forecasts():
    combiner = hr.Combiner(2)
    issued = [combiner.predict([t, t + 1]) for t in range(MOST_AWAITED + 5)]
    combiner.update([0, 1], 0.0, issued[0])
    assert combiner.certificate().guarantee is not None
    combiner.update([1, 2], 0.0)
    assert combiner.certificate().bound is combiner.certificate().guarantee is None


def test_an_interrupted_run_changes_nothing(monkeypatch):
    combiner, calls = hr.Combiner(4), iter([None, None])
    step = type(combiner._ledger).step

    def interrupted(*arguments):
        if next(calls, "stop"):
            raise KeyboardInterrupt
        step(*arguments)

    monkeypatch.setattr(type(combiner._ledger), "step", interrupted)
    rows = np.random.default_rng(0).normal(size=(50_000, 4))
    with pytest.raises(KeyboardInterrupt):
        combiner.run(rows, rows[:, 0])
    assert combiner.certificate().rounds == 0
    assert combiner.predict([1, 2, 3, 10]) == 2.5


def test_removing_a_model_that_an_awaited_forecast_leant_on_keeps_the_guarantee():
    combiner = hr.Combiner(["kept"])
    for _ in range(1000):
        combiner.add("guest")
        combiner.predict([10, 12])
        combiner.remove("guest")
        combiner.update([10], 10)
    certificate = combiner.certificate()
    assert 100 < certificate.regret <= certificate.bound <= certificate.guarantee


@pytest.mark.parametrize("method", ["auto", "mlpol", "shannon"])
@pytest.mark.parametrize("size", [1, 1e-160])
def test_models_that_differ_by_rounding_keep_the_guarantee(method, size):
    generator, combiner = np.random.default_rng(0), hr.Combiner(3, method=method)
    forecasts = size * (0.7 + np.spacing(0.7) * generator.integers(0, [2, 4, 6], (3000, 3)))
    assert np.isfinite(combiner.run(forecasts, np.zeros(3000)).predictions).all()
    assert combiner.certificate().bound <= combiner.certificate().guarantee
