"""A user's losses, from a file or a frame."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl

from hedgerow.simulation.environments import LossTable
from hedgerow.support.checks import Floats, as_bounds
from hedgerow.support.files import PathLike
from hedgerow.tables.cells import CellError, name_key, refuse_first, to_numbers
from hedgerow.tables.layout import UNNAMED
from hedgerow.tables.reading import open_table

_LABELS = {"round", "step", "t", "time", "timestamp", "date", "ds", "index", "unnamed:_0", UNNAMED.format(0)}
_ADVICE = "; if the column is no arm, ignore it"


def read_losses(
    path: PathLike, *, bounds: tuple[float, float] = (0, 1), ignore: Iterable[str] = (), **reading: Any
) -> LossTable:
    """The losses in a CSV, TSV, Parquet or xlsx file: a header, then a row for each round and a column for each arm.

    Columns called round, step, t, time, timestamp, date, ds or index, and those in `ignore`, are no arms.
    `sheet`, `decimal` and `encoding` say how to read the file, where it does not settle that itself.
    """
    table = open_table(path, **reading)
    with table.naming_errors():
        return losses_of(table.frame, bounds, ignore)


def losses_of(frame: pl.DataFrame, bounds: tuple[float, float] = (0, 1), ignore: Iterable[str] = ()) -> LossTable:
    """The losses in a frame, less its blank rows."""
    low, high = as_bounds(bounds)
    ignored = {name_key(name): name for name in ([ignore] if isinstance(ignore, str) else ignore)}
    if absent := ignored.keys() - set(map(name_key, frame.columns)):
        key = min(absent)
        raise CellError(f"there is no column {ignored[key]!r} to ignore")
    labels = {*map(name_key, _LABELS), *ignored}
    arms = [to_numbers(column, _ADVICE) for column in frame if name_key(column.name) not in labels]
    if len(arms) < 2:
        raise CellError(f"it needs a column of losses for each of two or more arms, but has {len(arms)}")
    filled = frame.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    if not filled.any():
        raise CellError("it has a header but no rows")
    table = pl.DataFrame(arms).filter(filled).to_numpy(order="c")
    if _ends_with_totals(table):
        raise CellError("this row is the total of the others, not a round; remove it", filled.arg_true()[-1])
    for losses in arms:
        refuse_first(losses.is_null() & filled, losses, "the loss is missing; every arm needs one in every round")
        outside = f"the loss {{}} is outside the bounds ({low:g}, {high:g}); state wider bounds, or ignore the column"
        refuse_first(~losses.is_between(low, high), losses, outside)
    found = LossTable(table, bounds=bounds)
    found.columns = [column.name for column in arms]
    return found


def _ends_with_totals(table: Floats) -> bool:
    """In a few rounds, or where next to nothing is lost, the last could equal the sums by chance."""
    rounds, last = table[:-1], table[-1]
    return len(rounds) > 4 and np.allclose(rounds.sum(axis=0), last, rtol=1e-3) and abs(last).max() > abs(rounds).max()
