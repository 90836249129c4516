"""What each row forecasts, when that was forecast, and how it turned out."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs import timing
from hedgerow.forecasting.inputs.actuals import Actuals
from hedgerow.forecasting.inputs.chronology import as_dates
from hedgerow.forecasting.inputs.columns import holds_dates, holds_numbers
from hedgerow.forecasting.inputs.epochs import (
    as_moments,
    from_digits,
    from_epochs,
    may_be_epochs,
    refuse_stray_epochs,
    refuse_unknown_zone,
)
from hedgerow.forecasting.inputs.hidden_horizons import apparent_horizon, refuse_unmarked_windows
from hedgerow.forecasting.inputs.labels import labels_as_text, tidy
from hedgerow.forecasting.inputs.names import called, is_called
from hedgerow.forecasting.inputs.periods import period_of
from hedgerow.forecasting.inputs.reading import EMPTY, Reading
from hedgerow.forecasting.inputs.roles import found_columns
from hedgerow.forecasting.inputs.schedules import Schedule, counts_back, named_unit, step_counts
from hedgerow.forecasting.inputs.scheduling import name_lead_time, schedule_of, with_schedule
from hedgerow.forecasting.inputs.series import classes_marked, name_series, with_labels
from hedgerow.forecasting.inputs.unmatched import unforecast_actuals, unscored_series
from hedgerow.tables.cells import CellError, refuse_first, to_numbers


@dataclass(frozen=True, kw_only=True, eq=False)
class Keys:
    frame: pl.DataFrame
    """As `Entries.keys`."""
    outcomes: pl.DataFrame
    schedule: Schedule
    unforecast: tuple[pl.DataFrame, pl.DataFrame] | None = None
    """The keys and outcomes of actuals that a state's earlier forecasts may be waiting for."""
    notes: tuple[str, ...] = ()


def read_keys(reading: Reading, actuals: Actuals | None) -> Keys:
    """The times, the outcomes, the series and the schedule, each from those before it."""
    roles = reading.named.roles
    target = roles.setdefault("target", reading.asked.target)
    times, actuals = _numbers_as_moments(reading, _times(reading, actuals), actuals)
    if actuals:
        matches = actuals.matched(reading.table, times["time"])
        outcomes = actuals.outcomes.select(pl.all().gather(matches))
    else:
        outcomes = _own_outcomes(reading, target)
    if reading.asked.output_type and "cutoff" in times.columns:  # a hub's target for a whole season has no date
        times = times.with_columns(pl.col("time").fill_null(pl.col("cutoff")))
    refuse_first(times["time"].is_null(), times["time"].alias(reading.time_name or ""), EMPTY)

    name_series(reading, times, outcomes["outcome"])
    frame = with_labels(reading, times)
    if "classes" in roles:
        outcomes = classes_marked(outcomes, frame, target)

    name_lead_time(reading, frame, outcomes["outcome"])
    schedule = schedule_of(reading, frame)
    if "arrives" in outcomes.columns:
        frame, outcomes = frame.with_columns(outcomes["arrives"].cast(frame.schema["time"])), outcomes.drop("arrives")
    frame = with_schedule(reading, frame, schedule, outcomes["outcome"])
    if not actuals:
        return Keys(frame=frame, outcomes=outcomes, schedule=schedule)

    notes = unscored_series(frame, actuals, matches)
    if unforecast := unforecast_actuals(reading, frame, actuals, matches):
        frame = frame.with_columns(labels_as_text(column) for column in frame if column.name in ("series", "by"))
    return Keys(frame=frame, outcomes=outcomes, schedule=schedule, unforecast=unforecast, notes=notes)


def with_hidden_horizon(keys: Keys, reading: Reading, forecasts: pl.DataFrame) -> Keys:
    """Where nothing states the schedule, the order of the rows or the models' errors may betray it."""
    stated = keys.schedule.kind != "steps" or reading.asked.delay is not None or "arrives" in keys.frame.columns
    if stated or keys.schedule.others or reading.earlier.schedule or reading.time_name is None:
        return keys
    outcomes = keys.outcomes["outcome"]
    if not reading.asked.ignore:  # the caller may have set their marks aside
        refuse_unmarked_windows(keys.frame, outcomes, reading.time_name)
    if (ahead := apparent_horizon(keys.frame, outcomes, forecasts)) == 1:
        return keys
    schedule = dataclasses.replace(keys.schedule, ahead=ahead)
    return dataclasses.replace(keys, schedule=schedule, frame=with_schedule(reading, keys.frame, schedule, outcomes))


def _times(reading: Reading, actuals: Actuals | None) -> pl.DataFrame:
    """The "time", and any "cutoff"."""
    if "time" in reading.named.roles:
        return _stated_times(reading)
    if "cutoff" in reading.named.roles:
        return _times_from_origins(reading, actuals)
    if actuals:
        raise CellError("the actuals are matched by time, and this table has none; name its column with --time")
    return pl.DataFrame({"time": np.arange(reading.table.height)})


def _stated_times(reading: Reading) -> pl.DataFrame:
    table, named, asked, earlier = reading.table, reading.named, reading.asked, reading.earlier
    parts = earlier.time_parts
    if parts is None or len(found_columns(table.columns, parts.values())) < len(parts):
        whole = "cutoff" in named.roles or (asked.delay is None and not earlier.columns)
        parts = timing.time_parts(table, named, whole)
    parts = dict(zip(parts, found_columns(table.columns, parts.values()), strict=True))
    reading.time_name = named.roles["time"]
    time, cutoff, reading.time_parts = timing.times_and_cutoffs(table, named, parts, asked.day_first)
    if cutoff is None:
        return pl.DataFrame({"time": time})
    written = table[named.roles["cutoff"]]
    if (
        time.dtype.is_temporal()
        and may_be_epochs(written)
        and not holds_dates(written)
        and from_digits(written) is None
    ):
        refuse_stray_epochs(written)
        if not asked.cutoff and "cutoff" not in earlier.roles:
            refuse_unknown_zone(cutoff, time)
    return pl.DataFrame({"time": time, "cutoff": cutoff})


def _times_from_origins(reading: Reading, actuals: Actuals | None) -> pl.DataFrame:
    table, roles = reading.table, reading.named.roles
    if not (name := roles.get("horizon") or next(iter(called(reading.named.free(table).columns, "horizon")), None)):
        raise CellError("cutoffs need a time column too; name it with --time", column=roles["cutoff"])
    roles["horizon"], reading.time_name = name, f"{roles['cutoff']} + {name}"
    (origins,), horizon = as_dates([table[roles["cutoff"]]], reading.asked.day_first), table[name]
    if counts_back(step_counts(horizon)) and not is_called(roles["cutoff"], "round"):
        raise CellError(
            "its negative numbers could count to the times forecast, or back from them; "
            "add a column of those times, and name it with --time",
            column=name,
        )
    unit = reading.earlier.schedule and Schedule.from_record(reading.earlier.schedule).period
    unit = named_unit(horizon) or unit or (actuals and period_of(actuals.times)) or period_of(origins)
    if not unit:
        raise CellError("the table does not show how long a step is; add a column of the times forecast", column=name)
    return pl.DataFrame({"time": unit.before(origins, -step_counts(horizon)), "cutoff": origins})


def _numbers_as_moments(
    reading: Reading, times: pl.DataFrame, actuals: Actuals | None
) -> tuple[pl.DataFrame, Actuals | None]:
    """Hourly rows are day-ahead forecasts however the hours are written. A state that began with numbers keeps them."""
    if reading.earlier.columns and not reading.earlier.numbers_are_moments:
        return times, actuals
    if (moments := as_moments(times["time"])) is None:
        return times, actuals
    dated = pl.DataFrame(
        [from_epochs(column, moments) if column.count() else column.cast(moments.dtype) for column in times]
    )
    if not all(column.dtype.is_temporal() for column in dated):
        return times, actuals
    reading.numbers_are_moments = True
    if actuals:
        arrivals = (from_epochs(column, moments) for column in actuals.outcomes if column.name == "arrives")
        outcomes = actuals.outcomes.with_columns(arrivals)
        actuals = dataclasses.replace(actuals, times=from_epochs(actuals.times, moments), outcomes=outcomes)
    return dated, actuals


def _own_outcomes(reading: Reading, target: str) -> pl.DataFrame:
    if target not in reading.table.columns:
        return pl.DataFrame(schema={"outcome": pl.Float64}).clear(reading.table.height)
    column = reading.table[target]
    is_class = "classes" in reading.named.roles and not holds_numbers(column)
    return (tidy(column) if is_class else to_numbers(column)).to_frame("outcome")
