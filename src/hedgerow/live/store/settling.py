"""Settling decisions, by their feedback or by their expiry. Any number of them take the same few statements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hedgerow.learners.bandits.base import BanditBase
from hedgerow.learners.bandits.pending import Decision, Ticket, UnknownDecision, as_decision_id, expiry_cutoff
from hedgerow.live.store.backend.records import Logged
from hedgerow.live.store.encoding import Entry, decode_ticket
from hedgerow.live.store.errors import Conflict
from hedgerow.live.store.names import OwnId, as_own_id
from hedgerow.live.store.replica import Replica

_FAR = 1e18  # seconds; beyond every time, and still a number that any database takes


class LateFeedback(Conflict, UnknownDecision):
    """Feedback for a decision that has expired, or that already has other feedback."""


class Feedback(NamedTuple):
    """One of `decision` and `request_id`, and one of `loss` and `reward`."""

    decision: int | Decision | None = None
    request_id: OwnId | None = None
    loss: float | None = None
    reward: float | None = None


class Outcome(NamedTuple):
    """All three are `None` for a decision that is dropped."""

    unit_loss: float | None
    loss: float | None
    reward: float | None


def outcome_of(learner: BanditBase, loss: Any, reward: Any) -> Outcome:
    """Checked feedback in each form. A loss and its reward add up to the sum of the bounds."""
    unit_loss, (low, high) = float(learner.unit_loss(loss, reward)), learner.bounds
    given = float(loss if reward is None else reward)
    other = min(max(low + (high - given), low), high)
    return Outcome(unit_loss, given, other) if reward is None else Outcome(unit_loss, other, given)


def outcome_of_silence(learner: BanditBase) -> Outcome:
    """What an expired decision is given."""
    if learner.missing is None or learner.missing == "drop":
        return Outcome(None, None, None)
    return outcome_of(learner, None, learner.missing)


def _ticket(replica: Replica, decision: Logged) -> Entry:
    return replica.checked(decision.ticket_facts, decision.ticket_numbers, decision.ticket_checksum)


def _settle(replica: Replica, settled: Iterable[tuple[Logged, Outcome]], status: str) -> None:
    rows = []
    for decision, outcome in settled:
        ticket = _ticket(replica, decision)
        kind = "hear" if status == "heard" else "expire"
        replica.record(Entry([kind, outcome.unit_loss, *ticket.facts], ticket.numbers))
        rows.append({
            "id": decision.id, "status": status, "loss": outcome.loss, "reward": outcome.reward,
            "settled_step": replica.step, "ticket_facts": None, "ticket_numbers": None, "ticket_checksum": None,
        })  # fmt: skip
    replica.records.update("decisions", "id", rows)


def pending_tickets(replica: Replica) -> list[Ticket]:
    rows = replica.records.pending_between(-_FAR, _FAR, replica.pending) if replica.pending else []
    return [decode_ticket(*_ticket(replica, row)) for row in rows]


def expire(replica: Replica, now: float, most: int) -> bool:
    """Settle the oldest overdue decisions, and say whether there may be more."""
    cutoff = expiry_cutoff(replica.learner.wait, now)
    if not replica.pending or replica.pending_since >= cutoff:
        return False
    earliest = max(replica.pending_since, -_FAR)
    overdue = replica.records.pending_between(earliest, cutoff, most)
    if not overdue:
        first = replica.records.first_pending_time(earliest)
        replica.pending_since = math.inf if first is None else first
        return False
    outcome = outcome_of_silence(replica.learner)
    _settle(replica, ((row, outcome) for row in overdue), "dropped" if outcome.loss is None else "expired")
    replica.pending_since = overdue[-1].time
    return len(overdue) == most


class _Checked(NamedTuple):
    key: int | str
    """The decision's id, or its request_id."""
    outcome: Outcome
    is_reward: bool


def _check(replica: Replica, feedback: Feedback) -> _Checked | ValueError:
    decision, request_id, loss, reward = feedback
    try:
        outcome = outcome_of(replica.learner, loss, reward)
        if (decision is None) == (request_id is None):
            raise ValueError("give exactly one of a decision's id and its request_id")
        if request_id is not None:
            return _Checked(as_own_id(request_id, "request_id"), outcome, reward is not None)
        return _Checked(as_decision_id(decision, replica.made), outcome, reward is not None)
    except ValueError as error:
        return error


def _not_found(replica: Replica, key: int | str) -> ValueError:
    if isinstance(key, str):
        return UnknownDecision(f"unknown request_id {key!r}; give one that was passed to choose")
    settings = replica.records.settings()
    if settings is None or key >= settings.first_id:
        raise replica.damaged(f"decision {key} is missing")
    return LateFeedback(f"decision {key} was settled, and has been trimmed from the log")


def update_each(replica: Replica, feedback: Sequence[Feedback], *, together: bool) -> list[bool | ValueError]:
    """For each item, whether it is new, or the reason why it is refused. If `together`, one refusal stops them all."""
    records, now = replica.records, replica.records.database.now()
    cutoff, items = expiry_cutoff(replica.learner.wait, now), [_check(replica, item) for item in feedback]
    keys = [item.key for item in items if isinstance(item, _Checked)]
    found: dict[int | str, Logged] = {}
    found.update(records.decisions_by_id(key for key in keys if isinstance(key, int)).items())
    found.update(records.decisions_by_request(key for key in keys if isinstance(key, str)).items())
    fresh: dict[int, tuple[Logged, Outcome]] = {}
    late: dict[int, float] = {}

    def judge(item: _Checked) -> bool | ValueError:
        if item.key not in found:
            return _not_found(replica, item.key)
        decision = found[item.key]
        first = fresh[decision.id][1] if decision.id in fresh else decision
        which = f"the decision for request_id {item.key!r}" if isinstance(item.key, str) else f"decision {item.key}"
        if decision.id in fresh or decision.status == "heard":
            if first.loss == item.outcome.loss or first.reward == item.outcome.reward:
                return False
            said = f"reward {first.reward!r}" if item.is_reward else f"loss {first.loss!r}"
            return LateFeedback(f"{which} already has the {said}, and feedback counts once")
        if decision.status == "pending" and decision.time >= cutoff:
            fresh[decision.id] = decision, item.outcome
            return True
        if decision.late is None:
            late[decision.id] = now - decision.time
        wait = f"wait={replica.learner.wait:g} seconds" if decision.time < cutoff else "the wait that it had then"
        return LateFeedback(f"{which} expired after {wait}")

    results = [judge(item) if isinstance(item, _Checked) else item for item in items]
    if not (together and any(isinstance(result, ValueError) for result in results)):
        _settle(replica, fresh.values(), "heard")
    _count_late(replica, late)
    return results


def _count_late(replica: Replica, delays: dict[int, float]) -> None:
    """Late feedback teaches nothing, but whoever chooses `wait` needs to know of it."""
    if delays and (settings := replica.records.settings()):
        replica.records.update("decisions", "id", ({"id": id, "late": delay} for id, delay in delays.items()))
        slowest = max(settings.slowest, *delays.values())
        replica.records.change_settings(late=settings.late + len(delays), slowest=slowest)
