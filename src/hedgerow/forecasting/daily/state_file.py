"""The file behind a daily run: an SQLite database, which gives locking and all-or-nothing commits.

It holds one saved object that each run replaces, and the settled rows in chunks that are only ever added. A run reads
just the chunks that cover its own times, so the length of the history costs it nothing.
"""

from __future__ import annotations

import contextlib
import functools
import io
import sqlite3
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from hedgerow.forecasting.daily.migrations import VERSION, migrate
from hedgerow.saving.archive import Storable, from_bytes, to_bytes
from hedgerow.support.checks import Integers
from hedgerow.support.files import PathLike
from hedgerow.support.sqlite import open_sqlite, run_patiently

WAIT_SECONDS = 600
"""How long a run waits for another one that holds the same state."""
_APPLICATION_ID = int.from_bytes(b"hdgr")
_ROWS_PER_CHUNK, _BYTES_PER_PIECE = 16_384, 1 << 28
_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
    "CREATE TABLE memory (piece INTEGER PRIMARY KEY, content BLOB NOT NULL)",
    "CREATE TABLE settled (first INTEGER NOT NULL, last INTEGER NOT NULL, checksum INTEGER NOT NULL, rows BLOB)",
    "CREATE INDEX settled_times ON settled (last, first)",
)


def packed(frame: pl.DataFrame) -> bytes:
    """A frame as Parquet."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="lz4", statistics=False)
    return buffer.getvalue()


class StateFile:
    """One run's sole use of a state. Nothing that it writes counts until `commit`."""

    def __init__(self, path: PathLike, parts: Any = None) -> None:
        self.path, self._parts = Path(path), parts
        self._database: sqlite3.Connection | None = None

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
                raise self._damaged(error) from None
            raise OSError(f"cannot use the state {self.path}, which is unchanged: {error}") from None

    def _damaged(self, why: object) -> ValueError:
        return ValueError(f"{self.path} is damaged or is not the state of a daily run ({why})")

    def _locked(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = open_sqlite(self.path, create=True)
            run_patiently(self._database, "BEGIN EXCLUSIVE", deadline=time.monotonic() + WAIT_SECONDS)
        return self._database

    @functools.cached_property
    def memory(self) -> Any:
        """What the last run saved, or `None` for a new state. Reading it takes the lock."""
        with self._explaining():
            database = self._locked()
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                if self.path.stat().st_size:
                    raise self._damaged("it has no tables")
                for statement in _SCHEMA:
                    database.execute(statement)
                return None
            if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise self._damaged("another program's database")
            migrate(database, str(self.path))
            content = b"".join(piece for (piece,) in database.execute("SELECT content FROM memory ORDER BY piece"))
        return from_bytes(content, self._parts, source=str(self.path))

    def settled_at(self, times: Integers) -> list[pl.DataFrame]:
        """Chunks that hold all the settled rows with any of these times."""
        times, chunks = np.unique(times), []
        spans = "SELECT rowid, first, last FROM settled WHERE last >= ?"
        with self._explaining():
            database = self._locked()
            for number, first, last in database.execute(spans, [int(times[0])]).fetchall() if len(times) else ():
                if times.searchsorted(first) < times.searchsorted(last, "right"):
                    query = database.execute("SELECT checksum, rows FROM settled WHERE rowid = ?", [number])
                    checksum, rows = query.fetchone()
                    if not isinstance(rows, bytes) or zlib.crc32(rows) != checksum:
                        raise self._damaged("a checksum does not match")
                    chunks.append(pl.read_parquet(rows))
        return chunks

    def write(self, memory: Storable, settled: pl.DataFrame) -> None:
        """Replace the memory, and add newly settled rows."""
        content = memoryview(to_bytes(memory))
        with self._explaining():
            database = self._locked()
            database.execute("DELETE FROM memory")
            for start in range(0, len(content), _BYTES_PER_PIECE):
                database.execute("INSERT INTO memory VALUES (?, ?)", [start, content[start : start + _BYTES_PER_PIECE]])
            for chunk in settled.sort("time").iter_slices(_ROWS_PER_CHUNK):
                rows = packed(chunk)
                values = [chunk["time"][0], chunk["time"][-1], zlib.crc32(rows), rows]
                database.execute("INSERT INTO settled VALUES (?, ?, ?, ?)", values)

    def commit(self) -> None:
        with self._explaining():
            self._locked().execute("COMMIT")
