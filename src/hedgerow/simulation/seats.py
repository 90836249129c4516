"""Each kind of learner behind one interface, for playing a round at a time."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.leader_bandit import LeaderBandit
from hedgerow.learners.convex.perturbation import ObjectivePerturbation
from hedgerow.learners.convex.regularized import RegularizedLeader
from hedgerow.simulation.contestants import Contestant
from hedgerow.simulation.environments import Environment
from hedgerow.simulation.onlooker import Onlooker, offers_sample
from hedgerow.simulation.snapshots import NotCopyable
from hedgerow.simulation.structured import ConvexLosses
from hedgerow.support.checks import Floats, as_floats

Feedback = tuple[Any, ...]
"""The arguments of `Seat.learn`."""
_TOLERANCE = 1e-6


class Seat(abc.ABC):
    """One learner in one run. `advice` is a round's row, or `None` for a learner that takes none."""

    def __init__(self, learner: Any) -> None:
        self.learner = learner

    def chances(self, advice: Any) -> Floats:
        """What an adversary sees before the round is played."""
        raise NotImplementedError

    @abc.abstractmethod
    def play(self, advice: Any, means: Any, losses: Any) -> tuple[float, Feedback]:
        """Play a round. Return the learner's mean loss, and what it is to hear."""

    def learn(self, *feedback: Any) -> None:
        """Hear of an earlier round."""
        self.learner.update(*feedback)


class BanditSeat(Seat):
    """The library's bandits, which take feedback by ticket."""

    def __init__(self, learner: LeaderBandit) -> None:
        super().__init__(learner)
        self._positions = {name: at for at, name in enumerate(learner.arms)}

    def chances(self, advice: Any) -> Floats:
        return np.asarray(self.learner.probabilities(advice))

    def play(self, advice: Any, means: Floats, losses: Floats) -> tuple[float, Feedback]:
        name, ticket = self.learner.issue(advice)
        arm = self._positions[name]
        return means.item(arm), (ticket, losses.item(arm))

    def learn(self, *feedback: Any) -> None:
        self.learner.settle(*feedback)


class ArmSeat(Seat):
    """Any other learner among arms. Its `probabilities`, or else its `choose`, gives an arm or a distribution."""

    def __init__(self, learner: Any, contestant: Contestant, seed: Any) -> None:
        super().__init__(learner)
        self._method, self._arms = contestant.method, contestant.arms
        self._contestant, self._is_bandit, self._has_played = contestant, contestant.feedback == "bandit", False
        self._draws, self._seed = np.random.default_rng(seed), [*seed, 1]
        self._onlooker: Onlooker | None = None
        self._answer: int | Floats | None = None

    def _ask(self, learner: Any, advice: Any) -> int | Floats:
        method = getattr(learner, self._method)
        answer = method() if advice is None else method(advice.copy())
        if self._method == "choose" and np.ndim(answer) == 0:
            if np.asarray(answer).dtype.kind not in "iu" or not 0 <= answer < self._arms:
                raise ValueError(f"{learner!r} chose {answer!r}, which is no arm from 0 to {self._arms - 1}")
            return int(answer)
        chances = as_floats(answer, "a learner's probabilities", (self._arms,))
        if not (chances.min() >= 0 and abs(chances.sum() - 1) <= _TOLERANCE):
            raise ValueError(
                f"the probabilities of {learner!r} are no distribution: "
                f"the least is {chances.min():g} and the sum is {chances.sum():g}"
            )
        return chances.copy()

    def chances(self, advice: Any) -> Floats:
        is_first, self._has_played = not self._has_played, True
        if self._method == "choose" and type(self.learner) is not RegularizedLeader:
            return self._estimated_chances(advice, is_first)
        self._answer = stated = np.asarray(self._ask(self.learner, advice))
        may_be_a_draw = not self._contestant.is_built_in and stated.max() == 1
        if may_be_a_draw or self._onlooker is not None:
            try:
                return self._estimated_chances(advice, is_first)
            except NotCopyable:
                self._onlooker = None
        return stated

    def _estimated_chances(self, advice: Any, is_first: bool) -> Floats:
        if self._onlooker is None:
            self._onlooker = Onlooker(self._arms, self._ask, self._seed)
            if is_first and not offers_sample(self.learner):
                self._onlooker.meet(self._contestant.new)
        return self._onlooker.chances(self.learner, advice)

    def learn(self, *feedback: Any) -> None:
        if self._onlooker is None:
            self.learner.update(*feedback)
        else:
            self._onlooker.teach(self.learner, feedback)

    def play(self, advice: Any, means: Floats, losses: Floats) -> tuple[float, Feedback]:
        answer = self._ask(self.learner, advice) if self._answer is None else self._answer
        self._answer = None
        if not self._is_bandit:
            return float(means[answer] if isinstance(answer, int) else answer @ means), (losses.copy(),)
        if not isinstance(answer, int):
            cumulative = answer.cumsum()
            answer = int(cumulative.searchsorted((1 - self._draws.random()) * cumulative[-1]))
        return means.item(answer), (answer, losses.item(answer))


class PointSeat(Seat):
    """A learner that chooses a point, and hears the gradient there. Objective perturbation hears the whole loss."""

    def __init__(self, learner: Any, contestant: Contestant, environment: ConvexLosses) -> None:
        super().__init__(learner)
        self._rules, self._is_users = environment.part(0, 0), not contestant.is_built_in

    def play(self, advice: Any, row: Floats, target: float) -> tuple[float, Feedback]:
        point = as_floats(self.learner.choose(), "a learner's point", row.shape)
        if self._is_users and not self._rules.contains(point):
            raise ValueError(f"{self.learner!r} chose {point}, which is not in {self._rules.domain!r}")
        product = float(row @ point)
        loss, slope = self._rules.losses_and_slopes(product, target)
        hears_example = isinstance(self.learner, ObjectivePerturbation) and self._rules.loss != "linear"
        return float(loss), (row, target) if hears_example else (slope * row,)


def seat_for(learner: Any, contestant: Contestant, environment: Environment, seed: Any) -> Seat:
    """`seed` is a list of whole numbers, for any draws that are made on the learner's behalf."""
    if isinstance(environment, ConvexLosses):
        return PointSeat(learner, contestant, environment)
    return BanditSeat(learner) if isinstance(learner, LeaderBandit) else ArmSeat(learner, contestant, seed)


def advice_for(learner: Any, environment: Any, start: int, stop: int) -> Any:
    """These rounds' advice, in the learner's names for the arms."""
    advice = environment.advice(start, stop)
    if isinstance(learner, BanditWithExperts) and advice.ndim == 2 and learner.arms != list(range(environment.arms)):
        return np.array(learner.arms, dtype=object)[advice]
    return advice
