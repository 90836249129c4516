"""Playing the events of many groups at once, on threads or on other processes."""

from __future__ import annotations

import bisect
import itertools
from concurrent.futures import Executor, ThreadPoolExecutor

import numpy as np

from hedgerow.forecasting.methods.events import KINDS
from hedgerow.forecasting.methods.mixers import Batch, Mixers
from hedgerow.support.checks import Floats, Integers

MOST_PARTS = 64
LEAST_CELLS = 200_000
"""In a part for a thread; less is not worth handing over."""


def play(executor: Executor | None, mixers: Mixers, batch: Batch, events: Integers, watched: Integers) -> Floats:
    """As `Mixers.play`, for events sorted by group. Groups are independent, so the result is the same to the bit."""
    shared = isinstance(executor, ThreadPoolExecutor)
    parts = min(MOST_PARTS, len(mixers.levels), len(events) * mixers.experts // LEAST_CELLS if shared else len(events))
    if executor is None or parts <= 1:
        return mixers.play(events, batch, watched)

    def group_of(event: int) -> int:
        return int(batch.groups[event // KINDS])

    first_groups = [group_of(events[k * len(events) // parts]) for k in range(parts)]
    starts = sorted({bisect.bisect_left(events, group, key=group_of) for group in first_groups})
    tasks, places = [], []
    for start, stop in itertools.pairwise([*starts, len(events)]):
        own, own_watched = events[start:stop], watched[(start <= watched) & (watched < stop)] - start
        if shared:
            notes = batch.notes if len(batch.notes) > 1 else batch.notes.copy()
            tasks.append(executor.submit(_play, mixers, batch._replace(notes=notes), own, own_watched))
            continue
        groups = slice(group_of(own[0]), group_of(own[-1]) + 1)
        rows, renumbered = np.unique(own // KINDS, return_inverse=True)
        noted = rows if len(batch.notes) > 1 else np.zeros(1, np.int64)
        sent = Batch._make(
            [batch.groups[rows] - groups.start, *(part[rows] for part in batch[1:4]), batch.notes[noted]]
        )
        own = KINDS * renumbered + own % KINDS
        tasks.append(executor.submit(_play_sent, mixers.part(groups), sent, own, own_watched))
        places.append((groups, rows, noted))

    results = [task.result() for task in tasks]
    for (groups, rows, noted), (played, predictions, notes, _) in zip(places, results, strict=False):
        mixers.lanes[groups], mixers.scalars[groups] = played.lanes, played.scalars
        batch.predictions[rows], batch.notes[noted] = predictions, notes
    return np.concatenate([result[-1] for result in results])


def _play(mixers: Mixers, batch: Batch, events: Integers, watched: Integers) -> tuple[Mixers, Floats, Floats, Floats]:
    return mixers, batch.predictions, batch.notes, mixers.play(events, batch, watched)


def _play_sent(
    mixers: Mixers, batch: Batch, events: Integers, watched: Integers
) -> tuple[Mixers, Floats, Floats, Floats]:
    """Arrays that came over a network can be read-only or unaligned."""
    return _play(mixers, Batch._make(np.array(array) for array in batch), np.array(events), watched)
