"""An environment with its rules: the matches that are played in it, and the curves that come of them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from hedgerow.learners.bandits.leader_bandit import LeaderBandit
from hedgerow.simulation.contestants import Contestant, problem_of
from hedgerow.simulation.environments import Adversary, Environment, LossTable, Oblivious
from hedgerow.simulation.players import Keys, learner_seeds
from hedgerow.simulation.result import Curve, mean_and_margin
from hedgerow.simulation.scheduling import Match
from hedgerow.simulation.structured import ConvexLosses
from hedgerow.simulation.timing import Timing
from hedgerow.support.checks import Floats, Integers
from hedgerow.support.text import counted

MOST_WAITING = 5 * 10**7


class Game:
    """An environment, with the rules that every learner plays it by."""

    def __init__(self, name: str, environment: Environment, marks: Integers, timing: Timing, switches: Any) -> None:
        self.name, self.environment, self.marks, self.rounds = name, environment, marks, int(marks[-1])
        self.timing = Timing(min(timing.delay, self.rounds), min(timing.batch, self.rounds))
        if (waiting := self.timing.longest_wait * environment.arms) > MOST_WAITING:
            raise ValueError(
                f"{waiting:,} losses would wait to be heard, and the limit is {MOST_WAITING:,}; "
                "ask for a shorter delay or batch"
            )
        self.switches: int = switches
        if switches:
            if not isinstance(environment, Oblivious):
                raise ValueError(f"switches needs arms whose losses are fixed in advance, unlike those of {name}")
            if switches == "any":
                self.switches = environment.rivals().changes_of_best(self.rounds)
            _ = self.best_losses  # a search that is too large is refused before any round is played
        self.numbers_kept = len(marks) * (1 + environment.arms * isinstance(environment, Adversary))

    @functools.cached_property
    def best_losses(self) -> Floats | None:
        """The rival's total at each mark, if that is known in advance."""
        if isinstance(self.environment, ConvexLosses):
            return self.environment.best_losses(self.marks)
        if isinstance(self.environment, Oblivious):
            return self.environment.rivals().best_losses(self.marks, self.switches)
        return None

    def _final_best_loss(self) -> float | None:
        return None if self.best_losses is None else float(self.best_losses[-1])

    def match(self, given: Any, keys: Keys) -> Match:
        environment = self.environment
        problem = problem_of(environment, self.rounds, self.switches, self._final_best_loss)
        contestant = Contestant(given, environment, problem, learner_seeds(keys))
        learner = contestant.example
        if isinstance(learner, LeaderBandit) and learner.wait is not None and learner.wait < self.timing.longest_wait:
            raise ValueError(f"{learner!r} waits for less than the delay, but a simulation delivers all feedback")
        if isinstance(environment, LossTable) and hasattr(learner, "certificate"):
            environment = environment.in_order(getattr(learner, "arms", None) or getattr(learner, "experts", []))
        return Match(contestant, environment, self.timing, self.marks, keys)

    def curve(self, learner: str, match: Match, seeds: int, confidence: float) -> Curve:
        environment, marks, best = self.environment, self.marks, self.best_losses
        unit, (suffered, arm_losses, certified) = environment.unit, match.totals
        if best is None:
            # Against an adversary, the guarantees hold for one arm chosen for all runs, not for each run's own best.
            # These same runs choose it, so the interval must hold for all arms at once.
            by_arm, shared = suffered[:, :, None] - arm_losses, 1 - (1 - confidence) / environment.arms
            means, margins = mean_and_margin(by_arm, shared, exact=match.is_repeatable)
            regrets, regret = by_arm[:, np.arange(len(marks)), means.argmax(axis=1)], means.max(axis=1)
            margin, best = (means + margins).max(axis=1) - regret, arm_losses.mean(axis=0).min(axis=1)
        else:
            regrets = unit * (suffered - best)
            regret, margin = mean_and_margin(regrets, confidence, exact=match.is_repeatable)
        if match.is_certified and not self.switches:
            guarantee = certified[:, :, 0].mean(axis=0)
        else:
            guarantee = match.contestant.guarantees(environment, self.timing, self.switches, marks, best)
        return Curve(
            learner=learner, environment=self.name, feedback=match.contestant.feedback, arms=environment.arms,
            size=self._size(), rival=self._rival(), rounds=marks, regret=regret, margin=margin,
            regrets=np.broadcast_to(regrets, (seeds, len(regret))), guarantee=unit * guarantee,
            best_loss=unit * best + environment.least * marks,
            worst_regret=math.inf if isinstance(environment, ConvexLosses) else unit * self.rounds,
        )  # fmt: skip

    def _size(self) -> str:
        environment = self.environment
        size = counted(environment.arms, "dimension" if isinstance(environment, ConvexLosses) else "arm")
        return size if environment.experts is None else f"{size}, {counted(environment.experts, 'expert')}"

    def _rival(self) -> str:
        if isinstance(self.environment, ConvexLosses):
            return f"the best fixed point of {self.environment.domain!r}"
        noun = "arm" if self.environment.experts is None else "expert"
        if not self.switches:
            return f"the best fixed {noun}"
        return f"the best sequence of {noun}s with at most {self.switches:,} switch{'es' if self.switches > 1 else ''}"
