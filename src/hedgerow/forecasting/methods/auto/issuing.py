"""Issuing the forecasts of one series at one moment: the four steps in turn."""

from __future__ import annotations

import math
from typing import Any

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.forecasting.methods.auto import intervals, members, safety_net, shaping
from hedgerow.forecasting.methods.auto.constants import BORROWED_ERRORS, WINDOW
from hedgerow.forecasting.methods.auto.correction import centrality, correct
from hedgerow.forecasting.methods.auto.state import (
    CORRECTED,
    CORRECTING,
    FREE,
    GUARDED,
    HORIZON_WEIGHTS,
    MEDIAN,
    MEMBERS,
    MIDDLE_WEIGHTS,
    MIXING,
    RECENT_WEIGHTS,
    SERIES_WEIGHTS,
    Record,
    Room,
    State,
)
from hedgerow.forecasting.methods.events import CLASSES, INTERVALS, POINTS, Batch
from hedgerow.forecasting.methods.losses import LOG
from hedgerow.forecasting.methods.rows import median_of, plain_average, shell_sort_awake, sort_awake
from hedgerow.learners.core.leader_kernels import WEIGHTS
from hedgerow.support.checks import Floats, Integers


@inline
def prepare(state: State, at: int, room: Room) -> None:
    """Work out what all of a series' forecasts of this moment share."""
    pool = state.series[at].pool
    pool_table, own_table = state.pool_tables[pool], state.series_tables[at]
    members.weigh_by_record(pool_table, own_table, state.pools[pool].rounds, room.weights[MIDDLE_WEIGHTS])
    members.weigh_by_regret(pool_table, room.weights[RECENT_WEIGHTS])
    members.weigh_by_regret(own_table, room.weights[SERIES_WEIGHTS])
    for member in range(MEMBERS):
        share = state.mixing_tables[pool, WEIGHTS, member] / state.leaders[pool, MIXING].total_weight
        room.shares[member] = share if state.pools[pool].rounds else 1.0 if member == MEDIAN else 0.0


@inline
def prepare_horizon(state: State, options: Record, at: int, horizon: int, room: Room) -> None:
    """Work out what its forecasts of one horizon share."""
    table = state.horizon_tables[state.series[at].pool, 0 if options.one_set_of_weights else horizon]
    members.weigh_by_regret(table, room.weights[HORIZON_WEIGHTS])
    if options.one_set_of_weights:
        for i in range(room.weights.shape[1]):
            room.weights[SERIES_WEIGHTS, i] = room.weights[HORIZON_WEIGHTS, i]


@inline
def issue(state: State, options: Record, at: int, batch: Batch, rows: Integers, room: Room) -> None:
    """Issue one forecast of a series. Its entries are one row, or the rows of its levels or classes."""
    series, horizon = state.series[at], batch.horizons[rows[0]]
    lowest, highest = math.inf, -math.inf
    for row in rows:
        note, x = batch.notes[batch.slots[row]], batch.forecasts[row]
        awake = room.order[: sort_awake(x, room.order)]
        if not len(awake):
            batch.predictions[row] = math.nan
            return
        note.horizon, note.entries, note.author = horizon, 0, FREE
        note.sizes_at_issue, note.rival_median = series.sum_of_sizes, median_of(x, awake)
        are_chances = options.loss == LOG or options.form == CLASSES
        note.fence = math.inf if are_chances else members.fence_of(x, awake, series.largest_outcome)
        start, stop = members.inside_fence(x, awake, note.fence)
        heeded = awake[start:stop]
        _mix(series, options, x, heeded, room, note)
        lowest, highest = lesser(lowest, x[heeded[0]]), greater(highest, x[heeded[-1]])
        if len(batch.watch) and batch.watch[row] >= 0:
            members.explain_members(x, heeded, room.weights, note, room.shares, batch.weights[batch.watch[row]])
    batch.notes[batch.slots[rows[0]]].entries = len(rows)
    _correct(state, options, series, batch, rows, lowest, highest)
    _shape(state.groups, state.histograms[series.pool], options, series, batch, rows)
    if safety_net.must_guard(series, state.rivals[at]):
        guard(state.rivals[at], options, batch, rows, room.order)
    if not options.trial:
        series.last_horizon = horizon


@inline
def _mix(series: Record, options: Record, x: Floats, heeded: Integers, room: Room, note: Record) -> None:
    """Step 1 and the start of step 2: note the members' forecasts and their mixture. `heeded` sorts the models used."""
    note.window = WINDOW * series.scale if series.scale > 0 else math.inf
    members.forecast_members(x, heeded, room.weights, note)
    shift = 0.0
    for member in range(MEMBERS):
        shift += room.shares[member] * (note.members[member] - note.members[MEDIAN])
    note.point = note.mixed = note.members[MEDIAN] + shift
    if options.form == INTERVALS:
        note.width, note.width_trust = intervals.width_of(x, heeded, series, note), intervals.trust_in_width(series)


@inline
def _correct(
    state: State, options: Record, series: Record, batch: Batch, rows: Integers, lowest: float, highest: float
) -> None:
    """The rest of step 2: predict the mixture's error, and take the second leader's share of that."""
    first, pool = batch.notes[batch.slots[rows[0]]], series.pool
    offset = total = 0.0
    for row in rows:
        central = centrality(state.groups[batch.groups[row]].level)
        offset, total = offset + central * (batch.notes[batch.slots[row]].mixed - first.mixed), total + central
    centre = first.mixed + offset / total
    floored, capped = _range(series, options, lowest, highest, centre)
    taken = state.correcting_tables[pool, WEIGHTS, CORRECTED] / state.leaders[pool, CORRECTING].total_weight
    for row in rows:
        note = batch.notes[batch.slots[row]]
        note.centre, note.floored, note.capped = centre, floored, capped
        tail = 0.0 if options.form == INTERVALS else state.groups[batch.groups[row]].tail
        correct(series, state.horizons[pool, note.horizon], note, tail)
        if options.form == POINTS and series.rounds > 0:  # a correction goes nowhere that nothing has been
            note.corrected = greater(note.corrected, lesser(lowest, series.least_outcome))
            note.corrected = lesser(note.corrected, greater(highest, series.greatest_outcome))
        note.corrected = shaping.within_range(note.corrected, note)
        batch.predictions[row] = note.point = note.mixed + taken * (note.corrected - note.mixed)


@inline
def _shape(groups: Any, histograms: Floats, options: Record, series: Record, batch: Batch, rows: Integers) -> None:
    """Step 3. The histograms are those of the series' pool."""
    predictions = batch.predictions
    if options.form == INTERVALS:
        first = batch.notes[batch.slots[rows[0]]]
        own, pooled = histograms[1 + first.horizon], histograms[0]
        for row in rows:
            predictions[row] += first.width * intervals.error_quantile(own, pooled, groups[batch.groups[row]].level)
        if not options.trial and intervals.errors_seen(pooled) < BORROWED_ERRORS:
            series.uncalibrated += 1
    shaping.clip(rows, predictions, batch.notes, batch.slots)
    if options.form != CLASSES:
        shaping.sort_quantiles(rows, predictions)
    elif shaping.is_distribution(rows, batch.forecasts):
        shaping.scale_to_one(rows, predictions)
        shaping.scale_medians_to_one(rows, batch.notes, batch.slots)


@inline
def _range(series: Record, options: Record, lowest: float, highest: float, centre: float) -> tuple[bool, bool]:
    """Whether to keep above 0, and below 1: so long as the outcomes have and the models do.

    For counts, and values that have touched 0, a model that strays is overruled, unless it is clearly outside: the
    centre by a scale below 0, the centre above 1, or any model nearer to 2 than to 1.
    """
    if options.loss == LOG or options.form == CLASSES:
        return True, True
    is_bounded = series.rounds > 0 and (series.was_zero > 0 or not series.was_fraction)
    floored = not series.went_below_zero and (lowest >= 0 or (is_bounded and centre > -series.scale))
    capped = not series.went_above_one and (highest <= 1 or (is_bounded and centre <= 1 and highest < 1.5))
    return floored, floored and capped


@inline
def guard(rivals: Floats, options: Record, batch: Batch, rows: Integers, order: Integers) -> None:
    """Step 4: replace the forecast by the safety net's. `order` is room to work in."""
    for row in rows:
        note, x = batch.notes[batch.slots[row]], batch.forecasts[row]
        note.author, average = GUARDED, plain_average(x)
        batch.predictions[row] = safety_net.match_regrets(x, average, rivals, note, batch.predictions[row])
        if len(batch.watch) and batch.watch[row] >= 0 and note.pull > 0:
            awake = order[: shell_sort_awake(x, order)]
            safety_net.explain_matching(x, awake, average, rivals, note, batch.weights[batch.watch[row]])
    if options.form != CLASSES:
        shaping.pool_quantiles(rows, batch.predictions, batch.notes, batch.slots)
    shaping.clip(rows, batch.predictions, batch.notes, batch.slots)
