"""The daily run: match a table with what earlier runs issued, learn what has arrived, and forecast what is new.

An outcome is scored as soon as it arrives, but the saved learners take it in only once a forecast is issued that may
use it. So however a table is split, its events come in the same order as in one run.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.memory import DailyMemory, positions_in
from hedgerow.forecasting.daily.state_file import StateFile
from hedgerow.forecasting.inputs.entries import Entries, identity_of, refuse_repeats, uncrossed
from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.methods.events import ISSUE, KINDS
from hedgerow.forecasting.methods.mixers import Batch, Mixers, method_name, rearranged
from hedgerow.forecasting.running.cutoffs import lacks_cutoffs, with_cutoffs
from hedgerow.forecasting.running.engine import Findings, Run, Settings, last_of_groups
from hedgerow.forecasting.running.schedule import (
    clock_kind,
    clocked,
    events_of,
    grouped,
    in_issuing_order,
    in_learning_order,
    levels_of,
    off_clock,
    on_clock,
    time_steps,
)
from hedgerow.forecasting.scoring.hindsight import suspects_among
from hedgerow.forecasting.scoring.result import DailyCounts, History, Revision, Suspect
from hedgerow.support.checks import Flags, Floats, Integers
from hedgerow.tables.cells import CellError

SAME_OUTCOME = 1e-12
"""A relative change this small comes from writing a number out, and is no revision."""


def earlier_record(file: StateFile) -> Mapping[str, Any] | None:
    """The last run's `Entries.record`, if there was a run."""
    return file.memory.columns if file.path.exists() and isinstance(file.memory, DailyMemory) else None


def _resume(file: StateFile, keys: pl.DataFrame, settings: Settings) -> DailyMemory:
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
    return memory


def _looked_up(keys: pl.DataFrame, table: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    return keys.select(on).join(table, on=on, how="left", maintain_order="left")


def _arrivals(waiting: pl.DataFrame, keys: pl.DataFrame) -> pl.Series:
    """The outcome that the table gives each waiting entry: on its own row, or else on any row of the same time."""
    identity = identity_of(keys)
    own = _looked_up(waiting, keys.select(*identity, "row", "outcome"), identity)
    moment = [name for name in identity if name not in ("cutoff", "level")]
    agreed = keys.drop_nulls("outcome").group_by(moment).agg(low=pl.min("outcome"), high=pl.max("outcome"))
    shared = _looked_up(waiting, agreed.filter(pl.col("low") == pl.col("high")), moment)["low"]
    return own["outcome"].zip_with(own["row"].is_not_null(), shared)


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


def _keyed(entries: Entries, memory: DailyMemory, settings: Settings) -> pl.DataFrame:
    """The table's keys on the clock, with their groups and outcomes. The memory makes room for them."""
    keys = entries.keys.with_columns(
        labels_as_text(labels) for labels in entries.keys if labels.name in ("series", "by")
    )
    keys = clocked(keys, settings.delay, settings.pool, memory.steps)
    if isinstance(settings.delay, int) and settings.delay:
        recent = pl.int_range(pl.len()).reverse() <= settings.delay + 1
        steps = time_steps(keys, settings.pool, memory.steps)
        memory.steps = steps.filter(recent.over("series") if "series" in steps.columns else recent)
    labels, groups = grouped(keys, settings.pool, memory.labels)
    memory.make_room(entries.experts, labels, levels_of(labels, settings.level))
    return keys.with_columns(group=groups, outcome=pl.Series(entries.outcomes, nan_to_null=True))


class _Day:
    """One run's work: the entries that were waiting, followed by the table's new ones."""

    def __init__(self, memory: DailyMemory, keys: pl.DataFrame, entries: Entries, new: Flags) -> None:
        self.memory = memory
        waiting, fresh = memory.waiting, _unissued(keys.filter(new))
        waiting = fresh.clear() if waiting is None else waiting
        if "arrives" not in waiting.columns:  # as version 1 wrote it
            waiting = waiting.with_columns(arrives="time").select(fresh.columns)
        outcomes = waiting["outcome"].fill_null(_arrivals(waiting, keys))
        self.keys = pl.concat([waiting.with_columns(outcomes), fresh])
        sources = positions_in(entries.experts, memory.experts)
        forecasts = rearranged(entries.forecasts[new], fresh.height, sources, axis=1, fill=np.nan)
        self.batch = Batch(
            groups=self.keys["group"].to_numpy(writable=True),
            forecasts=np.concatenate([memory.forecasts, forecasts]),
            outcomes=self.keys["outcome"].to_numpy(writable=True),
            predictions=self.keys["prediction"].to_numpy(writable=True),
            notes=np.concatenate([memory.notes, np.zeros((fresh.height, memory.mixers.note_width))]),
        )
        self.issued = self.keys["issued"].to_numpy(writable=True)
        groups, self.times, self.known = (
            self.batch.groups,
            self.keys["arrives"].to_numpy(),
            self.keys["known"].to_numpy(),
        )
        self.order = in_issuing_order(self.keys, groups, np.ones(len(groups), np.bool_), [])
        self.new = np.arange(len(groups)) >= waiting.height
        self.has_outcome = ~np.isnan(self.batch.outcomes)
        self.arrived = self.has_outcome & np.append(waiting["outcome"].is_null(), np.ones(fresh.height, np.bool_))
        self.late = self.arrived & ~self.new & (self.times <= memory.issued_until[groups])
        self.backdated = self.new & (self.known < memory.learnt_until[groups])

    def _events(self, to_issue: Integers, learnt: Flags) -> Integers:
        to_learn = in_learning_order(self.keys, self.batch.groups, self.order[learnt[self.order]])
        return events_of(self.keys, self.batch.groups, to_issue, to_learn)

    def _due(self) -> Flags:
        return self.has_outcome & (self.times <= self.memory.issued_until[self.batch.groups])

    def play(self, executor: Executor, roles: Roles, history_times: pl.Series | None) -> History | None:
        """Issue the new entries, learn the outcomes that are due, and leave the rest waiting in the memory."""
        memory, batch, groups = self.memory, self.batch, self.batch.groups
        _issue_blind(memory, batch, np.flatnonzero(self.backdated))
        to_issue = self.order[(self.new & ~self.backdated)[self.order]]
        last = last_of_groups(to_issue, groups)
        memory.latest[groups[last]] = batch.forecasts[last]
        np.maximum.at(memory.issued_until, groups[last], self.known[last])
        due = self._due()
        np.maximum.at(memory.learnt_until, groups[due], self.times[due])

        run = Run(memory.mixers, batch, history_times)
        run.play(executor, self._events(to_issue, due))
        self.issued[self.new] = uncrossed(self.keys.filter(self.new), batch.predictions[self.new], roles)
        self.keys = self.keys.with_columns(prediction=batch.predictions, issued=self.issued)
        memory.waiting = self.keys.filter(~due)
        memory.forecasts, memory.notes = batch.forecasts[~due], batch.notes[~due]
        return run.count(memory.ledger, np.flatnonzero(self.arrived), self.issued)

    def suspects(self, table: pl.DataFrame, roles: Roles) -> list[Suspect]:
        """Wild values among the table's new forecasts and outcomes, the latter judged by the forecasts kept."""
        identity, batch = identity_of(table), self.batch
        keys = _looked_up(self.keys, table.select(*identity, "row"), identity)
        news = (self.new | self.arrived) & keys["row"].is_not_null().to_numpy()
        experts = tuple(self.memory.experts)
        entries = Entries(
            keys=keys, experts=experts, forecasts=batch.forecasts, outcomes=batch.outcomes, has_forecast=news
        )
        return suspects_among(entries, self.order[news[self.order]], batch.groups, self.memory.ledger, roles)

    def caught_up(self) -> Mixers:
        """A copy of the learners that has also learnt the outcomes held back."""
        ahead = self.memory.mixers.part(slice(None))
        ahead.play(self._events(self.order[:0], self.has_outcome & ~self._due()), self.batch)
        return ahead


def _unissued(keys: pl.DataFrame) -> pl.DataFrame:
    nothing = pl.lit(None, pl.Float64)
    return keys.select(*identity_of(keys), "known", "arrives", "group", "outcome", prediction=nothing, issued=nothing)


def _issued_before(file: StateFile, memory: DailyMemory, keys: pl.DataFrame) -> pl.DataFrame:
    """For each entry of the table, the forecast that an earlier run issued and the outcome that one was given."""
    identity, waiting = identity_of(keys), _unissued(keys.clear()) if memory.waiting is None else memory.waiting
    pending = waiting.filter(pl.col("outcome").is_null()).select(*identity, "outcome", "issued")
    return _looked_up(keys, pl.concat([pending, *file.settled_at(keys["time"].to_numpy())]), identity)


def _with_cutoffs(file: StateFile, entries: Entries, roles: Roles) -> Entries:
    """Give every entry a cutoff, if the table or the state has any."""
    memory: DailyMemory | None = file.memory
    keys, kind = entries.keys, clock_kind(entries.keys)
    if memory is None or memory.waiting is None or "cutoff" not in memory.setup["keys"]:
        return with_cutoffs(entries, roles)
    if "cutoff" not in keys.columns:
        entries = dataclasses.replace(entries, keys=keys.with_columns(cutoff=keys["time"].clear(keys.height)))
    if not lacks_cutoffs(entries) or memory.setup["times"] != kind:  # other times are refused on resuming
        return entries
    uncut = entries.keys.filter(pl.col("cutoff").is_null())["time"]
    chunks = [memory.waiting, *file.settled_at(on_clock(uncut, kind))]
    issued = pl.concat([chunk.select(memory.setup["keys"]) for chunk in chunks])
    issued = issued.with_columns(off_clock(issued[name], keys) for name in ("time", "cutoff"))
    return with_cutoffs(entries, roles, issued)


def run_day(
    file: StateFile, entries: Entries, roles: Roles, settings: Settings, executor: Executor
) -> tuple[Floats, Findings]:
    """As `run_table`, but from the state in `file`, to which it writes the next state, uncommitted."""
    if roles.time is None:
        raise CellError("a state needs times to recognise rows that it has seen; name their column with --time")
    entries = _with_cutoffs(file, entries, roles)
    refuse_repeats(entries.keys, roles, "so a later run could not tell them apart")
    memory = _resume(file, entries.keys, settings)
    memory.columns = dict(entries.record)
    keys = _keyed(entries, memory, settings)
    before = _issued_before(file, memory, keys)
    shown, skipped = before["issued"].to_numpy(writable=True), before["outcome"].is_not_null().to_numpy()
    new = np.isnan(shown) & entries.has_forecast

    day = _Day(memory, keys, entries, new)
    history = day.play(executor, roles, off_clock(day.keys["time"], entries.keys) if settings.history else None)
    shown[new] = day.issued[day.new]
    suspects = day.suspects(keys, roles)
    file.write(memory, day.keys.filter(day.arrived).select(before.columns))

    mixers = day.caught_up()
    weights, bias = mixers.explain(memory.latest)
    return shown, Findings(
        experts=tuple(memory.experts),
        labels=pl.DataFrame() if memory.labels is None else memory.labels,
        mixers=mixers,
        ledger=memory.ledger,
        weights=weights,
        bias=bias,
        suspects=suspects,
        history=history,
        daily=DailyCounts(
            issued=_count_rows(day.keys, day.new, roles),
            learnt=_count_rows(day.keys, day.arrived, roles),
            late=_count_rows(day.keys, day.late, roles),
            skipped=_count_rows(keys, skipped, roles),
            backdated=_count_rows(day.keys, day.backdated, roles),
            pending=_count_rows(day.keys, ~day.has_outcome, roles),
            revised=_revisions(keys, before["outcome"]),
        ),
    )
