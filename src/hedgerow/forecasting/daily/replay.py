"""Playing on from a snapshot, through the journal's later rows and today's.

Rows that earlier runs issued are *rehearsed*: the learners forecast them again, as one run over the latest table would,
to learn from them. What was issued does not change, and it is what is scored and certified.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import cast

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.memory import Head, Snapshot
from hedgerow.forecasting.daily.records import record_of
from hedgerow.forecasting.daily.rows import FORECAST, INHERITED, NOTE, WEIGHT, columns_of, matrix_of
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.methods.auto.live_net import LASTING_FIELDS, LiveNet, add_regrets, net_off
from hedgerow.forecasting.methods.auto.method import Auto
from hedgerow.forecasting.methods.bounds import Bounds
from hedgerow.forecasting.methods.events import Batch
from hedgerow.forecasting.methods.method import Method
from hedgerow.forecasting.methods.separate import Separate
from hedgerow.forecasting.running import parallel
from hedgerow.forecasting.running.engine import as_issued, count
from hedgerow.forecasting.running.groups import last_of_groups, places_of
from hedgerow.forecasting.running.parallel import Part
from hedgerow.forecasting.running.plan import events_by_learner, in_issuing_order, timing_of, windows_of
from hedgerow.forecasting.running.schedule import NEVER
from hedgerow.forecasting.scoring.sums import Sums
from hedgerow.support.checks import Flags, Floats, Integers
from hedgerow.support.ordering import sorted_distinct

_FIRST_STOP, _STOPS_APART = 10, 4
"""A long replay leaves snapshots 10, 40, 160 and so on moments before its end, for later revisions to start from."""
_LEAST_SAVING = 4
"""It also leaves one just before today's earliest change, if that would spare the next such change so many moments."""


class Replay:
    """`rows` are the latest versions of the snapshot's waiting rows and of all later ones, in order of number."""

    def __init__(self, snapshot: Snapshot, rows: pl.DataFrame, head: Head, roles: Roles, executor: Executor) -> None:
        self.snapshot, self.rows, self.head, self.roles, self.executor = snapshot, rows, head, roles, executor
        groups = head.groups_of(rows)
        snapshot.make_room(head)
        method = snapshot.method

        self.issued_in, entries = rows["issued_in"].to_numpy(), rows["entry"].to_numpy()
        self.fresh = self.issued_in == head.run
        """Forecast today."""
        held = entries.searchsorted(snapshot.waiting["entry"].to_numpy())
        self.unissued, self.unlearnt = np.ones(rows.height, np.bool_), np.ones(rows.height, np.bool_)
        self.unissued[held] = self.issued_in[held] != snapshot.waiting["issued_in"].to_numpy()

        self.timing = timing_of(rows, method.learners[groups])
        places = places_of(method, head.setup["shape"], rows, groups)
        self.order = in_issuing_order(rows, self.timing, self.unlearnt, places, [])
        horizons, self.follows = windows_of(self.order, self.timing, places)
        self.batch = Batch(
            groups=groups,
            forecasts=matrix_of(rows, FORECAST, head.experts),
            outcomes=rows["learnt"].to_numpy(writable=True),
            predictions=np.full(rows.height, np.nan),
            notes=np.zeros(rows.height, method.note),
            slots=np.arange(rows.height),
            watch=np.where(self.fresh, self.fresh.cumsum() - 1, -1),
            weights=np.zeros((int(self.fresh.sum()), len(head.experts))),
            horizons=np.minimum(horizons, method.reach_horizons(int(horizons.max(initial=0)) + 1) - 1),
            follows=self._follows_among(self.unissued),
        )
        self.batch.predictions[held], self.batch.notes[held] = snapshot.predictions, snapshot.notes

        # As the journal has them. Those of today's forecasts are filled in as they are issued.
        self.predictions, self.issued, self.outcomes = (
            rows[name].to_numpy(writable=True) for name in ("prediction", "issued", "outcome")
        )
        self.lasting = matrix_of(rows, NOTE, LASTING_FIELDS if head.net else ())

        settled_in, clocks = rows["settled_in"].to_numpy(), snapshot.issued_until.copy()
        is_old = entries < head.entries
        np.maximum.at(clocks, groups[is_old], self.timing.known[is_old])
        self.was_due = self.timing.arrives <= self._on_own_clock(clocks)
        """Whether an earlier run's forecasts could have used the outcome."""
        arrivals = snapshot.learnt_until.copy()
        was_learnt = (settled_in < head.run) & self.was_due
        np.maximum.at(arrivals, groups[was_learnt], self.timing.arrives[was_learnt])
        self.was_past = self.timing.known < self._on_own_clock(arrivals)
        """Whether earlier runs had learnt outcomes that the row may not use."""
        self.was_scored = settled_in == INHERITED
        self.was_counted = self.was_scored | was_learnt

    def _follows_among(self, chosen: Flags) -> Flags:
        """A forecast's levels are taken together only as far as they are all chosen."""
        follows = self.follows.copy()
        follows[self.order[1:]] &= chosen[self.order[1:]] & chosen[self.order[:-1]]
        return follows

    def _on_own_clock(self, moments: Integers) -> Integers:
        """For each row, the latest of these moments among the groups that keep time with it."""
        method = self.snapshot.method
        clocks = np.zeros_like(method.learners) if method.shares_rounds else method.learners
        latest = np.full(len(clocks), NEVER)
        np.maximum.at(latest, clocks, moments)
        return latest[clocks][self.batch.groups]

    def _in_order(self, chosen: Flags) -> Integers:
        return self.order[chosen[self.order]]

    def _stops(self, moments: Integers, first_change: int) -> list[int]:
        """The places among the later moments after which to leave a snapshot, apart from the last."""
        stops, back = set[int](), _FIRST_STOP
        while 2 * back <= len(moments):
            stops.add(len(moments) - 1 - back)
            back *= _STOPS_APART
        if _LEAST_SAVING <= (before := int(moments.searchsorted(first_change))) < len(moments):
            stops.add(before - 1)
        return sorted(stops)

    def play(self, first_change: int) -> Iterator[Snapshot]:
        """Issue every row and learn the outcomes that are due. Yield the snapshot at each moment worth keeping."""
        snapshot, known = self.snapshot, self.timing.known
        start, moments = snapshot.moments, sorted_distinct(known[known > snapshot.until])
        for stop in [*self._stops(moments, first_change), len(moments) - 1]:
            if len(moments):
                snapshot.until, snapshot.moments = int(moments[stop]), start + stop + 1
            self._advance(self.unissued & (known <= snapshot.until))
            waiting = ~self.unissued & self.unlearnt
            snapshot.run, snapshot.waiting = self.head.run, self.versions(waiting)
            snapshot.predictions, snapshot.notes = self.batch.predictions[waiting], self.batch.notes.compress(waiting)
            yield snapshot

    def catch_up(self) -> tuple[Method, Bounds]:
        """Learn the outcomes that are held back too, for today's result. After this nothing may be saved."""
        self._play(np.zeros_like(self.unissued), self.unlearnt & ~np.isnan(self.batch.outcomes))
        method, net, tally = self.snapshot.method, self.head.net, self.snapshot.ledger.tally()
        if net is None:
            return method, method.bounds(tally)
        return net.fitted_to(cast(Auto, method)), net.bounds(cast(Auto, method), tally)

    def _advance(self, to_issue: Flags) -> None:
        snapshot, groups, timing = self.snapshot, self.batch.groups, self.timing
        last = last_of_groups(self._in_order(to_issue), groups)
        last = last[timing.known[last] >= snapshot.issued_until[groups[last]]]
        snapshot.latest[groups[last]] = self.batch.forecasts[last]
        snapshot.issued_until[groups[last]] = timing.known[last]
        is_due = timing.arrives <= self._on_own_clock(snapshot.issued_until)
        to_learn = (~self.unissued | to_issue) & self.unlearnt & is_due & ~np.isnan(self.batch.outcomes)
        self._play(to_issue, to_learn)
        np.maximum.at(snapshot.learnt_until, groups[to_learn], timing.arrives[to_learn])

    def _play(self, to_issue: Flags, to_learn: Flags) -> None:
        if not (to_issue.any() or to_learn.any()):
            return
        blind = to_issue & (self.timing.known < self._on_own_clock(self.snapshot.learnt_until))
        if blind.any():
            self._issue_blind(self._in_order(blind))
        fresh, net = to_issue & self.fresh, self.head.net
        if net is None:
            self._play_separate(to_issue & ~blind, to_learn)
            self.predictions[fresh] = self.batch.predictions[fresh]
        else:
            with net_off(cast(Auto, self.snapshot.method)):
                self._play_learners(to_issue & ~blind, to_learn)
            self.predictions[fresh] = self.batch.predictions[fresh]
            self._play_net(net, fresh, to_learn)
        if fresh.any():
            keys, shape = self.rows.select(self.head.setup["keys"]).filter(fresh), self.head.setup["shape"]
            self.issued[fresh] = as_issued(self.snapshot.method, keys, self.predictions[fresh], self.roles, shape)
        self.unissued &= ~to_issue
        self.unlearnt &= ~to_learn
        self._score(to_learn & ~self.was_scored)

    def _play_learners(self, to_issue: Flags, to_learn: Flags) -> None:
        part = Part(self.snapshot.method, self.batch, self.timing, self._in_order(to_issue), self._in_order(to_learn))
        parallel.play(self.executor, part)

    def _issue_blind(self, rows: Integers) -> None:
        """Issue from learners that know nothing. Those of version 1 know these rows' future, and cannot go back."""
        method = self.snapshot.method
        blank = method.blank()
        blank.rearrange(self.head.layout, np.full(method.experts, -1))
        blank.reach_horizons(int(self.batch.horizons.max()) + 1)
        blank.try_out(rows, self.batch)
        method.disown(self.batch, rows)

    def _play_separate(self, to_issue: Flags, to_learn: Flags) -> None:
        """These learners are charged at the forecast issued. If a rehearsal gives another, they start again."""
        rehearsed = to_issue & ~self.fresh
        start = copy.copy(self.snapshot.method) if rehearsed.any() else self.snapshot.method
        self._play_learners(to_issue, to_learn)
        if len(others := np.flatnonzero(rehearsed & (self.batch.predictions != self.predictions))):
            self.snapshot.method, self.batch.predictions[others] = start, self.predictions[others]
            start.disown(self.batch, others)
            self.batch.weights[self.batch.watch[to_issue & self.fresh]] = 0.0
            self._play_learners(to_issue & self.fresh, to_learn)

    def _play_net(self, net: LiveNet, fresh: Flags, learnt: Flags) -> None:
        method, timing, was = cast(Auto, self.snapshot.method), self.timing, self.rows["was"].to_numpy()
        batch = self.batch._replace(predictions=self.predictions)
        if len(revised := np.flatnonzero(learnt & self.was_counted & ~np.isnan(was))):
            net.revise(method, batch, revised, np.array(was), self.head.run)

        to_count = learnt & ~self.was_counted
        earlier = np.flatnonzero(to_count & ~fresh)
        # The net writes in the learners' notes. Those that are still needed are put back afterwards.
        needed = np.flatnonzero(fresh ^ to_count)
        own_notes = batch.notes.take(needed)  # indexing would copy them field by field
        for at, name in enumerate(LASTING_FIELDS):
            batch.notes[name][earlier] = self.lasting[earlier, at]
        batch = batch._replace(follows=self._follows_among(fresh))
        events = events_by_learner(timing, self._in_order(fresh), self._in_order(to_count))
        net.play(method, events, batch, timing.known, timing.arrives, self.issued_in)
        for at, name in enumerate(LASTING_FIELDS):
            np.copyto(self.lasting[:, at], batch.notes[name], where=fresh)
        as_bytes = np.dtype((np.void, own_notes.itemsize))
        batch.notes.view(as_bytes)[needed] = own_notes.view(as_bytes)

    def _score(self, chosen: Flags) -> None:
        if not chosen.any():
            return
        snapshot, rows = self.snapshot, np.flatnonzero(chosen)
        batch = self.batch._replace(outcomes=self.outcomes, predictions=self.predictions)
        count(snapshot.ledger, snapshot.method, batch, rows, self.issued)
        if isinstance(snapshot.method, Auto):
            add_regrets(snapshot.method, batch, rows, snapshot.method.rivals)
        elif isinstance(snapshot.method, Separate):  # its proof is for the outcomes that it learnt
            snapshot.method.forfeit_guarantee(batch.groups[chosen & (self.outcomes != self.batch.outcomes)])
        scored = self.rows.drop(pl.selectors.starts_with(WEIGHT, NOTE)).filter(chosen)
        sums = Sums.of(record_of(scored.with_columns(issued=self.issued[chosen]), self.head))
        snapshot.sums = sums if snapshot.sums is None else snapshot.sums + sums

    def versions(self, chosen: Flags) -> pl.DataFrame:
        """These rows as the journal is to keep them."""
        rows, experts, places = self.rows.filter(chosen), self.head.experts, self.batch.watch[chosen]
        weights: Floats = matrix_of(rows, WEIGHT, experts)
        weights[places >= 0] = self.batch.weights.take(places[places >= 0], axis=0)
        return rows.drop("was", "row").with_columns(
            *columns_of(weights, WEIGHT, experts),
            *columns_of(self.lasting.compress(chosen, axis=0), NOTE, LASTING_FIELDS if self.head.net else ()),
            prediction=self.predictions[chosen],
            issued=self.issued[chosen],
        )
