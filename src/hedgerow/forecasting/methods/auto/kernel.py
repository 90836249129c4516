"""The default method's loop over events."""

from __future__ import annotations

import math
from typing import Any

from hedgerow.compiled.jit import compact_kernel, inline
from hedgerow.compiled.pointers import address_of, prefetch
from hedgerow.forecasting.methods.auto.issuing import issue, prepare, prepare_horizon
from hedgerow.forecasting.methods.auto.learning import close_round, learn
from hedgerow.forecasting.methods.auto.state import Room, State
from hedgerow.forecasting.methods.events import ISSUE, KINDS, LEARN, Batch
from hedgerow.support.checks import Flags, Integers

_AHEAD, _CACHE_LINE = 12, 64


@inline
def _fetch_ahead(events: Integers, step: int, batch: Batch) -> None:
    """A round's rows lie scattered over the table, and waiting for each would take longer than learning it."""
    if step + 2 * _AHEAD < len(events):
        row = events[step + 2 * _AHEAD] // KINDS
        for start in (
            address_of(batch.groups),
            address_of(batch.slots),
            address_of(batch.outcomes),
            address_of(batch.predictions),
        ):
            prefetch(start + 8 * row)
        prefetch(address_of(batch.forecasts[row]))
        prefetch(address_of(batch.forecasts[row]) + _CACHE_LINE - 8)
        note = address_of(batch.notes[batch.slots[events[step + _AHEAD] // KINDS]])
        for offset in range(0, batch.notes.itemsize + _CACHE_LINE, _CACHE_LINE):
            prefetch(note + offset)


@inline
def next_moment(
    events: Integers, step: int, groups: Any, batch: Batch, room: Integers
) -> tuple[int, int, int, Integers]:
    """Take the next events of one kind and series. Return the step after them, the kind, the series and the rows.

    Rows with nothing to learn from are left out.
    """
    kind, at, count = events[step] % KINDS, groups[batch.groups[events[step] // KINDS]].series, 0
    while step < len(events) and events[step] % KINDS == kind:
        row = events[step] // KINDS
        if groups[batch.groups[row]].series != at:
            break
        _fetch_ahead(events, step, batch)
        if kind == ISSUE or not (math.isnan(batch.outcomes[row]) or math.isnan(batch.predictions[row])):
            room[count], count = row, count + 1
        step += 1
    return step, kind, at, room[:count]


@inline
def entries_of_first(rows: Integers, follows: Flags) -> int:
    """How many of these rows are levels or classes of the first forecast."""
    entries = 1
    while entries < len(rows) and follows[rows[entries]]:
        entries += 1
    return entries


@compact_kernel
def play(events: Integers, budget: int, batch_arrays: Any, state_arrays: Any, room_arrays: Any, settings: Any) -> int:
    """Play the events, and stop at the first round's end after `budget` of them. Return how many were played.

    A series' events of one moment must be next to each other, and so must a pool's outcomes of one round.
    The arrays come in plain tuples, which cost far less to pass than named ones.
    """
    batch, state, room, options = Batch(*batch_arrays), State(*state_arrays), Room(*room_arrays), settings[0]
    if options.in_step:  # the last call left its round open, for the other parts' sums
        for pool in range(len(state.pools)):
            close_round(state, options, pool)
    step = 0
    while step < len(events):
        step, kind, at, rows = next_moment(events, step, state.groups, batch, room.rows)
        if kind == ISSUE:
            prepare(state, at, room)
            horizon = -1
            while len(rows):
                if batch.horizons[rows[0]] != horizon:
                    horizon = batch.horizons[rows[0]]
                    prepare_horizon(state, options, at, horizon, room)
                entries = entries_of_first(rows, batch.follows)
                issue(state, options, at, batch, rows[:entries], room)
                rows = rows[entries:]
        else:
            if len(rows):
                learn(state, options, at, batch, rows, room)
            pool = state.series[at].pool
            if step < len(events) and events[step] % KINDS == LEARN:
                following = state.groups[batch.groups[events[step] // KINDS]].series
                if state.series[following].pool == pool:
                    continue
            if not options.in_step:
                close_round(state, options, pool)
        if step >= budget:
            break
    return step
