"""Exact probabilities of the perturbed leader, for any independent noise.

With G(m) = Πⱼ F(m + lagⱼ), the law of the largest perturbed score,

    pᵢ = ∫ G(m) f(m + lagᵢ) / F(m + lagᵢ) dm,    value = ∫ (G − F^N) dm.

Every expert shares the nodes, so the cost is experts × nodes. A noise enters only through its law: a `LAW`
routine `law(shape, points, count, out)` that writes F, 1 − F and f at the points, one after another.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.pointers import Routine, address_of, floats_at, record_reader
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.potentials.contract import VALUE, lag_of
from hedgerow.support.checks import Floats

LAW = Routine(int, int, int, int)
_call_law = LAW.call
CDF, TAIL, DENSITY = range(3)
"""The rows that a law writes."""

BLOCK = 32
"""Nodes are taken this many at a time, from the right."""
_ADDRESSES = (
    "law",  # the routine
    "law_parameters",
    "nodes",  # in descending order
    "sizes",  # the nodes' weights
)
PARAMETERS = np.dtype(
    (np.record, [(name, "i8") for name in (*_ADDRESSES, "count", "kinked")] + [("baseline", "f8"), ("reach", "f8")])
)
_parameters_at = record_reader(PARAMETERS)
NEGLIGIBLE = 1e-23  # no pᵢ has more than G(m) to the left of m
_GAUSS_POINTS, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(8)


class _Work(NamedTuple):
    """Room for a block of nodes."""

    below: Floats
    """G at each node."""
    above: Floats
    """1 − G, kept apart for its relative accuracy in heavy tails."""
    points: Floats
    """Experts × nodes of node + lag."""
    law: Floats
    """A table like `points` for each of `CDF`, `TAIL` and `DENSITY`."""


@inline
def _add_block(
    parameters: int, nodes: Floats, sizes: Floats, lags: Floats, weights: Floats, work: _Work
) -> tuple[float, float]:
    """Add a block of nodes to the weights. Return its part of ∫ (1 − G), and G at its last node."""
    count = len(lags)
    below, above, points, law = work
    for i in range(count):
        row, lag = points[i], lags[i]
        for k in range(BLOCK):
            row[k] = nodes[k] + lag
    noise = _parameters_at(parameters)
    failure = _call_law(noise.law, (noise.law_parameters, address_of(points), count * BLOCK, address_of(law)))
    for k in range(BLOCK):
        below[k], above[k] = 1.0, 0.0
    for i in range(count):
        cdf, tail = law[CDF, i], law[TAIL, i]
        for k in range(BLOCK):
            above[k] += tail[k] * below[k]
            below[k] = greater(below[k] * greater(cdf[k], 1e-100), 1e-200)
    last, area = below[BLOCK - 1], failure
    for k in range(BLOCK):
        area += sizes[k] * above[k]
        below[k] *= sizes[k]
    for i in range(count):
        cdf, density, share = law[CDF, i], law[DENSITY, i], 0.0
        for k in range(BLOCK):
            share += below[k] * density[k] / greater(cdf[k], 1e-100)
        weights[i] += share
    return area, last


@inline
def _add_grid(parameters: int, lags: Floats, weights: Floats, work: _Work) -> tuple[float, float]:
    """Integrate over the fixed nodes. Return the value, and G at the last node that mattered."""
    noise = _parameters_at(parameters)
    count, value, remaining = noise.count, noise.baseline, 1.0
    nodes, sizes = floats_at(noise.nodes, count), floats_at(noise.sizes, count)
    for start in range(0, count, BLOCK):
        if remaining > NEGLIGIBLE:
            area, remaining = _add_block(parameters, nodes[start:], sizes[start:], lags, weights, work)
            value -= area
        else:
            for k in range(BLOCK):
                value -= sizes[start + k]
    return value, remaining


@inline
def _add_kinks(parameters: int, lags: Floats, weights: Floats, work: _Work, nodes: Floats, sizes: Floats) -> float:
    """Laplace noise left of 0, where each expert adds a kink: Gauss–Legendre between kinks. Return ∫ G there.

    Each kink passed halves G, so at most about 75 matter however many experts there are.
    """
    depth, integral, remaining = 0.0, 0.0, 1.0
    while remaining > NEGLIGIBLE:
        for start in range(0, BLOCK, len(_GAUSS_POINTS)):
            passed, kink = 0.0, 1e300
            for i in range(len(lags)):
                passed += lags[i] <= depth
                kink = lesser(kink, lags[i] if lags[i] > depth else 1e300)
            end = min(kink, depth + min(1.25, 8 / passed))  # G falls as exp(−passed · depth)
            for k in range(len(_GAUSS_POINTS)):
                nodes[start + k] = -depth - (end - depth) * (1 + _GAUSS_POINTS[k]) / 2
                sizes[start + k] = (end - depth) * _GAUSS_WEIGHTS[k] / 2
            depth = end
        area, remaining = _add_block(parameters, nodes, sizes, lags, weights, work)
        integral -= area
    return integral + depth


def solve_noise(
    parameters: int, losses_at: int, count: int, least: float, rate: float, weights_at: int, memo: int, wants_value: int
) -> float:
    """The solver for every noise."""
    rows, tables = np.empty((4, BLOCK)), np.empty((4, count, BLOCK))  # few allocations, which tell with few experts
    work = _Work(below=rows[0], above=rows[1], points=tables[0], law=tables[1:])
    lags, losses, weights = np.empty(count), floats_at(losses_at, count), floats_at(weights_at, count)
    for i in range(count):
        lags[i], weights[i] = lag_of(losses[i], least, rate), 0.0
    value, remaining = _add_grid(parameters, lags, weights, work)
    noise = _parameters_at(parameters)
    if noise.kinked:
        value -= 0.5**count / count
        if remaining > NEGLIGIBLE:
            value += _add_kinks(parameters, lags, weights, work, nodes=rows[2], sizes=rows[3])
    floats_at(memo, 2)[VALUE] = min(max(value, 0.0), noise.reach)
    total = 0.0
    for weight in weights:
        total += weight
    return total if math.isfinite(value) else math.nan
