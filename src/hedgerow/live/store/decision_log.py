"""A stored learner's decisions as a table."""

from __future__ import annotations

import json
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from hedgerow.learners.bandits.pending import expiry_cutoff
from hedgerow.learners.core.roster import Name
from hedgerow.live.store.backend.records import LOG_COLUMNS, Records
from hedgerow.live.store.encoding import unpack
from hedgerow.live.store.errors import StoreError
from hedgerow.tables.formulas import inert

_PAGE = 10_000
_TYPES = {
    "id": pl.Int64, "probability": pl.Float64, "loss": pl.Float64, "reward": pl.Float64, "status": pl.String,
    "time": pl.Float64, "request_id": pl.String, "available": pl.String, "step": pl.Int64, "settled_step": pl.Int64,
    "context": pl.String,
}  # fmt: skip


class _ArmsOverTime:
    """The learner's arms at each step. Steps must be asked for in order."""

    def __init__(self, changes: list[tuple[int, Name, int]], ever: int) -> None:
        self._changes, self._ever = deque(changes), ever
        self._arms: dict[Name, None] = {}
        self._names: list[Name] = []
        self._all: str | None = None

    def available(self, step: int, stored: str | None) -> str | None:
        """The column `available`: a JSON list, or `None` for all the arms that there have been."""
        if self._changes and self._changes[0][0] <= step:
            self._advance(step)
        if stored is None:
            return self._all
        if stored.startswith("["):
            return stored
        return json.dumps([self._names[position] for position in unpack(stored).tolist()])

    def _advance(self, step: int) -> None:
        while self._changes and self._changes[0][0] <= step:
            _, arm, joined = self._changes.popleft()
            if joined:
                self._arms[arm] = None
            else:
                self._arms.pop(arm, None)
        self._names = list(self._arms)
        self._all = None if len(self._names) == self._ever else json.dumps(self._names)


class DecisionLog:
    """The decisions made so far. It reads a page at a time and writes nothing, so it holds no writer up for long."""

    def __init__(self, records: Records, start: int = 0) -> None:
        self._records, self._end, settings = records, records.next_id(), records.settings()
        if settings is None:
            raise self._unreadable("it has no settings")
        self._settings, self._start = settings, max(start, settings.first_id)
        self._overdue, self._provisional = -1.0, self._end
        if settings.wait is not None:
            self._overdue = expiry_cutoff(settings.wait, records.database.now())
            waiting = records.first_pending_id(self._overdue)
            self._provisional = self._end if waiting is None else waiting
        self._changes = records.arm_changes()
        self.arms = {arm for _, arm, _ in self._changes}
        """Every arm that the learner has had."""
        self._arms_are_numbers = all(isinstance(arm, int) for arm in self.arms)
        last = records.log_rows(self._end - 1, self._end)
        self._context = last[0][LOG_COLUMNS.index("context")] if last else None

    def _unreadable(self, cause: object) -> StoreError:
        return StoreError(f"{self._records.database.name} is damaged, or the learner was deleted or trimmed ({cause})")

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """At least one frame."""
        arms = _ArmsOverTime(self._changes, len(self.arms))
        width = len(self.arms) + len(self._context or "") // 8  # each row may list the arms, and has its context
        size = min(_PAGE, 16 + 2**21 // max(width, 1))
        for first in range(self._start, max(self._end, self._start + 1), size):
            end = max(first, min(first + size, self._end))
            rows = self._records.log_rows(first, end) if end > first else []
            try:
                if len(rows) != end - first:
                    raise ValueError("decisions are missing")
                frame = self._finish(self._as_frame(rows, arms))
            except (ValueError, TypeError, AttributeError, IndexError, zlib.error, pl.exceptions.PolarsError) as error:
                raise self._unreadable(error) from None
            yield frame

    def _as_frame(self, rows: Sequence[Sequence[Any]], arms: _ArmsOverTime) -> pl.DataFrame:
        columns: dict[str, Any] = dict.fromkeys(LOG_COLUMNS, ())
        columns.update(zip(LOG_COLUMNS, zip(*rows, strict=True), strict=False))
        columns["available"] = list(map(arms.available, columns.pop("roster"), columns["available"]))
        if not self._arms_are_numbers:
            columns["arm"] = list(map(str, columns["arm"]))
        if self._context is None:
            del columns["context"]
        types = {**_TYPES, "arm": pl.Int64 if self._arms_are_numbers else pl.String}
        return pl.DataFrame(columns, {name: types[name] for name in columns})

    def _finish(self, frame: pl.DataFrame) -> pl.DataFrame:
        overdue = pl.when((pl.col("status") == "pending") & (pl.col("time") < self._overdue))
        loss, reward = self._settings.missing_loss, self._settings.missing_reward
        return frame.with_columns(
            loss=overdue.then(loss).otherwise("loss"),
            reward=overdue.then(reward).otherwise("reward"),
            status=overdue.then(pl.lit("dropped" if loss is None else "expired")).otherwise("status"),
            time=(pl.col("time") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
            provisional=pl.col("id") >= self._provisional,
        )

    def as_csv(self) -> Iterator[bytes]:
        """CSV in which no name can run as a spreadsheet formula."""
        for at, frame in enumerate(self):
            names = frame.select(pl.col(pl.String)).columns
            texts = (inert(pl.col(name)).alias(name) for name in names)
            yield frame.with_columns(texts).write_csv(include_header=at == 0).encode()

    def as_json_lines(self) -> Iterator[bytes]:
        """One JSON object per line."""
        return (frame.write_ndjson().encode() for frame in self)
