"""One pass over a table: its rows of data, its layout, its times, outcomes, series and schedule, and its models."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs import timing
from hedgerow.forecasting.inputs.actuals import read_actuals
from hedgerow.forecasting.inputs.columns import holds_whole_numbers
from hedgerow.forecasting.inputs.copies import without_copies
from hedgerow.forecasting.inputs.experts import experts_by_level
from hedgerow.forecasting.inputs.keys import Keys, read_keys, with_hidden_horizon
from hedgerow.forecasting.inputs.labels import JOINT
from hedgerow.forecasting.inputs.long import Wide, widened
from hedgerow.forecasting.inputs.models import OTHER_QUANTILE, PROVISIONAL, VARIES_BY_MODEL, Models, read_models
from hedgerow.forecasting.inputs.names import called, quantile_of
from hedgerow.forecasting.inputs.non_data import data_rows
from hedgerow.forecasting.inputs.reading import Reading
from hedgerow.forecasting.inputs.roles import (
    Asked,
    Earlier,
    Named,
    Roles,
    as_in_earlier_runs,
    class_column,
    found_columns,
    named_roles,
    outcome_column,
    refuse_misnamed_outcomes,
    require_column,
)
from hedgerow.forecasting.inputs.schedules import Schedule, step_counts
from hedgerow.support.checks import Integers
from hedgerow.support.text import counted
from hedgerow.tables.cells import CellError, refuse_pattern_names, renumbered, without_words
from hedgerow.tables.table import Table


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


def _roles(reading: Reading, keys: Keys, models: Models, wide: Wide | None) -> Roles:
    experts, ignored = (
        models.experts.columns,
        models.ignored | dict.fromkeys(wide.dropped if wide else (), VARIES_BY_MODEL),
    )
    named, asked, by_level = reading.named.roles, reading.asked, {}
    if asked.quantiles is not None or "level" in named:
        levels = keys.frame.get_column("level", default=None)
        by_level = dict(experts_by_level(experts, "all" if asked.quantiles is None else asked.quantiles, levels))
        used = {column for models in by_level.values() for column in models.values()}
        ignored |= {name: OTHER_QUANTILE for name in experts if name not in used}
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
        benchmarks=tuple(models.benchmarks.columns),
        quantile_experts=by_level,
        ignored=ignored,
        day_first=asked.day_first,
        time_parts=tuple(reading.time_parts.values()),
        schedule=keys.schedule.sentence(lead, asked.delay),
    )


def _record(reading: Reading, schedule: Schedule, roles: Roles) -> dict[str, Any]:
    asked, before = reading.asked, reading.earlier
    settled = {name: False for name, reason in roles.ignored.items() if reason not in PROVISIONAL}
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


def _only_data(frame: pl.DataFrame, named: Named, output_type: str | None) -> tuple[pl.DataFrame, pl.Series, int]:
    """The rows of data, their places, and how many of the others are not blank."""
    wanted = frame["output_type"].cast(pl.String).eq_missing(output_type) if output_type else None
    is_data = data_rows(frame, named, wanted)
    rows = is_data.arg_true().cast(pl.Int64)
    if len(rows) == frame.height:
        return frame, rows, 0
    others = frame.filter(~is_data if wanted is None else wanted & ~is_data)
    return frame.filter(is_data), rows, others.filter(pl.any_horizontal(pl.all().is_not_null())).height


def _with_unforecast(prepared: Prepared, keys: pl.DataFrame, outcomes: pl.DataFrame) -> Prepared:
    """Add rows that have an outcome and no forecasts."""
    return dataclasses.replace(
        prepared,
        keys=pl.concat([prepared.keys, keys], how="diagonal_relaxed"),
        outcomes=pl.concat([prepared.outcomes, outcomes], how="diagonal_relaxed"),
        forecasts=pl.concat([prepared.forecasts, prepared.forecasts.clear(keys.height)]),
    )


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
    frame, rows, other_rows = _only_data(frame, named, asked.output_type)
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
        of_long_table = found_columns(frame.columns, wide.models) if wide else []
        named.reserved = [name for name in named.reserved if name not in of_long_table]
        models = read_models(reading, keys, of_long_table)
        if reading.time_name is None:
            timing.refuse_backwards(frame, named, models.ignored)
        keys = with_hidden_horizon(keys, reading, models.experts)
        roles = _roles(reading, keys, models, wide)
        forecasts = models.experts.with_columns(models.benchmarks.get_columns())
        set_aside = frame.select(found_columns(frame.columns, asked.ignore))
        kept, places, copies = without_copies(keys, forecasts, roles, set_aside)

    own, outcomes = keys.frame.with_columns(*_stated_horizons(frame, keys, roles), row=rows), keys.outcomes
    if kept is not None:
        own, outcomes, forecasts = own[kept], outcomes[kept], forecasts[kept]
    if not wide and len(rows) < height:
        places, found = np.full(height, -1), places
        places[rows.to_numpy()] = found
    notes = [f"counted once: {counted(copies, 'row')} that another row has already"] if copies else []
    prepared = Prepared(
        keys=own,
        outcomes=outcomes,
        forecasts=forecasts,
        roles=dataclasses.replace(roles, notes=(*notes, *keys.notes), other_rows=other_rows),
        record=_record(reading, keys.schedule, roles),
        places=places,
        wide=wide.frame if wide else None,
        wide_rows=rows.to_numpy() if wide else None,
    )
    return _with_unforecast(prepared, *keys.unforecast) if keys.unforecast else prepared
