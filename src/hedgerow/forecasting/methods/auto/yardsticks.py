"""How far an outcome is believed, and what it does to its series' unit, scale and range."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater, lesser, squared
from hedgerow.forecasting.methods.auto.constants import LARGEST_FEATURE, RECENT, SHORT, SURPRISE
from hedgerow.forecasting.methods.auto.correction import centrality, within
from hedgerow.forecasting.methods.auto.state import MEDIAN, Record, State
from hedgerow.forecasting.methods.events import INTERVALS, Batch
from hedgerow.forecasting.methods.losses import ABSOLUTE, LOG, PERCENTAGE, SQUARE, loss_of, losses_of, slope_of
from hedgerow.support.checks import Floats, Integers

_TIE = 1e-13
"""An error below this share of the values counts as none, or else rounding would pick the side of a loss's kink."""
_LONGEST_REACH = 1e9
"""In scales. It keeps the sums finite."""


@inline
def _believe(x: Floats, outcome: float, series: Record, note: Record) -> float:
    """Note an outcome as believed, and how far to trust it. Return how far out the next one may be.

    One that no model came near may be mistyped. It is drawn in, and teaches the less the farther out it was. While the
    surprises go on, the limit grows tenfold a round. An outcome that any model foresaw teaches in full.
    """
    median = note.members[MEDIAN]
    nearest, miss, disagreement = median, abs(outcome - median), 0.0
    for forecast in x:
        if abs(outcome - forecast) < miss:
            nearest, miss = forecast, abs(outcome - forecast)
        if abs(forecast) <= note.fence:
            disagreement = greater(disagreement, abs(forecast - median))
    limit = SURPRISE * series.scale
    if limit == 0:  # with no past, go by the row: whichever of these is less, and not 0
        limit, size = SURPRISE * disagreement, lesser(abs(median), abs(outcome))
        limit = size if limit == 0 or 0 < size < limit else limit
    limit = greater(limit, series.allowed_miss)
    if miss > limit > 0:
        note.outcome, note.trust = nearest + math.copysign(limit, outcome - nearest), squared(limit / miss)
    else:
        note.outcome, note.trust = outcome, 1.0
    note.tie = _TIE * (abs(note.outcome) + abs(median) + series.scale)
    note.is_quiet = disagreement + miss + abs(outcome - series.last_outcome) <= note.tie
    # The median's miss counts in full, unless it is far above every outcome. Of two models, one can drag it there.
    is_blunder = series.scale > 0 and abs(median) > 2 * greater(series.largest_outcome, abs(note.outcome))
    usual = series.scale if is_blunder else greater(series.scale, abs(note.outcome - median))
    note.reach = greater(SURPRISE * usual, lesser(series.worst_error, _LONGEST_REACH * usual))
    return float(SURPRISE * limit if note.trust < 1 else 2 * miss)


@inline
def within_reach(forecast: float, note: Record) -> float:
    """A forecast as it is judged. One blunder is forgiven, unless we have lately made one as large."""
    return lesser(greater(forecast, note.outcome - note.reach), note.outcome + note.reach)


@inline
def working_loss(options: Record) -> int:
    """Intervals are laid round a forecast of the mean."""
    return SQUARE if options.form == INTERVALS else int(options.loss)


@inline
def believed_loss(loss: int, level: float, forecast: float, note: Record) -> float:
    """The loss against the outcome as believed."""
    error = forecast - note.outcome
    if loss == PERCENTAGE:  # a believed outcome can be 0, and a tiny one would drown all other rounds
        return float(abs(error) / _percentage_base(note))
    return loss_of(loss, level, forecast, note.outcome)


@inline
def believed_losses(loss: int, level: float, forecasts: Floats, note: Record, losses: Floats) -> None:
    """Write `believed_loss` for each forecast."""
    losses_of(ABSOLUTE if loss == PERCENTAGE else loss, level, forecasts, note.outcome, losses)
    if loss == PERCENTAGE:
        base = _percentage_base(note)
        for i in range(len(forecasts)):
            losses[i] /= base


@inline
def _percentage_base(note: Record) -> float:
    return greater(abs(note.outcome), abs(note.members[MEDIAN]) / squared(SURPRISE) + 1e-300)


@inline
def believed_slope(loss: int, level: float, forecast: float, note: Record) -> float:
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
def update_yardsticks(state: State, options: Record, series: Record, batch: Batch, rows: Integers) -> int:
    """Take the round into the series' unit, scale and features. Return how many entries teach."""
    count, is_quiet, is_first = 0, True, series.rounds == 0
    trust = losses = distances = centralities = errors = misses = allowed_miss = worst = 0.0
    last, last_outcome = batch.notes[batch.slots[rows[0]]], 0.0
    for row in rows:
        note = batch.notes[batch.slots[row]]
        note.trust = 0.0
        if options.form == INTERVALS and not note.entries:  # all levels share the first's point forecast
            continue
        allowed_miss = greater(allowed_miss, _believe(batch.forecasts[row], batch.outcomes[row], series, note))
        count, trust, is_quiet = count + 1, trust + note.trust, is_quiet and note.is_quiet
        # Of a surprise, either the outcome or the models may be wild, and what is wild is too large.
        last, last_outcome = note, note.outcome if abs(note.outcome) < abs(batch.outcomes[row]) else batch.outcomes[row]
        median, level = within_reach(note.members[MEDIAN], note), state.groups[batch.groups[row]].level
        central = note.trust * centrality(level)
        centralities += central
        if abs(note.outcome - median) > note.tie:
            losses += note.trust * believed_loss(working_loss(options), level, median, note)
            distances += central * abs(note.outcome - median)
        errors += note.trust * (note.outcome - note.centre)
        misses += note.trust * abs(note.outcome - within_reach(note.point, note))
        worst = greater(worst, abs(note.outcome - note.point))
        _widen_range(series, last_outcome, batch.outcomes[row], is_first and count == 1)
    series.allowed_miss, series.worst_error = allowed_miss, greater(RECENT * series.worst_error, worst)
    if not centralities > 0:
        return 0

    belief = trust / count
    series.rounds += belief
    series.recent_rounds = RECENT * series.recent_rounds + belief
    step = belief / series.recent_rounds
    series.unit = _towards(series.unit, losses / trust, belief / series.rounds)
    series.scale = _towards(series.scale, distances / centralities, step)
    if not is_quiet:  # a dormant series says nothing of its errors when it wakes
        series.slow_width = _towards(series.slow_width, misses / trust, step)
        series.quick_width = _towards(series.quick_width, misses / trust, greater(step, belief * (1 - SHORT)))
    limit = LARGEST_FEATURE * series.scale
    series.mean_error = _towards(series.mean_error, within(errors / trust, limit), belief / (series.recent_rounds + 1))
    series.last_error = last.trust * within(last.outcome - last.centre, limit)
    series.last_outcome = _towards(last.centre if is_first else series.last_outcome, last_outcome, last.trust)
    return count


@inline
def _towards(value: float, target: float, step: float) -> float:
    return target if step == 1 else value + step * (target - value)
