"""Combining the forecasts in a table."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from hedgerow.forecasting.daily import run as daily
from hedgerow.forecasting.daily.state_file import StateFile
from hedgerow.forecasting.inputs.entries import entries_of, output_columns
from hedgerow.forecasting.inputs.keywords import naming_keywords
from hedgerow.forecasting.inputs.preparation import prepare
from hedgerow.forecasting.methods.mixers import as_loss, as_method
from hedgerow.forecasting.running.cutoffs import with_cutoffs
from hedgerow.forecasting.running.engine import Settings, combination_of, run_table
from hedgerow.forecasting.running.schedule import Delay, as_delay
from hedgerow.forecasting.scoring.result import Combination
from hedgerow.support.executors import open_executor
from hedgerow.support.files import PathLike
from hedgerow.tables.frames import to_polars, with_forecasts

Quantiles = float | Iterable[float] | Literal["all", True] | None


def as_levels(quantiles: Quantiles) -> Sequence[float] | Literal["all"] | None:
    """The levels as `prepare` takes them."""
    if quantiles is None or quantiles is False:
        return None
    if quantiles is True or isinstance(quantiles, str):
        if quantiles not in (True, "all"):
            raise ValueError(f"quantiles must be a list of levels, such as [0.1, 0.9], or 'all', not {quantiles!r}")
        return "all"
    return [quantiles] if isinstance(quantiles, numbers.Real | float) else list(quantiles)


def as_settings(loss: str, method: Any, quantiles: Quantiles, pool: bool, delay: Delay, history: bool) -> Settings:
    """Check the options that do not depend on the table."""
    name, level = as_loss(loss)
    if as_levels(quantiles) is not None:
        if loss.lower() not in ("square", "pinball"):
            raise ValueError(f"quantiles are combined under pinball loss at their own levels, not under {loss} loss")
        name = "pinball"
    return Settings(
        loss=name, level=level, method=as_method(method), pool=bool(pool), delay=as_delay(delay), history=history
    )


@naming_keywords()
def combine(
    frame: Any,
    target: str = "y",
    time: str | None = None,
    cutoff: str | None = None,
    series: str | None = None,
    loss: str = "square",
    method: Any = "auto",
    quantiles: Quantiles = None,
    pool: bool = False,
    *,
    experts: Iterable[str] | None = None,
    ignore: Iterable[str] | None = None,
    by: str | None = None,
    delay: Delay = None,
    day_first: bool | None = None,
    state: PathLike | None = None,
    deliver: Callable[[Combination], object] | None = None,
    history: bool = False,
    executor: Any = None,
    scheduler: str | None = None,
) -> Combination:
    """Combine a table's forecasts row by row, each from the outcomes that were known when it was made.

    A row may use outcomes whose time is at or before its cutoff; with no cutoffs, those of strictly earlier times;
    with no times, those of earlier rows. The rows may come in any order. Forecasts of the future may leave their
    cutoff empty, and with a state they need no column of outcomes or cutoffs.

    Args:
        frame: A pandas, Polars or Arrow table with one column for each expert. An empty cell is asleep.
        target: The column of outcomes. A row with none yet still gets a forecast.
        time: The column of times; by default `time`, `ds`, or the one column of dates.
        cutoff: The column that says when each forecast was made; by default `cutoff`.
        series: The column that names each row's series; by default `unique_id`.
        loss: "square", "absolute", "percentage", "log", or "pinball_0.9" for any one level.
        method: "auto", "mlpol", or any potential.
        quantiles: Levels to combine under pinball loss, or "all" for those that the table has.
        pool: Whether all series share one set of weights.
        experts: The only columns to combine.
        ignore: Columns to leave alone.
        by: A column, such as the hour, with separate weights for each of its values.
        delay: How much later outcomes become known: a number of time steps, or a duration such as "2d".
        day_first: Whether dates such as 03/04/2024 put the day first, where the column cannot show it.
        state: A file in which to keep what was learnt and issued, from one run to the next.
        deliver: Called with the result before the state is committed. If it raises, the state stays as it was.
        history: Whether to keep weights, losses and regret over time, thinned for plotting.
        executor: A `concurrent.futures` executor or a Dask client; by default, threads on all cores.
        scheduler: The address of a Dask scheduler.

    Example:
        >>> import polars as pl
        >>> table = pl.DataFrame({"y": [12.0, None], "arima": [10.0, 11.0], "ets": [20.0, 21.0]})
        >>> combine(table, method="mlpol").frame["combined"].to_list()
        [15.0, 11.0]
    """
    levels = as_levels(quantiles)
    settings = as_settings(loss, method, levels, pool, delay, history)
    table = to_polars(frame, index=True)
    with contextlib.ExitStack() as stack:
        file = None if state is None else stack.enter_context(StateFile(state, parts=settings.method))
        prepared = prepare(
            table,
            target=target,
            time=time,
            cutoff=cutoff,
            series=series,
            experts=experts,
            ignore=ignore,
            by=by,
            quantiles=levels,
            day_first=day_first,
            earlier=None if file is None else daily.earlier_record(file),
        )
        roles, entries = prepared.roles, entries_of(prepared, settings.loss)
        workers = stack.enter_context(open_executor(executor, scheduler))
        if file is None:
            issued, findings = run_table(with_cutoffs(entries, roles), roles, settings, workers)
        else:
            issued, findings = daily.run_day(file, entries, roles, settings, workers)
        combined = with_forecasts(frame, output_columns(entries, issued, roles, table.height))
        del entries, prepared  # as large as the table, and `deliver` may need the room
        result = combination_of(findings, combined, table.height, roles, settings)
        if deliver is not None:
            deliver(result)
        if file is not None:
            file.commit()
    return result
