"""Follow-the-perturbed-leader: play the i that minimises Lᵢ − scale · Zᵢ, for independent noise Z."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy  # its submodules load on first use
from numba.extending import get_cython_function_address

from hedgerow.potentials import laws
from hedgerow.potentials.base import Constants
from hedgerow.potentials.noise import LOG_2, IntegratedNoise, Perturbation, log_cdf_of
from hedgerow.potentials.quadrature import LAW
from hedgerow.potentials.regularizers import Softmax
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, as_number

LARGEST_SHAPE = 1e5
"""Beyond it, rounding in the density exceeds the promised accuracy."""


def _check_shape(potential: Any, why: str, **limits: float) -> None:
    try:
        object.__setattr__(potential, "shape", as_number(potential.shape, "shape", **limits))
    except ValueError as error:
        raise ValueError(f"{type(potential).__name__}: {error} ({why})") from None


@dataclass(frozen=True)
class Gumbel(Softmax, Perturbation):
    """F = exp(−e^−z). Its leader is distributed exactly as `Shannon`'s exponential weights."""

    def _from_exponential(self, variable: Floats, experts: int) -> Floats:
        return -np.log(-log_cdf_of(variable))


@dataclass(frozen=True)
class Gamma(IntegratedNoise):
    """f ∝ z^(shape − 1) e^−z, for shape ≥ 1. Shape 1 is exponential noise, which has the least C of any noise."""

    shape: float = 1

    _saved: ClassVar[Fields] = {"shape": "shape"}

    def __post_init__(self) -> None:
        _check_shape(self, "below 1 the hazard rate is unbounded", least=1, most=LARGEST_SHAPE)

    def _law(self, experts: int) -> tuple[Any, Any]:
        if self.shape == 1:
            return LAW.compiled(laws.exponential), ()
        tails = (get_cython_function_address("scipy.special.cython_special", f) for f in ("gammainc", "gammaincc"))
        return LAW.compiled(laws.gamma), np.array([(self.shape, *tails)], laws.GAMMA)

    def _from_exponential(self, variable: Floats, experts: int) -> Floats:
        if self.shape == 1:
            return variable
        lower = scipy.special.gammaincinv(self.shape, -np.expm1(-variable))
        return np.where(variable < LOG_2, lower, scipy.special.gammainccinv(self.shape, np.exp(-variable)))

    def _hazard(self, experts: int) -> float:
        return 1.0

    def _fineness(self, experts: int) -> float:
        return 0.7 if self.shape <= 3 else 1.25  # a large shape is nearly Gaussian


@dataclass(frozen=True)
class Weibull(IntegratedNoise):
    """1 − F = exp(1 − (1 + z)^shape), for shape ≤ 1: a Weibull variable's excess over 1, whose hazard is bounded."""

    shape: float = 1

    _saved: ClassVar[Fields] = {"shape": "shape"}

    def __post_init__(self) -> None:
        _check_shape(self, "above 1 the hazard rate is unbounded; tiny shapes overflow", least=0.02, most=1)

    def _law(self, experts: int) -> tuple[Any, tuple[float, ...]]:
        return LAW.compiled(laws.exponential if self.shape == 1 else laws.weibull), (self.shape,)

    def _from_exponential(self, variable: Floats, experts: int) -> Floats:
        return np.expm1(np.log1p(variable) / self.shape)

    def _hazard(self, experts: int) -> float:
        return self.shape

    def _fineness(self, experts: int) -> float:
        return max(0.7, 0.4 / self.shape)


@dataclass(frozen=True)
class _PowerTail(IntegratedNoise):
    shape: float | None = None

    _saved: ClassVar[Fields] = {"shape": "shape"}

    def __post_init__(self) -> None:
        if self.shape is not None:
            _check_shape(self, "at 1 or below the noise has no mean", above=1, most=LARGEST_SHAPE)

    def _shape(self, experts: int) -> float:
        return 2 + math.log(experts) if self.shape is None else self.shape

    def _fineness(self, experts: int) -> float:
        return max(1.0, 2.5 / self._shape(experts))


@dataclass(frozen=True)
class Frechet(_PowerTail):
    """F = exp(−z^−shape), for shape > 1. The default shape is 2 + ln N."""

    def _law(self, experts: int) -> tuple[Any, tuple[float, ...]]:
        return LAW.compiled(laws.frechet), (self._shape(experts),)

    def _from_exponential(self, variable: Floats, experts: int) -> Floats:
        return (-log_cdf_of(variable)) ** (-1 / self._shape(experts))

    def _hazard(self, experts: int) -> float:
        c = 1 + 1 / self._shape(experts)
        peak = c + float(scipy.special.lambertw(-c * math.exp(-c)).real)
        return float(self._shape(experts) * peak**c / math.expm1(peak))

    def _reach(self, experts: int) -> float:
        power = 1 / self._shape(experts)
        return math.expm1(power * math.log(experts)) * math.gamma(1 - power)


@dataclass(frozen=True)
class Pareto(_PowerTail):
    """1 − F = z^−shape on z ≥ 1, for shape > 1. The default shape is 2 + ln N."""

    def _law(self, experts: int) -> tuple[Any, tuple[float, ...]]:
        return LAW.compiled(laws.pareto), (self._shape(experts),)

    def _from_exponential(self, variable: Floats, experts: int) -> Floats:
        return np.exp(variable / self._shape(experts))

    def _hazard(self, experts: int) -> float:
        return self._shape(experts)

    def _reach(self, experts: int) -> float:
        power = 1 / self._shape(experts)
        return math.expm1(-np.log1p(-power / np.arange(2, experts + 1)).sum()) / (1 - power)


@dataclass(frozen=True)
class Gaussian(IntegratedNoise):
    """Standard normal noise. Its hazard rate is unbounded, so it has no finite stability level."""

    def _law(self, experts: int) -> tuple[Any, tuple[float, ...]]:
        return LAW.compiled(laws.gaussian), ()

    def _from_exponential(self, variable: Floats, experts: int) -> Floats:
        return np.asarray(-scipy.special.ndtri_exp(-variable))

    def _hazard(self, experts: int) -> float:
        return math.inf

    def _fineness(self, experts: int) -> float:
        return 1.25

    def constants(self, experts: int) -> Constants:
        constants = super().constants(experts)
        return constants._replace(curvature=constants.reach)


@dataclass(frozen=True)
class Laplace(IntegratedNoise):
    """f = exp(−|z|) / 2."""

    _kinked = True

    def _law(self, experts: int) -> tuple[Any, tuple[float, ...]]:
        return LAW.compiled(laws.laplace), ()

    def _from_exponential(self, variable: Floats, experts: int) -> Floats:
        return np.where(variable < LOG_2, LOG_2 + log_cdf_of(variable), variable - LOG_2)

    def _hazard(self, experts: int) -> float:
        return 1.0

    def _reach(self, experts: int) -> float:
        return super()._reach(experts) + 0.5 - 0.5**experts / experts  # the half left of the kink
