"""The learners of many groups side by side, in plain arrays."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hedgerow.compiled.jit import bind
from hedgerow.forecasting.methods import auto, mlpol
from hedgerow.forecasting.methods.events import ISSUE, KINDS, UNPROVEN
from hedgerow.forecasting.methods.losses import LARGEST_VALUE, LOG, LOSSES, PERCENTAGE
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, Integers, as_number, one_of

METHODS = {"auto": auto, "mlpol": mlpol}
MOST_WEIGHTS = 50_000_000
"""Groups × experts."""
CELLS_PER_CALL = 1 << 20
"""Compiled code returns after about this many forecasts, so that Ctrl-C is heard."""
NO_ROWS = np.empty((0, 0))


class Batch(NamedTuple):
    """Rows as the kernels take them; see `hedgerow.forecasting.methods.events`."""

    groups: Integers
    forecasts: Floats
    outcomes: Floats
    predictions: Floats
    notes: Floats


def as_loss(loss: str) -> tuple[str, float]:
    """A loss's name and its quantile level, which is 0.5 unless spelt out as in "pinball_0.9"."""
    if isinstance(loss, str) and (spelt := re.fullmatch(r"(?i)pinball[ _:(]?(\d*\.?\d+(e-\d+)?)\)?", loss)):
        return "pinball", as_number(float(spelt[1]), "the quantile level", above=0, below=1)
    return one_of(loss, "loss", LOSSES), 0.5


def as_method(method: Any) -> Any:
    """The name of one of `METHODS`, or a potential."""
    if isinstance(method, str) and method.lower() in METHODS:
        return method.lower()
    from hedgerow.potentials.catalogue import POTENTIALS, as_potential, find_potential

    if isinstance(method, str) and find_potential(method) is None:
        one_of(method, "method", [*METHODS, *POTENTIALS])
    return as_potential(method)


def method_name(method: Any) -> str:
    """A checked method as a user would type it."""
    if isinstance(method, str):
        return method
    from hedgerow.potentials.catalogue import POTENTIALS

    return next((name for name, potential in POTENTIALS.items() if potential == method), repr(method))


def _player(method: Any, experts: int) -> tuple[Any, Any]:
    """What says how large a method's state is, and the function that plays its events."""
    if not isinstance(method, str):
        from hedgerow.forecasting.methods.smoothed import Smoothed  # the default method need not wait for SciPy to load

        return Smoothed, Smoothed(method, experts).play
    return METHODS[method], _compiled(method)


@functools.cache
def _compiled(method: str) -> Any:
    whole, real, cube = np.empty(0, np.int64), np.empty(0), np.empty((0, 0, 0))
    return bind(METHODS[method].play, whole, whole, NO_ROWS, real, real, NO_ROWS, cube, NO_ROWS, real, 0, NO_ROWS)


def why_refused(value: float, loss: str) -> str:
    """What is wrong with a value that `first_refused` found."""
    if LOSSES[loss] == LOG:
        return f"log loss needs values from 0 to 1, not {value:g}"
    if LOSSES[loss] == PERCENTAGE and abs(value) < 1:
        return f"percentage loss divides by the outcome, which is {value:g}; choose another loss or leave it out"
    return f"{value:g} is not finite and at most {LARGEST_VALUE:g} in size"


def rearranged(array: Floats, groups: int, sources: Integers, axis: int, fill: float = 0.0) -> Floats:
    """A copy with room for `groups`, and along `axis` the entries at `sources`. New ones, marked −1, hold `fill`."""
    shape = [groups, *array.shape[1:]]
    shape[axis] = len(sources)
    grown = np.full(shape, fill) if fill else np.zeros(shape)
    np.moveaxis(grown[: len(array)], axis, 0)[sources >= 0] = np.moveaxis(array, axis, 0)[sources[sources >= 0]]
    return grown


class Mixers(Storable):
    """One learner for each group, all with the same method, loss and experts. Each has its own quantile level."""

    _saved: ClassVar[Fields] = {
        "method": "method",
        "loss": "loss",
        "levels": "levels",
        "lanes": "lanes",
        "scalars": "scalars",
    }
    _transient = ("kernel", "loss_code", "note_width")

    def __init__(self, method: Any, loss: str, experts: int, levels: Floats) -> None:
        self.method = as_method(method)
        self.loss = loss
        self.levels = np.empty(0)
        layout = _player(self.method, 0)[0]
        self.lanes, self.scalars = np.zeros((0, layout.LANES, 0)), np.zeros((0, layout.SCALARS))
        self.rearrange(levels, np.full(experts, -1))

    def _restore(self) -> None:
        (layout, self.kernel), groups = _player(self.method, self.experts), len(self.levels)
        if self.lanes.shape[:-1] != (groups, layout.LANES) or self.scalars.shape != (groups, layout.SCALARS):
            raise ValueError("the learners' arrays do not fit together")
        self.loss_code, self.note_width = LOSSES[self.loss], int(layout.NOTES)

    @property
    def experts(self) -> int:
        return int(self.lanes.shape[2])

    def rearrange(self, levels: Floats, sources: Integers) -> None:
        """Grow to one group for each level, and take each expert from its old position in `sources`, or −1 if new."""
        if len(levels) * len(sources) > MOST_WEIGHTS:
            size = f"{len(levels):,} groups × {len(sources):,} experts"
            raise ValueError(f"{size} is more than the limit of {MOST_WEIGHTS:,} weights; pool or split the series")
        self.lanes = rearranged(self.lanes, len(levels), sources, axis=2)
        self.scalars = rearranged(self.scalars, len(levels), np.arange(self.scalars.shape[1]), axis=1)
        self.levels = np.array(levels, dtype=np.float64)
        self._restore()

    def forfeit_guarantee(self, groups: Integers | int) -> None:
        """Note that these groups did something that the proof of a guarantee excludes."""
        if self.method != "auto":
            self.scalars[groups, UNPROVEN] = 1.0

    def part(self, groups: slice) -> Mixers:
        """An independent copy of some of the groups."""
        part = object.__new__(Mixers)
        arrays = {name: getattr(self, name)[groups] for name in ("lanes", "scalars", "levels")}
        part.__setstate__(self.__getstate__() | arrays)
        return part

    def batch(self, groups: Integers, forecasts: Floats, outcomes: Floats, *, delayed: bool) -> Batch:
        """Rows with room for their predictions. Unless `delayed`, each outcome must follow its forecast at once."""
        notes = np.zeros((len(groups) if delayed else 1, self.note_width))
        return Batch(groups, forecasts, outcomes, np.full(len(groups), np.nan), notes)

    def step(self, events: Integers, batch: Batch, explained: Floats = NO_ROWS) -> None:
        """Play a few events."""
        self.kernel(events, *batch, self.lanes, self.scalars, self.levels, self.loss_code, explained)

    def stepper(self, events: Integers, batch: Batch) -> Callable[[], None]:
        """`step` with its arguments ready, until the next `rearrange`."""
        arrays = (self.lanes, self.scalars, self.levels)
        return functools.partial(self.kernel, events, *batch, *arrays, self.loss_code, NO_ROWS)

    def play(self, events: Integers, batch: Batch, watched: Integers | None = None) -> Floats:
        """Play any number of events. Return the weights at the issuing events whose positions are `watched`."""
        watched = np.empty(0, np.int64) if watched is None else watched
        weights, size = np.zeros((len(watched), self.experts)), max(1, CELLS_PER_CALL // self.experts)
        start = 0
        for k, stop in enumerate([*watched.tolist(), len(events)]):
            for first in range(start, stop, size):
                self.step(events[first : min(first + size, stop)], batch)
            self.step(events[stop : stop + 1], batch, weights[k : k + 1])
            start = stop + 1
        return weights

    def explain(self, forecasts: Floats) -> tuple[Floats, Floats]:
        """The weights and the bias that each group would now give to its row of `forecasts`."""
        groups = np.arange(len(self.levels))
        batch = self.batch(groups, forecasts, np.zeros(len(groups)), delayed=False)
        weights = np.zeros(forecasts.shape)
        self.step(KINDS * groups + ISSUE, batch, weights)
        return weights, self.bias_of(weights, forecasts, batch.predictions)

    def bias_of(self, weights: Floats, forecasts: Floats, predictions: Floats) -> Floats:
        """What each prediction adds to its weighted forecasts."""
        if self.method != "auto":
            return np.zeros(len(predictions))
        bias: Floats = np.nansum(weights * (predictions[:, None] - forecasts), axis=1)
        return np.where(np.abs(bias) > 1e-14 * np.abs(predictions), bias, 0.0)
