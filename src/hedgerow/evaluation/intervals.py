"""Confidence intervals for a weighted mean, when a few rows may carry much of the weight."""

from __future__ import annotations

import math
from typing import NamedTuple

from scipy.special import betaincinv, ndtri

from hedgerow.support.text import number

_IMAGINED = 0.75
"""How much of a row each end imagines. With equal weights, 1 is about Clopper and Pearson's, and 1/2 Jeffreys'."""


class Interval(NamedTuple):
    """An estimate and the ends of its confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        # Enough figures to tell the ends apart, when they are large and close.
        width = 10 * (self.high - self.low)
        digits = 3 + int(math.log10(abs(self.value) / width)) if abs(self.value) > width > 0 else 3
        return "{} ({} to {})".format(*(number(end, min(digits, 15)) for end in self))


class Range(NamedTuple):
    """The least and the greatest value."""

    low: float
    high: float

    def side(self, level: float) -> float:
        """The end towards which the quantile of this level lies."""
        return self.high if level > 0.5 else self.low


class Tail(NamedTuple):
    """The rows of about one weight, and all that are heavier."""

    weight: float
    share: float
    """Of all the weight."""


class Weights(NamedTuple):
    """How a policy's weight is spread over the rows."""

    typical: float
    """Σ w² / Σ w."""
    tails: list[Tail]
    """From the heaviest rows down."""
    unseen: float
    """The most that the share of the policy's decisions for which no row stands may be, if the log shows any."""


class Spread(NamedTuple):
    """An estimate Σ x / Σ d, and what its interval depends on."""

    value: float
    scatter: float
    """Σ (x − value · d)²."""
    weight: float
    """Σ d."""
    squared_weight: float
    outcomes: Range
    limits: Range

    def interval(self, confidence: float, weights: Weights) -> Interval:
        """Each end misses with half the risk."""
        lower, upper = (1 - confidence) / 2, (1 + confidence) / 2
        low = self._quantile(lower, weights.typical) - self._allowance(lower, weights)
        high = self._quantile(upper, weights.typical) + self._allowance(upper, weights)
        return Interval(self.value, max(low, self.limits.low), min(high, self.limits.high))

    def _allowance(self, level: float, weights: Weights) -> float:
        """How much further an end goes, for rows that are heavier than the typical one or were never seen.

        The scatter is too small just when the few heavy rows happen to have no extreme outcome. So one is imagined,
        at whichever weight moves the end most, but no further than if all rows that heavy had that outcome.
        """
        usual, leeway = self._quantile(level, weights.typical), abs(self.outcomes.side(level) - self.value)
        moves = (
            min(abs(self._quantile(level, tail.weight) - usual), tail.share * leeway)
            for tail in weights.tails
            if tail.weight > weights.typical
        )
        return max(moves, default=0.0) + weights.unseen * leeway

    def _quantile(self, level: float, heavy: float) -> float:
        """Of the beta law with the estimate's mean and variance, after one more extreme row of this weight.

        That law has the skew of a mean of rare clicks, and tends to the normal.
        """
        extreme, weight = self.outcomes.side(level) - self.value, self.weight + _IMAGINED * heavy
        move = _IMAGINED * heavy * extreme / weight
        scatter = self.scatter + self.squared_weight * move**2 + _IMAGINED * (heavy * (extreme - move)) ** 2
        # Outcomes with no known limit may lie well beyond the few that were seen.
        margin = 3 * (self.outcomes.high - self.outcomes.low)
        low, high = max(self.limits.low, self.outcomes.low - margin), min(self.limits.high, self.outcomes.high + margin)
        mean = (self.value - low + move) / (high - low)
        variance = scatter / (high - low) ** 2 / weight / (weight + heavy)
        size = mean * (1 - mean) / variance - 1 if variance else math.inf
        if size <= 0:
            return self.limits.side(level)
        is_normal = not size * min(mean, 1 - mean) < 1e8
        share = mean + ndtri(level) * variance**0.5 if is_normal else betaincinv(mean * size, (1 - mean) * size, level)
        end = low + (high - low) * float(share)
        return max(end, self.value) if level > 0.5 else min(end, self.value)
