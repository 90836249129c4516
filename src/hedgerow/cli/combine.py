"""`hedgerow combine`: its flags."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.flags import READING, Decimal, Encoding, Sheet, option, reading_options

_COLUMNS, _LEARNING, _OUTPUT = "Columns", "Learning", "Output"


def _levels(text: str | None) -> list[float] | str | None:
    if text is None or text.strip().lower() == "all":
        return text and "all"
    try:
        return [float(level) for level in text.replace(",", " ").split()]
    except ValueError:
        raise ValueError(f"--quantiles takes levels such as 0.1,0.5,0.9, or all, not {text!r}") from None


def combine(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE|HUB", help="CSV, TSV, Parquet or xlsx, wide or long; a hub's folder; - for standard input."
        ),
    ],
    target: Annotated[str, option(_COLUMNS, "COL", "The outcomes. Default: y.")] = "y",
    time: Annotated[str | None, option(_COLUMNS, "COL", "Each row's time. Default: time, ds or the dates.")] = None,
    cutoff: Annotated[
        str | None, option(_COLUMNS, "COL", "When each forecast was made. Default: earlier dates.")
    ] = None,
    horizon: Annotated[str | None, option(_COLUMNS, "COL", "How many steps ahead each forecast is.")] = None,
    fold: Annotated[str | None, option(_COLUMNS, "COL", "The window of the backtest that each row is in.")] = None,
    series: Annotated[
        list[str] | None, option(_COLUMNS, "COL,...", "Each row's series. Default: the labels that tell rows apart.")
    ] = None,
    model: Annotated[str | None, option(_COLUMNS, "COL", "In a long table, each row's model. Default: model.")] = None,
    value: Annotated[str | None, option(_COLUMNS, "COL", "In a long table, the forecasts. Default: value.")] = None,
    actuals: Annotated[str | None, option(_COLUMNS, "FILE", "The outcomes, as a second table.")] = None,
    experts: Annotated[list[str] | None, option(_COLUMNS, "NAME,...", "Combine only these columns or models.")] = None,
    benchmark: Annotated[
        list[str] | None, option(_COLUMNS, "NAME,...", "Score these, but do not combine them.")
    ] = None,
    ignore: Annotated[list[str] | None, option(_COLUMNS, "NAME,...", "Leave these columns or models alone.")] = None,
    loss: Annotated[
        str | None,
        option(_LEARNING, "NAME", "square (default), absolute, percentage, log, or pinball_0.9 for any level."),
    ] = None,
    method: Annotated[
        str | None, option(_LEARNING, "NAME", "auto (default), mlpol, or a potential such as shannon.")
    ] = None,
    quantiles: Annotated[str | None, option(_LEARNING, "LEVELS", "Combine quantiles: 0.1,0.5,0.9 or all.")] = None,
    pool: Annotated[
        bool | None,
        option(
            _LEARNING, " ", "One set of weights for all series, or none shared. Default: learnt.", "--pool/--no-pool"
        ),
    ] = None,
    by: Annotated[str | None, option(_LEARNING, "COL", "Separate weights for each value of this column.")] = None,
    delay: Annotated[
        str | None, option(_LEARNING, "STEPS", "How late outcomes are known: time steps, or a duration such as 2d.")
    ] = None,
    state: Annotated[Path | None, option(_LEARNING, "FILE", "Resume from this file, and keep it up to date.")] = None,
    accept_gap: Annotated[
        bool, option(_LEARNING, " ", "With a state: a long jump in the times is real.", "--accept-gap")
    ] = False,
    scheduler: Annotated[str | None, option(_LEARNING, "ADDRESS", "Run the series on this Dask cluster.")] = None,
    out: Annotated[
        Path | None, option(_OUTPUT, "FILE", "Write the forecasts: .csv, .tsv, .parquet, .xlsx, or - to print CSV.")
    ] = None,
    report: Annotated[Path | None, option(_OUTPUT, "FILE.html", "Write a report with figures.")] = None,
    as_json: Annotated[bool, option(_OUTPUT, " ", "Print the summary as JSON.", "--json")] = False,
    day_first: Annotated[
        bool | None, option(READING, " ", "How to read a date such as 03/04/2024.", "--day-first/--month-first")
    ] = None,
    na: Annotated[
        list[str] | None, option(READING, "WORD", "Another word for an empty cell. It can be repeated.")
    ] = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
) -> None:
    """Combine several models' forecasts into one, with no look-ahead and a certificate of its regret.

    Try: hedgerow examples && hedgerow combine examples/economy.csv --report report.html
    """
    # Nothing here multiplies large matrices, and BLAS's idle threads would spin on the other cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Polars keeps freed memory for over a second, by when the next step has asked for its own.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "dirty_decay_ms:100,muzzy_decay_ms:0")
    from hedgerow.cli.combine_reading import reading_ahead

    reading = reading_options(decimal, sheet, encoding) | {"na": na or ()}
    columns: dict[str, object] = {
        "target": target,
        "time": time,
        "cutoff": cutoff,
        "horizon": horizon,
        "fold": fold,
        "series": series,
    }
    columns |= {"model": model, "value": value, "experts": experts, "benchmark": benchmark, "ignore": ignore}
    learning = {"loss": loss, "method": method, "quantiles": _levels(quantiles), "pool": pool, "by": by, "delay": delay}
    options = {**columns, **learning, "day_first": day_first, "na": na, "scheduler": scheduler}
    with reading_ahead(file, reading, options) as given:
        from hedgerow.cli.combine_job import Destinations, run
    destinations = Destinations(out=out, report=report, state=state, accept_gap=accept_gap, as_json=as_json)
    run(file, given, actuals, destinations, reading, options)
