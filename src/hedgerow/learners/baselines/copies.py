"""Copies of Thompson sampling or of UCB1, side by side; see `learners.core.copies`. One learner is one copy.

Both play the arm with the least index. A cell is an arm of a copy, and one loop over the cells writes every index.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from hedgerow.compiled.jit import inline, inline_in_order, lean_kernel
from hedgerow.compiled.vector_math import fast_exp, fast_log, lesser
from hedgerow.learners.core.streams import advanced, as_uniform
from hedgerow.support.checks import Floats, Integers

THOMPSON, UCB = range(2)
_DRAWS_PER_ARM = 2**46
_REJECTED = -1.0


class Arrays(NamedTuple):
    rule: int
    decisions: Integers
    """One number, which all the copies share."""
    plays: Floats
    losses: Floats
    means: Floats
    widths: Floats
    """For UCB1, 1 / √plays. For Thompson sampling, how widely a proposal spreads."""
    streams: Any
    indices: Floats
    untried: Integers
    """For each copy, how many arms it has heard nothing of."""
    chosen: Integers


class IndexCopies:
    """In each round, call `draw_each`, read `chosen`, and in time call `learn` with each copy's loss."""

    feedback_width = 2
    """A decision that waits for its feedback is an arm and a loss."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    @classmethod
    def new(cls, rule: int, arms: int) -> IndexCopies:
        """One copy, which needs `repeated` to give it a seed."""
        return cls(Arrays(
            rule, decisions=np.zeros(1, np.int64), plays=np.zeros(arms), losses=np.zeros(arms), means=np.zeros(arms),
            widths=np.ones(arms), streams=np.zeros(arms, np.uint64), indices=np.zeros(arms),
            untried=np.full(1, arms, np.int64), chosen=np.zeros(1, np.int64),
        ))  # fmt: skip

    def repeated(self, seeds: Any) -> IndexCopies:
        """This one copy, once for each seed. Each arm draws from its own stretch of the seed's stream."""
        rule, decisions, *rest = self._arrays
        arrays = Arrays(rule, decisions.copy(), *(np.tile(array, len(seeds)) for array in rest))
        _start_streams(np.array(seeds, np.uint64), arrays.streams)
        return IndexCopies(arrays)

    def arrays(self) -> Arrays:
        """What a kernel takes."""
        if not all(array.flags.writeable for array in self._arrays[1:]):  # they came over a network
            self._arrays = Arrays._make([self._arrays.rule, *map(np.array, self._arrays[1:])])
        return self._arrays

    def check(self) -> None:
        """Nothing here can fail."""


@lean_kernel
def _start_streams(seeds: Any, streams: Any) -> None:
    arms = len(streams) // len(seeds)
    for at in range(len(seeds)):
        for arm in range(arms):
            streams[at * arms + arm] = advanced(seeds[at], arm * _DRAWS_PER_ARM)


@inline_in_order
def _propose_odds(copies: Arrays, cell: int) -> float:
    """X / (1 − X) for X from Beta(a, b), or `_REJECTED`. This is Cheng's algorithm BA, which has no branches."""
    a, b, width = 1 + copies.losses[cell], 1 + copies.plays[cell] - copies.losses[cell], copies.widths[cell]
    first, second = advanced(copies.streams[cell], 1), advanced(copies.streams[cell], 2)
    copies.streams[cell] = second
    u, v = lesser(as_uniform(first) + 2.0**-53, 1 - 2.0**-53), as_uniform(second) + 2.0**-53
    logit = fast_log(u / (1 - u))
    scaled = a * fast_exp(width * logit)
    fit = (a + b) * fast_log((a + b) / (b + scaled)) + (a * width + 1) * logit
    return float(scaled / b) if fit >= fast_log(4 * u * u * v) else _REJECTED


@inline
def _write_indices(copies: Arrays) -> None:
    indices = copies.indices
    if copies.rule == UCB:
        spread = math.sqrt(2 * math.log(max(copies.decisions[0], 1)))
        for cell in range(len(indices)):
            indices[cell] = copies.means[cell] - spread * copies.widths[cell]
        return
    for cell in range(len(indices)):
        indices[cell] = _propose_odds(copies, cell)
    for cell in range(len(indices)):
        while indices[cell] == _REJECTED:
            indices[cell] = _propose_odds(copies, cell)


@inline
def _first_least(values: Floats) -> int:
    best, least = 0, values[0]
    for i in range(len(values)):
        best = i if values[i] < least else best
        least = lesser(least, values[i])
    return best


@inline
def draw_each(copies: Arrays) -> None:
    """Choose an arm in every copy."""
    arms = len(copies.plays) // len(copies.chosen)
    _write_indices(copies)
    for at in range(len(copies.chosen)):
        first = at * arms
        if copies.rule == UCB and copies.untried[at]:  # they take turns, since under delay one can stay so for long
            arm = copies.decisions[0] % arms
            while copies.plays[first + arm] > 0:
                arm = (arm + 1) % arms
            copies.chosen[at] = arm
        else:
            copies.chosen[at] = _first_least(copies.indices[first : first + arms])
    copies.decisions[0] += 1


@inline
def learn(copies: Arrays, at: int, arms: int, arm: int, loss: float) -> None:
    """Learn one loss. Thompson sampling's posterior needs 0 or 1, so it tosses a coin with any other as its bias."""
    cell = at * arms + arm
    if copies.rule == THOMPSON:
        copies.streams[cell] = advanced(copies.streams[cell], 1)
        loss = 1.0 * (as_uniform(copies.streams[cell]) < loss)
    copies.untried[at] -= copies.plays[cell] == 0
    plays = copies.plays[cell] = copies.plays[cell] + 1
    losses = copies.losses[cell] = copies.losses[cell] + loss
    if copies.rule == UCB:
        copies.means[cell], copies.widths[cell] = losses / plays, 1 / math.sqrt(plays)
    else:
        a, b = 1 + losses, 1 + plays - losses
        copies.widths[cell] = math.sqrt((a + b - 2) / (2 * a * b - a - b)) if min(a, b) > 1 else 1.0


@lean_kernel
def draw_now(copies: Arrays) -> None:
    """`draw_each`, for Python."""
    draw_each(copies)


@lean_kernel
def learn_now(copies: Arrays, arm: int, loss: float) -> None:
    """`learn` in a single copy, for Python."""
    learn(copies, 0, len(copies.plays), arm, loss)
