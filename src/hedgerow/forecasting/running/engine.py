"""One pass over a table's entries: issue, learn and score."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.entries import Entries, expert_names, output_names, uncrossed
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.methods.events import ISSUE, KINDS
from hedgerow.forecasting.methods.mixers import Batch, Mixers, method_name
from hedgerow.forecasting.running import parallel
from hedgerow.forecasting.running.schedule import (
    NEVER,
    clocked,
    events_of,
    grouped,
    in_issuing_order,
    in_learning_order,
    levels_of,
)
from hedgerow.forecasting.scoring.hindsight import best_mixture, error_products, suspects_among
from hedgerow.forecasting.scoring.history import add_with_history, events_to_watch
from hedgerow.forecasting.scoring.ledger import Ledger, score
from hedgerow.forecasting.scoring.result import Combination, DailyCounts, History, Scores, Suspect, Weights
from hedgerow.forecasting.scoring.tallies import EXPERT_LOSS, LOSS_BESIDE, ROUNDS_AWAKE
from hedgerow.support.checks import Floats, Integers


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked options of a run."""

    loss: str
    level: float
    method: Any
    pool: bool
    delay: int | str
    history: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    """What a run found, with the experts in sorted order."""

    experts: tuple[str, ...]
    labels: pl.DataFrame
    mixers: Mixers
    ledger: Ledger
    weights: Floats
    bias: Floats
    suspects: Sequence[Suspect]
    products: Floats | None = None
    opening: Floats | None = None
    """The ledger's sums over all groups, for the entries issued before their group had learnt anything."""
    daily: DailyCounts | None = None
    history: History | None = None


class Run:
    """Plays events and then counts the results, keeping the history in between if it is wanted."""

    def __init__(self, mixers: Mixers, batch: Batch, times: pl.Series | None) -> None:
        self.mixers, self.batch, self.times = mixers, batch, times

    def play(self, executor: Executor | None, events: Integers) -> None:
        watched = np.empty(0, np.int64) if self.times is None else events_to_watch(events, self.times)
        self._watched_rows = events[watched] // KINDS
        self._weights = parallel.play(executor, self.mixers, self.batch, events, watched)

    def count(self, ledger: Ledger, rows: Integers, issued: Floats) -> History | None:
        batch, watched = self.batch._replace(predictions=issued), self._watched_rows
        if issued is not self.batch.predictions:  # quantiles that were uncrossed are not the learners' own
            self.mixers.forfeit_guarantee(batch.groups[rows[issued[rows] != self.batch.predictions[rows]]])
        if self.times is None:
            ledger.add(rows, batch, self.mixers)
            return None
        bias = self.mixers.bias_of(self._weights, batch.forecasts[watched], self.batch.predictions[watched])
        return add_with_history(ledger, rows, batch, self.mixers, self.times, watched, self._weights, bias)


def last_of_groups(rows: Integers, groups: Integers) -> Integers:
    """Each group's last row, among rows sorted by group."""
    return rows[np.flatnonzero(np.diff(groups[rows], append=-1))]


def _is_delayed(events: Integers) -> bool:
    """Whether any outcome is learnt later than straight after its own forecast."""
    kinds = events & (KINDS - 1)
    return bool(((kinds[1:] != ISSUE) & (events[1:] - kinds[1:] != events[:-1])).any())


def _opening_sums(keys: pl.DataFrame, to_learn: Integers, batch: Batch, mixers: Mixers) -> Floats:
    first_times = np.full(len(mixers.levels), NEVER)
    firsts = last_of_groups(to_learn[::-1], batch.groups)
    first_times[batch.groups[firsts]] = keys["arrives"].to_numpy()[firsts]
    ledger = Ledger(len(mixers.levels), mixers.experts)
    ledger.add(np.flatnonzero(keys["known"].to_numpy() < first_times[batch.groups]), batch, mixers)
    sums: Floats = ledger.sums.sum(axis=0)
    return sums


def run_table(entries: Entries, roles: Roles, settings: Settings, executor: Executor | None) -> tuple[Floats, Findings]:
    """Combine a whole table from a blank start. Return the forecasts issued, and the findings."""
    keys = clocked(entries.keys, settings.delay, settings.pool)
    labels, groups = grouped(keys, settings.pool)
    mixers = Mixers(settings.method, settings.loss, len(entries.experts), levels_of(labels, settings.level))
    scored = entries.has_forecast & ~np.isnan(entries.outcomes)
    to_issue = in_issuing_order(keys, groups, entries.has_forecast, [entries.outcomes, *entries.forecasts.T])
    to_learn = in_learning_order(keys, groups, to_issue[scored[to_issue]])
    events = events_of(keys, groups, to_issue, to_learn)

    learnt = entries.outcomes if entries.first_outcomes is None else entries.first_outcomes
    batch = mixers.batch(groups, entries.forecasts, learnt, delayed=_is_delayed(events))
    run = Run(mixers, batch, entries.keys["time"] if settings.history else None)
    run.play(executor, events)
    run.batch = batch = batch._replace(outcomes=entries.outcomes)
    issued = uncrossed(keys, batch.predictions, roles)
    ledger = Ledger(len(mixers.levels), mixers.experts)
    history = run.count(ledger, np.flatnonzero(scored), issued)

    last, latest = last_of_groups(to_issue, groups), np.full((len(mixers.levels), mixers.experts), np.nan)
    latest[groups[last]] = entries.forecasts[last]
    weights, bias = mixers.explain(latest)
    return issued, Findings(
        experts=entries.experts,
        labels=labels,
        mixers=mixers,
        ledger=ledger,
        weights=weights,
        bias=bias,
        suspects=suspects_among(entries, to_issue, groups, ledger, roles),
        opening=_opening_sums(keys, to_learn, batch._replace(predictions=issued), mixers),
        products=error_products(entries) if settings.loss == "square" else None,
        history=history,
    )


def _scores(findings: Findings, loss: str, names: Sequence[str]) -> Scores:
    scores = findings.ledger.scores(loss, findings.experts)
    by_name = {expert.name: expert for expert in scores.experts}
    scores = dataclasses.replace(scores, experts=tuple(by_name[name] for name in names if name in by_name))
    if findings.opening is not None and (best := scores.best_expert):
        at = findings.experts.index(best.name)
        later = np.maximum(findings.ledger.sums[:, :, at].sum(axis=0) - findings.opening[:, at], 0.0)
        if later[ROUNDS_AWAKE]:
            own = score(best.name, loss, later[ROUNDS_AWAKE], later[EXPERT_LOSS], later[LOSS_BESIDE])
            scores = dataclasses.replace(scores, best_expert_later=own)
    if findings.products is None or scores.combined is None:
        return scores
    weights, rows = best_mixture(findings.products), scores.combined.rows
    total = max(0.0, float(weights @ findings.products @ weights))
    shares = dict(zip(findings.experts, weights.tolist(), strict=True))
    return dataclasses.replace(
        scores,
        best_mixture=score("best fixed mixture", loss, rows, total, rows * scores.combined.loss),
        mixture_weights={name: shares[name] for name in names},
    )


def combination_of(findings: Findings, frame: Any, rows: int, roles: Roles, settings: Settings) -> Combination:
    """The findings as the caller sees them, with the experts in the table's order."""
    names = list(dict.fromkeys([*expert_names(roles), *findings.experts]))
    order = np.searchsorted(np.array(findings.experts, dtype=object), np.array(names, dtype=object))
    titles = {"series": roles.series, "by": roles.by, "level": "quantile_level"}
    history = findings.history
    if history is not None:
        weights, regret = history.weights[:, order], history.expert_regret[:, order]
        history = dataclasses.replace(history, weights=weights, expert_regret=regret)
    return Combination(
        frame=frame,
        columns=output_names(roles),
        rows=rows,
        roles=roles,
        loss=settings.loss,
        method=method_name(settings.method),
        delay=settings.delay,
        certificate=findings.ledger.certificate(findings.mixers),
        weights=Weights(
            groups=pl.DataFrame({str(titles[labels.name]): labels for labels in findings.labels}),
            experts=tuple(names),
            values=findings.weights[:, order],
            bias=findings.bias,
        ),
        scores=_scores(findings, settings.loss, names),
        coverage=findings.ledger.coverage(findings.mixers.levels) if settings.loss == "pinball" else {},
        suspects=tuple(findings.suspects),
        daily=findings.daily,
        history=history,
    )
