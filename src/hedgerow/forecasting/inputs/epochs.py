"""Moments written as seconds since 1970, or as milli-, micro- or nanoseconds, beside times that are dates."""

from __future__ import annotations

from datetime import timedelta

import polars as pl

from hedgerow.forecasting.inputs.columns import holds_numbers, rough_numbers
from hedgerow.tables.cells import CellError, refuse_first

_SECONDS = (1e8, 5e9)
"""From 1973 to 2128. The range is narrow enough to tell the unit."""


def _ticks_a_second(column: pl.Series) -> int | None:
    """By most of the numbers, so that a stray 0 does not hide the column."""
    numbers = rough_numbers(column).drop_nulls().to_numpy()
    for ticks in (1, 10**3, 10**6, 10**9):
        if 2 * ((numbers >= _SECONDS[0] * ticks) & (numbers <= _SECONDS[1] * ticks)).sum() > len(numbers):
            return ticks
    return None


def may_be_epochs(column: pl.Series) -> bool:
    """By the size of its first numbers."""
    firsts = column.drop_nulls().head(40)
    return _ticks_a_second(firsts) is not None and holds_numbers(firsts)


def refuse_stray_epochs(column: pl.Series) -> None:
    seconds = rough_numbers(column) / (_ticks_a_second(column) or 1)
    refuse_first(~seconds.is_between(*_SECONDS).fill_null(True), column, "{} is no moment in the other cells' unit")


def from_epochs(column: pl.Series, times: pl.Series) -> pl.Series:
    """In the zone of the `times`, or else on the clock of UTC. Any other column comes back as it is."""
    if not column.dtype.is_numeric() or not (ticks := _ticks_a_second(column)):
        return column
    numbers = rough_numbers(column)
    moments = (numbers.clip(0, _SECONDS[1] * ticks) * (10**6 / ticks)).round().cast(pl.Int64).cast(pl.Datetime("us"))
    zone = getattr(times.dtype, "time_zone", None)
    return moments.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else moments


def keeps_near(moments: pl.Series, times: pl.Series) -> bool:
    """Whether nearly each moment is within a year of one of its rows' times, as an amount of that size is not."""
    gaps = pl.DataFrame({"moment": moments, "gap": (times - moments).abs()}).drop_nulls().group_by("moment").min()
    return (gaps["gap"] <= timedelta(days=366)).sum() > 0.9 * gaps.height


def refuse_unknown_zone(cutoffs: pl.Series, times: pl.Series) -> None:
    """West of Greenwich, a cutoff on UTC's clock would know hours of outcomes that were still to come."""
    are_days = all((moments.dt.truncate("1d") == moments).all() for moments in (cutoffs, times))
    if not are_days and not getattr(times.dtype, "time_zone", None):
        raise CellError(
            "it looks like cutoffs counted from 1970 in UTC, but the times have no zone; name it with --cutoff "
            "if they are in UTC too, give them their offsets, or leave it out with --ignore",
            column=cutoffs.name,
        )
