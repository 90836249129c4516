"""What the papers' bandits share: a smoothed leader, estimates of the losses, and the certificate."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from hedgerow.learners.bandits import bounds as theory
from hedgerow.learners.bandits.base import BanditBase
from hedgerow.learners.bandits.bounds import BanditCertificate, Setting
from hedgerow.learners.bandits.estimators import ESTIMATORS, MARTINGALE, SCALARS, attach_generator, new_martingales
from hedgerow.learners.core.certificate import Trace
from hedgerow.learners.core.leader import Leader, Measured
from hedgerow.learners.core.roster import Roster
from hedgerow.learners.core.tuning import Scale, Tuned, as_scale
from hedgerow.potentials.base import Potential
from hedgerow.potentials.regularizers import Softmax, Tsallis
from hedgerow.saving.fields import Fields, Record, Records
from hedgerow.support.checks import (
    Flags,
    Floats,
    Integers,
    Seed,
    as_count,
    as_number,
    one_of,
)


class LeaderBandit(BanditBase):
    """A leader over `members` (arms, or experts), fed estimates of their losses.

    Each member has a serial number, the count of `members_added` before it, so a ticket outlives any change.
    """

    __slots__ = ("_members_added",)
    _saved: ClassVar[Fields] = {
        "potential": "_potential",
        "tuning": "_tuning",
        "leader": "_leader",
        "serials": "_serials",
        "first_members": "_first_members",
        "members_added": "_members_added",
        "martingales": Records("_martingales", MARTINGALE),
        "masked": "_masked",
        "changed": "_changed",
        "scalars": Record("_scalars", SCALARS, skip=("estimator", "next_uniform", "generator")),
        "estimator": "_estimator",
    }

    def __init__(
        self, members: Roster, arms: Roster, potential: Potential, *, scale: Scale, estimator: str | None,
        bounds: tuple[float, float], floor: float, discount: float, wait: float | None,
        missing: float | Literal["drop"] | None, resampling_cap: int | None, seed: Seed,
    ) -> None:  # fmt: skip
        super().__init__(arms, bounds=bounds, wait=wait, missing=missing, seed=seed)
        self._potential, self._tuning = potential, as_scale(scale)
        if estimator is None:
            estimator = "reduced-variance" if potential == Tsallis(0.5) else "importance"
        self._scalars: Any = np.zeros(1, SCALARS)
        bandit = self._scalars[0]
        self._estimator = one_of(estimator, "estimator", ESTIMATORS)
        bandit.floor = self._as_floor(floor)
        bandit.cap = 1000 * len(arms) if resampling_cap is None else as_count(resampling_cap, "resampling_cap")
        bandit.baseline, bandit.is_softmax = 0.5, isinstance(potential, Softmax)
        self._masked = self._changed = False
        self._first_members = self._members_added = len(members)
        self._serials: Integers = np.arange(len(members), dtype=np.int64)
        self._martingales = new_martingales(len(members))
        self._leader = Leader(
            potential, len(members), self._retune(), discount=discount, cushion=theory.CUSHION, hold=theory.HOLD
        )

    def _restore(self) -> None:
        if not len(self._martingales) == len(self._serials) == len(self._leader):
            raise ValueError("its arrays do not fit together")
        super()._restore()
        bandit = self._scalars[0]
        attach_generator(bandit, self._generator)
        bandit.estimator = ESTIMATORS.index(self._estimator)

    @property
    def potential(self) -> Potential | None:
        """The potential."""
        return self._potential

    @property
    def leader(self) -> Leader:
        """The smoothed leader inside, to read from."""
        return self._leader

    @property
    def estimator(self) -> str | None:
        """The name of the estimator."""
        return self._estimator

    @property
    def scale(self) -> float:
        """The scale now, for losses mapped from `bounds` to [0, 1]."""
        return self._leader.scale

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as they now stand, apart from the seed."""
        bandit = self._scalars[0]
        return {
            "arms": self.arms, "potential": self.potential, "scale": self._tuning, "estimator": self.estimator,
            "bounds": self.bounds, "floor": float(bandit.floor), "discount": self._leader.discount,
            "wait": self.wait, "missing": self.missing, "resampling_cap": int(bandit.cap),
        }  # fmt: skip

    def _set_floor(self, floor: float) -> None:
        bandit = self._scalars[0]
        self._changed |= bool(bandit.issued and floor != bandit.floor)
        bandit.floor = floor

    def _undoing(self, *others: Floats) -> contextlib.AbstractContextManager[None]:
        return self._leader.all_or_nothing(self._scalars, self._martingales, *others)

    def _run(self, play: Callable[..., None], table: Any, flags: Flags, effort: int, *others: Floats) -> Trace:
        trace = super()._run(play, table, flags, effort, *others)
        self._masked |= not flags.all()
        return trace

    def _guarded(self, learn: Callable[..., None], *others: Floats) -> Callable[..., None]:
        """Only a user's potential can fail once the state has begun to change, so only it pays for a backup."""

        def guarded(*arguments: Any) -> None:
            with self._all_or_nothing(*others):
                learn(*arguments)

        return guarded if self._potential._users_own else learn

    def _setting(self) -> Setting:
        bandit = self._scalars[0]
        return Setting(
            potential=self._potential, experts=len(self._serials), arms=len(self._arms), estimator=self._estimator,
            cap=float(bandit.cap), floor=float(bandit.floor), clip=float(bandit.threshold),
            clip_size=float(bandit.clip_size), masked=self._masked, delay=float(bandit.delay),
        )  # fmt: skip

    def _set_constants(self) -> None:
        bandit, members = self._scalars[0], len(self._serials)
        bandit.power = self._potential.constants(members).gamma - 1
        bandit.hazard = theory.finite_hazard(self._potential, members)

    def _retune(self) -> float | None:
        """Bring the constants in line with today's members, and return the scale unless the gap rule sets it."""
        self._set_constants()
        return theory.tuned_scale(self._setting(), self._tuning) if isinstance(self._tuning, Tuned) else self._tuning

    def _add_member(self) -> None:
        newcomer = new_martingales(1, excused=self._scalars[0].total_loss - self._scalars[0].excused)
        self._martingales = np.append(self._martingales, newcomer).view(MARTINGALE)
        self._serials = np.append(self._serials, self._members_added)
        self._members_added += 1
        self._changed |= bool(self._scalars[0].issued)
        self._leader.add(self._retune())

    def _remove_member(self, position: int) -> None:
        self._martingales, self._serials = np.delete(self._martingales, position), np.delete(self._serials, position)
        self._changed |= bool(self._scalars[0].issued)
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
            bandit, width, measured = self._scalars[0], self._high - self._low, self._measure()
            guarantee, promise = self._guarantee(best_loss)
            unheard = int(bandit.issued - bandit.heard)
            # The first members share half the risk, and the k-th newcomer has 1 / (k (k + 1)) of the other half.
            later = np.maximum(self._serials - self._first_members + 1.0, 0)
            risks = (1 - confidence) / 2 / np.where(later > 0, later * (later + 1), self._first_members)
            worst = float(bandit.total_loss - bandit.excused) + unheard - theory.least_loss(self._martingales, risks)
            return BanditCertificate(
                rounds=int(bandit.heard), regret=width * measured.regret, penalty=width * measured.penalty,
                stability=width * measured.stability, guarantee=None if guarantee is None else width * guarantee,
                high_probability_bound=width * worst, confidence=confidence, unheard=unheard,
                loss=float(width * bandit.total_loss + self._low * bandit.heard),
                claim=f"Regret and its ceiling are on estimated losses, and do not bound the true regret. {promise} "
                f"With probability {confidence:g}, the realised regret is at all times within the high-probability "
                "bound. Each covers the current choices, on the rounds when they were available.",
            )  # fmt: skip

    def guarantee_after(
        self, rounds: int, best_loss: float, *, longest_wait: int = 0, total_wait: int = 0
    ) -> float | None:
        """What a new bandit like this one promises for losses in [0, 1] with this best total, if anything.

        A decision waits for its feedback while later ones are made. The waits are the most of those, and their sum.
        """
        if self._leader.discount < 1:
            return None
        setting = dataclasses.replace(self._setting(), delay=float(total_wait))
        return theory.guarantee(setting, self._leader.fixed_scale, rounds, best_loss)

    def design(self) -> tuple[Any, ...]:
        """A value that is equal for two new bandits if they differ only in their seeds."""
        return self.potential, *self._leader.design(), self._setting()

    def _measure(self) -> Measured:
        return self._leader.measure()

    def _guarantee(self, best_loss: float | None) -> tuple[float | None, str]:
        if self._leader.state.discount < 1:
            return None, "A discount has no guarantee in advance against a fixed choice."
        if self._changed:
            return None, "No guarantee in advance is known once the arms or experts have changed, or the floor."
        return self._promise(int(self._scalars[0].issued), best_loss)

    def _promise(self, decisions: int, best_loss: float | None) -> tuple[float | None, str]:
        return theory.promise(self._setting(), self._leader.fixed_scale, decisions, best_loss)
