"""Confidence sequences for the arms' means and their differences, by betting. docs/proofs.md has the proof.

A gambler who bets λ that an arm's mean is above m has the wealth Π (1 + λ (reward − m)). It is bounded below from
three sums, and averaged over λ. The same on 1 − reward bets that the mean is below.
"""

from __future__ import annotations

import math

import numpy as np

from hedgerow.compiled.jit import inline, kernel
from hedgerow.compiled.vector_math import fast_exp, fast_log, greater, lesser
from hedgerow.support.checks import Floats

COUNT, TOTAL, SQUARES = range(3)
"""The columns of the sums."""
KEPT = 0.1
"""The share that is never bet, so that one arm's losses cannot cancel another's winnings."""
BETS = 2.0 ** np.arange(-9, 7)
# Most goes on the bets that tell apart rates which differ by a tenth or so, as those of a long test do.
STAKES = 1 / (1 + (np.log2(BETS) + 3.5) ** 2) ** 1.25
STAKES *= (1 - KEPT) / STAKES.sum()
_MOST_LOST = 0.9  # of the wealth, on one reward
_CELLS = 128


@inline
def log_wealth(sums: Floats, mean: float) -> float:
    """By Fan's inequality: for x ≥ −m, ln(1 + λx) ≥ λx + (ln(1 − λm) + λm) x² / m²."""
    mean = greater(mean, 1e-12)
    excess = sums[TOTAL] - sums[COUNT] * mean
    squares = greater(sums[SQUARES] - mean * (sums[TOTAL] + excess), 0.0)
    wealth = KEPT
    for k in range(len(BETS)):
        bet = lesser(BETS[k], _MOST_LOST / mean)
        lost = bet * mean
        # Where the difference would be all rounding, its series gives a bound.
        curve = (-fast_log(1 - lost) - lost) / (mean * mean) if lost > 1e-3 else bet * bet * (0.5 + lost)
        wealth += STAKES[k] * fast_exp(lesser(bet * excess - curve * squares, 600.0))
    return fast_log(wealth)


@inline
def lowest_mean(sums: Floats, level: float) -> float:
    """A mean at or below which the log wealth has reached this level, or else 0."""
    refuted, plausible = 0.0, sums[TOTAL] / greater(sums[COUNT], 1.0)
    while plausible - refuted > 1e-7 * plausible + 1e-12:
        middle = (refuted + plausible) / 2
        if log_wealth(sums, middle) >= level:
            refuted = middle
        else:
            plausible = middle
    return refuted


@kernel
def lowest_means(sums: Floats, level: float) -> Floats:
    """`lowest_mean` of each row."""
    means = np.empty(len(sums))
    for i in range(len(sums)):
        means[i] = lowest_mean(sums[i], level)
    return means


@inline
def _write_cells(sums: Floats, level: float, edges: Floats, wealth: Floats) -> None:
    """Cut the means that might be plausible into cells, each with its lower edge and its least log wealth."""
    low = lowest_mean(sums, level - math.log(KEPT))
    high = lesser(low + 1.5 * (sums[TOTAL] / greater(sums[COUNT], 1.0) - low), 1.0)
    for k in range(_CELLS):
        edges[k] = low + (high - low) * k / (_CELLS - 1)
    wealth[_CELLS - 1] = math.log(KEPT)
    for k in range(_CELLS - 2, -1, -1):
        wealth[k] = greater(wealth[k + 1], log_wealth(sums, edges[k + 1]))


@kernel
def greatest_leads(rewards: Floats, shortfalls: Floats, level: float) -> Floats:
    """The most by which each arm's mean can exceed one arm's.

    `rewards` are that arm's sums, and `shortfalls` every arm's sums of 1 − reward. A pair of means is refuted when
    the product of the two gamblers' wealth has reached the level.
    """
    leads = np.empty(len(shortfalls))
    edges, wealth, rival_edges, rival_wealth = np.empty((4, _CELLS))
    _write_cells(rewards, level, edges, wealth)
    for i in range(len(shortfalls)):
        _write_cells(shortfalls[i], level, rival_edges, rival_wealth)
        lead, rival = -1.0, _CELLS - 1
        for k in range(_CELLS):
            while rival > 0 and wealth[k] + rival_wealth[rival - 1] < level:
                rival -= 1
            if wealth[k] + rival_wealth[rival] < level:
                lead = greater(lead, 1 - rival_edges[rival] - edges[k])
        leads[i] = lead
    return leads
