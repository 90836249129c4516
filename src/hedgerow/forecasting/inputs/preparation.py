"""Making a table ready to combine: each column gets its role and its type."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from hedgerow.forecasting.inputs import chronology
from hedgerow.forecasting.inputs.columns import (
    CALENDAR,
    COUNTER,
    DATES,
    INTERVAL_END,
    codes,
    counters,
    interval_of,
    quantile_of,
    why_no_expert,
)
from hedgerow.forecasting.inputs.non_data import header_rows, labelled_totals, undated_rows, unlabelled_totals, without
from hedgerow.forecasting.inputs.roles import (
    Roles,
    as_in_earlier_runs,
    column_in_role,
    experts_by_level,
    find_column,
    named_roles,
    require_columns,
    time_parts_of,
    with_outcome_column,
)
from hedgerow.support.checks import Flags
from hedgerow.tables.cells import (
    CellError,
    is_text,
    refuse_first,
    refuse_pattern_names,
    to_numbers,
)

_EMPTY = "this row has forecasts or an outcome, but this cell is empty"


@dataclass(frozen=True, kw_only=True, eq=False)
class Prepared:
    """A table ready to combine."""

    frame: pl.DataFrame
    """The input's rows and columns. Outcomes, forecasts and levels are finite Float64, with null for missing. Time and
    cutoff share one type: Datetime in microseconds (in UTC, if zoned), Int64 or Float64. All are null where skipped,
    and so is a cutoff that was left empty."""
    roles: Roles
    skip: Flags
    """Blank rows, notes and totals. They get no forecast and teach nothing."""
    totals: Flags
    """The skipped rows that are totals."""
    record: Mapping[str, bool]


def _one_spelling(labels: pl.Series) -> pl.Series:
    """Labels without the spaces and Unicode forms that typing varies. Rows are many, but distinct labels are few."""
    typed = labels.unique()
    tidy = typed.str.strip_chars().str.normalize("NFC")
    changed = typed != tidy
    return labels.replace(typed.filter(changed), tidy.filter(changed)) if changed.any() else labels


def _times(
    frame: pl.DataFrame,
    named: Mapping[str, str],
    parts: Mapping[str, str],
    ignored: Mapping[str, str],
    skip: pl.Series,
    day_first: bool | None,
) -> tuple[list[pl.Series], bool]:
    """The time and the cutoff, and whether the time took its parts. Rows whose order is in doubt are refused."""

    def columns(*reasons: str) -> list[pl.Series]:
        return [without(frame[name], skip) for name, reason in ignored.items() if reason in reasons]

    series = column_in_role(frame, named, "series")
    if "time" not in named:
        if "cutoff" in named:
            raise CellError("cutoffs need a time column too; name it with --time", column=named["cutoff"])
        chronology.refuse_newest_first(columns(CALENDAR), series, odds=2)
        chronology.refuse_newest_first((ids for ids in columns(COUNTER) if not is_text(ids)), series, odds=20)
        return [], False
    given = [without(frame[named[role]], skip) for role in ("time", "cutoff") if role in named]
    uncut = len(given) == 2 and not given[1].count()  # an empty column has no type of its own
    given = given[:1] if uncut else given
    times, joined = chronology.times_of(given, {unit: frame[name] for unit, name in parts.items()}, series, day_first)
    refuse_first(times[0].is_null() & ~skip, times[0], _EMPTY)
    if uncut:
        times.append(times[0].clear(frame.height).alias(named["cutoff"]))
    if times[0].dtype.is_numeric() and len(times) == 1:
        chronology.refuse_rival_dates(times[0], columns(DATES), series, day_first)
    return times, joined


def prepare(
    frame: pl.DataFrame,
    *,
    target: str = "y",
    time: str | None = None,
    cutoff: str | None = None,
    series: str | None = None,
    experts: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    by: str | None = None,
    quantiles: Sequence[float] | Literal["all"] | None = None,
    day_first: bool | None = None,
    earlier: Mapping[str, bool] | None = None,
) -> Prepared:
    """Give each column its role and its type. Bad input raises a `CellError` or a `ValueError`.

    A few rows cannot show whether an oddly named column counts rows or holds forecasts. So a caller that keeps state
    passes `earlier`: for each column of past tables, whether it held forecasts.
    """
    refuse_pattern_names(frame.columns)
    ignore = [ignore] if isinstance(ignore, str) else list(() if ignore is None else ignore)
    remembered = dict(earlier or {})
    frame, earlier = as_in_earlier_runs(frame, earlier or {})
    frame = with_outcome_column(frame, target, earlier, [time, cutoff, series, by], ignore)
    chosen, unwanted = require_columns(frame, experts, "experts"), require_columns(frame, ignore, "ignore")
    asked = {"target": target, "time": time, "cutoff": cutoff, "series": series, "by": by}
    named = named_roles(frame, asked, chosen + unwanted)
    parts = time_parts_of(frame, named, chosen + unwanted)
    free = frame.drop(*{*named.values(), *unwanted})
    if quantiles is not None and (
        level := find_column(free, ["quantile_level"], "quantiles") or find_column(free, ["quantile"], "quantiles")
    ):
        named["level"] = level

    totals = labelled_totals(frame, named) | header_rows(frame, named)
    ignored = dict.fromkeys(unwanted, "as asked")
    candidates = list(chosen)
    for column in free.drop(*{*chosen, named.get("level")} - {None}):  # type: ignore[arg-type]
        reason = why_no_expert(without(column, totals)) or (experts is not None and "not among the experts asked for")
        if experts is None and column.name in earlier:
            reason = False if earlier[column.name] else reason or "as in earlier runs"
        if not reason and interval_of(column.name) and (quantiles is None or "level" in named):
            reason = INTERVAL_END
        if reason or column.name in parts.values():
            ignored[column.name] = reason or CALENDAR
        else:
            candidates.append(column.name)

    outcomes = to_numbers(without(frame[named["target"]], totals))
    advice = "; correct it, empty the cell, or leave the column out with --ignore"
    forecasts = {name: to_numbers(without(frame[name], totals), advice) for name in candidates}
    if experts is None:
        for find in (counters, codes):
            for name in find(list(forecasts.values()), outcomes):
                if name not in earlier:
                    ignored[name] = COUNTER
                    del forecasts[name]
    if not forecasts:  # a day may bring nothing but outcomes
        absent = [name for name, was_expert in earlier.items() if was_expert and name not in frame.columns]
        forecasts = {name: outcomes.clear(frame.height).alias(name) for name in absent}
    if not forecasts:
        reasons = "".join(f"; {name!r} is {reason}" for name, reason in list(ignored.items())[:4])
        raise CellError(f"no column holds forecasts{reasons}; name the experts with --experts")

    values = pl.DataFrame([outcomes, *forecasts.values()])
    empty = values.select(pl.all_horizontal(pl.all().is_null())).to_series()
    undated = undated_rows(column_in_role(frame, named, "time"), empty)
    skip = totals | (empty & undated)
    if rows := unlabelled_totals(values, skip, undated):
        totals[rows] = skip[rows] = True
        values = pl.DataFrame([without(column, totals) for column in values])

    timing, joined = _times(frame, named, parts, ignored, skip, day_first)
    time_parts = tuple(parts.values()) if joined else ()
    typed = [*values, *timing]
    for role in ("series", "by", "level"):
        if role in named and named[role] not in (named.get("time"), named.get("cutoff")):
            labels = frame[named[role]]
            if role == "level":
                labels = to_numbers(without(labels, skip))
            elif is_text(labels):
                labels = _one_spelling(labels.cast(pl.String))
            blank = labels.is_null() | (labels == "" if is_text(labels) else False)
            refuse_first(blank & ~skip, labels, _EMPTY)
            typed.append(labels)
    frame = frame.with_columns(*{column.name: column for column in typed}.values())

    points, by_level = list(forecasts), {}
    if quantiles is not None:
        by_level = experts_by_level(points, quantiles, frame[named["level"]] if "level" in named else None)
        used = {column for models in by_level.values() for column in models.values()}
        ignored |= {name: "not one of the quantiles asked for" for name in points if name not in used}
        points = [name for name in points if name in used and ("level" in named or not quantile_of(name))]
    roles = Roles(
        target=named["target"],
        time=named.get("time"),
        cutoff=named.get("cutoff"),
        series=named.get("series"),
        by=named.get("by"),
        level=named.get("level"),
        experts=tuple(points),
        quantile_experts=by_level,
        ignored={name: ignored[name] for name in frame.columns if name in ignored and name not in time_parts},
        day_first=day_first,
        time_parts=time_parts,
    )
    counting = {name: False for name, reason in roles.ignored.items() if reason in (COUNTER, "as asked")}
    record = remembered | counting | dict.fromkeys(roles.forecast_columns, True)
    return Prepared(record=record, frame=frame, roles=roles, skip=skip.to_numpy(), totals=totals.to_numpy())
