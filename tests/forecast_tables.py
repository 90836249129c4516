"""Made-up forecasts for the tests of combination."""

import numpy as np
import polars as pl

from hedgerow.forecasting.combine import as_asked
from hedgerow.forecasting.inputs.preparation import prepare


def stream(rows=200, experts=4, seed=0, gaps=0.0):
    """Forecasts of a drifting level near 50, each with its own bias and noise, and the outcomes."""
    generator = np.random.default_rng(seed)
    level = 50 + np.cumsum(generator.normal(0, 0.3, rows))
    noise = generator.normal(size=(rows, experts)) * np.linspace(0.5, 2, experts)
    forecasts = level[:, None] + generator.normal(0.5, 1, experts) + noise
    forecasts[generator.random(forecasts.shape) < gaps] = np.nan
    return forecasts, level + generator.normal(0, 0.5, rows)


def table(forecasts, outcomes, **columns):
    names = [f"m{i}" for i in range(forecasts.shape[1])]
    return pl.from_numpy(forecasts, schema=names).with_columns(y=outcomes, **columns).fill_nan(None)


def panel(series=3, cutoffs=25, horizon=3, seed=0, gaps=0.1):
    """Nixtla's layout with overlapping windows. The series start at different times, and m3 joins late."""
    parts = []
    for number in range(series):
        _, outcomes = stream(cutoffs + horizon, seed=seed + number)
        cutoff = np.repeat(np.arange(2 * number, cutoffs), horizon)
        time = cutoff + np.tile(np.arange(1, horizon + 1), len(cutoff) // horizon)
        forecasts, level = stream(len(time), seed=100 + seed + number, gaps=gaps)
        forecasts += (outcomes[time] - level)[:, None]
        forecasts[cutoff < cutoffs // 2, 3] = np.nan
        parts.append(table(forecasts, outcomes[time], unique_id=pl.lit(f"s{number}"), ds=time, cutoff=cutoff))
    return pl.concat(parts)


def combined(result):
    return result.frame.select(result.columns).to_numpy().squeeze()


def prepared(frame, earlier=None, quantiles=None, delay=None, **options):
    return prepare(frame, as_asked("square", quantiles, delay, **options), record=earlier)


def skipped(frame, **options):
    """The rows that are taken for totals, notes and the like."""
    return np.flatnonzero(prepared(frame, **options).places < 0).tolist()
