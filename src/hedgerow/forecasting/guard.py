"""Keeping mistyped values from doing lasting harm.

The yardstick is the peak: the largest distance so far between an outcome and a forecast of it. It fades slowly, and
one wild value can only triple it. It grows ever faster while the values stay wild, so a real change of scale is
accepted within a few rounds.
"""

from __future__ import annotations

import math

from hedgerow.support.checks import Floats
from hedgerow.support.jit import inline
from hedgerow.support.vector_math import greater, lesser

PEAK, YARDSTICK, STREAK, LAST, LOWEST, HIGHEST, TRUSTED, GUARD_SCALARS = range(8)
"""The peak; its value before this time; how many times in a row it has grown all it could; the last, least and greatest
of the trusted outcomes, and their count."""
GROWTH = 3.0
FADE = 0.998
FENCE = 5.0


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
def _runners_up(forecasts: Floats, low: float, high: float) -> tuple[float, float]:
    """The second least and the second greatest of the forecasts from `low` to `high`."""
    least = second_least = math.inf
    most = second_most = -math.inf
    for x in forecasts:
        if low <= x <= high:
            least, second_least = min(least, x), min(second_least, max(least, x))
            most, second_most = max(most, x), max(second_most, min(most, x))
    return second_least, second_most


@inline
def screen(forecasts: Floats, low: float, high: float, guard: Floats) -> tuple[float, float]:
    """Narrow the forecasts' range so as to leave out one that stands far from all the others."""
    if high - low <= FENCE * guard[PEAK]:
        return low, high
    second_least, second_most = _runners_up(forecasts, low, high)
    if second_least > second_most:  # of two forecasts, only the last outcome can tell which is wild
        nearer = low if abs(low - guard[LAST]) < abs(high - guard[LAST]) else high
        if guard[TRUSTED] > 0 and guard[PEAK] > 0 and high - low > FENCE * abs(nearer - guard[LAST]):
            return nearer, nearer
        return low, high
    usual = guard[PEAK] if guard[PEAK] > 0 else 10 * max(abs(second_least), abs(second_most))
    if high - second_most > FENCE * max(usual, second_most - low) > 0:
        return low, second_most
    if second_least - low > FENCE * max(usual, high - second_least) > 0:
        return second_least, high
    return low, high


@inline
def _first_yardstick(forecasts: Floats, low: float, high: float, outcome: float) -> float:
    """With no past: the forecasts' spread bounds a wild outcome, and the second worst miss a wild forecast."""
    if low == high:
        return min(abs(low), abs(outcome))
    second_least, second_most = _runners_up(forecasts, low, high)
    if outcome - low > high - outcome:
        second_miss = max(abs(outcome - second_least), abs(high - outcome))
    else:
        second_miss = max(abs(outcome - second_most), abs(low - outcome))
    return GROWTH * min(high - low, second_miss)


@inline
def trust_in(forecasts: Floats, low: float, high: float, outcome: float, tied: bool, guard: Floats) -> float:
    """How much a round may teach, from 1 down to nearly 0. The guard takes note of the round."""
    if not tied:
        guard[STREAK] = guard[STREAK] + 1 if guard[PEAK] >= GROWTH * guard[YARDSTICK] > 0 else 0.0
        guard[YARDSTICK] = guard[PEAK]
        guard[PEAK] *= FADE
    miss = greater(high - outcome, outcome - low)
    reach = GROWTH * (guard[YARDSTICK] if guard[YARDSTICK] > 0 else _first_yardstick(forecasts, low, high, outcome))
    trust = 1.0
    if miss > reach:
        # Both factors of a gain can be as large as the miss, so the cube makes the wildest rounds count least.
        trust = max((reach / miss) ** 3, 1e-12)
        reach *= GROWTH ** min(guard[STREAK] ** 2, 100.0)
        for x in forecasts:
            if (x < low or x > high) and GROWTH * abs(x - outcome) < miss:  # the forecast left out was right
                reach = miss
    guard[PEAK] = greater(guard[PEAK], lesser(miss, reach) if reach > 0 else miss)
    if trust > 0.1:
        first = guard[TRUSTED] == 0
        guard[LOWEST] = outcome if first else lesser(guard[LOWEST], outcome)
        guard[HIGHEST] = outcome if first else greater(guard[HIGHEST], outcome)
        guard[LAST] = outcome
        guard[TRUSTED] += 1
    return trust
