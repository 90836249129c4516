"""What the convex learners' guarantees share. docs/proofs.md has the proofs."""

from __future__ import annotations

import math

ROUNDING = 1e-12
"""The share of the losses' total size that a measured bound allows for rounding."""
LENIENCY = 1 + 1e-6
"""A stated limit stretches by this factor, so that a vector normalised in single precision passes."""
IN_EXPECTATION = (
    "The guarantee bounds its mean over the noise, for losses that do not react to the learner; one run can exceed it."
)


def self_tuned(complexity: float, best_loss: float) -> float:
    """The largest R with R ≤ 2 √(C (L* + R))."""
    return 2 * complexity + 2 * math.sqrt(complexity) * math.sqrt(complexity + best_loss)
