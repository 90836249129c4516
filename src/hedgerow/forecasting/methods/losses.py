"""The losses of a forecast. Each is convex in the forecast, which is all that the certificate needs."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from hedgerow.compiled.jit import bind, inline, lean_kernel
from hedgerow.support.checks import Floats

SQUARE, ABSOLUTE, PERCENTAGE, PINBALL, LOG = range(5)
LOSSES = {"square": SQUARE, "absolute": ABSOLUTE, "percentage": PERCENTAGE, "pinball": PINBALL, "log": LOG}

LARGEST_VALUE = 1e60
"""The learners square the product of two errors, which must stay finite."""
LOG_MARGIN = 1e-12
"""Nearer than this to 0 or 1 the log loss follows its tangent, and so stays finite and convex."""


@inline
def slope_of(loss: int, level: float, forecast: float, outcome: float) -> float:
    """A derivative of the loss in the forecast."""
    if loss == SQUARE:
        return 2.0 * (forecast - outcome)
    if loss == PINBALL:
        return (1.0 if outcome < forecast else 0.0) - level
    if loss == LOG:
        return (1.0 - outcome) / max(1.0 - forecast, LOG_MARGIN) - outcome / max(forecast, LOG_MARGIN)
    sign = 1.0 if forecast > outcome else -1.0 if forecast < outcome else 0.0
    return sign if loss == ABSOLUTE else sign / abs(outcome)


@inline
def loss_of(loss: int, level: float, forecast: float, outcome: float) -> float:
    """The loss itself."""
    if loss == LOG:
        return outcome * _surprise(forecast) + (1.0 - outcome) * _surprise(1.0 - forecast)
    error = forecast - outcome
    return error * error if loss == SQUARE else error * slope_of(loss, level, forecast, outcome)


@inline
def losses_of(loss: int, level: float, forecasts: Floats, outcome: float, losses: Floats) -> None:
    """Write each forecast's loss. A single loop, run in vectors, would take logarithms whatever the loss."""
    if loss == LOG:
        for i in range(len(forecasts)):
            losses[i] = loss_of(LOG, level, forecasts[i], outcome)
    else:
        for i in range(len(forecasts)):
            losses[i] = loss_of(loss, level, forecasts[i], outcome)


@inline
def _surprise(chance: float) -> float:
    floored = max(chance, LOG_MARGIN)
    return (floored - chance) / LOG_MARGIN - math.log(floored)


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


@functools.cache
def refusal_finder() -> Any:
    """`first_refused`, compiled once for writable and read-only arrays alike."""
    return bind(first_refused, np.empty(0), 0, False)


def why_refused(value: float, loss: str) -> str:
    """What is wrong with a value that `first_refused` found."""
    if LOSSES[loss] == LOG:
        return f"log loss needs values from 0 to 1, not {value:g}"
    if LOSSES[loss] == PERCENTAGE and abs(value) < 1:
        return f"percentage loss divides by the outcome, which is {value:g}; choose another loss or leave it out"
    return f"{value:g} is not finite and at most {LARGEST_VALUE:g} in size"
