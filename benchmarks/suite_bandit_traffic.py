"""The default bandit's mean regret beside Thompson sampling's, and how often `standings` names a winner."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from bandit_traffic import cases, ours, thompson
from harness import Row

import hedgerow as hr

SEEDS, TESTS = 20, 400


def winner(rates: list[float], seed: int) -> object:
    """The first winner named in 100,000 decisions, looking every 2,000."""
    bandit, random = hr.Bandit(len(rates), floor=0.2, seed=seed), np.random.default_rng(seed)
    for _ in range(50):
        bandit.run(random.random((2000, 1)) >= np.array(rates))
        if (found := bandit.standings().winner) is not None:
            return found
    return None


def rows() -> Iterator[Row]:
    shares = []
    for case in cases():
        mean, theirs = (float(case.regrets(play, SEEDS).mean()) for play in (ours, thompson))
        shares.append(mean / theirs)
        yield Row(case.name, mean, "Thompson sampling", theirs, unit="")
    yield Row("share of its regret, geometric mean", float(np.exp(np.log(shares).mean())), "the target", 0.75, 1, "")
    yield Row("share of its regret, the worst case", max(shares), "the target", 1.5, 1, "")
    missed = np.mean([winner([0.02, 0.025, 0.03], seed) != 2 for seed in range(TESTS)])
    yield Row("`standings`, rates of 2%, 2.5% and 3%: the best is not named", 100 * missed, "the target", 40, 1, "%")
    named = np.mean([winner([0.03] * 3, seed) is not None for seed in range(TESTS)])
    yield Row("`standings`, three equal rates: a winner is named (5% is allowed)", 100 * named, unit="%")
