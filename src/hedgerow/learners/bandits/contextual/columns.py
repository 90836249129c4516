"""Standardising rows by their columns' running means and spreads, which an outlier must not ruin."""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.learners.bandits.contextual.layout import (
    COUNT,
    MEAN,
    RECENT_MEAN,
    RECENT_SQUARES,
    SQUARES,
    Model,
)
from hedgerow.support.checks import Floats

_CUTOFF = 4.0  # standard deviations: of an input, and of a value's effect on later standardising
_STRETCH, _REVIEWED = 32, 512  # a column's first values are reviewed in stretches


@inline
def standardise(columns: Floats, row: Floats, point: Floats) -> None:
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
