"""Any potential as a method: the self-tuned leader, on the gradient of the loss, with sleeping experts.

A potential's constants depend on the number of experts. A group's leader therefore holds only the experts that it has
learnt from, so that a column which fills up later changes nothing before then.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hedgerow.compiled.jit import inline, kernel
from hedgerow.compiled.vector_math import least_of
from hedgerow.forecasting.methods.events import ISSUE, KINDS
from hedgerow.forecasting.methods.losses import slope_of
from hedgerow.forecasting.methods.mlpol_kernels import explain
from hedgerow.forecasting.methods.rows import extremes, plain_average
from hedgerow.learners.core import leader_kernels
from hedgerow.learners.core.leader_kernels import (
    LEAST_SCALE,
    LOSSES,
    PLAY,
    ROWS,
    SCRATCH,
    WEIGHTS,
    State,
    charge,
    restrict,
    retune,
    solve_again,
)
from hedgerow.learners.experts.kernels import tally_range
from hedgerow.support.checks import Flags, Floats, Integers

KEPT_LOSSES, KEPT_WEIGHTS, KNOWN = range(3)
KEPT_ROWS = {"cumulative_losses": KEPT_LOSSES, "weights": KEPT_WEIGHTS, "known": KNOWN}
SOLVER = np.dtype((np.record, [("address", "i8"), ("parameters", "i8"), ("per_gap", "f8")]))
FAILED = -1
RANGES = ("largest_range", "ranges", "squared_ranges")
_TALLIES = ("excess", *RANGES, "learnt", "unproven")
_FIELDS: Any = np.dtype(leader_kernels.STATE.descr + [(name, "f8") for name in _TALLIES]).fields
# With a second name for its start, Numba cannot take this for a subtype of the leader's record, at which it warns.
STATE = np.dtype((np.record, {"_start": ("f8", 0), **_FIELDS}))
"""A leader's state, then what its guarantee is evaluated at. The excess is its loss above each round's least."""


@inline
def _is_member(kept: Floats, x: Floats, i: int, learning: bool) -> bool:
    return bool(kept[KNOWN, i] > 0 or (learning and x[i] == x[i]))


@inline
def _issue(state: State, table: Floats, members: Integers, x: Floats, awake: Flags, weights: Floats) -> float:
    anyone = False
    for k in range(table.shape[1]):
        awake[k] = x[members[k]] == x[members[k]]
        anyone |= awake[k]
    if not anyone:
        if len(weights):
            explain(x, weights, weights, math.inf, weights)
        return plain_average(x)
    total, mixed = restrict(state, table, awake), 0.0
    for k in range(table.shape[1]):
        mixed += table[PLAY, k] * (x[members[k]] if awake[k] else 0.0)
        if len(weights):
            weights[members[k]] = table[PLAY, k] / total
    low, high = extremes(x)
    return min(max(float(mixed / total), low), high)  # rounding must not take a probability past 1


@inline
def _learn(
    state: State, table: Floats, members: Integers, x: Floats, kept: Floats, prediction: float, slope: float
) -> None:
    joined = False
    for k in range(table.shape[1]):
        if not kept[KNOWN, members[k]]:
            table[LOSSES, k], kept[KNOWN, members[k]], joined = state.own_loss, 1.0, True
    if joined:
        if state.learnt:
            state.unproven = 1.0
        state.least_loss, state.scale = least_of(table[LOSSES]), max(state.scale, LEAST_SCALE)
        state.hold = state.discount = 1.0
        retune(state, state.relative_value)
        solve_again(state, table)
    for k in range(table.shape[1]):  # less the learner's own loss, which is also what a sleeper is charged
        forecast = x[members[k]]
        table[SCRATCH, k] = slope * (forecast - prediction) if forecast == forecast else 0.0
    low, high = extremes(table[SCRATCH])
    tally_range(state, 0.0, low, high)
    state.learnt += 1
    charge(state, table, table[SCRATCH], 0.0)
    for k in range(table.shape[1]):
        kept[KEPT_LOSSES, members[k]], kept[KEPT_WEIGHTS, members[k]] = table[LOSSES, k], table[WEIGHTS, k]


@kernel
def play(
    events: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, predictions: Floats, notes: Any,
    slots: Integers, watch: Integers, weights: Floats, tables: Floats, states: Any, levels: Floats, loss: int,
    solvers: Any,
) -> tuple[int, int]:  # fmt: skip
    """Play events until one needs an empty entry of `solvers`, which is indexed by the number of experts.

    Return how many were played, and that number of experts; or 0 when done, or `FAILED`.
    """
    experts = forecasts.shape[1]
    members, awake, table = np.empty(experts, np.int64), np.empty(experts, np.bool_), np.zeros((ROWS, 0))
    unexplained = np.empty(0)
    for step in range(len(events)):
        row, learning = events[step] // KINDS, events[step] % KINDS != ISSUE
        if learning and (math.isnan(predictions[row]) or math.isnan(outcomes[row])):
            continue
        group, x, count = groups[row], forecasts[row], 0
        state, note = states[group], notes[slots[row]]
        for i in range(experts):
            members[count] = i
            count += _is_member(tables[group], x, i, learning)
        if count and not solvers[count].address:
            return step, count
        if count != table.shape[1]:
            table = np.zeros((ROWS, count))
        for k in range(count):
            table[LOSSES, k] = tables[group, KEPT_LOSSES, members[k]]
            table[WEIGHTS, k] = tables[group, KEPT_WEIGHTS, members[k]]
        state.solver, state.parameters = solvers[count].address, solvers[count].parameters
        if learning:
            state.scale_per_gap = solvers[count].per_gap
            if note.learnt != state.learnt:
                state.unproven = 1.0
            slope = slope_of(loss, levels[group], predictions[row], outcomes[row])
            _learn(state, table, members, x, tables[group], predictions[row], slope)
        else:
            note.learnt = state.learnt
            predictions[row] = _issue(
                state, table, members, x, awake, weights[watch[row]] if len(watch) and watch[row] >= 0 else unexplained
            )
        state.solver = state.parameters = 0  # addresses mean nothing in another process
        if learning and not state.total_weight > 0:
            return step, FAILED
    return len(events), 0
