"""Kernels that minimise a convex quadratic over a built-in set."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.compiled.jit import inline, kernel, lean_kernel
from hedgerow.domains.geometry import BALL, SIMPLEX, dot, extremes, norm
from hedgerow.support.checks import Flags, Floats

TOLERANCE = 1e-9
"""A solution's objective is above the minimum by at most this share of the objective's variation over the domain."""
_DAMPING = 1e-11
"""Each diagonal entry grows by about this share, so that a singular Hessian can be factored."""


@kernel
def minimise_quadratic(kind: int, limits: Floats, hessian: Floats, ridge: float, tilt: Floats, point: Floats) -> float:
    """Move `point`, which is in the set, to the minimiser of w'(hessian + ridge I)w/2 + ⟨tilt, w⟩.

    Return how far the objective can still be above its minimum, relative to its variation over the set.
    """
    dim = len(point)
    factor, gradient = np.empty((dim, dim)), np.empty(dim)
    radius, diameter = _dimensions(kind, limits, gradient)
    size = ridge + norm(tilt) / radius
    for i in range(dim):
        size += hessian[i, i]
    if diameter == 0 or size == 0:
        return 0.0
    if kind == BALL:
        _on_ball(radius, hessian, ridge, tilt, size, factor, gradient, point)
    else:
        _on_faces(kind, limits, hessian, ridge, tilt, size, factor, gradient, point)
    _gradient(hessian, ridge, tilt, point, gradient)
    gap = dot(gradient, point) - extremes(kind, limits, gradient)[0]
    return gap / (size * radius * diameter)


@inline
def _damping(diagonal: float, size: float, pull: float) -> float:
    """In proportion to the entry, so that a feature in small units is not swamped by one in large units.

    Where the objective is flat, `pull`, its slope over the set's width, makes a finite step far beyond the set.
    """
    return _DAMPING * (min(10 * diagonal, size) + abs(pull)) + 1e-300


@inline
def _dimensions(kind: int, limits: Floats, spare: Floats) -> tuple[float, float]:
    if kind == BALL or kind == SIMPLEX:  # noqa: SIM109
        return limits[1, 0], 2 * limits[1, 0] if kind == BALL else math.sqrt(2)
    for i in range(len(spare)):
        spare[i] = max(-limits[0, i], limits[1, i])
    radius = norm(spare)
    for i in range(len(spare)):
        spare[i] = limits[1, i] - limits[0, i]
    return radius, norm(spare)


@lean_kernel
def _gradient(hessian: Floats, ridge: float, tilt: Floats, point: Floats, out: Floats) -> None:
    for i in range(len(point)):
        out[i] = dot(hessian[i], point) + ridge * point[i] + tilt[i]


@lean_kernel
def _solve(factor: Floats, count: int, vector: Floats) -> None:
    """Solve in place with the leading block of `factor`, whose lower half becomes its Cholesky factor.

    The factor's diagonal is stored as reciprocals.
    """
    for i in range(count):
        for j in range(i + 1):
            rest = factor[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = rest * factor[j, j] if j < i else 1 / math.sqrt(rest)
    _forward(factor, count, vector)
    for i in range(count - 1, -1, -1):
        vector[i] *= factor[i, i]
        for k in range(i):
            vector[k] -= factor[i, k] * vector[i]


@lean_kernel
def _forward(factor: Floats, count: int, vector: Floats) -> None:
    for i in range(count):
        rest = vector[i]
        for k in range(i):
            rest -= factor[i, k] * vector[k]
        vector[i] = rest * factor[i, i]


@inline
def _on_ball(
    radius: float, hessian: Floats, ridge: float, tilt: Floats, size: float, factor: Floats, spare: Floats,
    point: Floats,
) -> None:  # fmt: skip
    """Raise the ridge until the free minimiser is in the ball, by Newton's method on 1/|w| (Moré and Sorensen)."""
    dim = len(point)
    shift, rise, length = ridge, 0.0, math.inf
    for _ in range(50):
        for i in range(dim):
            point[i] = -tilt[i]
            for j in range(i + 1):
                factor[i, j] = hessian[i, j]
            factor[i, i] += shift + _damping(hessian[i, i], size, tilt[i] / radius)
        _solve(factor, dim, point)
        before, length = length, norm(point)
        if length <= (1 + 1e-12) * radius:  # the steps come from outside, and only rounding takes one past the sphere
            break
        for i in range(dim):
            spare[i] = point[i] / length
        _forward(factor, dim, spare)
        # A rise that was lost in the rounding of the diagonal is tried again, larger.
        rise = max((length / radius - 1) / dot(spare, spare), 4 * rise if length >= before else 0.0)
        shift += rise
    if length > radius:
        for i in range(dim):
            point[i] *= radius / length


@kernel
def _on_faces(
    kind: int, limits: Floats, hessian: Floats, ridge: float, tilt: Floats, size: float, factor: Floats,
    gradient: Floats, point: Floats,
) -> None:  # fmt: skip
    """The active-set method: take Newton steps on a face, pinning what blocks them and freeing what pulls inward."""
    dim = len(point)
    free, order, step = np.empty(dim, np.bool_), np.empty(dim, np.int64), np.empty(dim)
    for i in range(dim):
        free[i] = point[i] > limits[0, i] and (kind == SIMPLEX or point[i] < limits[1, i])
    _gradient(hessian, ridge, tilt, point, gradient)
    for _ in range(50 + 20 * dim):
        count = 0
        for i in range(dim):
            order[count] = i
            count += free[i]
        # On the simplex the last free coordinate takes up the others' steps.
        moving = count - 1 if kind == SIMPLEX else count
        last = order[max(count - 1, 0)]
        for a in range(moving):
            i = order[a]
            step[a] = gradient[last] - gradient[i] if kind == SIMPLEX else -gradient[i]
            for b in range(a + 1):
                factor[a, b] = hessian[i, order[b]]
                if kind == SIMPLEX:
                    factor[a, b] += hessian[last, last] + ridge - hessian[i, last] - hessian[last, order[b]]
            diagonal = hessian[i, i] + (hessian[last, last] if kind == SIMPLEX else 0.0)
            factor[a, a] += ridge + _damping(diagonal, size, step[a] / (limits[1, i] - limits[0, i]))
        _solve(factor, moving, step)
        if kind == SIMPLEX:
            step[moving] = 0.0
            for a in range(moving):
                step[moving] -= step[a]
        fraction, blocking = 1.0, -1
        for a in range(count):
            room = limits[int(step[a] > 0), order[a]] - point[order[a]]
            if step[a] != 0 and room / step[a] < fraction and not (kind == SIMPLEX and step[a] > 0):
                fraction, blocking = room / step[a], a
        for a in range(count):
            i = order[a]
            point[i] = min(max(point[i] + fraction * step[a], limits[0, i]), limits[1, i])
            if a == blocking:
                point[i], free[i] = limits[int(step[a] > 0), i], False
        _gradient(hessian, ridge, tilt, point, gradient)
        level = gradient[last] if kind == SIMPLEX else 0.0
        if blocking < 0 and not _release(limits, hessian, tilt, point, gradient, level, free):
            return


@inline
def _release(
    limits: Floats, hessian: Floats, tilt: Floats, point: Floats, gradient: Floats, level: float, free: Flags
) -> bool:
    """Free the pinned coordinate that pulls inward hardest, if any does by more than its rounding error."""
    chosen, hardest = -1, 0.0
    for i in range(len(point)):
        pull = level - gradient[i] if point[i] == limits[0, i] else gradient[i] - level
        if not free[i] and limits[0, i] < limits[1, i] and pull > hardest:
            terms = abs(tilt[i]) + abs(level)
            for j in range(len(point)):
                terms += abs(hessian[i, j] * point[j])
            if pull > 1e-13 * terms:
                chosen, hardest = i, pull
    if chosen >= 0:
        free[chosen] = True
    return chosen >= 0
