"""Time zones from the system's database: for an abbreviation, and for times that come with bare offsets."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import polars as pl


@functools.cache
def _zones() -> list[ZoneInfo]:
    """Fixed offsets come first, so that no change of clocks is assumed that the data do not show."""
    regions = ("Etc/GMT", "Europe/", "America/", "Asia/", "Australia/", "Pacific/", "Africa/", "Atlantic/", "Indian/")
    names = sorted(available_timezones())
    return [ZoneInfo(name) for region in regions for name in names if name.startswith(region)]


@functools.cache
def offset_called(abbreviation: str) -> timedelta:
    """The offset that most zones mean by a name such as CEST."""
    seasons = (datetime(2020, month, 15, tzinfo=zone) for zone in _zones() for month in (1, 7))
    offsets = Counter(time.utcoffset() or timedelta() for time in seasons if time.tzname() == abbreviation)
    if not offsets:
        raise ValueError(f"{abbreviation} is no time zone")
    return offsets.most_common(1)[0][0]


def zone_fitting(instants: pl.Series, offsets: pl.Series) -> str:
    """A zone whose clocks had these offsets at these instants; or UTC, if there is none."""
    seen = pl.DataFrame({"instant": instants.dt.replace_time_zone(None), "offset": offsets}).drop_nulls()
    if not (seen["offset"] != timedelta()).any():
        return "UTC"
    offset = pl.col("offset")
    edges = seen.sort("instant").filter(offset.ne_missing(offset.shift()) | offset.ne_missing(offset.shift(-1)))
    return _first_fitting(edges.head(1000).rows())


def zone_named(offset: str, instants: pl.Series) -> str:
    """A zone for an offset such as +05:30."""
    ahead = datetime.strptime(offset, "%z").utcoffset()
    known = instants.dt.replace_time_zone(None).drop_nulls()
    return _first_fitting([(instant, ahead) for instant in (*known.head(1), *known.tail(1))])


def _first_fitting(seen: Sequence[tuple[datetime, timedelta | None]]) -> str:
    for zone in _zones():
        if all(instant.replace(tzinfo=UTC).astimezone(zone).utcoffset() == offset for instant, offset in seen):
            return zone.key
    return "UTC"
