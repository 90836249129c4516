"""`hedgerow serve`."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
from typing import Annotated

import typer

from hedgerow.support.extras import needs_extra
from hedgerow.support.text import printable


def serve(
    store: Annotated[
        str,
        typer.Argument(
            metavar="FILE|URL", envvar="HEDGEROW_STORE",
            help="An SQLite file, or postgresql://user@host/database. The store is created if need be.",
        ),
    ] = "hedgerow.db",
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks a free one.")] = 8000,
    token: Annotated[
        str | None, typer.Option(envvar="HEDGEROW_TOKEN", help="The secret that clients send as a bearer token.")
    ] = None,
    max_body: Annotated[int, typer.Option(min=1, metavar="BYTES", help="The largest request body.")] = 2**20,
    workers: Annotated[int, typer.Option(min=1, max=256, help="How many processes answer requests.")] = 1,
    access_log: Annotated[bool, typer.Option("--access-log", help="Print a line for each request.")] = False,
) -> None:  # fmt: skip
    """Serve durable bandits over HTTP: choose, give feedback, and watch the standings."""
    with needs_extra("serve"):
        from hedgerow.live.service.gate import is_loopback
        from hedgerow.live.service.workers import Settings, run, warmed_app
    from hedgerow.live.store.store import Store

    if not token and not is_loopback(host):
        raise ValueError(f"--host {printable(host)} is not loopback, so it needs a token; set HEDGEROW_TOKEN")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise ValueError(f"cannot listen on {printable(host)}, port {port}: {cause}") from None
    # Connections inherit this. Without it, each answer waits for the client's delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Uvicorn raises the signal again once it has stopped. As Ctrl-C, it lets the store close and fold its -wal file in.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listener, Store(store) as opened, contextlib.suppress(KeyboardInterrupt):
        settings = Settings(os.fspath(store), token, max_body)
        app = warmed_app(opened, settings)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {address} from {printable(opened.name)} (see /status and /docs; Ctrl-C stops it)", flush=True)
        run(app, settings, listener, workers, access_log)
