"""Predicting an arm's loss, in [0, 1], from a row of numbers.

Each arm has a ridge regression, and cells that remember the contexts in which it was played. One more regression,
the blend, is shared by the arms. It learns how far to trust each of those over the arm's plain mean.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import fast_log, greater, lesser
from hedgerow.domains.geometry import dot
from hedgerow.support.checks import Floats, Integers

BLOCK = 256
"""Covariances are kept only within blocks of this many columns, so that memory is linear in the columns."""
CELLS = 128
INPUTS = 7
"""Of the blend."""
FIRST_BLEND, BLEND_VARIANCE = (0.7, 0.3, 0.0, 0.0, 0.0, 0.0, 0.0), 0.05
RIDGE, _LEAST_RIDGE, _INTERCEPT_RIDGE = 3.0, 1e-3, 1.0
"""The ridge starts at its greatest."""
_MEAN_PRIOR = 10.0  # an arm's mean starts as this many plays at the mean of all arms
_OPTIMISM = 0.7  # standard errors
_CLEAR_LEAD = 0.3  # times the noise
_CUTOFF = 4.0  # standard deviations: of an input, and of a value's effect on later standardising
_STRETCH, _REVIEWED = 32, 512  # a column's first values are reviewed in stretches
_NEAREST, _SPARSE = 0.01, 0.05  # added to each squared distance; an arm's share of neighbours that earns half the trust

COUNT, MEAN, SQUARES, RECENT_MEAN, RECENT_SQUARES, RELEVANCE = range(6)
"""The rows of `Model.columns`."""
TOTALS = np.dtype((np.record, [
    ("contexts", "i8"), ("updates", "i8"), ("plays", "f8"), ("loss", "f8"), ("squared_error", "f8"), ("ridge", "f8"),
    ("blend", "f8", (INPUTS,)), ("blend_covariance", "f8", (INPUTS, INPUTS)),
]))  # fmt: skip
ARM = np.dtype((np.record, [("plays", "f8"), ("loss", "f8"), ("cells", "i8")]))
_FORECAST_FIELDS = (
    "average", "linear", "unclipped", "leverage",
    "near", "near_loss", "around", "around_loss",  # the cells' weights and weighted losses, at two ranges
    "loss", "optimistic",
)  # fmt: skip
FORECAST = np.dtype((np.record, [*((name, "f8") for name in _FORECAST_FIELDS), ("inputs", "f8", (INPUTS,))]))


class Model(NamedTuple):
    """What has been learnt. A point is a standardised row, after a 1 for the intercept."""

    totals: NDArray[Any]
    columns: Floats
    arms: NDArray[Any]
    weights: Floats
    """Arms × a point's entries."""
    covariances: Floats
    """For each arm, flat: each entry's covariances with the entries of its own block."""
    cells: NDArray[np.float32]
    """Arms × (count, mean loss, then the centre's coordinates) × `CELLS`."""


class Scratch(NamedTuple):
    """Room to work in."""

    point: Floats
    products: Floats
    distances: NDArray[np.float32]
    forecasts: NDArray[Any]


CELL_COUNT, CELL_LOSS, CENTRE = range(3)


@inline
def unit(loss: float) -> float:
    """The nearest possible loss."""
    return lesser(greater(loss, 0.0), 1.0)


@inline
def noise(model: Model) -> float:
    """The root mean square error of the predictions, which starts at 1/2."""
    totals = model.totals[0]
    return math.sqrt((totals.squared_error + 0.25) / (totals.plays + 1))


@inline
def _emphasis(plays: float) -> float:
    """The weight of an arm's latest play in its ridge regression.

    As it grows the first plays fade, which were standardised badly.
    """
    return math.sqrt(1 + plays / 100)


@inline
def _standardise(columns: Floats, row: Floats, point: Floats) -> None:
    """A gap counts as the mean, and so does any value of a column that has not varied yet."""
    point[0] = 1.0
    for j in range(columns.shape[1]):
        deviation = (row[j] if j < len(row) else 0.0) - columns[MEAN, j]
        score = deviation * math.sqrt(columns[COUNT, j] / greater(columns[SQUARES, j], 1e-280))
        is_known = (columns[SQUARES, j] > 0) & (deviation == deviation)
        point[1 + j] = lesser(greater(score, -_CUTOFF), _CUTOFF) if is_known else 0.0


@inline
def _review(columns: Floats, j: int, value: float) -> None:
    """A wild value that comes first has no spread to be judged by. Start afresh if later ones vary far less."""
    count = (int(columns[COUNT, j]) - 1) % _STRETCH + 1
    deviation = value - columns[RECENT_MEAN, j]
    columns[RECENT_MEAN, j] += deviation / count
    columns[RECENT_SQUARES, j] += deviation * deviation * (count - 1) / count
    if count == _STRETCH:
        squares = columns[RECENT_SQUARES, j] / _STRETCH * columns[COUNT, j]
        if 0 < 1000 * squares < columns[SQUARES, j]:
            columns[MEAN, j], columns[SQUARES, j] = columns[RECENT_MEAN, j], squares
        columns[RECENT_MEAN, j] = columns[RECENT_SQUARES, j] = 0.0


@inline
def observe(model: Model, row: Floats) -> None:
    """Add a row to the columns' means and spreads. Outliers are cut off once there are values enough to tell one."""
    columns = model.columns
    model.totals[0].contexts += 1
    for j in range(columns.shape[1]):
        value = row[j] if j < len(row) else 0.0
        deviation = value - columns[MEAN, j]
        if value == value:
            count, squares = columns[COUNT, j], columns[SQUARES, j]
            if count >= _CUTOFF**2 and deviation * deviation * count > _CUTOFF**2 * squares > 0:
                deviation = math.copysign(_CUTOFF * math.sqrt(squares / count), deviation)
            step = deviation / (count + 1)
            columns[COUNT, j] += 1
            columns[MEAN, j] += step
            columns[SQUARES, j] += deviation * step * count
            if count < _REVIEWED:
                _review(columns, j, value)


@inline
def _block(entry: int, entries: int) -> tuple[int, int, int]:
    """Where an entry's block starts and stops, and where the entry's covariances start."""
    start = entry - entry % BLOCK
    return start, min(start + BLOCK, entries), entry * min(BLOCK, entries)


@inline
def _multiply_out(point: Floats, products: Floats) -> None:
    """Lay the products of a point's entries out as covariances are, so that a leverage is one long dot product."""
    for i in range(len(point)):
        start, stop, at = _block(i, len(point))
        entry, others, target = point[i], point[start:stop], products[at:]
        for j in range(len(others)):
            target[j] = entry * others[j]


@inline
def _measure(model: Model, arm: int, point: Floats, distances: NDArray[np.float32]) -> None:
    """The squared distance to each of an arm's cells, with the columns weighted by their relevance."""
    for cell in range(CELLS):
        distances[cell] = _NEAREST
    for j in range(len(point) - 1):
        relevance, coordinate = np.float32(model.columns[RELEVANCE, j]), np.float32(point[1 + j])
        if relevance > 0:
            centres = model.cells[arm, CENTRE + j]
            for cell in range(CELLS):
                difference = centres[cell] - coordinate
                distances[cell] += relevance * difference * difference


@inline
def _weigh_cells(cells: NDArray[np.float32], distances: NDArray[np.float32], forecast: Any) -> None:
    """Powers of the distance need no bandwidth: the nearest cells dominate, however near they are."""
    near = near_loss = around = around_loss = np.float32(0)
    for cell in range(CELLS):
        closeness = np.float32(1) / (distances[cell] * distances[cell])
        broad = cells[CELL_COUNT, cell] * closeness
        sharp = broad * closeness * closeness
        around += broad
        around_loss += broad * cells[CELL_LOSS, cell]
        near += sharp
        near_loss += sharp * cells[CELL_LOSS, cell]
    forecast.near, forecast.near_loss, forecast.around, forecast.around_loss = near, near_loss, around, around_loss


@lean_kernel
def predict(model: Model, scratch: Scratch, row: Floats, arms: Integers) -> None:
    """Write the row's point, and a forecast for each of these arms in turn."""
    totals, point = model.totals[0], scratch.point
    _standardise(model.columns, row, point)
    _multiply_out(point, scratch.products)
    overall = (totals.loss + 0.5) / (totals.plays + 1)
    near, near_loss, around, all_plays, all_shifts = 0.0, 0.0, 0.0, 0.0, 0.0
    least = next_least = math.inf
    for k in range(len(arms)):
        arm, forecast = arms[k], scratch.forecasts[k]
        forecast.average = (model.arms[arm].loss + _MEAN_PRIOR * overall) / (model.arms[arm].plays + _MEAN_PRIOR)
        forecast.unclipped = 0.5 + dot(model.weights[arm], point)
        forecast.linear = unit(forecast.unclipped)
        least, next_least = lesser(least, forecast.unclipped), lesser(next_least, greater(least, forecast.unclipped))
        variance = greater(dot(model.covariances[arm], scratch.products), 0.0)
        forecast.leverage = variance * _emphasis(model.arms[arm].plays)
        _measure(model, arm, point, scratch.distances)
        _weigh_cells(model.cells[arm], scratch.distances, forecast)
        near, near_loss, around = near + forecast.near, near_loss + forecast.near_loss, around + forecast.around
        all_plays += model.arms[arm].plays
        all_shifts += model.arms[arm].plays * (forecast.linear - forecast.average)

    all_near, all_around = greater(near, 1e-300), greater(around, 1e-300)  # there may be no cells yet
    clear_lead = _CLEAR_LEAD * noise(model)
    reach, trust = _OPTIMISM * noise(model), greater(unit(totals.blend[0]), 0.05)
    for k in range(len(arms)):
        forecast, plays = scratch.forecasts[k], model.arms[arms[k]].plays
        inputs, linear, others = forecast.inputs, forecast.linear, near - forecast.near
        inputs[0] = linear - forecast.average
        inputs[1] = (forecast.near_loss - forecast.near * linear) / (forecast.near + _SPARSE * all_near)
        inputs[2] = (forecast.around_loss - forecast.around * linear) / (forecast.around + _SPARSE * all_around)
        # How the other arms do here, by their cells and by their regressions: it may be good news or bad for this
        # one, and the blend learns which.
        inputs[3] = (near_loss - forecast.near_loss - others * linear) / all_near
        inputs[4] = others / all_near * (1 - linear)
        inputs[5] = (all_shifts - plays * inputs[0]) / (all_plays - plays + _MEAN_PRIOR)
        # Where the best arm takes all, the loss is a step in the lag behind the best rival. Without this input the
        # cells would stand in for that step, and blur a boundary that the regressions have right.
        lag = forecast.unclipped - (next_least if forecast.unclipped == least else least)
        inputs[6] = 0.5 + 0.5 * lag / (clear_lead + abs(lag)) - linear if len(arms) > 1 else 0.0
        forecast.loss = forecast.average + dot(totals.blend, inputs)
        # The logarithm brings back an arm that had bad luck in its first few plays.
        neglect = 1 + 2 * fast_log(greater((totals.plays + 1) / (plays + 1), 1.0))
        forecast.optimistic = forecast.loss - reach * math.sqrt(neglect / (plays + 1) + trust * forecast.leverage)


@inline
def _learn_blend(totals: Any, inputs: Floats, target: float, variance: float, gain: Floats) -> None:
    for i in range(INPUTS):
        gain[i] = dot(totals.blend_covariance[i], inputs)
    rate, error = 1 / (variance + greater(dot(inputs, gain), 0.0)), target - dot(totals.blend, inputs)
    for i in range(INPUTS):
        totals.blend[i] += gain[i] * rate * error
        for j in range(INPUTS):
            totals.blend_covariance[i, j] -= gain[i] * gain[j] * rate


@inline
def _apply_gain(weights: Floats, covariances: Floats, gain: Floats, rate: float, error: float, entries: range) -> None:
    """The step of recursive least squares, on these entries."""
    for i in entries:
        start, stop, at = _block(i, len(weights))
        step, others, target = gain[i] * rate, gain[start:stop], covariances[at:]
        weights[i] += step * error
        for j in range(len(others)):
            target[j] -= step * others[j]


@inline
def _learn_linear(model: Model, arm: int, point: Floats, loss: float, gain: Floats) -> None:
    weights, covariances = model.weights[arm], model.covariances[arm]
    predicted = 0.5 + dot(weights, point)
    if loss == 0 and predicted < 0:  # no error, once clipped: to fit it would tilt the line away from the close cases
        return
    for i in range(len(point)):
        start, stop, at = _block(i, len(point))
        gain[i] = dot(point[start:stop], covariances[at:])
    rate = 1 / (1 / _emphasis(model.arms[arm].plays) + greater(dot(point, gain), 0.0))
    _apply_gain(weights, covariances, gain, rate, loss - predicted, range(len(point)))


@inline
def _remember(model: Model, arm: int, point: Floats, loss: float, distances: NDArray[np.float32]) -> None:
    """A point takes a free cell, or else joins the nearest, as in online k-means."""
    cells, cell = model.cells[arm], model.arms[arm].cells
    if cell < CELLS:
        model.arms[arm].cells += 1
    else:
        _measure(model, arm, point, distances)
        # Positive floats are in the order of their bits, and a minimum of whole numbers can be vectorised.
        nearest = np.iinfo(np.int64).max
        for other in range(CELLS):
            nearest = min(nearest, int(np.float32(distances[other]).view(np.int32)) * CELLS + other)
        cell = nearest % CELLS
    cells[CELL_COUNT, cell] += 1
    rate = 1 / cells[CELL_COUNT, cell]
    cells[CELL_LOSS, cell] += rate * (loss - cells[CELL_LOSS, cell])
    for j in range(len(point) - 1):
        cells[CENTRE + j, cell] += rate * (point[1 + j] - cells[CENTRE + j, cell])


@inline
def _weigh_columns(model: Model) -> None:
    """A column counts for more in distances if the arms' regressions use it, but only a little: they are linear."""
    relevance, total = model.columns[RELEVANCE], 1e-300
    for j in range(len(relevance)):
        use = 0.0
        for arm in range(len(model.arms)):
            use += model.arms[arm].plays * model.weights[arm, 1 + j] ** 2
        relevance[j] = math.sqrt(math.sqrt(use))
        total += relevance[j]
    for j in range(len(relevance)):
        relevance[j] /= total


@inline
def _add_ridge(model: Model, arm: int, entry: int, amount: float, gain: Floats) -> None:
    """Observe that one weight is 0, with this precision. A negative amount takes such an observation back."""
    weights, covariances = model.weights[arm], model.covariances[arm]
    start, stop, at = _block(entry, len(weights))
    for j in range(start, stop):
        gain[j] = covariances[at + j - start]
    _apply_gain(weights, covariances, gain, amount / (1 + amount * gain[entry]), -weights[entry], range(start, stop))


@lean_kernel
def _tune_ridge(model: Model, gain: Floats) -> None:
    """MacKay's evidence rule: the ridge is the noise's variance over the mean square of the weights that data have set.

    So it gives way where the losses turn on small differences between features. A strong ridge hides the evidence
    against itself, so we take half of what the rule says, and never more than at the start.
    """
    totals, entries = model.totals[0], model.weights.shape[1]
    determined, squares = 0.0, 0.0
    for arm in range(len(model.arms)):
        for i in range(1, entries):
            start, _, at = _block(i, entries)
            determined += 1 - totals.ridge * model.covariances[arm, at + i - start]
            squares += model.weights[arm, i] ** 2
    wanted = (determined + 2) / (2 * squares / noise(model) ** 2 + 2 / RIDGE)  # as if two weights had agreed with RIDGE
    wanted = lesser(greater(wanted, greater(totals.ridge / 2, _LEAST_RIDGE)), RIDGE)
    if not 2 / 3 < wanted / totals.ridge < 3 / 2:  # a change is slow, so small ones wait
        for arm in range(len(model.arms)):
            for i in range(1, entries):
                _add_ridge(model, arm, i, wanted - totals.ridge, gain)
        totals.ridge = wanted


PREDICTED, BASE, NOTED_INPUTS, NOTED_ROW = 0, 1, 2, 2 + INPUTS
"""Where `take_notes` puts each part."""


@inline
def take_notes(scratch: Scratch, k: int, row: Floats, notes: Floats) -> None:
    """What `learn` will need of the k-th forecast. So the blend learns only from forecasts made before the outcome."""
    forecast = scratch.forecasts[k]
    notes[PREDICTED], notes[BASE] = unit(forecast.loss), forecast.average
    for i in range(INPUTS):
        notes[NOTED_INPUTS + i] = forecast.inputs[i]
    for j in range(len(notes) - NOTED_ROW):
        notes[NOTED_ROW + j] = row[j] if j < len(row) else 0.0


@lean_kernel
def learn(model: Model, scratch: Scratch, arm: int, notes: Floats, loss: float) -> None:
    """Learn an arm's loss. The row is standardised afresh, by means and spreads that now include it."""
    totals, point, gain = model.totals[0], scratch.point, scratch.products
    _standardise(model.columns, notes[NOTED_ROW:], point)
    totals.squared_error += (loss - notes[PREDICTED]) ** 2
    totals.plays += 1
    totals.loss += loss
    model.arms[arm].plays += 1
    model.arms[arm].loss += loss
    _learn_blend(totals, notes[NOTED_INPUTS:NOTED_ROW], loss - notes[BASE], noise(model) ** 2, gain)
    _learn_linear(model, arm, point, loss, gain)
    _remember(model, arm, point, loss, scratch.distances)
    if totals.updates % max(16, len(model.arms)) == 0:
        _tune_ridge(model, gain)
        _weigh_columns(model)
    totals.updates += 1


@lean_kernel
def restart(model: Model, arm: int) -> None:
    """Forget all about an arm."""
    model.arms[arm].plays = model.arms[arm].loss = 0.0
    model.arms[arm].cells = 0
    model.weights[arm][:] = 0.0
    model.covariances[arm][:] = 0.0
    model.cells[arm][:] = 0.0
    entries = model.weights.shape[1]
    for i in range(entries):
        start, _, at = _block(i, entries)
        model.covariances[arm, at + i - start] = 1 / (model.totals[0].ridge if i else _INTERCEPT_RIDGE)


@lean_kernel
def fade(model: Model, scratch: Scratch, factor: float) -> None:
    """Multiply the weight of every loss heard so far by a factor below 1."""
    totals, gain, entries = model.totals[0], scratch.products, model.weights.shape[1]
    totals.plays *= factor
    totals.loss *= factor
    totals.squared_error *= factor
    for arm in range(len(model.arms)):
        model.arms[arm].plays *= factor
        model.arms[arm].loss *= factor
        for cell in range(model.arms[arm].cells):
            model.cells[arm, CELL_COUNT, cell] = max(model.cells[arm, CELL_COUNT, cell] * factor, 1e-6)
        covariances = model.covariances[arm]
        for i in range(entries):
            start, _, at = _block(i, entries)
            # Each pair is made equal, since fading would multiply their rounding errors without end.
            for j in range(start, i + 1):
                mirror = _block(j, entries)[2] + i - start
                covariances[at + j - start] = covariances[mirror] = covariances[mirror] / factor
        for i in range(entries):  # that faded the ridge too
            _add_ridge(model, arm, i, (1 - factor) * (totals.ridge if i else _INTERCEPT_RIDGE), gain)
