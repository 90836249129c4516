"""Kernels that minimise a convex quadratic over a built-in set."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.domains.geometry import BALL, SIMPLEX, dot, extremes, norm
from hedgerow.support.checks import Flags, Floats
from hedgerow.support.jit import inline, kernel, lean_kernel

TOLERANCE = 1e-9
"""A solution's objective is above the minimum by at most this share of the objective's variation over the domain."""
_DAMPING = 1e-11
"""Added to the diagonal, relative to the problem's size, so that a singular Hessian can be factored."""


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
        _on_faces(kind, limits, hessian, ridge, tilt, size, radius, factor, gradient, point)
    _gradient(hessian, ridge, tilt, point, gradient)
    return (dot(gradient, point) - extremes(kind, limits, gradient)[0]) / (size * radius * diameter)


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
    least = max(ridge, _DAMPING * size)
    shift, length = least, 0.0
    for _ in range(50):
        for i in range(dim):
            point[i] = -tilt[i]
            for j in range(i + 1):
                factor[i, j] = hessian[i, j]
            factor[i, i] += shift
        _solve(factor, dim, point)
        length = norm(point)
        if abs(length - radius) <= 1e-12 * radius or (length < radius and shift == least):
            break
        for i in range(dim):
            spare[i] = point[i] / length
        _forward(factor, dim, spare)
        shift = max(least, shift + (length / radius - 1) / dot(spare, spare))
    if length > radius:
        for i in range(dim):
            point[i] *= radius / length


@kernel
def _on_faces(
    kind: int, limits: Floats, hessian: Floats, ridge: float, tilt: Floats, size: float, radius: float,
    factor: Floats, gradient: Floats, point: Floats,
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
            factor[a, a] += ridge + _DAMPING * size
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
        if blocking < 0 and not _release(limits, point, gradient, level, 1e-13 * size * radius, free):
            return


@inline
def _release(limits: Floats, point: Floats, gradient: Floats, level: float, threshold: float, free: Flags) -> bool:
    """Free the pinned coordinate that pulls inward hardest, if any does."""
    chosen = -1
    for i in range(len(point)):
        pull = level - gradient[i] if point[i] == limits[0, i] else gradient[i] - level
        if not free[i] and limits[0, i] < limits[1, i] and pull > threshold:
            chosen, threshold = i, pull
    if chosen >= 0:
        free[chosen] = True
    return chosen >= 0
