"""Runs in progress. A player can stop after any round, travel to another process, and go on to the same result."""

from __future__ import annotations

import abc
import contextlib
import copy
import itertools
from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow.compiled.direct import Direct
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.bandits.leader_bandit import LeaderBandit
from hedgerow.learners.baselines.fixed_share import FixedShare
from hedgerow.learners.baselines.index_policies import UCB, IndexPolicy, Thompson
from hedgerow.learners.convex.perturbation import ObjectivePerturbation
from hedgerow.learners.convex.regularized import RegularizedLeader
from hedgerow.learners.experts.experts import Experts
from hedgerow.simulation import kernels
from hedgerow.simulation.contestants import CONVEX, Contestant
from hedgerow.simulation.environments import Adversary, Environment, Oblivious, Phases, pieces, within
from hedgerow.simulation.seats import Feedback, advice_for, seat_for
from hedgerow.simulation.snapshots import GlobalGenerators
from hedgerow.simulation.structured import Advised, ConvexLosses
from hedgerow.simulation.timing import Timing
from hedgerow.support.checks import Floats, Integers

Keys = NDArray[np.unsignedinteger[Any]]
"""Two seeds for each run: the learner's, and the environment's."""

_KERNELS = {
    Bandit: Direct(kernels.play_bandits),
    Experts: Direct(kernels.play_experts),
    Thompson: Direct(kernels.play_index_policies),
    UCB: Direct(kernels.play_index_policies),
}
_draw_losses = Direct(kernels.draw_losses)


def learner_seeds(keys: Keys) -> list[int]:
    """For each run, a seed that any library's generator accepts."""
    return (keys[:, 0] >> 32).tolist()  # type: ignore[no-any-return]


def is_certified(contestant: Contestant, environment: Environment, timing: Timing) -> bool:
    """Whether each run's own certificate has a guarantee that covers it."""
    if not isinstance(contestant.example, CONVEX) or not contestant.is_built_in or timing.longest_wait:
        return False
    if isinstance(environment, Adversary):  # the perturbed learners' proofs need losses that do not react
        return isinstance(contestant.example, RegularizedLeader)
    return not isinstance(environment, Advised)


class Totals(NamedTuple):
    """Cumulative losses at some marks."""

    learner: Floats
    """Runs × marks."""
    arms: Floats
    """Runs × marks × arms. Only an adversary's are kept, since the others are known in advance."""
    guarantees: Floats
    """Runs × marks × 1 if the learner `is_certified`, and otherwise empty."""

    @classmethod
    def empty(cls, runs: int, marks: int, watched: int, certified: bool) -> Totals:
        return cls(np.empty((runs, marks)), np.empty((runs, marks, watched)), np.empty((runs, marks, int(certified))))


class Player(abc.ABC):
    """Some runs of one learner in one environment."""

    def __init__(self, contestant: Contestant, environment: Environment, timing: Timing, keys: Keys) -> None:
        self._runs, self._watched = len(keys), environment.arms * isinstance(environment, Adversary)
        self._timing, self._is_certified = timing, is_certified(contestant, environment, timing)

    @staticmethod
    @abc.abstractmethod
    def effort(contestant: Contestant) -> float:
        """A generous guess at the nanoseconds that a round of one run takes."""

    @abc.abstractmethod
    def play(self, environment: Environment, start: int, stop: int, marks: Integers) -> Totals:
        """Play these rounds, and return the totals at the marks, which lie among them."""

    def _room_for(self, marks: Integers) -> Totals:
        return Totals.empty(self._runs, len(marks), self._watched, self._is_certified)


class SideBySide(Player):
    """Copies of one of our learners, played by one call of a kernel."""

    def __init__(self, contestant: Contestant, environment: Environment, timing: Timing, keys: Keys) -> None:
        super().__init__(contestant, environment, timing, keys)
        self._copies, self._kind = contestant.example.copies(keys[:, 0]), type(contestant.example)
        self._records: Any = np.zeros(len(keys), kernels.RUN)
        self._records["key"] = keys[:, 1]
        self._arm_totals = np.zeros((len(keys), self._watched))
        rounds_kept = timing.longest_wait + 1 if timing.longest_wait else 0
        self._waiting = np.zeros((rounds_kept, len(keys), self._copies.feedback_width))

    @staticmethod
    def effort(contestant: Contestant) -> float:
        learner = contestant.example
        return float(200 + contestant.arms * (20 if isinstance(learner, IndexPolicy) else 3 + learner.potential.effort))

    def play(self, environment: Environment, start: int, stop: int, marks: Integers) -> Totals:
        # Arrays that came over a network can be read-only.
        state = [np.require(array, None, ["C", "W"]) for array in (self._records, self._arm_totals, self._waiting)]
        self._records, self._arm_totals, self._waiting = state
        copies = self._copies.arrays()
        totals, kind = self._room_for(marks), kernels.ADAPTIVE
        stretches = iter([Phases(start, np.array([stop]), np.zeros((1, 0)))])
        if isinstance(environment, Oblivious):
            kind = kernels.RANDOM if environment.is_random else kernels.EXACT
            stretches = environment.phases(start, stop)
        for first, ends, means in stretches:
            inside = within(marks, first, ends[-1])
            found = self._room_for(marks[inside])
            rounds = (kind, first, ends, np.array(means, order="C"), np.array(marks[inside]))
            _KERNELS[self._kind].call(copies, *state, *self._timing, *rounds, found.learner, found.arms)
            self._copies.check()
            totals.learner[:, inside], totals.arms[:, inside] = found.learner, found.arms
        return totals


class OneRun(Player):
    """One run of a learner, through its public methods."""

    def __init__(self, contestant: Contestant, environment: Environment, timing: Timing, keys: Keys) -> None:
        super().__init__(contestant, environment, timing, keys)
        self._learner, self._key = contestant.new(learner_seeds(keys)[0]), keys[0, 1]
        self._takes_advice = contestant.takes_advice
        self._totals = np.zeros(1 + self._watched)

    def play(self, environment: Environment, start: int, stop: int, marks: Integers) -> Totals:
        totals = self._room_for(marks)
        pauses = sorted({start, stop, *(marks.tolist() if self._is_certified else ())})
        for span in itertools.pairwise(pauses):
            for first, last in pieces(*span, environment.arms + (environment.experts or 0)):
                rows = self._rounds(environment, first, last)
                rows[0] += self._totals  # so that the sums are rounded alike wherever the pieces end
                np.cumsum(rows, axis=0, out=rows)
                inside, self._totals = within(marks, first, last), rows[-1].copy()
                found = rows[marks[inside] - first - 1]
                totals.learner[0, inside], totals.arms[0, inside] = found[:, 0], found[:, 1:]
            if self._is_certified:
                totals.guarantees[0, within(marks, *span)] = self._learner.certificate().guarantee
        return totals

    @abc.abstractmethod
    def _rounds(self, environment: Any, start: int, stop: int) -> Floats:
        """A row for each round: the learner's mean loss, then the loss of each watched arm."""

    def _losses(self, environment: Oblivious, start: int, stop: int) -> tuple[Floats, Floats]:
        """The means of these rounds, and this run's draws from them."""
        means = np.ascontiguousarray(environment.mean_losses(stop, start))
        if not environment.is_random:
            return means, means
        losses = np.empty(means.shape)
        _draw_losses.call(self._key, start, means, losses)
        return means, losses


class Stepping(OneRun):
    """Any learner in any environment, a round at a time."""

    def __init__(self, contestant: Contestant, environment: Environment, timing: Timing, keys: Keys) -> None:
        self._globals = GlobalGenerators(keys[0, 0]) if _runs_users_code(contestant, environment) else None
        with self._own_globals():
            super().__init__(contestant, environment, timing, keys)
        self._seat = seat_for(self._learner, contestant, environment, keys[0].tolist())
        # An adversary may remember the run, so each run has its own.
        self._adversary = copy.deepcopy(environment) if isinstance(environment, Adversary) else None
        self._waiting: deque[Feedback] = deque()

    @staticmethod
    def effort(contestant: Contestant) -> float:
        return 1e6 + 100 * contestant.arms

    def _own_globals(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._globals is None else self._globals.installed()

    def play(self, environment: Environment, start: int, stop: int, marks: Integers) -> Totals:
        with self._own_globals():
            return super().play(environment, start, stop, marks)

    def _rounds(self, environment: Any, start: int, stop: int) -> Floats:
        seat, waiting, rows = self._seat, self._waiting, np.empty((stop - start, 1 + self._watched))
        advice = advice_for(self._learner, environment, start, stop) if self._takes_advice else [None] * len(rows)
        if isinstance(environment, ConvexLosses):
            means, losses = environment.examples(start, stop)
        elif self._adversary is None:
            means, losses = self._losses(environment, start, stop)
        else:
            means = losses = rows[:, 1:]
        for at, unheard in enumerate(self._timing.unheard(start, stop).tolist()):
            try:
                if self._adversary is not None:
                    losses[at] = self._adversary.losses(start + at, seat.chances(advice[at]))
                rows[at, 0], feedback = seat.play(advice[at], means[at], losses[at])
            except ValueError as error:
                raise ValueError(f"in round {start + at}, {error}") from error
            waiting.append(feedback)
            while len(waiting) > unheard:
                seat.learn(*waiting.popleft())
        return rows


class Running(OneRun):
    """One of our learners by its own `run`, where the losses do not depend on its play."""

    @staticmethod
    def effort(contestant: Contestant) -> float:
        return float(2000 + 100 * contestant.arms)

    def _rounds(self, environment: Any, start: int, stop: int) -> Floats:
        learner = self._learner
        if isinstance(environment, ConvexLosses):
            rows, targets = environment.examples(start, stop)
            trace = learner.run(rows) if environment.loss == "linear" else learner.run(rows, targets)
            return np.asarray(trace.losses[:, None])
        means, losses = self._losses(environment, start, stop)
        if isinstance(learner, FixedShare):
            trace = learner.run(losses, self._timing.unheard(start, stop))
        elif isinstance(learner, LeaderBandit):
            advice = [advice_for(learner, environment, start, stop)] if self._takes_advice else []
            in_bounds = losses if learner.bounds == (0, 1) else np.interp(losses, (0, 1), learner.bounds)
            trace = self._learner.run(*advice, in_bounds)
        else:
            trace = learner.run(losses)
        played = trace.choices if trace.weights is None else trace.weights
        if played.ndim == 1:
            return np.asarray(means[np.arange(len(means)), played, None])
        return np.asarray(np.einsum("ti,ti->t", played, means)[:, None])


def _runs_users_code(contestant: Contestant, environment: Environment) -> bool:
    return not contestant.is_built_in or (isinstance(environment, Adversary) and environment.rule is not None)


def player_for(contestant: Contestant, environment: Environment, timing: Timing) -> type[Player]:
    """The quickest player that can do the job."""
    learner = contestant.example
    if _runs_users_code(contestant, environment):
        return Stepping
    if isinstance(learner, Experts | Bandit) and learner.potential is not None:
        return SideBySide
    if isinstance(learner, IndexPolicy) and isinstance(environment, Oblivious):
        return SideBySide
    if isinstance(environment, Adversary) or (timing.longest_wait and not isinstance(learner, FixedShare)):
        return Stepping
    is_curved = isinstance(environment, ConvexLosses) and environment.loss != "linear"
    return Stepping if is_curved and not isinstance(learner, ObjectivePerturbation) else Running


def is_repeatable(contestant: Contestant, environment: Environment) -> bool:
    """Whether every seed gives the same run."""
    is_deterministic = isinstance(contestant.example, Experts | FixedShare | UCB | RegularizedLeader)
    return is_deterministic and not environment.is_random and not _runs_users_code(contestant, environment)
