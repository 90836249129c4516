"""The default method against a slow twin written from docs/default.md, and what it is for."""

import numpy as np
import polars as pl
import pytest
from forecast_tables import combined, panel, stream, table

import hedgerow as hr
from hedgerow.forecasting.methods.auto import constants as c

LEVELS = [0.025, 0.1, 0.9, 0.975]


class SlowLeader:
    def __init__(self, prior):
        self.prior, self.losses, self.gap = np.array(prior), np.zeros(len(prior)), c.LEAST_GAP

    def scale(self):
        return c.CAUTION * self.gap / np.log(len(self.prior))

    def weights(self):
        weights = self.prior * np.exp((self.losses.min() - self.losses) / self.scale())
        return weights / weights.sum()

    def learn(self, losses):
        weights, scale, lags = self.weights(), self.scale(), losses - losses.min()
        self.gap += weights @ lags + scale * np.log(weights @ np.exp(-lags / scale))
        self.losses += losses


class SlowDefault:
    """One series of points under square loss, with no wild value, a forecast a round, and the safety net at rest."""

    def __init__(self, experts):
        self.regrets, self.variances = np.zeros((2, 3, experts))  # recent, by horizon, and the series' own
        self.excess, self.own_excess, self.awake = np.zeros((3, experts))
        self.mixing = SlowLeader([c.MEDIAN_PRIOR] + [(1 - c.MEDIAN_PRIOR) / 4] * 4)
        self.correcting = SlowLeader([0.5, 0.5])
        self.gram, self.moments, self.coefficients, self.noise = np.zeros((3, 3)), np.zeros(3), np.zeros(3), 1.0
        self.outcomes, self.median_errors, self.last_error, self.mean_error = [], [], 0.0, 0.0

    def recent(self):
        return c.RECENT ** np.arange(len(self.outcomes))[::-1]

    def scale(self):
        return np.average(np.abs(self.median_errors), weights=self.recent()) if self.outcomes else 0.0

    def predict(self, x):
        awake, scale = ~np.isnan(x), self.scale()
        average = self.excess.sum() / max(self.awake.sum(), 1)
        pooled = (self.excess + c.NEWCOMER_ROUNDS * average) / (self.awake + c.NEWCOMER_ROUNDS)
        record = (self.own_excess + c.POOL_ROUNDS * pooled) / (self.awake + c.POOL_ROUNDS)
        order = np.argsort(x)[: awake.sum()]
        hedge = np.exp(-np.sqrt(len(self.outcomes)) * record[order])
        edges = np.clip(np.append(0, hedge.cumsum() / hedge.sum()), c.TRIM, 1 - c.TRIM)
        middle = np.average(x[order], weights=np.diff(edges))
        window = c.WINDOW * scale or np.inf
        seen = np.clip(x, middle - window, middle + window)
        mlpol = np.maximum(self.regrets + c.BENEFIT_OF_DOUBT * np.sqrt(self.variances + 1), 0) / (self.variances + 1)
        mixtures = [np.average(seen[awake], weights=weights[awake] + 1e-100) for weights in mlpol]
        members = np.array([np.nanmedian(x), middle, *mixtures])
        if not self.outcomes:
            return members[0], (x, seen, members, np.zeros(3), members[0], members[0])
        mixed, limit = self.mixing.weights() @ members, c.LARGEST_FEATURE * scale
        features = np.array([self.last_error, self.mean_error, np.clip(self.outcomes[-1] - mixed, -limit, limit)])
        known = np.append(x[awake], self.outcomes)
        corrected = np.clip(mixed + self.coefficients @ features, known.min(), known.max())
        return self.correcting.weights() @ [mixed, corrected], (x, seen, members, features, mixed, corrected)

    def learn(self, note, y):
        x, seen, members, features, mixed, corrected = note
        self.outcomes.append(y)
        self.median_errors.append(y - members[0])
        unit, scale = np.mean(np.square(self.median_errors)), self.scale()
        self.last_error = np.clip(y - mixed, -c.LARGEST_FEATURE * scale, c.LARGEST_FEATURE * scale)
        self.mean_error += (self.last_error - self.mean_error) / (self.recent().sum() + 1)

        restated = np.mean(np.square(self.median_errors[:-1] or [0])) / unit
        excess = np.nan_to_num((x - y) ** 2 - (members[0] - y) ** 2) / unit
        self.excess, self.own_excess = self.excess + excess, restated * self.own_excess + excess
        self.awake += ~np.isnan(x)
        issued = members[2:, None]
        gains = np.nan_to_num(2 * (issued - y) * (issued - seen)) / unit
        self.regrets = [[c.RECENT], [1], [restated]] * self.regrets + gains
        self.variances = [[c.RECENT], [1], [restated**2]] * self.variances + gains**2
        self.mixing.learn((members - y) ** 2 / unit)
        self.correcting.learn((np.array([mixed, corrected]) - y) ** 2 / unit)

        features, residual = features / scale, np.clip((y - corrected) / scale, -c.LARGEST_FEATURE, c.LARGEST_FEATURE)
        weight = 1 / (1 + (features @ features / (2 * c.LARGEST_FEATURE) ** 2) ** 2)
        self.gram = c.RIDGE_MEMORY * self.gram + weight * np.outer(features, features)
        self.moments = c.RIDGE_MEMORY * self.moments + weight * features * ((corrected - mixed) / scale + residual)
        self.noise = c.RECENT * self.noise + (1 - c.RECENT) * residual**2
        ridge = c.RIDGE * min(self.noise, 1) + 0.01
        self.coefficients = np.linalg.solve(self.gram + ridge * np.eye(3), self.moments)


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("experts", [7, 420])
def test_it_matches_its_formula(delay, experts):
    forecasts, outcomes = stream(experts=experts, gaps=0.05, seed=3)
    outcomes = outcomes + 1.5
    combiner, twin, notes = hr.Combiner(experts), SlowDefault(experts), []
    for t, x in enumerate(forecasts):
        expected, note = twin.predict(x)
        notes.append(note)
        assert combiner.predict(x) == pytest.approx(expected, abs=1e-5)
        if t >= delay:
            combiner.update(forecasts[t - delay], outcomes[t - delay])
            twin.learn(notes[t - delay], outcomes[t - delay])


def test_it_starts_from_the_median():
    frame = panel()
    first = hr.combine(frame).frame.filter(cutoff=0)
    np.testing.assert_allclose(first["combined"], np.nanmedian(first.select("^m\\d$").to_numpy(), axis=1))


def short_series(sizes, rounds=8, seed=0):
    """The first model is the best in every series, and all share a bias."""
    generator, size = np.random.default_rng(seed), np.repeat(sizes, rounds)
    outcomes = size * generator.normal(100, 5, len(size))
    errors = generator.normal(1, [1, 4, 4, 4, 4], (len(size), 5))
    series, time = np.divmod(np.arange(len(size)), rounds)
    return table(outcomes[:, None] + size[:, None] * errors, outcomes, unique_id=series, ds=time), size


def test_short_series_of_any_size_teach_each_other():
    frame, size = short_series(10.0 ** np.arange(-20, 20))
    shared, alone = (
        np.mean(((combined(hr.combine(frame, pool=pool)) - frame["y"]) / size).to_numpy() ** 2)
        for pool in (None, False)
    )
    assert shared < 0.8 * alone


@pytest.mark.parametrize("pool", [None, True])
def test_a_series_forecast_does_not_depend_on_the_others_units(pool):
    (plain, _), (mixed, size) = short_series(np.ones(6), 30), short_series(10.0 ** np.arange(0, 18, 3), 30)
    np.testing.assert_allclose(combined(hr.combine(mixed, pool=pool)) / size, combined(hr.combine(plain, pool=pool)))


def test_a_trusted_models_first_peak_is_followed_and_is_no_suspect():
    generator = np.random.default_rng(0)
    outcomes = generator.normal(100, 2, 300)
    forecasts = outcomes[:, None] + generator.normal(0, [2, 6, 6], (300, 3))
    outcomes[[250, 299]], forecasts[[250, 299], 0] = [1000, np.nan], [1000, 0]
    result = hr.combine(table(forecasts, outcomes))
    assert combined(result)[250] == pytest.approx(1000, rel=0.05)
    assert combined(result)[299] < 40
    assert result.suspects == ()


@pytest.mark.parametrize("seed", range(5))
def test_a_trusted_models_rare_peaks_cost_no_more_than_with_mlpol(seed):
    generator = np.random.default_rng(seed)
    peaks = 50 * (generator.random(6000) < 0.004)
    forecasts, outcomes = generator.normal(100, [2, 3, 3, 3, 3], (6000, 5)), generator.normal(100, 1, 6000) + peaks
    forecasts[:, 0] += peaks
    ours, theirs = (hr.Combiner(5, method=name).run(forecasts, outcomes).losses.mean() for name in ("auto", "mlpol"))
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("quantiles", [None, LEVELS])
def test_a_team_that_sends_1e23_is_as_one_that_sends_nothing(quantiles):
    frame = panel(series=6, gaps=0)
    absent, wild = (
        frame.with_columns(m1=pl.when(pl.col("cutoff") % 5 == 0).then(sent).otherwise("m1")) for sent in (None, 1e23)
    )
    clean, hurt = (hr.combine(rows, quantiles=quantiles) for rows in (absent, wild))
    assert combined(hurt).tolist() == combined(clean).tolist()
    assert hurt.certificate.guarantee < 2 * clean.certificate.guarantee


def test_intervals_from_points_cover_at_every_horizon():
    generator = np.random.default_rng(0)
    series, cutoff, horizon = (axis.ravel() for axis in np.indices((60, 40, 3)))
    size = (1.0 + series) ** 2
    outcomes = (generator.normal(100, 1, (60, 44)))[series, cutoff + horizon] * size
    errors = generator.standard_t(4, (len(size), 1)) * (1 + 2 * horizon[:, None]) + generator.normal(
        size=(len(size), 3)
    )
    frame = table(
        outcomes[:, None] + size[:, None] * errors, outcomes, unique_id=series, ds=cutoff + horizon + 1, cutoff=cutoff
    )
    result = hr.combine(frame, quantiles=LEVELS)
    for step in range(3):
        rows = (cutoff >= 10) & (horizon == step)
        assert (outcomes[rows, None] <= combined(result)[rows]).mean(axis=0) == pytest.approx(LEVELS, abs=0.025)
    assert 0 < result.uncalibrated <= 3 * 60 * 3
    assert "too little history" in repr(result)


@pytest.mark.parametrize("forecasts", [[5.0], [5.0, 5.0], [0.0, 0.0], [-3.0, 4.0]])
def test_intervals_with_no_history_are_finite_and_have_width(forecasts):
    frame = table(np.array([forecasts] * 2), np.full(2, np.nan))
    result = hr.combine(frame, quantiles=[0.1, 0.9])
    low, high = combined(result).T
    assert np.isfinite(combined(result)).all() and (low < high).all()
    assert result.uncalibrated == 2


@pytest.mark.parametrize("quantiles", [None, LEVELS])
def test_counts_and_probabilities_stay_in_range(quantiles):
    generator = np.random.default_rng(0)
    rates = generator.exponential(0.5, 400)
    counts, strays = generator.poisson(rates).astype(float), rates[:, None] + generator.normal(0, 0.3, (400, 3))
    assert combined(hr.combine(table(strays, counts), quantiles=quantiles))[5:].min() >= 0
    chances = generator.beta(0.3, 0.3, (400, 1))
    forecasts = np.clip(chances + generator.normal(0, 0.1, (400, 3)), 0, 1)
    issued = combined(hr.combine(table(forecasts, 1.0 * (generator.random(400) < chances[:, 0])), quantiles=quantiles))
    assert 0 <= issued.min() <= issued.max() <= 1


def class_table(rounds=150):
    generator = np.random.default_rng(0)
    truth = generator.dirichlet([1, 1, 1], rounds)
    outcomes = np.array([generator.multinomial(1, chances) for chances in truth], dtype=float)
    models = [[generator.dirichlet(sharpness * chances + 0.1) for chances in truth] for sharpness in (50, 5, 2)]
    forecasts = np.column_stack([np.round(model, 2).ravel() for model in models])
    time, kind = np.divmod(np.arange(3 * rounds), 3)
    return table(forecasts, outcomes.ravel(), ds=time, result=pl.Series(["home", "draw", "away"]).gather(kind))


@pytest.mark.parametrize("method", ["auto", "mlpol"])
@pytest.mark.parametrize("loss", ["square", "log"])
def test_classes_sum_to_one_in_one_run_and_in_two(method, loss, tmp_path):
    frame, options = class_table(), {"by": "result", "method": method, "loss": loss}
    result = hr.combine(frame, **options)
    np.testing.assert_allclose(combined(result).reshape(-1, 3).sum(axis=1), 1)
    assert combined(result).min() >= 0
    assert result.scores.combined.loss < result.scores.average.loss
    hr.combine(frame[:90], state=tmp_path / "state", **options)
    np.testing.assert_allclose(combined(hr.combine(frame, state=tmp_path / "state", **options)), combined(result))


def test_separate_probabilities_are_not_made_to_sum_to_one():
    frame = class_table().with_columns(pl.col("^m\\d$") / 2)
    assert combined(hr.combine(frame, by="result"))[:3].sum() == pytest.approx(0.5, abs=0.15)


def test_options_that_are_not_given_come_from_the_state(tmp_path):
    frame = panel().with_columns(pl.col("ds", "cutoff").cast(pl.Date))
    for number, options in enumerate(
        [
            {"loss": "pinball_0.8", "method": "mlpol", "pool": True},
            {"quantiles": [0.2, 0.8], "delay": "1d", "pool": False},
        ]
    ):
        hr.combine(frame.filter(pl.col("cutoff").cast(int) < 12), state=tmp_path / str(number), **options)
        resumed = hr.combine(frame, state=tmp_path / str(number))
        np.testing.assert_allclose(combined(resumed), combined(hr.combine(frame, **options)))


def test_dormant_series_leave_the_others_intervals_alone():
    live = short_series(np.ones(20), 60)[0]
    dead = live.with_columns(pl.col("^m\\d$", "y") * 0)
    frame = pl.concat([live, *(dead.with_columns(pl.col("unique_id") + 20 * k) for k in (1, 2, 3))])
    crowded, alone = (combined(hr.combine(rows, quantiles=LEVELS))[: live.height] for rows in (frame, live))
    np.testing.assert_allclose(crowded, alone)


def test_a_wild_forecast_is_left_out_where_all_else_is_zero_or_was_wild_before():
    assert hr.Combiner(5).predict([0, 0, 0, 0, 1e23]) == 0
    forecasts, outcomes = stream(120)
    forecasts[50], forecasts[100, 0] = [1e23, np.nan, np.nan, np.nan], 1e23
    issued = hr.Combiner(4).run(forecasts, outcomes).predictions
    assert np.abs(issued - outcomes)[51:].max() < 6


@pytest.mark.parametrize("slip", ["one of two models", "the first row's models", "two outcomes running"])
def test_larger_slips_are_soon_forgotten(slip):
    forecasts, outcomes = stream(600, experts=2 if "two models" in slip else 4)
    typed_forecasts, typed_outcomes = forecasts.copy(), outcomes.copy()
    if slip == "one of two models":
        typed_forecasts[50, 0] *= 50
    elif slip == "the first row's models":
        typed_forecasts[0] *= 1000
    else:
        typed_outcomes[50:52] *= 1000
    clean, hurt = (
        np.mean((hr.Combiner(x.shape[1]).run(x, y).predictions - outcomes)[100:] ** 2)
        for x, y in ((forecasts, outcomes), (typed_forecasts, typed_outcomes))
    )
    assert np.sqrt(hurt / clean) < 1.1


def test_counts_that_pass_one_are_not_held_to_it():
    combiner = hr.Combiner(3)
    combiner.run([[0.4, 0.5, 0.6]] * 10, [0, 1] * 5)
    assert combiner.predict([1.2, 1.3, 1.4]) > 1.1


def test_weights_do_not_depend_on_the_order_of_equal_forecasts():
    np.testing.assert_allclose(hr.Combiner(3).weights(), 1 / 3)
    forecasts, outcomes = stream()
    plain, turned = hr.Combiner(4), hr.Combiner(4)
    plain.run(forecasts, outcomes)
    turned.run(forecasts[:, [2, 0, 3, 1]], outcomes)
    np.testing.assert_allclose(turned.weights(), plain.weights()[[2, 0, 3, 1]], atol=1e-9)
