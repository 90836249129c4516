"""`hedgerow combine`: reading its tables. Nothing here imports Numba, so a read can start before that does."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hedgerow.tables.columnar import any_time_zone
from hedgerow.tables.reading import open_table
from hedgerow.tables.table import Table

_LABELS = ("time", "ds", "cutoff", "unique_id")
"""Kept as text, since 2024.10 is not 2024.1."""
_BYTES_READ_AHEAD = range(2**22, 2**29)
"""A smaller file is read at once anyway, and a larger one would hold up the refusal of a bad option."""


def names_in(given: list[str] | None, columns: list[str]) -> list[str] | None:
    """A flag's values, split at commas unless the whole is a column's name."""
    if not given:
        return None
    parts = (part for value in given for part in ([value] if value in columns else value.split(",")))
    return [part.strip() for part in parts if part.strip()]


def read(file: str, reading: dict[str, Any], options: dict[str, Any]) -> Table:
    named = [options[role] for role in ("time", "cutoff", "by", "model")] + (names_in(options["series"], []) or [])
    table = open_table(file, text=[*filter(None, named), *_LABELS], key=options["target"], **reading)
    if not any(column.count() for column in table.frame):
        raise ValueError(f"{table.name}: it has a header but no rows")
    return table


@contextlib.contextmanager
def reading_ahead(file: str, reading: dict[str, Any], options: dict[str, Any]) -> Iterator[Callable[[], Table]]:
    """Read a file on other cores during the block. What it yields then gives the table, or the error."""
    table, path = functools.partial(read, file, reading, options), Path(file)
    if options["scheduler"] or file == "-" or not (path.is_file() and path.stat().st_size in _BYTES_READ_AHEAD):
        yield table
        return
    with any_time_zone(), ThreadPoolExecutor(1) as thread:  # so that the thread leaves the environment alone
        yield thread.submit(table).result
