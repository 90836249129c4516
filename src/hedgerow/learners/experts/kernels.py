"""Rounds with full information."""

from __future__ import annotations

from typing import Any

import numpy as np

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import all_valid, greater, lesser
from hedgerow.learners.core.leader_kernels import PLAY, SCRATCH, WEIGHTS, add_losses, finish_round, restrict
from hedgerow.support.checks import LARGEST, Flags, Floats

# What the guarantees need, from each round's range: its largest loss less its least.
TALLIES = np.dtype(
    (np.record, [(name, "f8") for name in ("rounds", "excess", "largest_range", "ranges", "squared_ranges")])
)


@inline
def tally_range(tallies: Any, own: float, low: float, high: float) -> None:
    """Count a round whose losses ran from `low` to `high`, and in which the learner lost `own`."""
    tallies.excess += own - low
    tallies.largest_range = greater(tallies.largest_range, high - low)
    tallies.ranges += high - low
    tallies.squared_ranges += (high - low) ** 2


@inline
def _awake_loss(weights: Floats, total: float, losses: Floats, awake: Flags) -> float:
    weighted, low, high = 0.0, np.inf, -np.inf
    for i in range(len(weights)):
        loss = losses[i]
        weighted += weights[i] * (loss if awake[i] else 0.0)
        low, high = lesser(low, loss if awake[i] else np.inf), greater(high, loss if awake[i] else -np.inf)
    return mean_within(weighted, total, low, high)


@inline
def mean_within(weighted: float, total: float, low: float, high: float) -> float:
    """A weighted mean, kept within its extremes so that rounding makes no gap out of equal losses."""
    mean = weighted / total
    return lesser(greater(mean, low), high) if abs(mean) < np.inf else np.nan  # a NaN leaves the extremes undefined


@inline
def _fill_asleep(losses: Floats, awake: Flags, filler: float, out: Floats) -> None:
    for i in range(len(out)):
        loss = losses[i]
        out[i] = loss if awake[i] else filler


@lean_kernel
def play(
    states: Any, table: Floats, tallies: Any, losses: Floats, awake: Flags, own_losses: Floats, kept: Floats
) -> int:
    """Play rows of losses, and return how many were played before one that is not valid.

    `awake` has no rows, one for all, or one per round. `kept` has no rows, or receives the weights.
    A bad first row changes nothing. A later one is found in passing, and leaves the state for the caller to restore.
    """
    state, masked = states[0], len(awake) > 0
    for t in range(len(losses)):
        row, weights, total, own = losses[t], table[WEIGHTS], state.total_weight, 0.0
        if masked:
            flags = awake[min(t, len(awake) - 1)]
            weights, total = table[PLAY], restrict(state, table, flags)
            own = _awake_loss(weights, total, row, flags)
            _fill_asleep(row, flags, own, table[SCRATCH])
            row = table[SCRATCH]
        if t == 0 and not all_valid(row):
            return t
        if len(kept):
            for i in range(len(weights)):
                kept[t, i] = weights[i] / total
        least, weighted, low, high = add_losses(state, table, row)
        if not abs(weighted) < np.inf:
            return t
        if low < -LARGEST or high > LARGEST:
            return t
        own_losses[t] = own = own if masked else mean_within(weighted, total, low, high)
        tallies[0].rounds += 1
        tally_range(tallies[0], own, low, high)
        finish_round(state, table, least, own)
    return len(losses)
