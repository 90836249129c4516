"""Cutoffs for rows that come without one, as fresh forecasts and bare outcomes do.

A series' fresh forecasts were made at the last time known before the first of them. That is the cutoff which a later
cross-validation gives the same rows, so a state recognises them and learns each outcome once.
"""

from __future__ import annotations

import dataclasses

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.entries import Entries
from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.running.schedule import clock_kind
from hedgerow.tables.cells import CellError

_MOMENT = ["series", "time"]
_LONGEST_STEP = 1.5
"""Times the longest step seen. Months differ in length, but a time left out doubles a step."""


def lacks_cutoffs(entries: Entries) -> bool:
    return "cutoff" in entries.keys.columns and entries.keys["cutoff"].has_nulls()


def _moments(keys: pl.DataFrame, dtype: pl.DataType) -> pl.DataFrame:
    series = labels_as_text(keys["series"]) if "series" in keys.columns else pl.repeat("", keys.height, eager=True)
    return pl.DataFrame({"series": series, "time": keys["time"].cast(dtype), "cutoff": keys["cutoff"].cast(dtype)})


def _refuse(rows: pl.DataFrame, roles: Roles, why: str, otherwise: str = "") -> None:
    if rows.height:
        advice = "give the last time whose outcome its forecasts could use, in a column 'cutoff' or one named with "
        problem = f"this row has no cutoff, {why}; {advice}--cutoff{otherwise}"
        raise CellError(problem, row=rows.select(pl.min("row")).item(), column=roles.cutoff or roles.time)


def _last_before(windows: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """For each window, the last known time before it, and the longest step between known times."""
    gathered = known.group_by("series").agg("time").join(windows.select("series", "first"), on="series")
    known = gathered.with_columns(pl.col("time").list.unique().list.sort()).explode("time")
    time = pl.col("time")
    steps = time.to_physical().diff().filter(time != pl.col("first"))
    found = known.group_by("series").agg(made=time.filter(time < pl.col("first")).max(), step=steps.max())
    return windows.join(found, on="series", how="left")


def _made_at(fresh: pl.DataFrame, every: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    """When each series' fresh forecasts were made, going by the times and cutoffs in `every`."""
    windows = fresh.group_by("series").agg(pl.min("row"), first=pl.min("time"))
    known = pl.concat([every.select(_MOMENT), every.select("series", time="cutoff").drop_nulls()])
    found = _last_before(windows, known)
    if found["made"].has_nulls():  # a new series goes by the calendar of the others
        new, shared = found.filter(pl.col("made").is_null()).select(windows.columns), pl.lit("").alias("series")
        calendar = known.select(shared, "time").unique()
        starts = [_last_before(start.with_columns(shared), calendar) for start in new.unique("first").iter_slices(1)]
        borrowed = new.join(pl.concat(starts).drop("series", "row"), on="first")
        found = pl.concat([found.drop_nulls("made"), borrowed])
    _refuse(found.filter(pl.col("made").is_null()), roles, "and no earlier time is known")
    first, made = pl.col("first"), pl.col("made")
    skips = first.to_physical() - made.to_physical() > _LONGEST_STEP * pl.col("step")
    if found["first"].dtype == pl.Datetime:
        skips &= (made.dt.weekday() != 5) | (first.dt.weekday() != 1) | (first - made > pl.duration(days=4))
    why = "and times seem to be missing just before it"
    _refuse(found.filter(skips), roles, why, ", or add the outcomes of those times")
    return found.select("series", "made")


def with_cutoffs(entries: Entries, roles: Roles, issued: pl.DataFrame | None = None) -> Entries:
    """Fill the empty cutoffs, or raise a `CellError` where they are in doubt. `issued` holds a state's entries."""
    if not lacks_cutoffs(entries):
        return entries
    keys = entries.keys
    dtype = pl.Float64() if clock_kind(keys) == "numbers" else keys.schema["time"]
    own = _moments(keys, dtype)
    past = own.clear() if issued is None else _moments(issued, dtype).unique()
    forecast, outcome = pl.col("forecast"), pl.col("outcome")

    # The forecasts issued for each time, apart from those that the table names by their cutoffs.
    unnamed = past.join(own, on=own.columns, how="anti")
    earlier = unnamed.group_by(_MOMENT).agg(latest=pl.max("cutoff"), versions=pl.len())
    rows = own.with_columns(keys["row"], forecast=entries.has_forecast, outcome=~np.isnan(entries.outcomes))
    observed = rows.group_by("series").agg(observed=pl.col("time").filter(outcome).max())
    rows = rows.with_row_index("entry").filter(pl.col("cutoff").is_null())
    rows = rows.join(earlier, on=_MOMENT, how="left").join(observed, on="series")

    # An old file with its first outcomes filled in reaches no new time, and so holds nothing fresh.
    waits, answered = forecast & ~outcome, forecast & outcome
    refilled = (answered.any() & ~(waits & pl.col("latest").is_null()).any()).over("series")
    rows = rows.with_columns(fresh=waits & ~refilled)
    old = rows.filter(forecast & ~pl.col("fresh"))
    _refuse(old.filter(pl.col("latest").is_null()), roles, "though it has forecasts and an outcome")
    otherwise = ", or send the outcomes without the forecasts"
    _refuse(old.filter(pl.col("versions") > 1), roles, "and its time was forecast more than once", otherwise)
    fresh = rows.filter("fresh")
    _refuse(fresh.filter(pl.col("time") <= pl.col("observed")), roles, "and is no later than an outcome of its series")

    rows = rows.join(_made_at(fresh, pl.concat([own, past]), roles), on="series", how="left")
    # A bare outcome that nothing awaits is never issued, so any cutoff serves.
    cutoffs = rows.select(pl.coalesce(pl.when("fresh").then("made"), "latest", "time")).to_series()
    filled = own["cutoff"].clone().scatter(rows["entry"], cutoffs)
    return dataclasses.replace(entries, keys=keys.with_columns(filled))
