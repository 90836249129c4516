"""Traffic like a real site's, and Thompson sampling to play it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

import hedgerow as hr
from hedgerow.simulation.catalogue import named_environment

ROUNDS, BATCH = 100_000, 2000
CLICK_RATES = (np.linspace(0.02, 0.03, 3), np.linspace(0.01, 0.05, 10), np.r_[np.linspace(0.005, 0.012, 19), 0.02])


class Case(NamedTuple):
    name: str
    rates: np.ndarray
    """Rounds × arms of mean rewards."""
    batch: int = 1
    """How many decisions are made before any of them is answered."""

    def draws(self, seed: int) -> np.ndarray:
        """An arm pays in a round if its rate is above this."""
        return np.random.default_rng(seed).random(len(self.rates))

    def regrets(self, play: Callable[[Case, int], np.ndarray], seeds: int) -> np.ndarray:
        """For each seed, the expected reward lost against the arm that is best at each moment."""
        best, rounds = self.rates.max(axis=1).sum(), np.arange(len(self.rates))
        return np.array([best - self.rates[rounds, play(self, seed)].sum() for seed in range(seeds)])


def _switching(before: np.ndarray, after: np.ndarray, at: int, rounds: int) -> np.ndarray:
    return np.repeat([before, after], [at, rounds - at], axis=0)


def cases() -> list[Case]:
    """Seven kinds of click traffic, prompt and in batches, and then four others."""
    clicks = {}
    for rates in CLICK_RATES:
        clicks[f"{len(rates)} steady click rates"] = np.tile(rates, (ROUNDS, 1))
        clicks[f"{len(rates)} rates, reversed half way"] = _switching(rates, rates[::-1], ROUNDS // 2, ROUNDS)
    clicks["10 rates in a daily cycle"] = np.outer(1 + 0.7 * np.sin(np.arange(ROUNDS) * np.pi / 10_000), CLICK_RATES[1])
    found = [Case(name, rates) for name, rates in clicks.items()]
    found += [Case(f"{name}, batches of {BATCH:,}", rates, BATCH) for name, rates in clicks.items()]
    for name in ("stochastic", "small-loss", "drifting"):
        found.append(Case(name, 1 - named_environment(name, 10, 20_000).mean_losses(20_000)))
    healthy = np.array([0.95, 0.9, 0.85])
    return [*found, Case("an outage", _switching(healthy, healthy * [0, 1, 1], 150_000, 200_000))]


def ours(case: Case, seed: int) -> np.ndarray:
    """The default bandit's choices."""
    bandit, draws = hr.Bandit(case.rates.shape[1], seed=seed), case.draws(seed)
    if case.batch == 1:
        return bandit.run(draws[:, None] >= case.rates).choices
    choices = np.empty(len(draws), np.int64)
    for start in range(0, len(draws), case.batch):
        rounds = np.arange(start, start + case.batch)
        choices[rounds], tickets = zip(*(bandit.issue() for _ in range(case.batch)), strict=True)
        losses = 1.0 * (draws[rounds] >= case.rates[rounds, choices[rounds]])
        for ticket, loss in zip(tickets, losses.tolist(), strict=True):
            bandit.settle(ticket, loss)
    return choices


@numba.njit
def _thompson(rates: np.ndarray, draws: np.ndarray, batch: int, random: np.random.Generator) -> np.ndarray:
    counts, choices, heard = np.ones((rates.shape[1], 2)), np.empty(len(rates), np.int64), 0
    for t in range(len(rates)):
        highest = -1.0
        for arm in range(len(counts)):
            sample = random.beta(counts[arm, 1], counts[arm, 0])
            if sample > highest:
                choices[t], highest = arm, sample
        while (t + 1) % batch == 0 and heard <= t:
            counts[choices[heard], int(draws[heard] < rates[heard, choices[heard]])] += 1
            heard += 1
    return choices


def thompson(case: Case, seed: int) -> np.ndarray:
    """The choices of Thompson sampling from uniform priors."""
    return _thompson(case.rates, case.draws(seed), case.batch, np.random.default_rng([seed, 1]))
