"""Many runs of one learner, side by side. Each run is a lane, with a row of every array.

A round is one long chain of dependent steps, which leaves the processor idle. So each of the learner's own steps is
taken for every lane before the next begins, and the lanes overlap.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.pointers import address_of, floats_at
from hedgerow.compiled.vector_math import greater
from hedgerow.learners.bandits.arms.kernels import (
    chances_of,
    charge_one,
    close_one,
    is_sparse,
    pick_arm,
    teaches,
    weigh,
    weight_limit,
    write_baselines,
    write_estimates,
)
from hedgerow.learners.bandits.estimators import hear
from hedgerow.learners.bandits.sampling import rebuild
from hedgerow.learners.core.leader_kernels import (
    LOSSES,
    SCRATCH,
    WEIGHTS,
    absorb,
    close_round,
    resettle,
    retune,
    shifted_sum,
)
from hedgerow.learners.experts.kernels import mean_within
from hedgerow.potentials import regularizer_kernels as power
from hedgerow.support.checks import Flags, Floats, Integers

EXACT, RANDOM, ADAPTIVE = range(3)
_PASSED = ("chance", "share", "loss", "inverse", "own", "limit", "surprise", "least")
_PASSED_IN_SOLVER = ("rate", "nu", "m0", "m1", "m2", "m3")
_FLOATS = [(name, "f8") for name in ("total", *_PASSED, *_PASSED_IN_SOLVER)]
LANE = np.dtype((np.record, [("learner", "u8"), ("nature", "u8"), ("arm", "i8"), *_FLOATS]))
"""The states of a lane's two random streams, the total of its mean losses, and what one step passes to the next."""


@inline
def _advanced(state: np.uint64) -> np.uint64:
    return np.add(state, np.uint64(0x9E3779B97F4A7C15))  # type: ignore[no-any-return]


@inline
def _as_uniform(state: np.uint64) -> float:
    """SplitMix64 (Steele, Lea and Flood). Setting up a NumPy generator takes as long as a thousand rounds."""
    state = np.multiply(state ^ (state >> np.uint64(30)), np.uint64(0xBF58476D1CE4E5B9))
    state = np.multiply(state ^ (state >> np.uint64(27)), np.uint64(0x94D049BB133111EB))
    return float(np.int64((state ^ (state >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


def next_uniform(address: int) -> float:
    """The next draw of the stream whose state is at this address."""
    cell = floats_at(address, 1)
    state = _advanced(np.float64(cell[0]).view(np.uint64))
    cell[0] = np.uint64(state).view(np.float64)
    return _as_uniform(state)


@inline
def _likeliest(weights: Floats) -> int:
    best = 0
    for i in range(len(weights)):
        best = i if weights[i] > weights[best] else best
    return best


@inline
def _drift(lane: Any, scale: float) -> float:
    """A guess at how much more than the learner's loss the solver's level will rise. It spares most second steps.

    The played arm's probability p becomes p / (1 + x)², and all arms take up the difference, at the rate Σ pᵢ^(3/2).
    """
    x = lane.surprise * math.sqrt(lane.share) / scale
    return float(lane.share * (0.5 * scale * x * (2 + x) / ((1 + x) ** 2 * greater(lane.m1, 1e-3)) - lane.surprise))


@inline
def _close_square_root(lanes: Any, states: Any, tables: Floats, taught: Any) -> None:
    """`close_round` for Tsallis at α = 1/2, whose solver is most of the default bandit's round."""
    reach = floats_at(states[0].parameters, 2)[1]
    for at in taught:
        lane, state = lanes[at], states[at]
        state.own = shifted_sum(state.own, state.least, lane.own)
        state.level += lane.own + _drift(lane, state.scale) - state.least
        state.least = lane.least
        lane.rate, lane.nu = power.first_guess(0.5, reach, lane.least, 1 / state.scale, state.level)
    for at in taught:
        lane = lanes[at]
        lane.m0, lane.m1, lane.m2, lane.m3 = power.moments(0.5, tables[at, LOSSES], lane.least, lane.rate, lane.nu)
    for at in taught:
        lane = lanes[at]
        nu, final = power.improve(0.5, lane.nu, lane.m0, lane.m1, lane.m2, lane.m3)
        lane.nu = nu if final else power.normaliser(0.5, tables[at, LOSSES], lane.least, lane.rate, nu)
    for at in taught:
        lane = lanes[at]
        power.write_weights(0.5, tables[at, LOSSES], lane.least, lane.rate, lane.nu, tables[at, WEIGHTS])
    for at in taught:
        lane, state = lanes[at], states[at]
        solved = (tables[at, LOSSES], lane.least, lane.rate, lane.nu, tables[at, WEIGHTS])
        state.total = power.conclude(0.5, reach, *solved, floats_at(address_of(state), 2))
    for at in taught:
        state = states[at]
        if state.per_gap > 0 and retune(state, shifted_sum(0.0, state.own, state.least + state.scale * state.value)):
            resettle(state, tables[at])


@inline
def _learn(
    lanes: Any, states: Any, tables: Floats, books: Any, trees: Floats, flags: Flags, square_root: bool, taught: Any
) -> None:
    """The steps of `learn_arm`, less the evidence for a certificate. `taught` is room for a list of lanes."""
    count = 0
    for at in range(len(lanes)):
        lane = lanes[at]
        lane.inverse, lane.own = weigh(states[at], books[at], lane.chance, lane.share, lane.loss)
        taught[count] = at
        count += teaches(states[at], books[at], lane.loss)  # a branch on the loss could not be predicted
    taught = taught[:count]
    if is_sparse(states[0], books[0], flags):
        for at in taught:
            lane = lanes[at]
            charge_one(states[at], tables[at], lane.arm, lane.loss * lane.inverse, lane.own)
        for at in taught:
            close_one(states[at], tables[at], trees[at], lanes[at].arm)
    else:
        for at in taught:
            lanes[at].limit = weight_limit(states[at], books[at], tables.shape[2])
        for at in taught:
            write_baselines(tables[at], books[at], flags, lanes[at].limit)
        for at in taught:
            lane = lanes[at]
            lane.surprise = (lane.loss - tables[at, SCRATCH, lane.arm]) * lane.inverse
            given = (lane.arm, lane.share, lane.loss, lane.inverse, lane.own)
            lane.own = write_estimates(states[at], tables[at], books[at], flags, *given)
        for at in taught:
            lanes[at].least = absorb(states[at], tables[at], tables[at, SCRATCH])[0]
        if square_root:
            _close_square_root(lanes, states, tables, taught)
        else:
            for at in taught:
                close_round(states[at], tables[at], lanes[at].least, lanes[at].own)
        for at in taught:
            rebuild(trees[at], tables[at, WEIGHTS])
    for at in range(len(lanes)):
        hear(books[at], lanes[at].loss, states[at].discount)


@inline
def _record(lanes: Any, arm_totals: Floats, mark: int, losses: Floats, arm_losses: Floats) -> None:
    for at in range(len(lanes)):
        losses[at, mark] = lanes[at].total
        for arm in range(arm_losses.shape[2]):
            arm_losses[at, mark, arm] = arm_totals[at, arm]


@inline
def _draw_loss(lane: Any, mean: float, kind: int) -> float:
    lane.nature = _advanced(lane.nature)
    return 1.0 * (_as_uniform(lane.nature) < mean) if kind == RANDOM else mean


@lean_kernel
def play_bandits(
    lanes: Any, states: Any, tables: Floats, arm_totals: Floats, kind: int, start: int, ends: Integers, means: Floats,
    marks: Integers, losses: Floats, arm_losses: Floats, books: Any, trees: Floats, scratch: Any, flags: Flags,
    square_root: bool,
) -> None:  # fmt: skip
    """Play these phases in every lane, drawing only the loss of the arm played. Write the totals at each mark.

    An `ADAPTIVE` adversary's losses go to `arm_totals`, and at each mark to `arm_losses`. `square_root` says that the
    potential is Tsallis at α = 1/2.
    """
    every_arm, arms, phase, mark = flags[:0], tables.shape[2], 0, 0
    for played in range(start + 1, ends[-1] + 1):
        phase += played > ends[phase]
        for at in range(len(lanes)):
            lanes[at].arm = pick_arm(books[at], trees[at], tables[at, WEIGHTS], states[at].total, arms, every_arm)
        for at in range(len(lanes)):
            lane = lanes[at]
            lane.chance, lane.share = chances_of(books[at], tables[at, WEIGHTS, lane.arm], states[at].total, arms)
            if kind == ADAPTIVE:
                target = _likeliest(tables[at, WEIGHTS])
                arm_totals[at, target] += 1
                mean = 1.0 * (lane.arm == target)
            else:
                mean = means[phase, lane.arm]
            lane.loss = _draw_loss(lane, mean, kind)
            lane.total += mean
        _learn(lanes, states, tables, books, trees, every_arm, square_root, scratch)
        if mark < len(marks) and played == marks[mark]:
            _record(lanes, arm_totals, mark, losses, arm_losses)
            mark += 1


@lean_kernel
def play_experts(
    lanes: Any, states: Any, tables: Floats, arm_totals: Floats, kind: int, start: int, ends: Integers, means: Floats,
    marks: Integers, losses: Floats, arm_losses: Floats,
) -> None:  # fmt: skip
    """`play_bandits`, with full information."""
    phase, mark = 0, 0
    for played in range(start + 1, ends[-1] + 1):
        phase += played > ends[phase]
        for at in range(len(lanes)):
            lane, weights, row = lanes[at], tables[at, WEIGHTS], tables[at, SCRATCH]
            target, suffered = _likeliest(weights) if kind == ADAPTIVE else -1, 0.0
            for i in range(len(row)):
                mean = 1.0 * (i == target) if kind == ADAPTIVE else means[phase, i]
                suffered += weights[i] * mean
                row[i] = _draw_loss(lane, mean, kind)
            lane.total += suffered / states[at].total
            if kind == ADAPTIVE:
                arm_totals[at, target] += 1
        for at in range(len(lanes)):
            lanes[at].least, weighted, low, high = absorb(states[at], tables[at], tables[at, SCRATCH])
            lanes[at].own = mean_within(weighted, states[at].total, low, high)
        for at in range(len(lanes)):
            close_round(states[at], tables[at], lanes[at].least, lanes[at].own)
        if mark < len(marks) and played == marks[mark]:
            _record(lanes, arm_totals, mark, losses, arm_losses)
            mark += 1
