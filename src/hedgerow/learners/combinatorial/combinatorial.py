"""Follow the perturbed leader over paths, subsets, trees and assignments."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.direct import Direct
from hedgerow.domains.actions import ActionSet, Assignments, CompiledActions
from hedgerow.learners.combinatorial import kernels
from hedgerow.learners.core.certificate import Certificate, Trace
from hedgerow.learners.core.first_order import first_order, tuned_level
from hedgerow.learners.core.guarantees import IN_EXPECTATION, self_tuned
from hedgerow.learners.core.noise import RoundNoise
from hedgerow.learners.core.rows import as_array, many_rows, one_row
from hedgerow.learners.core.tuning import Scale, Tuned, as_scale
from hedgerow.saving.archive import Saveable
from hedgerow.saving.fields import Fields, Rows
from hedgerow.support.checks import Floats, Integers, Seed, as_floats, chunks_of, require_finite
from hedgerow.support.undo import all_or_nothing

CUT_CHANCE = 1e-6
"""Where noise must not be negative, the chance that any of a round's shifted draws has to be raised to 0."""

_perturb, _learn, _play = Direct(kernels.perturb), Direct(kernels.learn), Direct(kernels.play)


@dataclass(frozen=True, kw_only=True)
class CombinatorialCertificate(Certificate):
    """A certificate whose guarantee covers the expected regret."""

    best_loss: float
    """L* as the guarantee counts it: where all actions have one size, from each round's cheapest item."""
    classical_guarantee: float | None
    """The looser 2m(1 + ln N)η + T N m b²/η, for losses up to b. It needs a fixed scale and Laplace noise."""


class Combinatorial(Saveable):
    """Play the action v with the least ⟨v, L + scale × Z⟩, for cumulative losses L and Laplace noise Z.

    Each round costs one call of the actions' minimiser. Losses may have any units. They must not be negative,
    unless all actions have the same size. With `redraw=False` one Z serves the whole run, so the action changes far
    less often, but the guarantee then needs losses that do not react to it.

    >>> learner = hr.Combinatorial(hr.Subsets(4, 2), seed=0)
    >>> learner.run(np.tile([0.1, 0.9, 0.2, 0.8], (500, 1))).choices[-1]
    array([1, 0, 1, 0])
    """

    _saved: ClassVar[Fields] = {
        "actions": "actions",
        "tuning": "tuning",
        "redraw": "redraw",
        "spread": "_spread",
        "noise": "_noise",
        "cumulative": "_cumulative",
        "totals": Rows(
            "_totals",
            kernels.TOTALS,
            rounds=kernels.ROUNDS,
            scale=kernels.SCALE,
            loss=kernels.LOSS,
            largest_loss=kernels.LARGEST_LOSS,
            largest_ceiling=kernels.LARGEST_CEILING,
            ceilings=kernels.CEILINGS,
            squared_ceilings=kernels.SQUARED_CEILINGS,
        ),
        "rule": Rows(
            "_rule",
            kernels.RULE,
            size=kernels.SIZE,
            same_size=kernels.SAME_SIZE,
            shift=kernels.SHIFT,
            growth=kernels.GROWTH,
            redraw=kernels.REDRAW,
        ),
    }
    _transient = ("_action",)

    def __init__(self, actions: ActionSet, *, scale: Scale = None, redraw: bool = True, seed: Seed = None) -> None:
        if not isinstance(actions, ActionSet):
            raise ValueError(f"actions must be Subsets, Paths, SpanningTrees, Assignments or Actions, not {actions!r}")
        self.actions, self.tuning, self.redraw = actions, as_scale(scale), bool(redraw)
        items, size = actions.items, actions.size
        if actions.signed_costs:
            shift, self._spread = 0.0, size * (1 + math.log(items / (2 * size))) if items >= 2 * size else items / 2
        else:
            shift = math.log(items / (2 * CUT_CHANCE))
            self._spread = size * shift + CUT_CHANCE
        growth = 1 / self._spread if scale is None else 0.0
        self._rule = np.array([size, actions.same_size, shift, growth, self.redraw], np.float64)
        self._noise = RoundNoise("laplace", items, seed)
        self._cumulative, self._totals = np.zeros(items), np.zeros(kernels.TOTALS)
        self._totals[kernels.SCALE] = self._tuned(self.tuning) if isinstance(self.tuning, Tuned) else self.tuning or 0
        self._restore()

    def _restore(self) -> None:
        self._cumulative = as_floats(self._cumulative, "the cumulative losses", (self.actions.items,))
        self._action: Integers | None = None

    def _tuned(self, tuned: Tuned) -> float:
        size, horizon = self.actions.size, tuned.horizon or math.inf
        if tuned.best_loss is None or 2 * tuned.best_loss >= size * horizon:
            return size * math.sqrt(horizon / (2 * self._spread))
        return size / tuned_level(size * self._spread, tuned.best_loss)

    def __repr__(self) -> str:
        return f"Combinatorial({self.actions!r}, scale={self.tuning!r}, redraw={self.redraw})"

    @property
    def rounds(self) -> int:
        """The rounds learnt from."""
        return int(self._totals[kernels.ROUNDS])

    @property
    def scale(self) -> float:
        """The scale of this round's noise."""
        return float(self._totals[kernels.SCALE])

    @property
    def stability_level(self) -> float:
        """m/η. At a fixed scale, losses in [0, 1] give D∞^δ(this round's action, the next's) at most this."""
        return self.actions.size / self.scale if self.scale else math.inf

    @property
    def delta(self) -> float:
        """The δ of `stability_level`: 0 unless the noise must be non-negative."""
        return (
            0.0 if self.actions.signed_costs else min(1.0, CUT_CHANCE * (1 + math.exp(min(self.stability_level, 20))))
        )

    def choose(self) -> Integers:
        """This round's action, as a 0/1 vector. It stays the same until `update`."""
        return self._current().copy()

    def reseed(self, seed: int) -> None:
        """From now on, draw as a learner made with this seed would."""
        self._noise, self._action = RoundNoise("laplace", self.actions.items, seed), None

    def hold_scale(self) -> None:
        """Stop self-tuning, and keep this round's scale from now on. No guarantee is then given."""
        self._rule[kernels.GROWTH] = 0

    def sample(self, count: int, seed: Seed = None) -> Integers:
        """Actions drawn afresh from this round's distribution, one to a row. The learner is not touched."""
        return np.array([self._leader(noise) for noise in self._noise.sample(count, seed)])

    def update(self, losses: ArrayLike) -> float:
        """Learn every item's loss in this round, and return the loss of the round's action."""
        return self._step(one_row(self._flattened(losses, 2), "losses", self.actions.items))

    def run(self, losses: ArrayLike) -> Trace:
        """Play each row of rounds × items. The trace holds the actions and their losses."""
        table, actions = many_rows(self._flattened(losses, 3), "losses", self.actions.items), self.actions
        choices, played = np.zeros(table.shape, np.int64), np.empty(len(table))
        try:
            with all_or_nothing(self._cumulative, self._totals):
                if not isinstance(actions, CompiledActions):
                    self._require_valid(table)
                    for row, round_losses in enumerate(table):
                        choices[row], played[row] = self._current(), self._step(np.array(round_losses, np.float64))
                elif not self._play_compiled(actions, table, choices, played):
                    self._refuse(table)
        finally:
            self._action = None
        return Trace(losses=played, choices=choices)

    def _flattened(self, losses: ArrayLike, ndim: int) -> ArrayLike:
        """A round's losses for assignments may come as rows × columns."""
        if not isinstance(self.actions, Assignments):
            return losses
        array = as_array(losses, "losses")
        fits = array.shape[ndim - 2 :] == (self.actions.rows, self.actions.columns)
        return array.reshape(*array.shape[:-2], self.actions.items) if fits else array

    def _play_compiled(self, actions: CompiledActions, table: Floats, choices: Integers, played: Floats) -> bool:
        state = actions.kind, actions.starts, actions.arcs, self._cumulative, self._totals, self._rule
        for part, rows in chunks_of(table, 50):
            blocks = (
                self._noise.blocks(self.rounds, len(rows)) if self.redraw else [(slice(None), self._noise.onward(0))]
            )
            for block, noise in blocks:
                if not _play.call(*state, noise, rows[block], choices[part][block], played[part][block]):
                    return False
        return True

    def _leader(self, noise: Floats) -> Integers:
        costs = np.empty(len(noise))
        _perturb.call(self._cumulative, self._totals, self._rule, noise, costs)
        return self.actions.cheapest(costs)

    def _current(self) -> Integers:
        if self._action is None:
            self._action = self._leader(self._noise.at(self.rounds if self.redraw else 0))
        return self._action

    def _step(self, losses: Floats) -> float:
        played: float = _learn.call(self._cumulative, self._totals, self._rule, losses, self._current())
        if math.isnan(played):
            self._refuse(losses)
        self._action = None
        return played

    def _require_valid(self, losses: Floats) -> None:
        require_finite(np.asarray(losses, np.float64), "losses")
        if not self.actions.same_size and len(negative := np.argwhere(losses < 0)):
            where = negative[0]
            raise ValueError(
                f"losses[{', '.join(map(str, where))}] is {losses[tuple(where)]:g}; "
                "where actions differ in size, a loss must not be negative"
            )

    def _refuse(self, losses: Floats) -> NoReturn:
        self._require_valid(losses)
        raise AssertionError("the kernel refused valid losses")

    def certificate(self) -> CombinatorialCertificate:
        """The regret of the actions played, and the guarantee on its expectation."""
        best = float(self._cumulative @ self.actions.cheapest(self._cumulative))
        items, size, classical = self.actions.items, self.actions.size, None
        if self.tuning is not None and self.actions.signed_costs:
            stability = self.rounds * items * size * float(self._totals[kernels.LARGEST_LOSS]) ** 2 / self.scale
            classical = 2 * size * (1 + math.log(items)) * self.scale + stability
        return CombinatorialCertificate(
            rounds=self.rounds, regret=float(self._totals[kernels.LOSS]) - best, penalty=None, stability=None,
            guarantee=self._guarantee(best), best_loss=best, classical_guarantee=classical,
            claim=f"Regret is that of the actions played, against the best fixed one. {IN_EXPECTATION}",
        )  # fmt: skip

    def _guarantee(self, best: float) -> float | None:
        if self.tuning is None and not self._rule[kernels.GROWTH]:  # after hold_scale
            return None
        ceiling, squares = (float(self._totals[i]) for i in (kernels.LARGEST_CEILING, kernels.SQUARED_CEILINGS))
        slack = 0.0 if self.actions.signed_costs else CUT_CHANCE * float(self._totals[kernels.CEILINGS])
        if self.tuning is None:
            zero_order = 2 * math.sqrt((self._spread + 1) * squares) + slack
            if not self.redraw:
                return zero_order
            return min(zero_order, self_tuned((self._spread + 1) * ceiling, best + slack) + slack)
        penalty = self.scale * self._spread
        return min(penalty + squares / (2 * self.scale), first_order(ceiling / self.scale, best, penalty)) + slack
