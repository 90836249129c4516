"""The worst of 1,000 seeds: a greedy learner has a good mean until it locks on to the wrong arm."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from bandit_traffic import cases, ours, thompson
from harness import Row

SEEDS = 1000
WITH_PEER = ("3 steady click rates", "stochastic")
ALONE = ("10 steady click rates", "10 rates, reversed half way", "10 rates in a daily cycle", "an outage")
QUANTILES = {"median": 0.5, "99th percentile": 0.99, "worst": 1.0}


def rows() -> Iterator[Row]:
    for case in cases():
        if case.name in WITH_PEER + ALONE:
            found = case.regrets(ours, SEEDS)
            theirs = case.regrets(thompson, SEEDS) if case.name in WITH_PEER else None
            for name, share in QUANTILES.items():
                peer = (None, None) if theirs is None else ("Thompson sampling", float(np.quantile(theirs, share)))
                yield Row(f"{case.name}: {name}", float(np.quantile(found, share)), *peer, unit="")
