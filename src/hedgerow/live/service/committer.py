"""Group commit: decisions and feedback that arrive together share their statements, and one write to the disk."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import sys
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from hedgerow.live.store.backend.database import Result
from hedgerow.live.store.choosing import Question, choose_each
from hedgerow.live.store.errors import StoreError
from hedgerow.live.store.replica import Replica
from hedgerow.live.store.settling import Feedback, update_each
from hedgerow.live.store.store import Store

STALLED_SECONDS = 20
"""A server that is silent for this long is reported as unavailable."""
_MOST_TOGETHER = 256
_COMMITTING_THREADS, _OTHER_THREADS = 16, 8  # each may hold a connection


class _Request(NamedTuple):
    learner: str
    questions: Sequence[Question]
    feedback: Sequence[Feedback]
    answer: asyncio.Future[list[Any]]


class Committer:
    """Runs calls on a store off the event loop. None is answered before its commit is durable.

    Each learner has its own queue, unless the database has one writer for them all.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._is_shared = store, store._database.has_one_writer
        self._queues: dict[str | None, deque[_Request]] = {}
        self._turns: weakref.WeakValueDictionary[Hashable, asyncio.Lock] = weakref.WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        self._committing, self._others = ThreadPoolExecutor(_COMMITTING_THREADS), ThreadPoolExecutor(_OTHER_THREADS)
        self._patience = None if self._is_shared else STALLED_SECONDS

    async def call(self, topic: Hashable, work: Callable[[], Result], *, may_be_long: bool = False) -> Result:
        """Anything but decisions and feedback, whose queues it does not join.

        Calls on one topic, such as a learner, take turns. So however many are stuck, they hold only one thread.
        """
        try:
            return await asyncio.wait_for(self._in_turn(topic, work), None if may_be_long else self._patience)
        except TimeoutError:
            raise self._stalled() from None

    async def _in_turn(self, topic: Hashable, work: Callable[[], Result]) -> Result:
        turn = self._turns.setdefault(topic, asyncio.Lock())
        await turn.acquire()
        done = asyncio.get_running_loop().run_in_executor(self._others, work)
        done.add_done_callback(lambda _: turn.release())
        return await asyncio.shield(done)  # a caller may give up, but the turn lasts as long as the thread is held

    def submit(
        self, learner: str, questions: Sequence[Question] = (), feedback: Sequence[Feedback] = ()
    ) -> asyncio.Future[list[Any]]:
        """For each question and then each feedback, its result or its `ValueError`."""
        request = _Request(learner, questions, feedback, asyncio.get_running_loop().create_future())
        key = None if self._is_shared else learner
        if key not in self._queues:
            self._queues[key] = deque()
            task = asyncio.create_task(self._drain(key))
            self._tasks.add(task)  # the loop itself keeps only a weak reference
            task.add_done_callback(self._tasks.discard)
        self._queues[key].append(request)
        return request.answer

    def _stalled(self) -> StoreError:
        return StoreError(
            f"{self._store.name} is not answering, and the call may yet count; repeat it with the same request_id"
        )

    async def _drain(self, learner: str | None) -> None:
        queue = self._queues[learner]
        try:
            while queue:
                group = [queue.popleft()]
                commit = asyncio.get_running_loop().run_in_executor(self._committing, self._commit, group, queue)
                while not (await asyncio.wait([commit], timeout=self._patience))[0]:
                    for request in (*_take([], queue, sys.maxsize), *group):
                        _answer(request, self._stalled())
                for request, result in commit.result():
                    _answer(request, result)
        finally:
            del self._queues[learner]

    def _commit(self, group: list[_Request], queue: deque[_Request]) -> list[tuple[_Request, Any]]:
        """Add waiting requests to the group, and give each one's result."""
        if not self._is_shared:
            return self._run(group, queue)
        by_learner: dict[str, list[_Request]] = {}
        for request in _take(group, queue, _MOST_TOGETHER):
            by_learner.setdefault(request.learner, []).append(request)
        results: list[tuple[_Request, Any]] = []
        try:
            with self._store.batch() if len(by_learner) > 1 else contextlib.nullcontext():
                for requests in by_learner.values():  # a call that fails undoes itself, so the others stand
                    results += self._run(requests, deque())
        except Exception as error:
            cause = next((result for _, result in results if isinstance(result, StoreError)), error)
            return [(request, cause) for request in group]
        return results

    def _run(self, group: list[_Request], queue: deque[_Request]) -> list[tuple[_Request, Any]]:
        """One learner's requests. Those that arrive while another process has the learner still join the group."""
        try:
            return self._store._replicas.work_on(
                group[0].learner, lambda replica: _results(replica, _take(group, queue, _MOST_TOGETHER))
            )
        except ValueError as error:
            return [(request, error) for request in _take(group, queue, _MOST_TOGETHER)]
        except Exception as error:
            if len(group) == 1:
                return [(group[0], error)]
            return [self._run([request], deque())[0] for request in group]  # a bug harms only the request that meets it


def _take(group: list[_Request], queue: deque[_Request], most: int) -> list[_Request]:
    with contextlib.suppress(IndexError):  # the loop and a thread may both be taking
        while len(group) < most:
            group.append(queue.popleft())
    return group


def _results(replica: Replica, group: list[_Request]) -> list[tuple[_Request, Any]]:
    """All the decisions come first, so that feedback finds one that was asked for just before it."""
    decisions = iter(choose_each(replica, [question for request in group for question in request.questions]))
    receipts = iter(update_each(replica, [item for request in group for item in request.feedback], together=False))
    return [
        (each, [*itertools.islice(decisions, len(each.questions)), *itertools.islice(receipts, len(each.feedback))])
        for each in group
    ]


def _answer(request: _Request, result: Any) -> None:
    if request.answer.done():
        return
    if isinstance(result, Exception):
        request.answer.set_exception(result)
    else:
        request.answer.set_result(result)
