"""Methods with a separate learner for each group, which is charged the loss's gradient at the forecast issued."""

from __future__ import annotations

import abc
from typing import Any, ClassVar, Self

import numpy as np

from hedgerow.forecasting.methods.bounds import ROUNDING, Bounds, Tally
from hedgerow.forecasting.methods.events import NO_ROWS, Batch, batch_of
from hedgerow.forecasting.methods.method import CELLS_PER_CALL, Layout, Method, lengthened, rearranged
from hedgerow.support.checks import Floats, Integers


class Separate(Method):
    """A record and a table for each group. Each proof needs an outcome to be learnt by the weights that forecast it, so
    the kernel marks a group as unproven when another outcome came in between."""

    note = np.dtype((np.record, [("learnt", "f8")]))
    joins_levels = False
    _state: ClassVar[np.dtype[Any]]
    _rows: ClassVar[int]

    def __init__(self, loss: str) -> None:
        super().__init__(loss)
        self.states: Any = np.zeros(0, self._state)
        self.tables: Floats = np.zeros((0, self._rows, 0))

    def _restore(self) -> None:
        super()._restore()
        if self.tables.shape[:-1] != (len(self.levels), self._rows) or self.states.shape != self.levels.shape:
            raise ValueError("the learners' arrays do not fit together")

    @property
    def experts(self) -> int:
        return int(self.tables.shape[2])

    @property
    def learners(self) -> Integers:
        return np.arange(len(self.levels))

    def _rearrange(self, layout: Layout, sources: Integers) -> None:
        self.tables = rearranged(self.tables, len(layout.levels), sources, axis=2)
        self.states = lengthened(self.states, len(layout.levels))

    def _arguments(self, batch: Batch) -> tuple[Any, ...]:
        rows = (batch.groups, batch.forecasts, batch.outcomes, batch.predictions)
        notes = (batch.notes, batch.slots, batch.watch, batch.weights)
        return *rows, *notes, self.tables, self.states, self.levels, self.loss_code

    def _example(self) -> tuple[Any, ...]:
        """Arguments of the types that the kernel takes."""
        whole = np.empty(0, np.int64)
        return whole, *self._arguments(batch_of(whole, NO_ROWS, np.empty(0), np.zeros(0, self.note)))

    def play(self, events: Integers, batch: Batch) -> None:
        size = max(1, CELLS_PER_CALL // self.experts)
        for first in range(0, len(events), size):
            self.stepper(events[first : first + size], batch)()

    def predict_rows(self, table: Floats) -> Floats:
        weights = self.explain(np.zeros((1, self.experts)))[0][0]
        predictions: Floats = np.einsum("ri,i->r", table, weights)
        if self.loss == "log":  # rounding must not take a probability past 1
            np.minimum(predictions, 1.0, out=predictions)
        if len(gapped := np.flatnonzero(np.isnan(predictions))):  # these have weights of their own
            predictions[gapped] = super().predict_rows(table[gapped])
        return predictions

    def disown(self, batch: Batch, rows: Integers) -> None:
        batch.notes["learnt"][batch.slots[rows]] = -1  # no learner has learnt so few

    def forfeit_guarantee(self, groups: Integers) -> None:
        """Note that outcomes already learnt by these groups were forecast otherwise."""
        self.states["unproven"][groups] = 1.0

    def lose_expert(self, awaited: Any, took_part: bool) -> None:
        if took_part:
            self.forfeit_guarantee(self.learners)

    def join(self, other: Self, groups: Integers) -> None:
        if other is not self:
            self.states[groups], self.tables[groups] = other.states[groups], other.tables[groups]

    @abc.abstractmethod
    def _penalties(self) -> Floats:
        """The part of each group's bound that smoothing costs."""

    @abc.abstractmethod
    def guarantees(self) -> Floats | None:
        """Each group's limit on Σ slope · (prediction − xᵢ), where the proof's conditions hold."""

    def bounds(self, tally: Tally) -> Bounds:
        proven = None if self.states["unproven"].any() else self.guarantees()
        guarantees = None
        claim = (
            f"Measured after the fact, in total {self.loss} loss, on the forecasts as issued. The regret is against "
            "the best expert, each on its own rows. The bound also covers every fixed mixture of the experts that "
            "have no gaps. "
        )
        if proven is not None and np.isfinite(proven).all():
            guarantees = proven * (1 + 2 * ROUNDING) + 2 * tally.rounding  # the proofs are for exact arithmetic
            claim += "The guarantee holds in advance, for all data whose rounds have gradients of these sizes."
        else:
            claim += (
                "It promises nothing about future rows. A guarantee needs each outcome before the next forecast, "
                "the learner's own forecasts, and no change of experts."
            )
        return Bounds(tally.rounds, tally.regrets, tally.bounds, self._penalties(), guarantees, claim, "groups of rows")
