"""The order of a run's events, which keeps every forecast from the outcomes that it may not use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hedgerow.compiled.jit import bind, lean_kernel
from hedgerow.forecasting.methods.events import ISSUE, KINDS, LEARN
from hedgerow.forecasting.running.schedule import NEVER
from hedgerow.support.checks import Flags, Floats, Integers
from hedgerow.support.ordering import sorted_distinct
from hedgerow.tables.runs import count_blocks

_MOST_HORIZON = 255
_WHOLE, _BYTES, _FLAGS = np.empty(0, np.int64), np.empty(0, np.uint8), np.empty(0, np.bool_)


class Timing(NamedTuple):
    """For each row, its learner and its moments on the clock."""

    learners: Integers
    known: Integers
    """The forecast may use the outcomes that arrive at or before this."""
    arrives: Integers
    times: Integers


def timing_of(keys: pl.DataFrame, learners: Integers) -> Timing:
    return Timing(learners, *(keys[name].to_numpy() for name in ("known", "arrives", "time")))


def _rising(rows: Integers, keys: Sequence[Any], strictly: bool) -> bool:
    """Whether the rows are in lexical order of the keys."""
    tied = np.ones(max(len(rows) - 1, 0), dtype=np.bool_)
    every_row = len(rows) == len(keys[0]) and (rows[1:] > rows[:-1]).all()
    for key in keys:
        values = key if every_row else key[rows]
        if (tied & (values[1:] < values[:-1])).any():
            return False
        tied &= values[1:] == values[:-1]
        if not tied.any():
            return True
    return not strictly


def _sorted(rows: Integers, keys: Sequence[Any]) -> Integers:
    frame = pl.DataFrame({str(k): key[rows] for k, key in enumerate(keys)})
    return rows.take(frame.select(pl.arg_sort_by(frame.columns, maintain_order=True)).to_series().to_numpy())


def in_issuing_order(
    keys: pl.DataFrame, timing: Timing, chosen: Flags, places: Floats | None, values: Sequence[Any]
) -> Integers:
    """The chosen rows by learner, known and time, and within one forecast by `places`, if it has several rows.

    Ties go by series, cutoff and then `values`, never by position. With `places`, a learner has only one series.
    """
    rows, last = np.flatnonzero(chosen), [] if places is None else [places]
    if last and "level" in keys.columns and (levels := count_blocks(keys["level"])) > 1:
        rows = np.arange(keys.height).reshape(levels, -1).T.ravel()  # levels from columns, back in the table's order
        rows = rows[chosen[rows]]
    order = [timing.learners, timing.known, timing.times]
    if not _rising(rows, order[:1], strictly=False):
        narrow = timing.learners[rows].astype(np.min_scalar_type(timing.learners.max()))  # NumPy sorts these by radix
        rows = rows[np.argsort(narrow, kind="stable")]
    cutoffs = [keys["cutoff"].to_numpy()] if last and "cutoff" in keys.columns else []
    if _rising(rows, [*order, *cutoffs, *last], strictly=True):  # the usual tables are in order by now
        return rows
    ties = cutoffs if last else [keys[name] for name in ("series", "cutoff") if name in keys.columns]
    by_keys = _sorted(rows, [*order, *ties, *last])
    if _rising(by_keys, [*order, *cutoffs, *last], strictly=True):
        return by_keys
    distinct = pl.DataFrame({str(k): key for k, key in enumerate([*order, *ties, *last])}).n_unique() == keys.height
    return by_keys if distinct else _sorted(rows, [*order, *ties, *values, *last])


@lean_kernel
def _number_windows(
    rows: Integers, learners: Integers, known: Integers, times: Integers, places: Floats, horizons: Any, follows: Flags
) -> None:
    for k in range(1, len(rows)):
        row, previous = rows[k], rows[k - 1]
        if learners[row] == learners[previous] and known[row] == known[previous]:
            same_time = times[row] == times[previous]
            if known[row] != NEVER:  # the first rows under a delay are no window
                horizons[row] = horizons[previous] if same_time else min(horizons[previous] + 1, _MOST_HORIZON)
            follows[row] = same_time and len(places) > 0 and places[row] > places[previous]


def windows_of(rows: Integers, timing: Timing, places: Floats | None) -> tuple[Any, Flags]:
    """`Batch.horizons` and `Batch.follows`, for rows in issuing order."""
    horizons, follows = np.zeros(len(timing.known), np.uint8), np.zeros(len(timing.known), np.bool_)
    number = bind(_number_windows, _WHOLE, _WHOLE, _WHOLE, _WHOLE, np.empty(0), _BYTES, _FLAGS)
    number(
        rows, timing.learners, timing.known, timing.times, np.empty(0) if places is None else places, horizons, follows
    )
    return horizons, follows


@lean_kernel
def _interleave(
    to_issue: Integers, to_learn: Integers, learners: Integers, arrives: Integers, known: Integers, events: Integers
) -> None:
    issued = 0
    for learnt in range(len(to_learn)):
        row = to_learn[learnt]
        while issued < len(to_issue):
            upcoming = to_issue[issued]
            if learners[upcoming] > learners[row]:
                break
            if learners[upcoming] == learners[row] and known[upcoming] >= arrives[row]:
                break
            events[issued + learnt] = KINDS * upcoming + ISSUE
            issued += 1
        events[issued + learnt] = KINDS * row + LEARN
    for rest in range(issued, len(to_issue)):
        events[rest + len(to_learn)] = KINDS * to_issue[rest] + ISSUE


def events_by_learner(timing: Timing, to_issue: Integers, to_learn: Integers) -> Integers:
    """Each learner's events in turn: every outcome just before the first forecast that may use it."""
    order = [timing.learners, timing.arrives, timing.times]
    if not _rising(to_learn, order, strictly=False):
        to_learn = _sorted(to_learn, order)
    events = np.empty(len(to_issue) + len(to_learn), np.int64)
    bind(_interleave, *[_WHOLE] * 6)(to_issue, to_learn, timing.learners, timing.arrives, timing.known, events)
    return events


def moments_of(timing: Timing, to_issue: Integers) -> Integers:
    """The distinct moments at which these rows are forecast, in order."""
    return np.asarray(sorted_distinct(timing.known[to_issue]))


@lean_kernel
def _count_into_place(
    rows: Integers, clock: Integers, moments: Integers, kind: int, places: Integers, events: Integers
) -> None:
    """A row's round is the first whose moment is not before its `clock`. With no `events`, only count the rounds."""
    at = 0
    for k in range(len(rows)):
        time = clock[rows[k]]
        low, high = 0, len(moments)
        if at == 0 or moments[at - 1] < time:  # it is mostly the last row's round, or the next
            low = at
            if at + 1 < high and time <= moments[at + 1]:
                high = at + 1
        while low < high:
            middle = (low + high) >> 1
            if moments[middle] < time:
                low = middle + 1
            else:
                high = middle
        at = low
        if len(events):
            events[places[at]] = KINDS * rows[k] + kind
        places[at] += 1


def events_by_round(
    timing: Timing, to_issue: Integers, to_learn: Integers, moments: Integers, pools: Integers | None
) -> tuple[Integers, Integers]:
    """All learners' events on one clock: before each moment's forecasts, the outcomes that have arrived by then.

    Also return where each moment's forecasts start. `pools` has each row's pool, if there are several.
    """
    if pools is not None:
        to_learn = to_learn[np.argsort(pools[to_learn], kind="stable")]
    count_into_place = bind(_count_into_place, _WHOLE, _WHOLE, _WHOLE, 0, _WHOLE, _WHOLE)
    issuing, learning = (to_issue, timing.known, moments, ISSUE), (to_learn, timing.arrives, moments, LEARN)
    issues, learns = np.zeros((2, len(moments) + 1), np.int64)
    count_into_place(*issuing, issues, _WHOLE)
    count_into_place(*learning, learns, _WHOLE)
    places = np.cumsum(issues + learns) - issues - learns
    events = np.empty(len(to_issue) + len(to_learn), np.int64)
    count_into_place(*learning, places, events)
    issue_starts = places.copy()
    count_into_place(*issuing, places, events)
    return events, issue_starts


@lean_kernel
def _reuse_slots(events: Integers, slots: Integers, freed: Integers) -> int:
    count = free = 0
    for event in events:
        row = event // KINDS
        if event % KINDS == LEARN:
            freed[free], free = slots[row], free + 1
        elif free:
            free -= 1
            slots[row] = freed[free]
        else:
            slots[row], count = count, count + 1
    return count


def assign_slots(events: Integers, slots: Integers) -> int:
    """Give each row a place among the notes, which another takes once it is learnt. Return how many are needed."""
    return int(bind(_reuse_slots, _WHOLE, _WHOLE, _WHOLE)(events, slots, np.empty(len(events), np.int64)))
