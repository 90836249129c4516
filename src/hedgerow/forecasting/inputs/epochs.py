"""Moments written as numbers: seconds since 1970, their thousandths and so on, or digits such as 2024013114."""

from __future__ import annotations

from datetime import timedelta

import polars as pl

from hedgerow.forecasting.inputs.columns import holds_numbers, rough_numbers
from hedgerow.forecasting.inputs.periods import in_zone_of
from hedgerow.tables.cells import CellError, is_text, refuse_first

_SECONDS = (1e8, 5e9)
"""From 1973 to 2128. The range is narrow enough to tell the unit."""
_DIGITS = (10, 12, 14)
"""To the hour, the minute and the second."""


def from_digits(column: pl.Series) -> pl.Series | None:
    """If every cell spells a day and a time on the clock."""
    first = rough_numbers(column.drop_nulls().head(1)).sum()
    if not any(19 <= first / 10 ** (digits - 2) < 22 for digits in _DIGITS):
        return None
    text = rough_numbers(column).cast(pl.Int64, strict=False).cast(pl.String).str.pad_end(_DIGITS[-1], "0")
    moments = text.str.to_datetime("%Y%m%d%H%M%S", time_unit="us", strict=False)
    return moments if moments.count() == column.count() else None


def as_moments(column: pl.Series) -> pl.Series | None:
    """If the numbers are clearly moments, with no dates beside them to say so. Unlike ids, they are whole minutes."""
    if not column.dtype.is_numeric() or not may_be_epochs(column):
        return None
    moments = from_epochs(column, pl.Series(dtype=pl.Datetime("us")))
    return moments if moments.dtype.is_temporal() and (moments.dt.truncate("1m") == moments).all() else None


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
    if not (firsts.dtype.is_numeric() or is_text(firsts)) or rough_numbers(firsts).sum() < _SECONDS[0]:
        return False
    return (_ticks_a_second(firsts) is not None or from_digits(firsts) is not None) and holds_numbers(firsts)


def refuse_stray_epochs(column: pl.Series) -> None:
    seconds = rough_numbers(column) / (_ticks_a_second(column) or 1)
    refuse_first(~seconds.is_between(*_SECONDS).fill_null(True), column, "{} is no moment in the other cells' unit")


def from_epochs(column: pl.Series, times: pl.Series) -> pl.Series:
    """In the zone of the `times`, or else on the clock of UTC. Any other column comes back as it is."""
    if not column.dtype.is_numeric():
        return column
    if (clocks := from_digits(column)) is not None:
        return in_zone_of(times, clocks)
    if not (ticks := _ticks_a_second(column)):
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
