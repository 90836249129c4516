"""Taking turns among threads and processes.

With one lock, whoever has just released it is running and takes it again before a sleeper wakes. So there are two:
the next in line holds the gate while it waits for the turn, and the last holder must queue at the gate again.
"""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Protocol


class Lock(Protocol):
    def acquire(self) -> object: ...
    def release(self) -> None: ...


class Turnstile:
    """A lock whose holder cannot overtake those who wait."""

    def __init__(self, gate: Lock, turn: Lock) -> None:
        self.gate, self.turn = gate, turn

    def enter(self) -> None:
        self.gate.acquire()
        self.turn.acquire()
        self.gate.release()

    def leave(self) -> None:
        """Release whatever is held, however far `enter` got."""
        for lock in (self.turn, self.gate):
            with contextlib.suppress(RuntimeError):
                lock.release()


if sys.platform == "win32":
    import filelock

    class FileLock(filelock.FileLock):
        def __init__(self, path: Path) -> None:
            super().__init__(path, thread_local=False, poll_interval=0.001)

        def close(self) -> None:
            """Nothing stays open between turns."""

else:
    import fcntl

    class FileLock:
        """A lock that the kernel hands on without polling, and frees when its process dies."""

        def __init__(self, path: Path) -> None:
            self._path, self._descriptor = path, -1

        def acquire(self) -> None:
            if self._descriptor < 0:
                self._descriptor = os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o666)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)

        def release(self) -> None:
            if self._descriptor >= 0:
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

        def close(self) -> None:
            descriptor, self._descriptor = self._descriptor, -1
            if descriptor >= 0:
                os.close(descriptor)
