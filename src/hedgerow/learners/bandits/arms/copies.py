"""Copies of a `Bandit` side by side; see `learners.core.copies`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.pointers import Routine, address_of, floats_at, python_address_of
from hedgerow.compiled.vector_math import greater
from hedgerow.learners.bandits.arms.kernels import (
    chances_of,
    charge_one,
    close_one,
    is_sparse,
    pick_place,
    teaches,
    weigh,
    weight_limit,
    write_baselines,
    write_estimates,
)
from hedgerow.learners.bandits.estimators import count_loss
from hedgerow.learners.bandits.sampling import rebuild
from hedgerow.learners.core.copies import LeaderCopies
from hedgerow.learners.core.leader import Leader
from hedgerow.learners.core.leader_kernels import (
    LOSSES,
    SCRATCH,
    WEIGHTS,
    add_losses,
    finish_round,
    retune,
    shifted_sum,
    solve_again,
)
from hedgerow.learners.core.streams import next_uniform
from hedgerow.potentials import regularizer_kernels as power
from hedgerow.potentials.regularizers import Tsallis
from hedgerow.support.checks import Flags, Floats

_PASSED = (
    "loss",
    "chance",
    "share",
    "inverse",
    "own",
    "limit",
    "surprise",
    "least",
    "rate",
    "nu",
    "m0",
    "m1",
    "m2",
    "m3",
)
STEP = np.dtype((np.record, [("arm", "i8"), *((name, "f8") for name in _PASSED)]))
"""What one step of a copy's round passes to the next."""
_STREAM = Routine(int)


class Arrays(NamedTuple):
    states: Any
    tables: Floats
    scalars: Any
    trees: Floats
    steps: Any
    taught: Any
    """Room to list the copies whose weights change in this round."""
    every_arm: Flags
    square_root: bool
    """Whether the potential is Tsallis at α = 1/2."""


class BanditCopies(LeaderCopies):
    """In each round, call `draw_each`, read each `steps[at].arm`, set its `loss`, and call `learn_each`."""

    feedback_width = 4
    """How many numbers `put_aside` keeps for each copy."""

    def __init__(self, leader: Leader, scalars: Any, tree: Floats, seeds: Any) -> None:
        super().__init__(leader, len(seeds))
        self._scalars, self._trees = scalars.repeat(len(seeds)), tree[None].repeat(len(seeds), axis=0)
        self._streams = np.array(seeds, np.uint64)

    def arrays(self) -> Arrays:
        states, tables = super().arrays()
        self._scalars, self._trees, self._streams = (
            np.array(self._scalars),
            np.array(self._trees),
            np.array(self._streams),
        )
        self._scalars["next_uniform"] = _STREAM.compiled(next_uniform).address
        self._scalars["generator"] = python_address_of(self._streams) + self._streams.itemsize * np.arange(len(states))
        return Arrays(
            states, tables, self._scalars, self._trees, steps=np.zeros(len(states), STEP),
            taught=np.empty(len(states), np.uint64), every_arm=np.zeros(0, np.bool_),
            square_root=self._leader.potential == Tsallis(0.5),
        )  # fmt: skip


@inline
def _drift(step: Any, scale: float) -> float:
    """A guess at how much more than the learner's loss the solver's level will rise. It spares most second steps.

    The played arm's probability p becomes p / (1 + x)², and all arms take up the difference, at the rate Σ pᵢ^(3/2).
    """
    x = step.surprise * math.sqrt(step.share) / scale
    return float(step.share * (0.5 * scale * x * (2 + x) / ((1 + x) ** 2 * greater(step.m1, 1e-3)) - step.surprise))


@inline
def _close_square_root(steps: Any, states: Any, tables: Floats, taught: Any) -> None:
    """`finish_round` for Tsallis at α = 1/2, whose solver is most of the round."""
    reach = floats_at(states[0].parameters, 2)[1]
    for at in taught:
        step, state = steps[at], states[at]
        state.own_loss = shifted_sum(state.own_loss, state.least_loss, step.own)
        state.level += step.own + _drift(step, state.scale) - state.least_loss
        state.least_loss = step.least
        step.rate, step.nu = power.first_guess(0.5, reach, step.least, 1 / state.scale, state.level)
    for at in taught:
        step = steps[at]
        step.m0, step.m1, step.m2, step.m3 = power.moments(0.5, tables[at, LOSSES], step.least, step.rate, step.nu)
    for at in taught:
        step = steps[at]
        nu, final = power.improve(0.5, step.nu, step.m0, step.m1, step.m2, step.m3)
        step.nu = nu if final else power.normaliser(0.5, tables[at, LOSSES], step.least, step.rate, nu)
    for at in taught:
        step, state = steps[at], states[at]
        solved = (tables[at, LOSSES], step.least, step.rate, step.nu, tables[at, WEIGHTS])
        state.total_weight = power.conclude(0.5, reach, *solved, floats_at(address_of(state), 2))
    for at in taught:
        state = states[at]
        if state.scale_per_gap > 0 and retune(
            state, shifted_sum(0.0, state.own_loss, state.least_loss + state.scale * state.value)
        ):
            solve_again(state, tables[at])


@inline
def draw_each(copies: Arrays) -> None:
    """Start the round in every copy."""
    states, tables, scalars, trees = copies.states, copies.tables, copies.scalars, copies.trees
    for at in range(len(states)):
        weights, total = tables[at, WEIGHTS], states[at].total_weight
        copies.steps[at].arm = pick_place(scalars[at], trees[at], weights, total)
    for at in range(len(states)):
        step = copies.steps[at]
        weight, total = tables[at, WEIGHTS, step.arm], states[at].total_weight
        step.chance, step.share = chances_of(scalars[at], weight, total, tables.shape[2])


@inline
def put_aside(copies: Arrays, rows: Floats) -> None:
    """Keep each copy's decision and its loss, to be learnt later."""
    for at in range(len(rows)):
        step = copies.steps[at]
        rows[at, 0], rows[at, 1], rows[at, 2], rows[at, 3] = step.arm, step.chance, step.share, step.loss


@inline
def take_up(copies: Arrays, rows: Floats) -> None:
    """Have `learn_each` learn what was put aside."""
    for at in range(len(rows)):
        step = copies.steps[at]
        step.arm, step.chance, step.share, step.loss = int(rows[at, 0]), rows[at, 1], rows[at, 2], rows[at, 3]


@inline
def learn_each(copies: Arrays) -> None:
    """Finish the round in every copy: the steps of `learn_arm`, less the martingales of a certificate."""
    states, tables, scalars, trees, steps, taught, flags, square_root = copies
    count = 0
    for at in range(len(steps)):
        step = steps[at]
        step.inverse, step.own = weigh(states[at], scalars[at], step.chance, step.share, step.loss)
        taught[count] = at
        count += teaches(states[at], scalars[at], step.loss)  # a branch on the loss could not be predicted
    taught = taught[:count]
    if is_sparse(states[0], scalars[0], flags):
        for at in taught:
            step = steps[at]
            charge_one(states[at], tables[at], step.arm, step.loss * step.inverse, step.own)
        for at in taught:
            close_one(states[at], tables[at], trees[at], steps[at].arm)
    else:
        for at in taught:
            steps[at].limit = weight_limit(states[at], scalars[at], tables.shape[2])
        for at in taught:
            write_baselines(tables[at], scalars[at], flags, steps[at].limit)
        for at in taught:
            step = steps[at]
            step.surprise = (step.loss - tables[at, SCRATCH, step.arm]) * step.inverse
            given = (step.arm, step.share, step.loss, step.inverse, step.own)
            step.own = write_estimates(states[at], tables[at], scalars[at], flags, *given)
        for at in taught:
            steps[at].least = add_losses(states[at], tables[at], tables[at, SCRATCH])[0]
        if square_root:
            _close_square_root(steps, states, tables, taught)
        else:
            for at in taught:
                finish_round(states[at], tables[at], steps[at].least, steps[at].own)
        if trees.size:
            for at in taught:
                rebuild(trees[at], tables[at, WEIGHTS])
    for at in range(len(steps)):
        count_loss(scalars[at], steps[at].loss, states[at].discount)
