"""The worst of 1,000 seeds: a greedy learner has a good mean until it locks on to the wrong arm."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from bandit_traffic import cases, ours, thompson
from harness import Row

SEEDS = 1000
CASES = ("3 steady click rates", "10 steady click rates", "stochastic", "an outage")


def rows() -> Iterator[Row]:
    for case in cases():
        if case.name in CASES:
            found, theirs = case.regrets(ours, SEEDS), case.regrets(thompson, SEEDS)
            for name, share in (("median", 0.5), ("99th percentile", 0.99), ("worst", 1)):
                figures = np.quantile([found, theirs], share, axis=1).tolist()
                yield Row(f"{case.name}: {name}", figures[0], "Thompson sampling", figures[1], unit="")
