"""A stored learner's decisions as a table."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Callable, Iterator

import polars as pl

from hedgerow.learners.core.roster import Name
from hedgerow.live.store.database import Database
from hedgerow.live.store.errors import StoreError
from hedgerow.tables.formulas import inert

_PAGE = 10_000
_STORED = {
    "id": pl.Int64, "arm": pl.String, "probability": pl.Float64, "loss": pl.Float64, "reward": pl.Float64,
    "status": pl.String, "time": pl.Float64, "request_id": pl.String, "available": pl.String, "step": pl.Int64,
    "settled_step": pl.Int64, "roster": pl.Int64,
}  # fmt: skip
_COLUMNS = ", ".join(_STORED).replace("arm", "CAST(arm AS TEXT)")
_ROWS = f"SELECT {_COLUMNS} FROM decisions WHERE learner = ? AND id >= ? AND id < ? ORDER BY id"
_CHANGES = "SELECT step, arm, joined FROM arm_changes WHERE learner = ? ORDER BY step, rowid"


class DecisionLog:
    """The decisions made so far. It reads a page at a time and writes nothing, so it holds no writer up for long."""

    def __init__(self, database: Database, key: int, start: int = 0) -> None:
        self._database, self._key, self._start, read = database, key, start, database.read
        self._end = read("SELECT coalesce(max(id) + 1, 0) FROM decisions WHERE learner = ?", (key,))[0][0]
        wait, self._loss, self._reward = read(
            "SELECT wait, missing_loss, missing_reward FROM learners WHERE learner = ?", (key,)
        )[0]
        self._overdue, self._provisional = -1.0, self._end
        if wait is not None:
            self._overdue = time.time() - wait
            waiting = "SELECT coalesce(min(id), ?) FROM pending WHERE learner = ? AND time >= ?"
            self._provisional = read(waiting, (self._end, key, self._overdue))[0][0]
        self._changes = read(_CHANGES, (key,))
        self.arms = {arm for _, arm, _ in self._changes}
        """Every arm that the learner has had."""
        self._arm_type = pl.Int64 if all(isinstance(arm, int) for arm in self.arms) else pl.String

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """At least one frame."""
        changes, arms = deque(self._changes), dict[Name, None]()

        def roster(step: int) -> str | None:
            """The arms at a step, unless they are all there have been. Steps come in order."""
            while changes and changes[0][0] <= step:
                _, arm, joined = changes.popleft()
                if joined:
                    arms[arm] = None
                else:
                    arms.pop(arm, None)
            return None if len(arms) == len(self.arms) else json.dumps(list(arms))

        size = min(_PAGE, 16 + 2**21 // max(len(self.arms), 1))  # each row may list the arms
        for first in range(self._start, max(self._end, self._start + 1), size):
            last = max(first, min(first + size, self._end))
            rows = self._database.read(_ROWS, (self._key, first, last))
            try:
                if len(rows) != last - first:
                    raise ValueError("decisions are missing")
                frame = self._finish(pl.DataFrame(rows, _STORED, orient="row"), roster)
            except (ValueError, TypeError, pl.exceptions.PolarsError) as error:
                raise StoreError(f"{self._database.name} is damaged, or the learner was deleted ({error})") from None
            yield frame

    def _finish(self, frame: pl.DataFrame, roster: Callable[[int], str | None]) -> pl.DataFrame:
        overdue = pl.when((pl.col("status") == "pending") & (pl.col("time") < self._overdue))
        steps = frame["roster"].unique(maintain_order=True)
        rosters = pl.Series([roster(step) for step in steps], dtype=pl.String).gather(frame["roster"].rle_id())
        return frame.with_columns(
            arm=pl.col("arm").cast(self._arm_type),
            loss=overdue.then(self._loss).otherwise("loss"),
            reward=overdue.then(self._reward).otherwise("reward"),
            status=overdue.then(pl.lit("dropped" if self._loss is None else "expired")).otherwise("status"),
            time=(pl.col("time") * 1e6).cast(pl.Int64).cast(pl.Datetime("us", "UTC")),
            available=pl.col("available").fill_null(rosters),
            provisional=pl.col("id") >= self._provisional,
        ).drop("roster")

    def as_csv(self) -> Iterator[bytes]:
        """CSV in which no name can run as a spreadsheet formula."""
        for at, frame in enumerate(self):
            names = frame.select(pl.col(pl.String)).columns
            texts = (inert(pl.col(name)).alias(name) for name in names)
            yield frame.with_columns(texts).write_csv(include_header=at == 0).encode()

    def as_json_lines(self) -> Iterator[bytes]:
        """One JSON object per line."""
        return (frame.write_ndjson().encode() for frame in self)
