"""Quantiles from a point forecast: the point, plus its width times the quantiles of past errors ÷ their widths."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.forecasting.methods.auto.constants import BORROWED_ERRORS, DISAGREEMENT_SHARE, ERRORS_KEPT, WIDTH_ROUNDS
from hedgerow.forecasting.methods.auto.state import BINS, COUNTS, MEDIAN, NEW_COUNTS, Record, summable
from hedgerow.support.checks import Floats, Integers

# The bins are narrow near 0, and reach to 40 widths.
_STRETCH, _REACH = 0.2, 6.0
EDGES = _STRETCH * np.sinh(np.linspace(-_REACH, _REACH, BINS + 1))
STUDENT = np.diff(EDGES / np.sqrt(EDGES**2 + 2))
STUDENT /= STUDENT.sum()


@inline
def width_of(x: Floats, order: Integers, series: Record, note: Record) -> float:
    """The absolute error to expect, going by the series' errors and by how far the models disagree."""
    disagreement = 0.0
    for i in order:
        disagreement += abs(x[i] - note.members[MEDIAN])
    disagreement /= len(order)
    share = DISAGREEMENT_SHARE + (1 - DISAGREEMENT_SHARE) / (series.recent_rounds + 1)
    width = share * disagreement + (1 - share) * (series.slow_width + series.quick_width) / 2
    if width > 0:
        return float(width)
    # Nothing has ever differed from anything, so only the forecast's own size is left to go by.
    return float((abs(note.point) / 10 or 1.0) / (series.rounds + 1))


@inline
def trust_in_width(series: Record) -> float:
    """It is not quite 0 at first, since a large panel's first errors are better than none."""
    return float((series.recent_rounds + 0.2) / (series.recent_rounds + WIDTH_ROUNDS))


@inline
def errors_seen(histogram: Floats) -> float:
    total = 0.0
    for k in range(BINS):
        total += histogram[COUNTS, k]
    return total


@inline
def error_quantile(own: Floats, pooled: Floats, level: float) -> float:
    """A quantile of one horizon's histogram, with what it borrows from that of all horizons."""
    borrowed = BORROWED_ERRORS / (errors_seen(pooled) + BORROWED_ERRORS)
    wanted = level * (errors_seen(own) + BORROWED_ERRORS)
    for k in range(BINS):
        count = own[COUNTS, k] + borrowed * (pooled[COUNTS, k] + BORROWED_ERRORS * STUDENT[k])
        if count >= wanted:
            return float(EDGES[k] + (EDGES[k + 1] - EDGES[k]) * wanted / count)
        wanted -= count
    return float(EDGES[BINS])


@inline
def add_error(own: Floats, pooled: Floats, note: Record) -> None:
    """Share an error between the two nearest bins, so that rounding cannot move it from one to the next."""
    place = (math.asinh((note.outcome - note.point) / (note.width * _STRETCH)) / _REACH + 1) * (BINS / 2) - 0.5
    place = min(max(place, 0.0), BINS - 1.0)
    k = min(int(place), BINS - 2)
    lower, upper = summable(note.width_trust * (k + 1 - place)), summable(note.width_trust * (place - k))
    for histogram in (own, pooled):
        histogram[NEW_COUNTS, k] += lower
        histogram[NEW_COUNTS, k + 1] += upper


@inline
def take_in_errors(histogram: Floats) -> None:
    new = 0.0
    for k in range(BINS):
        new += histogram[NEW_COUNTS, k]
    kept = ERRORS_KEPT / (ERRORS_KEPT + new)
    for k in range(BINS):
        histogram[COUNTS, k] = kept * histogram[COUNTS, k] + histogram[NEW_COUNTS, k]
        histogram[NEW_COUNTS, k] = 0.0
