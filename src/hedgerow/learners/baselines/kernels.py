"""Rounds of the baselines.

A `play` kernel's `rows` hold the feedback of earlier rounds that is still unheard, and then a row for each round to
play. After its round t, the first `heard[t]` rows have been learnt.
"""

from __future__ import annotations

import math

import numpy as np

from hedgerow.compiled.jit import inline, kernel, lean_kernel
from hedgerow.compiled.vector_math import fast_exp, greater, least_of
from hedgerow.support.checks import Floats, Integers

THOMPSON, UCB = range(2)
PLAYS, LOSSES = range(2)
"""The rows of a bandit's tallies."""
ARM, LOSS = range(2)
"""The columns of a bandit's feedback."""


@kernel
def _least_posterior_draw(tallies: Floats, generator: np.random.Generator) -> int:
    best, least = 0, math.inf
    for arm in range(tallies.shape[1]):
        losses = tallies[LOSSES, arm]
        draw = generator.beta(1 + losses, 1 + tallies[PLAYS, arm] - losses)
        if draw < least:
            best, least = arm, draw
    return best


@inline
def _least_confidence_bound(tallies: Floats, decisions: int) -> int:
    arms = tallies.shape[1]
    if least_of(tallies[PLAYS]) == 0:  # take turns among the unheard, since under delay one could be so for long
        arm: int = decisions % arms
        while tallies[PLAYS, arm] > 0:
            arm = (arm + 1) % arms
        return arm
    best, least, spread = 0, math.inf, 2 * math.log(decisions)
    for arm in range(arms):
        plays = tallies[PLAYS, arm]
        bound = tallies[LOSSES, arm] / plays - math.sqrt(spread / plays)
        if bound < least:
            best, least = arm, bound
    return best


@kernel
def choose_arm(rule: int, tallies: Floats, decisions: int, generator: np.random.Generator) -> int:
    """The arm to play after this many decisions."""
    if rule == THOMPSON:
        return _least_posterior_draw(tallies, generator)
    return _least_confidence_bound(tallies, decisions)


@kernel
def sample_arms(rule: int, tallies: Floats, decisions: int, generator: np.random.Generator, arms: Integers) -> None:
    """`choose_arm`, many times over."""
    for at in range(len(arms)):
        arms[at] = choose_arm(rule, tallies, decisions, generator)


@kernel
def tally(rule: int, tallies: Floats, arm: int, loss: float, generator: np.random.Generator) -> None:
    """Learn one loss. Thompson sampling's posterior needs 0 or 1, so it tosses a coin with any other as its bias."""
    if rule == THOMPSON and 0 < loss < 1:
        loss = 1.0 * (generator.random() < loss)
    tallies[PLAYS, arm] += 1
    tallies[LOSSES, arm] += loss


@kernel
def play_arms(
    rule: int, tallies: Floats, decisions: int, generator: np.random.Generator, losses: Floats, rows: Floats,
    heard: Integers,
) -> None:  # fmt: skip
    """Play rounds × arms of losses, and write each round's arm and loss to its row."""
    earlier, learnt = len(rows) - len(losses), 0
    for t in range(len(losses)):
        arm = choose_arm(rule, tallies, decisions + t, generator)
        rows[earlier + t, ARM], rows[earlier + t, LOSS] = arm, losses[t, arm]
        while learnt < heard[t]:
            tally(rule, tallies, int(rows[learnt, ARM]), rows[learnt, LOSS], generator)
            learnt += 1


@inline
def _share(weights: Floats, losses: Floats, scale: float, share: float) -> None:
    least, total = least_of(losses), 0.0
    for i in range(len(weights)):
        weights[i] *= fast_exp((least - losses[i]) / scale)
        total += weights[i]
    kept = (1 - share) / greater(total, 1e-300)
    for i in range(len(weights)):
        weights[i] = kept * weights[i] + share / len(weights)


@lean_kernel
def play_fixed_share(
    weights: Floats, scale: float, share: float, rows: Floats, heard: Integers, played: Floats
) -> None:  # fmt: skip
    """Write each round's weights to `played`."""
    learnt = 0
    for t in range(len(played)):
        for i in range(len(weights)):
            played[t, i] = weights[i]
        while learnt < heard[t]:
            _share(weights, rows[learnt], scale, share)
            learnt += 1
