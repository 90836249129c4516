"""What was issued, beside the models' forecasts and the outcomes. Every score is a function of this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.entries import Entries
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.support.checks import Flags, Floats, Integers
from hedgerow.support.ordering import run_lengths, starts_of_runs
from hedgerow.tables.runs import count_blocks, numbered_rows, starts_of_row_runs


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
    if "level" in keys.columns and (levels := count_blocks(keys["level"])) > 1:
        keys, size = keys.drop("level"), keys.height // levels
        if keys.slice(size).equals(keys.head(-size)):  # each level has the same rows, as those from columns do
            return np.tile(horizons_of(keys.head(size)), levels)
    # One sort, where rows are not in order already, is ten times as quick as a rank over many small groups.
    windows = keys.select(made, *(["series"] if "series" in keys.columns else []))
    opens, times = starts_of_row_runs(windows), keys["time"].to_physical().to_numpy()
    if (opens[1:] | (times[1:] >= times[:-1])).all() and _are_distinct(windows.filter(opens)):
        return _places_in_windows(opens, times)
    rows = pl.DataFrame({"window": windows.hash_rows(), "time": times}).with_row_index().sort("window", "time")
    horizons, opens = np.empty(keys.height, np.int64), starts_of_runs(rows["window"].to_numpy())
    horizons[rows["index"].to_numpy()] = _places_in_windows(opens, rows["time"].to_numpy())
    return horizons


def _are_distinct(windows: pl.DataFrame) -> bool:
    """Hashing is spared where there are many because each row opens one."""
    first = windows.to_series()
    return bool((first > first.shift()).all() and not first.has_nulls()) or windows.n_unique() == windows.height


def _places_in_windows(opens: Flags, times: Any) -> Integers:
    """For rows in order of window and time, where `opens` marks each window's first."""
    counts: Integers = np.cumsum(opens | starts_of_runs(times), dtype=np.int64)
    counts -= np.repeat(counts[opens] - 1, run_lengths(opens))
    return counts


def lead_times(keys: pl.DataFrame, delay: int | str) -> Floats:
    """How long before its time each forecast was made, in the units of `as_numbers`. A delay in steps is left out."""
    made = keys.select(pl.coalesce(name for name in ("cutoff", "known", "time") if name in keys.columns)).to_series()
    return as_numbers(keys["time"]) - as_numbers(made.dt.offset_by(f"-{delay}") if isinstance(delay, str) else made)


def numbered(labels: pl.Series) -> tuple[pl.Series, Integers]:
    """The distinct labels in order, and each label's place among them."""
    distinct, places = numbered_rows(labels.to_frame("label"))
    return distinct.to_series().alias(labels.name), places


def as_numbers(times: pl.Series) -> Floats:
    """Dates as microseconds, whatever their unit, and numbers as they are."""
    return (times.dt.epoch("us") if times.dtype.is_temporal() else times).cast(pl.Float64).to_numpy()
