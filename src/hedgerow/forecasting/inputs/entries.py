"""A prepared table as a list of things to forecast: one entry for each row and quantile level."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.labels import count_distinct
from hedgerow.forecasting.inputs.names import quantile_of
from hedgerow.forecasting.inputs.preparation import Prepared
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.methods.losses import LOSSES, refusal_finder, why_refused
from hedgerow.support.checks import Flags, Floats
from hedgerow.tables.cells import CellError

MOST_CELLS = 4_000_000_000
"""Rows × levels × experts."""
_CELLS_PER_COPY = 1 << 18


@dataclass(frozen=True, kw_only=True, eq=False)
class Entries:
    """Entries, level after level if the levels are in columns, and otherwise in the table's order."""

    keys: pl.DataFrame
    """Columns "row" and "time", and of "cutoff", "series", "by", "level" and "horizon" those in use.

    Where the schedule departs from what time and cutoff say, also "known" and "arrives", which `clocked` completes.
    """
    experts: tuple[str, ...]
    """Sorted, so that the order of the columns cannot change even the rounding."""
    forecasts: Floats
    outcomes: Floats
    """The latest, which are scored."""
    has_forecast: Flags
    first_outcomes: Floats | None = None
    """If outcomes were revised: each as it stood on arrival, which is what may be learnt."""
    benchmarks: Mapping[str, Floats] = field(default_factory=dict)
    """Forecasts that are scored but not combined."""
    record: Mapping[str, Any] = field(default_factory=dict)
    """What a state keeps of the roles and the schedule, in plain JSON, and hands back to the next run."""


def columns_by_level(roles: Roles) -> Mapping[float | None, Mapping[str, str]]:
    """Each expert's column, for each level that has its own columns; or once, under `None`."""
    if roles.level is None and roles.quantile_experts:
        return dict(roles.quantile_experts.items())
    return {None: {name: name for name in roles.experts}}


def expert_names(roles: Roles) -> list[str]:
    """In the table's order."""
    return list(dict.fromkeys(name for models in columns_by_level(roles).values() for name in models))


def column_of(roles: Roles, level: float | None, expert: str) -> str:
    """The column that holds an expert's forecasts of a level."""
    by_level = columns_by_level(roles)
    return by_level[level if level in by_level else None].get(expert, expert)  # one that has left has no column


def entries_of(prepared: Prepared, loss: str) -> Entries:
    """The entries of a table. Values that the loss cannot take raise a `CellError`."""
    roles, by_level, keys, frame = prepared.roles, columns_by_level(prepared.roles), prepared.keys, prepared.forecasts
    experts, rows = tuple(sorted(expert_names(roles))), prepared.keys.height
    if rows * len(by_level) * len(experts) > MOST_CELLS:
        raise ValueError(f"rows × levels × experts is more than the limit of {MOST_CELLS:,}; split the table")
    if roles.level is not None:
        if roles.time is None:
            raise CellError("quantile levels in rows need times to tell which belong together; name them with --time")
        refuse_repeats(keys, roles, "so their quantiles would be mixed up")
    elif roles.quantile_experts:
        keys = pl.concat([keys.with_columns(level=pl.lit(level, pl.Float64)) for level in by_level])

    forecasts, has_forecast = np.empty((keys.height, len(experts))), np.ones(keys.height, dtype=np.bool_)
    for k, models in enumerate(by_level.values()):
        block = slice(k * rows, (k + 1) * rows)
        own = pl.DataFrame({str(i): _column(frame, models, name) for i, name in enumerate(experts)})
        _copy_rows(own, forecasts[block])
        if all(own.null_count().row(0)):
            has_forecast[block] = own.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    outcomes = {column.name: np.tile(column.to_numpy(), len(by_level)) for column in prepared.outcomes}
    entries = Entries(
        keys=keys,
        experts=experts,
        forecasts=forecasts,
        outcomes=outcomes["outcome"],
        has_forecast=has_forecast,
        first_outcomes=outcomes.get("first"),
        benchmarks=_benchmarks(prepared),
        record=prepared.record,
    )
    _refuse_unfit(entries, roles, loss)
    return entries


def _benchmarks(prepared: Prepared) -> dict[str, Floats]:
    """Among quantiles, a benchmark's point forecast stands for its median, and for no other level."""
    roles, found = prepared.roles, dict[str, dict[float | None, str]]()
    in_columns = bool(roles.quantile_experts) and not roles.level
    for name in roles.benchmarks:
        model, level = (quantile_of(name) or (name, 0.5)) if in_columns else (name, None)
        found.setdefault(model, {})[level] = name
    benchmarks = {
        model: np.concatenate([_column(prepared.forecasts, columns, at).to_numpy() for at in columns_by_level(roles)])
        for model, columns in found.items()
    }
    if roles.level and len(roles.quantile_experts) > 1:
        for values in benchmarks.values():
            if _repeats_at_every_level(prepared.keys, values):
                values[prepared.keys["level"].to_numpy() != 0.5] = np.nan
    return benchmarks


def _repeats_at_every_level(keys: pl.DataFrame, values: Floats) -> bool:
    given = keys.with_columns(value=pl.Series(values, nan_to_null=True)).drop_nulls("value")
    forecast = given.select(identity_of(keys)[:-1]).get_columns()
    return count_distinct(forecast) == count_distinct([*forecast, given["value"]]) < given.height


def _column(frame: pl.DataFrame, models: Mapping[Any, str], name: Any) -> pl.Series:
    return frame[models[name]] if name in models else pl.repeat(None, frame.height, dtype=pl.Float64, eager=True)


def _copy_rows(columns: pl.DataFrame, matrix: Floats) -> None:
    """Transpose in blocks that fit the cache."""
    size = max(256, _CELLS_PER_COPY // columns.width)
    for first in range(0, columns.height, size):
        matrix[first : first + size] = columns.slice(first, size).to_numpy()


def _refuse_unfit(entries: Entries, roles: Roles, loss: str) -> None:
    for values, are_outcomes in ((entries.outcomes, True), (entries.forecasts.reshape(-1), False)):
        if (at := refusal_finder()(values, LOSSES[loss], are_outcomes)) >= 0:
            entry, expert = (at, 0) if are_outcomes else divmod(at, len(entries.experts))
            key = entries.keys.row(entry, named=True)
            column = roles.target if are_outcomes else column_of(roles, key.get("level"), entries.experts[expert])
            raise CellError(why_refused(values[at], loss), row=key["row"], column=column)


def identity_of(keys: pl.DataFrame) -> list[str]:
    """The columns that tell one entry from another, in any table."""
    return [name for name in ("series", "by", "time", "cutoff", "level") if name in keys.columns]


def refuse_repeats(keys: pl.DataFrame, roles: Roles, why: str) -> None:
    """Raise a `CellError` at the first entry that has the same identity as an earlier one."""
    identity = identity_of(keys)
    if count_distinct(keys.select(identity).get_columns()) == keys.height:
        return
    repeats = keys.filter(~pl.struct(identity).is_first_distinct())
    if repeats.height:
        shared = " and ".join(name for name in identity if name != "by")
        advice = "remove it, or name the column that tells them apart with --series"
        problem = f"an earlier row has the same {shared}, {why}; {advice}"
        raise CellError(problem, row=repeats["row"][0], column=roles.time)


def uncrossed(keys: pl.DataFrame, predictions: Floats, roles: Roles) -> Floats:
    """Sort the quantiles of each forecast, which never raises their total pinball loss.

    They share one cutoff, so none learns anything of its future from another.
    """
    if not roles.quantile_experts:
        return predictions
    wide = roles.level is None and "row" in keys.columns
    if wide and not np.isnan(predictions).any():
        return np.sort(predictions.reshape(len(roles.quantile_experts), -1), axis=0).ravel()
    issued = keys.with_columns(value=pl.Series(predictions, nan_to_null=True)).with_row_index("entry")
    issued = issued.drop_nulls("value")
    identity = ["row"] if wide else identity_of(keys)[:-1]
    ordered = predictions.copy()
    ordered[issued.sort(*identity, "level")["entry"].to_numpy()] = issued.sort(*identity, "value")["value"].to_numpy()
    return ordered


def on_own_rows(prepared: Prepared, columns: pl.DataFrame) -> pl.DataFrame:
    """Columns with a value for each prepared row, on the rows of the output."""
    places = prepared.places
    if np.array_equal(places, np.arange(columns.height)):
        return columns
    return columns.select(pl.all().gather(pl.Series(places).replace(-1, None)))


def output_columns(prepared: Prepared, issued: Floats) -> pl.DataFrame:
    """The combined forecasts, on the rows of the output."""
    names = output_names(prepared.roles)
    by_level = issued.reshape(len(names), prepared.keys.height)
    return on_own_rows(prepared, pl.DataFrame(dict(zip(names, by_level, strict=True)), nan_to_null=True))


def output_names(roles: Roles) -> tuple[str, ...]:
    return tuple("combined" if level is None else f"combined-q{level:.10g}" for level in columns_by_level(roles))
