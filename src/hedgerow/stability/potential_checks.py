"""Checks of the conditions that Proposition 3.5 puts on a potential, and of its conclusion.

Each derivative is taken over a finite step, for which the mean value theorem makes the inequality exact. So no
truncation error can fail a check.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.potentials.base import Potential
from hedgerow.potentials.catalogue import as_potential
from hedgerow.stability.divergences import as_distribution, as_gamma
from hedgerow.stability.precision import precision_like, precision_of
from hedgerow.stability.results import Check
from hedgerow.support.checks import Floats, Seed, as_count, as_number, own_generator

_NAMES = {
    "consistency": "Differential consistency (Definition 3.4)",
    "off_diagonal": "Positive off-diagonal Hessian: worst slope of the wrong sign",
    "stability": "Stability under signed losses (Proposition 3.5)",
    "gradient": "The probabilities are the gradient: worst mismatch",
    "penalty": "The value is within the penalty: worst excess",
}


@dataclass(frozen=True, kw_only=True)
class PotentialCheck:
    """Each check's witness is the cumulative losses, and the losses added, at which it was worst."""

    potential: str
    gamma: float
    consistency: Check
    """The largest −∂pᵢ/∂Lᵢ / pᵢ^γ, against ε."""
    off_diagonal: Check
    """The most that a loss raised its own expert's probability or lowered another's, against 0."""
    stability: Check
    """The largest D∞,γ per unit of the largest loss, against 2ε."""
    gradient: Check | None = None
    penalty: Check | None = None

    @property
    def checks(self) -> list[Check]:
        return [check for name in _NAMES if (check := getattr(self, name))]

    @property
    def passed(self) -> bool:
        return all(check.holds for check in self.checks)

    def __str__(self) -> str:
        return "\n".join([f"{self.potential}, gamma {self.gamma:g}", *map(str, self.checks)])


def check_potential(
    potential: Potential | str | Callable[[Floats], ArrayLike], experts: int = 5, *, scale: float = 1.0,
    gamma: float | None = None, level: float | None = None, points: int = 200, seed: Seed = 0,
) -> PotentialCheck:  # fmt: skip
    """Test −∂pᵢ/∂Lᵢ ≤ ε pᵢ^γ, ∂pⱼ/∂Lᵢ ≥ 0 and so D∞,γ ≤ 2ε |ℓ|∞, at `points` vectors of cumulative losses.

    `potential` may also be a function from cumulative losses to probabilities. `gamma` and the `level` ε default to
    the potential's own, and with no level it is only measured.

    >>> hr.check_potential("tsallis").passed
    True
    >>> hr.check_potential("shannon", gamma=1.5, level=10).consistency.holds
    False
    """
    experts, scale = as_count(experts, "experts", least=2, most=100_000), as_number(scale, "scale", above=0)
    points, generator = as_count(points, "points", most=10**7), own_generator(seed)
    level = None if level is None else as_number(level, "level", least=0)
    if callable(potential):
        smooth, name, unit = None, getattr(potential, "__name__", repr(potential)), scale
        gamma, precision = 1.0 if gamma is None else as_gamma(gamma), precision_like(potential(np.zeros(experts)))
    else:
        smooth = as_potential(potential)
        constants, name, precision = smooth.constants(experts), repr(smooth), precision_of(smooth)
        gamma, unit = constants.gamma if gamma is None else as_gamma(gamma), scale * smooth.constants(2).reach
        if level is None and constants.hazard < math.inf and gamma <= constants.gamma:
            level = constants.hazard / scale

    def evaluate(totals: Floats) -> tuple[float, Floats]:
        if smooth:
            return smooth.evaluate(totals, scale)
        return math.nan, as_distribution(potential(totals.copy()), "the function's result", experts)  # type: ignore[operator]

    def measure(totals: Floats, expert: int) -> Iterator[tuple[str, float, Floats]]:
        step, own = unit * 0.02, np.arange(experts) == expert
        (value, before), (raised, after) = evaluate(totals), evaluate(totals + step * own)
        yield "consistency", precision.divergence(before[own], after[own], gamma) / step, step * own
        falls, rises = (precision.least(a) - precision.most(b) for a, b in ((before, after), (after, before)))
        yield "off_diagonal", float(np.where(own, rises, falls).max()) / step, step * own
        signed = (2.0 * own - 1 if generator.random() < 0.5 else generator.uniform(-1, 1, experts)) * step
        signed *= generator.choice([1, 10, 100])
        yield (
            "stability",
            precision.divergence(before, evaluate(totals + signed)[1], gamma) / np.abs(signed).max(),
            signed,
        )
        if smooth:
            error = 1e-7 * (unit * experts + abs(value))
            slope = (raised - value) / step
            yield "gradient", max(after[expert] - slope, slope - before[expert]) - error / step, step * own
            yield "penalty", value - smooth.penalty(experts, scale, float(totals.mean())) - error, 0 * totals

    worst: dict[str, tuple[float, Any]] = {}
    for totals, expert in _places(experts, points, generator):
        for key, measured, added in measure(unit * totals, expert):
            if key not in worst or measured > worst[key][0]:
                worst[key] = max(float(measured), 0.0), (unit * totals, added)
    limits = {"consistency": level, "stability": level and 2 * level}
    checks = {key: Check(_NAMES[key], found, limits.get(key, 0.0), where) for key, (found, where) in worst.items()}
    return PotentialCheck(potential=name, gamma=gamma, **checks)


def _places(experts: int, points: int, generator: np.random.Generator) -> Iterator[tuple[Floats, int]]:
    """Ties, one expert ahead or behind, and scatters of every width; each with the expert to disturb."""
    for point in range(points):
        expert, width = int(generator.integers(experts)), 10 ** generator.uniform(-1.5, 2.5)
        if point == 0:
            width = 0.0
        alone = np.arange(experts) == expert
        totals = width * [alone, generator.random(experts), ~alone, generator.random(experts) < 0.5][point % 4]
        yield totals - totals.min(), expert
