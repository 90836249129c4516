"""A store in PostgreSQL: its locks and its transactions.

A learner's writers queue at an advisory lock. Each later statement sees all that the previous holder committed,
because transactions are READ COMMITTED. A commit is never retried: if its answer is lost, so is its outcome, and only
the caller's `request_id` can make a repeat safe.

Values are quoted by the driver and sent within the statements, so that several statements share a round trip.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hedgerow.live.store.backend import schema
from hedgerow.live.store.backend.database import Database, Query, Result, Row
from hedgerow.live.store.errors import StoreError
from hedgerow.support.extras import needs_extra

with needs_extra("postgres"):
    import psycopg

    from hedgerow.live.store.backend.postgres_connections import Connection, Connections, Cursor

_CLOCK = "extract(epoch FROM clock_timestamp())::float8"
_BATCHES = "\0"  # the name of a lock, which no learner can have


@dataclasses.dataclass
class _Transaction:
    connection: Connection | None = None
    unsent: list[str] = dataclasses.field(default_factory=list)
    """Statements whose results nobody needs. They travel with the next one, to save round trips."""
    turns: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The learners that a batch holds, each with this process's lock on it."""
    read_ahead: dict[Query, list[Any]] = dataclasses.field(default_factory=dict)
    """Results that came with the lock. Any other statement makes them stale."""
    writes: int = 0
    now: float = 0.0


def _as_bytea(content: bytes) -> str:
    return "\\x" + content.hex()


_as_json = json.JSONEncoder(default=_as_bytea, ensure_ascii=False, separators=(",", ":")).encode


class Postgres(Database):
    """Each thread has at most one transaction, on a connection of its own."""

    has_one_writer = False

    def __init__(self, url: str, timeout: float, create: bool) -> None:
        self._connections = Connections(url, timeout)
        self.location, self.name, self._timeout = url, self._connections.name, timeout
        self._forget_threads()
        _databases.add(self)
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _forget_threads(self) -> None:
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
            if self._connections.has_own_schema and not self.run(
                "SELECT 1 FROM pg_namespace WHERE nspname = 'hedgerow'"
            ):
                self.run("CREATE SCHEMA hedgerow")  # even IF NOT EXISTS needs the right to create one
            self.run("CREATE TABLE hedgerow_version AS SELECT 0 AS version")
        for statement in schema.upgrade(version, schema.POSTGRES):
            self.run(statement)
        self.run("UPDATE hedgerow_version SET version = ?", (schema.VERSION,))
        self.version = schema.VERSION

    def _start(self, script: str) -> tuple[Connection, Cursor]:
        if self.name in _forked_in_batch:
            raise StoreError(f"{self.name} cannot be used by a process that was forked within a batch; fork outside it")
        return self._connections.start(script, on_loss=self._doubt_caches)

    def _doubt_caches(self) -> None:
        self.rollbacks += 1  # the server may come back with an earlier state, as after a restore

    def _current(self) -> tuple[_Transaction, Connection]:
        transaction = self._transactions[threading.get_ident()]
        if transaction.connection is None:
            raise StoreError(f"{self.name} cannot go on with this batch: it has failed, or was forked within a batch")
        return transaction, transaction.connection

    def _send(self, statement: str, consequence: str = "") -> Cursor:
        transaction, connection = self._current()
        transaction.read_ahead.clear()
        script, transaction.unsent = ";".join([*transaction.unsent, statement]), []
        try:
            return connection.execute(script.encode())
        except BaseException as error:
            transaction.connection = None
            connection.close()
            self.rollbacks += 1
            if isinstance(error, psycopg.Error):
                raise self._connections.failure(error, consequence) from None
            raise

    def run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        transaction = self._transactions.get(threading.get_ident())
        if transaction is None:
            connection, cursor = self._start(_with_values(statement, values))
            rows = _rows(cursor)
            self._connections.put_back(connection)
            return rows
        known = transaction.read_ahead.pop((statement, tuple(values)), None)
        return _rows(self._send(_with_values(statement, values))) if known is None else known

    def _send_later(self, statement: str, table: str, rows: Sequence[Row]) -> None:
        """One statement for all the rows, which it finds in `given`, already of the table's types."""
        transaction, connection = self._current()
        content = psycopg.sql.quote(_as_json(rows), connection)
        transaction.unsent.append(statement.format(given=f"json_populate_recordset(NULL::{table}, {content}) given"))
        transaction.read_ahead.clear()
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
        limit = self._connections.lock_timeout
        return f"SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock({number}); SET LOCAL {limit}"

    def _turn(self, learner: str) -> Any:
        """Threads queue here first, so that a crowd at one learner needs only one connection."""
        with self._turns_lock:
            return self._turns.setdefault(learner, threading.RLock())

    def write(self, learner: str, work: Callable[[], Result], first_reads: Sequence[Query] = ()) -> Result:
        # A later release may have upgraded the schema since the last call.
        entry = f"{self._lock(learner)}; SELECT version, {_CLOCK} FROM hedgerow_version"
        entry = ";".join([entry, *(_with_values(*query) for query in first_reads)])
        me, turn = threading.get_ident(), self._turn(learner)
        if me in self._transactions:
            transaction = self._transactions[me]
            if learner not in transaction.turns:
                turn.acquire()
                transaction.turns[learner] = turn
            with self._savepoint():
                self._enter(transaction, self._send(entry), first_reads)
                return work()
        self._check_other_batch(learner)
        transaction = _Transaction()
        with turn:
            try:
                self._enter(transaction, self._begin(transaction, f"BEGIN; {entry}"), first_reads)
                result = work()
                self._commit()
                return result
            finally:
                try:
                    self._end(transaction)
                except BaseException:
                    self._end(transaction)
                    raise

    def _enter(self, transaction: _Transaction, cursor: Cursor, first_reads: Sequence[Query]) -> None:
        count = len(first_reads)
        ((version, transaction.now),) = _rows(cursor, -count - 1)
        self._accept_version(version)
        transaction.read_ahead = {query: _rows(cursor, at - count) for at, query in enumerate(first_reads)}

    def batch(self) -> contextlib.AbstractContextManager[None]:
        if threading.get_ident() in self._transactions:
            return self._savepoint()
        self._check_other_batch(_BATCHES)
        return self._batch()

    @contextlib.contextmanager
    def _batch(self) -> Iterator[None]:
        # Only a batch holds one learner while it waits for another. Batches take turns, so there is no deadlock.
        with self._transaction(f"BEGIN; {self._lock(_BATCHES)}"):
            me = threading.get_ident()
            _batches[me, self.name] = self._transactions[me]
            try:
                yield
            finally:
                _batches.pop((me, self.name), None)

    def _check_other_batch(self, lock: str) -> None:
        batch = _batches.get((threading.get_ident(), self.name))
        if batch is not None and (lock == _BATCHES or lock in batch.turns):  # the thread would wait for itself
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

    def _begin(self, transaction: _Transaction, opening: str) -> Cursor:
        transaction.connection, cursor = self._start(opening)
        self._transactions[threading.get_ident()] = transaction
        return cursor

    def _commit(self) -> None:
        transaction, connection = self._current()
        self._send("COMMIT", ", and the call may or may not have counted; repeat it with the same request_id")
        transaction.connection, transaction.writes = None, 0
        self._connections.put_back(connection)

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
                self._connections.put_back(connection)
        self._transactions.pop(threading.get_ident(), None)
        while transaction.turns:
            transaction.turns.popitem()[1].release()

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
            transaction.read_ahead.clear()
            transaction.unsent.append("RELEASE part")

    def now(self) -> float:
        transaction = self._transactions.get(threading.get_ident())
        return transaction.now if transaction and transaction.now else float(self.run(f"SELECT {_CLOCK}")[0][0])

    def shrink(self) -> None:
        if (threading.get_ident(), self.name) in _batches:
            raise StoreError("a store cannot shrink within a batch")
        self.run("VACUUM (FULL, ANALYZE) events, decisions, snapshots")

    def close(self) -> None:
        if threading.get_ident() in self._transactions:
            raise StoreError("a store cannot be closed within a batch")
        self._connections.close()

    def _abandon(self) -> None:
        self._connections.abandon()
        transaction = self._transactions.get(threading.get_ident())
        self._forget_threads()
        self.rollbacks += 1
        if transaction is not None:
            transaction.connection = None
            self._transactions[threading.get_ident()] = transaction


def _with_values(statement: str, values: Sequence[Any]) -> str:
    literals = (str(value) if type(value) is int else psycopg.sql.quote(value) for value in values)
    return statement.replace("?", "%s") % tuple(literals) if values else statement


def _rows(cursor: Cursor, position: int = -1) -> list[Any]:
    """Of one of a script's statements."""
    cursor.set_result(position)
    return cursor.fetchall() if cursor.rownumber is not None else []


_databases: weakref.WeakSet[Postgres] = weakref.WeakSet()
_batches: dict[tuple[int, str], _Transaction] = {}
_forked_in_batch: set[str] = set()


def _after_fork_in_child() -> None:
    _forked_in_batch.update(name for thread, name in _batches if thread == threading.get_ident())
    _batches.clear()
    for database in _databases:
        database._abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
