"""Multi-armed bandits: the paper's Algorithm 4."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.jit import bind, read_only
from hedgerow.learners.bandits import bounds as theory
from hedgerow.learners.bandits.arms import kernels
from hedgerow.learners.bandits.arms.copies import BanditCopies
from hedgerow.learners.bandits.base import EVERY_ARM, refuse_unit_loss
from hedgerow.learners.bandits.leader_bandit import LeaderBandit
from hedgerow.learners.bandits.pending import Decision, Ticket, locate
from hedgerow.learners.bandits.sampling import new_tree
from hedgerow.learners.core.certificate import Trace
from hedgerow.learners.core.leader_kernels import WEIGHTS
from hedgerow.learners.core.roster import Members, Name, Roster
from hedgerow.learners.core.tuning import Scale
from hedgerow.potentials.base import Potential
from hedgerow.potentials.catalogue import as_potential
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Flags, Floats, Seed

_UNLISTED = np.zeros(0)


class Bandit(LeaderBandit):
    """Choose among arms, hearing only the loss of the arm chosen. It is safe to share between threads.

    The default is Tsallis-INF, self-tuned, whose expected regret is O(√(K T)) on any losses, given prompt feedback.

    Args:
        arms: A count, or a list of names.
        potential: A `Potential` or the name of one.
        scale: A number, `Tuned(...)`, or `None` to self-tune. It applies to losses mapped to [0, 1].
        estimator: "importance", "resampling", "implicit" or "reduced-variance". `None` means the last for
            `Tsallis(0.5)`, and the first otherwise.
        bounds: The least and the greatest loss or reward.
        floor: The least probability of each allowed arm.
        discount: Below 1, past losses fade by this factor at each feedback.
        wait: A decision expires once more than this many later ones are made. In a `Store` it is seconds.
        missing: The reward of an expired decision, or "drop" to learn nothing from it.
        resampling_cap: The most redraws that "resampling" counts; 1,000 per arm by default.
        seed: For the draws.

    >>> bandit = hr.Bandit(["red", "blue"], seed=0)
    >>> decision = bandit.choose()
    >>> decision
    Decision(id=0, arm='blue', probability=0.5)
    >>> bandit.update(decision.id, reward=1.0)
    """

    __slots__ = ("_draw", "_intact", "_learn")
    _saved: ClassVar[Fields] = {"tree": "_tree"}
    _transient = (*LeaderBandit._transient, "_draw", "_learn", "_find", "_intact", "_listed", "_flags")

    def __init__(
        self, arms: Members, *, potential: Potential | str = "tsallis", scale: Scale = None,
        estimator: str | None = None, bounds: tuple[float, float] = (0, 1), floor: float = 0.0, discount: float = 1.0,
        wait: float | None = None, missing: float | Literal["drop"] | None = None, resampling_cap: int | None = None,
        seed: Seed = None,
    ) -> None:  # fmt: skip
        roster = Roster(arms, "arm")
        super().__init__(
            roster, roster, as_potential(potential), scale=scale, estimator=estimator, bounds=bounds, floor=floor,
            discount=discount, wait=wait, missing=missing, resampling_cap=resampling_cap, seed=seed,
        )  # fmt: skip
        super()._restore()
        self._build_tree()

    def _build_tree(self) -> None:
        self._tree = new_tree(len(self._arms))
        kernels.build_tree(self._tree, self._leader.table[WEIGHTS])
        self._bind()

    def _restore(self) -> None:
        super()._restore()
        if len(self._arms) != len(self._leader) or self._tree.shape != new_tree(len(self._arms)).shape:
            raise ValueError("its arrays do not fit its arms")
        self._bind()

    def _bind(self) -> None:
        # While no arm has been removed, serial numbers are positions, and this is their count.
        self._intact = self._members_added if len(self._arms) == self._members_added else -1
        arrays, flags = (self._leader.states, self._leader.table, self._scalars, self._tree), read_only(EVERY_ARM)
        # The serial numbers as a ticket lists them, and room for the mask that `_locate` makes of such a list.
        self._listed, self._flags = self._serials.astype(np.float64), np.empty(len(self._serials), dtype=np.bool_)
        self._draw = functools.partial(bind(kernels.draw, *arrays, flags), *arrays)
        self._find = bind(locate, self._serials, 0, 0, read_only(_UNLISTED), EVERY_ARM)
        learn = bind(kernels.learn, *arrays, self._martingales, flags, 0, 1.0, 1.0, 0.0)
        self._learn = self._guarded(functools.partial(learn, *arrays, self._martingales), self._tree)

    def __repr__(self) -> str:
        options = f"potential={self.potential!r}, scale={self._tuning!r}, estimator={self.estimator!r}"
        return f"Bandit({self._arms!r}, {options})"

    def probabilities(self, allowed: Iterable[Any] | None = None) -> Floats:
        """The chance of each arm now, floor included. `allowed` lists the arms in play, and the rest get 0."""
        with self._lock:
            flags = self._mask(allowed)
            shares = self._leader.probabilities(flags if len(flags) else None)
            floors = self._scalars[0].floor * (flags if len(flags) else np.ones(len(shares)))
        return np.asarray(max(1 - floors.sum(), 0.0) * shares + floors)

    def choose(self, allowed: Iterable[Any] | None = None) -> Decision:
        """Draw an arm from `probabilities`."""
        self._lock.acquire()  # twice as quick as a with statement
        try:
            flags = EVERY_ARM if allowed is None else self._mask(allowed)
            if self._pending.tickets:
                self._make_room()
            return self._pending.add(self._issue(flags))
        finally:
            self._lock.release()

    def issue(self, allowed: Iterable[Any] | None = None) -> tuple[Name, Ticket]:
        """`choose`, with no lock and no record: the arm, and a ticket for `settle` whose [1] is its probability."""
        return self._issue(self._mask(allowed))

    def _issue(self, flags: Flags) -> tuple[Name, Ticket]:
        names, members_added, serials = self._arms.names, self._members_added, None
        if flags is not EVERY_ARM:
            if self._potential._users_own:
                self._leader.probabilities(flags)  # fails before anything is drawn, if it is going to
            self._masked, serials = True, self._listed[flags]
        arm, probability, share = self._draw(flags)
        return names[arm], (
            arm if members_added == self._intact else int(self._serials[arm]),
            probability,
            share,
            members_added,
            serials,
        )

    def settle(self, ticket: Ticket, unit_loss: float) -> None:
        """Learn from a ticket. Arms that were not allowed then, or did not exist, are charged the learner's loss."""
        if not 0.0 <= unit_loss <= 1.0:
            refuse_unit_loss(unit_loss)
        arm, probability, share, members_added, serials = ticket
        flags = EVERY_ARM
        if (
            serials is None and self._intact < 0 and members_added == self._members_added
        ):  # only removals since: O(log K)
            position = min(int(self._serials.searchsorted(arm)), len(self._serials) - 1)
            arm = position if self._serials[position] == arm else -1
        elif serials is not None or not 0 <= arm < members_added == self._intact:
            arm, flags = self._locate(arm, members_added, serials)
        self._learn(flags, arm, probability, share, unit_loss)

    def _locate(self, serial: int, members_added: int, allowed: Floats | None) -> tuple[int, Any]:
        """Today's position of a ticket's arm (−1 if removed), and which of today's arms it was drawn from."""
        listed = _UNLISTED if allowed is None else np.ascontiguousarray(allowed, np.float64)
        position, is_everyone = self._find(self._serials, serial, members_added, listed, self._flags)
        return position, EVERY_ARM if is_everyone else self._flags

    def run(self, losses: ArrayLike, allowed: Any = None) -> Trace:
        """Play rounds × arms of losses as `choose` and `update` would, seeing only the chosen entry of each row.

        `allowed` is rounds × arms of booleans, a list of arms for each round, or one list for all rounds.
        The losses of arms that are not allowed may be NaN. The trace's `choices` are positions in `arms`.
        """
        with self._lock:
            table, flags = self._check_run(losses, allowed)
            arrays = (self._leader.states, self._leader.table, self._scalars, self._tree, self._martingales)
            return self._run(
                lambda _, *rest: kernels.play(*arrays, *rest), table, flags, self._potential.effort, self._tree
            )

    def add(self, arm: Name) -> None:
        """Add an arm. It starts at the learner's own cumulative loss, as if it had not been allowed until now."""
        with self._lock, self._undone_if_failing(self._potential):
            self._check_floor()
            self._arms.add(arm)
            self._add_member()
            self._build_tree()

    def remove(self, arm: Name) -> None:
        """Remove an arm. Feedback on its pending decisions is still accepted."""
        with self._lock, self._undone_if_failing(self._potential):
            self._remove_member(self._arms.remove(arm))
            self._build_tree()

    def guarantee_after(self, rounds: int, best_loss: float) -> float | None:
        """What a new bandit like this one promises for losses in [0, 1] with this best total, if anything."""
        if self._leader.discount < 1:
            return None
        return theory.guarantee(self._setting(), self._leader.fixed_scale, rounds, best_loss)

    def design(self) -> tuple[Any, ...]:
        """A value that is equal for two new bandits if they differ only in their seeds."""
        return *self._leader.design(), self._setting()

    def reseed(self, seed: int) -> None:
        """From now on, draw as a new bandit with this seed would."""
        with self._lock:
            self._generator.bit_generator.state = np.random.PCG64(seed).state

    def copies(self, seeds: Any) -> BanditCopies:
        """A copy for each seed, for a simulation's kernel to play."""
        return BanditCopies(self._leader, self._scalars, self._tree, seeds)
