"""The rounds of `RegularizedLeader`."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.domains.geometry import dot, lead, norm
from hedgerow.support.checks import Floats
from hedgerow.support.jit import kernel, lean_kernel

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
    totals[SQUARED_NORMS] += size * size
    totals[SCALE] += totals[GROWTH] * max(movement - bregman, 0.0)


@lean_kernel
def _leader(
    kind: int, limits: Floats, anchor: Floats, cumulative: Floats, scale: float, tilt: Floats, out: Floats
) -> None:
    for i in range(len(out)):
        tilt[i] = cumulative[i] - scale * anchor[i]
    lead(kind, limits, tilt, scale, out)


@kernel
def play(
    kind: int, limits: Floats, anchor: Floats, cumulative: Floats, point: Floats, totals: Floats, largest: float,
    gradients: Floats, points: Floats, losses: Floats,
) -> int:  # fmt: skip
    """Play with the Euclidean regularizer. Return the rows played before one whose norm is not at most `largest`."""
    tilt = np.empty(len(point))
    for row in range(len(gradients)):
        gradient, played, scale = gradients[row], points[row], totals[SCALE]
        size = norm(gradient)
        if math.isnan(size) or size > largest:
            return row
        for i in range(len(point)):
            played[i] = point[i]
            cumulative[i] += gradient[i]
        losses[row] = dot(played, gradient)
        _leader(kind, limits, anchor, cumulative, scale, tilt, point)
        for i in range(len(point)):
            tilt[i] = played[i] - point[i]
        account(totals, losses[row], dot(tilt, gradient), scale * dot(tilt, tilt) / 2, size)
        if totals[SCALE] > scale:
            _leader(kind, limits, anchor, cumulative, totals[SCALE], tilt, point)
    return len(gradients)
