"""The rounds of `ObjectivePerturbation`."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.compiled.jit import inline, inline_in_order, kernel, lean_kernel
from hedgerow.compiled.vector_math import all_valid
from hedgerow.domains.geometry import dot, extremes, lead, norm
from hedgerow.domains.quadratic import TOLERANCE, minimise_quadratic
from hedgerow.support.checks import Floats

LINEAR, SQUARE, LOGISTIC = range(3)
# The entries of `totals`. SCALE is 1 / the stability level, and a loss's floor is its least value on the domain.
# STRETCH is the factor by which a Lipschitz bound that was not stated has grown.
ROUNDS, SCALE, STRETCH, LOSS, FLOORS, LOWEST_FLOOR, EXCESS, TOTALS = range(8)
# The entries of `rule`, at stretch 1: the noise and the ridge at scale 1, and the self-tuning rule's terms.
NOISE, RIDGE, GROWS, SELF_TUNED, COMPLEXITY, HEAD_START, RULE = range(7)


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
    loss: int, table: Floats, targets: Floats, ranges: Floats, lipschitz: float, curvature: float, shapes: Floats
) -> int:
    """Fill `shapes` with each row's floor and slope, and return the first row that breaks a limit, or −1."""
    for row in range(len(table)):
        shapes[row, 0], shapes[row, 1], bend = measure(loss, table[row], targets[row], ranges[row, 0], ranges[row, 1])
        if not (shapes[row, 1] <= lipschitz and bend <= curvature):
            return row
    return -1


@lean_kernel
def account(totals: Floats, rule: Floats, loss: float, floor: float, slope: float) -> None:
    totals[ROUNDS] += 1
    totals[LOSS] += loss
    totals[FLOORS] += floor
    totals[LOWEST_FLOOR] = min(totals[LOWEST_FLOOR], floor)
    totals[EXCESS] += max(loss - floor, 0.0)
    if rule[GROWS]:  # from 1
        totals[STRETCH] = max(totals[STRETCH], slope)
    if rule[SELF_TUNED]:
        totals[SCALE] = math.sqrt((rule[HEAD_START] + totals[EXCESS] / totals[STRETCH]) / rule[COMPLEXITY])


@inline_in_order
def _add_carefully(sums: Floats, errors: Floats, factor: float, row: Floats) -> None:
    """Kahan's summation. Plain sums of a million dependent rows drift into a matrix that is not convex."""
    for j in range(len(row)):
        term = factor * row[j] - errors[j]
        total = sums[j] + term
        sums[j], errors[j] = total, (total - sums[j]) - term


@lean_kernel
def add(hessian: Floats, sums: Floats, row: Floats, target: float, point: Floats) -> float:
    """Add an example to w'Hw/2 + ⟨sums, (w, 1)⟩, and return its loss at the point.

    `hessian` is H above its rounding errors, or is empty for linear losses.
    """
    score = dot(row, point)
    factor = -2 * target if len(hessian) else 1.0
    for i in range(len(row)):
        sums[i] += factor * row[i]
    for i in range(len(hessian) // 2):
        _add_carefully(hessian[i], hessian[len(row) + i], 2 * row[i], row)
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


@lean_kernel
def learn(
    kind: int, limits: Floats, hessian: Floats, sums: Floats, last: Floats, totals: Floats, rule: Floats,
    lipschitz: float, curvature: float, row: Floats, target: float, point: Floats,
) -> float:  # fmt: skip
    """Learn a linear or square loss. Return its value at the point, or NaN with nothing changed if it is refused."""
    if not all_valid(row):
        return math.nan
    low, high = extremes(kind, limits, row)
    floor, slope, bend = measure(SQUARE if len(hessian) else LINEAR, row, target, low, high)
    if not (slope <= lipschitz and bend <= curvature):
        return math.nan
    loss = add(hessian, sums, row, target, point)
    account(totals, rule, loss, floor, slope)
    for i in range(len(point)):
        last[i] = point[i]
    return loss


@kernel
def advance(
    kind: int, limits: Floats, hessian: Floats, sums: Floats, last: Floats, totals: Floats, rule: Floats,
    noise: Floats, point: Floats,
) -> bool:  # fmt: skip
    """`respond` at this round's scale, starting from the last point."""
    for i in range(len(point)):
        point[i] = last[i]
    scale = totals[SCALE] * totals[STRETCH]
    return respond(kind, limits, hessian, sums, noise, scale * rule[NOISE], scale * rule[RIDGE], point)


@kernel
def play(
    kind: int, limits: Floats, hessian: Floats, sums: Floats, last: Floats, totals: Floats, rule: Floats,
    noise: Floats, table: Floats, targets: Floats, points: Floats, losses: Floats,
) -> bool:  # fmt: skip
    """Play vetted rows of linear or square loss, and say whether every solve converged."""
    for row in range(len(table)):
        if not advance(kind, limits, hessian, sums, last, totals, rule, noise[row], points[row]):
            return False
        losses[row] = learn(
            kind, limits, hessian, sums, last, totals, rule, math.inf, math.inf, table[row], targets[row], points[row]
        )
    return True
