"""Running the service, in one process or in several."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import uvicorn
from fastapi import FastAPI

from hedgerow.live.service.app import create_app
from hedgerow.live.service.metrics import SHARED_FOLDER
from hedgerow.live.store.store import Store
from hedgerow.support.text import printable

_SETTINGS = "HEDGEROW_WORKER"  # a variable, because other users can read a command line


class Settings(NamedTuple):
    location: str
    token: str | None
    most_bytes: int


def warmed_app(store: Store, settings: Settings) -> FastAPI:
    """The application, with every learner loaded, so that no request waits for one to be compiled."""
    app = create_app(store, token=settings.token, most_bytes=settings.most_bytes)
    for name in store:
        try:
            store[name].describe()
        except ValueError as error:
            print(f"warning: {printable(error)}", file=sys.stderr)
    return app


def worker_app() -> FastAPI:
    """What each of several workers serves."""
    settings = Settings(*json.loads(os.environ[_SETTINGS]))
    store = Store(settings.location)
    app = warmed_app(store, settings)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with store:
            yield

    app.router.lifespan_context = lifespan
    return app


def run(app: FastAPI, settings: Settings, listener: socket.socket, workers: int, access_log: bool) -> None:
    """Serve until a signal comes. Several workers each make their own application, and one that dies is replaced."""
    options: dict[str, Any] = {
        "log_level": "info" if access_log else "warning", "access_log": access_log, "proxy_headers": False,
        "timeout_graceful_shutdown": 10,
    }  # fmt: skip
    if workers == 1:
        uvicorn.Server(uvicorn.Config(app, **options)).run([listener])
        return
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update({_SETTINGS: json.dumps(settings), SHARED_FOLDER: folder})
        factory = f"{__name__}:{worker_app.__name__}"
        # Loading NumPy and Numba keeps a new worker from answering its supervisor for a while.
        uvicorn.run(
            factory, factory=True, fd=listener.fileno(), workers=workers, timeout_worker_healthcheck=60, **options
        )
