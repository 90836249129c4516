"""Each arm's ridge regression, by recursive least squares."""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.domains.geometry import dot
from hedgerow.learners.bandits.contextual.layout import (
    BLOCK,
    Model,
    noise,
)
from hedgerow.support.checks import Floats

RIDGE, _LEAST_RIDGE, _INTERCEPT_RIDGE = 3.0, 1e-3, 1.0
"""The ridge starts at its greatest."""


@inline
def emphasis(plays: float) -> float:
    """The weight of an arm's latest play in its ridge regression.

    As it grows the first plays fade, which were standardised badly.
    """
    return math.sqrt(1 + plays / 100)


@inline
def _block(entry: int, entries: int) -> tuple[int, int, int]:
    """Where an entry's block starts and stops, and where the entry's covariances start."""
    start = entry - entry % BLOCK
    return start, min(start + BLOCK, entries), entry * min(BLOCK, entries)


@inline
def multiply_out(point: Floats, products: Floats) -> None:
    """Lay the products of a point's entries out as covariances are, so that a leverage is one long dot product."""
    for i in range(len(point)):
        start, stop, at = _block(i, len(point))
        entry, others, target = point[i], point[start:stop], products[at:]
        for j in range(len(others)):
            target[j] = entry * others[j]


@inline
def _apply_gain(weights: Floats, covariances: Floats, gain: Floats, rate: float, error: float, entries: range) -> None:
    """The step of recursive least squares, on these entries."""
    for i in entries:
        start, stop, at = _block(i, len(weights))
        step, others, target = gain[i] * rate, gain[start:stop], covariances[at:]
        weights[i] += step * error
        for j in range(len(others)):
            target[j] -= step * others[j]


@inline
def learn_linear(model: Model, arm: int, point: Floats, loss: float, gain: Floats) -> None:
    weights, covariances = model.weights[arm], model.covariances[arm]
    predicted = 0.5 + dot(weights, point)
    if loss == 0 and predicted < 0:  # no error, once clipped: to fit it would tilt the line away from the close cases
        return
    for i in range(len(point)):
        start, stop, at = _block(i, len(point))
        gain[i] = dot(point[start:stop], covariances[at:])
    rate = 1 / (1 / emphasis(model.arms[arm].plays) + greater(dot(point, gain), 0.0))
    _apply_gain(weights, covariances, gain, rate, loss - predicted, range(len(point)))


@inline
def _add_ridge(model: Model, arm: int, entry: int, amount: float, gain: Floats) -> None:
    """Observe that one weight is 0, with this precision. A negative amount takes such an observation back."""
    weights, covariances = model.weights[arm], model.covariances[arm]
    start, stop, at = _block(entry, len(weights))
    for j in range(start, stop):
        gain[j] = covariances[at + j - start]
    _apply_gain(weights, covariances, gain, amount / (1 + amount * gain[entry]), -weights[entry], range(start, stop))


@lean_kernel
def tune_ridge(model: Model, gain: Floats) -> None:
    """MacKay's evidence rule: the ridge is the noise's variance over the mean square of the weights that data have set.

    So it gives way where the losses turn on small differences between features. A strong ridge hides the evidence
    against itself, so we take half of what the rule says, and never more than at the start.
    """
    totals, entries = model.totals[0], model.weights.shape[1]
    determined, squares = 0.0, 0.0
    for arm in range(len(model.arms)):
        for i in range(1, entries):
            start, _, at = _block(i, entries)
            determined += 1 - totals.ridge * model.covariances[arm, at + i - start]
            squares += model.weights[arm, i] ** 2
    wanted = (determined + 2) / (2 * squares / noise(model) ** 2 + 2 / RIDGE)  # as if two weights had agreed with RIDGE
    wanted = lesser(greater(wanted, greater(totals.ridge / 2, _LEAST_RIDGE)), RIDGE)
    if not 2 / 3 < wanted / totals.ridge < 3 / 2:  # a change is slow, so small ones wait
        for arm in range(len(model.arms)):
            for i in range(1, entries):
                _add_ridge(model, arm, i, wanted - totals.ridge, gain)
        totals.ridge = wanted


@inline
def restart_linear(model: Model, arm: int) -> None:
    """Go back to the prior."""
    model.weights[arm][:] = 0.0
    model.covariances[arm][:] = 0.0
    entries = model.weights.shape[1]
    for i in range(entries):
        start, _, at = _block(i, entries)
        model.covariances[arm, at + i - start] = 1 / (model.totals[0].ridge if i else _INTERCEPT_RIDGE)


@inline
def fade_linear(model: Model, arm: int, factor: float, gain: Floats) -> None:
    """Multiply the weight of the arm's plays, but not of the ridge, by a factor below 1."""
    totals, entries = model.totals[0], model.weights.shape[1]
    covariances = model.covariances[arm]
    for i in range(entries):
        start, _, at = _block(i, entries)
        # Each pair is made equal, since fading would multiply their rounding errors without end.
        for j in range(start, i + 1):
            mirror = _block(j, entries)[2] + i - start
            covariances[at + j - start] = covariances[mirror] = covariances[mirror] / factor
    for i in range(entries):  # that faded the ridge too
        _add_ridge(model, arm, i, (1 - factor) * (totals.ridge if i else _INTERCEPT_RIDGE), gain)
