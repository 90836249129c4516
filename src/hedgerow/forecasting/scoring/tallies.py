"""Kernels that measure a run on the raw data and the forecasts as issued, whatever the method."""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.forecasting.methods.auto.constants import FENCE
from hedgerow.forecasting.methods.losses import SQUARE, loss_of, slope_of
from hedgerow.forecasting.methods.rows import plain_average
from hedgerow.support.checks import Flags, Floats, Integers

LINEAR_REGRET, EXPERT_LOSS, LOSS_BESIDE, ROUNDS_AWAKE, SUMS = range(5)
"""For each expert, on its own rounds: Σ slope · (prediction − x), its loss, the combination's loss, the count."""
ROUNDS, COMBINED_LOSS, AVERAGE_LOSS, COVERED, SPANS_SEEN, USUAL_SPAN, SENSITIVITY, TOTALS = range(8)
"""The sensitivity is Σ |slope · prediction|: what the losses gain, for each share by which the forecasts are off."""
MOST_SUSPECTS = 32
"""In one group."""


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


@inline
def _oddness(x: Floats, outcome: float, previous: float) -> float:
    """How far the outcome lies from every forecast, or a forecast from this outcome and the previous one.

    So a peak that any model foresaw is not odd, and nor are the models that missed it. Until the outcome is known, only
    a forecast beyond the fence is.
    """
    if outcome != outcome:
        least, most = math.inf, 0.0
        for forecast in x:
            if forecast == forecast:
                least, most = lesser(least, abs(forecast)), greater(most, abs(forecast))
        usual = greater(least, abs(previous)) if previous == previous else least
        return most if most > FENCE * usual > 0 else 0.0
    previous = previous if previous == previous else outcome
    nearest, farthest = math.inf, 0.0
    for i in range(len(x)):
        awake = x[i] == x[i]
        miss, change = abs(x[i] - outcome) if awake else math.inf, abs(x[i] - previous) if awake else 0.0
        nearest, farthest = lesser(nearest, miss), greater(farthest, lesser(miss, change))
    foresaw_a_peak = nearest < abs(outcome - previous) / 4
    if foresaw_a_peak and farthest < abs(outcome - previous):
        return 0.0
    return greater(nearest, farthest)


@lean_kernel
def mark_suspects(
    rows: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, totals: Floats, spans: Floats,
    scratch: Floats, suspect: Flags,
) -> None:  # fmt: skip
    """Mark the few rows that are several times odder than all other rows in their group.

    `rows` is sorted by group. `spans` has a place for each of them, and `scratch` for each suspect and one more.
    """
    start = 0
    while start < len(rows):
        group, stop, previous = groups[rows[start]], start, math.nan
        while stop < len(rows) and groups[rows[stop]] == group:  # a loop of its own, so that its reads overlap
            outcome = outcomes[rows[stop]]
            spans[stop] = _oddness(forecasts[rows[stop]], outcome, previous)
            previous = outcome if outcome == outcome else previous
            stop += 1
        seen = totals[group, SPANS_SEEN] + stop - start
        widest = scratch[: 2 + int(seen) // 20]
        for k in range(len(widest)):
            widest[k] = totals[group, USUAL_SPAN] if k < totals[group, SPANS_SEEN] else 0.0
        for span in spans[start:stop]:
            for k in range(len(widest) if span > widest[-1] else 0):
                widest[k], span = greater(widest[k], span), lesser(widest[k], span)
        usual = widest[0]
        for k in range(1, len(widest)):
            if seen >= 3 and widest[k - 1] > (2.5 + 200 / seen) * widest[k] > 0:
                usual = widest[k]
        for k in range(start, stop):
            suspect[k] = spans[k] > usual
        totals[group, SPANS_SEEN], totals[group, USUAL_SPAN] = seen, usual
        start = stop
