"""What the sampler believes of each arm's mean reward, as Beta laws.

After a change there are two hypotheses. Either it **upset** the arms' order, and only the rewards since then count.
Or it multiplied every arm's odds by one `level`, as a daily cycle does, and the past still counts. Bayes' rule
weighs the two.
"""

from __future__ import annotations

import math
from typing import Any

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.learners.bandits.arms.rewards import forget_rewards

PRIOR_SUCCESSES, PRIOR_FAILURES = 2.0, 0.5
"""An optimistic prior, so that a good arm survives an unlucky start."""
FIRST_DOUBT, LEAST_DOUBT = 0.15, 0.005
"""The prior chance that a change upsets the order. It falls with the square of a run of changes that did not."""
LEAST_INFORMATION = 0.01
_OPTIMISM = 3.0  # a factor of the odds
_HELD_BIAS = 3.0  # in standard errors


@inline
def counts_of(state: Any, arm: Any) -> tuple[float, float]:
    """The successes and failures since the last change. A reward that varies less than a coin counts for more."""
    count, total, squares = arm.count, arm.total, arm.squares
    if state.counts_held:
        count, total, squares = count + arm.held_count, total + arm.held_total, squares + arm.held_squares
    failures = greater(count - total, 0.0)
    coin = total * failures / greater(count, 1e-300)
    worth = (coin + 1) / (greater(coin - (total - squares), 0.0) + 1)
    return worth * total, worth * failures


@inline
def _past_of(arm: Any, is_upset: bool) -> tuple[float, float]:
    """The odds and their information, up to a common level. After an upset, arms differ by a factor of about e."""
    return (1.0, 1.0) if is_upset else (arm.past_odds, arm.past_information)


@inline
def prior(state: Any, arm: Any, is_upset: bool) -> tuple[float, float]:
    """An arm's Beta law under one hypothesis, before the rewards since the change."""
    if arm.past_information == 0:
        return PRIOR_SUCCESSES, PRIOR_FAILURES
    odds, information = _past_of(arm, is_upset)
    odds *= state.upset_level if is_upset else state.level
    return information * (1 + odds), information * (1 + 1 / odds)


@inline
def posterior(state: Any, arm: Any, is_upset: bool) -> tuple[float, float]:
    """The same, after them. An upset starts every arm again, so it too is optimistic."""
    (successes, failures), before = counts_of(state, arm), prior(state, arm, is_upset)
    optimism = _OPTIMISM if is_upset and arm.past_information > 0 else 1.0
    return successes + before[0], failures + before[1] / optimism


@inline
def _log_beta(successes: float, failures: float) -> float:
    return math.lgamma(successes) + math.lgamma(failures) - math.lgamma(successes + failures)


@inline
def _fit_level(state: Any, arms: Any, is_upset: bool) -> tuple[float, float]:
    """The level that fits the rewards since the change, by Mantel and Haenszel's ratio, and its information."""
    level, precision = 1.0, 0.0
    for _ in range(30):
        observed, expected, precision = 0.01, 0.01, 0.25  # a vague prior
        for i in range(len(arms)):
            if arms[i].past_information > 0:
                successes, failures = counts_of(state, arms[i])
                odds, known = _past_of(arms[i], is_upset)
                odds *= level
                fresh = (successes + failures) * odds / (1 + odds) ** 2
                weight = known / (known + fresh)
                observed += weight * successes / (1 + odds)
                expected += weight * failures * odds / (1 + odds)
                precision += weight * fresh
        level *= observed / expected
        if abs(observed / expected - 1) < 0.01:
            break
    return level, precision


@inline
def _log_evidence(state: Any, arms: Any, is_upset: bool) -> float:
    """Fit a hypothesis's level. Give the log probability of the rewards since the change, by Laplace's method."""
    level, precision = _fit_level(state, arms, is_upset)
    if is_upset:
        state.upset_level = level
    else:
        state.level = level
    evidence = -0.5 * math.log(precision)
    for i in range(len(arms)):
        successes, failures = counts_of(state, arms[i])
        if arms[i].past_information > 0 and successes + failures > 0:
            before = prior(state, arms[i], is_upset)
            evidence += _log_beta(before[0] + successes, before[1] + failures) - _log_beta(before[0], before[1])
    return evidence


@inline
def weigh_hypotheses(state: Any, arms: Any) -> None:
    """Set `upset` and the two levels."""
    if state.doubt < 1:
        log_ratio = _log_evidence(state, arms, False) - _log_evidence(state, arms, True)
        state.upset = state.doubt / (state.doubt + (1 - state.doubt) * math.exp(lesser(log_ratio, 50.0)))


@inline
def held_look_fair(arms: Any) -> bool:
    """Whether the rewards held in the queue look like those before them, so that delay does not seem to select them."""
    excess = variance = 0.0
    for i in range(len(arms)):
        arm = arms[i]
        if arm.held_count > 0 and arm.count > 0:
            both = arm.count + arm.held_count
            weight, mean = arm.count * arm.held_count / both, (arm.total + arm.held_total) / both
            excess += weight * (arm.held_total / arm.held_count - arm.total / arm.count)
            variance += weight * ((arm.squares + arm.held_squares) / both - mean * mean)
    return bool(variance > 1e-9 and excess * excess < _HELD_BIAS**2 * variance)


@inline
def note_change(state: Any, arms: Any) -> None:
    """Make the likelier hypothesis the past, and count afresh."""
    state.counts_held = False
    forget_rewards(state)
    weigh_hypotheses(state, arms)
    was_upset = state.upset > 0.5
    for i in range(len(arms)):
        arm = arms[i]
        if arm.count > 0 or arm.past_information > 0:
            successes, failures = posterior(state, arm, was_upset)
            arm.past_odds = successes / failures
            arm.past_information = greater(successes * failures / (successes + failures), LEAST_INFORMATION)
        forget_rewards(arm)
    state.calm_changes = 0 if was_upset else state.calm_changes + 1
    state.doubt = greater(FIRST_DOUBT / (1 + state.calm_changes) ** 2, LEAST_DOUBT)


@inline
def fade(state: Any, arms: Any) -> None:
    """Discount the past."""
    for i in range(len(arms)):
        arm = arms[i]
        arm.count *= state.discount
        arm.total *= state.discount
        arm.squares *= state.discount
        faded = state.discount * arm.past_information
        arm.past_information = faded if faded >= LEAST_INFORMATION else 0.0
