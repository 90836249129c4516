"""Allowing for the error in computed probabilities, so that it is never taken for instability."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hedgerow.potentials.base import Potential
from hedgerow.potentials.regularizers import LogBarrier, Softmax, Tsallis
from hedgerow.stability.divergences import of_logs
from hedgerow.support.checks import Floats


class Precision(NamedTuple):
    """A true probability is within relative · p + absolute of the computed p."""

    relative: float
    absolute: float

    def least(self, computed: Floats) -> Floats:
        return np.maximum(computed * (1 - self.relative) - self.absolute, 0.0)

    def most(self, computed: Floats) -> Floats:
        return computed * (1 + self.relative) + self.absolute

    @np.errstate(divide="ignore")
    def divergence(self, p: Floats, q: Floats, gamma: float = 1.0, delta: float = 0.0) -> float:
        """The least divergence that the true probabilities can have, or 0."""
        return max(of_logs(np.log(self.least(p)), np.log(self.most(q)), gamma, delta), 0.0)


EXACT = Precision(0.0, 0.0)


def precision_of(potential: Potential) -> Precision:
    """Formulas lose small probabilities only to underflow. Quadrature and tables lose them much sooner."""
    if isinstance(potential, Softmax | Tsallis | LogBarrier):
        return Precision(1e-8, 1e-100 if isinstance(potential, Softmax) else 1e-50)
    return Precision(1e-6, 1e-9)


def precision_like(probabilities: object) -> Precision:
    """What is assumed of anyone else's probabilities, from their type."""
    single = np.asarray(probabilities).dtype == np.float32
    return Precision(1e-4, 1e-30) if single else Precision(1e-8, 1e-100)
