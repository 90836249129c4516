"""One journal in a state's file: its runs, their rows in chunks that are only ever added, and the snapshots.

A run reads just the chunks that cover its own times and those since its snapshot, so the length of the history costs it
nothing.
"""

from __future__ import annotations

import functools
import json
import zlib
from collections.abc import Sequence
from typing import Any

import polars as pl

from hedgerow.forecasting.daily.memory import Head, Snapshot
from hedgerow.forecasting.daily.rows import INHERITED, latest, no_rows, packed, stacked
from hedgerow.forecasting.daily.state_file import StateFile
from hedgerow.forecasting.running.schedule import NEVER
from hedgerow.saving.archive import from_bytes, to_bytes
from hedgerow.support.checks import Integers
from hedgerow.support.executors import open_executor
from hedgerow.support.ordering import sorted_distinct

MAIN = ""
"""The part of a table that is not a hub's, and of a hub's first type of output."""
_ROWS_PER_CHUNK = 65_536


def _as_chunk(rows: pl.DataFrame, places: pl.Series) -> tuple[bytes, list[Any]]:
    """Some of the rows as they are kept; and their first time, their last time and their last moment."""
    chunk = rows[places.sort()]
    return packed(chunk), [chunk["time"].min(), chunk["time"].max(), chunk["known"].max()]


class Journal:
    def __init__(self, file: StateFile, part: str = MAIN) -> None:
        self.file, self.part = file, part
        self._chunks: dict[int, pl.DataFrame] = {}

    def _load(self, number: int, kind: type) -> Any:
        found = from_bytes(self.file.kept(number), self.file.parts, source=str(self.file.path))
        if not isinstance(found, kind):
            raise self.file.damaged(f"it holds a {type(found).__name__}")
        return found

    @functools.cached_property
    def head(self) -> Head | None:
        """The last run's, if there was one."""
        found = self.file.ask("SELECT head FROM runs WHERE part = ? ORDER BY run DESC LIMIT 1", [self.part])
        return self._load(found[0][0], Head) if found else None

    def facts(self) -> list[dict[str, Any]]:
        """What each run did."""
        found = self.file.ask("SELECT run, facts FROM runs WHERE part = ? ORDER BY run", [self.part])
        return [{"run": run, **json.loads(facts)} for run, facts in found]

    def _chunk(self, head: Head, run: int, checksum: int, number: int) -> pl.DataFrame:
        if number not in self._chunks:
            if zlib.crc32(content := self.file.kept(number)) != checksum:
                raise self.file.damaged("a checksum does not match")
            self._chunks[number] = head.in_present_names(pl.read_parquet(content), run)
        return self._chunks[number]

    def _stacked(self, head: Head, chunks: Sequence[Any]) -> pl.DataFrame:
        return stacked([no_rows(head.setup["keys"]), *(self._chunk(head, *chunk[:3]) for chunk in sorted(chunks))])

    def versions(self, head: Head) -> pl.DataFrame:
        """Every row ever written, in order of run."""
        return self._stacked(head, self.file.ask("SELECT run, checksum, rows FROM chunks WHERE part = ?", [self.part]))

    def written_by(self, head: Head, run: int) -> pl.DataFrame:
        query = "SELECT run, checksum, rows FROM chunks WHERE part = ? AND run = ?"
        return self._stacked(head, self.file.ask(query, [self.part, run]))

    def span(self) -> pl.Series:
        """The first time and the last, if there are any."""
        ends = self.file.ask("SELECT min(first), max(last) FROM chunks WHERE part = ?", [self.part])[0]
        return pl.Series(ends, dtype=pl.Int64).drop_nulls()

    def at(self, head: Head, times: Integers) -> pl.DataFrame:
        """The entries with any of these times, as they stand."""
        times = sorted_distinct(times)
        query = "SELECT run, checksum, rows, first, last FROM chunks WHERE part = ? AND last >= ?"
        chunks = self.file.ask(query, [self.part, int(times[0])]) if len(times) else []
        chunks = [chunk for chunk in chunks if times.searchsorted(chunk[3]) < times.searchsorted(chunk[4], "right")]
        return latest(self._stacked(head, chunks).filter(pl.col("time").is_in(pl.Series(times).implode())))

    def since(self, head: Head, snapshot: Snapshot) -> pl.DataFrame:
        """The versions that a snapshot has not seen, in order of run."""
        query = "SELECT run, checksum, rows FROM chunks WHERE part = ? AND (run > ? OR last_known > ?)"
        rows = self._stacked(head, self.file.ask(query, [self.part, snapshot.run, snapshot.until]))
        return rows.filter((pl.col("run") > snapshot.run) | (pl.col("known") > snapshot.until))

    def add_run(self, head: Head, rows: pl.DataFrame, facts: dict[str, Any]) -> None:
        self.file.add_run(self.part, head.run, facts, to_bytes(head))
        order = rows["time"].arg_sort() if rows.height > _ROWS_PER_CHUNK else pl.int_range(rows.height, eager=True)
        places = [order.slice(first, _ROWS_PER_CHUNK) for first in range(0, rows.height, _ROWS_PER_CHUNK)]
        with open_executor() as threads:  # they pack the next chunks while this one is written
            for content, spans in threads.map(functools.partial(_as_chunk, rows), places):
                values = [self.part, head.run, *spans, zlib.crc32(content), self.file.keep(content)]
                self.file.ask("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?)", values)

    def drop_snapshots_after(self, arrives: int, known: int) -> None:
        """Drop those that an outcome arriving at one moment, or a forecast made at another, proves wrong."""
        condition = "part = ? AND run != ? AND (until >= ? OR learnt_until > ?)"
        self.file.delete("snapshots", condition, [self.part, INHERITED, arrives, known])

    def drop_snapshots_with(self, head: Head, experts: set[str]) -> None:
        """Drop those that know all these experts."""
        query = "SELECT rowid, content FROM snapshots WHERE part = ? AND run != ?"
        for row, number in self.file.ask(query, [self.part, INHERITED]):
            snapshot: Snapshot = self._load(number, Snapshot)
            snapshot.follow_renames(head)
            if experts <= set(snapshot.experts):
                self.file.delete("snapshots", "rowid = ?", [row])

    def last_snapshot(self, head: Head) -> Snapshot:
        query = "SELECT content FROM snapshots WHERE part = ? ORDER BY until DESC, run DESC LIMIT 1"
        found = self.file.ask(query, [self.part])
        snapshot: Snapshot = self._load(found[0][0], Snapshot) if found else Snapshot(head)
        snapshot.follow_renames(head)
        return snapshot

    def add_snapshot(self, snapshot: Snapshot) -> None:
        moments = [snapshot.until, int(snapshot.learnt_until.max(initial=NEVER)), snapshot.moments]
        values = [self.part, snapshot.run, *moments, self.file.keep(to_bytes(snapshot))]
        self.file.ask("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?)", values)

    def thin_snapshots(self, newest: Snapshot, start_run: int, start_until: int) -> None:
        """Keep the oldest of each age from one power of two to the next, so no replay is much longer than it must be.

        Also keep this run's and the one that it started from, since tomorrow's corrections tend to reach as far as
        today's; and that of version 1, which nothing could rebuild.
        """
        query = "SELECT rowid, moments, run, until FROM snapshots WHERE part = ? AND run != ? ORDER BY until, run"
        octaves = set()
        for row, moments, run, until in self.file.ask(query, [self.part, INHERITED]):
            octave = (newest.moments - moments).bit_length()
            if octave in octaves and run != newest.run and (run, until) != (start_run, start_until):
                self.file.delete("snapshots", "rowid = ?", [row])
            octaves.add(octave)
