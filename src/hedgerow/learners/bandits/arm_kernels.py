"""Rounds of Algorithm 4: draw an arm, then feed the leader an estimate of every arm's loss."""

from __future__ import annotations

import math
from typing import Any

from hedgerow.learners.bandits.estimators import (
    EXCUSED,
    IMPLICIT,
    REDUCED_VARIANCE,
    Book,
    baseline_limit,
    count_decision,
    hear,
    inverse_probability,
    raised,
    testify,
    uniform,
)
from hedgerow.learners.bandits.sampling import all_set, descend, rebuild, repair, scan
from hedgerow.learners.leader_kernels import (
    LOSSES,
    PLAY,
    SCRATCH,
    WEIGHTS,
    State,
    charge,
    refresh,
    resettle,
    restrict,
    retune,
    shifted_sum,
)
from hedgerow.potentials.contract import least_of
from hedgerow.support.checks import Flags, Floats, Integers
from hedgerow.support.jit import inline, lean_kernel
from hedgerow.support.vector_math import fast_exp, lesser


@inline
def draw_arm(state: State, table: Floats, book: Book, tree: Floats, allowed: Flags) -> tuple[int, float, float]:
    """The arm, its probability, and its probability before the floor. An empty `allowed` allows all."""
    weights, total, arms = table[WEIGHTS], state.total, table.shape[1]
    if len(allowed):
        weights, total, arms = table[PLAY], restrict(state, table, allowed), 0
        for i in range(len(allowed)):
            arms += allowed[i]
    explored = lesser(arms * book.floor, 1.0)
    if explored > 0 and uniform(book) < explored:
        arm = int(uniform(book) * arms)
        for i in range(len(allowed)):
            arm += i <= arm and not allowed[i]
    elif len(allowed):
        arm = scan(weights, uniform(book) * total)[0]
    else:
        arm = descend(tree, weights, uniform(book) * total)
    count_decision(book)
    share = lesser(weights[arm] / total, 1.0)
    return arm, (1 - explored) * share + book.floor, share


@inline
def _charge_one(state: State, table: Floats, tree: Floats, arm: int, estimate: float, own: float) -> None:
    """`charge` for exponential weights when one loss alone is not 0, in O(log K).

    Between full solves, `state.least` is only the reference point of the weights.
    """
    table[LOSSES, arm] += estimate
    table[WEIGHTS, arm] = fast_exp((state.least - table[LOSSES, arm]) / state.scale)
    state.own += own
    state.total = repair(tree, table[WEIGHTS], arm)
    if state.total > 1e-30:
        state.value = -math.log(state.total * (1 / table.shape[1]))
        height = shifted_sum(state.least, state.own, state.scale * state.value)
    else:
        state.least = least_of(table[LOSSES])
        height = refresh(state, table)
        rebuild(tree, table[WEIGHTS])
    if state.per_gap > 0 and retune(state, height):
        state.least = least_of(table[LOSSES])
        resettle(state, table)
        rebuild(tree, table[WEIGHTS])


@inline
def _write_baselines(state: State, table: Floats, book: Book, allowed: Flags) -> float:
    """Write each allowed arm's baseline to `table[SCRATCH]`, and return their mean under the weights."""
    weights, out, baseline, power = table[WEIGHTS], table[SCRATCH], book.baseline, 1 - book.power
    limit = baseline_limit(book, state.scale, len(out)) / raised(state.total, power)
    if power == 0.5:  # the default, apart so that it vectorises
        for i in range(len(out)):
            out[i] = lesser(baseline, limit * raised(weights[i], 0.5))
    else:
        for i in range(len(out)):
            out[i] = lesser(baseline, limit * raised(weights[i], power))
    for i in range(len(allowed)):
        out[i] = out[i] if allowed[i] else 0.0
    mean = 0.0
    for i in range(len(out)):
        mean += weights[i] * out[i]
    return mean / state.total


@inline
def learn_arm(
    state: State, table: Floats, book: Book, tree: Floats, evidence: Floats, allowed: Flags,
    arm: int, probability: float, share: float, loss: float,
) -> None:  # fmt: skip
    """Learn the loss, in [0, 1], of an arm that `draw_arm` gave. An arm since removed is −1."""
    for i in range(len(allowed)):
        evidence[i, EXCUSED] += 0.0 if allowed[i] else loss
    if arm >= 0:
        testify(evidence[arm], loss / probability)
        inverse = inverse_probability(book, probability, state.scale)
        # Implicit exploration answers for its bias: it is charged the loss that it hides.
        own = loss * share * (1 / probability if book.estimator == IMPLICIT else inverse)
        centred = book.estimator == REDUCED_VARIANCE
        if book.is_softmax and not centred and len(allowed) == 0 and state.discount == 1:
            if loss > 0:
                _charge_one(state, table, tree, arm, loss * inverse, own)
        elif centred or loss > 0 or state.discount < 1:
            estimates, charged, mass = table[SCRATCH], own, 1.0
            if centred:
                own += _write_baselines(state, table, book, allowed)
            else:
                for i in range(len(estimates)):
                    estimates[i] = 0.0
            for i in range(len(allowed)):
                estimates[i] = estimates[i] if allowed[i] else charged
                mass -= 0.0 if allowed[i] else table[WEIGHTS, i] / state.total
            own -= mass * share * inverse * estimates[arm]
            estimates[arm] += (loss - estimates[arm]) * inverse
            charge(state, table, estimates, own)
            rebuild(tree, table[WEIGHTS])
    hear(book, loss, state.discount)


@lean_kernel
def draw(states: Any, table: Floats, books: Any, tree: Floats, allowed: Flags) -> tuple[int, float, float]:
    """`draw_arm`, for Python."""
    return draw_arm(states[0], table, books[0], tree, allowed)


@lean_kernel
def learn(
    states: Any, table: Floats, books: Any, tree: Floats, evidence: Floats, allowed: Flags,
    arm: int, probability: float, share: float, loss: float,
) -> None:  # fmt: skip
    """`learn_arm`, for Python."""
    learn_arm(states[0], table, books[0], tree, evidence, allowed, arm, probability, share, loss)


@lean_kernel
def play(
    states: Any, table: Floats, books: Any, tree: Floats, evidence: Floats, allowed: Flags,
    losses: Floats, low: float, width: float, choices: Integers, probabilities: Floats, suffered: Floats,
) -> None:  # fmt: skip
    """Play rows of losses. `allowed` has one row for all rounds, which may be empty, or one per round."""
    state, book = states[0], books[0]
    for t in range(len(losses)):
        flags = allowed[min(t, len(allowed) - 1)]
        flags = flags[:0] if all_set(flags) else flags
        arm, probability, share = draw_arm(state, table, book, tree, flags)
        choices[t], probabilities[t], suffered[t] = arm, probability, losses[t, arm]
        learn_arm(state, table, book, tree, evidence, flags, arm, probability, share, (losses[t, arm] - low) / width)


@lean_kernel
def plant(tree: Floats, weights: Floats) -> None:
    """`rebuild`, for Python."""
    rebuild(tree, weights)
