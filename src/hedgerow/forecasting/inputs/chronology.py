"""Finding when each row is, where that takes more than reading one column, so that no row is shown its future."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

import polars as pl

from hedgerow.forecasting.inputs.columns import CLOCK, holds_clocks, holds_dates
from hedgerow.forecasting.inputs.epochs import from_epochs
from hedgerow.forecasting.inputs.names import calendar_unit, is_called
from hedgerow.tables.cells import CellError, filled_text, is_text, name_key, refuse_first, to_numbers
from hedgerow.tables.times import parse_time, to_clocks, to_times

_MINUTE = 60_000_000
_MINUTES_IN = {"week": 7 * 1440, "day": 1440, "hour": 60, "minute": 1}
_RANGES = {"quarter": (1, 4), "month": (1, 12), "week": (0, 53), "day": (1, 31), "hour": (0, 25), "minute": (0, 59)}
_FINER = {
    "year": ("month", "quarter", "week"),
    "month": ("day",),
    "day": ("clock", "hour", "slot"),
    "hour": ("minute",),
}
_CLOCK_NAMES = r"time|clock|hour|^h[er]$|slot|start|interval|period|zeit|heure|hora"
_SPREADSHEET_EPOCH, _SERIALS = datetime(1899, 12, 30), (20_000, 80_000)

_Series = Callable[[], pl.Series | None]
"""Gives each row's series, which takes work and is seldom needed."""


def slots_a_day(counts: pl.Series) -> int | None:
    """24, 48, 96 or 288, if the numbers count that many parts of a day. A change of clocks may add an hour's worth."""
    distinct = counts.drop_nulls().n_unique()
    if counts.min() not in (0, 1) or counts.max() != counts.min() + distinct - 1:  # type: ignore[operator]
        return None
    return next((slots for slots in (24, 48, 96, 288) if distinct in (slots, slots + slots // 24)), None)


def _unit(column: pl.Series) -> str | None:
    """The part of the calendar that a column counts, if its name and its cells agree on one."""
    if holds_clocks(column):
        return "clock" if re.search(_CLOCK_NAMES, name_key(column.name)) else None
    if is_called(column.name, "slot") and column.dtype.is_integer() and slots_a_day(column):
        return "slot"
    unit = calendar_unit(column.name)
    if unit is None or holds_dates(column):
        return None
    counts = _counts(column.drop_nulls().head(200), unit)
    fitting = counts.is_between(*_RANGES.get(unit, (1000, 9999))) & (counts % 1 == 0)
    return unit if 2 * fitting.sum() > len(counts) else None


def _counts(column: pl.Series, unit: str) -> pl.Series:
    if is_text(column):
        column = filled_text(column).str.replace(r"^[QqWwHh](\d)", "$1")
        if unit == "month":
            named = {name: parse_time(f"{name} 2000") for name in column.drop_nulls().unique() if name.isalpha()}
            column = column.replace({name: str(time.month) for name, time in named.items() if time})
    return column.cast(pl.Float64, strict=False)


def finer_parts(time: pl.Series, free: Iterable[pl.Series]) -> dict[str, str]:
    """The columns that complete a date or a year, such as its clock or its month, by unit."""
    unit = "day" if holds_dates(time) else _unit(time)
    found = {found: column.name for column in reversed(list(free)) if (found := _unit(column))}
    if "hour" in found and unit == "day" and len(time) >= 5 and time.n_unique() == len(time):
        del found["hour"]  # it orders nothing, and may be a model's name
    parts: dict[str, str] = {}
    if unit == "year" or (unit == "day" and holds_dates(time)):
        while unit := next((finer for finer in _FINER.get(unit, ()) if finer in found), None):
            parts[unit] = found[unit]
    return parts


def implied_time(free: pl.DataFrame, series: pl.Series | None) -> str | None:
    """A column of years, which is the time if other columns complete it or no year repeats."""
    for column in free:
        if calendar_unit(column.name) == "year" and _unit(column) == "year":
            keys = pl.DataFrame([column] if series is None else [column, series]).drop_nulls()
            if finer_parts(column, free) or not keys.is_duplicated().any():
                return column.name
    return None


def _joined(time: pl.Series, parts: Mapping[str, pl.Series]) -> pl.Series:
    if time.dtype.is_numeric():
        time = pl.select(pl.datetime(time, 1, 1).alias(time.name)).to_series()
    for unit, column in parts.items():
        if unit == "clock":
            text = column.cast(pl.String).str.extract(CLOCK, 1)
            steps = to_clocks(text)[0]
        elif unit == "slot":
            if not (slots := slots_a_day(column)):
                raise CellError("it does not count the parts of a whole day; give whole days", column=column.name)
            steps = ((column.cast(pl.Int64) - column.min()).clip(0, slots - 1) * (1440 // slots * _MINUTE)).cast(
                pl.Duration("us")
            )
        else:
            counts, (low, high) = _counts(column, unit), _RANGES[unit]
            steps = counts.set(~counts.is_between(low, high).fill_null(False), None).cast(pl.Int64)
        cells = column.cast(pl.String).fill_null("")
        refuse_first(steps.is_null() & time.is_not_null(), cells, f"{{}} is no {unit}; correct it, or use --ignore")
        if unit in ("month", "quarter"):
            time = time.dt.offset_by(((steps - 1) * (1 if unit == "month" else 3)).cast(pl.String) + "mo")
        elif unit in ("clock", "slot"):
            time += steps
        else:
            time += ((steps - (unit in ("week", "day"))) * _MINUTES_IN[unit] * _MINUTE).cast(pl.Duration("us"))
    return time


def _steps(values: pl.Series, series: pl.Series | None) -> pl.Series:
    """The change from each row to the next of its series."""
    frame = pl.DataFrame({"value": values.to_physical().cast(pl.Float64), "series": 0 if series is None else series})
    return frame.select(pl.col("value").forward_fill().diff().over("series")).to_series()


def in_repeated_hour(times: pl.Series) -> pl.Series:
    """Local times that may have come twice: the small hours of a Sunday in either hemisphere's autumn."""
    if times.dtype != pl.Datetime("us") or (times.dt.truncate("1d") == times).all():
        return pl.repeat(False, len(times), eager=True)
    return (times.dt.weekday() == 7) & (times.dt.hour() <= 3) & times.dt.month().is_in([3, 4, 9, 10, 11])


def _across_clock_changes(time: pl.Series, series: _Series) -> pl.Series:
    """Local times go round one hour twice, on a Sunday night in autumn. The rows of that hour get one time."""
    if time.dtype != pl.Datetime("us") or (time.to_physical() % (60 * _MINUTE) == 0).all():
        return time
    if (time.to_physical().diff() > 0).all():
        return time
    labels = series()
    rows = pl.DataFrame({"time": time, "series": 0 if labels is None else labels})
    sundays = rows.filter(pl.col("time").dt.weekday() == 7)
    twice = sundays.filter(sundays.is_duplicated())["time"]
    if not len(twice) or (twice.dt.hour() > 3).any():
        return time
    hours = time.dt.truncate("1h")
    return hours.zip_with(hours.is_in(twice.dt.truncate("1h").implode()).fill_null(False), time)


def as_dates(columns: list[pl.Series], day_first: bool | None) -> list[pl.Series]:
    try:
        parsed = [to_times(column, day_first) for column in columns]
    except CellError as error:
        if len(columns) < 2 or "--day-first" not in error.problem or not all(map(is_text, columns)):
            raise
        try:  # one column may settle the order of day and month for the other
            both = to_times(pl.concat([column.cast(pl.String) for column in columns]))
        except CellError:
            raise error from None
        parsed = [both.slice(at * len(column), len(column)).alias(column.name) for at, column in enumerate(columns)]
    if re.search("dat[eu]", name_key(parsed[0].name)) and all(
        column.dtype.is_numeric() and column.is_between(*_SERIALS).all() for column in parsed
    ):  # a spreadsheet's days, saved without their format
        seconds = ((to_numbers(column) * 86_400).round().cast(pl.Int64) for column in parsed)
        return [(column * 10**6).cast(pl.Duration("us")) + _SPREADSHEET_EPOCH for column in seconds]
    if parsed[0].dtype.is_temporal():
        return [from_epochs(column, parsed[0]) for column in parsed]
    return parsed


def times_of(
    columns: list[pl.Series], parts: Mapping[str, pl.Series], series: _Series, day_first: bool | None
) -> tuple[list[pl.Series], bool]:
    """The time and any cutoff, of one type; and whether `parts` were joined to the time."""
    time, *cutoffs = as_dates(columns, day_first)
    years = time.dtype.is_numeric()
    if years:
        joins = bool(parts) and time.is_between(1000, 9999).all() and not any(c.dtype.is_numeric() for c in cutoffs)
    else:
        joins = bool(parts) and (time.dt.truncate("1d") == time).all()
    if joins:
        time = _joined(time, parts)
    if joins and years:  # a fiscal year, or a calendar year beside an ISO week, would sort wrongly
        steps = _steps(time, series())
        rises, falls = steps > 0, steps < 0
        named = " and ".join(repr(column.name) for column in (time, *parts.values()))
        problem = f"{named} are out of order here; sort the rows, name their series with --series, or use --ignore"
        refuse_first(falls if rises.sum() >= falls.sum() else rises, columns[0], problem)
    if not cutoffs:
        return [_across_clock_changes(time, series)], joins
    (cutoff,) = cutoffs
    if getattr(time.dtype, "time_zone", None) and getattr(cutoff.dtype, "time_zone", None):
        cutoff = cutoff.cast(time.dtype)
    if time.dtype != cutoff.dtype:
        if not (time.dtype.is_numeric() and cutoff.dtype.is_numeric()):
            problem = "times and cutoffs must be alike: both numbers, both with a time zone, or both without"
            raise CellError(problem, column=cutoff.name)
        time, cutoff = time.cast(pl.Float64), cutoff.cast(pl.Float64)
    return [time, cutoff], joins


def refuse_newest_first(columns: Iterable[pl.Series], series: pl.Series | None, odds: int) -> None:
    """With no time, rows are taken in order. So stop if a column falls `odds` times as often as it rises."""
    for column in columns:
        values = column
        if is_text(column):  # such as "week 9" or "2024:03"
            values = column.cast(pl.String).str.replace_all(r"\d+", " 0000000$0").str.replace_all(r" 0*(\d{8})", "$1")
            values = values.rank("dense") if values.str.contains(r"\d").all() else _counts(column, "month")
        if values.dtype.is_numeric():
            steps = _steps(values, series)
            if (steps < 0).sum() >= max(4, odds * (steps > 0).sum()):
                problem = "it runs backwards, and with no time column the rows must be oldest first; "
                raise CellError(problem + "sort them, or name it with --time or --ignore", column=column.name)


def refuse_rival_dates(
    time: pl.Series, dated: Iterable[pl.Series], series: pl.Series | None, day_first: bool | None
) -> None:
    """A time in plain numbers, such as the hour of the day, must not put the table's own dates out of order."""
    for column in dated:
        try:
            dates = to_times(column, day_first)
        except CellError:
            if (time == time.sort(nulls_last=True)).all():  # the file's own order
                continue
            raise
        order = pl.DataFrame({"time": time, "dates": dates}).select(pl.arg_sort_by("time", "dates")).to_series()
        if (_steps(dates.gather(order), None if series is None else series.gather(order)) < 0).any():
            advice = f"pass --time {column.name!r}, or --ignore {column.name!r}"
            raise CellError(f"it puts the dates in {column.name!r} out of order; {advice}", column=time.name)
