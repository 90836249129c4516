"""What both bandits share: feedback in any order, expiry, units, threads and certificates."""

from __future__ import annotations

import abc
import contextlib
import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, ClassVar, Literal, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.jit import read_only
from hedgerow.compiled.pointers import python_callback_address
from hedgerow.learners.bandits import bounds as theory
from hedgerow.learners.bandits.bounds import BanditCertificate, Setting
from hedgerow.learners.bandits.estimators import BOOK, ESTIMATORS, EVIDENCE, EXCUSED, LOGS
from hedgerow.learners.bandits.pending import Decision, Missing, Pending, Ticket, UnknownDecision
from hedgerow.learners.core.certificate import Trace
from hedgerow.learners.core.leader import Leader
from hedgerow.learners.core.roster import Name, Roster
from hedgerow.learners.core.tuning import Scale, Tuned, as_scale
from hedgerow.potentials.base import Potential
from hedgerow.potentials.regularizers import Softmax, Tsallis
from hedgerow.saving.archive import Saveable
from hedgerow.saving.fields import Fields, Record
from hedgerow.saving.plain import EXTRAS
from hedgerow.support.checks import (
    Flags,
    Floats,
    Integers,
    Seed,
    as_count,
    as_floats,
    as_number,
    as_rows,
    chunks_of,
    one_of,
    own_generator,
)

MOST_PENDING = 100_000
EVERY_ARM: Flags = np.zeros(0, dtype=np.bool_)
_CHANGEABLE = ("floor", "wait", "missing")


class BanditBase(Saveable, abc.ABC):
    """A leader over `members` (arms, or experts), fed estimates of their losses.

    Each member has a serial number, which is never reused, so a ticket outlives changes to the members.
    """

    # What every step reads. Other attributes become slower once the learner has been saved or copied.
    __slots__ = ("_arms", "_era", "_high", "_lock", "_low", "_pending")
    _saved: ClassVar[Fields] = {
        "arms": "_arms",
        "potential": "_potential",
        "tuning": "_tuning",
        "low": "_low",
        "high": "_high",
        "leader": "_leader",
        "generator": "_generator",
        "serials": "_serials",
        "founders": "_founders",
        "era": "_era",
        "evidence": "_evidence",
        "masked": "_masked",
        "changed": "_changed",
        "books": Record("_books", BOOK, skip=("next_uniform", "generator")),
        "pending": "_pending",
    }
    _transient: ClassVar[tuple[str, ...]] = ("_lock",)

    def __init__(
        self, members: Roster, arms: Roster, potential: Potential, *, scale: Scale, estimator: str | None,
        bounds: tuple[float, float], floor: float, discount: float, wait: float | None,
        missing: float | Literal["drop"] | None, resampling_cap: int | None, seed: Seed,
    ) -> None:  # fmt: skip
        self._arms, self._potential, self._tuning = arms, potential, as_scale(scale)
        low, high = as_floats(bounds, "bounds", (2,)).tolist()
        self._low = as_number(low, "the lower bound")
        self._high = as_number(high, "the upper bound", above=low)
        self._pending = Pending(wait, missing, self.bounds)
        if estimator is None:
            estimator = "reduced-variance" if potential == Tsallis(0.5) else "importance"
        self._books: Any = np.zeros(1, BOOK)
        book = self._books[0]
        book.estimator = ESTIMATORS.index(one_of(estimator, "estimator", ESTIMATORS))
        book.floor = as_number(floor, "floor", least=0, most=1 / len(arms))
        book.cap = 1000 * len(arms) if resampling_cap is None else as_count(resampling_cap, "resampling_cap")
        book.baseline, book.is_softmax = 0.5, isinstance(potential, Softmax)
        self._masked = self._changed = False
        self._founders = self._era = len(members)
        self._serials: Integers = np.arange(len(members), dtype=np.int64)
        self._evidence = _no_evidence(len(members))
        self._generator = own_generator(seed)
        self._leader = Leader(
            potential, len(members), self._retune(), discount=discount, cushion=theory.CUSHION, hold=theory.HOLD
        )

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:  # copied here, so that other threads may carry on while the state is written
            state = super().__getstate__()
            shared = {id(value): value for value in (self._potential, state.get(EXTRAS))}
            return copy.deepcopy(state, shared)

    def _restore(self) -> None:
        if self._evidence.shape != (len(self._leader), EVIDENCE) or len(self._serials) != len(self._leader):
            raise ValueError("its arrays do not fit together")
        self._lock = getattr(self, "_lock", None) or threading.RLock()  # an undo must keep the lock that it holds
        interface, book = self._generator.bit_generator.ctypes, self._books[0]
        book.next_uniform, book.generator = python_callback_address(interface.next_double), interface.state_address

    @property
    def arms(self) -> list[Name]:
        """The arms' names, in the order of every array."""
        return list(self._arms.names)

    @property
    def potential(self) -> Potential:
        """The potential."""
        return self._potential

    @property
    def leader(self) -> Leader:
        """The smoothed leader inside, to read from."""
        return self._leader

    @property
    def estimator(self) -> str:
        """The name of the estimator."""
        return ESTIMATORS[int(self._books[0].estimator)]

    @property
    def scale(self) -> float:
        """The scale now, for losses mapped from `bounds` to [0, 1]."""
        return self._leader.scale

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

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as they now stand, apart from the seed."""
        book = self._books[0]
        return {
            "arms": self.arms, "potential": self._potential, "scale": self._tuning, "estimator": self.estimator,
            "bounds": self.bounds, "floor": float(book.floor), "discount": float(self._leader.state.discount),
            "wait": self.wait, "missing": self.missing, "resampling_cap": int(book.cap),
        }  # fmt: skip

    def configure(self, **options: Any) -> None:
        """Change any of `floor`, `wait` and `missing`. What has been learnt stays, and pending decisions obey."""
        if fixed := options.keys() - _CHANGEABLE:
            raise ValueError(f"only floor, wait and missing can be changed, not {min(fixed)}")
        with self._lock:
            new = self.options() | options
            floor = as_number(new["floor"], "floor", least=0, most=1 / len(self._arms))
            self._pending.set_rule(new["wait"], new["missing"], self.bounds)
            self._set_floor(floor)

    def _set_floor(self, floor: float) -> None:
        book = self._books[0]
        self._changed |= bool(book.issued and floor != book.floor)
        book.floor = floor

    def count_wait_in_seconds(self) -> None:
        """Count `wait` in seconds, as a store does. `choose` and `run` then settle the decisions that are overdue."""
        with self._lock:
            if self.wait is not None:
                self._pending.count_seconds()

    def update(self, decision: int | Decision, loss: float | None = None, *, reward: float | None = None) -> None:
        """Give the loss or the reward of a decision, by its id, at any later time and in any order."""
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
            faults &= flags if flags.size else True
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
                self._masked |= not flags.all()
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
            with self._leader.all_or_nothing(self._books, self._evidence, *others):
                yield
        except BaseException:
            self._generator.bit_generator.state = position
            raise

    def _guarded(self, learn: Callable[..., None], *others: Floats) -> Callable[..., None]:
        """Only a user's potential can fail once the state has begun to change, so only it pays for a backup."""

        def guarded(*arguments: Any) -> None:
            with self._all_or_nothing(*others):
                learn(*arguments)

        return guarded if self._potential._users_own else learn

    def _setting(self) -> Setting:
        book = self._books[0]
        return Setting(
            potential=self._potential, experts=len(self._serials), arms=len(self._arms), estimator=self.estimator,
            cap=float(book.cap), floor=float(book.floor), clip=float(book.threshold), clip_size=float(book.clip_size),
            masked=self._masked, delay=float(book.delay),
        )  # fmt: skip

    def _set_constants(self) -> None:
        book, members = self._books[0], len(self._serials)
        book.power = self._potential.constants(members).gamma - 1
        book.hazard = theory.finite_hazard(self._potential, members)

    def _retune(self) -> float | None:
        """Bring the constants in line with today's members, and return the scale unless the gap rule sets it."""
        self._set_constants()
        return theory.tuned_scale(self._setting(), self._tuning) if isinstance(self._tuning, Tuned) else self._tuning

    def _check_floor(self) -> None:
        if (len(self._arms) + 1) * self._books[0].floor > 1 + 1e-12:
            raise ValueError(f"a floor of {self._books[0].floor:g} leaves no room for {len(self._arms) + 1} arms")

    def _add_member(self) -> None:
        newcomer = _no_evidence(1)
        newcomer[0, EXCUSED] = self._books[0].realised
        self._evidence, self._serials = np.vstack([self._evidence, newcomer]), np.append(self._serials, self._era)
        self._era += 1
        self._changed |= bool(self._books[0].issued)
        self._leader.add(self._retune())

    def _remove_member(self, position: int) -> None:
        self._evidence, self._serials = np.delete(self._evidence, position, 0), np.delete(self._serials, position)
        self._changed |= bool(self._books[0].issued)
        self._leader.remove(position, self._retune())

    def certificate(self, *, confidence: float = 0.95, best_loss: float | None = None) -> BanditCertificate:
        """Three statements, in the units of `bounds`; see `BanditCertificate`.

        `best_loss` is your own upper bound on the best fixed choice's total loss, with each loss mapped to [0, 1].
        The first-order guarantees shrink with it. It defaults to that of `Tuned`, or else to the worst case.
        """
        confidence = as_number(confidence, "confidence", above=0, below=1)
        if best_loss is not None:
            best_loss = as_number(best_loss, "best_loss", least=0)
        elif isinstance(self._tuning, Tuned):
            best_loss = self._tuning.best_loss
        with self._lock:
            book, width, measured = self._books[0], self._high - self._low, self._leader.measure()
            guarantee, promise = self._guarantee(best_loss)
            unheard = int(book.issued - book.heard)
            # The founders share half the risk, and the k-th newcomer has 1 / (k (k + 1)) of the other half.
            later = np.maximum(self._serials - self._founders + 1.0, 0)
            risks = (1 - confidence) / 2 / np.where(later > 0, later * (later + 1), self._founders)
            worst = float(book.realised) + unheard - theory.least_loss(self._evidence, risks)
            return BanditCertificate(
                rounds=int(book.heard), regret=width * measured.regret, penalty=width * measured.penalty,
                stability=width * measured.stability, guarantee=None if guarantee is None else width * guarantee,
                high_probability_bound=width * worst, confidence=confidence, unheard=unheard,
                loss=float(width * book.realised + self._low * book.heard),
                claim=f"Regret and its bound are on estimated losses, and do not bound the true regret. {promise} "
                f"With probability {confidence:g}, the realised regret is at all times within the high-probability "
                "bound. Each covers the current choices, on the rounds when they were available.",
            )  # fmt: skip

    def _guarantee(self, best_loss: float | None) -> tuple[float | None, str]:
        if self._leader.state.discount < 1:
            return None, "A discount has no guarantee in advance against a fixed choice."
        if self._changed:
            return None, "No guarantee in advance is known once the arms or experts have changed, or the floor."
        scale = None if self._leader.self_tuned else self.scale
        return theory.promise(self._setting(), scale, int(self._books[0].issued), best_loss)


def refuse_unit_loss(unit_loss: float) -> NoReturn:
    """For `settle`, which checks in line, since a call would slow every step."""
    raise ValueError(f"settle takes a loss in [0, 1], as unit_loss gives, not {unit_loss!r}")


def _no_evidence(members: int) -> Floats:
    evidence = np.zeros((members, EVIDENCE))
    evidence[:, :LOGS] = 1
    return evidence
