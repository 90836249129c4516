"""Step 4: the guarantee. docs/proofs.md proves it, in the same letters.

The rivals of a series are its models, their median and their mean. R holds the regrets against them, and Q the variance
that those would have if the rows were noise. While ‖R₊‖ ≤ PATIENCE √Q the forecast stands. Otherwise it is replaced by
the rivals' average with the weights R₊: regret matching, which is the leader under the quadratic potential.
"""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater, lesser, squared
from hedgerow.forecasting.methods.auto.constants import PATIENCE
from hedgerow.forecasting.methods.auto.members import add_median_weights
from hedgerow.forecasting.methods.auto.state import COVERED, EXCUSED, GUARDED, MET, Record, Room
from hedgerow.forecasting.methods.losses import loss_of, losses_of
from hedgerow.forecasting.methods.rows import plain_average
from hedgerow.support.checks import Floats, Integers

_ROUNDING = 2.0**-52
_LEAST_SIZE = 1e-150
"""Added to each row's size, whose square could otherwise vanish."""


@inline
def must_guard(series: Record, rivals: Floats) -> bool:
    potential = 0.0
    for i in range(rivals.shape[1]):
        potential += squared(greater(rivals[COVERED, i], 0.0))
    return bool(potential > squared(PATIENCE) * series.variance)


@inline
def rival_forecast(x: Floats, rival: int, median: float, average: float) -> float:
    return float(x[rival]) if rival < len(x) else median if rival == len(x) else average


@inline
def match_regrets(x: Floats, average: float, rivals: Floats, note: Record, otherwise: float) -> float:
    """The average of the rivals inside the fence. If we trail none of them, any forecast will do."""
    total, weighted, low, high = 0.0, 0.0, math.inf, -math.inf
    for i in range(rivals.shape[1]):
        forecast, weight = rival_forecast(x, i, note.rival_median, average), rivals[COVERED, i]
        if weight > 0 and abs(forecast) <= note.fence:
            total, weighted = total + weight, weighted + weight * forecast
            low, high = lesser(low, forecast), greater(high, forecast)
    note.pull = total
    return lesser(greater(weighted / total, low), high) if total > 0 else otherwise


@inline
def explain_matching(x: Floats, order: Integers, average: float, rivals: Floats, note: Record, weights: Floats) -> None:
    """Write each model's weight in `match_regrets`. `order` sorts all the awake."""
    for i in range(len(x)):
        weights[i] = 0.0
    for i in range(rivals.shape[1]):
        share = rivals[COVERED, i] / note.pull
        if share > 0 and abs(rival_forecast(x, i, note.rival_median, average)) <= note.fence:
            if i < len(x):
                weights[i] += share
            elif i == len(x):
                add_median_weights(x, order, share, weights)
            else:
                for model in order:
                    weights[model] += share / len(order)


@inline
def count_regrets(
    x: Floats, outcome: float, prediction: float, note: Record, covered: bool, series: Record, rivals: Floats,
    loss: int, level: float, room: Room,
) -> None:  # fmt: skip
    """Add one entry's regrets. Those that the net could not prevent are excused: the guarantee has them in full."""
    forecasts, losses = room.forecasts[: rivals.shape[1]], room.losses
    for i in range(len(x)):
        forecasts[i] = x[i]
    forecasts[len(x)], forecasts[len(x) + 1] = note.rival_median, plain_average(x)
    losses_of(loss, level, forecasts, outcome, losses)
    own, fence = loss_of(loss, level, prediction, outcome), note.fence if covered else -math.inf
    squares = excused_squares = 0.0
    outside = 0
    for i in range(len(forecasts)):
        regret = own - losses[i]
        outside += abs(forecasts[i]) > fence
        if abs(forecasts[i]) <= fence:
            rivals[MET, i] = 1.0
            rivals[COVERED, i] += regret
            squares += regret * regret
    for i in range(len(forecasts) if outside else 0):
        if abs(forecasts[i]) > fence:
            regret = own - losses[i]
            rivals[MET, i] = 1.0
            rivals[EXCUSED, i] += regret
            if regret > 0:
                excused_squares += regret * regret + squared(_LEAST_SIZE)
                if covered:  # the fence was wrong, and must not be so again
                    series.largest_outcome = greater(series.largest_outcome, abs(forecasts[i]))
    if excused_squares > 0:
        series.excused += math.sqrt(excused_squares)
    if covered and note.author == GUARDED:  # the proof is for an exact average
        slip = len(x) * _ROUNDING * abs(prediction)
        nearby = lesser(
            loss_of(loss, level, prediction - slip, outcome), loss_of(loss, level, prediction + slip, outcome)
        )
        series.excused += math.sqrt(rivals.shape[1]) * abs(own - nearby)
    if covered:
        size = math.sqrt(squares) + _LEAST_SIZE
        series.variance += size * (size + 2 * (series.sum_of_sizes - note.sizes_at_issue))
        series.sum_of_sizes += size
