"""What an experiment is made of. Its functions must pickle, since workers run them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from hedgerow.potentials.base import Potential
from hedgerow.potentials.perturbations import Frechet, Gamma, Gumbel, Pareto, Weibull
from hedgerow.simulation.environments import Turns
from hedgerow.support.checks import Floats

NOISES: dict[str, Potential] = {
    "Gamma noise": Gamma(),
    "Gumbel noise": Gumbel(),
    "Frechet noise": Frechet(),
    "Weibull(0.75) noise": Weibull(0.75),  # at shape 1 it would repeat Gamma
    "Pareto noise": Pareto(),
}
HORIZONS = (1000, 10_000, 100_000)
_SOURCES = {"3.3": "Corollary 3.3", "lecture-1": "The lecture's Theorem 1", "lecture-2": "The lecture's Theorem 2"}


class Case(NamedTuple):
    """The size of one run. Its `arms` are the dimensions of a convex problem, and the items of a combinatorial one."""

    rounds: int
    arms: int
    best_loss: int = 0
    """Given only where the theorem's bound depends on it."""


class Sweep(NamedTuple):
    """Cases along which one variable grows, and the exponent with which the theorem lets the regret grow in it."""

    variable: str
    exponent: float
    cases: dict[int, Case]
    """By the value of the variable, from least to greatest."""


class Bound(NamedTuple):
    """A theorem's bound on the expected regret."""

    formula: str
    at: Callable[[Case], float]


@dataclass(frozen=True)
class Algorithm:
    """A tuned learner: `make(case, seed)` gives a new one. The papers' own come with a bound."""

    name: str
    make: Callable[[Case, int], Any]
    bound: Bound | None = None
    runs_per_seed: int = 1
    """More where runs are cheap and noisy. 0 means that nothing is random, so one run is enough."""


Role = Literal["paper", "control", "rival"]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One sequence of losses at several sizes, and the algorithms that all play it."""

    theorem: str
    problem: str
    method: str
    sequence: str
    play: Callable[[Any, Case], float]
    """A learner's regret on the sequence."""
    sweeps: tuple[Sweep, ...]
    algorithms: tuple[Algorithm, ...]
    """The theorem's, which must pass."""
    controls: tuple[Algorithm, ...]
    """Ordinary algorithms, which must fail."""
    rivals: tuple[Algorithm, ...] = ()
    """Ordinary algorithms that no known sequence tells from the theorem's. They are shown, and decide nothing."""

    @property
    def title(self) -> str:
        """Such as "Theorem 3.6: experts, by a perturbed leader"."""
        return f"{_SOURCES.get(self.theorem, f'Theorem {self.theorem}')}: {self.problem}, by {self.method}"

    @property
    def cases(self) -> list[Case]:
        """Those of all the sweeps, each once."""
        return list(dict.fromkeys(case for sweep in self.sweeps for case in sweep.cases.values()))

    def players(self, quick: bool) -> list[tuple[Role, Algorithm]]:
        """Every algorithm with its role, or only the first in each role."""
        most = 1 if quick else None
        roles: dict[Role, tuple[Algorithm, ...]] = {
            "paper": self.algorithms,
            "control": self.controls,
            "rival": self.rivals,
        }
        return [(role, algorithm) for role, algorithms in roles.items() for algorithm in algorithms[:most]]

    @property
    def is_first_order(self) -> bool:
        """Whether the theorem says that the regret does not grow with the rounds."""
        return self.sweeps[0].exponent == 0

    @property
    def formulas(self) -> list[str]:
        """The theorem's bounds, each once."""
        return list(dict.fromkeys(each.bound.formula for each in self.algorithms if each.bound))

    def bound(self, algorithm: Algorithm, case: Case) -> float:
        """An algorithm's own bound. An ordinary one is given the loosest of the theorem's."""
        held_to = [algorithm] if algorithm.bound else self.algorithms
        return max(float(each.bound.at(case)) for each in held_to if each.bound)


def in_rounds(arms: int, horizons: Iterable[int] = HORIZONS) -> Sweep:
    """Regret may grow as √T."""
    return Sweep("T", 0.5, {rounds: Case(rounds, arms) for rounds in horizons})


def first_order_sweeps(
    arms: int, held_at: int, best_losses: Iterable[int], *, horizons: tuple[int, ...] = HORIZONS, exponent: float = 0.5
) -> tuple[Sweep, Sweep]:
    """Regret may not grow with the rounds while the best loss is held. At the middle horizon, the best loss grows."""
    return (
        Sweep("T", 0.0, {rounds: Case(rounds, arms, held_at) for rounds in horizons}),
        Sweep("L*", exponent, {best_loss: Case(horizons[1], arms, best_loss) for best_loss in best_losses}),
    )


def first_order_bound(complexity: float, case: Case) -> float:
    """√(2 C L*) + C."""
    return math.sqrt(2 * complexity * case.best_loss) + complexity


def root_bound(coefficient: float, case: Case) -> float:
    """√(coefficient × T)."""
    return math.sqrt(coefficient * case.rounds)


def regret_to_best_arm(learner: Any, losses: Floats) -> float:
    """Play rounds × arms of losses."""
    return float(learner.run(losses).losses.sum() - losses.sum(axis=0).min())


def regret_in_turns(learner: Any, case: Case) -> float:
    """The arms take turns to lose until each has lost the best loss, and then one stops."""
    return regret_to_best_arm(learner, Turns(case.arms, case.best_loss, case.arms).rows(0, case.rounds))
