"""Named algorithms, as recipes over the parts. Each takes the options of the learner that it returns."""

from __future__ import annotations

from typing import Any

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.core.roster import Members
from hedgerow.learners.experts.experts import Experts


def Hedge(experts: Members, **options: Any) -> Experts:
    """Exponential weights: pᵢ ∝ exp(−Lᵢ / scale). Self-tuned, it is AdaHedge."""
    return Experts(experts, potential="shannon", **options)


def Exp3(arms: Members, **options: Any) -> Bandit:
    """Exponential weights on importance-weighted losses (Auer, Cesa-Bianchi, Freund and Schapire)."""
    return Bandit(arms, potential="shannon", **options)


def TsallisINF(arms: Members, **options: Any) -> Bandit:
    """The Tsallis regularizer at α = 1/2 on reduced-variance estimates (Zimmert and Seldin)."""
    return Bandit(arms, potential="tsallis", **options)


def EXP4(experts: Members, arms: Members, **options: Any) -> BanditWithExperts:
    """Exponential weights over experts who advise arms (Auer, Cesa-Bianchi, Freund and Schapire)."""
    return BanditWithExperts(experts, arms, potential="shannon", **options)
