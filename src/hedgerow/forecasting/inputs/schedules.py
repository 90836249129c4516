"""When each forecast was made, and so which outcomes it may use, however the table says it."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.inputs.periods import (
    DAY,
    HOUR,
    MINUTE,
    Period,
    are_month_ends,
    earlier_by,
    in_zone_of,
    just_before,
    local,
)
from hedgerow.support.text import counted
from hedgerow.tables.cells import CellError, filled_text, is_text, name_key, refuse_first, renumbered, to_numbers

Kind = Literal["cutoff", "round", "horizon", "fold", "day-ahead", "steps"]
"""A "round" is a cutoff that does not know its own time's outcome, and that may forecast the present or the past."""
STEP_LABEL = r"(?i)^(?:\pL+[-_ .]?)?([-+]?\d+)(?:[-_ ]?\pL[-\pL_ ]*)?$"
_UNITS = {
    "min(ute)?s?": Period(size=MINUTE),
    "h|hours?": Period(size=HOUR),
    "d|days?": Period(size=DAY),
    "w|wks?|weeks?": Period(size=7 * DAY),
    "months?": Period(months=1),
}
_MOST_STEPS = 100_000


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """All that is read from the first table, and then stays as it began."""

    kind: Kind
    period: Period | None
    unit: Period | None = None
    """Of the horizon."""
    first_step: int = 1
    """The horizon of a forecast one step ahead. Some tables count from 0."""
    backwards: bool = False
    """Whether the horizon counts back from the row's time, so that -3 is three steps ahead."""
    by_start: bool = False
    """Whether the times are named as the starts of their periods."""
    by_end: bool = False
    """Whether each time marks the end of its period, so that midnight belongs to the day before."""
    due: int | None = None
    """How many days before its date a hub's round closes."""
    ahead: int = 1
    """How many steps ahead the errors show the forecasts to be, where no column says."""
    others: Mapping[str, Period] = field(default_factory=dict)
    """The series that have another period."""

    def as_record(self) -> dict[str, Any]:
        record: dict[str, Any] = json.loads(json.dumps(vars(self)))
        return record

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Schedule:
        periods = {name: Period(*record[name]) for name in ("period", "unit") if record.get(name)}
        others = {series: Period(*period) for series, period in record.get("others", {}).items()}
        return cls(**{**record, **periods, "others": others})

    def sentence(self, column: str | None, delay: int | str | None) -> str:
        if self.ahead > 1:
            return (
                f"No column says when the forecasts were made, but their errors are those of {self.ahead} steps ahead, "
                "and they are taken as such; --delay 0 means one step ahead."
            )
        text = {
            "cutoff": f"Each forecast uses the outcomes known at its {column!r}.",
            "round": f"Each forecast uses the outcomes known before its {column!r}.",
            "horizon": f"Each forecast was made as far ahead as {column!r} says, and uses the outcomes known then.",
            "fold": f"Each forecast uses the outcomes from before its {column!r} began.",
            "day-ahead": "Rows less than a day apart are taken as day-ahead forecasts, made by noon of the day before; "
            "--delay 0 means one step ahead.",
            "steps": ""
            if delay
            else "Each forecast is taken as one step ahead, and uses the outcomes of all earlier rows.",
        }[self.kind]
        has_weeks = self.others and any(period and period.size > DAY for period in (self.period, *self.others.values()))
        if has_weeks and not (self.by_start or self.by_end):
            text += " Weeks may be dated by their start or their end, so they learn a week late."
        steps = counted(delay, "step") if isinstance(delay, int) else delay
        return f"{text} Outcomes are known {steps} late.".strip() if delay else text


def step_counts(column: pl.Series) -> pl.Series:
    """Whole numbers, also from labels such as h3 or "7 days"."""
    if column.dtype.is_integer() and column.cast(pl.Int64, strict=False).is_between(-_MOST_STEPS, _MOST_STEPS).all():
        return column.cast(pl.Int64, strict=False)
    if is_text(column):
        text = filled_text(column)
        column = text.str.extract(STEP_LABEL).fill_null(text)
    counts = to_numbers(column, ", as steps ahead must be; give --cutoff, or leave it out with --ignore")
    refuse_first((counts % 1 != 0) | (counts.abs() > _MOST_STEPS), column, "{} is not a whole number of steps ahead")
    return counts.cast(pl.Int64)


def named_unit(horizon: pl.Series) -> Period | None:
    """The unit that a name such as `lead_days`, or a cell such as "7 days", spells."""
    words = re.split(r"[\W_]+", name_key(horizon.name).removeprefix("h_")) if len(horizon.name) > 1 else []
    if is_text(horizon) and horizon.count():
        words = re.findall(r"\d[-_ ]?([a-z]+)", str(horizon.drop_nulls()[0]).lower()) or words
    return next((unit for word in words for spelt, unit in _UNITS.items() if re.fullmatch(spelt, word)), None)


def counts_back(counts: pl.Series) -> bool:
    """Whether they run -1, -2, -3, unlike a nowcast's horizons, which run from -1 upwards."""
    return bool((counts <= 0).all() and (counts < -1).any())


def _refuse_nowcasts(horizon: pl.Series, counts: pl.Series, times: pl.Series) -> None:
    """Stop at a 0, or where the rows fall into fewer windows if -3 is a window's first step and not its third."""
    places, steps = times.rank("dense").cast(pl.Int64), counts.rank("dense").cast(pl.Int64)
    if (counts == 0).any() or (places - steps).n_unique() < 0.8 * (places + steps).n_unique():
        raise CellError(
            "its negative numbers could be steps before the row's time, or a nowcast's; "
            "add a column of the dates on which the forecasts were made, and name it with --cutoff",
            column=horizon.name,
        )


def with_horizon(schedule: Schedule, horizon: pl.Series, times: pl.Series) -> Schedule:
    """Settle what the horizon counts, and from where."""
    signed = horizon.to_physical() if horizon.dtype == pl.Duration else step_counts(horizon)
    if counts_back(signed):
        _refuse_nowcasts(horizon, signed, times)
        schedule, signed = dataclasses.replace(schedule, backwards=True), -signed
    if horizon.dtype == pl.Duration:
        return schedule
    counts, dated = signed.drop_nulls().unique().to_numpy(), times.dtype.is_temporal()
    unit = named_unit(horizon) if dated else None
    stride = int(np.gcd.reduce(counts)) if len(counts) > 1 else 1
    if unit is None and dated:  # 6, 12 and 18 beside times six hours apart are hours
        fitting = (unit for unit in _UNITS.values() if (stride * unit.months, stride * unit.size) == schedule.period)
        unit = next(fitting, None) if stride > 1 else None
    return dataclasses.replace(schedule, unit=unit, first_step=int(counts.min(initial=1)))


def _step(schedule: Schedule, times: pl.Series) -> Period:
    return schedule.period or Period(size=DAY if times.dtype.is_temporal() else 1)


def _earliest(*moments: pl.Series) -> pl.Series:
    """Null where the first is."""
    frame = pl.DataFrame({str(at): moment for at, moment in enumerate(moments)})
    return frame.select(pl.when(pl.first().is_not_null()).then(pl.min_horizontal(pl.all()))).to_series()


def _steps_back(moments: pl.Series, steps: pl.Series | int, times: pl.Series) -> pl.Series:
    """Counting by the table's own times, which skip weekends and holidays."""
    grid = times.unique().sort()
    places = (grid.search_sorted(moments, "right").cast(pl.Int64) - steps).clip(0)
    return pl.concat([just_before(grid.head(1)), grid]).gather(places) if len(grid) else moments


def _from_horizon(schedule: Schedule, times: pl.Series, horizon: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """The cutoffs by the calendar, and the steps ahead if they are the table's own."""
    sign = -1 if schedule.backwards else 1
    if horizon.dtype == pl.Duration:
        if not times.dtype.is_temporal():
            raise CellError("it holds durations, but the times are not dates", column=horizon.name)
        return _earliest(times - horizon.cast(pl.Duration("us")) * sign, just_before(times)), None
    steps = sign * step_counts(horizon) + 1 - schedule.first_step
    refuse_first(steps < 1, horizon, "the horizon {} is shorter than any of the first run's")
    cutoffs = (schedule.unit or _step(schedule, times)).before(times, steps)
    return cutoffs, steps if schedule.unit in (None, schedule.period) else None


def _delayed(moments: pl.Series, delay: int | str | None, schedule: Schedule, times: pl.Series) -> pl.Series:
    if not delay:
        return moments
    if isinstance(delay, int):
        return _earliest(_step(schedule, times).before(moments, delay), _steps_back(moments, delay, times))
    return earlier_by(moments, delay) if moments.dtype.is_temporal() else moments  # `clocked` refuses the last


def _are_starts(schedule: Schedule, times: pl.Series) -> bool:
    return times.dtype.is_temporal() and not (schedule.by_end or are_month_ends(times))


def _inside_a_period(keys: pl.DataFrame, period: Period) -> pl.Series:
    """The rows whose cutoff is not one of their series' times, nor a whole number of periods from them."""
    inside = ~period.divides(keys["cutoff"], keys["time"]).fill_null(True)
    if inside.any():
        series = [keys["series"]] if "series" in keys.columns else []
        times, cutoffs = (pl.DataFrame([keys[name], *series]).hash_rows() for name in ("time", "cutoff"))
        inside &= ~cutoffs.is_in(times.implode())
    return inside


def _known_at_cutoffs(keys: pl.DataFrame, schedule: Schedule, delay: int | str | None) -> pl.Series:
    times, cutoffs, period = keys["time"], keys["cutoff"], schedule.period
    known = cutoffs
    if schedule.kind == "round":
        closes = cutoffs - timedelta(days=schedule.due - 1) if schedule.due else cutoffs
        known = just_before(_earliest(closes, times))
    known = _delayed(known, delay, schedule, times)
    # An outcome dated by its period's start is not there before the period's end, unless `as_of` says when it was.
    may_wait = "arrives" not in keys.columns and _are_starts(schedule, times)
    if period and may_wait and (inside := _inside_a_period(keys, period)).any():
        spans_a_period = _delayed(cutoffs, delay, schedule, times) <= period.before(cutoffs)
        known = period.before(known).zip_with((inside & ~spans_a_period).fill_null(False), known)
    return known


def _known_a_day_ahead(keys: pl.DataFrame, has_outcome: pl.Series, by_end: bool) -> pl.Series:
    times = keys["time"]
    noon = in_zone_of(times, local(just_before(times) if by_end else times).dt.truncate("1d") - timedelta(hours=12))
    if has_outcome.all():
        return noon
    series = pl.col("series") if "series" in keys.columns else pl.lit(0)
    time, observed = pl.col("time"), pl.col("time").filter(pl.col("has_outcome")).max()
    is_ahead = (time > observed.over(series) if "series" in keys.columns else time > observed).fill_null(True)
    all_known = pl.min_horizontal(time - timedelta(microseconds=1), observed)
    rows = keys.with_columns(has_outcome=has_outcome, noon=noon)
    return rows.select(pl.when(is_ahead).then(pl.max_horizontal(all_known, "noon")).otherwise("noon")).to_series()


def _of_one_period(
    keys: pl.DataFrame, schedule: Schedule, lead: pl.Series | None, delay: int | str | None, has_outcome: pl.Series
) -> pl.DataFrame:
    if schedule.kind == "day-ahead":
        return keys.with_columns(known=_known_a_day_ahead(keys, has_outcome, schedule.by_end))
    times, steps = keys["time"], None
    if lead is not None and schedule.kind == "fold":
        fold = ["fold", "series"] if "series" in keys.columns else ["fold"]
        firsts = pl.when(pl.col("fold").is_not_null()).then(pl.min("time").over(fold))
        starts = keys.with_columns(fold=lead).select(firsts).to_series()
        known = _delayed(just_before(starts), delay, schedule, times)
        return keys.with_columns(cutoff=_step(schedule, times).before(starts), known=known)
    if lead is not None and schedule.kind == "horizon":
        cutoffs, steps = _from_horizon(schedule, times, lead)
        keys = keys.with_columns(cutoff=cutoffs)
    if "cutoff" not in keys.columns or (schedule.kind == "cutoff" and times.dtype.is_numeric()):
        return keys
    if steps is None:
        known = _known_at_cutoffs(keys, schedule, delay)
    else:
        known = _delayed(_earliest(keys["cutoff"], _steps_back(times, steps, times)), delay, schedule, times)
    return keys if known.equals(keys["cutoff"]) and not delay else keys.with_columns(known=known)


def _at_period_ends(keys: pl.DataFrame, schedule: Schedule, delay: int | str | None, late: int) -> pl.DataFrame:
    """Beside series of other periods, forecasts are made as a period ends, and outcomes come `late` periods after."""
    times = starts = keys["time"]
    period = _step(schedule, times)
    if "cutoff" in keys.columns:  # forecasts with no cutoff yet were made as the first of their periods began
        starts = keys.select(pl.col("time").filter(pl.col("cutoff").is_null()).min().over("series")).to_series()
    unstated = _delayed(just_before(starts), delay, schedule, times)
    known = pl.select(
        pl.coalesce(*(keys[name] for name in ("known", "cutoff") if name in keys.columns), unstated)
    ).to_series()
    if "arrives" in keys.columns:
        return keys.with_columns(known=known)
    grid = times.unique().sort()
    by_grid = grid.gather((grid.search_sorted(times) + late).clip(0, len(grid) - 1))  # which skips weekends
    reported = pl.select(pl.max_horizontal(period.before(times, -late), by_grid)).to_series()
    lasts = period if _are_starts(schedule, times) else Period(size=DAY if period.length >= DAY else 0)
    last_known = period.floor(known, times)
    known, arrives = (just_before(lasts.before(dates, -1)) for dates in (last_known, reported))
    if lasts.size > DAY and not schedule.by_start:
        # A week's date may be its first day or its last. Outcomes wait as if the first, forecasts as if the last.
        if_last = just_before(Period(size=DAY).before(last_known, -1))
        is_dated = _inside_a_period(keys, period) if "cutoff" in keys.columns else pl.Series([False])
        known = known.zip_with(is_dated, if_last)
    return keys.with_columns(known=known, arrives=arrives)


def scheduled(
    keys: pl.DataFrame, schedule: Schedule, lead: pl.Series | None, delay: int | str | None, has_outcome: pl.Series
) -> pl.DataFrame:
    """Add the "cutoff" that a horizon or a fold (`lead`) implies, and "known" and "arrives" where they are needed."""
    if schedule.ahead > 1 and schedule.kind == "steps":
        keys = keys.with_columns(known=_delayed(just_before(keys["time"]), schedule.ahead - 1, schedule, keys["time"]))
    if not schedule.others or keys.is_empty():
        return _of_one_period(keys, schedule, lead, delay, has_outcome)
    periods, parts = list({_step(schedule, keys["time"]), *schedule.others.values()}), []
    numbers = {series: periods.index(period) for series, period in schedule.others.items()}
    usual = periods.index(_step(schedule, keys["time"]))
    numbered = labels_as_text(keys["series"]).replace_strict(numbers, default=usual)
    # A delay in steps is longer for some series than for others, so it goes with the outcomes.
    late, delay = (delay, None) if isinstance(delay, int) and "arrives" not in keys.columns else (0, delay)
    for number in numbered.unique():
        rows, period = (numbered == number).arg_true(), periods[number]
        kind = "steps" if schedule.kind == "day-ahead" and period.length >= DAY else schedule.kind
        own = dataclasses.replace(schedule, kind=kind, period=period)
        with renumbered(rows):
            part = _of_one_period(keys[rows], own, None if lead is None else lead[rows], delay, has_outcome[rows])
        parts.append(_at_period_ends(part, own, delay, late).with_columns(place=rows))
    return pl.concat(parts, how="diagonal").sort("place").drop("place")
