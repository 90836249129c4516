"""The environments that have names."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from hedgerow.domains.actions import Subsets
from hedgerow.domains.convex import Ball
from hedgerow.learners.core.examples import probabilities
from hedgerow.simulation.environments import Adversary, Alternating, Bernoulli, Environment, Turns
from hedgerow.simulation.structured import Advised, ConvexLosses
from hedgerow.support.checks import Floats, as_count

MOST_TABULATED = 5 * 10**7


def _gap(arms: int, best: float, others: float, position: int = -1) -> Floats:
    means = np.full(arms, others)
    means[position] = best
    return means


def _drifting(arms: int, rounds: int) -> Bernoulli:
    ends = [1]
    while ends[-1] < rounds:
        ends.append(ends[-1] + math.ceil(1.6 ** len(ends)))
    means = [_gap(arms, 0.9, 1.0) if phase % 2 else _gap(arms, 0.0, 0.1) for phase in range(len(ends) + 1)]
    return Bernoulli(means, changes=ends)


def _switch(arms: int, rounds: int) -> Bernoulli:
    return Bernoulli([_gap(arms, 0.4, 0.5), _gap(arms, 0.4, 0.5, 0)], changes=[max(rounds // 3, 1)])


def _best_loss(arms: int, rounds: int, best_loss: int | None = None) -> Turns:
    """In as many groups as leave half the rounds for the rest."""
    if best_loss is None:
        raise ValueError("best-loss needs the best arm's total loss as a whole number, such as best-loss:100")
    best_loss = as_count(best_loss, "the best loss", least=0, most=rounds)
    return Turns(arms, best_loss, max(1, min(arms, rounds // max(2 * best_loss, 1))))


def _generator_for(rounds: int, width: int) -> np.random.Generator:
    """For a table that is drawn once, and is the same in every simulation of its size."""
    if rounds * width > MOST_TABULATED:
        raise ValueError(
            f"this environment is a table of {rounds * width:,} numbers, and the limit is {MOST_TABULATED:,}; "
            "ask for fewer rounds"
        )
    return np.random.default_rng(0)


def _advice(arms: int, rounds: int, experts: int = 20) -> Advised:
    """The good arm moves each round. The experts know where from never to 90% of the time, and otherwise guess."""
    generator = _generator_for(rounds, arms + as_count(experts, "the number of experts", least=2))
    good = generator.integers(arms, size=(rounds, 1))
    knows = generator.random((rounds, experts)) < np.linspace(0, 0.9, experts)
    advice = np.where(knows, good, generator.integers(arms, size=(rounds, experts)))
    return Advised(advice, generator.random((rounds, arms)) < np.where(np.arange(arms) == good, 0.1, 0.6))


def _directions(generator: np.random.Generator, rounds: int, dim: int) -> Floats:
    rows = generator.standard_normal((rounds, dim))
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def _linear(dim: int, rounds: int) -> ConvexLosses:
    """Gradients of length at most 1 on the unit ball: noise, and a small pull along the first axis."""
    gradients = 0.9 * _directions(_generator_for(rounds, dim), rounds, dim)
    gradients[:, 0] += 0.1
    return ConvexLosses(Ball(dim), gradients)


def _regression(dim: int, rounds: int) -> ConvexLosses:
    """Least squares on the unit ball, with unit features, a true point of length 1/2, and noise of up to 0.1."""
    generator = _generator_for(rounds, dim)
    features = _directions(generator, rounds, dim)
    return ConvexLosses(
        Ball(dim), features, features.sum(axis=1) / (2 * dim**0.5) + generator.uniform(-0.1, 0.1, rounds)
    )


def _classification(dim: int, rounds: int) -> ConvexLosses:
    """Logistic regression on the unit ball, with features of length 4 and a true point of length 1/2."""
    generator = _generator_for(rounds, dim)
    features = 4 * _directions(generator, rounds, dim)
    labels = generator.random(rounds) < probabilities(features.sum(axis=1) / (2 * dim**0.5))
    return ConvexLosses(Ball(dim), features, labels, loss="logistic")


def _subsets(items: int, rounds: int, size: int | None = None) -> ConvexLosses:
    """Choose some of the items, whose losses are 0 or 1 with means from 0.7 down to 0.3."""
    losses = _generator_for(rounds, items).random((rounds, items)) < np.linspace(0.7, 0.3, items)
    return ConvexLosses(Subsets(items, items // 2 if size is None else size), losses)


_NAMED: dict[str, Callable[..., Environment]] = {
    "stochastic": lambda arms, rounds: Bernoulli(_gap(arms, 0.4, 0.5)),
    "small-loss": lambda arms, rounds: Bernoulli(_gap(arms, 0.01, 0.1)),
    "drifting": _drifting,
    "switch": _switch,
    "alternating": lambda arms, rounds: Alternating(arms),
    "adaptive": lambda arms, rounds: Adversary(arms),
    "best-loss": _best_loss,
    "advice": _advice,
    "linear": _linear,
    "regression": _regression,
    "classification": _classification,
    "subsets": _subsets,
}
_SIZED = ("best-loss", "advice", "subsets")
ENVIRONMENTS = tuple(f"{name}:N" if name in _SIZED else name for name in _NAMED)


def named_environment(name: str, arms: int, rounds: int) -> Environment:
    """The built-in of this name, in any letter case."""
    kind, colon, size = name.strip().lower().replace("_", "-").partition(":")
    if kind not in _NAMED or (colon and kind not in _SIZED):
        raise ValueError(f"unknown environment {name!r}; choose from {', '.join(ENVIRONMENTS)}")
    if not colon:
        return _NAMED[kind](arms, rounds)
    if not size.isdecimal():
        raise ValueError(f"{name!r} needs a whole number after its colon, such as {kind}:3")
    return _NAMED[kind](arms, rounds, int(size))
