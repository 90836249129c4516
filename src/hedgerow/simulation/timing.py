"""When feedback arrives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hedgerow.support.checks import Integers


class Timing(NamedTuple):
    """The feedback of each `batch` of rounds arrives together, once `delay` later rounds have been played."""

    delay: int = 0
    batch: int = 1

    @property
    def longest_wait(self) -> int:
        """The most later decisions that are made before one is heard."""
        return self.delay + self.batch - 1

    def unheard(self, start: int, stop: int) -> Integers:
        """How many rounds are unheard after each of these."""
        played = np.arange(start + 1, stop + 1)
        heard = np.maximum(played - self.delay, 0) // self.batch * self.batch
        return np.asarray(played - heard)

    def total_wait(self, rounds: int) -> int:
        """The sum, over this many decisions, of the earlier ones then unheard."""
        early, later = min(rounds, self.delay), max(rounds - self.delay, 0)
        batches, rest = divmod(later, self.batch)
        return _sum_below(early) + later * self.delay + batches * _sum_below(self.batch) + _sum_below(rest)


def _sum_below(count: int) -> int:
    return count * (count - 1) // 2
