"""A potential in the shape of the other methods."""

from __future__ import annotations

import numpy as np

from hedgerow.compiled.jit import bind
from hedgerow.compiled.pointers import python_address_of, raise_failure
from hedgerow.forecasting.methods import smoothed_kernels as kernels
from hedgerow.forecasting.methods.smoothed_kernels import STATE
from hedgerow.potentials.base import Potential, Solver, solver_for
from hedgerow.support.checks import Floats, Integers


class Smoothed:
    """Plays events with a potential, preparing its solver for each number of experts when that is first met."""

    LANES, SCALARS, NOTES = kernels.LANES, STATE.itemsize // 8, 1

    def __init__(self, potential: Potential, experts: int) -> None:
        self._potential = potential
        self._solvers = np.zeros(experts + 1, kernels.SOLVER)
        self._kept_alive: list[Solver] = []
        whole, real, table = np.empty(0, np.int64), np.empty(0), np.empty((0, 0))
        example = (whole, whole, table, real, real, table, np.empty((0, 0, 0)), np.empty(0, STATE), real, 0, table)
        self._play = bind(kernels.play, *example, self._solvers)

    def play(
        self, events: Integers, groups: Integers, forecasts: Floats, outcomes: Floats, predictions: Floats,
        notes: Floats, lanes: Floats, scalars: Floats, levels: Floats, loss: int, explained: Floats,
    ) -> None:  # fmt: skip
        """Play the events; see `hedgerow.forecasting.methods.events`."""
        arrays = (groups, forecasts, outcomes, predictions, notes, lanes, scalars.ravel().view(STATE), levels)
        backups = [(array, array.copy()) for array in (lanes, scalars) if self._potential._users_own]
        while len(events):
            played, needed = self._play(events, *arrays, loss, explained, self._solvers)
            if needed == kernels.FAILED:
                for array, backup in backups:
                    array[...] = backup
                raise_failure(f"{self._potential!r} gave no finite probabilities")
            if needed:
                self._prepare(needed)
            events, explained = events[played:], explained[played:]

    def _prepare(self, experts: int) -> None:
        solver, entry = solver_for(self._potential, experts), self._solvers[experts]
        self._kept_alive.append(solver)
        entry.per_gap = 1 / (self._potential.constants(experts).reach or 1.0)
        entry.parameters = python_address_of(solver.parameters)
        entry.address = solver.routine.address  # last, since another thread takes it as the sign of a full entry
