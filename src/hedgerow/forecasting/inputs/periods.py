"""The length of a table's time step, and counting back by it on the local calendar."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from hedgerow.support.checks import Flags, Integers

MINUTE, HOUR, DAY = 60 * 10**6, 3600 * 10**6, 86_400 * 10**6
_MONTH = 30.44 * DAY
_SAMPLED_SERIES, _SAMPLED_ROWS = 32, 20_000


class Period(NamedTuple):
    """Calendar months; or else a size, in microseconds or in the units of times that are numbers."""

    months: int = 0
    size: float = 0

    @property
    def length(self) -> float:
        """On average."""
        return self.size or self.months * _MONTH

    def fits(self, gaps: Integers) -> Flags:
        """Whether one period can be this many microseconds long."""
        slack = 4 * DAY if self.months else 0
        return (gaps >= self.length - slack) & (gaps <= self.length + slack)

    def before(self, times: pl.Series, counts: pl.Series | int = 1) -> pl.Series:
        """Each time, so many periods earlier."""
        counts = pl.Series([counts]) if isinstance(counts, int) else counts
        if self.months:
            return _on_calendar(times, (-self.months * counts).cast(pl.String) + "mo", by_months=True)
        if times.dtype.is_numeric():
            return times - counts * (int(self.size) if times.dtype.is_integer() else self.size)
        lengths = (counts * int(self.size)).cast(pl.Duration("us"))
        return times - lengths if self.size % DAY else in_zone_of(times, local(times) - lengths)

    def floor(self, moments: pl.Series, times: pl.Series) -> pl.Series:
        """The last date at or before each moment that is a whole number of periods from its time."""
        counts = ((times - moments).to_physical() / self.length).round().cast(pl.Int64)
        return self.before(times, counts + (self.before(times, counts) > moments))

    def divides(self, starts: pl.Series, ends: pl.Series) -> pl.Series:
        """Whether each pair of dates is a whole number of periods apart."""
        starts, ends = local(starts), local(ends)
        if not self.months:
            return (ends - starts).to_physical() % int(self.size) == 0
        same_day = starts - starts.dt.truncate("1mo") == ends - ends.dt.truncate("1mo")
        months = 12 * (ends.dt.year() - starts.dt.year()) + ends.dt.month() - starts.dt.month()
        return same_day & (months % self.months == 0)


def local(times: pl.Series) -> pl.Series:
    """As the clock on the wall shows them."""
    return times.dt.replace_time_zone(None) if getattr(times.dtype, "time_zone", None) else times


def in_zone_of(times: pl.Series, clocks: pl.Series) -> pl.Series:
    """Undo `local`. Where the clocks changed, the earlier moment is the safe one."""
    if not (zone := getattr(times.dtype, "time_zone", None)):
        return clocks
    exact, hour_before = (
        moments.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for moments in (clocks, clocks - timedelta(hours=1))
    )
    return exact.fill_null(hour_before)


def are_month_ends(times: pl.Series) -> bool:
    days = local(times).drop_nulls()
    return bool(len(days)) and all((part.dt.month_end() == part).all() for part in (days.head(50), days))


def _on_calendar(times: pl.Series, offset: str | pl.Series, by_months: bool) -> pl.Series:
    moved = local(times).dt.offset_by(offset if isinstance(offset, str) else pl.lit(offset))
    return in_zone_of(times, moved.dt.month_end() if by_months and are_month_ends(times) else moved)


def earlier_by(times: pl.Series, delay: str) -> pl.Series:
    """Days and months count in local time, and month ends stay month ends. Hours are time that passed."""
    for count, unit in re.findall(r"(\d+)(\D+)", delay):
        if unit in ("d", "w", "mo", "q", "y"):
            times = _on_calendar(times, f"-{count}{unit}", by_months=unit not in ("d", "w"))
        else:
            times = times.dt.offset_by(f"-{count}{unit}")
    return times


def just_before(times: pl.Series) -> pl.Series:
    if times.dtype.is_float():
        return pl.Series(times.name, np.nextafter(times.to_numpy(), -np.inf), nan_to_null=True)
    return times - (1 if times.dtype.is_integer() else timedelta(microseconds=1))


def some_series(series: pl.Series) -> pl.Series:
    """Marks all the rows of a few series, which are enough to show a table's shape."""
    return series.is_in(series.gather_every(max(1, len(series) // _SAMPLED_SERIES)).unique().implode())


def period_of(times: pl.Series, series: pl.Series | None = None) -> Period | None:
    """The usual step from one time of a series to the next, if there is any."""
    if series is None and len(times) > _SAMPLED_ROWS and times.is_sorted() and times[0] != times[_SAMPLED_ROWS // 10]:
        times = times.head(_SAMPLED_ROWS)
    rows = pl.DataFrame({"time": local(times), "series": 0 if series is None else series})
    rows = (rows if series is None else rows.filter(some_series(series))).drop_nulls().unique().sort("series", "time")
    steps = rows.select(pl.col("time").to_physical().diff().filter(pl.col("series") == pl.col("series").shift()))
    if not steps.height:
        return None if series is None else period_of(times)
    step = steps.to_series().sort()[(steps.height - 1) // 2]
    if times.dtype.is_temporal() and step >= 28 * DAY:
        time = pl.col("time")
        by_months = ((time.dt.day() == time.dt.day().first()).all() | (time.dt.month_end() == time).all()).over(
            "series"
        )
        if rows.select(by_months.mean()).item() > 0.5:
            return Period(months=round(step / _MONTH))
    return Period(size=step)
