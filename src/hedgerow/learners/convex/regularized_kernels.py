"""The rounds of `RegularizedLeader`."""

from __future__ import annotations

import math

from hedgerow.compiled.jit import lean_kernel
from hedgerow.domains.geometry import dot, lead, norm, square_up
from hedgerow.support.checks import Floats

# The entries of `totals`. GROWTH is what a unit of stability adds to the scale.
ROUNDS, SCALE, GROWTH, LOSS, MOVEMENT, BREGMAN, NORMS, SQUARED_NORMS, INEXACTNESS, TOTALS = range(10)


@lean_kernel
def account(totals: Floats, loss: float, movement: float, bregman: float, size: float) -> None:
    """Record a round, and raise the scale by its share of the stability term."""
    totals[ROUNDS] += 1
    totals[LOSS] += loss
    totals[MOVEMENT] += movement
    totals[BREGMAN] += bregman
    totals[NORMS] += size
    totals[SQUARED_NORMS] += square_up(size)
    totals[SCALE] += totals[GROWTH] * max(movement - bregman, 0.0)


@lean_kernel
def _leader(
    kind: int, limits: Floats, anchor: Floats, cumulative: Floats, scale: float, tilt: Floats, out: Floats
) -> None:
    for i in range(len(out)):
        tilt[i] = cumulative[i] - scale * anchor[i]
    lead(kind, limits, tilt, scale, out)


@lean_kernel
def step(
    kind: int, limits: Floats, anchor: Floats, cumulative: Floats, point: Floats, totals: Floats, spare: Floats,
    largest: float, gradient: Floats,
) -> float:  # fmt: skip
    """Play with the Euclidean regularizer. Return the loss, or NaN with nothing changed if the norm is too large."""
    played, tilt, scale, size = spare[0], spare[1], totals[SCALE], norm(gradient)
    if math.isnan(size) or size > largest:
        return math.nan
    for i in range(len(point)):
        played[i] = point[i]
        cumulative[i] += gradient[i]
    loss = dot(played, gradient)
    _leader(kind, limits, anchor, cumulative, scale, tilt, point)
    for i in range(len(point)):
        tilt[i] = played[i] - point[i]
    account(totals, loss, dot(tilt, gradient), scale * dot(tilt, tilt) / 2, size)
    if totals[SCALE] > scale:
        _leader(kind, limits, anchor, cumulative, totals[SCALE], tilt, point)
    return loss


@lean_kernel
def play(
    kind: int, limits: Floats, anchor: Floats, cumulative: Floats, point: Floats, totals: Floats, spare: Floats,
    largest: float, gradients: Floats, points: Floats, losses: Floats,
) -> int:  # fmt: skip
    """`step` through the rows. Return how many were played before one was refused."""
    for row in range(len(gradients)):
        for i in range(len(point)):
            points[row, i] = point[i]
        losses[row] = step(kind, limits, anchor, cumulative, point, totals, spare, largest, gradients[row])
        if math.isnan(losses[row]):
            return row
    return len(gradients)
