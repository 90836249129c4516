"""What the store needs from a database."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, TypeVar

from hedgerow.live.store.backend import schema
from hedgerow.live.store.errors import StoreError

Result = TypeVar("Result")
Row: TypeAlias = dict[str, Any]
Query: TypeAlias = tuple[str, tuple[Any, ...]]
"""A statement and its values."""


class Database(abc.ABC):
    """Any number of threads may share one. Each failure is a `StoreError`."""

    has_one_writer: ClassVar[bool]
    """Whether writers take turns even when their learners differ."""
    name: str
    """For messages. It holds no password."""
    location: str | Path
    """What opens this database again."""
    version: int
    """Of the schema, when last seen. Reading leaves an old schema as it is, and the first write upgrades it."""
    rollbacks = 0
    """How often changes were undone, or may have been. Whatever was cached before the last time is stale."""

    @abc.abstractmethod
    def run(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """The rows of a statement with a ? for each value. It is part of this thread's transaction, if one is open."""

    @abc.abstractmethod
    def insert(self, table: str, rows: Sequence[Row]) -> None:
        """Add rows, which all have the same columns, within a transaction."""

    @abc.abstractmethod
    def update(self, table: str, key: Sequence[str], rows: Sequence[Row]) -> None:
        """Find each row by its `key` columns and set its others, within a transaction."""

    @abc.abstractmethod
    def write(self, learner: str, work: Callable[[], Result], first_reads: Sequence[Query] = ()) -> Result:
        """Do the work all or nothing, as this learner's only writer. It is durable on return, unless in a `batch`.

        `first_reads` is a hint of what the work will run first, which may then share a round trip with the lock.
        This is no context manager, because Ctrl-C can strike between one and its block, and leave the lock held.
        """

    @abc.abstractmethod
    def batch(self) -> contextlib.AbstractContextManager[None]:
        """Make this thread's writes in a block one transaction."""

    @abc.abstractmethod
    def frozen(self) -> contextlib.AbstractContextManager[Database]:
        """A view of all that is committed at one moment, for reading. It holds no writer up."""

    @abc.abstractmethod
    def now(self) -> float:
        """Seconds since 1970 by the database's clock, read no earlier than this thread's `write` got its turn."""

    @abc.abstractmethod
    def shrink(self) -> None:
        """Give the space of deleted rows back to the system. Writers wait meanwhile. It cannot be done in a batch."""

    @abc.abstractmethod
    def close(self) -> None:
        """Let go of files and connections. They are opened again if they are needed."""

    @abc.abstractmethod
    def _stored_version(self) -> int: ...

    def is_upgraded(self) -> bool:
        """Whether the schema is today's. Another process may have upgraded it since this one looked."""
        return self.version == schema.VERSION or self._stored_version() == schema.VERSION

    def _accept_version(self, version: int) -> None:
        if version > schema.VERSION:
            raise StoreError(f"{self.name} has schema version {version}; upgrade hedgerow to open it")
        self.version = version
