"""What keeps the guarantee: an unbiased estimate of the regret against each arm, which must stay within a budget.

With baseline b, a decision for arm I of probability q and reward r adds b − r to the estimate against every allowed
arm, and (r − b) / q more against I. Until r is heard, each part counts at its worst.
docs/proofs.md has the proof.
"""

from __future__ import annotations

import math
from typing import Any

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.learners.bandits.arms.rewards import evidence_of_rise
from hedgerow.support.checks import Floats

BUDGET = 12.0
"""Times √(arms × decisions). A smaller budget gives a better guarantee, for more exploring."""
FIRST_BUDGET = 4.0
"""For each arm, since one decision among equals can move an estimate by the number of arms."""
_USUAL_EVIDENCE = 4.0  # of a rise, by chance alone
_MOST_FOR_A_RISE = 0.1  # of an even share


@inline
def budget(state: Any, decisions: int, pending: int) -> float:
    """It has 1 for each pending decision, which is what counting it at its worst adds on average."""
    arms = state.most_arms
    return float(BUDGET * math.sqrt(arms * decisions) + FIRST_BUDGET * arms + pending + state.floor_cost)


@inline
def room_left(state: Any, decisions: int, pending: int) -> float:
    """What the budget leaves for an arm's own regret."""
    return budget(state, decisions, pending) - (float(state.common_regret) if state.discount == 1 else 0.0)


@inline
def room_taken(state: Any, arm: Any) -> float:
    """An arm's own regret. A discount gives up the fixed arm as a rival, so then the gate never closes."""
    return float(arm.own_regret) if state.discount == 1 else 0.0


@inline
def least_weight(state: Any, arm: Any, room: float, decisions: int) -> float:
    """The exploring that keeps an estimate's steps and its noise small beside its room, so that the gate stays open.

    An arm that seems to have risen is tried that much more often, to find out.
    """
    per_room = 1 / greater(room - room_taken(state, arm), 1.0)
    for_steps = 2 * per_room
    variance = state.variance * decisions / 2 + (1 - state.mean_reward) ** 2 * state.most_pending
    for_a_rise = lesser(for_steps * evidence_of_rise(arm) / _USUAL_EVIDENCE, _MOST_FOR_A_RISE / state.most_arms)
    return greater(greater(for_steps, variance * per_room * per_room), for_a_rise)


@inline
def add_regret(state: Any, arms: Any, allowed: Floats, arm: int, to_all: float, to_one: float) -> None:
    """Add to the estimates against the allowed arms, and against the one played."""
    if len(allowed) == 0:
        state.common_regret += to_all
    for k in range(len(allowed)):
        if 0 <= allowed[k] < len(arms):
            arms[int(allowed[k])].own_regret += to_all
    if arm >= 0:
        arms[arm].own_regret += to_one
