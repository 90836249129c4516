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
import numpy as np
from harness import Row, race

import hedgerow as hr

jax.config.update("jax_enable_x64", True)  # in single precision, the solver below never reaches its tolerance

SEEDS, ROUNDS, ARMS, DELAY = 100, 10_000, 10, 50
MEANS = np.append(np.full(ARMS - 1, 0.5), 0.4)
SIZE = f"{SEEDS} seeds × {ROUNDS:,} rounds × {ARMS} arms"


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


def reduced_tsallis_weights(estimates, level, t):
    """Zimmert and Seldin's rate for reduced-variance estimates is 4 / √t, twice that for plain ones."""
    return tsallis_weights(estimates, level, t / 4)


def jax_regrets(weigh: Callable, reduces_variance: bool = False) -> Callable[[], object]:
    """One scan over the rounds, mapped over the seeds. All the uniforms are drawn at once, and one loss a round.

    It does less than hedgerow: a fixed schedule of scales, a fixed baseline if any, and only the final regret.
    """
    means = jnp.asarray(MEANS)

    def play_round(carry, given):
        (estimates, level, regret), (t, (for_arm, for_loss)) = carry, given
        weights, level = weigh(estimates, level, t)
        sums = jnp.cumsum(weights)
        arm = jnp.sum(sums[:-1] <= for_arm * sums[-1])
        loss, played = for_loss < means[arm], jnp.arange(ARMS) == arm
        if reduces_variance:
            baselines = jnp.where(weights >= 16 / t, 0.5, 0.0)
            estimates += baselines + jnp.where(played, (loss - baselines[arm]) * sums[-1] / weights[arm], 0.0)
        else:
            estimates += jnp.where(played, loss * sums[-1] / weights[arm], 0.0)
        return (estimates, level, regret + means[arm] - 0.4), None

    return over_seeds(play_round, (jnp.zeros(ARMS), 0.0, 0.0), draws=2)


def over_seeds(play_round: Callable, start: tuple, draws: int) -> Callable[[], object]:
    """A round is given its number and this many uniforms. The last part of its state is the regret."""

    def play(uniforms):
        return jax.lax.scan(play_round, start, (jnp.arange(1.0, ROUNDS + 1), uniforms))[0][-1]

    simulate = jax.jit(lambda key: jax.vmap(play, in_axes=1)(jax.random.uniform(key, (ROUNDS, SEEDS, draws))))
    return lambda: simulate(jax.random.key(0)).block_until_ready()


def jax_ucb() -> Callable[[], object]:
    means = jnp.asarray(MEANS)

    def play_round(carry, given):
        (plays, losses, regret), (t, (for_loss,)) = carry, given
        arm = jnp.argmin(jnp.where(plays > 0, losses / plays - jnp.sqrt(2 * jnp.log(t) / plays), -jnp.inf))
        played = jnp.arange(ARMS) == arm
        return (plays + played, losses + played * (for_loss < means[arm]), regret + means[arm] - 0.4), None

    return over_seeds(play_round, (jnp.zeros(ARMS), jnp.zeros(ARMS), 0.0), draws=1)


def jax_fixed_share() -> Callable[[], object]:
    means, share, rate = jnp.asarray(MEANS), 1 / ROUNDS, math.sqrt(8 * math.log(ARMS**2 * ROUNDS) / ROUNDS)

    def play_round(carry, given):
        (weights, regret), (_, uniforms) = carry, given
        moved = weights * jnp.exp(-rate * (uniforms < means))
        return ((1 - share) * moved / moved.sum() + share / ARMS, regret + weights @ means - 0.4), None

    return over_seeds(play_round, (jnp.full(ARMS, 1 / ARMS), 0.0), draws=ARMS)


def numpy_thompson(rounds: int) -> object:
    """All the seeds at once. JAX draws from a beta distribution more slowly than NumPy."""
    generator, runs = np.random.default_rng(0), np.arange(SEEDS)
    counts, regrets = np.ones((2, SEEDS, ARMS)), np.zeros(SEEDS)
    for _ in range(rounds):
        arms = generator.beta(counts[1], counts[0]).argmin(axis=1)
        counts[(generator.random(SEEDS) < MEANS[arms]).astype(int), runs, arms] += 1
        regrets += MEANS[arms] - 0.4
    return regrets


def ours(
    learner: object, executor: ThreadPoolExecutor, seeds: int = SEEDS, rounds: int = ROUNDS,
    environment: str = "stochastic", **options: object,
) -> object:  # fmt: skip
    return hr.simulate(learner, environment, rounds=rounds, arms=ARMS, seeds=seeds, executor=executor, **options).frame


class Uniform:
    """A user's learner that does next to nothing, so that the time is the simulation's."""

    def __init__(self, arms, seed):
        self.arms, self.generator, self.rounds = arms, np.random.default_rng(seed), 0

    def choose(self):
        return self.generator.integers(self.arms)

    def update(self, arm, loss):
        self.rounds += 1


def against_peers(one: ThreadPoolExecutor) -> Iterator[Row]:
    # Plain `tsallis-inf` reduces variance and its peer does not. The two rows after it compare like with like.
    peers = [
        ("exp3", jax_regrets(exp3_weights)),
        ("tsallis-inf", jax_regrets(tsallis_weights)),
        ("tsallis-inf:estimator=importance", jax_regrets(tsallis_weights)),
        ("tsallis-inf:estimator=reduced-variance", jax_regrets(reduced_tsallis_weights, reduces_variance=True)),
        ("ucb", jax_ucb()),
        ("fixed-share", jax_fixed_share()),
    ]
    for name, peer in peers:
        mine, theirs = race(partial(ours, name, one), peer, rounds=SEEDS * ROUNDS)
        yield Row(f"simulate {name}, {SIZE}", mine, "JAX vmap", theirs, target=2)
    mine, theirs = race(partial(ours, "thompson", one, rounds=2000), partial(numpy_thompson, 2000), rounds=SEEDS * 2000)
    yield Row(f"simulate thompson, {SEEDS} seeds × 2,000 rounds × {ARMS} arms", mine, "NumPy", theirs, target=2)


def alone(one: ThreadPoolExecutor) -> Iterator[Row]:
    def timed(learner: object, environment: str = "stochastic", rounds: int = 5000, **options: object) -> Row:
        work = partial(ours, learner, one, 8, rounds, environment, **options)
        words = [getattr(learner, "__name__", learner), environment, *(f"{k}={v}" for k, v in options.items())]
        return Row(f"simulate {', '.join(words)}, {ARMS} arms", *race(work, rounds=8 * rounds))

    for name in ("adahedge", "bandit", "bandit:logbarrier", "bandit:frechet", Uniform):
        yield timed(name)
    for name in ("exp3", "adahedge", "ucb", "bandit"):
        yield timed(name, delay=DELAY)
    yield timed("fixed-share", "alternating", switches=10)
    for name, environment in [
        ("exp4", "advice"),
        ("objective-perturbation", "regression"),
        ("combinatorial", "subsets"),
    ]:
        yield timed(name, environment)
    for name in ("thompson", Uniform):
        yield timed(name, "adaptive", rounds=50)


def peak_megabytes(rounds: int) -> float:
    """Of a whole process. The peak that `getrusage` gives would count this parent's memory too."""
    code = (
        f"import hedgerow as hr; hr.simulate(['exp3', 'hedge'], 'stochastic', rounds={rounds}, seeds=1).frame\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    return int(subprocess.check_output([sys.executable, "-c", code])) / 1024


def rows() -> Iterator[Row]:
    with ThreadPoolExecutor(1) as one:
        yield from against_peers(one)
        yield from alone(one)

    cores = [int(core) for core in os.environ.get("HEDGEROW_ALL_CORES", "").split(",") if core][:2]
    if len(cores) == 2:
        free = partial(ThreadPoolExecutor, initializer=os.sched_setaffinity, initargs=(0, cores))
        with free(1) as one, free(2) as two:
            for name in ("exp3", "tsallis-inf"):
                works = partial(ours, name, two), partial(ours, name, one)
                both, single = race(*works, rounds=SEEDS * ROUNDS, clock=time.perf_counter)
                yield Row(f"simulate {name} on two cores, {SIZE}", both, "one core", single, target=1.7)

    if sys.platform == "linux":
        peak_megabytes(10)  # so that the compiler's memory is not counted
        yield Row("peak memory, exp3 and hedge over 10^8 rounds", peak_megabytes(10**8), "the limit", 500, 1, "MB")
