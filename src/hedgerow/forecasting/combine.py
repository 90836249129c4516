"""Combining the forecasts in a table."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from typing import Any, Literal

from hedgerow.forecasting.daily import run as daily
from hedgerow.forecasting.daily.journal import Journal
from hedgerow.forecasting.daily.migrations import open_journal
from hedgerow.forecasting.daily.state_file import StateFile
from hedgerow.forecasting.inputs.entries import entries_of
from hedgerow.forecasting.inputs.given import Given, Part
from hedgerow.forecasting.inputs.keywords import naming_keywords
from hedgerow.forecasting.inputs.preparation import Prepared
from hedgerow.forecasting.inputs.roles import Asked
from hedgerow.forecasting.methods.catalogue import as_loss, as_method
from hedgerow.forecasting.running.cutoffs import with_cutoffs
from hedgerow.forecasting.running.engine import Findings, Settings, combination_of, run_table
from hedgerow.forecasting.running.schedule import Delay, as_delay
from hedgerow.forecasting.scoring.result import Combination
from hedgerow.support.checks import Floats
from hedgerow.support.executors import open_executor
from hedgerow.support.files import PathLike

Names = str | Iterable[str] | None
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


def as_settings(
    loss: str | None, method: Any, quantiles: Quantiles, pool: bool | None, delay: Delay, history: bool
) -> Settings:
    """Check the options that do not depend on the table. `None` stands for the default."""
    loss, method = "square" if loss is None else loss, "auto" if method is None else method
    name, level = as_loss(loss)
    if as_levels(quantiles) is not None:
        if loss.lower() not in ("square", "pinball"):
            raise ValueError(f"quantiles are combined under pinball loss at their own levels, not under {loss} loss")
        name = "pinball"
    return Settings(
        loss=name,
        level=level,
        method=as_method(method),
        pool=None if pool is None else bool(pool),
        delay=as_delay(delay),
        history=history,
        quantiles=as_levels(quantiles),
    )


def as_asked(loss: str | None, quantiles: Quantiles, delay: Delay, **columns: Any) -> Asked:
    """Check the options that say how to read the table."""
    for option in ("series", "experts", "ignore", "benchmark", "na"):
        if (names := columns.pop(option, None)) is not None:
            columns[option] = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    columns["na"] = list(map(str, columns.get("na", ())))
    return Asked(
        **columns,
        quantiles=as_levels(quantiles),
        delay=None if delay is None else as_delay(delay),
        any_loss=loss is None or loss.lower() in ("square", "pinball"),
    )


def settings_for(prepared: Prepared, output_type: str | None, settings: Settings) -> Settings:
    """The loss that suits what the table forecasts."""
    if prepared.roles.quantile_experts:
        return dataclasses.replace(settings, loss="pinball")
    if output_type == "median":
        return dataclasses.replace(settings, loss="absolute")
    return dataclasses.replace(settings, loss="square") if output_type and settings.loss == "pinball" else settings


def _journals(main: Journal, types: Sequence[str | None]) -> list[Journal]:
    """A journal holds one loss, so each further output type of a hub has its own."""
    record = daily.earlier_record(main)
    own = types[0] if record is None or types == [None] else record.get("output_type")
    return [main if name == own else Journal(main.file, str(name)) for name in types]


def _run(
    prepared: Prepared, journal: Journal | None, settings: Settings, workers: Executor, accept_gap: bool
) -> tuple[Floats, Findings]:
    entries, roles = entries_of(prepared, settings.loss), prepared.roles
    if journal is None:
        return run_table(with_cutoffs(entries, roles), roles, settings, workers)
    return daily.run_day(journal, entries, roles, settings, workers, accept_gap)


@naming_keywords()
def combine(
    frame: Any,
    target: str = "y",
    time: str | None = None,
    cutoff: str | None = None,
    series: Names = None,
    loss: str | None = None,
    method: Any = None,
    quantiles: Quantiles = None,
    pool: bool | None = None,
    *,
    horizon: str | None = None,
    fold: str | None = None,
    model: str | None = None,
    value: str | None = None,
    actuals: Any = None,
    experts: Names = None,
    benchmark: Names = None,
    ignore: Names = None,
    na: Names = None,
    by: str | None = None,
    delay: Delay = None,
    day_first: bool | None = None,
    state: PathLike | None = None,
    accept_gap: bool = False,
    deliver: Callable[[Combination], object] | None = None,
    history: bool = False,
    executor: Any = None,
    scheduler: str | None = None,
) -> Combination:
    """Combine a table's forecasts row by row, each from the outcomes that were known when it was made.

    A row may use outcomes whose time is at or before its cutoff; with no cutoffs, those of strictly earlier times;
    with no times, those of earlier rows. Rows less than a day apart are taken as day-ahead forecasts, unless a column
    or `delay` says otherwise. The rows may come in any order. Columns that are not named take their roles from their
    own names and values, and `print(result)` names any that are left out.

    Args:
        frame: A pandas, Polars or Arrow table: wide, with a column for each expert, or long. Or the path of a hub.
        target: The column of outcomes. A row with none yet still gets a forecast.
        time: The column of times; by default `time`, `ds`, or the dates that the forecasts are about.
        cutoff: The column that says when each forecast was made; by default `cutoff`, or dates before the time.
        series: The columns that name each row's series; by default those that tell apart the rows of one time.
        loss: "square" (the default), "absolute", "percentage", "log", or "pinball_0.9" for any one level.
        method: "auto" (the default), "mlpol", or any potential.
        quantiles: Levels to combine under pinball loss, or "all" for those that the table has.
        pool: True for one set of weights, and False for series that learn alone. By default "auto" learns how much
            to share, and the other methods share nothing.
        horizon: The column of steps ahead, where there are no cutoffs.
        fold: The column that numbers the windows of a backtest, where there are no cutoffs.
        model: In a long table, the column that names each row's model; by default `model` or `model_id`.
        value: In a long table, the column of forecasts; by default `value` or `forecast`.
        actuals: The outcomes, as a second table or a file. A column `as_of` dates their revisions.
        experts: The only columns or models to combine.
        benchmark: Columns or models to score but not to combine.
        ignore: Columns or models to leave alone.
        na: More words for an empty cell.
        by: A column, such as the hour, with separate weights for each of its values.
        delay: How much later outcomes become known: a number of time steps, or a duration such as "2d".
        day_first: Whether dates such as 03/04/2024 put the day first, where the column cannot show it.
        state: A file in which to keep what was learnt and issued, from one run to the next. Options that are not
            given come from it.
        accept_gap: With a state, whether a long jump in the times is real, as between seasons, and no mistake.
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
    options = {"loss": loss, "method": method, "quantiles": as_levels(quantiles), "pool": pool, "delay": delay}
    settings = as_settings(**options, history=history)
    columns = {"target": target, "time": time, "cutoff": cutoff, "horizon": horizon, "fold": fold, "by": by}
    columns |= {"model": model, "value": value}
    names = {"series": series, "experts": experts, "benchmark": benchmark, "ignore": ignore, "na": na}
    with contextlib.ExitStack() as stack:
        main = None if state is None else open_journal(stack.enter_context(StateFile(state, settings.method)))
        if main is not None:
            options |= {name: value for name, value in daily.earlier_options(main).items() if options[name] is None}
            settings = as_settings(**options, history=history)
        asked = as_asked(
            options["loss"], options["quantiles"], options["delay"], **columns, **names, day_first=day_first
        )
        given = Given(frame, actuals, asked)
        journals = [] if main is None else _journals(main, given.output_types)
        workers = stack.enter_context(open_executor(executor, scheduler))
        parts, results = list[Part](), {}
        for at, output_type in enumerate(given.output_types):
            journal = journals[at] if journals else None
            prepared = given.prepared(output_type, (daily.earlier_record(journal) or {}) if journal else None)
            own = settings_for(prepared, output_type, settings)
            issued, findings = _run(prepared, journal, own, workers, accept_gap)
            parts.append(given.part(prepared, issued))
            results[output_type] = combination_of(findings, None, len(prepared.places), prepared.roles, own)
            del prepared, issued  # as large as the table, and `deliver` may need the room
        combined, rows = given.combined(parts)
        first, *others = results
        result = dataclasses.replace(
            results[first],
            frame=combined,
            rows=rows,
            others={str(name): dataclasses.replace(results[name], frame=combined) for name in others},
        )
        if deliver is not None:
            deliver(result)
        if main is not None:
            main.file.commit()
    return result
