"""What the perturbed leaders share: drawing the noise, and laying out the nodes that integrate it."""

from __future__ import annotations

import abc
import math
from typing import Any, ClassVar

import numpy as np
import scipy  # its submodules load on first use

from hedgerow.compiled.pointers import python_address_of, raise_failure
from hedgerow.potentials import quadrature
from hedgerow.potentials.base import Constants, Potential, Solver, solver_for
from hedgerow.potentials.contract import SOLVER
from hedgerow.potentials.quadrature import BLOCK, DENSITY, LAW
from hedgerow.support.checks import Floats, Integers, Seed, own_generator

LOG_2 = math.log(2)


class Perturbation(Potential):
    """A noise, given by its quantiles."""

    @abc.abstractmethod
    def _from_exponential(self, variable: Floats, experts: int) -> Floats:
        """The z at which −ln(1 − F) equals `variable`. It turns exponential draws into this noise."""

    def noise(self, experts: int, draws: int = 1, seed: Seed = None) -> Floats:
        """Draws × experts of the noise at scale 1."""
        return self._from_exponential(own_generator(seed).standard_exponential((draws, experts)), experts)

    def _sample(self, losses: Floats, scale: float, draws: int, generator: np.random.Generator) -> Integers:
        chosen, batch = np.empty(draws, dtype=np.int64), max(1, 2**20 // len(losses))
        for start in range(0, draws, batch):
            noise = self.noise(len(losses), min(batch, draws - start), generator)
            chosen[start : start + batch] = (losses - losses.min() - scale * noise).argmin(axis=1)
        return chosen


class IntegratedNoise(Perturbation):
    """A noise whose probabilities come from quadrature over its law."""

    effort = 1000
    _kinked: ClassVar[bool] = False

    @abc.abstractmethod
    def _law(self, experts: int) -> tuple[Any, Any]:
        """A `LAW` routine, and its parameters: a tuple of floats, or a record array."""

    @abc.abstractmethod
    def _hazard(self, experts: int) -> float:
        """The supremum of the hazard rate f / (1 − F)."""

    def _fineness(self, experts: int) -> float:
        """How many times denser than usual the nodes must be."""
        return 1.0

    def constants(self, experts: int) -> Constants:
        hazard, reach = self._hazard(experts), float(solver_for(self, experts).parameters[0].reach)
        return Constants(gamma=1.0, hazard=hazard, reach=reach, curvature=hazard)

    def _reach(self, experts: int) -> float:
        """M = E max Z − E Z = ∫ (F − F^N)."""
        _, sizes, log_cdf = self._nodes(np.arange(-40, 600, 0.1), experts)
        return 0.1 * float(sizes @ (-np.exp(log_cdf) * np.expm1((experts - 1) * log_cdf)))

    def _nodes(self, logits: Floats, experts: int) -> tuple[Floats, Floats, Floats]:
        """The z at which logit F takes these values, dz / d logit there, and ln F.

        In that variable every noise has exponential tails and no singular edge, so the trapezoid rule converges
        geometrically. For a kinked noise the logits are those of its upper half.
        """
        variable = np.logaddexp(0, logits) + (LOG_2 if self._kinked else 0.0)
        points = np.ascontiguousarray(self._from_exponential(variable, experts), dtype=np.float64)
        routine, parameters = self._law(experts)
        shape, law = np.array(parameters), np.empty((3, len(points)))
        arguments = (python_address_of(shape), python_address_of(points), len(points), python_address_of(law))
        if math.isnan(LAW.call_from_python(routine.address, arguments)):
            raise_failure(f"{self!r} has no finite law")
        density = law[DENSITY]
        usable = np.isfinite(points) & (density > 1e-300)
        sizes = np.divide(
            scipy.special.expit(logits) * np.exp(-variable), density, where=usable, out=np.zeros(len(points))
        )
        return np.where(usable, points, np.median(points[usable])), sizes, log_cdf_of(variable)

    def _solver(self, experts: int) -> Solver:
        # Nodes are densest where the largest of the draws lies, and thin out into both tails.
        fineness, centre = self._fineness(experts), math.log(experts) / 2
        width, step = 7 + centre, 0.33 / (fineness * (0.9 + centre / 12))
        right, left = math.asinh(48 * fineness**0.5 / width), math.asinh((-min(42 * fineness, 55) - centre) / width)
        count = BLOCK * math.ceil((right - left) * width / (step * BLOCK))
        stretch = np.linspace(right, left, count)
        points, sizes, log_cdf = self._nodes(centre + width * np.sinh(stretch), experts)
        sizes *= width * np.cosh(stretch) * (right - left) / (count - 1)

        routine, law_parameters = self._law(experts)
        shape, parameters = np.array(law_parameters), np.zeros(1, quadrature.PARAMETERS)
        noise = parameters[0]
        noise.law, noise.law_parameters = routine.address, python_address_of(shape)
        noise.nodes, noise.sizes, noise.count = python_address_of(points), python_address_of(sizes), count
        noise.baseline = sizes @ -np.expm1(experts * log_cdf)
        noise.reach, noise.kinked = self._reach(experts), self._kinked
        return Solver(SOLVER.compiled(quadrature.solve_noise), parameters, (routine, shape, points, sizes))


def log_cdf_of(variable: Floats) -> Floats:
    """ln(1 − exp(−variable)), accurate at both ends."""
    near_one = np.log1p(-np.exp(-np.maximum(variable, LOG_2)))
    return np.where(variable < LOG_2, np.log(-np.expm1(-np.maximum(variable, 1e-300))), near_one)
