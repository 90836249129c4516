"""Kernels that measure a run on the raw data and the forecasts as issued, whatever the method."""

from __future__ import annotations

import math

from hedgerow.forecasting.guard import extremes
from hedgerow.forecasting.losses import LARGEST_VALUE, LOG, PERCENTAGE, SQUARE, loss_of, slope_of
from hedgerow.support.checks import Flags, Floats, Integers
from hedgerow.support.jit import inline, lean_kernel

LINEAR_REGRET, EXPERT_LOSS, LOSS_BESIDE, ROUNDS_AWAKE, SUMS = range(5)
"""For each expert, on its own rounds: Σ slope · (prediction − x), its loss, the combination's loss, the count."""
ROUNDS, COMBINED_LOSS, AVERAGE_LOSS, COVERED, SPANS_SEEN, USUAL_SPAN, TOTALS = range(7)
MOST_SUSPECTS = 32
"""In one group."""


@lean_kernel
def first_refused(values: Floats, loss: int, are_outcomes: bool) -> int:
    """The position of the first value that the loss cannot take, or −1. NaN stands for missing, and passes."""
    least, most = (0.0, 1.0) if loss == LOG else (-LARGEST_VALUE, LARGEST_VALUE)
    nearest_zero = 1 / LARGEST_VALUE if are_outcomes and loss == PERCENTAGE else 0.0
    refused = 0
    for i in range(len(values)):
        refused += (values[i] < least) | (values[i] > most) | (abs(values[i]) < nearest_zero)
    for i in range(len(values) if refused else 0):
        if values[i] < least or values[i] > most or abs(values[i]) < nearest_zero:
            return i
    return -1


@inline
def _add_round(x: Floats, outcome: float, prediction: float, loss: int, level: float, sums: Floats) -> float:
    """Add to each awake expert's sums, and return the plain average."""
    slope, own = slope_of(loss, level, prediction, outcome), loss_of(loss, level, prediction, outcome)
    total = count = 0.0
    for i in range(len(x)):
        if x[i] == x[i]:
            forecast = x[i]
            sums[i, LINEAR_REGRET] += slope * (prediction - forecast)
            sums[i, EXPERT_LOSS] += loss_of(loss, level, forecast, outcome)
            sums[i, LOSS_BESIDE] += own
            sums[i, ROUNDS_AWAKE] += 1.0
            total, count = total + forecast, count + 1.0
    return total / count


@lean_kernel
def tally(
    rows: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, predictions: Floats, levels: Floats,
    loss: int, sums: Floats, totals: Floats, losses: Floats,
) -> None:  # fmt: skip
    """Add these rows to their groups' sums and totals. If `losses` has room, write each row's loss there."""
    for row in rows:
        group, outcome, prediction = groups[row], outcomes[row], predictions[row]
        own = math.nan
        if not (math.isnan(outcome) or math.isnan(prediction)):
            level = levels[group]
            if loss == SQUARE:  # a constant here takes the choice of loss out of the inner loop
                average = _add_round(forecasts[row], outcome, prediction, SQUARE, level, sums[group])
            else:
                average = _add_round(forecasts[row], outcome, prediction, loss, level, sums[group])
            own = loss_of(loss, level, prediction, outcome)
            totals[group, ROUNDS] += 1
            totals[group, COMBINED_LOSS] += own
            totals[group, AVERAGE_LOSS] += loss_of(loss, level, average, outcome)
            totals[group, COVERED] += outcome <= prediction
        if len(losses):
            losses[row] = own


@lean_kernel
def mark_suspects(
    rows: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, totals: Floats, spans: Floats,
    widest: Floats, suspect: Flags,
) -> None:  # fmt: skip
    """Mark the few rows whose values span several times more than those of all other rows in their group.

    `rows` is sorted by group. `spans` has a place for each of them, and `widest` is scratch.
    """
    start = 0
    while start < len(rows):
        group, stop = groups[rows[start]], start
        for k in range(len(widest)):
            widest[k] = totals[group, USUAL_SPAN] if k < totals[group, SPANS_SEEN] else 0.0
        while stop < len(rows) and groups[rows[stop]] == group:
            low, high = extremes(forecasts[rows[stop]])
            outcome = outcomes[rows[stop]]
            spans[stop] = max(high - low, high - outcome, outcome - low) if outcome == outcome else high - low
            k = len(widest)
            while k > 0 and spans[stop] > widest[k - 1]:
                if k < len(widest):
                    widest[k] = widest[k - 1]
                k -= 1
                widest[k] = spans[stop]
            stop += 1
        seen = totals[group, SPANS_SEEN] + stop - start
        usual = widest[0]
        for k in range(1, min(len(widest), 2 + int(seen) // 10)):
            if seen >= 3 and widest[k - 1] > (4 + 200 / seen) * widest[k] > 0:
                usual = widest[k]
        for k in range(start, stop):
            suspect[k] = spans[k] > usual
        totals[group, SPANS_SEEN], totals[group, USUAL_SPAN] = seen, usual
        start = stop
