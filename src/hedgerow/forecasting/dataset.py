"""Combining a Parquet data set whose series are read and combined by the workers of a cluster."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.combine import Quantiles, as_asked, as_settings, settings_for
from hedgerow.forecasting.inputs.entries import entries_of, output_columns
from hedgerow.forecasting.inputs.keywords import naming_keywords
from hedgerow.forecasting.inputs.preparation import prepare
from hedgerow.forecasting.inputs.roles import Asked, Roles
from hedgerow.forecasting.running.cutoffs import with_cutoffs
from hedgerow.forecasting.running.engine import Findings, Settings, combination_of, run_table
from hedgerow.forecasting.running.schedule import Delay
from hedgerow.forecasting.scoring.ledger import Ledger
from hedgerow.forecasting.scoring.result import Combination
from hedgerow.support.executors import open_executor, workers_of
from hedgerow.support.files import PathLike
from hedgerow.tables.cells import CellError, is_text, renumbered
from hedgerow.tables.columnar import any_time_zone, collected, scan_parquet

ROWS_PER_PART = 2_000_000
SAMPLE_ROWS = 10_000
"""The columns take their roles from this many first rows."""
_ROW = "\0row"


def _combine_part(
    source: str, labels: pl.Series, asked: Asked, record: Mapping[str, Any], settings: Settings
) -> tuple[pl.DataFrame, Findings, Roles]:
    """On a worker: read the rows of some series, and combine them."""
    wanted = pl.col(labels.name).is_in(labels.implode(), nulls_equal=True)
    table = collected(scan_parquet(source).with_row_index(_ROW).filter(wanted))
    rows = table.drop_in_place(_ROW)
    with renumbered(rows):
        prepared = prepare(table, asked, record=record)
        entries = with_cutoffs(entries_of(prepared, settings.loss), prepared.roles)
    issued, findings = run_table(entries, prepared.roles, settings, None)
    suspects = [dataclasses.replace(suspect, row=rows[suspect.row]) for suspect in findings.suspects]
    forecasts = output_columns(prepared, issued).with_columns(rows)
    return forecasts, dataclasses.replace(findings, suspects=suspects), prepared.roles


def _split(counts: pl.DataFrame, series: str, workers: int) -> list[pl.Series]:
    """Runs of neighbouring labels with about equal rows, so that each worker can pass over most files."""
    labels = counts[series]
    name = labels.cast(pl.String).str.strip_chars().str.normalize("NFC") if is_text(labels) else labels
    table = pl.DataFrame({"label": labels, "name": name, "rows": counts[_ROW].cast(pl.Int64)}).sort("name")
    rows = int(table["rows"].sum())
    parts = max(workers, -(-rows // ROWS_PER_PART))
    table = table.with_columns(part=((pl.col("rows").cum_sum() - pl.col("rows")) * parts // rows).min().over("name"))
    return [part["label"].alias(series) for part in table.partition_by("part")]


def _merged(parts: list[Findings]) -> Findings:
    ledger, mixers = Ledger(0, 0), parts[0].mixers.part(slice(0))
    for name in ("lanes", "scalars", "levels"):
        setattr(mixers, name, np.concatenate([getattr(part.mixers, name) for part in parts]))
    ledger.sums = np.concatenate([part.ledger.sums for part in parts])
    ledger.totals = np.concatenate([part.ledger.totals for part in parts])
    products = [part.products for part in parts if part.products is not None]
    return Findings(
        experts=parts[0].experts,
        labels=pl.concat([part.labels for part in parts]),
        mixers=mixers,
        ledger=ledger,
        weights=np.concatenate([part.weights for part in parts]),
        bias=np.concatenate([part.bias for part in parts]),
        suspects=sorted((suspect for part in parts for suspect in part.suspects), key=lambda suspect: suspect.row),
        opening=np.sum([part.opening for part in parts if part.opening is not None], axis=0),
        products=np.sum(products, axis=0) if len(products) == len(parts) else None,
    )


@naming_keywords()
def combine_dataset(
    path: PathLike,
    *,
    loss: str = "square",
    method: Any = "auto",
    quantiles: Quantiles = None,
    delay: Delay = None,
    executor: Any = None,
    scheduler: str | None = None,
    **columns: Any,
) -> Combination:
    """As `combine`, for a Parquet file, folder or pattern that every worker can open under the same path.

    Each worker reads its own series, and sends back only their forecasts and totals. The result's `frame` is a Polars
    `LazyFrame`. `columns` takes `target`, `time`, `series` and the other options that give columns their roles.
    The table must be wide, and hold its own outcomes.
    """
    context = getattr(executor, "_mp_context", None)  # a process pool has no public way to tell
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            'Polars hangs in a forked worker; give the pool mp_context=multiprocessing.get_context("spawn")'
        )
    asked = as_asked(loss, quantiles, delay, **columns)
    settings = as_settings(loss, method, asked.quantiles, False, delay, False)
    source = str(path) if "://" in str(path) else str(Path(path).absolute())
    sample = prepare(collected(scan_parquet(source).head(SAMPLE_ROWS)), asked, record={})
    roles, settings = sample.roles, settings_for(sample, None, settings)
    if roles.model:
        raise CellError("workers cannot share a long table; combine it in memory")
    if roles.series is None:
        raise CellError("workers share a data set by series, and this one has none; name the column with --series")
    asked = dataclasses.replace(asked, experts=roles.forecast_columns)
    record: dict[str, Any] = sample.record | {"labels": {}}
    counts = collected(scan_parquet(source).group_by(roles.series_columns[0]).len(_ROW))
    with open_executor(executor, scheduler) as workers:
        labels = _split(counts, roles.series_columns[0], workers_of(workers))
        tasks = [workers.submit(_combine_part, source, part, asked, record, settings) for part in labels]
        forecasts, findings, found_roles = zip(*(task.result() for task in tasks), strict=True)
    by_level = {level: models for own in found_roles for level, models in own.quantile_experts.items()}
    roles = dataclasses.replace(roles, quantile_experts=dict(sorted(by_level.items())))
    added = pl.concat(forecasts).sort(_ROW).drop(_ROW)
    with any_time_zone():
        frame = pl.concat([scan_parquet(source).drop(added.columns, strict=False), added.lazy()], how="horizontal")
    return combination_of(_merged(list(findings)), frame, added.height, roles, settings)
