"""Thompson sampling and UCB1, as their textbooks state them. Every loss is in [0, 1]."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from hedgerow.compiled.direct import Direct
from hedgerow.learners.baselines import copies
from hedgerow.learners.baselines.copies import IndexCopies
from hedgerow.support.checks import Integers, Seed, as_count, as_number, own_generator

_draw, _learn = Direct(copies.draw_now), Direct(copies.learn_now)


def _seeds(seed: Seed, count: int) -> Any:
    return own_generator(seed).integers(2**64, size=count, dtype=np.uint64)


class IndexPolicy:
    """A bandit to compare with. It has no certificate, and is not saved."""

    feedback = "bandit"
    _rule: ClassVar[int]

    def __init__(self, arms: int, *, seed: Seed = None) -> None:
        self.size, self._heard = as_count(arms, "the number of arms"), 0
        self._state = IndexCopies.new(self._rule, self.size).repeated(_seeds(seed, 1))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size})"

    @property
    def rounds(self) -> int:
        """The decisions made."""
        return int(self._state.arrays().decisions[0])

    def choose(self) -> int:
        """This round's arm."""
        return int(_choices(self._state)[0])

    def sample(self, count: int, seed: Seed = None) -> Integers:
        """Arms drawn afresh as the next `choose` would. The learner is not touched."""
        return _choices(self.copies(_seeds(seed, as_count(count, "count"))))

    def update(self, arm: int, loss: float) -> None:
        """Learn the loss of an arm that was chosen."""
        arm, loss = as_count(arm, "arm", least=0, most=self.size - 1), as_number(loss, "loss", least=0, most=1)
        if self._heard == self.rounds:
            raise ValueError("every choice has had its loss; call choose first")
        _learn.call(self._state.arrays(), arm, loss)
        self._heard += 1

    def reseed(self, seed: int) -> None:
        """From now on, draw as a learner made with this seed would."""
        self._state = self.copies(_seeds(seed, 1))

    def copies(self, seeds: Any) -> IndexCopies:
        """A copy for each seed, for a simulation's kernel to play."""
        return self._state.repeated(seeds)


def _choices(state: IndexCopies) -> Integers:
    arrays = state.arrays()
    _draw.call(arrays)
    return arrays.chosen


class Thompson(IndexPolicy):
    """Draw each arm's mean from Beta(1 + losses, 1 + plays − losses), and play the least (Agrawal and Goyal)."""

    _rule = copies.THOMPSON


class UCB(IndexPolicy):
    """UCB1: try each arm, then play the least mean − √(2 ln t / plays) (Auer, Cesa-Bianchi and Fischer)."""

    _rule = copies.UCB
