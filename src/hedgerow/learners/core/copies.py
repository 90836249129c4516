"""Many copies of one new learner, for a kernel to play side by side.

A round is one long chain of dependent steps, which leaves the processor idle. So each step is taken for every copy
before the next begins, and the copies overlap.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.pointers import raise_failure
from hedgerow.learners.core.leader import Leader
from hedgerow.learners.core.leader_kernels import WEIGHTS


class LeaderCopies:
    """Copies of a leader, each a row of `states` and `tables`. They can be pickled between rounds."""

    def __init__(self, leader: Leader, count: int) -> None:
        self._leader = leader
        self._states: Any = leader.states.repeat(count)
        self._tables = leader.table[None].repeat(count, axis=0)

    def arrays(self) -> Any:
        """What a kernel takes, and hands on to the functions here and the learner's own steps."""
        # Arrays that came over a network can be read-only, and the addresses in them are another process's.
        self._states, self._tables = np.array(self._states), np.array(self._tables)
        for field in ("solver", "parameters"):
            self._states[field] = self._leader.states[field]
        return self._states, self._tables

    def check(self) -> None:
        """After a kernel has played: raise if the potential failed in any copy."""
        if not self._states["total_weight"].min() > 0:
            raise_failure(f"{self._leader.potential!r} gave no finite probabilities")


@inline
def weight_of(copies: Any, at: int, expert: int) -> float:
    """An expert's weight in a copy."""
    return float(copies.tables[at, WEIGHTS, expert])


@inline
def total_weight(copies: Any, at: int) -> float:
    """The sum of a copy's weights."""
    return float(copies.states[at].total_weight)


@inline
def likeliest(copies: Any, at: int) -> int:
    """The first of a copy's heaviest experts."""
    weights, best = copies.tables[at, WEIGHTS], 0
    for i in range(len(weights)):
        best = i if weights[i] > weights[best] else best
    return best
