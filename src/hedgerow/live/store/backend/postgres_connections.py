"""Connections to PostgreSQL: their settings, their reuse and their failures."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable
from typing import Any

import psycopg

from hedgerow.live.store.backend.postgres_url import public_name, read_url
from hedgerow.live.store.errors import StoreError

ABANDONED_SECONDS = 30
"""The server ends a transaction that has been silent this long, so that a frozen replica lets go of its learner."""

_DEFAULTS = {
    "fallback_application_name": "hedgerow", "target_session_attrs": "read-write",
    "keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3, "tcp_user_timeout": 10_000,
}  # fmt: skip
# The only joins match a few given rows to their keys, and the planner cannot tell how few they are.
_SESSION = f"""
SET default_transaction_isolation = 'read committed'; SET extra_float_digits = 3; SET standard_conforming_strings = on;
SET idle_in_transaction_session_timeout = '{ABANDONED_SECONDS}s';
SET enable_hashjoin = off; SET enable_mergejoin = off; SET random_page_cost = 1.1; SET jit = off;
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_CAUSES = {
    "55P03": "is held by another program; close that program and try again",
    "53100": "cannot grow, because the disk is full",
    "25006": "cannot be written, because the server is read-only",
    "42501": "cannot be used by this role",
    "42P01": "is damaged, or is not a hedgerow store",
}

Connection = psycopg.Connection[Any]
Cursor = psycopg.Cursor[Any]
_inherited: list[Connection] = []  # kept, so that the driver never closes them


class Connections:
    """Idle connections are kept, and a dead one is replaced when it is next needed.

    psycopg's pool reconnects in the background with growing pauses, which would prolong an outage.
    """

    def __init__(self, url: str, timeout: float) -> None:
        self._idle: list[Connection] = []
        self._all: weakref.WeakSet[Connection] = weakref.WeakSet()
        given = read_url(url)
        self.name, self.has_own_schema = public_name(given), "search_path" not in given.get("options", "")
        self.lock_timeout = f"lock_timeout = {min(max(round(1000 * timeout), 1), 2**31 - 1)}"
        connect_timeout = min(max(math.ceil(timeout), 2), 3600)
        self._parameters = {**_DEFAULTS, "connect_timeout": connect_timeout, **given, "client_encoding": "UTF8"}
        self._setup = f"{_SESSION}; SET {self.lock_timeout}"
        if self.has_own_schema:
            self._setup += "; SET search_path = hedgerow"

    def start(self, script: str, on_loss: Callable[[], None]) -> tuple[Connection, Cursor]:
        """Run a script that is safe to repeat on a free connection, which the caller must put back or close."""
        while True:
            try:
                connection, is_new = self._idle.pop(), False
            except IndexError:
                connection, is_new = None, True
            try:
                if connection is None:
                    connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._parameters)
                    self._all.add(connection)
                    connection.execute(self._setup)
                return connection, connection.execute(script.encode())
            except BaseException as error:
                was_stale = not is_new and connection is not None and connection.broken
                if connection is not None:
                    connection.close()
                if not isinstance(error, psycopg.Error):
                    raise
                on_loss()
                if not was_stale:
                    raise self.failure(error) from None

    def put_back(self, connection: Connection) -> None:
        self._idle.append(connection)

    def failure(self, error: psycopg.Error, consequence: str = "") -> StoreError:
        is_lost = isinstance(error, psycopg.OperationalError) or error.sqlstate == "25P03"  # cut off as silent
        cause = _CAUSES.get(error.sqlstate or "", f"is unavailable{consequence}" if is_lost else "refused a statement")
        detail = " ".join((error.diag.message_primary or str(error)).split())
        return StoreError(f"{self.name} {cause} ({detail})")

    def close(self) -> None:
        """Close those that are idle."""
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    __del__ = close

    def abandon(self) -> None:
        """In a child, drop the parent's sockets without a word: a goodbye would end the parent's sessions."""
        for connection in list(self._all):
            if not connection.closed:
                os.close(connection.fileno())
                _inherited.append(connection)
        self._idle, self._all = [], weakref.WeakSet()
