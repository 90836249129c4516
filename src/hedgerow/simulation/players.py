"""Runs in progress. A player can stop after any round, travel to another process, and go on to the same result."""

from __future__ import annotations

import abc
import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow.compiled.direct import Direct
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.experts.experts import Experts
from hedgerow.simulation import kernels
from hedgerow.simulation.contestants import Contestant
from hedgerow.simulation.environments import Adversary, Environment, Oblivious, Phases, pieces, within
from hedgerow.support.checks import Floats, Integers, as_floats

Keys = NDArray[np.unsignedinteger[Any]]
"""Two seeds for each run: the learner's, and the environment's."""

_play_bandits, _play_experts = Direct(kernels.play_bandits), Direct(kernels.play_experts)
_TOLERANCE = 1e-6


def learner_seeds(keys: Keys) -> list[int]:
    """For each run, a seed that any library's generator accepts."""
    return (keys[:, 0] >> 32).tolist()  # type: ignore[no-any-return]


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


class SideBySide(Player):
    """Copies of a built-in learner, played by one call of a kernel."""

    def __init__(self, contestant: Contestant, environment: Environment, keys: Keys) -> None:
        super().__init__(contestant, environment, keys)
        self._copies, self._is_bandit = contestant.example.copies(keys[:, 0]), isinstance(contestant.example, Bandit)
        self._records: Any = np.zeros(len(keys), kernels.RUN)
        self._records["stream"] = keys[:, 1]
        self._arm_totals = np.zeros((len(keys), self._watched))

    @staticmethod
    def effort(contestant: Contestant) -> float:
        return float(200 + contestant.arms * (3 + contestant.example.potential.effort))

    def play(self, environment: Environment, start: int, stop: int, marks: Integers) -> Totals:
        # Arrays that came over a network can be read-only.
        self._records, self._arm_totals = np.array(self._records), np.array(self._arm_totals)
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
            kernel = _play_bandits if self._is_bandit else _play_experts
            kernel.call(copies, self._records, self._arm_totals, *rounds, *found)
            self._copies.check()
            totals.learner[:, inside], totals.arms[:, inside] = found
        return totals


class Stepping(Player):
    """One run of any learner in any environment, a round at a time."""

    def __init__(self, contestant: Contestant, environment: Environment, keys: Keys) -> None:
        super().__init__(contestant, environment, keys)
        self._learner, self._nature = contestant.new(learner_seeds(keys)[0]), np.random.default_rng(keys[0, 1])
        self._draws = np.random.default_rng(keys[0]) if contestant.feedback == "bandit" else None
        # An adversary may remember the run, so each run has its own.
        self._adversary = copy.deepcopy(environment) if isinstance(environment, Adversary) else None
        self._totals = np.zeros(1 + self._watched)

    @staticmethod
    def effort(contestant: Contestant) -> float:
        return 1e6 + 100 * contestant.arms

    def play(self, environment: Environment, start: int, stop: int, marks: Integers) -> Totals:
        totals = self._room_for(marks)
        for first, last in pieces(start, stop, environment.arms):
            rows = self._rounds(environment, first, last)
            rows[0] += self._totals  # so that the sums are rounded alike wherever the pieces end
            np.cumsum(rows, axis=0, out=rows)
            inside, self._totals = within(marks, first, last), rows[-1].copy()
            found = rows[marks[inside] - first - 1]
            totals.learner[0, inside], totals.arms[0, inside] = found[:, 0], found[:, 1:]
        return totals

    def _rounds(self, environment: Any, start: int, stop: int) -> Floats:
        """A row for each round: the learner's mean loss, then the loss of each watched arm."""
        rows, learner = np.empty((stop - start, 1 + self._watched)), self._learner
        if self._adversary is None:
            all_means = all_losses = environment.mean_losses(stop, start)
            if environment.is_random:
                all_losses = (self._nature.random(all_means.shape) < all_means).astype(np.float64)
        positions = {name: at for at, name in enumerate(learner.arms)} if isinstance(learner, Bandit) else {}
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
                arm = positions[name]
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


class Running(Stepping):
    """One run of the default bandit, by its own `run`, where the losses do not depend on its play."""

    @staticmethod
    def effort(contestant: Contestant) -> float:
        return float(300 + 10 * contestant.arms)

    def _rounds(self, environment: Any, start: int, stop: int) -> Floats:
        means = losses = environment.mean_losses(stop, start)
        if environment.is_random:  # it sees one loss of each round, so one draw serves them all
            losses = (self._nature.random((len(means), 1)) < means).astype(np.float64)
        low, high = self._learner.bounds
        choices = self._learner.run(losses if (low, high) == (0, 1) else np.interp(losses, (0, 1), (low, high))).choices
        return np.asarray(means[np.arange(len(means)), choices, None])


def player_for(contestant: Contestant, environment: Environment) -> type[Player]:
    """The quickest player that can do the job."""
    compiled = contestant.is_built_in and getattr(environment, "rule", None) is None
    if compiled and contestant.example.potential is None:
        return Running if isinstance(environment, Oblivious) else Stepping
    return SideBySide if compiled else Stepping


def is_repeatable(contestant: Contestant, environment: Environment) -> bool:
    """Whether every seed gives the same run."""
    chance = environment.is_random or getattr(environment, "rule", None) is not None
    return contestant.is_built_in and isinstance(contestant.example, Experts) and not chance
