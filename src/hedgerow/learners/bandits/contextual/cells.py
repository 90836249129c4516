"""Each arm's cells, which remember the contexts in which it was played and its mean loss there."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hedgerow.compiled.jit import inline
from hedgerow.learners.bandits.contextual.layout import (
    CELL_COUNT,
    CELL_LOSS,
    CELLS,
    CENTRE,
    RELEVANCE,
    Model,
)
from hedgerow.support.checks import Floats

_NEAREST = 0.01  # added to each squared distance


@inline
def measure(model: Model, arm: int, point: Floats, distances: NDArray[np.float32]) -> None:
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
def weigh_cells(cells: NDArray[np.float32], distances: NDArray[np.float32], forecast: Any) -> None:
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


@inline
def remember(model: Model, arm: int, point: Floats, loss: float, distances: NDArray[np.float32]) -> None:
    """A point takes a free cell, or else joins the nearest, as in online k-means."""
    cells, cell = model.cells[arm], model.arms[arm].cells
    if cell < CELLS:
        model.arms[arm].cells += 1
    else:
        measure(model, arm, point, distances)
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
def weigh_columns(model: Model) -> None:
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
