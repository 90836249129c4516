"""Running totals of a combination and its experts, and the certificate and the scores that follow from them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from hedgerow.compiled.jit import bind
from hedgerow.forecasting.methods.mixers import CELLS_PER_CALL, NO_ROWS, Batch, Mixers, rearranged
from hedgerow.forecasting.scoring import tallies
from hedgerow.forecasting.scoring.guarantees import penalty_and_guarantees
from hedgerow.forecasting.scoring.result import Score, Scores
from hedgerow.forecasting.scoring.tallies import (
    AVERAGE_LOSS,
    COMBINED_LOSS,
    COVERED,
    EXPERT_LOSS,
    LINEAR_REGRET,
    LOSS_BESIDE,
    ROUNDS,
    ROUNDS_AWAKE,
)
from hedgerow.learners.core.certificate import Certificate
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Floats, Integers

ROUNDING = 1e-12
"""The bound is raised by this share of the losses compared, as it can equal the regret in exact arithmetic."""
_NONE = np.empty(0)


@functools.cache
def _tally() -> Any:
    whole, cube = np.empty(0, np.int64), np.empty((0, 0, 0))
    return bind(tallies.tally, whole, whole, NO_ROWS, _NONE, _NONE, _NONE, 0, cube, NO_ROWS, _NONE)


@functools.cache
def refusal_finder() -> Any:
    """`tallies.first_refused`, compiled once for writable and read-only arrays alike."""
    return bind(tallies.first_refused, _NONE, 0, False)


def score(name: str, loss: str, rows: float, total: float, combined_total: float) -> Score:
    """A score from totals over some rows."""
    mean = float(total / rows)
    rmse = math.sqrt(mean) if loss == "square" else None
    return Score(name=name, rows=int(rows), loss=mean, combined_loss=float(combined_total / rows), rmse=rmse)


class Ledger(Storable):
    """Totals for each group and expert, on the raw data and the forecasts as issued."""

    _saved: ClassVar[Fields] = {"sums": "sums", "totals": "totals"}

    def __init__(self, groups: int, experts: int) -> None:
        self.sums = np.zeros((groups, tallies.SUMS, experts))
        self.totals = np.zeros((groups, tallies.TOTALS))

    def require_fit(self, mixers: Mixers) -> None:
        """Refuse saved arrays that the kernels would overrun."""
        groups = len(mixers.levels)
        if self.sums.shape != (groups, tallies.SUMS, mixers.experts) or self.totals.shape != (groups, tallies.TOTALS):
            raise ValueError("the totals do not fit the learners")

    def rearrange(self, groups: int, sources: Integers) -> None:
        """As `Mixers.rearrange`."""
        self.sums = rearranged(self.sums, groups, sources, axis=2)
        self.totals = rearranged(self.totals, groups, np.arange(tallies.TOTALS), axis=1)

    def step(self, rows: Integers, batch: Batch, mixers: Mixers, losses: Floats = _NONE) -> None:
        """Count a few rows. Those with no outcome or no prediction count for nothing."""
        _tally()(rows, *batch[:4], mixers.levels, mixers.loss_code, self.sums, self.totals, losses)

    def stepper(self, rows: Integers, batch: Batch, mixers: Mixers) -> Callable[[], None]:
        """`step` with its arguments ready, until the next `rearrange`."""
        arrays = (self.sums, self.totals, _NONE)
        return functools.partial(_tally(), rows, *batch[:4], mixers.levels, mixers.loss_code, *arrays)

    def add(self, rows: Integers, batch: Batch, mixers: Mixers) -> None:
        """Count any number of rows."""
        size = max(1, CELLS_PER_CALL // mixers.experts)
        for first in range(0, len(rows), size):
            self.step(rows[first : first + size], batch, mixers)

    def regret_and_bound(self) -> tuple[float, float]:
        """Summed over the groups, each against its own best expert."""
        awake = self.sums[:, ROUNDS_AWAKE] > 0
        own, theirs = self.sums[:, LOSS_BESIDE], self.sums[:, EXPERT_LOSS]
        per_expert = (own - theirs, self.sums[:, LINEAR_REGRET] + ROUNDING * (own + theirs))
        regret, bound = (
            float(np.max(values, axis=1, where=awake, initial=-np.inf).sum(where=awake.any(axis=1)))
            for values in per_expert
        )
        return regret, bound

    def _guarantee(self, each: Floats | None, bound: float) -> float | None:
        if each is None:
            return None
        compared = np.max(self.sums[:, LOSS_BESIDE] + self.sums[:, EXPERT_LOSS], axis=1, initial=0.0)
        guarantee = float(np.sum(each + 2 * ROUNDING * (each + compared)))
        # The proofs are for exact arithmetic. They say nothing where the experts differ by no more than rounding.
        return guarantee if bound <= guarantee < math.inf else None

    def certificate(self, mixers: Mixers) -> Certificate:
        """For learners that have learnt exactly the rows counted here."""
        regret, bound = self.regret_and_bound()
        penalty, each = penalty_and_guarantees(mixers)
        guarantee = self._guarantee(each, bound)
        claim = (
            f"Measured after the fact, in total {mixers.loss} loss, on the forecasts as issued. The regret is against "
            "the best expert, each on its own rows. The bound also covers every fixed mixture of the experts that "
            "have no gaps. "
        )
        if guarantee is not None:
            claim += "The guarantee holds in advance, for all data whose rounds have gradients of these sizes."
        elif mixers.method == "auto":
            claim += "It promises nothing about future rows; the other methods have a guarantee in advance."
        else:
            claim += (
                "It promises nothing about future rows. A guarantee needs each outcome before the next forecast, "
                "the learner's own forecasts, and no change of experts."
            )
        if len(self.totals) > 1:
            claim += f" All are sums over {len(self.totals):,} groups of rows, each with its own best."
        stability = bound - penalty
        while penalty + stability < bound:  # the sum must not be rounded down
            stability = math.nextafter(stability, math.inf)
        return Certificate(
            rounds=int(self.totals[:, ROUNDS].sum()), regret=regret, penalty=penalty, stability=stability,
            guarantee=guarantee, claim=claim,
        )  # fmt: skip

    def scores(self, loss: str, experts: Sequence[str]) -> Scores:
        totals, sums = self.totals.sum(axis=0), self.sums.sum(axis=0)
        if not totals[ROUNDS]:
            return Scores()
        each = tuple(
            score(name, loss, own[ROUNDS_AWAKE], own[EXPERT_LOSS], own[LOSS_BESIDE])
            for name, own in zip(experts, sums.T, strict=True)
            if own[ROUNDS_AWAKE]
        )
        fullest = max(expert.rows for expert in each)
        regulars = (expert for expert in each if 2 * expert.rows >= fullest)
        return Scores(
            combined=score("combined", loss, totals[ROUNDS], totals[COMBINED_LOSS], totals[COMBINED_LOSS]),
            average=score("plain average", loss, totals[ROUNDS], totals[AVERAGE_LOSS], totals[COMBINED_LOSS]),
            best_expert=min(regulars, key=lambda one: (one.rows * (one.loss - one.combined_loss), one.loss, one.name)),
            experts=each,
        )

    def coverage(self, levels: Floats) -> dict[float, float]:
        """For each level, the share of outcomes at or below the forecast."""
        by_level = {level: self.totals[levels == level].sum(axis=0) for level in np.unique(levels).tolist()}
        return {level: float(own[COVERED] / own[ROUNDS]) for level, own in by_level.items() if own[ROUNDS]}
