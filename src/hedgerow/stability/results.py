"""What an audit and a check of a potential return."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hedgerow.support.checks import Floats
from hedgerow.support.strict_json import plain
from hedgerow.support.text import counted, number

NOT_PRIVACY = "One-step stability compares consecutive rounds. It is not a privacy guarantee."
Verdict = Literal["holds", "violated", "unstable", "unclaimed"]


def shown(value: float | None) -> str:
    """A level or a bound for reading."""
    return "none" if value is None else "infinite" if value == math.inf else number(value)


def listed(values: Any) -> str:
    """A number or a vector for reading. Of a long vector, the ends."""
    return np.array2string(
        np.asarray(values), separator=", ", threshold=12, max_line_width=1000, formatter={"float": "{:.4g}".format}
    )


@dataclass(frozen=True, eq=False)
class Check:
    """One inequality, `measured` ≤ `limit`, with the errors of computation already allowed for in `measured`."""

    name: str
    measured: float
    limit: float | None
    """`None` where nothing is claimed."""
    witness: Any = None
    """Where `measured` was found, if that is one place."""

    @property
    def holds(self) -> bool:
        return self.limit is None or not exceeds(self.measured, self.limit)

    def cells(self) -> list[str]:
        """The name, both sides and the outcome, as text."""
        outcome = "-" if self.limit is None else "holds" if self.holds else "FAILS"
        return [self.name, shown(self.measured), shown(self.limit), outcome]

    def as_dict(self) -> dict[str, Any]:
        return {**plain(self, spell_infinity=True), "holds": self.holds}

    def __str__(self) -> str:
        return "{3:<6} {0}: {1}, limit {2}".format(*self.cells())


def exceeds(measured: float, limit: float) -> bool:
    """Whether a limit is broken by more than rounding."""
    return bool(measured > limit + 1e-6 * abs(limit))


@dataclass(frozen=True, kw_only=True, eq=False)
class Witness:
    """The least stable step found. To replay it, give a copy of the learner `history`, and then `losses`."""

    history: Any
    """A row for each earlier round. For a bandit, the rows are the estimates that its potential was fed."""
    losses: Any
    """One row. Where `update` takes several arguments, this and `history` are tuples."""
    measured: float
    claimed: float | None
    searched: bool
    """Whether the search found it, or it is a round of the run."""
    before: Floats | None = None
    """The probabilities, or the point, before the step."""
    after: Floats | None = None
    event: str = ""
    """What became too much less likely, or how far the point moved."""

    def __str__(self) -> str:
        several = isinstance(self.losses, tuple)
        losses = ", ".join(map(listed, self.losses)) if several else listed(self.losses)
        rounds = counted(len(self.history[0] if several else self.history), "round")
        return f"After {rounds}, on the losses {losses}, {self.event}."


@dataclass(frozen=True, kw_only=True, eq=False)
class Audit:
    """A learner's measured stability beside its claim. A search can refute a claim, but never prove one."""

    learner: str
    measure: str
    """What `measured` and `claimed` are levels of."""
    claimed: float | None
    """The level claimed at the witness, if any is."""
    measured: float
    """The level at the witness: the true level is at least this."""
    confidence: float | None
    """For a sampled learner, the chance that all lower bounds here hold together. Otherwise they are certain."""
    witness: Witness
    levels: Floats
    """The level in each round of the run. NaN marks a round that was not measured."""
    claims: Floats
    """The level claimed in each round, or NaN."""
    probes: int
    """The steps that the search tried."""
    regrets: Floats | None
    """The expected regret after each round: estimated for a sampled learner, and on the estimates for a bandit."""
    lookahead_regrets: Floats | None
    """The same for A⁺, which plays in each round what the learner plays in the next."""
    regret_bounds: Floats | None
    """The bound of Lemma 3.1, or for a bandit of Lemma 4.1, after each round."""
    checks: tuple[Check, ...]
    notes: tuple[str, ...]

    @property
    def rounds(self) -> int:
        return len(self.levels)

    @property
    def regret(self) -> float | None:
        return _last(self.regrets)

    @property
    def lookahead_regret(self) -> float | None:
        return _last(self.lookahead_regrets)

    @property
    def regret_bound(self) -> float | None:
        return _last(self.regret_bounds)

    @property
    def verdict(self) -> Verdict:
        """A claim "holds" or is "violated". With none, "unstable" if no finite level can hold, else "unclaimed"."""
        if not all(check.holds for check in self.checks):
            return "violated"
        if self.claimed is None:
            return "unstable" if self.measured == math.inf else "unclaimed"
        return "violated" if exceeds(self.measured, self.claimed) else "holds"

    @property
    def passed(self) -> bool:
        """Whether nothing was found against the learner."""
        return self.verdict in ("holds", "unclaimed")

    @property
    def summary(self) -> str:
        """The verdict in a sentence."""
        measured, claimed = shown(self.measured), shown(self.claimed)
        if self.confidence is not None:
            measured = f"at least {measured}, at {100 * self.confidence:g}% confidence"
        if self.claimed is not None and exceeds(self.measured, self.claimed):
            return f"The claim is violated: the level claimed is {claimed}, and the level found is {measured}."
        for check in self.checks:
            if not check.holds:
                return f"A check fails. {check.name}: {shown(check.measured)} is above {shown(check.limit)}."
        if self.verdict == "unstable":
            return "The learner is unstable: no finite level holds."
        if self.claimed is None:
            return f"No level is claimed. The worst level found is {measured}."
        return f"No violation was found: the level claimed is {claimed}, and the worst found is {measured}."

    def figures(self) -> list[tuple[str, str]]:
        """The headline figures, as (caption, text)."""
        levels = [("claimed level", self.claimed), ("measured level", self.measured)]
        regrets = [
            ("regret", self.regret),
            ("look-ahead regret", self.lookahead_regret),
            ("regret bound", self.regret_bound),
        ]
        return [(name, shown(value)) for name, value in levels + [pair for pair in regrets if pair[1] is not None]]

    def as_dict(self) -> dict[str, Any]:
        """Every field, ready for JSON."""
        derived = ("verdict", "passed", "summary", "rounds", "regret", "lookahead_regret", "regret_bound")
        fields = {**{name: getattr(self, name) for name in derived}, **vars(self)}
        return {**plain(fields, spell_infinity=True), "checks": [check.as_dict() for check in self.checks]}

    def __str__(self) -> str:
        figures = [f"{name:<18} {text}" for name, text in [("measure", self.measure), *self.figures()]]
        return "\n".join([self.summary, *figures, str(self.witness), *map(str, self.checks), *self.notes])

    def __repr__(self) -> str:
        return f"Audit({self.verdict}, measured={shown(self.measured)}, claimed={shown(self.claimed)})"


def _last(curve: Floats | None) -> float | None:
    return None if curve is None else float(curve[-1])
