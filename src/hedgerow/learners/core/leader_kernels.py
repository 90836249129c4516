"""The one loop's core: add losses, re-solve the potential, measure the gap, and retune the scale.

A leader is a `STATE` record and a table with one column per expert. Losses are kept less a common shift, which
`state.own`, the learner's cumulative loss, shares. So regret against expert i is `own − table[LOSSES, i]`, and the
potential of those differences, the `height`, starts at 0 and falls by each round's gap.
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
    "value",  # with `level`, the solver's memo, so these two come first
    "level",
    "scale",
    "least",  # the least of the losses at the last solve
    "own",
    "total",  # the sum of the weights
    "height",
    "gaps",  # the cumulative gap, which drives the scale
    "falls",  # every other fall in the height
    "per_gap",  # 1 / M when self-tuned, else 0
    "cushion",  # what the rule adds to the gaps
    "hold",  # how far beyond the rule a raised scale goes
    "discount",
)
STATE = np.dtype(
    (np.record, [(name, "f8") for name in _FLOATS] + [(name, "i8") for name in ("has_prior", "solver", "parameters")])
)
LOSSES, WEIGHTS, OFFSETS, FORGOTTEN, PLAY, SCRATCH = range(6)
ROWS = 6

LEAST_SCALE = 1e-200
"""Stands in for scale 0, which is follow-the-leader with ties shared."""
_LEAST_MASS = 1e-12


@inline_in_order
def shifted_sum(total: float, shift: float, addend: float) -> float:
    """Subtracting first keeps an addend that is tiny beside the total."""
    return (total - shift) + addend


@inline
def refresh(state: State, table: Floats) -> float:
    """Solve for the weights at the current losses and scale. Return the height, if self-tuned."""
    losses, count, scale = table[LOSSES], table.shape[1], state.scale
    base, least = 0.0, state.least
    if state.has_prior:
        base, losses = least, table[SCRATCH]
        for i in range(count):
            losses[i] = shifted_sum(table[LOSSES, i], base, scale * table[OFFSETS, i])
        least = least_of(losses)
    lags = (state.parameters, address_of(losses), count, least, 1 / scale)
    outputs = (address_of(table[WEIGHTS]), address_of(state), int(state.per_gap > 0))
    state.total = call_solver(state.solver, (*lags, *outputs))
    return shifted_sum(base, state.own, least + scale * state.value)


@inline
def forget(state: State, table: Floats) -> None:
    """Discount the past. Call it before adding a round's losses."""
    keep, own = state.discount, state.own
    for i in range(table.shape[1]):
        lead = table[LOSSES, i] - own
        table[FORGOTTEN, i] += (1 - keep) * lead
        table[LOSSES, i] = keep * lead
    state.least, state.level, state.own = keep * (state.least - own), keep * (state.level - own), 0.0
    if state.per_gap > 0:  # scaling the losses and the scale alike scales the height, so no solve is needed
        state.scale = greater(keep * state.scale, LEAST_SCALE)
        state.gaps *= keep
        state.height *= keep


@inline
def retune(state: State, height: float) -> bool:
    """Charge the fall to this height as a gap, and apply the gap rule. True if the scale rose."""
    state.gaps += greater(state.height - height, 0.0)
    state.height = height
    rule = (state.cushion + state.gaps) * state.per_gap
    if rule > state.scale:
        state.scale = state.hold * rule
        return True
    return False


@inline
def resettle(state: State, table: Floats) -> None:
    """Solve again after something other than a loss changed, and account for any fall in the height."""
    height = refresh(state, table)
    state.falls += greater(state.height - height, 0.0)
    state.height = height


@inline
def advance(state: State, table: Floats) -> None:
    """Finish a round whose losses are in the table, with `own` and `least` up to date."""
    height = refresh(state, table)
    if state.per_gap > 0 and retune(state, height):
        resettle(state, table)


@inline
def charge(state: State, table: Floats, losses: Floats, own: float) -> None:
    """Learn from a loss for every expert and the learner's own loss. `losses` may be `table[SCRATCH]`."""
    least = absorb(state, table, losses)[0]
    close_round(state, table, least, own)


@inline
def absorb(state: State, table: Floats, losses: Floats) -> tuple[float, float, float, float]:
    """The first half of `charge`. One pass also gives the new least total, ⟨weights, losses⟩ and the extreme losses."""
    if state.discount < 1:
        forget(state, table)
    totals, weights, shift = table[LOSSES], table[WEIGHTS], state.least
    least, weighted, low, high = np.inf, 0.0, np.inf, -np.inf
    for i in range(len(totals)):
        loss = losses[i]
        weighted += weights[i] * loss
        total = totals[i] = shifted_sum(totals[i], shift, loss)
        least, low, high = lesser(least, total), lesser(low, loss), greater(high, loss)
    return least, weighted, low, high


@inline
def close_round(state: State, table: Floats, least: float, own: float) -> None:
    """The second half of `charge`."""
    state.own = shifted_sum(state.own, state.least, own)
    state.level += own - state.least
    state.least = least
    advance(state, table)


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
    if total > _LEAST_MASS * state.total:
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
    state.least = least_of(table[LOSSES])
    if state.per_gap > 0:
        retune(state, state.height)
    resettle(state, table)


@lean_kernel
def restricted(states: Any, table: Floats, awake: Flags) -> float:
    """`restrict`, for Python."""
    return restrict(states[0], table, awake)
