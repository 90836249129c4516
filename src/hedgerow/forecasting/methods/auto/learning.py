"""What the outcomes of one series in one round teach, and how a pool takes in its round."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.forecasting.methods.auto import correction, intervals, safety_net
from hedgerow.forecasting.methods.auto.constants import LARGEST_FEATURE, RECENT, SHORT, SURPRISE
from hedgerow.forecasting.methods.auto.correction import centrality, within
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
    RECENT_MLPOL,
    REGRETS,
    SERIES_MLPOL,
    VARIANCES,
    Record,
    State,
    summable,
)
from hedgerow.forecasting.methods.events import CLASSES, INTERVALS, Batch
from hedgerow.forecasting.methods.losses import LOG, PERCENTAGE, SQUARE, loss_of, slope_of
from hedgerow.learners.core.leader_kernels import SCRATCH, WEIGHTS, charge
from hedgerow.support.checks import Floats, Integers

_TIE = 1e-13
"""An error below this share of the values counts as none, or else rounding would pick the side of a loss's kink."""


@inline
def learn(state: State, options: Record, at: int, batch: Batch, rows: Integers) -> None:
    """Learn a series' outcomes of one round."""
    series = state.series[at]
    _count_regrets(state, options, at, batch, rows)
    worst_before, unit_before = series.worst_error, series.unit
    count = _update_yardsticks(state, options, series, batch, rows)
    if unit_before > 0 and series.unit > 0:
        _restate(state.series_tables[at], unit_before / series.unit)
    for row in rows:
        note = batch.notes[batch.slots[row]]
        if options.shape == INTERVALS and note.entries:
            histograms = state.histograms[series.pool]
            intervals.add_error(histograms[1 + note.horizon], histograms[0], note)
        if note.trust > 0 and series.unit > 0:
            level = state.groups[batch.groups[row]].level
            _teach(state, options, at, batch.forecasts[row], note, level, worst_before)
    if count and not options.one_set_of_weights:
        _take_in_gains(state.series_tables[at], count, 1.0)
        _take_in_excess(state.series_tables[at], count)


@inline
def _count_regrets(state: State, options: Record, at: int, batch: Batch, rows: Integers) -> None:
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
            covered = in_range and (options.shape == CLASSES or (whole and unread > 0))
        unread -= 1
        safety_net.count_regrets(
            batch.forecasts[rows[k]], outcome, batch.predictions[rows[k]], note, covered, state.series[at],
            state.rivals[at], options.loss, state.groups[batch.groups[rows[k]]].level,
        )  # fmt: skip


@inline
def _believe(x: Floats, outcome: float, series: Record, note: Record) -> float:
    """Note an outcome as believed, and how far to trust it. Return its distance from the nearest forecast.

    One that no model came near may be mistyped. It is drawn in, and teaches the less the farther out it was, unless the
    round before was as surprising. One that any model foresaw teaches in full.
    """
    median = note.members[MEDIAN]
    nearest, miss, disagreement = median, abs(outcome - median), 0.0
    for forecast in x:
        if abs(outcome - forecast) < miss:
            nearest, miss = forecast, abs(outcome - forecast)
        if abs(forecast) <= note.fence:
            disagreement = greater(disagreement, abs(forecast - median))
    usual = series.scale if series.scale > 0 else disagreement
    limit = greater(SURPRISE * usual if usual > 0 else lesser(abs(median), abs(outcome)), 2 * series.last_miss)
    if miss > limit > 0:
        note.outcome, note.trust = nearest + math.copysign(limit, outcome - nearest), (limit / miss) ** 2
    else:
        note.outcome, note.trust = outcome, 1.0
    note.tie = _TIE * (abs(note.outcome) + abs(median) + series.scale)
    return float(miss)


@inline
def _working_loss(options: Record) -> int:
    """Intervals are laid round a forecast of the mean."""
    return SQUARE if options.shape == INTERVALS else int(options.loss)


@inline
def _loss(loss: int, level: float, forecast: float, note: Record) -> float:
    """The loss against the outcome as believed."""
    error = forecast - note.outcome
    if loss == PERCENTAGE:  # a believed outcome can be 0, and a tiny one would drown all other rounds
        return float(abs(error) / _percentage_base(note))
    return loss_of(loss, level, forecast, note.outcome)


@inline
def _percentage_base(note: Record) -> float:
    return greater(abs(note.outcome), abs(note.members[MEDIAN]) / SURPRISE**2 + 1e-300)


@inline
def _slope(loss: int, level: float, forecast: float, note: Record) -> float:
    """Under log loss this is the square loss's slope, which has the same sign and no poles."""
    if abs(forecast - note.outcome) <= note.tie:
        return 0.0
    if loss == PERCENTAGE:
        return math.copysign(1 / _percentage_base(note), forecast - note.outcome)
    return slope_of(SQUARE if loss == LOG else loss, level, forecast, note.outcome)


@inline
def _widen_range(series: Record, believed: float, outcome: float, is_first: bool) -> None:
    series.least_outcome = believed if is_first else lesser(series.least_outcome, believed)
    series.greatest_outcome = believed if is_first else greater(series.greatest_outcome, believed)
    series.largest_outcome = greater(series.largest_outcome, abs(believed))
    if outcome == 0:
        series.was_zero = 1.0
    if outcome != np.floor(outcome):
        series.was_fraction = 1.0
    if outcome < 0:
        series.went_below_zero = 1.0
    if outcome > 1:
        series.went_above_one = 1.0


@inline
def _update_yardsticks(state: State, options: Record, series: Record, batch: Batch, rows: Integers) -> int:
    """Take the round into the series' unit, scale and features. Return how many entries teach."""
    count = 0
    trust = losses = distances = centralities = errors = misses = farthest = worst = 0.0
    last = batch.notes[batch.slots[rows[0]]]
    for row in rows:
        note = batch.notes[batch.slots[row]]
        note.trust = 0.0
        if options.shape == INTERVALS and not note.entries:  # all levels share the first's point forecast
            continue
        farthest = greater(farthest, _believe(batch.forecasts[row], batch.outcomes[row], series, note))
        count, trust, last = count + 1, trust + note.trust, note
        median, level = note.members[MEDIAN], state.groups[batch.groups[row]].level
        central = note.trust * centrality(level)
        centralities += central
        if abs(note.outcome - median) > note.tie:
            losses += note.trust * _loss(_working_loss(options), level, median, note)
            distances += central * abs(note.outcome - median)
        errors += note.trust * (note.outcome - note.centre)
        misses += note.trust * abs(note.outcome - note.point)
        worst = greater(worst, abs(note.outcome - note.point))
        _widen_range(series, note.outcome, batch.outcomes[row], series.rounds == 0 and count == 1)
    series.last_miss, series.worst_error = farthest, greater(RECENT * series.worst_error, worst)
    if not trust > 0:
        return 0

    belief, is_first = trust / count, series.rounds == 0
    series.rounds += belief
    series.recent_rounds = RECENT * series.recent_rounds + belief
    step = belief / series.recent_rounds
    series.unit += belief / series.rounds * (losses / trust - series.unit)
    series.scale += step * (distances / centralities - series.scale)
    series.slow_width += step * (misses / trust - series.slow_width)
    series.quick_width += greater(step, belief * (1 - SHORT)) * (misses / trust - series.quick_width)
    limit = LARGEST_FEATURE * series.scale
    series.mean_error += belief / (series.recent_rounds + 1) * (within(errors / trust, limit) - series.mean_error)
    series.last_error = last.trust * within(last.outcome - last.centre, limit)
    series.last_outcome += (1.0 if is_first else last.trust) * (last.outcome - series.last_outcome)
    return count


@inline
def _teach(state: State, options: Record, at: int, x: Floats, note: Record, level: float, worst_error: float) -> None:
    """Add one entry to the round's sums, in the series' units."""
    series, loss, outcome = state.series[at], _working_loss(options), note.outcome
    pool, pool_table, own_table = state.pools[series.pool], state.pool_tables[series.pool], state.series_tables[at]
    shared_horizon = 0 if options.one_set_of_weights else note.horizon
    horizon_table = state.horizon_tables[series.pool, shared_horizon]
    per_unit = note.trust / series.unit
    # A blunder that the median did not share is forgiven, unless we have lately made one as large.
    median_miss = abs(outcome - note.members[MEDIAN])
    reach = greater(SURPRISE * greater(series.scale, median_miss), worst_error)
    low, high = outcome - reach, outcome + reach

    median_loss, middle = _loss(loss, level, note.members[MEDIAN], note), note.members[MIDDLE]
    recent = lesser(greater(note.members[RECENT_MLPOL], low), high)
    by_horizon = lesser(greater(note.members[HORIZON_MLPOL], low), high)
    own = lesser(greater(note.members[SERIES_MLPOL], low), high)
    recent_slope = per_unit * _slope(loss, level, recent, note)
    horizon_slope = per_unit * _slope(loss, level, by_horizon, note)
    own_slope = per_unit * _slope(loss, level, own, note)
    for i in range(len(x)):
        if abs(x[i]) <= note.fence or abs(x[i] - outcome) < median_miss:  # one left out may have been right
            seen = lesser(greater(middle + windowed(x[i], note), low), high)
            excess = summable(per_unit * (_loss(loss, level, lesser(greater(x[i], low), high), note) - median_loss))
            pool_table[NEW_GAINS, i] += summable(recent_slope * (recent - seen))
            pool_table[NEW_EXCESS, i] += excess
            pool_table[NEW_AWAKE, i] += 1.0
            horizon_table[NEW_GAINS, i] += summable(horizon_slope * (by_horizon - seen))
            own_table[NEW_GAINS, i] += summable(own_slope * (own - seen))
            own_table[NEW_EXCESS, i] += excess
            own_table[NEW_AWAKE, i] += 1.0

    for member in range(MEMBERS):
        member_loss = _loss(loss, level, lesser(greater(note.members[member], low), high), note)
        pool.new_member_losses[member] += summable(per_unit * (member_loss - median_loss))
    plain_loss = _loss(loss, level, lesser(greater(note.mixed, low), high), note)
    corrected_loss = _loss(loss, level, lesser(greater(note.corrected, low), high), note)
    pool.new_correction_losses[CORRECTED] += summable(per_unit * (corrected_loss - plain_loss))
    pool.new_rows += 1

    horizon = state.horizons[series.pool, note.horizon]
    horizon.new_rows += 1
    if options.shape != CLASSES and series.scale > 0:  # one class's errors say nothing of the next one's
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
    _charge_leader(state.leaders[at, MIXING], state.mixing_tables[at], pool.new_member_losses, pool.new_rows)
    _charge_leader(
        state.leaders[at, CORRECTING], state.correcting_tables[at], pool.new_correction_losses, pool.new_rows
    )
    pool.new_rows = 0.0
    pool.rounds += 1
