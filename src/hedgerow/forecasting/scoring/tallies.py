"""Kernels that measure a run on the raw data and the forecasts as issued, whatever the method."""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.forecasting.methods.losses import SQUARE, loss_of, slope_of
from hedgerow.forecasting.methods.rows import plain_average
from hedgerow.support.checks import Floats, Integers

LINEAR_REGRET, EXPERT_LOSS, LOSS_BESIDE, ROUNDS_AWAKE, SUMS = range(5)
"""For each expert, on its own rounds: Σ slope · (prediction − x), its loss, the combination's loss, the count."""
ROUNDS, COMBINED_LOSS, AVERAGE_LOSS, COVERED, SENSITIVITY, TOTALS = range(6)
"""The sensitivity is Σ |slope · prediction|: what the losses gain, for each share by which the forecasts are off."""


@inline
def _add_full_square_round(x: Floats, outcome: float, prediction: float, sums: Floats) -> None:
    """The commonest round. Its loss and its count are the same for every expert, and are left to `_settle`."""
    slope = slope_of(SQUARE, 0.5, prediction, outcome)
    for i in range(len(x)):
        forecast = x[i]
        sums[LINEAR_REGRET, i] += slope * (prediction - forecast)
        sums[EXPERT_LOSS, i] += loss_of(SQUARE, 0.5, forecast, outcome)


@inline
def _settle(sums: Floats, own: float, rounds: float) -> None:
    for i in range(sums.shape[1] if rounds else 0):
        sums[LOSS_BESIDE, i] += own
        sums[ROUNDS_AWAKE, i] += rounds


@inline
def _add_round(x: Floats, outcome: float, prediction: float, loss: int, level: float, sums: Floats) -> None:
    slope, own = slope_of(loss, level, prediction, outcome), loss_of(loss, level, prediction, outcome)
    for i in range(len(x)):
        forecast = x[i]
        if forecast == forecast:
            sums[LINEAR_REGRET, i] += slope * (prediction - forecast)
            sums[EXPERT_LOSS, i] += loss_of(loss, level, forecast, outcome)
            sums[LOSS_BESIDE, i] += own
            sums[ROUNDS_AWAKE, i] += 1.0


@lean_kernel
def tally(
    rows: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, predictions: Floats, levels: Floats,
    loss: int, sums: Floats, totals: Floats, losses: Floats,
) -> None:  # fmt: skip
    """Add these rows to their groups' sums and totals. If `losses` has room, write each row's loss there."""
    group, unsettled_loss, unsettled_rounds = 0, 0.0, 0.0
    for row in rows:
        if groups[row] != group:
            _settle(sums[group], unsettled_loss, unsettled_rounds)
            group, unsettled_loss, unsettled_rounds = groups[row], 0.0, 0.0
        x, outcome, prediction, level, own = forecasts[row], outcomes[row], predictions[row], levels[group], math.nan
        if not (math.isnan(outcome) or math.isnan(prediction)):
            own, average = loss_of(loss, level, prediction, outcome), 0.0
            for i in range(len(x)):
                average += x[i]
            if loss == SQUARE and average == average:
                _add_full_square_round(x, outcome, prediction, sums[group])
                unsettled_loss, unsettled_rounds = unsettled_loss + own, unsettled_rounds + 1
            else:
                _add_round(x, outcome, prediction, loss, level, sums[group])
            average = average / len(x) if average == average else plain_average(x)
            totals[group, ROUNDS] += 1
            totals[group, COMBINED_LOSS] += own
            totals[group, AVERAGE_LOSS] += loss_of(loss, level, average, outcome)
            totals[group, COVERED] += outcome <= prediction
            totals[group, SENSITIVITY] += abs(slope_of(loss, level, prediction, outcome) * prediction)
        if len(losses):
            losses[row] = own
    if unsettled_rounds:
        _settle(sums[group], unsettled_loss, unsettled_rounds)
