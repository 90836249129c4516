"""Exp3 for any delays, which decides while the gate is closed.

Two leaders take turns. One plays a block of decisions at fixed weights while the other waits to hear the last of its
own block, and then learns it as one round. So neither ever plays on stale weights.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from hedgerow.compiled.jit import lean_kernel
from hedgerow.learners.bandits.bounds import CUSHION, HOLD
from hedgerow.learners.core.leader import Leader
from hedgerow.learners.core.leader_kernels import charge
from hedgerow.potentials.regularizers import Shannon
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Flags, Floats


@lean_kernel
def _charge(states: Any, table: Floats, losses: Floats, own: float) -> None:
    charge(states[0], table, losses, own)


class Reserve(Storable):
    """The second leader, and both leaders' blocks. The first leader is the bandit's own, which each call is given."""

    _saved: ClassVar[Fields] = {
        name: name for name in ("second", "estimates", "own_losses", "unheard", "turn", "turn_began")
    }

    def __init__(self, arms: int) -> None:
        self.second = Leader(Shannon(), arms, None, cushion=CUSHION, hold=HOLD)
        self.estimates, self.own_losses, self.unheard = np.zeros((2, arms)), [0.0, 0.0], [0, 0]
        self.turn = self.turn_began = 0

    def _next_turn(self) -> int:
        other = 1 - self.turn
        return other if self.unheard[self.turn] and not self.unheard[other] else self.turn

    def shares(self, first: Leader, allowed: Flags | None) -> Floats:
        """The next decision's probabilities, before the floor."""
        return (first, self.second)[self._next_turn()].probabilities(allowed)

    def count_decision(self, number: int) -> None:
        """After a draw from `shares`."""
        if self._next_turn() != self.turn:
            self.turn, self.turn_began = 1 - self.turn, number
        self.unheard[self.turn] += 1

    def learn(
        self, first: Leader, number: int, allowed: Flags | None, arm: int, probability: float, share: float, loss: float
    ) -> None:
        """Add a decision's importance-weighted loss to its block. An arm since removed is negative."""
        turn = self.turn if number >= self.turn_began else 1 - self.turn
        if arm >= 0:
            own = loss * share / probability
            self.own_losses[turn] += own
            self.estimates[turn, arm] += loss / probability
            if allowed is not None:
                self.estimates[turn, ~allowed] += own
        self.unheard[turn] = max(self.unheard[turn] - 1, 0)
        if not self.unheard[turn]:
            leader = (first, self.second)[turn]
            _charge(leader.states, leader.table, self.estimates[turn], self.own_losses[turn])
            self.estimates[turn], self.own_losses[turn] = 0.0, 0.0

    def add(self) -> None:
        """Append an arm."""
        self.second.add()
        self.estimates = np.column_stack([self.estimates, self.own_losses])

    def remove(self, position: int) -> None:
        """Drop an arm."""
        self.second.remove(position)
        self.estimates = np.ascontiguousarray(np.delete(self.estimates, position, axis=1))
