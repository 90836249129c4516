import math

import numpy as np
import polars as pl
import pytest
from forecast_tables import stream, table

import hedgerow as hr
from hedgerow.potentials.catalogue import POTENTIALS

METHODS = ["mlpol", "shannon"]


def test_the_guarantee_of_mlpol_follows_its_formula():
    forecasts, outcomes = stream(gaps=0.1)
    forecasts[50, 0] += 40
    combiner = hr.Combiner(4, method="mlpol")
    issued = combiner.run(forecasts, outcomes).predictions[:, None]
    squares = np.nan_to_num(2 * (issued - outcomes[:, None]) * (issued - forecasts)) ** 2
    largest = np.maximum.accumulate(squares.max(axis=1))
    jumps, widths = np.sum(largest > 2 * np.append(0, largest[:-1])), squares.sum(axis=0) + largest[-1]
    steady = 2 / math.log(3) * np.log(widths / largest[0]).sum()
    assert combiner.certificate().guarantee == pytest.approx(widths.max() ** 0.5 * (steady**0.5 + jumps * 2**0.5))


@pytest.mark.parametrize("name", POTENTIALS)
def test_a_potential_has_the_guarantee_of_its_experts_learner(name):
    forecasts, outcomes = stream(60)
    combiner, learner = hr.Combiner(4, method=name), hr.Experts(4, potential=name)
    learner.run(2 * (combiner.run(forecasts, outcomes).predictions - outcomes)[:, None] * forecasts)
    ours, theirs = combiner.certificate(), learner.certificate()
    assert ours.guarantee == pytest.approx(theirs.guarantee)
    assert ours.bound == pytest.approx(theirs.regret)
    assert 0 <= ours.penalty <= theirs.penalty * (1 + 1e-6)
    assert ours.penalty > 0 or name == "shannon"


@pytest.mark.parametrize("method", ["auto", *METHODS, "tsallis", "frechet"])
@pytest.mark.parametrize("loss", ["square", "absolute", "percentage", "pinball_0.9", "log"])
@pytest.mark.parametrize("growth", [1.0, 1.3, 30.0])
def test_an_adversary_cannot_break_a_guarantee(method, loss, growth):
    generator, combiner = np.random.default_rng(0), hr.Combiner(3, loss, method)
    for t in range(120):
        size = 1.0 if loss == "log" else min(growth ** (t // 3), 1e40)
        forecasts = size * np.where(generator.random(3) < 0.1 * (t > 0), np.nan, generator.permutation([0.1, 0.2, 0.9]))
        combiner.update(forecasts, size * (1.0 if combiner.predict(forecasts) < 0.5 * size else 0.01))
        certificate = combiner.certificate()
        assert certificate.regret <= certificate.bound <= certificate.guarantee


@pytest.mark.parametrize("method", METHODS)
def test_there_is_no_guarantee_where_its_proof_does_not_reach(method):
    frame = table(*stream(), time=np.arange(200))
    assert hr.combine(frame, method=method).certificate.guarantee > 0
    assert hr.combine(frame, method=method, delay=1).certificate.guarantee is None
    assert hr.combine(frame.with_columns(pl.col("time") // 2), method=method).certificate.guarantee is None
    assert hr.combine(frame, method=method, quantiles=[0.5]).certificate.guarantee > 0
    assert hr.combine(frame, method=method, quantiles=[0.5, 0.51]).certificate.guarantee is None

    for spoil in (lambda c: c.update([1, 2, 3], 2.0, prediction=7.0), lambda c: c.remove(0)):
        combiner = hr.Combiner(3, method=method)
        combiner.update([1, 2, 4], 1.0, combiner.predict([1, 2, 4]))
        combiner.update([1, 2, 4], math.nan, prediction=7.0)
        assert combiner.certificate().guarantee > 0
        spoil(combiner)
        assert combiner.certificate().guarantee is None


@pytest.mark.parametrize(("method", "survives"), [("mlpol", True), ("shannon", False)])
def test_only_mlpol_keeps_its_guarantee_when_an_expert_joins(method, survives):
    forecasts, outcomes = stream()
    forecasts[:50, 0] = np.nan
    assert (hr.combine(table(forecasts, outcomes), method=method).certificate.guarantee is not None) == survives


@pytest.mark.parametrize("method", METHODS)
def test_daily_runs_keep_the_guarantee_until_an_outcome_is_late(method, tmp_path):
    frame = table(*stream(8), time=np.arange(8))

    def day(today, known):
        rows = frame[: today + 1].with_columns(y=pl.when(pl.col("time") <= known).then("y"))
        return hr.combine(rows, method=method, state=tmp_path / "state").certificate.guarantee

    guarantees = [day(today, today - 1) for today in range(6)]
    assert guarantees[-1] == pytest.approx(hr.combine(frame[:5], method=method).certificate.guarantee)
    assert day(6, 4) == guarantees[-1]
    assert day(7, 6) is None
