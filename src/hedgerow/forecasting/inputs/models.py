"""The experts and the benchmarks: by the flags, then as in a state's earlier runs, then by their values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from hedgerow.forecasting.inputs.experts import CALENDAR, INTERVAL_END, NOT_NUMBERS, TEXT, left_out
from hedgerow.forecasting.inputs.keys import Keys
from hedgerow.forecasting.inputs.leaks.finding import leaking_columns
from hedgerow.forecasting.inputs.names import quantile_of
from hedgerow.forecasting.inputs.reading import Reading
from hedgerow.forecasting.inputs.roles import found_columns, require_column, require_columns
from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS
from hedgerow.tables.cells import CellError, to_numbers

NOT_ASKED, OTHER_QUANTILE = "not among the experts asked for", "not one of the quantiles asked for"
NO_MODEL, VARIES_BY_MODEL = "not one of the models", "not the same for every model"
PROVISIONAL = {NOT_ASKED, OTHER_QUANTILE, NO_MODEL, VARIES_BY_MODEL, TEXT, NOT_NUMBERS, INTERVAL_END}
"""A state does not remember these reasons, since such a column may hold forecasts tomorrow."""
_BAD_CELL = "; correct it, empty the cell, or leave the column out with --ignore"


class Models(NamedTuple):
    experts: pl.DataFrame
    benchmarks: pl.DataFrame
    ignored: dict[str, str]
    """Why each other column is left out, in the table's order."""


def read_models(reading: Reading, keys: Keys, of_long_table: Sequence[str]) -> Models:
    """`of_long_table` names the columns that a long table's models became."""
    table, named, asked = reading.table, reading.named, reading.asked
    benchmarks = _benchmarks(reading)
    ignored = dict.fromkeys(require_columns(table.columns, asked.ignore, "ignore"), "as asked")
    ignored |= dict.fromkeys(reading.of_calendar, CALENDAR)
    chosen = [name for name in require_columns(table.columns, asked.experts or (), "experts") if name not in benchmarks]
    taken = {*ignored, *benchmarks, *chosen, *reading.time_parts.values(), *named.columns("by")}
    free = named.free(table).drop(*taken, strict=False)
    if asked.experts is not None:
        ignored |= dict.fromkeys(free.columns, NOT_ASKED)
    else:
        if of_long_table:
            ignored |= {name: NO_MODEL for name in free.columns if name not in of_long_table}
            free = free.select(name for name in free.columns if name in of_long_table)
        ignored |= _left_out(reading, keys, free, are_models=bool(of_long_table))
        chosen = [name for name in free.columns if name not in ignored]
    return Models(
        experts=_as_forecasts(table, chosen) if chosen else _absent_experts(reading, ignored),
        benchmarks=_as_forecasts(table, benchmarks),
        ignored={name: ignored[name] for name in table.columns if name in ignored},
    )


def _benchmarks(reading: Reading) -> list[str]:
    """Among quantiles, a model's name stands for all its columns."""
    columns, asked = reading.table.columns, reading.asked
    found = found_columns(columns, reading.earlier.benchmarks)
    for name in asked.benchmark:
        levels = [column for column in columns if (spelt := quantile_of(column)) and spelt[0] == name]
        if levels and asked.quantiles is not None:
            found += [*levels, *found_columns(columns, [name])]
        else:
            found.append(require_column(columns, name, "benchmark"))
    return list(dict.fromkeys(found))


def _left_out(reading: Reading, keys: Keys, free: pl.DataFrame, are_models: bool) -> dict[str, str]:
    """An expert of earlier runs stays one, unless it had too few outcomes then to show that it leaks them."""
    earlier, untested, outcomes = reading.earlier.columns, reading.earlier.untested, keys.outcomes["outcome"]
    known, found = [name for name in free.columns if earlier.get(name)], {}
    if len(known) < free.width:
        in_columns = reading.asked.quantiles is not None and "level" not in reading.named.roles
        reasons = {name: "as in earlier runs" for name in free.columns if name in earlier}
        reasons |= left_out(free, outcomes, keys.frame, in_columns, are_models)
        found = {name: reason for name, reason in reasons.items() if name not in known}
    if set(untested) & set(known):
        leaks = leaking_columns(free[known], outcomes, keys.frame)
        found |= {name: reason for name, reason in leaks.items() if name in untested}
    if reading.keeps_state:
        doubtful = [name for name in free.columns if name in untested or name not in known]
        tested = [name for name in doubtful if free[name].filter(outcomes.is_not_null()).count() >= 2 * ENOUGH_ROWS]
        reading.untested = sorted({*untested, *doubtful} - {*tested, *found})
    return found


def _as_forecasts(table: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([to_numbers(table[name], _BAD_CELL) for name in names])


def _absent_experts(reading: Reading, ignored: dict[str, str]) -> pl.DataFrame:
    """With a state, a table may bring only outcomes."""
    table, earlier = reading.table, reading.earlier.columns
    if absent := [name for name, was_expert in earlier.items() if was_expert and name not in table.columns]:
        return pl.DataFrame(schema=dict.fromkeys(absent, pl.Float64)).clear(table.height)
    reasons = "".join(f"; {name!r} is {reason}" for name, reason in list(ignored.items())[:4])
    raise CellError(f"no column holds forecasts{reasons}; name the experts with --experts")
