"""Follow the regularized leader on gradients."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.domains.convex import Domain, Simplex, as_region
from hedgerow.learners.convex.followers import LeaderCertificate, PotentialFollower, RegularizerFollower
from hedgerow.learners.convex.regularizers import Euclidean, Regularizer
from hedgerow.learners.core.certificate import Trace
from hedgerow.learners.core.guarantees import LENIENCY
from hedgerow.learners.core.rows import many_rows, one_row
from hedgerow.learners.core.tuning import Scale, as_scale
from hedgerow.potentials.base import Potential
from hedgerow.potentials.catalogue import POTENTIALS, as_potential
from hedgerow.saving.archive import Saveable
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import LARGEST, Floats, as_number


class RegularizedLeader(Saveable):
    """Play the point w with the least ⟨L, w⟩ + scale × ψ(w), where L is the sum of the gradients so far.

    Args:
        domain: A `Ball`, `Box`, `Simplex` or your own `Domain`.
        regularizer: "euclidean" for ψ = |w|²/2, which is lazy gradient descent; on a simplex, a potential or its name;
            your own `Regularizer`; or `None` (or "none") for plain follow-the-leader, the unstable baseline.
        scale: A number, `Tuned(horizon=...)`, or `None` to self-tune, which ignores the gradients' units.
        lipschitz: If given, a gradient with a larger dual norm is refused. `Tuned` assumes 1 without it.

    >>> learner = hr.RegularizedLeader(hr.Ball(2), scale=10)
    >>> learner.update([3, 4])
    0.0
    >>> learner.choose()
    array([-0.3, -0.4])
    """

    _saved: ClassVar[Fields] = {
        "domain": "domain",
        "tuning": "tuning",
        "lipschitz": "lipschitz",
        "regularizer": "regularizer",
        "follower": "follower",
    }

    def __init__(
        self, domain: Domain, *, regularizer: Regularizer | Potential | str | None = "euclidean", scale: Scale = None,
        lipschitz: float | None = None,
    ) -> None:  # fmt: skip
        self.domain, self.tuning = as_region(domain), as_scale(scale)
        self.lipschitz = None if lipschitz is None else as_number(lipschitz, "lipschitz", above=0)
        self.regularizer = "none" if regularizer is None else regularizer
        if isinstance(self.regularizer, str):
            self.regularizer = self.regularizer.lower()
        self.follower = self._follow(self.regularizer)

    def _follow(self, regularizer: Regularizer | Potential | str) -> RegularizerFollower | PotentialFollower:
        leading = regularizer == "none"
        if leading and self.tuning is not None:
            raise ValueError("follow-the-leader has no scale")
        if leading or regularizer == "euclidean":
            regularizer = Euclidean(self.domain, anchored=not isinstance(self.tuning, float))
        if isinstance(regularizer, Regularizer):
            return RegularizerFollower(self.domain, regularizer, self.tuning, self.lipschitz, leading=leading)
        try:
            potential = as_potential(regularizer)
        except ValueError:
            names = ", ".join(("euclidean", "none", *POTENTIALS))
            raise ValueError(f"unknown regularizer {regularizer!r}; give a Regularizer or one of {names}") from None
        if not isinstance(self.domain, Simplex):
            raise ValueError(f"{potential!r} works only on a Simplex, not on {self.domain!r}")
        return PotentialFollower(self.domain.dim, potential, self.tuning)

    def __repr__(self) -> str:
        return f"RegularizedLeader({self.domain!r}, regularizer={self.regularizer!r}, scale={self.tuning!r})"

    @property
    def rounds(self) -> int:
        """The rounds learnt from."""
        return self.follower.rounds

    @property
    def scale(self) -> float:
        """This round's scale. Self-tuning starts at 0."""
        return self.follower.scale

    def choose(self) -> Floats:
        """This round's point."""
        return self.follower.choose()

    def update(self, gradient: ArrayLike) -> float:
        """Learn the loss's gradient at this round's point, and return their inner product."""
        return self.follower.update(one_row(gradient, "gradient", self.domain.dim), self._largest)

    def run(self, gradients: ArrayLike) -> Trace:
        """Play each row of rounds × dim as a linear loss. The trace holds the points and their losses."""
        table = many_rows(gradients, "gradients", self.domain.dim)
        points, losses = np.empty(table.shape), np.empty(len(table))
        self.follower.play(table, self._largest, points, losses)
        return Trace(losses=losses, choices=points)

    @property
    def _largest(self) -> float:
        return self.lipschitz * LENIENCY if self.lipschitz else LARGEST

    def bregman(self, point: ArrayLike, reference: ArrayLike) -> float:
        """D(point, reference) = ψ(point) − ψ(reference) − ⟨∇ψ(reference), point − reference⟩, at scale 1."""
        vector = self.domain.as_vector
        return self.follower.bregman(vector(point, "point"), vector(reference, "reference"))

    def certificate(self) -> LeaderCertificate:
        """The regret so far, the terms of its measured bound, and the guarantee."""
        return self.follower.certificate()
