"""The few rows by which columns are judged. They are the earliest, so that a later outcome changes no role."""

from __future__ import annotations

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.columns import rough_numbers
from hedgerow.support.checks import Floats

SAMPLED_ROWS, ENOUGH_ROWS = 300, 8


def earliest_rows(times: pl.Series, outcomes: pl.Series) -> pl.Series:
    """The first few with an outcome, in order of time."""
    rows = outcomes.is_not_null().arg_true().to_numpy()
    clocks = (times.filter(outcomes.is_not_null()) if outcomes.has_nulls() else times).to_physical().to_numpy()
    if len(rows) > SAMPLED_ROWS:
        are_early = clocks <= np.partition(clocks, SAMPLED_ROWS)[SAMPLED_ROWS]
        rows, clocks = rows[are_early], clocks[are_early]
    return pl.Series(rows[np.argsort(clocks, kind="stable")[:SAMPLED_ROWS]])


def rows_of_one_series(keys: pl.DataFrame, outcomes: pl.Series, earliest: pl.Series) -> pl.Series:
    """The first few of the series that is largest in the `earliest` rows, since small ones may be all zeros."""
    labels = [name for name in ("series", "by", "level") if name in keys.columns]
    if "series" not in labels and keys["time"][earliest].is_unique().all():
        return earliest
    first = keys[earliest].with_columns(size=outcomes[earliest].abs()).sort("size", *labels).tail(1)
    rows = keys.select("time", *labels, outcome=outcomes).with_row_index()
    for name in labels:
        if name == "series" or not rows["time"].is_unique().all():
            rows = rows.filter(rows[name] == first[name])
    return rows["index"][earliest_rows(rows["time"], rows["outcome"])]


def spread_rows(height: int) -> pl.Series:
    """From all over the table, for comparing forecasts with each other."""
    return pl.Series(np.unique(np.linspace(0, height - 1, min(height, SAMPLED_ROWS)).astype(np.int64)))


def as_matrix(frame: pl.DataFrame, rows: pl.Series) -> Floats:
    """NaN for whatever is no finite number."""
    sample = frame[rows]
    sample = sample.with_columns(map(rough_numbers, sample.select(pl.col(pl.String, pl.Categorical, pl.Enum))))
    values = sample.cast(pl.Float64).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def median(values: Floats, axis: int = 0) -> Floats:
    """The lower middle of what is not NaN. NumPy's own is slow on many short columns."""
    ordered, counts = np.sort(values, axis), (~np.isnan(values)).sum(axis, keepdims=True)
    return np.take_along_axis(ordered, np.maximum(counts - 1, 0) // 2, axis).squeeze(axis)
