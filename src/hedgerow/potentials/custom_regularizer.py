"""The regularized leader for a user's Σ f(pᵢ). It solves f′(pᵢ) = level − lagᵢ with Σ pᵢ = 1.

A table of f′ gives its inverse roughly, and calls of f′ itself then correct the table's error.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats

_ROUNDING = 1e-14
_MOST_CORRECTIONS = 30


def _grid() -> Floats:
    logits = np.concatenate([np.arange(-690, -30, 0.05), np.arange(-30, 8, 0.002), np.arange(8, 30, 0.05)])
    return np.append(np.unique(special.expit(logits)), 1.0)


def _apply(function: Callable[[Floats], ArrayLike], points: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.asarray(function(points.copy()), dtype=np.float64)


class Curve(Storable):
    """A user's f, tabulated and found to be convex."""

    _saved: ClassVar[Fields] = {
        "function": "function",
        "derivative": "derivative",
        "unit": "unit",
        "bounded": "bounded",
        "points": "points",
        "slopes": "slopes",
    }

    def __init__(self, function: Callable[[Floats], ArrayLike], derivative: Callable[[Floats], ArrayLike]) -> None:
        self.function, self.derivative, points = function, derivative, _grid()
        try:
            values, slopes = self.value(points), self.slope(points)
            if not values.shape == slopes.shape == points.shape:
                raise TypeError("the result has another shape")
        except TypeError as error:
            raise ValueError(
                f"function and derivative must map an array to an array, as np.log does: {error}"
            ) from error
        finite = (np.abs(values) < 1e290) & (np.abs(slopes) < 1e290)
        if len(faults := points[~finite & (points > 1e-30) & (points < 1)]):
            raise ValueError(f"the regularizer or its derivative is not finite at p = {faults[-1]:.6g}")
        points, values, slopes = points[finite], values[finite], slopes[finite]
        self.unit = abs(float(np.diff(np.interp([0.25, 0.75], points, slopes))[0]))
        self._require_convex(points, values, slopes)
        self.bounded = bool(abs(values[0] - np.interp(math.sqrt(points[0]), points, values)) < 1e-12 * self.unit)
        # Where f′ levels off, its steps are rounding error, and one cell does better than many.
        clear = np.diff(slopes) > 100 * _ROUNDING * (np.abs(slopes[1:]) + self.unit)
        kept = np.concatenate([[True], clear[1:], [True]])
        self.points, self.slopes = points[kept], slopes[kept]
        bends = np.log(np.diff(self.slopes)[1:-1]) - np.log(np.diff(self.points)[1:-1])
        if len(faults := self.points[2:-2][np.abs(np.diff(bends)) > 0.5]):
            raise ValueError(
                f"the regularizer must be twice differentiable, but its curvature jumps at p = {faults[-1]:.4g}"
            )

    def value(self, points: Floats) -> Floats:
        return _apply(self.function, points)

    def slope(self, points: Floats) -> Floats:
        return _apply(self.derivative, points)

    def _require_convex(self, points: Floats, values: Floats, slopes: Floats) -> None:
        rises, steps = np.diff(slopes), np.diff(points)
        central = (points[1:] > 0.01) & (points[1:] < 0.99)
        if len(faults := points[1:][rises <= np.where(central, 0, -_ROUNDING * (np.abs(slopes[1:]) + self.unit))]):
            raise ValueError(
                f"the regularizer must be strictly convex, but its derivative does not rise at p = {faults[-1]:.6g}"
            )
        excess = np.diff(values) - steps * slopes[:-1]
        slack = _ROUNDING * (np.abs(values[1:]) + self.unit + np.abs(steps * slopes[:-1]))
        wrong = points[1:][(excess < -slack) | (excess > steps * rises + slack)]
        if len(wrong):
            raise ValueError(
                f"derivative is not the derivative of function near p = {wrong[np.abs(wrong - 0.5).argmin()]:.4g}"
            )

    def require_hazard(self, stated: float, gamma: float) -> float:
        """Check that f′ rises over every cell by at least the rise in log_γ p divided by h. Return the h to use."""
        lower, upper, rises = self.points[:-1], self.points[1:], np.diff(self.slopes)
        needed = lower ** (1 - gamma) * special.boxcox1p((upper - lower) / lower, 1 - gamma)
        hazards = needed / (rises + _ROUNDING * (np.abs(self.slopes[1:]) + self.unit))
        peak = int(hazards.argmax())
        if hazards[peak] > stated * (1 + 1e-6):
            raise ValueError(
                f"1 / f''(p) is {hazards[peak]:.7g} p^{gamma:g} near p = {upper[peak]:.4g}, above hazard={stated:g}"
            )
        return max(stated, float(hazards[peak]))

    def _inside(self, points: Floats) -> Floats:
        """f, at the table's end in place of 0 or 1, where a formula such as p ln p has no value."""
        return self.value(np.clip(points, self.points[0], self.points[-1]))

    def least(self, experts: int) -> float:
        """min F, which the uniform distribution attains."""
        return experts * float(self._inside(np.array([1 / experts]))[0])

    def heights(self, experts: int, shares: Floats) -> Floats:
        """F − min F at a vertex mixed with each of these shares of the uniform distribution."""
        rest = shares / experts
        total = self._inside(1 - shares + rest) + (experts - 1) * self._inside(rest)
        heights = np.maximum(total - self.least(experts), 0.0)
        return heights if self.bounded else np.where(rest < self.points[0], math.inf, heights)

    def _normalised(self, lags: Floats) -> float:
        """The level at which the table's probabilities sum to 1."""

        def excess(level: float) -> float:
            return float(np.interp(level - lags, self.slopes, self.points).sum()) - 1

        low = np.interp(0.9 / len(lags), self.points, self.slopes) + lags.min()
        high = self.slopes[-1] + lags.min()
        return high if excess(high) <= 0 else optimize.brentq(excess, low, high, xtol=1e-15 * self.unit, maxiter=2000)

    def solve(self, lags: Floats, least: float, reach: float) -> tuple[Floats, float]:
        errors = np.zeros(len(lags))
        for _ in range(_MOST_CORRECTIONS):
            slopes = np.clip(self._normalised(lags + errors) - (lags + errors), self.slopes[0], self.slopes[-1])
            weights = np.interp(slopes, self.slopes, self.points)
            before, errors = errors, self.slope(weights) - slopes
            change = float((np.abs(errors - before) / (np.abs(slopes) + self.unit)).max())
            if not change > 1e-10:
                break
        if not change < 1e-5:
            raise ValueError("the regularizer's leader could not be found; is its derivative smooth and finite?")
        weights /= weights.sum()
        heights = self._inside(weights)
        weights[slopes == self.slopes[0]] = 0.0
        value = float(weights @ lags + heights.sum() - least)
        return weights, min(max(value, 0.0), reach)
