"""The rounds of `LinearModel`. Weights and rates are in units of their feature's size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hedgerow.compiled import simd
from hedgerow.compiled.jit import inline_in_order, lean_kernel
from hedgerow.compiled.vector_math import all_valid, fast_exp, fast_log, greater, lesser
from hedgerow.support.checks import LARGEST, Floats, Integers

# The rows of `state`, which has a column for each feature. RATE is about 1/√(1 + the squared gradients so far).
CENTRE, INVERSE_SIZE, WEIGHT, RATE, SLOPES, FIELDS = range(6)
# The rows of `tallies`, which are kept while the centres still move. The last three restart at each move.
NONZEROS, CENTRED, DEVIATIONS, LOWEST, HIGHEST, TALLIES = range(6)
# The entries of `totals`. Square losses are halved here.
ROUNDS, INTERCEPT, INTERCEPT_SQUARES, INTERCEPT_SLOPES, NORMS, TANGENTS, STABILITY, WORST_ERROR, SEEN = range(9)
TOTALS = 9

WARM_UP = 256
"""The centres move after rows 1, 2, 4 and so on up to this one."""
OVERSIZED = 16.0
"""At a move of the centres, a size this many times the range of the latest rows is put down to an early outlier."""
UNSEEN = 1e200
"""The inverse size of a feature that has not yet varied."""
PACE, INTERCEPT_PACE = 2.0, 0.5
REACH = 2.0
"""A feature counts as at most this many times its size so far, and one row grows the size by no more."""
SURPRISE = 3.0
"""An error teaches as much as at most this many times the largest that taught before."""
_WITHIN, _SCAN = 1 + 1e-12, 32
_CACHED, _AHEAD = 100_000, 48
"""In a state too large for the cache, a sparse table's feature is fetched this many entries before its turn."""
_BEND = math.sqrt(0.5) - 0.5
"""1 − u/2 + _BEND u² is within 3% of 1/√(1 + u) on [0, 1], and exact at both ends. It saves a root for each feature."""


@inline_in_order
def _clip(value: Any, limit: float) -> Any:
    return simd.at_most(simd.at_least(value, -limit), limit)


@inline_in_order
def _unit(state: Floats, row: Floats, i: int) -> float:
    unit: float = (row[i] - state[CENTRE, i]) * state[INVERSE_SIZE, i]
    return unit


@inline_in_order
def _survey(state: Floats, totals: Floats, row: Floats) -> tuple[float, float, float, bool]:
    """The row's score; its squared norm, plain and weighted by the rates; and whether it is within the sizes so far.

    The norms count a feature beyond its size as 1, which is what it will be once the size has grown.
    """
    wide, whole = simd.spread(0.0), len(row) - len(row) % simd.WIDTH
    sums = wide, wide, wide, wide
    for i in range(0, whole, simd.WIDTH):
        sums = _survey_at(state, row, i, sums)
    rest = simd.total(sums[0]), simd.total(sums[1]), simd.total(sums[2]), simd.total(sums[3])
    for extra in range(simd.WIDTH - 1):  # a fixed count is unrolled
        if whole + extra < len(row):
            rest = _survey_at(state, row, whole + extra, rest)
    score, norm, pull, excess = rest
    return score + totals[INTERCEPT], norm, pull, excess == 0


@inline_in_order
def _survey_at(state: Floats, row: Floats, i: int, sums: Any) -> Any:
    score, norm, pull, excess = sums
    deviation = simd.load(row, i, score) - simd.load(state[CENTRE], i, score)
    unit = _clip(deviation * simd.load(state[INVERSE_SIZE], i, score), REACH)
    square = simd.at_most(unit * unit, 1.0)
    return (
        score + simd.load(state[WEIGHT], i, score) * unit,
        norm + square,
        pull + square * simd.load(state[RATE], i, score),
        excess + simd.at_least(unit * unit - _WITHIN**2, 0.0),
    )


@inline_in_order
def _step_at(state: Floats, row: Floats, i: int, like: Any, step: float, slope: float, growth: float) -> None:
    deviation = simd.load(row, i, like) - simd.load(state[CENTRE], i, like)
    rate = simd.load(state[RATE], i, like)
    move = _clip(deviation * simd.load(state[INVERSE_SIZE], i, like), 1.0) * rate
    share = growth * (move * move)
    simd.store(state[WEIGHT], i, simd.load(state[WEIGHT], i, like) - step * move)
    simd.store(state[SLOPES], i, simd.load(state[SLOPES], i, like) + slope * deviation)
    simd.store(state[RATE], i, rate - rate * share * (0.5 - _BEND * share))


@lean_kernel
def _valid(row: Floats) -> bool:
    """`all_valid`, not forced inline, since few rows need it."""
    return all_valid(row)


@inline_in_order
def _prediction(logistic: bool, score: float) -> float:
    return 1 / (1 + fast_exp(lesser(-score, 700.0))) if logistic else score


@lean_kernel
def _resize(state: Floats, row: Floats) -> float:
    """Grow the sizes that this row exceeds, and return the sum of the rises in their rates."""
    rise = 0.0
    for start in range(0, len(row), _SCAN):
        # Few features grow at once, and skipping a block with none vectorises. Unsigned indices need no wrap-around.
        first, stop, beyond = np.uint64(start), np.uint64(min(start + _SCAN, len(row))), 0
        for i in range(first, stop):
            beyond += abs(_unit(state, row, i)) > _WITHIN
        for i in range(first, stop if beyond else first):
            unit, rate = abs(_unit(state, row, i)), state[RATE, i]
            if unit > _WITHIN:
                growth = unit if state[INVERSE_SIZE, i] == UNSEEN else min(unit, REACH)
                state[INVERSE_SIZE, i] /= growth
                # The coefficient is kept, unless the leap is so large that its size may have been far too small.
                state[WEIGHT, i] *= max(min(unit, REACH * REACH / unit), 1.0)
                state[RATE, i] = 1 / math.sqrt(1 + (1 / rate**2 - 1) / growth / growth)
                rise += state[RATE, i] - rate
    return rise


@lean_kernel
def predict(logistic: bool, state: Floats, totals: Floats, row: Floats) -> float:
    """NaN if the row is invalid."""
    score, _, _, within = _survey(state, totals, row)
    return _prediction(logistic, score) if within or _valid(row) else math.nan


@lean_kernel
def learn(logistic: bool, state: Floats, totals: Floats, row: Floats, target: float) -> float:
    """Learn from the first `len(row)` features. Return the score from before, or NaN with nothing changed."""
    return _learn(logistic, state, totals, row, target)


@inline_in_order
def _learn(logistic: bool, state: Floats, totals: Floats, row: Floats, target: float) -> float:
    score, norm, pull, within = _survey(state, totals, row)
    first = totals[ROUNDS] == 0
    if first or not within:
        if not _valid(row):
            return math.nan
        if first:
            for i in range(len(row)):
                state[CENTRE, i] = row[i]
            norm, pull = 0.0, 0.0
        pull += _resize(state, row)
    rounds, norms = totals[ROUNDS] + 1, totals[NORMS] + norm
    totals[ROUNDS], totals[NORMS] = rounds, norms
    # A short row's time is that of its longest chain of divisions and roots, so the pace is held as its inverse.
    drag = math.sqrt(1 / PACE**2 + norms * (1 / PACE**2 / rounds))
    # A regression's intercept jumps to the first outcome.
    intercept_pace = 1e100 if first and not logistic else INTERCEPT_PACE / math.sqrt(1 + totals[INTERCEPT_SQUARES])
    if logistic:
        slope = _prediction(True, score) - target
        step, tangent, shortfall, growth = slope * (1 / drag), slope * score, 0.0, slope * slope
    else:
        # An implicit step: the slope is the one after the step, so it never overshoots.
        error, cap = score - target, SURPRISE * totals[WORST_ERROR] if totals[WORST_ERROR] > 0 else math.inf
        taught = _clip(error, cap)
        totals[WORST_ERROR] = 0.0 if first else greater(totals[WORST_ERROR], abs(taught))
        step = taught / (drag * (1 + intercept_pace) + pull)
        slope = step * drag
        tangent, shortfall, growth = (error**2 + slope**2) / 2 + slope * target, error - slope, 1.0
    whole = len(row) - len(row) % simd.WIDTH
    for i in range(0, whole, simd.WIDTH):
        _step_at(state, row, i, simd.spread(0.0), step, slope, growth)
        simd.prefetch(row, i + len(row))  # a table's next row, which would otherwise be waited for
    for extra in range(simd.WIDTH - 1):
        if whole + extra < len(row):
            _step_at(state, row, whole + extra, 0.0, step, slope, growth)
    totals[INTERCEPT] = target if first and not logistic else totals[INTERCEPT] - slope * intercept_pace
    totals[INTERCEPT_SQUARES] += growth
    totals[INTERCEPT_SLOPES] += slope
    totals[TANGENTS] += tangent
    totals[STABILITY] += (slope * (step * pull + slope * intercept_pace) + shortfall * shortfall) / 2
    return score


@lean_kernel
def logistic_trace(scores: Floats, labels: Floats, predictions: Floats, losses: Floats) -> None:
    for row in range(len(scores)):
        score = scores[row]
        tail = fast_exp(-abs(score))
        predictions[row] = _prediction(True, score)
        losses[row] = greater(score * (1 - 2 * labels[row]), 0.0) + (
            fast_log(1 + tail) if tail > 1e-5 else tail * (1 - tail / 2)
        )


@lean_kernel
def tally(state: Floats, totals: Floats, tallies: Floats, seen: Integers, columns: Integers, row: Floats) -> None:
    """Count a row that has been learnt towards the next centres. `state` has the row's features, in its order."""
    for place in range(len(columns)):
        i = np.uint64(columns[place])
        tallies[DEVIATIONS, i] += _clip(row[place] - state[CENTRE, place], 1 / state[INVERSE_SIZE, place])
        tallies[LOWEST, i] = lesser(tallies[LOWEST, i], row[place])
        tallies[HIGHEST, i] = greater(tallies[HIGHEST, i], row[place])
        if row[place] != 0:
            if tallies[NONZEROS, i] == 0:
                seen[int(totals[SEEN])] = i
                totals[SEEN] += 1
            tallies[NONZEROS, i] += 1


@lean_kernel
def recentre(state: Floats, totals: Floats, tallies: Floats, seen: Integers) -> None:
    """Centre each feature that is mostly non-zero on its mean since the last move, and adjust the intercept."""
    rounds = totals[ROUNDS]
    for i in seen:
        common = 2 * tallies[NONZEROS, i] > rounds
        centre = state[CENTRE, i] + tallies[DEVIATIONS, i] / max(rounds / 2, 1.0) if common else 0.0
        move, state[CENTRE, i] = centre - state[CENTRE, i], centre
        totals[INTERCEPT] += state[WEIGHT, i] * _clip(move * state[INVERSE_SIZE, i], REACH)
        state[SLOPES, i] -= move * totals[INTERCEPT_SLOPES]
        extent = tallies[HIGHEST, i] - tallies[LOWEST, i]
        share = extent * state[INVERSE_SIZE, i]
        if rounds >= 8 and common and tallies[CENTRED, i] and extent > 1 / UNSEEN and share < 1 / OVERSIZED:
            state[WEIGHT, i] *= share
            state[INVERSE_SIZE, i], state[RATE, i] = 1 / extent, 1.0
        tallies[CENTRED, i], tallies[DEVIATIONS, i] = common, 0.0
        tallies[LOWEST, i], tallies[HIGHEST, i] = LARGEST, -LARGEST


@lean_kernel
def dense_rows(
    logistic: bool, state: Floats, totals: Floats, tallies: Floats, seen: Integers, table: Floats, targets: Floats,
    scores: Floats, columns: Integers,
) -> bool:  # fmt: skip
    """Learn and score each row, or with no targets only predict it. Say whether all were valid."""
    learning = len(targets) > 0
    for row in range(len(table)):
        if learning:
            scores[row] = _learn(logistic, state, totals, table[row], targets[row])
        else:
            scores[row] = predict(logistic, state, totals, table[row])
        if math.isnan(scores[row]):
            return False
        if len(columns):
            tally(state, totals, tallies, seen, columns, table[row])
    return True


@inline_in_order
def _merge(indices: Integers, values: Floats, centred: Integers, columns: Integers, entries: Floats) -> int:
    """Write a sparse row with a 0 for each centred feature that it lacks, in order. Return the length."""
    entry = extra = count = 0
    while entry < len(indices) or extra < len(centred):
        stored = indices[entry] if entry < len(indices) else centred[-1] + 1
        column = min(stored, centred[extra]) if extra < len(centred) else stored
        columns[count], entries[count] = column, values[entry] if column == stored else 0.0
        entry += column == stored
        extra += extra < len(centred) and column == centred[extra]
        count += 1
    return count


@lean_kernel
def sparse_rows(
    logistic: bool, state: Floats, per_field: int, per_feature: int, totals: Floats, tallies: Floats, seen: Integers,
    centred: Integers, starts: Integers, indices: Integers, values: Floats, targets: Floats, scores: Floats,
    packed: Floats, merged_columns: Integers, merged_entries: Floats,
) -> None:  # fmt: skip
    """`dense_rows` for valid rows in CSR form. Each is packed, with the centred features, into a short dense one.

    The state is flat, with these steps from one field to the next and from one feature to the next. The last three
    arrays are room for the longest packed row.
    """
    for row in range(len(scores)):
        first, stop = starts[row], starts[row + 1]
        columns, entries = indices[first:stop], values[first:stop]
        if len(centred):
            count = _merge(columns, entries, centred, merged_columns, merged_entries)
            columns, entries = merged_columns[:count], merged_entries[:count]
        if len(state) > _CACHED:
            for column in indices[first + _AHEAD : stop + _AHEAD]:
                simd.prefetch(state, per_feature * column)
                simd.prefetch(state, per_feature * column + per_field * (FIELDS - 1))
        for place in range(len(columns)):
            start = per_feature * columns[place]
            for field in range(FIELDS):
                packed[field, place] = state[np.uint64(start + per_field * field)]
        if len(targets) == 0:
            scores[row] = predict(logistic, packed, totals, entries)
            continue
        scores[row] = learn(logistic, packed, totals, entries, targets[row])
        for place in range(len(columns)):
            start = per_feature * columns[place]
            for field in range(FIELDS):
                state[np.uint64(start + per_field * field)] = packed[field, place]
        if totals[ROUNDS] <= WARM_UP:
            tally(packed, totals, tallies, seen, columns, entries)
