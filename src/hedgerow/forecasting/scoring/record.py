"""What was issued, beside the models' forecasts and the outcomes. Every score is a function of this."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.entries import Entries
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.support.checks import Floats, Integers


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """Entries with their keys in the user's own types, and the forecast issued for each."""

    entries: Entries
    issued: Floats
    """NaN where there was none."""
    loss: str
    level: float = 0.5
    """That of a pinball loss, where the keys have no levels."""
    points: bool = False
    """Whether the quantiles were made from point forecasts, which are then rivals at the level 0.5 alone."""
    delay: int | str = 0
    """How late outcomes become known, in steps or as a duration."""
    horizons: Integers | None = None
    """How many steps ahead each entry is; by default as `horizons_of` finds."""


def has_only_points(roles: Roles) -> bool:
    """Whether quantiles were asked of models that gave none."""
    by_level = list(roles.quantile_experts.values())
    if roles.level is not None or not by_level:
        return False
    return all(models == {name: name for name in by_level[0]} for models in by_level)


def horizons_of(keys: pl.DataFrame) -> Integers:
    """The table's own horizons; or else each time's place, from 1, among those forecast together for its series."""
    if "horizon" in keys.columns:
        return keys["horizon"].fill_null(1).cast(pl.Int64).to_numpy()
    made = next((name for name in ("cutoff", "known") if name in keys.columns), None)
    if made is None or keys.is_empty():
        return np.ones(keys.height, np.int64)
    # One sort, where rows are not in order already, is ten times as quick as a rank over many small groups.
    window = pl.struct(made, *(["series"] if "series" in keys.columns else [])).hash()
    rows = keys.select("time", window=window).with_row_index()
    opens, time = pl.col("window").ne_missing(pl.col("window").shift()), pl.col("time")
    in_order = (opens.sum() == pl.col("window").filter(opens).n_unique()) & (opens | (time >= time.shift())).all()
    if not rows.select(in_order).item():
        rows = rows.sort("window", "time")
    count = (opens | (time != time.shift())).cum_sum()
    horizons = np.empty(keys.height, np.int64)
    horizons[rows["index"].to_numpy()] = rows.select(count - pl.when(opens).then(count - 1).forward_fill()).to_series()
    return horizons


def lead_times(keys: pl.DataFrame, delay: int | str) -> Floats:
    """How long before its time each forecast was made, in the units of `as_numbers`. A delay in steps is left out."""
    made = keys.select(pl.coalesce(name for name in ("cutoff", "known", "time") if name in keys.columns)).to_series()
    return as_numbers(keys["time"]) - as_numbers(made.dt.offset_by(f"-{delay}") if isinstance(delay, str) else made)


def numbered(labels: pl.Series) -> tuple[pl.Series, Integers]:
    """The distinct labels in order, and each label's place among them."""
    runs = labels.rle().struct.unnest()  # rows mostly come label by label, so that few need looking up
    distinct = runs["value"].unique().sort()
    lookup = distinct.to_frame().with_row_index("place")
    places = runs.join(lookup, on="value", how="left", nulls_equal=True, maintain_order="left")["place"]
    return distinct.alias(labels.name), np.repeat(places.to_numpy().astype(np.int64), runs["len"].to_numpy())


def as_numbers(times: pl.Series) -> Floats:
    """Dates as microseconds, whatever their unit, and numbers as they are."""
    return (times.dt.epoch("us") if times.dtype.is_temporal() else times).cast(pl.Float64).to_numpy()
