"""The divergences, the audit, and potentials that a user defines."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np
from harness import Row, race
from scipy import integrate, optimize, stats

import hedgerow as hr

DELTA = 0.01


def by_sorting(p, q):
    order = np.argsort(q / p)
    surplus, mass = p[order].cumsum() - DELTA, q[order].cumsum()
    return math.log((surplus / mass).max())


def by_adaptive_quadrature(noise, totals):
    def integrand(score):
        cdf = noise.cdf(score + totals)
        return cdf.prod() * noise.pdf(score + totals) / cdf

    return integrate.quad_vec(integrand, noise.ppf(1e-12), noise.isf(1e-12), epsabs=1e-8)[0]


def by_root_finding(derivative, totals):
    def probabilities(level):
        return np.array([optimize.brentq(lambda p, x=x: derivative(p) + x - level, 1e-12, 1) for x in totals])

    lowest = derivative(1 / len(totals)) + totals.min()
    return probabilities(optimize.brentq(lambda x: probabilities(x).sum() - 1, lowest, derivative(1.0) + totals.min()))


def divergence_rows(generator) -> Iterator[Row]:
    small, large = (generator.dirichlet(np.ones(size), 2) for size in (100_000, 1_000_000))
    divergences = {
        "max-divergence": hr.max_divergence,
        f"max-divergence at δ = {DELTA}": functools.partial(hr.max_divergence, delta=DELTA),
        "Tsallis max-divergence at γ = 1.5": functools.partial(hr.tsallis_max_divergence, gamma=1.5),
    }
    for name, divergence in divergences.items():
        few, many = race(functools.partial(divergence, *small), functools.partial(divergence, *large))
        # N log N grows 12 times; the target leaves room for falling out of the cache.
        yield Row(f"{name}, 10⁶ outcomes", many / 1e3, "12 × its time at 10⁵", 12 * few / 1e3, 0.5, "ms")
    assert math.isclose(by_sorting(*large), hr.max_divergence(*large, DELTA))
    ours, theirs = race(lambda: hr.max_divergence(*large, DELTA), lambda: by_sorting(*large))
    yield Row(
        f"max-divergence at δ = {DELTA}, 10⁶ outcomes", ours / 1e3, "NumPy sort and cumsum", theirs / 1e3, 2, "ms"
    )


def custom_rows(generator) -> Iterator[Row]:
    law = stats.logistic()

    def derivative(p):
        return np.log(p) + 1 - 0.1 / p

    noise = hr.Noise(law, hazard=1)
    hybrid = hr.Separable(lambda p: (p - 0.1) * np.log(p), derivative, hazard=1)
    for experts in (10, 1000):
        totals, losses = 3 * generator.random(experts), generator.random((10, experts))
        for name, potential, peer, solve in (
            ("Noise", noise, "SciPy quad_vec", functools.partial(by_adaptive_quadrature, law, totals)),
            ("Separable", hybrid, "SciPy brentq", functools.partial(by_root_finding, derivative, totals)),
        ):
            assert np.allclose(solve(), potential.probabilities(totals), atol=1e-7)
            ours, theirs = race(functools.partial(potential.probabilities, totals), solve)
            yield Row(f"probabilities of a user's {name}, {experts:,} experts", ours, peer, theirs, 2)
            learner = hr.Experts(experts, potential=potential, scale=10.0)
            (step,) = race(functools.partial(learner.run, losses), rounds=len(losses))
            yield Row(f"a round of Experts with a user's {name}, {experts:,} experts", step)


def audit_rows() -> Iterator[Row]:
    for name, learner in (
        ("Hedge, 10 experts", hr.Hedge(10, scale=10)),
        ("Hedge, 1,000 experts", hr.Hedge(1000, scale=10)),
        ("objective perturbation, by sampling", hr.ObjectivePerturbation(hr.Ball(5), epsilon=1)),
    ):
        yield Row(f"default audit of {name}", race(functools.partial(hr.audit, learner))[0] / 1e3, unit="ms")


def rows() -> Iterator[Row]:
    generator = np.random.default_rng(0)
    yield from divergence_rows(generator)
    yield from custom_rows(generator)
    yield from audit_rows()
