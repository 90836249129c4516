import copy
import math
import pickle

import numba
import numpy as np
import pandas as pd
import pytest
from forecast_tables import stream
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hedgerow as hr
from hedgerow.forecasting.awaited import MOST_AWAITED
from hedgerow.forecasting.methods import smoothed_kernels
from hedgerow.forecasting.scoring.tallies import COMBINED_LOSS
from hedgerow.learners.core import leader_kernels
from hedgerow.potentials.catalogue import POTENTIALS

METHODS = ["auto", "mlpol", "shannon"]
LOSSES = {
    "square": (lambda p, y: (p - y) ** 2, lambda p, y: 2 * (p - y)),
    "absolute": (lambda p, y: abs(p - y), lambda p, y: np.sign(p - y)),
    "percentage": (lambda p, y: abs(p - y) / abs(y), lambda p, y: np.sign(p - y) / abs(y)),
    "pinball_0.9": (lambda p, y: np.maximum(0.9 * (y - p), 0.1 * (p - y)), lambda p, y: (y < p) - 0.9),
    "log": (lambda p, y: -y * np.log(p) - (1 - y) * np.log(1 - p), lambda p, y: (p - y) / (p * (1 - p))),
}


def data_for(loss, **options):
    forecasts, outcomes = stream(**options)
    return (1 / (1 + np.exp((50 - forecasts) / 3)), 1.0 * (outcomes > 50)) if loss == "log" else (forecasts, outcomes)


class SlowMLpol:
    def __init__(self, experts):
        self.regrets, self.variances, self.largest = np.zeros(experts), np.zeros(experts), 0.0

    def predict(self, x):
        awake = ~np.isnan(x)
        weights = (np.maximum(self.regrets, 0) / (self.variances + self.largest + 1e-300))[awake]
        return np.average(x[awake], weights=weights if weights.any() else None) if awake.any() else math.nan

    def learn(self, x, prediction, slope):
        gains = np.nan_to_num(slope * (prediction - x))
        self.regrets, self.variances = self.regrets + gains, self.variances + gains**2
        self.largest = max(self.largest, (gains**2).max())


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("delay", [0, 3])
def test_mlpol_matches_its_formula_and_learns_from_what_it_issued(loss, delay):
    forecasts, outcomes = data_for(loss, gaps=0.1, experts=6)
    combiner, twin, issued = hr.Combiner(6, loss, "mlpol"), SlowMLpol(6), []
    for t, x in enumerate(forecasts):
        issued.append(combiner.predict(x))
        assert issued[t] == pytest.approx(twin.predict(x), rel=1e-9)
        if (s := t - delay) >= 0:
            combiner.update(forecasts[s], outcomes[s], issued[s])
            twin.learn(forecasts[s], issued[s], LOSSES[loss][1](issued[s], outcomes[s]))


@pytest.mark.parametrize("name", POTENTIALS)
def test_a_potential_is_the_experts_learner_on_the_gradient(name):
    forecasts, outcomes = stream(60, experts=5, gaps=0.1)
    forecasts[0] = np.nan_to_num(forecasts[0], nan=50)
    learner, expected = hr.Experts(5, potential=name), []
    for x, y in zip(forecasts, outcomes, strict=True):
        expected.append(learner.probabilities(~np.isnan(x)) @ np.nan_to_num(x))
        learner.update(2 * (expected[-1] - y) * x, ~np.isnan(x))
    np.testing.assert_allclose(hr.Combiner(5, method=name).run(forecasts, outcomes).predictions, expected, rtol=1e-7)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("loss", LOSSES)
def test_run_is_stepping_and_the_certificate_follows_its_formula(method, loss):
    forecasts, outcomes = data_for(loss, rows=80, gaps=0.1)
    forecasts[30], outcomes[40] = np.nan, np.nan
    runner, stepper = hr.Combiner(4, loss, method), hr.Combiner(4, loss, method)
    trace = runner.run(forecasts, outcomes, keep_weights=True)
    for t, (x, y) in enumerate(zip(forecasts, outcomes, strict=True)):
        np.testing.assert_array_equal(stepper.predict(x), trace.predictions[t])
        np.testing.assert_array_equal(stepper.weights(x), trace.weights[t])
        if t != 30:
            assert trace.weights[t].sum() == pytest.approx(1) and trace.weights[t].min() >= 0
            assert trace.weights[t] @ np.nan_to_num(x) + stepper.bias(x) == pytest.approx(trace.predictions[t])
        stepper.update(x, y)
    loss_of, slope_of = LOSSES[loss]
    p, y = trace.predictions[:, None], outcomes[:, None]
    np.testing.assert_allclose(trace.losses, loss_of(p, y)[:, 0])
    rivals = forecasts
    if method == "auto":
        awake = np.ma.masked_invalid(forecasts)
        rivals = np.column_stack(
            [forecasts, *(summary(awake, axis=1).filled(np.nan) for summary in (np.ma.median, np.ma.mean))]
        )
    regrets = np.nansum(loss_of(p, y) - loss_of(rivals, y), axis=0)
    linear = np.nansum(slope_of(p, y) * (p - forecasts) + 0 * y, axis=0).max()
    for certificate in (runner.certificate(), stepper.certificate()):
        assert certificate.rounds == 78
        assert certificate.regret == pytest.approx(regrets.max())
        assert certificate.bound == pytest.approx(np.linalg.norm(regrets.clip(0)) if method == "auto" else linear)


values = st.sampled_from([0.0, 1.0, 0.5, 1e-9, 1e-300]) | st.floats(0, 1)


@pytest.mark.parametrize("method", METHODS)
@given(cells=arrays(float, (25, 4), elements=values), loss=st.sampled_from(list(LOSSES)), power=st.integers(-60, 60))
def test_no_sequence_breaks_the_bound_or_the_range(method, cells, loss, power):
    cells = cells if loss == "log" else (cells + (loss == "percentage")) * 10.0 ** (power * 0.98)
    forecasts, outcomes = cells[:, 1:], cells[:, 0]
    combiner = hr.Combiner(3, loss, method)
    trace = combiner.run(forecasts, outcomes)
    certificate = combiner.certificate()
    assert certificate.regret <= certificate.bound < math.inf
    for t, prediction in enumerate(trace.predictions):
        seen = np.append(forecasts[t], outcomes[:t])
        assert seen.min() * (1 - 1e-12) - 1e-200 <= prediction <= seen.max() * (1 + 1e-12)
    assert certificate.bound <= certificate.guarantee
    if loss != "log" and method != "auto":
        for mixture in ([1 / 3] * 3, [0.8, 0.2, 0]):
            rival = LOSSES[loss][0](forecasts @ mixture, outcomes).sum()
            rounding = 1e-12 * {"square": cells.max() ** 2, "percentage": 1}.get(loss, cells.max())
            assert trace.losses.sum() - rival <= certificate.bound + rounding


@pytest.mark.parametrize("method", METHODS)
def test_known_answers(method):
    assert hr.Combiner(2, method=method).run([[10, 20]], [1e6]).predictions == [15]
    perfect = hr.Combiner(2, method=method)
    assert (perfect.run(np.full((50, 2), 5), np.full(50, 5)).predictions == 5).all()
    assert perfect.weights() == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("method", METHODS)
def test_a_row_with_no_outcome_or_no_forecasts_teaches_nothing(method):
    forecasts, outcomes = stream(60)
    whole, gapped = hr.Combiner(4, method=method), hr.Combiner(4, method=method)
    expected = whole.run(forecasts, outcomes).predictions
    gapped.run(forecasts[:30], outcomes[:30])
    gapped.update([1, 2, 3, 4], None)
    gapped.run([[1, 2, 3, 4], [math.nan] * 4], [math.nan, 7])
    np.testing.assert_array_equal(gapped.run(forecasts[30:], outcomes[30:]).predictions, expected[30:])
    assert gapped.certificate().bound == pytest.approx(whole.certificate().bound)


@pytest.mark.parametrize("method", METHODS)
def test_a_poor_expert_does_not_wake_as_the_leader(method):
    forecasts, outcomes = stream(10_600, experts=5)
    forecasts[:, 4] += np.random.default_rng(1).normal(0, 10, len(outcomes))
    forecasts[300:10_300, 4] = np.nan
    assert hr.Combiner(5, method=method).run(forecasts, outcomes, keep_weights=True).weights[10_300:, 4].mean() < 0.05


def test_pinball_with_no_level_is_the_median():
    runs = [hr.Combiner(4, loss).run(*stream()) for loss in ("pinball", "pinball_0.5", "absolute")]
    np.testing.assert_array_equal(runs[0].predictions, runs[1].predictions)
    np.testing.assert_allclose(2 * runs[0].losses, runs[2].losses, atol=1e-8)


@pytest.mark.parametrize("loss", ["absolute", "pinball_0.9"])
def test_rounding_does_not_pick_the_side_of_a_kink(loss):
    generator = np.random.default_rng(0)
    counts = generator.poisson(generator.exponential(0.7, (600, 1)), (600, 4)).astype(float)
    runs = [hr.Combiner(3, loss).run(u * counts[:, 1:], u * counts[:, 0]).predictions / u for u in (1, 1e-9, 0.3)]
    np.testing.assert_allclose(runs[1:], [runs[0]] * 2, atol=1e-6)


def test_regret_is_negative_for_a_forecaster_who_beats_every_expert():
    combiner = hr.Combiner(2, "absolute")
    for outcome in [0] * 10 + [1] * 10:
        combiner.update([0, 1], outcome, prediction=outcome)
    assert combiner.certificate().regret == -10


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("loss", ["square", "pinball_0.9"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_and_order_do_not_matter(method, loss, unit):
    forecasts, outcomes = stream(gaps=0.1)
    outcomes[50] *= 1000
    plain, changed = hr.Combiner(4, loss, method), hr.Combiner(4, loss, method)
    expected = plain.run(forecasts, outcomes).predictions
    np.testing.assert_allclose(changed.run(unit * forecasts[:, ::-1], unit * outcomes).predictions / unit, expected)
    np.testing.assert_allclose(changed.weights()[::-1], plain.weights(), atol=1e-7)


def test_names_are_matched_and_the_absent_sleep():
    forecasts, outcomes = stream(experts=3)
    by_position, by_name = hr.Combiner(3), hr.Combiner(["a", "b", "c"])
    by_position.run(forecasts, outcomes)
    by_name.run(pd.DataFrame(forecasts, columns=["a", "b", "c"])[["c", "a", "b"]], outcomes)
    assert by_name.predict({"c": 51, "a": 49}) == by_position.predict([49, math.nan, 51])


@pytest.mark.parametrize("method", ["auto", "mlpol", "frechet"])
def test_an_added_expert_is_one_that_slept_and_it_can_come_to_lead(method):
    forecasts, outcomes = stream(400, experts=3)
    forecasts[:, 2] = outcomes
    forecasts[:100, 2] = np.nan
    whole, grown = hr.Combiner(3, method=method), hr.Combiner(2, method=method)
    grown.run(forecasts[:100, :2], outcomes[:100])
    grown.add(2)
    later = grown.run(forecasts[100:], outcomes[100:]).predictions
    np.testing.assert_allclose(later, whole.run(forecasts, outcomes).predictions[100:], rtol=1e-9)
    assert grown.weights().argmax() == 2
    grown.remove(2)
    assert np.isfinite(grown.run(forecasts[:, :2], outcomes).predictions).all()


@pytest.mark.parametrize(
    ("loss", "call", "message"),
    [
        ("square", lambda c: c.update([1, math.inf], 1), r"forecasts\[1\]: inf"),
        ("square", lambda c: c.update(np.array([1e200, 1]), 1.0), r"forecasts\[0\]"),
        ("square", lambda c: c.update([1, 2], -math.inf), "outcome: -inf"),
        ("square", lambda c: c.update([1, 2], "3"), "outcome must be"),
        ("square", lambda c: c.update([1, 2], 1, math.nan), "prediction is NaN"),
        ("square", lambda c: c.update([1, 2, 3], 1), "shape"),
        ("square", lambda c: c.update({"z": 1}, 1), "unknown expert 'z'"),
        ("square", lambda c: c.run([[1, 2], [1, math.inf]], [1, 1]), r"forecasts\[1, 1\]"),
        ("square", lambda c: c.run([[1, 2], [1, 2]], [1]), "outcomes must have shape"),
        ("log", lambda c: c.run([[0.1, 0.2], [0.1, 0.2]], [1, 2]), r"outcomes\[1\]: log loss needs"),
        ("percentage", lambda c: c.update([1, 2], 0), "divides by the outcome"),
    ],
)
def test_bad_input_changes_nothing(loss, call, message):
    combiner = hr.Combiner(["a", "b"], loss)
    combiner.update([0.2, 0.6], 0.5)
    before = pickle.dumps(combiner)
    with pytest.raises(ValueError, match=message):
        call(combiner)
    assert pickle.dumps(combiner) == before


@pytest.mark.parametrize("options", [{"loss": "cubic"}, {"method": "boa"}, {"method": 3}, {"loss": "pinball_90"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=r"unknown|level"):
        hr.Combiner(2, **options)


def awaiting(method):
    """A combiner with one forecast issued and still unanswered."""
    forecasts, outcomes = stream(100)
    combiner = hr.Combiner(["a", "b", "c", "d"], method=method)
    combiner.run(forecasts[:50], outcomes[:50])
    issued = combiner.predict(forecasts[50])

    def resume(combiner):
        combiner.run(forecasts[51:60], outcomes[51:60])
        combiner.update(forecasts[50], outcomes[50], issued)
        return combiner.run(forecasts[60:], outcomes[60:]).predictions

    return combiner, resume


@pytest.mark.parametrize("method", METHODS)
def test_copies_resume_bit_for_bit(method, tmp_path):
    combiner, resume = awaiting(method)
    combiner.save(tmp_path / "saved")
    copies = [hr.load(tmp_path / "saved"), pickle.loads(pickle.dumps(combiner)), copy.deepcopy(combiner)]
    expected = resume(combiner)
    for other in copies:
        np.testing.assert_array_equal(resume(other), expected)
        assert other.certificate() == combiner.certificate()


@pytest.mark.parametrize("method", METHODS[1:])
def test_format_one_still_loads(method, fixtures):
    combiner, resume = awaiting(method)
    np.testing.assert_allclose(
        resume(hr.load(fixtures / f"combiner_{method}_v1.hedgerow")), resume(combiner), rtol=1e-4
    )


def test_unanswered_forecasts_do_not_pile_up():
    combiner, sizes = hr.Combiner(2), []
    for start in (0, MOST_AWAITED):
        for t in range(start, start + MOST_AWAITED):
            combiner.predict([t, t + 1])
        sizes.append(len(pickle.dumps(combiner)))
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize(
    "rows",
    [
        {"b": [10.0, 20.0], "a": [1.0, 2.0]},
        [{"a": 1.0, "b": 10.0}, {"b": 20.0, "a": 2.0}],
        pd.DataFrame({"b": [10.0, 20.0], "a": [1.0, 2.0]}),
    ],
    ids=["columns", "records", "frame"],
)
def test_a_square_table_by_name_is_not_transposed(rows):
    assert hr.Combiner(["a", "b"]).run(rows, [math.nan] * 2).predictions.tolist() == [5.5, 11]
    assert hr.Combiner(["a", "b"]).predict_many(rows).tolist() == [5.5, 11]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("loss", ["square", "pinball_0.9", "log"])
@pytest.mark.parametrize("learnt", [0, 1, 150])
def test_many_rows_get_what_each_would_get_alone(method, loss, learnt):
    generator = np.random.default_rng(0)
    outcomes = generator.uniform(0.3, 0.6, 300)
    rows = outcomes[:, None] + generator.uniform(0, 1, (300, 5)) * [0.02, 0.05, 0.1, 0.1, 0.2]
    rows[200:220, 0], rows[210:230, 3], rows[230] = math.nan, math.nan, math.nan
    rows[240:250, 1] = 1 if loss == "log" else 1e6
    combiner = hr.Combiner(5, loss, method)
    combiner.run(rows[:learnt], outcomes[:learnt])
    before = pickle.dumps(combiner)
    together = combiner.predict_many(rows)
    assert pickle.dumps(combiner) == before
    np.testing.assert_allclose(together, [combiner.predict(row) for row in rows], rtol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_asking_between_a_prediction_and_its_outcome_changes_nothing(method):
    rows, outcomes = stream(40)
    straight, interrupted = hr.Combiner(rows.shape[1], method=method), hr.Combiner(rows.shape[1], method=method)
    for t, (row, outcome) in enumerate(zip(rows, outcomes, strict=True)):
        assert straight.predict(row.tolist()) == interrupted.predict(row)
        if t % 3 == 0:
            interrupted.weights(row + 1)
        elif t % 3 == 1:
            interrupted.run([row + 1], [math.nan])
        else:
            interrupted = copy.deepcopy(interrupted)
        straight.update(row, outcome)
        interrupted.update(row, outcome)
    assert straight.certificate() == interrupted.certificate()


def test_compiling_after_the_experts_learner_gives_no_warning():
    """Numba asks this whenever a shared piece is already compiled for the other record, and warns if it holds."""
    own, leaders = numba.from_dtype(smoothed_kernels.STATE), numba.from_dtype(leader_kernels.STATE)
    assert own.can_convert_to(None, leaders) is None


@pytest.mark.parametrize("method", ["auto", "mlpol"])
def test_a_long_table_stored_by_column_is_predicted_and_refused_row_for_row(method):
    forecasts, outcomes = stream(3000, experts=200, gaps=0.01)
    combiner, by_column = hr.Combiner(200, method=method), np.asfortranarray(forecasts)
    combiner.run(forecasts[:50], outcomes[:50])
    np.testing.assert_allclose(combiner.predict_many(by_column), [combiner.predict(row) for row in forecasts])
    by_column[2900, 7] = np.inf
    with pytest.raises(ValueError, match=r"forecasts\[2900, 7\]"):
        combiner.predict_many(by_column)


@pytest.mark.parametrize(
    ("issued", "answered"), [(0.0, -0.0), (-0.0, 0.0), (math.nan, -math.nan), (np.int64(-1).view(float), math.nan)]
)
def test_a_late_row_is_known_whatever_the_bits_of_its_zero_or_gap(issued, answered):
    combiner = hr.Combiner(3)
    first = combiner.predict([issued, 1.0, 5.0])
    combiner.run([[0.0, 1.0, 5.0]] * 20, [5.0] * 20)
    before = combiner._ledger.totals[0, COMBINED_LOSS]
    combiner.update([answered, 1.0, 5.0], 0.0)
    assert combiner._ledger.totals[0, COMBINED_LOSS] - before == pytest.approx(first**2)
