"""Thompson sampling, UCB1 and Fixed Share, as their textbooks state them. Every loss is in [0, 1]."""

from __future__ import annotations

import abc
import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.learners.baselines import kernels
from hedgerow.learners.baselines.kernels import ARM, LOSS
from hedgerow.learners.core.certificate import Trace
from hedgerow.support.checks import Floats, Integers, Seed, as_count, as_floats, as_number, own_generator, require_unit


class Baseline(abc.ABC):
    """A learner to compare with. It has no certificate, and is not saved."""

    feedback: ClassVar[str]

    def __init__(self, arms: int, feedback_width: int) -> None:
        self.size, self.rounds = as_count(arms, "the number of arms"), 0
        self._unheard = np.zeros((0, feedback_width))

    def run(self, losses: ArrayLike, unheard: ArrayLike = 0) -> Trace:
        """Play rounds × arms of losses. After round t, the latest `unheard[t]` rounds are not yet learnt from."""
        table = require_unit(as_floats(losses, "losses", (None, self.size)), "losses")
        waiting = np.asarray(unheard, np.int64)
        if np.any(waiting < 0):
            raise ValueError("unheard must not be negative")
        rows = np.concatenate([self._unheard, np.empty((len(table), self._unheard.shape[1]))])
        heard = np.arange(len(self._unheard), len(rows)) + 1 - waiting
        trace = self._play(table, rows, heard)
        self._unheard, self.rounds = rows[heard.max(initial=0) :], self.rounds + len(table)
        return trace

    @abc.abstractmethod
    def _play(self, losses: Floats, rows: Floats, heard: Integers) -> Trace:
        """Fill the last rows with these rounds' feedback, and play them."""


class _IndexPolicy(Baseline):
    """A bandit that plays the arm with the least index, which comes from that arm's plays and losses."""

    feedback = "bandit"
    _rule: ClassVar[int]

    def __init__(self, arms: int, *, seed: Seed = None) -> None:
        super().__init__(arms, feedback_width=2)
        self._tallies, self._generator = np.zeros((2, self.size)), own_generator(seed)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size})"

    def choose(self) -> int:
        """This round's arm."""
        self.rounds += 1
        return kernels.choose_arm(self._rule, self._tallies, self.rounds - 1, self._generator)

    def reseed(self, seed: int) -> None:
        """From now on, draw as a learner made with this seed would."""
        self._generator = own_generator(seed)

    def sample(self, count: int, seed: Seed = None) -> Integers:
        """Arms drawn afresh as the next `choose` would. The learner is not touched."""
        arms = np.empty(as_count(count, "count"), np.int64)
        kernels.sample_arms(self._rule, self._tallies, self.rounds, own_generator(seed), arms)
        return arms

    def update(self, arm: int, loss: float) -> None:
        """Learn the loss of an arm that was chosen."""
        arm, loss = as_count(arm, "arm", least=0, most=self.size - 1), as_number(loss, "loss", least=0, most=1)
        if self._tallies[kernels.PLAYS].sum() >= self.rounds:
            raise ValueError("every choice has had its loss; call choose first")
        kernels.tally(self._rule, self._tallies, arm, loss, self._generator)

    def _play(self, losses: Floats, rows: Floats, heard: Integers) -> Trace:
        kernels.play_arms(self._rule, self._tallies, self.rounds, self._generator, np.array(losses), rows, heard)
        played = rows[len(rows) - len(losses) :]
        return Trace(losses=played[:, LOSS].copy(), choices=played[:, ARM].astype(np.int64))


class Thompson(_IndexPolicy):
    """Draw each arm's mean from Beta(1 + losses, 1 + plays − losses), and play the least (Agrawal and Goyal)."""

    _rule = kernels.THOMPSON


class UCB(_IndexPolicy):
    """UCB1: try each arm, then play the least mean − √(2 ln t / plays) (Auer, Cesa-Bianchi and Fischer)."""

    _rule = kernels.UCB


class FixedShare(Baseline):
    """Hedge, after each step of which a `share` of the weight is spread evenly (Herbster and Warmuth).

    By default it is tuned to a rival that `switches` this many times in `horizon` rounds: the share is the rate of
    switching, up to a half, and the scale minimises the guarantee.
    """

    feedback = "full"

    def __init__(
        self, arms: int, *, horizon: int | None = None, switches: int = 1, share: float | None = None,
        scale: float | None = None,
    ) -> None:  # fmt: skip
        super().__init__(arms, feedback_width=arms)
        if horizon is None and (share is None or scale is None):
            raise ValueError("Fixed Share is tuned to the number of rounds; give that, or both a share and a scale")
        rounds, switches = max(horizon or 0, 2), as_count(switches, "switches")
        if share is None:
            share = min(switches / (rounds - 1), 0.5)
        self.share = as_number(share, "share", least=1e-100, below=1)
        if scale is None:
            scale = math.sqrt(rounds / (8 * self._surprise(rounds, switches)))
        self.scale = as_number(scale, "scale", above=0, least=1e-100)
        self._weights = np.full(self.size, 1 / self.size)

    def __repr__(self) -> str:
        return f"FixedShare({self.size}, share={self.share:g}, scale={self.scale:g})"

    def probabilities(self) -> Floats:
        """The weight of each arm."""
        return self._weights.copy()

    def update(self, losses: ArrayLike) -> float:
        """Learn one loss for each arm, and return the learner's expected loss."""
        return float(self.run(as_floats(losses, "losses", (self.size,))[None]).losses[0])

    def _play(self, losses: Floats, rows: Floats, heard: Integers) -> Trace:
        rows[len(rows) - len(losses) :], played = losses, np.empty(losses.shape)
        kernels.play_fixed_share(self._weights, self.scale, self.share, rows, heard, played)
        return Trace(losses=np.einsum("ti,ti->t", played, losses), weights=played)

    def _surprise(self, rounds: int, switches: int) -> float:
        """Fixed Share is Hedge over sequences of arms. This bounds −ln of the prior of one with so few switches."""
        per_switch, per_stay = math.log(self.size / self.share), -math.log1p(-self.share)
        extra = min(switches, rounds - 1) * max(per_switch - per_stay, 0.0)
        return math.log(self.size) + (rounds - 1) * per_stay + extra

    def guarantee_after(self, rounds: int, switches: int) -> float:
        """Hedge's bound, against every sequence of arms with at most this many switches, if feedback is prompt."""
        return self.scale * self._surprise(rounds, switches) + rounds / (8 * self.scale)

    def design(self) -> tuple[Any, ...]:
        """A value that is equal for two new learners if they will learn alike."""
        return self.share, self.scale
