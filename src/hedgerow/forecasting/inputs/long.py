"""A long table, with a model and a value in each row, as the wide one that it stands for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.columns import holds_dates, holds_numbers, to_levels
from hedgerow.forecasting.inputs.epochs import may_be_epochs
from hedgerow.forecasting.inputs.labels import (
    TELL_APART,
    count_distinct,
    first_rows,
    labels_as_text,
    may_label,
    share_outcomes,
    telling_apart,
    tidy,
)
from hedgerow.forecasting.inputs.names import called, is_called, quantile_of
from hedgerow.forecasting.inputs.roles import Asked, Named
from hedgerow.forecasting.inputs.timing import epochs_beside
from hedgerow.support.checks import Integers
from hedgerow.tables.cells import CellError, name_key, refuse_first, refuse_pattern_names, to_numbers
from hedgerow.tables.times import to_times

_ANY_CELLS, _MOST_CELLS_A_ROW = 10**8, 100


@dataclass(frozen=True, kw_only=True, eq=False)
class Wide:
    frame: pl.DataFrame
    """One row a forecast, in order of first appearance, with a column for each model."""
    firsts: Integers
    """Where each forecast first appears."""
    models: list[str]
    dropped: list[str]
    """The other columns that differ from model to model."""


def places_of(first: pl.Series) -> tuple[Integers, Integers]:
    """From each row's first like row: those first rows, and each row's place among them."""
    leaders = first.to_numpy()
    is_first = leaders == np.arange(len(leaders), dtype=leaders.dtype)
    return np.flatnonzero(is_first), is_first.cumsum().take(leaders) - 1


def pivoted(places: Integers, height: int, models: pl.Series, values: pl.Series) -> pl.DataFrame:
    """A column for each model of an Enum. A copy of a row counts once, and a second value is refused."""
    names = models.dtype.categories.to_list()  # type: ignore[attr-defined]
    refuse_pattern_names(names)
    if len(names) * height > max(_ANY_CELLS, _MOST_CELLS_A_ROW * len(places)):
        raise CellError(f"its {len(names):,} models hardly ever forecast the same thing", column=models.name)
    numbers, cells = values.to_numpy(), models.to_physical().to_numpy().astype(np.int64) * height + places
    rows = np.flatnonzero(~np.isnan(numbers)) if values.has_nulls() else slice(None)
    matrix = np.full(len(names) * height, np.nan)
    matrix[cells[rows]] = numbers[rows]
    if len(matrix) - np.isnan(matrix).sum() < values.count():
        differs = pl.Series(matrix[cells] != numbers) & values.is_not_null()
        refuse_first(differs, values, f"this model has another value than {{}} for the same forecast; {TELL_APART}")
    return pl.DataFrame(dict(zip(names, matrix.reshape(len(names), height), strict=True)), nan_to_null=True)


def _layout(frame: pl.DataFrame, named: Named) -> tuple[str, str] | None:
    """The columns of the model and the value, if the table has such."""
    free, roles = named.free(frame), named.roles
    free = free.drop(named.columns("by"), strict=False)
    models = [name for name in called(free.columns, "model") if not free[name].dtype.is_float()]
    model = roles.get("model") or next(iter(models), None)
    if model is None and "value" not in roles:
        return None
    numbers = [column.name for column in free if column.name != model and holds_numbers(column)]
    unnamed = [name for name in numbers if not is_called(name, "counter", "calendar", "horizon", "label", "fold")]
    values = [roles["value"]] if "value" in roles else called(numbers, "value") or unnamed
    if model is not None and len(values) == 1:
        is_constant = "model" not in roles and frame[model].n_unique() == 1
        is_wide = is_constant and not all(map(quantile_of, set(unnamed) - set(values)))
        return None if is_wide else (model, values[0])
    if "model" in roles or "value" in roles:
        lacking = "value" if model else "model"
        raise CellError(f"a long table needs a column of {lacking}s too; name it with --{lacking}")
    return None


def _forecast_keys(others: pl.DataFrame, named: Named, models: pl.Series, epochs: list[str]) -> list[pl.Series]:
    """The columns that say what a row forecasts."""
    given = {*named.roles.values(), *named.series, *epochs}
    is_key = {
        c.name: c.name in given or holds_dates(c) or is_called(c.name, "place", "horizon", "class") for c in others
    }
    keys = [tidy(column) for column in others if is_key[column.name]]
    keys = [to_levels(key) if key.name == named.roles.get("level") else key for key in keys]
    keys += map(
        tidy, others.select(telling_apart([models, *keys], [c for c in others if not is_key[c.name] and may_label(c)]))
    )
    for name in called([key.name for key in keys], "origin", "run", "stamp"):  # each model may have its own
        rest = [key for key in keys if key.name != name]
        if count_distinct([models, *rest]) == count_distinct([models, *keys]):
            keys = rest
    return keys or [pl.DataFrame([models]).select(pl.int_range(pl.len()).over(models.name)).to_series()]


def _shared_cells(
    column: pl.Series, places: Integers, firsts: Integers, named: Named, asked: Asked, epochs: list[str]
) -> pl.Series | None:
    """Each forecast's cell, unless the models disagree on it. Of their dates, the earliest is the safe one."""
    cells = column.gather(firsts)
    if cells.gather(places).eq_missing(column).all():
        return cells
    rows = pl.DataFrame({"place": places, "cell": column})
    if column.name == named.roles.get("target"):
        rows = rows.group_by("place").agg(pl.col("cell").drop_nulls().first()).sort("place")
        return None if (rows["cell"].gather(places) != column).any() else rows["cell"].alias(column.name)
    if holds_dates(column) or column.name in epochs:
        rows = rows.with_columns(when=to_times(column, asked.day_first)).sort("when", nulls_last=True)
        return rows.unique("place", keep="first").sort("place")["cell"].alias(column.name)
    return None


def _as_enum(models: pl.Series, places: Integers) -> pl.Series:
    """Names that differ only as typing does, and never in one forecast, are one model under its usual spelling."""
    counts = models.drop_nulls().value_counts(name="\0").sort("\0", models.name)
    usual = {name_key(name).rstrip("."): name for name in counts[models.name]}
    if len(usual) < counts.height:
        merged = models.replace({name: usual[name_key(name).rstrip(".")] for name in counts[models.name]})
        if count_distinct([pl.Series(places), merged]) == count_distinct([pl.Series(places), models]):
            models = merged
    names = models.drop_nulls().unique(maintain_order=True)
    return models.fill_null(names[0]).cast(pl.Enum(names))


def _by_model(
    frame: pl.DataFrame, value: str, places: Integers, height: int, models: pl.Series
) -> Mapping[str, pl.DataFrame]:
    """The value, and any columns named by a bare quantile level, for each model."""
    levels = {name: spelt[1] for name in frame.columns if name[:1] == "0" and (spelt := quantile_of(name))}
    suffixes = {value: ""} | {name: f"-q{level:g}" for name, level in levels.items() if name != value}
    return {
        name: pivoted(places, height, models, to_numbers(frame[name])).select(pl.all().name.suffix(suffix))
        for name, suffix in suffixes.items()
    }


def widened(frame: pl.DataFrame, named: Named, asked: Asked) -> Wide | None:
    """`None` if the table is not long. If it is, `named` gets the model and the value."""
    if (layout := _layout(frame, named)) is None:
        return None
    model, value = layout
    models = labels_as_text(tidy(frame[model]))
    others, target = frame.drop(model, value), named.roles.get("target")
    time = next(filter(holds_dates, others.select(named.columns("time") or others.columns)), None)
    epochs = [] if time is None else [column.name for column in epochs_beside(time, others, named, asked.day_first)]
    epochs += [name for name in named.columns("cutoff") if may_be_epochs(others[name])]
    keys = _forecast_keys(others.drop(*named.columns("target"), *named.reserved, strict=False), named, models, epochs)
    firsts, places = places_of(first_rows(keys))
    key_names = [key.name for key in keys]
    shared = {
        column.name: column.gather(firsts)
        if column.name in key_names
        else _shared_cells(column, places, firsts, named, asked, epochs)
        for column in others
    }
    if target is not None and shared[target] is None:
        if not named.columns("model", "value") and not share_outcomes(keys, frame[target]):
            return None  # such as a model of car, with sales of its own
        if holds_numbers(frame[target]):
            to_numbers(frame[target])  # a cell that is no number is the likelier fault
        differs = frame[target].gather(firsts).gather(places) != frame[target]
        refuse_first(differs, frame[target], "the outcome {} differs from another model's for the same forecast")
        raise CellError("the models have different outcomes for the same forecast", column=target)
    valued = to_numbers(frame[value]).is_not_null()
    refuse_first(models.is_null() & valued, frame[model], "this row has a forecast, but this cell is empty")
    if not models.count():
        return None
    by_model = _by_model(frame, value, places, len(firsts), _as_enum(models, places))
    forecasts = pl.concat(by_model.values(), how="horizontal")
    kept = [cells for name, cells in shared.items() if cells is not None and name not in by_model]
    if clashes := [cells.name for cells in kept if cells.name in forecasts.columns]:
        raise CellError(f"a model is called {clashes[0]!r}, as a column is; rename one", column=model)
    named.roles |= {"model": model, "value": value}
    dropped = [name for name, cells in shared.items() if cells is None and name not in by_model]
    return Wide(frame=pl.DataFrame([*kept, *forecasts]), firsts=firsts, models=forecasts.columns, dropped=dropped)
