"""The daily run: match a table with what earlier runs issued, learn what has arrived, and forecast what is new.

An outcome is scored as soon as it arrives, but the saved learners take it in only once a forecast is issued that may
use it. So however a table is split, its events come in the same order as in one run.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.memory import DailyMemory, positions_in
from hedgerow.forecasting.daily.state_file import StateFile
from hedgerow.forecasting.inputs.entries import Entries, identity_of, refuse_repeats
from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.methods.catalogue import method_name, new_method
from hedgerow.forecasting.methods.events import NO_ROWS, UNWATCHED, Batch
from hedgerow.forecasting.methods.method import Method, rearranged
from hedgerow.forecasting.running import classes, parallel
from hedgerow.forecasting.running.cutoffs import lacks_cutoffs, with_cutoffs
from hedgerow.forecasting.running.engine import Findings, Settings, as_issued, count, record_of, shape_of, with_watch
from hedgerow.forecasting.running.groups import grouped, last_of_groups, layout_of, places_of
from hedgerow.forecasting.running.parallel import Part
from hedgerow.forecasting.running.plan import in_issuing_order, timing_of, windows_of
from hedgerow.forecasting.running.schedule import (
    NEVER,
    clock_kind,
    clocked,
    off_clock,
    on_clock,
    time_steps,
)
from hedgerow.forecasting.scoring import tallies
from hedgerow.forecasting.scoring.record import has_only_points
from hedgerow.forecasting.scoring.result import DailyCounts, History, Revision, Suspect
from hedgerow.forecasting.scoring.scorecard import Scorecard
from hedgerow.forecasting.scoring.sums import Sums
from hedgerow.forecasting.scoring.suspects import suspects_among
from hedgerow.support.checks import Flags, Floats, Integers
from hedgerow.tables.cells import CellError

SAME_OUTCOME = 1e-12
"""A relative change this small comes from writing a number out, and is no revision."""


def earlier_record(file: StateFile) -> Mapping[str, Any] | None:
    """The last run's `Entries.record`, if there was a run."""
    return file.memory.columns if file.path.exists() and isinstance(file.memory, DailyMemory) else None


def earlier_options(file: StateFile) -> dict[str, Any]:
    """The options of `combine` that a state was started with, if it has been."""
    record = earlier_record(file)
    if record is None:
        return {}
    memory: DailyMemory = file.memory
    setup = memory.setup
    options = {"method": memory.method.argument, "pool": setup["pool"], "delay": setup["delay"] or None}
    if "level" in setup["keys"]:
        levels = None if memory.labels is None else memory.labels["level"].unique().sort().to_list()
        options["quantiles"] = setup.get("quantiles", levels)  # version 1 did not keep what was asked
    elif not isinstance(record.get("output_type"), str):  # a hub's losses go by its types of output
        options["loss"] = f"pinball_{setup['level']!r}" if setup["loss"] == "pinball" else setup["loss"]
    return options


def _resume(file: StateFile, entries: Entries, roles: Roles, settings: Settings) -> DailyMemory:
    keys, shape = entries.keys, shape_of(entries, roles)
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
        memory = DailyMemory(setup, new_method(settings.method, settings.loss, settings.pool))
    if not memory.method.joins_levels:  # separate learners share nothing unless told to
        setup["pool"] = bool(settings.pool)
    if "shape" not in memory.setup:
        memory.setup |= {"shape": shape, "quantiles": settings.quantiles}
        memory.method.set_shape(shape)
        if memory.method.joins_levels and settings.pool and "series" in keys.columns and len(memory.latest):
            # Version 1 kept a pool's totals with no series.
            unnamed = pl.DataFrame({"series": [""] * len(memory.latest)})
            memory.labels = unnamed if memory.labels is None else unnamed.hstack(memory.labels)
    if memory.method.joins_levels and "level" in keys.columns and entries.has_forecast.any():
        setup = setup | {"shape": shape}
    for name, value in setup.items():
        if memory.setup[name] != value:
            change = f"{name} {memory.setup[name]!r}, and this run has {value!r}"
            raise ValueError(f"{file.path} was started with {change}; keep to the same, or start a new state")
    return memory


def _looked_up(keys: pl.DataFrame, table: pl.DataFrame, on: list[str]) -> pl.DataFrame:
    return keys.select(on).join(table, on=on, how="left", maintain_order="left")


def _with_arrivals(waiting: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    """Give waiting entries the table's outcomes: from their own row, or else from any row of the same time."""
    identity, news = identity_of(keys), ["arrives", "first_outcome", "outcome"]
    own = _looked_up(waiting, keys.select(*identity, "row", *news), identity)
    moment = [name for name in identity if name not in ("cutoff", "level")]
    by_moment = keys.drop_nulls("outcome").group_by(moment).agg(pl.max(*news), least=pl.min("outcome"))
    shared = _looked_up(waiting, by_moment.filter(pl.col("least") == pl.col("outcome")), moment)
    found = pl.DataFrame([own[name].zip_with(own["row"].is_not_null(), shared[name]) for name in news])
    arrived = waiting["outcome"].is_null() & found["outcome"].is_not_null()
    return waiting.with_columns(found[name].zip_with(arrived, waiting[name]) for name in news)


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
    """The table's keys on the clock, with their outcomes."""
    keys = entries.keys.with_columns(
        labels_as_text(labels) for labels in entries.keys if labels.name in ("series", "by")
    )
    keys = clocked(keys, settings.delay, bool(settings.pool), memory.steps)
    if isinstance(settings.delay, int) and settings.delay:
        recent = pl.int_range(pl.len()).reverse() <= settings.delay + 1
        steps = time_steps(keys, bool(settings.pool), memory.steps)
        memory.steps = steps.filter(recent.over("series") if "series" in steps.columns else recent)
    first = entries.outcomes if entries.first_outcomes is None else entries.first_outcomes
    return keys.with_columns(
        outcome=pl.Series(entries.outcomes, nan_to_null=True), first_outcome=pl.Series(first, nan_to_null=True)
    )


class _Day:
    """One run's work: the entries that were waiting, followed by the table's new ones."""

    def __init__(
        self, memory: DailyMemory, keys: pl.DataFrame, entries: Entries, new: Flags, settings: Settings
    ) -> None:
        self.memory, self.shape, method = memory, memory.setup["shape"], memory.method
        waiting, fresh = memory.waiting, _unissued(keys.filter(new))
        waiting = fresh.clear() if waiting is None else waiting
        if "arrives" not in waiting.columns:  # as version 1 wrote it
            waiting = waiting.with_columns(arrives="time", first_outcome="outcome").select(fresh.columns)
        self.keys = pl.concat([_with_arrivals(waiting, keys), fresh])
        labels, groups = grouped(self.keys, bool(settings.pool) and not method.joins_levels, memory.labels)
        memory.make_room(entries.experts, labels, layout_of(labels, settings.level, self.shape))

        self.new = np.arange(len(groups)) >= waiting.height
        self.timing, places = (
            timing_of(self.keys, method.learners[groups]),
            places_of(method, self.shape, self.keys, groups),
        )
        self.order = in_issuing_order(self.keys, self.timing, np.ones(len(groups), np.bool_), places, [])
        horizons, follows = windows_of(self.order, self.timing, places)
        if len(self.order):  # a forecast's first level may have been issued by an earlier run
            follows[self.order[1:]] &= self.new[self.order[1:]] == self.new[self.order[:-1]]
        sources = positions_in(entries.experts, memory.experts)
        forecasts = rearranged(entries.forecasts[new], fresh.height, sources, axis=1, fill=np.nan)
        self.outcomes = self.keys["outcome"].to_numpy(writable=True)
        self.batch = Batch(
            groups=groups,
            forecasts=np.concatenate([memory.forecasts, forecasts]),
            outcomes=self.keys["first_outcome"].fill_null(self.keys["outcome"]).to_numpy(writable=True),
            predictions=self.keys["prediction"].to_numpy(writable=True),
            notes=np.concatenate([memory.notes, np.zeros(fresh.height, method.note)], dtype=method.note),
            slots=np.arange(len(groups)),
            watch=UNWATCHED,
            weights=NO_ROWS,
            horizons=np.minimum(horizons, method.reach_horizons(int(horizons.max(initial=0)) + 1) - 1),
            follows=follows,
        )
        method.adopt(self.batch, self.order[~self.new[self.order]])
        self.issued = self.keys["issued"].to_numpy(writable=True)
        self.has_outcome = ~np.isnan(self.outcomes)
        self.arrived = self.has_outcome & np.append(waiting["outcome"].is_null(), np.ones(fresh.height, np.bool_))
        self.late = self.arrived & ~self.new & (self.timing.arrives <= self._on_own_clock(memory.issued_until))
        self.backdated = self.new & (self.timing.known < self._on_own_clock(memory.learnt_until))

    def _on_own_clock(self, moments: Integers) -> Integers:
        """For each entry, the latest of these moments among the groups that keep time with it."""
        method = self.memory.method
        clocks = np.zeros_like(method.learners) if method.shares_rounds else method.learners
        latest = np.full(len(clocks), NEVER)
        np.maximum.at(latest, clocks, moments)
        return latest[clocks][self.batch.groups]

    def _in_order(self, chosen: Flags) -> Integers:
        return self.order[chosen[self.order]]

    def _due(self) -> Flags:
        is_due: Flags = self.timing.arrives <= self._on_own_clock(self.memory.issued_until)
        return np.asarray(self.has_outcome & is_due)

    def _issue_blind(self, rows: Integers, level: float) -> None:
        """Issue from learners that know nothing, since the real ones know these rows' future."""
        memory, blank = self.memory, self.memory.method.blank()
        labels = pl.DataFrame() if memory.labels is None else memory.labels
        blank.rearrange(layout_of(labels, level, self.shape), np.full(memory.method.experts, -1))
        blank.reach_horizons(int(self.batch.horizons.max()) + 1)
        blank.try_out(rows, self.batch)
        memory.method.disown(self.batch, rows)

    def play(self, executor: Executor, roles: Roles, history_times: pl.Series | None) -> History | None:
        """Issue the new entries, learn the outcomes that are due, and leave the rest waiting in the memory."""
        memory, groups = self.memory, self.batch.groups
        if self.backdated.any():
            self._issue_blind(self._in_order(self.backdated), memory.setup["level"])
        to_issue = self._in_order(self.new & ~self.backdated)
        last = last_of_groups(to_issue, groups)
        memory.latest[groups[last]] = self.batch.forecasts[last]
        np.maximum.at(memory.issued_until, groups[last], self.timing.known[last])
        due = self._due()
        np.maximum.at(memory.learnt_until, groups[due], self.timing.arrives[due])

        batch = with_watch(self.batch, to_issue, history_times)
        if len(groups):
            parallel.play(executor, Part(memory.method, batch, self.timing, to_issue, self._in_order(due)))
        new_keys = self.keys.filter(self.new)
        self.issued[self.new] = as_issued(memory.method, new_keys, batch.predictions[self.new], roles, self.shape)
        self.keys = self.keys.with_columns(prediction=batch.predictions, issued=self.issued)
        memory.waiting = self.keys.filter(~due)
        memory.forecasts, memory.notes = batch.forecasts[~due], batch.notes[~due]
        scored = batch._replace(outcomes=self.outcomes)
        return count(memory.ledger, memory.method, scored, np.flatnonzero(self.arrived), self.issued, history_times)

    def suspects(self, table: pl.DataFrame, roles: Roles) -> list[Suspect]:
        """Wild values among the table's new forecasts and outcomes, the latter judged by the forecasts kept."""
        identity, batch = identity_of(table), self.batch
        keys = _looked_up(self.keys, table.select(*identity, "row"), identity)
        news = (self.new | self.arrived) & keys["row"].is_not_null().to_numpy()
        experts = tuple(self.memory.experts)
        entries = Entries(
            keys=keys, experts=experts, forecasts=batch.forecasts, outcomes=self.outcomes, has_forecast=news
        )
        return suspects_among(entries, self.order[news[self.order]], batch.groups, self.memory.ledger, roles)

    def sums(self, table: pl.DataFrame, roles: Roles, settings: Settings) -> Sums:
        """Of the entries whose outcomes have arrived in this run."""
        keys = self.keys.select(identity_of(table))
        keys = keys.with_columns(off_clock(keys[name], table) for name in ("time", "cutoff") if name in keys.columns)
        entries = Entries(
            keys=keys, experts=tuple(self.memory.experts), forecasts=self.batch.forecasts, outcomes=self.outcomes,
            has_forecast=self.arrived,
        )  # fmt: skip
        return Sums.of(record_of(entries, np.where(self.arrived, self.issued, np.nan), roles, settings))

    def caught_up(self) -> Method:
        """A copy of the learners that has also learnt the outcomes held back."""
        ahead, held_back = copy.copy(self.memory.method), self._in_order(self.has_outcome & ~self._due())
        if len(held_back):
            batch = self.batch._replace(notes=self.batch.notes.copy())
            parallel.play(None, Part(ahead, batch, self.timing, self.order[:0], held_back))
        return ahead


def _unissued(keys: pl.DataFrame) -> pl.DataFrame:
    nothing = pl.lit(None, pl.Float64)
    kept = ("known", "arrives", "outcome", "first_outcome")
    return keys.select(*identity_of(keys), *kept, prediction=nothing, issued=nothing)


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


def _sums_of_version_1(memory: DailyMemory, points: bool) -> Sums:
    """Version 1 kept only totals, with none for the median."""
    totals, experts = memory.ledger.totals.sum(axis=0), memory.ledger.sums.sum(axis=0)
    beside = totals[[tallies.COMBINED_LOSS, tallies.ROUNDS]]
    each = experts[[tallies.EXPERT_LOSS, tallies.LOSS_BESIDE, tallies.ROUNDS_AWAKE]].T
    rivals = np.vstack([[totals[tallies.AVERAGE_LOSS], *beside], each])
    sums = Sums.of_totals(memory.setup["loss"], pl.Series([None]), memory.experts, rivals[None], 0.0, points)
    sums.arrays["by_series"][0, 0] = beside[0], *beside
    return sums


def run_day(
    file: StateFile, entries: Entries, roles: Roles, settings: Settings, executor: Executor
) -> tuple[Floats, Findings]:
    """As `run_table`, but from the state in `file`, to which it writes the next state, uncommitted."""
    if roles.time is None:
        raise CellError("a state needs times to recognise rows that it has seen; name their column with --time")
    entries = _with_cutoffs(file, entries, roles)
    refuse_repeats(entries.keys, roles, "so a later run could not tell them apart")
    memory = _resume(file, entries, roles, settings)
    if memory.setup["shape"] == "classes":
        entries = classes.with_whole_distributions(entries)
    memory.columns = dict(entries.record)
    if memory.sums is None and memory.ledger.totals.any():
        memory.sums = _sums_of_version_1(memory, has_only_points(roles))
    keys = _keyed(entries, memory, settings)
    before = _issued_before(file, memory, keys)
    shown, skipped = before["issued"].to_numpy(writable=True), before["outcome"].is_not_null().to_numpy()
    new = np.isnan(shown) & entries.has_forecast

    day = _Day(memory, keys, entries, new, settings)
    history = day.play(executor, roles, off_clock(day.keys["time"], entries.keys) if settings.history else None)
    shown[new] = day.issued[day.new]
    suspects = day.suspects(keys, roles)
    sums = day.sums(entries.keys, roles, settings)
    memory.sums = sums if memory.sums is None else memory.sums + sums
    file.write(memory, day.keys.filter(day.arrived).select(before.columns))

    method = day.caught_up()
    weights, bias = method.explain(memory.latest)
    return shown, Findings(
        experts=tuple(memory.experts),
        labels=pl.DataFrame() if memory.labels is None else memory.labels,
        bounds=method.bounds(memory.ledger.tally()),
        uncalibrated=method.uncalibrated,
        scorecard=Scorecard(record_of(entries, shown, roles, settings), memory.sums),
        weights=weights,
        bias=bias,
        find_suspects=suspects.copy,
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
