"""A stored learner in one process's memory: the last snapshot, brought up to date by the events since.

Events are applied the same way when they happen and when they are replayed. A replayed draw only moves the generator
and the counts on. What is learnt always comes from the ticket that was stored, so the log stays the authority on each
arm and probability even where another CPU or release would round differently.

    ["choose", allowed, advice or context, time]     a table of advice is in the numbers; version 1 has no time
    ["hear" or "expire", loss in [0, 1], *ticket]    the loss is null if the decision was dropped
    ["add", "remove", "add_expert" or "remove_expert", name]
    ["configure", options]
"""

from __future__ import annotations

import math
from typing import Any

from hedgerow.learners.core.roster import Roster
from hedgerow.live.store.backend.database import Row
from hedgerow.live.store.backend.records import Records, Snapshot
from hedgerow.live.store.encoding import Entry, decode_ticket, from_doubles, if_intact, unpack, with_checksum
from hedgerow.live.store.errors import DamagedLearner
from hedgerow.saving.archive import from_bytes, to_bytes

SNAPSHOT_EVERY = 500
"""Events between snapshots, for a learner under 4 MiB. It doubles with the size, so that their cost stays level."""
LARGEST_SNAPSHOT = 2**28
"""In bytes. Neither database takes a value over 1 GB, and PostgreSQL is sent two characters a byte."""


class Replica:
    """One thread uses it at a time. It may record events only as the learner's writer."""

    def __init__(self, records: Records, name: str, *, from_start: bool = False) -> None:
        self.records, self._source = records, f"the learner {name!r} in {records.database.name}"
        self.rollbacks = records.database.rollbacks
        self.was_behind = False
        """Whether another process had written, when this one last caught up."""
        self._unwritten: list[Row] = []
        self._load(earliest=from_start)

    def _load(self, *, earliest: bool = False) -> None:
        snapshot = self.records.snapshot(earliest=earliest)
        if snapshot is None or not isinstance(snapshot.state, bytes):
            raise self.damaged("its snapshot is missing")
        self.step, self.made, self.pending, self.expired, self.roster, state = snapshot
        self._bytes = len(state)
        self.pending_since = -math.inf
        """No pending decision was made before this time. It spares most searches for overdue ones."""
        try:
            self.learner = from_bytes(state, source=self._source)
        except ValueError as error:
            raise DamagedLearner(str(error)) from None
        self.takes_context = hasattr(self.learner, "features")
        self._read_names()

    def _read_names(self) -> None:
        self.arms = Roster(self.learner.arms, "arm")
        self.experts = Roster(self.learner.experts, "expert") if hasattr(self.learner, "experts") else None

    def snapshot(self) -> Snapshot:
        state = to_bytes(self.learner)
        self._bytes = len(state)
        return Snapshot(self.step, self.made, self.pending, self.expired, self.roster, state)

    def _snapshot_every(self) -> int:
        return SNAPSHOT_EVERY << (self._bytes // 2**22).bit_length()

    def damaged(self, cause: str) -> DamagedLearner:
        return DamagedLearner(f"{self._source} is damaged ({cause}); restore it from a backup")

    def checked(self, text: Any, numbers: Any, checksum: Any) -> Entry:
        entry = if_intact(text, numbers, checksum)
        if entry is None:
            raise self.damaged("a record fails its checksum")
        return entry

    def catch_up(self, records: Records) -> None:
        """Reach the stored step, by a snapshot if that is nearer or the events have been trimmed."""
        self.records, last = records, records.last_step
        self.was_behind = self.step != last
        if not (self.step <= last <= self.step + self._snapshot_every() and self._replay_kept(last)):
            self._load()
            self.replay(last)

    def replay(self, last: int) -> None:
        """Apply the events up to this step."""
        if not self._replay_kept(last):
            raise self.damaged(f"an event after step {self.step} is missing")

    def _replay_kept(self, last: int) -> bool:
        while self.step < last:
            events = self.records.events(self.step)[: last - self.step]
            if not events or events[-1][0] != self.step + len(events):
                return False
            for _, *event in events:
                self._apply(self.checked(*event))
        return True

    def _apply(self, event: Entry) -> Any:
        (kind, *facts), drawn = event.facts, None
        if kind == "choose":
            drawn = self.learner.issue(*self.arguments(event))
            self.made += 1
            self.pending += 1
            self.pending_since = min(self.pending_since, facts[2] if len(facts) > 2 else -math.inf)
        elif kind in ("hear", "expire"):
            unit_loss, ticket = facts[0], decode_ticket(facts[1:], event.numbers)
            if unit_loss is None:
                self.learner.drop(ticket)
            else:
                self.learner.settle(ticket, unit_loss)
            self.pending -= 1
            self.expired += kind == "expire"
        elif kind == "configure":
            self.learner.configure(**facts[0])
        else:
            getattr(self.learner, kind)(facts[0])
            if kind in ("add", "remove"):
                self.roster = self.step + 1
            self._read_names()
        self.step += 1
        return drawn

    def arguments(self, event: Entry) -> tuple[Any, ...]:
        """What the learner's `issue` and `probabilities` take, from a "choose" event."""
        allowed, given = event.facts[1:3]
        if isinstance(allowed, str):
            names = self.arms.names
            allowed = [names[position] for position in unpack(allowed).tolist()]
        if self.experts is not None:
            return given or from_doubles(event.numbers).reshape(len(self.experts), -1), allowed
        return (given, allowed) if self.takes_context else (allowed,)

    def record(self, event: Entry) -> Any:
        """Apply an event, and keep it for `write`. A draw gives its arm and ticket."""
        drawn = self._apply(event)
        facts, numbers, checksum = with_checksum(event)
        self._unwritten.append({"step": self.step, "facts": facts, "numbers": numbers, "checksum": checksum})
        return drawn

    def write(self) -> None:
        """Store the recorded events, and a snapshot if one is due."""
        events, self._unwritten = self._unwritten, []
        self.records.insert("events", events)
        every = self._snapshot_every()
        if self.step // every > (self.step - len(events)) // every:
            snapshot = self.snapshot()
            if len(snapshot.state) <= LARGEST_SNAPSHOT:  # one that has outgrown this goes on by its events alone
                self.records.replace_latest_snapshot(snapshot)
