"""MLpol as a method."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from hedgerow.compiled.jit import bind
from hedgerow.forecasting.methods import mlpol_kernels as kernels
from hedgerow.forecasting.methods.events import Batch
from hedgerow.forecasting.methods.separate import Separate
from hedgerow.saving.fields import Fields, Records, Tables
from hedgerow.support.checks import Floats, Integers


class MLpol(Separate):
    _saved: ClassVar[Fields] = {"states": Records("states", kernels.STATE), "tables": Tables("tables", **kernels.ROWS)}
    _transient = ("_kernel",)
    _state, _rows = kernels.STATE, len(kernels.ROWS)

    def _restore(self) -> None:
        super()._restore()
        self._kernel = bind(kernels.play, *self._example())

    @property
    def argument(self) -> str:
        return "mlpol"

    def blank(self) -> Self:
        return type(self)(self.loss)

    def stepper(self, events: Integers, batch: Batch) -> Callable[[], object]:
        return functools.partial(self._kernel, events, *self._arguments(batch))

    def _penalties(self) -> Floats:
        return np.zeros(len(self.levels))

    def guarantees(self) -> Floats:
        """√(max V + B) · (√A + J √(N/2)), with A = (2 / ln 3) Σ_i ln((V_i + B) / B_1).

        Let Φ = Σ_i max(R_i, 0)² / (V_i + B). The weights make Σ w_i r_i = 0, so a round adds at most
        Σ_i r_i² / (V_i + B) to Φ. Unless B more than doubles, each of those terms x is at most 2, and so at most
        (2 / ln 3) ln(1 + x); they sum to at most A. In each of the J other rounds the triangle inequality raises
        √Φ by at most √(N/2).
        """
        variances, states = self.tables[:, kernels.VARIANCES], self.states
        largest, first = (states[name][:, None] + kernels.TINY for name in ("largest", "first_largest"))
        steady = 2 / math.log(3) * np.sum(np.log(variances + largest) - np.log(first), axis=1, where=variances > 0)
        jumps = states["jumps"] * np.sqrt(np.count_nonzero(variances, axis=1) / 2)
        # A gain below √TINY leaves no trace in V, and so earns no weight.
        unseen = states["learnt"] * math.sqrt(kernels.TINY)
        width = np.sqrt(variances.max(axis=1, initial=0.0) + states["largest"])
        return np.asarray(width * (np.sqrt(steady) + jumps) + unseen)
