"""The search for the history and the losses that make a step least stable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hedgerow.stability.subjects import Row, Step, Subject
from hedgerow.support.checks import Floats

_TRIES_PER_STATE, _WALK = 12, 15


class Place(NamedTuple):
    """A state: the run's first `rounds` rounds, followed by a `detour`."""

    subject: Subject
    rounds: int
    detour: tuple[Row, ...] = ()


class Found(NamedTuple):
    place: Place
    row: Row
    step: Step
    searched: bool = False


@dataclass(frozen=True, kw_only=True)
class Arena:
    """The losses that the adversary may use: entries from `low` to `high`, and a norm of at most `radius`."""

    size: int
    low: float = 0.0
    high: float = 1.0
    norm: Callable[[Floats], float] | None = None
    radius: float = 1.0
    examples: Sequence[Row] = ()
    """If there are any, only these may be used."""

    def _fitted(self, losses: Floats) -> Floats:
        losses = np.clip(losses, self.low, self.high)
        return losses if self.norm is None else losses * (self.radius / (self.norm(losses) or 1.0))

    def table(self, rounds: int, generator: np.random.Generator) -> Floats:
        """A run in which the lead changes hands, and one choice slowly pulls ahead."""
        table = generator.uniform(self.low, self.high, (rounds, self.size))
        table[:, 0] = self.low + 0.8 * (table[:, 0] - self.low)
        return np.array([self._fitted(row) for row in table])

    def propose(self, generator: np.random.Generator, best: Row | None, play: Floats | None) -> Row:
        """A corner, most often one that punishes or spares a single choice; or a small change to the best so far."""
        if self.examples:
            return self.examples[int(generator.integers(len(self.examples)))]
        kind, one = generator.integers(5 if best is None else 8), generator.integers(self.size)
        if play is not None and generator.random() < 0.5:
            one = play.argmin() if generator.random() < 0.7 else play.argmax()
        if best is not None and kind >= 5:
            losses = best[0].copy()
            if kind == 5:  # a level per unit of loss often peaks at small losses
                return (losses * generator.uniform(0.01, 0.7),) if np.abs(losses).max() > 1e-2 * self.high else best
            losses[one] = generator.choice([self.low, self.high, generator.uniform(self.low, self.high)])
        elif kind == 4:
            losses = generator.choice([self.low, self.high], self.size)
        else:
            rest, single = (self.high, self.low) if kind == 3 else (self.low, self.high)
            losses = np.full(self.size, rest if self.norm is None else 0.0)
            losses[one] = single
        return (self._fitted(losses),)


def search(starts: Sequence[Place], arena: Arena, probes: int, generator: np.random.Generator) -> Found | None:
    """Walk from each start in turn, trying losses at every state and moving on by the worst of them."""
    worst: Found | None = None
    walk = int(np.clip(probes // (_TRIES_PER_STATE * len(starts)), 1, _WALK))
    for state, first in enumerate(range(0, probes, _TRIES_PER_STATE)):
        if state % walk == 0:
            turn = state // walk
            place = worst.place if worst and turn >= len(starts) and turn % 2 else starts[turn % len(starts)]
            best: Found | None = None
        previous, best = best, None
        for attempt in range(min(_TRIES_PER_STATE, probes - first)):
            play = getattr(place.subject, "play", None)
            row = previous.row if previous and not attempt else arena.propose(generator, best and best.row, play)
            step = place.subject.probe(row)
            if best is None or step.badness > best.step.badness:
                best = Found(place, row, step, searched=True)
        assert best is not None
        if worst is None or best.step.badness > worst.step.badness:
            worst = best
        move = best.row if generator.random() < 0.8 else arena.propose(generator, None, None)
        place = Place(place.subject.after(move), place.rounds, (*place.detour, move))
    return worst
