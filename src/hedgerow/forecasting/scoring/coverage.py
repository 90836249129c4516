"""Whether the combination's intervals cover what they claim to."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.forecasting.scoring.scores import Coverage
from hedgerow.forecasting.scoring.sums_kernels import AT_OR_BELOW, BELOW, OUTCOMES
from hedgerow.support.checks import Floats

TOLERANCE, TAIL_TOLERANCE, TAIL = 0.10, 0.05, 0.05
"""Coverage is poor if it is off by more than the first; or by the second, where at most `TAIL` should be missed."""


def intervals_of(levels: Floats) -> list[tuple[int | None, int]]:
    """The places of the levels that end each central interval, narrowest first; then of those left over, alone."""
    places = {round(level, 9): at for at, level in enumerate(levels.tolist())}
    pairs: list[tuple[int | None, int]] = []
    lone: list[tuple[int | None, int]] = []
    for level, at in places.items():
        partner = places.get(round(1 - level, 9))
        if partner is None:
            lone.append((None, at))
        elif level > 0.5:
            pairs.append((partner, at))
    return pairs + lone


def share(counts: Floats, level: int | None, kind: int) -> Floats:
    """Of counts that are ... × level × kind: the share of outcomes below a level's forecast, or at or below it."""
    if level is None:
        return np.zeros(counts.shape[:-2])
    outcomes = counts[..., level, OUTCOMES]
    shares: Floats = counts[..., level, kind] / np.where(outcomes, outcomes, np.nan)
    return shares


def covered(counts: Floats, low: int | None, high: int) -> Floats:
    return share(counts, high, AT_OR_BELOW) - share(counts, low, BELOW)


def nominal_share(levels: Floats, low: int | None, high: int) -> float:
    return round(float(levels[high] - (0.0 if low is None else levels[low])), 9)


def coverage_of(levels: Floats, counts: Floats, low: int | None, high: int) -> Coverage:
    nominal, rows = nominal_share(levels, low, high), int(counts[high, OUTCOMES])
    most = float(covered(counts, low, high))
    least = max(0.0, float(share(counts, high, BELOW) - share(counts, low, AT_OR_BELOW)))
    tolerance = TAIL_TOLERANCE if min(nominal, 1 - nominal) <= TAIL + 1e-9 else TOLERANCE
    chance = 2 * math.sqrt(nominal * (1 - nominal) / rows)  # so that a handful of outcomes condemns nothing
    return Coverage(
        low=None if low is None else float(levels[low]),
        high=float(levels[high]),
        nominal=nominal,
        covered=most,
        inside=least,
        rows=rows,
        poor=max(nominal - most, least - nominal) > max(tolerance, chance),
    )
