"""The losses of a forecast. Each is convex in the forecast, which is all that the certificate needs."""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline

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
def _surprise(chance: float) -> float:
    floored = max(chance, LOG_MARGIN)
    return (floored - chance) / LOG_MARGIN - math.log(floored)
