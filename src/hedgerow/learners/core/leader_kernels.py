"""The one loop's core: add losses, re-solve the potential, measure the gap, and retune the scale.

A leader is a `STATE` record and a table with one column per expert. Losses are kept less a common shift, which the
learner's own cumulative loss shares. So regret against expert i is `own_loss − table[LOSSES, i]`. The potential of
those differences, Ψ(L) − own_loss, is the `relative_value`: it starts at 0, and falls by each round's gap.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from hedgerow.compiled.jit import inline, inline_in_order, lean_kernel
from hedgerow.compiled.pointers import address_of
from hedgerow.compiled.vector_math import greater, least_of, lesser
from hedgerow.potentials.contract import call_solver
from hedgerow.support.checks import Flags, Floats

State: TypeAlias = Any

_FLOATS = (
    "value",  # Ψ of the lags at scale 1; with `level` it is the solver's memo, so these two come first
    "level",  # where the solver starts next time
    "scale",
    "least_loss",  # at the last solve
    "own_loss",
    "total_weight",
    "relative_value",
    "cumulative_gap",  # of the rounds; it drives the scale
    "other_gaps",  # every other fall in the relative value
    "scale_per_gap",  # 1 / M when self-tuned, else 0
    "cushion",  # what the rule adds to the gaps
    "hold",  # how far beyond the rule a raised scale goes
    "discount",
)
STATE = np.dtype(
    (np.record, [(name, "f8") for name in _FLOATS] + [(name, "i8") for name in ("has_prior", "solver", "parameters")])
)
# The rows of the table. OFFSETS stand for the prior, FORGOTTEN is what a discount has taken from the losses, and PLAY
# holds the weights of the awake. A loop is not run in vectors if it writes just after where it reads, so LOSSES and
# WEIGHTS lie far apart.
LOSSES, SCRATCH, OFFSETS, FORGOTTEN, PLAY, WEIGHTS = range(6)
ROWS = 6

LEAST_SCALE = 1e-200
"""Stands in for scale 0, which is follow-the-leader with ties shared."""
_LEAST_MASS = 1e-12


@inline_in_order
def shifted_sum(total: float, shift: float, addend: float) -> float:
    """Subtracting first keeps an addend that is tiny beside the total."""
    return (total - shift) + addend


@inline
def solve_weights(state: State, table: Floats) -> float:
    """Solve for the weights at the current losses and scale. Return the relative value, if self-tuned."""
    losses, count, scale = table[LOSSES], table.shape[1], state.scale
    base, least = 0.0, state.least_loss
    if state.has_prior:
        base, losses = least, table[SCRATCH]
        for i in range(count):
            losses[i] = shifted_sum(table[LOSSES, i], base, scale * table[OFFSETS, i])
        least = least_of(losses)
    lags = (state.parameters, address_of(losses), count, least, 1 / scale)
    outputs = (address_of(table[WEIGHTS]), address_of(state), int(state.scale_per_gap > 0))
    state.total_weight = call_solver(state.solver, (*lags, *outputs))
    return shifted_sum(base, state.own_loss, least + scale * state.value)


@inline
def discount_past(state: State, table: Floats) -> None:
    """Discount the past. Call it before adding a round's losses."""
    keep, own = state.discount, state.own_loss
    for i in range(table.shape[1]):
        lead = table[LOSSES, i] - own
        table[FORGOTTEN, i] += (1 - keep) * lead
        table[LOSSES, i] = keep * lead
    state.least_loss, state.level, state.own_loss = keep * (state.least_loss - own), keep * (state.level - own), 0.0
    if state.scale_per_gap > 0:  # scaling the losses and the scale alike scales the potential, so no solve is needed
        state.scale = greater(keep * state.scale, LEAST_SCALE)
        state.cumulative_gap *= keep
        state.relative_value *= keep


@inline
def retune(state: State, relative_value: float) -> bool:
    """Charge the fall to this value as a gap, and apply the gap rule. True if the scale rose."""
    state.cumulative_gap += greater(state.relative_value - relative_value, 0.0)
    state.relative_value = relative_value
    rule = (state.cushion + state.cumulative_gap) * state.scale_per_gap
    if rule > state.scale:
        state.scale = state.hold * rule
        return True
    return False


@inline
def solve_again(state: State, table: Floats) -> None:
    """Solve again after something other than a loss changed, and account for any fall in the value."""
    relative_value = solve_weights(state, table)
    state.other_gaps += greater(state.relative_value - relative_value, 0.0)
    state.relative_value = relative_value


@inline
def charge(state: State, table: Floats, losses: Floats, own: float) -> None:
    """Learn from a loss for every expert and the learner's own loss. `losses` may be `table[SCRATCH]`."""
    least = add_losses(state, table, losses)[0]
    finish_round(state, table, least, own)


@inline
def add_losses(state: State, table: Floats, losses: Floats) -> tuple[float, float, float, float]:
    """The first half of `charge`. One pass also gives the new least total, ⟨weights, losses⟩ and the extreme losses."""
    if state.discount < 1:
        discount_past(state, table)
    totals, weights, shift = table[LOSSES], table[WEIGHTS], state.least_loss
    least, weighted, low, high = np.inf, 0.0, np.inf, -np.inf
    for i in range(len(totals)):
        loss = losses[i]
        weighted += weights[i] * loss
        total = totals[i] = shifted_sum(totals[i], shift, loss)
        least, low, high = lesser(least, total), lesser(low, loss), greater(high, loss)
    return least, weighted, low, high


@inline
def finish_round(state: State, table: Floats, least: float, own: float) -> None:
    """The second half of `charge`: solve for the new weights, and retune the scale."""
    state.own_loss = shifted_sum(state.own_loss, state.least_loss, own)
    state.level += own - state.least_loss
    state.least_loss = least
    relative_value = solve_weights(state, table)
    if state.scale_per_gap > 0 and retune(state, relative_value):
        solve_again(state, table)


@inline
def restrict(state: State, table: Floats, awake: Flags) -> float:
    """Write to `table[PLAY]` the weights of the awake experts, of whom there must be one. Return their sum.

    Conditioning on the awake, and charging the rest the learner's own loss, keeps every bound. Where the awake
    hold next to no weight, any choice among them does, so solve for them alone.
    """
    count, play, total = table.shape[1], table[PLAY], 0.0
    for i in range(count):
        play[i] = table[WEIGHTS, i] if awake[i] else 0.0
        total += play[i]
    if total > _LEAST_MASS * state.total_weight:
        return total
    packed, kept, least = table[SCRATCH], 0, np.inf
    for i in range(count):
        least = lesser(least, table[LOSSES, i] if awake[i] else np.inf)
    for i in range(count):
        if awake[i]:
            packed[kept] = shifted_sum(table[LOSSES, i], least, state.scale * table[OFFSETS, i])
            kept += 1
    value, level = state.value, state.level
    lags = (state.parameters, address_of(packed), kept, least_of(packed[:kept]), 1 / state.scale)
    total = call_solver(state.solver, (*lags, address_of(play), address_of(state), 0))
    state.value, state.level = value, level  # a read must not change what comes later
    for i in range(count - 1, -1, -1):
        kept -= awake[i]
        play[i] = play[kept] if awake[i] else 0.0
    return total


@lean_kernel
def restart(states: Any, table: Floats) -> None:
    """Bring the weights up to date after the experts changed."""
    state = states[0]
    state.least_loss = least_of(table[LOSSES])
    if state.scale_per_gap > 0:
        retune(state, state.relative_value)
    solve_again(state, table)


@lean_kernel
def restricted(states: Any, table: Floats, awake: Flags) -> float:
    """`restrict`, for Python."""
    return restrict(states[0], table, awake)
