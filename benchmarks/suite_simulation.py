"""`simulate` against a JAX baseline that maps over the seeds, on two cores, and in memory."""

from __future__ import annotations

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
from harness import Row, race

import hedgerow as hr

SEEDS, ROUNDS, ARMS = 100, 10_000, 10


def exp3_weights(estimates, level, t):
    return jnp.exp((estimates.min() - estimates) * jnp.sqrt(math.log(ARMS) / (ARMS * t))), level


def tsallis_weights(estimates, level, t):
    """Newton's method for the level, from the last round's, until the weights sum to 1 within 1e-9."""
    highest = estimates.min() - jnp.sqrt(t)

    def improve(carry):
        inverses = 1 / (estimates - carry[0])
        surplus = t * jnp.sum(inverses**2) - 1
        return jnp.minimum(carry[0] - surplus / (2 * t * jnp.sum(inverses**3)), highest), surplus

    level, _ = jax.lax.while_loop(lambda carry: abs(carry[1]) > 1e-9, improve, (jnp.minimum(level, highest), 1.0))
    return t / (estimates - level) ** 2, level


def jax_regrets(weigh: Callable) -> Callable[[], object]:
    """One scan over the rounds, mapped over the seeds. All the uniforms are drawn at once, and one loss a round.

    It does less than hedgerow: a fixed schedule of scales, plain importance weighting, and only the final regret.
    """
    means = jnp.full(ARMS, 0.5).at[-1].set(0.4)

    def play_round(carry, given):
        (estimates, level, regret), (t, (for_arm, for_loss)) = carry, given
        weights, level = weigh(estimates, level, t)
        sums = jnp.cumsum(weights)
        arm = jnp.sum(sums[:-1] <= for_arm * sums[-1])
        estimate = (for_loss < means[arm]) * sums[-1] / weights[arm]
        return (estimates + jnp.where(jnp.arange(ARMS) == arm, estimate, 0.0), level, regret + means[arm] - 0.4), None

    def play(uniforms):
        return jax.lax.scan(play_round, (jnp.zeros(ARMS), 0.0, 0.0), (jnp.arange(1.0, ROUNDS + 1), uniforms))[0][2]

    simulate = jax.jit(lambda key: jax.vmap(play, in_axes=1)(jax.random.uniform(key, (ROUNDS, SEEDS, 2))))
    return lambda: simulate(jax.random.key(0)).block_until_ready()


def ours(learner: str, executor: ThreadPoolExecutor, seeds: int = SEEDS, rounds: int = ROUNDS) -> object:
    return hr.simulate(learner, "stochastic", rounds=rounds, arms=ARMS, seeds=seeds, executor=executor).frame


def peak_megabytes(rounds: int) -> float:
    """Of a whole process. The peak that `getrusage` gives would count this parent's memory too."""
    code = (
        f"import hedgerow as hr; hr.simulate(['exp3', 'hedge'], 'stochastic', rounds={rounds}, seeds=1).frame\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    return int(subprocess.check_output([sys.executable, "-c", code])) / 1024


def rows() -> Iterator[Row]:
    size = f"{SEEDS} seeds × {ROUNDS:,} rounds × {ARMS} arms"
    with ThreadPoolExecutor(1) as one:
        for name, weigh in (("exp3", exp3_weights), ("tsallis-inf", tsallis_weights)):
            mine, theirs = race(partial(ours, name, one), jax_regrets(weigh), rounds=SEEDS * ROUNDS)
            yield Row(f"simulate {name}, {size}", mine, "JAX vmap", theirs, target=1)
        for name in ("hedge", "bandit:logbarrier", "bandit:frechet"):
            yield Row(f"simulate {name}, {ARMS} arms", *race(partial(ours, name, one, 8, 5000), rounds=8 * 5000))

    cores = [int(core) for core in os.environ.get("HEDGEROW_ALL_CORES", "").split(",") if core][:2]
    if len(cores) == 2:
        free = partial(ThreadPoolExecutor, initializer=os.sched_setaffinity, initargs=(0, cores))
        with free(1) as one, free(2) as two:
            for name in ("exp3", "tsallis-inf"):
                works = partial(ours, name, two), partial(ours, name, one)
                both, alone = race(*works, rounds=SEEDS * ROUNDS, clock=time.perf_counter)
                yield Row(f"simulate {name} on two cores, {size}", both, "one core", alone, target=1.7)

    if sys.platform == "linux":
        peak_megabytes(10)  # so that the compiler's memory is not counted
        yield Row("peak memory, exp3 and hedge over 10^8 rounds", peak_megabytes(10**8), "the limit", 500, 1, "MB")
