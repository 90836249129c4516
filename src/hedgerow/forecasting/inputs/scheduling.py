"""Which kind of schedule a table has, and the column that states it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import polars as pl

from hedgerow.forecasting.inputs.columns import holds_whole_numbers, rough_numbers
from hedgerow.forecasting.inputs.frequencies import other_periods
from hedgerow.forecasting.inputs.labels import numbered, share_outcomes, without_fractions
from hedgerow.forecasting.inputs.lead_times import Shape, shapes_of
from hedgerow.forecasting.inputs.names import called, is_called
from hedgerow.forecasting.inputs.periods import DAY, Period, period_of
from hedgerow.forecasting.inputs.reading import Reading
from hedgerow.forecasting.inputs.schedules import Kind, Schedule, scheduled, step_counts, with_horizon
from hedgerow.tables.cells import CellError, refuse_first

_LONGEST_WINDOW = 60


def name_lead_time(reading: Reading, keys: pl.DataFrame, outcomes: pl.Series) -> None:
    """Look among the other columns for a horizon or a fold, and for those that only follow the calendar."""
    named, table = reading.named, reading.table
    free = reading.free().with_columns(table[name] for name in called(named.series, "horizon", "fold"))
    if not (free := without_fractions(free)).width or not table.height:
        return
    shapes, is_stated = shapes_of(free, keys, outcomes), named.columns("cutoff", "horizon", "fold")
    if is_stated or reading.earlier.columns:
        # With the schedule settled, a count that rises in blocks is more likely a coarse forecast.
        shapes = {name: shape for name, shape in shapes.items() if shape != "fold" or is_called(name, "fold")}
    else:
        if reading.keeps_state and reading.time_name and keys["time"].n_unique() <= _LONGEST_WINDOW:
            shapes |= _of_first_window(free)
        role = "horizon" if "horizon" in shapes.values() else "fold"
        found = [name for name, shape in shapes.items() if shape == role]
        for name in called(found, role)[:1] or found:
            named.give(role, name)
            del shapes[name]
    reading.of_calendar = [name for name, shape in shapes.items() if shape and name != named.roles.get("by")]


def _of_first_window(free: pl.DataFrame) -> dict[str, Shape]:
    """A state may begin with one window, in which nothing has started again yet. Then a name is enough."""
    counts = {c.name: rough_numbers(c) for c in free if holds_whole_numbers(c) and rough_numbers(c).min() in (0, 1)}
    shapes: dict[str, Shape] = dict.fromkeys(called(counts, "step"), "horizon")
    return shapes | dict.fromkeys(called(counts, "fold"), "fold")


def _kind(reading: Reading, keys: pl.DataFrame, periods: Iterable[Period | None]) -> Kind:
    roles, asked = reading.named.roles, reading.asked
    if "cutoff" in roles:
        early = (keys["time"] <= keys["cutoff"]).fill_null(False)
        if not is_called(roles["cutoff"], "round") and not asked.output_type and not early.any():
            return "cutoff"
        if is_called(roles["cutoff"], "cutoff") or (early.all() and asked.cutoff and not asked.output_type):
            problem = f"the time {{}} is not after the row's cutoff, in {roles['cutoff']!r}"
            refuse_first(early, reading.table.get_column(reading.time_name or "", default=keys["time"]), problem)
        return "round"
    if "horizon" in roles or "fold" in roles:
        return "horizon" if "horizon" in roles else "fold"
    within_days = keys["time"].dtype.is_temporal() and any(period and period.length < DAY for period in periods)
    return "day-ahead" if within_days and asked.delay is None else "steps"


def _marks_period_ends(reading: Reading) -> bool:
    if "hour" in reading.time_parts:
        hours = rough_numbers(reading.table[reading.time_parts["hour"]])
        if (hours > 0).all() and (hours == 24).any():
            return True
    return is_called(reading.time_name or "", "period end")


def schedule_of(reading: Reading, keys: pl.DataFrame) -> Schedule:
    """With a state, it stays as it began."""
    asked, earlier = reading.asked, reading.earlier
    times, series = keys["time"], keys.get_column("series", default=None)
    began = Schedule.from_record(earlier.schedule) if earlier.schedule else None
    numbers, others = None if series is None else numbered(series), dict[str, Period]()
    period = (began and began.period) or period_of(times, numbers)
    if series is not None and numbers is not None and not asked.output_type:
        others.update(other_periods(times, series, numbers, period))
    kind = _kind(reading, keys, [period, *others.values()])
    if began is None:
        by_start, by_end = is_called(reading.time_name or "", "period start"), _marks_period_ends(reading)
        schedule = Schedule(kind=kind, period=period, by_start=by_start, by_end=by_end, due=asked.due, others=others)
        return with_horizon(schedule, reading.columns("horizon")[0], times) if kind == "horizon" else schedule
    if (began.kind == "day-ahead" or began.ahead > 1) and asked.delay is not None:
        how_far = f"{began.ahead}-step" if began.ahead > 1 else "day"
        raise ValueError(f"the state began with {how_far}-ahead forecasts; leave out the delay, or start a new state")
    if kind == "round" or (kind not in ("steps", "day-ahead") and began.kind in ("steps", "day-ahead")):
        began = dataclasses.replace(began, kind=kind)  # the state refuses cutoffs that it did not begin with
    return dataclasses.replace(began, period=period, others={**others, **began.others})


def with_schedule(reading: Reading, keys: pl.DataFrame, schedule: Schedule, outcomes: pl.Series) -> pl.DataFrame:
    """Add what each row knew, unless its times and horizons contradict each other."""
    lead = next(iter(reading.columns(schedule.kind)), None) if schedule.kind in ("horizon", "fold") else None
    if schedule.kind == "horizon" and lead is not None and reading.time_name is None and lead.n_unique() > 1:
        problem = "steps ahead need times to count from; name them with --time, or use --ignore"
        raise CellError(problem, column=lead.name)
    if "horizon" in reading.named.roles and reading.time_name:
        _refuse_origins_as_times(reading, keys, schedule, outcomes)
    return scheduled(keys, schedule, lead, reading.asked.delay, outcomes.is_not_null())


def _refuse_origins_as_times(reading: Reading, keys: pl.DataFrame, schedule: Schedule, outcomes: pl.Series) -> None:
    """One time has one outcome. If they agree only once the horizon is added, the times are the origins."""
    roles, labels = reading.named.roles, keys.drop("time", "cutoff", "arrives", strict=False).get_columns()
    if share_outcomes([keys["time"], *labels], outcomes) is not False:
        return
    if "time" not in roles:
        raise CellError(
            "the outcomes show that it counts other steps than the table's; add a column of the times forecast",
            column=roles["horizon"],
        )
    horizon = reading.table[roles["horizon"]]
    if schedule.period and horizon.dtype != pl.Duration:
        shifted = schedule.period.before(keys["time"], step_counts(horizon) * (1 if schedule.backwards else -1))
        if share_outcomes([shifted, *labels], outcomes):
            problem = f"the outcomes show that it says when the forecasts were made; pass --cutoff {roles['time']!r}"
            raise CellError(problem, column=roles["time"])
