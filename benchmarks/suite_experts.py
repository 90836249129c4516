"""Full information: `Experts`, and the exact probabilities of perturbed leaders."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from harness import Row, race

import hedgerow as hr
from hedgerow.potentials.catalogue import POTENTIALS

RANDOM = np.random.default_rng(0)
SAMPLED = (1000, 10)
NUMPY_NOISE = {
    hr.Gumbel(): lambda: RANDOM.gumbel(size=SAMPLED),
    hr.Gamma(): lambda: RANDOM.standard_exponential(SAMPLED),
    hr.Gamma(2.5): lambda: RANDOM.standard_gamma(2.5, SAMPLED),
    hr.Weibull(0.5): lambda: (1 + RANDOM.standard_exponential(SAMPLED)) ** 2 - 1,
    hr.Frechet(): lambda: RANDOM.standard_exponential(SAMPLED) ** (-1 / (2 + math.log(10))),
    hr.Pareto(): lambda: np.exp(RANDOM.standard_exponential(SAMPLED) / (2 + math.log(10))),
    hr.Gaussian(): lambda: RANDOM.standard_normal(SAMPLED),
    hr.Laplace(): lambda: RANDOM.laplace(size=SAMPLED),
}


@jax.jit
def jax_hedge(losses: jax.Array, rate: float) -> jax.Array:
    def play(totals: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        weights = jnp.exp((totals.min() - totals) * rate)
        return totals + row, jnp.dot(weights, row) / weights.sum()

    return jax.lax.scan(play, jnp.zeros(losses.shape[1]), losses)[1]


def numpy_hedge(losses: np.ndarray, rate: float) -> None:
    totals, weights, own = np.zeros(losses.shape[1]), np.empty(losses.shape[1]), np.empty(len(losses))
    for t, row in enumerate(losses):
        np.subtract(totals.min(), totals, out=weights)
        np.exp(np.multiply(weights, rate, out=weights), out=weights)
        own[t] = weights.dot(row) / weights.sum()
        totals += row


def hedge_rows(experts: int, target: float) -> Iterator[Row]:
    losses = RANDOM.random((min(100_000, 4_000_000 // experts), experts))
    rate, on_device = math.sqrt(8 * math.log(experts) / len(losses)), jnp.asarray(losses)
    fixed, self_tuned, scan, loop = race(
        partial(hr.Experts(experts, scale=1 / rate).run, losses),
        partial(hr.Experts(experts).run, losses),
        lambda: jax_hedge(on_device, rate).block_until_ready(),
        partial(numpy_hedge, losses, rate),
        rounds=len(losses),
    )
    yield Row(f"`Experts.run`, Shannon, fixed scale, N = {experts:,}", fixed, "JAX scan", scan, target)
    yield Row("the same", fixed, "NumPy loop", loop, 2)
    yield Row("the same, self-tuned", self_tuned, "our fixed scale", fixed, 1 / 3)


def stepping_row(experts: int) -> Row:
    losses, learner = RANDOM.random((500, experts)), hr.Experts(experts, scale=10)
    ours, loop = race(lambda: [learner.update(row) for row in losses], partial(numpy_hedge, losses, 0.1), rounds=500)
    return Row(f"`Experts.update`, N = {experts:,}", ours, "NumPy loop", loop)


def layout_rows(experts: int) -> Iterator[Row]:
    losses = RANDOM.random((2_000_000 // experts, experts))
    awake = (RANDOM.random(losses.shape) < 0.5) | (np.arange(experts) == 0)
    forms = {
        "float32": (losses.astype(np.float32),),
        "integers": ((losses < 0.5).astype(np.int64),),
        "Fortran order": (np.asfortranarray(losses),),
        "half asleep": (losses, awake),
    }
    plain, *times = race(
        *(partial(hr.Experts(experts).run, *form) for form in ((losses,), *forms.values())), rounds=len(losses)
    )
    for name, time in zip(forms, times, strict=True):
        yield Row(f"`Experts.run`, {name}, N = {experts:,}", time, "our float64", plain)


def probability_rows(potential: hr.Potential) -> Iterator[Row]:
    few, many = 3 * RANDOM.random(10), 3 * RANDOM.random(1000)
    ours, sampled, large = race(
        partial(potential.probabilities, few),
        lambda: np.bincount((few - NUMPY_NOISE[potential]()).argmin(axis=1), minlength=10) / 1000,
        partial(potential.probabilities, many),
    )
    yield Row(f"exact probabilities, `{potential}`, N = 10", ours, "NumPy, 1,000 draws", sampled, 2)
    yield Row("the same, N = 1,000", large, "100 times ours at N = 10", 100 * ours)


def rows() -> Iterator[Row]:
    for experts, target in ((10, 2), (1000, 3), (100_000, 3)):
        yield from hedge_rows(experts, target)
    for experts in (10, 1000):
        yield stepping_row(experts)
        yield from layout_rows(experts)
    for potential in NUMPY_NOISE:
        yield from probability_rows(potential)
    losses = RANDOM.random((500, 10))
    for name in POTENTIALS:
        (time,) = race(partial(hr.Experts(10, potential=name).run, losses), rounds=500)
        yield Row(f"`Experts.run`, {name}, self-tuned, N = 10", time)
