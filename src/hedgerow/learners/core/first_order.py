"""The first-order bound of a learner that is stable at level ε, and the ε that tunes it."""

from __future__ import annotations

import math


def first_order(level: float, best_loss: float, penalty: float) -> float:
    """(L* + penalty) ε/(1 − exp(−ε)) − L*, at the fixed stability level ε."""
    excess = level / 2 + level**2 / 12 if level < 1e-3 else level / -math.expm1(-level) - 1  # without cancellation
    return penalty + (best_loss + penalty) * excess


def tuned_level(complexity: float, best_loss: float) -> float:
    """The ε at which `first_order`, with penalty C/ε, is at most √(2 C L*) + C."""
    return math.log1p(math.sqrt(2 * complexity / max(best_loss, 1.0)))
