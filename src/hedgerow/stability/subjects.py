"""A learner at one moment, as the audit sees it. A subject never changes: a step gives a new one."""

from __future__ import annotations

import abc
import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from hedgerow.stability.divergences import as_distribution
from hedgerow.stability.precision import EXACT, Precision
from hedgerow.support.checks import Floats, as_floats, require_finite

Row: TypeAlias = tuple[Any, ...]
"""The arguments of one `update`."""

_VANISHED = 1e-6
"""A mass that falls from above this to exactly 0 did not merely underflow."""


class Step(NamedTuple):
    """One measured step."""

    level: float
    claimed: float | None
    """Infinite while a self-tuned learner's scale is still 0."""
    before: Floats | None = None
    after: Floats | None = None
    jumps: bool = False
    """Whether the level is infinite, unless rounding is to blame."""
    event: str = ""

    @property
    def badness(self) -> float:
        """What the search maximises."""
        if self.claimed is None:
            return math.inf if self.jumps else self.level
        return -1.0 if self.claimed == math.inf else self.level / max(self.claimed, 1e-300)


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Which level is measured, and what is claimed of it."""

    claim: Callable[[Any], float | None]
    """From the learner before a step."""
    gamma: float = 1.0
    delta: float = 0.0
    per_norm: bool = False
    precision: Precision = EXACT

    @property
    def name(self) -> str:
        divergence = f"Tsallis max-divergence at gamma {self.gamma:g}" if self.gamma > 1 else "max-divergence"
        if self.delta > 0:
            divergence += f" at delta {self.delta:g}"
        return divergence + (" per unit of the largest loss (Definition 2.2)" if self.per_norm else " (Definition 2.1)")

    def norm(self, row: Row) -> float:
        return float(np.abs(row[0]).max()) if self.per_norm else 1.0

    def step(self, before: Floats, after: Floats, row: Row, claimed: float | None) -> Step:
        divergence, norm = self.precision.divergence(before, after, self.gamma, self.delta), self.norm(row)
        level = divergence / norm if norm else math.inf if divergence else 0.0
        return Step(level, claimed, before, after, jumps=bool(before[after == 0].sum() > self.delta + _VANISHED))


class Subject(abc.ABC):
    @abc.abstractmethod
    def after(self, row: Row) -> Subject:
        """The learner one round on."""

    @abc.abstractmethod
    def probe(self, row: Row) -> Step:
        """Measure the step that this row would cause."""


def updated(learner: Any, row: Row, prepare: Callable[[Any], None] | None = None) -> Any:
    """A copy of a learner that has learnt one more row."""
    twin = copy.deepcopy(learner)
    if prepare is not None:
        prepare(twin)
    twin.update(*map(np.copy, row))
    return twin


class Exact(Subject):
    """A learner that gives its probabilities."""

    def __init__(self, learner: Any, terms: Terms, size: int | None = None) -> None:
        self.learner, self.terms = learner, terms
        self.play = as_distribution(learner.probabilities(), "the learner's probabilities", size).copy()

    def after(self, row: Row) -> Exact:
        return Exact(updated(self.learner, row), self.terms, len(self.play))

    def probe(self, row: Row) -> Step:
        return self.terms.step(self.play, self.after(row).play, row, self.terms.claim(self.learner))


class Rule:
    """A function from cumulative losses to probabilities, as a learner."""

    def __init__(self, function: Callable[[Floats], Any], totals: Floats, scale: float = 1.0) -> None:
        self.function, self.totals, self.scale = function, totals, scale

    def __deepcopy__(self, memo: Any) -> Rule:
        return copy.copy(self)

    def probabilities(self) -> Any:
        return self.function(self.totals.copy())

    def update(self, losses: Floats) -> None:
        self.totals = self.totals + losses


class Held(Exact):
    """One of our learners whose scale moves or whose past fades. Its claim is of the step at this round's scale."""

    def __init__(self, learner: Any, terms: Terms, core_of: Callable[[Any], Rule]) -> None:
        super().__init__(learner, terms)
        self.core_of = core_of

    def after(self, row: Row) -> Held:
        return Held(updated(self.learner, row), self.terms, self.core_of)

    def probe(self, row: Row) -> Step:
        core = self.core_of(self.learner)
        return Exact(core, self.terms).probe(row) if core.scale else super().probe(row)._replace(claimed=math.inf)


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """How the movement of a deterministic learner's point is measured."""

    claim: Callable[[Any], float | None]
    dual_norm: Callable[[Floats], float]
    error: float
    """In the length of a move."""
    hold: Callable[[Any], None] | None = None

    def length(self, move: Floats, gradient: Floats) -> float:
        """At most the primal norm, which is max ⟨move, v⟩ / |v|*. It is exact for the 1- and 2-norms."""
        directions = [v for v in (move, gradient, np.sign(move)) if v.any()]
        return max((abs(float(move @ v)) / self.dual_norm(v) for v in directions), default=0.0)


class Pointwise(Subject):
    """A deterministic learner. Its every move has infinite divergence, so the level is the lecture's, of Lemma 4."""

    def __init__(self, learner: Any, geometry: Geometry) -> None:
        self.learner, self.geometry, self.play = learner, geometry, _point_of(learner)

    def after(self, row: Row) -> Pointwise:
        return Pointwise(updated(self.learner, row), self.geometry)

    def _move(self, gradient: Floats) -> tuple[float, Floats]:
        point = _point_of(updated(self.learner, (gradient,), self.geometry.hold))
        return max(self.geometry.length(self.play - point, gradient) - self.geometry.error, 0.0), point

    def probe(self, row: Row) -> Step:
        (length, point), claimed = self._move(row[0]), self.geometry.claim(self.learner)
        size = self.geometry.dual_norm(row[0])
        jumps = claimed != math.inf and length > 0 and self._move(row[0] * 1e-30)[0] > length / 2
        return Step(length / size if size else 0.0, claimed, self.play, point, jumps)


def _point_of(learner: Any) -> Floats:
    return require_finite(as_floats(learner.choose(), "the learner's point", (None,)), "the learner's point").copy()
