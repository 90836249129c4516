"""The learners of a simulation: from a name, an example or a function, with what each guarantees."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hedgerow.domains.actions import ActionSet, Subsets
from hedgerow.domains.convex import Simplex
from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.bandits.leader_bandit import LeaderBandit
from hedgerow.learners.baselines.fixed_share import FixedShare
from hedgerow.learners.baselines.index_policies import UCB, IndexPolicy, Thompson
from hedgerow.learners.combinatorial.combinatorial import Combinatorial
from hedgerow.learners.convex.perturbation import ObjectivePerturbation
from hedgerow.learners.convex.regularized import RegularizedLeader
from hedgerow.learners.experts.experts import Experts
from hedgerow.learners.recipes import LEADER_SCALE, RECIPES, Name, Problem
from hedgerow.potentials.base import Potential
from hedgerow.saving.archive import Saveable
from hedgerow.simulation.environments import Adversary, Environment
from hedgerow.simulation.snapshots import Randomness, Snapshot, reseeded
from hedgerow.simulation.structured import Advised, ConvexLosses
from hedgerow.simulation.timing import Timing
from hedgerow.stability.subjects import Rule
from hedgerow.support.checks import Floats, Integers, as_floats, one_of

CONVEX = (RegularizedLeader, ObjectivePerturbation, Combinatorial)
"""The learners that choose a point. Their guarantees depend on the losses, so each run's certificate gives them."""
BUILT_IN = (Experts, Bandit, BanditWithExperts, *CONVEX, Thompson, UCB, FixedShare)


def problem_of(environment: Environment, rounds: int, switches: int, best_loss: Callable[[], float | None]) -> Problem:
    """What a named learner is told of an environment."""
    known: dict[str, Any] = {"experts": environment.experts, "lipschitz": math.sqrt(environment.arms)}
    if isinstance(environment, ConvexLosses):
        where = "actions" if isinstance(environment.domain, ActionSet) else "domain"
        known = {where: environment.domain, "loss": environment.loss, "lipschitz": environment.lipschitz or None}
    return Problem(arms=environment.arms, rounds=rounds, switches=switches, best_loss=best_loss, **known)


def is_factory(given: Any) -> bool:
    """Whether it makes learners, rather than being one."""
    return inspect.isclass(given) or (callable(given) and not hasattr(given, "update"))


def size_of(learner: Any) -> int | None:
    """How many arms or dimensions a learner has, if it shows that."""
    if isinstance(learner, LeaderBandit):
        return len(learner.arms)
    if isinstance(learner, IndexPolicy):
        return learner.size
    method = _method_of(learner)
    if is_factory(learner) or method is None or not accepts(getattr(learner, method)):
        return None
    answer = getattr(Snapshot(learner).copy(Randomness(0)), method)()
    return int(np.size(answer)) if np.ndim(answer) else None


def _method_of(learner: Any) -> str | None:
    return next((name for name in ("probabilities", "choose") if callable(getattr(learner, name, None))), None)


class Contestant:
    """A learner that has played no round, and the means to make more of it."""

    def __init__(self, given: Any, environment: Environment, problem: Problem, seeds: Sequence[int]) -> None:
        self.arms = arms = environment.arms
        if isinstance(given, str | Name):
            given = (Name.parse(given) if isinstance(given, str) else given).make(problem)
        elif is_factory(given) and not accepts(given, arms, seed=0):
            given = _without_seed(given, arms)
        self._factory: Callable[..., Any] | None = given if is_factory(given) else None
        self.example = example = given if self._factory is None else self.new(seeds[0])
        self.is_built_in = type(example) in BUILT_IN
        """Whether every run starts as the same learner of ours. A subclass may have changed it, and so is not."""
        if self.is_built_in and self._factory is not None:
            design = _design(example)
            self.is_built_in = all(_design(self.new(seed)) == design for seed in seeds[1:])
        self.method = _require_learner(example)
        """The one that says what it plays."""
        asked = getattr(example, self.method)
        self.takes_advice = "advice" in inspect.signature(asked).parameters
        if not (accepts(asked, None) if self.takes_advice else accepts(asked)):
            raise ValueError(f"the method {self.method} of {example!r} must take no argument, or one called advice")
        self.feedback = _feedback_of(example)
        """What it hears after a round: "full" or "bandit"."""
        if isinstance(environment, ConvexLosses):
            _require_point_learner(example, environment, self.method, self.feedback)
        else:
            _require_arm_learner(example, environment)

    def new(self, seed: int) -> Any:
        """A learner of its own for one run."""
        if self._factory is not None:
            return self._factory(self.arms, seed=seed)
        if isinstance(self.example, BUILT_IN):
            return reseeded(self.example, seed)
        return Snapshot(self.example).copy(Randomness(seed))

    def guarantees(
        self, environment: Environment, timing: Timing, switches: int, marks: Integers, best_losses: Floats
    ) -> Floats:
        """The bound on the expected regret after these rounds, given these best losses. NaN where none is known.

        Each is concave in the best loss, so it may be given the mean of a random one.
        """
        points = zip(marks.tolist(), best_losses.tolist(), strict=True)
        found = [self._guarantee(environment, timing, switches, *point) for point in points]
        return np.minimum(np.array(found, dtype=np.float64), marks)

    def _guarantee(
        self, environment: Environment, timing: Timing, switches: int, rounds: int, best_loss: float
    ) -> float | None:
        learner, is_late = self.example, timing.longest_wait > 0
        if not self.is_built_in or (isinstance(environment, Advised) and not self.takes_advice):
            return None
        if isinstance(learner, FixedShare):
            return None if is_late else learner.guarantee_after(rounds, switches)
        if switches:
            return None
        if isinstance(learner, Experts):
            follows_the_leader = learner.leader.fixed_scale == LEADER_SCALE
            return None if is_late or follows_the_leader else learner.guarantee_after(rounds, best_loss)
        if isinstance(learner, LeaderBandit):
            if is_late and isinstance(environment, Adversary) and learner.potential is not None:
                return None  # under delay, only the default's proof lets the losses react
            waits = {"longest_wait": timing.longest_wait, "total_wait": timing.total_wait(rounds)}
            return learner.guarantee_after(rounds, best_loss, **waits)
        return None


def _require_learner(learner: Any) -> str:
    if isinstance(learner, Potential):
        raise ValueError(f"{learner!r} is a potential; give Experts or a Bandit made with it")
    method = _method_of(learner)
    is_foreign = isinstance(learner, Saveable) and not isinstance(learner, BUILT_IN)
    if method is None or is_foreign or not hasattr(learner, "update"):
        raise ValueError(
            f"cannot simulate {learner!r}; give one of the names {', '.join(RECIPES)}, a learner of those kinds, "
            "or an object with the methods update and either probabilities or choose"
        )
    if isinstance(learner, BUILT_IN):
        if isinstance(learner, LeaderBandit):
            rounds = learner.certificate().rounds + learner.pending + learner.expired
        else:
            rounds = learner.rounds
        if rounds:
            raise ValueError(f"{learner!r} has already played; a simulation starts from a new learner")
    return method


def _feedback_of(learner: Any) -> str:
    if isinstance(learner, LeaderBandit):
        return "bandit"
    takes_arm_and_loss = accepts(learner.update, 0, 0.0) and not accepts(learner.update, 0)
    feedback = getattr(learner, "feedback", "bandit" if takes_arm_and_loss else "full")
    return one_of(feedback, "feedback", ("full", "bandit"))


def _domain_of(learner: Any) -> Any:
    return learner.actions if isinstance(learner, Combinatorial) else learner.domain


def _require_arm_learner(learner: Any, environment: Environment) -> None:
    arms = environment.arms
    if isinstance(learner, CONVEX):
        domain = _domain_of(learner)
        is_among_arms = isinstance(domain, Simplex) or (isinstance(domain, Subsets) and domain.size == 1)
        if not is_among_arms or getattr(learner, "loss", "linear") != "linear":
            raise ValueError(
                f"{learner!r} does not choose among arms; "
                "play it in linear, regression, classification, subsets or a ConvexLosses"
            )
    if isinstance(learner, BUILT_IN) and size_of(learner) != arms:
        raise ValueError(f"{learner!r} does not fit an environment of {arms} arms")
    if isinstance(learner, BanditWithExperts) and len(learner.experts) != (environment.experts or arms):
        count = len(learner.experts)
        raise ValueError(f"{learner!r} needs advice from {count} experts; play it in advice:{count} or an Advised")


def _require_point_learner(learner: Any, environment: ConvexLosses, method: str, feedback: str) -> None:
    domain = environment.domain
    if method != "choose" or feedback != "full":
        suited = "combinatorial" if isinstance(domain, ActionSet) else "ogd or objective-perturbation"
        raise ValueError(f"{learner!r} chooses among arms, and cannot play on {domain!r}; {suited} can")
    if isinstance(learner, CONVEX):
        own = _domain_of(learner)
        if own is not domain and (type(own) is not type(domain) or not _are_alike(own, domain)):
            raise ValueError(f"{learner!r} cannot play on {domain!r}")
    if isinstance(learner, ObjectivePerturbation) and learner.loss != environment.loss:
        raise ValueError(f"{learner!r} cannot learn from {environment.loss} losses")


def _are_alike(first: Any, second: Any) -> bool:
    """Whether two domains of one type are the same set."""
    theirs = vars(second)
    return all(np.array_equal(value, theirs.get(name)) for name, value in vars(first).items())


def _without_seed(given: Any, arms: int) -> Any:
    """A factory from a class that takes only the arms, or a learner from a function of the cumulative losses."""
    problem = f"a function is called as make(arms, seed), or with the cumulative losses, unlike {given!r}"
    if not accepts(given, arms):
        raise ValueError(problem)
    if inspect.isclass(given):
        return functools.partial(_made_afresh, given)
    rule = Rule(given, np.zeros(arms))
    try:
        as_floats(rule.probabilities(), "its probabilities", (arms,))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{problem}: {error}") from error
    return rule


def _made_afresh(kind: Any, arms: int, seed: int) -> Any:
    """Not a copy of one example, whose runs would share any draws that it made at birth."""
    return Snapshot(kind(arms)).copy(Randomness(seed))


def _design(learner: Any) -> Any:
    """Equal for two of our new learners if they differ only in their seeds."""
    if isinstance(learner, CONVEX):
        return type(learner), repr(learner)
    return type(learner), learner.design() if hasattr(learner, "design") else None


def accepts(function: Any, *arguments: Any, **named: Any) -> bool:
    """Whether it can be called with these arguments."""
    try:
        inspect.signature(function).bind(*arguments, **named)
    except TypeError:
        return False
    return True
