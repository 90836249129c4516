"""Theorem 4.2: bandits, against Exp3 and epsilon-greedy."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.core.tuning import Tuned
from hedgerow.learners.recipes import LEADER_SCALE, Exp3
from hedgerow.potentials.base import Potential
from hedgerow.potentials.regularizers import LogBarrier, Tsallis
from hedgerow.simulation.theorems.experiment import (
    NOISES,
    Algorithm,
    Bound,
    Case,
    Experiment,
    Sweep,
    first_order_sweeps,
    in_rounds,
    root_bound,
)

_ARMS = 4
_ENTRIES = 2**18  # in one block of losses
_TSALLIS_FORMULA = "√(2 T (N − N^α) / (α (1 − α)))"


def _steady(best: float, learner: Bandit, case: Case) -> float:
    """The last arm always loses `best`, and the others 1. A learner that does not smooth evens out their losses."""
    block = np.ones((min(case.rounds, _ENTRIES // case.arms), case.arms))
    block[:, -1] = best
    loss = sum(learner.run(block[: case.rounds - start]).losses.sum() for start in range(0, case.rounds, len(block)))
    return float(loss) - best * case.rounds


def _steady_at_best_loss(learner: Bandit, case: Case) -> float:
    return _steady(case.best_loss / case.rounds, learner, case)


def _for_horizon(potential: Potential | str, case: Case, seed: int) -> Bandit:
    return Bandit(case.arms, potential=potential, estimator="importance", scale=Tuned(horizon=case.rounds), seed=seed)


def _barrier(case: Case, seed: int) -> Bandit:
    tuned = Tuned(horizon=case.rounds, best_loss=case.best_loss)
    return Bandit(case.arms, potential=LogBarrier(), scale=tuned, seed=seed)


def _exp3_for_best_loss(case: Case, seed: int) -> Bandit:
    """The usual scale, with L* in place of T."""
    return Exp3(case.arms, scale=Tuned(horizon=case.best_loss), seed=seed)


def epsilon_greedy_options(experts: int, case: Case) -> dict[str, Any]:
    """Follow the leader, but explore a share (K ln N / T)^⅓ of the rounds, as the textbook tunes it."""
    share = math.cbrt(case.arms * math.log(experts) / case.rounds)
    return {"scale": LEADER_SCALE, "floor": share / case.arms}


def _epsilon_greedy(case: Case, seed: int) -> Bandit:
    return Exp3(case.arms, seed=seed, **epsilon_greedy_options(case.arms, case))


def _tsallis_bound(alpha: float, case: Case) -> float:
    return root_bound(2 * (case.arms - case.arms**alpha) / (alpha * (1 - alpha)), case)


def _barrier_bound(case: Case) -> float:
    reach = (case.arms - 1) * math.log(case.rounds)
    return math.sqrt(2 * reach * (case.best_loss + 1)) + reach / 2 + 1


def _tsallis(alpha: float) -> Algorithm:
    bound = Bound(_TSALLIS_FORMULA, partial(_tsallis_bound, alpha))
    return Algorithm(f"Tsallis({alpha})", partial(_for_horizon, Tsallis(alpha)), bound)


def experiments() -> Iterator[Experiment]:
    exp3 = Algorithm("Exp3 tuned to T", partial(_for_horizon, "shannon"))
    few_arms = partial(
        Experiment,
        sequence="One of four arms loses 0.2 in each round, and the rest 1.",
        play=partial(_steady, 0.2),
        sweeps=(in_rounds(_ARMS),),
        controls=(Algorithm("epsilon-greedy", _epsilon_greedy),),
    )
    yield few_arms(
        theorem="4.2(1)",
        problem="bandits",
        method="a perturbed leader",
        algorithms=tuple(
            Algorithm(
                name,
                partial(_for_horizon, noise),
                Bound("√(2 C N T)", partial(root_bound, 2 * noise.constants(_ARMS).complexity * _ARMS)),
            )
            for name, noise in NOISES.items()
        ),
        rivals=(exp3,),
    )
    yield few_arms(
        theorem="4.2(2)",
        problem="bandits",
        method="the Tsallis regularizer",
        algorithms=tuple(_tsallis(alpha) for alpha in (0.5, 0.25, 0.75)),
    )
    # Tsallis saves Exp3's factor of √(ln N), which outweighs its larger constant only among thousands of arms.
    yield Experiment(
        theorem="4.2(2)",
        problem="many arms",
        method="the Tsallis regularizer",
        sequence="One of N arms never loses, and the rest always do, for 16 N rounds.",
        play=partial(_steady, 0.0),
        sweeps=(Sweep("N", 1.0, {arms: Case(16 * arms, arms) for arms in (256, 1024, 4096)}),),
        algorithms=(_tsallis(0.5),),
        controls=(exp3,),
    )
    bound = Bound("√(2 A (L* + 1)) + A/2 + 1, with A = (N − 1) ln T", _barrier_bound)
    yield Experiment(
        theorem="4.2(3)",
        problem="bandits",
        method="the log-barrier",
        sequence="One of four arms loses L*/T in each round, and the rest 1.",
        play=_steady_at_best_loss,
        sweeps=first_order_sweeps(_ARMS, 100, (200, 800, 3200), horizons=(2000, 20_000, 200_000)),
        algorithms=(Algorithm("log-barrier", _barrier, bound, runs_per_seed=4),),
        controls=(exp3,),
        rivals=(Algorithm("Exp3 tuned to L*", _exp3_for_best_loss, runs_per_seed=4),),
    )
