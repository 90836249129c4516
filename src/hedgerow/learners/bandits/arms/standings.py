"""Which arm is winning, and whether one can stop."""

from __future__ import annotations

import decimal
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hedgerow.learners.bandits.arms.confidence import greatest_leads, lowest_means
from hedgerow.learners.bandits.arms.timeline import NO_ARM
from hedgerow.learners.core.roster import Name
from hedgerow.support.checks import Flags, Floats
from hedgerow.support.text import counted, number, printable

if TYPE_CHECKING:
    import polars as pl

OUTCOMES = ("reward", "loss")
_MOST_PRINTED = 20
_TWO_DIGITS_UP = decimal.Context(prec=2, rounding=decimal.ROUND_CEILING)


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

    It assumes that each arm's mean has been steady over the decisions counted. Then each of these holds at all times
    at once, with probability `confidence`: every interval; `winner` and `cost_of_stopping`; and, until a winner is
    named, that only arms worse than the best are ruled out.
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
    dropped: int
    """How many were dropped with no feedback. They are assumed to be like the rest."""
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
            name, sure = _called(self.leader), f"{100 * self.confidence:.12g}% confidence"
            if self.winner is None:
                most = float(_TWO_DIGITS_UP.create_decimal(str(self.cost_of_stopping)))
                cost = f"at most {number(most, 2)} a decision"
                verdict = f"no winner is known yet: {name} leads, and keeping it would cost {cost}, with {sure}"
            else:
                verdict = f"the winner is {name}, with {sure}"
            verdict += f", if each arm's mean {self.outcome} is steady"
            if self.dropped:
                verdict += f" and the {counted(self.dropped, 'dropped decision')} would have paid like the rest"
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
            rows.append(
                (printable(row.arm, 40), f"{row.plays:,}", *map(number, (row.mean, row.low, row.high)), verdict)
            )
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


class _Sums(NamedTuple):
    """Of each arm's rewards."""

    plays: Floats
    total: Floats
    squares: Floats
    overdue: Floats
    """How many more decisions count at their worst."""


def _sums(tallies: Any) -> _Sums:
    """Where overdue decisions would widen the intervals more, go back to the last time that there was none."""
    overdue, earlier = tallies["overdue"], tallies["complete_count"]
    if overdue.sum() * 2 * math.sqrt(earlier.sum() + 1) > overdue.sum() + tallies["count"].sum():
        return _Sums(earlier, tallies["complete_total"], tallies["complete_squares"], np.zeros(len(tallies)))
    return _Sums(tallies["count"], tallies["total"], tallies["squares"], overdue)


def _verdicts(leader: int, rewards: Floats, shortfalls: Floats, arms_ever: int, risk: float) -> tuple[Flags, float]:
    """Which arms are ruled out, and the cost of stopping.

    A winner can be wrong only through one pair for each arm. But any pair can rule out one of several equal arms, or
    be what is left after the user has removed the others, so there the risk is shared among all pairs.
    """

    def leads_among(pairs: int) -> Floats:
        leads = greatest_leads(rewards[leader], shortfalls, math.log(pairs / risk))
        leads[leader] = 0.0
        return leads

    all_pairs = max(arms_ever * (arms_ever - 1), 1)
    leads = leads_among(arms_ever if len(rewards) == arms_ever else all_pairs)
    is_behind = leads < 0
    if 0 < is_behind.sum() < len(leads) - 1:
        is_behind &= leads_among(all_pairs) < 0
    return is_behind, float(leads.max())


def standings_of(
    names: Sequence[Name], arms_ever: int, clock: Any, tallies: Any, bounds: tuple[float, float], confidence: float,
    outcome: str,
) -> Standings:  # fmt: skip
    """From a timeline's records. `arms_ever` counts removed arms too, since those that are left may be the luckiest."""
    count, total, squares, overdue = _sums(tallies)
    rewards = np.column_stack([count + overdue, total, squares])
    shortfalls = np.column_stack([count + overdue, count - total, count - 2 * total + squares]).clip(0)
    level = math.log(2 * arms_ever / (1 - confidence))
    lows, highs = lowest_means(rewards, level), 1 - lowest_means(shortfalls, level)
    means = total / np.maximum(count, 1)
    best = int(np.lexsort((count, means, lows))[-1])
    ruled_out, cost = _verdicts(best, rewards, shortfalls, arms_ever, 1 - confidence)

    low, high = bounds
    if outcome == "reward":
        figures = low + (high - low) * np.column_stack([means, lows, highs])
    else:
        figures = high - (high - low) * np.column_stack([means, highs, lows])
    rows = zip(names, count.astype(int).tolist(), figures.tolist(), ruled_out.tolist(), strict=True)
    arms = tuple(Standing(name, n, mean if n else None, least, most, out) for name, n, (mean, least, most), out in rows)
    leader = names[best] if count.any() else None
    left_out = clock.issued - clock.head + (tallies["count"] + tallies["overdue"] - count).sum()
    changed = None if clock.changed_arm == NO_ARM else names[clock.changed_arm]
    return Standings(
        arms=arms, outcome=outcome, leader=leader, winner=leader if ruled_out.sum() == len(names) - 1 else None,
        cost_of_stopping=(high - low) * cost, confidence=confidence, decisions=int(count.sum()), waiting=int(left_out),
        dropped=int(clock.dropped), change=Change(int(clock.since) - 1, changed) if clock.changes else None,
    )  # fmt: skip
