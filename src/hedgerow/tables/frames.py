"""From the caller's kind of frame to Polars, and back."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import narwhals as nw
import polars as pl

from hedgerow.tables.cells import name_key


def to_polars(frame: Any, role_names: Iterable[str]) -> pl.DataFrame:
    """The frame's columns, and those levels of a pandas index that hold dates or have one of `role_names`."""
    wrapped = nw.from_native(frame, eager_only=True, pass_through=True)
    if not isinstance(wrapped, nw.DataFrame):
        raise ValueError(f"frame must be a pandas, Polars or Arrow table in memory, not {type(frame).__name__}")
    if not wrapped.implementation.is_pandas():
        return wrapped.to_polars()
    columns = {str(name): column for name, column in frame.items()}
    wanted = set(map(name_key, role_names))
    for k, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(k)
        dated = level.inferred_type in ("datetime64", "period", "date") and "ds" not in columns
        if dated or name_key(str(name)) in wanted:
            columns.setdefault("time" if name is None else str(name), level.to_series())
    return pl.DataFrame({name: _from_pandas(column) for name, column in columns.items()})


def _from_pandas(column: Any) -> pl.Series:
    from pandas.api.types import infer_dtype

    kind = infer_dtype(column)
    if kind == "period":
        column = column.dt.to_timestamp()
    elif kind in ("mixed", "mixed-integer", "empty") and column.dtype == object:  # such as numbers with one "n/a"
        column = column.astype("string")
    return pl.DataFrame(column.to_frame("cells")).to_series()


def with_forecasts(frame: Any, columns: pl.DataFrame) -> Any:
    """The caller's frame with these columns added."""
    wrapped = nw.from_native(frame, eager_only=True)
    if wrapped.implementation.is_pandas_like():
        return frame.assign(**{column.name: column.to_numpy() for column in columns})
    if wrapped.implementation.is_polars():
        return frame.with_columns(columns)
    return wrapped.with_columns(*nw.from_native(columns.to_arrow()).iter_columns()).to_native()
