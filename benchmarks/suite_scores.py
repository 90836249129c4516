"""How often the verdict claims a win that is not there, and what the scores cost."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl
from harness import Row, race
from utilsforecast import losses
from utilsforecast.evaluation import evaluate

import hedgerow as hr
from hedgerow.forecasting.scoring.scorecard import Scorecard
from hedgerow.forecasting.scoring.verdict import standing_of

TRIALS = range(1000, 1400)
SHAPES = [(1, 6, 1), (1, 30, 1), (1, 500, 1), (20, 12, 6), (3, 60, 12)]
"""Series, cutoffs and horizons."""


def panel(seed: int, series: int, cutoffs: int, horizon: int, sizes: list[float]) -> pl.DataFrame:
    """A model for each size of error. Errors add up along the horizon, and all series share four fifths of them."""
    generator, times = np.random.default_rng(seed), cutoffs + horizon + 1
    number, cutoff, ahead = (axis.ravel() for axis in np.indices((series, cutoffs, horizon)))
    time, shape = cutoff + ahead + 1, (len(sizes), series, times)
    paths = (generator.normal(size=(len(sizes), 1, times)) + generator.normal(0, 0.5, shape)).cumsum(axis=2)
    units = generator.lognormal(0, 1, series)[number]
    y = generator.normal(100, 10, (series, times))[number, time]
    errors = paths[:, number, time] - paths[:, number, cutoff]
    models = {f"m{at}": units * (y + size * errors[at]) for at, size in enumerate(sizes)}
    return pl.DataFrame({"unique_id": number, "cutoff": cutoff, "ds": time, "y": units * y, **models})


def _honesty(shape: tuple[int, int, int]) -> Iterator[Row]:
    name = "{} series × {} cutoffs × {} horizons".format(*shape)

    def against_benchmark(size: float) -> list:
        """With twin models the combination has nothing to choose, and MLpol adds no correction."""
        tables = (panel(seed, *shape, [size, 1.0]).with_columns(twin="m0") for seed in TRIALS)
        return [hr.combine(table, method="mlpol", benchmark="m1").scores.benchmarks[0] for table in tables]

    wins = sum(standing_of(score) == "win" for score in against_benchmark(1.0))
    yield Row(f"wins over an equally good rival, {name}", 100 * wins / len(TRIALS), unit="%")
    held = sum(score.interval[0] <= 0.8 <= score.interval[1] for score in against_benchmark(0.8))
    yield Row(f"95% intervals that hold a true ratio of 0.8, {name}", 100 * held / len(TRIALS), unit="%")


def _nothing_to_gain(shape: tuple[int, int, int]) -> Row:
    """Five equally good models, whose plain average is the best forecast that there is."""
    wins = 0
    for seed in TRIALS:
        table = panel(seed, *shape, [1.0] * 5)
        wins += hr.combine(table).verdict.standing == "win"
    name = "{} series × {} cutoffs × {} horizons".format(*shape)
    return Row(f"verdicts of a win among equal models, {name}", 100 * wins / len(TRIALS), unit="%")


def _speed(series: int) -> Row:
    result = hr.combine(panel(0, series, 12, 6, list(range(1, 9))))
    models = [*result.weights.experts, "combined"]
    table = result.frame.drop("cutoff")

    def ours() -> object:
        card = Scorecard(result.scorecard.record)
        return card.scores, card.by_series, card.by_horizon

    own, theirs = race(ours, lambda: evaluate(table, [losses.rmse, losses.mae, losses.nd, losses.bias], models))
    return Row(
        f"every score, {series:,} series × 12 × 6 × 8 models", own / 1e3, "utilsforecast", theirs / 1e3, unit="ms"
    )


def rows() -> Iterator[Row]:
    for shape in SHAPES:
        yield from _honesty(shape)
        yield _nothing_to_gain(shape)
    yield _speed(20)
    yield _speed(20_000)
