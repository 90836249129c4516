"""Making and logging decisions. Any number of them take the same few statements."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hedgerow.learners.bandits.advice.reading import as_advice
from hedgerow.learners.bandits.pending import Decision
from hedgerow.learners.core.roster import Name, Roster
from hedgerow.live.store.backend.database import Row
from hedgerow.live.store.encoding import LONGEST_LISTED, Entry, encode_ticket, pack, to_doubles, with_checksum
from hedgerow.live.store.errors import StoreError
from hedgerow.live.store.names import OwnId, as_own_id, by_text
from hedgerow.live.store.replica import Replica
from hedgerow.live.store.settling import expire
from hedgerow.support.checks import Flags

MOST_EXPIRED = 500
"""By one call of `choose`, so that the first after an outage does not hold everyone up."""


class Question(NamedTuple):
    """The arguments of one decision."""

    advice: Any = None
    context: Any = None
    allowed: Any = None
    request_id: OwnId | None = None
    user: OwnId | None = None
    positional: tuple[Any, ...] = ()
    """Any of the first three, in the order that this kind of learner takes them."""
    keys_are_text: bool = False
    """Whether the advice comes from JSON, whose keys spell the expert or arm 0 as "0"."""


def experts_of(replica: Replica) -> Roster:
    if replica.experts is None:
        raise ValueError("this learner has no experts, and takes no advice")
    return replica.experts


def _bound(replica: Replica, question: Question) -> Question:
    """The question with every argument by name, if they are the ones that this learner takes."""
    if question.positional:
        names = ["allowed"]
        if replica.experts is not None or replica.takes_context:
            names.insert(0, "context" if replica.takes_context else "advice")
        given = dict(zip(names, question.positional, strict=False))
        if len(given) < len(question.positional) or any(getattr(question, name) is not None for name in given):
            raise ValueError(f"this learner takes {' and '.join(names)}, once each")
        question = question._replace(**given)
    if question.advice is not None:
        experts_of(replica)
    elif replica.experts is not None:
        raise ValueError("this learner needs advice: an arm or a distribution for each expert")
    if replica.takes_context and question.context is None:
        raise ValueError("this learner needs a context: the value of each feature")
    if question.context is not None and not replica.takes_context:
        raise ValueError("this learner has no features, and takes no context")
    return question


def _with_names_as_keys(advice: Any, experts: Roster, arms: Roster) -> Any:
    entries = advice.values() if isinstance(advice, dict) else advice
    arm_names = by_text(arms.names) if any(isinstance(entry, dict) for entry in entries) else {}

    def named(entry: Any) -> Any:
        return {arm_names.get(arm, arm): share for arm, share in entry.items()} if isinstance(entry, dict) else entry

    if isinstance(advice, list):
        return list(map(named, advice))
    expert_names = by_text(experts.names)
    return {expert_names.get(expert, expert): named(entry) for expert, entry in advice.items()}


def _listed(arms: Roster, flags: Flags) -> list[Name] | str | None:
    """Some of the arms: `None` for all, their names if they are few, or else their positions, packed."""
    positions = np.flatnonzero(flags)
    if len(positions) == len(arms):
        return None
    if len(positions) > LONGEST_LISTED:
        return pack(positions)
    return [arms.names[position] for position in positions.tolist()]


def as_event(replica: Replica, question: Question, now: float, kept_arm: Name | None = None) -> Entry:
    """Check a question, and give it as a "choose" event. A kept arm that is in play becomes the only one allowed."""
    question, arms = _bound(replica, question), replica.arms
    flags = None if question.allowed is None else arms.mask(question.allowed, "allowed")
    if kept_arm in arms.positions and (flags is None or flags[arms.position(kept_arm)]):
        flags = arms.mask([kept_arm], "allowed")
    allowed = None if flags is None else _listed(arms, flags)
    if replica.experts is None:
        context = replica.learner.plain_context(question.context) if replica.takes_context else None
        return Entry(["choose", allowed, context, now])
    advice = _with_names_as_keys(question.advice, replica.experts, arms) if question.keys_are_text else question.advice
    table = as_advice(advice, replica.experts, arms)
    if table.shape[1] == len(arms):
        return Entry(["choose", allowed, None, now], to_doubles(table))
    return Entry(["choose", allowed, [arms.names[int(position)] for position in table[:, 0].tolist()], now])


def _draw(replica: Replica, event: Entry, request_id: str | None) -> Row:
    """Record a decision, and give its row of the log."""
    _, available, given, now = event.facts
    if replica.experts is not None:  # an arm that nobody advises has no chance
        available = _listed(replica.arms, replica.learner.probabilities(*replica.arguments(event)) > 0)
    arm, ticket = replica.record(event)
    facts, numbers, checksum = with_checksum(encode_ticket(ticket))
    return {
        "id": replica.made - 1, "request_id": request_id, "time": now, "arm": arm, "probability": ticket[1],
        "roster": replica.roster, "available": json.dumps(available) if isinstance(available, list) else available,
        "step": replica.step, "status": "pending", "context": json.dumps(given) if replica.takes_context else None,
        "ticket_facts": facts, "ticket_numbers": numbers, "ticket_checksum": checksum,
    }  # fmt: skip


class _Ids(NamedTuple):
    request_id: str | None = None
    user_hash: str | None = None
    error: ValueError | None = None


def _ids_of(question: Question) -> _Ids:
    try:
        request_id = None if question.request_id is None else as_own_id(question.request_id, "request_id")
        user = None if question.user is None else as_own_id(question.user, "user")
    except ValueError as error:
        return _Ids(error=error)
    return _Ids(request_id, None if user is None else hashlib.sha256(user.encode()).hexdigest()[:32])


def choose_each(replica: Replica, questions: Sequence[Question]) -> list[Decision | ValueError]:
    """A decision for each question in turn, or the reason why it is refused."""
    records, now, all_ids = replica.records, replica.records.database.now(), list(map(_ids_of, questions))
    logged = records.decisions_by_request(ids.request_id for ids in all_ids if ids.request_id)
    decided = {request_id: Decision(row.id, row.arm, row.probability) for request_id, row in logged.items()}
    stored_arms = records.users_arms(ids.user_hash for ids in all_ids if ids.user_hash)
    kept_arms: dict[Any, Name] = dict(stored_arms)
    rows: list[Row] = []

    def choose(question: Question, request_id: str | None, user_hash: str | None) -> Decision:
        if request_id in decided:
            return decided[request_id]
        event = as_event(replica, question, now, kept_arms.get(user_hash))
        if not rows:
            expire(replica, now, MOST_EXPIRED - 1 + len(questions))
        rows.append(row := _draw(replica, event, request_id))
        decision = Decision(row["id"], row["arm"], row["probability"])
        if request_id is not None:
            decided[request_id] = decision
        if user_hash is not None:
            kept_arms[user_hash] = decision.arm
        return decision

    results: list[Decision | ValueError] = []
    for question, ids in zip(questions, all_ids, strict=True):
        try:
            results.append(ids.error or choose(question, ids.request_id, ids.user_hash))
        except StoreError:
            raise
        except ValueError as error:
            results.append(error)
    records.insert("decisions", rows)
    users = [{"user_hash": user, "arm": arm} for user, arm in kept_arms.items() if stored_arms.get(user) != arm]
    records.insert("users", (user for user in users if user["user_hash"] not in stored_arms))
    records.update("users", "user_hash", (user for user in users if user["user_hash"] in stored_arms))
    return results
