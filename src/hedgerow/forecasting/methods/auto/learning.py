"""What the outcomes of one series in one round teach, and how a pool takes in its round."""

from __future__ import annotations

from hedgerow.compiled.jit import inline
from hedgerow.forecasting.methods.auto import correction, intervals, safety_net
from hedgerow.forecasting.methods.auto.constants import RECENT
from hedgerow.forecasting.methods.auto.members import windowed
from hedgerow.forecasting.methods.auto.state import (
    AWAKE,
    CORRECTED,
    CORRECTING,
    EXCESS,
    FREE,
    GUARDED,
    HORIZON_MLPOL,
    MEDIAN,
    MEMBERS,
    MIDDLE,
    MIXING,
    NEW_AWAKE,
    NEW_EXCESS,
    NEW_GAINS,
    PLAIN,
    RECENT_MLPOL,
    REGRETS,
    SERIES_MLPOL,
    VARIANCES,
    Record,
    Room,
    State,
    summable,
)
from hedgerow.forecasting.methods.auto.yardsticks import (
    believed_losses,
    believed_slope,
    update_yardsticks,
    within_reach,
    working_loss,
)
from hedgerow.forecasting.methods.events import CLASSES, INTERVALS, Batch
from hedgerow.learners.core.leader_kernels import SCRATCH, WEIGHTS, charge
from hedgerow.support.checks import Floats, Integers

_LEAST_UNIT = 1e-280
"""Dividing by less would overflow."""


@inline
def learn(state: State, options: Record, at: int, batch: Batch, rows: Integers, room: Room) -> None:
    """Learn a series' outcomes of one round."""
    series = state.series[at]
    count_against_rivals(state, options, at, batch, rows, room)
    unit_before = series.unit
    count = update_yardsticks(state, options, series, batch, rows)
    if unit_before > 0 and series.unit > _LEAST_UNIT:
        _restate(state.series_tables[at], unit_before / series.unit)
    for row in rows:
        note = batch.notes[batch.slots[row]]
        # The errors of a dormant series would drown those of the series that have any.
        if options.form == INTERVALS and note.entries and not note.is_quiet and series.largest_outcome > 0:
            histograms = state.histograms[series.pool]
            intervals.add_error(histograms[1 + note.horizon], histograms[0], note)
        if note.trust > 0 and series.unit > _LEAST_UNIT:
            level = state.groups[batch.groups[row]].level
            _teach(state, options, at, batch.forecasts[row], note, level, room)
    if count and not options.one_set_of_weights:
        _take_in_gains(state.series_tables[at], count, 1.0)
        _take_in_excess(state.series_tables[at], count)


@inline
def count_against_rivals(state: State, options: Record, at: int, batch: Batch, rows: Integers, room: Room) -> None:
    unread, whole = 0, False
    for k in range(len(rows)):
        note, outcome = batch.notes[batch.slots[rows[k]]], batch.outcomes[rows[k]]
        if note.entries:  # the net's quantiles are safe only in sum, so all must be here with one outcome
            unread, whole = note.entries, k + note.entries <= len(rows)
            for other in rows[k + 1 : k + note.entries]:
                whole &= batch.outcomes[other] == outcome and not batch.notes[batch.slots[other]].entries
        covered = note.author == FREE
        if note.author == GUARDED:
            in_range = not ((note.floored and outcome < 0) or (note.capped and outcome > 1))
            covered = in_range and (options.form == CLASSES or (whole and unread > 0))
        unread -= 1
        safety_net.count_regrets(
            batch.forecasts[rows[k]], outcome, batch.predictions[rows[k]], note, covered, state.series[at],
            state.rivals[at], options.loss, state.groups[batch.groups[rows[k]]].level, room,
        )  # fmt: skip


@inline
def _judge(x: Floats, note: Record, loss: int, level: float, room: Room) -> tuple[Floats, Floats, Floats]:
    """The believed losses of the models, of the members, and of the second leader's choices."""
    judged, members, choices = room.forecasts, len(x), len(x) + MEMBERS
    for i in range(len(x)):
        judged[i] = within_reach(x[i] if x[i] == x[i] else note.outcome, note)
    for member in range(MEMBERS):
        judged[members + member] = within_reach(note.members[member], note)
    judged[choices + PLAIN] = within_reach(note.mixed, note)
    judged[choices + CORRECTED] = within_reach(note.corrected, note)
    believed_losses(loss, level, judged, note, room.losses)
    return room.losses, room.losses[members:], room.losses[choices:]


@inline
def _teach(state: State, options: Record, at: int, x: Floats, note: Record, level: float, room: Room) -> None:
    """Add one entry to the round's sums, in the series' units."""
    series, loss, outcome = state.series[at], working_loss(options), note.outcome
    pool, pool_table, own_table = state.pools[series.pool], state.pool_tables[series.pool], state.series_tables[at]
    shared_horizon = 0 if options.one_set_of_weights else note.horizon
    horizon_table = state.horizon_tables[series.pool, shared_horizon]
    per_unit = note.trust / series.unit
    median_miss, middle = abs(outcome - note.members[MEDIAN]), note.members[MIDDLE]
    losses, member_losses, correction_losses = _judge(x, note, loss, level, room)
    median_loss = member_losses[MEDIAN]
    recent = within_reach(note.members[RECENT_MLPOL], note)
    by_horizon = within_reach(note.members[HORIZON_MLPOL], note)
    own = within_reach(note.members[SERIES_MLPOL], note)
    recent_slope = per_unit * believed_slope(loss, level, recent, note)
    horizon_slope = per_unit * believed_slope(loss, level, by_horizon, note)
    own_slope = per_unit * believed_slope(loss, level, own, note)
    as_seen, fence = room.forecasts, note.fence
    for i in range(len(x)):
        as_seen[i] = within_reach(middle + windowed(x[i] if x[i] == x[i] else middle, note), note)
    for i in range(len(x)):
        if abs(x[i]) <= fence or abs(x[i] - outcome) < median_miss:  # one left out may have been right
            seen, excess = as_seen[i], summable(per_unit * (losses[i] - median_loss))
            pool_table[NEW_GAINS, i] += summable(recent_slope * (recent - seen))
            pool_table[NEW_EXCESS, i] += excess
            pool_table[NEW_AWAKE, i] += 1.0
            horizon_table[NEW_GAINS, i] += summable(horizon_slope * (by_horizon - seen))
            own_table[NEW_GAINS, i] += summable(own_slope * (own - seen))
            own_table[NEW_EXCESS, i] += excess
            own_table[NEW_AWAKE, i] += 1.0

    for member in range(MEMBERS):
        pool.new_member_losses[member] += summable(per_unit * (member_losses[member] - median_loss))
    plain_loss, corrected_loss = correction_losses[PLAIN], correction_losses[CORRECTED]
    pool.new_correction_losses[CORRECTED] += summable(per_unit * (corrected_loss - plain_loss))
    pool.new_rows += 1

    horizon = state.horizons[series.pool, note.horizon]
    horizon.new_rows += 1
    if options.form != CLASSES and series.scale > _LEAST_UNIT:  # one class's errors say nothing of the next one's
        correction.add_row(horizon, note, series.scale, loss, level)


@inline
def _restate(table: Floats, factor: float) -> None:
    """Put a series' own sums in its new unit, so that a rare peak outweighs the quiet rounds as it does in the loss."""
    for i in range(table.shape[1]):
        table[EXCESS, i] *= factor
        table[REGRETS, i] *= factor
        table[VARIANCES, i] *= factor * factor


@inline
def _take_in_gains(table: Floats, rows: float, memory: float) -> None:
    per_row = 1 / rows
    for i in range(table.shape[1]):
        gain = table[NEW_GAINS, i] * per_row
        table[REGRETS, i] = memory * table[REGRETS, i] + gain
        table[VARIANCES, i] = memory * table[VARIANCES, i] + gain * gain
        table[NEW_GAINS, i] = 0.0


@inline
def _take_in_excess(table: Floats, rows: float) -> None:
    per_row = 1 / rows
    for i in range(table.shape[1]):
        table[EXCESS, i] += table[NEW_EXCESS, i] * per_row
        table[AWAKE, i] += table[NEW_AWAKE, i] * per_row
        table[NEW_EXCESS, i] = table[NEW_AWAKE, i] = 0.0


@inline
def _charge_leader(leader: Record, table: Floats, new_losses: Floats, rows: float) -> None:
    own = 0.0
    for k in range(table.shape[1]):
        table[SCRATCH, k], new_losses[k] = new_losses[k] / rows, 0.0
        own += table[WEIGHTS, k] * table[SCRATCH, k]
    charge(leader, table, table[SCRATCH], own / leader.total_weight)


@inline
def close_round(state: State, options: Record, at: int) -> None:
    """A pool takes in the sums of its round. Each learner hears the mean of its rows, as one loss."""
    pool = state.pools[at]
    for k in range(state.histograms.shape[1]):
        intervals.take_in_errors(state.histograms[at, k])
    if not pool.new_rows:
        return
    for k in range(state.horizons.shape[1]):
        horizon = state.horizons[at, k]
        rows = horizon.new_rows if not options.one_set_of_weights else pool.new_rows if k == 0 else 0.0
        if rows:
            _take_in_gains(state.horizon_tables[at, k], rows, 1.0)
        if horizon.new_rows:
            correction.refit(horizon)
            horizon.new_rows = 0.0
    _take_in_gains(state.pool_tables[at], pool.new_rows, RECENT)
    _take_in_excess(state.pool_tables[at], pool.new_rows)
    for leader in (MIXING, CORRECTING):  # a loop, so that the leader's code is compiled once
        table = state.mixing_tables[at] if leader == MIXING else state.correcting_tables[at]
        new_losses = pool.new_member_losses[:] if leader == MIXING else pool.new_correction_losses[:]
        _charge_leader(state.leaders[at, leader], table, new_losses, pool.new_rows)
    pool.new_rows = 0.0
    pool.rounds += 1
