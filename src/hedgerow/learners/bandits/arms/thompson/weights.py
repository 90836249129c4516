"""Thompson sampling as a perturbed leader with a scale for each arm, whose probabilities can be written down.

On the scale arcsin √mean, a Beta law of n counts is nearly Gaussian with deviation 1 / (2 √n). The arms' noises are
coupled so that exactly one passes a common threshold. So each arm's probability is its Gaussian tail there, and
the threshold is where those sum to 1.
"""

from __future__ import annotations

import math
from typing import Any

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import fast_log, greater, lesser
from hedgerow.learners.bandits.arms.thompson.beliefs import posterior
from hedgerow.learners.bandits.arms.thompson.state import CDF, DENSITIES, MEANS, POINTS, SCALES, SHARES, TAILS
from hedgerow.potentials.laws import write_gaussian
from hedgerow.support.checks import Floats

NOISE = 0.7
"""The noise's size, as a share of the posterior's. Less is greedier, and more often stays with a wrong arm."""
_NEGLIGIBLE = 1e-3  # a hypothesis's chance
_TINY = 1e-100


@inline
def _write_tails(table: Floats, count: int) -> None:
    """The chance that each of the first `count` scores passes the threshold. They sum to 1, to about 1%."""
    means, scales, points = table[MEANS], table[SCALES], table[POINTS][:count]
    cdf, tails, densities = table[CDF], table[TAILS], table[DENSITIES]
    best, high = 0, -math.inf
    for i in range(count):
        best = i if means[i] > means[best] else best
        high = greater(high, means[i] + 6 * scales[i])
    threshold, low, last_miss = means[best], means[best] - 8 * scales[best], math.inf
    for _ in range(100):
        for i in range(count):
            points[i] = lesser((threshold - means[i]) / scales[i], 30.0)
        write_gaussian(points, cdf, tails, densities)
        rivals, slope, missed = _TINY, 0.0, cdf[best] + _TINY
        for i in range(count):
            rivals += tails[i] if i != best else 0.0
            slope += densities[i] / scales[i] if i != best else 0.0
        # Newton's method on ln(the rivals' chance) = ln(the chance that the best misses), which is nearly straight.
        excess = fast_log(rivals / missed)
        if abs(excess) < 0.01 or rivals + missed < 1e-12:
            break
        low, high = (threshold, high) if excess > 0 else (low, threshold)
        threshold += excess / (slope / rivals + densities[best] / (scales[best] * missed))
        if not (low < threshold < high and abs(excess) < last_miss / 2):
            threshold = (low + high) / 2
        last_miss = abs(excess)


@inline
def write_shares(state: Any, arms: Any, table: Floats, positions: Floats) -> None:
    """Write to the start of `table[SHARES]` the chance that each of these arms is the best of them."""
    count, shares = len(positions), table[SHARES]
    for k in range(count):
        shares[k] = 0.0
    for is_upset in (True, False):
        chance = state.upset if is_upset else 1 - state.upset
        if chance > _NEGLIGIBLE:
            for k in range(count):
                successes, failures = posterior(state, arms[int(positions[k])], is_upset)
                table[MEANS, k] = math.asin(math.sqrt(successes / (successes + failures)))
                table[SCALES, k] = NOISE / (2 * math.sqrt(successes + failures))
            _write_tails(table, count)
            for k in range(count):
                shares[k] += chance * table[TAILS, k]
