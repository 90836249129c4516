"""The one pass over the rows from which every score follows."""

from __future__ import annotations

from hedgerow.compiled.jit import compact_kernel, inline
from hedgerow.forecasting.methods.losses import loss_of
from hedgerow.support.checks import Floats, Integers

COMBINED, MEDIAN, AVERAGE, FIRST_EXPERT = range(4)
"""The forecasters, in order. The experts are followed by the benchmarks."""
LOSS, COMBINED_LOSS, ROWS = range(3)
"""Summed over a forecaster's rows: its loss, the combination's loss, and 1."""
DISTANCE = 2
"""By block, in place of the rows: how far apart the two losses were."""
POINTS, ABSOLUTE_ERROR, SQUARED_ERROR, ERROR, OUTCOME, OUTCOME_SIZE, ERROR_SUMS = range(7)
"""Summed over the rows that have a point forecast, or the 0.5 quantile."""
OUTCOMES, BELOW, AT_OR_BELOW = range(3)
"""Counted for a level: all outcomes, and those below its forecast, strictly and not."""
COUNT, MEAN, SQUARED_DEVIATIONS = range(3)
"""Of a series' outcomes."""


@inline
def _add_error(sums: Floats, forecast: float, outcome: float) -> None:
    error = forecast - outcome
    sums[ABSOLUTE_ERROR] += abs(error)
    sums[SQUARED_ERROR] += error * error
    sums[ERROR] += error


@inline
def _add_point(sums: Floats, forecast: float, outcome: float) -> None:
    _add_error(sums, forecast, outcome)
    sums[POINTS] += 1.0
    sums[OUTCOME] += outcome
    sums[OUTCOME_SIZE] += abs(outcome)


@inline
def _count(counts: Floats, forecast: float, outcome: float) -> None:
    counts[OUTCOMES] += 1.0
    counts[BELOW] += outcome < forecast
    counts[AT_OR_BELOW] += outcome <= forecast


@compact_kernel
def add_rows(
    forecasts: Floats, outcomes: Floats, places: Integers, levels: Floats, loss: int, point_level: int,
    whole_rows: Floats, by_block: Floats, by_horizon: Floats, spreads: Floats, errors: Floats, combined_errors: Floats,
    series_errors: Floats, horizon_errors: Floats, series_counts: Floats, horizon_counts: Floats,
) -> None:  # fmt: skip
    """Add rows to the arrays of `Sums`. `places` has each row's series, block, horizon and level.

    What is the same for every forecaster of a row with no gaps is added once, to `whole_rows`, and not to their errors.
    """
    for row in range(len(outcomes)):
        series, block, horizon, level = places[0, row], places[1, row], places[2, row], places[3, row]
        outcome, issued = outcomes[row], forecasts[row, COMBINED]
        combined_loss = loss_of(loss, levels[level], issued, outcome)
        x, of_block, of_horizon = forecasts[row], by_block[series, block], by_horizon[series, horizon]
        gaps = 0
        for i in range(len(x)):
            gaps += x[i] != x[i]
        for i in range(len(x)):
            forecast = x[i]
            if forecast != forecast:
                continue
            own_loss = loss_of(loss, levels[level], forecast, outcome)
            of_block[i, LOSS] += own_loss
            of_block[i, COMBINED_LOSS] += combined_loss
            of_block[i, DISTANCE] += abs(combined_loss - own_loss)
            of_horizon[i, LOSS] += own_loss
            of_horizon[i, COMBINED_LOSS] += combined_loss
            of_horizon[i, ROWS] += 1.0
            if level == point_level and gaps:
                _add_point(errors[i], forecast, outcome)
                _add_point(combined_errors[i], issued, outcome)
            elif level == point_level:
                _add_error(errors[i], forecast, outcome)
        if level == point_level and not gaps:
            _add_point(whole_rows, issued, outcome)
        if level == point_level:
            _add_point(series_errors[series], issued, outcome)
            _add_point(horizon_errors[horizon], issued, outcome)
        _count(series_counts[series, level], issued, outcome)
        _count(horizon_counts[horizon, level], issued, outcome)

        # Welford's update, which leaves exactly 0 for outcomes that never change.
        step = outcome - spreads[series, MEAN]
        spreads[series, COUNT] += 1.0
        spreads[series, MEAN] += step / spreads[series, COUNT]
        spreads[series, SQUARED_DEVIATIONS] += step * (outcome - spreads[series, MEAN])
