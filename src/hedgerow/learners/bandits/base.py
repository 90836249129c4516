"""What all bandits share: feedback in any order, expiry, units, masks and threads."""

from __future__ import annotations

import abc
import contextlib
import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.jit import read_only
from hedgerow.learners.bandits.pending import Decision, Missing, Pending, Ticket, UnknownDecision
from hedgerow.learners.core.certificate import Trace
from hedgerow.learners.core.roster import Name, Roster
from hedgerow.saving.archive import Saveable
from hedgerow.saving.fields import Fields
from hedgerow.saving.plain import EXTRAS
from hedgerow.support.checks import (
    Flags,
    Floats,
    Seed,
    as_bounds,
    as_floats,
    as_number,
    as_rows,
    chunks_of,
    own_generator,
)

MOST_PENDING = 100_000
EVERY_ARM: Flags = np.zeros(0, dtype=np.bool_)
_CHANGEABLE = ("floor", "wait", "missing")


class BanditBase(Saveable, abc.ABC):
    """A bandit's arms, units, pending decisions and lock. A subclass chooses the arms and learns."""

    # What every step reads. Other attributes become slower once the learner has been saved or copied.
    __slots__ = ("_arms", "_high", "_lock", "_low", "_pending")
    _saved: ClassVar[Fields] = {
        "arms": "_arms",
        "low": "_low",
        "high": "_high",
        "generator": "_generator",
        "pending": "_pending",
    }
    _transient: ClassVar[tuple[str, ...]] = ("_lock",)

    def __init__(
        self, arms: Roster, *, bounds: tuple[float, float], wait: float | None, missing: Missing, seed: Seed
    ) -> None:
        self._arms = arms
        self._low, self._high = as_bounds(bounds)
        self._pending = Pending(wait, missing, self.bounds)
        self._generator = own_generator(seed)

    def _restore(self) -> None:
        self._lock = getattr(self, "_lock", None) or threading.RLock()  # an undo must keep the lock that it holds

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:  # copied here, so that other threads may carry on while the state is written
            state = super().__getstate__()
            shared = {id(value): value for value in (self.options()["potential"], state.get(EXTRAS))}
            return copy.deepcopy(state, shared)

    @property
    def arms(self) -> list[Name]:
        """The arms' names, in the order of every array."""
        return list(self._arms.names)

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest loss or reward."""
        return self._low, self._high

    @property
    def wait(self) -> float | None:
        """How long feedback may take: in later decisions, or in a `Store` in seconds."""
        return self._pending.wait

    @property
    def missing(self) -> Missing:
        """The reward that silence means, or "drop"."""
        return self._pending.missing

    @property
    def pending(self) -> int:
        """How many decisions await feedback."""
        return len(self._pending.tickets)

    @property
    def expired(self) -> int:
        """How many decisions were settled by the `missing` rule."""
        return self._pending.expired

    @abc.abstractmethod
    def options(self) -> dict[str, Any]:
        """The constructor's arguments as they now stand, apart from the seed."""

    def configure(self, **options: Any) -> None:
        """Change any of `floor`, `wait` and `missing`. What has been learnt stays, and pending decisions obey."""
        if fixed := options.keys() - _CHANGEABLE:
            raise ValueError(f"only floor, wait and missing can be changed, not {min(fixed)}")
        with self._lock:
            new = self.options() | options
            floor = self._as_floor(new["floor"])
            self._pending.set_rule(new["wait"], new["missing"], self.bounds)
            self._set_floor(floor)

    def reseed(self, seed: int) -> None:
        """From now on, draw as a new bandit with this seed would."""
        with self._lock:
            self._generator.bit_generator.state = own_generator(seed).bit_generator.state

    def _as_floor(self, floor: float) -> float:
        return as_number(floor, "floor", least=0, most=1 / len(self._arms))

    @abc.abstractmethod
    def _set_floor(self, floor: float) -> None:
        """Change the floor to one that has been checked."""

    def _check_floor(self) -> None:
        """Before adding an arm."""
        floor = self.options()["floor"]
        if (len(self._arms) + 1) * floor > 1 + 1e-12:
            raise ValueError(f"a floor of {floor:g} leaves no room for {len(self._arms) + 1} arms")

    def count_wait_in_seconds(self) -> None:
        """Count `wait` in seconds, as a store does. `choose` and `run` then settle the decisions that are overdue."""
        with self._lock:
            if self.wait is not None:
                self._pending.count_seconds()

    def update(self, decision: int | Decision, loss: float | None = None, *, reward: float | None = None) -> None:
        """Give the loss or the reward of a decision, by its id, at any later time and in any order."""
        if loss is None and type(reward) is float and self._low <= reward <= self._high:  # spares most steps a call
            unit_loss = (self._high - reward) / (self._high - self._low)
        else:
            unit_loss = self.unit_loss(loss, reward)
        self._lock.acquire()  # twice as quick as a with statement
        try:
            pending = self._pending
            tickets = pending.tickets
            if type(decision) is not int or decision not in tickets or pending.made_at:
                decision = pending.id_of(decision)
            self.settle(tickets[decision], unit_loss)
            del tickets[decision]
        finally:
            self._lock.release()

    def update_many(
        self, decisions: Iterable[int | Decision], losses: ArrayLike | None = None, *, rewards: ArrayLike | None = None
    ) -> None:
        """`update` for a batch. If any part of it is refused, none is learnt."""
        if (losses is None) == (rewards is None):
            raise ValueError("give exactly one of losses and rewards")
        with self._lock:
            ids = [self._pending.id_of(decision) for decision in decisions]
            if len(set(ids)) < len(ids):
                raise UnknownDecision("a decision is listed twice in the batch")
            given = as_floats(rewards if losses is None else losses, "the feedback", (len(ids),)).tolist()  # type: ignore[arg-type]
            values = [self.unit_loss(None, x) if losses is None else self.unit_loss(x, None) for x in given]
            for decision, value in zip(ids, values, strict=True):
                self.settle(self._pending.tickets[decision], value)
                del self._pending.tickets[decision]

    def unit_loss(self, loss: float | None, reward: float | None) -> float:
        """Check a loss or a reward, and map it to a loss in [0, 1]."""
        low, high = self._low, self._high
        value = loss if reward is None else reward
        if (loss is None) == (reward is None):
            raise ValueError("give exactly one of loss and reward")
        if not (type(value) is float and low <= value <= high):
            try:
                value = as_number(float(value) if isinstance(value, Decimal) else value, "", least=low, most=high)
            except ValueError:
                name = "loss" if reward is None else "reward"
                raise ValueError(
                    f"the {name} {value!r} is not a number within the bounds ({low:g}, {high:g})"
                ) from None
        return (value - low if reward is None else high - value) / (high - low)

    @abc.abstractmethod
    def settle(self, ticket: Ticket, unit_loss: float) -> None:
        """Learn from a ticket that `issue` gave. The two serve callers who keep their own pending decisions."""

    def drop(self, ticket: Ticket) -> None:
        """Give a ticket back that will have no feedback."""

    def drop_pending(self) -> None:
        """Give up on every decision that awaits feedback."""
        with self._lock:
            while self._pending.tickets:
                self.drop(self._pending.tickets.popitem()[1])

    def _most_pending(self) -> int:
        return MOST_PENDING

    def _make_room(self) -> None:
        """Before a decision: settle those that have waited too long, or the oldest if too many wait."""
        for ticket in self._pending.expiring(self._most_pending()):
            missing = self._pending.missing
            if missing == "drop":
                self.drop(ticket)
            else:
                self.settle(ticket, self.unit_loss(None, missing))

    def _mask(self, allowed: Iterable[Any] | None) -> Flags:
        flags = EVERY_ARM if allowed is None else self._arms.mask(allowed, "allowed")
        return flags if 0 in flags.tobytes() else EVERY_ARM  # several times quicker than `all`

    def _check_run(self, losses: ArrayLike, allowed: Any) -> tuple[Any, Flags]:
        """A run's table of losses, and its rows of allowed arms."""
        ordered = self._arms.in_order(losses, "losses", None if allowed is None else np.nan, columns=True)
        table = as_rows(ordered, "losses", len(self._arms))
        flags = EVERY_ARM[None] if allowed is None else self._arms.masks(allowed, len(table), "allowed")
        if table.size and not self._low <= float(table.min()) <= float(table.max()) <= self._high:
            faults = ~((table >= np.float64(self._low)) & (table <= np.float64(self._high)))
            if flags.size:
                faults &= flags
            if faults.any():
                t, arm = divmod(int(faults.argmax()), table.shape[1])
                raise ValueError(
                    f"the loss {table[t, arm]} of arm {self._arms.names[arm]!r} in round {t} "
                    f"is not a number within the bounds ({self._low:g}, {self._high:g})"
                )
        return table, flags

    def _run(self, play: Callable[..., None], table: Any, flags: Flags, effort: int, *others: Floats) -> Trace:
        """Play a checked table by `play(rounds, allowed, losses, low, width, choices, chances, suffered)`."""
        choices, chances, suffered = np.empty(len(table), dtype=np.int64), np.empty(len(table)), np.empty(len(table))
        before = self._pending.checkpoint()
        try:
            with self._all_or_nothing(*others):
                for chunk, rows in chunks_of(table, effort):
                    start = chunk.start
                    while len(rows):
                        count = min(len(rows), self._rounds_until_expiry())
                        part = slice(start, start + count)
                        play(
                            part, read_only(flags[part] if len(flags) > 1 else flags), read_only(rows[:count]),
                            self._low, self._high - self._low, choices[part], chances[part], suffered[part],
                        )  # fmt: skip
                        start, rows = part.stop, rows[count:]
                        self._pending.next_id += count
        except BaseException:
            self._pending = before
            raise
        return Trace(losses=suffered, choices=choices, probabilities=chances)

    def _rounds_until_expiry(self) -> int:
        """Settle the decisions that have waited too long, and say how many more can be made before another has."""
        if self.wait is not None:
            self._make_room()
        return self._pending.decisions_until_expiry()

    @contextlib.contextmanager
    def _all_or_nothing(self, *others: Floats) -> Iterator[None]:
        position = self._generator.bit_generator.state
        try:
            with self._undoing(*others):
                yield
        except BaseException:
            self._generator.bit_generator.state = position
            raise

    @abc.abstractmethod
    def _undoing(self, *others: Floats) -> contextlib.AbstractContextManager[None]:
        """Put back what has been learnt, and these arrays, if the block fails."""


def refuse_unit_loss(unit_loss: float) -> NoReturn:
    """For `settle`, which checks in line, since a call would slow every step."""
    raise ValueError(f"settle takes a loss in [0, 1], as unit_loss gives, not {unit_loss!r}")
