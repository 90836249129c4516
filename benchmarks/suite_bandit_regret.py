"""The default bandit's regret on four problems, beside river's Exp3 and Thompson sampling."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from harness import Row
from river import bandit, proba

import hedgerow as hr

PROBLEMS = ("stochastic", "small-loss", "drifting", "switch")
ROUNDS, ARMS, SEEDS, PEER_SEEDS = 20_000, 10, 100, 10


class RiverPolicy:
    """A river policy as `simulate` plays it. It draws its own arm, so its probabilities are 0 or 1."""

    feedback = "bandit"

    def __init__(self, policy: bandit.base.Policy, arms: int) -> None:
        self._policy, self._arms, self._choices = policy, list(range(arms)), np.eye(arms)

    def probabilities(self) -> np.ndarray:
        return self._choices[self._policy.pull(self._arms)]

    def update(self, arm: int, loss: float) -> None:
        self._policy.update(arm, not loss)


PEERS = {
    "river Exp3": lambda arms, seed: RiverPolicy(bandit.Exp3(gamma=0.1, seed=seed), arms),
    "river Thompson": lambda arms, seed: RiverPolicy(bandit.ThompsonSampling(proba.Beta(), seed=seed), arms),
}


def mean_regrets(learner: object, seeds: int) -> dict[str, float]:
    summary = hr.simulate(learner, PROBLEMS, rounds=ROUNDS, arms=ARMS, seeds=seeds).summary
    return dict(summary.select("environment", "regret").rows())


def rows() -> Iterator[Row]:
    ours = mean_regrets(hr.Bandit(ARMS), SEEDS)
    worst, title = max(ours.values()), f"regret of Bandit({ARMS}), {ROUNDS:,} rounds, {SEEDS} seeds"
    yield Row(f"{title}: the worst of the four", worst, "the target", 300, 1, "")
    yield Row(f"{title}: small-loss", ours["small-loss"], "the aim", 70, 1, "")
    for name, make in PEERS.items():
        theirs, peer = mean_regrets(make, PEER_SEEDS), f"{name}, {PEER_SEEDS} seeds"
        for problem in PROBLEMS:
            yield Row(f"{title}: {problem}", ours[problem], peer, theirs[problem], unit="")
        yield Row(f"{title}: the worst of the four", worst, peer, max(theirs.values()), 2, "")
