"""Strongly convex regularizers on a convex set."""

from __future__ import annotations

import abc
import math
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.domains.convex import Region
from hedgerow.domains.solver import minimise
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats


class Regularizer(abc.ABC):
    """A function ψ that is 1-strongly convex in some norm, and differentiable wherever it leads.

    To supply your own, set `spread` and write three methods. Write `leader` too if you know it in closed form.

    >>> class Weighted(Regularizer):  # for Ball(2)
    ...     weights, spread = np.array([1.0, 9.0]), 4.5
    ...     def value(self, point):
    ...         return self.weights @ point**2 / 2
    ...     def gradient(self, point):
    ...         return self.weights * point
    ...     def dual_norm(self, gradient):
    ...         return np.sqrt(gradient**2 @ (1 / self.weights))
    """

    spread: float
    """At least max ψ − min ψ over the domain."""

    @abc.abstractmethod
    def value(self, point: Floats) -> float:
        """ψ."""

    @abc.abstractmethod
    def gradient(self, point: Floats) -> ArrayLike:
        """∇ψ."""

    @abc.abstractmethod
    def dual_norm(self, gradient: Floats) -> float:
        """The dual of the norm in which ψ is 1-strongly convex."""

    def bregman(self, point: Floats, reference: Floats) -> float:
        """ψ(point) − ψ(reference) − ⟨∇ψ(reference), point − reference⟩."""
        return float(self.value(point) - self.value(reference) - np.dot(self.gradient(reference), point - reference))

    def leader(self, cumulative: Floats, scale: float, domain: Region, start: Floats) -> ArrayLike:
        """The minimiser of ⟨cumulative, w⟩ + scale ψ(w) over the domain. `start` is a point near it."""

        def objective(point: Floats) -> tuple[float, Floats]:
            with np.errstate(all="ignore"):  # ψ may have no gradient on the boundary
                gradient = cumulative + scale * np.asarray(self.gradient(point))
                return float(cumulative @ point) + scale * self.value(point), gradient

        return minimise(
            objective, domain, start, math.hypot(*cumulative) + scale * self.spread / (domain.diameter or 1)
        )


class Euclidean(Regularizer, Storable):
    """ψ(w) = |w − anchor|²/2, where the anchor is the origin or the domain's point nearest to it."""

    _saved: ClassVar[Fields] = {"anchor": "anchor", "spread": "spread"}

    def __init__(self, region: Region, *, anchored: bool) -> None:
        centre = region.centre()
        self.anchor = centre if anchored else np.zeros(region.dim)
        # |w − centre|² ≤ |w|² − |centre|² on the domain, since the centre is the origin's projection.
        self.spread = max(0.0, region.radius**2 - float(centre @ centre)) / 2
        if anchored:
            self.spread = min(self.spread + 1e-15 * region.radius**2, region.diameter**2 / 2)

    def value(self, point: Floats) -> float:
        return self.bregman(point, self.anchor)

    def gradient(self, point: Floats) -> Floats:
        return point - self.anchor

    def dual_norm(self, gradient: Floats) -> float:
        return math.hypot(*gradient)

    def bregman(self, point: Floats, reference: Floats) -> float:
        return math.dist(point, reference) ** 2 / 2

    def leader(self, cumulative: Floats, scale: float, domain: Region, start: Floats) -> Floats:
        return domain.lead(cumulative - scale * self.anchor, scale)
