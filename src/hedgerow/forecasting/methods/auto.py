"""The default method: eight ways to combine the experts, and a learner that mixes the eight.

    0, 1, 2   MLpol with a memory of all rounds, about 100 and about 10
    3         the plain average
    4, 5, 6   member 0 plus its own bias, over all rounds, about 10 and about 1
    7         the plain average plus its own bias, over about 10 rounds

Each member learns from the forecast that it issued, so under delay a short memory gets no credit for outcomes that
it could not have used. Memories count distinct times, not rows.

MLpol's B, the largest squared gain, is taken only over distances within the learner's own error. Otherwise one poor
rival would set the pace for all, and would keep a weight that is small but, times its distance, ruinous.
"""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.forecasting.methods.events import ISSUE, KINDS, LEARN_TIED
from hedgerow.forecasting.methods.guard import GUARD_SCALARS, HIGHEST, LOWEST, TRUSTED, extremes, screen, trust_in
from hedgerow.forecasting.methods.losses import LOG, PERCENTAGE, SQUARE, slope_of
from hedgerow.forecasting.methods.mlpol import TINY, add_shares, learn_gains, weight_of
from hedgerow.support.checks import Floats, Integers

MEMBERS, AVERAGE, FIRST_CORRECTED = 8, 3, 4
DISCOUNTS = (1.0, 0.99, 0.9)
BIAS_DISCOUNTS = (1.0, 0.9, 0.1, 0.9)
BIAS_BASES = (0, 0, 0, AVERAGE)
BENEFIT_OF_DOUBT = (2.0, 1.0, 0.0, 0.5, 0.0, 0.0, 0.0, 0.0)
"""A steady member keeps some weight until it trails by this many standard deviations. The rest must get ahead."""
TIE = 1e-13
"""An error below this share of the values counts as none, or else rounding would pick the side of a loss's kink."""

# Where each quantity starts in a group's scalars.
LARGEST = GUARD_SCALARS
BIASES = LARGEST + 3
BIAS_ROUNDS = BIASES + 4
MEMBER_REGRETS = BIAS_ROUNDS + 4
MEMBER_VARIANCES = MEMBER_REGRETS + MEMBERS
MEMBER_LARGEST = MEMBER_VARIANCES + MEMBERS
TYPICAL_ERROR = MEMBER_LARGEST + 1
LANES, SCALARS = 6, TYPICAL_ERROR + 1
LOW, HIGH, NOTES = MEMBERS, MEMBERS + 1, MEMBERS + 2
"""A note holds the members' forecasts, then the range of the experts' forecasts that were heeded."""


@inline
def member_weight(state: Floats, member: int) -> float:
    variance = state[MEMBER_VARIANCES + member] + state[MEMBER_LARGEST]
    return weight_of(
        state[MEMBER_REGRETS + member] + BENEFIT_OF_DOUBT[member] * math.sqrt(variance + TINY), variance, 0.0
    )


@inline
def _issue(x: Floats, lanes: Floats, state: Floats, loss: int, note: Floats) -> float:
    low, high = extremes(x)
    if low > high:
        return math.nan
    if loss != LOG:
        low, high = screen(x, low, high, state)
    note[LOW], note[HIGH] = low, high

    # One pass for all four mixtures: with few experts, starting a loop costs as much as running it.
    total0 = total1 = total2 = count = mixed0 = mixed1 = mixed2 = summed = 0.0
    for i in range(len(x)):
        heeded = (x[i] >= low) & (x[i] <= high)
        awake, above = (1.0 if heeded else 0.0), (x[i] - low if heeded else 0.0)
        weight0 = weight_of(lanes[0, i], lanes[1, i], state[LARGEST])
        weight1 = weight_of(lanes[2, i], lanes[3, i], state[LARGEST + 1])
        weight2 = weight_of(lanes[4, i], lanes[5, i], state[LARGEST + 2])
        total0, mixed0 = total0 + weight0 * awake, mixed0 + weight0 * above
        total1, mixed1 = total1 + weight1 * awake, mixed1 + weight1 * above
        total2, mixed2 = total2 + weight2 * awake, mixed2 + weight2 * above
        count, summed = count + awake, summed + above
    note[AVERAGE] = low + summed / count
    note[0] = low + mixed0 / total0 if total0 > 0 else note[AVERAGE]
    note[1] = low + mixed1 / total1 if total1 > 0 else note[AVERAGE]
    note[2] = low + mixed2 / total2 if total2 > 0 else note[AVERAGE]

    if state[TRUSTED] > 0 and loss != LOG:  # under log loss, reaching an outcome of 0 or 1 could cost without limit
        low, high = lesser(low, state[LOWEST]), greater(high, state[HIGHEST])
    for k in range(len(BIAS_BASES)):
        note[FIRST_CORRECTED + k] = lesser(greater(note[BIAS_BASES[k]] + state[BIASES + k], low), high)
    total = mixed = 0.0
    for member in range(MEMBERS):
        weight = member_weight(state, member)
        total, mixed = total + weight, mixed + weight * (note[member] - note[0])
    return lesser(greater(note[0] + (mixed / total if total > 0 else 0.0), low), high)


@inline
def _explain(x: Floats, lanes: Floats, state: Floats, note: Floats, weights: Floats) -> None:
    total = 0.0
    for member in range(MEMBERS):
        total += member_weight(state, member)
    for member in range(MEMBERS):
        share = member_weight(state, member) / total if total > 0 else 0.0 if member else 1.0
        base = member if member < FIRST_CORRECTED else BIAS_BASES[member - FIRST_CORRECTED]
        lane = 0 if base == AVERAGE else base
        largest = math.inf if base == AVERAGE else state[LARGEST + base]  # no weight at all means equal weights
        add_shares(x, note[LOW], note[HIGH], lanes[2 * lane], lanes[2 * lane + 1], largest, share, weights)


@inline
def _steady_slope(loss: int, level: float, forecast: float, outcome: float, rounds: float, tie: float) -> float:
    """The slope, kept from the poles of the log and percentage losses, where one round would drown all others."""
    if abs(forecast - outcome) <= tie:
        return 0.0
    if loss == LOG:
        margin = 1 / (rounds + 2)
        return (forecast - outcome) / (max(forecast, margin) * max(1 - forecast, margin))
    slope = slope_of(loss, level, forecast, outcome)
    return slope * min(1.0, 100 * abs(outcome) / (abs(forecast) + TINY)) if loss == PERCENTAGE else slope


@inline
def _learn_biases(
    outcome: float, note: Floats, trust: float, tied: bool, state: Floats, loss: int, level: float, tie: float
) -> None:
    """Track the errors' mean, or under the piecewise linear losses their quantile."""
    by_mean = loss in (SQUARE, LOG)
    for k in range(len(BIAS_BASES)):
        rounds = state[BIAS_ROUNDS + k] * (1.0 if tied else BIAS_DISCOUNTS[k]) + trust
        state[BIAS_ROUNDS + k] = rounds
        pull = outcome - note[BIAS_BASES[k]] - state[BIASES + k]
        if not by_mean:
            if k == 0:
                state[TYPICAL_ERROR] += trust * (abs(pull) - state[TYPICAL_ERROR]) / min(rounds + 1, 10.0)
            side = level if pull > tie else level - 1 if pull < -tie else 0.0
            pull = state[TYPICAL_ERROR] * side / math.sqrt(level * (1 - level))
        state[BIASES + k] += trust * pull / (rounds + BIAS_DISCOUNTS[k])


@inline
def _learn(
    x: Floats, outcome: float, prediction: float, note: Floats, tied: bool, lanes: Floats, state: Floats, loss: int,
    level: float,
) -> None:  # fmt: skip
    low, high = note[LOW], note[HIGH]
    trust = trust_in(x, low, high, prediction, outcome, tied, state)
    trust = 1.0 if loss == LOG else trust
    tie = TIE * (abs(low) + abs(high) + state[TYPICAL_ERROR])
    for k in range(len(DISCOUNTS)):
        issued, discount = note[k], 1.0 if tied else DISCOUNTS[k]
        slope = trust * _steady_slope(loss, level, issued, outcome, state[TRUSTED], tie)
        regrets, variances = lanes[2 * k], lanes[2 * k + 1]
        for i in range(len(x)):
            gain = slope * (issued - x[i] if (x[i] >= low) & (x[i] <= high) else 0.0)
            regrets[i] = discount * regrets[i] + gain
            variances[i] = discount * variances[i] + gain * gain
        largest = slope * lesser(greater(issued - low, high - issued), abs(issued - outcome))
        state[LARGEST + k] = greater(discount * state[LARGEST + k], largest * largest)

    slope = trust * _steady_slope(loss, level, prediction, outcome, state[TRUSTED], tie)
    regrets, variances = state[MEMBER_REGRETS:MEMBER_VARIANCES], state[MEMBER_VARIANCES:MEMBER_LARGEST]
    largest = learn_gains(note[:MEMBERS], prediction, slope, regrets, variances)
    largest = lesser(largest, (slope * (prediction - outcome)) ** 2)
    state[MEMBER_LARGEST] = greater(state[MEMBER_LARGEST], largest)
    _learn_biases(outcome, note, trust, tied, state, loss, level, tie)


@lean_kernel
def play(
    events: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, predictions: Floats, notes: Floats,
    lanes: Floats, scalars: Floats, levels: Floats, loss: int, explained: Floats,
) -> None:  # fmt: skip
    """Play the events; see `hedgerow.forecasting.methods.events`."""
    for step in range(len(events)):
        row, kind = events[step] // KINDS, events[step] % KINDS
        group, x, note = groups[row], forecasts[row], notes[min(row, len(notes) - 1)]
        if kind == ISSUE:
            predictions[row] = _issue(x, lanes[group], scalars[group], loss, note)
            if len(explained) and not math.isnan(predictions[row]):
                _explain(x, lanes[group], scalars[group], note, explained[step])
        elif not (math.isnan(predictions[row]) or math.isnan(outcomes[row])):
            tied, level = kind == LEARN_TIED, levels[group]
            _learn(x, outcomes[row], predictions[row], note, tied, lanes[group], scalars[group], loss, level)
