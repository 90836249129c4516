"""Learners × environments × seeds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from hedgerow.simulation.catalogue import named_environment
from hedgerow.simulation.contestants import BUILT_IN, is_factory, size_of
from hedgerow.simulation.environments import MOST_ARMS, Environment, LossTable
from hedgerow.simulation.game import Game
from hedgerow.simulation.progress import showing
from hedgerow.simulation.result import Simulation
from hedgerow.simulation.scheduling import Progress, play_all
from hedgerow.simulation.timing import Timing
from hedgerow.support.checks import Integers, as_count, as_number
from hedgerow.support.executors import open_executor

DEFAULT_LEARNERS = ("exp3", "tsallis-inf")
DEFAULT_ENVIRONMENTS = ("stochastic", "small-loss", "drifting", "switch")
DEFAULT_ROUNDS, DEFAULT_ARMS = 10_000, 10
MOST_ROUNDS, MOST_SEEDS, MOST_POINTS, MOST_KEPT = 10**12, 10**6, 10**6, 2 * 10**8


def simulate(
    learners: Any = DEFAULT_LEARNERS, environments: Any = DEFAULT_ENVIRONMENTS, *, rounds: int | None = None,
    arms: int | None = None, seeds: int = 20, seed: int = 0, points: int = 100, confidence: float = 0.95,
    delay: int = 0, batch: int = 1, switches: int | Literal["any"] = 0, executor: Any = None,
    scheduler: str | None = None, progress: bool | Progress | None = None,
) -> Simulation:  # fmt: skip
    """Play every learner in every environment, once for each seed, and return curves of the mean regret.

    Regret is E Σ (the learner's loss) − minᵢ E Σ (arm i's loss), which is what the guarantees bound.
    In each run all learners meet the same losses. The result depends on `seed`, and never on the workers.

    Args:
        learners: One, a list, or a dict by name. Each is a name such as "ucb" or "bandit:frechet:scale=tuned", a new
            learner of the library's, an object with `update` and either `probabilities` or `choose`,
            `make(arms, seed)`, or a function from cumulative losses to probabilities.
        environments: One, a list, or a dict by name. Each is a name such as "drifting" or "best-loss:100", a
            `Bernoulli`, `LossTable`, `Adversary`, `Advised` or `ConvexLosses`, or rounds × arms of losses as an array,
            a frame or a `Path`.
        rounds: 10,000 by default, or all the rows of a table.
        arms: For the named environments. By default that of a learner given as an object, or 10.
        seeds: How many runs each mean is taken over.
        seed: Where all the randomness comes from.
        points: How many rounds each curve keeps, evenly spaced.
        confidence: Of the intervals around the means.
        delay: How many later rounds are played before a round's feedback arrives.
        batch: How many rounds' feedback arrives together, `delay` rounds after the last of them.
        switches: How often the best arm may change, in the regret. With "any", it is each round's own best.
        executor: Any `concurrent.futures.Executor`, or a Dask client. By default, threads on all cores.
        scheduler: The address of a Dask scheduler, in place of an executor.
        progress: Whether to show it (by default, in a terminal), or a function of the rounds done and the total.

    >>> result = hr.simulate(["ftl", "hedge"], "alternating", rounds=1000, arms=2)
    >>> result.summary["regret"].round().to_list()
    [500.0, 13.0]
    """
    seeds, seed = as_count(seeds, "seeds", most=MOST_SEEDS), as_count(seed, "seed", least=0, most=2**256)
    points = as_count(points, "points", most=MOST_POINTS)
    confidence = as_number(confidence, "confidence", above=0, below=1)
    rounds = None if rounds is None else as_count(rounds, "rounds", most=MOST_ROUNDS)
    timing = Timing(as_count(delay, "delay", least=0, most=MOST_ROUNDS), as_count(batch, "batch", most=MOST_ROUNDS))
    if switches != "any":
        switches = as_count(switches, 'switches, unless "any",', least=0)
    entrants = _by_name(learners, "learner")
    arms = _arms_of(entrants) if arms is None else as_count(arms, "arms", least=2, most=MOST_ARMS)
    games = []
    for name, given in _by_name(environments, "environment").items():
        environment = _as_environment(given, arms, rounds or DEFAULT_ROUNDS)
        games.append(Game(name, environment, _marks(name, environment, rounds, points), timing, switches))
    if (kept := seeds * len(entrants) * sum(game.numbers_kept for game in games)) > MOST_KEPT:
        raise ValueError(
            f"the curves would hold {kept:,} numbers, and the limit is {MOST_KEPT:,}; ask for fewer points"
        )

    keys = np.random.SeedSequence(seed).generate_state(2 * seeds, np.uint64).reshape(seeds, 2)
    matches = [(game, learner, game.match(given, keys)) for game in games for learner, given in entrants.items()]
    with open_executor(executor, scheduler) as pool, showing(progress, "Simulating") as report:
        play_all([match for _, _, match in matches], pool, report)
    return Simulation(
        curves=[game.curve(learner, match, seeds, confidence) for game, learner, match in matches],
        seeds=seeds, seed=seed, confidence=confidence, delay=timing.delay, batch=timing.batch, switches=switches,
    )  # fmt: skip


def _by_name(given: Any, noun: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = [(str(name), value) for name, value in given.items()]
    else:
        many = isinstance(given, list | tuple) and not (given and isinstance(given[0], list | tuple))
        pairs = [(_name_of(value), value) for value in (given if many else [given])]
    named = dict(pairs)
    if not named:
        raise ValueError(f"give at least one {noun}")
    if len(named) < len(pairs):
        twice = next(name for at, (name, _) in enumerate(pairs) if name in dict(pairs[:at]))
        raise ValueError(f"two {noun}s are called {twice!r}; leave one out, or name them in a dict")
    return named


def _name_of(given: Any) -> str:
    if isinstance(given, str | os.PathLike):
        return str(given)
    if is_factory(given):
        return str(getattr(given, "__name__", type(given).__name__))
    return repr(given) if isinstance(given, BUILT_IN) else type(given).__name__


def _arms_of(learners: dict[str, Any]) -> int:
    sizes = (size_of(given) for given in learners.values())
    return next((max(size, 2) for size in sizes if size is not None), DEFAULT_ARMS)


def _as_environment(given: Any, arms: int, rounds: int) -> Environment:
    if isinstance(given, Environment):
        return given
    if isinstance(given, str):
        return named_environment(given, arms, rounds)
    if not (isinstance(given, os.PathLike) or hasattr(given, "columns")):
        return LossTable(given)
    from hedgerow.simulation.loss_file import losses_of, read_losses
    from hedgerow.tables.frames import to_polars

    return read_losses(given) if isinstance(given, os.PathLike) else losses_of(to_polars(given))


def _marks(name: str, environment: Environment, rounds: int | None, points: int) -> Integers:
    """The rounds after which the curves have a point. The last is the length of the run."""
    length = environment.length
    if rounds is not None and length is not None and rounds > length:
        raise ValueError(f"{name} has only {length:,} rounds of losses, not {rounds:,}")
    rounds = rounds or length or DEFAULT_ROUNDS
    points = min(points, rounds)
    return np.arange(1, points + 1, dtype=np.int64) * rounds // points
