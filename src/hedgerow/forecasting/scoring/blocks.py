"""Time cut into a few blocks, and the interval that follows from a statistic's part in each.

A block holds the rows of every series and horizon whose outcome falls in it, so whatever correlation there is among
them stays inside it. What reaches across blocks is allowed for by the equal-weighted cosine estimate of the long-run
variance (Lazarus, Lewis, Stock and Watson 2018), which looks only at the slowest swings.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from hedgerow.support.checks import Floats

MOST_BLOCKS = 16
_SAMPLED_TIMES = 1000
LEAST_WINDOWS = 2
"""With fewer stretches of time as long as the longest horizon, there is no interval."""
SHORT_HISTORY = 3
"""Over a few windows even the slowest swings understate the variance, so the margin grows by this ÷ their number.

It was set by simulation, to keep the level where errors add up along the horizon and all series share them.
"""
LEAST_BLOCKS, ALLOWANCE = 8, 1.15
"""The first account of the error alone hides a learner's clear gains, and the second alone is too sure of itself.

Given this many blocks, the error is their geometric mean times the allowance, which was likewise set by simulation.
"""
STUDENT = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160, 2.145, 2.131)
"""The 0.975 quantile of t, from one degree of freedom up. Importing SciPy takes longer than scoring most tables."""


def start_of_block(times: Floats, width: float) -> Floats:
    """With no width, each time is its own block."""
    return np.floor(times / width) * width if width else times


def block_width(times: Floats, least: float = 0.0) -> float:
    """The least power of two that puts these sorted, distinct times into few enough blocks.

    Blocks of such widths nest, so those of two parts of a table can be merged into those of the whole.
    """
    if not least and len(times) <= MOST_BLOCKS:
        return 0.0
    if not least and len(times) > 2 * _SAMPLED_TIMES:  # some of the times need no wider blocks than all do
        least = block_width(times[:: len(times) // _SAMPLED_TIMES])
    # Any narrower width leaves each of the times that lie furthest apart in a block of its own.
    width = least or 2.0 ** math.floor(math.log2(np.sort(np.diff(times))[-MOST_BLOCKS]))
    while np.count_nonzero(np.diff(start_of_block(times, width))) >= MOST_BLOCKS:
        width *= 2
    return width


@functools.cache
def _cosines(degrees: int, blocks: int) -> Floats:
    return np.asarray(np.cos(np.pi * np.outer(np.arange(1, degrees + 1), np.arange(blocks) + 0.5) / blocks))


def margin_of(parts: Floats, windows: float) -> float | None:
    """Half the width of the interval for a statistic whose error is the sum of these parts, one for each block.

    `parts` has a row for each of the two accounts of the error in `Headline.parts`.
    `windows` is how many times the longest horizon fits into the scored times. Few of them allow few degrees of
    freedom, since forecasts that overlap err together.
    """
    blocks = parts.shape[1]
    if blocks < 2 or windows < LEAST_WINDOWS:
        return None
    degrees = min(blocks - 1, math.floor(windows ** (2 / 3)))
    error, given_distance = np.sqrt(2 * ((parts @ _cosines(degrees, blocks).T) ** 2).sum(axis=1) / degrees).tolist()
    if blocks >= LEAST_BLOCKS:
        # The second is 0 if every row went one way, which must not leave an interval of no width.
        error = ALLOWANCE * math.sqrt(error * max(given_distance, error / 25))
    return float(STUDENT[degrees - 1] * error * (1 + SHORT_HISTORY / windows))
