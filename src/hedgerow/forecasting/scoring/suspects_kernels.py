"""Kernels that find the values which look mistyped."""

from __future__ import annotations

import math

from hedgerow.compiled.jit import compact_kernel, inline
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.forecasting.methods.auto.constants import FENCE
from hedgerow.support.checks import Flags, Floats, Integers

SPANS_SEEN, USUAL_SPAN, YARDSTICKS = range(3)
"""For each group: how many rows have been judged, and the oddness of the oddest that was no suspect."""
MOST_SUSPECTS = 32
"""In one group."""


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


@compact_kernel
def mark_suspects(
    rows: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, yardsticks: Floats, spans: Floats,
    widest: Floats, suspect: Flags,
) -> None:  # fmt: skip
    """Mark the few rows that are several times odder than all other rows in their group.

    `rows` is sorted by group. `spans` has a place for each of them, and `widest` for each suspect and one more.
    """
    start = 0
    while start < len(rows):
        group, stop, previous = groups[rows[start]], start, math.nan
        while stop < len(rows) and groups[rows[stop]] == group:  # a loop of its own, so that its reads overlap
            outcome = outcomes[rows[stop]]
            spans[stop] = _oddness(forecasts[rows[stop]], outcome, previous)
            previous = outcome if outcome == outcome else previous
            stop += 1
        seen = yardsticks[group, SPANS_SEEN] + stop - start
        kept = min(2 + int(seen) // 20, len(widest))
        for k in range(kept):
            widest[k] = yardsticks[group, USUAL_SPAN] if k < yardsticks[group, SPANS_SEEN] else 0.0
        for at in range(start, stop):
            span, k = spans[at], kept - 1
            if span > widest[k]:
                while k and span > widest[k - 1]:
                    widest[k], k = widest[k - 1], k - 1
                widest[k] = span
        usual = widest[0]
        for k in range(1, kept):
            if seen >= 3 and widest[k - 1] > (2.5 + 200 / seen) * widest[k] > 0:
                usual = widest[k]
        for k in range(start, stop):
            suspect[k] = spans[k] > usual
        yardsticks[group, SPANS_SEEN], yardsticks[group, USUAL_SPAN] = seen, usual
        start = stop
