"""A lower confidence bound on the max-divergence of a learner that can only be sampled.

One set of draws chooses an event B. Fresh draws then bound P(B) from below and Q(B) from above by Clopper and
Pearson's method. However the step and the event were chosen, those draws know nothing of it, so the bound is valid.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from hedgerow.stability.subjects import Row, Step, Subject, Terms, updated
from hedgerow.support.checks import Floats, as_floats, require_finite

Score = Callable[[Floats], Floats]
_CUTS = 60
_RESOLUTION = 1e-5
"""Points are rounded to this share of their size, so that a solver's last digits cannot tell two rounds apart."""


@np.errstate(all="ignore")
def lower_bound(hits_before: Any, hits_after: Any, draws: int, delta: float, risk: float) -> Any:
    """ln((P(B) − δ) / Q(B)) is below this with probability at most `risk`. It is −∞ where the draws say nothing."""
    least = np.where(hits_before > 0, special.betaincinv(hits_before, draws - hits_before + 1, risk / 2), 0.0)
    most = np.where(hits_after < draws, special.betainccinv(hits_after + 1, draws - hits_after, risk / 2), 1.0)
    return np.log(np.maximum(least - delta, 0.0) / most)


@dataclass(frozen=True)
class Event:
    """The plays whose score is at least `threshold`."""

    score: Score
    threshold: float
    grain: float
    name: str

    def hits(self, draws: Floats) -> int:
        return int(np.count_nonzero(self.score(_rounded(draws, self.grain)) >= self.threshold))


def _rounded(draws: Floats, grain: float) -> Floats:
    return np.floor(draws / grain + 0.3183)  # the offset keeps round numbers off the boundaries


def _along(direction: Floats, draws: Floats) -> Floats:
    return np.asarray((draws * direction).sum(axis=1))


def _by_frequency(before: Floats, after: Floats) -> Score | None:
    """Where plays repeat, each one's estimated likelihood ratio."""
    key = functools.partial(_along, np.random.default_rng(0).random(before.shape[1:]))
    plays, which = np.unique(key(np.vstack([before, after])), return_inverse=True)
    if len(plays) > len(before):
        return None
    counts = [np.bincount(half, minlength=len(plays)) + 3 for half in np.split(which, 2)]
    ratios = counts[0] / counts[1]

    def score(draws: Floats) -> Floats:
        keys = key(draws)
        places = np.minimum(plays.searchsorted(keys), len(plays) - 1)
        return np.where(plays[places] == keys, ratios[places], 1.0)

    return score


def best_event(before: Floats, after: Floats, row: Row, delta: float, risk: float) -> tuple[float, Event]:
    """The event that best tells these draws apart, and its bound on them, which is too hopeful to report."""
    grain = _RESOLUTION * (max(np.abs(before).max(), np.abs(after).max()) or 1.0)
    before, after = _rounded(before, grain), _rounded(after, grain)
    directions = [before.mean(axis=0) - after.mean(axis=0)]
    if np.shape(row[0]) == before.shape[1:]:
        directions += [row[0], -row[0]]
    scores: list[tuple[Score, str]] = [(functools.partial(_along, way), "a half-space of plays") for way in directions]
    if frequency := _by_frequency(before, after):
        scores.append((frequency, "a set of plays"))
    ranks, found = np.geomspace(1, len(before), _CUTS).astype(np.int64), []
    for score, name in scores:
        first, second = np.sort(score(before)), np.sort(score(after))
        cuts = np.unique(first[-ranks])
        hits = [len(before) - side.searchsorted(cuts) for side in (first, second)]
        bounds = lower_bound(hits[0], hits[1], len(before), delta, risk)
        found.append((float(bounds.max()), Event(score, float(cuts[bounds.argmax()]), grain, name)))
    return max(found, key=lambda pair: pair[0])


@dataclass(frozen=True, kw_only=True)
class Sampling:
    terms: Terms
    generator: np.random.Generator
    draws: int
    """On each side of a step, to choose an event."""
    risk: float
    """Of each bound."""
    hold: Callable[[Any], None] | None = None

    def seed(self) -> int:
        return int(self.generator.integers(2**32))


def draw(learner: Any, count: int, seed: int) -> Floats:
    """Plays as rows. A learner that plays a single number gives one column."""
    plays = np.asarray(learner.sample(count, seed))
    plays = as_floats(plays[:, None] if plays.ndim == 1 else plays, "the learner's sample", (count, None))
    return require_finite(plays, "the learner's sample")


class Sampled(Subject):
    def __init__(self, learner: Any, sampling: Sampling) -> None:
        self.learner, self.sampling = learner, sampling

    def after(self, row: Row) -> Sampled:
        return Sampled(updated(self.learner, row), self.sampling)

    def sides(self, row: Row, count: int) -> tuple[Floats, Floats]:
        """Fresh draws before and after a step."""
        stepped, seed = updated(self.learner, row, self.sampling.hold), self.sampling.seed
        return draw(self.learner, count, seed()), draw(stepped, count, seed())

    def probe(self, row: Row, draws: int | None = None) -> Step:
        """A guess at the level, to be used only for choosing."""
        sampling, terms = self.sampling, self.sampling.terms
        guess, event = best_event(*self.sides(row, draws or sampling.draws), row, terms.delta, sampling.risk)
        return Step(self._level(guess, row), terms.claim(self.learner), event=event)

    def confirm(self, row: Row, draws: int) -> Step:
        """A lower confidence bound on the level."""
        guess = self.probe(row, draws)
        before, after = map(guess.event.hits, self.sides(row, draws))
        bound = float(
            lower_bound(np.array(before), np.array(after), draws, self.sampling.terms.delta, self.sampling.risk)
        )
        seen = f"{guess.event.name} came up {before:,} times in {draws:,} draws before, and {after:,} times after"
        return guess._replace(level=self._level(bound, row), event=seen)

    def _level(self, bound: float, row: Row) -> float:
        return max(bound, 0.0) / (self.sampling.terms.norm(row) or math.inf)
