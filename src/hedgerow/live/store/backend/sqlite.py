"""A store in an SQLite file: its locks, its transactions and its failures."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hedgerow.live.store.backend import schema
from hedgerow.live.store.backend.database import Database, Query, Result, Row
from hedgerow.live.store.backend.turns import FileLock, Turnstile
from hedgerow.live.store.errors import StoreError
from hedgerow.support.files import PathLike
from hedgerow.support.sqlite import error_code, open_sqlite, run_patiently

APPLICATION_ID = int.from_bytes(b"hdgL")

_CAUSES = {
    sqlite3.SQLITE_BUSY: "is held by another program; close that program and try again",
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full",
    sqlite3.SQLITE_IOERR: "cannot be read or written; the disk may be full or failing",
    sqlite3.SQLITE_CORRUPT: "is damaged; restore it from a backup",
    sqlite3.SQLITE_NOTADB: "is damaged, or is not a hedgerow store",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check the path and its permissions",
    sqlite3.SQLITE_READONLY: "cannot be written; check the permissions of the file and its folder",
}
_IDENTITY = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"


class SQLite(Database):
    """One connection, which threads take in turn. Writers in all processes queue at two lock files beside it."""

    has_one_writer = True

    def __init__(self, path: PathLike, timeout: float, create: bool) -> None:
        self._connection: sqlite3.Connection | None = None
        self.name, self.path, self._timeout = os.fspath(path), Path(path).resolve(), timeout
        self.location = self.path
        self._files = [FileLock(Path(f"{self.path}-{role}")) for role in ("gate", "turn")]
        self._turn = threading.RLock()
        self._processes, self._threads = Turnstile(*self._files), Turnstile(threading.RLock(), self._turn)
        self._changes: int | None = None
        self._owner: int | None = None
        self._may_create = create
        if self.name in ("", ":memory:"):
            raise StoreError("a store needs the path of a file; a bandit on its own lives in memory")
        with _registry_lock:
            _databases.add(self)
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise
        self._may_create = False

    def _prepare(self, create: bool) -> None:
        application, version, tables = self.run(_IDENTITY)[0]
        is_new = create and not (application or version or tables)
        if application != APPLICATION_ID and not is_new:
            raise StoreError(f"{self.name} is not a hedgerow store")
        self._accept_version(version)
        if create:
            self.run("PRAGMA journal_mode = WAL")  # a copy made by VACUUM INTO has lost the setting too
        if is_new:
            self.write("", lambda: None)

    def _stored_version(self) -> int:
        return int(self.run("PRAGMA user_version")[0][0])

    def _upgrade(self) -> None:
        """Commit today's schema, and begin again."""
        for statement in schema.upgrade(self.version, schema.SQLITE):
            self.run(statement)
        self.run(f"PRAGMA application_id = {APPLICATION_ID}")
        self.run(f"PRAGMA user_version = {schema.VERSION}")
        self.run("COMMIT")
        self.version = schema.VERSION
        self.run("BEGIN IMMEDIATE")

    def _check_fork(self) -> None:
        if self.path in _forked_in_batch:
            raise StoreError(f"{self.name} cannot be used by a process that was forked within a batch; fork outside it")

    def _connect(self, deadline: float) -> sqlite3.Connection:
        self._check_fork()
        connection = open_sqlite(self.path, create=self._may_create)
        try:
            for setting in ("synchronous = FULL", "fullfsync = ON", "cell_size_check = ON"):
                run_patiently(connection, f"PRAGMA {setting}", deadline=deadline)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _failure(self, error: sqlite3.Error) -> StoreError:
        return StoreError(f"{self.name} {_CAUSES.get(error_code(error), 'is damaged')} ({error})")

    def run(self, statement: str, values: Sequence[Any] = (), since: float | None = None) -> list[Any]:
        """Another program is waited for until `since` + timeout. A read does not wait for other processes' writers."""
        with self._turn:
            deadline = (since or time.monotonic()) + self._timeout
            try:
                return run_patiently(self._connection or self._connect(deadline), statement, values, deadline=deadline)
            except sqlite3.Error as error:
                raise self._failure(error) from None

    def _run_for_each(self, statement: str, rows: Sequence[Row]) -> None:
        try:
            self._alive().executemany(statement, rows)
        except sqlite3.Error as error:
            raise self._failure(error) from None

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        if rows:
            self._run_for_each(f"INSERT INTO {table} ({', '.join(rows[0])}) VALUES (:{', :'.join(rows[0])})", rows)

    def update(self, table: str, key: Sequence[str], rows: Sequence[Row]) -> None:
        if rows:
            settings = ", ".join(f"{column} = :{column}" for column in rows[0] if column not in key)
            matches = " AND ".join(f"{column} = :{column}" for column in key)
            self._run_for_each(f"UPDATE {table} SET {settings} WHERE {matches}", rows)

    def now(self) -> float:
        return time.time()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[Database]:
        with contextlib.closing(SQLite(self.path, self._timeout, False)) as view:
            view.run("BEGIN")
            view._accept_version(view._stored_version())
            yield view

    def copy_file(self, path: PathLike) -> None:
        """Write all that is committed to an empty file. A connection of its own holds no thread up."""
        with contextlib.closing(SQLite(self.path, self._timeout, False)) as source:
            source.run("VACUUM INTO ?", (os.fspath(path),))

    def shrink(self) -> None:
        if _writers.get(self.path) == threading.get_ident():
            raise StoreError("a store cannot shrink within a batch")
        try:
            self._begin()
            self._commit()  # VACUUM runs in no transaction, but it still needs the turn
            self.run("VACUUM")
            self.run("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self._end()

    def write(self, learner: str, work: Callable[[], Result], first_reads: Sequence[Query] = ()) -> Result:
        if self._owner == threading.get_ident():
            with self._savepoint():
                return work()
        try:
            self._begin()
            result = work()
            self._commit()
            return result
        finally:
            try:
                self._end()
            except BaseException:
                self._end()
                raise

    @contextlib.contextmanager
    def batch(self) -> Iterator[None]:
        if self._owner == threading.get_ident():
            with self._savepoint():
                yield
            return
        try:
            self._begin()
            yield
            self._commit()
        finally:
            self._end()

    def _begin(self) -> None:
        me, arrival = threading.get_ident(), time.monotonic()
        self._check_fork()
        if _writers.get(self.path) == me:
            raise StoreError(f"{self.name} is in a batch of another Store in this thread; use that Store")
        self._threads.enter()
        self._owner = me
        try:
            self._processes.enter()
        except OSError as error:
            raise StoreError(f"{self.name} cannot be locked ({error})") from None
        _writers[self.path] = me
        self.run("BEGIN IMMEDIATE", since=arrival)
        self._accept_version(self._stored_version())  # a later release may have upgraded the file since
        if self.version < schema.VERSION:
            self._upgrade()
        self._changes = self._alive().total_changes

    def _commit(self) -> None:
        self._alive()
        self.run("COMMIT")
        self._changes = None

    def _end(self) -> None:
        """Undo what is not committed, and give up the turn. It is safe at any point, and safe to repeat."""
        if self._owner == threading.get_ident():
            if self._connection is not None:
                self.rollbacks += self._changes not in (None, self._connection.total_changes)
                try:
                    self._connection.rollback()
                except sqlite3.Error:
                    self._disconnect()
            if _writers.get(self.path) == self._owner:
                del _writers[self.path]
            self._processes.leave()
            self._owner = self._changes = None
        self._threads.leave()

    def _alive(self) -> sqlite3.Connection:
        if self._connection is None:
            self._check_fork()
        if not (self._connection and self._connection.in_transaction):  # SQLite gives up on a full disk, for one
            raise StoreError(f"{self.name} could not be written, and the whole batch was undone; the disk may be full")
        return self._connection

    @contextlib.contextmanager
    def _savepoint(self) -> Iterator[None]:
        connection = self._alive()
        changes = connection.total_changes
        self.run("SAVEPOINT part")
        try:
            yield
        except BaseException as error:
            self.rollbacks += changes != connection.total_changes
            if not isinstance(error, GeneratorExit) and self._connection and connection.in_transaction:
                self.run("ROLLBACK TO part")
                self.run("RELEASE part")
            raise
        self.run("RELEASE part")

    def close(self) -> None:
        if self._owner == threading.get_ident():
            raise StoreError("a store cannot be closed within a batch")
        with self._turn:
            self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
        for file in self._files:
            file.close()

    __del__ = _disconnect

    def _abandon(self) -> None:
        """In a child, never touch the parent's open transaction: even closing it would write to their shared memory."""
        _forked_in_batch.add(self.path)
        connection, self._connection = self._connection, None
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
        self._disconnect()  # the parent keeps the file locks, and they no longer outlive it


_databases: weakref.WeakSet[SQLite] = weakref.WeakSet()
_writers: dict[Path, int] = {}
_forked_in_batch: set[Path] = set()
_registry_lock, _paused = threading.Lock(), contextlib.ExitStack()


def _before_fork() -> None:
    """A child that inherited a connection would believe that it held its parent's locks, and could lose data."""
    _paused.enter_context(_registry_lock)
    for database in list(_databases):
        if _writers.get(database.path) != threading.get_ident():
            # The gate stays shut too, or the child could inherit it from a thread that does not exist there.
            for lock in (database._threads.gate, database._turn):
                lock.acquire()
                _paused.callback(lock.release)
            database._disconnect()


def _after_fork() -> None:
    _paused.pop_all().close()


def _after_fork_in_child() -> None:
    for database in _databases:
        if database.path in _writers:
            database._abandon()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
