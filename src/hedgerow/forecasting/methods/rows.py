"""Summaries of one row of forecasts, in which NaN is asleep."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.ranks import BLOCK, ranks_from
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.support.checks import Floats, Integers

_MOST_RANKED = 1000
"""Up to here, comparing all pairs is quicker than sorting."""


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
def extremes(forecasts: Floats) -> tuple[float, float]:
    """The least and the greatest forecast; (∞, −∞) if there is none."""
    low, high = math.inf, -math.inf
    for i in range(len(forecasts)):
        awake = forecasts[i] == forecasts[i]
        low = lesser(low, forecasts[i] if awake else math.inf)
        high = greater(high, forecasts[i] if awake else -math.inf)
    return low, high


@inline
def _first_finite(x: Floats) -> float:
    for forecast in x:
        if abs(forecast) < math.inf:
            return float(forecast)
    return 0.0


@inline
def _rank_awake(x: Floats, order: Integers) -> int:
    count, origin = 0, _first_finite(x)
    ties = order[len(x) :]  # how many of each rank have been placed
    for i in range(len(x)):
        ties[i] = 0
    for first in range(0, len(x), BLOCK):
        block, ranks = x[first:], ranks_from(x, first, origin)
        for k in range(len(ranks)):
            if block[k] == block[k]:
                rank = ranks[k]
                at = np.int64(rank + ties[rank])
                ties[rank] += 1
                while at > rank and x[order[at - 1]] > block[k]:  # those of one rank may differ a little
                    order[at], at = order[at - 1], at - 1
                order[at] = first + k
                count += 1
    return count


@inline
def sort_awake(x: Floats, order: Integers) -> int:
    """Write the positions of the forecasts that are not NaN, least first. Return how many there are.

    `order` must be twice as long as `x`.
    """
    return _rank_awake(x, order) if len(x) <= _MOST_RANKED else shell_sort_awake(x, order)


@inline
def shell_sort_awake(x: Floats, order: Integers) -> int:
    """Like `sort_awake`: slower on short rows, but quick to compile. NumPy's sort would allocate."""
    count = 0
    for i in range(len(x)):
        order[count] = i
        count += x[i] == x[i]
    gap = count
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for k in range(gap, count):
            moved, at = order[k], k
            while at >= gap and x[order[at - gap]] > x[moved]:
                order[at], at = order[at - gap], at - gap
            order[at] = moved
    return count


@inline
def median_of(x: Floats, order: Integers) -> float:
    return float(x[order[(len(order) - 1) // 2]] + x[order[len(order) // 2]]) / 2
