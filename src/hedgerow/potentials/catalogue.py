"""The built-in potentials by name. Learners, the audit, the command line and the tests all read this table."""

from __future__ import annotations

from hedgerow.potentials.base import Potential
from hedgerow.potentials.perturbations import Frechet, Gamma, Gaussian, Gumbel, Laplace, Pareto, Weibull
from hedgerow.potentials.regularizers import LogBarrier, Shannon, Tsallis

POTENTIALS: dict[str, Potential] = {
    "shannon": Shannon(),
    "tsallis": Tsallis(),
    "logbarrier": LogBarrier(),
    "gumbel": Gumbel(),
    "gamma": Gamma(),
    "weibull": Weibull(),
    "frechet": Frechet(),
    "pareto": Pareto(),
    "gaussian": Gaussian(),
    "laplace": Laplace(),
}


def find_potential(name: str) -> Potential | None:
    """The built-in of this name, in any letter case, with or without a hyphen or an accent."""
    return POTENTIALS.get(name.lower().replace("-", "").replace("_", "").replace("é", "e"))


def as_potential(potential: Potential | str) -> Potential:
    """Check a `potential` argument."""
    found = find_potential(potential) if isinstance(potential, str) else potential
    if not isinstance(found, Potential):
        raise ValueError(f"unknown potential {potential!r}; give a Potential or one of {', '.join(POTENTIALS)}")
    return found
