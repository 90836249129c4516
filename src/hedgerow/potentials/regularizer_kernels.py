"""Solvers for the regularizers. `contract` describes their arguments."""

from __future__ import annotations

import math

from hedgerow.compiled.jit import inline, inline_in_order
from hedgerow.compiled.pointers import floats_at
from hedgerow.compiled.vector_math import fast_exp, fast_log, greater, lesser
from hedgerow.potentials.contract import LEVEL, VALUE, lag_of
from hedgerow.support.checks import Floats


def solve_softmax(
    parameters: int, losses_at: int, count: int, least: float, rate: float, weights_at: int, memo: int, wants_value: int
) -> float:
    """pᵢ ∝ exp(−lagᵢ)."""
    losses, weights = floats_at(losses_at, count), floats_at(weights_at, count)
    total = 0.0
    for i in range(count):
        weights[i] = fast_exp((least - losses[i]) * rate)
        total += weights[i]
    if wants_value:
        floats_at(memo, 2)[VALUE] = -math.log(total * (1 / count))
    return total


@inline_in_order
def _power(excess: float, c: float) -> tuple[float, float]:
    """u^(−1/c) and 1/u, where u = 1 + excess."""
    u = 1.0 + excess
    inverse = 1.0 / u
    if c == 1.0:
        return inverse, inverse
    if c == 0.5:
        return inverse * inverse, inverse
    # The second term restores what rounding u lost, which matters when c is tiny.
    return fast_exp((fast_log(u) + (excess - (u - 1.0)) * inverse) * (-1.0 / c)), inverse


# The family with γ = 1 + c has pᵢ = (1 + c (lagᵢ + ν))^(−1/c), for the ν at which they sum to 1. It is solved in
# steps, so that a simulation can take each step for many runs in turn.


@inline
def first_guess(c: float, reach: float, least: float, rate: float, level: float) -> tuple[float, float]:
    """The rate that the other steps take, and the ν of the last solve, which lies in [0, reach]."""
    rate /= 1.0 if c == 1.0 else 1.0 - c
    return rate, lesser(greater((least - level) * rate, 0.0), reach)


@inline
def moments(c: float, losses: Floats, least: float, rate: float, nu: float) -> tuple[float, float, float, float]:
    """Σ pᵢ^(1 + k c), for k from 0 to 3."""
    total = first = second = third = 0.0
    for i in range(len(losses)):
        p, inverse = _power(c * (lag_of(losses[i], least, rate) + nu), c)
        total += p
        first += p * inverse
        second += p * inverse * inverse
        third += p * inverse * inverse * inverse
    return total, first, second, third


@inline
def improve(c: float, nu: float, total: float, first: float, second: float, third: float) -> tuple[float, bool]:
    """A better ν, from its `moments`, and whether it is final."""
    per_first = 1.0 / first
    step = (total - 1.0) * per_first
    if abs(step) * (1 + c) < 6e-3 * (1 + c * nu):
        # Inverting the sum's Taylor series leaves an error of the step's fourth power, near 1e-10.
        a, b = (1 + c) / 2 * second * per_first, (1 + c) * (1 + 2 * c) / 6 * third * per_first
        return nu + step + step * step * (a + (2 * a * a - b) * step), True
    # total^(−c) is concave and nearly linear in ν, so Newton's method on it is safe and quick.
    growth = total - 1.0 if c == 1.0 else math.sqrt(total) - 1.0 if c == 0.5 else math.expm1(c * math.log(total))
    return greater(nu + growth * total * per_first / c, 0.0), False


@inline
def normaliser(c: float, losses: Floats, least: float, rate: float, nu: float) -> float:
    """The final ν, from this one."""
    for _ in range(100):
        total, first, second, third = moments(c, losses, least, rate, nu)
        nu, final = improve(c, nu, total, first, second, third)
        if final:
            return nu
    return math.nan


@inline
def conclude(
    c: float, reach: float, losses: Floats, least: float, rate: float, nu: float, weights: Floats, memo: Floats
) -> float:
    """Write the pᵢ and the memo, and return their total.

    Tsallis' value is the dual's, where an error in ν is of second order.
    """
    total = powers = 0.0
    for i in range(len(losses)):
        excess = c * (lag_of(losses[i], least, rate) + nu)
        weights[i] = p = _power(excess, c)[0]
        total += p
        powers += p * (1.0 + excess)
    memo[LEVEL] = least - nu / rate
    memo[VALUE] = reach - nu if c == 1.0 else reach - (1.0 - c) * nu + (1.0 - powers)
    return total


@inline
def _solve_power(
    c: float, reach: float, losses: Floats, least: float, rate: float, weights: Floats, memo: Floats
) -> float:
    rate, nu = first_guess(c, reach, least, rate, memo[LEVEL])
    nu = normaliser(c, losses, least, rate, nu)
    return conclude(c, reach, losses, least, rate, nu, weights, memo)


def solve_tsallis(
    parameters: int, losses_at: int, count: int, least: float, rate: float, weights_at: int, memo: int, wants_value: int
) -> float:
    """Parameters: 1 − α, and M."""
    c, reach = floats_at(parameters, 2)
    return _solve_power(
        c, reach, floats_at(losses_at, count), least, rate, floats_at(weights_at, count), floats_at(memo, 2)
    )


def solve_square_root(
    parameters: int, losses_at: int, count: int, least: float, rate: float, weights_at: int, memo: int, wants_value: int
) -> float:
    """Tsallis at α = 1/2, which needs no exponential."""
    reach = floats_at(parameters, 2)[1]
    return _solve_power(
        0.5, reach, floats_at(losses_at, count), least, rate, floats_at(weights_at, count), floats_at(memo, 2)
    )


def solve_log_barrier(
    parameters: int, losses_at: int, count: int, least: float, rate: float, weights_at: int, memo: int, wants_value: int
) -> float:
    """Its value is N − 1 − ν − Σ ln(N pᵢ)."""
    weights, kept = floats_at(weights_at, count), floats_at(memo, 2)
    total = _solve_power(1.0, count - 1.0, floats_at(losses_at, count), least, rate, weights, kept)
    if wants_value:
        logs = 0.0
        for i in range(count):
            logs += fast_log(count * weights[i])
        kept[VALUE] -= logs
    return total
