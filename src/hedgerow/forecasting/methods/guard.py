"""Keeping mistyped values from doing lasting harm.

Two gauges each keep a slowly fading peak: of the distance from the outcome to the farthest forecast, and of the
combination's own error, which is far smaller when some experts are poor. One wild value can only triple a peak. It
grows ever faster while the values stay wild, so a real change of scale is accepted within a few rounds.
"""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.support.checks import Floats

PEAK, YARDSTICK, STREAK = range(3)
"""A gauge: its peak, the peak before this time, and how many times in a row the peak has tripled."""
LAST, LOWEST, HIGHEST, TRUSTED, OWN, GUARD_SCALARS = 3, 4, 5, 6, 7, 10
"""After the first gauge: the last, least and greatest of the trusted outcomes, their count, and the second gauge."""
GROWTH = 3.0
FADE, OWN_FADE = 0.998, 0.99
FENCE = 5.0
"""Forecasts this many peaks from the majority are left out of their row."""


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
    """Narrow the forecasts' range so as to leave out those that stand far from a majority."""
    while high - low > FENCE * guard[PEAK]:
        least, most = _without_wildest(forecasts, low, high, guard)
        if least == low and most == high:
            break
        low, high = least, most
    return low, high


@inline
def _cluster(forecasts: Floats, end: float, other_end: float, peak: float) -> tuple[int, float]:
    """How many forecasts lie between the ends, and where a majority at `end` stops if a wide gap follows it."""
    low, high, reach = min(end, other_end), max(end, other_end), abs(other_end - end) / (FENCE + 1)
    count, near, edge, beyond = 0, 0, end, other_end
    for x in forecasts:
        if low <= x <= high:
            count += 1
            if abs(x - end) <= reach:
                near, edge = near + 1, x if abs(x - end) > abs(edge - end) else edge
            elif abs(x - end) < abs(beyond - end):
                beyond = x
    usual = max(peak if peak > 0 else 10 * max(abs(end), abs(edge)), abs(edge - end))
    return count, edge if 2 * near > count and abs(beyond - edge) > FENCE * usual > 0 else other_end


@inline
def _without_wildest(forecasts: Floats, low: float, high: float, guard: Floats) -> tuple[float, float]:
    count, most = _cluster(forecasts, low, high, guard[PEAK])
    if count > 2:
        return (low, most) if most < high else (_cluster(forecasts, high, low, guard[PEAK])[1], high)
    # Of two forecasts, only the last outcome can tell which is wild. That is weak evidence, so the gap must also
    # dwarf one of the two values, or else the errors.
    nearer = low if abs(low - guard[LAST]) < abs(high - guard[LAST]) else high
    usual = max(abs(nearer - guard[LAST]), min(abs(low), abs(high), FENCE**2 * guard[PEAK]))
    if guard[TRUSTED] > 0 and guard[PEAK] > 0 and high - low > FENCE * usual:
        return nearer, nearer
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
def _begin_time(gauge: Floats, fade: float) -> None:
    gauge[STREAK] = gauge[STREAK] + 1 if gauge[PEAK] >= GROWTH * gauge[YARDSTICK] > 0 else 0.0
    gauge[YARDSTICK] = gauge[PEAK]
    gauge[PEAK] *= fade


@inline
def _judge(size: float, yardstick: float, gauge: Floats) -> float:
    """The trust that a distance earns. The gauge's peak rises towards it."""
    reach, trust = GROWTH * yardstick, 1.0
    if size > reach:
        # Both factors of a gain can be as large as the distance, so the cube makes the wildest rounds count least.
        trust = max((reach / size) ** 3, 1e-24)
        size = min(size, reach * GROWTH ** min(gauge[STREAK] ** 2, 100.0)) if reach > 0 else size
    gauge[PEAK] = greater(gauge[PEAK], size)
    return trust


@inline
def trust_in(
    forecasts: Floats, low: float, high: float, prediction: float, outcome: float, tied: bool, guard: Floats
) -> float:
    """How much a round may teach, from 1 down to nearly 0. The guard takes note of the round."""
    own = guard[OWN:]
    if not tied:
        _begin_time(guard, FADE)
        _begin_time(own, OWN_FADE)
    miss = greater(high - outcome, outcome - low)
    yardstick = guard[YARDSTICK] if guard[YARDSTICK] > 0 else _first_yardstick(forecasts, low, high, outcome)
    trust = _judge(miss, yardstick, guard)
    if trust < 1:
        for x in forecasts:
            if (x < low or x > high) and GROWTH * abs(x - outcome) < miss:  # the forecast left out was right
                guard[PEAK] = own[PEAK] = greater(guard[PEAK], miss)
    if own[YARDSTICK] > 0:
        trust = lesser(trust, _judge(abs(outcome - prediction), own[YARDSTICK], own))
    else:
        own[PEAK] = guard[PEAK]
    if trust > 0.1:
        first = guard[TRUSTED] == 0
        guard[LOWEST] = outcome if first else lesser(guard[LOWEST], outcome)
        guard[HIGHEST] = outcome if first else greater(guard[HIGHEST], outcome)
        guard[LAST] = outcome
        guard[TRUSTED] += 1
    return trust
