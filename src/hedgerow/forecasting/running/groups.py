"""The groups of rows that have weights of their own: one for each series, value of `by` and quantile level."""

from __future__ import annotations

import numpy as np
import polars as pl

from hedgerow.forecasting.methods.method import Layout, Method, one_group
from hedgerow.support.checks import Floats, Integers
from hedgerow.support.ordering import starts_of_runs
from hedgerow.tables.runs import numbered_rows


def grouped(keys: pl.DataFrame, pool: bool, earlier: pl.DataFrame | None = None) -> tuple[pl.DataFrame, Integers]:
    """The labels of the groups that have weights of their own, after any `earlier` ones, and each entry's group."""
    names = [name for name in ("series", "by", "level") if name in keys.columns and not (pool and name == "series")]
    if not names:
        return pl.DataFrame(), np.zeros(keys.height, np.int64)
    return numbered_rows(keys.select(names), earlier)


def _numbered(labels: pl.DataFrame, names: list[str]) -> Integers:
    """A number for each distinct value of these columns, in order of first appearance, so that adding rows keeps it."""
    names = [name for name in names if name in labels.columns]
    if not names:
        return np.zeros(labels.height, np.int64)
    if len(names) == labels.width:
        return np.arange(labels.height)
    firsts = labels.with_row_index().select(pl.first("index").over(names).rank("dense")).to_series()
    return firsts.to_numpy().astype(np.int64) - 1


def layout_of(labels: pl.DataFrame, level: float, shape: str, pools: pl.Series | None = None) -> Layout:
    """Each value of `by` is a pool, unless it is a class. `pools` may list all those values, in order."""
    if not labels.width:
        return one_group(level)
    apart = [] if shape == "classes" else ["by"]
    if pools is None or not apart:
        numbers = _numbered(labels, apart)
        pool_count = int(numbers.max(initial=0)) + 1
    else:
        numbers, pool_count = labels["by"].replace_strict(pools, np.arange(len(pools))).to_numpy(), len(pools)
    levels = labels["level"].to_numpy() if "level" in labels.columns else np.full(labels.height, level)
    return Layout(levels=levels, series=_numbered(labels, ["series", *apart]), pools=numbers, pool_count=pool_count)


def places_of(method: Method, shape: str, keys: pl.DataFrame, groups: Integers) -> Floats | None:
    """What orders the rows of one forecast, if the method issues several together."""
    if not method.joins_levels or shape == "points":
        return None
    return groups.astype(np.float64) if shape == "classes" else keys["level"].to_numpy()


def last_of_groups(rows: Integers, groups: Integers) -> Integers:
    """The last of these rows in each group that has any."""
    own = groups[rows]
    ends = np.flatnonzero(np.roll(starts_of_runs(own), -1))
    last = np.full(int(own.max(initial=-1)) + 1, -1)
    np.maximum.at(last, own[ends], ends)
    return rows.take(last[last >= 0])
