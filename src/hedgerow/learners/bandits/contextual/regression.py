"""Predicting an arm's loss, in [0, 1], from a row of numbers.

Each arm has a ridge regression, and cells that remember the contexts in which it was played. One more regression,
the blend, is shared by the arms. It learns how far to trust each of those over the arm's plain mean.
"""

from __future__ import annotations

import math
from typing import Any

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import fast_log, greater, lesser
from hedgerow.domains.geometry import dot
from hedgerow.learners.bandits.contextual.cells import measure, remember, weigh_cells, weigh_columns
from hedgerow.learners.bandits.contextual.columns import standardise
from hedgerow.learners.bandits.contextual.layout import (
    CELL_COUNT,
    INPUTS,
    Model,
    Scratch,
    noise,
)
from hedgerow.learners.bandits.contextual.ridge import (
    emphasis,
    fade_linear,
    learn_linear,
    multiply_out,
    restart_linear,
    tune_ridge,
)
from hedgerow.support.checks import Floats, Integers

FIRST_BLEND, BLEND_VARIANCE = (0.7, 0.3, 0.0, 0.0, 0.0, 0.0, 0.0), 0.05
_MEAN_PRIOR = 10.0  # an arm's mean starts as this many plays at the mean of all arms
_OPTIMISM = 0.7  # standard errors
_CLEAR_LEAD = 0.3  # times the noise
_SPARSE = 0.05  # an arm's share of neighbours that earns half the trust


@inline
def unit(loss: float) -> float:
    """The nearest possible loss."""
    return lesser(greater(loss, 0.0), 1.0)


@lean_kernel
def predict(model: Model, scratch: Scratch, row: Floats, arms: Integers) -> None:
    """Write the row's point, and a forecast for each of these arms in turn."""
    totals, point = model.totals[0], scratch.point
    standardise(model.columns, row, point)
    multiply_out(point, scratch.products)
    overall = (totals.loss + 0.5) / (totals.plays + 1)
    near, near_loss, around, all_plays, all_shifts = 0.0, 0.0, 0.0, 0.0, 0.0
    least = next_least = math.inf
    for k in range(len(arms)):
        arm, forecast = arms[k], scratch.forecasts[k]
        forecast.average = (model.arms[arm].loss + _MEAN_PRIOR * overall) / (model.arms[arm].plays + _MEAN_PRIOR)
        forecast.unclipped = 0.5 + dot(model.weights[arm], point)
        forecast.linear = unit(forecast.unclipped)
        least, next_least = lesser(least, forecast.unclipped), lesser(next_least, greater(least, forecast.unclipped))
        variance = greater(dot(model.covariances[arm], scratch.products), 0.0)
        forecast.leverage = variance * emphasis(model.arms[arm].plays)
        measure(model, arm, point, scratch.distances)
        weigh_cells(model.cells[arm], scratch.distances, forecast)
        near, near_loss, around = near + forecast.near, near_loss + forecast.near_loss, around + forecast.around
        all_plays += model.arms[arm].plays
        all_shifts += model.arms[arm].plays * (forecast.linear - forecast.average)

    all_near, all_around = greater(near, 1e-300), greater(around, 1e-300)  # there may be no cells yet
    clear_lead = _CLEAR_LEAD * noise(model)
    reach, trust = _OPTIMISM * noise(model), greater(unit(totals.blend[0]), 0.05)
    for k in range(len(arms)):
        forecast, plays = scratch.forecasts[k], model.arms[arms[k]].plays
        inputs, linear, others = forecast.inputs, forecast.linear, near - forecast.near
        inputs[0] = linear - forecast.average
        inputs[1] = (forecast.near_loss - forecast.near * linear) / (forecast.near + _SPARSE * all_near)
        inputs[2] = (forecast.around_loss - forecast.around * linear) / (forecast.around + _SPARSE * all_around)
        # How the other arms do here, by their cells and by their regressions: it may be good news or bad for this
        # one, and the blend learns which.
        inputs[3] = (near_loss - forecast.near_loss - others * linear) / all_near
        inputs[4] = others / all_near * (1 - linear)
        inputs[5] = (all_shifts - plays * inputs[0]) / (all_plays - plays + _MEAN_PRIOR)
        # Where the best arm takes all, the loss is a step in the lag behind the best rival. Without this input the
        # cells would stand in for that step, and blur a boundary that the regressions have right.
        lag = forecast.unclipped - (next_least if forecast.unclipped == least else least)
        inputs[6] = 0.5 + 0.5 * lag / (clear_lead + abs(lag)) - linear if len(arms) > 1 else 0.0
        forecast.loss = forecast.average + dot(totals.blend, inputs)
        # The logarithm brings back an arm that had bad luck in its first few plays.
        neglect = 1 + 2 * fast_log(greater((totals.plays + 1) / (plays + 1), 1.0))
        forecast.optimistic = forecast.loss - reach * math.sqrt(neglect / (plays + 1) + trust * forecast.leverage)


@inline
def _learn_blend(totals: Any, inputs: Floats, target: float, variance: float, gain: Floats) -> None:
    for i in range(INPUTS):
        gain[i] = dot(totals.blend_covariance[i], inputs)
    rate, error = 1 / (variance + greater(dot(inputs, gain), 0.0)), target - dot(totals.blend, inputs)
    for i in range(INPUTS):
        totals.blend[i] += gain[i] * rate * error
        for j in range(INPUTS):
            totals.blend_covariance[i, j] -= gain[i] * gain[j] * rate


PREDICTED, BASE, NOTED_INPUTS, NOTED_ROW = 0, 1, 2, 2 + INPUTS
"""Where `take_notes` puts each part."""


@inline
def take_notes(scratch: Scratch, k: int, row: Floats, notes: Floats) -> None:
    """What `learn` will need of the k-th forecast. So the blend learns only from forecasts made before the outcome."""
    forecast = scratch.forecasts[k]
    notes[PREDICTED], notes[BASE] = unit(forecast.loss), forecast.average
    for i in range(INPUTS):
        notes[NOTED_INPUTS + i] = forecast.inputs[i]
    for j in range(len(notes) - NOTED_ROW):
        notes[NOTED_ROW + j] = row[j] if j < len(row) else 0.0


@lean_kernel
def learn(model: Model, scratch: Scratch, arm: int, notes: Floats, loss: float) -> None:
    """Learn an arm's loss. The row is standardised afresh, by means and spreads that now include it."""
    totals, point, gain = model.totals[0], scratch.point, scratch.products
    standardise(model.columns, notes[NOTED_ROW:], point)
    totals.squared_error += (loss - notes[PREDICTED]) ** 2
    totals.plays += 1
    totals.loss += loss
    model.arms[arm].plays += 1
    model.arms[arm].loss += loss
    _learn_blend(totals, notes[NOTED_INPUTS:NOTED_ROW], loss - notes[BASE], noise(model) ** 2, gain)
    learn_linear(model, arm, point, loss, gain)
    remember(model, arm, point, loss, scratch.distances)
    if totals.updates % max(16, len(model.arms)) == 0:
        tune_ridge(model, gain)
        weigh_columns(model)
    totals.updates += 1


@lean_kernel
def restart(model: Model, arm: int) -> None:
    """Forget all about an arm."""
    model.arms[arm].plays = model.arms[arm].loss = 0.0
    model.arms[arm].cells = 0
    model.cells[arm][:] = 0.0
    restart_linear(model, arm)


@lean_kernel
def fade(model: Model, scratch: Scratch, factor: float) -> None:
    """Multiply the weight of every loss heard so far by a factor below 1."""
    totals = model.totals[0]
    totals.plays *= factor
    totals.loss *= factor
    totals.squared_error *= factor
    for arm in range(len(model.arms)):
        model.arms[arm].plays *= factor
        model.arms[arm].loss *= factor
        for cell in range(model.arms[arm].cells):
            model.cells[arm, CELL_COUNT, cell] = max(model.cells[arm, CELL_COUNT, cell] * factor, 1e-6)
        fade_linear(model, arm, factor, scratch.products)
