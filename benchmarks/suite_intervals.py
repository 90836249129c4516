"""How often `evaluate`'s 95% intervals miss the truth, and how wide they are, beside a percentile bootstrap."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from harness import Row

import hedgerow as hr

LOGS, RESAMPLES = 400, 400
Played = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each decision: the chance of the arm that is evaluated, whether it was played, and its mean reward."""


def by_chances(chances: np.ndarray, rates: np.ndarray, random: np.random.Generator) -> Played:
    return chances, random.random(len(chances)) < chances, rates


def skewed(tilt: float, random: np.random.Generator) -> Played:
    """Log-normal weights, and a click rate of 0.5% that rises with them by this power."""
    chances = np.minimum(0.3 * np.exp(1.6 * random.normal(size=30_000) - 1), 0.99)
    return by_chances(chances, 0.005 * chances**-tilt / np.mean(chances**-tilt), random)


def two_kinds(
    rows: int, share: float, chances: tuple[float, float], rates: tuple[float, float], random: np.random.Generator
) -> Played:
    """A share of the decisions is of the first kind."""
    kinds = random.permutation(1 * (np.arange(rows) >= share * rows))
    return by_chances(np.take(chances, kinds), np.take(rates, kinds), random)


CASES: dict[str, Callable[[np.random.Generator], Played]] = {
    "60 decisions, even weights": partial(two_kinds, 60, 0.5, (0.5, 0.5), (0.2, 0.2)),
    "rare clicks, even weights": partial(two_kinds, 2000, 0.5, (0.5, 0.5), (0.003, 0.003)),
    "rare clicks, skewed weights": partial(skewed, 0.0),
    "the same, heavy rows clicking more": partial(skewed, 0.3),
    "the same, heavy rows clicking less": partial(skewed, -0.3),
    "100 rows stand for half the decisions": partial(two_kinds, 20_000, 0.5, (0.01, 0.99), (0.01, 0.01)),
    "20 rows stand for a tenth, and click five times as often": partial(
        two_kinds, 10_000, 0.1, (0.02, 0.99), (0.05, 0.01)
    ),
    "the same with 1 row": partial(two_kinds, 10_000, 0.1, (0.001, 0.99), (0.05, 0.01)),
    "the same with 5 rows, that click 50 times as often": partial(two_kinds, 10_000, 0.1, (0.005, 0.99), (0.25, 0.005)),
    "the same, 500 times as often, among uneven weights": partial(two_kinds, 10_000, 0.1, (0.005, 0.3), (0.5, 0.001)),
    "a tenth is never tried, and always clicks": partial(two_kinds, 10_000, 0.1, (1e-9, 0.5), (1, 0.01)),
    "beyond the assumption: 1 row stands for 3%, and always clicks": partial(
        two_kinds, 10_000, 0.03, (1 / 300, 0.3), (1, 0.002)
    ),
}


def bootstrap(weights: np.ndarray, clicks: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Of SNIPS. Rows with no click only add to its denominator, whose resampled total is close to normal."""
    hits, others = weights[clicks], weights[~clicks]
    earned = random.poisson(1, (RESAMPLES, len(hits))) @ hits
    rest = random.normal(others.sum(), np.sqrt(others @ others), RESAMPLES)
    return np.quantile(earned / (earned + rest), [0.025, 0.975])


def rows() -> Iterator[Row]:
    for title, make in CASES.items():
        random, ends = np.random.default_rng(0), []
        for _ in range(LOGS):
            chances, played, rates = make(random)
            clicks = random.random(len(rates)) < rates
            log = {"arm": 1 * played, "probability": np.where(played, chances, 1 - chances), "reward": clicks}
            result = hr.evaluate(log, 1, bounds=(0, 1))
            intervals = [it[1:] for it in (result.doubly_robust, result.snips, result.ips)]
            ends.append(np.array([*intervals, bootstrap(1 / chances[played], clicks[played], random)]) / rates.mean())
        lows, highs = np.transpose(ends, (2, 0, 1))
        missed, widths = 100 * ((lows > 1) | (highs < 1)).mean(axis=0), np.median(highs - lows, axis=0)
        yield Row(f"{title}: misses of the worst of our three (bootstrap {missed[3]:.0f}%)", missed[:3].max(), unit="%")
        yield Row("the width of SNIPS's, over the truth", widths[1], "bootstrap", widths[3], unit="")
