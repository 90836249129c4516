"""One daily run: compare a table with the journal, replay what it changes, and append those changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.daily import oddities
from hedgerow.forecasting.daily.changes import Changes, changes_in
from hedgerow.forecasting.daily.journal import Journal
from hedgerow.forecasting.daily.memory import Head
from hedgerow.forecasting.daily.records import history_of_runs, own_keys, record_of
from hedgerow.forecasting.daily.replay import Replay
from hedgerow.forecasting.daily.rows import INHERITED, latest, stacked
from hedgerow.forecasting.inputs.entries import Entries, identity_of, refuse_repeats
from hedgerow.forecasting.inputs.labels import labels_as_text
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.methods.catalogue import method_name
from hedgerow.forecasting.running import classes, engine
from hedgerow.forecasting.running.cutoffs import lacks_cutoffs, with_cutoffs
from hedgerow.forecasting.running.engine import Findings, Settings, shape_of
from hedgerow.forecasting.running.schedule import clock_kind, clocked, on_clock, time_steps
from hedgerow.forecasting.scoring.result import DailyCounts, Revision, Suspect
from hedgerow.forecasting.scoring.scorecard import Scorecard
from hedgerow.forecasting.scoring.suspects import suspects_among
from hedgerow.support.checks import Flags, Floats
from hedgerow.tables.cells import CellError

_MOST_DESCRIBED = 5
_END_OF_TIME = int(np.iinfo(np.int64).max)


def earlier_record(journal: Journal) -> Mapping[str, Any] | None:
    """The last run's `Entries.record`, if there was a run."""
    return None if journal.file.is_new or journal.head is None else journal.head.record


def earlier_options(journal: Journal) -> dict[str, Any]:
    """The options of `combine` that a state was started with, if it has been."""
    if journal.file.is_new or (head := journal.head) is None:
        return {}
    setup = head.setup
    options = {"method": head.method, "pool": setup["pool"], "delay": setup["delay"] or None}
    if "level" in setup["keys"]:
        options["quantiles"] = setup["quantiles"]
    elif not isinstance(head.record.get("output_type"), str):  # a hub's losses go by its types of output
        options["loss"] = f"pinball_{setup['level']!r}" if setup["loss"] == "pinball" else setup["loss"]
    return options


def _with_cutoffs(journal: Journal, entries: Entries, roles: Roles) -> Entries:
    """Give every entry a cutoff, if the table or the state has any."""
    head, keys, kind = journal.head, entries.keys, clock_kind(entries.keys)
    if head is None or "cutoff" not in head.setup["keys"]:
        return with_cutoffs(entries, roles)
    if "cutoff" not in keys.columns:
        entries = dataclasses.replace(entries, keys=keys.with_columns(cutoff=keys["time"].clear(keys.height)))
    if not lacks_cutoffs(entries) or head.setup["times"] != kind:  # other times are refused on resuming
        return entries
    uncut = entries.keys.filter(pl.col("cutoff").is_null())["time"]
    snapshot = journal.last_snapshot(head)
    issued = stacked([snapshot.waiting, journal.since(head, snapshot), journal.at(head, on_clock(uncut, kind))])
    return with_cutoffs(entries, roles, own_keys(issued, head))


def _next_head(journal: Journal, entries: Entries, roles: Roles, settings: Settings) -> Head:
    """The last run's head, or a new one, made this run's. A table that does not fit it is refused."""
    keys, shape = entries.keys, shape_of(entries, roles)
    setup: dict[str, Any] = {
        "loss": settings.loss,
        "level": settings.level,
        "method": method_name(settings.method),
        "pool": settings.pool if settings.method == "auto" else bool(settings.pool),  # the others share only if told to
        "delay": settings.delay,
        "times": clock_kind(keys),
        "keys": identity_of(keys),
    }
    head = journal.head or Head(setup | {"shape": shape, "quantiles": settings.quantiles}, settings.method)
    if head.net and "level" in keys.columns and entries.has_forecast.any() and keys["level"].n_unique() > 1:
        setup = setup | {"shape": shape}
    for name, value in setup.items():
        if head.setup[name] != value:
            change = f"{name} {head.setup[name]!r}, and this run has {value!r}"
            raise ValueError(f"{journal.file.path} was started with {change}; keep to the same, or start a new state")
    head.run, head.record, dtype = journal.file.next_run, dict(entries.record), keys.schema["time"]
    titles = {"time": roles.time, "cutoff": roles.cutoff, "by": roles.by, "outcome": roles.target}
    head.titles |= {role: title for role, title in titles.items() if title}
    head.titles |= {"series": list(roles.series_columns), "whole": dtype.is_integer()}
    head.titles["zone"] = getattr(dtype, "time_zone", None)
    return head


def _keyed(entries: Entries, head: Head) -> pl.DataFrame:
    """The table's keys on the clock, with their outcomes."""
    delay, pool = head.setup["delay"], bool(head.setup["pool"])
    keys = entries.keys.with_columns(
        labels_as_text(labels) for labels in entries.keys if labels.name in ("series", "by")
    )
    keys = clocked(keys, delay, pool, head.steps)
    if isinstance(delay, int) and delay:
        recent, steps = pl.int_range(pl.len()).reverse() <= delay + 1, time_steps(keys, pool, head.steps)
        head.steps = steps.filter(recent.over("series") if "series" in steps.columns else recent)
    first = entries.outcomes if entries.first_outcomes is None else entries.first_outcomes
    return keys.with_columns(
        outcome=pl.Series(entries.outcomes, nan_to_null=True), learnt=pl.Series(first, nan_to_null=True)
    )


def _replay_of(
    journal: Journal, head: Head, changed: pl.DataFrame, roles: Roles, executor: Executor
) -> tuple[Replay, int]:
    """A replay from the last snapshot before the changes, and the moment of the first of them."""
    playable = pl.col("settled_in").ne_missing(INHERITED)  # the learners of version 1 cannot forget an outcome
    changed = changed.filter(playable)
    arrives = int(changed["arrives"].to_numpy()[changed["outcome"].is_not_null()].min(initial=_END_OF_TIME))
    known = int(changed["known"].to_numpy()[changed["issued_in"] == head.run].min(initial=_END_OF_TIME - 1))
    journal.drop_snapshots_after(arrives, known)
    snapshot = journal.last_snapshot(head)
    rows = latest(stacked([snapshot.waiting, journal.since(head, snapshot).filter(playable), changed]))
    return Replay(snapshot, rows, head, roles, executor), min(arrives, known + 1)


def _suspects(replay: Replay, roles: Roles) -> tuple[list[Suspect], list[str]]:
    """Wild values among today's forecasts and outcomes. Those with no row in the table are described in words."""
    head, batch, rows = replay.head, replay.batch, replay.rows
    news, row = rows["run"].to_numpy() == head.run, pl.col("row").fill_null(-1 - pl.int_range(pl.len()))
    entries = Entries(
        keys=rows.select(*head.setup["keys"], row), experts=tuple(head.experts), forecasts=batch.forecasts,
        outcomes=replay.outcomes, has_forecast=news,
    )  # fmt: skip
    head.spans = head.spans.copy()
    found = suspects_among(entries, replay.order[news[replay.order]], batch.groups, head.spans, roles)
    elsewhere = {
        f"the outcome {oddities.where(rows[-1 - item.row], head)} is {item.value:g}, far from its forecasts"
        for item in found
        if item.row < 0 and item.column == roles.target
    }
    return [item for item in found if item.row >= 0], sorted(elsewhere)[:_MOST_DESCRIBED]


def _counts(replay: Replay, changes: Changes, keys: pl.DataFrame, roles: Roles, odd: list[str]) -> DailyCounts:
    def in_rows(rows: pl.DataFrame, chosen: Flags) -> int:
        """One row of a table may hold several levels."""
        if roles.level is not None or not roles.quantile_experts:
            return int(chosen.sum())
        return rows.select(identity_of(rows)[:-1]).filter(chosen).n_unique()

    rows, head = replay.rows, replay.head
    is_new, arrived = rows["entry"].to_numpy() >= head.entries, rows["settled_in"].to_numpy() == head.run
    moment = [name for name in head.setup["keys"] if name not in ("cutoff", "level")]
    revised = changes.rows.select(*moment, "row", "was", "outcome", "settled_in").drop_nulls("was")
    revised = revised.unique([*moment, "row"]).sort("row", *moment, nulls_last=True)
    revised = revised.select("row", "was", now="outcome", relearnt=pl.col("settled_in") != INHERITED)
    return DailyCounts(
        issued=in_rows(rows, is_new),
        reissued=in_rows(rows, replay.fresh & ~is_new),
        learnt=in_rows(rows, arrived),
        late=in_rows(rows, arrived & ~is_new & replay.was_due),
        skipped=in_rows(keys, changes.settled),
        backdated=in_rows(rows, is_new & replay.was_past),
        pending=in_rows(rows, np.isnan(replay.outcomes)),
        revised=tuple(Revision(row=row, was=was, now=now, relearnt=again) for row, was, now, again in revised.rows()),
        oddities=tuple(odd),
        corrected=head.net is not None and head.net.has_corrections,
    )


def _facts(counts: DailyCounts) -> dict[str, Any]:
    kept = {name: getattr(counts, name) for name in ("issued", "reissued", "learnt", "pending")}
    return {**kept, "revised": len(counts.revised), "note": "; ".join(counts.oddities)}


def run_day(
    journal: Journal, entries: Entries, roles: Roles, settings: Settings, executor: Executor, accept_gap: bool
) -> tuple[Floats, Findings]:
    """As `run_table`, but from a journal, to which it adds this run, uncommitted, unless that changes nothing."""
    if roles.time is None:
        raise CellError("a state needs times to recognise rows that it has seen; name their column with --time")
    entries = _with_cutoffs(journal, entries, roles)
    refuse_repeats(entries.keys, roles, "so a later run could not tell them apart")
    is_first, head = journal.head is None, _next_head(journal, entries, roles, settings)
    if head.setup["shape"] == "classes":
        entries = classes.with_whole_distributions(entries)
    keys = _keyed(entries, head)
    changes = changes_in(keys, entries, journal.at(head, keys["time"].to_numpy()), head)
    changed, head.is_mended = changes.rows, False
    is_kept = is_first or changed.height > 0

    new = changed.filter(pl.col("entry") >= head.entries)
    odd = oddities.jumps(new, head, roles, accept_gap) + oddities.jumps_back(new, journal.span(), head)
    odd += oddities.swapped_models(changed.filter(pl.col("issued_in") == head.run), head)
    groups = head.groups_of(changed)
    head.make_room(entries.experts)
    odd += oddities.zeros(changed, groups, head)

    replay, first_change = _replay_of(journal, head, changed, roles, executor)
    start = replay.snapshot.run, replay.snapshot.until
    for snapshot in replay.play(first_change):
        if is_kept:
            journal.add_snapshot(snapshot)
    suspects, described = _suspects(replay, roles)
    counts = _counts(replay, changes, keys, roles, odd + described)
    if is_kept:
        inherited = changed.filter(pl.col("settled_in") == INHERITED).drop("was", "row")
        written = stacked([replay.versions(replay.rows["run"].to_numpy() == head.run), inherited])
        head.entries = max(head.entries, int(changes.entries.max(initial=-1)) + 1)
        journal.add_run(head, written, _facts(counts))
        journal.thin_snapshots(snapshot, *start)

    shown, fresh = changes.issued, replay.rows["entry"].to_numpy()[replay.fresh]
    is_fresh = np.isin(changes.entries, fresh)
    shown[is_fresh] = replay.issued[replay.fresh][fresh.searchsorted(changes.entries[is_fresh])]
    method, bounds = replay.catch_up()
    record, history = engine.record_of(entries, shown, roles, settings), None
    if settings.history:
        rows = latest(journal.versions(head))
        record = record_of(rows, head)
        history = history_of_runs(rows, record, head, method)
    weights, bias = method.explain(snapshot.latest)
    return shown, Findings(
        experts=tuple(head.experts),
        labels=head.group_labels,
        bounds=bounds,
        uncalibrated=method.uncalibrated,
        scorecard=Scorecard(record, snapshot.sums),
        weights=weights,
        bias=bias,
        find_suspects=suspects.copy,
        history=history,
        daily=counts,
    )
