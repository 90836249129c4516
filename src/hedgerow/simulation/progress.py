"""Showing how far a long job has come."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from hedgerow.simulation.scheduling import Progress

QUIET_SECONDS, LOG_SECONDS = 0.5, 10.0


@contextlib.contextmanager
def showing(progress: bool | Progress | None, title: str) -> Iterator[Progress]:
    """Yield the caller's function, or one that draws a bar on standard error once the job proves slow.

    `None` draws it only in a terminal. Elsewhere, `True` writes a line now and then.
    """
    in_terminal, due = sys.stderr is not None and sys.stderr.isatty(), time.monotonic() + QUIET_SECONDS
    if callable(progress):
        yield progress
    elif not (in_terminal if progress is None else progress):
        yield lambda done, total: None
    elif in_terminal:
        from rich.console import Console
        from rich.progress import Progress as Bar

        bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False)
        task = bar.add_task(title)

        def draw(done: int, total: int) -> None:
            bar.update(task, completed=done, total=total)
            if time.monotonic() > due:
                bar.start()

        try:
            yield draw
        finally:
            if bar.live.is_started:
                bar.stop()
    else:

        def log(done: int, total: int) -> None:
            nonlocal due
            if time.monotonic() > due and 0 < done < total:
                due = time.monotonic() + LOG_SECONDS
                print(f"{title}: {done / total:.0%}", file=sys.stderr, flush=True)

        yield log
