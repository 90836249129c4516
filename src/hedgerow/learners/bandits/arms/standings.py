"""Which arm is winning, and whether one can stop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hedgerow.learners.bandits.arms.confidence import greatest_leads, lowest_means
from hedgerow.learners.bandits.arms.timeline import NO_ARM
from hedgerow.learners.core.roster import Name
from hedgerow.support.text import counted, number, printable

if TYPE_CHECKING:
    import polars as pl

OUTCOMES = ("reward", "loss")
_MOST_PRINTED = 20


class Standing(NamedTuple):
    """One arm's row."""

    arm: Name
    plays: int
    mean: float | None
    low: float
    high: float
    ruled_out: bool


class Change(NamedTuple):
    """The latest change in an arm's rewards that was seen."""

    decision: int
    """The decision whose reward made it certain."""
    arm: Name | None
    """The arm that showed it, unless that has been removed. Others may have changed too."""


@dataclass(frozen=True, kw_only=True)
class Standings:
    """The arms' means, in the units of `bounds`, and what follows from them. It may be read as often as one likes.

    It assumes that each arm's mean has been steady over the decisions counted. Then with probability `confidence`,
    every interval holds at all times at once. So, with that probability, do the verdicts and `cost_of_stopping`.
    """

    arms: tuple[Standing, ...]
    outcome: str
    """Whether the means are of "reward" or of "loss"."""
    leader: Name | None
    """The arm that is surest to be good, or `None` before any feedback."""
    winner: Name | None
    """The leader, once every other arm is ruled out."""
    cost_of_stopping: float
    """The most by which the leader's mean can be worse than the best arm's."""
    confidence: float
    decisions: int
    """How many are counted."""
    waiting: int
    """How many are left out for now, since they or earlier ones await feedback."""
    change: Change | None
    """Only the decisions after it are counted."""

    @property
    def frame(self) -> pl.DataFrame:
        """A row for each arm: arm, plays, mean, low, high and ruled_out."""
        import polars as pl

        columns = dict(zip(Standing._fields, zip(*self.arms, strict=True), strict=True))
        return pl.DataFrame(columns, schema_overrides={"mean": pl.Float64}, strict=False)

    @property
    def sentence(self) -> str:
        """The verdict, with what it assumes."""
        if self.leader is None:
            verdict = "no arm leads yet, as no feedback is counted"
        else:
            name, sure = _called(self.leader), f"{100 * self.confidence:g}% confidence"
            if self.winner is None:
                cost = f"at most {number(self.cost_of_stopping, 2)} a decision"
                verdict = f"no winner is known yet: {name} leads, and keeping it would cost {cost}, with {sure}"
            else:
                verdict = f"the winner is {name}, with {sure}"
            verdict += f", if each arm's mean {self.outcome} is steady"
        if self.waiting:
            verdict += f" ({counted(self.waiting, 'decision')} left out until feedback is complete)"
        if self.change is None:
            return f"{verdict[0].upper()}{verdict[1:]}."
        where = "" if self.change.arm is None else f" in {_called(self.change.arm)}"
        return f"A change was seen{where} at decision {self.change.decision:,}; since then, {verdict}."

    def as_dict(self) -> dict[str, Any]:
        """The fields and the sentence, ready for JSON."""
        change = None if self.change is None else self.change._asdict()
        return {**vars(self), "arms": [row._asdict() for row in self.arms], "change": change, "sentence": self.sentence}

    def __repr__(self) -> str:
        shown = self.arms
        if len(shown) > _MOST_PRINTED:
            shown = tuple(sorted(shown, key=lambda row: (row.arm != self.leader, -row.plays))[:_MOST_PRINTED])
        rows: list[tuple[str, ...]] = [("arm", "plays", f"mean {self.outcome}", "low", "high", "")]
        for row in shown:
            verdict = "winner" if row.arm == self.winner else "ruled out" if row.ruled_out else ""
            rows.append((printable(row.arm, 40), f"{row.plays:,}", *map(number, row[2:5]), verdict))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), verdict]).rstrip()
            for name, *figures, verdict in rows
        ]
        if len(shown) < len(self.arms):
            lines.append(f"and {counted(len(self.arms) - len(shown), 'more arm')} in .frame")
        return "\n".join([*lines, self.sentence])


def _called(arm: Name) -> str:
    return printable(arm, 60) if isinstance(arm, str) else f"arm {arm}"


def _sums(tallies: Any) -> tuple[Any, Any, Any, Any]:
    """Each arm's count, total and squares, and its overdue decisions, which count at their worst.

    Where those would widen the intervals more, go back to the last time that none was overdue.
    """
    overdue, earlier = tallies["overdue"], tallies["complete_count"]
    if overdue.sum() * 2 * math.sqrt(earlier.sum() + 1) > overdue.sum() + tallies["count"].sum():
        return earlier, tallies["complete_total"], tallies["complete_squares"], np.zeros(len(tallies))
    return tallies["count"], tallies["total"], tallies["squares"], overdue


def standings_of(
    names: Sequence[Name], clock: Any, tallies: Any, bounds: tuple[float, float], confidence: float, outcome: str
) -> Standings:
    """From a timeline's records."""
    count, total, squares, overdue = _sums(tallies)
    rewards = np.column_stack([count + overdue, total, squares])
    shortfalls = np.column_stack([count + overdue, count - total, count - 2 * total + squares]).clip(0)
    level = math.log(len(names) / (1 - confidence))
    lows, highs = lowest_means(rewards, level + math.log(2)), 1 - lowest_means(shortfalls, level + math.log(2))
    means = total / np.maximum(count, 1)
    best = int(np.lexsort((count, means, lows))[-1])
    leads = greatest_leads(rewards[best], shortfalls, level)
    leads[best] = 0.0

    low, high = bounds
    if outcome == "reward":
        figures = low + (high - low) * np.column_stack([means, lows, highs])
    else:
        figures = high - (high - low) * np.column_stack([means, highs, lows])
    rows = zip(names, count.astype(int).tolist(), figures.tolist(), (leads < 0).tolist(), strict=True)
    arms = tuple(Standing(name, n, mean if n else None, least, most, out) for name, n, (mean, least, most), out in rows)
    leader = names[best] if count.any() else None
    left_out = clock.issued - clock.head + (tallies["count"] + tallies["overdue"] - count).sum()
    changed = None if clock.changed_arm == NO_ARM else names[clock.changed_arm]
    return Standings(
        arms=arms, outcome=outcome, leader=leader, winner=leader if (leads < 0).sum() == len(names) - 1 else None,
        cost_of_stopping=(high - low) * float(leads.max()), confidence=confidence, decisions=int(count.sum()),
        waiting=int(left_out), change=Change(int(clock.since) - 1, changed) if clock.changes else None,
    )  # fmt: skip
