"""Many runs of one bandit, side by side. Each run is a lane, with a row of every array.

A round is one long chain of dependent steps. Lanes take turns so that the processor can overlap their chains.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hedgerow.learners.bandits.arm_kernels import draw_arm, learn_arm
from hedgerow.learners.leader_kernels import WEIGHTS
from hedgerow.support.checks import Flags, Floats, Integers
from hedgerow.support.jit import inline, lean_kernel
from hedgerow.support.pointers import floats_at

EXACT, RANDOM, ADAPTIVE = range(3)
_ROUND = [("arm", "i8"), ("chance", "f8"), ("share", "f8"), ("loss", "f8")]
LANE = np.dtype((np.record, [("learner", "u8"), ("nature", "u8"), *_ROUND, ("total", "f8")]))
"""The states of a lane's two random streams, the round being played, and the total of the mean losses suffered."""
_TOGETHER = 8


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


@lean_kernel
def play(
    lanes: Any, states: Any, tables: Floats, books: Any, trees: Floats, evidence: Floats, flags: Flags, kind: int,
    start: int, ends: Integers, means: Floats, marks: Integers, losses: Floats, arm_totals: Floats, arm_losses: Floats,
) -> None:  # fmt: skip
    """Play these phases in every lane, drawing only the loss of the arm played. Write the totals at each mark.

    An `ADAPTIVE` adversary's losses go to `arm_totals`, and at each mark to `arm_losses`.
    """
    every_arm = flags[:0]
    for first in range(0, len(lanes), _TOGETHER):
        last, phase, mark = min(first + _TOGETHER, len(lanes)), 0, 0
        for played in range(start + 1, ends[-1] + 1):
            phase += played > ends[phase]
            for at in range(first, last):
                lane = lanes[at]
                lane.arm, lane.chance, lane.share = draw_arm(states[at], tables[at], books[at], trees[at], every_arm)
                if kind == ADAPTIVE:
                    target = _likeliest(tables[at, WEIGHTS])
                    arm_totals[at, target] += 1
                    mean = 1.0 * (lane.arm == target)
                else:
                    mean = means[phase, lane.arm]
                lane.nature = _advanced(lane.nature)
                lane.loss = 1.0 * (_as_uniform(lane.nature) < mean) if kind == RANDOM else mean
                lane.total += mean
            for at in range(first, last):
                lane = lanes[at]
                learn_arm(
                    states[at], tables[at], books[at], trees[at], evidence, every_arm,
                    lane.arm, lane.chance, lane.share, lane.loss,
                )  # fmt: skip
            if mark < len(marks) and played == marks[mark]:
                for at in range(first, last):
                    losses[at, mark] = lanes[at].total
                    for arm in range(arm_losses.shape[2]):
                        arm_losses[at, mark, arm] = arm_totals[at, arm]
                mark += 1
