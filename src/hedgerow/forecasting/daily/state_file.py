"""The file behind a daily run: an SQLite database, which gives locking and all-or-nothing commits."""

from __future__ import annotations

import contextlib
import datetime
import errno
import functools
import io
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from hedgerow.support.files import PathLike
from hedgerow.support.sqlite import open_sqlite, run_patiently

WAIT_SECONDS = 600
"""How long a run waits for another one that holds the same state."""
VERSION = 2
_APPLICATION_ID = int.from_bytes(b"hdgr")
_BYTES_PER_PIECE = 1 << 19
"""SQLite copies each piece twice, which costs little while it fits the cache."""

# A part is one journal. A hub has one for each type of output, since each has its own loss.
SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE runs (part TEXT, run INTEGER, facts TEXT NOT NULL, head INTEGER NOT NULL, PRIMARY KEY (part, run))",
    "CREATE TABLE chunks (part TEXT, run INTEGER, first INTEGER, last INTEGER, last_known INTEGER, checksum INTEGER,"
    " rows INTEGER NOT NULL)",
    "CREATE INDEX chunks_by_time ON chunks (part, last)",
    "CREATE TABLE snapshots (part TEXT, run INTEGER, until INTEGER, learnt_until INTEGER, moments INTEGER,"
    " content INTEGER NOT NULL)",
    "CREATE TABLE blobs (number INTEGER, start INTEGER, piece BLOB NOT NULL, PRIMARY KEY (number, start))",
)


class StateFile:
    """One use of a state, which is the sole one unless it only reads. Nothing that it writes counts until `commit`."""

    def __init__(self, path: PathLike, parts: Any = None, *, create: bool = True, read_only: bool = False) -> None:
        self.path, self.parts, self._create, self._read_only = Path(path), parts, create, read_only
        self._database: sqlite3.Connection | None = None
        self._unwanted: list[tuple[int]] = []
        """Blobs to delete last. SQLite would back up any of their pages that the same transaction used again."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._database is not None:
            self._database.close()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if type(error) is sqlite3.DatabaseError or error.sqlite_errorname == "SQLITE_ERROR":
                raise self.damaged(error) from None
            raise OSError(f"cannot use the state {self.path}, which is unchanged: {error}") from None

    def damaged(self, why: object) -> ValueError:
        return ValueError(f"{self.path} is damaged or is not the state of a daily run ({why})")

    @property
    def is_new(self) -> bool:
        """Whether there is no file yet. Asking makes none."""
        return self._database is None and not self.path.exists()

    def _locked(self) -> sqlite3.Connection:
        if self._database is not None:
            return self._database
        if self.is_new and not self._create:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self.path))
        database = self._database = open_sqlite(self.path, create=self._create)
        # Most of the file is large blobs. Some builds of SQLite would write each that is deleted twice more.
        lock = ("BEGIN", "SELECT 1 FROM sqlite_master") if self._read_only else ("BEGIN EXCLUSIVE",)
        for statement in ("PRAGMA page_size = 16384", "PRAGMA secure_delete = OFF", *lock):
            run_patiently(database, statement, deadline=time.monotonic() + WAIT_SECONDS)
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            if self.path.stat().st_size:
                raise self.damaged("it has no tables")
            database = self._writable(database)
            for statement in SCHEMA:
                database.execute(statement)
        elif database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise self.damaged("another program's database")
        return database

    def _writable(self, database: sqlite3.Connection) -> sqlite3.Connection:
        if self._read_only:
            self._database = sqlite3.connect(":memory:", isolation_level=None)
            database.backup(self._database)
            database.close()
        return self._database or database

    def allow_migration(self) -> None:
        """A use that only reads goes on with a copy in memory."""
        with self._explaining():
            self._writable(self._locked())

    def ask(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """The rows of a statement. The first takes the lock."""
        with self._explaining():
            return self._locked().execute(statement, values).fetchall()

    @property
    def version(self) -> int:
        return max(int(self.ask("PRAGMA user_version")[0][0]), 1)  # version 1 wrote no number

    def keep(self, content: bytes) -> int:
        """Store bytes of any length, under the number returned."""
        number, view = self.ask("SELECT coalesce(max(number), 0) + 1 FROM blobs")[0][0], memoryview(content)
        for start in range(0, len(view), _BYTES_PER_PIECE):
            self.ask("INSERT INTO blobs VALUES (?, ?, ?)", [number, start, view[start : start + _BYTES_PER_PIECE]])
        return int(number)

    def kept(self, number: int) -> bytes:
        content, query = io.BytesIO(), "SELECT piece FROM blobs WHERE number = ? ORDER BY start"
        with self._explaining():
            for (piece,) in self._locked().execute(query, [number]):
                if not isinstance(piece, bytes):
                    raise self.damaged("it has text in place of bytes")
                content.write(piece)
        return content.getvalue()

    def delete(self, table: str, condition: str, values: Sequence[Any]) -> None:
        """Delete some of a table's rows, with the bytes that they point to."""
        column = {"runs": "head", "chunks": "rows", "snapshots": "content"}[table]
        self._unwanted += self.ask(f"SELECT {column} FROM {table} WHERE {condition}", values)
        self.ask(f"DELETE FROM {table} WHERE {condition}", values)

    @functools.cached_property
    def next_run(self) -> int:
        """The number of the run in hand, which all parts share."""
        return int(self.ask("SELECT coalesce(max(run), 0) + 1 FROM runs")[0][0])

    def add_run(self, part: str, run: int, facts: dict[str, Any], head: bytes) -> None:
        facts = {"at": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"), **facts}
        self.ask("INSERT INTO runs VALUES (?, ?, ?, ?)", [part, run, json.dumps(facts), self.keep(head)])

    def commit(self) -> None:
        for number in self._unwanted:
            self.ask("DELETE FROM blobs WHERE number = ?", number)
        self.ask("COMMIT")
