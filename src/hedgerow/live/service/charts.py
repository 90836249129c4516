"""The geometry of the status page's two charts. Each period is one unit wide, and a chart is 100 high."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

from hedgerow.learners.core.roster import Name
from hedgerow.live.store.activity import Period

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
OTHERS = "#b8c0bb"


class Bar(NamedTuple):
    x: int
    y: float
    height: float


class Band(NamedTuple):
    """One arm's share of each period. The arm is `None` for all the smaller ones together."""

    arm: Name | None
    colour: str
    bars: list[Bar]


def share_bands(periods: list[Period], arms: list[Name]) -> list[Band]:
    """The busiest arms, stacked in the order of `arms`, so that colours stay put as the traffic moves."""
    totals = sum((period.decisions for period in periods), Counter[Name]())
    busiest = {arm for arm, _ in totals.most_common(len(COLOURS))}
    shown = [arm for arm in dict.fromkeys([*arms, *totals]) if arm in busiest]
    bands = [Band(arm, colour, []) for arm, colour in zip(shown, COLOURS, strict=False)]
    if len(totals) > len(shown):
        bands.append(Band(None, OTHERS, []))
    for x, period in enumerate(periods):
        counts, total = [period.decisions[arm] for arm in shown], period.decisions.total()
        heights = [100 * count / total for count in (*counts, total - sum(counts))]
        for band, height, top in zip(bands, heights, itertools.accumulate(heights), strict=False):
            if height:
                band.bars.append(Bar(x, 100 - top, height))
    return bands


class Point(NamedTuple):
    x: float
    y: float
    reward: float


class Curve(NamedTuple):
    points: list[Point]
    low: float
    high: float


def reward_curve(rewards: list[float | None], bounds: tuple[float, float]) -> Curve | None:
    """The axis starts at the lower bound, and ends just above the best period, so that rare clicks are still seen."""
    known = [(x, reward) for x, reward in enumerate(rewards) if reward is not None]
    if not known:
        return None
    low, best = bounds[0], max(reward for _, reward in known)
    high = min(bounds[1], low + float(f"{1.2 * (best - low):.2g}"))
    if high <= low:
        high = bounds[1]
    return Curve([Point(x + 0.5, 100 * (high - reward) / (high - low), reward) for x, reward in known], low, high)
