"""Timing helpers. A suite is a module `suite_NAME.py` with a function `rows()` that yields `Row`s."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

Work = Callable[[], object]


@dataclass(frozen=True)
class Row:
    """One comparison. Both figures come from the same run, and lower is better."""

    work: str
    ours: float
    peer: str | None = None
    theirs: float | None = None
    target: float | None = None
    """The least acceptable `theirs / ours`. "At most 3× the other's time" is 1/3."""
    unit: str = "µs"


def _seconds(work: Work, calls: int, clock: Callable[[], float]) -> float:
    start = clock()
    for _ in range(calls):
        work()
    return clock() - start


def race(*works: Work, rounds: int = 1, clock: Callable[[], float] = time.process_time) -> list[float]:
    """Microseconds per round of each work, where one call plays `rounds` rounds.

    The works take turns, so drift in the machine's speed reaches all alike. Each figure is the best of five
    batches of at least 0.05 s, after a call that is not timed.
    """
    batches = []
    for work in works:
        work()
        calls = 1
        while _seconds(work, calls, clock) < 0.05:
            calls *= 2
        batches.append(calls)
    turns = [
        [_seconds(work, calls, clock) / calls for work, calls in zip(works, batches, strict=True)] for _ in range(5)
    ]
    return [1e6 * min(times) / rounds for times in zip(*turns, strict=True)]
