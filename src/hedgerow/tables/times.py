"""Turning a column of dates into times. Polars reads ISO dates, and dateutil each distinct day and clock otherwise."""

from __future__ import annotations

import itertools
import re
from datetime import date, datetime, timedelta, timezone

import polars as pl
from dateutil import parser

from hedgerow.tables.cells import CellError, filled_text, is_text, refuse_first, to_numbers
from hedgerow.tables.zones import offset_called, zone_fitting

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
        (r"^[a-z]+[-_:](?=(?:19|20)\d\d(-?)\d\d\1\d\d$)", ""),  # a label, such as run_2024-01-31
        (r"(?<=\d) ?(?:utc|gmt)(?=[-+]\d)", ""),
    )
]
SPAN = r"^(.{7,}?\d)(?:\s+(?:[-–]|to)\s+\d.*|/\d{4}-\d\d-\d\d.*)$"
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
        return None if name is None else timezone(offset_called(name))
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
            if count == 53 and date(year, 12, 28).isocalendar().week == 52:  # as in the CDC's calendar
                return datetime.fromisocalendar(year, 52, 4)
            return datetime.fromisocalendar(year, count, int(match.groupdict().get("day") or 1))
        for pattern, replacement in _RESPELT:
            text = pattern.sub(replacement, text)
        if len(text) > _LONGEST or (text.isdigit() and len(text) != 8):
            return None
        numbers = _DAY_OR_MONTH.match(text)
        order = bool(numbers) and day_first
        time = parser.parse(text, _CALENDAR, default=datetime.min, dayfirst=order, tzinfos=_zone)
    except (ValueError, ArithmeticError):
        return None
    # Where the order asked for is impossible, dateutil takes another; a column must keep to one.
    swapped = numbers and (time.day, time.month) != (int(numbers[3 - day_first]), int(numbers[2 + day_first]))
    return None if swapped or time.year < 1000 else time


def _parse_clock(text: str) -> datetime | None:
    midnight = text.startswith("24:00")
    time = parse_time(f"{_ORIGIN:%Y-%m-%d} {'00' + text[2:] if midnight else text}")
    return time and time + timedelta(days=midnight)


def _spread(cells: pl.Series, read: dict[str, datetime | None]) -> tuple[pl.Series, pl.Series]:
    """Each cell's time on its own clock, and its offset from UTC if it has one."""
    times = pl.Series(cells.name, [time and time.replace(tzinfo=None) for time in read.values()], pl.Datetime("us"))
    offsets = pl.Series([time and time.utcoffset() for time in read.values()], dtype=pl.Duration("us"))
    codes = cells.cast(pl.Enum(list(read))).to_physical()
    return times.gather(codes), offsets.gather(codes)


def to_clocks(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Clock readings as durations since midnight, and their offsets from UTC."""
    times, offsets = _spread(text, {cell: _parse_clock(cell) for cell in text.drop_nulls().unique()})
    return times - _ORIGIN, offsets


def _days(text: pl.Series, day_first: bool | None) -> tuple[pl.Series, pl.Series]:
    """The reading, day first or month first, that fits more cells."""
    cells = text.drop_nulls().unique().to_list()
    orders = [True] if day_first is None else [day_first]
    if day_first is None and any(map(_DAY_OR_MONTH.match, cells)):
        orders = [True, False]
    readings = [_spread(text, {cell: parse_time(cell, order) for cell in cells}) for order in orders]
    readings.sort(key=lambda reading: reading[0].null_count())
    (times, offsets), (others, _) = readings[0], readings[-1]
    if len(orders) == 1 or times.null_count() > text.null_count():
        return times, offsets
    advice = "--day-first or --month-first (day_first= in Python)"
    if others.null_count() == times.null_count() and not text.str.contains(r"^\d\d?\.").all():  # points: day first
        refuse_first(times != others, text, "{} could have the day or the month first; pass " + advice)
    if text.str.contains(r"^\d\d[-/]\d\d[-/]\d\d$").all():
        turned = text.str.replace_all("/", "-").str.to_datetime("%y-%m-%d", strict=False)
        if turned.count() == times.count() and turned.dt.year().n_unique() < times.dt.year().n_unique():
            refuse_first(text.is_not_null(), text, "{} could start with the year; spell it in full, or pass " + advice)
    return times, offsets


def _in_zone(instants: pl.Series, offsets: pl.Series) -> pl.Series:
    return instants.dt.replace_time_zone("UTC").dt.convert_time_zone(zone_fitting(instants, offsets))


def _dates(text: pl.Series, typed: pl.Series, day_first: bool | None) -> pl.Series:
    """`typed` has the cells as they stood, for a refusal to quote."""
    spaced = text.str.replace(r"^(\d{8})T(\d\d)(\d\d)(\d\d)", "$1 $2:$3:$4")
    day, clock = spaced.str.extract_groups(_DAY_AND_CLOCK).struct.unnest()
    times, offsets = _days(day.fill_null(text).alias(text.name), day_first)
    if clock.count():
        since_midnight, clock_offsets = to_clocks(clock.fill_null("00:00"))
        times, offsets = times + since_midnight, offsets.fill_null(clock_offsets)
    refuse_first(times.is_null() & text.is_not_null(), typed, _NOT_A_TIME)
    if not offsets.count():
        return times
    refuse_first(offsets.is_null() & text.is_not_null(), typed, "{} has no offset from UTC, unlike other rows")
    return _in_zone(times - offsets, offsets)


def _iso_times(text: pl.Series) -> pl.Series | None:
    """The quick way, for a column that is all in the ISO form of its first cell."""
    if not text.count() or not (first := _ISO.fullmatch(text.drop_nulls()[0])):
        return None
    pieces = (f"{first[1]}%H:%M", ":%S", "%.f", "%#z")
    form = "%Y-%m-%d" + "".join(itertools.compress(pieces, first.groups()))
    times = text.str.to_datetime(form, time_unit="us", strict=False, cache=False)
    if times.count() < text.count() or not text.str.contains(r"^\d{4}").all():
        return None
    if not first[4]:
        return times
    local = text.str.to_datetime(form.removesuffix("%#z"), time_unit="us", exact=False, cache=False)
    return _in_zone(times, local - times.dt.replace_time_zone(None))


def _are_weeks(text: pl.Series) -> bool:
    """Such as 2024-05, under a name that says so or beside numbers that no month has."""
    if not text.str.contains(r"^\d{4}[-/]\d\d?$").all():
        return False
    years, counts = text.str.slice(0, 4).cast(pl.Int64), text.str.slice(5).cast(pl.Int64)
    past_months = counts.filter((counts > 12) & (counts != (years + 1) % 100))  # 2024-25 is a season
    return "week" in text.name.lower() or past_months.n_unique() > 2


def _from_text(column: pl.Series, day_first: bool | None) -> pl.Series:
    if (times := _iso_times(column.cast(pl.String))) is not None:
        return times
    typed = filled_text(column)
    text = typed.str.replace(SPAN, "$1")
    if text.count() and _are_weeks(text):
        return _dates(text.str.replace("[-/]", "-W"), typed, day_first)
    # As numbers, 2024.10 and 31012024 would sort wrongly. But 2024.5 is half way through the year.
    if text.str.contains(_DIGITS_OF_DATES).all() and not text.str.contains(r"^\d{4}\.\d$").all():
        return _dates(text.str.replace(r"^(\d\d)(\d\d)(\d{4})$", "$1/$2/$3"), typed, day_first)
    if (whole := text.cast(pl.Int64, strict=False)).count() == text.count():
        return whole
    numbers = text.cast(pl.Float64, strict=False)
    if 2 * numbers.count() <= text.count():
        return _dates(text, typed, day_first)
    refuse_first(numbers.is_null() & text.is_not_null(), text, "{} is not a number, unlike the other times")
    return numbers


def to_times(column: pl.Series, day_first: bool | None = None) -> pl.Series:
    """Datetimes in microseconds, or numbers. An empty cell is null. Bare offsets become a zone that has them."""
    if is_text(column) or column.dtype == pl.Null:
        column = _from_text(column, day_first)
    if column.dtype == pl.Date or isinstance(column.dtype, pl.Datetime):
        return column.cast(pl.Datetime("us", getattr(column.dtype, "time_zone", None)))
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
