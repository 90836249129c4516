"""A bandit in a store."""

from __future__ import annotations

import contextlib
import copy
import datetime
import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.learners.bandits.base import BanditBase
from hedgerow.learners.bandits.pending import Decision, Ticket
from hedgerow.learners.core.roster import Name
from hedgerow.live.store.backend.database import Result
from hedgerow.live.store.backend.records import Settings
from hedgerow.live.store.choosing import Question, as_event, choose_each, experts_of
from hedgerow.live.store.encoding import Entry
from hedgerow.live.store.names import OwnId, check_names
from hedgerow.live.store.replica import Replica
from hedgerow.live.store.replicas import Replicas
from hedgerow.live.store.settling import Feedback, expire, outcome_of_silence, pending_tickets, update_each
from hedgerow.support.checks import Floats, as_count, as_floats

if TYPE_CHECKING:
    from hedgerow.learners.bandits.arms.standings import Standings

_EXPIRED_AT_ONCE = 200  # a read settles a backlog in short transactions, and other writers get in between them
_OPTIONS = (
    "arms", "experts", "features", "potential", "estimator", "scale", "clip", "bounds", "floor", "discount", "wait",
    "missing", "resampling_cap",
)  # fmt: skip
_FACTS = (*_OPTIONS, "kind", "tuning", "decisions", "pending", "expired", "late", "slowest", "trimmed")


class Home(Protocol):
    """The `Store` that a stored bandit is in."""

    _replicas: Replicas

    def batch(self) -> contextlib.AbstractContextManager[None]: ...


class StoredBandit:
    """What `store[name]` gives: the methods of the learner inside, each one a durable commit.

    It holds no state, so it can be shared by threads and sent to other processes.
    """

    def __init__(self, store: Home, name: str) -> None:
        self.store, self.name = store, name

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredBandit, (self.store, self.name)

    def __repr__(self) -> str:
        return f"{self.store!r}[{self.name!r}]"

    def _write(self, work: Callable[[Replica], Result]) -> Result:
        return self.store._replicas.work_on(self.name, work)

    def _current(self, work: Callable[[Replica], Result]) -> Result:
        """Work on the learner once nothing is overdue."""
        now: float | None = None
        results: list[Result] = []

        def expire_or_work(replica: Replica) -> None:
            nonlocal now
            now = now or replica.records.database.now()
            if not expire(replica, now, _EXPIRED_AT_ONCE):
                results.append(work(replica))

        while not results:
            self._write(expire_or_work)
        return results[0]

    def choose(
        self, *given: Any, advice: Any = None, context: Any = None, allowed: Iterable[Any] | None = None,
        request_id: OwnId | None = None, user: OwnId | None = None,
    ) -> Decision:  # fmt: skip
        """The learner's own `choose`: of `(allowed)`, `(advice, allowed)` or `(context, allowed)`.

        A repeat of a `request_id` of your own returns the first call's decision, so a retry is safe.
        A `user` keeps their arm, with probability 1, until it is removed or not allowed.
        """
        question = Question(advice, context, allowed, request_id, user, given)
        (result,) = self._write(lambda replica: choose_each(replica, [question]))
        if isinstance(result, ValueError):
            raise result
        return result

    def update(
        self, decision: int | Decision | None = None, loss: float | None = None, *, reward: float | None = None,
        request_id: OwnId | None = None,
    ) -> bool:  # fmt: skip
        """Give the loss or the reward of a decision, by its id or its `request_id`.

        Returns `False` for a repeat, which counts once. Feedback that differs from the first, or is late, is refused.
        """
        return self._update_together([Feedback(decision, request_id, loss, reward)])[0]

    def update_many(
        self, decisions: Iterable[int | Decision], losses: ArrayLike | None = None, *, rewards: ArrayLike | None = None
    ) -> int:
        """`update` for a batch, in one commit. If any part is refused, none is learnt. Returns how many were new."""
        if (losses is None) == (rewards is None):
            raise ValueError("give exactly one of losses and rewards")
        ids = list(decisions)
        if losses is not None:
            pairs = zip(ids, as_floats(losses, "losses", (len(ids),)).tolist(), strict=True)
            return sum(self._update_together([Feedback(decision, loss=loss) for decision, loss in pairs]))
        assert rewards is not None
        pairs = zip(ids, as_floats(rewards, "rewards", (len(ids),)).tolist(), strict=True)
        return sum(self._update_together([Feedback(decision, reward=reward) for decision, reward in pairs]))

    def _update_together(self, feedback: Sequence[Feedback]) -> list[bool]:
        results = self._write(lambda replica: update_each(replica, feedback, together=True))
        for result in results:
            if isinstance(result, ValueError):
                raise result
        return [result is True for result in results]

    def update_each(self, feedback: Iterable[tuple[Any, Any, float | None, float | None]]) -> list[bool | ValueError]:
        """Learn the good ones among rows of (decision, request_id, loss, reward), in one commit.

        Returns for each row what `update` would return, or the error that it would raise.
        """
        rows = [Feedback(*row) for row in feedback]
        return self._write(lambda replica: update_each(replica, rows, together=False))

    def _change_members(self, kind: str, name: Name) -> None:
        name = name.item() if isinstance(name, np.generic) else name

        def change(replica: Replica) -> None:
            roster = experts_of(replica) if kind.endswith("expert") else replica.arms
            check_names([*roster.names, name] if kind == "add_expert" else [name], roster.noun)
            if kind == "add":  # the log outlives an arm, so a newcomer must also differ from those that have left
                check_names([*replica.records.namesakes(name), name], "arm")
            replica.record(Entry([kind, name]))
            if roster.noun == "arm":
                replica.records.note_arms(replica.step, [name], joined=kind == "add")
            _log_change(replica, {"change": kind, "name": name})

        self._current(change)

    def add(self, arm: Name) -> None:
        """Add an arm."""
        self._change_members("add", arm)

    def remove(self, arm: Name) -> None:
        """Remove an arm. Feedback on its pending decisions is still accepted."""
        self._change_members("remove", arm)

    def add_expert(self, expert: Name) -> None:
        """Add an expert."""
        self._change_members("add_expert", expert)

    def remove_expert(self, expert: Name) -> None:
        """Remove an expert."""
        self._change_members("remove_expert", expert)

    def configure(self, **options: Any) -> None:
        """Change any of `floor`, `wait` and `missing`, for every worker, as a logged event.

        Decisions that are already overdue are settled by the old rule, and those still pending follow the new one.
        """

        def change(replica: Replica) -> None:
            trial = copy.deepcopy(replica.learner)
            trial.configure(**options)
            check_silence(trial)
            before, after = replica.learner.options(), trial.options()
            changed = [name for name in options if before[name] != after[name]]
            if changed:
                old, new = ({name: side[name] for name in changed} for side in (before, after))
                replica.record(Entry(["configure", new]))
                _, loss, reward = outcome_of_silence(trial)
                replica.records.change_settings(wait=trial.wait, missing_loss=loss, missing_reward=reward)
                _log_change(replica, {"change": "configure", "old": old, "new": new})

        self._current(change)

    def changes(self, most: int = 100) -> list[dict[str, Any]]:
        """The latest changes to its options, arms and experts, newest first, each with its time and step."""
        most = as_count(most, "most", most=10**9)
        return [
            {"time": datetime.datetime.fromtimestamp(time, datetime.UTC), "step": step, **json.loads(change)}
            for step, time, change in self._write(lambda replica: replica.records.changes(most))
        ]

    def probabilities(
        self, *given: Any, advice: Any = None, context: Any = None, allowed: Iterable[Any] | None = None
    ) -> Floats:
        """The chance of each arm now. The arguments are those of `choose`."""
        question = Question(advice, context, allowed, positional=given)
        return self._current(lambda replica: _probabilities(replica, question))

    def _chances(self, question: Question) -> dict[str, Any]:
        """The arms and experts with their probabilities at one moment, as far as the question allows."""

        def gather(replica: Replica) -> dict[str, Any]:
            learner = replica.learner
            chances = {"arms": learner.arms, "probabilities": None}
            if replica.experts is not None:
                chances |= {"experts": learner.experts, "expert_probabilities": learner.expert_probabilities().tolist()}
            if _is_plain(replica) or (question.advice, question.context, question.allowed) != (None, None, None):
                chances["probabilities"] = _probabilities(replica, question).tolist()
            return chances

        return self._current(gather)

    def expert_probabilities(self) -> Floats:
        """The weight of each expert."""

        def weigh(replica: Replica) -> Floats:
            experts_of(replica)
            return np.asarray(replica.learner.expert_probabilities())

        return self._current(weigh)

    def standings(self, confidence: float = 0.95, **options: Any) -> Standings:
        """Which arm is winning, and what stopping now could cost; see `Bandit.standings`."""

        def copied(replica: Replica) -> Any:
            if not _is_plain(replica):
                raise ValueError("only a Bandit has standings; this learner's best arm depends on the request")
            return copy.deepcopy(replica.learner)

        standings: Standings = self._current(copied).standings(confidence, **options)  # while no writer waits
        return standings

    def certificate(self, **options: Any) -> Any:
        """The learner's certificate, with the options of its own `certificate`."""

        def certify(replica: Replica) -> Any:
            known = inspect.signature(replica.learner.certificate).parameters
            if unknown := options.keys() - known:
                raise ValueError(f"this learner's certificate takes {' and '.join(known)}, not {min(unknown)}")
            return replica.learner.certificate(**options)

        return self._current(certify)

    def describe(self) -> dict[str, Any]:
        """The learner's names, options and counts at one moment. Each is also an attribute."""
        return self._current(lambda replica: _facts(replica, self.name))

    def _overview(self) -> tuple[dict[str, Any], list[float] | None]:
        """`describe`, and the probabilities at that moment unless they depend on advice or a context."""
        return self._current(
            lambda it: (_facts(it, self.name), it.learner.probabilities().tolist() if _is_plain(it) else None)
        )

    def __getattr__(self, name: str) -> Any:
        if name in _FACTS:
            return self.describe()[name]
        raise AttributeError(f"a stored bandit has no attribute {name!r}")

    def copy(self) -> Any:
        """The learner as it is now, in memory and apart from the store.

        It has no pending decisions, and its `wait` is still in seconds.
        """
        return _detached(*self._current(lambda replica: (copy.deepcopy(replica.learner), pending_tickets(replica))))

    def rebuild(self) -> Any:
        """`copy`, but computed from the learner at the start of its history and every event since, as a check."""
        last, tickets, rebuilt = self._current(
            lambda replica: (
                replica.step,
                pending_tickets(replica),
                Replica(replica.records, self.name, from_start=True),
            )
        )
        rebuilt.replay(last)
        return _detached(rebuilt.learner, tickets)


def check_silence(learner: BanditBase) -> None:
    if learner.wait is None and learner.missing not in (None, "drop"):
        raise ValueError("in a store, missing needs wait: the seconds after which silence counts as that reward")


def _is_plain(replica: Replica) -> bool:
    return replica.experts is None and not replica.takes_context


def _probabilities(replica: Replica, question: Question) -> Floats:
    return np.asarray(replica.learner.probabilities(*replica.arguments(as_event(replica, question, 0.0))))


def _facts(replica: Replica, name: str) -> dict[str, Any]:
    """What `describe` gives."""
    learner, settings = replica.learner, replica.records.settings() or Settings(None, None, None)
    options = dict.fromkeys(_OPTIONS) | learner.options()
    return {
        "name": name, "kind": type(learner).__name__, **options, "tuning": options["scale"],
        "scale": getattr(learner, "scale", None), "clip": getattr(learner, "clip", None), "decisions": replica.made,
        "pending": replica.pending, "expired": replica.expired, "late": settings.late, "slowest": settings.slowest,
        "trimmed": settings.first_id,
    }  # fmt: skip


def _log_change(replica: Replica, change: dict[str, Any]) -> None:
    row = {"step": replica.step, "time": replica.records.database.now(), "change": json.dumps(change)}
    replica.records.insert("changes", [row])


def _detached(learner: BanditBase, pending: list[Ticket]) -> BanditBase:
    for ticket in pending:  # their feedback goes to the store, and the copy must not wait for it
        learner.drop(ticket)
    learner.count_wait_in_seconds()
    return learner
