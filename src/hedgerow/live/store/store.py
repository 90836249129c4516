"""Named bandits in an SQLite file or in PostgreSQL."""

from __future__ import annotations

import contextlib
import datetime
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from hedgerow.learners.bandits.base import BanditBase
from hedgerow.live.store.backend.copying import back_up, copy_learners
from hedgerow.live.store.backend.opening import is_address, open_database
from hedgerow.live.store.backend.records import Settings, Snapshot, add_learner, find_learner, learner_names
from hedgerow.live.store.errors import Conflict
from hedgerow.live.store.names import as_label, check_names
from hedgerow.live.store.replica import LARGEST_SNAPSHOT
from hedgerow.live.store.replicas import Replicas
from hedgerow.live.store.settling import outcome_of_silence
from hedgerow.live.store.stored import StoredBandit, check_silence
from hedgerow.live.store.trimming import trim
from hedgerow.saving.archive import from_bytes, to_bytes
from hedgerow.support.checks import as_count, as_number
from hedgerow.support.files import PathLike, atomic_write
from hedgerow.support.text import printable

if TYPE_CHECKING:
    import polars as pl

    from hedgerow.live.store.decision_log import DecisionLog


class Store:
    """Bandits that outlive their process, shared by any number of threads and processes, and in PostgreSQL by hosts.

    Once a call has returned, it is on the disk. Every decision is logged with its probability.

    Args:
        path: An SQLite file on a local disk, or a URL such as "postgresql://user@host/database".
        timeout: Seconds to wait for another program's lock, or for the server. The store's own writers queue without
            limit.
        create: Whether to make the file or the tables if there are none.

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
        self._database = open_database(path, self._timeout, create)
        self._replicas = Replicas(self._database)

    @property
    def name(self) -> str:
        """The path as it was given, or the URL without its password and parameters."""
        return self._database.name

    @property
    def path(self) -> Path:
        """The SQLite file."""
        if not isinstance(self._database.location, Path):
            raise AttributeError(f"{self.name} is on a server, and has no path")
        return self._database.location

    def __repr__(self) -> str:
        return f"Store({self.name!r})"

    def __getstate__(self) -> tuple[PathLike, float]:
        return self._database.location, self._timeout

    def __setstate__(self, state: tuple[PathLike, float]) -> None:
        Store.__init__(self, state[0], timeout=state[1], create=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file or the connections. Nothing is lost without this, and a later call opens them again."""
        self._database.close()

    def __iter__(self) -> Iterator[str]:
        return iter(learner_names(self._database))

    def __len__(self) -> int:
        return len(learner_names(self._database))

    def __bool__(self) -> bool:
        return True

    def __contains__(self, name: object) -> bool:
        return name in learner_names(self._database)

    def __getitem__(self, name: str) -> StoredBandit:
        self._replicas.find(name)
        return StoredBandit(self, name)

    def create(self, name: str, learner: BanditBase, *, exist_ok: bool = False) -> StoredBandit:
        """Store a copy of a bandit, new or trained. Its `wait` is now in seconds.

        With `exist_ok`, a learner that already has this name is returned as it is, so every worker can make this call.
        A warning names each option in which the two differ.
        """
        if differences := self._create(name, learner, exist_ok):
            listed = "; ".join(differences)
            warnings.warn(f"the learner {name!r} is kept as it is stored: {listed}", stacklevel=2)
        return StoredBandit(self, name)

    def _create(self, name: str, learner: BanditBase, exist_ok: bool) -> list[str] | None:
        """`None` if the learner is new, or else how the stored one differs."""
        name, state = as_label(name, "a learner's name"), _state_of(learner)
        if name in (".", ".."):
            raise ValueError(f"a learner cannot be called {name!r}, which no URL can spell")

        def insert() -> list[str] | None:
            if find_learner(self._database, name) is None:
                silence = outcome_of_silence(learner)
                records = add_learner(self._database, name, Settings(learner.wait, silence.loss, silence.reward))
                records.insert("snapshots", [Snapshot(0, 0, 0, 0, 0, state)._asdict()])
                records.note_arms(0, learner.arms, joined=True)
                return None
            if not exist_ok:
                raise Conflict(f"the learner {name!r} already exists; set exist_ok to use it as it is")
            return self._replicas.work_on(name, lambda replica: _differences(replica.learner, learner))

        return self._database.write(name, insert)

    def delete(self, name: str) -> None:
        """Remove a learner and its log for good."""
        self._database.write(as_label(name, "a learner's name"), lambda: self._replicas.find(name).delete())
        self._replicas.forget(name)

    def batch(self) -> contextlib.AbstractContextManager[None]:
        """Make this thread's calls in a `with` block one commit, all or nothing.

        They are durable only when the block ends, and other writers wait until then.
        """
        return self._database.batch()

    def pages(self, name: str, start: int = 0) -> DecisionLog:
        """`log` as an iterable of frames, for a log too long to hold in memory."""
        from hedgerow.live.store.decision_log import DecisionLog

        return DecisionLog(self._replicas.find(name), as_count(start, "start", least=0))

    def log(self, name: str, start: int = 0) -> pl.DataFrame:
        """The decisions from id `start` on, as a Polars frame. `loss` and `reward` are empty while one is pending."""
        import polars as pl

        return pl.concat(self.pages(name, start))

    def export(self, name: str, path: PathLike) -> None:
        """Write the log as CSV, which `evaluate` reads."""
        if Path(path).resolve() == self._database.location:
            raise ValueError(f"{path} is the store itself; give the export another name")
        with atomic_write(path) as file:
            file.writelines(self.pages(name).as_csv())

    def backup(self, path: PathLike) -> None:
        """Copy what is committed to a new SQLite file, whole or not at all, while the store is in use."""
        if is_address(path):
            raise ValueError("a backup is a file; use copy to fill a server")
        if Path(path).exists() or not Path(path).parent.is_dir():
            raise ValueError(f"a backup needs a new name in a folder that exists, not {path}")
        back_up(self._database, path)

    def copy_to(self, target: Store) -> list[str]:
        """Copy every learner with its whole history to another store, all or nothing, and name them.

        It takes what is committed when it starts. The target must have no learner of the same name.
        """
        return copy_learners(self._database, target._database)

    def trim(self, older_than: float | datetime.timedelta, name: str | None = None, *, shrink: bool = True) -> int:
        """Delete the history older than this many seconds, of one learner or of all. Returns how many decisions went.

        The learners stay as they are, and pending decisions still take their feedback. With `shrink`, the space goes
        back to the system, and writers wait while the rest is rewritten. Without it, new decisions reuse the space.
        """
        seconds = older_than.total_seconds() if isinstance(older_than, datetime.timedelta) else older_than
        cutoff, trimmed = self._database.now() - as_number(seconds, "older_than", least=0), 0
        for each in list(self) if name is None else [name]:
            self[each].describe()  # overdue decisions are settled first
            trimmed += trim(self._replicas, each, cutoff)
        if shrink:
            self._database.shrink()
        return trimmed


def _differences(stored: BanditBase, given: BanditBase) -> list[str]:
    if type(stored) is not type(given):
        return [f"it is a {type(stored).__name__}, not a {type(given).__name__}"]
    ours, theirs = stored.options(), given.options()
    if ours["arms"] != theirs["arms"]:  # its default follows the number of arms
        ours.pop("resampling_cap", None)
    return [
        f"{option} is {printable(repr(value), 200)}, not {printable(repr(theirs.get(option)), 200)}"
        for option, value in ours.items()
        if value != theirs.get(option)
    ]


def _state_of(learner: Any) -> bytes:
    if not (isinstance(learner, BanditBase) and type(learner).__module__.startswith("hedgerow.")):
        kinds = "a Bandit, a BanditWithExperts or a ContextualBandit"
        raise ValueError(f"a store holds {kinds}, not a {type(learner).__name__}")
    if learner.pending:
        raise ValueError(
            f"the learner has {learner.pending:,} pending decisions, which the store's log could not account for; "
            "give their feedback first"
        )
    check_silence(learner)
    check_names(learner.arms, "arm")
    check_names(getattr(learner, "experts", []), "expert")
    state = to_bytes(learner)
    if len(state) > LARGEST_SNAPSHOT:
        raise ValueError(
            f"the learner takes {len(state) >> 20:,} MiB, and a store's limit is {LARGEST_SNAPSHOT >> 20} MiB"
        )
    try:
        from_bytes(state, source="the learner")
    except ValueError:
        raise ValueError("a store holds no code, so its learners must have a built-in potential") from None
    return state
