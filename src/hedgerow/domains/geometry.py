"""Kernels for the built-in convex sets.

A set is a `kind` and its `limits`, whose two rows are the least and the largest value of each coordinate.
"""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import greater, least_of, lesser
from hedgerow.support.checks import Floats

BALL, BOX, SIMPLEX = range(3)


@inline
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@inline
def square_up(size: float) -> float:
    """At least size², for a guarantee that must not vanish when the square underflows."""
    return max(size * size, 1e-300) if size else 0.0


@lean_kernel
def norm(vector: Floats) -> float:
    """The Euclidean norm, even where the squares would underflow or overflow. NaN if any entry is."""
    squares = dot(vector, vector)
    if 1e-280 < squares < 1e280 or math.isnan(squares):
        return math.sqrt(squares)
    largest, squares = 1e-300, 0.0
    for value in vector:
        largest = greater(largest, abs(value))
    for value in vector:
        squares += (value / largest) ** 2
    return largest * math.sqrt(squares)


@lean_kernel
def lead(kind: int, limits: Floats, tilt: Floats, ridge: float, out: Floats) -> None:
    """Minimise ⟨tilt, w⟩ + ridge |w|²/2 over the set. With no ridge, ties go to the point nearest the origin."""
    if kind == BALL:
        divisor = max(ridge, norm(tilt) / limits[1, 0])
        for i in range(len(out)):
            out[i] = 0.0 - tilt[i] / divisor if divisor > 0 else 0.0
    elif kind == BOX:
        for i in range(len(out)):
            free = -tilt[i] / ridge if tilt[i] != 0 else 0.0
            out[i] = lesser(greater(free, limits[0, i]), limits[1, i])
    else:
        _lead_simplex(tilt, ridge, out)


@inline
def _lead_simplex(tilt: Floats, ridge: float, out: Floats) -> None:
    least = least_of(tilt)
    for i in range(len(out)):
        out[i] = (tilt[i] - least) / ridge if tilt[i] > least else 0.0
    # Michelot's iteration: the water level falls until the coordinates under it stop changing.
    level, wet = 1.0, len(out) + 1
    while True:
        total, count = 1.0, 0
        for depth in out:
            total += depth if depth < level else 0.0
            count += depth < level
        if count >= wet:
            break
        level, wet = total / count, count
    for i in range(len(out)):
        out[i] = greater(level - out[i], 0.0)


@lean_kernel
def extremes(kind: int, limits: Floats, direction: Floats) -> tuple[float, float]:
    """The least and the largest ⟨direction, w⟩ over the set."""
    if kind == BALL:
        reach = limits[1, 0] * norm(direction)
        return -reach, reach
    if kind == BOX:
        low, high = 0.0, 0.0
        for i in range(len(direction)):
            ends = direction[i] * limits[0, i], direction[i] * limits[1, i]
            low += lesser(ends[0], ends[1])
            high += greater(ends[0], ends[1])
        return low, high
    high = direction[0]
    for value in direction:
        high = greater(high, value)
    return least_of(direction), high


@lean_kernel
def all_extremes(kind: int, limits: Floats, directions: Floats, out: Floats) -> None:
    for row in range(len(directions)):
        out[row, 0], out[row, 1] = extremes(kind, limits, directions[row])
