"""MLpol (Gaillard, Stoltz and van Erven 2014) on the gradient of the loss, with sleeping experts.

w_i ∝ max(R_i, 0) / (V_i + B), where R_i sums expert i's gains r_i = slope · (prediction − x_i), V_i sums
their squares and B is the largest square so far.
"""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import greater
from hedgerow.forecasting.methods.events import ISSUE, KINDS, LEARNT, UNPROVEN
from hedgerow.forecasting.methods.losses import slope_of
from hedgerow.support.checks import Floats, Integers

LARGEST, FIRST_LARGEST, JUMPS = range(3)
"""B, its first positive value, and how often it has more than doubled."""
LANES, SCALARS, NOTES = 2, 5, 1
TINY = 1e-300


@inline
def weight_of(regret: float, variance: float, largest: float) -> float:
    """An expert's weight before normalising."""
    return greater(regret, 0.0) / (variance + (largest + TINY))


@inline
def plain_average(forecasts: Floats) -> float:
    """The mean of the forecasts that are not NaN."""
    total = count = 0.0
    for i in range(len(forecasts)):
        awake = forecasts[i] == forecasts[i]
        total += forecasts[i] if awake else 0.0
        count += 1.0 if awake else 0.0
    return total / count if count else math.nan


@inline
def add_shares(
    forecasts: Floats, low: float, high: float, regrets: Floats, variances: Floats, largest: float, share: float,
    weights: Floats,
) -> None:  # fmt: skip
    """Add `share` times the normalised weights to `weights`."""
    total = count = 0.0
    for i in range(len(forecasts)):
        if low <= forecasts[i] <= high:
            total += weight_of(regrets[i], variances[i], largest)
            count += 1.0
    for i in range(len(forecasts)):
        if low <= forecasts[i] <= high:
            weights[i] += share * (weight_of(regrets[i], variances[i], largest) / total if total > 0 else 1 / count)


@inline
def learn_gains(forecasts: Floats, prediction: float, slope: float, regrets: Floats, variances: Floats) -> float:
    """Add one round to the sums, and return its largest squared gain."""
    largest = 0.0
    for i in range(len(forecasts)):
        gain = slope * (prediction - forecasts[i])
        gain = gain if gain == gain else 0.0
        regrets[i] += gain
        variances[i] += gain * gain
        largest = greater(largest, gain * gain)
    return largest


@lean_kernel
def play(
    events: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, predictions: Floats, notes: Floats,
    lanes: Floats, scalars: Floats, levels: Floats, loss: int, explained: Floats,
) -> None:  # fmt: skip
    """Play the events; see `hedgerow.forecasting.methods.events`."""
    for step in range(len(events)):
        row = events[step] // KINDS
        group, x, noted = groups[row], forecasts[row], min(row, len(notes) - 1)
        regrets, variances, largest = lanes[group, 0], lanes[group, 1], scalars[group, LARGEST]
        if events[step] % KINDS == ISSUE:
            total = mixed = 0.0
            for i in range(len(x)):
                weight = weight_of(regrets[i], variances[i], largest)
                total += weight if x[i] == x[i] else 0.0
                mixed += weight * (x[i] if x[i] == x[i] else 0.0)
            predictions[row] = mixed / total if total > 0 else plain_average(x)
            notes[noted, 0] = scalars[group, LEARNT]
            if len(explained):
                add_shares(x, -math.inf, math.inf, regrets, variances, largest, 1.0, explained[step])
        elif not (math.isnan(predictions[row]) or math.isnan(outcomes[row])):
            slope = slope_of(loss, levels[group], predictions[row], outcomes[row])
            square = learn_gains(x, predictions[row], slope, regrets, variances)
            if square > largest:  # seldom, so that the next round need not wait for it
                scalars[group, LARGEST] = square
                scalars[group, JUMPS] += square > 2 * largest
                if largest == 0:
                    scalars[group, FIRST_LARGEST] = square
            if notes[noted, 0] != scalars[group, LEARNT]:
                scalars[group, UNPROVEN] = 1.0
            scalars[group, LEARNT] += 1
