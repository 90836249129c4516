"""Knowing by its shape a column that says when forecasts were made, or how far ahead."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Literal, NoReturn

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.chronology import as_dates, slots_a_day
from hedgerow.forecasting.inputs.columns import holds_whole_numbers, rough_numbers
from hedgerow.forecasting.inputs.epochs import keeps_near, may_be_epochs
from hedgerow.forecasting.inputs.labels import row_hashes, share_outcomes
from hedgerow.forecasting.inputs.names import called, is_called
from hedgerow.forecasting.inputs.periods import DAY, Period, local, period_of, some_series
from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS, SAMPLED_ROWS
from hedgerow.forecasting.inputs.schedules import STEP_LABEL, counts_back
from hedgerow.support.checks import Floats
from hedgerow.tables.cells import CellError, distinct, is_text

Shape = Literal["horizon", "fold", "calendar"]
_SAMPLED_ROWS = 2000
_WEEK = 5
"""Its place among the parts of the calendar."""
_CALENDAR_CYCLES = (12, 13, 24, 48, 52, 53, 96, 365, 366)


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


def _is_same_clock(one: pl.Series, other: pl.Series) -> bool:
    """Whether times of day keep step a few hours apart, as a span's start and end do, or local time and UTC."""
    if not one.dtype.is_temporal() or min(one.dt.time().n_unique(), other.dt.time().n_unique()) <= 2:
        return False
    gaps = one - other
    return (
        bool((gaps.abs() <= timedelta(hours=14)).all())
        and 3 * min(one.n_unique(), other.n_unique()) > 2 * one.n_unique()
    )


def choose_time(dated: Sequence[pl.Series], day_first: bool | None) -> str:
    """Of several columns of dates, the one that the forecasts are about: the latest, by its local start."""
    about = [column for column in dated if not is_called(column.name, "origin", "run", "stamp")] or list(dated)
    if len(about) == 1:
        return about[0].name
    dates = _comparable(about, day_first)
    most = max(column.n_unique() for column in dates)
    fine = [column for column in dates if 2 * column.n_unique() > most]
    fine.sort(key=lambda column: float(np.nanmean(column.to_physical().to_numpy())))
    alike = [column.name for column in fine if column is fine[-1] or _is_same_clock(fine[-1], column)]
    return min(alike, key=lambda name: is_called(name, "universal"))


def _is_rounded(dates: pl.Series, times: pl.Series) -> bool:
    """Whether the dates are the times' own day, or by name and value their week, month or year."""
    named = any(word in dates.name.lower() for word in ("week", "month", "quarter", "year", "period"))
    return dates.dtype.is_temporal() and any(
        (times.dt.truncate(unit) == dates).all() for unit in (("1d", "1w", "1mo", "1q", "1y") if named else ("1d",))
    )


def epoch_columns(time: pl.Series, others: Sequence[pl.Series], day_first: bool | None) -> list[pl.Series]:
    """The numbers that are moments counted from 1970, by their name or by keeping near the dated `time`."""
    found = []
    for column in filter(may_be_epochs, others):
        times, *moments = _comparable([time, column], day_first)
        are_dates = bool(moments) and times.dtype.is_temporal()
        if are_dates and (is_called(column.name, "origin", "run") or keeps_near(moments[0], times)):
            found.append(column)
    return found


def later_dates(time: pl.Series, dated: Sequence[pl.Series], day_first: bool | None) -> list[str]:
    """The columns that never come before the time, and that are not the same moments on another clock."""
    times, *others = _comparable([time, *dated], day_first)
    return [d.name for d in others if (d >= times).all() and (d > times).any() and not _is_same_clock(times, d)]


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
        elif before > after and not _is_rounded(dates, times) and not _is_same_clock(times, dates):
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
        if is_called(column.name, "origin", "run") and may_be_epochs(column):
            ratios = origins / time
            if not ratios.is_between(0.1, 10).any():
                raise CellError(
                    "it looks like cutoffs counted from 1970, but the times are numbers in another unit; "
                    "write the times as dates, or leave it out with --ignore",
                    column=column.name,
                )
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
        yield from (clock.week() - 1, clock.ordinal_day() - 1, clock.year(), clock.minute(), (clock.day() - 1) // 7)
        yield from (minutes // length for length in (60, 30, 15, 5))


def _cycles(values: Floats, times: Floats | None = None) -> bool:
    """Whether the numbers climb by equal steps and start again, as 1, 2, 3, 1, 2, 3 do, where no rows are missing."""
    distinct = np.unique(values)
    if len(distinct) < 2 or len(values) < 6 or not -1 <= distinct[0] <= distinct[-1] - distinct[0]:
        return False
    climbs = np.diff(np.searchsorted(distinct, values))
    restarts = climbs == 1 - len(distinct)
    even = len(np.unique(np.diff(distinct))) == 1 or restarts.sum() >= 5
    fits = (climbs == 1) | restarts
    if times is not None:
        fits = fits[fits | (np.diff(times) <= 1.2 * np.median(np.diff(times)))]
    return bool(even and restarts.any() and fits.mean() >= 0.8)


def _comes_in_blocks(values: Floats, times: Floats) -> bool:
    """Whether the numbers count stretches of about equal length, as 0, 0, 1, 1, 2, 2 do, even with rows missing."""
    steps = np.diff(values)
    if set(steps) not in ({0, 1}, {0, -1}) or values.min() not in (0, 1):
        return False
    ends = np.flatnonzero(steps)
    lengths, spans = np.diff(ends, prepend=-1, append=len(steps)), np.diff(times[ends] / 2 + times[ends + 1] / 2)
    if len(lengths) <= 3:  # the first or the last may be cut short
        whole = np.sort(lengths)[-2:]
        return bool(2 <= whole[0] >= 0.8 * whole[1] and lengths[1] >= whole[0])
    are_alike = (np.abs(spans / np.median(spans) - 1) <= 0.25).mean() >= 0.9 and np.median(lengths) >= 2
    return (
        bool(are_alike or 2 <= lengths[1:-1].min() >= 0.8 * lengths[1:-1].max())
        and lengths.max() <= 1.5 * lengths[1:-1].max()
    )


def _says_ahead(column: pl.Series) -> bool:
    """As "2 wk ahead" does, under whatever name."""
    return (
        is_text(column)
        and "ahead" in str(column.drop_nulls().first()).lower()
        and _counts(distinct(column)) is not None
    )


def _counts(column: pl.Series) -> pl.Series | None:
    """Upwards, even if they are written as -1, -2, -3."""
    counts = _signed_counts(column)
    return -counts if counts is not None and counts_back(counts) else counts


def _signed_counts(column: pl.Series) -> pl.Series | None:
    if column.dtype == pl.Duration and column.count():
        lengths = column.to_physical()
        return lengths / max(1, np.gcd.reduce(lengths.drop_nulls().to_numpy()))
    if is_text(column):
        counts = column.cast(pl.String).str.strip_chars().str.extract(STEP_LABEL).cast(pl.Float64, strict=False)
        return counts if 0 < counts.count() == column.count() else None
    return rough_numbers(column) if holds_whole_numbers(column) and column.count() else None


def _forecasts_well(column: pl.Series, outcomes: Floats) -> bool:
    """Whether a column is closer to the outcomes than their own mean is, as no count of steps or folds would be."""
    errors = rough_numbers(column).to_numpy() - outcomes if column.dtype.is_numeric() else np.empty(0)
    rows = np.flatnonzero(~np.isnan(errors))[:SAMPLED_ROWS]
    return len(rows) >= ENOUGH_ROWS and bool(np.mean(errors[rows] ** 2) < 0.5 * np.var(outcomes[rows]))


def shapes_of(columns: pl.DataFrame, keys: pl.DataFrame, outcomes: pl.Series) -> dict[str, Shape | None]:
    """What each column is, of those not needed to tell rows apart. `keys` has "time", and any "cutoff" and "series"."""
    order = [name for name in ("series", "cutoff", "time") if name in keys.columns]
    rows = keys.select(order).with_row_index()
    if "series" in order:
        rows = rows.filter(some_series(rows["series"]))
        rows = rows.filter(pl.col("series") == pl.col("series").mode().sort().first())
    rows = rows.bottom_k(10 * _SAMPLED_ROWS, by="time").unique(order).sort(order)
    calendar = np.array([part.to_numpy() for part in _calendar_parts(rows["time"])]).reshape(-1, rows.height)
    times = rows["time"].to_physical().to_numpy()
    shapes = {column.name: _shape(columns[column.name], column, times, calendar) for column in columns[rows["index"]]}
    observed = outcomes[rows["index"]].to_numpy()
    return {
        name: None if shape == "fold" and _forecasts_well(columns[name][rows["index"]], observed) else shape
        for name, shape in shapes.items()
    }


def _shape(column: pl.Series, along_time: pl.Series, times: Floats, calendar: Floats) -> Shape | None:
    """`along_time` has the column's cells for one series, and `calendar` their weekdays, hours and the like."""
    name, counts = column.name, _counts(along_time)
    if is_called(name, "fold") and column.n_unique() > 1 and (is_text(column) or counts is not None):
        return "fold"
    if _says_ahead(column):
        return "horizon"
    if counts is None:
        return "horizon" if is_called(name, "horizon") and column.count() and not column.dtype.is_numeric() else None
    values = counts.to_numpy()
    filled = ~np.isnan(values)
    offsets, values, times = (values - calendar)[:, filled], values[filled], times[filled]
    varies = values.min() < values.max()
    of_parts = (offsets == 0).all(axis=1) | (offsets == 1).all(axis=1)
    of_calendar = len(set(values)) > 2 and of_parts.any()
    wanders = len(set(values)) > 5 and values.min() > np.ptp(values) and not _cycles(values, times)  # as a model does
    is_short = len(name) <= len("lead")
    if is_called(name, "horizon") and not (
        is_short and (wanders or values.min() < -1) and not _cycles(values - values.min())
    ):
        is_hour = of_calendar and values.min() == 0 and len(name) == 1
        return "calendar" if is_hour else "horizon"
    if is_called(name, "step") and (_cycles(values, times) or (len(values) > 1 and not varies)):
        return "horizon"
    is_dated, in_blocks = is_called(name, "calendar") and not is_called(name, "run"), _comes_in_blocks(values, times)
    if of_calendar and not (in_blocks and not is_dated and of_parts[_WEEK]):  # weekly folds may start in January
        return None if is_text(column) else "calendar"
    if is_called(name, "place", "note", "covariate") or (is_dated and not is_called(name, "day", "week", "tick")):
        return None
    if filled.mean() < 0.9 or (len(set(values)) == 2 and len(values) < 20):  # as a model's 0s and 1s may be by chance
        return None
    if _cycles(values, times):
        return "calendar" if is_dated and len(set(values)) in _CALENDAR_CYCLES else "horizon"
    return "fold" if in_blocks and not is_dated else None


def shape_of_label(
    column: pl.Series, keys: pl.DataFrame, others: Sequence[pl.Series], outcomes: pl.Series
) -> Shape | None:
    """What a column is that tells apart rows of one time. `None` if it names series, whose outcomes differ."""
    if is_called(column.name, "horizon", "step", "fold") or _says_ahead(column):
        return "fold" if is_called(column.name, "fold") else "horizon"
    if is_called(column.name, "place", "series") or "cutoff" in keys.columns or _counts(distinct(column)) is None:
        return None
    is_label = is_called(column.name, "label") or is_text(column)
    if not share_outcomes([*keys, *others], outcomes):
        if (
            not is_label
            and column.dtype.is_numeric()
            and slots_a_day(column)
            and period_of(keys["time"]) == Period(size=DAY)
        ):
            problem = (
                "it could number the series, or the parts of each day; name it with --series, or rename it 'period'"
            )
            raise CellError(problem, column=column.name)
        return None
    rest = row_hashes([*keys.drop("time"), *others, pl.repeat(0, len(column), eager=True)])
    rows = pl.DataFrame({"count": _counts(column), "time": keys["time"]}).filter(rest == rest[0])
    rows = rows.with_columns(pl.col("time").rank("dense").cast(pl.Int64))
    spans = rows.group_by("count").agg(first=pl.min("time"), last=pl.max("time"), length=pl.len()).sort("count")
    numbers, firsts, lasts, lengths = (part.to_numpy() for part in spans)
    shifts = np.abs(np.diff(firsts))
    if is_label and not shifts.any():  # models or members, which all forecast the same times
        return None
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
