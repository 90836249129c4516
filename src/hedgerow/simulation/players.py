"""Runs in progress. A player can stop after any round, travel to another process, and go on to the same result."""

from __future__ import annotations

import abc
import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow.learners.bandits.bandit import Bandit
from hedgerow.learners.bandits.base import EVERY_ARM
from hedgerow.learners.experts import Experts
from hedgerow.potentials.regularizers import Tsallis
from hedgerow.simulation import lane_kernels as kernels
from hedgerow.simulation.contestants import Contestant
from hedgerow.simulation.environments import Adversary, Environment, Oblivious, Phases, pieces
from hedgerow.support.checks import Floats, Integers, as_floats
from hedgerow.support.direct import Direct
from hedgerow.support.pointers import Routine, python_address_of, raise_failure

Keys = NDArray[np.uint64]
"""Two seeds for each run: the learner's, and the environment's."""

_STREAM = Routine(int)
_play = Direct(kernels.play)
_TOLERANCE = 1e-6


class Totals(NamedTuple):
    """Cumulative losses at some marks."""

    learner: Floats
    """Runs × marks."""
    arms: Floats
    """Runs × marks × arms. Only an adversary's are kept, since the others are known in advance."""


class Player(abc.ABC):
    """Some runs of one learner in one environment."""

    def __init__(self, contestant: Contestant, environment: Environment, keys: Keys) -> None:
        self._runs, self._watched = len(keys), environment.arms * isinstance(environment, Adversary)

    @staticmethod
    @abc.abstractmethod
    def effort(contestant: Contestant) -> float:
        """A generous guess at the nanoseconds that a round of one run takes."""

    @abc.abstractmethod
    def play(self, environment: Environment, start: int, stop: int, marks: Integers) -> Totals:
        """Play these rounds, and return the totals at the marks, which lie among them."""

    def _room_for(self, marks: Integers) -> Totals:
        return Totals(np.empty((self._runs, len(marks))), np.empty((self._runs, len(marks), self._watched)))


def _within(marks: Integers, start: int, stop: int) -> slice:
    return slice(*marks.searchsorted([start, stop], side="right"))


class Lanes(Player):
    """Copies of a bandit's arrays, played by one call of a kernel."""

    def __init__(self, contestant: Contestant, environment: Environment, keys: Keys) -> None:
        super().__init__(contestant, environment, keys)
        self._bandit = bandit = contestant.example
        self._lanes: Any = np.zeros(len(keys), kernels.LANE)
        self._lanes["learner"], self._lanes["nature"] = keys.T
        rows = (bandit._leader.states, bandit._leader.table[None], bandit._books, bandit._tree[None])
        self._arrays = [row.repeat(len(keys), axis=0) for row in rows]
        self._arm_totals = np.zeros((len(keys), self._watched))

    @staticmethod
    def effort(contestant: Contestant) -> float:
        return float(200 + contestant.arms * contestant.example.potential.effort)

    def play(self, environment: Environment, start: int, stop: int, marks: Integers) -> Totals:
        # Arrays that came over a network can be read-only, and the addresses in them are another process's.
        self._lanes, self._arm_totals, *self._arrays = map(np.array, (self._lanes, self._arm_totals, *self._arrays))
        states, _, books, _ = self._arrays
        for field in ("solver", "parameters"):
            states[field] = self._bandit._leader.states[field]
        books["next_uniform"] = _STREAM.compiled(kernels.next_uniform).address
        books["generator"] = python_address_of(self._lanes) + self._lanes.itemsize * np.arange(self._runs)

        totals, scratch = self._room_for(marks), np.empty(self._runs, np.uint64)
        square_root = self._bandit.potential == Tsallis(0.5)
        if isinstance(environment, Oblivious):
            kind, stretches = (
                kernels.RANDOM if environment.is_random else kernels.EXACT,
                environment.phases(start, stop),
            )
        else:
            kind, stretches = kernels.ADAPTIVE, iter([Phases(start, np.array([stop]), np.zeros((1, 0)))])
        for first, ends, means in stretches:
            inside = _within(marks, first, ends[-1])
            found = self._room_for(marks[inside])
            _play.call(
                self._lanes, *self._arrays, scratch, EVERY_ARM, square_root, kind, first, ends,
                np.array(means), np.array(marks[inside]), found.learner, self._arm_totals, found.arms,
            )  # fmt: skip
            if not states["total"].min() > 0:
                raise_failure(f"{self._bandit.potential!r} gave no finite probabilities")
            totals.learner[:, inside], totals.arms[:, inside] = found
        return totals


class _OneRun(Player):
    """One learner object, fed a piece of the losses at a time."""

    def __init__(self, contestant: Contestant, environment: Environment, keys: Keys) -> None:
        super().__init__(contestant, environment, keys)
        self._learner, self._nature = contestant.new(int(keys[0, 0] >> 32)), np.random.default_rng(keys[0, 1])
        self._draws = np.random.default_rng(keys[0]) if contestant.feedback == "bandit" else None
        self._totals = np.zeros(1 + self._watched)

    def play(self, environment: Environment, start: int, stop: int, marks: Integers) -> Totals:
        totals = self._room_for(marks)
        for first, last in pieces(start, stop, environment.arms):
            rows = self._rounds(environment, first, last)
            rows[0] += self._totals  # so that the sums are rounded alike wherever the pieces end
            np.cumsum(rows, axis=0, out=rows)
            inside, self._totals = _within(marks, first, last), rows[-1].copy()
            found = rows[marks[inside] - first - 1]
            totals.learner[0, inside], totals.arms[0, inside] = found[:, 0], found[:, 1:]
        return totals

    @abc.abstractmethod
    def _rounds(self, environment: Any, start: int, stop: int) -> Floats:
        """A row for each round: the learner's mean loss, then the loss of each watched arm."""

    def _losses(self, environment: Oblivious, start: int, stop: int) -> tuple[Floats, Floats]:
        """The means, and the losses that the learner meets."""
        means = np.concatenate([piece.by_round() for piece in environment.phases(start, stop)])
        return means, (self._nature.random(means.shape) < means).astype(np.float64) if environment.is_random else means


class Weighing(_OneRun):
    """`Experts`, through its compiled `run`."""

    @staticmethod
    def effort(contestant: Contestant) -> float:
        return float(100 + contestant.arms * (10 + contestant.example.potential.effort))

    def _rounds(self, environment: Oblivious, start: int, stop: int) -> Floats:
        means, losses = self._losses(environment, start, stop)
        trace = self._learner.run(losses, keep_weights=environment.is_random)
        suffered: Floats = np.einsum("ij,ij->i", trace.weights, means) if environment.is_random else trace.losses
        return suffered[:, None]


class Stepping(_OneRun):
    """Any learner in any environment, a round at a time."""

    def __init__(self, contestant: Contestant, environment: Environment, keys: Keys) -> None:
        super().__init__(contestant, environment, keys)
        # An adversary may remember the run, so each run has its own.
        self._adversary = copy.deepcopy(environment) if isinstance(environment, Adversary) else None

    @staticmethod
    def effort(contestant: Contestant) -> float:
        return 1e6 + 100 * contestant.arms

    def _rounds(self, environment: Any, start: int, stop: int) -> Floats:
        rows, learner = np.empty((stop - start, 1 + self._watched)), self._learner
        if self._adversary is None:
            all_means, all_losses = self._losses(environment, start, stop)
        for at, row in enumerate(rows):
            chances = self._probabilities(environment.arms, start + at)
            if self._adversary is not None:
                row[1:] = means = losses = self._adversary.losses(start + at, chances)
            else:
                means, losses = all_means[at], all_losses[at]
            if self._draws is None:
                row[0] = chances @ means
                learner.update(losses)
                continue
            if isinstance(learner, Bandit):
                name, ticket = learner.issue()
                arm = learner._arms.positions[name]
                learner.settle(ticket, float(losses[arm]))
            else:
                cumulative = chances.cumsum()
                arm = int(cumulative.searchsorted((1 - self._draws.random()) * cumulative[-1]))
                learner.update(arm, float(losses[arm]))
            row[0] = means[arm]
        return rows

    def _probabilities(self, arms: int, round_: int) -> Floats:
        chances = as_floats(self._learner.probabilities(), "a learner's probabilities", (arms,))
        if not (chances.min() >= 0 and abs(chances.sum() - 1) <= _TOLERANCE):
            raise ValueError(
                f"in round {round_}, the probabilities of {self._learner!r} are no distribution: "
                f"the least is {chances.min():g} and the sum is {chances.sum():g}"
            )
        return chances


def player_for(contestant: Contestant, environment: Environment) -> type[Player]:
    """The quickest player that can do the job. A subclass of a learner may have changed it, and so steps."""
    oblivious = isinstance(environment, Oblivious)
    if type(contestant.example) is Bandit and (oblivious or getattr(environment, "rule", None) is None):
        return Lanes
    return Weighing if type(contestant.example) is Experts and oblivious else Stepping


def is_repeatable(contestant: Contestant, environment: Environment) -> bool:
    """Whether every seed gives the same run."""
    chance = environment.is_random or getattr(environment, "rule", None) is not None
    return type(contestant.example) is Experts and not chance
