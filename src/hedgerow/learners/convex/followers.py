"""The two ways in which `RegularizedLeader` follows: with a regularizer on any domain, or with a potential."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hedgerow.compiled.direct import Direct
from hedgerow.domains.convex import CompiledRegion, Region
from hedgerow.learners.convex import regularized_kernels as kernels
from hedgerow.learners.convex.regularized_kernels import INEXACTNESS, SCALE
from hedgerow.learners.convex.regularizers import Euclidean, Regularizer
from hedgerow.learners.core.certificate import Certificate
from hedgerow.learners.core.guarantees import LENIENCY, ROUNDING
from hedgerow.learners.core.tuning import Scale, Tuned
from hedgerow.learners.experts.experts import Experts
from hedgerow.potentials.base import Potential
from hedgerow.potentials.regularizers import LogBarrier, Softmax, Tsallis
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Rows
from hedgerow.support.checks import LARGEST, Floats, as_number, chunks_of, require_finite
from hedgerow.support.undo import all_or_nothing

_COVERS = (
    "The bound covers this run's regret against the best fixed point, on the gradients given, and so on any convex "
    "losses that have those gradients at the points played."
)
_play, _step, _account = Direct(kernels.play), Direct(kernels.step), Direct(kernels.account)


@dataclass(frozen=True, kw_only=True)
class LeaderCertificate(Certificate):
    """A certificate whose `stability` is `movement − bregman`, plus an allowance for rounding and inexact solves."""

    movement: float | None
    """Σ ⟨wₜ − wₜ₊₁, gₜ⟩, where wₜ₊₁ is the next leader at round t's scale."""
    bregman: float | None
    """Σ scale × D(wₜ₊₁, wₜ). Neither term is measured apart for a self-tuned potential."""


def _vet(gradients: Any, size_of: Callable[[Floats], float], largest: float, first: int = 0) -> None:
    """Refuse the first row from `first` on that is not finite or is too large."""
    for row in range(first, len(gradients)):
        name = "gradient" if len(gradients) == 1 else f"gradients[{row}]"
        size = size_of(require_finite(np.asarray(gradients[row], np.float64), name))
        if not 0 <= size <= largest:
            limit = f"lipschitz={largest / LENIENCY:g}" if largest < LARGEST / 2 else f"{LARGEST:g}"
            raise ValueError(f"{name} has norm {size:.9g}, which is above {limit}")


class _Follower(abc.ABC):
    @abc.abstractmethod
    def play(self, gradients: Any, largest: float, points: Floats, losses: Floats) -> None:
        """Play every row or none."""

    def update(self, gradient: Floats, largest: float) -> float:
        """Play one row, and return its loss."""
        losses = np.empty(1)
        self.play(gradient[None], largest, np.empty((1, len(gradient))), losses)
        return losses.item()


class RegularizerFollower(_Follower, Storable):
    """The leader under a regularizer. With `leading=True` the scale stays 0, which is plain follow-the-leader."""

    _saved: ClassVar[Fields] = {
        "region": "region",
        "regularizer": "regularizer",
        "leading": "leading",
        "spread": "spread",
        "cumulative": "cumulative",
        "origin": "origin",
        "least": "least",
        "point": "point",
        "totals": Rows(
            "totals",
            kernels.TOTALS,
            rounds=kernels.ROUNDS,
            scale=kernels.SCALE,
            growth=kernels.GROWTH,
            loss=kernels.LOSS,
            movement=kernels.MOVEMENT,
            bregman=kernels.BREGMAN,
            norms=kernels.NORMS,
            squared_norms=kernels.SQUARED_NORMS,
            inexactness=kernels.INEXACTNESS,
        ),
    }
    _transient = ("_compiled",)

    def __init__(
        self, region: Region, regularizer: Regularizer, tuning: Scale, lipschitz: float | None, *, leading: bool
    ) -> None:
        self.region, self.regularizer, self.leading = region, regularizer, leading
        self.spread = as_number(getattr(regularizer, "spread", None), "the regularizer's spread", least=0, most=1e200)
        self.cumulative, self.totals = np.zeros(region.dim), np.zeros(kernels.TOTALS)
        if isinstance(tuning, Tuned):
            if tuning.horizon is None:
                raise ValueError("this regularizer is tuned by a horizon; give Tuned(horizon=...) or scale=None")
            self.totals[SCALE] = (lipschitz or 1.0) * math.sqrt(tuning.horizon / (2 * self.spread or 1.0))
        elif tuning is not None:
            self.totals[SCALE] = tuning
        elif self.spread > 0 and not leading:
            self.totals[kernels.GROWTH] = 1 / self.spread
        self.origin = self._leader(1.0, region.centre())
        self.least = float(regularizer.value(self.origin)) - self._inexactness(self.origin, 1.0)
        self.point = self.origin.copy()
        self._restore()

    def _restore(self) -> None:
        region, regularizer = self.region, self.regularizer
        self._compiled: tuple[Any, ...] = ()  # the kernels' first arguments, where they apply
        if isinstance(region, CompiledRegion) and isinstance(regularizer, Euclidean):
            state = regularizer.anchor, self.cumulative, self.point, self.totals
            self._compiled = region.kind, region.limits, *state, np.empty((2, region.dim))

    @property
    def scale(self) -> float:
        return float(self.totals[SCALE])

    def hold_scale(self) -> None:
        """Stop self-tuning, and keep this round's scale from now on."""
        self.totals[kernels.GROWTH] = 0

    @property
    def rounds(self) -> int:
        return int(self.totals[kernels.ROUNDS])

    def choose(self) -> Floats:
        return self.point.copy()

    def bregman(self, point: Floats, reference: Floats) -> float:
        return 0.0 if self.leading else self.regularizer.bregman(point, reference)

    def update(self, gradient: Floats, largest: float) -> float:
        loss: float = _step.call(*self._compiled, largest, gradient) if self._compiled else math.nan
        return super().update(gradient, largest) if math.isnan(loss) else loss

    def play(self, gradients: Any, largest: float, points: Floats, losses: Floats) -> None:
        regularizer, state = self.regularizer, (self.cumulative, self.point, self.totals)
        if not self._compiled:
            _vet(gradients, regularizer.dual_norm, largest)
            with all_or_nothing(*state):
                for row, gradient in enumerate(gradients):
                    points[row] = self.point
                    losses[row] = self._step(np.asarray(gradient, np.float64))
            return
        with all_or_nothing(*state):
            for part, rows in chunks_of(gradients, 10):
                if (played := _play.call(*self._compiled, largest, rows, points[part], losses[part])) < len(rows):
                    # The kernel's norm can differ from this one in the last place.
                    _vet(gradients, regularizer.dual_norm, largest * (1 - 1e-9), part.start + played)

    def _step(self, gradient: Floats) -> float:
        played, scale = self.point.copy(), self.scale
        self.totals[INEXACTNESS] += self._inexactness(played, scale)
        self.cumulative += gradient
        ahead = self._leader(scale, played) if scale else self.region.lead(self.cumulative, 0.0)
        self.totals[INEXACTNESS] += self._inexactness(ahead, scale)
        bregman = scale * as_number(self.bregman(ahead, played), "the Bregman divergence") if scale else 0.0
        loss, size = float(played @ gradient), float(self.regularizer.dual_norm(gradient))
        _account.call(self.totals, loss, float((played - ahead) @ gradient), bregman, size)
        self.point[:] = self._leader(self.scale, ahead if scale else self.origin) if self.scale > scale else ahead
        return loss

    def _leader(self, scale: float, start: Floats) -> Floats:
        found = self.regularizer.leader(self.cumulative.copy(), scale, self.region, start.copy())
        point = self.region.as_vector(found, "the regularizer's leader")
        if math.dist(point, self.region.project(point)) > 1e-6 * self.region.radius:
            raise ValueError(f"the regularizer's leader {point} is outside the domain")
        return point.copy()

    def _inexactness(self, point: Floats, scale: float) -> float:
        """How far the point can be from leading, so that the bound holds even for a wrong solver."""
        slope = self.region.as_vector(self.regularizer.gradient(point), "the regularizer's gradient") if scale else 0.0
        return self.region.gap(point, self.cumulative + scale * slope)

    def certificate(self) -> LeaderCertificate:
        totals, scale = self.totals.tolist(), self.scale
        movement, bregman, squares = totals[kernels.MOVEMENT], totals[kernels.BREGMAN], totals[kernels.SQUARED_NORMS]
        best = self.region.lead(self.cumulative, 0.0)
        regret = totals[kernels.LOSS] - float(best @ self.cumulative)
        with np.errstate(all="ignore"):
            height = float(self.regularizer.value(best)) - self.least
        penalty = scale * (max(height, 0.0) if math.isfinite(height) else self.spread)
        size = self.region.radius * (totals[kernels.NORMS] + math.hypot(*self.cumulative))
        allowance = totals[INEXACTNESS] + ROUNDING * (size + scale * abs(self.least) + penalty)
        stability = movement - bregman + allowance
        guarantee: float | None
        if totals[kernels.GROWTH] > 0:
            # Strong convexity limits the squared diameter, in the regularizer's own norm, to 8 spreads.
            width = self.region.diameter**2 if isinstance(self.regularizer, Euclidean) else 8 * self.spread
            guarantee = 2 * math.sqrt(self.spread + width) * math.sqrt(squares)
        else:
            guarantee = scale * self.spread + (squares / (2 * scale) if scale else 0.0)
        guarantee += 3 * allowance
        promise = "The guarantee holds for all gradients with these norms."
        if self.leading:
            guarantee, promise = None, "Follow-the-leader has no guarantee: its regret can grow linearly."
        elif penalty + stability > guarantee * (1 + 1e-6) and not isinstance(self.regularizer, Euclidean):
            guarantee, promise = None, "There is no guarantee: this run contradicts the regularizer's spread or norm."
        return LeaderCertificate(
            rounds=self.rounds, regret=regret, penalty=penalty, stability=stability,
            guarantee=guarantee, movement=movement, bregman=bregman, claim=f"{_COVERS} {promise}",
        )  # fmt: skip


class PotentialFollower(_Follower, Storable):
    """The weights of `Experts`, played as a point of the simplex."""

    _saved: ClassVar[Fields] = {"experts": "experts", "movement": "movement"}

    def __init__(self, dim: int, potential: Potential, tuning: Scale) -> None:
        self.experts = Experts(dim, potential=potential, scale=tuning, seed=0)
        self.movement = None if tuning is None else 0.0

    @property
    def scale(self) -> float:
        return self.experts.scale

    @property
    def rounds(self) -> int:
        return self.experts.rounds

    def choose(self) -> Floats:
        return self.experts.probabilities()

    def bregman(self, point: Floats, reference: Floats) -> float:
        potential = self.experts.potential
        if min(point.min(), reference.min()) < 0 or not np.allclose([point.sum(), reference.sum()], 1):
            raise ValueError("both points must be on the simplex")
        if reference.min() == 0:
            raise ValueError("the reference must have no zeros, since the regularizer has no gradient there")
        ratios = point / reference
        if isinstance(potential, Softmax):
            return float(point @ np.log(np.where(point > 0, ratios, 1.0)))
        if isinstance(potential, Tsallis):
            alpha = potential.alpha
            return float(reference**alpha @ (1 - ratios**alpha + alpha * (ratios - 1))) / (1 - alpha)
        if isinstance(potential, LogBarrier):
            return float(np.sum(ratios - 1 - np.log(ratios))) if point.min() > 0 else math.inf
        # Noise implies a regularizer by duality. With Ψ = 0 at both offsets, the divergence is one inner product.
        if point.min() == 0:
            raise ValueError(f"{potential!r} has a Bregman divergence only between points with no zeros")
        return float(point @ (potential.offsets(reference) - potential.offsets(point)))

    def play(self, gradients: Any, largest: float, points: Floats, losses: Floats) -> None:
        if not len(gradients):
            return
        if not max(float(gradients.max()), -float(gradients.min())) <= largest:
            _vet(gradients, lambda gradient: float(np.abs(gradient).max()), largest)
        trace = self.experts.run(gradients, keep_weights=True)
        points[:], losses[:] = trace.weights, trace.losses
        if self.movement is not None:
            moves = (np.diff(points, axis=0, append=self.choose()[None]) * gradients).sum(axis=1)
            self.movement = float(np.cumsum(np.append(self.movement, -moves))[-1])  # in order, as stepping adds

    def certificate(self) -> LeaderCertificate:
        inner = self.experts.certificate()
        # The leader is inside the simplex, so a round's gap is exactly its movement less its divergence.
        bregman = (
            None if self.movement is None or inner.stability is None else max(0.0, self.movement - inner.stability)
        )
        promise = (
            ""
            if inner.guarantee is None
            else " The guarantee holds for all gradients with these ranges and this best loss."
        )
        fields: dict[str, Any] = {**vars(inner), "claim": _COVERS + promise}
        return LeaderCertificate(**fields, movement=self.movement, bregman=bregman)
