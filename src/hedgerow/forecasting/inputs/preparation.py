"""One pass over a table: its rows of data, its layout, its times, outcomes, series and schedule, and its models."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs import timing
from hedgerow.forecasting.inputs.actuals import read_actuals
from hedgerow.forecasting.inputs.columns import holds_whole_numbers
from hedgerow.forecasting.inputs.copies import without_copies
from hedgerow.forecasting.inputs.experts import CALENDAR, experts_by_level, left_out
from hedgerow.forecasting.inputs.keys import Keys, read_keys, with_hidden_horizon
from hedgerow.forecasting.inputs.labels import JOINT
from hedgerow.forecasting.inputs.leaks import leaking_columns
from hedgerow.forecasting.inputs.long import widened
from hedgerow.forecasting.inputs.names import called, quantile_of
from hedgerow.forecasting.inputs.non_data import data_rows
from hedgerow.forecasting.inputs.reading import Reading
from hedgerow.forecasting.inputs.roles import (
    Asked,
    Earlier,
    Roles,
    as_in_earlier_runs,
    class_column,
    found_columns,
    named_roles,
    outcome_column,
    refuse_misnamed_outcomes,
    require_column,
    require_columns,
)
from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS
from hedgerow.forecasting.inputs.schedules import Schedule, step_counts
from hedgerow.support.checks import Integers
from hedgerow.support.text import counted
from hedgerow.tables.cells import CellError, refuse_pattern_names, renumbered, to_numbers, without_words
from hedgerow.tables.table import Table

_BAD_CELL = "; correct it, empty the cell, or leave the column out with --ignore"


@dataclass(frozen=True, kw_only=True, eq=False)
class Prepared:
    """A table ready to combine. `keys`, `outcomes` and `forecasts` have the same rows."""

    keys: pl.DataFrame
    """As `Entries.keys`. Times are Datetime in microseconds, Int64 or Float64."""
    outcomes: pl.DataFrame
    """The latest as "outcome", and the "first" if they were revised. These and the forecasts are finite or null."""
    forecasts: pl.DataFrame
    """The columns of the experts and the benchmarks."""
    roles: Roles
    record: dict[str, Any]
    places: Integers
    """For each row of the output, its row here, or −1: totals and notes have none, and copies share one."""
    wide: pl.DataFrame | None = None
    """For a long table, the rows of the output."""
    wide_rows: Integers | None = None
    """Where each of those first appears in the long table."""


def _models(reading: Reading, keys: Keys, models: Sequence[str]) -> tuple[list[str], list[str], dict[str, str]]:
    """The experts, the benchmarks, and why each other column is left out. `models` are those of a long table."""
    frame, named, asked, earlier = reading.table, reading.named, reading.asked, reading.earlier.columns
    columns = frame.columns
    benchmarks = found_columns(columns, reading.earlier.benchmarks)
    for name in asked.benchmark:
        levels = [
            column for column in columns if (quantile_of(column) or [None])[0] == name and asked.quantiles is not None
        ]
        benchmarks += (
            [*levels, *found_columns(columns, [name])] if levels else [require_column(columns, name, "benchmark")]
        )
    benchmarks = list(dict.fromkeys(benchmarks))
    ignored = dict.fromkeys(require_columns(columns, asked.ignore, "ignore"), "as asked")
    ignored |= dict.fromkeys(reading.of_calendar, CALENDAR)
    chosen = [name for name in require_columns(columns, asked.experts or (), "experts") if name not in benchmarks]
    free = named.free(frame).drop(
        *{*ignored, *benchmarks, *chosen, *reading.time_parts.values(), *named.columns("by")}, strict=False
    )
    if asked.experts is not None:
        return chosen, benchmarks, ignored | dict.fromkeys(free.columns, "not among the experts asked for")
    if models:
        ignored |= {name: "not one of the models" for name in free.columns if name not in models}
        free = free.select(name for name in free.columns if name in models)
    in_columns = asked.quantiles is not None and "level" not in named.roles
    outcomes, untested = keys.outcomes["outcome"], reading.earlier.untested
    known = [name for name in free.columns if earlier.get(name)]
    if len(known) < free.width:
        reasons = left_out(free, outcomes, keys.frame, in_columns, are_models=bool(models))
        reasons = {name: "as in earlier runs" for name in free.columns if name in earlier} | reasons
        ignored |= {name: reason for name, reason in reasons.items() if name not in known}
    if set(untested) & set(known):
        ignored |= {
            name: reason
            for name, reason in leaking_columns(free[known], outcomes, keys.frame).items()
            if name in untested
        }
    experts = [name for name in free.columns if name not in ignored]
    if reading.keeps_state:
        doubtful = [name for name in experts if name in untested or name not in known]
        tested = [name for name in doubtful if free[name].filter(outcomes.is_not_null()).count() >= 2 * ENOUGH_ROWS]
        reading.untested = sorted({*untested, *doubtful} - {*tested, *ignored})
    return experts, benchmarks, ignored


def _forecasts(
    frame: pl.DataFrame, experts: Sequence[str], ignored: Mapping[str, str], earlier: Mapping[str, bool]
) -> pl.DataFrame:
    if experts:
        return pl.DataFrame([to_numbers(frame[name], _BAD_CELL) for name in experts])
    if absent := [name for name, was_expert in earlier.items() if was_expert and name not in frame.columns]:
        return pl.DataFrame(schema=dict.fromkeys(absent, pl.Float64)).clear(frame.height)  # only outcomes today
    reasons = "".join(f"; {name!r} is {reason}" for name, reason in list(ignored.items())[:4])
    raise CellError(f"no column holds forecasts{reasons}; name the experts with --experts")


def _roles(reading: Reading, keys: Keys, experts: list[str], benchmarks: list[str], ignored: dict[str, str]) -> Roles:
    named, asked, by_level = reading.named.roles, reading.asked, {}
    if asked.quantiles is not None or "level" in named:
        levels = keys.frame.get_column("level", default=None)
        by_level = dict(experts_by_level(experts, "all" if asked.quantiles is None else asked.quantiles, levels))
        used = {column for models in by_level.values() for column in models.values()}
        ignored |= {name: "not one of the quantiles asked for" for name in experts if name not in used}
        experts = [name for name in experts if name in used and ("level" in named or not quantile_of(name))]
    lead = named.get("cutoff") or named.get("horizon") or named.get("fold")
    return Roles(
        **{role: named.get(role) for role in ("cutoff", "horizon", "fold", "level", "classes", "model", "value")},  # type: ignore[arg-type]
        target=named["target"],
        time=reading.time_name,
        by=named.get("classes") or named.get("by"),
        series=JOINT.join(reading.named.series) or None,
        series_columns=tuple(reading.named.series),
        experts=tuple(experts),
        benchmarks=tuple(benchmarks),
        quantile_experts=by_level,
        ignored=ignored,
        day_first=asked.day_first,
        time_parts=tuple(reading.time_parts.values()),
        schedule=keys.schedule.sentence(lead, asked.delay),
    )


def _record(reading: Reading, schedule: Schedule, roles: Roles) -> dict[str, Any]:
    asked, before = reading.asked, reading.earlier
    # A column that is empty today, or merely not asked for, may hold forecasts tomorrow.
    settled = {
        name: False for name, reason in roles.ignored.items() if not reason.startswith(("not ", "text", "an end"))
    }
    undecided = schedule.kind == "steps" and schedule.period is None and asked.delay is None
    earlier = Earlier(
        columns={**before.columns, **settled, **dict.fromkeys(roles.forecast_columns, True)},
        roles={**before.roles, **{role: name for role, name in reading.named.roles.items() if "output" not in role}},
        series=list(reading.named.series),
        benchmarks=list(dict.fromkeys([*before.benchmarks, *roles.benchmarks])),
        time_parts=dict(reading.time_parts),
        schedule=before.schedule if undecided else schedule.as_record(),
        labels=reading.numeric_labels,
        output_type=asked.output_type,
        numbers_are_moments=before.numbers_are_moments or reading.numbers_are_moments,
        untested=reading.untested,
    )
    return dict(vars(earlier))


def _stated_horizons(frame: pl.DataFrame, keys: Keys, roles: Roles) -> list[pl.Series]:
    """The table's own count of steps ahead, if it has one. The scores are broken down by it."""
    beside = found_columns(frame.columns, called(roles.ignored, "horizon")) if "cutoff" in keys.frame.columns else []
    for name in [roles.horizon] if roles.horizon else [name for name in beside if holds_whole_numbers(frame[name])]:
        if frame.schema[name] != pl.Duration:
            with contextlib.suppress(CellError):  # beside cutoffs, it need not be in steps
                return [step_counts(frame[name]).alias("horizon")]
    return []


def _keys(reading: Reading, table: Table | None) -> Keys:
    """`table` has the actuals."""
    frame, named, asked, earlier = reading.table, reading.named, reading.asked, reading.earlier
    if column := class_column(frame, named):
        named.roles["classes"] = column
    timing.name_time(frame, named, asked.day_first)
    if not earlier.roles and not asked.time:
        timing.heed_valid_time(frame, named, asked.day_first)
    if not earlier.roles:
        timing.name_cutoff(frame, named, asked.day_first, by_name_only=bool(earlier.columns))
    actuals = read_actuals(table, frame, named, asked) if table else None
    if "target" not in named.roles and not actuals:
        if not earlier.columns:
            require_column(frame.columns, asked.target, "target")
        refuse_misnamed_outcomes(named.free(frame), asked.target, earlier.columns)
    return read_keys(reading, actuals)


def prepare(
    frame: pl.DataFrame, asked: Asked, actuals: Table | None = None, record: Mapping[str, Any] | None = None
) -> Prepared:
    """Give each column its role and its type. Bad input raises a `CellError` or a `ValueError`.

    A caller that keeps a state passes the last run's `record`, which is empty at first.
    """
    refuse_pattern_names(frame.columns)
    height, earlier = frame.height, Earlier.from_record(record)
    frame = without_words(frame, asked.na)
    named = named_roles(frame, asked, earlier)
    wanted = frame["output_type"].cast(pl.String).eq_missing(asked.output_type) if asked.output_type else None
    is_data = data_rows(frame, named, wanted)
    rows = is_data.arg_true().cast(pl.Int64)
    other_rows = 0
    if len(rows) < height:
        others = frame.filter(~is_data if wanted is None else wanted & ~is_data)
        other_rows = others.filter(pl.any_horizontal(pl.all().is_not_null())).height
        frame = frame.filter(is_data)
    with renumbered(rows):
        wide = widened(frame, named, asked) if not earlier.columns or "model" in named.roles else None
    if wide:
        frame, rows = wide.frame, rows.gather(wide.firsts)
        if "target" not in named.roles and (column := outcome_column(frame.select(wide.models), asked.target)):
            named.roles["target"] = column  # the outcomes stood among the models
    frame, columns = as_in_earlier_runs(frame, earlier.columns)
    named.reserved = found_columns(frame.columns, [*named.reserved, *(wide.models if wide else ())])
    reading = Reading(
        table=frame,
        named=named,
        asked=asked,
        earlier=dataclasses.replace(earlier, columns=columns),
        keeps_state=record is not None,
        numeric_labels={role: list(known) for role, known in earlier.labels.items()},
    )

    with renumbered(rows):
        keys = _keys(reading, actuals)
        models = found_columns(frame.columns, wide.models) if wide else []
        named.reserved = [name for name in named.reserved if name not in models]
        experts, benchmarks, ignored = _models(reading, keys, models)
        if reading.time_name is None:
            timing.refuse_backwards(frame, named, ignored)
        forecasts = _forecasts(frame, experts, ignored, columns)
        keys = with_hidden_horizon(keys, reading, forecasts)
        ignored = {name: ignored[name] for name in frame.columns if name in ignored}
        ignored |= dict.fromkeys(wide.dropped if wide else (), "not the same for every model")
        roles = _roles(reading, keys, forecasts.columns, benchmarks, ignored)
        forecasts = forecasts.with_columns(to_numbers(frame[name], _BAD_CELL) for name in benchmarks)
        kept, places, copies = without_copies(
            keys, forecasts, roles, frame.select(found_columns(frame.columns, asked.ignore))
        )
    own = keys.frame.with_columns(*_stated_horizons(frame, keys, roles), row=rows)
    tables = [table if kept is None else table[kept] for table in (own, keys.outcomes, forecasts)]
    if keys.unforecast is not None:
        tables = [
            pl.concat([table, more], how="diagonal_relaxed")
            for table, more in zip(tables, (*keys.unforecast, forecasts.clear(keys.unforecast[0].height)), strict=True)
        ]
    if not wide and len(rows) < height:
        places, found = np.full(height, -1), places
        places[rows.to_numpy()] = found
    notes = [f"counted once: {counted(copies, 'row')} that another row has already"] if copies else []
    return Prepared(
        keys=tables[0],
        outcomes=tables[1],
        forecasts=tables[2],
        roles=dataclasses.replace(roles, notes=(*notes, *keys.notes), other_rows=other_rows),
        record=_record(reading, keys.schedule, roles),
        places=places,
        wide=wide.frame if wide else None,
        wide_rows=rows.to_numpy() if wide else None,
    )
