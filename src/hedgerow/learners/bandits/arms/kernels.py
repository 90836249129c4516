"""Rounds of Algorithm 4: draw an arm, then feed the leader an estimate of every arm's loss."""

from __future__ import annotations

import math
from typing import Any

from hedgerow.compiled.bundles import bundle_reader
from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import fast_exp, least_of, lesser
from hedgerow.learners.bandits.arms import timeline
from hedgerow.learners.bandits.estimators import (
    IMPLICIT,
    MARTINGALE,
    REDUCED_VARIANCE,
    SCALARS,
    Scalars,
    baseline_limit,
    count_decision,
    count_loss,
    inverse_probability,
    raised,
    uniform,
    update_lower_bound,
)
from hedgerow.learners.bandits.sampling import all_set, descend, rebuild, repair, scan
from hedgerow.learners.core.leader_kernels import (
    LOSSES,
    PLAY,
    SCRATCH,
    STATE,
    WEIGHTS,
    State,
    charge,
    restrict,
    retune,
    shifted_sum,
    solve_again,
    solve_weights,
)
from hedgerow.support.checks import Flags, Floats, Integers

SHARED_ARRAYS = ((SCALARS, 1), (MARTINGALE, 1), (timeline.CLOCK, 1), (timeline.ENTRY, 1), (timeline.TALLY, 1))
ARRAYS = ((STATE, 1), (float, 2), (float, 1), *SHARED_ARRAYS)
"""The kinds in the bundle that `draw`, `learn` and `play` take."""
_unbundle = bundle_reader(ARRAYS)

QUEUE_FULL = -1
"""In place of an arm: the timeline needs more room."""


@inline
def pick_place(bandit: Scalars, tree: Floats, weights: Floats, total: float) -> int:
    """Draw from these weights, or with the floor's share uniformly. The tree may be empty."""
    count_decision(bandit)
    if bandit.floor > 0 and uniform(bandit) < len(weights) * bandit.floor:
        return int(uniform(bandit) * len(weights))
    return descend(tree, weights, uniform(bandit) * total)


@inline
def pick_allowed(bandit: Scalars, weights: Floats, total: float, arms: int, allowed: Flags) -> int:
    """`pick_place`, where only these `arms` are allowed and the rest have no weight."""
    count_decision(bandit)
    if bandit.floor > 0 and uniform(bandit) < arms * bandit.floor:
        arm = int(uniform(bandit) * arms)
        for i in range(len(allowed)):
            if i <= arm and not allowed[i]:
                arm += 1
        return arm
    return scan(weights, uniform(bandit) * total)[0]


@inline
def chances_of(bandit: Scalars, weight: float, total: float, arms: int) -> tuple[float, float]:
    """An arm's probability, and its probability before the floor."""
    share = lesser(weight / total, 1.0)
    return (1 - lesser(arms * bandit.floor, 1.0)) * share + bandit.floor, share


@inline
def draw_arm(state: State, table: Floats, bandit: Scalars, tree: Floats, allowed: Flags) -> tuple[int, float, float]:
    """The arm, and what `chances_of` gives for it. An empty `allowed` allows all."""
    weights, total, arms = table[WEIGHTS], state.total_weight, table.shape[1]
    if len(allowed):
        weights, total, arms = table[PLAY], restrict(state, table, allowed), 0
        for i in range(len(allowed)):
            arms += allowed[i]
        arm = pick_allowed(bandit, weights, total, arms, allowed)
    else:
        arm = pick_place(bandit, tree, weights, total)
    probability, share = chances_of(bandit, weights[arm], total, arms)
    return arm, probability, share


@inline
def is_sparse(state: State, bandit: Scalars, allowed: Flags) -> bool:
    """Whether a round changes one weight alone, so that `charge_one` and `close_one` can do the work of `charge`."""
    return bool(
        bandit.is_softmax and bandit.estimator != REDUCED_VARIANCE and len(allowed) == 0 and state.discount == 1
    )


@inline
def teaches(state: State, bandit: Scalars, loss: float) -> bool:
    """Whether a round changes any weight."""
    return bool((loss > 0) | (bandit.estimator == REDUCED_VARIANCE) | (state.discount < 1))


@inline
def weigh(state: State, bandit: Scalars, probability: float, share: float, loss: float) -> tuple[float, float]:
    """The estimator's stand-in for 1 / probability, and the learner's own loss under the plain estimate."""
    inverse = inverse_probability(bandit, probability, state.scale)
    # Implicit exploration answers for its bias: it is charged the loss that it hides.
    return inverse, loss * share * (1 / probability if bandit.estimator == IMPLICIT else inverse)


@inline
def charge_one(state: State, table: Floats, arm: int, estimate: float, own: float) -> None:
    """Add one arm's loss, under exponential weights.

    Between full solves, `state.least_loss` is only the reference point of the weights.
    """
    table[LOSSES, arm] += estimate
    table[WEIGHTS, arm] = fast_exp((state.least_loss - table[LOSSES, arm]) / state.scale)
    state.own_loss += own


@inline
def close_one(state: State, table: Floats, tree: Floats, arm: int) -> None:
    """Finish the round of `charge_one`, in O(log K)."""
    state.total_weight = repair(tree, table[WEIGHTS], arm)
    if state.total_weight > 1e-30:
        state.value = -math.log(state.total_weight * (1 / table.shape[1]))
        relative_value = shifted_sum(state.least_loss, state.own_loss, state.scale * state.value)
    else:
        state.least_loss = least_of(table[LOSSES])
        relative_value = solve_weights(state, table)
        rebuild(tree, table[WEIGHTS])
    if state.scale_per_gap > 0 and retune(state, relative_value):
        state.least_loss = least_of(table[LOSSES])
        solve_again(state, table)
        rebuild(tree, table[WEIGHTS])


@inline
def weight_limit(state: State, bandit: Scalars, arms: int) -> float:
    """`baseline_limit`, for a weight in place of a probability. 0 for an estimator with no baseline."""
    if bandit.estimator != REDUCED_VARIANCE:
        return 0.0
    return baseline_limit(bandit, state.scale, arms) / raised(state.total_weight, 1 - bandit.power)


@inline
def write_baselines(table: Floats, bandit: Scalars, allowed: Flags, limit: float) -> None:
    """Write each allowed arm's baseline to `table[SCRATCH]`, and 0 for the rest."""
    weights, out, baseline, power = table[WEIGHTS], table[SCRATCH], bandit.baseline, 1 - bandit.power
    if limit == 0:
        for i in range(len(out)):
            out[i] = 0.0
    elif power == 0.5:  # the default, apart so that it vectorises
        for i in range(len(out)):
            out[i] = lesser(baseline, limit * raised(weights[i], 0.5))
    else:
        for i in range(len(out)):
            out[i] = lesser(baseline, limit * raised(weights[i], power))
    for i in range(len(allowed)):
        out[i] = out[i] if allowed[i] else 0.0


@inline
def write_estimates(
    state: State, table: Floats, bandit: Scalars, allowed: Flags, arm: int, share: float, loss: float, inverse: float,
    own: float,
) -> float:  # fmt: skip
    """Turn the baselines into every arm's estimated loss, given what `weigh` gave. Return the learner's own."""
    estimates, charged, mass = table[SCRATCH], own, 1.0
    if bandit.estimator == REDUCED_VARIANCE:
        weighted, per_total = 0.0, 1 / state.total_weight
        for i in range(len(estimates)):
            weighted += table[WEIGHTS, i] * estimates[i]
        own += weighted * per_total
    for i in range(len(allowed)):
        estimates[i] = estimates[i] if allowed[i] else charged
        mass -= 0.0 if allowed[i] else table[WEIGHTS, i] / state.total_weight
    own -= mass * share * inverse * estimates[arm]
    estimates[arm] += (loss - estimates[arm]) * inverse
    return float(own)


@inline
def learn_arm(
    state: State, table: Floats, bandit: Scalars, tree: Floats, martingales: Any, allowed: Flags,
    arm: int, probability: float, share: float, loss: float,
) -> None:  # fmt: skip
    """Learn the loss, in [0, 1], of an arm that `draw_arm` gave. An arm since removed is −1."""
    for i in range(len(allowed)):
        martingales[i].excused += 0.0 if allowed[i] else loss
    if arm >= 0:
        update_lower_bound(martingales[arm], loss / probability)
        inverse, own = weigh(state, bandit, probability, share, loss)
        if teaches(state, bandit, loss):
            if is_sparse(state, bandit, allowed):
                charge_one(state, table, arm, loss * inverse, own)
                close_one(state, table, tree, arm)
            else:
                write_baselines(table, bandit, allowed, weight_limit(state, bandit, table.shape[1]))
                own = write_estimates(state, table, bandit, allowed, arm, share, loss, inverse, own)
                charge(state, table, table[SCRATCH], own)
                rebuild(tree, table[WEIGHTS])
    count_loss(bandit, loss, state.discount)


@inline
def _has_rivals(allowed: Flags) -> bool:
    count = 0
    for i in range(len(allowed)):
        count += allowed[i]
    return count != 1


@lean_kernel
def draw(arrays: Any, allowed: Flags) -> tuple[int, float, float, int]:
    """What `draw_arm` gives, and the decision's number."""
    states, table, tree, scalars, _, clocks, queue, _ = _unbundle(arrays)
    if timeline.is_full(clocks[0], queue):
        return QUEUE_FULL, 0.0, 0.0, 0
    arm, probability, share = draw_arm(states[0], table, scalars[0], tree, allowed)
    return arm, probability, share, timeline.enqueue(clocks[0], queue, arm, _has_rivals(allowed))


@lean_kernel
def learn(
    arrays: Any, allowed: Flags, arm: int, probability: float, share: float, number: int, had_rivals: bool, loss: float
) -> None:
    """`learn_arm` and the tallies. The loss may be `DROPPED`."""
    states, table, tree, scalars, martingales, clocks, queue, tallies = _unbundle(arrays)
    if loss != timeline.DROPPED:
        learn_arm(states[0], table, scalars[0], tree, martingales, allowed, arm, probability, share, loss)
    timeline.tally_feedback(clocks[0], queue, tallies, number, arm, had_rivals, timeline.reward_of(loss))


@lean_kernel
def play(
    arrays: Any, allowed: Flags, losses: Floats, low: float, width: float, choices: Integers, probabilities: Floats,
    suffered: Floats,
) -> int:  # fmt: skip
    """Play rows of losses until no arm is drawn, and say how many. `allowed` has a row for all rounds, or for each."""
    states, table, tree, scalars, martingales, clocks, queue, tallies = _unbundle(arrays)
    state, bandit, clock = states[0], scalars[0], clocks[0]
    for t in range(len(losses)):
        if timeline.is_full(clock, queue):
            return t
        flags = allowed[min(t, len(allowed) - 1)]
        flags = flags[:0] if all_set(flags) else flags
        arm, probability, share = draw_arm(state, table, bandit, tree, flags)
        choices[t], probabilities[t], suffered[t] = arm, probability, losses[t, arm]
        loss, had_rivals = (losses[t, arm] - low) / width, _has_rivals(flags)
        learn_arm(state, table, bandit, tree, martingales, flags, arm, probability, share, loss)
        timeline.tally_prompt(clock, queue, tallies, arm, had_rivals, 1 - loss)
    return len(losses)


@lean_kernel
def build_tree(tree: Floats, weights: Floats) -> None:
    """`rebuild`, for Python."""
    rebuild(tree, weights)
