"""One pass over a table's entries: issue, learn and score."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.entries import Entries, columns_by_level, expert_names, output_names, uncrossed
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.methods.bounds import Bounds, Tally
from hedgerow.forecasting.methods.catalogue import method_name, new_method
from hedgerow.forecasting.methods.events import NO_ROWS, UNWATCHED, Batch
from hedgerow.forecasting.methods.method import Method
from hedgerow.forecasting.methods.separate import Separate
from hedgerow.forecasting.running import classes, parallel
from hedgerow.forecasting.running.groups import grouped, last_of_groups, layout_of, places_of
from hedgerow.forecasting.running.parallel import Part
from hedgerow.forecasting.running.plan import in_issuing_order, timing_of, windows_of
from hedgerow.forecasting.running.schedule import clocked
from hedgerow.forecasting.scoring.history import as_shown, history_of, rows_to_watch
from hedgerow.forecasting.scoring.ledger import Ledger
from hedgerow.forecasting.scoring.record import Record, has_only_points
from hedgerow.forecasting.scoring.result import Combination, DailyCounts, History, Suspect, Weights
from hedgerow.forecasting.scoring.scorecard import Scorecard
from hedgerow.forecasting.scoring.suspects import suspects_among
from hedgerow.forecasting.scoring.suspects_kernels import YARDSTICKS
from hedgerow.support.checks import Floats, Integers


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked options of a run."""

    loss: str
    level: float
    method: Any
    pool: bool | None
    delay: int | str
    history: bool
    quantiles: Any = None
    """As they were asked for."""
    shape: str | None = None
    """What is forecast, if the table is not to say."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    """What a run found, with the experts in sorted order."""

    experts: tuple[str, ...]
    labels: pl.DataFrame
    bounds: Bounds
    uncalibrated: int
    scorecard: Scorecard
    weights: Floats
    bias: Floats
    find_suspects: Callable[[], Sequence[Suspect]]
    daily: DailyCounts | None = None
    history: History | None = None


def shape_of(entries: Entries, roles: Roles) -> str:
    """What a table forecasts: one of `SHAPES`."""
    if "level" not in entries.keys.columns:
        return "classes" if roles.classes or classes.holds_classes(entries) else "points"
    named_by_level = (
        model != column for models in columns_by_level(roles).values() for model, column in models.items()
    )
    return "quantiles" if roles.level is not None or any(named_by_level) else "intervals"


def with_watch(batch: Batch, to_issue: Integers, times: pl.Series | None) -> Batch:
    """A batch that keeps the weights of some rows, if there are times to draw a history over."""
    if times is None:
        return batch
    watched, watch = rows_to_watch(to_issue, times), np.full(len(batch.groups), -1)
    watch[watched] = np.arange(len(watched))
    return batch._replace(watch=watch, weights=np.zeros((len(watched), batch.forecasts.shape[1])))


def as_issued(method: Method, keys: pl.DataFrame, predictions: Floats, roles: Roles, shape: str) -> Floats:
    """Separate learners' quantiles are sorted, and their classes' chances scaled to sum to 1."""
    if method.joins_levels:
        return predictions
    return classes.scaled_to_one(keys, predictions) if shape == "classes" else uncrossed(keys, predictions, roles)


def count(ledger: Ledger, method: Method, batch: Batch, rows: Integers, issued: Floats) -> None:
    """Add rows to the ledger, with the forecasts as issued."""
    if isinstance(method, Separate) and issued is not batch.predictions:
        method.forfeit_guarantee(batch.groups[rows[issued[rows] != batch.predictions[rows]]])
    ledger.add(rows, batch._replace(predictions=issued), method)


def record_of(entries: Entries, issued: Floats, roles: Roles, settings: Settings) -> Record:
    return Record(
        entries=entries,
        issued=issued,
        loss=settings.loss,
        level=settings.level,
        points=has_only_points(roles),
        delay=settings.delay,
    )


class TableRun(Part):
    """A whole table, or a worker's series of it, from a blank start."""

    def __init__(self, entries: Entries, roles: Roles, settings: Settings) -> None:
        self.shape = settings.shape or shape_of(entries, roles)
        entries = classes.with_whole_distributions(entries) if self.shape == "classes" else entries
        self.entries, self.roles, self.settings = entries, roles, settings
        self.keys = keys = clocked(entries.keys, settings.delay, bool(settings.pool))
        method = self.method = new_method(settings.method, settings.loss, settings.pool)
        self.labels, groups = grouped(keys, bool(settings.pool) and not method.joins_levels)
        self.start_learners()

        timing, places = timing_of(keys, self.method.learners[groups]), places_of(method, self.shape, keys, groups)
        ties = [entries.outcomes, *(entries.forecasts.T if places is None else [keys["row"].to_numpy()])]
        to_issue = in_issuing_order(keys, timing, entries.has_forecast, places, ties)
        horizons, follows = windows_of(to_issue, timing, places)
        self.horizon_count = self.method.reach_horizons(int(horizons.max(initial=0)) + 1)
        learnt = entries.outcomes if entries.first_outcomes is None else entries.first_outcomes
        batch = Batch(
            groups=groups,
            forecasts=entries.forecasts,
            outcomes=np.ascontiguousarray(learnt),
            predictions=np.full(keys.height, np.nan),
            notes=np.zeros(0, method.note),
            slots=np.empty(keys.height, np.int64),
            watch=UNWATCHED,
            weights=NO_ROWS,
            horizons=np.minimum(horizons, self.horizon_count - 1),
            follows=follows,
        )
        self.times = entries.keys["time"] if settings.history else None
        unknown = np.isnan(learnt)
        to_learn = to_issue[~unknown[to_issue]] if unknown.any() else to_issue
        super().__init__(self.method, with_watch(batch, to_issue, self.times), timing, to_issue, to_learn)

    def start_learners(self, pools: pl.Series | None = None, horizons: int = 1) -> None:
        """Workers that are to play in step must agree on the values of `by`, and on the number of horizons."""
        self.method = self.method.blank()
        self.method.set_shape(self.shape)
        layout = layout_of(self.labels, self.settings.level, self.shape, pools)
        self.method.rearrange(layout, np.full(len(self.entries.experts), -1))
        self.method.reach_horizons(horizons)

    def finish(self) -> tuple[Floats, Findings]:
        """After playing: the forecasts issued, and the findings."""
        entries, method, groups = self.entries, self.method, self.batch.groups
        batch = self.batch = self.batch._replace(outcomes=entries.outcomes, notes=np.zeros(0, method.note))
        issued = as_issued(method, self.keys, batch.predictions, self.roles, self.shape)
        ledger, scored = Ledger(len(method.levels), method.experts), entries.has_forecast & ~np.isnan(entries.outcomes)
        if isinstance(method, Separate) and entries.first_outcomes is not None:  # its proof is for those learnt
            method.forfeit_guarantee(groups[scored & (entries.first_outcomes != entries.outcomes)])
        if method.joins_levels:  # such a method keeps its own totals for the certificate
            tally = Tally(int(np.count_nonzero(scored)), *np.empty((3, 0)))
        else:
            count(ledger, method, batch, np.flatnonzero(scored), issued)
            tally = ledger.tally()
        history = None
        if self.times is not None:
            watched, as_scored = np.flatnonzero(batch.watch >= 0), batch._replace(predictions=issued)
            kept = batch.weights[batch.watch[watched]]
            history = history_of(np.flatnonzero(scored), as_scored, method, self.times, watched, kept)

        last, latest = last_of_groups(self.to_issue, groups), np.full((len(method.levels), method.experts), np.nan)
        latest[groups[last]] = entries.forecasts[last]
        weights, bias = method.explain(latest)
        yardsticks = np.zeros((len(method.levels), YARDSTICKS))
        return issued, Findings(
            experts=entries.experts,
            labels=self.labels,
            bounds=method.bounds(tally),
            uncalibrated=method.uncalibrated,
            scorecard=Scorecard(record_of(entries, issued, self.roles, self.settings)),
            weights=weights,
            bias=bias,
            find_suspects=functools.partial(suspects_among, entries, self.to_issue, groups, yardsticks, self.roles),
            history=history,
        )


def run_table(entries: Entries, roles: Roles, settings: Settings, executor: Executor | None) -> tuple[Floats, Findings]:
    """Combine a whole table from a blank start. Return the forecasts issued, and the findings."""
    run = TableRun(entries, roles, settings)
    parallel.play(executor, run)
    return run.finish()


def _shown_groups(findings: Findings, settings: Settings) -> tuple[pl.DataFrame, Integers]:
    """The groups whose weights are reported. Pooled series have one set, for which the last to have any stands."""
    labels = findings.labels
    if not (settings.pool and "series" in labels.columns):
        return labels, np.arange(len(findings.bias))
    order = np.argsort(findings.weights.any(axis=1), kind="stable")
    if labels.width == 1:
        return pl.DataFrame(), order[-1:]
    labels = labels.drop("series")
    shown = np.sort(order[labels[order].to_struct().is_last_distinct().to_numpy()])
    return labels[shown], shown


def _in_own_columns(labels: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    columns = roles.series_labels(labels["series"]).to_dict() if "series" in labels.columns else {}
    titles = {"by": roles.by, "level": "quantile_level"}
    return pl.DataFrame(columns | {str(title): labels[key] for key, title in titles.items() if key in labels.columns})


def combination_of(findings: Findings, frame: Any, rows: int, roles: Roles, settings: Settings) -> Combination:
    """The findings as the caller sees them, with the experts in the table's order."""
    names = list(dict.fromkeys([*expert_names(roles), *findings.experts]))
    order = np.searchsorted(np.array(findings.experts, dtype=object), np.array(names, dtype=object))
    labels, shown = _shown_groups(findings, settings)
    findings.scorecard.order = names
    history = findings.history
    if history is not None:
        is_default = method_name(settings.method) == "auto"
        history = as_shown(history, order, findings.scorecard.record if is_default else None)
    return Combination(
        frame=frame,
        columns=output_names(roles),
        rows=rows,
        roles=roles,
        loss=settings.loss,
        method=method_name(settings.method),
        delay=settings.delay,
        certificate=findings.bounds.certificate(),
        weights=Weights(
            groups=_in_own_columns(labels, roles),
            experts=tuple(names),
            values=findings.weights[shown][:, order],
            bias=findings.bias[shown],
        ),
        scorecard=findings.scorecard,
        find_suspects=findings.find_suspects,
        uncalibrated=findings.uncalibrated,
        daily=findings.daily,
        history=history,
    )
