"""Fixed Share, as its textbook states it. Every loss is in [0, 1]."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import fast_exp, least_of
from hedgerow.learners.core.certificate import Trace
from hedgerow.support.checks import Floats, Integers, as_count, as_floats, as_number, require_unit


@inline
def _learn(weights: Floats, losses: Floats, scale: float, share: float) -> None:
    least, total = least_of(losses), 0.0
    for i in range(len(weights)):
        weights[i] *= fast_exp((least - losses[i]) / scale)
        total += weights[i]
    for i in range(len(weights)):
        weights[i] = (1 - share) / total * weights[i] + share / len(weights)


@lean_kernel
def _play(weights: Floats, scale: float, share: float, losses: Floats, heard: Integers, played: Floats) -> None:
    """Write each round's weights to `played`. After round t, the first `heard[t]` rows of losses have been learnt."""
    learnt = 0
    for t in range(len(played)):
        for i in range(len(weights)):
            played[t, i] = weights[i]
        while learnt < heard[t]:
            _learn(weights, losses[learnt], scale, share)
            learnt += 1


class FixedShare:
    """Hedge, after each step of which a `share` of the weight is spread evenly (Herbster and Warmuth).

    By default it is tuned to a rival that `switches` this many times in `horizon` rounds: the share is the rate of
    switching, up to a half, and the scale minimises the guarantee.
    """

    feedback = "full"

    def __init__(
        self, arms: int, *, horizon: int | None = None, switches: int = 1, share: float | None = None,
        scale: float | None = None,
    ) -> None:  # fmt: skip
        self.size, self.rounds = as_count(arms, "the number of arms"), 0
        if horizon is None and (share is None or scale is None):
            raise ValueError("Fixed Share is tuned to the number of rounds; give that, or both a share and a scale")
        rounds, switches = max(horizon or 0, 2), as_count(switches, "switches")
        if share is None:
            share = min(switches / (rounds - 1), 0.5)
        self.share = as_number(share, "share", least=1e-100, below=1)
        if scale is None:
            scale = math.sqrt(rounds / (8 * self._surprise(rounds, switches)))
        self.scale = as_number(scale, "scale", above=0, least=1e-100)
        self._weights, self._unheard = np.full(self.size, 1 / self.size), np.zeros((0, self.size))

    def __repr__(self) -> str:
        return f"FixedShare({self.size}, share={self.share:g}, scale={self.scale:g})"

    def probabilities(self) -> Floats:
        """The weight of each arm."""
        return self._weights.copy()

    def update(self, losses: ArrayLike) -> float:
        """Learn one loss for each arm, and return the learner's expected loss."""
        return float(self.run(as_floats(losses, "losses", (self.size,))[None]).losses[0])

    def run(self, losses: ArrayLike, unheard: ArrayLike = 0) -> Trace:
        """Play rounds × arms of losses. After round t, the latest `unheard[t]` rounds are not yet learnt from."""
        table = require_unit(as_floats(losses, "losses", (None, self.size)), "losses")
        waiting = np.broadcast_to(np.asarray(unheard, np.int64), len(table))
        if (waiting < 0).any():
            raise ValueError("unheard must not be negative")
        rows, played = np.concatenate([self._unheard, table]), np.empty(table.shape)
        heard = np.arange(len(self._unheard), len(rows)) + 1 - waiting
        _play(self._weights, self.scale, self.share, rows, heard, played)
        self._unheard, self.rounds = rows[heard.max(initial=0) :], self.rounds + len(table)
        return Trace(losses=np.einsum("ti,ti->t", played, table), weights=played)

    def _surprise(self, rounds: int, switches: int) -> float:
        """Fixed Share is Hedge over sequences of arms. This bounds −ln of the prior of one with so few switches."""
        per_switch, per_stay = math.log(self.size / self.share), -math.log1p(-self.share)
        extra = min(switches, rounds - 1) * max(per_switch - per_stay, 0.0)
        return math.log(self.size) + (rounds - 1) * per_stay + extra

    def guarantee_after(self, rounds: int, switches: int) -> float:
        """Hedge's bound, against every sequence of arms with at most this many switches, if feedback is prompt."""
        return self.scale * self._surprise(rounds, switches) + rounds / (8 * self.scale)

    def design(self) -> tuple[Any, ...]:
        """A value that is equal for two new learners if they will learn alike."""
        return self.share, self.scale
