"""Opening a state, whatever its version.

A migration runs in the run's transaction, so a run that fails leaves the file at its old version.

Version 1 kept one saved object and, of each settled row, only its outcome and what was issued. These become run 0 of
the journal, with a snapshot that is never dropped, since no replay could reach behind it.
"""

from __future__ import annotations

import zlib
from typing import Any, ClassVar

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.journal import Journal
from hedgerow.forecasting.daily.memory import Head, Snapshot, frame_field
from hedgerow.forecasting.daily.records import record_of
from hedgerow.forecasting.daily.rows import FORECAST, INHERITED, NOTE, columns_of, matrix_of, no_rows, stacked
from hedgerow.forecasting.daily.state_file import SCHEMA, VERSION, StateFile
from hedgerow.forecasting.inputs.entries import Entries
from hedgerow.forecasting.methods.auto.live_net import LASTING_FIELDS
from hedgerow.forecasting.methods.events import batch_of
from hedgerow.forecasting.methods.method import Method
from hedgerow.forecasting.running.classes import holds_classes
from hedgerow.forecasting.running.groups import places_of
from hedgerow.forecasting.running.plan import in_issuing_order, timing_of, windows_of
from hedgerow.forecasting.running.schedule import NEVER
from hedgerow.forecasting.scoring import tallies
from hedgerow.forecasting.scoring.ledger import Ledger
from hedgerow.forecasting.scoring.record import as_numbers, horizons_of, numbered
from hedgerow.forecasting.scoring.sums import Sums
from hedgerow.saving.archive import Storable, from_bytes
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, Integers

_POOLED = "(pooled)"
"""Version 1 kept a pool's totals with no series."""


def open_journal(file: StateFile) -> Journal:
    """The main journal of a state, with the file brought up to date."""
    if not file.is_new:
        if file.version > VERSION:
            raise ValueError(f"{file.path} has format version {file.version}; upgrade hedgerow to open it")
        if file.version == 1:
            file.allow_migration()
            _from_version_1(file)
    return Journal(file)


class DailyMemory(Storable):
    """The saved object of version 1, as `saving.migrations` leaves it."""

    _saved: ClassVar[Fields] = {
        **{name: name for name in ("setup", "columns", "experts", "method", "ledger", "latest")},
        **{name: name for name in ("issued_until", "learnt_until", "forecasts", "notes", "spans")},
        **{name: frame_field(name) for name in ("labels", "steps", "waiting")},
    }
    setup: dict[str, Any]
    columns: dict[str, bool]
    experts: list[str]
    method: Method
    ledger: Ledger
    latest: Floats
    issued_until: Integers
    learnt_until: Integers
    forecasts: Floats
    notes: Any
    spans: Floats
    labels: pl.DataFrame | None
    steps: pl.DataFrame | None
    waiting: pl.DataFrame


def _shape_of(old: DailyMemory) -> str:
    """Version 1 did not tell shapes apart, but its waiting rows show them."""
    keys = old.waiting.select(old.setup["keys"])
    if "level" not in keys.columns:
        rows = np.ones(keys.height, np.bool_)
        entries = Entries(keys=keys, experts=(), forecasts=old.forecasts, outcomes=np.empty(0), has_forecast=rows)
        return "classes" if holds_classes(entries) else "points"
    forecasts = keys.drop("level").with_columns(columns_of(old.forecasts, FORECAST, old.experts))
    same_at_all_levels = forecasts.n_unique() == keys.drop("level").n_unique()
    return "intervals" if same_at_all_levels and set(old.experts) <= set(old.columns) else "quantiles"


def _head_of(old: DailyMemory) -> Head:
    levels = old.labels["level"].unique().sort().to_list() if old.labels is not None and "level" in old.labels else None
    head = Head(old.setup | {"shape": _shape_of(old), "quantiles": levels}, old.method.argument)
    head.run, head.labels, head.steps = INHERITED, old.labels, old.steps
    head.record = {"columns": dict(old.columns), "schedule": {"kind": "steps", "period": None}}
    if head.net and old.setup["pool"] and "series" in old.setup["keys"]:
        pooled = pl.DataFrame({"series": [_POOLED] * len(old.latest)})
        head.labels = pooled if old.labels is None else pooled.hstack(old.labels)
    head.groups_of(old.waiting)
    head.make_room(old.experts)
    head.active = [name for name, last in zip(old.experts, old.latest.T, strict=True) if not np.isnan(last).all()]
    head.spans[: len(old.latest)] = old.spans
    return head


def _rows_of(old: DailyMemory, settled: list[pl.DataFrame], head: Head) -> pl.DataFrame:
    """The waiting rows, and then the settled ones that are not among them."""
    identity, run = old.setup["keys"], pl.lit(INHERITED, pl.Int64)
    waiting = old.waiting.with_columns(columns_of(old.forecasts, FORECAST, old.experts))
    learnt = stacked([no_rows(identity), *settled]).join(waiting, on=identity, how="anti", maintain_order="left")
    rows = stacked([no_rows(identity), waiting, learnt])
    head.entries = rows.height
    return rows.with_columns(
        entry=np.arange(rows.height),
        run=run,
        arrives="time",
        horizon=horizons_of(rows.select(identity)),
        learnt="outcome",
        issued_in=run,
        settled_in=pl.when(pl.col("outcome").is_not_null()).then(run),
    )


def _sums_of(old: DailyMemory, rows: pl.DataFrame, head: Head) -> Sums | None:
    """The combination's own scores come from the rows, and its rivals' from the totals."""
    settled = rows.drop_nulls("outcome").select(no_rows(head.setup["keys"]).columns)
    if not settled.height:
        return None
    record, sums, totals = record_of(settled, head), old.ledger.sums, old.ledger.totals
    by_group = np.concatenate(
        [
            totals[:, None, [tallies.AVERAGE_LOSS, tallies.COMBINED_LOSS, tallies.ROUNDS]],
            sums[:, [tallies.EXPERT_LOSS, tallies.LOSS_BESIDE, tallies.ROUNDS_AWAKE]].swapaxes(1, 2),
        ],
        axis=1,
    )
    if old.labels is not None and "series" in old.labels.columns:
        series, places = numbered(old.labels["series"])
    else:
        series, places = pl.Series([_POOLED if "series" in rows.columns else None]), np.zeros(len(totals), np.int64)
    by_series = np.zeros((len(series), *by_group.shape[1:]))
    np.add.at(by_series, places, by_group)
    time = float(as_numbers(record.entries.keys["time"]).max())
    return Sums.of(record) + Sums.of_totals(record.loss, series, old.experts, by_series, time, record.points)


def _snapshot_of(old: DailyMemory, waiting: pl.DataFrame, head: Head) -> Snapshot:
    snapshot, method = Snapshot(head), old.method
    snapshot.run, snapshot.until = INHERITED, int(old.issued_until.max(initial=NEVER))
    snapshot.experts, snapshot.method, snapshot.ledger, snapshot.latest = old.experts, method, old.ledger, old.latest
    snapshot.issued_until, snapshot.learnt_until = old.issued_until, old.learnt_until
    method.set_shape(head.setup["shape"])
    snapshot.make_room(head)

    groups = head.groups_of(waiting)
    timing, places = (
        timing_of(waiting, method.learners[groups]),
        places_of(method, head.setup["shape"], waiting, groups),
    )
    order = in_issuing_order(waiting, timing, np.ones(waiting.height, np.bool_), places, [])
    horizons, follows = windows_of(order, timing, places)
    snapshot.predictions = waiting["prediction"].to_numpy(writable=True)
    snapshot.notes = method.notes_from(old.notes, waiting.height)
    batch = batch_of(groups, matrix_of(waiting, FORECAST, head.experts), np.empty(0), snapshot.notes)
    horizons = np.minimum(horizons, method.reach_horizons(int(horizons.max(initial=0)) + 1) - 1)
    method.adopt(batch._replace(predictions=snapshot.predictions, horizons=horizons, follows=follows), order)
    lasting = LASTING_FIELDS if head.net else ()
    snapshot.waiting = waiting.with_columns(
        pl.Series(NOTE + name, snapshot.notes[name].astype(np.float64)) for name in lasting
    )
    return snapshot


def _from_version_1(file: StateFile) -> None:
    content = b"".join(piece for (piece,) in file.ask("SELECT content FROM memory ORDER BY piece"))
    old, settled = from_bytes(content, file.parts, source=str(file.path)), []
    if not isinstance(old, DailyMemory):
        raise file.damaged(f"it holds a {type(old).__name__}")
    for checksum, chunk in file.ask("SELECT checksum, rows FROM settled ORDER BY rowid"):
        if not isinstance(chunk, bytes) or zlib.crc32(chunk) != checksum:
            raise file.damaged("a checksum does not match")
        settled.append(pl.read_parquet(chunk))
    for statement in ("DROP TABLE memory", "DROP TABLE settled", *SCHEMA):
        file.ask(statement)

    head = _head_of(old)
    rows, waiting = _rows_of(old, settled, head), old.waiting.height
    sums = _sums_of(old, rows, head)
    snapshot = _snapshot_of(old, rows[:waiting], head)
    snapshot.sums = sums
    times = as_numbers(head.off_clock(rows["time"].unique().sort()))
    head.times, head.longest_step = times, float(np.diff(times).max(initial=0.0))
    counts = {"issued": rows.height, "learnt": rows["outcome"].count(), "pending": rows["outcome"].null_count()}
    journal = Journal(file)
    journal.add_run(head, stacked([snapshot.waiting, rows[waiting:]]), counts | {"note": "all runs of version 1"})
    journal.add_snapshot(snapshot)
