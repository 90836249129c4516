"""The default method's forecast for rows in which every expert is awake and heeded."""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.forecasting.methods.auto import (
    AVERAGE,
    BIAS_BASES,
    BIASES,
    FIRST_CORRECTED,
    HIGH,
    LARGEST,
    LOW,
    MEMBERS,
    member_weight,
)
from hedgerow.forecasting.methods.guard import FENCE, HIGHEST, LOWEST, PEAK, TRUSTED
from hedgerow.forecasting.methods.losses import LOG
from hedgerow.forecasting.methods.mlpol import weight_of
from hedgerow.support.checks import Floats


@inline
def _normalise(weights: Floats) -> bool:
    """Make the weights sum to 1, and say whether there were any."""
    total = 0.0
    for weight in weights:
        total += weight
    for i in range(len(weights)):
        weights[i] = weights[i] / total if total > 0 else 0.0
    return total > 0


@inline
def _sum_rows(forecasts: Floats, weights: Floats, sums: Floats) -> None:
    """For each row: the first four members' forecasts, and the range."""
    experts = forecasts.shape[1]
    for row in range(len(forecasts)):
        first = low = high = forecasts[row, 0]
        mixed0 = mixed1 = mixed2 = summed = 0.0
        for i in range(1, experts):
            x = forecasts[row, i]
            low, high, above = lesser(low, x), greater(high, x), x - first
            mixed0, mixed1 = mixed0 + weights[0, i] * above, mixed1 + weights[1, i] * above
            mixed2, summed = mixed2 + weights[2, i] * above, summed + above
        sums[0, row], sums[1, row], sums[2, row] = first + mixed0, first + mixed1, first + mixed2
        sums[AVERAGE, row], sums[LOW, row], sums[HIGH, row] = first + summed * (1 / experts), low, high


@inline
def _mix(sums: Floats, shares: Floats, state: Floats, loss: int, predictions: Floats) -> None:
    """A loop of its own, so that it takes several rows at once."""
    widened = state[TRUSTED] > 0 and loss != LOG
    lowest, highest = (state[LOWEST], state[HIGHEST]) if widened else (math.inf, -math.inf)
    fence = math.inf if loss == LOG else FENCE * state[PEAK]
    for row in range(len(predictions)):
        steady, average, low, high = sums[0, row], sums[AVERAGE, row], sums[LOW, row], sums[HIGH, row]
        ordinary = (average == average) & (high - low <= fence)
        low, high, mixed = lesser(low, lowest), greater(high, highest), 0.0
        for member in range(1, FIRST_CORRECTED):
            mixed += shares[member] * (sums[member, row] - steady)
        for k in range(len(BIAS_BASES)):
            corrected = (average if BIAS_BASES[k] == AVERAGE else steady) + state[BIASES + k]
            mixed += shares[FIRST_CORRECTED + k] * (lesser(greater(corrected, low), high) - steady)
        predictions[row] = lesser(greater(steady + mixed, low), high) if ordinary else math.nan


@lean_kernel
def issue_ordinary(
    forecasts: Floats, lanes: Floats, state: Floats, loss: int, weights: Floats, shares: Floats, sums: Floats,
    predictions: Floats,
) -> None:  # fmt: skip
    """Write each row's forecast, or NaN if it has a gap or the guard must look at it.

    `weights` is room for 3 × experts, `shares` for the members, and `sums` for a note's entries × a block of rows.
    """
    experts, block = forecasts.shape[1], sums.shape[1]
    for k in range(len(weights)):
        for i in range(experts):
            weights[k, i] = weight_of(lanes[2 * k, i], lanes[2 * k + 1, i], state[LARGEST + k])
        for i in range(0 if _normalise(weights[k]) else experts):
            weights[k, i] = 1 / experts
    for member in range(MEMBERS):
        shares[member] = member_weight(state, member)
    _normalise(shares)
    for first in range(0, len(forecasts), block):
        _sum_rows(forecasts[first : first + block], weights, sums)
        _mix(sums, shares, state, loss, predictions[first : first + block])
