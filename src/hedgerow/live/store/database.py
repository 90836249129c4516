"""The SQLite file behind a store: its schema, its transactions and its failures."""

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
from typing import Any, TypeVar

from hedgerow.live.store.errors import StoreError
from hedgerow.live.store.turns import FileLock, Turnstile
from hedgerow.support.files import PathLike

Result = TypeVar("Result")
SCHEMA_VERSION = 1
APPLICATION_ID = int.from_bytes(b"hdgL")

# A column with no type keeps a name as it was given, so the arm "007" does not become 7.
# `step` counts a learner's events, and `roster` is the step at which its arms last changed.
_SCHEMA = """
CREATE TABLE learners (
    learner INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE,
    wait REAL, missing_loss REAL, missing_reward REAL
);
CREATE TABLE snapshots (
    learner INTEGER NOT NULL, step INTEGER NOT NULL, made INTEGER NOT NULL, pending INTEGER NOT NULL,
    expired INTEGER NOT NULL, roster INTEGER NOT NULL, state BLOB NOT NULL, UNIQUE (learner, step)
);
CREATE TABLE arm_changes (
    learner INTEGER NOT NULL, step INTEGER NOT NULL, arm NOT NULL, label TEXT NOT NULL, joined INTEGER NOT NULL
);
CREATE INDEX labels ON arm_changes (learner, label);
CREATE TABLE events (
    learner INTEGER, step INTEGER, facts TEXT NOT NULL, numbers BLOB NOT NULL, checksum INTEGER NOT NULL,
    PRIMARY KEY (learner, step)
) WITHOUT ROWID;
CREATE TABLE decisions (
    learner INTEGER, id INTEGER, request_id TEXT, time REAL NOT NULL, arm NOT NULL, probability REAL NOT NULL,
    roster INTEGER NOT NULL, available TEXT, step INTEGER NOT NULL,
    status TEXT NOT NULL, loss REAL, reward REAL, settled_step INTEGER, PRIMARY KEY (learner, id)
) WITHOUT ROWID;
CREATE UNIQUE INDEX requests ON decisions (learner, request_id) WHERE request_id IS NOT NULL;
CREATE TABLE pending (
    learner INTEGER, time REAL, id INTEGER, facts TEXT NOT NULL, numbers BLOB NOT NULL, checksum INTEGER NOT NULL,
    PRIMARY KEY (learner, time, id)
) WITHOUT ROWID
"""
TABLES = ("learners", "snapshots", "arm_changes", "events", "decisions", "pending")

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


def _code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


class Database:
    """One connection, which threads take in turn. Writers in all processes queue at two lock files beside it."""

    def __init__(self, path: PathLike, timeout: float, create: bool) -> None:
        self._connection: sqlite3.Connection | None = None
        self.name, self.path, self._timeout = os.fspath(path), Path(path).resolve(), timeout
        self._files = [FileLock(Path(f"{self.path}-{role}")) for role in ("gate", "turn")]
        self._turn = threading.RLock()
        self._processes, self._threads = Turnstile(*self._files), Turnstile(threading.RLock(), self._turn)
        self._changes: int | None = None
        self._owner: int | None = None
        self._mode = "rwc" if create else "rw"
        if self.name in ("", ":memory:"):
            raise StoreError("a store needs the path of a file; a bandit on its own lives in memory")
        self.rollbacks = 0
        """How often changes were undone. Whatever was cached before the last time is stale."""
        with _registry_lock:
            _databases.add(self)
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise
        self._mode = "rw"

    def _prepare(self, create: bool) -> None:
        application, version, tables = self.read(_IDENTITY)[0]
        if create and not (application or version or tables):
            self.read("PRAGMA journal_mode = WAL")
            with self.batch():
                if not self.run(_IDENTITY)[0][2]:  # another process may have come first
                    for statement in _SCHEMA.split(";"):
                        self.run(statement)
                    self.run(f"PRAGMA application_id = {APPLICATION_ID}")
                    self.run(f"PRAGMA user_version = {SCHEMA_VERSION}")
        elif application != APPLICATION_ID:
            raise StoreError(f"{self.name} is not a hedgerow store")
        else:
            self._check_version(version)
            if create:
                self.read("PRAGMA journal_mode = WAL")  # a copy made by VACUUM INTO has lost the setting

    def _check_version(self, version: int) -> None:
        if version > SCHEMA_VERSION:
            raise StoreError(f"{self.name} has schema version {version}; upgrade hedgerow to open it")

    def _check_fork(self) -> None:
        if self.path in _forked_in_batch:
            raise StoreError(f"{self.name} cannot be used by a process that was forked within a batch; fork outside it")

    def _connect(self) -> sqlite3.Connection:
        self._check_fork()
        address = f"{self.path.as_uri()}?mode={self._mode}"
        connection = sqlite3.connect(address, uri=True, timeout=0.02, isolation_level=None, check_same_thread=False)
        try:
            connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cell_size_check = ON")
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def run(self, statement: str, values: Sequence[Any] = (), since: float | None = None) -> list[Any]:
        """The rows of a statement. The caller has the turn. Another program is waited for until `since` + timeout."""
        while True:
            try:
                return (self._connection or self._connect()).execute(statement, values).fetchall()
            except sqlite3.Error as error:
                since = since or time.monotonic()
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > since + self._timeout:
                    raise StoreError(f"{self.name} {_CAUSES.get(_code(error), 'is damaged')} ({error})") from None
                time.sleep(0.002)

    def read(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """`run`, at any time. It does not wait for other processes' writers."""
        with self._turn:
            return self.run(statement, values)

    def write(self, work: Callable[[], Result]) -> Result:
        """Do the work all or nothing. It is on the disk on return, unless a `batch` is open.

        This is no context manager, because Ctrl-C can strike between one and its block, and leave the lock held.
        """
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
        """`write` for a block."""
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
        self._check_version(self.run("PRAGMA user_version")[0][0])  # a later release may have upgraded the file since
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
        """Let go of the files. They are opened again if they are needed."""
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


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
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
