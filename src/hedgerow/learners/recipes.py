"""Named algorithms, as recipes over the parts. Each takes the options of the learner that it returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.core.roster import Members
from hedgerow.learners.experts.experts import Experts

LEADER_SCALE = 1e-100
"""The least scale, at which a learner follows the leader."""


class Recipe(NamedTuple):
    """A kind of learner, and the options that its name fixes."""

    learner: type
    options: Mapping[str, Any]

    def make(self, *members: Members, **options: Any) -> Any:
        return self.learner(*members, **self.options, **options)


RECIPES = {
    "hedge": Recipe(Experts, {"potential": "shannon"}),
    "exp3": Recipe(Bandit, {"potential": "shannon"}),
    "tsallis-inf": Recipe(Bandit, {"potential": "tsallis"}),
    "exp4": Recipe(BanditWithExperts, {"potential": "shannon"}),
    "ftl": Recipe(Experts, {"potential": "shannon", "scale": LEADER_SCALE}),
    "experts": Recipe(Experts, {}),
    "bandit": Recipe(Bandit, {}),
}
"""The names that Python, `simulate` and `audit` share."""
_ALIASES = {"follow-the-leader": "ftl"}


def plain_name(name: str) -> str:
    """A name as `RECIPES` spells it, from any letter case, and with underscores or hyphens."""
    name = name.lower().replace("_", "-")
    return _ALIASES.get(name, name)


def Hedge(experts: Members, **options: Any) -> Experts:
    """Exponential weights: pᵢ ∝ exp(−Lᵢ / scale). Self-tuned, it is AdaHedge."""
    return cast(Experts, RECIPES["hedge"].make(experts, **options))


def Exp3(arms: Members, **options: Any) -> Bandit:
    """Exponential weights on importance-weighted losses (Auer, Cesa-Bianchi, Freund and Schapire)."""
    return cast(Bandit, RECIPES["exp3"].make(arms, **options))


def TsallisINF(arms: Members, **options: Any) -> Bandit:
    """The Tsallis regularizer at α = 1/2 on reduced-variance estimates (Zimmert and Seldin)."""
    return cast(Bandit, RECIPES["tsallis-inf"].make(arms, **options))


def EXP4(experts: Members, arms: Members, **options: Any) -> BanditWithExperts:
    """Exponential weights over experts who advise arms (Auer, Cesa-Bianchi, Freund and Schapire)."""
    return cast(BanditWithExperts, RECIPES["exp4"].make(experts, arms, **options))
