"""Any potential as a method."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from hedgerow.compiled.jit import bind
from hedgerow.compiled.pointers import python_address_of, raise_failure
from hedgerow.forecasting.methods import smoothed_kernels as kernels
from hedgerow.forecasting.methods.events import Batch
from hedgerow.forecasting.methods.separate import Separate
from hedgerow.potentials.base import Potential, Solver, solver_for
from hedgerow.saving.fields import Fields, Records, Tables
from hedgerow.support.checks import Floats, Integers


class Smoothed(Separate):
    """Plays events with a potential, preparing its solver for each number of experts when that is first met."""

    _saved: ClassVar[Fields] = {
        "potential": "potential",
        "states": Records("states", kernels.STATE, skip=("_start", "solver", "parameters")),
        "tables": Tables("tables", **kernels.KEPT_ROWS),
    }
    _transient = ("_solvers", "_kept_alive", "_kernel")
    _state, _rows = kernels.STATE, len(kernels.KEPT_ROWS)

    def __init__(self, loss: str, potential: Potential) -> None:
        self.potential = potential
        super().__init__(loss)

    def _restore(self) -> None:
        super()._restore()
        self._solvers = np.zeros(self.experts + 1, kernels.SOLVER)
        self._kept_alive: list[Solver] = []
        self._kernel: Any = bind(kernels.play, *self._example(), self._solvers)

    @property
    def argument(self) -> Potential:
        return self.potential

    def blank(self) -> Self:
        return type(self)(self.loss, self.potential)

    def stepper(self, events: Integers, batch: Batch) -> Callable[[], object]:
        return functools.partial(self._play, events, self._arguments(batch))

    def _play(self, events: Integers, arguments: tuple[Any, ...]) -> None:
        backups = [(array, array.copy()) for array in (self.tables, self.states) if self.potential._users_own]
        while len(events):
            played, needed = self._kernel(events, *arguments, self._solvers)
            if needed == kernels.FAILED:
                for array, backup in backups:
                    array[...] = backup
                raise_failure(f"{self.potential!r} gave no finite probabilities")
            if needed:
                self._prepare(needed)
            events = events[played:]

    def _prepare(self, experts: int) -> None:
        solver, entry = solver_for(self.potential, experts), self._solvers[experts]
        self._kept_alive.append(solver)
        entry.per_gap = 1 / (self.potential.constants(experts).reach or 1.0)
        entry.parameters = python_address_of(solver.parameters)
        entry.address = solver.routine.address  # last, since another thread takes it as the sign of a full entry

    def _regrets(self) -> Floats:
        return np.asarray(self.states["own_loss"] - self.states["least_loss"])

    def _penalties(self) -> Floats:
        return np.asarray(np.maximum(self.states["relative_value"] + self._regrets(), 0))

    def guarantees(self) -> Floats | None:
        """Those of the self-tuned `Experts` learner, on the losses slope · xᵢ."""
        from hedgerow.learners.experts.bounds import Seen, self_tuned_guarantee  # loads SciPy

        states = self.states
        excess = np.maximum(states["excess"] - self._regrets(), 0)
        tallies = (states["learnt"], excess, *(states[name] for name in kernels.RANGES))
        members = np.count_nonzero(self.tables[:, kernels.KNOWN], axis=1)
        each: list[Any] = [
            self_tuned_guarantee(self.potential, experts, Seen(*seen)) if experts else 0.0
            for experts, *seen in zip(members.tolist(), *(column.tolist() for column in tallies), strict=True)
        ]
        return None if None in each else np.array(each, dtype=np.float64)
