"""A learner's traffic and rewards over time, at a cost that does not grow with its log."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

from hedgerow.learners.core.roster import Name
from hedgerow.live.store.backend.records import Records, Tally

PERIODS, MOST_READ, FEWEST = 40, 2500, 50


class Period(NamedTuple):
    """Consecutive decisions."""

    start: float
    end: float
    """The times of the first and the last, in seconds since 1970."""
    decisions: Counter[Name]
    """How many each arm had."""
    pending: int
    mean_reward: float | None
    """Of those that have a reward."""


def periods(records: Records, first_id: int) -> list[Period]:
    """Cut the log into equal parts, and sum up the last `MOST_READ` decisions of each."""
    count = records.next_id() - first_id
    parts = max(1, min(PERIODS, count // FEWEST))
    edges = [first_id + count * part // parts for part in range(parts + 1)]
    found = (records.tallies(max(first, end - MOST_READ), end) for first, end in itertools.pairwise(edges))
    return [_period(tallies) for tallies in found if tallies]


def _period(tallies: list[Tally]) -> Period:
    decisions: Counter[Name] = Counter()
    pending = rewarded = 0
    total = 0.0
    for tally in tallies:
        decisions[tally.arm] += tally.decisions
        if tally.status == "pending":
            pending += tally.decisions
        elif tally.total_reward is not None:
            rewarded += tally.decisions
            total += tally.total_reward
    start, end = min(tally.first_time for tally in tallies), max(tally.last_time for tally in tallies)
    return Period(start, end, decisions, pending, total / rewarded if rewarded else None)
