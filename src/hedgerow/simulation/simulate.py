"""Learners × environments × seeds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from hedgerow.simulation.contestants import Contestant, accepts, is_factory
from hedgerow.simulation.environments import MOST_ARMS, Adversary, Environment, LossTable, Oblivious, named_environment
from hedgerow.simulation.players import learner_seeds
from hedgerow.simulation.progress import showing
from hedgerow.simulation.result import Curve, Simulation, mean_and_margin
from hedgerow.simulation.scheduling import Match, Progress, play_all
from hedgerow.support.checks import Floats, Integers, as_count, as_number
from hedgerow.support.executors import open_executor

DEFAULT_LEARNERS = ("exp3", "tsallis-inf")
DEFAULT_ENVIRONMENTS = ("stochastic", "small-loss", "drifting", "switch")
DEFAULT_ROUNDS, DEFAULT_ARMS = 10_000, 10
MOST_ROUNDS, MOST_SEEDS, MOST_POINTS, MOST_KEPT = 10**12, 10**6, 10**6, 2 * 10**8


def simulate(
    learners: Any = DEFAULT_LEARNERS, environments: Any = DEFAULT_ENVIRONMENTS, *, rounds: int | None = None,
    arms: int | None = None, seeds: int = 20, seed: int = 0, points: int = 100, confidence: float = 0.95,
    executor: Any = None, scheduler: str | None = None, progress: bool | Progress | None = None,
) -> Simulation:  # fmt: skip
    """Play every learner in every environment, once for each seed, and return curves of the mean regret.

    Regret is E Σ (the learner's loss) − minᵢ E Σ (arm i's loss), which is what the guarantees bound.
    The result depends on `seed`, and never on the workers.

    Args:
        learners: One, a list, or a dict by name. Each is a name such as "exp3" or "bandit:frechet:scale=tuned", a new
            `Experts` or `Bandit`, an object with `probabilities()` and `update(losses)`, `make(arms, seed)`, or a
            function from cumulative losses to probabilities.
        environments: One, a list, or a dict by name. Each is a name such as "drifting" or "best-loss:100", a
            `Bernoulli`, `LossTable` or `Adversary`, or rounds × arms of losses as an array, a frame or a `Path`.
        rounds: 10,000 by default, or all the rows of a table.
        arms: For the named environments. By default that of a learner given as an object, or 10.
        seeds: How many runs each mean is taken over.
        seed: Where all the randomness comes from.
        points: How many rounds each curve keeps, evenly spaced.
        confidence: Of the intervals around the means.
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
    entrants = _by_name(learners, "learner")
    arms = _arms_of(entrants) if arms is None else as_count(arms, "arms", least=2, most=MOST_ARMS)
    worlds = {
        name: _as_environment(given, arms, rounds or DEFAULT_ROUNDS)
        for name, given in _by_name(environments, "environment").items()
    }
    marks = {name: _marks(name, world, rounds, points) for name, world in worlds.items()}
    widths = (len(marks[name]) * (1 + world.arms * isinstance(world, Adversary)) for name, world in worlds.items())
    if (kept := seeds * len(entrants) * sum(widths)) > MOST_KEPT:
        raise ValueError(
            f"the curves would hold {kept:,} numbers, and the limit is {MOST_KEPT:,}; ask for fewer points"
        )

    keys = np.random.SeedSequence(seed).generate_state(2 * seeds, np.uint64).reshape(seeds, 2)
    best: dict[str, Floats] = {}

    def best_losses(name: str) -> Floats | None:
        if name not in best and isinstance(world := worlds[name], Oblivious):
            best[name] = world.best_losses(marks[name])
        return best.get(name)

    def match(given: Any, name: str) -> Match:
        world, length = worlds[name], int(marks[name][-1])
        contestant = Contestant(given, world.arms, length, lambda: best_losses(name), learner_seeds(keys))
        if isinstance(world, LossTable) and hasattr(learner := contestant.example, "certificate"):
            world = world.in_order(getattr(learner, "arms", None) or getattr(learner, "experts", []))
        return Match(contestant, world, marks[name], keys)

    matches = {(learner, name): match(given, name) for name in worlds for learner, given in entrants.items()}
    with open_executor(executor, scheduler) as pool, showing(progress, "Simulating") as report:
        play_all(list(matches.values()), pool, report)
    curves = [_curve(*names, match, best_losses(names[1]), seeds, confidence) for names, match in matches.items()]
    return Simulation(curves=curves, seeds=seeds, seed=seed, confidence=confidence)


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
    return repr(given) if hasattr(given, "certificate") else type(given).__name__


def _arms_of(learners: dict[str, Any]) -> int:
    for given in learners.values():
        if not is_factory(given) and accepts(probabilities := getattr(given, "probabilities", None)):
            return max(np.size(probabilities()), 2)  # type: ignore[misc]
    return DEFAULT_ARMS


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


def _curve(learner: str, environment: str, match: Match, best: Floats | None, seeds: int, confidence: float) -> Curve:
    unit, (suffered, arm_losses) = match.environment.unit, match.totals
    if best is None:
        # Against an adversary, the guarantees hold for one arm chosen for all runs, not for each run's own best.
        # These same runs choose it, so the interval must hold for all arms at once.
        by_arm, shared = suffered[:, :, None] - arm_losses, 1 - (1 - confidence) / match.environment.arms
        means, margins = mean_and_margin(by_arm, shared, exact=match.is_repeatable)
        regrets, regret = by_arm[:, np.arange(len(match.marks)), means.argmax(axis=1)], means.max(axis=1)
        margin, best = (means + margins).max(axis=1) - regret, arm_losses.mean(axis=0).min(axis=1)
    else:
        regrets = unit * (suffered - best)
        regret, margin = mean_and_margin(regrets, confidence, exact=match.is_repeatable)
    return Curve(
        learner=learner, environment=environment, feedback=match.contestant.feedback, arms=match.environment.arms,
        rounds=match.marks, regrets=np.broadcast_to(regrets, (seeds, len(regret))), regret=regret, margin=margin,
        guarantee=unit * match.contestant.guarantees(match.marks, best),
        best_loss=unit * best + match.environment.least * match.marks,
    )  # fmt: skip
