"""From each version of the state's tables to the next. The saved object inside has its own, in `saving.migrations`.

A migration runs in the run's transaction, so a run that fails leaves the file at its old version.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from typing import TypeAlias

Step: TypeAlias = Callable[[sqlite3.Connection], None]

MIGRATIONS: list[list[Step]] = [
    [],  # from 1 to 2
]
VERSION = len(MIGRATIONS) + 1


def migrate(database: sqlite3.Connection, source: str) -> None:
    """Bring the tables up to date."""
    version = max(database.execute("PRAGMA user_version").fetchone()[0], 1)  # version 1 wrote no number
    if version > VERSION:
        raise ValueError(f"{source} has format version {version}; upgrade hedgerow to open it")
    for migration in MIGRATIONS[version - 1 :]:
        for step in migration:
            step(database)
    if version < VERSION:
        database.execute(f"PRAGMA user_version = {VERSION}")
