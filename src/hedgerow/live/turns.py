"""Taking turns among threads and processes.

With one lock, whoever has just released it is running and takes it again before a sleeper wakes. So there are two:
the next in line holds the gate while it waits for the turn, and the last holder must queue at the gate again.
"""

from __future__ import annotations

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
        self._gate, self._turn = self.locks = gate, turn

    def __enter__(self) -> None:
        self._gate.acquire()
        try:
            self._turn.acquire()
        finally:
            self._gate.release()

    def __exit__(self, *_: object) -> None:
        self._turn.release()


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
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            except BaseException:  # Ctrl-C can arrive just as the lock is granted
                self.close()
                raise

        def release(self) -> None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

        def close(self) -> None:
            descriptor, self._descriptor = self._descriptor, -1
            if descriptor >= 0:
                os.close(descriptor)
