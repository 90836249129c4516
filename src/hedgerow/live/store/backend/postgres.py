"""A store in PostgreSQL: its connections, its transactions and its failures.

A learner's writers queue at an advisory lock. Each later statement sees all that the previous holder committed,
because transactions are READ COMMITTED. A commit is never retried: if its answer is lost, so is its outcome, and only
the caller's `request_id` can make a repeat safe.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hedgerow.live.store.backend import schema
from hedgerow.live.store.backend.database import Database, Result, Row
from hedgerow.live.store.errors import StoreError
from hedgerow.support.extras import needs_extra

with needs_extra("postgres"):
    import psycopg

    from hedgerow.live.store.backend.postgres_url import public_name, read_url

ABANDONED_SECONDS = 30
"""The server ends a transaction that has been silent this long, so that a frozen replica lets go of its learner."""

_CLOCK = "extract(epoch FROM clock_timestamp())::float8"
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
_BATCHES = "\0"  # the name of a lock, which no learner can have

Connection = psycopg.Connection[Any]


@dataclasses.dataclass
class _Transaction:
    connection: Connection | None = None
    unsent: list[str] = dataclasses.field(default_factory=list)
    """Statements whose results nobody needs. They travel with the next one, to save round trips."""
    turns: list[Any] = dataclasses.field(default_factory=list)
    writes: int = 0
    now: float = 0.0


def _as_bytea(content: bytes) -> str:
    return "\\x" + content.hex()


_as_json = json.JSONEncoder(default=_as_bytea, ensure_ascii=False, separators=(",", ":")).encode


class Postgres(Database):
    """Each thread at work has a connection. Idle ones are kept, and a dead one is replaced when it is next needed.

    psycopg's pool reconnects in the background with growing pauses, which would prolong an outage.
    """

    has_one_writer = False

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        self._idle: list[Connection] = []
        given = read_url(url)
        self.location, self.name, self._timeout = url, public_name(given), timeout
        self._parameters = {**_DEFAULTS, "connect_timeout": max(2, math.ceil(timeout)), **given}
        self._has_own_schema = "search_path" not in given.get("options", "")
        self._lock_timeout = f"lock_timeout = {min(max(round(1000 * timeout), 1), 2**31 - 1)}"
        self._setup = f"{_SESSION}; SET {self._lock_timeout}"
        if self._has_own_schema:
            self._setup += "; SET search_path = hedgerow"
        self._forget_connections()
        _databases.add(self)
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _forget_connections(self) -> None:
        self._idle = []
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._transactions: dict[int, _Transaction] = {}
        self._turns: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self._turns_lock = threading.Lock()

    def _prepare(self, create: bool) -> None:
        ((encoding,),) = self.run("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"{self.name} has the encoding {encoding}, which cannot hold every name; use UTF8")
        self._accept_version(self._stored_version())
        if not self.version and not create:
            raise StoreError(f"{self.name} is not a hedgerow store")
        if self.version < schema.VERSION:
            with self._transaction(f"BEGIN; {self._lock(_BATCHES)}"):
                self._upgrade(self._stored_version())  # another replica may have come first

    def _stored_version(self) -> int:
        if not self.run("SELECT 1 FROM pg_tables WHERE schemaname = current_schema AND tablename = 'hedgerow_version'"):
            return 0
        return int(self.run("SELECT version FROM hedgerow_version")[0][0])

    def _upgrade(self, version: int) -> None:
        self._accept_version(version)
        if not version:
            if self._has_own_schema and not self.run("SELECT 1 FROM pg_namespace WHERE nspname = 'hedgerow'"):
                self.run("CREATE SCHEMA hedgerow")  # even IF NOT EXISTS needs the right to create one
            self.run("CREATE TABLE hedgerow_version AS SELECT 0 AS version")
        for statement in schema.upgrade(version, schema.POSTGRES):
            self.run(statement)
        self.run("UPDATE hedgerow_version SET version = ?", (schema.VERSION,))
        self.version = schema.VERSION

    def _failure(self, error: psycopg.Error, consequence: str = "") -> StoreError:
        lost = isinstance(error, psycopg.OperationalError) or error.sqlstate == "25P03"
        cause = _CAUSES.get(error.sqlstate or "", f"is unavailable{consequence}" if lost else "refused a statement")
        detail = " ".join((error.diag.message_primary or str(error)).split())
        return StoreError(f"{self.name} {cause} ({detail})")

    def _connect(self) -> Connection:
        parameters = {**self._parameters, "client_encoding": "UTF8"}
        connection = psycopg.connect(autocommit=True, cursor_factory=psycopg.ClientCursor, **parameters)
        self._connections.add(connection)
        return connection

    def _start(self, script: str) -> tuple[Connection, list[Any]]:
        """Run a script that is safe to repeat on a free connection, which the caller must put back or close."""
        while True:
            try:
                connection, setup = self._idle.pop(), ""
            except IndexError:
                connection, setup = None, self._setup
            try:
                connection = connection or self._connect()
                if setup:
                    connection.execute(setup)
                return connection, _last_rows(connection, script)
            except BaseException as error:
                was_stale = not setup and connection is not None and connection.broken
                if connection is not None:
                    connection.close()
                if not isinstance(error, psycopg.Error):
                    raise
                self.rollbacks += 1  # the server may come back with an earlier state, as after a restore
                if not was_stale:
                    raise self._failure(error) from None

    def _current(self) -> tuple[_Transaction, Connection]:
        transaction = self._transactions[threading.get_ident()]
        if transaction.connection is None:
            raise StoreError(f"{self.name} cannot go on with this batch: it has failed, or was forked within a batch")
        return transaction, transaction.connection

    def _send(self, statement: str, consequence: str = "") -> list[Any]:
        transaction, connection = self._current()
        script, transaction.unsent = ";".join([*transaction.unsent, statement]), []
        try:
            return _last_rows(connection, script)
        except BaseException as error:
            transaction.connection = None
            connection.close()
            self.rollbacks += 1
            if isinstance(error, psycopg.Error):
                raise self._failure(error, consequence) from None
            raise

    def run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        if values:
            statement = statement.replace("?", "%s") % tuple(map(psycopg.sql.quote, values))
        if threading.get_ident() in self._transactions:
            return self._send(statement)
        connection, rows = self._start(statement)
        self._idle.append(connection)
        return rows

    def _send_later(self, statement: str, table: str, rows: Sequence[Row]) -> None:
        """One statement for all the rows, which it finds in `given`, already of the table's types."""
        transaction, connection = self._current()
        content = psycopg.sql.quote(_as_json(rows), connection)
        transaction.unsent.append(statement.format(given=f"json_populate_recordset(NULL::{table}, {content}) given"))
        transaction.writes += 1
        if len(rows) >= 1000:  # so that a long copy is not held in memory
            self._send("SELECT")

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            columns = ", ".join(rows[0])
            self._send_later(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {{given}}", table, rows)

    def update(self, table: str, key: Sequence[str], rows: Sequence[Row]) -> None:
        if rows:
            settings = ", ".join(f"{column} = given.{column}" for column in rows[0] if column not in key)
            matches = " AND ".join(f"{table}.{column} = given.{column}" for column in key)
            self._send_later(f"UPDATE {table} SET {settings} FROM {{given}} WHERE {matches}", table, rows)

    def _lock(self, name: str) -> str:
        """Statements that wait without limit for the store's own writers. Other locks keep their time limit."""
        number = int.from_bytes(hashlib.sha256(f"hedgerow {name}".encode()).digest()[:8], signed=True)
        return f"SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock({number}); SET LOCAL {self._lock_timeout}"

    def _turn(self, learner: str) -> Any:
        """Threads queue here first, so that a crowd at one learner needs only one connection."""
        with self._turns_lock:
            return self._turns.setdefault(learner, threading.RLock())

    def write(self, learner: str, work: Callable[[], Result]) -> Result:
        # A later release may have upgraded the schema since the last call.
        entry = f"{self._lock(learner)}; SELECT version, {_CLOCK} FROM hedgerow_version"
        me, turn = threading.get_ident(), self._turn(learner)
        if me in self._transactions:
            transaction = self._transactions[me]
            if turn not in transaction.turns:
                turn.acquire()
                transaction.turns.append(turn)
            with self._savepoint():
                ((version, transaction.now),) = self._send(entry)
                self._accept_version(version)
                return work()
        self._check_other_batches()
        transaction = _Transaction()
        with turn:
            try:
                ((version, transaction.now),) = self._begin(transaction, f"BEGIN; {entry}")
                self._accept_version(version)
                result = work()
                self._commit()
                return result
            finally:
                try:
                    self._end(transaction)
                except BaseException:
                    self._end(transaction)
                    raise

    def batch(self) -> contextlib.AbstractContextManager[None]:
        if threading.get_ident() in self._transactions:
            return self._savepoint()
        self._check_other_batches()
        return self._batch()

    @contextlib.contextmanager
    def _batch(self) -> Iterator[None]:
        # Only a batch holds one learner while it waits for another. Batches take turns, so there is no deadlock.
        with self._transaction(f"BEGIN; {self._lock(_BATCHES)}"):
            _batches.add(batch := (threading.get_ident(), self.name))
            try:
                yield
            finally:
                _batches.discard(batch)

    def _check_other_batches(self) -> None:
        if (threading.get_ident(), self.name) in _batches:  # the thread would wait for itself
            raise StoreError(f"{self.name} is in a batch of another Store in this thread; use that Store")

    @contextlib.contextmanager
    def frozen(self) -> Iterator[Database]:
        patient = "SET LOCAL idle_in_transaction_session_timeout = 0"
        with (
            contextlib.closing(Postgres(str(self.location), self._timeout, False)) as view,
            view._transaction(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {patient}"),
        ):
            yield view

    @contextlib.contextmanager
    def _transaction(self, opening: str) -> Iterator[None]:
        transaction = _Transaction()
        try:
            self._begin(transaction, opening)
            yield
            self._commit()
        finally:
            self._end(transaction)

    def _begin(self, transaction: _Transaction, opening: str) -> list[Any]:
        transaction.connection, rows = self._start(opening)
        self._transactions[threading.get_ident()] = transaction
        return rows

    def _commit(self) -> None:
        transaction, connection = self._current()
        self._send("COMMIT", ", and the call may or may not have counted; repeat it with the same request_id")
        transaction.connection, transaction.writes = None, 0
        self._idle.append(connection)

    def _end(self, transaction: _Transaction) -> None:
        """Undo what is not committed, and give up the turns. It is safe at any point, and safe to repeat."""
        self.rollbacks += transaction.writes > 0
        connection = transaction.connection
        if connection is not None:
            try:
                connection.execute("ROLLBACK")
            except psycopg.Error:
                connection.close()
            else:
                transaction.connection = None
                self._idle.append(connection)
        self._transactions.pop(threading.get_ident(), None)
        while transaction.turns:
            transaction.turns.pop().release()

    @contextlib.contextmanager
    def _savepoint(self) -> Iterator[None]:
        transaction, _ = self._current()
        writes = transaction.writes
        transaction.unsent.append("SAVEPOINT part")
        try:
            yield
        except BaseException:
            self.rollbacks += writes != transaction.writes
            transaction.unsent.append("ROLLBACK TO part")
            raise
        finally:
            transaction.unsent.append("RELEASE part")

    def now(self) -> float:
        transaction = self._transactions.get(threading.get_ident())
        return transaction.now if transaction and transaction.now else float(self.run(f"SELECT {_CLOCK}")[0][0])

    def shrink(self) -> None:
        self.run("VACUUM (FULL, ANALYZE) events, decisions, snapshots")

    def close(self) -> None:
        if threading.get_ident() in self._transactions:
            raise StoreError("a store cannot be closed within a batch")
        self._disconnect()

    def _disconnect(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    __del__ = _disconnect

    def _abandon(self) -> None:
        """In a child, drop the parent's sockets without a word: a goodbye would end the parent's sessions."""
        for connection in list(self._connections):
            if not connection.closed:
                os.close(connection.fileno())
                _inherited.append(connection)
        transaction = self._transactions.get(threading.get_ident())
        self._forget_connections()
        self.rollbacks += 1
        if transaction is not None:
            transaction.connection = None
            self._transactions[threading.get_ident()] = transaction


def _last_rows(connection: Connection, script: str) -> list[Any]:
    cursor = connection.execute(script.encode()).set_result(-1)
    return cursor.fetchall() if cursor.rownumber is not None else []


_databases: weakref.WeakSet[Postgres] = weakref.WeakSet()
_inherited: list[Connection] = []
_batches: set[tuple[int, str]] = set()


def _after_fork_in_child() -> None:
    for database in _databases:
        database._abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
