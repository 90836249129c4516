"""Minimising a convex function over a domain, to a tolerance that is checked and not assumed."""

from __future__ import annotations

import collections
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from hedgerow.compiled.direct import Direct
from hedgerow.domains.convex import CompiledRegion, Region
from hedgerow.domains.quadratic import TOLERANCE, minimise_quadratic
from hedgerow.support.checks import Floats

MOST_CUTS = 100_000
_LEAST_GAIN = 1e-12

Objective: TypeAlias = Callable[[Floats], tuple[float, Floats]]
"""A point's value and gradient."""

quadratic = Direct(minimise_quadratic)


class ConvergenceError(ValueError):
    """A solver did not reach its tolerance. The learner is as it was before the call."""

    def __init__(self, message: str = "the solver did not converge on a quadratic; rescale the features") -> None:
        super().__init__(message)


def minimise(
    objective: Objective, region: Region, start: Floats, steepness: float,
    hessian: Callable[[Floats], Floats] | None = None,
) -> Floats:  # fmt: skip
    """The minimiser, from a `start` in the region. `steepness` is the size that the gradient's terms can have."""
    tolerance = TOLERANCE * steepness * region.diameter
    point, gap = _descend(objective, region, start, tolerance, hessian)
    if not gap <= tolerance:
        point, gap = _cut(objective, region, point, tolerance)
    if not gap <= tolerance:
        raise ConvergenceError(
            f"the solver did not converge: the objective may be {gap:.3g} above its minimum, and the tolerance is "
            f"{tolerance:.3g}. Check that the function is convex and that its gradient is right"
        )
    return point


def _descend(
    objective: Objective, region: Region, point: Floats, tolerance: float, hessian: Callable[[Floats], Floats] | None
) -> tuple[Floats, float]:
    """Projected Newton steps where they can be taken, and otherwise spectral projected gradient steps."""
    value, gradient = objective(point)
    recent = collections.deque([value], maxlen=10)
    curvature, budget = 0.0, 300 + 30 * region.dim
    # Where features differ in units the tolerance is loose, so Newton's steps go on for as long as they gain.
    gaining = hessian is not None and isinstance(region, CompiledRegion)
    while ((gap := region.gap(point, gradient)) > tolerance or gaining) and budget > 0:
        if hessian and isinstance(region, CompiledRegion):
            matrix, target, reference = hessian(point), point.copy(), value
            quadratic.call(region.kind, region.limits, matrix, 0.0, gradient - matrix @ point, target)
            gaining = float(gradient @ (point - target)) > _LEAST_GAIN * (1 + abs(value))
            if gap <= tolerance and not gaining:
                break
        else:
            curvature = max(curvature, 1e-3 * math.hypot(*gradient) / region.diameter)
            target, reference = region.lead(gradient - curvature * point, curvature), max(recent)
        while True:
            step = target - point
            new_value, new_gradient = objective(target)
            budget -= 1
            # Near the minimum the values agree to rounding, and only the gradients can tell points apart.
            fell = new_value <= reference + 1e-4 * (gradient @ step) + 1e-5 * tolerance + 1e-15 * abs(reference)
            if fell and np.isfinite(new_gradient).all():
                break
            if budget <= 0:
                return point, gap
            target = point + 0.25 * step
        if not step @ step > 0:
            break
        curvature = float((new_gradient - gradient) @ step / (step @ step))
        point, value, gradient = target, new_value, new_gradient
        recent.append(value)
    return point, gap


def _cut(objective: Objective, region: Region, best: Floats, tolerance: float) -> tuple[Floats, float]:
    """The ellipsoid method. It is slow, but kinks do not stop it, and it proves a lower bound as it goes."""
    dim = region.dim
    centre, axes = best.copy(), region.diameter * np.eye(dim)
    upper, lower = objective(best)[0], -math.inf
    stretch = dim / math.sqrt(dim * dim - 1) if dim > 1 else 1.0
    for _ in range(min(MOST_CUTS, 60 * dim * (dim + 1))):
        point = region.lead(-centre, 1.0)
        value, slope = objective(point)
        if not (math.isfinite(value) and np.isfinite(slope).all()):
            break
        outward = centre - point
        if slope @ outward < 0 and math.hypot(*outward) > 1e-12 * region.radius:
            # Tilting along the outward normal keeps the plane under the function, and takes it through the centre.
            slope = slope - (slope @ outward) / (outward @ outward) * outward
        turned = axes.T @ slope
        width = math.hypot(*turned)
        if value < upper:
            best, upper = point, value
        lower = max(lower, value + float(slope @ outward) - width)
        if upper - lower <= tolerance or width == 0:
            break
        shift = axes @ (turned / width)
        centre = centre - shift / (dim + 1)
        axes = stretch * axes + (dim / (dim + 1) - stretch) * np.outer(shift, turned / width)
    return best, abs(upper - lower)  # a lower bound above a value seen means that the function is not convex
