"""Theorem 4.3: bandits with experts, against EXP4 and epsilon-greedy."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.core.tuning import Tuned
from hedgerow.learners.recipes import EXP4
from hedgerow.potentials.base import Potential
from hedgerow.simulation.theorems.bandits import epsilon_greedy_options
from hedgerow.simulation.theorems.experiment import (
    NOISES,
    Algorithm,
    Bound,
    Case,
    Experiment,
    first_order_sweeps,
    in_rounds,
    root_bound,
)

_FEW_EXPERTS, _ARMS = 6, 3
_MANY_EXPERTS, _ALWAYS_WRONG = 400, 100
_BLOCK = 1000  # rounds of advice held at once


def _moving_arm(learner: BanditWithExperts, case: Case) -> float:
    """The good arm moves each round, and only the last expert knows where."""
    good, best = np.arange(case.rounds) % _ARMS, 0.2
    advice = (good[:, None] + [1, 2, 1, 2, 1, 0]) % _ARMS
    losses = np.where(np.arange(_ARMS) == good[:, None], best, 1.0)
    return float(learner.run(advice, losses).losses.sum()) - best * case.rounds


def _lone_dissent(learner: BanditWithExperts, case: Case) -> float:
    """Arm 1 always loses, and arm 0 in L* evenly spaced rounds. The last expert always advises arm 0.

    The first experts always advise arm 1, and the M others do so one at a time. Without a clip, the learner follows
    that one about once in M rounds, and each such loss exposes one expert only. So at any scale it pays about T/M,
    until T nears M². A clip never follows so light a vote.
    """
    dissenters, loss = _MANY_EXPERTS - _ALWAYS_WRONG - 1, 0.0
    for start in range(0, case.rounds, _BLOCK):
        rounds = np.arange(start, min(start + _BLOCK, case.rounds))
        advice = np.zeros((len(rounds), _MANY_EXPERTS), dtype=np.int8)
        advice[:, :_ALWAYS_WRONG] = 1
        advice[rounds - start, _ALWAYS_WRONG + rounds % dissenters] = 1
        losses = np.ones((len(rounds), 2))
        losses[:, 0] = rounds * case.best_loss % case.rounds < case.best_loss
        loss += float(learner.run(advice, losses).losses.sum())
    return loss - case.best_loss


def _unclipped(experts: int, potential: Potential | str, case: Case, seed: int) -> BanditWithExperts:
    return BanditWithExperts(experts, case.arms, potential=potential, scale=Tuned(horizon=case.rounds), seed=seed)


def _clipped(potential: Potential | str, case: Case, seed: int) -> BanditWithExperts:
    tuned = Tuned(best_loss=case.best_loss)
    return BanditWithExperts(_MANY_EXPERTS, case.arms, potential=potential, clip="auto", scale=tuned, seed=seed)


def _exp4_for_best_loss(case: Case, seed: int) -> BanditWithExperts:
    """The usual scale, with L* in place of T."""
    return EXP4(_MANY_EXPERTS, case.arms, scale=Tuned(horizon=case.best_loss), seed=seed)


def _self_tuned_exp4(case: Case, seed: int) -> BanditWithExperts:
    return EXP4(_MANY_EXPERTS, case.arms, seed=seed)


def _epsilon_greedy(case: Case, seed: int) -> BanditWithExperts:
    return EXP4(_FEW_EXPERTS, case.arms, seed=seed, **epsilon_greedy_options(_FEW_EXPERTS, case))


def _clipped_bound(noise: Potential, case: Case) -> float:
    complexity = (case.arms - 1) * noise.constants(_MANY_EXPERTS).complexity
    return 4.2 * math.cbrt(complexity * case.best_loss**2) + 9.3 * complexity


def experiments() -> Iterator[Experiment]:
    yield Experiment(
        theorem="4.3(1)",
        problem="bandits with experts",
        method="a perturbed leader",
        sequence="The good arm of three moves each round, and one expert of six knows where.",
        play=_moving_arm,
        sweeps=(in_rounds(_ARMS),),
        algorithms=tuple(
            Algorithm(
                name,
                partial(_unclipped, _FEW_EXPERTS, noise),
                Bound("√(2 C K T)", partial(root_bound, 2 * noise.constants(_FEW_EXPERTS).complexity * _ARMS)),
            )
            for name, noise in NOISES.items()
        ),
        controls=(Algorithm("epsilon-greedy", _epsilon_greedy),),
        rivals=(Algorithm("EXP4 tuned to T", partial(_unclipped, _FEW_EXPERTS, "shannon")),),
    )
    formula = "4.2 ((K − 1) C L*²)^⅓ + 9.3 (K − 1) C"
    yield Experiment(
        theorem="4.3(2)",
        problem="bandits with experts",
        method="a clipped leader",
        sequence="Of 400 experts, 100 always advise the worse of two arms, 299 do so in turn, and one never does.",
        play=_lone_dissent,
        sweeps=first_order_sweeps(2, 40, (150, 450, 1350), exponent=2 / 3),
        algorithms=tuple(
            Algorithm(name, partial(_clipped, noise), Bound(formula, partial(_clipped_bound, noise)))
            for name, noise in NOISES.items()
        ),
        controls=(
            Algorithm("EXP4 tuned to L*", _exp4_for_best_loss),
            Algorithm("EXP4 tuned to T", partial(_unclipped, _MANY_EXPERTS, "shannon")),
            Algorithm("self-tuned EXP4", _self_tuned_exp4),
        ),
    )
