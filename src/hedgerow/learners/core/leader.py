"""The smoothed leader that experts, bandits and combiners all follow."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hedgerow.compiled.pointers import raise_failure
from hedgerow.learners.core import leader_kernels as kernels
from hedgerow.learners.core.leader_kernels import FORGOTTEN, LEAST_SCALE, LOSSES, OFFSETS, PLAY, ROWS, STATE, WEIGHTS
from hedgerow.potentials.base import Constants, Potential, solver_for
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Record, Rows
from hedgerow.support.checks import Flags, Floats, as_number
from hedgerow.support.undo import all_or_nothing

SLACK = 1e-11
"""The share by which a bound is widened against rounding, since it is an equality once one expert is far ahead."""
_NEAR_TIE = 1e-7


class Measured(NamedTuple):
    """The measured part of a certificate."""

    regret: float
    penalty: float
    stability: float
    offset: float
    """What the prior adds to M for the best expert."""
    offset_spread: float
    """The prior's mean offset less its least."""


class Leader(Storable):
    """A potential, its scale and the cumulative losses, in the arrays that `leader_kernels` works on.

    With no fixed scale, the scale follows the gap rule, (cushion + cumulative gap) / M, and never falls. A scale
    that must rise goes to `hold` times the rule, so that it rises less often.
    """

    _saved: ClassVar[Fields] = {
        "potential": "potential",
        "self_tuned": "self_tuned",
        "state": Record("states", STATE, skip=("solver", "parameters")),
        "table": Rows("table", ROWS, cumulative_losses=LOSSES, weights=WEIGHTS, offsets=OFFSETS, forgotten=FORGOTTEN),
    }
    _transient = ("_solver",)

    def __init__(
        self, potential: Potential, experts: int, scale: float | None, *, prior: Floats | None = None,
        discount: float = 1.0, cushion: float = 0.0, hold: float = 1.0,
    ) -> None:  # fmt: skip
        self.potential = potential
        self.self_tuned = scale is None
        self.states: Any = np.zeros(1, STATE)
        self.table: Floats = np.zeros((ROWS, experts))
        state = self.state
        state.scale, state.cushion, state.hold = scale or LEAST_SCALE, cushion, hold
        state.discount = as_number(discount, "discount", above=0, most=1)
        if prior is not None:
            state.has_prior, self.table[OFFSETS] = True, potential.offsets(prior)
        self._resize(self.table)

    def _restore(self) -> None:
        self.table = np.ascontiguousarray(self.table, dtype=np.float64).reshape(ROWS, -1)
        self._solver = solver_for(self.potential, len(self))
        self.state.solver, self.state.parameters = self._solver.routine.address, self._solver.parameters_address

    def __len__(self) -> int:
        return int(self.table.shape[1])

    @property
    def state(self) -> Any:
        """The record of scalars."""
        return self.states[0]

    @property
    def scale(self) -> float:
        """The scale now. 0 is follow-the-leader."""
        return float(self.state.scale) if self.state.scale > LEAST_SCALE else 0.0

    @property
    def fixed_scale(self) -> float | None:
        """The scale, unless it tunes itself."""
        return None if self.self_tuned else self.scale

    @property
    def discount(self) -> float:
        """The factor by which past losses fade in each round."""
        return float(self.state.discount)

    @property
    def has_prior(self) -> bool:
        """Whether the experts started with unequal weights."""
        return bool(self.state.has_prior)

    def lags(self) -> Floats:
        """The losses at which the potential, at today's scale, gives today's weights."""
        losses = self.table[LOSSES]
        return np.asarray(losses - losses.min() + self.scale * self.table[OFFSETS])

    def cumulative_losses(self) -> Floats:
        """Each expert's total over all rounds with no discount, less a shift that is common to them."""
        return np.asarray(self.table[LOSSES] + self.table[FORGOTTEN])

    def design(self) -> tuple[Any, ...]:
        """A value that is equal for two new leaders if they will learn alike."""
        return self.potential, self.fixed_scale, self.discount, self.table[OFFSETS].tobytes()

    @property
    def constants(self) -> Constants:
        """The potential's constants for today's number of experts."""
        return self.potential.constants(len(self))

    def probabilities(self, awake: Flags | None = None) -> Floats:
        """The distribution over all experts, or over the awake ones."""
        total = self.state.total_weight if awake is None else kernels.restricted(self.states, self.table, awake)
        self._check(total)
        return np.asarray(self.table[WEIGHTS if awake is None else PLAY] / total)

    def add(self, scale: float | None = None) -> None:
        """Append an expert at the learner's own cumulative loss. A new fixed scale may come with it."""
        column = np.zeros((ROWS, 1))
        column[LOSSES] = self.state.own_loss
        self._resize(np.hstack([self.table, column]), scale)

    def remove(self, position: int, scale: float | None = None) -> None:
        """Drop an expert."""
        self._resize(np.delete(self.table, position, axis=1), scale)

    def rescale(self, scale: float | None) -> None:
        """Change a fixed scale."""
        self._resize(self.table, scale)

    def _resize(self, table: Floats, scale: float | None = None) -> None:
        self.table = table
        self._restore()
        if self.self_tuned:
            self._follow_count()
        elif scale is not None:
            self.state.scale = scale
        kernels.restart(self.states, self.table)
        self._check(self.state.total_weight)

    def _follow_count(self) -> None:
        """Restate the gaps for today's M, so that the scale carries on from where it was.

        Otherwise the gaps of many experts, over the M of the few who remain, would blur all that was learnt.
        """
        state, per_gap = self.state, 1 / (self.constants.reach or 1.0)  # a lone expert has M = 0, and no gaps
        if per_gap != state.scale_per_gap:
            gaps = state.cumulative_gap * (state.scale_per_gap / per_gap)
            state.other_gaps += state.cumulative_gap - gaps
            state.cumulative_gap, state.scale_per_gap = gaps, per_gap
            if gaps == 0:  # nothing is learnt yet, so start as a new learner would
                state.scale = LEAST_SCALE

    def _check(self, total: float) -> None:
        if not total > 0:
            raise_failure(f"{self.potential!r} gave no finite probabilities")

    def measure(self) -> Measured:
        """Regret against today's experts over every round, undiscounted, and its bound.

        Regret ≤ penalty − relative value. The stability is the sum of the gaps, which at one scale telescopes.
        docs/proofs.md has the argument.
        """
        state, scale, offsets = self.state, float(self.state.scale), self.table[OFFSETS]
        excess_losses = self.table[LOSSES] - state.own_loss + self.table[FORGOTTEN]  # each is minus a regret
        offset, regret = float(offsets[excess_losses.argmin()]), 0.0 - float(excess_losses.min())
        lags = np.minimum(excess_losses + regret, 1e100 * scale) / scale + offsets
        # The least scale stands for 0, unless the losses are so tiny that it has blurred them.
        blurred = scale == LEAST_SCALE and regret > 0
        smoothing = scale if blurred else self.scale
        penalty = smoothing * (self.potential.penalty(len(self), 1.0, float(lags.mean() - lags.min())) + offset)
        if self.self_tuned and state.discount == 1 and not blurred:
            stability = float(state.cumulative_gap + state.other_gaps + SLACK * abs(state.other_gaps))
        else:
            stability = regret - smoothing * self._value(lags)
        if 0 < regret - penalty - stability < SLACK * scale * len(self):  # near a tie, the value is all rounding
            stability = regret - penalty
        slack = SLACK * (abs(penalty) + abs(stability) + abs(regret))
        return Measured(regret, penalty, stability + slack, offset, float(offsets.mean() - offsets.min()))

    def _value(self, lags: Floats) -> float:
        """Ψ at scale 1. Near a tie a solver loses the lags to rounding, but Ψ is within κ range² / 4 of their mean."""
        width = float(np.ptp(lags))
        if width < _NEAR_TIE and math.isfinite(curvature := self.constants.curvature):
            return float(lags.mean()) - curvature * width**2 / 4
        return self.potential.value(lags)

    @contextlib.contextmanager
    def all_or_nothing(self, *others: np.ndarray[Any, Any]) -> Iterator[None]:
        """Put the leader and these other arrays back as they were if the block, or the potential in it, fails."""
        with all_or_nothing(self.states, self.table, *others):
            yield
            self._check(self.state.total_weight)
