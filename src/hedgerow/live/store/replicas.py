"""The learners that one process has in memory, kept in step with their database."""

from __future__ import annotations

from collections.abc import Callable

from hedgerow.live.store.backend.database import Database, Result
from hedgerow.live.store.backend.records import Records, find_learner, find_query, learner_names
from hedgerow.live.store.errors import StoreError, UnknownLearner
from hedgerow.live.store.names import as_label
from hedgerow.live.store.replica import Replica


class Replicas:
    """Any number of threads may share it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._loaded: dict[str, Replica] = {}

    def find(self, name: str) -> Records:
        records = find_learner(self.database, as_label(name, "a learner's name"))
        if records is None:
            self.forget(name)
            known = ", ".join(map(repr, learner_names(self.database)[:10])) or "none"
            raise UnknownLearner(f"unknown learner {name!r}; the store has {known}")
        return records

    def forget(self, name: str) -> None:
        self._loaded.pop(name, None)

    def work_on(self, name: str, work: Callable[[Replica], Result]) -> Result:
        """One transaction, given the learner as it stands in it."""

        def with_replica() -> Result:
            records = self.find(name)
            replica = self._loaded.pop(name, None)  # it stays out while it may be half changed
            if replica is None or (replica.records.key, replica.rollbacks) != (records.key, self.database.rollbacks):
                replica = Replica(records, name)
            replica.catch_up(records)
            try:
                result = work(replica)
            except ValueError as error:
                if replica.step == records.last_step and not isinstance(error, StoreError):  # nothing had changed
                    self._loaded[name] = replica
                raise
            replica.write()
            self._loaded[name] = replica
            return result

        first_reads = [find_query(as_label(name, "a learner's name"))]
        if (loaded := self._loaded.get(name)) and loaded.was_behind:
            first_reads.append(loaded.records.events_query(loaded.step))
        return self.database.write(name, with_replica, first_reads)
