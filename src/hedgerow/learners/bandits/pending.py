"""Decisions that await feedback."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hedgerow.compiled.jit import lean_kernel
from hedgerow.learners.core.roster import Name
from hedgerow.support.checks import Flags, Floats, Integers

Ticket: TypeAlias = tuple[int, float, float, int, Floats | None]
"""All that a bandit needs to learn from a decision later. It is two whole numbers, two floats and an optional array."""


class Decision(NamedTuple):
    """An arm to play."""

    id: int
    """Give it back with the feedback."""
    arm: Name
    probability: float
    """The true chance that this arm had, after any mask, clip and floor."""


class UnknownDecision(ValueError):
    """Feedback for a decision that was never made, has expired, or has had its feedback."""


@lean_kernel
def locate(serials: Integers, arm: int, era: int, allowed: Floats, flags: Flags) -> tuple[int, bool]:
    """Find a ticket's arm among today's (−1 if removed), and flag those it was drawn from. Are all flagged?

    Both lists of serial numbers ascend. An empty `allowed` stands for every arm that existed in that era.
    """
    position, is_everyone, listed = -1, True, 0
    for i in range(len(serials)):
        while listed < len(allowed) - 1 and allowed[listed] < serials[i]:
            listed += 1
        flags[i] = allowed[listed] == serials[i] if len(allowed) else serials[i] < era
        is_everyone &= flags[i]
        position = i if serials[i] == arm else position
    return position, is_everyone


def pack(pending: dict[int, Ticket]) -> dict[str, Any]:
    """The tickets as three arrays, which save quickly however many there are."""
    notes = [ticket[4] for ticket in pending.values() if ticket[4] is not None]
    counts = [(id, t[0], t[3], -1 if t[4] is None else len(t[4])) for id, t in pending.items()]
    return {
        "counts": np.array(counts, dtype=np.int64).reshape(-1, 4),
        "chances": np.array([ticket[1:3] for ticket in pending.values()]).reshape(-1, 2),
        "notes": np.concatenate([np.zeros(0), *notes]),
    }


def unpack(packed: dict[str, Any]) -> dict[int, Ticket]:
    """The inverse of `pack`."""
    pending: dict[int, Ticket] = {}
    start = 0
    for (id, arm, era, length), chances in zip(packed["counts"].tolist(), packed["chances"].tolist(), strict=True):
        notes = None if length < 0 else packed["notes"][start : start + length].copy()
        pending[id] = (arm, chances[0], chances[1], era, notes)
        start += max(length, 0)
    return pending
