"""The safety net of learners that can be replayed, as a daily run's are when an outcome is corrected.

The net's proof compares the regrets at a row's issue with those at its counting, so it cannot be replayed. The learners
therefore rehearse with their own net off, and this one follows them. It counts each row once, in the real order of
events, on the forecast as issued and the outcome as first learnt.

The learners' own `rivals` hold R instead: the regrets of the forecasts as issued, on the latest outcomes. With N the
net's regrets, ‖R₊‖ ≤ ‖N₊‖ + ‖(R₊ − N₊)₊‖, and the guarantee gains that last term. It is at most the norm of the
revisions' summed change in the regrets, so revisions that go both ways cancel.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from hedgerow.compiled.jit import bind, compact_kernel
from hedgerow.forecasting.methods.auto import safety_net
from hedgerow.forecasting.methods.auto.issuing import guard
from hedgerow.forecasting.methods.auto.kernel import entries_of_first, next_moment
from hedgerow.forecasting.methods.auto.learning import count_against_rivals
from hedgerow.forecasting.methods.auto.method import Auto
from hedgerow.forecasting.methods.auto.state import COVERED, EXCUSED, FOREIGN, FREE, RIVAL_ROWS, SERIES, Room, State
from hedgerow.forecasting.methods.bounds import Bounds, Tally
from hedgerow.forecasting.methods.events import ISSUE, KINDS, NO_ROWS, Batch, batch_of
from hedgerow.forecasting.methods.method import lengthened, rearranged
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Records, Tables
from hedgerow.support.checks import Flags, Floats, Integers

LASTING_FIELDS = ("author", "entries", "sizes_at_issue", "rival_median", "fence", "floored", "capped")
"""What the net needs of a note. They must be those of the real issue, and not of a rehearsal."""
RESTART = 0.5
"""Revisions that move the regrets by this share of √Q have shown that the net's sums are mostly a mistake's."""

_SUMS = ("sum_of_sizes", "variance", "excused")
_ACCOUNT = np.dtype(
    [*((name, "f8") for name in _SUMS), ("revised", "f8"), ("counted_until", "i8"), ("first_run", "i8")]
)


@compact_kernel
def _play(
    events: Integers, may_guard: Flags, batch_arrays: Any, state_arrays: Any, room_arrays: Any, settings: Any
) -> None:
    batch, state, room, options = Batch(*batch_arrays), State(*state_arrays), Room(*room_arrays), settings[0]
    step = 0
    while step < len(events):
        step, kind, at, rows = next_moment(events, step, state.groups, batch, room.rows)
        if kind != ISSUE:
            count_against_rivals(state, options, at, batch, rows, room)
            continue

        is_behind = safety_net.must_guard(state.series[at], state.rivals[at])
        while len(rows):
            entries = entries_of_first(rows, batch.follows)
            for k in range(entries):
                note = batch.notes[batch.slots[rows[k]]]
                note.author, note.entries = FOREIGN if is_behind else FREE, 0 if k else entries
                note.sizes_at_issue = state.series[at].sum_of_sizes
            if is_behind and may_guard[rows[0]]:
                guard(state.rivals[at], options, batch, rows[:entries], room.order)
            rows = rows[entries:]


@compact_kernel
def _add_regrets(
    rows: Integers, batch_arrays: Any, room_arrays: Any, groups: Any, loss: int, unused: Any, rivals: Floats
) -> None:
    batch, room = Batch(*batch_arrays), Room(*room_arrays)
    for row in rows:
        group, note = groups[batch.groups[row]], batch.notes[batch.slots[row]]
        safety_net.count_regrets(
            batch.forecasts[row], batch.outcomes[row], batch.predictions[row], note, False, unused[0],
            rivals[group.series], loss, group.level, room,
        )  # fmt: skip


@functools.cache
def _kernels() -> tuple[Any, Any]:
    whole, method = np.zeros(0, np.int64), Auto("square", "points", None)
    batch = batch_of(whole, NO_ROWS, np.zeros(0), np.zeros(0, Auto.note))
    return (
        bind(_play, whole, np.zeros(0, np.bool_), *method.kernel_arguments(batch, 0)),
        bind(
            _add_regrets, whole, tuple(batch), tuple(method.new_room(0)), method.groups, 0, method.series, method.rivals
        ),
    )


def add_regrets(method: Auto, batch: Batch, rows: Integers, rivals: Floats) -> None:
    """Add these rows' regrets to the excused ones in a table like the method's `rivals`."""
    room = tuple(method.new_room(0))
    _kernels()[1](rows, tuple(batch), room, method.groups, method.loss_code, np.zeros(1, SERIES), rivals)


@contextlib.contextmanager
def net_off(method: Auto) -> Iterator[None]:
    """Inside, the learners' own net never steps in, and what it counts is forgotten."""
    rivals = method.rivals.copy()
    method.series["variance"] = np.inf
    yield
    method.rivals = rivals
    for name in _SUMS:
        method.series[name] = 0.0


class LiveNet(Storable):
    """For each series: the net's sums, the size of its revisions, its latest arrival, and the first run covered."""

    _saved: ClassVar[Fields] = {"accounts": Records("accounts", _ACCOUNT), "rivals": Tables("rivals", **RIVAL_ROWS)}

    def __init__(self) -> None:
        self.accounts: Any = np.zeros(0, _ACCOUNT)
        self.rivals = np.zeros((0, len(RIVAL_ROWS), 2))

    def _restore(self) -> None:
        if self.rivals.shape[:-1] != (len(self.accounts), len(RIVAL_ROWS)):
            raise ValueError("the safety net's arrays do not fit together")

    @property
    def has_corrections(self) -> bool:
        """Whether some of the guarantee was measured after a revision or a restart, and not promised before it."""
        return bool(self.accounts["revised"].any() or self.accounts["first_run"].any())

    def rearrange(self, series: int, sources: Integers) -> None:
        """As `Method.rearrange`."""
        before, experts = len(self.accounts), self.rivals.shape[2] - 2
        self.rivals = rearranged(self.rivals, series, np.append(sources, [experts, experts + 1]), axis=2)
        self.accounts = lengthened(self.accounts, series)
        self.accounts["counted_until"][before:] = np.iinfo(np.int64).min

    def restart(self, series: Flags, run: int) -> None:
        """Forget these series' sums. Their regrets so far, and those of earlier runs' rows, then count in full."""
        self.rivals[series] = 0.0
        for name in (*_SUMS, "revised"):
            self.accounts[name][series] = 0.0
        self.accounts["first_run"][series] = run

    def revise(self, method: Auto, batch: Batch, rows: Integers, earlier_outcomes: Floats, run: int) -> None:
        """Hear that the outcomes of these rows, which have been counted, are now the batch's."""
        now, before = np.zeros_like(self.rivals), np.zeros_like(self.rivals)
        add_regrets(method, batch, rows, now)
        add_regrets(method, batch._replace(outcomes=earlier_outcomes), rows, before)
        moved = np.hypot.reduce(now[:, EXCUSED] - before[:, EXCUSED], axis=1)
        self.accounts["revised"] = np.hypot(self.accounts["revised"], moved)
        self.restart(self.accounts["revised"] > RESTART * np.sqrt(self.accounts["variance"]), run)

    def play(
        self, method: Auto, events: Integers, batch: Batch, known: Integers, arrives: Integers, runs: Integers
    ) -> None:
        """Guard the forecasts issued and count the outcomes. `runs` has the run that issued each row."""
        series = method.learners[batch.groups]
        counted = events[events % KINDS != ISSUE] // KINDS
        method.disown(batch, counted[runs[counted] < self.accounts["first_run"][series[counted]]])
        may_guard = known >= self.accounts["counted_until"][series]  # or else the net has seen the row's future

        twin = self.fitted_to(method)
        _kernels()[0](events, may_guard, *twin.kernel_arguments(batch, len(events)))
        for name in _SUMS:
            self.accounts[name] = twin.series[name]
        method.series["largest_outcome"] = twin.series["largest_outcome"]  # which a wrong fence widens
        np.maximum.at(self.accounts["counted_until"], series[counted], arrives[counted])

    def fitted_to(self, method: Auto) -> Auto:
        """The learners with this net in place of their own. They share all their other arrays."""
        twin = method.fork()
        twin.series, twin.rivals = method.series.copy(), self.rivals
        for name in _SUMS:
            twin.series[name] = self.accounts[name]
        return twin

    def bounds(self, method: Auto, tally: Tally) -> Bounds:
        latest, counted = (rivals[:, COVERED] + rivals[:, EXCUSED] for rivals in (method.rivals, self.rivals))
        excess = np.maximum(np.maximum(latest, 0) - np.maximum(counted, 0), 0)
        twin = self.fitted_to(method)
        twin.rivals = method.rivals
        twin.series["excused"] += np.hypot.reduce(excess, axis=1)
        bounds = twin.bounds(tally)
        revisions = " Revised outcomes count at their latest values, and the guarantee includes what that changes."
        return bounds._replace(claim=bounds.claim + revisions)
