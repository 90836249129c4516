"""Where parallel work runs: threads on this machine, the caller's executor, or a Dask cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from typing import Any

import numba

from hedgerow.support.extras import needs_extra

CONNECT_SECONDS = 5


def cores() -> int:
    """How many cores this process may use. `NUMBA_NUM_THREADS` lowers it."""
    return int(numba.config.NUMBA_NUM_THREADS)


@contextlib.contextmanager
def open_executor(executor: Any = None, scheduler: str | None = None) -> Iterator[Executor]:
    """Yield the caller's executor or Dask client, else one for the scheduler's address, else threads on all cores.

    Only what is opened here is closed here.
    """
    if executor is not None and scheduler is not None:
        raise ValueError("give an executor or a scheduler, not both")
    if scheduler is not None:
        with connect(scheduler) as client:
            yield client.get_executor(pure=False)
    elif hasattr(executor, "get_executor"):
        yield executor.get_executor(pure=False)
    elif executor is not None:
        if not hasattr(executor, "submit"):
            raise ValueError(f"executor must be a concurrent.futures.Executor or a Dask client, not {executor!r}")
        yield executor
    else:
        threads = ThreadPoolExecutor(cores())
        try:
            yield threads
        finally:
            threads.shutdown(cancel_futures=True)


@contextlib.contextmanager
def connect(scheduler: str) -> Iterator[Any]:
    """Yield a Dask client, or raise `ConnectionError` within seconds if no scheduler or no worker answers."""
    with needs_extra("dask"):
        from distributed import Client, KilledWorker
        from distributed.comm.core import CommClosedError

    try:
        client: Any = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ConnectionError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * CONNECT_SECONDS)
        except TimeoutError:
            raise ConnectionError(f"the Dask scheduler at {scheduler} has no workers") from None
        try:
            yield client
        except KilledWorker as error:
            raise ConnectionError(f"the Dask workers keep dying, perhaps for want of memory: {error}") from None
        except Exception as error:
            # Without its scheduler, a client cancels its futures and refuses new ones, with errors of many kinds.
            if client.status == "running" and not isinstance(error, CancelledError | CommClosedError):
                raise
            raise ConnectionError(f"lost the Dask scheduler at {scheduler}") from error


def workers_of(executor: Executor) -> int:
    """How many tasks to make so that an executor is kept busy."""
    if (client := client_of(executor)) is not None:
        return max(1, sum(client.nthreads().values()))
    return getattr(executor, "_max_workers", None) or cores()  # there is no public way to ask


def client_of(executor: Executor) -> Any:
    """The Dask client behind an executor, or `None`. There is no public way to ask."""
    return getattr(executor, "_client", None)
