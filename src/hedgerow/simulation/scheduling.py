"""Sharing runs among workers.

A task plays a few runs for a short while and hands them back. So progress shows, Ctrl-C is heard, and a worker that
dies takes only a moment's work with it, on any executor and however long the runs are.
"""

from __future__ import annotations

import copy
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from hedgerow.simulation.contestants import Contestant
from hedgerow.simulation.environments import Adversary, Environment, within
from hedgerow.simulation.players import Keys, Player, SideBySide, Totals, is_certified, is_repeatable, player_for
from hedgerow.simulation.timing import Timing
from hedgerow.support.checks import Integers
from hedgerow.support.executors import workers_of

THREAD_SECONDS, REMOTE_SECONDS = 0.25, 1.0
_MOST_COPIES, _MOST_COPIED_ARMS, _MOST_SENT = 64, 2**17, 2**22
_WAITING_PER_ARM = 32  # rounds of late feedback that may take as much room as an arm

Progress = Callable[[int, int], object]
"""Called with the rounds played so far and the rounds in all."""


class Match:
    """One learner in one environment, and the totals of its runs at the marks."""

    def __init__(
        self, contestant: Contestant, environment: Environment, timing: Timing, marks: Integers, keys: Keys
    ) -> None:
        self.contestant, self.environment, self.timing, self.marks = contestant, environment, timing, marks
        self.is_repeatable = is_repeatable(contestant, environment)
        self.is_certified = is_certified(contestant, environment, timing)
        self.keys = keys[:1] if self.is_repeatable else keys
        watched = environment.arms * isinstance(environment, Adversary)
        self.totals = Totals.empty(len(self.keys), len(marks), watched, self.is_certified)


class _Task:
    """All that a worker is sent. It is no tuple or dataclass, since Dask would look inside those."""

    def __init__(self, match: Match, runs: slice, player: Player | None, start: int, span: float) -> None:
        environment, marks = match.environment, match.marks
        if environment.length is not None:
            span = min(span, _MOST_SENT / environment.arms)
        self.player, self.start, self.stop = player, start, int(min(start + max(span, 1), marks[-1]))
        self.contestant, self.keys = match.contestant if player is None else None, match.keys[runs]
        self.timing, self.columns = match.timing, within(marks, start, self.stop)
        self.environment, self.marks = environment.part(start, self.stop), marks[self.columns]


class _Done(NamedTuple):
    player: Player
    totals: Totals
    seconds: float


def _simulate(task: _Task) -> _Done:
    player, environment = task.player, task.environment
    if player is None:
        assert task.contestant is not None
        game = task.contestant, environment, task.timing
        player = player_for(*game)(*game, task.keys)
    began = time.perf_counter()
    totals = player.play(environment, task.start, task.stop, task.marks)
    return _Done(player, totals, time.perf_counter() - began)


def _simulate_afresh(task: _Task) -> _Done:
    """A cluster may run a task twice, so the task must not change what it was given."""
    task = copy.copy(task)
    task.player = copy.deepcopy(task.player)
    return _simulate(task)


def _first_tasks(matches: Sequence[Match], workers: int, seconds: float) -> Iterator[tuple[Match, slice, _Task]]:
    for match in matches:
        kind, count = player_for(match.contestant, match.environment, match.timing), len(match.keys)
        held = match.environment.arms * (1 + match.timing.longest_wait // _WAITING_PER_ARM)
        most = max(1, min(_MOST_COPIES, _MOST_COPIED_ARMS // held)) if kind is SideBySide else 1
        groups = min(count, workers * math.ceil(count / (workers * most)))
        for group in range(groups):
            runs = slice(group * count // groups, (group + 1) * count // groups)
            span = 1e9 * seconds / (kind.effort(match.contestant) * (runs.stop - runs.start))
            yield match, runs, _Task(match, runs, None, 0, span)


def play_all(matches: Sequence[Match], executor: Executor, progress: Progress) -> None:
    """Fill in every match's totals."""
    threads = isinstance(executor, ThreadPoolExecutor)
    work, seconds = (_simulate, THREAD_SECONDS) if threads else (_simulate_afresh, REMOTE_SECONDS)
    workers, counted = workers_of(executor), time.monotonic()
    waiting = _first_tasks(matches, workers, seconds)
    running: dict[Future[_Done], tuple[Match, slice, _Task]] = {}
    played, rounds = 0, sum(len(match.keys) * int(match.marks[-1]) for match in matches)

    def fill() -> None:
        for job in itertools.islice(waiting, max(2 * workers - len(running), 0)):
            running[executor.submit(work, job[2])] = job

    try:
        fill()
        while running:
            progress(played, rounds)
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                (match, runs, task), done = running.pop(future), future.result()
                for whole, part in zip(match.totals, done.totals, strict=True):
                    whole[runs, task.columns] = part
                span = task.stop - task.start
                played += span * len(task.keys)
                if task.stop < match.marks[-1]:
                    task = _Task(match, runs, done.player, task.stop, span * seconds / max(done.seconds, seconds / 16))
                    running[executor.submit(work, task)] = match, runs, task
            if time.monotonic() > counted + REMOTE_SECONDS:  # workers join and leave a cluster
                workers, counted = workers_of(executor), time.monotonic()
            fill()
        progress(played, rounds)
    finally:
        for future in running:
            future.cancel()
