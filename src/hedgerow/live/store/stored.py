"""A bandit in a store: its decisions, their feedback and their expiry."""

from __future__ import annotations

import copy
import json
import time
import uuid
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.learners.bandits.base import BanditBase
from hedgerow.learners.bandits.bounds import BanditCertificate
from hedgerow.learners.bandits.pending import Decision, UnknownDecision
from hedgerow.learners.core.roster import Name, Roster
from hedgerow.live.store.database import Result
from hedgerow.live.store.errors import Conflict
from hedgerow.live.store.replica import Replica
from hedgerow.support.checks import Floats, as_floats
from hedgerow.support.text import printable

if TYPE_CHECKING:
    from hedgerow.live.store.store import Store

RequestId: TypeAlias = str | int | uuid.UUID
LONGEST_NAME = 1000
_EXPIRED_AT_ONCE = 500  # so that the first call after an outage does not hold everyone up
_DECISION = "SELECT id, arm, probability, time, status, loss, reward FROM decisions WHERE learner = ? AND "
_NAMESAKE = "SELECT arm FROM arm_changes WHERE learner = ? AND label = ? LIMIT 1"
_TICKET = "FROM pending WHERE learner = ? AND time = ? AND id = ?"


class LateFeedback(Conflict, UnknownDecision):
    """Feedback for a decision that has expired, or that already has other feedback."""


class Outcome(NamedTuple):
    unit_loss: float | None
    loss: float | None
    reward: float | None


def outcome_of(learner: BanditBase, loss: Any, reward: Any) -> Outcome:
    """Checked feedback in each form. A loss and its reward add up to the sum of the bounds."""
    unit_loss, (low, high) = float(learner.unit_loss(loss, reward)), learner.bounds
    given = float(loss if reward is None else reward)
    other = min(max(low + (high - given), low), high)
    return Outcome(unit_loss, given, other) if reward is None else Outcome(unit_loss, other, given)


def as_label(text: Any, what: str) -> str:
    """Text that every database, URL and file can hold."""
    if not isinstance(text, str) or not text.strip() or len(text) > LONGEST_NAME:
        raise ValueError(f"{what} must be text of 1 to {LONGEST_NAME:,} characters, not {printable(repr(text), 60)}")
    if "\0" in text or (not text.isascii() and any("\ud800" <= letter <= "\udfff" for letter in text)):
        raise ValueError(f"{what} has a character that cannot be stored: {printable(text, 60)}")
    return str(text)


def _as_request_id(given: Any) -> str:
    """A whole number or a UUID stands for its text."""
    spelt = isinstance(given, int | np.integer | uuid.UUID) and not isinstance(given, bool)
    return as_label(str(given) if spelt else given, "request_id")


def check_names(names: Iterable[Any], noun: str) -> None:
    """Names must stay apart in a file or a URL, where 1, "1" and " 1" look alike."""
    seen: dict[str, Any] = {}
    for name in names:
        if isinstance(name, bool) or not (isinstance(name, int | np.integer) and abs(int(name)) < 2**63):
            as_label(name, f"an {noun}'s name, unless it is a 64-bit whole number,")
        if (other := seen.setdefault(str(name).strip(), name)) != name:
            raise ValueError(f"the {noun}s {other!r} and {name!r} would look the same in the log")


class StoredBandit:
    """What `store[name]` gives: the methods of the `Bandit` or `BanditWithExperts` inside, each one a durable commit.

    It holds no state, so it can be shared by threads and sent to other processes.
    """

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name, self._run = store, name, store._database.run

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredBandit, (self.store, self.name)

    def __repr__(self) -> str:
        return f"{self.store!r}[{self.name!r}]"

    def choose(
        self, *given: Any, advice: Any = None, allowed: Iterable[Any] | None = None,
        request_id: RequestId | None = None,
    ) -> Decision:  # fmt: skip
        """`choose(allowed)` for a bandit, or `choose(advice, allowed)` for one with experts.

        A repeat of a `request_id` of your own returns the first call's decision, so a retry is safe.
        """
        return self.store._work_on(
            self.name, lambda it: self._choose(it, _bind(it, given, advice, allowed), request_id)
        )

    def _choose(self, replica: Replica, arguments: tuple[Any, Any], request_id: RequestId | None) -> Decision:
        if request_id is not None:
            request_id = _as_request_id(request_id)
            for row in self._run(_DECISION + "request_id = ?", (replica.key, request_id)):
                return Decision(*row[:3])
        question, now = replica.question(*arguments), time.time()
        self._expire(replica, now)
        number = replica.made
        arm, probability, available, ticket = replica.draw(*question)
        row = (number, request_id, now, arm, probability, replica.roster, available and json.dumps(available))
        self._run(
            "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 'pending', NULL, NULL, NULL)",
            (replica.key, *row, replica.step),
        )
        self._run("INSERT INTO pending VALUES (?, ?, ?, ?, ?, ?)", (replica.key, now, number, *ticket))
        return Decision(number, arm, probability)

    def update(
        self, decision: int | Decision | None = None, loss: float | None = None, *, reward: float | None = None,
        request_id: RequestId | None = None,
    ) -> bool:  # fmt: skip
        """Give the loss or the reward of a decision, by its id or its `request_id`.

        Returns `False` for a repeat, which counts once. Feedback that differs from the first, or is late, is refused.
        """
        return self.update_each([(decision, request_id, loss, reward)])[0]

    def update_many(
        self, decisions: Iterable[int | Decision], losses: ArrayLike | None = None, *, rewards: ArrayLike | None = None
    ) -> int:
        """`update` for a batch, in one commit. If any part is refused, none is learnt. Returns how many were new."""
        if (losses is None) == (rewards is None):
            raise ValueError("give exactly one of losses and rewards")
        ids = list(decisions)
        blank = [None] * len(ids)
        columns = (
            blank if values is None else as_floats(values, name, (len(ids),)).tolist()
            for name, values in (("losses", losses), ("rewards", rewards))
        )
        return sum(self.update_each(zip(ids, blank, *columns, strict=True)))

    def update_each(self, feedback: Iterable[tuple[Any, Any, float | None, float | None]]) -> list[bool]:
        """`update_many` for rows of (decision, request_id, loss, reward). Returns whether each was new."""
        rows = list(feedback)
        return self.store._work_on(self.name, lambda replica: self._update(replica, rows))

    def _update(self, replica: Replica, rows: list[Any]) -> list[bool]:
        learner, now, counted = replica.learner, time.time(), []
        fresh: dict[int, tuple[float, Outcome]] = {}
        for decision, request_id, loss, reward in rows:
            outcome = outcome_of(learner, loss, reward)
            number, _, _, made, status, *first = self._look_up(replica, decision, request_id)
            which = f"decision {number}" if request_id is None else f"the decision for request_id {request_id!r}"
            if number in fresh:
                status, first = "heard", list(fresh[number][1][1:])
            if status == "heard":
                if first[0] != outcome.loss and first[1] != outcome.reward:
                    said = f"loss {first[0]!r}" if reward is None else f"reward {first[1]!r}"
                    raise LateFeedback(f"{which} already has the {said}, and feedback counts once")
            elif status != "pending" or (learner.wait is not None and made < now - learner.wait):
                raise LateFeedback(f"{which} expired after wait={learner.wait:g} seconds")
            else:
                fresh[number] = made, outcome
            counted.append(status == "pending")
        for number, (made, outcome) in fresh.items():
            self._settle(replica, made, number, outcome, "heard")
        return counted

    def _look_up(self, replica: Replica, decision: Any, request_id: Any) -> Any:
        if (decision is None) == (request_id is None):
            raise ValueError("give exactly one of a decision's id and its request_id")
        if request_id is not None:
            for row in self._run(_DECISION + "request_id = ?", (replica.key, _as_request_id(request_id))):
                return row
            raise UnknownDecision(f"unknown request_id {request_id!r}; give one that was passed to choose")
        number = decision.id if isinstance(decision, Decision) else decision
        if isinstance(number, bool) or not isinstance(number, int | np.integer) or not 0 <= number < replica.made:
            raise UnknownDecision(f"unknown decision id {number!r}; give the id of a decision from choose")
        for row in self._run(_DECISION + "id = ?", (replica.key, int(number))):
            return row
        raise replica.damaged(f"decision {number} is missing")

    def _settle(self, replica: Replica, made: float, number: int, outcome: Outcome, status: str) -> None:
        place = (replica.key, made, number)
        rows = self._run("SELECT facts, numbers, checksum " + _TICKET, place)
        if not rows:
            raise replica.damaged(f"the ticket of decision {number} is missing")
        ticket, notes = replica.unseal(*rows[0])
        replica.record(["hear" if status == "heard" else "expire", outcome.unit_loss, *ticket], notes)
        self._run("DELETE " + _TICKET, place)
        self._run(
            "UPDATE decisions SET status = ?, loss = ?, reward = ?, settled_step = ? WHERE learner = ? AND id = ?",
            (status, outcome.loss, outcome.reward, replica.step, replica.key, number),
        )

    def _expire(self, replica: Replica, now: float) -> bool:
        """Settle the oldest overdue decisions, and say whether there may be more."""
        learner = replica.learner
        if learner.wait is None or not replica.pending:
            return False
        overdue = self._run(
            "SELECT time, id FROM pending WHERE learner = ? AND time < ? ORDER BY time, id LIMIT ?",
            (replica.key, now - learner.wait, _EXPIRED_AT_ONCE),
        )
        for made, number in overdue:
            if learner.missing == "drop":
                self._settle(replica, made, number, Outcome(None, None, None), "dropped")
            else:
                self._settle(replica, made, number, outcome_of(learner, None, learner.missing), "expired")
        return len(overdue) == _EXPIRED_AT_ONCE

    def _current(self, work: Callable[[Replica], Result]) -> Result:
        """Work on the learner once nothing is overdue."""
        now = time.time()
        while True:
            for result in self.store._work_on(self.name, lambda it: [] if self._expire(it, now) else [work(it)]):
                return result

    def _change(self, kind: str, name: Name) -> None:
        name = name.item() if isinstance(name, np.generic) else name

        def change(replica: Replica) -> None:
            roster = _experts(replica) if kind.endswith("expert") else replica.arms
            check_names([*roster.names, name] if kind == "add_expert" else [name], roster.noun)
            if kind == "add":  # the log outlives an arm, so a newcomer must also differ from those that have left
                for (namesake,) in self._run(_NAMESAKE, (replica.key, str(name).strip())):
                    check_names([namesake, name], "arm")
            replica.record([kind, name])

        self._current(change)

    def add(self, arm: Name) -> None:
        """Add an arm."""
        self._change("add", arm)

    def remove(self, arm: Name) -> None:
        """Remove an arm. Feedback on its pending decisions is still accepted."""
        self._change("remove", arm)

    def add_expert(self, expert: Name) -> None:
        """Add an expert."""
        self._change("add_expert", expert)

    def remove_expert(self, expert: Name) -> None:
        """Remove an expert."""
        self._change("remove_expert", expert)

    def probabilities(self, *given: Any, advice: Any = None, allowed: Iterable[Any] | None = None) -> Floats:
        """The chance of each arm now. The arguments are those of `choose`."""

        def compute(replica: Replica) -> Any:
            return replica.learner.probabilities(*_bind(replica, given, advice, allowed)[replica.experts is None :])

        return np.asarray(self._current(compute))

    def expert_probabilities(self) -> Floats:
        """The weight of each expert."""
        return np.asarray(self._current(lambda replica: _experts(replica) and replica.learner.expert_probabilities()))

    def certificate(self, *, confidence: float = 0.95, best_loss: float | None = None) -> BanditCertificate:
        """The learner's certificate."""

        def certify(replica: Replica) -> BanditCertificate:
            learner: BanditBase = replica.learner
            return learner.certificate(confidence=confidence, best_loss=best_loss)

        return self._current(certify)

    def describe(self) -> dict[str, Any]:
        """The learner's names, options and counts at one moment. Each is also an attribute."""

        def gather(replica: Replica) -> dict[str, Any]:
            options = {name: getattr(replica.learner, name, None) for name in _OPTIONS}
            return {"name": self.name, **options, **dict(zip(_COUNTS, replica.counts(), strict=True))}

        return self._current(gather)

    def __getattr__(self, name: str) -> Any:
        if name in _OPTIONS or name in _COUNTS:
            return self.describe()[name]
        raise AttributeError(f"a stored bandit has no attribute {name!r}")

    def copy(self) -> Any:
        """The learner as it is now, in memory and apart from the store. It has no pending decisions."""
        return self._current(lambda replica: copy.deepcopy(replica.learner))

    def rebuild(self) -> Any:
        """`copy`, but computed from the learner as it was created and every event since, as a check on the history."""
        database = self.store._database
        last, rebuilt = self._current(lambda it: (it.step, Replica(database, it.key, self.name, from_start=True)))
        rebuilt.replay(last)
        return rebuilt.learner


_OPTIONS = ("arms", "experts", "potential", "estimator", "scale", "clip", "bounds", "wait", "missing")
_COUNTS = ("decisions", "pending", "expired")


def _experts(replica: Replica) -> Roster:
    if replica.experts is None:
        raise ValueError("this learner has no experts, and takes no advice")
    return replica.experts


def _bind(replica: Replica, given: tuple[Any, ...], advice: Any, allowed: Any) -> tuple[Any, Any]:
    """Advice and allowed arms, from the positions that they have in this kind of learner."""
    values = {"advice": advice, "allowed": allowed}
    names = list(values)[replica.experts is None :]
    if len(given) > len(names) or any(values[name] is not None for name in names[: len(given)]):
        raise ValueError(f"this learner takes {' and '.join(names)}, once each")
    values.update(zip(names, given, strict=False))
    if values["advice"] is not None:
        _experts(replica)
    elif replica.experts is not None:
        raise ValueError("this learner needs advice: an arm or a distribution for each expert")
    return values["advice"], values["allowed"]
