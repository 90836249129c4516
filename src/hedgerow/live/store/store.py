"""Named bandits in an SQLite file."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.live.store.database import TABLES, Database, Result
from hedgerow.live.store.errors import Conflict, StoreError, UnknownLearner
from hedgerow.live.store.replica import Replica, record_arm
from hedgerow.live.store.stored import StoredBandit, as_label, check_names, outcome_of
from hedgerow.saving.archive import from_bytes, to_bytes
from hedgerow.support.checks import as_count, as_number
from hedgerow.support.files import PathLike, atomic_write

if TYPE_CHECKING:
    import polars as pl

    from hedgerow.live.store.decision_log import DecisionLog

_FIND = """SELECT learner, (SELECT coalesce(max(step), 0) FROM events WHERE learner = learners.learner)
FROM learners WHERE name = ?"""


class Store:
    """Bandits that outlive their process, shared by any number of threads and processes on one machine.

    Once a call has returned, it is on the disk. Every decision is logged with its probability.

    Args:
        path: An SQLite file on a local disk.
        timeout: Seconds to wait for another program's lock on the file. The store's own writers queue without limit.
        create: Whether to make the file if there is none.

    Example:
        ```python
        store = hr.Store("decisions.db")
        checkout = store.create("checkout", hr.Bandit(["a", "b"]), exist_ok=True)
        decision = checkout.choose()
        checkout.update(decision.id, reward=1.0)
        ```
    """

    def __init__(self, path: PathLike, *, timeout: float = 5.0, create: bool = True) -> None:
        self._timeout = as_number(timeout, "timeout", least=0)
        self._database = Database(path, self._timeout, create)
        self._replicas: dict[str, Replica] = {}

    @property
    def path(self) -> Path:
        """The file."""
        return self._database.path

    def __repr__(self) -> str:
        return f"Store({self._database.name!r})"

    def __getstate__(self) -> tuple[Path, float]:
        return self.path, self._timeout

    def __setstate__(self, state: tuple[Path, float]) -> None:
        Store.__init__(self, state[0], timeout=state[1], create=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file. Nothing is lost without this, and a later call opens it again."""
        self._database.close()

    def __iter__(self) -> Iterator[str]:
        return (name for (name,) in self._database.read("SELECT name FROM learners ORDER BY name"))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __getitem__(self, name: str) -> StoredBandit:
        self._find(name)
        return StoredBandit(self, name)

    def _find(self, name: str) -> tuple[int, int]:
        """The learner's key, and its last step."""
        for key, step in self._database.read(_FIND, (as_label(name, "a learner's name"),)):
            return key, step
        self._replicas.pop(name, None)
        known = ", ".join(map(repr, list(self)[:10])) or "none"
        raise UnknownLearner(f"unknown learner {name!r}; the store has {known}")

    def create(self, name: str, learner: Bandit | BanditWithExperts, *, exist_ok: bool = False) -> StoredBandit:
        """Store a copy of a learner, new or trained. Its `wait` is now in seconds.

        With `exist_ok`, a learner that already has this name is returned as it is, so every worker can make this call.
        """
        name, state, run = as_label(name, "a learner's name"), _state_of(learner), self._database.run
        if name in (".", ".."):
            raise ValueError(f"a learner cannot be called {name!r}, which no URL can spell")
        missing = learner.missing
        silence = (None, None) if missing is None or missing == "drop" else outcome_of(learner, None, missing)[1:]

        def insert() -> None:
            if not run(_FIND, (name,)):
                run("INSERT INTO learners VALUES (NULL, ?, ?, ?, ?)", (name, learner.wait, *silence))
                key = self._find(name)[0]
                run("INSERT INTO snapshots VALUES (?, 0, 0, 0, 0, 0, ?)", (key, state))
                for arm in learner.arms:
                    record_arm(self._database, key, 0, arm, True)
            elif not exist_ok:
                raise Conflict(f"the learner {name!r} already exists; set exist_ok to use it as it is")

        self._database.write(insert)
        return StoredBandit(self, name)

    def delete(self, name: str) -> None:
        """Remove a learner and its log for good."""

        def erase() -> None:
            key = self._find(name)[0]
            for table in TABLES:
                self._database.run(f"DELETE FROM {table} WHERE learner = ?", (key,))
            self._replicas.pop(name, None)

        self._database.write(erase)

    def batch(self) -> contextlib.AbstractContextManager[None]:
        """Make this thread's calls in a `with` block one commit, all or nothing.

        They are durable only when the block ends, and other writers wait until then.
        """
        return self._database.batch()

    def _work_on(self, name: str, work: Callable[[Replica], Result]) -> Result:
        """One transaction, given the learner as it stands in it."""
        database = self._database

        def with_replica() -> Result:
            key, step = self._find(name)
            # The replica is out of the cache while it may be half changed.
            replica = self._replicas.pop(name, None)
            if replica is None or (replica.key, replica.rollbacks) != (key, database.rollbacks):
                replica = Replica(database, key, name)
            replica.catch_up(step)
            try:
                result = work(replica)
            except ValueError as error:
                if replica.step == step and not isinstance(error, StoreError):  # refused before anything changed
                    self._replicas[name] = replica
                raise
            self._replicas[name] = replica
            return result

        return database.write(with_replica)

    def pages(self, name: str, start: int = 0) -> DecisionLog:
        """`log` as an iterable of frames, for a log too long to hold in memory."""
        from hedgerow.live.store.decision_log import DecisionLog

        return DecisionLog(self._database, self._find(name)[0], as_count(start, "start", least=0))

    def log(self, name: str, start: int = 0) -> pl.DataFrame:
        """The decisions from id `start` on, as a Polars frame. `loss` and `reward` are empty while one is pending."""
        import polars as pl

        return pl.concat(self.pages(name, start))

    def export(self, name: str, path: PathLike) -> None:
        """Write the log as CSV, which `evaluate` reads."""
        if Path(path).resolve() == self.path:
            raise ValueError(f"{path} is the store itself; give the export another name")
        with atomic_write(path) as file:
            file.writelines(self.pages(name).as_csv())

    def backup(self, path: PathLike) -> None:
        """Copy what is committed to a new file, whole or not at all, while the store is in use."""
        if Path(path).exists() or not Path(path).parent.is_dir():
            raise ValueError(f"a backup needs a new name in a folder that exists, not {path}")
        # Its own connection holds no thread up. SQLite leaves a partial copy behind, and may not flush a whole one.
        with contextlib.closing(Database(self.path, self._timeout, False)) as source, atomic_write(path) as draft:
            shutil.copymode(self.path, draft.name)
            source.read("VACUUM INTO ?", (draft.name,))


def _state_of(learner: Any) -> bytes:
    if type(learner) not in (Bandit, BanditWithExperts):
        raise ValueError(f"a store holds a Bandit or a BanditWithExperts, not a {type(learner).__name__}")
    if learner.pending:
        raise ValueError(
            f"the learner has {learner.pending:,} pending decisions, which the store's log could not account for; "
            "give their feedback first"
        )
    if learner.wait is None and learner.missing not in (None, "drop"):
        raise ValueError("in a store, missing needs wait: the seconds after which silence counts as that reward")
    check_names(learner.arms, "arm")
    check_names(getattr(learner, "experts", []), "expert")
    state = to_bytes(learner)
    try:
        from_bytes(state, source="the learner")
    except ValueError:
        raise ValueError("a store holds no code, so its learners must have a built-in potential") from None
    return state
