"""MLpol (Gaillard, Stoltz and van Erven 2014) on the gradient of the loss, with sleeping experts.

w_i ∝ max(R_i, 0) / (V_i + B), where R_i sums expert i's gains r_i = slope · (prediction − x_i), V_i sums
their squares and B is the largest square so far.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import greater
from hedgerow.forecasting.methods.events import ISSUE, KINDS
from hedgerow.forecasting.methods.losses import slope_of
from hedgerow.forecasting.methods.rows import plain_average
from hedgerow.support.checks import Floats, Integers

REGRETS, VARIANCES = range(2)
ROWS = {"regrets": REGRETS, "variances": VARIANCES}
STATE = np.dtype((np.record, [(name, "f8") for name in ("largest", "first_largest", "jumps", "learnt", "unproven")]))
"""B, its first positive value, how often it has more than doubled, the outcomes learnt, and whether the proof fails."""
TINY = 1e-300


@inline
def weight_of(regret: float, variance: float, largest: float) -> float:
    """An expert's weight before normalising."""
    return greater(regret, 0.0) / (variance + (largest + TINY))


@inline
def explain(forecasts: Floats, regrets: Floats, variances: Floats, largest: float, weights: Floats) -> None:
    """Write the normalised weights of the awake. If none has any, they are equal."""
    total = count = 0.0
    for i in range(len(forecasts)):
        if forecasts[i] == forecasts[i]:
            total += weight_of(regrets[i], variances[i], largest)
            count += 1.0
    for i in range(len(forecasts)):
        if forecasts[i] == forecasts[i]:
            weights[i] = weight_of(regrets[i], variances[i], largest) / total if total > 0 else 1 / count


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
    events: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, predictions: Floats, notes: Any,
    slots: Integers, watch: Integers, weights: Floats, tables: Floats, states: Any, levels: Floats, loss: int,
) -> None:  # fmt: skip
    """Play the events; see `hedgerow.forecasting.methods.events`."""
    for step in range(len(events)):
        row = events[step] // KINDS
        group, x, note = groups[row], forecasts[row], notes[slots[row]]
        state = states[group]
        regrets, variances, largest = tables[group, REGRETS], tables[group, VARIANCES], state.largest
        if events[step] % KINDS == ISSUE:
            total = mixed = 0.0
            for i in range(len(x)):
                weight = weight_of(regrets[i], variances[i], largest)
                total += weight if x[i] == x[i] else 0.0
                mixed += weight * (x[i] if x[i] == x[i] else 0.0)
            predictions[row] = mixed / total if total > 0 else plain_average(x)
            note.learnt = state.learnt
            if len(watch) and watch[row] >= 0:
                explain(x, regrets, variances, largest, weights[watch[row]])
        elif not (math.isnan(predictions[row]) or math.isnan(outcomes[row])):
            slope = slope_of(loss, levels[group], predictions[row], outcomes[row])
            square = learn_gains(x, predictions[row], slope, regrets, variances)
            if square > largest:  # seldom, so that the next round need not wait for it
                state.largest = square
                state.jumps += square > 2 * largest
                if largest == 0:
                    state.first_largest = square
            if note.learnt != state.learnt:
                state.unproven = 1.0
            state.learnt += 1
