"""When each forecast was made, and so which outcomes it may use, however the table says it."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

import numpy as np
import polars as pl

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
from hedgerow.tables.cells import CellError, filled_text, is_text, name_key, refuse_first, to_numbers

Kind = Literal["cutoff", "round", "horizon", "fold", "day-ahead", "steps"]
"""A "round" is a cutoff that does not know its own time's outcome, and that may forecast the present or the past."""
STEP_LABEL = (
    r"(?i)^(?:(?:h|t|d|step|lead|fold|window|split)[-_ ]?)?([-+]?\d+) ?(?:min\w*|h|hours?|d|days?|w|weeks?|months?)?$"
)
_UNITS = {
    "min(ute)?s?": Period(size=MINUTE),
    "h|hours?": Period(size=HOUR),
    "d|days?": Period(size=DAY),
    "w|weeks?": Period(size=7 * DAY),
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
    by_end: bool = False
    """Whether each time marks the end of its period, so that midnight belongs to the day before."""
    due: int | None = None
    """How many days before its date a hub's round closes."""

    def as_record(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, Period) else value for name, value in vars(self).items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Schedule:
        fields: dict[str, Any] = {
            name: Period(*value) if isinstance(value, list) else value for name, value in record.items()
        }
        return cls(**fields)

    def sentence(self, column: str | None, delay: int | str | None) -> str:
        text = {
            "cutoff": f"Each forecast uses the outcomes known at its {column!r}.",
            "round": f"Each forecast uses the outcomes known before its {column!r}.",
            "horizon": f"Each forecast was made as far ahead as {column!r} says, and uses the outcomes known then.",
            "fold": f"Each forecast uses the outcomes from before its {column!r} began.",
            "day-ahead": "Rows less than a day apart are taken as day-ahead forecasts, made by noon of the day before; "
            "--delay 0 means one step ahead.",
            "steps": "Each forecast uses the outcomes of all earlier rows." if not delay else "",
        }[self.kind]
        steps = f" step{'s' * (delay != 1)}" if isinstance(delay, int) else ""
        return f"{text} Outcomes are known {delay}{steps} late.".strip() if delay else text


def step_counts(column: pl.Series) -> pl.Series:
    """Whole numbers, also from labels such as h3 or "7 days"."""
    if is_text(column):
        text = filled_text(column)
        column = text.str.extract(STEP_LABEL).fill_null(text)
    counts = to_numbers(column, ", as steps ahead must be; give --cutoff, or leave it out with --ignore")
    refuse_first((counts % 1 != 0) | (counts.abs() > _MOST_STEPS), column, "{} is not a whole number of steps ahead")
    return counts.cast(pl.Int64)


def named_unit(horizon: pl.Series) -> Period | None:
    """The unit that a name such as `lead_days`, or a cell such as "7 days", spells."""
    words = re.split(r"[\W_]+", name_key(horizon.name)) if name_key(horizon.name) != "h" else []
    if is_text(horizon) and horizon.count():
        words = re.findall(r"\d ?([a-z]+)$", str(horizon.drop_nulls()[0]).lower()) or words
    return next((unit for word in words for spelt, unit in _UNITS.items() if re.fullmatch(spelt, word)), None)


def with_horizon(schedule: Schedule, horizon: pl.Series, times: pl.Series) -> Schedule:
    """Settle what the horizon counts, and from where."""
    if horizon.dtype == pl.Duration:
        return schedule
    counts, dated = step_counts(horizon).drop_nulls().unique().to_numpy(), times.dtype.is_temporal()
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


def _from_horizon(schedule: Schedule, times: pl.Series, horizon: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """The cutoffs by the calendar; and by the table's own times, which skip weekends and holidays."""
    if horizon.dtype == pl.Duration:
        if not times.dtype.is_temporal():
            raise CellError("it holds durations, but the times are not dates", column=horizon.name)
        return _earliest(times - horizon.cast(pl.Duration("us")), just_before(times)), None
    steps = step_counts(horizon) + 1 - schedule.first_step
    refuse_first(steps < 1, horizon, "the horizon {} is shorter than any of the first run's")
    cutoffs = (schedule.unit or _step(schedule, times)).before(times, steps)
    if schedule.unit not in (None, schedule.period) or times.is_empty():
        return cutoffs, None
    grid = times.unique().sort()
    places = (grid.search_sorted(times).cast(pl.Int64) - steps + 1).clip(0)
    return cutoffs, pl.concat([just_before(grid.head(1)), grid]).gather(places)


def _delayed(moments: pl.Series, delay: int | str | None, schedule: Schedule) -> pl.Series:
    if not delay:
        return moments
    if isinstance(delay, int):
        return _step(schedule, moments).before(moments, delay)
    return earlier_by(moments, delay) if moments.dtype.is_temporal() else moments  # `clocked` refuses the last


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
    known = _delayed(known, delay, schedule)
    # An outcome dated by its period's start is not there before the period's end, unless `as_of` says when it was.
    by_start = times.dtype.is_temporal() and not (schedule.by_end or are_month_ends(times))
    if period and by_start and "arrives" not in keys.columns and (inside := _inside_a_period(keys, period)).any():
        spans_a_period = _delayed(cutoffs, delay, schedule) <= period.before(cutoffs)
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


def scheduled(
    keys: pl.DataFrame,
    schedule: Schedule,
    lead: pl.Series | None,
    delay: int | str | None,
    has_outcome: pl.Series,
) -> pl.DataFrame:
    """Add the "cutoff" that a horizon or a fold (`lead`) implies, and "known" wherever that is not the cutoff."""
    if schedule.kind == "day-ahead":
        return keys.with_columns(known=_known_a_day_ahead(keys, has_outcome, schedule.by_end))
    times, by_grid = keys["time"], None
    if lead is not None and schedule.kind == "fold":
        fold = ["fold", "series"] if "series" in keys.columns else ["fold"]
        firsts = pl.when(pl.col("fold").is_not_null()).then(pl.min("time").over(fold))
        starts = keys.with_columns(fold=lead).select(firsts).to_series()
        known = _delayed(just_before(starts), delay, schedule)
        return keys.with_columns(cutoff=_step(schedule, times).before(starts), known=known)
    if lead is not None and schedule.kind == "horizon":
        cutoffs, by_grid = _from_horizon(schedule, times, lead)
        keys = keys.with_columns(cutoff=cutoffs)
    if "cutoff" not in keys.columns or (schedule.kind == "cutoff" and times.dtype.is_numeric()):
        return keys
    known = _known_at_cutoffs(keys, schedule, delay)
    if by_grid is not None:
        known = _earliest(known, _delayed(by_grid, delay, schedule))
    return keys if known.equals(keys["cutoff"]) and not delay else keys.with_columns(known=known)
