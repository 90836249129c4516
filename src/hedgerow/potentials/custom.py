"""Potentials made from a user's noise distribution or separable regularizer. Neither is compiled."""

from __future__ import annotations

import abc
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.pointers import python_floats_at
from hedgerow.potentials.base import Constants, Potential, Solver
from hedgerow.potentials.contract import SOLVER, VALUE
from hedgerow.potentials.custom_noise import Law, Panels
from hedgerow.potentials.custom_regularizer import Curve
from hedgerow.potentials.noise import Perturbation
from hedgerow.potentials.regularizers import BARRIER_HORIZON
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, as_floats, as_number, require_finite

_Solve = Callable[[Floats], tuple[Floats, float]]
"""From lags to the weights and the value."""


class _UsersPotential(Potential):
    """It never changes and equals only itself, so copies of a learner share it and its solvers."""

    _users_own = True

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @abc.abstractmethod
    def _solve(self, experts: int) -> _Solve:
        """The solver in Python. It may be given fewer lags than `experts`, and its value is then not used."""

    def _solver(self, experts: int) -> Solver:
        solve = self._solve(experts)

        def routine(_: int, losses: int, count: int, least: float, rate: float, out: int, memo: int, __: int) -> float:
            with np.errstate(all="ignore"):
                lags = np.minimum((python_floats_at(losses, count) - least) * rate, 1e150)
                if not lags.min() >= 0:  # a loss is not finite, which the learner is about to report
                    return math.nan
                weights, value = solve(lags)
            python_floats_at(out, count)[:], python_floats_at(memo, 2)[VALUE] = weights, value
            return float(weights.sum()) if math.isfinite(value) else math.nan

        return Solver(SOLVER.interpreted(routine), np.zeros(1))


class Noise(_UsersPotential, Perturbation):
    """Follow the perturbed leader with your own noise: play the i that minimises Lᵢ − scale · Zᵢ.

    Args:
        distribution: A continuous SciPy distribution, or anything with `pdf`, `cdf`, `sf`, `ppf`, `isf` and `mean`.
        hazard: A bound on f / (1 − F). It is checked, and without it no guarantee is given in advance.
        kinks: The points inside the support where the density jumps or has a corner.

    >>> from scipy import stats
    >>> hr.Noise(stats.logistic(), hazard=1).probabilities([0, 1, 3]).round(3)
    array([0.626, 0.315, 0.059])
    """

    effort = 100_000
    _saved: ClassVar[Fields] = {"law": "_law", "hazard": "_hazard"}
    _transient = ("_panels",)
    _law: Law
    _hazard: float
    _panels: Callable[[int], Panels]

    def __init__(self, distribution: Any, *, hazard: float | None = None, kinks: Iterable[float] = ()) -> None:
        law = Law(distribution, require_finite(as_floats(np.ravel(kinks), "kinks", (None,)), "kinks"))  # type: ignore[call-overload]
        checked = math.inf if hazard is None else law.require_hazard(as_number(hazard, "hazard", above=0))
        self._law, self._hazard = law, checked
        self._restore()
        self._panels(2)  # refuse now what cannot be integrated

    def _restore(self) -> None:
        self._panels = functools.lru_cache(256)(self._law.panels)

    def __repr__(self) -> str:
        stated = f", hazard={self._hazard:g}" if self._hazard < math.inf else ""
        return f"Noise({self._law.name}{stated})"

    def constants(self, experts: int) -> Constants:
        return Constants(1.0, self._hazard, self._panels(experts).reach, self._hazard)

    def _solve(self, experts: int) -> _Solve:
        return self._panels(experts).solve

    def _from_exponential(self, variable: Floats, experts: int) -> Floats:
        return self._law.call("isf", np.exp(-variable))


class Separable(_UsersPotential):
    """Follow the regularized leader with your own F(p) = Σ f(pᵢ), for a strictly convex f on (0, 1].

    Args:
        function: f, which takes and returns arrays.
        derivative: f′, likewise.
        hazard: An h with 1 / f″(p) ≤ h p^γ. It is checked, and without it no guarantee is given in advance.
        gamma: That γ, from 1 to 2.

    >>> entropy = hr.Separable(lambda p: p * np.log(p), lambda p: np.log(p) + 1, hazard=1)
    >>> entropy.probabilities([0, 1, 3]).round(3)
    array([0.705, 0.259, 0.035])
    """

    effort = 20_000
    _curve: Curve
    _gamma: float
    _hazard: float

    _saved: ClassVar[Fields] = {"curve": "_curve", "gamma": "_gamma", "hazard": "_hazard"}

    def __init__(
        self, function: Callable[[Floats], ArrayLike], derivative: Callable[[Floats], ArrayLike], *,
        hazard: float | None = None, gamma: float = 1.0,
    ) -> None:  # fmt: skip
        gamma, curve = as_number(gamma, "gamma", least=1, most=2), Curve(function, derivative)
        checked = math.inf if hazard is None else curve.require_hazard(as_number(hazard, "hazard", above=0), gamma)
        self._curve, self._gamma, self._hazard = curve, gamma, checked

    def __repr__(self) -> str:
        stated = f", hazard={self._hazard:g}, gamma={self._gamma:g}" if self._hazard < math.inf else ""
        return f"Separable({getattr(self._curve.function, '__name__', 'f')}{stated})"

    def constants(self, experts: int) -> Constants:
        share = 0.0 if self._curve.bounded else 1 / BARRIER_HORIZON
        return Constants(
            self._gamma, self._hazard, self._curve.heights(experts, np.array([share]))[0].item(), self._hazard
        )

    def penalty(self, experts: int, scale: float, spread: float = math.inf) -> float:
        """Where F is unbounded, compare with the leader mixed with the best share of the uniform distribution."""
        if self._curve.bounded or experts == 1:
            return super().penalty(experts, scale)
        shares = np.geomspace(1e-150, 1, 3000)
        return float(np.nanmin(scale * self._curve.heights(experts, shares) + shares * spread))

    def _solve(self, experts: int) -> _Solve:
        return functools.partial(self._curve.solve, least=self._curve.least(experts), reach=self.penalty(experts, 1.0))

    def offsets(self, prior: Floats) -> Floats:
        losses = -self._curve.slope(prior)
        return losses - self.value(losses)
