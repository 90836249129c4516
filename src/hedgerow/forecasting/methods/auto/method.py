"""The default method's front: it holds the state, makes room in it, and certifies."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from hedgerow.compiled.jit import bind
from hedgerow.forecasting.methods.auto import kernel
from hedgerow.forecasting.methods.auto import state as layout_of
from hedgerow.forecasting.methods.auto.certificate import bounds_of
from hedgerow.forecasting.methods.auto.constants import MOST_HORIZONS
from hedgerow.forecasting.methods.auto.starting import new_leaders, start_from
from hedgerow.forecasting.methods.auto.state import FOREIGN, GUARDED, MEMBERS, UNNOTED, WORK_ROWS, Room, State
from hedgerow.forecasting.methods.bounds import Bounds, Tally
from hedgerow.forecasting.methods.events import ISSUE, KINDS, NO_ROWS, SHAPES, UNWATCHED, Batch, batch_of
from hedgerow.forecasting.methods.method import (
    CELLS_PER_CALL,
    MOST_WEIGHTS,
    Layout,
    Method,
    lengthened,
    rearranged,
)
from hedgerow.learners.core import leader_kernels
from hedgerow.potentials.base import solver_for
from hedgerow.potentials.regularizers import Shannon
from hedgerow.saving.fields import Fields, Records, Tables
from hedgerow.support.checks import Floats, Integers

_OF_SERIES = ("series", "series_tables", "rivals")
_OF_POOLS = (
    "pools",
    "pool_tables",
    "horizons",
    "horizon_tables",
    "histograms",
    "leaders",
    "mixing_tables",
    "correcting_tables",
)
_LEADER_ROWS = {
    "cumulative_losses": leader_kernels.LOSSES,
    "weights": leader_kernels.WEIGHTS,
    "offsets": leader_kernels.OFFSETS,
    "forgotten": leader_kernels.FORGOTTEN,
    "play": leader_kernels.PLAY,
    "scratch": leader_kernels.SCRATCH,
}


class Auto(Method):
    """`pool` is True for one set of weights, False for series that learn alone, and None to learn how much to share."""

    _saved: ClassVar[Fields] = {
        "shape": "shape",
        "pool": "pool",
        "inherited": "inherited",
        "has_older_rows": "has_older_rows",
        "groups": Records("groups", layout_of.GROUP),
        "series": Records("series", layout_of.SERIES),
        "series_tables": Tables("series_tables", **layout_of.TABLE_ROWS),
        "rivals": Tables("rivals", **layout_of.RIVAL_ROWS),
        "pools": Records("pools", layout_of.POOL),
        "pool_tables": Tables("pool_tables", **layout_of.TABLE_ROWS),
        "horizons": Records("horizons", layout_of.HORIZON),
        "horizon_tables": Tables("horizon_tables", **layout_of.HORIZON_ROWS),
        "histograms": Tables("histograms", counts=layout_of.COUNTS, new_counts=layout_of.NEW_COUNTS),
        "leaders": Records("leaders", leader_kernels.STATE, skip=("solver", "parameters")),
        "mixing_tables": Tables("mixing_tables", **_LEADER_ROWS),
        "correcting_tables": Tables("correcting_tables", **_LEADER_ROWS),
    }
    _transient = ("_solver",)
    note = layout_of.NOTE
    joins_levels = True
    predicts_on_threads = True

    def __init__(self, loss: str, shape: str, pool: bool | None) -> None:
        self.shape, self.pool = shape, pool
        self.inherited: dict[str, Floats] | None = None
        """The weights and regrets of an earlier method, until there are groups to give them to."""
        self.has_older_rows = False
        self._empty()
        super().__init__(loss)

    def _empty(self) -> None:
        rows, horizon_rows = len(layout_of.TABLE_ROWS), len(layout_of.HORIZON_ROWS)
        self.groups: Any = np.zeros(0, layout_of.GROUP)
        self.series: Any = np.zeros(0, layout_of.SERIES)
        self.series_tables, self.rivals = np.zeros((0, rows, 0)), np.zeros((0, len(layout_of.RIVAL_ROWS), 2))
        self.pools: Any = np.zeros(0, layout_of.POOL)
        self.pool_tables = np.zeros((0, rows, 0))
        self.horizons: Any = np.zeros((0, 1), layout_of.HORIZON)
        self.horizon_tables = np.zeros((0, 1, horizon_rows, 0))
        self.histograms = np.zeros((0, 2 if self.shape == "intervals" else 0, 2, layout_of.BINS))
        self.leaders, self.mixing_tables, self.correcting_tables = new_leaders(0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("inherited") is not None:  # then nothing has been learnt
            state = Auto(state["loss"], state["shape"], state["pool"]).__getstate__() | state
        super().__setstate__(state)

    def _restore(self) -> None:
        super()._restore()
        self._solver = solver_for(Shannon(), MEMBERS)
        self.leaders["solver"] = self._solver.routine.address
        self.leaders["parameters"] = self._solver.parameters_address
        self._require_fit()

    def _require_fit(self) -> None:
        """Refuse saved arrays that the kernel would overrun."""
        series, (pools, horizons), experts = len(self.series), self.horizons.shape, self.experts
        histograms = horizons + 1 if self.shape == "intervals" else 0
        fits = (
            self.groups.shape == self.levels.shape
            and np.isin(self.groups["series"], np.arange(series), kind="table").all()
            and np.isin(self.series["pool"], np.arange(pools), kind="table").all()
            and np.isin(self.series["last_horizon"], np.arange(horizons), kind="table").all()
            and self.series_tables.shape[::2] == (series, experts)
            and self.rivals.shape[::2] == (series, experts + 2)
            and self.pools.shape == (pools,)
            and self.pool_tables.shape[::2] == (pools, experts)
            and self.horizon_tables[:, :, 0].shape == (pools, horizons, experts)
            and self.histograms[:, :, 0].shape == (pools, histograms, layout_of.BINS)
            and self.leaders.shape == (pools, 2)
            and self.mixing_tables.shape[::2] == (pools, MEMBERS)
            and self.correcting_tables.shape[::2] == (pools, 2)
        )
        if not fits:
            raise ValueError("the learners' arrays do not fit together")

    @property
    def argument(self) -> str:
        return "auto"

    @property
    def experts(self) -> int:
        return int(self.series_tables.shape[2])

    @property
    def learners(self) -> Integers:
        return np.ascontiguousarray(self.groups["series"])

    @property
    def shares_rounds(self) -> bool:
        return self.pool is not False

    def pools_of(self, groups: Integers) -> Integers | None:
        return self.series["pool"][self.learners][groups] if len(self.pools) > 1 else None

    @property
    def uncalibrated(self) -> int:
        return int(self.series["uncalibrated"].sum())

    def blank(self) -> Self:
        return type(self)(self.loss, self.shape, self.pool)

    def _rearrange(self, layout: Layout, sources: Integers) -> None:
        pool_of_group = layout.series if self.pool is False else layout.pools
        series = int(layout.series.max(initial=-1)) + 1
        pools = series if self.pool is False else layout.pool_count
        self.groups = np.zeros(len(layout.levels), layout_of.GROUP)
        self.groups["series"], self.groups["level"] = layout.series, layout.levels
        self.groups["tail"] = np.log(layout.levels / (1 - layout.levels)) / 2
        self.series = lengthened(self.series, series)
        self.series["pool"][layout.series] = pool_of_group
        self.rivals = rearranged(self.rivals, series, np.append(sources, [self.experts, self.experts + 1]), axis=2)
        self.series_tables = rearranged(self.series_tables, series, sources, axis=2)

        added = new_leaders(pools - len(self.pools))
        self.leaders = np.concatenate([self.leaders, added[0]], dtype=leader_kernels.STATE)
        self.mixing_tables = np.concatenate([self.mixing_tables, added[1]])
        self.correcting_tables = np.concatenate([self.correcting_tables, added[2]])
        self.pools, self.horizons = lengthened(self.pools, pools), lengthened(self.horizons, pools)
        self.histograms = lengthened(self.histograms, pools)
        self.pool_tables = rearranged(self.pool_tables, pools, sources, axis=2)
        self.horizon_tables = rearranged(self.horizon_tables, pools, sources, axis=3)
        if self.inherited is not None:
            start_from(self._state(), self.inherited, sources)
            self.inherited, self.has_older_rows = None, True

    def set_shape(self, shape: str) -> None:
        self.shape = shape
        self._empty()

    def reach_horizons(self, count: int) -> int:
        pools, before = self.horizons.shape
        # Many pools make do with fewer horizons, so that their tables stay within the limit.
        each = 3 * self.experts + layout_of.HORIZON.itemsize // 8 + (2 * layout_of.BINS if self.histograms.size else 0)
        count = min(count, MOST_HORIZONS, 4 * MOST_WEIGHTS // max(1, pools * each))
        if count > before:
            sources = np.append(np.arange(before), np.full(count - before, -1))
            self.horizons = rearranged(self.horizons, pools, sources, axis=1)
            self.horizon_tables = rearranged(self.horizon_tables, pools, sources, axis=1)
            if self.has_older_rows:  # the inherited bias is for every horizon
                self.horizons[:, before:] = self.horizons[:, before - 1 : before]
            if self.shape == "intervals":
                self.histograms = rearranged(self.histograms, pools, np.append(0, sources + (sources >= 0)), axis=1)
        return max(count, before)

    def _state(self) -> State:
        return State._make(getattr(self, name) for name in State._fields)

    def new_room(self, events: int) -> Room:
        return Room(
            weights=np.empty((WORK_ROWS, self.experts)),
            shares=np.empty(MEMBERS),
            order=np.empty(2 * self.experts, np.uint32),
            rows=np.empty(events, np.int64),
            forecasts=np.empty(self.experts + MEMBERS + 2),
            losses=np.empty(self.experts + MEMBERS + 2),
        )

    def kernel_arguments(
        self, batch: Batch, events: int, *, trial: bool = False, in_step: bool = False
    ) -> tuple[Any, ...]:
        options = np.zeros(1, layout_of.OPTIONS)
        options[0] = self.loss_code, SHAPES[self.shape], self.pool is True, trial, in_step
        return tuple(batch), tuple(self._state()), tuple(self.new_room(events)), options

    def play(self, events: Integers, batch: Batch, *, trial: bool = False) -> None:
        arguments, budget = (
            self.kernel_arguments(batch, len(events), trial=trial),
            max(1, CELLS_PER_CALL // self.experts),
        )
        while len(events):
            events = events[_kernel()(events, budget, *arguments) :]

    def stepper(self, events: Integers, batch: Batch) -> Callable[[], object]:
        return functools.partial(_kernel(), events, len(events), *self.kernel_arguments(batch, len(events)))

    def try_out(self, rows: Integers, batch: Batch) -> None:
        self.play(KINDS * rows + ISSUE, batch, trial=True)

    def _as_last_issued(self, batch: Batch) -> Integers:
        awake = np.flatnonzero(~np.isnan(batch.forecasts).all(axis=1))
        series = self.learners
        rows = awake[np.lexsort((self.levels[awake], series[awake]))]
        batch.horizons[:] = self.series["last_horizon"][series]
        batch.follows[rows[1:]] = series[rows[1:]] == series[rows[:-1]]
        return rows

    def bias_of(self, weights: Floats, forecasts: Floats, predictions: Floats) -> Floats:
        bias: Floats = np.nansum(weights * (predictions[:, None] - forecasts), axis=1)
        return np.where(np.abs(bias) > 1e-14 * np.abs(predictions), bias, 0.0)

    def disown(self, batch: Batch, rows: Integers) -> None:
        batch.notes["author"][batch.slots[rows]] = FOREIGN

    def adopt(self, batch: Batch, rows: Integers) -> None:
        """The members are judged on what they would say now."""
        if len(rows := rows[batch.notes["author"][batch.slots[rows]] == UNNOTED]):
            self.try_out(rows, batch._replace(predictions=batch.predictions.copy(), watch=UNWATCHED, weights=NO_ROWS))
            self.disown(batch, rows)

    def lose_expert(self, awaited: Any, took_part: bool) -> None:
        awaited["author"][awaited["author"] == GUARDED] = FOREIGN  # they may have leant on it, if only through the mean

    def fork(self) -> Self:
        """It shares the arrays of the series, and has its own copy of the pools if those have rounds to share."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        if self.shares_rounds:
            vars(twin).update({name: copy.copy(getattr(self, name)) for name in _OF_POOLS})
        return twin

    def join(self, other: Self, groups: Integers) -> None:
        series = np.unique(self.learners[groups])
        pools = np.arange(len(self.pools)) if self.shares_rounds else self.series["pool"][series]
        for names, taken in ((_OF_SERIES, series), (_OF_POOLS, pools)):
            for name in names:
                if getattr(self, name) is not getattr(other, name):
                    getattr(self, name)[taken] = getattr(other, name)[taken]
        self._restore()  # the other's addresses may be another process's

    def _open_sums(self) -> list[Floats]:
        """Views of the sums of the round in hand."""
        return [
            *(self.pools[name] for name in ("new_rows", "new_member_losses", "new_correction_losses")),
            *(self.horizons[name] for name in ("new_rows", "new_noise", "new_gram", "new_moments")),
            *(self.pool_tables[:, row] for row in (layout_of.NEW_GAINS, layout_of.NEW_EXCESS, layout_of.NEW_AWAKE)),
            self.horizon_tables[:, :, layout_of.NEW_GAINS],
            self.histograms[:, :, layout_of.NEW_COUNTS],
        ]

    def play_round(self, events: Integers, batch: Batch, total: list[Floats] | None) -> list[Floats]:
        """Take in all parts' sums of the last round, and play to the end of the next. Return this part's sums."""
        if total is not None:
            for own, summed in zip(self._open_sums(), total, strict=True):
                own[...] = summed
        _kernel()(events, len(events), *self.kernel_arguments(batch, len(events), in_step=True))
        return [sums.copy() for sums in self._open_sums()]

    def bounds(self, tally: Tally) -> Bounds:
        return bounds_of(self._state(), tally.rounds, self.loss, self.shape, self.has_older_rows)


@functools.cache
def _kernel() -> Any:
    batch = batch_of(np.zeros(0, np.int64), NO_ROWS, np.zeros(0), np.zeros(0, Auto.note))
    return bind(kernel.play, np.zeros(0, np.int64), 0, *Auto("square", "points", None).kernel_arguments(batch, 0))
