"""The rounds of `LinearModel`. A feature is held in units of its size, so no sum depends on the caller's units."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.support.checks import LARGEST, Floats, Integers
from hedgerow.support.jit import inline, kernel, lean_kernel
from hedgerow.support.vector_math import greater, lesser

# The rows of `state`, which has a column for each feature.
CENTRE, INVERSE_SIZE, WEIGHT, SQUARES, SLOPES, FIELDS = range(6)
# The rows of `tallies`, which are kept while the centres still move.
DEVIATIONS, NONZEROS = range(2)
# The entries of `totals`. Square losses are halved here.
ROUNDS, INTERCEPT, INTERCEPT_SQUARES, INTERCEPT_SLOPES, NORMS, TANGENTS, STABILITY, WORST_ERROR, SEEN, TOTALS = range(
    10
)

WARM_UP = 256
"""The centres move after rows 1, 2, 4 and so on up to this one."""
UNSEEN = 1e200
"""The inverse size of a feature that has not yet varied."""
RATE, INTERCEPT_RATE = 2.0, 0.5
REACH = 2.0
"""A feature counts as at most this many times its size so far."""
SURPRISE = 3.0
"""An error teaches as much as at most this many times the largest that taught before."""


@inline
def _root_of_inverse(value: float) -> float:
    """1/√value to a relative 1e-10, at a fraction of the cost of a root and a division."""
    root: float = np.int64(0x5FE6EB50C7B537A9 - (np.float64(value).view(np.int64) >> 1)).view(np.float64)
    half = 0.5 * value
    root *= 1.5 - half * root * root
    root *= 1.5 - half * root * root
    return root * (1.5 - half * root * root)


@inline
def _score(state: Floats, totals: Floats, row: Floats) -> tuple[float, float, float]:
    """The row's score, and its squared norm and largest entry in units of size. The norm is NaN if it is invalid."""
    score, norm, farthest, largest = 0.0, 0.0, 0.0, 0.0
    for i in range(len(row)):
        unit = (row[i] - state[CENTRE, i]) * state[INVERSE_SIZE, i]
        score += state[WEIGHT, i] * lesser(greater(unit, -REACH), REACH)
        norm += unit * unit
        farthest, largest = greater(farthest, abs(unit)), greater(largest, abs(row[i]))
    return score + totals[INTERCEPT], norm if largest <= LARGEST else math.nan, farthest


@inline
def _prediction(logistic: bool, score: float) -> float:
    return 1 / (1 + math.exp(min(-score, 700.0))) if logistic else score


@lean_kernel
def _resize(state: Floats, totals: Floats, row: Floats) -> float:
    """Grow the sizes that this row exceeds, and return its new squared norm."""
    norm = 0.0
    for i in range(len(row)):
        if totals[ROUNDS] == 0:
            state[CENTRE, i] = row[i]
        unit = abs(row[i] - state[CENTRE, i]) * state[INVERSE_SIZE, i]
        if unit > 1:
            state[INVERSE_SIZE, i] = 1 / abs(row[i] - state[CENTRE, i])
            state[WEIGHT, i] *= min(unit, REACH)
            state[SQUARES, i] /= unit * unit
            state[SLOPES, i] /= unit
        norm += min(unit, 1.0) ** 2
    return norm


@lean_kernel
def predict(logistic: bool, state: Floats, totals: Floats, row: Floats) -> float:
    """NaN if the row is invalid."""
    score, norm, _ = _score(state, totals, row)
    return math.nan if math.isnan(norm) else _prediction(logistic, score)


@lean_kernel
def learn(logistic: bool, state: Floats, totals: Floats, row: Floats, target: float) -> float:
    """Learn from the first `len(row)` features. Return the score from before, or NaN with nothing changed."""
    score, norm, farthest = _score(state, totals, row)
    if math.isnan(norm) or not (0 <= target <= 1 if logistic else abs(target) <= LARGEST):
        return math.nan
    if farthest > 1 + 1e-12 or totals[ROUNDS] == 0:
        norm = _resize(state, totals, row)
    totals[ROUNDS] += 1
    totals[NORMS] += norm
    rate = RATE / math.sqrt(1 + totals[NORMS] / totals[ROUNDS])
    if logistic:
        _logistic_step(state, totals, row, score, _prediction(True, score) - target, rate)
    else:
        _square_step(state, totals, row, score - target, target, rate)
    return score


@inline
def _logistic_step(state: Floats, totals: Floats, row: Floats, score: float, slope: float, rate: float) -> None:
    moved = 0.0
    for i in range(len(row)):
        gradient = slope * ((row[i] - state[CENTRE, i]) * state[INVERSE_SIZE, i])
        squares = state[SQUARES, i] + gradient * gradient
        step = gradient * _root_of_inverse(1 + squares)
        state[SQUARES, i] = squares
        state[SLOPES, i] += gradient
        state[WEIGHT, i] -= rate * step
        moved += step * gradient
    totals[INTERCEPT_SQUARES] += slope * slope
    intercept_step = slope * INTERCEPT_RATE / math.sqrt(0.25 + totals[INTERCEPT_SQUARES])
    totals[INTERCEPT] -= intercept_step
    totals[INTERCEPT_SLOPES] += slope
    totals[TANGENTS] += slope * score
    totals[STABILITY] += (rate * moved + slope * intercept_step) / 2


@inline
def _square_step(state: Floats, totals: Floats, row: Floats, error: float, target: float, rate: float) -> None:
    """An implicit step: the slope is the one after the step, so it never overshoots."""
    first = totals[ROUNDS] == 1
    intercept_rate = 1e100 if first else INTERCEPT_RATE / math.sqrt(totals[ROUNDS])
    pull = 0.0
    for i in range(len(row)):
        square = ((row[i] - state[CENTRE, i]) * state[INVERSE_SIZE, i]) ** 2
        state[SQUARES, i] += square
        pull += square * _root_of_inverse(1e-12 + state[SQUARES, i])
    pull = rate * pull + intercept_rate
    cap = SURPRISE * totals[WORST_ERROR] if totals[WORST_ERROR] > 0 else math.inf
    taught = min(max(error, -cap), cap)
    slope = taught / (1 + pull)
    for i in range(len(row)):
        gradient = slope * ((row[i] - state[CENTRE, i]) * state[INVERSE_SIZE, i])
        state[SLOPES, i] += gradient
        state[WEIGHT, i] -= rate * gradient * _root_of_inverse(1e-12 + state[SQUARES, i])
    totals[WORST_ERROR] = 0.0 if first else max(totals[WORST_ERROR], abs(taught))
    totals[INTERCEPT] -= taught if first else slope * intercept_rate
    totals[INTERCEPT_SLOPES] += slope
    totals[TANGENTS] += (error**2 + slope**2) / 2 + slope * target
    totals[STABILITY] += (slope**2 * pull + (error - slope) ** 2) / 2


@lean_kernel
def tally(state: Floats, totals: Floats, tallies: Floats, seen: Integers, columns: Integers, row: Floats) -> None:
    """Count a row that has been learnt towards the next centres."""
    for place, i in enumerate(columns):
        tallies[DEVIATIONS, i] += row[place] - state[CENTRE, i]
        if row[place] != 0:
            if tallies[NONZEROS, i] == 0:
                seen[int(totals[SEEN])] = i
                totals[SEEN] += 1
            tallies[NONZEROS, i] += 1


@kernel
def dense_rows(
    logistic: bool, state: Floats, totals: Floats, tallies: Floats, seen: Integers, table: Floats, targets: Floats,
    scores: Floats,
) -> bool:  # fmt: skip
    """Learn and score each row, or with no targets only predict it. Say whether all were valid."""
    learning = len(targets) > 0
    columns = np.arange(table.shape[1] if learning and totals[ROUNDS] < WARM_UP else 0)
    for row in range(len(table)):
        if learning:
            scores[row] = learn(logistic, state, totals, table[row], targets[row])
        else:
            scores[row] = predict(logistic, state, totals, table[row])
        if math.isnan(scores[row]):
            return False
        if len(columns):
            tally(state, totals, tallies, seen, columns, table[row])
    return True


@kernel
def sparse_rows(
    logistic: bool, state: Floats, totals: Floats, tallies: Floats, seen: Integers, centred: Integers,
    starts: Integers, indices: Integers, values: Floats, targets: Floats, scores: Floats,
) -> None:  # fmt: skip
    """`dense_rows` for valid rows in CSR form. Each is packed, with the centred features, into a short dense one."""
    width = 0
    for row in range(len(scores)):
        width = max(width, starts[row + 1] - starts[row] + len(centred))
    packed, columns, entries = np.empty((FIELDS, width)), np.empty(width, np.int64), np.empty(width)
    for row in range(len(scores)):
        entry, stop, extra, count = starts[row], starts[row + 1], 0, 0
        while entry < stop or extra < len(centred):
            stored = indices[entry] if entry < stop else state.shape[1]
            column = min(stored, centred[extra]) if extra < len(centred) else stored
            columns[count], entries[count] = column, values[entry] if column == stored else 0.0
            entry += column == stored
            extra += extra < len(centred) and column == centred[extra]
            count += 1
        for field in range(FIELDS if len(targets) else SQUARES):
            for place in range(count):
                packed[field, place] = state[field, columns[place]]
        if len(targets) == 0:
            scores[row] = predict(logistic, packed, totals, entries[:count])
            continue
        scores[row] = learn(logistic, packed, totals, entries[:count], targets[row])
        for field in range(FIELDS):
            for place in range(count):
                state[field, columns[place]] = packed[field, place]
        if totals[ROUNDS] <= WARM_UP:
            tally(state, totals, tallies, seen, columns[:count], entries[:count])
