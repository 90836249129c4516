"""The journal's rows as the scores and the report take them."""

from __future__ import annotations

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.memory import Head
from hedgerow.forecasting.daily.rows import BENCHMARK, FORECAST, WEIGHT, matrix_of, names_in
from hedgerow.forecasting.inputs.entries import Entries
from hedgerow.forecasting.methods.events import batch_of
from hedgerow.forecasting.methods.method import Method
from hedgerow.forecasting.scoring.history import history_of, rows_to_watch
from hedgerow.forecasting.scoring.record import Record
from hedgerow.forecasting.scoring.result import History


def own_keys(rows: pl.DataFrame, head: Head) -> pl.DataFrame:
    """The rows' identities, with their times off the clock."""
    keys = rows.select(head.setup["keys"])
    return keys.with_columns(head.off_clock(times) for times in keys if times.name in ("time", "cutoff"))


def record_of(rows: pl.DataFrame, head: Head) -> Record:
    entries = Entries(
        keys=own_keys(rows, head),
        experts=tuple(head.experts),
        forecasts=matrix_of(rows, FORECAST, head.experts),
        outcomes=rows["outcome"].to_numpy(writable=True),
        has_forecast=np.ones(rows.height, np.bool_),
        benchmarks={name: rows[BENCHMARK + name].to_numpy() for name in names_in(rows, BENCHMARK)},
    )
    return Record(
        entries=entries,
        issued=rows["issued"].to_numpy(writable=True),
        loss=head.setup["loss"],
        level=head.setup["level"],
        points=head.setup["shape"] == "intervals",
        delay=head.setup["delay"],
        horizons=rows["horizon"].to_numpy(),
    )


def history_of_runs(rows: pl.DataFrame, record: Record, head: Head, method: Method) -> History:
    """The course of all runs, as far as the journal has the models' forecasts."""
    entries, times = record.entries, record.entries.keys["time"]
    batch = batch_of(head.groups_of(rows), entries.forecasts, entries.outcomes, np.zeros(0, method.note))
    batch = batch._replace(predictions=record.issued)
    has_models = ~np.isnan(entries.forecasts).all(axis=1)
    weights = matrix_of(rows, WEIGHT, head.experts)
    watched = rows_to_watch(np.flatnonzero(~np.isnan(weights).all(axis=1)), times)
    scored = np.flatnonzero(has_models & ~np.isnan(batch.outcomes))
    return history_of(scored, batch, method, times, watched, np.nan_to_num(weights[watched]))
