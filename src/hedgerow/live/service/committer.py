"""Group commit: requests that arrive together share one write to the disk."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from hedgerow.live.store.backend.database import Result
from hedgerow.live.store.errors import StoreError
from hedgerow.live.store.store import Store

_MOST_TOGETHER = 256


class Committer:
    """Runs calls on a store off the event loop, in order. None is answered before its commit is durable."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []
        self._task: asyncio.Task[None] | None = None

    async def __call__(self, call: Callable[[], Result]) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((call, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:_MOST_TOGETHER], self._waiting[_MOST_TOGETHER:]
            results = await asyncio.to_thread(self._commit, [call for call, _ in group])
            for (_, future), result in zip(group, results, strict=True):
                if not future.done():
                    (future.set_exception if isinstance(result, Exception) else future.set_result)(result)

    def _commit(self, calls: list[Callable[[], Any]]) -> list[Any]:
        results: list[Any] = []
        try:
            with self._store.batch():
                for call in calls:
                    try:
                        results.append(call())
                    except Exception as error:  # each call on a store undoes itself, so the others stand
                        results.append(error)
        except Exception as error:
            return [next((result for result in results if isinstance(result, StoreError)), error)] * len(calls)
        return results
