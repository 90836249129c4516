"""Tunings and guarantees under bandit feedback, for losses in [0, 1]. docs/proofs.md derives them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgerow.learners.bandits.estimators import RATES
from hedgerow.learners.core.certificate import Certificate
from hedgerow.learners.core.tuning import Tuned
from hedgerow.learners.experts.bounds import require_tunable
from hedgerow.potentials.base import Potential
from hedgerow.potentials.perturbations import Gaussian
from hedgerow.potentials.regularizers import LogBarrier, Softmax, Tsallis
from hedgerow.support.checks import Floats

HOLD = 1.05
"""A self-tuned scale that must rise goes this far beyond its rule, so the weights are rebuilt O(log T) times."""
CUSHION = 0.5
_UNKNOWN_HORIZON = 10_000


@dataclass(frozen=True, kw_only=True)
class BanditCertificate(Certificate):
    """A bandit cannot see its true regret, so `regret` and `bound` are on its ESTIMATED losses.

    `guarantee` bounds the true regret in expectation, and `high_probability_bound` bounds it on this run.
    """

    high_probability_bound: float
    """With probability `confidence`, the realised regret is at most this at all times at once."""
    confidence: float
    loss: float
    """The total loss heard so far."""
    unheard: int
    """Decisions whose feedback is pending or was dropped. The high-probability bound counts each at its worst."""

    def __str__(self) -> str:
        guarantee = "none known" if self.guarantee is None else f"{self.guarantee:.6g}"
        return (
            f"rounds     {self.rounds:,}\n"
            f"regret     {self.regret:.6g}, an estimate\n"
            f"ceiling    {self.bound:.6g}, an estimate: the true regret can be higher\n"
            f"guarantee  {guarantee}\n"
            f"this run   at most {self.high_probability_bound:.6g}, at {100 * self.confidence:g}% confidence\n"
            f"{self.claim}"
        )


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What a bandit's guarantee depends on."""

    potential: Potential
    experts: int
    arms: int
    estimator: str
    cap: float
    floor: float
    clip: float = 0.0
    clip_size: float = 0.0
    has_advice: bool = False
    masked: bool = False
    delay: float = 0.0

    @property
    def is_plain(self) -> bool:
        """Whether this is the paper's algorithm, with none of the practical features."""
        return self.estimator == "importance" and not (self.floor or self.masked)

    @property
    def variance(self) -> float:
        """A bound on a round's expected Σ pᵢ^γ ŷᵢ² with no floor, with the estimator's own cost."""
        variance = float(self.arms ** (2 - self.potential.constants(self.experts).gamma))
        if self.has_advice and self.masked:
            variance = self.arms
        elif self.has_advice and self.estimator == "reduced-variance":
            variance = min(variance + 1, self.arms)
        return variance * (1 if self.estimator == "importance" else 2)


def finite_hazard(potential: Potential, experts: int, rounds: float = _UNKNOWN_HORIZON) -> float:
    """h. Gaussian noise has none, but over this many rounds it acts as if it had this one."""
    hazard = potential.constants(experts).hazard
    return hazard if math.isfinite(hazard) else math.sqrt(2 * math.log(experts * max(rounds, 2))) + 0.2


def tuned_scale(setting: Setting, tuned: Tuned) -> float:
    """The scale of Theorem 4.2, or of Theorem 4.3 without clipping."""
    potential, experts = setting.potential, max(setting.experts, 2)
    require_tunable(potential, experts)
    if isinstance(potential, LogBarrier) and not setting.has_advice:
        reach = (experts - 1) * math.log(max(tuned.horizon or _UNKNOWN_HORIZON, 2))
        return math.sqrt((tuned.loss_budget + 1) / (2 * reach))
    if tuned.horizon is None:
        raise ValueError(
            f"{potential!r} has no tuning from the best loss alone under bandit feedback; give a horizon, or use "
            + ('clip="auto"' if setting.has_advice else "the log-barrier")
        )
    reach = potential.penalty(experts, 1.0, experts * tuned.horizon)
    return math.sqrt(finite_hazard(potential, experts, tuned.horizon) * setting.variance * tuned.horizon / (2 * reach))


def promise(setting: Setting, scale: float | None, rounds: int, best_loss: float | None) -> tuple[float | None, str]:
    """The guarantee, and the sentence that says what it assumes."""
    always = guarantee(setting, scale, rounds, rounds)
    if always is None:
        return None, f"No guarantee in advance is known for these options{' under delay' if setting.delay else ''}."
    claim = "The guarantee bounds the true regret in expectation"
    if setting.delay:
        claim += ", if the delays and the losses were fixed in advance"
    assumed = None if best_loss is None else guarantee(setting, scale, rounds, min(best_loss, rounds))
    if assumed is not None and assumed < min(always, rounds):
        return assumed, f"{claim}, if the best total loss is at most {best_loss:g} on a scale of 0 to 1."
    return min(always, float(rounds)), f"{claim}."


def guarantee(setting: Setting, scale: float | None, rounds: int, best_loss: float) -> float | None:
    """A bound on the expected regret at a fixed scale, or under self-tuning (`None`), given L* ≤ `best_loss`."""
    potential = setting.potential
    if rounds == 0 or setting.arms == 1:
        return 0.0
    if setting.estimator == "reduced-variance" and not isinstance(potential, Softmax | Tsallis | LogBarrier):
        return None
    if setting.clip and setting.floor:  # the floor plays clipped arms, whose estimates can then be of any size
        return None
    if setting.clip_size:
        return _own_loss_rule(setting, best_loss)
    if setting.delay and (
        scale is None or not setting.is_plain or setting.has_advice or isinstance(potential, LogBarrier)
    ):
        return None
    if math.isinf(potential.constants(setting.experts).hazard):
        covered = isinstance(potential, Gaussian) and scale and setting.is_plain and not (setting.clip or setting.delay)
        if not covered:
            return None
    bound = _zero_order(setting, scale, rounds)
    if setting.is_plain and not setting.delay:
        bound = min(bound, _first_order(setting, scale, rounds, best_loss))
    return min(bound, rounds)


def _zero_order(setting: Setting, scale: float | None, rounds: int) -> float:
    potential, experts = setting.potential, setting.experts
    hazard, reach = finite_hazard(potential, experts, rounds), potential.constants(experts).reach
    if setting.arms * setting.floor >= 1:
        return rounds
    inflation = 1 / (1 - setting.arms * setting.floor)  # the most by which the floor enlarges an estimate
    variance = inflation * setting.variance * rounds
    per_round = setting.arms * setting.floor + (setting.arms - 1) * setting.clip
    if setting.estimator == "resampling":
        per_round += setting.arms / (math.e * setting.cap)
    if scale is None:
        # Δ² ≤ C · variance, plus what gaps above 1 add.
        if setting.estimator == "resampling":
            gaps = math.sqrt(hazard * reach * variance + 2 * inflation * rounds)
        else:
            largest_gap = inflation + 1 if setting.estimator == "reduced-variance" else inflation
            gaps = math.sqrt(hazard * reach * variance) + largest_gap - 1
        scale = HOLD * (CUSHION + gaps) / (reach or 1.0)
    else:
        gaps = hazard / scale * (variance / 2 + setting.delay)
        if isinstance(potential, Gaussian):
            gaps += setting.arms
    return _penalty(potential, experts, scale, rounds) + gaps + per_round * rounds


def _penalty(potential: Potential, experts: int, scale: float, rounds: int) -> float:
    """The log-barrier's comparator is fixed in advance, at θ = 1 / T."""
    if isinstance(potential, LogBarrier):
        return scale * (experts - 1) * math.log(rounds) + 1
    return potential.penalty(experts, scale)


def _first_order(setting: Setting, scale: float | None, rounds: int, best_loss: float) -> float:
    potential, experts = setting.potential, setting.experts
    _, hazard, reach, _ = potential.constants(experts)
    if setting.clip and scale:
        x = hazard / (scale * setting.clip)
        growth = x / (-math.expm1(-x) * (1 - (setting.arms - 1) * setting.clip))
        return growth * (best_loss + _penalty(potential, experts, scale, rounds)) - best_loss
    if not isinstance(potential, LogBarrier) or setting.has_advice:
        return math.inf
    if scale:
        return (best_loss + _penalty(potential, experts, scale, rounds)) / (scale * math.log1p(1 / scale)) - best_loss
    stretch = HOLD * (experts - 1) * math.log(rounds) / reach
    extra = 1 + CUSHION * stretch
    return (1 + stretch) * math.sqrt(reach * (best_loss + extra)) + (1 + stretch) ** 2 * reach + extra


def clip_size(potential: Potential, experts: int, arms: int) -> float:
    """c = ((K − 1) C / 2)^(1/3), which sizes the clipped mass in Theorem 4.3(2)."""
    experts = max(experts, 2)
    return math.cbrt(max(arms - 1, 1) * finite_hazard(potential, experts) * potential.constants(experts).reach / 2)


def _own_loss_rule(setting: Setting, best_loss: float) -> float | None:
    """E Loss is at most the root of x = L* + 4c (27 c³ + x)^(2/3)."""
    potential, size = setting.potential, setting.clip_size
    bounded = potential.constants(setting.experts).hazard * potential.penalty(setting.experts, 1.0) < math.inf
    if setting.delay or not setting.is_plain or not bounded:
        return None
    loss = 4 * best_loss + 1000 * size**3  # above the root, so every iterate is a true bound
    for _ in range(100):
        loss = best_loss + 4 * size * (27 * size**3 + loss) ** (2 / 3)
    return float(loss - best_loss)


def least_loss(martingales: Any, risks: Floats) -> float:
    """A lower confidence bound on the best expert's loss, which fails for expert i with probability `risks[i]`.

    Π (1 + λ y) exp(−λ loss) is a supermartingale, so by Ville's inequality it holds at all times at once.
    """
    logs = np.log(martingales["products"]) + martingales["logs"]
    lower = ((logs - np.log(len(RATES) / risks)[:, None]) / RATES).max(axis=1)
    return float((np.maximum(lower, 0) + martingales["excused"]).min())
