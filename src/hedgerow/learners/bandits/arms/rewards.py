"""An arm's rewards since its last change, and the test that notices a change.

The test is Page's CUSUM, as a bet. Each of six gamblers bets that the odds of reward have been multiplied by some
ratio, and is given a new stake whenever it has lost. Wealth far above the stake is evidence of a change.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater, lesser

Rewards: TypeAlias = Any
"""A record that has `REWARDS`' fields."""

ODDS_RATIOS = np.array([1 / 30, 1 / 3, 1 / 1.5, 1.5, 3, 30])
_FIRST_RISE = 3

REWARDS = [("count", "f8"), ("total", "f8"), ("squares", "f8"), ("wealth", "f8", (len(ODDS_RATIOS),))]


@inline
def add_reward(rewards: Rewards, reward: float) -> None:
    """Count a reward in [0, 1]."""
    rewards.count += 1
    rewards.total += reward
    rewards.squares += reward * reward


@inline
def forget_rewards(rewards: Rewards) -> None:
    """Start again."""
    rewards.count = rewards.total = rewards.squares = 0.0
    for k in range(len(ODDS_RATIOS)):
        rewards.wealth[k] = 0.0


@inline
def _mean(rewards: Rewards) -> float:
    return float((rewards.total + 0.5) / (rewards.count + 1))


@inline
def shows_change(rewards: Rewards, reward: float, alarm: float, arms: int) -> bool:
    """Settle the bets on a reward that is not yet counted. Has one won enough to raise this alarm?

    The threshold grows with the rewards and the arms, so that false alarms do not.
    """
    mean, most = _mean(rewards), 0.0
    for k in range(len(ODDS_RATIOS)):
        bet = ODDS_RATIOS[k] - 1
        wealth = rewards.wealth[k] = greater(rewards.wealth[k], 1.0) * (1 + bet * reward) / (1 + bet * mean)
        most = greater(most, wealth)
    return bool(most > alarm * (rewards.count + 10) * greater(arms / 10, 1.0))


@inline
def lose_bets(rewards: Rewards) -> None:
    """Settle every bet as lost, for a reward that is not known."""
    mean = _mean(rewards)
    for k in range(len(ODDS_RATIOS)):
        rewards.wealth[k] *= lesser(ODDS_RATIOS[k], 1.0) / (1 + (ODDS_RATIOS[k] - 1) * mean)


@inline
def evidence_of_rise(rewards: Rewards) -> float:
    """The likelihood ratio, at least 1, in favour of a recent rise."""
    most = 1.0
    for k in range(_FIRST_RISE, len(ODDS_RATIOS)):
        most = greater(most, rewards.wealth[k])
    return most
