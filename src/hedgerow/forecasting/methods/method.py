"""What every way of combining forecasts offers."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from hedgerow.forecasting.methods.bounds import Bounds, Tally
from hedgerow.forecasting.methods.events import ISSUE, KINDS, Batch, batch_of
from hedgerow.forecasting.methods.losses import LOSSES
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, require_names
from hedgerow.support.checks import Floats, Integers

MOST_WEIGHTS = 50_000_000
"""Groups × experts."""
CELLS_PER_CALL = 1 << 20
"""Compiled code returns after about this many forecasts, so that Ctrl-C is heard."""


class Layout(NamedTuple):
    """The groups of rows: one for each series, value of `by` and quantile level."""

    levels: Floats
    series: Integers
    """Each group's series, counting each value of `by` apart. The levels and classes of a series are one."""
    pools: Integers
    """For each group, a number that it shares with those that it may learn from."""
    pool_count: int = 1


def one_group(level: float) -> Layout:
    return Layout(levels=np.array([level]), series=np.zeros(1, np.int64), pools=np.zeros(1, np.int64))


def rearranged(array: Any, groups: int, sources: Integers, axis: int, fill: float = 0.0) -> Any:
    """A copy with room for `groups`, and along `axis` the entries at `sources`. New ones, marked −1, hold `fill`."""
    shape = [groups, *array.shape[1:]]
    shape[axis] = len(sources)
    grown = np.full(shape, fill) if fill else np.zeros(shape, array.dtype)
    if array.size:
        np.moveaxis(grown[: len(array)], axis, 0)[sources >= 0] = np.moveaxis(array, axis, 0)[sources[sources >= 0]]
    return grown


def lengthened(records: Any, length: int) -> Any:
    """A copy with blank records added."""
    grown = np.zeros((length, *records.shape[1:]), records.dtype)
    grown[: len(records)] = records
    return grown


class Method(Storable, abc.ABC):
    """The learners of all groups of rows, with one loss and one list of experts. It starts with none of either."""

    _saved: ClassVar[Fields] = {"loss": "loss", "levels": "levels"}
    _transient: ClassVar[tuple[str, ...]] = ("loss_code",)

    note: ClassVar[np.dtype[Any]]
    """The record that issuing leaves for learning."""
    joins_levels: ClassVar[bool]
    """Whether a series is one learner, which issues its levels or classes together and already fitted to each other."""
    predicts_on_threads: ClassVar[bool] = False
    """Whether threads may call `predict_rows` at once, and gain by it."""

    def __init__(self, loss: str) -> None:
        self.loss, self.loss_code, self.levels = loss, LOSSES[loss], np.empty(0)

    def _restore(self) -> None:
        self.loss_code = LOSSES[self.loss]

    @property
    @abc.abstractmethod
    def argument(self) -> Any:
        """What a caller passes as `method=`."""

    @property
    @abc.abstractmethod
    def experts(self) -> int: ...

    @property
    @abc.abstractmethod
    def learners(self) -> Integers:
        """Each group's learner."""

    @property
    def shares_rounds(self) -> bool:
        """Whether the learners hear from each other, and so must keep to one clock."""
        return False

    def pools_of(self, groups: Integers) -> Integers | None:
        """Where `shares_rounds`: the pool of each of these groups, if there are several pools."""
        return None

    @property
    def uncalibrated(self) -> int:
        """How many forecasts got intervals on too little history."""
        return 0

    def rearrange(self, layout: Layout, sources: Integers) -> None:
        """Take in new groups, and take each expert from its old position in `sources`, or −1 if it is new."""
        if len(layout.levels) * len(sources) > MOST_WEIGHTS:
            size = f"{len(layout.levels):,} groups × {len(sources):,} experts"
            raise ValueError(f"{size} is more than the limit of {MOST_WEIGHTS:,} weights; pool or split the series")
        self._rearrange(layout, sources)
        self.levels = np.array(layout.levels, dtype=np.float64)
        self._restore()

    @abc.abstractmethod
    def _rearrange(self, layout: Layout, sources: Integers) -> None: ...

    def set_shape(self, shape: str) -> None:
        """Say what is forecast, before there are any groups."""

    def reach_horizons(self, count: int) -> int:
        """Make room for this many horizons. Return how many are told apart."""
        return 1

    @abc.abstractmethod
    def blank(self) -> Self:
        """Learners with the same options, which know nothing and have no groups."""

    @abc.abstractmethod
    def play(self, events: Integers, batch: Batch) -> None:
        """Play any number of events."""

    @abc.abstractmethod
    def stepper(self, events: Integers, batch: Batch) -> Callable[[], object]:
        """`play` for a few events, with its arguments ready until the next `rearrange`."""

    def try_out(self, rows: Integers, batch: Batch) -> None:
        """Issue these rows without leaving a trace. Threads may do so at once, for different groups."""
        self.play(KINDS * rows + ISSUE, batch)

    def predict_rows(self, table: Floats) -> Floats:
        """What the first group would now issue for each row."""
        batch = batch_of(np.zeros(len(table), np.int64), table, np.empty(0), np.zeros(1, self.note))
        self.try_out(np.arange(len(table)), batch)
        return batch.predictions

    def explain(self, forecasts: Floats) -> tuple[Floats, Floats]:
        """The weights and the bias that each group would now give to its row of `forecasts`."""
        groups = np.arange(len(self.levels))
        batch = batch_of(groups, forecasts, np.empty(0), np.zeros(len(groups), self.note))
        batch = batch._replace(watch=groups, weights=np.zeros(forecasts.shape))
        self.try_out(self._as_last_issued(batch), batch)
        return batch.weights, self.bias_of(batch.weights, forecasts, batch.predictions)

    def _as_last_issued(self, batch: Batch) -> Integers:
        """Ready a batch of one row a group for issuing, and return its rows in order."""
        return batch.groups

    def bias_of(self, weights: Floats, forecasts: Floats, predictions: Floats) -> Floats:
        """What each prediction adds to its weighted forecasts."""
        return np.zeros(len(predictions))

    @abc.abstractmethod
    def disown(self, batch: Batch, rows: Integers) -> None:
        """Note that what was issued for these rows is not what the learners chose."""

    def adopt(self, batch: Batch, rows: Integers) -> None:
        """Make fit to learn from those of these rows that were issued with no note."""

    @abc.abstractmethod
    def lose_expert(self, awaited: Any, took_part: bool) -> None:
        """Note that an expert is leaving, while the rows with these notes await their outcomes."""

    def fork(self) -> Self:
        """Learners that another thread can play on other series, and that `join` takes back."""
        return self

    @abc.abstractmethod
    def join(self, other: Self, groups: Integers) -> None:
        """Take over what a fork or a copy has learnt for these groups."""

    @abc.abstractmethod
    def bounds(self, tally: Tally) -> Bounds:
        """For learners that have learnt exactly the rows of the tally."""

    def notes_from(self, saved: Any, count: int) -> Any:
        """Saved notes, matched by the names of their fields. `None` stands for blank ones."""
        notes = np.zeros(count, self.note)
        if saved is not None:
            require_names(saved.dtype.names or (), self.note.names or (), "a note")
            for name in saved.dtype.names:
                notes[name] = saved[name]
        return notes
