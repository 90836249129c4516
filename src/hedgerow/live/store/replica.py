"""A stored learner in one process's memory: the last snapshot, brought up to date by the events since.

Events are applied the same way when they happen and when they are replayed. A replayed draw only moves the generator
and the counts on. What is learnt always comes from the ticket that was stored, so the log stays the authority on each
arm and probability even where another CPU or release would round differently.
"""

from __future__ import annotations

import json
import zlib
from typing import Any, TypeAlias

import numpy as np

from hedgerow.learners.bandits.advice.reading import as_advice
from hedgerow.learners.bandits.pending import Ticket
from hedgerow.learners.core.roster import Name, Roster
from hedgerow.live.store.database import Database
from hedgerow.live.store.errors import StoreError
from hedgerow.saving.archive import from_bytes, to_bytes

SNAPSHOT_EVERY = 500
CHANGES = ("add", "remove", "add_expert", "remove_expert")

Sealed: TypeAlias = tuple[str, bytes, int]
"""JSON, little-endian doubles, and a checksum of both. SQLite has none, and the kernels trust their input."""

_EVENTS = "SELECT step, facts, numbers, checksum FROM events WHERE learner = ? AND step > ? ORDER BY step LIMIT ?"
_SNAPSHOT = "SELECT step, made, pending, expired, roster, state FROM snapshots WHERE learner = ? ORDER BY step "


def seal(facts: list[Any], numbers: bytes = b"") -> Sealed:
    text = json.dumps(facts)
    return text, numbers, zlib.crc32(numbers, zlib.crc32(text.encode()))


def record_arm(database: Database, key: int, step: int, arm: Name, joined: bool) -> None:
    """Note for the log that an arm has come or gone."""
    database.run("INSERT INTO arm_changes VALUES (?, ?, ?, ?, ?)", (key, step, arm, str(arm).strip(), joined))


def _doubles(array: Any) -> bytes:
    return b"" if array is None else array.astype("<f8", copy=False).tobytes()


def _array(numbers: bytes) -> Any:
    return np.frombuffer(numbers, "<f8").astype(np.float64)


class Replica:
    """Every method needs the database's turn."""

    def __init__(self, database: Database, key: int, name: str, *, from_start: bool = False) -> None:
        self._database, self.key, self._source = database, key, f"the learner {name!r} in {database.name}"
        self.rollbacks = database.rollbacks
        self._load("LIMIT 1" if from_start else "DESC LIMIT 1")

    def _load(self, which: str) -> None:
        rows = self._database.run(_SNAPSHOT + which, (self.key,))
        if not rows or not isinstance(rows[0][-1], bytes):
            raise self.damaged("its snapshot is missing")
        self.step, self.made, self.pending, self.expired, self.roster, state = rows[0]
        try:
            self.learner = from_bytes(state, source=self._source)
        except ValueError as error:
            raise StoreError(str(error)) from None
        self._read_names()

    def _read_names(self) -> None:
        self.arms = Roster(self.learner.arms, "arm")
        self.experts = Roster(self.learner.experts, "expert") if hasattr(self.learner, "experts") else None

    def counts(self) -> tuple[int, int, int]:
        """The decisions made, those pending and those expired."""
        return self.made, self.pending, self.expired

    def damaged(self, cause: str) -> StoreError:
        return StoreError(f"{self._source} is damaged ({cause}); restore the file from a backup")

    def unseal(self, text: Any, numbers: Any, checksum: int) -> tuple[list[Any], bytes]:
        intact = isinstance(text, str) and isinstance(numbers, bytes)
        if not intact or zlib.crc32(numbers, zlib.crc32(text.encode())) != checksum:
            raise self.damaged("a record fails its checksum")
        return json.loads(text), numbers

    def catch_up(self, last: int) -> None:
        """Reach the stored step, by a snapshot if that is nearer."""
        if not self.step <= last <= self.step + SNAPSHOT_EVERY:
            self._load("DESC LIMIT 1")
        self.replay(last)

    def replay(self, last: int) -> None:
        """Apply the events up to this step."""
        while self.step < last:
            rows = self._database.read(_EVENTS, (self.key, self.step, min(last - self.step, SNAPSHOT_EVERY)))
            if not rows or rows[-1][0] != self.step + len(rows):
                raise self.damaged(f"an event after step {self.step} is missing")
            for _, *sealed in rows:
                self._apply(*self.unseal(*sealed))

    def _apply(self, facts: list[Any], numbers: bytes) -> Any:
        kind, drawn = facts[0], None
        if kind == "choose":
            drawn = self.learner.issue(*self._arguments(facts, numbers))
            self.made += 1
            self.pending += 1
        elif kind in CHANGES:
            getattr(self.learner, kind)(facts[1])
            self.roster = self.step + 1 if kind in CHANGES[:2] else self.roster
            self._read_names()
        else:
            _, unit_loss, *ticket = facts
            if unit_loss is not None:
                self.learner.settle((*ticket, _array(numbers) if numbers else None), unit_loss)
            self.pending -= 1
            self.expired += kind == "expire"
        self.step += 1
        return drawn

    def _arguments(self, facts: list[Any], numbers: bytes) -> tuple[Any, ...]:
        _, allowed, advised = facts
        if self.experts is None:
            return (allowed,)
        return advised or _array(numbers).reshape(len(self.experts), -1), allowed

    def record(self, facts: list[Any], numbers: bytes = b"") -> Any:
        """Apply an event and store it."""
        drawn, run = self._apply(facts, numbers), self._database.run
        run("INSERT INTO events VALUES (?, ?, ?, ?, ?)", (self.key, self.step, *seal(facts, numbers)))
        if self.roster == self.step:
            record_arm(self._database, self.key, self.step, facts[1], facts[0] == "add")
        if self.step % SNAPSHOT_EVERY == 0:
            run("DELETE FROM snapshots WHERE learner = ? AND step > 0", (self.key,))
            counts = (self.key, self.step, *self.counts(), self.roster)
            run("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?)", (*counts, to_bytes(self.learner)))
        return drawn

    def question(self, advice: Any, allowed: Any) -> tuple[list[Any], bytes]:
        """Check the arguments of a decision, and give them as an event."""
        names, advised, numbers = self.arms.names, None, b""
        if allowed is not None:
            flags = self.arms.mask(allowed, "allowed")
            allowed = None if flags.all() else [names[at] for at in np.flatnonzero(flags).tolist()]
        if self.experts is not None:
            table = as_advice(advice, self.experts, self.arms)
            if table.shape[1] == len(names):
                numbers = _doubles(table)
            else:
                advised = [names[int(at)] for at in table[:, 0].tolist()]
        return ["choose", allowed, advised], numbers

    def draw(self, facts: list[Any], numbers: bytes) -> tuple[Name, float, list[Name] | None, Sealed]:
        """Record a decision. Give its arm, its probability, the arms that had a chance (unless all) and its ticket."""
        available = facts[1]
        if self.experts is not None:
            chances = self.learner.probabilities(*self._arguments(facts, numbers))
            available = None if chances.all() else [self.arms.names[at] for at in np.flatnonzero(chances).tolist()]
        ticket: Ticket
        arm, ticket = self.record(facts, numbers)
        return arm, ticket[1], available, seal(list(ticket[:4]), _doubles(ticket[4]))
