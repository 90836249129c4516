"""Each theorem of the two papers as an experiment: a tuned learner, a hard sequence, and a bound with constants.

The bounds are written out here, apart from the learners' own certificates, so that each checks the other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from hedgerow.domains.actions import Subsets
from hedgerow.domains.convex import Ball, Simplex
from hedgerow.learners.bandits.advice.with_experts import BanditWithExperts
from hedgerow.learners.bandits.arms.bandit import Bandit
from hedgerow.learners.combinatorial.combinatorial import Combinatorial
from hedgerow.learners.convex.perturbation import ObjectivePerturbation
from hedgerow.learners.convex.regularized import RegularizedLeader
from hedgerow.learners.core.tuning import Tuned
from hedgerow.learners.experts.experts import Experts
from hedgerow.potentials.base import Potential
from hedgerow.potentials.perturbations import Frechet, Gamma, Gumbel, Pareto, Weibull
from hedgerow.potentials.regularizers import LogBarrier, Tsallis
from hedgerow.simulation.environments import Turns
from hedgerow.support.checks import Floats

NOISES = (Gamma(), Gumbel(), Frechet(), Weibull(0.75), Pareto())
_LONG_RUN = 12_000  # of the first-order experiments, which vary the best loss alone


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One algorithm of one theorem. Its size is the number of rounds T, or the best loss L*."""

    theorem: str
    algorithm: str
    formula: str
    variable: str
    sizes: tuple[int, ...]
    exponent: float = 0.5
    bound: Callable[[int], float]
    regret: Callable[[int, float, int], float]
    """Of one run, given its size, the factor by which the theorem's scale is multiplied, and a seed."""
    runs_per_seed: int = 1
    """More where runs are cheap and noisy. 0 means that nothing is random, so one run is enough."""
    needs_smoothing: bool = True
    """Whether follow-the-leader breaks the bound, so that too small a scale must break it too."""


def _tuned(make: Callable[..., Any], tuned: Tuned, factor: float) -> Any:
    return make(scale=tuned if factor == 1 else factor * make(scale=tuned).scale)


def _regret(learner: Any, losses: Floats, best: float | None = None) -> float:
    return float(learner.run(losses).losses.sum() - (losses.sum(axis=0).min() if best is None else best))


def _first_order(complexity: float, best_loss: int) -> float:
    return math.sqrt(2 * complexity * best_loss) + complexity


def _steady(rounds: int, arms: int, best: float) -> Floats:
    """The last arm always loses `best`, and the others 1. A learner that does not smooth evens out their losses."""
    losses = np.ones((rounds, arms))
    losses[:, -1] = best
    return losses


def _perturbed(make: Callable[..., ObjectivePerturbation], best_loss: int, factor: float) -> ObjectivePerturbation:
    tuned = Tuned(best_loss=best_loss)
    return make(epsilon=tuned if factor == 1 else make(epsilon=tuned).epsilon / factor)


def _objective_bound(noise: str, dim: int, lipschitz: float, curvature: float, tail: float, best_loss: int) -> float:
    """On the unit ball, with δ = 1/T. `tail` is the δ-quantile of the noise along the next gradient."""
    if noise == "gamma":
        return _first_order(dim * lipschitz + curvature / 2, best_loss)
    complexity = (tail + math.sqrt(tail**2 + 2)) / 2 * math.sqrt(dim) * lipschitz + curvature / 2
    return _first_order(complexity, best_loss) + 0.6 * complexity + 2 * lipschitz


def _square_losses(noise: str, best_loss: int, factor: float, seed: int) -> float:
    rounds = np.arange(_LONG_RUN)
    features = np.eye(2)[rounds % 2]
    targets = features @ [0.4, -0.4] + math.sqrt(best_loss / _LONG_RUN) * (-1.0) ** (rounds // 2)
    options: dict[str, Any] = {"loss": "square", "noise": noise, "lipschitz": 4, "curvature": 2, "seed": seed}
    learner = _perturbed(partial(ObjectivePerturbation, Ball(2), delta=1 / _LONG_RUN, **options), best_loss, factor)
    return float(learner.run(features, targets).losses.sum()) - best_loss


def _linear_losses(noise: str, best_loss: int, factor: float, seed: int) -> float:
    make = partial(ObjectivePerturbation, Simplex(2), noise=noise, delta=1 / _LONG_RUN, seed=seed)
    return _regret(_perturbed(make, best_loss, factor), Turns(2, best_loss, 2).rows(0, _LONG_RUN))


def _objective_perturbation() -> Iterator[Experiment]:
    formulas = {"gamma": "√(2 C L*) + C", "gaussian": "√(2 C L*) + 1.6 C + B"}
    for noise, formula in formulas.items():
        yield Experiment(
            theorem="3.2", algorithm=f"{noise.title()} noise, square loss", formula=formula, variable="L*",
            sizes=(200, 800, 3200), bound=partial(_objective_bound, noise, 2, 4, 2, -ndtri(0.5 / _LONG_RUN)),
            regret=partial(_square_losses, noise), needs_smoothing=False,
        )  # fmt: skip
    for noise, formula in formulas.items():
        yield Experiment(
            theorem="3.3", algorithm=f"{noise.title()} noise, linear loss", formula=formula, variable="L*",
            sizes=(200, 800, 3200), bound=partial(_objective_bound, noise, 2, 1, 0, -ndtri(1 / _LONG_RUN)),
            regret=partial(_linear_losses, noise), runs_per_seed=8,
        )  # fmt: skip


def _experts(potential: Potential, best_loss: int, factor: float, seed: int) -> float:
    learner = _tuned(partial(Experts, 8, potential=potential), Tuned(best_loss=best_loss), factor)
    return _regret(learner, Turns(8, best_loss, 8).rows(0, _LONG_RUN))


def _bandit(potential: Potential, rounds: int, factor: float, seed: int) -> float:
    make = partial(Bandit, 4, potential=potential, estimator="importance", seed=seed)
    return _regret(_tuned(make, Tuned(horizon=rounds), factor), _steady(rounds, 4, 0.5))


def _barrier(best_loss: int, factor: float, seed: int) -> float:
    make = partial(Bandit, 4, potential=LogBarrier(), seed=seed)
    learner = _tuned(make, Tuned(horizon=_LONG_RUN, best_loss=best_loss), factor)
    return _regret(learner, _steady(_LONG_RUN, 4, best_loss / _LONG_RUN))


def _advised(learner: BanditWithExperts, rounds: int, best: float) -> float:
    """Six experts advise three arms. The good arm moves each round, and only the last expert knows where."""
    good = np.arange(rounds) % 3
    advice = (good[:, None] + [1, 2, 1, 2, 1, 0]) % 3
    return float(learner.run(advice, np.where(np.arange(3) == good[:, None], best, 1.0)).losses.sum()) - best * rounds


def _unclipped(potential: Potential, rounds: int, factor: float, seed: int) -> float:
    make = partial(BanditWithExperts, 6, 3, potential=potential, seed=seed)
    return _advised(_tuned(make, Tuned(horizon=rounds), factor), rounds, 0.5)


def _clipped(potential: Potential, best_loss: int, factor: float, seed: int) -> float:
    make = partial(BanditWithExperts, 6, 3, potential=potential, seed=seed)
    learner = make(clip="auto", scale=Tuned(best_loss=best_loss))
    if factor != 1:
        learner = make(clip=learner.clip, scale=factor * learner.scale)
    return _advised(learner, _LONG_RUN, best_loss / _LONG_RUN)


def _root(coefficient: float, rounds: int) -> float:
    return math.sqrt(coefficient * rounds)


def _barrier_bound(best_loss: int) -> float:
    reach = 3 * math.log(_LONG_RUN)
    return math.sqrt(2 * reach * (best_loss + 1)) + reach / 2 + 1


def _clipped_bound(complexity: float, best_loss: int) -> float:
    return 4.2 * math.cbrt(2 * complexity * best_loss**2) + 9.3 * 2 * complexity


def _potentials() -> Iterator[Experiment]:
    horizons, best_losses = (750, 3000, 12_000), (200, 800, 3200)
    for noise in NOISES:
        yield Experiment(
            theorem="3.6", algorithm=_name(noise), formula="√(2 C L*) + C", variable="L*", sizes=(50, 200, 800),
            bound=partial(_first_order, noise.constants(8).complexity), regret=partial(_experts, noise),
            runs_per_seed=0,
        )  # fmt: skip
    for noise in NOISES:
        yield Experiment(
            theorem="4.2(1)", algorithm=_name(noise), formula="√(2 C N T)", variable="T", sizes=horizons,
            bound=partial(_root, 2 * noise.constants(4).complexity * 4), regret=partial(_bandit, noise),
        )  # fmt: skip
    for alpha in (0.25, 0.5, 0.75):
        yield Experiment(
            theorem="4.2(2)", algorithm=f"Tsallis({alpha})", formula="√(2 T (N − N^α) / (α (1 − α)))", variable="T",
            sizes=horizons, bound=partial(_root, 2 * (4 - 4**alpha) / (alpha * (1 - alpha))),
            regret=partial(_bandit, Tsallis(alpha)),
        )  # fmt: skip
    yield Experiment(
        theorem="4.2(3)", algorithm="LogBarrier", formula="√(2 A (L* + 1)) + A/2 + 1, with A = (N − 1) ln T",
        variable="L*", sizes=best_losses, bound=_barrier_bound, regret=_barrier, runs_per_seed=4,
    )  # fmt: skip
    for noise in NOISES:
        yield Experiment(
            theorem="4.3(1)", algorithm=_name(noise), formula="√(2 C K T)", variable="T", sizes=horizons,
            bound=partial(_root, 2 * noise.constants(6).complexity * 3), regret=partial(_unclipped, noise),
        )  # fmt: skip
    for noise in NOISES:
        yield Experiment(
            theorem="4.3(2)", algorithm=_name(noise), formula="4.2 ((K − 1) C L*²)^⅓ + 9.3 (K − 1) C", variable="L*",
            sizes=best_losses, exponent=2 / 3, bound=partial(_clipped_bound, noise.constants(6).complexity),
            regret=partial(_clipped, noise),
        )  # fmt: skip


def _name(noise: Potential) -> str:
    return f"Weibull({noise.shape})" if isinstance(noise, Weibull) else type(noise).__name__


def _halves(rounds: int, arms: int) -> Floats:
    """Two halves of the arms take turns for four fifths of the run."""
    return Turns(arms, 2 * rounds // 5, 2).rows(0, rounds)


def _gradient_descent(rounds: int, factor: float, seed: int) -> float:
    gradients = _halves(rounds, 2) @ [[1.0, 0.0], [-1.0, 0.0]]
    learner = _tuned(partial(RegularizedLeader, Ball(2)), Tuned(horizon=rounds), factor)
    return _regret(learner, gradients, -float(np.linalg.norm(gradients.sum(axis=0))))


def _hedge(rounds: int, factor: float, seed: int) -> float:
    make = partial(RegularizedLeader, Simplex(8), regularizer="shannon")
    return _regret(_tuned(make, Tuned(horizon=rounds), factor), _halves(rounds, 8))


def _subsets(as_printed: bool, rounds: int, factor: float, seed: int) -> float:
    losses, make = _halves(rounds, 4), partial(Combinatorial, Subsets(4, 2), seed=seed)
    losses[:, 1] = losses[:, 3]
    if as_printed:
        learner = make(scale=factor * math.sqrt(4 * rounds / (2 * (1 + math.log(4)))))
    else:
        learner = _tuned(make, Tuned(horizon=rounds), factor)
    return _regret(learner, losses, 2 * float(losses[:, 3].sum()))


def _lecture() -> Iterator[Experiment]:
    experiment = partial(Experiment, variable="T", sizes=(4000, 16_000, 64_000))
    first = partial(experiment, theorem="lecture-1", runs_per_seed=0)
    second = partial(experiment, theorem="lecture-2", runs_per_seed=2)
    yield first(algorithm="gradient descent", formula="D G √T", bound=partial(_root, 1), regret=_gradient_descent)
    yield first(algorithm="Hedge", formula="√(T ln N / 2)", bound=partial(_root, math.log(8) / 2), regret=_hedge)
    yield second(
        algorithm="its own tuning", formula="2m √(2 T N (1 + ln N))", bound=partial(_root, 128 * (1 + math.log(4))),
        regret=partial(_subsets, True),
    )  # fmt: skip
    yield second(
        algorithm="Tuned", formula="m √(2 A T), with A = m (1 + ln(N/2m))", bound=partial(_root, 16),
        regret=partial(_subsets, False),
    )  # fmt: skip


THEOREMS = {
    "3.2": "Theorem 3.2: convex losses, by objective perturbation",
    "3.3": "Corollary 3.3: linear losses, by objective perturbation",
    "3.6": "Theorem 3.6: experts, by a perturbed leader",
    "4.2(1)": "Theorem 4.2(1): bandits, by a perturbed leader",
    "4.2(2)": "Theorem 4.2(2): bandits, by the Tsallis regularizer",
    "4.2(3)": "Theorem 4.2(3): bandits, by the log-barrier",
    "4.3(1)": "Theorem 4.3(1): bandits with experts",
    "4.3(2)": "Theorem 4.3(2): bandits with experts, clipped",
    "lecture-1": "The lecture's Theorem 1: the regularized leader",
    "lecture-2": "The lecture's Theorem 2: the perturbed leader over subsets",
}


def experiments() -> list[Experiment]:
    """All of them, in the order of `THEOREMS`."""
    return [*_objective_perturbation(), *_potentials(), *_lecture()]
