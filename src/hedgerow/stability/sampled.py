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

from hedgerow.stability.results import listed
from hedgerow.stability.subjects import Row, Step, Subject, Terms, updated
from hedgerow.support.checks import Flags, Floats, as_floats, require_finite

Score = Callable[[Floats], Floats]
_CUTS, _MOST_NAMED = 60, 3
_SEARCH_RISK = 0.5
"""The search only ranks steps, and a strict bound would be 0 for most of them."""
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
    direction: Floats | None
    """Where the score is linear."""

    def holds(self, draws: Floats) -> Flags:
        return self.score(_rounded(draws, self.grain)) >= self.threshold

    def name(self, draws: Floats) -> str:
        """The event in words, by those of these draws that are in it if they are few."""
        plays = np.unique(draws[self.holds(draws)], axis=0)
        if self.direction is not None and self.direction.any() and not 0 < len(plays) <= _MOST_NAMED:
            size = float(np.linalg.norm(self.direction))
            return (
                f"plays x with <x, {listed(self.direction / size)}> at least {self.threshold * self.grain / size:.4g}"
            )
        if not 0 < len(plays) <= _MOST_NAMED:
            return f"a set of {len(plays):,} plays"
        return "the play " + " or ".join(listed(play.squeeze()) for play in plays)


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
    scores: list[tuple[Score, Floats | None]] = [(functools.partial(_along, way), way) for way in directions]
    if frequency := _by_frequency(before, after):
        scores.append((frequency, None))
    ranks, found = np.geomspace(1, len(before), _CUTS).astype(np.int64), []
    for score, direction in scores:
        first, second = np.sort(score(before)), np.sort(score(after))
        cuts = np.unique(first[-ranks])
        hits = [len(before) - side.searchsorted(cuts) for side in (first, second)]
        bounds = lower_bound(hits[0], hits[1], len(before), delta, risk)
        found.append((float(bounds.max()), Event(score, float(cuts[bounds.argmax()]), grain, direction)))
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
        """Fresh draws before and after a step. One seed steadies their difference; no bound needs them independent."""
        stepped, seed = updated(self.learner, row, self.sampling.hold), self.sampling.seed()
        return draw(self.learner, count, seed), draw(stepped, count, seed)

    def probe(self, row: Row) -> Step:
        """A guess at the level, to be used only for choosing."""
        terms = self.sampling.terms
        guess, _ = best_event(*self.sides(row, self.sampling.draws), row, terms.delta, _SEARCH_RISK)
        return Step(self._level(guess, row), terms.claim(self.learner))

    def confirm(self, row: Row, draws: int) -> Step:
        """A lower confidence bound on the level."""
        terms, risk = self.sampling.terms, self.sampling.risk
        _, event = best_event(*self.sides(row, max(draws // 4, self.sampling.draws)), row, terms.delta, risk)
        fresh = self.sides(row, draws)
        before, after = (event.holds(side).sum() for side in fresh)
        bound = float(lower_bound(before, after, draws, terms.delta, risk))
        seen = f"{event.name(fresh[0])} came up {before:,} times in {draws:,} draws before, and {after:,} times after"
        return Step(self._level(bound, row), terms.claim(self.learner), event=seen)

    def _level(self, bound: float, row: Row) -> float:
        return max(bound, 0.0) / (self.sampling.terms.norm(row) or math.inf)
