"""Copies of `Experts` side by side; see `learners.core.copies`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.learners.core.copies import LeaderCopies
from hedgerow.learners.core.leader_kernels import SCRATCH, add_losses, finish_round
from hedgerow.learners.experts.kernels import mean_within
from hedgerow.support.checks import Floats


class Arrays(NamedTuple):
    states: Any
    tables: Floats
    least: Floats
    own: Floats


class ExpertsCopies(LeaderCopies):
    """In each round, call `set_loss` for every copy and expert, and then `learn_each`."""

    @property
    def feedback_width(self) -> int:
        """How many numbers `put_aside` keeps for each copy."""
        return len(self._leader)

    def arrays(self) -> Arrays:
        states, tables = super().arrays()
        return Arrays(states, tables, np.empty(len(states)), np.empty(len(states)))


@inline
def set_loss(copies: Arrays, at: int, expert: int, loss: float) -> None:
    """Give an expert in a copy its loss for this round."""
    copies.tables[at, SCRATCH, expert] = loss


@inline
def put_aside(copies: Arrays, rows: Floats) -> None:
    """Keep each copy's losses, to be learnt later."""
    for at in range(len(rows)):
        for i in range(rows.shape[1]):
            rows[at, i] = copies.tables[at, SCRATCH, i]


@inline
def take_up(copies: Arrays, rows: Floats) -> None:
    """Have `learn_each` learn what was put aside."""
    for at in range(len(rows)):
        for i in range(rows.shape[1]):
            set_loss(copies, at, i, rows[at, i])


@inline
def learn_each(copies: Arrays) -> None:
    """Finish the round in every copy."""
    states, tables, least, own = copies
    for at in range(len(states)):
        least[at], weighted, low, high = add_losses(states[at], tables[at], tables[at, SCRATCH])
        own[at] = mean_within(weighted, states[at].total_weight, low, high)
    for at in range(len(states)):
        finish_round(states[at], tables[at], least[at], own[at])
