"""Named algorithms, as recipes over the parts, and the one grammar of names: `KIND[:POTENTIAL][:OPTION=VALUE]...`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from hedgerow.domains.actions import ActionSet, Subsets
from hedgerow.domains.convex import Domain, Simplex
from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.baselines.fixed_share import FixedShare
from hedgerow.learners.baselines.index_policies import UCB, Thompson
from hedgerow.learners.combinatorial.combinatorial import Combinatorial
from hedgerow.learners.convex.perturbation import ObjectivePerturbation
from hedgerow.learners.convex.regularized import RegularizedLeader
from hedgerow.learners.core.roster import Members
from hedgerow.learners.core.tuning import Scale, Tuned, as_scale
from hedgerow.learners.experts.experts import Experts
from hedgerow.potentials.catalogue import find_potential
from hedgerow.support.checks import Seed, as_count

LEADER_SCALE = 1e-100
"""The least scale, at which a learner follows the leader."""


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What a named learner is made for. With no more said, each kind of learner chooses among the arms."""

    arms: int
    rounds: int | None = None
    experts: int | None = None
    """How many give advice. By default, one for each arm."""
    domain: Domain | None = None
    actions: ActionSet | None = None
    loss: str = "linear"
    lipschitz: float | None = None
    switches: int = 0
    """Of the rival."""
    best_loss: Callable[[], float | None] = lambda: None
    """Works out the rival's total loss, if that is known in advance."""
    seed: Seed = None


def _experts(problem: Problem, **options: Any) -> Experts:
    return Experts(problem.arms, seed=problem.seed, **options)


def _bandit(problem: Problem, **options: Any) -> Bandit:
    return Bandit(problem.arms, seed=problem.seed, **options)


def _advised(problem: Problem, **options: Any) -> BanditWithExperts:
    return BanditWithExperts(problem.experts or problem.arms, problem.arms, seed=problem.seed, **options)


def _regularized(problem: Problem, potential: str = "euclidean", scale: Scale = None) -> RegularizedLeader:
    domain = problem.domain or Simplex(problem.arms)
    return RegularizedLeader(domain, regularizer=potential, scale=scale, lipschitz=problem.lipschitz)


def _perturbed(problem: Problem, potential: str = "gamma", scale: Scale = None) -> ObjectivePerturbation:
    scale = as_scale(scale)
    return ObjectivePerturbation(
        problem.domain or Simplex(problem.arms), loss=problem.loss, noise=potential, seed=problem.seed,
        epsilon=2 / scale if isinstance(scale, float) else scale, lipschitz=problem.lipschitz or 1.0,
    )  # fmt: skip


def _combinatorial(problem: Problem, scale: Scale = None) -> Combinatorial:
    return Combinatorial(problem.actions or Subsets(problem.arms, 1), scale=scale, seed=problem.seed)


def _fixed_share(problem: Problem, scale: Scale = None, **options: Any) -> FixedShare:
    options = {"switches": max(problem.switches, 1), **options}
    return FixedShare(
        problem.arms, horizon=problem.rounds, scale=None if isinstance(scale, Tuned) else scale, **options
    )


class Recipe(NamedTuple):
    """How to make a kind of learner, the options that it has, and those that this name fixes."""

    make: Callable[..., Any]
    options: tuple[str, ...]
    fixed: Mapping[str, Any] = {}

    @property
    def free(self) -> list[str]:
        """The options that are left to choose."""
        return [option for option in self.options if option not in self.fixed]


_SMOOTHED = ("potential", "scale")
_FULL = (*_SMOOTHED, "discount")
_BANDIT = (*_FULL, "estimator", "floor")
_ADVISED = (*_BANDIT, "clip")
RECIPES = {
    "hedge": Recipe(_experts, _FULL, {"potential": "shannon"}),
    "exp3": Recipe(_bandit, _BANDIT, {"potential": "shannon"}),
    "tsallis-inf": Recipe(_bandit, _BANDIT, {"potential": "tsallis"}),
    "exp4": Recipe(_advised, _ADVISED, {"potential": "shannon"}),
    "ftl": Recipe(_experts, _FULL, {"potential": "shannon", "scale": LEADER_SCALE}),
    "experts": Recipe(_experts, _FULL),
    "bandit": Recipe(_bandit, _BANDIT),
    "bandit-with-experts": Recipe(_advised, _ADVISED),
    "ogd": Recipe(_regularized, _SMOOTHED, {"potential": "euclidean"}),
    "regularized-leader": Recipe(_regularized, _SMOOTHED),
    "objective-perturbation": Recipe(_perturbed, _SMOOTHED),
    "combinatorial": Recipe(_combinatorial, ("scale",)),
    "thompson": Recipe(lambda problem: Thompson(problem.arms, seed=problem.seed), ()),
    "ucb": Recipe(lambda problem: UCB(problem.arms), ()),
    "adahedge": Recipe(_experts, _SMOOTHED, {"potential": "shannon", "scale": None}),
    "fixed-share": Recipe(_fixed_share, ("scale", "share", "switches")),
}
"""The names that Python, `simulate` and `audit` share."""
_ALIASES = {"follow-the-leader": "ftl", "default": "bandit", "ucb1": "ucb", "ftrl": "regularized-leader"}


class UnknownLearner(ValueError):
    """A name that starts with no kind of learner."""


class Name(NamedTuple):
    """A name taken apart. Its options are as they were written."""

    text: str
    kind: str
    options: Mapping[str, Any]

    @classmethod
    def parse(cls, text: str) -> Name:
        """Read a name in any letter case, with underscores or hyphens. A potential alone stands for `Experts`."""
        kind, *parts = (part.strip() for part in text.lower().replace("_", "-").split(":"))
        if find_potential(kind) is not None:
            kind, parts = "experts", [kind, *parts]
        name = cls(text, _ALIASES.get(kind, kind), {})
        if name.kind not in RECIPES:
            raise UnknownLearner(f"unknown learner {text!r}; choose from {', '.join(RECIPES)}, or a potential")
        for part in parts:
            option, equals, value = part.rpartition("=")
            name = name.with_option(option.strip() if equals else "potential", value.strip())
        return name

    def leaves_open(self, option: str) -> bool:
        """Whether this option may still be set."""
        return option in RECIPES[self.kind].free and option not in self.options

    def with_option(self, option: str, value: Any) -> Name:
        """With one more option."""
        recipe = RECIPES[self.kind]
        if self.leaves_open(option):
            return self._replace(options={**self.options, option: value})
        if option in recipe.options:
            raise ValueError(f"the learner {self.text!r}: its {option} is already set")
        choices = f"choose from {', '.join(recipe.free)}" if recipe.free else "it has none"
        raise ValueError(f"the learner {self.text!r}: unknown option {option!r}; {choices}")

    def make(self, problem: Problem) -> Any:
        """A new learner."""
        recipe = RECIPES[self.kind]
        try:
            options = {option: _value(option, written, problem) for option, written in self.options.items()}
            return recipe.make(problem, **recipe.fixed, **options)
        except ValueError as error:
            raise ValueError(f"the learner {self.text!r}: {error}") from None


def _value(option: str, written: Any, problem: Problem) -> Any:
    if not isinstance(written, str) or option in ("potential", "estimator") or (option, written) == ("clip", "auto"):
        return written
    try:
        return int(written) if option == "switches" else float(written)
    except ValueError:
        if option == "scale" and written in ("self", "tuned", "best-loss"):
            return _tuning(written, problem)
        wanted = {"scale": "a number, tuned, best-loss or self", "clip": "a number or auto", "switches": "whole"}
        raise ValueError(f"{option} must be {wanted.get(option, 'a number')}, not {written!r}") from None


def _tuning(word: str, problem: Problem) -> Tuned | None:
    if word == "self":
        return None
    if problem.rounds is None:
        raise ValueError(f"scale={word} needs the number of rounds")
    if word == "tuned":
        return Tuned(horizon=problem.rounds)
    if (best := problem.best_loss()) is None:
        raise ValueError("there is no best loss that is known in advance")
    return Tuned(horizon=problem.rounds, best_loss=best)


def learner(
    name: str, arms: int, *, rounds: int | None = None, best_loss: float | None = None, experts: int | None = None,
    seed: Seed = None,
) -> Any:  # fmt: skip
    """The learner that `simulate` plays under this name, for losses in [0, 1].

    Args:
        name: A kind, then perhaps a potential and options, as in "bandit:frechet:scale=tuned".
        arms: How many it chooses among. A convex learner gets their simplex.
        rounds: For `scale=tuned`, and for "fixed-share".
        best_loss: For `scale=best-loss`.
        experts: How many advise it, if it takes advice. By default, as many as the arms.
        seed: For its draws.

    >>> hr.learner("hedge:scale=5", 3)
    Experts(3, potential=Shannon(), scale=5.0)
    """
    if not isinstance(name, str):
        raise ValueError(f"name must be text such as 'exp3', not {name!r}")
    arms, rounds = as_count(arms, "arms"), None if rounds is None else as_count(rounds, "rounds")
    problem = Problem(
        arms=arms, rounds=rounds, experts=experts, lipschitz=arms**0.5, best_loss=lambda: best_loss, seed=seed
    )
    return Name.parse(name).make(problem)


def Hedge(experts: Members, **options: Any) -> Experts:
    """Exponential weights: pᵢ ∝ exp(−Lᵢ / scale). Self-tuned, it is AdaHedge."""
    return Experts(experts, **RECIPES["hedge"].fixed, **options)


def Exp3(arms: Members, **options: Any) -> Bandit:
    """Exponential weights on importance-weighted losses (Auer, Cesa-Bianchi, Freund and Schapire)."""
    return Bandit(arms, **RECIPES["exp3"].fixed, **options)


def TsallisINF(arms: Members, **options: Any) -> Bandit:
    """The Tsallis regularizer at α = 1/2 on reduced-variance estimates (Zimmert and Seldin)."""
    return Bandit(arms, **RECIPES["tsallis-inf"].fixed, **options)


def EXP4(experts: Members, arms: Members, **options: Any) -> BanditWithExperts:
    """Exponential weights over experts who advise arms (Auer, Cesa-Bianchi, Freund and Schapire)."""
    return BanditWithExperts(experts, arms, **RECIPES["exp4"].fixed, **options)
