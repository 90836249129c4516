"""Follow-the-regularized-leader: play the p that minimises ⟨p, L⟩ + scale · F(p)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hedgerow.potentials import regularizer_kernels as kernels
from hedgerow.potentials.base import Constants, Potential, Solver, compiled_solver
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, as_number

BARRIER_HORIZON = 100
"""The horizon that self-tuning assumes for the log-barrier. Its bounds hold at any other too."""


class Softmax(Potential):
    """The potentials that play exponential weights."""

    def constants(self, experts: int) -> Constants:
        return Constants(gamma=1.0, hazard=1.0, reach=math.log(experts), curvature=0.5)

    def _solver(self, experts: int) -> Solver:
        return compiled_solver(kernels.solve_softmax)

    def offsets(self, prior: Floats) -> Floats:
        return -np.log(len(prior) * prior)


@dataclass(frozen=True)
class Shannon(Softmax):
    """F(p) = Σ pᵢ ln pᵢ, which gives Hedge and Exp3: pᵢ ∝ exp(−Lᵢ / scale)."""


@dataclass(frozen=True)
class Tsallis(Potential):
    """F(p) = (1 − Σ pᵢ^α) / (1 − α), for 0 < α < 1. At α = 1/2 it gives bandits the minimax rate.

    >>> hr.Tsallis(0.5).probabilities([0, 1, 3]).round(3)
    array([0.73 , 0.212, 0.058])
    """

    alpha: float = 0.5

    _saved: ClassVar[Fields] = {"alpha": "alpha"}

    def __post_init__(self) -> None:
        object.__setattr__(self, "alpha", as_number(self.alpha, "alpha", above=0, least=1e-9, below=1))

    def constants(self, experts: int) -> Constants:
        c = 1 - self.alpha
        return Constants(1 + c, 1 / self.alpha, math.expm1(c * math.log(experts)) / c, 1 / self.alpha)

    def _solver(self, experts: int) -> Solver:
        solve = kernels.solve_square_root if self.alpha == 0.5 else kernels.solve_tsallis
        return compiled_solver(solve, 1 - self.alpha, self.constants(experts).reach)

    def offsets(self, prior: Floats) -> Floats:
        losses = self.alpha * np.expm1((self.alpha - 1) * np.log(prior)) / (1 - self.alpha)
        return losses - self.value(losses)


@dataclass(frozen=True)
class LogBarrier(Potential):
    """F(p) = −Σ ln pᵢ, the most stable of all. It gives bandits a bound in the best arm's loss."""

    def constants(self, experts: int) -> Constants:
        return Constants(gamma=2.0, hazard=1.0, reach=(experts - 1) * math.log(BARRIER_HORIZON), curvature=1.0)

    def _solver(self, experts: int) -> Solver:
        return compiled_solver(kernels.solve_log_barrier)

    def penalty(self, experts: int, scale: float, spread: float = math.inf) -> float:
        """F is unbounded, so compare with the leader mixed with a share θ of the uniform distribution.

        That costs scale · (N − 1) · ln(1/θ) + θ · spread, and this is its least value.
        """
        size = scale * (experts - 1)
        return size * (1 + math.log(spread) - math.log(size)) if 0 < size < spread else min(size, spread)

    def offsets(self, prior: Floats) -> Floats:
        return 1 / prior - self.value(1 / prior)
