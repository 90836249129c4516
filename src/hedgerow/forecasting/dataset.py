"""Combining a Parquet data set whose series are read and combined by the workers of a cluster."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import polars as pl

from hedgerow.forecasting.combine import Quantiles, as_asked, as_settings, settings_for
from hedgerow.forecasting.inputs.entries import entries_of, output_columns
from hedgerow.forecasting.inputs.keywords import naming_keywords
from hedgerow.forecasting.inputs.preparation import prepare
from hedgerow.forecasting.inputs.roles import Asked, Roles
from hedgerow.forecasting.methods.bounds import side_by_side
from hedgerow.forecasting.methods.catalogue import new_method
from hedgerow.forecasting.running.cutoffs import with_cutoffs
from hedgerow.forecasting.running.engine import Findings, Settings, TableRun, combination_of, shape_of
from hedgerow.forecasting.running.parallel import play_in_step
from hedgerow.forecasting.running.schedule import Delay
from hedgerow.forecasting.scoring.result import Combination
from hedgerow.forecasting.scoring.scorecard import Scorecard
from hedgerow.forecasting.scoring.sums import merged
from hedgerow.support.checks import Integers
from hedgerow.support.crews import crew_of
from hedgerow.support.executors import open_executor, workers_of
from hedgerow.support.files import PathLike
from hedgerow.tables.cells import CellError, is_text, renumbered
from hedgerow.tables.columnar import any_time_zone, collected, scan_parquet

ROWS_PER_PART = 2_000_000
SAMPLE_ROWS = 10_000
"""The columns take their roles from this many first rows."""
_ROW = "\0row"
_Results: TypeAlias = tuple[pl.DataFrame, Findings, Roles]


class _WorkersRun(TableRun):
    """On a worker: the rows of some series."""

    def __init__(
        self, source: str, asked: Asked, record: Mapping[str, Any], settings: Settings, labels: pl.Series
    ) -> None:
        wanted = pl.col(labels.name).is_in(labels.implode(), nulls_equal=True)
        table = collected(scan_parquet(source).with_row_index(_ROW).filter(wanted))
        self.rows = table.drop_in_place(_ROW)
        with renumbered(self.rows):
            self.prepared = prepare(table, asked, record=record)
            entries = with_cutoffs(entries_of(self.prepared, settings.loss), self.prepared.roles)
        super().__init__(entries, self.prepared.roles, settings)

    def extent(self) -> tuple[Integers, pl.Series | None, int]:
        """What workers in step must agree on: the moments, the values of `by`, and the number of horizons."""
        return self.moments(), self.labels.get_column("by", default=None), self.horizon_count

    def results(self) -> _Results:
        issued, findings = self.finish()
        suspects = [dataclasses.replace(suspect, row=self.rows[suspect.row]) for suspect in findings.find_suspects()]
        # The rows themselves stay here.
        findings = dataclasses.replace(
            findings, scorecard=Scorecard(None, findings.scorecard.sums), find_suspects=suspects.copy
        )
        forecasts = output_columns(self.prepared, issued).with_columns(self.rows)
        return forecasts, findings, self.roles


def _combine_alone(start: Callable[[pl.Series], _WorkersRun], labels: pl.Series) -> _Results:
    run = start(labels)
    run.play_alone(None)
    return run.results()


def _combine_in_step(
    workers: Executor, start: Callable[[pl.Series], _WorkersRun], labels: list[pl.Series]
) -> list[_Results]:
    with crew_of(workers, labels, start) as crew:
        moments, pools, horizons = zip(*crew.call(_WorkersRun.extent), strict=True)
        all_pools = None if pools[0] is None else pl.concat(pools).unique().sort()
        crew.call(_WorkersRun.start_learners, all_pools, max(horizons))
        play_in_step(crew, np.unique(np.concatenate(moments)))
        return crew.call(_WorkersRun.results)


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
    suspects = sorted((suspect for part in parts for suspect in part.find_suspects()), key=lambda suspect: suspect.row)
    return Findings(
        experts=parts[0].experts,
        labels=pl.concat([part.labels for part in parts]),
        bounds=side_by_side([part.bounds for part in parts]),
        uncalibrated=sum(part.uncalibrated for part in parts),
        scorecard=Scorecard(None, merged([part.scorecard.sums for part in parts])),
        weights=np.concatenate([part.weights for part in parts]),
        bias=np.concatenate([part.bias for part in parts]),
        find_suspects=suspects.copy,
    )


@naming_keywords()
def combine_dataset(
    path: PathLike,
    *,
    loss: str | None = None,
    method: Any = None,
    quantiles: Quantiles = None,
    pool: Literal[False] | None = None,
    delay: Delay = None,
    executor: Any = None,
    scheduler: str | None = None,
    **columns: Any,
) -> Combination:
    """As `combine`, for a Parquet file, folder or pattern that every worker can open under the same path.

    Each worker reads its own series, and sends back only each round's sums, and then the forecasts and totals.
    The result's `frame` is a Polars
    `LazyFrame`. `columns` takes `target`, `time`, `series` and the other options that give columns their roles.
    The table must be wide, and hold its own outcomes.
    """
    context = getattr(executor, "_mp_context", None)  # a process pool has no public way to tell
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            'Polars hangs in a forked worker; give the pool mp_context=multiprocessing.get_context("spawn")'
        )
    asked = as_asked(loss, quantiles, delay, **columns)
    settings = as_settings(loss, method, asked.quantiles, pool, delay, False)
    if settings.pool:
        raise ValueError(
            "workers cannot keep one set of weights for a data set; leave pool out, or combine it in memory"
        )
    source = str(path) if "://" in str(path) else str(Path(path).absolute())
    sample = prepare(collected(scan_parquet(source).head(SAMPLE_ROWS)), asked, record={})
    roles, settings = sample.roles, settings_for(sample, None, settings)
    if roles.model:
        raise CellError("workers cannot share a long table; combine it in memory")
    if roles.series is None:
        raise CellError("workers share a data set by series, and this one has none; name the column with --series")
    asked = dataclasses.replace(asked, experts=roles.forecast_columns)
    record: dict[str, Any] = sample.record | {"labels": {}}
    if roles.by is not None:  # the first rows may hold only one class, but a whole series has them all
        series = pl.col(roles.series_columns[0])
        first = collected(scan_parquet(source).select(series.drop_nulls().head(1))).item()
        sample = prepare(collected(scan_parquet(source).filter(series == first)), asked, record=record)
    settings = dataclasses.replace(settings, shape=shape_of(entries_of(sample, settings.loss), sample.roles))
    counts = collected(scan_parquet(source).group_by(roles.series_columns[0]).len(_ROW))
    with open_executor(executor, scheduler) as workers:
        labels = _split(counts, roles.series_columns[0], workers_of(workers))
        start = functools.partial(_WorkersRun, source, asked, record, settings)
        if new_method(settings.method, settings.loss, settings.pool).shares_rounds:
            results = _combine_in_step(workers, start, labels)
        else:
            results = [task.result() for task in [workers.submit(_combine_alone, start, part) for part in labels]]
    forecasts, findings, found_roles = zip(*results, strict=True)
    by_level = {level: models for own in found_roles for level, models in own.quantile_experts.items()}
    roles = dataclasses.replace(roles, quantile_experts=dict(sorted(by_level.items())))
    added = pl.concat(forecasts).sort(_ROW).drop(_ROW)
    with any_time_zone():
        frame = pl.concat([scan_parquet(source).drop(added.columns, strict=False), added.lazy()], how="horizontal")
    return combination_of(_merged(list(findings)), frame, added.height, roles, settings)
