"""The rounds of `ObjectivePerturbation`."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.domains.geometry import dot, lead, norm
from hedgerow.domains.quadratic import TOLERANCE, minimise_quadratic
from hedgerow.support.checks import Floats
from hedgerow.support.jit import inline, kernel, lean_kernel

LINEAR, SQUARE, LOGISTIC = range(3)
# The entries of `totals`. SCALE is 1 / the stability level, and a loss's floor is its least value on the domain.
ROUNDS, SCALE, LOSS, FLOORS, LOWEST_FLOOR, EXCESS, TOTALS = range(7)
# The entries of `rule`: the noise and the ridge at scale 1, and the self-tuning rule's terms.
NOISE, RIDGE, SELF_TUNED, COMPLEXITY, HEAD_START = range(5)


@inline
def _softplus(score: float) -> float:
    return max(score, 0.0) + math.log1p(math.exp(-abs(score)))


@lean_kernel
def measure(loss: int, row: Floats, target: float, low: float, high: float) -> tuple[float, float, float]:
    """An example's floor, largest gradient norm and largest curvature, where ⟨row, w⟩ runs from `low` to `high`."""
    size = norm(row)
    if loss == LINEAR:
        return low, size, 0.0
    if loss == SQUARE:
        floor = max(low - target, target - high, 0.0) ** 2
        return floor, 2 * size * max(high - target, target - low), 2 * size * size
    best, worst = (-high, -low) if target else (low, high)
    return _softplus(best), size * math.exp(-_softplus(-worst)), size * size / 4


@lean_kernel
def vet(
    loss: int, table: Floats, targets: Floats, ranges: Floats, lipschitz: float, curvature: float, floors: Floats
) -> int:
    """Fill `floors`, and return the first row that breaks a limit, or −1."""
    for row in range(len(table)):
        floors[row], slope, bend = measure(loss, table[row], targets[row], ranges[row, 0], ranges[row, 1])
        if not (slope <= lipschitz and bend <= curvature):
            return row
    return -1


@lean_kernel
def account(totals: Floats, rule: Floats, loss: float, floor: float) -> None:
    totals[ROUNDS] += 1
    totals[LOSS] += loss
    totals[FLOORS] += floor
    totals[LOWEST_FLOOR] = min(totals[LOWEST_FLOOR], floor)
    totals[EXCESS] += max(loss - floor, 0.0)
    if rule[SELF_TUNED]:
        totals[SCALE] = math.sqrt((rule[HEAD_START] + totals[EXCESS]) / rule[COMPLEXITY])


@lean_kernel
def add(hessian: Floats, sums: Floats, row: Floats, target: float, point: Floats) -> float:
    """Add an example to w'Hw/2 + ⟨sums, (w, 1)⟩, and return its loss at the point. Linear losses have an empty H."""
    score = dot(row, point)
    factor = -2 * target if len(hessian) else 1.0
    for i in range(len(row)):
        sums[i] += factor * row[i]
    for i in range(len(hessian)):
        for j in range(len(row)):
            hessian[i, j] += 2 * row[i] * row[j]
    sums[len(row)] += target * target
    return (score - target) ** 2 if len(hessian) else score


@kernel
def respond(
    kind: int, limits: Floats, hessian: Floats, sums: Floats, noise: Floats, size: float, ridge: float, point: Floats
) -> bool:
    """Move the point to the perturbed leader, and say whether the solver converged."""
    tilt = np.empty(len(point))
    for i in range(len(point)):
        tilt[i] = sums[i] + size * noise[i]
    if len(hessian):
        return minimise_quadratic(kind, limits, hessian, ridge, tilt, point) <= TOLERANCE
    lead(kind, limits, tilt, ridge, point)
    return True


@kernel
def play(
    kind: int, limits: Floats, hessian: Floats, sums: Floats, point: Floats, totals: Floats, rule: Floats,
    noise: Floats, table: Floats, targets: Floats, floors: Floats, points: Floats, losses: Floats,
) -> bool:  # fmt: skip
    """Play vetted rows of linear or square loss, and say whether every solve converged."""
    for row in range(len(table)):
        scale = totals[SCALE]
        if not respond(kind, limits, hessian, sums, noise[row], scale * rule[NOISE], scale * rule[RIDGE], point):
            return False
        for i in range(len(point)):
            points[row, i] = point[i]
        losses[row] = add(hessian, sums, table[row], targets[row], point)
        account(totals, rule, losses[row], floors[row])
    return True
