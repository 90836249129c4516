"""Tunings and guarantees with full information. docs/proofs.md derives them."""

from __future__ import annotations

import math
from typing import NamedTuple

from hedgerow.learners.core.first_order import first_order, tuned_level
from hedgerow.learners.core.leader_kernels import LEAST_SCALE
from hedgerow.learners.core.tuning import Tuned
from hedgerow.potentials.base import Potential
from hedgerow.potentials.perturbations import Gaussian

_LEAST_SQUARED = 1e-140


class Seen(NamedTuple):
    """What a guarantee is evaluated at. Each round's least loss is first subtracted from that round."""

    rounds: int
    best_loss: float
    largest_range: float
    ranges: float
    squared_ranges: float
    offset: float = 0.0
    offset_spread: float = 0.0


def require_tunable(potential: Potential, experts: int) -> None:
    """Refuse `Tuned` for a user's potential that states no constants to tune by."""
    if potential.constants(experts).curvature == math.inf:
        raise ValueError(f"{potential!r} states no hazard, which Tuned needs; state one, or give a number or None")


def tuned_scale(potential: Potential, experts: int, tuned: Tuned) -> float:
    """The scale of Theorem 3.6, or the zero-order one where the horizon gives a better bound."""
    experts = max(experts, 2)
    _, hazard, reach, curvature = potential.constants(experts)
    require_tunable(potential, experts)
    budget, rounds = tuned.loss_budget, tuned.horizon or tuned.loss_budget
    reach = potential.penalty(experts, 1.0, experts * rounds)
    scales = [math.sqrt(curvature * rounds / (4 * reach))] if tuned.horizon else []
    if math.isfinite(hazard):
        scales.append(hazard / tuned_level(hazard * reach, budget))
    else:
        z = math.sqrt(2 * math.log(experts * rounds))
        scales.append(z / 2 + math.sqrt(z * (budget + 1) / (2 * reach)))
    if tuned.best_loss is None:
        return scales[0]
    worst = Seen(math.ceil(rounds), budget, 1.0, rounds, rounds)
    return min(scales, key=lambda scale: fixed_guarantee(potential, experts, scale, worst) or math.inf)


def fixed_guarantee(potential: Potential, experts: int, scale: float, seen: Seen) -> float | None:
    """The lesser of the zero-order and the first-order bound at a fixed scale."""
    _, hazard, _, curvature = potential.constants(experts)
    penalty = _penalty(potential, experts, scale, seen)
    bound = penalty + curvature * seen.squared_ranges / (4 * scale)
    if seen.largest_range > 0 and math.isfinite(hazard):
        bound = min(bound, first_order(hazard * seen.largest_range / scale, seen.best_loss, penalty))
    elif seen.largest_range > 0 and isinstance(potential, Gaussian):
        shrink = math.sqrt(2 * math.log(experts * seen.rounds)) * seen.largest_range / (2 * scale)
        if shrink < 1:
            bound = min(bound, (shrink * seen.best_loss + penalty + 0.1 * seen.largest_range**2 / scale) / (1 - shrink))
    return bound if math.isfinite(bound) else None


def self_tuned_guarantee(potential: Potential, experts: int, seen: Seen) -> float | None:
    """The gap rule's bound: the penalty at scale Δ / M, plus Δ, for the largest Δ that the losses allow."""
    _, hazard, reach, curvature = potential.constants(experts)
    width = seen.largest_range
    if reach == 0 or width == 0:
        return 0.0
    # Δ is found in units of the largest range, since the squares of tiny losses underflow. Each r² is at most w r.
    squares = seen.squared_ranges / width / width if width > _LEAST_SQUARED else seen.ranges / width
    gaps = _larger_root(1.0, reach * curvature * squares / 2)
    if math.isfinite(hazard * potential.penalty(experts, 1.0)):
        # The learner's loss is at most best_loss + (2 + offset / M) Δ.
        linear = 1 + hazard * (2 * reach + seen.offset)
        gaps = min(gaps, _larger_root(linear, hazard * reach * (seen.best_loss / width)))
    if not math.isfinite(gaps):
        return None
    return _penalty(potential, experts, max(width * gaps / reach, LEAST_SCALE), seen) + width * gaps


def _penalty(potential: Potential, experts: int, scale: float, seen: Seen) -> float:
    return potential.penalty(experts, scale, seen.ranges + scale * seen.offset_spread) + scale * seen.offset


def _larger_root(linear: float, constant: float) -> float:
    """The largest x with x² ≤ linear · x + constant."""
    return linear / 2 + math.hypot(linear / 2, math.sqrt(constant))
