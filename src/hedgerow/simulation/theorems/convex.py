"""Theorem 3.2 and Corollary 3.3: objective perturbation, against gradient descent."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from hedgerow.domains.convex import Ball, Simplex
from hedgerow.learners.convex.perturbation import ObjectivePerturbation
from hedgerow.learners.convex.regularized import RegularizedLeader
from hedgerow.learners.core.tuning import Tuned
from hedgerow.simulation.theorems.experiment import (
    Algorithm,
    Bound,
    Case,
    Experiment,
    first_order_bound,
    first_order_sweeps,
    regret_in_turns,
)

_FORMULAS = {"gamma": "√(2 C L*) + C", "gaussian": "√(2 C L*) + 1.6 C + B"}
_LIPSCHITZ, _CURVATURE = 4, 2  # of square losses in the unit disc, with features and targets of size at most 1


def _least_squares(learner: Any, case: Case) -> float:
    """The residuals cancel in every four rounds, so the best point is known, and their squares sum to the best loss."""
    rounds = np.arange(case.rounds)
    features = np.eye(2)[rounds % 2]
    targets = features @ [0.6, -0.6] + math.sqrt(case.best_loss / case.rounds) * (-1.0) ** (rounds // 2)
    if isinstance(learner, ObjectivePerturbation):
        return float(learner.run(features, targets).losses.sum()) - case.best_loss
    loss = 0.0
    for row, target in zip(features, targets, strict=True):  # the others learn from the gradient at their own point
        error = row @ learner.choose() - target
        learner.update(2 * error * row)
        loss += error**2
    return float(loss) - case.best_loss


def _perturbed(domain: Ball | Simplex, case: Case, seed: int, **options: Any) -> ObjectivePerturbation:
    tuned = Tuned(best_loss=case.best_loss)
    return ObjectivePerturbation(domain, epsilon=tuned, delta=1 / case.rounds, seed=seed, **options)


def _descent_for_horizon(domain: Ball | Simplex, lipschitz: float, case: Case, seed: int) -> RegularizedLeader:
    return RegularizedLeader(domain, scale=Tuned(horizon=case.rounds), lipschitz=lipschitz)


def _descent_for_best_loss(domain: Ball | Simplex, lipschitz: float, case: Case, seed: int) -> RegularizedLeader:
    """The usual step, with L* in place of T."""
    return RegularizedLeader(domain, scale=Tuned(horizon=case.best_loss), lipschitz=lipschitz)


def _leader(case: Case, seed: int) -> RegularizedLeader:
    return RegularizedLeader(Simplex(2), regularizer=None)


def _bound(noise: str, lipschitz: float, curvature: float, tails: int, case: Case) -> float:
    """In the unit ball, with δ = 1/T. The noise along a square loss's gradient has two tails to cover."""
    if noise == "gamma":
        return first_order_bound(case.arms * lipschitz + curvature / 2, case)
    quantile = -ndtri(1 / (tails * case.rounds))
    complexity = (quantile + math.sqrt(quantile**2 + 2)) / 2 * math.sqrt(case.arms) * lipschitz + curvature / 2
    return float(first_order_bound(complexity, case) + 0.6 * complexity + 2 * lipschitz)


def _square_losses() -> Experiment:
    make = partial(_perturbed, Ball(2), loss="square", lipschitz=_LIPSCHITZ, curvature=_CURVATURE)
    for_horizon = partial(_descent_for_horizon, Ball(2), _LIPSCHITZ)
    for_best_loss = partial(_descent_for_best_loss, Ball(2), _LIPSCHITZ)
    return Experiment(
        theorem="3.2",
        problem="convex losses",
        method="objective perturbation",
        sequence="Least squares in the unit disc, with residuals sized to give the best loss.",
        play=_least_squares,
        sweeps=first_order_sweeps(2, 25, (100, 400, 1600)),
        algorithms=tuple(
            Algorithm(
                f"{noise.title()} noise",
                partial(make, noise=noise),
                Bound(formula, partial(_bound, noise, _LIPSCHITZ, _CURVATURE, 2)),
                runs_per_seed=2,
            )
            for noise, formula in _FORMULAS.items()
        ),
        controls=(Algorithm("gradient descent tuned to T", for_horizon, runs_per_seed=0),),
        rivals=(Algorithm("gradient descent tuned to L*", for_best_loss, runs_per_seed=0),),
    )


def _linear_losses() -> Experiment:
    for_horizon = partial(_descent_for_horizon, Simplex(2), 1)
    for_best_loss = partial(_descent_for_best_loss, Simplex(2), 1)
    return Experiment(
        theorem="3.3",
        problem="linear losses",
        method="objective perturbation",
        sequence="Two coordinates take turns to lose, then one stops.",
        play=regret_in_turns,
        sweeps=first_order_sweeps(2, 200, (200, 800, 3200)),
        algorithms=tuple(
            Algorithm(
                f"{noise.title()} noise",
                partial(_perturbed, Simplex(2), noise=noise),
                Bound(formula, partial(_bound, noise, 1, 0, 1)),
                runs_per_seed=4,
            )
            for noise, formula in _FORMULAS.items()
        ),
        controls=(
            Algorithm("gradient descent tuned to T", for_horizon, runs_per_seed=0),
            Algorithm("follow-the-leader", _leader, runs_per_seed=0),
        ),
        rivals=(Algorithm("gradient descent tuned to L*", for_best_loss, runs_per_seed=0),),
    )


def experiments() -> Iterator[Experiment]:
    yield _square_losses()
    yield _linear_losses()
