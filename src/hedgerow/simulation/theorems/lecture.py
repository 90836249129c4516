"""The lecture's two theorems: the regularized and the perturbed leader, against the plain one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from hedgerow.domains.actions import Subsets
from hedgerow.domains.convex import Ball, Simplex
from hedgerow.learners.combinatorial.combinatorial import Combinatorial
from hedgerow.learners.convex.regularized import RegularizedLeader
from hedgerow.learners.core.tuning import Tuned
from hedgerow.simulation.environments import Turns
from hedgerow.simulation.theorems.experiment import (
    Algorithm,
    Bound,
    Case,
    Experiment,
    in_rounds,
    regret_to_best_arm,
    root_bound,
)
from hedgerow.support.checks import Floats

_EXPERTS = 8
_ITEMS, _CHOSEN = 4, 2


def _halves(case: Case) -> Floats:
    """Two halves of the arms take turns for four fifths of the run."""
    return Turns(case.arms, 2 * case.rounds // 5, 2).rows(0, case.rounds)


def _in_the_disc(learner: RegularizedLeader, case: Case) -> float:
    gradients = _halves(case) @ [[1.0, 0.0], [-1.0, 0.0]]
    return float(learner.run(gradients).losses.sum() + np.linalg.norm(gradients.sum(axis=0)))


def _over_experts(learner: RegularizedLeader, case: Case) -> float:
    return regret_to_best_arm(learner, _halves(case))


def _over_subsets(learner: Combinatorial, case: Case) -> float:
    losses = _halves(case)
    losses[:, 1] = losses[:, 3]  # so that the best two items are alike
    return float(learner.run(losses).losses.sum() - _CHOSEN * losses[:, 3].sum())


def _regularized(domain: Ball | Simplex, regularizer: str, case: Case, seed: int) -> RegularizedLeader:
    return RegularizedLeader(domain, regularizer=regularizer, scale=Tuned(horizon=case.rounds))


def _leader(domain: Ball | Simplex, case: Case, seed: int) -> RegularizedLeader:
    return RegularizedLeader(domain, regularizer=None)


def _perturbed_as_printed(case: Case, seed: int) -> Combinatorial:
    scale = math.sqrt(_ITEMS * case.rounds / (2 * (1 + math.log(_ITEMS))))
    return Combinatorial(Subsets(_ITEMS, _CHOSEN), scale=scale, seed=seed)


def _perturbed(case: Case, seed: int) -> Combinatorial:
    return Combinatorial(Subsets(_ITEMS, _CHOSEN), scale=Tuned(horizon=case.rounds), seed=seed)


def _best_subset_so_far(case: Case, seed: int) -> Combinatorial:
    """This much noise only breaks ties."""
    return Combinatorial(Subsets(_ITEMS, _CHOSEN), scale=1e-6, seed=seed)


def experiments() -> Iterator[Experiment]:
    exact = partial(Algorithm, runs_per_seed=0)
    horizons = (4000, 16_000, 64_000)
    bound = Bound("D G √T", partial(root_bound, 1))
    yield Experiment(
        theorem="lecture-1",
        problem="linear losses",
        method="gradient descent",
        sequence="In the unit disc, the gradient flips in each round, then settles.",
        play=_in_the_disc,
        sweeps=(in_rounds(2, horizons),),
        algorithms=(exact("gradient descent", partial(_regularized, Ball(2), "euclidean"), bound),),
        controls=(exact("follow-the-leader", partial(_leader, Ball(2))),),
    )
    bound = Bound("√(T ln N / 2)", partial(root_bound, math.log(_EXPERTS) / 2))
    yield Experiment(
        theorem="lecture-1",
        problem="experts",
        method="exponential weights",
        sequence="Two halves of eight experts take turns to lose, then one expert stops.",
        play=_over_experts,
        sweeps=(in_rounds(_EXPERTS, horizons),),
        algorithms=(exact("Hedge", partial(_regularized, Simplex(_EXPERTS), "shannon"), bound),),
        controls=(exact("follow-the-leader", partial(_leader, Simplex(_EXPERTS))),),
    )
    printed = Bound("2m √(2 T N (1 + ln N))", partial(root_bound, 8 * _CHOSEN**2 * _ITEMS * (1 + math.log(_ITEMS))))
    reach = _CHOSEN * (1 + math.log(_ITEMS / (2 * _CHOSEN)))
    sharper = Bound("m √(2 A T), with A = m (1 + ln(N/2m))", partial(root_bound, 2 * _CHOSEN**2 * reach))
    yield Experiment(
        theorem="lecture-2",
        problem="subsets",
        method="a perturbed leader",
        sequence="Two pairs of items take turns to lose, then one pair stops. The learner picks two items.",
        play=_over_subsets,
        sweeps=(in_rounds(_ITEMS, horizons),),
        algorithms=(
            Algorithm("the lecture's tuning", _perturbed_as_printed, printed, runs_per_seed=2),
            Algorithm("Tuned", _perturbed, sharper, runs_per_seed=2),
        ),
        controls=(Algorithm("follow-the-leader", _best_subset_so_far),),
    )
