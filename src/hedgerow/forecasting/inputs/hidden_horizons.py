"""Backtests that do not say how far ahead they forecast, as darts' do not. Taken as one step ahead, they show a gain
that nobody could have had: the last row's error gives away most of the next one's."""

from __future__ import annotations

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.labels import share_outcomes
from hedgerow.forecasting.inputs.samples import earliest_rows, rows_of_one_series
from hedgerow.support.checks import Floats
from hedgerow.tables.cells import CellError

_FEWEST_ROWS, _FURTHEST, _MOST_MODELS = 40, 60, 50
_CLEAR = 0.25
"""The least correlation that counts."""


def refuse_unmarked_windows(keys: pl.DataFrame, outcomes: pl.Series, time: str) -> None:
    """Stop if the times climb, fall back a little and climb again, over the same outcomes."""
    rows = keys.head(10_000)
    rows = rows.filter(pl.col("series") == pl.first("series")) if "series" in rows.columns else rows
    times = rows["time"].to_physical().to_numpy()
    starts = np.flatnonzero(np.diff(times) <= 0) + 1
    windows = 3 <= len(starts) < len(times) / 2 and (np.diff(times[starts]) > 0).all()
    if windows and times[starts[0]] > times[0] and share_outcomes(keys.get_columns(), outcomes):
        problem = "the times start again here, as a backtest's windows do, but no column says when each was made; "
        raise CellError(problem + "add one that numbers the windows, and name it with --fold", column=time)


def _correlations(later: Floats, earlier: Floats) -> Floats:
    """Of one sequence with the other, 0, 1, 2 and more rows before."""
    later, earlier = later - later.mean(), earlier - earlier.mean()
    sums: Floats = np.correlate(later, earlier, "full")[len(later) - 1 :]
    return sums / (float(np.linalg.norm(later) * np.linalg.norm(earlier)) or 1)


def _horizon_of(forecasts: Floats, outcomes: Floats) -> int:
    """A surprise enters the error at once, and leaves it h rows later, when the forecasts have heard of it.

    So the errors persist, their changes are undone after h rows, and the forecasts echo the outcomes no sooner.
    """
    errors = forecasts - outcomes
    undone = -_correlations(np.diff(errors), np.diff(errors))[: min(_FURTHEST, len(errors) // 4) + 1]
    echoes, lag = _correlations(np.diff(forecasts), np.diff(outcomes)), 2 + int(undone[2:].argmax())
    persist = _correlations(errors, errors)[1] > _CLEAR
    is_echo = echoes[lag] > max(_CLEAR, 2 * echoes[:lag].max())
    return lag if persist and is_echo and undone[lag] > max(_CLEAR, 3 / np.sqrt(len(errors))) else 1


def apparent_horizon(keys: pl.DataFrame, outcomes: pl.Series, forecasts: pl.DataFrame) -> int:
    """How many steps ahead the two best models both clearly forecast, by one series' earliest errors; or else 1."""
    if outcomes.count() < _FEWEST_ROWS or forecasts.width < 2:
        return 1
    rows = rows_of_one_series(keys, outcomes, earliest_rows(keys["time"], outcomes))
    if keys["time"][rows].n_unique() < max(len(rows), _FEWEST_ROWS):
        return 1
    models, observed = forecasts[rows, :_MOST_MODELS].to_numpy().T, outcomes[rows].to_numpy()
    models = models[~np.isnan(models).any(axis=1)]
    horizons = [_horizon_of(models[at], observed) for at in np.argsort((models - observed).var(axis=1))[:2]]
    return horizons[0] if len(horizons) == 2 and horizons[0] == horizons[1] else 1
