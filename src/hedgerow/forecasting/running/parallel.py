"""Playing a run in parts, each with some of the series, on threads or on other processes.

Learners that hear from each other are played in step. After each round's outcomes the parts add up their sums, which
are exact, and all take in the same total. So the result is the same to the bit, however the series are shared out.
"""

from __future__ import annotations

import bisect
import copy
import functools
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from hedgerow.forecasting.methods.auto.method import Auto
from hedgerow.forecasting.methods.events import Batch
from hedgerow.forecasting.methods.method import Method
from hedgerow.forecasting.running.plan import Timing, assign_slots, events_by_learner, events_by_round, moments_of
from hedgerow.support.checks import Floats, Integers
from hedgerow.support.crews import Crew, crew_of
from hedgerow.support.executors import client_of, cores, workers_of

LEAST_CELLS = 200_000
"""In a part for a thread; less is not worth handing over."""
LEAST_CELLS_A_ROUND = 10_000
"""Likewise, in each round of a part that is played in step."""
FEW_ROUNDS = 200
"""A cluster takes some milliseconds to exchange a round's sums. With more rounds than this, they must be large."""


class Part:
    """Some learners' share of a run. `to_issue` and `to_learn` are in issuing order.

    A batch with no notes gets as few as it needs, which are gone with the part.
    """

    def __init__(self, method: Method, batch: Batch, timing: Timing, to_issue: Integers, to_learn: Integers) -> None:
        self.method, self.batch, self.timing = method, batch, timing
        self.to_issue, self.to_learn = to_issue, to_learn

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Arrays that came over a network can be read-only or unaligned."""
        vars(self).update(state)
        self.batch = Batch._make(np.require(array, requirements=["C", "A", "W"]) for array in self.batch)

    def moments(self) -> Integers:
        return moments_of(self.timing, self.to_issue)

    def plan(self, moments: Integers | None) -> None:
        """Put the events in order: on this clock, or else learner by learner."""
        if moments is None:
            self._events = events_by_learner(self.timing, self.to_issue, self.to_learn)
        else:
            pools = self.method.pools_of(self.batch.groups)
            self._events, starts = events_by_round(self.timing, self.to_issue, self.to_learn, moments, pools)
            self._stops = np.concatenate([[0], starts, [len(self._events)]])
        if not len(self.batch.notes):
            waiting = assign_slots(self._events, self.batch.slots)
            self.batch = self.batch._replace(notes=np.zeros(waiting, self.method.note))

    def play_alone(self, moments: Integers | None) -> None:
        self.plan(moments)
        self.method.play(self._events, self.batch)

    def play_round(self, number: int, total: list[Floats] | None) -> list[Floats]:
        """Take in the last round's total, issue the forecasts that follow it, and return the next round's sums."""
        assert isinstance(self.method, Auto), "no other method shares its rounds"
        return self.method.play_round(self._events[self._stops[number] : self._stops[number + 1]], self.batch, total)


def play_in_step(crew: Crew, moments: Integers) -> None:
    """Play a crew of parts on one clock."""
    crew.call(Part.plan, moments)
    total = None
    for number in range(len(moments) + 2):  # the last two learn what arrives after all forecasts, and take it in
        total = [
            functools.reduce(np.add, sums) for sums in zip(*crew.call(Part.play_round, number, total), strict=True)
        ]


def _ranges(whole: Part, count: int) -> list[tuple[Integers, Integers]]:
    """The rows to issue and to learn, cut between learners into at most `count` parts of about equal work."""
    learners, rows = whole.timing.learners, max(whole.to_issue, whole.to_learn, key=len)
    firsts = np.unique(learners[rows[np.arange(1, count) * len(rows) // count]])

    def cut(rows: Integers) -> list[Integers]:
        return np.split(rows, [_first_at_least(rows, learners, first) for first in firsts])

    issues, learns = cut(whole.to_issue), cut(whole.to_learn)
    return [(issue, learn) for issue, learn in zip(issues, learns, strict=True) if len(issue) + len(learn)]


def _first_at_least(rows: Integers, learners: Integers, learner: int) -> int:
    return bisect.bisect_left(rows, learner, key=learners.__getitem__)


def _sent(whole: Part, rows: Integers, to_issue: Integers, to_learn: Integers) -> Part:
    """A part with its own copy of its rows."""
    batch = whole.batch
    watch = batch.watch[rows] if len(batch.watch) else batch.watch
    own = Batch(
        groups=batch.groups[rows],
        forecasts=batch.forecasts[rows],
        outcomes=batch.outcomes[rows],
        predictions=batch.predictions[rows],
        notes=batch.notes[batch.slots[rows]] if len(batch.notes) else batch.notes,
        slots=np.arange(len(rows)),
        watch=watch,
        weights=np.zeros_like(batch.weights),
        horizons=batch.horizons[rows],
        follows=batch.follows[rows],
    )
    timing = Timing._make(column[rows] for column in whole.timing)
    return Part(copy.copy(whole.method), own, timing, rows.searchsorted(to_issue), rows.searchsorted(to_learn))


class _Played(NamedTuple):
    """What comes back from a part that was sent away."""

    method: Method
    predictions: Floats
    notes: Any
    weights: Floats


def _results(part: Part, with_notes: bool) -> _Played:
    return _Played(part.method, part.batch.predictions, part.batch.notes if with_notes else None, part.batch.weights)


def _play_sent(part: Part, with_notes: bool) -> _Played:
    part.play_alone(None)
    return _results(part, with_notes)


def play(executor: Executor | None, whole: Part) -> None:
    """Play a run, in parts if that is worth it."""
    method, cells = whole.method, (len(whole.to_issue) + len(whole.to_learn)) * whole.method.experts
    moments = whole.moments() if method.shares_rounds else None
    if executor is None or not cells or not method.learners.any():
        whole.play_alone(moments)
        return
    if moments is None:
        is_remote = not isinstance(executor, ThreadPoolExecutor)
        count = 4 * workers_of(executor)
    else:  # of all executors, only a cluster can keep a part in another process from one round to the next
        most = cells // (LEAST_CELLS_A_ROUND * (len(moments) + 1))
        is_remote = client_of(executor) is not None and (len(moments) <= FEW_ROUNDS or most >= 100)
        count = workers_of(executor) if is_remote else min(cores(), most)
    if is_remote:
        _play_elsewhere(executor, whole, _ranges(whole, count), moments)
    elif (count := min(count, cells // LEAST_CELLS)) > 1:
        _play_on_threads(executor, whole, _ranges(whole, count), moments)
    else:
        whole.play_alone(moments)


def _play_on_threads(
    executor: Executor, whole: Part, ranges: Sequence[tuple[Integers, Integers]], moments: Integers | None
) -> None:
    parts = [Part(whole.method.fork(), whole.batch, whole.timing, *rows) for rows in ranges]
    with crew_of(executor if isinstance(executor, ThreadPoolExecutor) else None, parts) as crew:
        if moments is None:
            crew.call(Part.play_alone, None)
        else:
            play_in_step(crew, moments)
    whole.method.join(parts[0].method, np.empty(0, np.int64))  # the series' own arrays were shared


def _play_elsewhere(
    executor: Executor, whole: Part, ranges: Sequence[tuple[Integers, Integers]], moments: Integers | None
) -> None:
    batch, with_notes = whole.batch, len(whole.batch.notes) > 0
    places = [np.union1d(*rows) for rows in ranges]
    parts = [_sent(whole, rows, *own) for rows, own in zip(places, ranges, strict=True)]
    if moments is None:
        results = [task.result() for task in [executor.submit(_play_sent, part, with_notes) for part in parts]]
    else:
        with crew_of(executor, parts) as crew:
            play_in_step(crew, moments)
            results = crew.call(_results, with_notes)
    for rows, (method, predictions, notes, weights) in zip(places, results, strict=True):
        whole.method.join(method, batch.groups[rows])
        batch.predictions[rows] = predictions
        batch.weights[...] += weights
        if with_notes:
            batch.notes[batch.slots[rows]] = notes
