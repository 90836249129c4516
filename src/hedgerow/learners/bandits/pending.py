"""Decisions that await feedback."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from hedgerow.compiled.jit import lean_kernel
from hedgerow.learners.core.roster import Name
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Packed
from hedgerow.support.checks import Flags, Floats, Integers, as_number, one_of

Ticket: TypeAlias = tuple[Any, ...]
"""All that a bandit needs to learn from a decision later: some numbers, of which [1] is the probability, and then an
array of floats or `None`."""
Missing: TypeAlias = float | Literal["drop"] | None

LONGEST_WAIT = 10_000_000
_new_decision = tuple.__new__


class Decision(NamedTuple):
    """An arm to play."""

    id: int
    """Give it back with the feedback."""
    arm: Name
    probability: float
    """The true chance that this arm had, after any mask, clip and floor."""


class UnknownDecision(ValueError):
    """Feedback for a decision that was never made, has expired, or has had its feedback."""


def as_decision_id(decision: Any, made: int) -> int:
    """From an id or a `Decision`, the id of one of the decisions made so far."""
    number = decision.id if isinstance(decision, Decision) else decision
    if isinstance(number, bool) or not isinstance(number, int | np.integer) or not 0 <= number < made:
        raise UnknownDecision(f"unknown decision id {number!r}; give the id of a decision from choose")
    return int(number)


@lean_kernel
def locate(serials: Integers, arm: int, members_added: int, allowed: Floats, flags: Flags) -> tuple[int, bool]:
    """Find a ticket's arm among today's (−1 if removed), and flag those it was drawn from. Are all flagged?

    Both lists of serial numbers ascend. An empty `allowed` stands for every arm that existed then.
    """
    position, is_everyone, listed = -1, True, 0
    for i in range(len(serials)):
        while listed < len(allowed) - 1 and allowed[listed] < serials[i]:
            listed += 1
        flags[i] = allowed[listed] == serials[i] if len(allowed) else serials[i] < members_added
        is_everyone &= flags[i]
        position = i if serials[i] == arm else position
    return position, is_everyone


def expiry_cutoff(wait: float | None, now: float) -> float:
    """Pending decisions made before this have expired. The clock may count decisions or seconds."""
    return -math.inf if wait is None else now - wait


def pack(tickets: dict[int, Ticket]) -> list[dict[str, Any]]:
    """The tickets of each length as a few arrays, which save quickly however many there are."""
    by_length: dict[int, dict[int, Ticket]] = {}
    for id, ticket in tickets.items():
        by_length.setdefault(len(ticket), {})[id] = ticket
    packed = []
    for alike in by_length.values():
        *columns, notes = zip(*alike.values(), strict=True)
        packed.append({
            "ids": np.array(list(alike), dtype=np.int64), "columns": [np.array(column) for column in columns],
            "lengths": np.array([-1 if note is None else len(note) for note in notes], dtype=np.int64),
            "notes": np.concatenate([np.zeros(0), *(note for note in notes if note is not None)]),
        })  # fmt: skip
    return packed


def unpack(packed: list[dict[str, Any]]) -> dict[int, Ticket]:
    """The inverse of `pack`."""
    tickets: dict[int, Ticket] = {}
    for alike in packed:
        start, columns = 0, (column.tolist() for column in alike["columns"])
        for id, length, *numbers in zip(alike["ids"].tolist(), alike["lengths"].tolist(), *columns, strict=True):
            tickets[id] = (*numbers, None if length < 0 else alike["notes"][start : start + length].copy())
            start += max(length, 0)
    return tickets


class Pending(Storable):
    """A learner's decisions that await feedback, and the rule for those that get none.

    Its clock counts decisions, or else seconds. A store keeps its pending decisions in its tables, by the same rule.
    """

    __slots__ = ("expired", "made_at", "missing", "next_id", "oldest", "tickets", "wait")
    _saved: ClassVar[Fields] = {
        "wait": "wait",
        "missing": "missing",
        "tickets": Packed("tickets", pack, unpack),
        "made_at": "made_at",
        "next_id": "next_id",
        "oldest": "oldest",
        "expired": "expired",
    }

    def __init__(self, wait: float | None, missing: Missing, bounds: tuple[float, float]) -> None:
        self.set_rule(wait, missing, bounds)
        self.tickets: dict[int, Ticket] = {}
        self.made_at: dict[int, float] | None = None
        """The time of each decision from `oldest` on, if the clock counts seconds."""
        self.next_id = self.oldest = self.expired = 0

    def set_rule(self, wait: float | None, missing: Missing, bounds: tuple[float, float]) -> None:
        """Check and set how long feedback may take, and what silence means."""
        if wait is not None and missing is None:
            raise ValueError('wait requires missing: the reward that silence means (often 0), or "drop"')
        if wait is not None:
            wait = as_number(wait, "wait", least=0, most=LONGEST_WAIT)
        if isinstance(missing, str):
            one_of(missing, 'missing (a reward, or "drop"):', ["drop"])
        elif missing is not None:
            missing = as_number(missing, "missing, the reward that silence means,", least=bounds[0], most=bounds[1])
        self.wait: float | None = wait
        self.missing: Missing = missing

    def count_seconds(self) -> None:
        """From now on, `wait` is in seconds."""
        if self.made_at is None:
            self.made_at = dict.fromkeys(self.tickets, time.time())

    def add(self, issued: tuple[Name, Ticket]) -> Decision:
        """Give an arm and its ticket the next id."""
        number = self.next_id
        self.next_id = number + 1
        if not self.tickets:
            self.oldest = number
        if self.made_at is not None:
            self._note_time(self.made_at, number)
        arm, self.tickets[number] = issued
        return _new_decision(Decision, (number, arm, issued[1][1]))

    def _note_time(self, made_at: dict[int, float], number: int) -> None:
        if len(made_at) > 2 * len(self.tickets) + 100:  # forget those that have had their feedback
            made_at = self.made_at = {id: made_at[id] for id in self.tickets}
        made_at[number] = time.time()

    def id_of(self, decision: Any) -> int:
        """The id of a pending decision, from the id or the `Decision`."""
        number = as_decision_id(decision, self.next_id)
        if number not in self.tickets or (self.made_at is not None and self._is_overdue(number)):
            unit = "later decisions" if self.made_at is None else "seconds"
            late = "" if self.wait is None else f", or it expired after wait={self.wait:g} {unit}"
            raise UnknownDecision(f"decision {number} is not pending: it has already had its feedback{late}")
        return number

    def _is_overdue(self, number: int) -> bool:
        if self.made_at is None:
            return number < expiry_cutoff(self.wait, self.next_id)
        return self.made_at[number] < expiry_cutoff(self.wait, time.time())

    def expiring(self, most: int) -> Iterator[Ticket]:
        """Before a decision: the tickets that have waited too long, or with no `wait` those that leave no room for it.

        Each is taken off once the caller has settled it, and asks for the next.
        """
        tickets = self.tickets
        while tickets:
            while self.oldest not in tickets:
                self.oldest += 1
            if not (len(tickets) >= most if self.wait is None else self._is_overdue(self.oldest)):
                return
            if self.missing is None:
                raise ValueError(
                    f"{len(tickets):,} decisions await feedback, which is the limit; "
                    "if some never get any, create the bandit with wait and missing"
                )
            yield tickets[self.oldest]
            del tickets[self.oldest]
            self.expired += 1

    def decisions_until_expiry(self) -> int:
        """After `expiring`, how many decisions can be made before another one expires by their count."""
        if self.wait is None or not self.tickets or self.made_at is not None:
            return sys.maxsize
        return self.oldest + int(self.wait) + 1 - self.next_id

    def checkpoint(self) -> Pending:
        """A copy to go back to, if a run fails. A run takes tickets off only if there is a `wait`."""
        twin = object.__new__(Pending)
        for name in self.__slots__:
            setattr(twin, name, getattr(self, name))
        if self.wait is not None:
            twin.tickets = dict(self.tickets)
        return twin
