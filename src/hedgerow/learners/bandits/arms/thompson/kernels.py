"""Rounds of the default bandit.

`allowed` lists positions in order, as floats so that a ticket can share it. An empty list allows all.
Feedback only adds to sums and to the queue. The weights are solved when a decision needs them.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from hedgerow.compiled.bundles import bundle_reader
from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import greater
from hedgerow.learners.bandits.arms import timeline
from hedgerow.learners.bandits.arms.kernels import QUEUE_FULL, SHARED_ARRAYS, chances_of, pick_place
from hedgerow.learners.bandits.arms.rewards import add_reward, forget_rewards, shows_change
from hedgerow.learners.bandits.arms.thompson import beliefs, gate
from hedgerow.learners.bandits.arms.thompson.state import ARM, POSITIONS, SHARES, STATE, STEPS, WEIGHTS
from hedgerow.learners.bandits.arms.thompson.weights import write_shares
from hedgerow.learners.bandits.arms.timeline import DROPPED, NO_ARM
from hedgerow.learners.bandits.estimators import Scalars, count_loss, update_lower_bound
from hedgerow.learners.bandits.sampling import rebuild, repair, total_of
from hedgerow.support.checks import Flags, Floats, Integers

ARRAYS = ((STATE, 1), (ARM, 1), (float, 2), (float, 1), *SHARED_ARRAYS)
"""The kinds in the bundle that `draw`, `learn` and `play` take."""
_unbundle = bundle_reader(ARRAYS)

Draw: TypeAlias = tuple[int, float, float, int]
"""The arm, its probability, its share before the floor, and the decision's number. A plain tuple returns sooner."""

GATE_CLOSED = -2
"""In place of an arm: the reserve must make this decision."""
SAMPLED = -1.0
"""In place of a ticket's share: the sampler made this decision."""
LIKELY_CHANGE = 50.0
"""The sampler's alarm. A false one costs little, since the past still counts if the order seems to hold."""
_HEADROOM = 1.1  # the most that the weights may sum to between solves
_MOVEMENT = 1.0
_ARMS_PER_MOVE = 4  # a fit costs O(arms), so it waits for moves in proportion


@inline
def _pending(bandit: Scalars, clock: Any) -> int:
    return int(bandit.issued - bandit.heard - clock.dropped)


@inline
def _fit(state: Any, arms: Any, table: Floats, clock: Any) -> None:
    """Bring the beliefs up to date, if the counts have moved."""
    has_moved = state.movement >= _MOVEMENT and state.moves * _ARMS_PER_MOVE >= len(arms)
    if has_moved or not state.is_fitted:
        state.counts_held = clock.held > 0 and beliefs.held_look_fair(arms)
        beliefs.weigh_hypotheses(state, arms)
        for i in range(len(arms)):
            table[STEPS, i] = 1 / math.sqrt(arms[i].count + 1)
        state.movement, state.moves, state.is_fitted, state.is_solved = 0.0, 0, True, False


@inline
def _risk(state: Any, bandit: Scalars, arm: Any, weight: float, count: int) -> float:
    """An arm's own regret after one more decision, at worst, while the weights sum to at most the headroom."""
    return gate.room_taken(state, arm) + _HEADROOM / chances_of(bandit, weight, 1.0, count)[0]


@inline
def _solve(state: Any, arms: Any, table: Floats, bandit: Scalars, positions: Floats, room: float) -> float:
    """Write these arms' weights, which sum to 1, to the start of `table[SHARES]`. Return the greatest `_risk`."""
    count, riskiest = len(positions), -math.inf
    shares = table[SHARES][:count]
    write_shares(state, arms, table, positions)
    for k in range(count):
        shares[k] = greater(shares[k], gate.least_weight(state, arms[int(positions[k])], room, bandit.issued))
    per_total = 1 / total_of(shares)
    for k in range(count):
        shares[k] *= per_total
        riskiest = greater(riskiest, _risk(state, bandit, arms[int(positions[k])], shares[k], count))
    return riskiest


@inline
def prepare(state: Any, arms: Any, table: Floats, tree: Floats, bandit: Scalars, clock: Any, allowed: Floats) -> bool:
    """Have the weights ready: in `table[SHARES]` under a mask, or else in `table[WEIGHTS]`. Is the gate open?"""
    _fit(state, arms, table, clock)
    state.most_arms = max(state.most_arms, len(arms))
    state.most_pending = max(state.most_pending, _pending(bandit, clock))
    room, is_masked = gate.room_left(state, bandit.issued, _pending(bandit, clock)), len(allowed) > 0
    if not is_masked:
        if state.is_solved and state.riskiest <= room and state.total_weight <= _HEADROOM:
            return True
        allowed = table[POSITIONS]
        for i in range(len(arms)):
            allowed[i] = i
    riskiest = _solve(state, arms, table, bandit, allowed, room)
    if not is_masked:
        for i in range(len(arms)):
            table[WEIGHTS, i] = table[SHARES, i]
        rebuild(tree, table[WEIGHTS])
        state.riskiest, state.total_weight, state.is_solved = riskiest, 1.0, True
    return riskiest <= room


@inline
def _keep_room(state: Any, arms: Any, table: Floats, tree: Floats, bandit: Scalars, clock: Any, arm: int) -> None:
    """After a decision has used some of an arm's room, raise its weight to fit the rest, in O(log K)."""
    room = gate.room_left(state, bandit.issued, _pending(bandit, clock))
    least = gate.least_weight(state, arms[arm], room, bandit.issued)
    if table[WEIGHTS, arm] < least:
        table[WEIGHTS, arm] = least
        state.total_weight = repair(tree, table[WEIGHTS], arm)
    state.riskiest = greater(state.riskiest, _risk(state, bandit, arms[arm], table[WEIGHTS, arm], len(arms)))


@inline
def draw_arm(
    state: Any, arms: Any, table: Floats, tree: Floats, bandit: Scalars, clock: Any, queue: Any, allowed: Floats
) -> Draw:
    """The share is `SAMPLED`. A negative arm says why none was drawn."""
    if timeline.is_full(clock, queue):
        return QUEUE_FULL, 0.0, 0.0, 0
    is_masked = len(allowed) > 0
    if is_masked:
        state.unmasked_since = clock.issued + 1
    if not prepare(state, arms, table, tree, bandit, clock, allowed):
        return GATE_CLOSED, 0.0, 0.0, 0
    weights, total = (table[SHARES][: len(allowed)], 1.0) if is_masked else (table[WEIGHTS], state.total_weight)
    count = len(weights)
    place = pick_place(bandit, tree[: 0 if is_masked else len(tree)], weights, total)
    arm, probability = int(allowed[place]) if is_masked else place, chances_of(bandit, weights[place], total, count)[0]
    state.floor_cost += count * bandit.floor
    gate.add_regret(state, arms, allowed, arm, state.mean_reward, (1 - state.mean_reward) / probability)
    state.riskiest += is_masked
    if state.is_solved:
        _keep_room(state, arms, table, tree, bandit, clock, arm)
    return arm, probability, SAMPLED, timeline.enqueue(clock, queue, arm, len(allowed) != 1)


@inline
def _hold(arm: Any, reward: float, times: float) -> None:
    arm.held_count += times
    arm.held_total += times * reward
    arm.held_squares += times * reward * reward
    if arm.held_count <= 0:  # so that no rounding is left behind
        arm.held_count = arm.held_total = arm.held_squares = 0.0


@inline
def _count(state: Any, arms: Any, arm: int, reward: float) -> None:
    if state.discount < 1:
        beliefs.fade(state, arms)
    add_reward(arms[arm], reward)


@inline
def _note_movement(state: Any, table: Floats, arm: int) -> None:
    """Once as a reward arrives, and once as it leaves the queue, since either can be what moves the beliefs."""
    state.movement += table[STEPS, arm]
    state.moves += 1


@inline
def _shows_common_change(state: Any, number: int, reward: float) -> bool:
    """Test all the arms' rewards together. No arm's own test sees a drift while the lead is changing hands.

    Masks and the learner's own exploring move this mean too. So it needs no masks, and a last change that was a drift.
    """
    if state.upset > 0.5 or number < state.unmasked_since:
        forget_rewards(state)
        return False
    has_moved = shows_change(state, reward, LIKELY_CHANGE, 1)
    add_reward(state, reward)
    return has_moved


@inline
def _learn_in_order(state: Any, arms: Any, table: Floats, clock: Any, queue: Any, tallies: Any) -> None:
    while timeline.can_advance(clock, queue):
        arm, reward = timeline.advance(clock, queue, tallies)
        if arm != NO_ARM:
            _hold(arms[arm], reward, -1.0)
            surprise, rate = reward - state.mean_reward, 1 / (clock.head + 1)
            state.mean_reward += surprise * greater(rate, 0.01)
            state.variance += (surprise * surprise - state.variance) * greater(rate, 0.001)
            is_common = _shows_common_change(state, clock.head - 1, reward)
            if is_common or shows_change(arms[arm], reward, LIKELY_CHANGE, len(arms)):
                beliefs.note_change(state, arms)
                state.since, state.is_fitted = clock.head, False
            else:
                _count(state, arms, arm, reward)
                _note_movement(state, table, arm)


@inline
def _count_for_certificate(
    bandit: Scalars, martingales: Any, allowed: Floats, arm: int, probability: float, loss: float
) -> None:
    """For the high-probability bound. Under a mask, every arm is excused the loss, and the allowed take it back."""
    if len(allowed):
        bandit.excused += loss
    for k in range(len(allowed)):
        if 0 <= allowed[k] < len(martingales):
            martingales[int(allowed[k])].excused -= loss
    if arm != NO_ARM:
        update_lower_bound(martingales[arm], loss / probability)
    count_loss(bandit, loss, 1.0)


@inline
def learn_arm(
    state: Any, arms: Any, table: Floats, bandit: Scalars, martingales: Any, clock: Any, queue: Any, tallies: Any,
    allowed: Floats, arm: int, probability: float, share: float, number: int, had_rivals: bool, loss: float,
) -> None:  # fmt: skip
    """Learn a decision's loss in [0, 1], or that it was `DROPPED`."""
    reward = timeline.reward_of(loss)
    if reward != DROPPED:
        _count_for_certificate(bandit, martingales, allowed, arm, probability, loss)
    if share == SAMPLED:
        heard = state.mean_reward if reward == DROPPED else reward
        gate.add_regret(state, arms, allowed, arm, -heard, (heard - 1) / probability)
    timeline.set_deadline(clock)
    _learn_in_order(state, arms, table, clock, queue, tallies)
    is_held = timeline.receive(clock, queue, tallies, number, arm, had_rivals, reward)
    if arm != NO_ARM and reward != DROPPED and number >= state.since:
        _note_movement(state, table, arm)
        if is_held:
            _hold(arms[arm], reward, 1.0)
        else:
            _count(state, arms, arm, reward)
    _learn_in_order(state, arms, table, clock, queue, tallies)


@lean_kernel
def draw(arrays: Any, allowed: Floats) -> Draw:
    """`draw_arm`, for Python."""
    states, arms, table, tree, scalars, _, clocks, queue, _ = _unbundle(arrays)
    return draw_arm(states[0], arms, table, tree, scalars[0], clocks[0], queue, allowed)


@lean_kernel
def learn(
    arrays: Any, allowed: Floats, arm: int, probability: float, share: float, number: int, had_rivals: bool, loss: float
) -> None:
    """`learn_arm`, for Python."""
    states, arms, table, _, scalars, martingales, clocks, queue, tallies = _unbundle(arrays)
    state, bandit, clock = states[0], scalars[0], clocks[0]
    learn_arm(
        state, arms, table, bandit, martingales, clock, queue, tallies, allowed, arm, probability, share, number,
        had_rivals, loss,
    )  # fmt: skip


@lean_kernel
def is_open(states: Any, arms: Any, table: Floats, tree: Floats, scalars: Any, clocks: Any, allowed: Floats) -> bool:
    """`prepare`, for Python."""
    return prepare(states[0], arms, table, tree, scalars[0], clocks[0], allowed)


@lean_kernel
def budget(states: Any, decisions: int) -> float:
    """The most that `gate.budget` has been."""
    return gate.budget(states[0], decisions, states[0].most_pending)


@lean_kernel
def draw_from(shares: Floats, scalars: Any, clocks: Any, queue: Any, allowed: Floats) -> Draw:
    """`draw`, from the reserve's shares of all the arms. It spoils them."""
    for k in range(len(allowed)):
        shares[k] = shares[int(allowed[k])]
    count = len(allowed) if len(allowed) else len(shares)
    place = pick_place(scalars[0], shares[:0], shares[:count], 1.0)
    arm = int(allowed[place]) if len(allowed) else place
    probability, share = chances_of(scalars[0], shares[place], 1.0, count)
    return arm, probability, share, timeline.enqueue(clocks[0], queue, arm, len(allowed) != 1)


@lean_kernel
def play(
    arrays: Any, flags: Flags, losses: Floats, low: float, width: float, choices: Integers, probabilities: Floats,
    suffered: Floats,
) -> int:  # fmt: skip
    """Play rows of losses until no arm is drawn, and say how many. `flags` has a row for all rounds, or for each."""
    states, arms, table, tree, scalars, martingales, clocks, queue, tallies = _unbundle(arrays)
    state, bandit, clock = states[0], scalars[0], clocks[0]
    for t in range(len(losses)):
        row, count = flags[min(t, len(flags) - 1)], 0
        for i in range(len(row)):
            table[POSITIONS, count] = i
            count += row[i]
        allowed = table[POSITIONS][: 0 if count == len(arms) else count]
        arm, probability, share, number = draw_arm(state, arms, table, tree, bandit, clock, queue, allowed)
        if arm < 0:
            return t
        choices[t], probabilities[t], suffered[t] = arm, probability, losses[t, arm]
        learn_arm(
            state, arms, table, bandit, martingales, clock, queue, tallies, allowed, arm, probability, share, number,
            len(allowed) != 1, (losses[t, arm] - low) / width,
        )  # fmt: skip
    return len(losses)
