"""A certificate in the making: its numbers for each learner, before they are added up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hedgerow.learners.core.certificate import Certificate
from hedgerow.support.checks import Floats

ROUNDING = 1e-12
"""A bound is raised by this share of the numbers compared, as it can equal the regret in exact arithmetic."""


class Tally(NamedTuple):
    """What the ledger measured in each group, against its best expert."""

    rounds: int
    regrets: Floats
    bounds: Floats
    """By convexity, from the slopes at the forecasts issued."""
    rounding: Floats
    """How much of the bound may be the rounding of the losses and of the forecasts."""


class Bounds(NamedTuple):
    rounds: int
    regrets: Floats
    bounds: Floats
    penalties: Floats
    guarantees: Floats | None
    claim: str
    learners_are: str
    """What each number is of, in the plural."""

    def certificate(self) -> Certificate:
        bound, penalty = math.fsum(self.bounds), math.fsum(self.penalties)
        stability = bound - penalty
        while penalty + stability < bound:  # the sum must not be rounded down
            stability = math.nextafter(stability, math.inf)
        claim = self.claim
        if len(self.regrets) > 1:
            claim += f" All are sums over {len(self.regrets):,} {self.learners_are}, each with its own best."
        return Certificate(
            rounds=self.rounds,
            regret=math.fsum(self.regrets),
            penalty=penalty,
            stability=stability,
            guarantee=None if self.guarantees is None else math.fsum(self.guarantees),
            claim=claim,
        )


def side_by_side(parts: Sequence[Bounds]) -> Bounds:
    """The bounds of all these parts' learners. They have a guarantee only if each has."""
    weakest = next((part for part in parts if part.guarantees is None), parts[0])
    guarantees = [part.guarantees for part in parts if part.guarantees is not None]
    return weakest._replace(
        rounds=sum(part.rounds for part in parts),
        regrets=np.concatenate([part.regrets for part in parts]),
        bounds=np.concatenate([part.bounds for part in parts]),
        penalties=np.concatenate([part.penalties for part in parts]),
        guarantees=None if weakest.guarantees is None else np.concatenate(guarantees),
    )
