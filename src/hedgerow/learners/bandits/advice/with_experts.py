"""Bandits with expert advice: the paper's Algorithm 3."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.jit import bind, read_only
from hedgerow.learners.bandits import bounds as theory
from hedgerow.learners.bandits.advice import kernels
from hedgerow.learners.bandits.advice.kernels import ASLEEP, BACKED, BASELINE, HEADER, PLAYED
from hedgerow.learners.bandits.advice.reading import as_advice, as_run_advice
from hedgerow.learners.bandits.base import EVERY_ARM, MOST_PENDING, refuse_unit_loss
from hedgerow.learners.bandits.leader_bandit import LeaderBandit
from hedgerow.learners.bandits.pending import Decision, Ticket
from hedgerow.learners.core.certificate import Trace
from hedgerow.learners.core.roster import Members, Name, Roster
from hedgerow.learners.core.tuning import Scale, Tuned
from hedgerow.potentials.base import Potential
from hedgerow.potentials.catalogue import as_potential
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Flags, Floats, Seed, as_number


class BanditWithExperts(LeaderBandit):
    """Choose among arms on the advice of experts, hearing only the loss of the arm chosen.

    Its regret is against the best expert, and grows with the number of arms but only with the logarithm of the
    number of experts. The default is EXP4, self-tuned. The options are `Bandit`'s, and:

    Args:
        experts: A count, or a list of names.
        clip: Arms less likely than this, which must be below 1 / arms, are not played. "auto" tunes it for the
            bound in the best expert's loss (Theorem 4.3, part 2). With a clip, the default estimator is "importance".

    >>> router = hr.BanditWithExperts(["rule", "model"], ["small", "large"], seed=0)
    >>> decision = router.choose({"rule": "small", "model": "large"})
    >>> router.update(decision.id, loss=1.0)
    >>> decision.arm, router.expert_probabilities().round(2)
    ('large', array([0.78, 0.22]))
    """

    _saved: ClassVar[Fields] = {"experts": "_experts", "clip": "_clip", "departed": "_departed"}
    _transient = (*LeaderBandit._transient, "_draw", "_learn", "_per_arm", "_awake", "_has_baselines")

    def __init__(
        self, experts: Members, arms: Members, *, potential: Potential | str = "shannon",
        clip: float | Literal["auto"] = 0.0, scale: Scale = None, estimator: str | None = None,
        bounds: tuple[float, float] = (0, 1), floor: float = 0.0, discount: float = 1.0, wait: float | None = None,
        missing: float | Literal["drop"] | None = None, resampling_cap: int | None = None, seed: Seed = None,
    ) -> None:  # fmt: skip
        self._experts, roster = Roster(experts, "expert"), Roster(arms, "arm")
        self._clip = clip if clip == "auto" else as_number(clip, 'clip, unless "auto",', least=0, below=1 / len(roster))
        # With a ticket's count of members added, these serial numbers tell which experts it was issued for.
        self._departed: list[int] = []
        super().__init__(
            self._experts, roster, as_potential(potential), scale=scale,
            estimator=estimator or ("importance" if clip else None), bounds=bounds, floor=floor, discount=discount,
            wait=wait, missing=missing, resampling_cap=resampling_cap, seed=seed,
        )  # fmt: skip
        self._restore()

    def _restore(self) -> None:
        super()._restore()
        if len(self._experts) != len(self._leader):
            raise ValueError("its arrays do not fit its experts")
        self._make_workspace()
        arrays, notes = (self._leader.states, self._leader.table, self._scalars), np.zeros(0)
        self._draw = bind(kernels.draw, *arrays, self._per_arm, self._per_arm, read_only(EVERY_ARM), self._awake, notes)
        self._learn = self._guarded(bind(kernels.learn, *arrays, self._martingales, notes, 0, 1.0, 0.0))
        self._has_baselines = self.estimator == "reduced-variance"

    def _make_workspace(self) -> None:
        self._per_arm, self._awake = np.zeros((3, len(self._arms))), np.zeros(len(self._experts), dtype=np.bool_)

    def _setting(self) -> theory.Setting:
        return dataclasses.replace(super()._setting(), has_advice=True)

    def _retune(self) -> float | None:
        bandit, tuning, arms = self._scalars[0], self._tuning, len(self._arms)
        if self._clip != "auto":
            bandit.threshold = self._clip
            return super()._retune()
        self._set_constants()
        size, rivals = theory.clip_size(self._potential, len(self._serials), arms), max(arms - 1, 1)
        if tuning is None:
            bandit.clip_size = size
            discount = self._leader.state.discount if bandit.issued else 1.0  # the leader is made after the first call
            bandit.threshold, scale = kernels.own_loss_tuning(self._scalars, discount, arms)
            return scale
        if isinstance(tuning, Tuned):
            bandit.threshold = min(1 / 3, size / math.cbrt(tuning.loss_budget)) / rivals
            return float(bandit.hazard / (2 * rivals * bandit.threshold**2))
        bandit.threshold = min(1 / 3, math.sqrt(bandit.hazard / tuning * rivals / 2)) / rivals
        return tuning

    def _most_pending(self) -> int:
        return max(1000, min(MOST_PENDING, 100 * MOST_PENDING // len(self._experts)))

    def __repr__(self) -> str:
        options = f"potential={self.potential!r}, clip={self._clip!r}, scale={self._tuning!r}"
        return f"BanditWithExperts({self._experts!r}, {self._arms!r}, {options})"

    @property
    def experts(self) -> list[Name]:
        """The experts' names, in the order of the advice."""
        return list(self._experts.names)

    @property
    def clip(self) -> float:
        """The clipping threshold now."""
        return float(self._scalars[0].threshold)

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as they now stand, apart from the seed."""
        return {"experts": self.experts, **super().options(), "clip": self._clip}

    def expert_probabilities(self) -> Floats:
        """The weight of each expert."""
        with self._lock:
            return self._leader.probabilities()

    def probabilities(self, advice: Any, allowed: Iterable[Any] | None = None) -> Floats:
        """The chance of each arm under this advice, after the clip and the floor."""
        with self._lock:
            table, flags, leader = as_advice(advice, self._experts, self._arms), self._mask(allowed), self._leader
            arrays = (self._per_arm, table, read_only(flags), self._awake, np.zeros(len(leader)))
            kernels.spread(leader.states, leader.table, self._scalars, *arrays)
            return np.array(self._per_arm[PLAYED])

    def choose(self, advice: Any, allowed: Iterable[Any] | None = None) -> Decision:
        """Draw an arm. `advice` gives each expert, in order or by name, one arm or a distribution over the arms.

        Advice for an arm that is not allowed is set aside. If that leaves none, the allowed arms are equally likely.
        """
        self._lock.acquire()  # twice as quick as a with statement
        try:
            table = as_advice(advice, self._experts, self._arms)
            flags = EVERY_ARM if allowed is None else self._mask(allowed)
            if self._pending.tickets:
                self._make_room()
            return self._pending.add(self._issue(table, flags))
        finally:
            self._lock.release()

    def issue(self, advice: Any, allowed: Iterable[Any] | None = None) -> tuple[Name, Ticket]:
        """`choose`, with no lock and no record: the arm, and a ticket for `settle` whose [1] is its probability."""
        return self._issue(as_advice(advice, self._experts, self._arms), self._mask(allowed))

    def _new_notes(self, masked: bool) -> Floats:
        rows = BASELINE + 1 if self._has_baselines else (ASLEEP if masked else BACKED) + 1
        return np.empty(HEADER + rows * len(self._awake))

    def _issue(self, advice: Floats, flags: Flags) -> tuple[Name, Ticket]:
        leader, notes = self._leader, self._new_notes(len(flags) > 0)
        self._masked |= len(flags) > 0
        arm, probability = self._draw(
            leader.states, leader.table, self._scalars, self._per_arm, advice, flags, self._awake, notes
        )
        removals, unused = len(self._departed), 0.0  # saved tickets have these five fields
        return self._arms.names[arm], (removals, probability, unused, self._members_added, notes)

    def settle(self, ticket: Ticket, unit_loss: float) -> None:
        """Learn from a ticket. Experts added since are charged the learner's loss."""
        if not 0.0 <= unit_loss <= 1.0:
            refuse_unit_loss(unit_loss)
        removals, probability, _, members_added, notes = ticket
        assert notes is not None
        if members_added != self._members_added or removals != len(self._departed):
            notes = self._for_todays_experts(notes, members_added, removals)
        leader, experts, arms = self._leader, len(self._awake), len(self._arms.names)
        if len(notes) - HEADER not in (experts, 2 * experts, 3 * experts):
            raise ValueError("this ticket was not issued by this bandit")
        self._learn(leader.states, leader.table, self._scalars, self._martingales, notes, arms, probability, unit_loss)

    def _for_todays_experts(self, notes: Floats, members_added: int, removals: int) -> Floats:
        then = np.setdiff1d(np.arange(members_added), self._departed[:removals])
        old, new = notes[HEADER:].reshape(-1, len(then)), np.zeros((3, len(self._serials)))
        stayed = self._serials < members_added
        new[: len(old), stayed] = old[:, then.searchsorted(self._serials[stayed])]
        new[ASLEEP, ~stayed] = 1
        return np.concatenate([notes[:HEADER], new.ravel()])

    def run(self, advice: ArrayLike, losses: ArrayLike, allowed: Any = None) -> Trace:
        """Play rounds × arms of losses as `choose` and `update` would, seeing only the chosen entry of each row.

        `advice` is rounds × experts of arms, or rounds × experts × arms of probabilities. `allowed` is as for
        `Bandit.run`. The trace's `choices` are positions in `arms`.
        """
        with self._lock:
            table, flags = self._check_run(losses, allowed)
            leader, notes = self._leader, self._new_notes(flags.size > 0)
            advised = as_run_advice(advice, self._experts, self._arms, len(table))
            arrays = (leader.states, leader.table, self._scalars, self._martingales, self._per_arm)

            def play(part: slice, in_play: Flags, *rest: Any) -> None:
                kernels.play(*arrays, advised[part], in_play, self._awake, notes, *rest)

            return self._run(play, table, flags, self._potential.effort * len(leader))

    def add(self, arm: Name) -> None:
        """Add an arm for the experts to advise."""
        with self._lock, self._undone_if_failing(self._potential):
            self._check_floor()
            if self._clip != "auto" and self._clip * (len(self._arms) + 1) >= 1:
                raise ValueError(f"a clip of {self._clip:g} is too large for {len(self._arms) + 1} arms")
            self._arms.add(arm)
            self._arms_changed()

    def remove(self, arm: Name) -> None:
        """Remove an arm. Feedback on its pending decisions is still learnt."""
        with self._lock, self._undone_if_failing(self._potential):
            self._arms.remove(arm)
            self._arms_changed()

    def _arms_changed(self) -> None:
        self._changed |= bool(self._scalars[0].issued)
        self._leader.rescale(self._retune())
        self._make_workspace()

    def add_expert(self, expert: Name) -> None:
        """Add an expert. It starts at the learner's own cumulative loss."""
        with self._lock, self._undone_if_failing(self._potential):
            self._experts.add(expert)
            self._add_member()
            self._make_workspace()

    def remove_expert(self, expert: Name) -> None:
        """Remove an expert."""
        with self._lock, self._undone_if_failing(self._potential):
            position = self._experts.remove(expert)
            self._departed.append(int(self._serials[position]))
            self._remove_member(position)
            self._make_workspace()
