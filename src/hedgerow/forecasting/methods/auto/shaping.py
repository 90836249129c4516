"""Step 3: making one forecast's entries fit together. `rows` lists them, by rising level."""

from __future__ import annotations

from typing import Any

from hedgerow.compiled.jit import inline
from hedgerow.forecasting.methods.auto.state import Record
from hedgerow.forecasting.methods.rows import plain_average
from hedgerow.support.checks import Floats, Integers


@inline
def within_range(forecast: float, note: Record) -> float:
    return 0.0 if note.floored and forecast < 0 else 1.0 if note.capped and forecast > 1 else forecast


@inline
def clip(rows: Integers, predictions: Floats, notes: Any, slots: Integers) -> None:
    for row in rows:
        predictions[row] = within_range(predictions[row], notes[slots[row]])


@inline
def sort_quantiles(rows: Integers, predictions: Floats) -> None:
    for k in range(1, len(rows)):
        moved, at = predictions[rows[k]], k
        while at > 0 and predictions[rows[at - 1]] > moved:
            predictions[rows[at]], at = predictions[rows[at - 1]], at - 1
        predictions[rows[at]] = moved


@inline
def pool_quantiles(rows: Integers, predictions: Floats, notes: Any, slots: Integers) -> None:
    """Isotonic regression with the weights `pull`, which never raises the pinball losses summed with those weights.

    Sorting would do only if the weights were equal, and they are not when a model gives just some of the levels.
    """
    start = 0
    while start < len(rows):  # the next block is the prefix with the least mean
        total = weighted = 0.0
        least, stop = 0.0, start
        for k in range(start, len(rows)):
            pull, distance = notes[slots[rows[k]]].pull, predictions[rows[k]] - predictions[rows[start]]
            total, weighted = total + pull, weighted + pull * distance
            if pull > 0 and (stop == start or weighted / total < least):
                least, stop = weighted / total, k + 1
        if stop == start:  # no weight is left
            break
        least += predictions[rows[start]]
        for k in range(start, stop):
            predictions[rows[k]] = least
        start = stop
    for k in range(1, len(rows)):
        predictions[rows[k]] = max(predictions[rows[k]], predictions[rows[k - 1]])


@inline
def scale_to_one(rows: Integers, predictions: Floats) -> None:
    total = 0.0
    for row in rows:
        total += predictions[row]
    for row in rows:
        predictions[row] = predictions[row] / total if total > 0 else 1 / len(rows)


@inline
def scale_medians_to_one(rows: Integers, notes: Any, slots: Integers) -> None:
    """The classes' medians are a rival only as a distribution."""
    total = 0.0
    for row in rows:
        total += notes[slots[row]].rival_median
    for row in rows:
        note = notes[slots[row]]
        note.rival_median = note.rival_median / total if total > 0 else 1 / len(rows)


@inline
def is_distribution(rows: Integers, forecasts: Floats) -> bool:
    """Whether these are all the classes. A table may hold only some."""
    total = 0.0
    for row in rows:
        total += plain_average(forecasts[row])
    return abs(total - 1) < 1e-9
