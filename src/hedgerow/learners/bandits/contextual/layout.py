"""What the regression keeps, and where."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow.compiled.jit import inline
from hedgerow.support.checks import Floats

BLOCK = 256
"""Covariances are kept only within blocks of this many columns, so that memory is linear in the columns."""
CELLS = 128
INPUTS = 7
"""Of the blend."""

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
def noise(model: Model) -> float:
    """The root mean square error of the predictions, which starts at 1/2."""
    totals = model.totals[0]
    return math.sqrt((totals.squared_error + 0.25) / (totals.plays + 1))
