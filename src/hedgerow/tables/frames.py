"""From the caller's kind of frame to Polars, and back. A pandas frame needs no pyarrow."""

from __future__ import annotations

import functools
import os
from collections import Counter
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from hedgerow.tables.columnar import any_time_zone, with_named_zones
from hedgerow.tables.layout import UNNAMED
from hedgerow.tables.zones import zone_fitting

_first_process = functools.cache(os.getpid)


def is_frame(given: Any) -> bool:
    return bool(nw.dependencies.is_into_dataframe(given))


def to_polars(frame: Any, *, index: bool = False, what: str = "frame") -> pl.DataFrame:
    """A pandas, Polars or Arrow table, a dict of columns or a list of rows.

    With `index`, the levels of a pandas index count as columns, unless they merely number the rows.
    """
    if _first_process() != os.getpid():
        raise RuntimeError(
            'Polars hangs in a forked process; start the workers with multiprocessing.get_context("spawn")'
        )
    if isinstance(frame, pl.DataFrame):
        return frame
    if not (isinstance(frame, dict | list) or is_frame(frame)):
        raise ValueError(f"{what} must be a pandas, Polars or Arrow table in memory, not {type(frame).__name__}")
    if nw.dependencies.is_pandas_dataframe(frame):
        return _from_pandas(frame, index)
    try:
        if isinstance(frame, dict | list):
            return pl.DataFrame(frame, strict=False, infer_schema_length=None)
        with any_time_zone():
            return with_named_zones(nw.from_native(frame, eager_only=True).to_polars())
    except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
        raise ValueError(f"{what} cannot be read as a table ({str(error).splitlines()[0]})") from None


def _from_pandas(frame: Any, index: bool) -> pl.DataFrame:
    names = ["_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]
    for name, times in Counter(names).items():
        if times > 1:
            raise ValueError(f"{times} columns are called {name!r}; give each its own name")
    columns = {name: _from_cells(cells) for name, (_, cells) in zip(names, frame.items(), strict=True)}
    for at, name in enumerate(frame.index.names if index else ()):
        level = frame.index.get_level_values(at)
        dated = level.inferred_type in ("datetime64", "period", "date")
        if name is None and dated and not {"ds", "time"} & {*columns, *frame.index.names} and frame.index.nlevels == 1:
            name = "time"
        elif name is None and (dated or (frame.index.nlevels > 1 and not _numbers_rows(frame.index, at))):
            name = f"index {at}"
        if name is not None and str(name) not in columns:
            columns[str(name)] = _from_cells(level.to_series())
    return pl.DataFrame({name or UNNAMED.format(at): cells for at, (name, cells) in enumerate(columns.items())})


def _numbers_rows(index: Any, at: int) -> bool:
    """`concat` with keys leaves each part's own row numbers as the last level."""
    return at == index.nlevels - 1 and index.levels[at].dtype.kind in "iu"


def _from_cells(cells: Any) -> pl.Series:
    import pandas as pd

    dtype = cells.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = pl.Series(cells.cat.codes.to_numpy()).cast(pl.Int64).replace(-1, None)
        return _from_cells(dtype.categories.to_series()).gather(codes)
    if isinstance(dtype, pd.SparseDtype):
        return _from_cells(cells.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        return _from_cells(cells.dt.to_timestamp())
    if dtype.kind == "M" and getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None) is not None:
        instants, local = (
            _from_cells(cells.dt.tz_convert("UTC").dt.tz_localize(None)),
            _from_cells(cells.dt.tz_localize(None)),
        )
        zone = getattr(cells.dt.tz, "key", None) or zone_fitting(instants, local - instants)
        return instants.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    if dtype.kind in "Mm":
        return pl.Series(cells.astype("datetime64[us]" if dtype.kind == "M" else "timedelta64[us]").to_numpy())
    if dtype.kind in "biuf" and isinstance(dtype, np.dtype):
        return pl.Series(cells.to_numpy(), nan_to_null=True)
    if dtype.kind in "biuf":
        return pl.Series(cells.to_numpy(dtype.numpy_dtype, na_value=0)).set(pl.Series(cells.isna().to_numpy()), None)
    # Objects are slow to convert, and labels repeat.
    try:
        codes, distinct = cells.factorize()
    except (TypeError, NotImplementedError):  # lists and dicts, such as contexts
        codes, distinct = cells.map(str, na_action="ignore").factorize()
    return _from_objects(distinct.tolist(), pd.api.types.infer_dtype(distinct)).gather(
        pl.Series(codes).replace(-1, None)
    )


def _from_objects(values: list[Any], kind: str) -> pl.Series:
    """Anything mixed, such as numbers with one "n/a", becomes text."""
    if kind in ("floating", "mixed-integer-float", "decimal"):
        return pl.Series(list(map(float, values)))
    if kind in ("boolean", "date", "time", "timedelta") or (kind == "integer" and max(map(abs, values)) < 2**63):
        return pl.Series(values, strict=False)
    return pl.Series(list(map(str, values)), dtype=pl.String)


def with_forecasts(frame: Any, columns: pl.DataFrame) -> Any:
    """The caller's frame with these columns added."""
    if isinstance(frame, dict | list | pl.DataFrame):
        return to_polars(frame).with_columns(columns)
    wrapped = nw.from_native(frame, eager_only=True)
    if wrapped.implementation.is_pandas_like():
        return frame.assign(**{column.name: column.to_numpy() for column in columns})
    return wrapped.with_columns(*nw.from_native(columns.to_arrow()).iter_columns()).to_native()


def like(frame: Any, rows: pl.DataFrame) -> Any:
    """New rows, in the caller's kind of frame."""
    if isinstance(frame, dict | list | pl.DataFrame):
        return rows
    if not nw.dependencies.is_pandas_dataframe(frame):
        return nw.from_arrow(rows, backend=nw.get_native_namespace(nw.from_native(frame))).to_native()
    import pandas as pd

    plain = pd.DataFrame({column.name: column.to_numpy(writable=True) for column in rows})
    for name, dtype in rows.schema.items():
        if zone := getattr(dtype, "time_zone", None):
            plain[name] = plain[name].dt.tz_localize("UTC").dt.tz_convert(zone)
    return plain
