"""Every statement that the store runs on its tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hedgerow.learners.core.roster import Name
from hedgerow.live.store.backend.database import Database, Query, Row
from hedgerow.live.store.backend.schema import TABLES

_EVENTS_AT_ONCE = 500
_MOST_LISTED = 1000  # values in one IN (...)


class Snapshot(NamedTuple):
    """A learner and its counts after a step."""

    step: int
    made: int
    pending: int
    expired: int
    roster: int
    state: bytes


class Settings(NamedTuple):
    """What the log needs to know of a learner without loading it."""

    wait: float | None
    missing_loss: float | None
    missing_reward: float | None
    first_id: int = 0
    late: int = 0
    """How many decisions had feedback after they expired."""
    slowest: float = 0.0
    """The most seconds that such feedback took."""


class Logged(NamedTuple):
    """A decision as it is stored."""

    id: int
    arm: Name
    probability: float
    request_id: str | None
    time: float
    status: str
    loss: float | None
    reward: float | None
    late: float | None
    ticket_facts: str | None
    ticket_numbers: bytes | None
    ticket_checksum: int | None


class Tally(NamedTuple):
    """The decisions of one arm and status within a range of ids."""

    arm: Name
    status: str
    decisions: int
    total_reward: float | None
    first_time: float
    last_time: float


LOG_COLUMNS = (
    "id", "arm", "probability", "loss", "reward", "status", "time", "request_id", "available", "step", "settled_step",
    "roster", "context",
)  # fmt: skip
_LOGGED = f"SELECT {', '.join(Logged._fields)} FROM decisions WHERE learner = ?"
_IN_RANGE = "FROM decisions WHERE learner = ? AND id >= ? AND id < ?"
_PENDING = "FROM decisions WHERE learner = ? AND status = 'pending' AND time >= ?"
_FIND = """SELECT learner, (SELECT step FROM events WHERE learner = learners.learner ORDER BY step DESC LIMIT 1)
FROM learners WHERE name = ?"""


def learner_names(database: Database) -> list[str]:
    """Sorted here, because databases differ in their order of text."""
    return sorted(name for (name,) in database.run("SELECT name FROM learners"))


def find_query(name: str) -> Query:
    return _FIND, (name,)


def find_learner(database: Database, name: str) -> Records | None:
    rows = database.run(*find_query(name))
    return Records(database, rows[0][0], rows[0][1] or 0) if rows else None


def add_learner(database: Database, name: str, settings: Settings) -> Records:
    database.insert("learners", [{"name": name, **settings._asdict()}])
    return Records(database, database.run(_FIND, (name,))[0][0], 0)


class Records:
    """One learner's rows. No other learner ever has its `key`, and `last_step` is as it was when it was found."""

    def __init__(self, database: Database, key: int, last_step: int) -> None:
        self.database, self.key, self.last_step = database, key, last_step

    def _run(self, statement: str, *values: Any) -> list[Any]:
        return self.database.run(statement, (self.key, *values))

    def _run_on_list(self, statement: str, listed: Iterable[Any]) -> Iterator[Any]:
        values = list(dict.fromkeys(listed))
        for start in range(0, len(values), _MOST_LISTED):
            part = values[start : start + _MOST_LISTED]
            yield from self._run(f"{statement} IN ({', '.join('?' * len(part))})", *part)

    def insert(self, table: str, rows: Iterable[Row]) -> None:
        self.database.insert(table, [{"learner": self.key, **row} for row in rows])

    def update(self, table: str, key: str, rows: Iterable[Row]) -> None:
        self.database.update(table, ("learner", key), [{"learner": self.key, **row} for row in rows])

    def delete(self) -> None:
        """Remove the learner from every table."""
        for table in ("learners", *TABLES):
            self._run(f"DELETE FROM {table} WHERE learner = ?")

    def all_rows(self, table: str, page: int) -> Iterator[list[Row]]:
        """The learner's rows in a table, a page at a time."""
        order, columns = TABLES[table]
        select = f"SELECT {order}, {', '.join(columns)} FROM {table} WHERE learner = ?"
        rows = self._run(f"{select} ORDER BY {order} LIMIT ?", page)
        while rows:
            yield [dict(zip(columns, row[1:], strict=True)) for row in rows]
            rows = self._run(f"{select} AND {order} > ? ORDER BY {order} LIMIT ?", rows[-1][0], page)

    # The learner and its events

    def settings(self) -> Settings | None:
        columns = Settings._fields if self.database.is_upgraded() else Settings._fields[:3]
        rows = self._run(f"SELECT {', '.join(columns)} FROM learners WHERE learner = ?")
        return Settings(*rows[0]) if rows else None

    def change_settings(self, **settings: Any) -> None:
        self.database.update("learners", ("learner",), [{"learner": self.key, **settings}])

    def snapshot(self, *, earliest: bool = False) -> Snapshot | None:
        """The latest, or the one from which the kept events start."""
        select = f"SELECT {', '.join(Snapshot._fields)} FROM snapshots WHERE learner = ?"
        rows = self._run(f"{select} ORDER BY step {'' if earliest else 'DESC'} LIMIT 1")
        return Snapshot(*rows[0]) if rows else None

    def replace_latest_snapshot(self, snapshot: Snapshot) -> None:
        later = "step > (SELECT min(step) FROM snapshots WHERE learner = ?)"
        self._run(f"DELETE FROM snapshots WHERE learner = ? AND ({later} OR step = ?)", self.key, snapshot.step)
        self.insert("snapshots", [snapshot._asdict()])

    def replace_earliest_snapshot(self, snapshot: Snapshot) -> None:
        self._run("DELETE FROM snapshots WHERE learner = ? AND step < ?", snapshot.step)
        if not self._run("SELECT 1 FROM snapshots WHERE learner = ? AND step = ?", snapshot.step):
            self.insert("snapshots", [snapshot._asdict()])

    def events_query(self, after: int) -> Query:
        select = "SELECT step, facts, numbers, checksum FROM events WHERE learner = ? AND step > ? AND step <= ?"
        return f"{select} ORDER BY step", (self.key, after, after + _EVENTS_AT_ONCE)

    def events(self, after: int) -> list[tuple[int, str, bytes, int]]:
        """The next events, each with its step."""
        return self.database.run(*self.events_query(after))

    def first_event(self) -> int:
        rows = self._run("SELECT step FROM events WHERE learner = ? ORDER BY step LIMIT 1")
        return int(rows[0][0]) if rows else 0

    def delete_events(self, first: int, end: int) -> None:
        self._run("DELETE FROM events WHERE learner = ? AND step >= ? AND step < ?", first, end)

    def changes(self, most: int) -> list[tuple[int, float, str]]:
        """The step, time and description of the latest changes to its options, arms or experts."""
        return self._run("SELECT step, time, change FROM changes WHERE learner = ? ORDER BY step DESC LIMIT ?", most)

    # Arms and users

    def note_arms(self, step: int, arms: Iterable[Name], *, joined: bool) -> None:
        rows = ({"step": step, "arm": arm, "label": str(arm).strip(), "joined": int(joined)} for arm in arms)
        self.insert("arm_changes", rows)

    def arm_changes(self) -> list[tuple[int, Name, int]]:
        """The step, the arm and whether it joined, in order."""
        return self._run("SELECT step, arm, joined FROM arm_changes WHERE learner = ? ORDER BY step, rowid")

    def namesakes(self, arm: Name) -> list[Name]:
        """A past or present arm that is the same as trimmed text, if there is one."""
        rows = self._run("SELECT arm FROM arm_changes WHERE learner = ? AND label = ? LIMIT 1", str(arm).strip())
        return [namesake for (namesake,) in rows]

    def users_arms(self, hashes: Iterable[str]) -> dict[str, Name]:
        return dict(self._run_on_list("SELECT user_hash, arm FROM users WHERE learner = ? AND user_hash", hashes))

    # Decisions

    def decisions_by_id(self, ids: Iterable[int]) -> dict[int, Logged]:
        return {row[0]: Logged(*row) for row in self._run_on_list(f"{_LOGGED} AND id", ids)}

    def decisions_by_request(self, request_ids: Iterable[str]) -> dict[str, Logged]:
        return {row[3]: Logged(*row) for row in self._run_on_list(f"{_LOGGED} AND request_id", request_ids)}

    def pending_between(self, earliest: float, end: float, most: int) -> list[Logged]:
        """The oldest pending decisions that were made in this time."""
        select = f"SELECT {', '.join(Logged._fields)} {_PENDING} AND time < ? ORDER BY time, id LIMIT ?"
        return [Logged(*row) for row in self._run(select, earliest, end, most)]

    def first_pending_time(self, earliest: float) -> float | None:
        rows = self._run(f"SELECT time {_PENDING} ORDER BY time LIMIT 1", earliest)
        return float(rows[0][0]) if rows else None

    def first_pending_id(self, earliest: float) -> int | None:
        # The sum keeps the planner from walking the whole log in the order of its ids.
        first: int | None = self._run(f"SELECT min(id + 0) {_PENDING}", earliest)[0][0]
        return first

    def next_id(self) -> int:
        """How many decisions have been made."""
        latest = "SELECT learner, step, made FROM snapshots WHERE learner = ? ORDER BY step DESC LIMIT 1"
        since = "SELECT count(*) FROM events WHERE learner = latest.learner AND step > latest.step AND facts LIKE ?"
        rows = self.database.run(f"SELECT made + ({since}) FROM ({latest}) latest", ('["choose"%', self.key))
        return int(rows[0][0]) if rows else 0

    def log_rows(self, first: int, end: int) -> Sequence[Sequence[Any]]:
        """Rows of `LOG_COLUMNS`."""
        columns = ", ".join(LOG_COLUMNS)
        if not self.database.is_upgraded():
            columns = columns.replace("context", "NULL")
        return self._run(f"SELECT {columns} {_IN_RANGE} ORDER BY id", first, end)

    def tallies(self, first: int, end: int) -> list[Tally]:
        select = f"SELECT arm, status, count(*), sum(reward), min(time), max(time) {_IN_RANGE} GROUP BY arm, status"
        return [Tally(*row) for row in self._run(select, first, end)]

    def first_made_since(self, time: float, first: int, end: int) -> tuple[int, int] | None:
        """The id and the step of the first decision within a range of ids that is no older than this."""
        rows = self._run(f"SELECT id, step {_IN_RANGE} AND time >= ? ORDER BY id LIMIT 1", first, end, time)
        return tuple(rows[0]) if rows else None

    def first_settled(self, first: int, end: int) -> int | None:
        """The first decision within a range of ids that is not pending."""
        rows = self._run(f"SELECT id {_IN_RANGE} AND status <> 'pending' ORDER BY id LIMIT 1", first, end)
        return int(rows[0][0]) if rows else None

    def delete_settled(self, first: int, end: int) -> None:
        self._run(f"DELETE {_IN_RANGE} AND status <> 'pending'", first, end)
