"""The learners of a simulation: from a name, an example or a function, with what each guarantees."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.core.tuning import Tuned
from hedgerow.learners.experts.experts import Experts
from hedgerow.learners.recipes import LEADER_SCALE, RECIPES, plain_name
from hedgerow.potentials.base import Potential
from hedgerow.stability.subjects import Rule
from hedgerow.support.checks import Floats, Integers, as_floats, one_of

_OPTIONS = {Experts: ("scale", "discount"), Bandit: ("scale", "discount", "estimator", "floor")}
_PLAYABLE = {name: recipe for name, recipe in RECIPES.items() if recipe.learner in _OPTIONS}
LEARNERS = tuple(name if recipe.options else f"{name}:POTENTIAL" for name, recipe in _PLAYABLE.items())

BestLosses = Callable[[], Floats | None]
"""Works out the environment's curve of best losses, if that is known in advance."""


def named_learner(name: str, arms: int, rounds: int, best_losses: BestLosses) -> Any:
    """The learner that a name such as "bandit:frechet:scale=tuned" describes."""
    kind, *parts = (part.strip() for part in name.lower().split(":"))
    if (recipe := _PLAYABLE.get(plain_name(kind))) is None:
        raise ValueError(f"unknown learner {name!r}; choose from {', '.join(LEARNERS)}")
    learner, options = recipe.learner, dict(recipe.options)
    try:
        for part in parts:
            key, equals, text = part.rpartition("=")
            key = one_of(key, "option", _OPTIONS[learner]) if equals else "potential"
            if key in options:
                raise ValueError(f"its {key} is already set")
            options[key] = text if key in ("potential", "estimator") else _value(key, text, rounds, best_losses)
        return learner(arms, **options)
    except ValueError as error:
        raise ValueError(f"the learner {name!r}: {error}") from None


def _value(key: str, text: str, rounds: int, best_losses: BestLosses) -> float | Tuned:
    if (key, text) == ("scale", "tuned"):
        return Tuned(horizon=rounds)
    if (key, text) == ("scale", "best-loss"):
        if (best := best_losses()) is None:
            raise ValueError("an adaptive adversary has no best loss that is known in advance")
        return Tuned(horizon=rounds, best_loss=float(best[-1]))
    try:
        return float(text)
    except ValueError:
        wanted = "a number, tuned or best-loss" if key == "scale" else "a number"
        raise ValueError(f"{key} must be {wanted}, not {text!r}") from None


def is_factory(given: Any) -> bool:
    """Whether it makes learners, rather than being one."""
    return inspect.isclass(given) or (callable(given) and not hasattr(given, "update"))


class Contestant:
    """A learner that has played no round, and the means to make more of it."""

    def __init__(self, given: Any, arms: int, rounds: int, best_losses: BestLosses, seeds: Sequence[int]) -> None:
        if isinstance(given, str):
            given = named_learner(given, arms, rounds, best_losses)
        elif is_factory(given) and not accepts(given, arms, seed=0):
            given = _without_seed(given, arms)
        self._factory: Callable[..., Any] | None = given if is_factory(given) else None
        self.arms = arms
        self.example = example = given if self._factory is None else self.new(seeds[0])
        self.is_built_in = type(example) in (Bandit, Experts)
        """Whether every run starts as the same learner of ours. A subclass may have changed it, and so is not."""
        if self.is_built_in and self._factory is not None:
            design = _design(example)
            self.is_built_in = all(_design(self.new(seed)) == design for seed in seeds[1:])
        if isinstance(example, BanditWithExperts):
            raise ValueError("a BanditWithExperts needs advice, which no environment gives; use its run method")
        if isinstance(example, Potential):
            raise ValueError(f"{example!r} is a potential; give Experts or a Bandit made with it")
        if isinstance(example, Bandit | Experts):
            if example.certificate().rounds or getattr(example, "pending", 0) or getattr(example, "expired", 0):
                raise ValueError(f"{example!r} has already played; a simulation starts from a new learner")
            if len(example.probabilities()) != arms:
                raise ValueError(f"{example!r} does not fit an environment of {arms} arms")
        elif not (accepts(getattr(example, "probabilities", None)) and hasattr(example, "update")):
            raise ValueError(
                f"cannot simulate {example!r}; give Experts, a Bandit, one of the names {', '.join(LEARNERS)}, "
                "or an object with the methods probabilities() and update(losses)"
            )

    def new(self, seed: int) -> Any:
        """A learner of its own for one run."""
        if self._factory is not None:
            return self._factory(self.arms, seed=seed)
        learner = copy.deepcopy(self.example)
        if isinstance(learner, Bandit):
            learner.reseed(seed)
        return learner

    @property
    def feedback(self) -> str:
        """What it hears after a round: "full" or "bandit"."""
        if isinstance(self.example, Bandit):
            return "bandit"
        return one_of(getattr(self.example, "feedback", "full"), "feedback", ("full", "bandit"))

    def guarantees(self, marks: Integers, best_losses: Floats) -> Floats:
        """The bound on the expected regret after these rounds, given these best losses. NaN where none is known.

        Each is concave in the best loss, so it may be given the mean of a random one.
        """
        learner = self.example
        follows_the_leader = isinstance(learner, Experts) and learner.leader.fixed_scale == LEADER_SCALE
        if not self.is_built_in or follows_the_leader:
            return np.full(len(marks), np.nan)
        found = [learner.guarantee_after(*point) for point in zip(marks.tolist(), best_losses.tolist(), strict=True)]
        return np.minimum(np.array(found, dtype=np.float64), marks)


def _without_seed(given: Any, arms: int) -> Any:
    """A learner from a class that takes only the arms, or from a function of the cumulative losses."""
    problem = f"a function is called as make(arms, seed), or with the cumulative losses, unlike {given!r}"
    if not accepts(given, arms):
        raise ValueError(problem)
    if inspect.isclass(given):
        return given(arms)  # type: ignore[call-arg]
    rule = Rule(given, np.zeros(arms))
    try:
        as_floats(rule.probabilities(), "its probabilities", (arms,))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{problem}: {error}") from error
    return rule


def _design(learner: Any) -> Any:
    return learner.design() if type(learner) in (Bandit, Experts) else None


def accepts(function: Any, *arguments: Any, **named: Any) -> bool:
    """Whether it can be called with these arguments."""
    try:
        inspect.signature(function).bind(*arguments, **named)
    except TypeError:
        return False
    return True
