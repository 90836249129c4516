"""The journal's rows. Each is an entry as one run left it, so the last with its number is the entry as it stands.

Beside the entry's identity, with its times on the clock, a row has these columns:

    entry         its number
    run           the run that wrote this version
    known         its forecast may use the outcomes that arrive at or before this
    arrives       when its own outcome does
    horizon       as it is scored
    prediction    the learner's forecast
    issued        that forecast as the user got it
    issued_in     the run that made it
    outcome       the latest, which is scored
    learnt        the outcome to learn, which differs only if the table dated its revisions
    settled_in    the run that first brought an outcome

and a column for each model's forecast and weight, each benchmark, and each lasting field of the learner's note.
"""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from hedgerow.support.checks import Floats

FORECAST, WEIGHT, BENCHMARK, NOTE = "forecast:", "weight:", "benchmark:", "note:"
"""The prefixes of those columns' names."""
INHERITED = 0
"""The number of the run that stands for all runs of version 1."""

_CELLS_PER_COPY, _LEAST_ROWS = 1 << 17, 4096
_WHOLE = ("entry", "run", "known", "arrives", "horizon", "issued_in", "settled_in")
_REAL = ("prediction", "issued", "outcome", "learnt")
_IDENTITY = {"series": pl.String, "by": pl.String, "time": pl.Int64, "cutoff": pl.Int64, "level": pl.Float64}


def no_rows(identity: Sequence[str]) -> pl.DataFrame:
    own = {name: _IDENTITY[name] for name in identity}
    return pl.DataFrame(schema=own | dict.fromkeys(_WHOLE, pl.Int64) | dict.fromkeys(_REAL, pl.Float64))


def stacked(parts: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(parts, how="diagonal", rechunk=False, parallel=False)


def latest(rows: pl.DataFrame) -> pl.DataFrame:
    """The last version of each entry, in order of number."""
    entries = rows["entry"].to_numpy()
    if (entries[1:] > entries[:-1]).all():
        return rows
    order = np.argsort(entries, kind="stable")
    return rows[pl.Series(order[np.diff(entries[order], append=-1) != 0])]


def over_series(expression: pl.Expr, rows: pl.DataFrame) -> pl.Expr:
    return expression.over("series") if "series" in rows.columns else expression


def names_in(rows: pl.DataFrame, prefix: str) -> list[str]:
    return [name.removeprefix(prefix) for name in rows.columns if name.startswith(prefix)]


def matrix_of(rows: pl.DataFrame, prefix: str, names: Sequence[str]) -> Floats:
    """Rows × names, with NaN where there is no value."""
    matrix, size = np.empty((rows.height, len(names))), max(_LEAST_ROWS, _CELLS_PER_COPY // max(1, len(names)))
    columns = [rows.get_column(prefix + name, default=None) for name in names]
    for first in range(0, rows.height, size):  # in blocks that fit the cache
        for at, column in enumerate(columns):
            matrix[first : first + size, at] = np.nan if column is None else column.slice(first, size).to_numpy()
    return matrix


def columns_of(matrix: Floats, prefix: str, names: Sequence[str]) -> list[pl.Series]:
    columns, size = np.empty(matrix.shape[::-1]), max(1, _CELLS_PER_COPY // max(1, len(names)))
    for first in range(0, len(matrix), size):
        columns[:, first : first + size] = matrix[first : first + size].T
    return [
        pl.Series(prefix + name, column, nan_to_null=bool(np.isnan(column).any()))  # or else it needs no copy
        for name, column in zip(names, columns, strict=True)
    ]


def renamed(rows: pl.DataFrame, old: str, new: str) -> pl.DataFrame:
    """With a model under another name. Where that name is taken, the two columns fill each other's gaps."""
    if FORECAST + old not in rows.columns:
        return rows
    has_new = matrix_of(rows, FORECAST, [new])[:, 0]
    for prefix in (FORECAST, WEIGHT):
        values = matrix_of(rows, prefix, [old, new])
        joined = np.where(np.isnan(has_new), values[:, 0], values[:, 1])
        rows = rows.drop(prefix + old, strict=False).with_columns(columns_of(joined[:, None], prefix, [new]))
    return rows


def packed(frame: pl.DataFrame) -> bytes:
    """A frame as Parquet."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="lz4", statistics=False)
    return buffer.getvalue()
