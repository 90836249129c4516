"""The sampler's arrays."""

from __future__ import annotations

import numpy as np

from hedgerow.learners.bandits.arms.rewards import REWARDS

_FLOATS = (
    "discount",
    "mean_reward",  # over all arms, of late
    "variance",
    # The beliefs.
    "doubt",  # the chance that the last change upset the arms' order, before any evidence; 1 if there was none
    "upset",  # the same, on the evidence so far
    "level",  # the factor by which all the odds have moved, if it did not
    "upset_level",  # the arms' typical odds, if it did
    "movement",  # how far the counts have moved since the last fit, in standard errors
    # The weights.
    "total_weight",
    # The gate.
    "common_regret",  # the part of the estimated regret that all arms share
    "riskiest",  # at least any arm's own regret, plus the most that the next decision can add
    "floor_cost",
)
_COUNTS = (
    "since",  # the number of the first decision after the last change
    "calm_changes",  # how many changes in a row have left the order as it was
    "unmasked_since",  # the number of the first decision after the last that had a mask
    "counts_held",  # whether the rewards held in the queue are believed
    "moves",  # since the last fit
    "is_fitted",
    "is_solved",
    "most_pending",
    "most_arms",
)
STATE = np.dtype((np.record, [*REWARDS, *((name, "f8") for name in _FLOATS), *((name, "i8") for name in _COUNTS)]))
"""Its `REWARDS` are those of all the arms together."""

_PER_ARM = (
    "held_count",
    "held_total",
    "held_squares",
    "past_odds",  # of reward, before the last change
    "past_information",  # the precision of their logarithm
    "own_regret",  # the estimated regret against this arm, less the common part
)
ARM = np.dtype((np.record, [*REWARDS, *((name, "f8") for name in _PER_ARM)]))

# The rows of the table, which has a column for each arm. All but the first two are room to work.
ROWS = 10
WEIGHTS, STEPS, POSITIONS, SHARES, MEANS, SCALES, POINTS, CDF, TAILS, DENSITIES = range(ROWS)
