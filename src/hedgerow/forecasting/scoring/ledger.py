"""Running totals of a combination and its experts, from which the certificate follows."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from hedgerow.compiled.jit import bind
from hedgerow.forecasting.methods.bounds import ROUNDING, Tally
from hedgerow.forecasting.methods.events import NO_ROWS, Batch
from hedgerow.forecasting.methods.method import CELLS_PER_CALL, Method, rearranged
from hedgerow.forecasting.scoring import tallies
from hedgerow.forecasting.scoring.tallies import (
    AVERAGE_LOSS,
    COMBINED_LOSS,
    COVERED,
    EXPERT_LOSS,
    LINEAR_REGRET,
    LOSS_BESIDE,
    ROUNDS,
    ROUNDS_AWAKE,
    SENSITIVITY,
)
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Packed, Tables
from hedgerow.support.checks import Floats, Integers

_TOTALS = Tables(
    "totals", rounds=ROUNDS, combined_loss=COMBINED_LOSS, average_loss=AVERAGE_LOSS, covered=COVERED,
    sensitivity=SENSITIVITY,
)  # fmt: skip
_NONE = np.empty(0)


@functools.cache
def _tally() -> Any:
    whole, cube = np.empty(0, np.int64), np.empty((0, 0, 0))
    return bind(tallies.tally, whole, whole, NO_ROWS, _NONE, _NONE, _NONE, 0, cube, NO_ROWS, _NONE)


class Ledger(Storable):
    """Totals for each group and expert, on the raw data and the forecasts as issued."""

    _saved: ClassVar[Fields] = {
        "sums": Tables(
            "sums", linear_regret=LINEAR_REGRET, expert_loss=EXPERT_LOSS, loss_beside=LOSS_BESIDE, rounds=ROUNDS_AWAKE
        ),
        "totals": Packed("totals", lambda totals: _TOTALS.pack(totals.T), lambda saved: _TOTALS.unpack(saved).T.copy()),
    }

    def __init__(self, groups: int, experts: int) -> None:
        self.sums = np.zeros((groups, tallies.SUMS, experts))
        self.totals = np.zeros((groups, tallies.TOTALS))

    def require_fit(self, method: Method) -> None:
        """Refuse saved arrays that the kernels would overrun."""
        groups = len(method.levels)
        if self.sums.shape != (groups, tallies.SUMS, method.experts) or self.totals.shape != (groups, tallies.TOTALS):
            raise ValueError("the totals do not fit the learners")

    def rearrange(self, groups: int, sources: Integers) -> None:
        """As `Method.rearrange`."""
        self.sums = rearranged(self.sums, groups, sources, axis=2)
        self.totals = rearranged(self.totals, groups, np.arange(tallies.TOTALS), axis=1)

    def step(self, rows: Integers, batch: Batch, method: Method, losses: Floats = _NONE) -> None:
        """Count a few rows. Those with no outcome or no prediction count for nothing."""
        _tally()(rows, *batch[:4], method.levels, method.loss_code, self.sums, self.totals, losses)

    def stepper(self, rows: Integers, batch: Batch, method: Method) -> Callable[[], None]:
        """`step` with its arguments ready, until the next `rearrange`."""
        arrays = (self.sums, self.totals, _NONE)
        return functools.partial(_tally(), rows, *batch[:4], method.levels, method.loss_code, *arrays)

    def add(self, rows: Integers, batch: Batch, method: Method) -> None:
        """Count any number of rows."""
        size = max(1, CELLS_PER_CALL // method.experts)
        for first in range(0, len(rows), size):
            self.step(rows[first : first + size], batch, method)

    def tally(self) -> Tally:
        """Each group against its own best expert."""
        awake = self.sums[:, ROUNDS_AWAKE] > 0
        own, theirs = self.sums[:, LOSS_BESIDE], self.sums[:, EXPERT_LOSS]
        regrets, bounds, compared = (
            np.where(awake.any(axis=1), np.max(values, axis=1, where=awake, initial=-np.inf), 0.0)
            for values in (own - theirs, self.sums[:, LINEAR_REGRET] + ROUNDING * (own + theirs), own + theirs)
        )
        rounding = ROUNDING * compared + self.sums.shape[2] * math.ulp(1) * self.totals[:, SENSITIVITY]
        return Tally(int(self.totals[:, ROUNDS].sum()), regrets, bounds, rounding)
