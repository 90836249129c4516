"""Finding each row's time and, where a column of dates gives it, its cutoff."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

from hedgerow.forecasting.inputs import chronology
from hedgerow.forecasting.inputs.columns import holds_dates, holds_numbers
from hedgerow.forecasting.inputs.epochs import as_moments, may_be_epochs
from hedgerow.forecasting.inputs.experts import COUNTER
from hedgerow.forecasting.inputs.labels import may_label, row_hashes, share_outcomes, without_fractions
from hedgerow.forecasting.inputs.lead_times import (
    choose_time,
    epoch_columns,
    find_cutoff,
    find_numbered_cutoff,
    later_dates,
)
from hedgerow.forecasting.inputs.names import called, is_called
from hedgerow.forecasting.inputs.roles import Named
from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS
from hedgerow.tables.cells import is_text


def _dated(frame: pl.DataFrame, named: Named) -> list[pl.Series]:
    return [column for column in named.free(frame) if holds_dates(column)]


def epochs_beside(time: pl.Series, frame: pl.DataFrame, named: Named, day_first: bool | None) -> list[pl.Series]:
    """The columns with no role that are moments counted from 1970. Beside outcomes of that size, only a name tells."""
    numbers = [column for column in named.free(frame) if may_be_epochs(column) and not holds_dates(column)]
    if not numbers or not holds_dates(time):
        return []
    if epoch_columns(time, [frame[name] for name in named.columns("target")], day_first):
        numbers = [column for column in numbers if is_called(column.name, "origin", "run")]
    return epoch_columns(time, numbers, day_first)


def _may_name_series(column: pl.Series) -> bool:
    if is_called(column.name, "place", "calendar"):
        return is_called(column.name, "place") and may_label(column)
    repeats = is_text(column) and 4 * column.n_unique() <= len(column)
    return repeats and not holds_numbers(column) and not holds_dates(column)


def _likely_series(frame: pl.DataFrame, named: Named) -> pl.Series | None:
    """The series are not settled before the times are, but checks of the rows' order need a guess."""
    labels = [frame[name] for name in named.series] or list(filter(_may_name_series, named.free(frame)))
    return row_hashes(labels) if labels else None


def _counts_time(column: pl.Series) -> bool:
    """Whole numbers that run one way, or start again for each series, unlike the period of a day."""
    if not column.dtype.is_integer() or column.has_nulls():
        return False
    return column.is_sorted() or column.is_sorted(descending=True) or column.name.lower() != "period"


def name_time(frame: pl.DataFrame, named: Named, day_first: bool | None) -> None:
    """Taking dated rows in the file's order could show a forecast its future, so any dates serve."""
    if "time" in named.roles:
        return
    free, dated = named.free(frame), _dated(frame, named)
    only_origins = len(dated) == 1 and is_called(dated[0].name, "origin", "run")
    if only_origins and "cutoff" not in named.roles and ("horizon" in named.roles or called(free.columns, "horizon")):
        named.roles["cutoff"] = dated[0].name
    elif dated:
        named.roles["time"] = choose_time(dated, day_first)
    else:
        ticks = [name for name in called(free.columns, "tick") if _counts_time(free[name])]
        coded = [c.name for c in without_fractions(free) if as_moments(c) is not None and c.n_unique() >= ENOUGH_ROWS]
        counted = [*called(free.columns, "date"), *ticks, *sorted(coded, key=lambda name: -free[name].mean())]  # type: ignore[operator]
        year = chronology.implied_time(free, _likely_series(frame, named)) if called(free.columns, "year") else None
        if column := year or next(iter(counted), None):
            named.roles["time"] = column


def heed_valid_time(frame: pl.DataFrame, named: Named, day_first: bool | None) -> None:
    """In weather files, `time` is when the forecast was made. Later dates show that by their name or their outcomes."""
    roles = named.roles
    if "time" not in roles or "cutoff" in roles or not (dated := _dated(frame, named)):
        return
    time, outcomes = frame[roles["time"]], next((frame[name] for name in named.columns("target")), None)
    for name in later_dates(time, dated, day_first):
        by_outcomes = False
        if outcomes is not None and frame[name].n_unique() >= time.n_unique() and not is_called(name, "stamp"):
            series = [labels for labels in [_likely_series(frame, named)] if labels is not None]
            as_time, as_later = (share_outcomes([dates, *series], outcomes) for dates in (time, frame[name]))
            by_outcomes = as_time is False and as_later is not False
        if by_outcomes or is_called(name, "valid"):
            roles["time"] = name
            if "fold" not in roles:
                roles["cutoff"] = time.name
            return


def name_cutoff(frame: pl.DataFrame, named: Named, day_first: bool | None, by_name_only: bool) -> None:
    roles = named.roles
    if "time" not in roles or {"cutoff", "horizon", "fold"} & roles.keys():
        return
    time, dated = frame[roles["time"]], _dated(frame, named)
    dated += epochs_beside(time, frame, named, day_first)
    dated = [column for column in dated if not by_name_only or is_called(column.name, "origin")]
    if dated:
        column = find_cutoff(time, dated, day_first)
    elif time.dtype.is_numeric() and not by_name_only:
        column = find_numbered_cutoff(time, named.free(frame).get_columns())
    else:
        column = None
    if column:
        roles["cutoff"] = column


def time_parts(frame: pl.DataFrame, named: Named, whole: bool) -> dict[str, str]:
    """Unless the `whole` time is needed, an hour that has its own weights stays apart, so that a delay counts days."""
    free = named.free(frame).drop(named.columns("by"), strict=False)
    shared = [
        frame[name]
        for name in dict.fromkeys([*named.series, named.roles.get("by")])
        if name and name != named.roles["time"]
    ]
    return chronology.finer_parts(frame[named.roles["time"]], [*without_fractions(free), *(shared if whole else ())])


def times_and_cutoffs(
    frame: pl.DataFrame, named: Named, parts: Mapping[str, str], day_first: bool | None
) -> tuple[pl.Series, pl.Series | None, Mapping[str, str]]:
    """Both of one type, and the parts that the time took. Rows whose order is in doubt are refused."""
    given = [frame[named.roles[role]] for role in ("time", "cutoff") if role in named.roles]
    uncut = len(given) == 2 and not given[1].count()  # an empty column has no type of its own
    completing = {unit: frame[name] for unit, name in parts.items()}
    (time, *cutoffs), joined = chronology.times_of(
        given[:1] if uncut else given, completing, lambda: _likely_series(frame, named), day_first
    )
    if uncut:
        cutoffs = [time.clear(len(time))]
    if time.dtype.is_numeric() and not cutoffs and (rivals := _dated(frame, named)):
        chronology.refuse_rival_dates(time, rivals, _likely_series(frame, named), day_first)
    return time, next(iter(cutoffs), None), parts if joined else {}


def row_times(frame: pl.DataFrame, named: Named, day_first: bool | None) -> tuple[pl.Series | None, Mapping[str, str]]:
    """The times of a table with no cutoffs, and the columns that completed them."""
    name_time(frame, named, day_first)
    if "time" not in named.roles:
        return None, {}
    time, _, parts = times_and_cutoffs(frame, named, time_parts(frame, named, whole=True), day_first)
    return time, parts


def refuse_backwards(frame: pl.DataFrame, named: Named, ignored: Mapping[str, str]) -> None:
    """With no time, rows are taken in order, so stop if a calendar or a row number shows them to be newest first."""
    free = named.free(frame)
    calendars = free.select(called([name for name in ignored if name in free.columns], "calendar", "fold"))
    counters = frame.select(name for name, reason in ignored.items() if reason == COUNTER).select(
        pl.selectors.numeric()
    )
    if calendars.width or counters.width:
        series = _likely_series(frame, named)
        chronology.refuse_newest_first(calendars, series, odds=2)
        chronology.refuse_newest_first(counters, series, odds=20)
