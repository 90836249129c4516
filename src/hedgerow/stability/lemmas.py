"""The two lemmas that turn stability into regret."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.stability.divergences import as_delta
from hedgerow.support.checks import as_count, as_floats, as_number, require_finite


def stability_regret_bound(
    level: float, best_loss: float, lookahead_regret: float, *, delta: float = 0.0, rounds: int | None = None,
    largest_loss: float = 1.0,
) -> float:  # fmt: skip
    """Lemma 3.1, corrected: expected regret ≤ (e^ε − 1) L* + e^ε R⁺ + δ B T, for losses in [0, B].

    ε is the `level` in D∞^δ, and R⁺ the regret of the learner that sees each loss one round early. The printed
    2 ε L* + 3 R⁺ + δ B T follows for ε ≤ 1 only if R⁺ ≥ 0.

    >>> round(hr.stability_regret_bound(0.1, best_loss=100, lookahead_regret=23), 2)
    35.94
    """
    level, delta = as_number(level, "level", least=0), as_delta(delta)
    best_loss, largest_loss = (
        as_number(best_loss, "best_loss", least=0),
        as_number(largest_loss, "largest_loss", least=0),
    )
    lookahead_regret = as_number(lookahead_regret, "lookahead_regret", least=-best_loss)
    slack = delta * largest_loss * as_count(rounds, "rounds, which delta needs,", least=0) if delta else 0.0
    if level > 700:
        return math.inf
    return math.expm1(level) * (best_loss + lookahead_regret) + lookahead_regret + slack


def bandit_regret_bound(
    level: ArrayLike, gamma: float, estimates: ArrayLike, probabilities: ArrayLike, penalty: float
) -> float:
    """Lemma 4.1 on one run: Σ ε ℓ̂² p^γ + penalty, whose mean over runs bounds the expected regret.

    `estimates` and `probabilities` are ℓ̂ and p of the arm played in each round. ε is the `level` in D∞,γ per unit
    of loss: one number, or one per round. The `penalty` is the potential's, `potential.penalty(arms, scale)`.

    >>> hr.bandit_regret_bound(0.1, 1, estimates=[2, 0, 4], probabilities=[0.5, 0.4, 0.25], penalty=7)
    7.6
    """
    gamma, penalty = as_number(gamma, "gamma", least=1, most=2), as_number(penalty, "penalty", least=0)
    losses = require_finite(as_floats(estimates, "estimates", (None,)), "estimates")
    chances = as_floats(probabilities, "probabilities", losses.shape)
    levels = require_finite(as_floats(level, "level", losses.shape if np.ndim(level) else ()), "level")
    if (losses < 0).any() or (levels < 0).any() or not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError("level and estimates must not be negative, and probabilities must be from 0 to 1")
    return float(np.sum(levels * (losses * chances ** (gamma / 2)) ** 2)) + penalty
