"""Opening an SQLite file, and waiting for its lock."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any


def open_sqlite(path: Path, *, create: bool) -> sqlite3.Connection:
    """A connection that begins no transaction by itself. It may pass between threads, one at a time."""
    address = f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}"
    # SQLite does not hear Ctrl-C while it waits, so `run_patiently` does most of the waiting.
    return sqlite3.connect(address, uri=True, timeout=0.02, isolation_level=None, check_same_thread=False)


def error_code(error: sqlite3.Error) -> int:
    """The primary result code, such as `sqlite3.SQLITE_BUSY`."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def run_patiently(
    connection: sqlite3.Connection, statement: str, values: Sequence[Any] = (), *, deadline: float
) -> list[Any]:
    """The rows of a statement. Another connection's lock is waited for until `time.monotonic()` passes the deadline."""
    while True:
        try:
            return connection.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            if error_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.002)


def is_sqlite(path: Path) -> bool:
    """Whether this is an SQLite file.

    SQLite itself must look: closing a file that was opened any other way drops this process's locks on it.
    """
    try:
        with contextlib.closing(open_sqlite(path, create=False)) as probe:
            return bool(probe.execute("PRAGMA page_count").fetchone()[0])
    except sqlite3.Error as error:
        return error_code(error) != sqlite3.SQLITE_NOTADB
