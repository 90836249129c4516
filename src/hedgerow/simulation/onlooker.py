"""What an adversary can know of a learner that draws for itself: its chances, and never its draw."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from hedgerow.simulation.contestants import accepts
from hedgerow.simulation.snapshots import Randomness, Snapshot, fingerprint
from hedgerow.support.checks import Floats

DRAWS = 128
_FIRST_DRAWS = 16  # if these agree, the rest are taken to
_ENOUGH_DRAWS = 2**15
_STANDARD_ERRORS = 3.0


class Onlooker:
    """Estimates a learner's chances from the answers of copies that have other generators."""

    def __init__(self, arms: int, seed: Any) -> None:
        self._arms, self._randomness = arms, Randomness(seed)
        self._state: bytes | None = None
        self._counts, self._chances = np.zeros(arms), np.zeros(arms)

    def chances(self, learner: Any, ask: Callable[[Any], int | Floats]) -> Floats:
        """`ask` gets an arm or a distribution from a learner. Draws add up for as long as the learner is unchanged."""
        if accepts(getattr(learner, "sample", None), count=DRAWS, seed=0):
            answers = learner.sample(count=DRAWS, seed=self._randomness.seed())
            return self._estimate(np.asarray(answers), np.zeros(self._arms))
        snapshot, state = Snapshot(learner), fingerprint(learner)
        if state is None or state != self._state:
            self._state, self._counts = state, np.zeros(self._arms)
        if self._counts.sum() < _ENOUGH_DRAWS:
            self._chances = self._estimate(self._answers(snapshot, state, ask), self._counts)
        return self._chances

    def _answers(self, snapshot: Snapshot, state: bytes | None, ask: Callable[[Any], int | Floats]) -> Any:
        twin = snapshot.copy(self._randomness)
        answers = [ask(twin)]
        is_reusable = state is not None and fingerprint(twin) == state
        for count in (_FIRST_DRAWS, DRAWS):
            while len(answers) < count:
                answers.append(ask(twin if is_reusable else snapshot.copy(self._randomness)))
            if (np.array(answers) == answers[0]).all():
                break
        return np.array(answers)

    def _estimate(self, answers: Any, counts: Floats) -> Floats:
        """Add the answers to the counts."""
        if answers.ndim == 1:
            counts += np.bincount(answers, minlength=self._arms)
        else:
            counts += answers.sum(axis=0)
        is_counted = answers.ndim == 1 or answers.max(axis=1).min() == 1
        return np.asarray((with_ties(counts) if is_counted else counts) / counts.sum())


def with_ties(counts: Floats) -> Floats:
    """Give arms the same count where chance alone could have set them apart.

    An adversary picks on the likeliest arm. Among equals, noise would move that each round, and so spare the learner.
    """
    evened, left = counts.copy(), np.ones(len(counts), np.bool_)
    while left.any():
        most = counts[left].max()
        tied = left & (most - counts <= _STANDARD_ERRORS * np.sqrt(most + counts))
        evened[tied], left = counts[tied].mean(), left & ~tied
    return evened
