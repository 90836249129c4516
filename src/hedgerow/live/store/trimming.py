"""Deleting a learner's old history, in short transactions, so that it goes on working meanwhile."""

from __future__ import annotations

import functools

from hedgerow.live.store.backend.records import Records
from hedgerow.live.store.replica import Replica
from hedgerow.live.store.replicas import Replicas

_AT_ONCE = 2000


def trim(replicas: Replicas, name: str, cutoff: float) -> int:
    """Begin the log at the first decision made since the cutoff. Returns how many have left it.

    Older decisions that are still pending leave the log, and keep their rows until they are settled.
    """

    def take_snapshot(replica: Replica) -> tuple[Replica, int, int]:
        # Opening then needs no earlier event, so the learner stays exactly as it is.
        replica.records.replace_latest_snapshot(replica.snapshot())
        return Replica(replica.records, name, from_start=True), replica.made, replica.step

    start, made, last_step = replicas.work_on(name, take_snapshot)
    records, write = start.records, functools.partial(replicas.database.write, name)
    latest, settings = records.snapshot(), records.settings()
    if latest is None or settings is None:  # it has just been deleted
        return 0
    first_id, first_step = _first_kept(records, cutoff, settings.first_id, made) or (made, last_step + 1)
    if first_id > settings.first_id:
        if first_step - 1 < latest.step:
            start.replay(first_step - 1)
        earliest = start.snapshot() if first_step - 1 < latest.step else latest

        def move_start() -> None:
            if (now := records.settings()) and now.first_id < first_id:  # another trim may have gone further
                records.replace_earliest_snapshot(earliest)
                records.change_settings(first_id=first_id)

        write(move_start)

    # What follows also finishes a trim that was cut short.
    done = 0
    while (first := records.first_settled(done, first_id)) is not None:
        done = min(first + _AT_ONCE, first_id)
        write(functools.partial(records.delete_settled, first, done))
    # The snapshot's own event stays, because the last event tells the learner's step.
    end = kept.step if (kept := records.snapshot(earliest=True)) else 0
    for first in range(records.first_event(), end, _AT_ONCE):
        write(functools.partial(records.delete_events, first, min(first + _AT_ONCE, end)))
    return first_id - settings.first_id


def _first_kept(records: Records, cutoff: float, first_id: int, made: int) -> tuple[int, int] | None:
    for first in range(first_id, made, _AT_ONCE):
        if found := records.first_made_since(cutoff, first, min(first + _AT_ONCE, made)):
            return found
    return None
