"""Issuing the forecasts of one series at one moment: the four steps in turn."""

from __future__ import annotations

import math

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
from hedgerow.forecasting.methods.rows import median_of, sort_awake
from hedgerow.learners.core.leader_kernels import WEIGHTS
from hedgerow.support.checks import Integers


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
def issue(state: State, options: Record, at: int, batch: Batch, rows: Integers, room: Room) -> None:
    """Issue one forecast of a series. Its entries are one row, or the rows of its levels or classes."""
    series, notes, slots, predictions = state.series[at], batch.notes, batch.slots, batch.predictions
    pool, horizon, first = series.pool, batch.horizons[rows[0]], notes[slots[rows[0]]]
    shared_horizon = 0 if options.one_set_of_weights else horizon
    members.weigh_by_regret(state.horizon_tables[pool, shared_horizon], room.weights[HORIZON_WEIGHTS])
    if options.one_set_of_weights:
        for i in range(room.weights.shape[1]):
            room.weights[SERIES_WEIGHTS, i] = room.weights[HORIZON_WEIGHTS, i]

    # Steps 1 and 2.
    lowest, highest, centre, centre_weight = math.inf, -math.inf, 0.0, 0.0
    for row in rows:
        note, x = notes[slots[row]], batch.forecasts[row]
        order = room.order[: sort_awake(x, room.order)]
        if not len(order):
            predictions[row] = math.nan
            return
        note.horizon, note.entries, note.author = horizon, 0, FREE
        note.sizes_at_issue, note.rival_median = series.sum_of_sizes, median_of(x, order)
        note.window = WINDOW * series.scale if series.scale > 0 else math.inf
        are_chances = options.loss == LOG or options.shape == CLASSES
        note.fence = math.inf if are_chances else members.fence_of(x, order, series.largest_outcome)
        start, stop = members.inside_fence(x, order, note.fence)
        order = order[start:stop]
        lowest, highest = lesser(lowest, x[order[0]]), greater(highest, x[order[-1]])
        members.forecast_members(x, order, room.weights, note)
        shift = 0.0
        for member in range(MEMBERS):
            shift += room.shares[member] * (note.members[member] - note.members[MEDIAN])
        note.point = note.mixed = note.members[MEDIAN] + shift
        if options.shape == INTERVALS:
            note.width, note.width_trust = intervals.width_of(x, order, series, note), intervals.trust_in_width(series)
        if len(batch.watch) and batch.watch[row] >= 0:
            members.explain_members(x, order, room.weights, note, room.shares, batch.weights[batch.watch[row]])
        central = centrality(state.groups[batch.groups[row]].level)
        centre, centre_weight = centre + central * (note.mixed - first.mixed), centre_weight + central
    first.entries, centre = len(rows), first.mixed + centre / centre_weight

    taken = state.correcting_tables[pool, WEIGHTS, CORRECTED] / state.leaders[pool, CORRECTING].total_weight
    floor, ceiling = _range(series, options, lowest, highest, centre)
    for row in rows:
        note = notes[slots[row]]
        note.centre, note.floored, note.capped = centre, floor == 0, ceiling == 1
        tail = 0.0 if options.shape == INTERVALS else state.groups[batch.groups[row]].tail
        correct(series, state.horizons[pool, horizon], note, tail)
        if options.shape == POINTS and series.rounds > 0:  # a correction goes nowhere that nothing has been
            note.corrected = greater(note.corrected, lesser(lowest, series.least_outcome))
            note.corrected = lesser(note.corrected, greater(highest, series.greatest_outcome))
        note.corrected = lesser(greater(note.corrected, floor), ceiling)
        predictions[row] = note.point = note.mixed + taken * (note.corrected - note.mixed)

    # Step 3.
    if options.shape == INTERVALS:
        own, pooled = state.histograms[pool, 1 + horizon], state.histograms[pool, 0]
        for row in rows:
            predictions[row] += first.width * intervals.error_quantile(
                own, pooled, state.groups[batch.groups[row]].level
            )
        if not options.trial and intervals.errors_seen(pooled) < BORROWED_ERRORS:
            series.uncalibrated += 1
    shaping.clip(rows, predictions, floor, ceiling)
    if options.shape != CLASSES:
        shaping.sort_quantiles(rows, predictions)
    elif shaping.is_distribution(rows, batch.forecasts):
        shaping.scale_to_one(rows, predictions)
        shaping.scale_medians_to_one(rows, notes, slots)

    # Step 4.
    if safety_net.must_guard(series, state.rivals[at]):
        guard(state, options, at, batch, rows, room)
        shaping.clip(rows, predictions, floor, ceiling)
    if not options.trial:
        series.last_horizon = horizon


@inline
def _range(series: Record, options: Record, lowest: float, highest: float, centre: float) -> tuple[float, float]:
    """Keep above 0, and below 1, while the outcomes have and the models do.

    For counts, and values that have touched 0, a model that strays is overruled, unless it is clearly outside: the
    centre by a scale below 0, the centre above 1, or any model nearer to 2 than to 1.
    """
    if options.loss == LOG or options.shape == CLASSES:
        return 0.0, 1.0
    is_bounded = series.rounds > 0 and (series.was_zero > 0 or not series.was_fraction)
    floored = not series.went_below_zero and (lowest >= 0 or (is_bounded and centre > -series.scale))
    capped = not series.went_above_one and (highest <= 1 or (is_bounded and centre <= 1 and highest < 1.5))
    return 0.0 if floored else -math.inf, 1.0 if floored and capped else math.inf


@inline
def guard(state: State, options: Record, at: int, batch: Batch, rows: Integers, room: Room) -> None:
    for row in rows:
        note, x = batch.notes[batch.slots[row]], batch.forecasts[row]
        note.author = GUARDED
        batch.predictions[row] = safety_net.match_regrets(x, state.rivals[at], note, batch.predictions[row])
        if len(batch.watch) and batch.watch[row] >= 0 and note.pull > 0:
            order = room.order[: sort_awake(x, room.order)]
            safety_net.explain_matching(x, order, state.rivals[at], note, batch.weights[batch.watch[row]])
    if options.shape != CLASSES:
        shaping.pool_quantiles(rows, batch.predictions, batch.notes, batch.slots)
