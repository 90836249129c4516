"""The daily run: match a table with what earlier runs issued, learn what has arrived, and forecast what is new.

An outcome is scored as soon as it arrives, but the saved learners take it in only once a forecast is issued that may
use it. So however a table is split, its events come in the same order as in one run.
"""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.engine import Findings, Run, Settings, last_of_groups
from hedgerow.forecasting.entries import Entries, identity_of, refuse_repeats, uncrossed
from hedgerow.forecasting.events import ISSUE, KINDS
from hedgerow.forecasting.hindsight import suspects_among
from hedgerow.forecasting.memory import DailyMemory, positions_in
from hedgerow.forecasting.mixers import Batch, Mixers, method_name, rearranged
from hedgerow.forecasting.result import DailyCounts, Revision
from hedgerow.forecasting.roles import Roles
from hedgerow.forecasting.schedule import (
    clock_kind,
    clocked,
    events_of,
    grouped,
    in_issuing_order,
    in_learning_order,
    levels_of,
    off_clock,
    time_steps,
)
from hedgerow.forecasting.state_file import StateFile
from hedgerow.support.checks import Flags, Floats, Integers

SAME_OUTCOME = 1e-12
"""A relative change this small comes from writing a number out, and is no revision."""


def earlier_columns(file: StateFile) -> Mapping[str, bool]:
    """For each column of earlier tables, whether it held forecasts."""
    return file.memory.columns if file.path.exists() and isinstance(file.memory, DailyMemory) else {}


def _resume(file: StateFile, keys: pl.DataFrame, roles: Roles, settings: Settings) -> DailyMemory:
    setup: dict[str, Any] = {
        "loss": settings.loss,
        "level": settings.level,
        "method": method_name(settings.method),
        "pool": settings.pool,
        "delay": settings.delay,
        "times": clock_kind(keys),
        "keys": identity_of(keys),
    }
    memory: DailyMemory | None = file.memory
    if memory is None:
        memory = DailyMemory(setup, Mixers(settings.method, settings.loss, 0, np.empty(0)))
    for name, value in setup.items():
        if memory.setup[name] != value:
            change = f"{name} {memory.setup[name]!r}, and this run has {value!r}"
            raise ValueError(f"{file.path} was started with {change}; keep to the same, or start a new state")
    # A column that is empty today, or merely not asked for, may hold forecasts tomorrow.
    counters = {name: False for name, reason in roles.ignored.items() if reason in ("a row number or id", "as asked")}
    memory.columns |= counters | dict.fromkeys(roles.forecast_columns, True)
    return memory


def _looked_up(keys: pl.DataFrame, table: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    return keys.select(on).join(table, on=on, how="left", maintain_order="left")


def _arrivals(waiting: pl.DataFrame, keys: pl.DataFrame) -> Floats:
    """The outcome that the table gives each waiting entry: on its own row, or else on any row of the same time."""
    identity = identity_of(keys)
    own = _looked_up(waiting, keys.select(*identity, "row", "outcome"), identity)
    moment = [name for name in identity if name not in ("cutoff", "level")]
    agreed = keys.drop_nulls("outcome").group_by(moment).agg(low=pl.min("outcome"), high=pl.max("outcome"))
    shared = _looked_up(waiting, agreed.filter(pl.col("low") == pl.col("high")), moment)["low"]
    return own["outcome"].zip_with(own["row"].is_not_null(), shared).to_numpy()


def _issue_blind(memory: DailyMemory, batch: Batch, rows: Integers) -> None:
    """Issue from learners that know nothing, since the real ones know these rows' future."""
    blank = Mixers(memory.mixers.method, memory.mixers.loss, memory.mixers.experts, np.array([0.5]))
    blank.play(KINDS * rows + ISSUE, batch._replace(groups=np.zeros_like(batch.groups)))


def _count_rows(keys: pl.DataFrame, chosen: Flags, roles: Roles) -> int:
    """Entries counted as rows of a table, where one row may hold several levels."""
    if roles.level is not None or not roles.quantile_experts:
        return int(chosen.sum())
    return keys.filter(chosen).n_unique(identity_of(keys)[:-1])


def _revisions(keys: pl.DataFrame, before: pl.Series) -> tuple[Revision, ...]:
    pairs = keys.select("row", was=before, now="outcome")
    changed = pairs.filter((pl.col("now") - pl.col("was")).abs() > SAME_OUTCOME * pl.col("was").abs())
    return tuple(Revision(**row) for row in changed.unique("row").sort("row").iter_rows(named=True))


def _as_text(labels: pl.Series) -> pl.Series:
    """The label 7 may be read as text on one day, as a whole number on the next, and as 7.0 beside a blank row."""
    text = labels.cast(pl.String)
    return text.str.strip_suffix(".0") if labels.dtype.is_float() else text


def _keyed(entries: Entries, memory: DailyMemory, settings: Settings) -> pl.DataFrame:
    """The table's keys on the clock, with their groups and outcomes. The memory makes room for them."""
    keys = entries.keys.with_columns(_as_text(labels) for labels in entries.keys if labels.name in ("series", "by"))
    keys = clocked(keys, settings.delay, memory.steps)
    if isinstance(settings.delay, int) and settings.delay:
        recent = pl.int_range(pl.len()).reverse() <= settings.delay + 1
        steps = time_steps(keys, memory.steps)
        memory.steps = steps.filter(recent.over("series") if "series" in keys.columns else recent)
    labels, groups = grouped(keys, settings.pool, memory.labels)
    memory.make_room(entries.experts, labels, levels_of(labels, settings.level))
    return keys.with_columns(group=groups, outcome=pl.Series(entries.outcomes, nan_to_null=True))


def run_day(
    file: StateFile, entries: Entries, roles: Roles, settings: Settings, executor: Executor
) -> tuple[Floats, Findings]:
    """As `run_table`, but from the state in `file`, to which it writes the next state, uncommitted."""
    if roles.time is None:
        raise ValueError("a state needs times to recognise rows that it has seen; name their column with --time")
    refuse_repeats(entries.keys, roles, "so a later run could not tell them apart")
    memory = _resume(file, entries.keys, roles, settings)
    keys = _keyed(entries, memory, settings)
    identity, mixers = identity_of(keys), memory.mixers
    nothing = pl.lit(None, pl.Float64)
    fresh = keys.select(*identity, "known", "group", "outcome", prediction=nothing, issued=nothing)
    waiting = fresh.clear() if memory.waiting is None else memory.waiting

    # Every entry of the table was issued before, and is settled or still pending, or else is new.
    pending = waiting.filter(pl.col("outcome").is_null()).select(*identity, "outcome", "issued")
    before = _looked_up(keys, pl.concat([pending, *file.settled_at(keys["time"].to_numpy())]), identity)
    new = before["issued"].is_null().to_numpy() & entries.has_forecast

    # The day's work is on the waiting entries and then the new ones.
    work = pl.concat(
        [waiting.with_columns(pl.col("outcome").fill_null(pl.Series(_arrivals(waiting, keys)))), fresh.filter(new)]
    )
    work = work.with_columns(pl.col("outcome").fill_nan(None))
    is_new = np.arange(work.height) >= waiting.height
    sources = positions_in(entries.experts, memory.experts)
    forecasts = rearranged(entries.forecasts[new], int(new.sum()), sources, axis=1, fill=np.nan)
    batch = Batch(
        groups=work["group"].to_numpy(writable=True),
        forecasts=np.concatenate([memory.forecasts, forecasts]),
        outcomes=work["outcome"].to_numpy(writable=True),
        predictions=work["prediction"].to_numpy(writable=True),
        notes=np.concatenate([memory.notes, np.zeros((len(forecasts), mixers.note_width))]),
    )
    groups, times, known = batch.groups, work["time"].to_numpy(), work["known"].to_numpy()
    has_outcome = ~np.isnan(batch.outcomes)
    arrived = has_outcome & np.append(waiting["outcome"].is_null().to_numpy(), np.ones(len(forecasts), np.bool_))
    late = arrived & ~is_new & (times <= memory.issued_until[groups])
    backdated = is_new & (known < memory.learnt_until[groups])
    _issue_blind(memory, batch, np.flatnonzero(backdated))

    order = in_issuing_order(work, groups, np.ones(work.height, np.bool_), [])
    to_issue = order[(is_new & ~backdated)[order]]
    last = last_of_groups(to_issue, groups)
    memory.latest[groups[last]] = batch.forecasts[last]
    np.maximum.at(memory.issued_until, groups[last], known[last])
    due = has_outcome & (times <= memory.issued_until[groups])
    np.maximum.at(memory.learnt_until, groups[due], times[due])
    run = Run(mixers, batch, off_clock(work["time"], entries.keys) if settings.history else None)
    run.play(executor, events_of(work, groups, to_issue, in_learning_order(work, groups, order[due[order]])))

    issued = work["issued"].to_numpy(writable=True)
    issued[is_new] = uncrossed(work.filter(is_new), batch.predictions[is_new], roles)
    history = run.count(memory.ledger, np.flatnonzero(arrived), issued)
    work = work.with_columns(prediction=batch.predictions, issued=issued)
    memory.waiting, memory.forecasts, memory.notes = work.filter(~due), batch.forecasts[~due], batch.notes[~due]

    # The weights shown are those of a copy that has also learnt the outcomes held back.
    ahead, held = mixers.part(slice(None)), in_learning_order(work, groups, order[(has_outcome & ~due)[order]])
    ahead.play(events_of(work, groups, held[:0], held), batch)
    weights, bias = ahead.explain(memory.latest)

    skipped = before["outcome"].is_not_null().to_numpy()
    table_groups = keys["group"].to_numpy(writable=True)
    unsettled = np.flatnonzero(~skipped & before["issued"].is_not_null().to_numpy() | new)
    unsettled = unsettled[np.argsort(table_groups[unsettled], kind="stable")]
    suspects = suspects_among(entries, unsettled, table_groups, memory.ledger, roles)
    file.write(memory, work.filter(arrived).select(pending.columns))

    shown = before["issued"].to_numpy(writable=True)
    shown[new] = issued[is_new]
    return shown, Findings(
        experts=tuple(memory.experts),
        labels=pl.DataFrame() if memory.labels is None else memory.labels,
        levels=mixers.levels,
        ledger=memory.ledger,
        weights=weights,
        bias=bias,
        suspects=suspects,
        history=history,
        daily=DailyCounts(
            issued=_count_rows(work, is_new, roles),
            learnt=_count_rows(work, arrived, roles),
            late=_count_rows(work, late, roles),
            skipped=_count_rows(keys, skipped, roles),
            backdated=_count_rows(work, backdated, roles),
            pending=_count_rows(work, ~has_outcome, roles),
            revised=_revisions(keys, before["outcome"]),
        ),
    )
