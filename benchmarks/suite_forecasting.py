"""The speed of forecast combination, against MLpol as a skilled user would write it in NumPy or JAX."""

from __future__ import annotations

import functools
import tracemalloc
from collections.abc import Iterator

import numpy as np
import polars as pl
from harness import Row, race

import hedgerow as hr


def table(rows, experts):
    generator = np.random.default_rng(0)
    outcomes = generator.standard_normal(rows)
    return outcomes[:, None] + generator.standard_normal((rows, experts)), outcomes


def frame(series, rows, experts=10):
    forecasts, outcomes = table(series * rows, experts)
    names = pl.Series([f"series {number}" for number in range(series)])
    return pl.from_numpy(forecasts, schema=[f"model{i}" for i in range(experts)]).with_columns(
        unique_id=names.gather(np.repeat(np.arange(series), rows)), ds=np.tile(np.arange(rows), series), y=outcomes
    )


def mlpol_round(xp, state, forecasts, outcome):
    regrets, variances, largest = state
    weights = xp.maximum(regrets, 0) / (variances + largest) + 1e-300
    prediction = weights @ forecasts / weights.sum()
    gains = 2 * (prediction - outcome) * (prediction - forecasts)
    squares = gains * gains
    return (regrets + gains, variances + squares, xp.maximum(largest, squares.max())), prediction


def numpy_loop(forecasts, outcomes):
    state = np.zeros(forecasts.shape[1]), np.zeros(forecasts.shape[1]), 1e-300
    for row, outcome in zip(forecasts, outcomes, strict=True):
        state, _ = mlpol_round(np, state, row, outcome)


def jax_scan(forecasts, outcomes):
    import jax
    import jax.numpy as jnp

    start, data = (jnp.zeros(forecasts.shape[1]),) * 2 + (1e-300,), (jnp.asarray(forecasts), jnp.asarray(outcomes))
    scan = jax.jit(lambda data: jax.lax.scan(lambda state, row: mlpol_round(jnp, state, *row), start, data)[1])
    ours = hr.Combiner(forecasts.shape[1], method="mlpol").run(forecasts[:200], outcomes[:200]).predictions
    np.testing.assert_allclose(scan(data)[:200], ours, atol=1e-9)
    return lambda: scan(data).block_until_ready()


def run(method, forecasts, outcomes):
    return lambda: hr.Combiner(forecasts.shape[1], method=method).run(forecasts, outcomes)


def steps(forecasts, outcomes):
    combiner = hr.Combiner(forecasts.shape[1])
    for row, outcome in zip(forecasts, outcomes, strict=True):
        combiner.predict(row)
        combiner.update(row, outcome)


def late_steps(forecasts, outcomes, delay=10):
    combiner = hr.Combiner(forecasts.shape[1])
    for number, row in enumerate(forecasts):
        combiner.predict(row)
        if number >= delay:
            combiner.update(forecasts[number - delay], outcomes[number - delay])


def peak_megabytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def combiner_rows() -> Iterator[Row]:
    for experts, target in ((10, 3), (100, 2)):
        data = table(50_000, experts)
        ours, theirs = race(run("mlpol", *data), jax_scan(*data), rounds=50_000)
        yield Row(f"Combiner.run, mlpol, {experts} experts", ours, "JAX scan", theirs, target)
    data = table(20_000, 10)
    loop = functools.partial(numpy_loop, *data)
    auto, shannon, stepped, late, theirs = race(
        run("auto", *data), run("shannon", *data), lambda: steps(*data), lambda: late_steps(*data), loop, rounds=20_000
    )
    yield Row("Combiner.run, auto, 10 experts", auto, "NumPy MLpol loop", theirs, 10)
    yield Row("Combiner.run, shannon, 10 experts", shannon, "NumPy MLpol loop", theirs)
    yield Row("predict + update, auto, 10 experts", stepped, "NumPy MLpol loop", theirs, 1)
    yield Row("the same, each outcome 10 rows late", late, "NumPy MLpol loop", theirs)
    many, few = race(run("auto", *table(2000, 1000)), run("auto", *table(2000, 100)), rounds=2000)
    yield Row("Combiner.run, auto, 1,000 experts", many, "10 × the time at 100 experts", 10 * few, 1 / 1.2)


def table_rows() -> Iterator[Row]:
    panel = frame(10_000, 100)
    long, short = (frame(1, rows).drop("unique_id") for rows in (1_000_000, 100_000))
    works = [functools.partial(hr.combine, data) for data in (panel, panel.sort("ds"), long, short)]
    by_series, by_time, one, tenth = (time / 1000 for time in race(*works))
    yield Row("combine, 10,000 series × 100 rows", by_series, "one series of 1,000,000", one, 1 / 2, "ms")
    yield Row("the same, sorted by time", by_time, "one series of 1,000,000", one, 1 / 2, "ms")
    yield Row("combine, 1,000,000 rows", one, "10 × the time of 100,000", 10 * tenth, 1 / 1.2, "ms")
    large, small = map(peak_megabytes, works[2:])
    yield Row("its arrays at their peak", large, "10 × those of 100,000", 10 * small, 1 / 1.2, "MB")


def rows() -> Iterator[Row]:
    yield from combiner_rows()
    yield from table_rows()
