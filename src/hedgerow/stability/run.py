"""What every kind of audit shares: its request, its record of the run, and the making of its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hedgerow.stability.results import NOT_PRIVACY, Audit, Check, Witness, exceeds, shown
from hedgerow.stability.search import Arena, Found, Place, search
from hedgerow.stability.subjects import Row, Step, Subject
from hedgerow.support.checks import Floats, as_floats, require_finite

HELD = "The scale moves or the past fades, so each step is measured at its round's scale, with the past held."


@dataclass(frozen=True, kw_only=True)
class Request:
    """The checked arguments of `audit`."""

    losses: Any
    advice: Any
    level: float | None
    gamma: float | None
    delta: float | None
    per_norm: bool | None
    rounds: int
    search: int | None
    samples: int
    confidence: float
    tolerance: float | None
    generator: np.random.Generator

    def table(self, default: Arena) -> Floats:
        """The losses to play."""
        if self.losses is None:
            return default.table(self.rounds, self.generator)
        table = require_finite(as_floats(self.losses, "losses", (None, default.size or None)), "losses")
        if not table.size:
            raise ValueError("losses is empty")
        return table


def box_around(table: Floats, given: bool) -> Arena:
    """Losses like the user's, and down to 0. With none given, [0, 1]."""
    low, high = min(float(table.min()), 0.0), max(float(table.max()), 0.0)
    return Arena(size=table.shape[1], low=low, high=high) if given and low < high else Arena(size=table.shape[1])


@dataclass
class Run:
    """The rounds so far. It keeps a few states for the search to start from, and not one per round."""

    rounds: int
    rows: list[Row] = field(default_factory=list)
    levels: list[float] = field(default_factory=list)
    claims: list[float] = field(default_factory=list)
    starts: list[Place] = field(default_factory=list)
    worst: Found | None = None
    probes: int = 0
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def record(self, subject: Subject, row: Row, step: Step | None) -> None:
        place = Place(subject, len(self.rows))
        if place.rounds in (0, self.rounds // 10, self.rounds // 2, self.rounds - 1):
            self.starts.append(place)
        self.rows.append(row)
        measured = step is not None and step.claimed != math.inf
        self.levels.append(_level_of(step) if step and measured else math.nan)
        self.claims.append(step.claimed if step and measured and step.claimed is not None else math.nan)
        if step is not None:
            self.consider(Found(place, row, step))

    def consider(self, found: Found | None) -> None:
        if found and (self.worst is None or found.step.badness > self.worst.step.badness):
            self.worst = found

    def search(self, arena: Arena, probes: int, generator: np.random.Generator) -> Found | None:
        assert self.worst is not None
        self.probes = probes
        return search([self.worst.place, *self.starts], arena, probes, generator)

    def result(
        self, learner: object, measure: str, describe: Callable[[Step], str], regrets: Floats | None = None,
        lookahead_regrets: Floats | None = None, regret_bounds: Floats | None = None, confidence: float | None = None,
    ) -> Audit:  # fmt: skip
        assert self.worst is not None
        place, row, step, searched = self.worst
        history = _columns([*self.rows[: place.rounds], *place.detour], row)
        claimed = None if step.claimed == math.inf else step.claimed
        witness = Witness(
            history=history if len(row) > 1 else history[0],
            losses=tuple(map(np.copy, row)) if len(row) > 1 else np.copy(row[0]),
            measured=_level_of(step), claimed=claimed, searched=searched, before=step.before, after=step.after,
            event=describe(step),
        )  # fmt: skip
        plain_repr = type(learner).__repr__ is object.__repr__
        return Audit(
            learner=getattr(learner, "__name__", type(learner).__name__ if plain_repr else repr(learner)),
            measure=measure, claimed=claimed, measured=witness.measured, confidence=confidence, witness=witness,
            levels=np.array(self.levels), claims=np.array(self.claims), probes=self.probes, regrets=regrets,
            lookahead_regrets=lookahead_regrets, regret_bounds=regret_bounds, checks=tuple(self.checks),
            notes=(*self.notes, NOT_PRIVACY),
        )  # fmt: skip


def _level_of(step: Step) -> float:
    """A jump counts as infinite unless the claim is so weak that underflow explains it."""
    return math.inf if step.jumps and (step.claimed is None or exceeds(step.level, step.claimed)) else step.level


def _columns(rows: Sequence[Row], like: Row) -> tuple[Floats, ...]:
    return tuple(np.array([row[k] for row in rows]).reshape(len(rows), *np.shape(x)) for k, x in enumerate(like))


def falling_choice(gamma: float) -> Callable[[Step], str]:
    """Names the choice whose probability fell most, in the sense of this γ."""

    @np.errstate(all="ignore")
    def describe(step: Step) -> str:
        assert step.before is not None and step.after is not None
        before, after = step.before + 1e-9 * (gamma == 1), step.after + 1e-9 * (gamma == 1)
        falls = np.log(before / after) if gamma == 1 else after ** (1 - gamma) - before ** (1 - gamma)
        choice = int(np.nan_to_num(falls, nan=-math.inf).argmax())
        return (
            f"the probability of choice {choice} went from {shown(step.before[choice])} to {shown(step.after[choice])}"
        )

    return describe
