"""Objects that stay with their workers while one function after another is called on them all."""

from __future__ import annotations

import abc
import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from hedgerow.support.executors import client_of, cores


class Crew(abc.ABC):
    @abc.abstractmethod
    def call(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`function(member, *arguments)` for each member, which it may change."""


class _OnThreads(Crew):
    def __init__(self, threads: Executor, members: Sequence[Any]) -> None:
        self._threads, self._members = threads, members

    def call(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        tasks = [self._threads.submit(function, member, *arguments) for member in self._members]
        return [task.result() for task in tasks]


class _OnCluster(Crew):
    """Each call is a task on the last one's result, so Dask runs it where the member is."""

    def __init__(self, client: Any, make: Callable[[Any], Any], inputs: Sequence[Any]) -> None:
        self._client, workers = client, list(client.nthreads())
        self._homes = [[workers[k % len(workers)]] if workers else None for k in range(len(inputs))]
        self._latest = [
            self._submit(home, _made, make, given)
            for home, given in zip(self._homes, client.scatter(list(inputs), hash=False), strict=True)
        ]

    def _submit(self, home: list[str] | None, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(function, *arguments, pure=False, workers=home, allow_other_workers=bool(home))

    def call(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        self._latest = [
            self._submit(home, _called, latest, _Call(function, arguments))
            for home, latest in zip(self._homes, self._latest, strict=True)
        ]
        answers = [self._client.submit(operator.itemgetter(1), latest, pure=False) for latest in self._latest]
        return list(self._client.gather(answers))


class _Call:
    """A function and its arguments, in a shape that Dask does not search for tasks."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments


def _made(make: Callable[[Any], Any], given: Any) -> tuple[Any, None]:
    return make(given), None


def _called(latest: tuple[Any, Any], call: _Call) -> tuple[Any, Any]:
    return latest[0], call.function(latest[0], *call.arguments)


def _itself(given: Any) -> Any:
    return given


@contextlib.contextmanager
def crew_of(
    executor: Executor | None, inputs: Sequence[Any], make: Callable[[Any], Any] | None = None
) -> Iterator[Crew]:
    """A crew of the inputs, or of what the executor makes from them.

    Only a Dask cluster can keep objects in other processes. Any other executor's come back to threads here.
    """
    if executor is not None and (client := client_of(executor)) is not None:
        yield _OnCluster(client, make or _itself, inputs)
        return
    if executor is not None and make is not None:
        inputs = [task.result() for task in [executor.submit(make, given) for given in inputs]]
    if isinstance(executor, ThreadPoolExecutor):
        yield _OnThreads(executor, inputs)
    else:
        with ThreadPoolExecutor(cores()) as threads:
            yield _OnThreads(threads, inputs)
