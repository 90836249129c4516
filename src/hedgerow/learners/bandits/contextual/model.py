"""The arrays of the regression, which grow with the arms and the columns."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from hedgerow.learners.bandits.contextual import layout, regression
from hedgerow.learners.bandits.contextual.layout import BLOCK, CELLS, CENTRE, COUNT, INPUTS, Model, Scratch
from hedgerow.learners.bandits.contextual.ridge import RIDGE
from hedgerow.saving.fields import Field, Record, Records, Rows

MOST_BYTES = 2**31
_BY_ARM = ("arms", "weights", "covariances", "cells")


def _shapes(arms: int, columns: int) -> dict[str, tuple[int, ...]]:
    entries = columns + 1
    return {
        "totals": (1,), "columns": (6, columns), "arms": (arms,), "weights": (arms, entries),
        "covariances": (arms, entries * min(entries, BLOCK)), "cells": (arms, CENTRE + columns, CELLS),
    }  # fmt: skip


@functools.lru_cache(maxsize=64)
def most_columns(arms: int) -> int:
    """The widest model of so many arms that fits in `MOST_BYTES`."""
    entries = np.arange(1, 2**14)
    sizes = 8 * entries * (1 + np.minimum(entries, BLOCK)) + 4 * (entries + 1) * CELLS
    return int((arms * sizes <= MOST_BYTES).sum()) - 1


def check_size(arms: int, columns: int) -> None:
    """Refuse a model that would be too large."""
    if columns > most_columns(arms):
        raise ValueError(f"a model of {arms:,} arms and {columns:,} columns would pass the limit of 2 GiB")


def blank_model(arms: int, columns: int) -> Model:
    """Zeros in a model's shape."""
    types: dict[str, Any] = {"totals": layout.TOTALS, "arms": layout.ARM, "cells": np.float32}
    return Model(**{name: np.zeros(shape, types.get(name)) for name, shape in _shapes(arms, columns).items()})


def new_model(arms: int, columns: int, ridge: float = RIDGE) -> Model:
    """A model that has learnt nothing."""
    check_size(arms, columns)
    model = blank_model(arms, columns)
    model.totals["ridge"] = ridge
    model.totals["blend"] = regression.FIRST_BLEND
    model.totals["blend_covariance"] = regression.BLEND_VARIANCE * np.eye(INPUTS)
    for arm in range(arms):
        regression.restart(model, arm)
    return model


def _aligned(array: Any) -> Any:
    """The array, or a copy that starts on a line of the cache."""
    if array.ctypes.data % 64 == 0:
        return array
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


def aligned(model: Model) -> Model:
    """The same model, laid out for the widest vector instructions."""
    return model._replace(cells=_aligned(model.cells))


def new_scratch(model: Model) -> Scratch:
    """Room for the kernels to work on this model."""
    return Scratch(
        point=np.zeros(model.weights.shape[1]), products=np.zeros(max(model.covariances.shape[1], INPUTS)),
        distances=_aligned(np.zeros(CELLS, np.float32)),
        forecasts=np.zeros(len(model.arms), layout.FORECAST),
    )  # fmt: skip


def widened(old: Model, columns: int) -> Model:
    """With more columns, each of which has been 0 in every row so far."""
    (arms, entries), new = old.weights.shape, new_model(len(old.arms), columns, old.totals[0].ridge)
    new.totals[:], new.arms[:] = old.totals, old.arms
    new.columns[COUNT] = old.totals["contexts"]
    new.columns[:, : entries - 1] = old.columns
    new.weights[:, :entries] = old.weights
    new.cells[:, : old.cells.shape[1]] = old.cells
    known = old.covariances.reshape(arms, entries, -1)
    new.covariances.reshape(arms, columns + 1, -1)[:, :entries, : known.shape[2]] = known
    return new


def with_new_arms(old: Model, count: int) -> Model:
    """With more arms at the end."""
    check_size(len(old.arms) + count, old.columns.shape[1])
    new = new_model(count, old.columns.shape[1], old.totals[0].ridge)
    return old._replace(**{name: np.concatenate([getattr(old, name), getattr(new, name)]) for name in _BY_ARM})


def without_arm(old: Model, arm: int) -> Model:
    """Without the arm at this position."""
    return old._replace(**{name: np.delete(getattr(old, name), arm, 0) for name in _BY_ARM})


def fits(model: Model, arms: int, columns: int) -> bool:
    """Whether every array has the shape that the kernels will take for granted."""
    in_range = (model.arms["cells"] >= 0) & (model.arms["cells"] <= CELLS)
    shapes = {name: array.shape for name, array in model._asdict().items()}
    return shapes == _shapes(arms, columns) and bool(in_range.all())


_LAID_OUT: dict[str, Field] = {
    "totals": Record("totals", layout.TOTALS),
    "arms": Records("arms", layout.ARM),
    "columns": Rows(
        "columns", 6, count=COUNT, mean=layout.MEAN, squares=layout.SQUARES, recent_mean=layout.RECENT_MEAN,
        recent_squares=layout.RECENT_SQUARES, relevance=layout.RELEVANCE,
    ),
}  # fmt: skip


def pack_model(model: Model) -> dict[str, Any]:
    """For saving."""
    return {name: _LAID_OUT[name].pack(part) if name in _LAID_OUT else part for name, part in model._asdict().items()}


def unpack_model(saved: dict[str, Any]) -> Model:
    """The inverse of `pack_model`."""
    return Model(
        **{name: field.unpack(saved[name]) for name, field in _LAID_OUT.items()},
        weights=np.array(saved["weights"], np.float64, order="C"),
        covariances=np.array(saved["covariances"], np.float64, order="C"),
        cells=np.array(saved["cells"], np.float32, order="C"),
    )
