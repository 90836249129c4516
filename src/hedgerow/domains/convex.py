"""Closed, bounded convex sets."""

from __future__ import annotations

import abc
import math
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.direct import Direct
from hedgerow.domains import geometry
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, as_count, as_floats, as_number, require_finite

MOST_DIMENSIONS = 10_000_000
LARGEST_COORDINATE = 1e50
"""Keeps a squared loss of a point finite."""

_lead, _extremes, _all_extremes = Direct(geometry.lead), Direct(geometry.extremes), Direct(geometry.all_extremes)


class Domain(abc.ABC):
    """A closed, bounded convex set. To supply your own, set `dim` and `diameter` and write two methods.

    >>> class Segment(Domain):
    ...     dim, diameter = 2, 2**0.5
    ...     def project(self, point):
    ...         return np.full(2, np.clip(np.mean(point), 0, 1))
    ...     def minimise(self, direction):
    ...         return np.full(2, float(np.sum(direction) < 0))
    """

    dim: int
    diameter: float
    """At least the largest distance between two points of the set."""

    @abc.abstractmethod
    def project(self, point: Floats) -> ArrayLike:
        """The point of the set nearest to `point`."""

    @abc.abstractmethod
    def minimise(self, direction: Floats) -> ArrayLike:
        """A point w of the set with the least ⟨direction, w⟩."""


class Region(Domain):
    """A domain as the learners use it."""

    radius: float
    """At least the largest norm of a point of the set."""

    @abc.abstractmethod
    def lead(self, tilt: Floats, ridge: float) -> Floats:
        """The minimiser of ⟨tilt, w⟩ + ridge |w|²/2."""

    def span(self, direction: Floats) -> tuple[float, float]:
        """The least and the largest ⟨direction, w⟩ over the set."""
        return float(direction @ self.lead(direction, 0.0)), float(direction @ self.lead(-direction, 0.0))

    def extremes(self, directions: Floats) -> Floats:
        """The `span` of each row."""
        return np.reshape([self.span(row) for row in directions], (-1, 2))

    def project(self, point: ArrayLike) -> Floats:
        """The point of the set nearest to `point`."""
        return self.lead(-self.as_vector(point, "point"), 1.0)

    def minimise(self, direction: ArrayLike) -> Floats:
        """A point w of the set with the least ⟨direction, w⟩."""
        return self.lead(self.as_vector(direction, "direction"), 0.0)

    def as_vector(self, values: ArrayLike, name: str) -> Floats:
        """A finite vector of the set's dimension."""
        return require_finite(as_floats(values, name, (self.dim,)), name)

    def centre(self) -> Floats:
        """The point of the set nearest the origin."""
        return self.lead(np.zeros(self.dim), 1.0)

    def gap(self, point: Floats, gradient: Floats) -> float:
        """max ⟨gradient, point − w⟩: the most by which a convex function with this gradient exceeds its minimum."""
        return max(0.0, float(gradient @ (point - self.lead(gradient, 0.0))))


class CompiledRegion(Region, Storable):
    """A built-in domain, which kernels know by its `kind` and `limits`."""

    kind: ClassVar[int]

    _saved: ClassVar[Fields] = {"dim": "dim", "limits": "limits", "radius": "radius", "diameter": "diameter"}

    def __init__(self, limits: Floats, radius: float, diameter: float) -> None:
        self.dim, self.limits, self.radius, self.diameter = limits.shape[1], limits, radius, diameter

    def _restore(self) -> None:
        self.limits = as_floats(self.limits, "limits", (2, self.dim))

    def lead(self, tilt: Floats, ridge: float) -> Floats:
        point = np.empty(self.dim)
        _lead.call(self.kind, self.limits, as_floats(tilt, "tilt", (self.dim,)), float(ridge), point)
        return point

    def span(self, direction: Floats) -> tuple[float, float]:
        low, high = _extremes.call(self.kind, self.limits, as_floats(direction, "direction", (self.dim,)))
        return low, high

    def extremes(self, directions: Floats) -> Floats:
        found = np.empty((len(directions), 2))
        _all_extremes.call(self.kind, self.limits, as_floats(directions, "directions", (len(found), self.dim)), found)
        return found


def _cube(dim: int, low: float, high: float) -> Floats:
    return np.repeat([[low], [high]], as_count(dim, "dim", most=MOST_DIMENSIONS), axis=1)


class Ball(CompiledRegion):
    """The points with |w| ≤ radius.

    >>> Ball(2).project([3, 4])
    array([0.6, 0.8])
    """

    kind = geometry.BALL

    def __init__(self, dim: int, radius: float = 1.0) -> None:
        radius = as_number(radius, "radius", least=1 / LARGEST_COORDINATE, most=LARGEST_COORDINATE)
        super().__init__(_cube(dim, -radius, radius), radius, 2 * radius)

    def __repr__(self) -> str:
        return f"Ball({self.dim}, radius={self.radius:g})"


class Box(CompiledRegion):
    """The points with low ≤ w ≤ high in each coordinate. One of the two may be a single number.

    >>> Box([0, 0], 2).minimise([1, -1])
    array([0., 2.])
    """

    kind = geometry.BOX

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        dim = as_count(np.size(low if np.ndim(low) else high), "the box's dimension", most=MOST_DIMENSIONS)
        limits = np.empty((2, dim))
        for row, (name, values) in enumerate((("low", low), ("high", high))):
            limits[row] = require_finite(as_floats(values, name, (dim,) if np.ndim(values) else ()), name)
        as_number(np.abs(limits).max(), "the box's largest coordinate", most=LARGEST_COORDINATE)
        if (crossed := limits[0] > limits[1]).any():
            i = crossed.argmax()
            raise ValueError(f"the box is empty: low[{i}] = {limits[0, i]:g} is above high[{i}] = {limits[1, i]:g}")
        super().__init__(limits, math.hypot(*np.abs(limits).max(axis=0)), math.dist(*limits))

    def __repr__(self) -> str:
        low, high = (np.array2string(side, separator=", ", threshold=8) for side in self.limits)
        return f"Box({low}, {high})"


class Simplex(CompiledRegion):
    """The points with w ≥ 0 whose coordinates sum to 1.

    >>> Simplex(3).project([1, 0.5, -1])
    array([0.75, 0.25, 0.  ])
    """

    kind = geometry.SIMPLEX

    def __init__(self, dim: int) -> None:
        super().__init__(_cube(dim, 0.0, 1.0), 1.0, math.sqrt(2) if dim > 1 else 0.0)

    def __repr__(self) -> str:
        return f"Simplex({self.dim})"


class OwnRegion(Region, Storable):
    """A user's domain, with every answer checked."""

    _saved: ClassVar[Fields] = {"domain": "domain", "dim": "dim", "diameter": "diameter", "radius": "radius"}

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.dim = as_count(getattr(domain, "dim", None), "the domain's dim", most=MOST_DIMENSIONS)
        stated = getattr(domain, "diameter", None)
        self.diameter = as_number(stated, "the domain's diameter", least=0, most=LARGEST_COORDINATE)
        self.radius = float(np.linalg.norm(self.centre())) + self.diameter

    def _nearest(self, point: Floats) -> Floats:
        return self.as_vector(self.domain.project(point), "the domain's projection").copy()

    def lead(self, tilt: Floats, ridge: float) -> Floats:
        if not tilt.any():
            return self._nearest(np.zeros(self.dim))
        if ridge > 0:
            return self._nearest(-tilt / ridge)
        point = self.as_vector(self.domain.minimise(tilt.copy()), "the domain's minimiser").copy()
        if math.dist(point, self._nearest(point.copy())) > 1e-6 * self.radius:
            raise ValueError(f"the domain's minimiser returned {point}, which its own projection puts outside it")
        return point

    def __repr__(self) -> str:
        return repr(self.domain)


def as_region(domain: Domain) -> Region:
    """Check a learner's `domain` argument. A subclass of a built-in counts as the user's own."""
    if type(domain) in (Ball, Box, Simplex, OwnRegion):
        return domain  # type: ignore[return-value]
    if not isinstance(domain, Domain):
        raise ValueError(f"domain must be a Ball, a Box, a Simplex or your own subclass of Domain, not {domain!r}")
    return OwnRegion(domain)
