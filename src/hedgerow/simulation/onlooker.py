"""What an adversary can know of a learner that draws for itself: its chances, and never its draw."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hedgerow.simulation.contestants import accepts
from hedgerow.simulation.snapshots import GlobalGenerators, Randomness, Snapshot, fingerprint, hides_randomness
from hedgerow.support.checks import Floats

DRAWS = 128
_FIRST_DRAWS = 16  # if these agree, the rest are taken to
_PROBES = 64
_ENOUGH_DRAWS = 2**15
_STANDARD_ERRORS = 3.0

Ask = Callable[[Any, Any], int | Floats]
"""Gets an arm or a distribution from a learner, given the advice."""


class Onlooker:
    """Estimates a learner's chances from the answers of copies that have other generators.

    Copies repeat a draw that was made earlier, or by another library. A learner that may hold such a draw gets
    *peers*, which draw apart from it from then on and hear its feedback. They answer whenever the copies agree.
    """

    def __init__(self, arms: int, ask: Ask, seed: Any) -> None:
        self._arms, self._ask, self._randomness = arms, ask, Randomness(seed)
        self._state: bytes | None = None
        self._policy: Any = None
        self._counts, self._probe_seed = np.zeros(arms), self._randomness.seed()
        self._probe_globals = GlobalGenerators([self._probe_seed, 1])
        self._peers: list[Any] = []
        self._shared_generators: list[Any] | None = None
        self._snapshot: Snapshot | None = None
        """The learner as this round began. The advice and the feedback are this round's too."""
        self._advice: Any = None
        self._feedback: list[tuple[Any, ...]] = []

    def meet(self, make: Callable[[int], Any]) -> None:
        """Before the first round, see whether the seed given to `make` goes anywhere that a copy would keep."""
        seeds = [self._randomness.seed() for _ in range(DRAWS)]
        if hides_randomness({seed: make(seed) for seed in seeds[:_FIRST_DRAWS]}):
            self._peers = [Snapshot(make(seed)).copy(self._randomness) for seed in seeds]

    def chances(self, learner: Any, advice: Any) -> Floats:
        """Call this in every round. Draws add up for as long as the learner's policy is unchanged."""
        if offers_sample(learner):
            answers = learner.sample(count=DRAWS, seed=self._randomness.seed())
            return self._estimate(np.asarray(answers), np.zeros(self._arms))
        self._snapshot, self._advice, self._feedback = Snapshot(learner), advice, []
        of_peers, state = [self._ask(peer, advice) for peer in self._peers], fingerprint(learner)
        of_copies = self._answers_of_copies(self._snapshot, state, self._randomness)
        answers = list(itertools.islice(of_copies, _FIRST_DRAWS))
        copies_agree = (np.array(answers) == answers[0]).all()
        if state is None or state != self._state:
            policy = np.array(answers) if copies_agree else self._probe(self._snapshot, state)
            if not np.array_equal(policy, self._policy):
                self._policy, self._counts = policy, np.zeros(self._arms)
        self._state = state
        if copies_agree and of_peers:
            return self._estimate(np.array(of_peers), np.zeros(self._arms))
        if not copies_agree and self._counts.sum() < _ENOUGH_DRAWS:
            answers += itertools.islice(of_copies, DRAWS - _FIRST_DRAWS)
        return self._estimate(np.array(answers), self._counts)

    def _probe(self, snapshot: Snapshot, state: bytes | None) -> Any:
        """The answers to the same random numbers in every round, which change only if the policy does."""
        with copy.copy(self._probe_globals).installed():
            answers = self._answers_of_copies(snapshot, state, Randomness(self._probe_seed))
            return np.array(list(itertools.islice(answers, _PROBES)))

    def teach(self, learner: Any, feedback: tuple[Any, ...]) -> None:
        """Give the learner and its peers this feedback. A learner that draws while it learns needs peers."""
        self._feedback.append(copy.deepcopy(feedback))
        if self._peers or self._snapshot is None:
            learner.update(*feedback)
            self._tell_peers(self._feedback.pop())
            return
        if self._shared_generators is None:
            self._shared_generators = self._snapshot.shared_generators()
        before = self._snapshot.generator_states(self._shared_generators)
        learner.update(*feedback)
        if self._snapshot.generator_states(self._shared_generators) != before:
            self._peers = [self._snapshot.copy(self._randomness) for _ in range(DRAWS)]
            for peer in self._peers:
                self._ask(peer, self._advice)
            for heard in self._feedback:
                self._tell_peers(heard)

    def _tell_peers(self, feedback: tuple[Any, ...]) -> None:
        for peer in self._peers:
            try:
                peer.update(*map(copy.copy, feedback))
            except Exception as error:
                raise ValueError(
                    f"cannot hide the draws of {peer!r} from the adversary, since a copy that chose another arm "
                    f"refused its feedback ({error!r}); give it the method probabilities, or sample(count, seed)"
                ) from error

    def _answers_of_copies(self, snapshot: Snapshot, state: bytes | None, randomness: Randomness) -> Iterator[Any]:
        twin = snapshot.copy(randomness)
        yield self._ask(twin, self._advice)
        is_reusable = state is not None and fingerprint(twin) == state
        while True:
            yield self._ask(twin if is_reusable else snapshot.copy(randomness), self._advice)

    def _estimate(self, answers: Any, counts: Floats) -> Floats:
        """Add the answers to the counts."""
        if answers.ndim == 1:
            counts += np.bincount(answers, minlength=self._arms)
        else:
            counts += answers.sum(axis=0)
        is_counted = answers.ndim == 1 or answers.max(axis=1).min() == 1
        return np.asarray((with_ties(counts) if is_counted else counts) / counts.sum())


def offers_sample(learner: Any) -> bool:
    """Whether it can draw afresh by itself, and so needs no copies."""
    return accepts(getattr(learner, "sample", None), count=DRAWS, seed=0)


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
