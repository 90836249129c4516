"""Knowing by its shape a column that says when forecasts were made, or how far ahead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Literal, NoReturn

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.chronology import as_dates
from hedgerow.forecasting.inputs.columns import holds_whole_numbers, rough_numbers
from hedgerow.forecasting.inputs.labels import row_hashes, share_outcomes
from hedgerow.forecasting.inputs.names import called, is_called
from hedgerow.forecasting.inputs.periods import DAY, local, period_of, some_series
from hedgerow.forecasting.inputs.schedules import STEP_LABEL
from hedgerow.support.checks import Floats
from hedgerow.tables.cells import CellError, is_text

Shape = Literal["horizon", "fold", "calendar"]
_SAMPLED_ROWS = 2000


def _two_ways(column: str, readings: str, flags: str) -> NoReturn:
    raise CellError(f"it could be {readings}; name it with {flags}, or leave it out with --ignore", column=column)


def _comparable(columns: Sequence[pl.Series], day_first: bool | None) -> pl.DataFrame:
    """A sample of columns of dates, on the wall clock. Any doubt about day and month is raised when they are used."""
    rows = pl.DataFrame(columns)
    rows = rows.gather_every(max(1, rows.height // _SAMPLED_ROWS) | 1)
    try:
        parsed = as_dates(rows.get_columns(), day_first)
    except CellError:
        parsed = as_dates(list(columns), True if day_first is None else day_first)
    return pl.DataFrame(
        [local(column) for column in parsed if column.dtype.is_temporal() == parsed[0].dtype.is_temporal()]
    )


def choose_time(dated: Sequence[pl.Series], day_first: bool | None) -> str:
    """Of several columns of dates, the one that the forecasts are about: the latest, unless it ends a span."""
    about = [column for column in dated if not is_called(column.name, "origin", "run", "stamp")] or list(dated)
    if len(about) == 1:
        return about[0].name
    dates = _comparable(about, day_first)
    most = max(column.n_unique() for column in dates)
    *earlier, latest = sorted((c for c in dates if 2 * c.n_unique() > most), key=lambda c: c.to_physical().mean())  # type: ignore[arg-type,return-value]
    for start in earlier:
        lengths = (latest - start).to_physical().drop_nulls()
        if latest.dtype.is_temporal() and lengths.n_unique() <= 3 and lengths.median() < DAY:  # type: ignore[operator]
            period = period_of(as_dates([next(c for c in about if c.name == start.name)], day_first)[0])
            if period and lengths.median() == period.size:
                return start.name
    return latest.name


def _is_rounded(dates: pl.Series, times: pl.Series) -> bool:
    """Whether the dates are the times' own day, or by name and value their week, month or year."""
    named = any(word in dates.name.lower() for word in ("week", "month", "quarter", "year", "period"))
    return dates.dtype.is_temporal() and any(
        (times.dt.truncate(unit) == dates).all() for unit in (("1d", "1w", "1mo", "1q", "1y") if named else ("1d",))
    )


def find_cutoff(time: pl.Series, dated: Sequence[pl.Series], day_first: bool | None) -> str | None:
    """The column of dates that come before the rows' times."""
    times, *others = _comparable([time, *dated], day_first)
    found = []
    for dates in others:
        by_name = is_called(dates.name, "origin", "run")
        before, after = (dates < times).sum(), (dates > times).sum()
        if by_name:
            day = timedelta(days=1) if times.dtype.is_temporal() else 0
            if is_called(dates.name, "round") or not dates.count() or (dates < times + day).any():
                found.append(dates.name)
        elif before > after and not _is_rounded(dates, times):
            if after or (dates.max() < times.min() and len(times) > 1):  # type: ignore[operator]
                _two_ways(dates.name, "when the forecasts were made, or some other date", "--cutoff")
            found.append(dates.name)
    found = called(found, "origin") or called(found, "run") or found
    if len(found) > 1:
        raise CellError(f"both {found[0]!r} and {found[1]!r} could be the cutoff column; choose with --cutoff")
    return found[0] if found else None


def find_numbered_cutoff(time: pl.Series, others: Sequence[pl.Series]) -> str | None:
    """Beside times that are numbers: whole numbers that stay put while the time moves 1, 2, 3 steps past them."""
    for column in filter(holds_whole_numbers, others):
        origins = rough_numbers(column)
        gaps = (time - origins).drop_nulls()
        if len(gaps) and (gaps > 0).all():
            windows = pl.DataFrame({"origin": origins, "time": time}).unique().sort("origin", "time")
            if is_called(column.name, "origin", "run") or _cycles((windows["time"] - windows["origin"]).to_numpy()):
                return column.name
    return None


def _calendar_parts(times: pl.Series) -> Iterator[pl.Series]:
    if times.dtype.is_temporal():
        clock = local(times).dt
        minutes = 60 * clock.hour().cast(pl.Int64) + clock.minute()
        yield from (clock.weekday() - 1, clock.weekday() % 7, clock.month() - 1, clock.day() - 1, clock.quarter() - 1)
        yield from (clock.week() - 1, clock.ordinal_day() - 1, clock.year(), clock.minute())
        yield from (minutes // length for length in (60, 30, 15, 5))


def _cycles(values: Floats) -> bool:
    """Whether the numbers climb by equal steps and start again, as 1, 2, 3, 1, 2, 3 do."""
    distinct = np.unique(values)
    if len(distinct) < 2 or len(values) < 6 or not -1 <= distinct[0] <= distinct[-1] - distinct[0]:
        return False
    climbs = np.diff(np.searchsorted(distinct, values))
    restarts = climbs == 1 - len(distinct)
    even = len(np.unique(np.diff(distinct))) == 1 or restarts.sum() >= 5
    return bool(even and restarts.any() and np.mean((climbs == 1) | restarts) >= 0.8)


def _comes_in_blocks(values: Floats) -> bool:
    """Whether the numbers count stretches of about equal length, as 0, 0, 1, 1, 2, 2 do."""
    steps = np.diff(values)
    lengths = np.diff(np.flatnonzero(steps), prepend=-1)
    counted = set(steps) in ({0, 1}, {0, -1}) and values.min() in (0, 1)
    return counted and len(lengths) >= 2 and 2 <= lengths[1:].min() >= 0.8 * lengths.max()


def _counts(column: pl.Series) -> pl.Series | None:
    if is_text(column):
        counts = column.cast(pl.String).str.strip_chars().str.extract(STEP_LABEL).cast(pl.Float64, strict=False)
        return counts if 0 < counts.count() == column.count() else None
    return rough_numbers(column) if holds_whole_numbers(column) and column.count() else None


def shapes_of(columns: pl.DataFrame, keys: pl.DataFrame) -> dict[str, Shape | None]:
    """What each column is, of those not needed to tell rows apart. `keys` has "time", and any "cutoff" and "series"."""
    order = [name for name in ("series", "cutoff", "time") if name in keys.columns]
    rows = keys.select(order).with_row_index()
    if "series" in order:
        rows = rows.filter(some_series(rows["series"])).filter(
            pl.col("series") == pl.col("series").mode().sort().first()
        )
    rows = rows.bottom_k(10 * _SAMPLED_ROWS, by="time").unique(order).sort(order)
    calendar = np.array([part.to_numpy() for part in _calendar_parts(rows["time"])]).reshape(-1, rows.height)
    return {column.name: _shape(columns[column.name], column, calendar) for column in columns[rows["index"]]}


def _shape(column: pl.Series, along_time: pl.Series, calendar: Floats) -> Shape | None:
    """`along_time` has the column's cells for one series, and `calendar` their weekdays, hours and the like."""
    name, counts = column.name, _counts(along_time)
    if is_called(name, "fold") and column.n_unique() > 1 and (is_text(column) or counts is not None):
        return "fold"
    if counts is None:
        return "horizon" if is_called(name, "horizon") and column.count() and not column.dtype.is_numeric() else None
    values = counts.to_numpy()
    offsets, values = (values - calendar)[:, ~np.isnan(values)], values[~np.isnan(values)]
    varies = values.min() < values.max()
    of_calendar = varies and ((offsets == 0).all(axis=1) | (offsets == 1).all(axis=1)).any()
    if is_called(name, "horizon") and values.min() >= -1:
        is_hour = of_calendar and values.min() == 0 and len(name) == 1
        return "calendar" if is_hour else "horizon"
    if is_called(name, "step") and (_cycles(values) or (len(values) > 1 and not varies)):
        return "horizon"
    if of_calendar or is_called(name, "calendar"):
        return "calendar" if of_calendar else None
    return "horizon" if _cycles(values) else "fold" if _comes_in_blocks(values) else None


def shape_of_label(
    column: pl.Series, keys: pl.DataFrame, others: Sequence[pl.Series], outcomes: pl.Series
) -> Shape | None:
    """What a column is that tells apart rows of one time. `None` if it names series, whose outcomes differ."""
    if is_called(column.name, "horizon", "step", "fold"):
        return "fold" if is_called(column.name, "fold") else "horizon"
    if is_called(column.name, "label", "series") or (counts := _counts(column)) is None:
        return None
    if "cutoff" in keys.columns or not share_outcomes([*keys, *others], outcomes):
        return None
    rest = row_hashes([*keys.drop("time"), *others, pl.repeat(0, len(column), eager=True)])
    rows = pl.DataFrame({"count": counts, "time": keys["time"]}).filter(rest == rest[0])
    rows = rows.with_columns(pl.col("time").rank("dense").cast(pl.Int64))
    spans = rows.group_by("count").agg(first=pl.min("time"), last=pl.max("time"), length=pl.len()).sort("count")
    numbers, firsts, lasts, lengths = (part.to_numpy() for part in spans)
    shifts = np.abs(np.diff(firsts))
    unbroken = (lasts - firsts < 1.25 * lengths).all()
    could_be_folds = unbroken and numbers[0] in (0, 1) and shifts.all()
    could_be_steps = numbers[0] <= max(1, numbers[-1] - numbers[0]) and (
        not could_be_folds or shifts.max(initial=0) == 1
    )
    if could_be_folds and could_be_steps:
        # With windows one step apart, numbering the steps and numbering the windows give tables of the same form.
        climbs = np.diff(rows["count"]) > 0
        window_by_window = _cycles(rows["count"].to_numpy()) and (np.diff(rows["time"])[climbs] > 0).all()
        could_be_folds = not (window_by_window or lengths.max() >= max(30, 4 * len(numbers)))
        could_be_steps = window_by_window or len(numbers) < max(30, 4 * lengths.max())
    if could_be_folds != could_be_steps:
        return "fold" if could_be_folds else "horizon"
    _two_ways(column.name, "the steps ahead, the number of a fold, or a series", "--horizon, --fold or --series")
