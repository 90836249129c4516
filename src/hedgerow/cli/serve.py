"""`hedgerow serve`."""

from __future__ import annotations

import contextlib
import signal
import socket
import sys
from pathlib import Path
from typing import Annotated

import typer

from hedgerow.support.extras import needs_extra
from hedgerow.support.text import printable


def serve(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The store. It is created if need be.")] = Path(
        "hedgerow.db"
    ),
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port; 0 picks a free one.")] = 8000,
    token: Annotated[
        str | None, typer.Option(envvar="HEDGEROW_TOKEN", help="The secret that clients send as a bearer token.")
    ] = None,
    max_body: Annotated[int, typer.Option(min=1, metavar="BYTES", help="The largest request body.")] = 2**20,
    access_log: Annotated[bool, typer.Option("--access-log", help="Print a line for each request.")] = False,
) -> None:
    """Serve durable bandits over HTTP: choose, give feedback, read the certificate and the log."""
    with needs_extra("serve"):
        import uvicorn

        from hedgerow.live.service.app import create_app
        from hedgerow.live.service.gate import is_loopback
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
    with listener, Store(file) as store, contextlib.suppress(KeyboardInterrupt):
        app = create_app(store, token=token, most_bytes=max_body)
        for name in store:  # so that no request waits for a learner to be compiled
            try:
                store[name].describe()
            except ValueError as error:
                print(f"warning: {printable(error)}", file=sys.stderr)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {printable(file)} at {address} (documentation at /docs; Ctrl-C stops it)", flush=True)
        config = uvicorn.Config(
            app, log_level="info" if access_log else "warning", access_log=access_log, proxy_headers=False,
            timeout_graceful_shutdown=10,
        )  # fmt: skip
        uvicorn.Server(config).run([listener])
