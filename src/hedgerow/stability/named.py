"""The learner that an audit makes from a name."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hedgerow.domains.actions import Subsets
from hedgerow.domains.convex import Ball
from hedgerow.learners.recipes import Name, Problem
from hedgerow.potentials.catalogue import as_potential
from hedgerow.support.checks import Floats, Seed

DEFAULT_SIZE = 5


def follow_the_leader(cumulative_losses: Floats) -> Floats:
    """With no smoothing at all, so that the audit finds a jump and not merely a steep slope."""
    leaders = cumulative_losses == cumulative_losses.min()
    return np.asarray(leaders / leaders.sum())


def learner_to_audit(name: Name, size: int, rounds: int, seed: Seed) -> Any:
    """Claims of stability are made at a fixed scale, so one that the name leaves open is tuned to the rounds."""
    if name.kind in ("thompson", "ucb"):
        raise ValueError(f"{name.text} follows no smoothed leader, so it has no stability to audit; simulate it")
    if name.kind == "ftl" and not name.options:
        return follow_the_leader
    if name.leaves_open("scale") and _can_be_tuned(name, size):
        name = name.with_option("scale", "tuned")
    domain, actions = Ball(size), Subsets(size, max(size // 2, 1))
    return name.make(Problem(arms=size, rounds=rounds, experts=2 * size, domain=domain, actions=actions, seed=seed))


def _can_be_tuned(name: Name, size: int) -> bool:
    potential = name.options.get("potential")
    if name.kind == "bandit":  # with a scale it would no longer be the default bandit
        return potential is not None or "estimator" in name.options
    if name.kind == "experts" and not isinstance(potential, str | None):
        return math.isfinite(as_potential(potential).constants(size).curvature)
    return potential != "none"
