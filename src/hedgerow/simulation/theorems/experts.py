"""Theorem 3.6: the perturbed leader over experts, against Hedge."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from hedgerow.learners.core.tuning import Tuned
from hedgerow.learners.experts.experts import Experts
from hedgerow.learners.recipes import LEADER_SCALE, Hedge
from hedgerow.potentials.base import Potential
from hedgerow.simulation.theorems.experiment import (
    NOISES,
    Algorithm,
    Bound,
    Case,
    Experiment,
    first_order_bound,
    first_order_sweeps,
    regret_in_turns,
)

_EXPERTS = 8


def _for_best_loss(potential: Potential | str, case: Case, seed: int) -> Experts:
    return Experts(case.arms, potential=potential, scale=Tuned(best_loss=case.best_loss))


def _hedge_for_horizon(case: Case, seed: int) -> Experts:
    return Hedge(case.arms, scale=Tuned(horizon=case.rounds))


def _hedge(scale: float | None, case: Case, seed: int) -> Experts:
    return Hedge(case.arms, scale=scale)


def _self_tuned_bound(case: Case) -> float:
    complexity = math.log(case.arms)
    return 2 * math.sqrt(complexity * case.best_loss) + 4 * complexity + 2


def experiments() -> Iterator[Experiment]:
    exact = partial(Algorithm, runs_per_seed=0)  # the loss of the weights is known without a draw
    perturbed = [
        exact(
            name,
            partial(_for_best_loss, noise),
            Bound("√(2 C L*) + C", partial(first_order_bound, noise.constants(_EXPERTS).complexity)),
        )
        for name, noise in NOISES.items()
    ]
    self_tuned = exact("self-tuned Hedge", partial(_hedge, None), Bound("2 √(C L*) + 4 C + 2", _self_tuned_bound))
    yield Experiment(
        theorem="3.6",
        problem="experts",
        method="a perturbed leader",
        sequence="Eight experts take turns to lose, then one stops.",
        play=regret_in_turns,
        sweeps=first_order_sweeps(_EXPERTS, 200, (50, 200, 800), horizons=(2000, 20_000, 200_000)),
        algorithms=(*perturbed, self_tuned),
        controls=(
            exact("Hedge tuned to T", _hedge_for_horizon),
            exact("follow-the-leader", partial(_hedge, LEADER_SCALE)),
        ),
        rivals=(exact("Hedge tuned to L*", partial(_for_best_loss, "shannon")),),
    )
