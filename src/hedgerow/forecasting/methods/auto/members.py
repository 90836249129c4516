"""Step 1: five ways to weight the models.

    MEDIAN          the median
    MIDDLE          the trusted middle: a weighted, trimmed mean. Its weights are Hedge's, on each model's loss beyond
                    the median's, so one model that has earned the trust can carry it to a peak alone.
    RECENT_MLPOL    MLpol over the pool's recent rounds
    HORIZON_MLPOL   MLpol over the pool's rows of this horizon
    SERIES_MLPOL    MLpol over this series

MLpol finds mixtures, but one far-off model can drag a mixture along. So it sees the models within a window round the
trusted middle.
"""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import fast_exp, greater, lesser
from hedgerow.forecasting.methods.auto.constants import BENEFIT_OF_DOUBT, FENCE, NEWCOMER_ROUNDS, POOL_ROUNDS, TRIM
from hedgerow.forecasting.methods.auto.state import (
    AWAKE,
    EXCESS,
    HORIZON_MLPOL,
    HORIZON_WEIGHTS,
    MEDIAN,
    MIDDLE,
    MIDDLE_WEIGHTS,
    RECENT_MLPOL,
    RECENT_WEIGHTS,
    REGRETS,
    SERIES_MLPOL,
    SERIES_WEIGHTS,
    VARIANCES,
    Record,
)
from hedgerow.forecasting.methods.mlpol_kernels import weight_of
from hedgerow.forecasting.methods.rows import median_of
from hedgerow.support.checks import Floats, Integers

_LEAST_WEIGHT = 1e-100
"""Keeps the weights defined when all that have any are asleep."""


@inline
def weigh_by_record(pool_table: Floats, series_table: Floats, pool_rounds: float, weights: Floats) -> None:
    """Hedge's weights exp(−√t · mean excess loss), with the series' means shrunk to the pool's."""
    excess = awake = 0.0
    for i in range(len(weights)):
        excess, awake = excess + pool_table[EXCESS, i], awake + pool_table[AWAKE, i]
    average, least = excess / greater(awake, _LEAST_WEIGHT), math.inf
    for i in range(len(weights)):
        pooled = (pool_table[EXCESS, i] + NEWCOMER_ROUNDS * average) / (pool_table[AWAKE, i] + NEWCOMER_ROUNDS)
        weights[i] = (series_table[EXCESS, i] + POOL_ROUNDS * pooled) / (series_table[AWAKE, i] + POOL_ROUNDS)
        least = lesser(least, weights[i])
    rate = math.sqrt(pool_rounds)
    for i in range(len(weights)):
        weights[i] = fast_exp(greater(rate * (least - weights[i]), -600.0))


@inline
def weigh_by_regret(table: Floats, weights: Floats) -> None:
    """MLpol's weights. Gains are in units, so 1 stands for the largest."""
    for i in range(len(weights)):
        variance = table[VARIANCES, i]
        regret = table[REGRETS, i] + BENEFIT_OF_DOUBT * math.sqrt(variance + 1)
        weights[i] = weight_of(regret, variance, 1.0) + _LEAST_WEIGHT


@inline
def fence_of(x: Floats, order: Integers, largest_outcome: float) -> float:
    """The size past which a forecast is wild. Of two in the middle the smaller counts, as typos are too large."""
    lower, upper = abs(x[order[(len(order) - 1) // 2]]), abs(x[order[len(order) // 2]])
    usual = greater(lesser(lower, upper), largest_outcome)
    return FENCE * (usual if usual > 0 else greater(lower, upper))


@inline
def inside_fence(x: Floats, order: Integers, fence: float) -> tuple[int, int]:
    """Where the forecasts that are heeded start and stop in `order`."""
    first, stop = 0, len(order)
    while x[order[first]] < -fence:
        first += 1
    while x[order[stop - 1]] > fence:
        stop -= 1
    return first, stop


@inline
def total_weight(weights: Floats, order: Integers) -> float:
    total = 0.0
    for i in order:
        total += weights[i]
    return total


@inline
def share_of_middle(below: float, weight: float) -> float:
    """A model's weight in the trimmed mean, from its share of all weight and the share below it."""
    return greater(lesser(below + weight, 1 - TRIM) - greater(below, TRIM), 0.0) * (1 / (1 - 2 * TRIM))


@inline
def windowed(forecast: float, note: Record) -> float:
    """A forecast's distance from the trusted middle, as MLpol sees it."""
    return lesser(greater(forecast - note.members[MIDDLE], -note.window), note.window)


@inline
def forecast_members(x: Floats, order: Integers, work: Floats, note: Record) -> None:
    """Write the members' forecasts to the note. Sums are of distances, so that equal forecasts come back exactly."""
    median = note.members[MEDIAN] = median_of(x, order)
    total = below = middle = 0.0
    for i in range(len(x)):
        total += work[MIDDLE_WEIGHTS, i] * (abs(x[i]) <= note.fence)  # with a branch, it would not run in vectors
    for i in order:
        weight = work[MIDDLE_WEIGHTS, i]
        if below + weight > TRIM * total:
            middle += share_of_middle(below / total, weight / total) * (x[i] - median)
        below += weight
        if below >= (1 - TRIM) * total:
            break
    middle = note.members[MIDDLE] = median + middle

    recent = recent_total = horizon = horizon_total = own = own_total = 0.0
    for i in range(len(x)):  # the same models as in `order`, but side by side in memory
        is_heeded = abs(x[i]) <= note.fence
        heeded, distance = 1.0 * is_heeded, windowed(x[i] if is_heeded else middle, note)
        recent += work[RECENT_WEIGHTS, i] * distance
        horizon += work[HORIZON_WEIGHTS, i] * distance
        own += work[SERIES_WEIGHTS, i] * distance
        recent_total += work[RECENT_WEIGHTS, i] * heeded
        horizon_total += work[HORIZON_WEIGHTS, i] * heeded
        own_total += work[SERIES_WEIGHTS, i] * heeded
    note.members[RECENT_MLPOL] = middle + recent / recent_total
    note.members[HORIZON_MLPOL] = middle + horizon / horizon_total
    note.members[SERIES_MLPOL] = middle + own / own_total


@inline
def _end_of_tie(x: Floats, order: Integers, first: int) -> int:
    stop = first + 1
    while stop < len(order) and x[order[stop]] == x[order[first]]:
        stop += 1
    return stop


@inline
def add_median_weights(x: Floats, order: Integers, share: float, weights: Floats) -> None:
    """Equal forecasts share their place, here and in the middle, so that the order of the columns does not matter."""
    first = 0
    while first < len(order):
        stop = _end_of_tie(x, order, first)
        halves = (first <= (len(order) - 1) // 2 < stop) + (first <= len(order) // 2 < stop)
        for i in order[first:stop]:
            weights[i] += share * halves / (2 * (stop - first))
        first = stop


@inline
def explain_members(x: Floats, order: Integers, work: Floats, note: Record, shares: Floats, weights: Floats) -> None:
    """Add each model's weight in the mixture of the members, who have these shares."""
    add_median_weights(x, order, shares[MEDIAN], weights)
    middle_share = shares[MIDDLE]
    for member, row in (
        (RECENT_MLPOL, RECENT_WEIGHTS),
        (HORIZON_MLPOL, HORIZON_WEIGHTS),
        (SERIES_MLPOL, SERIES_WEIGHTS),
    ):
        per_weight = shares[member] / total_weight(work[row], order)
        for i in order:  # what the window takes from a model goes to the middle
            distance = abs(x[i] - note.members[MIDDLE])
            kept = note.window / distance if distance > note.window else 1.0
            weights[i] += per_weight * work[row, i] * kept
            middle_share += per_weight * work[row, i] * (1 - kept)
    per_weight, below, first = 1 / total_weight(work[MIDDLE_WEIGHTS], order), 0.0, 0
    while first < len(order):
        stop = _end_of_tie(x, order, first)
        tied = total_weight(work[MIDDLE_WEIGHTS], order[first:stop])
        for i in order[first:stop]:
            weights[i] += middle_share * share_of_middle(below, tied * per_weight) * (work[MIDDLE_WEIGHTS, i] / tied)
        below, first = below + tied * per_weight, stop
