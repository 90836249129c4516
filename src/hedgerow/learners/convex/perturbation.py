"""Online convex optimisation by objective perturbation."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from hedgerow.compiled.direct import Direct
from hedgerow.domains.convex import CompiledRegion, Domain, as_region
from hedgerow.domains.solver import ConvergenceError
from hedgerow.learners.convex import perturbation_kernels as kernels
from hedgerow.learners.convex.objectives import LogisticSum, LossSum, OwnLoss, OwnSum, QuadraticSum
from hedgerow.learners.core.certificate import Certificate, Trace
from hedgerow.learners.core.first_order import first_order, tuned_level
from hedgerow.learners.core.guarantees import IN_EXPECTATION, LENIENCY, self_tuned
from hedgerow.learners.core.noise import RoundNoise
from hedgerow.learners.core.tuning import Tuned
from hedgerow.saving.archive import Saveable
from hedgerow.saving.fields import Fields, Rows
from hedgerow.support.checks import LARGEST, Floats, Seed, as_floats, as_number, one_of
from hedgerow.support.undo import all_or_nothing

DEFAULT_DELTA = 1e-6

_account, _play = Direct(kernels.account), Direct(kernels.play)
_advance, _learn = Direct(kernels.advance), Direct(kernels.learn)


@dataclass(frozen=True, kw_only=True)
class PerturbationCertificate(Certificate):
    """A certificate whose guarantee covers the expected regret."""

    best_loss: float
    """L* as the guarantee counts it: the best point's total, with each loss less its least value on the domain."""


class ObjectivePerturbation(Saveable):
    """Play the minimiser of the losses so far + (curvature/ε) |w|² + ⟨b, w⟩, with fresh noise b in each round.

    Args:
        domain: A `Ball`, `Box`, `Simplex` or your own `Domain`.
        loss: "linear" for `update(gradient)`; "square", (⟨x, w⟩ − y)², or "logistic" for `update(x, y)`; or your own
            convex `loss(point, *example)`, which returns a value and a gradient, for `update(*example)`.
        noise: "gamma", with density ∝ exp(−ε |b| / (2 lipschitz)), or "gaussian".
        epsilon: A number, `Tuned(...)`, or `None` to self-tune.
        delta: For Gaussian noise, the δ of its stability. 1e-6 by default.
        lipschitz: A bound on the norm of each loss's gradient over the whole domain. A steeper loss is refused.
            For square and logistic losses, `None` starts at 1 and grows to fit the steepest example so far.
        curvature: A bound on each loss's second derivative, or `None` for no ridge, which regret does not need.

    >>> learner = hr.ObjectivePerturbation(hr.Ball(2), loss="square", lipschitz=None, seed=0)
    >>> X = np.tile(np.eye(2), (5000, 1))
    >>> trace = learner.run(X, X @ [0.3, -0.6])
    >>> learner.sample(1000, seed=0).mean(axis=0).round(1)
    array([ 0.3, -0.6])
    """

    _saved: ClassVar[Fields] = {
        "domain": "domain",
        "loss": "loss",
        "noise": "noise",
        "grows": "_grows",
        "lipschitz": "_lipschitz",
        "curvature": "curvature",
        "tuning": "tuning",
        "delta": "delta",
        "sum": "_sum",
        "last": "_last",
        "round_noise": "_noise",
        "totals": Rows(
            "_totals",
            kernels.TOTALS,
            rounds=kernels.ROUNDS,
            scale=kernels.SCALE,
            stretch=kernels.STRETCH,
            loss=kernels.LOSS,
            floors=kernels.FLOORS,
            lowest_floor=kernels.LOWEST_FLOOR,
            excess=kernels.EXCESS,
        ),
        "rule": Rows(
            "_rule",
            kernels.RULE,
            noise=kernels.NOISE,
            ridge=kernels.RIDGE,
            grows=kernels.GROWS,
            self_tuned=kernels.SELF_TUNED,
            complexity=kernels.COMPLEXITY,
            head_start=kernels.HEAD_START,
        ),
    }
    _transient = ("_choice", "_compiled")

    def __init__(
        self, domain: Domain, *, loss: str | OwnLoss = "linear", noise: str = "gamma",
        epsilon: float | Tuned | None = None, delta: float | None = None, lipschitz: float | None = 1.0,
        curvature: float | None = None, seed: Seed = None,
    ) -> None:  # fmt: skip
        self.domain = as_region(domain)
        self.loss = loss if callable(loss) else one_of(loss, "loss", ("linear", "square", "logistic"))
        self.noise = one_of(noise, "noise", ("gamma", "gaussian"))
        self._grows = lipschitz is None and self.loss in ("square", "logistic")
        self._lipschitz = 1.0 if lipschitz is None else as_number(lipschitz, "lipschitz", least=1e-100)
        self.curvature = None if curvature is None else as_number(curvature, "curvature", least=0)
        fixed = not (epsilon is None or isinstance(epsilon, Tuned))
        self.tuning = as_number(epsilon, "epsilon", least=1e-50, most=1e50) if fixed else epsilon
        self.delta = DEFAULT_DELTA if delta is None else as_number(delta, "delta", least=0, below=0.5)
        if self.noise == "gamma":
            self.delta = 0.0
        elif self.delta == 0:
            raise ValueError('Gaussian noise needs a delta above 0; noise="gamma" has delta 0')
        self._sum, self._noise = self._empty_sum(), RoundNoise(self.noise, self.domain.dim, seed)
        self._last, self._totals = self.domain.centre(), np.zeros(kernels.TOTALS)
        self._totals[kernels.STRETCH] = 1.0
        self._tune()
        self._restore()

    def _restore(self) -> None:
        self._last = self.domain.as_vector(self._last, "the last point")
        self._totals = as_floats(self._totals, "the totals", (kernels.TOTALS,))
        self._choice: Floats | None = None
        self._compiled: tuple[Any, ...] = ()  # the kernels' first arguments, where they apply
        if isinstance(region := self.domain, CompiledRegion) and isinstance(self._sum, QuadraticSum):
            self._compiled = region.kind, region.limits, *self._sum.sums, self._last, self._totals, self._rule

    def _empty_sum(self) -> LossSum:
        limits = self.domain, LARGEST if self._grows else self._lipschitz, self.curvature
        if callable(self.loss):
            return OwnSum(*limits, self.loss)
        return LogisticSum(*limits) if self.loss == "logistic" else QuadraticSum(*limits, square=self.loss == "square")

    def _tune(self) -> None:
        domain, tuning, dim, gaussian = self.domain, self.tuning, self.domain.dim, self.noise == "gaussian"
        size, length = self._lipschitz, float(dim)  # of the noise at stability level 1, and of its unit form
        if gaussian:
            tail, level = self._gaussian_tail(), tuning / 2 if isinstance(tuning, float) else 1.0
            size *= (tail + math.sqrt(tail**2 + 2 * max(level, 1.0))) / 2
            length = math.sqrt(2) * math.exp(math.lgamma((dim + 1) / 2) - math.lgamma(dim / 2))
        ridge = self.curvature or 0.0
        complexity = max(size * length * domain.diameter / 2 + ridge * domain.radius**2 / 2, 1e-300)
        # Gaussian noise is sized for levels up to 1, and this head start keeps self-tuning there.
        head_start = max(self._widest_loss, complexity if gaussian else 1e-300)
        self._rule = np.array([size, ridge, self._grows, tuning is None, complexity, head_start])
        if isinstance(tuning, Tuned):
            budget = min(
                math.inf if tuning.horizon is None else tuning.horizon * self._widest_loss,
                math.inf if tuning.best_loss is None else tuning.best_loss,
            )
            scale = max(1 / tuned_level(complexity, budget), 1.0 if gaussian else 0.0)
        else:
            scale = math.sqrt(head_start / complexity) if tuning is None else 2 / tuning
        self._totals[kernels.SCALE] = scale

    def _gaussian_tail(self) -> float:
        """The upper δ-quantile of the noise's component along the next gradient, whose direction it may steer."""
        from scipy.special import chdtri, ndtri  # slow to import

        if self.loss == "linear":
            return -float(ndtri(self.delta))
        return math.sqrt(chdtri(self.domain.dim if callable(self.loss) else 1, self.delta))

    @property
    def _widest_loss(self) -> float:
        return self.lipschitz * self.domain.diameter

    def __repr__(self) -> str:
        return (
            f"ObjectivePerturbation({self.domain!r}, loss={self.loss!r}, noise={self.noise!r}, epsilon={self.tuning!r})"
        )

    @property
    def rounds(self) -> int:
        """The rounds learnt from."""
        return int(self._totals.item(kernels.ROUNDS))

    @property
    def lipschitz(self) -> float:
        """The bound on gradients for which this round's noise is sized."""
        return self._lipschitz * self._totals.item(kernels.STRETCH)

    @property
    def stability_level(self) -> float:
        """ε/2. At a fixed ε, D∞^δ(this round's point, the next's) is at most this, with δ = `delta`.

        That does not cover a round in which `lipschitz=None` grows.
        """
        return 1 / float(self._totals[kernels.SCALE])

    @property
    def epsilon(self) -> float:
        """This round's ε."""
        return 2 * self.stability_level

    @property
    def noise_scale(self) -> float:
        """This round's σ: b has density ∝ exp(−|b|/σ), or is N(0, σ² I)."""
        return float(self._totals[kernels.SCALE] * self._totals[kernels.STRETCH] * self._rule[kernels.NOISE])

    def choose(self) -> Floats:
        """This round's point. It stays the same until `update`."""
        return self._current().copy()

    def reseed(self, seed: int) -> None:
        """From now on, draw as a learner made with this seed would."""
        self._noise, self._choice = RoundNoise(self.noise, self.domain.dim, seed), None

    def hold_scale(self) -> None:
        """Stop self-tuning, and keep this round's scale from now on. No guarantee is then given."""
        self._rule[kernels.SELF_TUNED] = 0

    def sample(self, count: int, seed: Seed = None) -> Floats:
        """Points drawn afresh from this round's distribution, one to a row. The learner is not touched."""
        return np.array([self._leader(noise) for noise in self._noise.sample(count, seed)])

    def update(self, *example: Any, **named: Any) -> float:
        """Learn this round's loss from `gradient`, from `x, y`, or from your own example. Return the point's loss."""
        if named:
            example = self._in_order(example, named, "gradient", "x")
        if self._compiled:
            row, target = self._sum.read(example)
            loss: float = _learn.call(*self._compiled, *self._sum.limits, row, target, self._current())
            if not math.isnan(loss):  # otherwise vetting names the cause
                self._choice = None
                return loss
        return self._step(*self._sum.vet_one(self.rounds, example))

    def run(self, *examples: Any, **named: Any) -> Trace:
        """Play many rounds: each argument of `update` has a row per round. The trace holds the points and losses."""
        tables, shapes = self._sum.vet(self.rounds, self._in_order(examples, named, "gradients", "X"))
        points, losses = np.empty((len(shapes), self.domain.dim)), np.empty(len(shapes))
        try:
            with all_or_nothing(*self._sum.sums, self._last, self._totals):
                if self._compiled:
                    for rows, noise in self._noise.blocks(self.rounds, len(shapes)):
                        if not _play.call(*self._compiled, noise, *(part[rows] for part in (*tables, points, losses))):
                            raise ConvergenceError
                else:
                    for row, shape in enumerate(shapes):
                        points[row], losses[row] = self._current(), self._step([table[row] for table in tables], shape)
        finally:
            self._choice = None
        return Trace(losses=losses, choices=points)

    def _in_order(self, given: tuple[Any, ...], named: dict[str, Any], gradient: str, features: str) -> tuple[Any, ...]:
        if not named:
            return given
        if callable(self.loss):
            parameters = []
        elif self.loss == "linear":
            parameters = [gradient]
        else:
            parameters = [features, "y"]
        names = parameters[len(given) :]
        if named.keys() != set(names):
            raise ValueError(f"expected {' and '.join(names) or 'nothing'} by name, not {' and '.join(named)}")
        return *given, *(named[name] for name in names)

    def _leader(self, noise: Floats) -> Floats:
        scale, rule = self._totals.item(kernels.SCALE) * self._totals.item(kernels.STRETCH), self._rule.item
        return self._sum.leader(
            self.rounds, noise, scale * rule(kernels.NOISE), scale * rule(kernels.RIDGE), self._last
        )

    def _current(self) -> Floats:
        if self._choice is None:
            noise = self._noise.at(self.rounds)
            if self._compiled:
                point = np.empty(len(noise))
                if not _advance.call(*self._compiled, noise, point):
                    raise ConvergenceError
            else:
                point = self._leader(noise)
            self._choice = point
        return self._choice

    def _step(self, example: Sequence[Any], shape: Iterable[float]) -> float:
        point = self._current()
        loss = self._sum.add(self.rounds, example, point)
        _account.call(self._totals, self._rule, loss, *map(float, shape))
        self._last[:], self._choice = point, None
        return loss

    def certificate(self) -> PerturbationCertificate:
        """The regret of the points played, and the guarantee on its expectation. It costs one solve."""
        rounds, totals = self.rounds, self._totals.tolist()
        scale, stretch, loss = totals[kernels.SCALE], totals[kernels.STRETCH], totals[kernels.LOSS]
        best_point = self._sum.leader(rounds, np.zeros(self.domain.dim), 0.0, 0.0, self._last)
        best = self._sum.total(rounds, best_point)[0] if rounds else 0.0
        # The part of an example that is steeper than the noise allowed for is charged in full.
        slack = self.delta * self._widest_loss * rounds + (self.lipschitz - self._lipschitz) * self.domain.diameter
        budget = max(best - totals[kernels.FLOORS], 0.0)
        complexity, head_start = (stretch * self._rule[[kernels.COMPLEXITY, kernels.HEAD_START]]).tolist()
        held = self.tuning is None and not self._rule[kernels.SELF_TUNED]
        if self.tuning is None:
            guarantee = self_tuned(complexity, budget + slack + head_start)
        else:
            guarantee = first_order(1 / scale, budget, scale * complexity)
        claim = f"Regret is that of the points played, against the best fixed one. {IN_EXPECTATION}"
        if totals[kernels.LOWEST_FLOOR] < 0:
            claim += " Some losses were negative, so it counts each from its least value, and grows with the rounds."
        if callable(self.loss):
            claim += " It assumes that your loss is convex, and keeps to `lipschitz` where that was not checked."
        return PerturbationCertificate(
            rounds=rounds, regret=loss - best, penalty=None, stability=None, best_loss=budget, claim=claim,
            # The leniency is for losses a rounding error steeper than stated.
            guarantee=None if held else (guarantee + slack) * LENIENCY**4,
        )  # fmt: skip
