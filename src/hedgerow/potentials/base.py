"""What every potential offers."""

from __future__ import annotations

import abc
import functools
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.pointers import python_address_of, raise_failure
from hedgerow.potentials.contract import LEVEL, SOLVER, VALUE, evaluate
from hedgerow.saving.archive import Storable
from hedgerow.support.checks import (
    Floats,
    Integers,
    Seed,
    as_count,
    as_floats,
    as_number,
    own_generator,
    require_finite,
)


class Constants(NamedTuple):
    """A potential's stability constants for some number of experts, at scale 1."""

    gamma: float
    """γ in −∂pᵢ/∂Lᵢ ≤ ε pᵢ^γ."""
    hazard: float
    """h in ε = h / scale. Infinite for Gaussian noise."""
    reach: float
    """M in value ≤ min L + scale · M. The log-barrier's is infinite, and this is the M that tunes it."""
    curvature: float
    """κ in gap ≤ κ · range² / (4 · scale). Any bound on −Σ ∂pᵢ/∂Lᵢ, such as h, will do."""

    @property
    def complexity(self) -> float:
        """C = h · M, which stands where ln N stands in the bounds for Hedge."""
        return self.hazard * self.reach


class Solver:
    """A potential as kernels call it: a `SOLVER` routine, its parameters, and whatever those point to."""

    def __init__(self, routine: Any, parameters: Any, keeps_alive: Any = None) -> None:
        self.routine, self.parameters, self._keeps_alive = routine, parameters, keeps_alive
        self.parameters_address = python_address_of(parameters)


class Potential(Storable, abc.ABC):
    """A smoothed minimum Ψ of the cumulative losses, with Ψ(0) = 0. Its gradient is the distribution to play."""

    effort: ClassVar[int] = 2
    """The rough cost of a solve in nanoseconds per expert, which sizes the chunks of a long run."""

    @abc.abstractmethod
    def constants(self, experts: int) -> Constants:
        """The stability constants for this many experts."""

    @abc.abstractmethod
    def _solver(self, experts: int) -> Solver:
        """The routine that computes this potential for this many experts."""

    def probabilities(self, cumulative_losses: ArrayLike, scale: float = 1.0) -> Floats:
        """The chance of playing each expert: ∇Ψ.

        >>> hr.Shannon().probabilities([0, 1, 3]).round(3)
        array([0.705, 0.259, 0.035])
        """
        return self.evaluate(cumulative_losses, scale)[1]

    def value(self, cumulative_losses: ArrayLike, scale: float = 1.0) -> float:
        """Ψ, which lies between min L and min L plus the `penalty`."""
        return self.evaluate(cumulative_losses, scale)[0]

    def evaluate(self, cumulative_losses: ArrayLike, scale: float = 1.0) -> tuple[float, Floats]:
        """The value and the probabilities together."""
        given = _as_losses(cumulative_losses)
        scale = as_number(scale, "scale", above=0, least=1e-200)
        # A loop that happened to write just after where it reads would not run in vectors, and would round otherwise.
        both = np.empty((2, len(given)))
        both[1] = given
        probabilities, losses = both[0], both[1]
        solver, memo = solver_for(self, len(losses)), np.zeros(2)
        memo[LEVEL] = -math.inf
        if not evaluate(solver.routine.address, solver.parameters_address, losses, scale, probabilities, memo):
            require_finite(losses, "cumulative_losses")
            raise_failure(f"{self!r} gave no finite probabilities")
        return float(memo[VALUE]), probabilities

    def sample(
        self, cumulative_losses: ArrayLike, scale: float = 1.0, *, size: int | None = None, seed: Seed = None
    ) -> Any:
        """Draw the position of an expert to play, or an array of `size` of them."""
        losses = require_finite(_as_losses(cumulative_losses), "cumulative_losses")
        draws = 1 if size is None else as_count(size, "size", least=0)
        chosen = self._sample(losses, as_number(scale, "scale", above=0), draws, own_generator(seed))
        return int(chosen[0]) if size is None else chosen

    def _sample(self, losses: Floats, scale: float, draws: int, generator: np.random.Generator) -> Integers:
        return generator.choice(len(losses), draws, p=self.probabilities(losses, scale))

    def penalty(self, experts: int, scale: float, spread: float = math.inf) -> float:
        """A bound on Ψ(L) − min L, given that mean L − min L is at most `spread`."""
        return scale * self.constants(experts).reach

    def offsets(self, prior: Floats) -> Floats:
        """The losses at which this potential, at scale 1, plays `prior` and has value 0."""
        from scipy.optimize import root

        # In these coordinates every built-in potential is close to linear, whatever its tails.
        leader = int(prior.argmax())
        unit = self.constants(len(prior)).reach / math.log(len(prior) + 1) or 1.0

        def mismatch(guess: Floats) -> Floats:
            logs = np.log(np.maximum(self.probabilities(unit * np.sinh(np.clip(guess, -200, 200))), 1e-300))
            errors: Floats = np.arcsinh(np.log(prior / prior[leader])) - np.arcsinh(logs - logs[leader])
            errors[leader] = guess[leader]
            return errors

        start = np.arcsinh(np.log(prior[leader] / prior))
        found = root(mismatch, start, method="df-sane", options={"fatol": 1e-10, "ftol": 0, "maxfev": 5000})
        if not np.abs(found.fun).max() < 1e-6:
            raise ValueError(f"{self!r} cannot reproduce this prior; make its smallest weights larger")
        losses: Floats = unit * np.sinh(found.x)
        return losses - self.value(losses)


def _as_losses(cumulative_losses: ArrayLike) -> Floats:
    losses = as_floats(cumulative_losses, "cumulative_losses", (None,))
    if not len(losses):
        raise ValueError("cumulative_losses is empty")
    return losses


@functools.lru_cache(maxsize=256)
def solver_for(potential: Potential, experts: int) -> Solver:
    """A potential's solver. Hold on to it for as long as a kernel may use its addresses."""
    return potential._solver(experts)


def compiled_solver(function: Any, *parameters: float) -> Solver:
    """The solver of a closed-form potential."""
    return Solver(SOLVER.compiled(function), np.array(parameters, dtype=np.float64))
