"""The learners of a simulation: from a name, an example or a function, with what each guarantees."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hedgerow.learners.bandits import bounds
from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.core.leader_kernels import OFFSETS
from hedgerow.learners.core.tuning import Tuned
from hedgerow.learners.experts.bounds import Seen, fixed_guarantee, self_tuned_guarantee
from hedgerow.learners.experts.experts import Experts
from hedgerow.potentials.base import Potential
from hedgerow.stability.subjects import Rule
from hedgerow.support.checks import Floats, Integers, as_floats, one_of

_LEADER_SCALE = 1e-100
_RECIPES: dict[str, tuple[type, dict[str, Any]]] = {
    "hedge": (Experts, {"potential": "shannon"}),
    "exp3": (Bandit, {"potential": "shannon"}),
    "tsallis-inf": (Bandit, {"potential": "tsallis"}),
    "ftl": (Experts, {"potential": "shannon", "scale": _LEADER_SCALE}),
    "experts": (Experts, {}),
    "bandit": (Bandit, {}),
}
_OPTIONS = {Experts: ("scale", "discount"), Bandit: ("scale", "discount", "estimator", "floor")}
LEARNERS = ("hedge", "exp3", "tsallis-inf", "ftl", "experts:POTENTIAL", "bandit:POTENTIAL")

BestLosses = Callable[[], Floats | None]
"""Works out the environment's curve of best losses, if that is known in advance."""


def named_learner(name: str, arms: int, rounds: int, best_losses: BestLosses) -> Any:
    """The learner that a name such as "bandit:frechet:scale=tuned" describes."""
    kind, *parts = (part.strip() for part in name.lower().split(":"))
    if (recipe := _RECIPES.get(kind.replace("_", "-"))) is None:
        raise ValueError(f"unknown learner {name!r}; choose from {', '.join(LEARNERS)}")
    learner, options = recipe[0], dict(recipe[1])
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
        raise ValueError(f"{key} must be a number{', tuned or best-loss' * (key == 'scale')}, not {text!r}") from None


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
            learner._generator.bit_generator.state = np.random.PCG64(seed).state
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
        promise = self._promise()
        found = [promise(*point) for point in zip(marks.tolist(), best_losses.tolist(), strict=True)]
        return np.minimum(np.array(found, dtype=np.float64), marks)

    def _promise(self) -> Callable[[int, float], float | None]:
        learner, arms = self.example, self.arms
        if not self.is_built_in or learner._leader.state.discount < 1:
            return lambda rounds, best: None
        scale = None if learner._leader.self_tuned else learner.scale
        if isinstance(learner, Bandit):
            setting = learner._setting()
            return lambda rounds, best: bounds.guarantee(setting, scale, rounds, best)
        potential, offset = learner.potential, float(learner._leader.table[OFFSETS].max())

        def promise(rounds: int, best: float) -> float | None:
            worst = Seen(rounds, best, 1.0, rounds, rounds, offset)
            if scale is None:
                return self_tuned_guarantee(potential, arms, worst)
            return fixed_guarantee(potential, arms, scale, worst) if scale > _LEADER_SCALE else None

        return promise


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
    """All that a new learner's runs depend on, but for its draws."""
    if type(learner) not in (Bandit, Experts):
        return None
    leader, setting = learner._leader, learner._setting() if isinstance(learner, Bandit) else None
    scale = None if leader.self_tuned else learner.scale
    return learner.potential, scale, float(leader.state.discount), leader.table[OFFSETS].tobytes(), setting


def accepts(function: Any, *arguments: Any, **named: Any) -> bool:
    """Whether it can be called with these arguments."""
    try:
        inspect.signature(function).bind(*arguments, **named)
    except TypeError:
        return False
    return True
