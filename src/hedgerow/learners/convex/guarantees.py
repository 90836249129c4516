"""First-order bounds on the expected regret of a perturbed leader. They are proved in docs/optimisation.md."""

from __future__ import annotations

import math

IN_EXPECTATION = (
    "The guarantee bounds its mean over the noise, for losses that do not react to the learner; one run can exceed it."
)


def first_order(level: float, best_loss: float, penalty: float) -> float:
    """(L* + penalty) ε/(1 − exp(−ε)) − L*, at the fixed stability level ε."""
    excess = level / 2 + level**2 / 12 if level < 1e-4 else level / -math.expm1(-level) - 1
    return penalty + (best_loss + penalty) * excess


def tuned_level(complexity: float, best_loss: float) -> float:
    """The ε at which `first_order`, with penalty C/ε, is at most √(2 C L*) + C."""
    return math.log1p(math.sqrt(2 * complexity / max(best_loss, 1.0)))


def self_tuned(complexity: float, best_loss: float) -> float:
    """The largest R with R ≤ 2 √(C (L* + R))."""
    return 2 * complexity + 2 * math.sqrt(complexity) * math.sqrt(complexity + best_loss)
