"""Turning a column of dates into times. Polars reads ISO dates, and dateutil each distinct day and clock otherwise."""

from __future__ import annotations

import itertools
import re
from datetime import UTC, date, datetime, timedelta, timezone

import polars as pl
from dateutil import parser

from hedgerow.tables.cells import CellError, filled_text, is_text, refuse_first, to_numbers

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([ T])\d\d:\d\d(:\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)?)?)?")
_DAY_AND_CLOCK = r"(?i)^(.*?\d),?[ T_]+(\d\d?:\d\d[\d:.,]*[a-z ]*(?:[-+][\d:]+)?)$"
_DAY_OR_MONTH = re.compile(r"([a-z]+,? )?(\d\d?)[-/. ]+(\d\d?)[-/. ]+\d{2,4}\b", re.IGNORECASE)
_QUARTER_OR_WEEK = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})\W?(?P<unit>[qw])(?P<count>\d\d?)(-(?P<day>[1-7]))?",
        r"(?P<unit>[qw])(?P<count>\d\d?)\W+(?P<year>\d{4}|\d\d)",
        r"(?P<count>\d)(?P<unit>q)\W?(?P<year>\d{4}|\d\d)",
    )
]
# Spellings that dateutil would refuse or misread.
_RESPELT = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in (
        (r"^(\d{4})(?: ?m|\.)(\d\d?)$", r"\1-\2"),
        (r"^(\d\d)\.?(\d{4})$", r"\2-\1"),
        (r"^([a-z]{3,9})\W*(\d\d)$", r"1 \1 \2"),
        (r"^(\d{4})年(\d\d?)月(?:(\d\d?)日)?", r"\1-\2-\3"),
        (r"(?<=\d) ?(?:utc|gmt)(?=[-+]\d)", ""),
    )
]
_ZONES = {"CET": 1, "CEST": 2, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_DIGITS_OF_DATES = r"^(\d{4}\.(0?[1-9]|1[0-2])|(0[1-9]|1[0-2])\.?(19|20)\d\d|[0-3]\d[0-3]\d(19|20)\d\d)$"
_YEARS_AHEAD, _LONGEST = 15, 64
_ORIGIN = datetime(2000, 1, 1)
_NOT_A_TIME = "{} is not a full date or time; write it like 2024-01-31 14:00"


class _Calendar(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Tables reach much further into the past than into the future."""
        latest = date.today().year + _YEARS_AHEAD
        return year if century_specified or year >= 100 else latest - (latest - year) % 100


_CALENDAR = _Calendar()


def _zone(name: str | None, seconds: int | None) -> timezone | None:
    if seconds is None:
        return None if name is None else timezone(timedelta(hours=_ZONES[name]))
    if abs(seconds) > 14 * 3600:
        raise ValueError("a span of hours, such as 15:00-16:00, is no offset")
    return timezone(timedelta(seconds=seconds))


def parse_time(text: str, day_first: bool = True) -> datetime | None:
    """One cell, if it names at least a year and a part of it."""
    try:
        if match := next(filter(None, (pattern.fullmatch(text) for pattern in _QUARTER_OR_WEEK)), None):
            year, count = _CALENDAR.convertyear(int(match["year"])), int(match["count"])
            if match["unit"] in "qQ":
                return datetime(year, 3 * count - 2, 1)
            return datetime.fromisocalendar(year, count, int(match.groupdict().get("day") or 1))
        for pattern, replacement in _RESPELT:
            text = pattern.sub(replacement, text)
        if len(text) > _LONGEST or (text.isdigit() and len(text) != 8):
            return None
        numbers = _DAY_OR_MONTH.match(text)
        order = bool(numbers) and day_first
        time = parser.parse(text, _CALENDAR, default=datetime.min, dayfirst=order, tzinfos=_zone)
    except (ValueError, ArithmeticError, KeyError):
        return None
    # Where the order asked for is impossible, dateutil takes another; a column must keep to one.
    swapped = numbers and (time.day, time.month) != (int(numbers[3 - day_first]), int(numbers[2 + day_first]))
    return None if swapped or time.year < 1000 else time


def _parse_clock(text: str) -> datetime | None:
    midnight = text.startswith("24:00")
    time = parse_time(f"{_ORIGIN:%Y-%m-%d} {'00' + text[2:] if midnight else text}")
    return time and time + timedelta(days=midnight)


def _spread(cells: pl.Series, read: dict[str, datetime | None]) -> tuple[pl.Series, pl.Series]:
    """Each cell's time, in UTC if it has a zone, and whether it has one."""
    zoned = [bool(time and time.tzinfo) for time in read.values()]
    times = [time.astimezone(UTC).replace(tzinfo=None) if time and time.tzinfo else time for time in read.values()]
    codes = cells.cast(pl.Enum(list(read))).to_physical()
    distinct = pl.Series(cells.name, times, pl.Datetime("us"))
    return distinct.gather(codes), pl.Series(zoned, dtype=pl.Boolean).gather(codes)


def to_clocks(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Clock readings as durations since midnight, and which of them have a zone."""
    times, zoned = _spread(text, {cell: _parse_clock(cell) for cell in text.drop_nulls().unique()})
    return times - _ORIGIN, zoned


def _days(text: pl.Series, day_first: bool | None) -> tuple[pl.Series, pl.Series]:
    """The reading, day first or month first, that fits more cells."""
    cells = text.drop_nulls().unique().to_list()
    orders = [True] if day_first is None else [day_first]
    if day_first is None and any(map(_DAY_OR_MONTH.match, cells)):
        orders = [True, False]
    readings = [_spread(text, {cell: parse_time(cell, order) for cell in cells}) for order in orders]
    readings.sort(key=lambda reading: reading[0].null_count())
    (times, zoned), (others, _) = readings[0], readings[-1]
    if len(orders) == 1 or times.null_count() > text.null_count():
        return times, zoned
    advice = "--day-first or --month-first (day_first= in Python)"
    if others.null_count() == times.null_count() and not text.str.contains(r"^\d\d?\.").all():  # points: day first
        refuse_first(times != others, text, "{} could have the day or the month first; pass " + advice)
    if text.str.contains(r"^\d\d[-/]\d\d[-/]\d\d$").all():
        turned = text.str.replace_all("/", "-").str.to_datetime("%y-%m-%d", strict=False)
        if turned.count() == times.count() and turned.dt.year().n_unique() < times.dt.year().n_unique():
            refuse_first(text.is_not_null(), text, "{} could start with the year; spell it in full, or pass " + advice)
    return times, zoned


def _dates(text: pl.Series, day_first: bool | None) -> pl.Series:
    spaced = text.str.replace(r"^(\d{8})T(\d\d)(\d\d)(\d\d)", "$1 $2:$3:$4")
    day, clock = spaced.str.extract_groups(_DAY_AND_CLOCK).struct.unnest()
    times, zoned = _days(day.fill_null(text).alias(text.name), day_first)
    if clock.count():
        since_midnight, zoned_clock = to_clocks(clock.fill_null("00:00"))
        times, zoned = times + since_midnight, zoned | zoned_clock
    refuse_first(times.is_null() & text.is_not_null(), text, _NOT_A_TIME)
    if not zoned.any():
        return times
    refuse_first(~zoned & text.is_not_null(), text, "{} has no offset from UTC, unlike other rows")
    return times.dt.replace_time_zone("UTC")


def _iso_times(text: pl.Series) -> pl.Series | None:
    """The quick way, for a column that is all in the ISO form of its first cell."""
    if not text.count() or not (first := _ISO.fullmatch(text.drop_nulls()[0])):
        return None
    pieces = (f"{first[1]}%H:%M", ":%S", "%.f", "%#z")
    form = "%Y-%m-%d" + "".join(itertools.compress(pieces, first.groups()))
    times = text.str.to_datetime(form, time_unit="us", strict=False, cache=False)
    return times if times.count() == text.count() and text.str.contains(r"^\d{4}").all() else None


def _from_text(column: pl.Series, day_first: bool | None) -> pl.Series:
    if (times := _iso_times(column.cast(pl.String))) is not None:
        return times
    text = filled_text(column)
    if (times := _iso_times(text)) is not None:
        return times
    if "week" in column.name.lower() and text.str.contains(r"^\d{4}[-/]\d\d?$").all():
        return _dates(text.str.replace("[-/]", "-W"), day_first)
    # As numbers, 2024.10 and 31012024 would sort wrongly. But 2024.5 is half way through the year.
    if text.str.contains(_DIGITS_OF_DATES).all() and not text.str.contains(r"^\d{4}\.\d$").all():
        return _dates(text.str.replace(r"^(\d\d)(\d\d)(\d{4})$", "$1/$2/$3"), day_first)
    if (whole := text.cast(pl.Int64, strict=False)).count() == text.count():
        return whole
    numbers = text.cast(pl.Float64, strict=False)
    if 2 * numbers.count() <= text.count():
        return _dates(text, day_first)
    refuse_first(numbers.is_null() & text.is_not_null(), text, "{} is not a number, unlike the other times")
    return numbers


def to_times(column: pl.Series, day_first: bool | None = None) -> pl.Series:
    """Datetimes in microseconds (in UTC if they have a zone), or numbers. An empty cell is null."""
    if is_text(column) or column.dtype == pl.Null:
        column = _from_text(column, day_first)
    if column.dtype == pl.Date or isinstance(column.dtype, pl.Datetime):
        zoned = getattr(column.dtype, "time_zone", None)
        return (column.dt.convert_time_zone("UTC") if zoned else column).cast(pl.Datetime("us", zoned and "UTC"))
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds()
    if not column.dtype.is_numeric():
        raise CellError(f"it holds {column.dtype} values, not dates or numbers", column=column.name)
    if not column.dtype.is_integer():
        return to_numbers(column)
    whole = column.cast(pl.Int64, strict=False)
    refuse_first(whole.is_null() & column.is_not_null(), column, "{} is too large for a time")
    if whole.count() and whole.is_between(19000101, 21991231).all():
        days = whole.cast(pl.String).str.to_datetime("%Y%m%d", time_unit="us", strict=False)
        if days.count() == whole.count():
            return days
    return whole
