"""Multi-armed bandits: guarded Thompson sampling by default, or else the paper's Algorithm 4."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.bundles import bundle
from hedgerow.compiled.jit import bind
from hedgerow.learners.bandits.arms import kernels
from hedgerow.learners.bandits.arms.copies import BanditCopies
from hedgerow.learners.bandits.arms.masks import FlagMasks, ListMasks, Masks
from hedgerow.learners.bandits.arms.standings import OUTCOMES, Standings, standings_of
from hedgerow.learners.bandits.arms.thompson import kernels as sampler_kernels
from hedgerow.learners.bandits.arms.thompson.kernels import SAMPLED
from hedgerow.learners.bandits.arms.thompson.sampler import Sampler, guarantee
from hedgerow.learners.bandits.arms.thompson.weights import NOISE
from hedgerow.learners.bandits.arms.timeline import DROPPED, NO_NUMBER, Timeline
from hedgerow.learners.bandits.base import refuse_unit_loss
from hedgerow.learners.bandits.leader_bandit import LeaderBandit
from hedgerow.learners.bandits.pending import Decision, Missing, Ticket
from hedgerow.learners.bandits.sampling import new_tree
from hedgerow.learners.core.certificate import Trace
from hedgerow.learners.core.leader import Measured
from hedgerow.learners.core.leader_kernels import WEIGHTS
from hedgerow.learners.core.roster import Members, Name, Roster
from hedgerow.learners.core.tuning import Scale
from hedgerow.potentials.base import Potential
from hedgerow.potentials.catalogue import as_potential
from hedgerow.saving.fields import Fields
from hedgerow.support.checks import Flags, Floats, Integers, Seed, as_number, one_of

# A ticket is (the arm's serial number, its probability, its share before the floor, the count of arms ever added,
# the decision's number, the serial numbers allowed or `None`). It is a plain tuple, which is quicker to make.
_UNNUMBERED_FIELDS = 5


class Bandit(LeaderBandit):
    """Choose among arms, hearing only the loss of the arm chosen. It is safe to share between threads.

    The default is Thompson sampling that notices changes by itself. A gate hands over to Exp3 if its regret grows too
    fast, so its expected regret is O(√(K T ln K)) on any losses, and stays sublinear under delay. Naming a potential,
    a scale or an estimator gives the papers' smoothed leader instead.

    Args:
        arms: A count, or a list of names.
        potential: A `Potential` or the name of one. With only a scale or an estimator named, it is "tsallis".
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

    # The default has a sampler, and its leader serves in the sampler's reserve.
    __slots__ = ("_bundle", "_draw", "_every_arm", "_intact", "_learn", "_masks", "_sampler")
    _saved: ClassVar[Fields] = {"tree": "_tree", "timeline": "_timeline", "sampler": "_sampler"}
    _transient = (*LeaderBandit._transient, "_draw", "_learn", "_intact", "_masks", "_every_arm", "_arrays", "_bundle")

    def __init__(
        self, arms: Members, *, potential: Potential | str | None = None, scale: Scale = None,
        estimator: str | None = None, bounds: tuple[float, float] = (0, 1), floor: float = 0.0, discount: float = 1.0,
        wait: float | None = None, missing: Missing = None, resampling_cap: int | None = None, seed: Seed = None,
    ) -> None:  # fmt: skip
        roster, is_default = Roster(arms, "arm"), potential is None and scale is None and estimator is None
        if potential is None:
            potential = "shannon" if is_default else "tsallis"
        super().__init__(
            roster, roster, as_potential(potential), scale=scale, estimator=estimator, bounds=bounds, floor=floor,
            discount=discount, wait=wait, missing=missing, resampling_cap=resampling_cap, seed=seed,
        )  # fmt: skip
        self._timeline = Timeline(len(roster))
        self._sampler = Sampler(len(roster), self._leader.discount) if is_default else None
        self._follow_waiting_rule()
        super()._restore()
        self._build_tree()

    def _build_tree(self) -> None:
        self._tree = np.zeros(0)
        if self._sampler is None:
            self._tree = new_tree(len(self._arms))
            kernels.build_tree(self._tree, self._leader.table[WEIGHTS])
        self._bind()

    def _restore(self) -> None:
        super()._restore()
        count, sampler = len(self._arms), self._sampler
        fits = len(sampler.arms) == count if sampler else self._tree.shape == new_tree(count).shape
        if not (fits and count == len(self._leader) == len(self._timeline)):
            raise ValueError("its arrays do not fit its arms")
        self._bind()

    def _bind(self) -> None:
        # While no arm has been removed, serial numbers are positions, and this is their count.
        self._intact = self._members_added if len(self._arms) == self._members_added else -1
        module: Any
        own: tuple[Any, ...]
        if self._sampler is None:
            module, own = kernels, (self._leader.states, self._leader.table, self._tree)
            self._masks: Masks = FlagMasks(self._arms, self._serials, self._members_added)
        else:
            module, own = sampler_kernels, self._sampler.arrays
            self._masks = ListMasks(self._arms, self._serials, self._members_added)
        self._arrays = (*own, self._scalars, self._martingales, *self._timeline.arrays)
        self._bundle, self._every_arm = bundle(module.ARRAYS, self._arrays), self._masks.every_arm
        self._draw = bind(module.draw, self._bundle, self._every_arm)
        self._learn = self._guarded(bind(module.learn, self._bundle, self._every_arm, 0, 1.0, 1.0, 0, True, 0.0))

    def __repr__(self) -> str:
        if self._sampler is not None:
            return f"Bandit({self._arms!r})"
        options = f"potential={self.potential!r}, scale={self._tuning!r}, estimator={self.estimator!r}"
        return f"Bandit({self._arms!r}, {options})"

    @property
    def potential(self) -> Potential | None:
        """The potential, or `None` for the default."""
        return None if self._sampler else self._potential

    @property
    def estimator(self) -> str | None:
        """The name of the estimator, or `None` for the default."""
        return None if self._sampler else self._estimator

    @property
    def scale(self) -> float:
        """The scale now, for losses mapped to [0, 1]. The default's is fixed, in each arm's standard errors."""
        return NOISE if self._sampler else self._leader.scale

    def configure(self, **options: Any) -> None:
        """Change any of `floor`, `wait` and `missing`. What has been learnt stays, and pending decisions obey."""
        with self._lock:
            super().configure(**options)
            self._follow_waiting_rule()

    def _set_floor(self, floor: float) -> None:
        if self._sampler and floor != self._scalars[0].floor:
            self._sampler.start_again()
        super()._set_floor(floor)

    def _follow_waiting_rule(self) -> None:
        self._timeline.clock.must_wait = self.wait is not None and self.missing != "drop"

    def probabilities(self, allowed: Iterable[Any] | None = None) -> Floats:
        """The chance of each arm now, floor included. `allowed` lists the arms in play, and the rest get 0.

        It is how traffic is shared, and no measure of confidence: for that, see `standings`.
        """
        with self._lock:
            mask = self._every_arm if allowed is None else self._masks.of(allowed)
            flags = self._masks.flags(mask)
            if self._sampler is None:
                shares = self._leader.probabilities(flags)
            else:
                shares = self._sampler.shares(self._leader, self._scalars, self._timeline, mask, flags)
            floors = self._scalars[0].floor * (np.ones(len(shares)) if flags is None else flags)
        return np.asarray(max(1 - floors.sum(), 0.0) * shares + floors)

    def standings(self, confidence: float = 0.95, *, outcome: Literal["reward", "loss"] = "reward") -> Standings:
        """Which arm is winning, and whether one can stop; see `Standings`. `outcome` is what its means are of.

        >>> bandit = hr.Bandit(["red", "blue"], floor=0.2, seed=0)
        >>> _ = bandit.run([[0, 1]] * 200)
        >>> bandit.standings().winner
        'red'
        """
        confidence = as_number(confidence, "confidence", above=0, below=1)
        one_of(outcome, "outcome", OUTCOMES)
        with self._lock:
            names, clocks, tallies = self.arms, self._timeline.clocks.copy(), self._timeline.tallies.copy()
            arms_ever = self._members_added
        return standings_of(names, arms_ever, clocks[0], tallies, self.bounds, confidence, outcome)

    def choose(self, allowed: Iterable[Any] | None = None) -> Decision:
        """Draw an arm from `probabilities`."""
        self._lock.acquire()  # twice as quick as a with statement
        try:
            mask = self._every_arm if allowed is None else self._masks.of(allowed)
            if self._pending.tickets:
                self._make_room()
            return self._pending.add(self._issue(mask))
        finally:
            self._lock.release()

    def issue(self, allowed: Iterable[Any] | None = None) -> tuple[Name, Ticket]:
        """`choose`, with no lock and no record: the arm, and a ticket for `settle` whose [1] is its probability."""
        return self._issue(self._every_arm if allowed is None else self._masks.of(allowed))

    def _issue(self, mask: Any) -> tuple[Name, Ticket]:
        added, serials = self._members_added, None
        if len(mask):
            if self._potential._users_own:
                self._leader.probabilities(mask)  # fails before anything is drawn, if it is going to
            self._masked, serials = True, self._masks.serials(mask)
        arm, probability, share, number = self._draw(self._bundle, mask)
        if arm < 0:
            arm, probability, share, number = self._draw_again(mask)
        serial = arm if added == self._intact else int(self._serials[arm])
        return self._arms.names[arm], (serial, probability, share, added, number, serials)

    def _draw_again(self, mask: Any) -> Any:
        """When a kernel draws no arm, either the queue is full or the gate is closed."""
        if self._timeline.is_full:
            self._timeline.make_room()
            self._bind()
            if (drawn := self._draw(self._bundle, mask))[0] >= 0:
                return drawn
        assert self._sampler is not None
        flags = self._masks.flags(mask)
        return self._sampler.draw_in_reserve(self._leader, self._scalars, self._timeline, mask, flags)

    def settle(self, ticket: Ticket, unit_loss: float) -> None:
        """Learn from a ticket. It says nothing of the arms that were not allowed then, or did not exist."""
        if not 0.0 <= unit_loss <= 1.0:
            refuse_unit_loss(unit_loss)
        if len(ticket) == _UNNUMBERED_FIELDS:
            ticket = _numbered(ticket)
        arm, probability, share, added, number, serials = ticket
        if serials is None and 0 <= arm < added == self._intact and (share == SAMPLED or self._sampler is None):
            self._learn(self._bundle, self._every_arm, arm, probability, share, number, True, unit_loss)
        else:
            self._settle_any(ticket, unit_loss)

    def drop(self, ticket: Ticket) -> None:
        """Give a ticket back that will have no feedback."""
        self._settle_any(_numbered(ticket) if len(ticket) == _UNNUMBERED_FIELDS else ticket, DROPPED)

    def _settle_any(self, ticket: Ticket, loss: float) -> None:
        serial, probability, share, added, number, serials = ticket
        arm, mask = self._masks.locate(serial, added, serials)
        self._learn(self._bundle, mask, arm, probability, share, number, serials is None or len(serials) > 1, loss)
        if share != SAMPLED and self._sampler is not None and self._sampler.reserve is not None:
            flags = self._masks.flags(mask)
            self._sampler.reserve.learn(self._leader, number, flags, arm, probability, share, max(loss, 0.0))

    def run(self, losses: ArrayLike, allowed: Any = None) -> Trace:
        """Play rounds × arms of losses as `choose` and `update` would, seeing only the chosen entry of each row.

        `allowed` is rounds × arms of booleans, a list of arms for each round, or one list for all rounds.
        The losses of arms that are not allowed may be NaN. The trace's `choices` are positions in `arms`.
        """
        with self._lock:
            table, flags = self._check_run(losses, allowed)
            return self._run(self._play, table, flags, self._potential.effort)

    def _play(
        self, _: slice, flags: Flags, losses: Floats, low: float, width: float, choices: Integers, chances: Floats,
        suffered: Floats,
    ) -> None:  # fmt: skip
        """Play by the kernel, and a step at a time wherever it stops."""
        play: Any = kernels.play if self._sampler is None else sampler_kernels.play
        t = 0
        while t < len(losses):
            rows = flags[t:] if len(flags) > 1 else flags
            t += play(self._bundle, rows, losses[t:], low, width, choices[t:], chances[t:], suffered[t:])
            if t < len(losses):
                name, ticket = self.issue(flags[min(t, len(flags) - 1)] if flags.size else None)
                choices[t], chances[t] = self._arms.positions[name], ticket[1]
                suffered[t] = losses[t, choices[t]]
                self.settle(ticket, float(suffered[t] - low) / width)
                t += 1

    @contextlib.contextmanager
    def _undoing(self, *others: Floats) -> Iterator[None]:
        timeline, sampler = self._timeline, self._sampler
        queue, reserve = timeline.queue, copy.deepcopy(sampler.reserve) if sampler else None
        try:
            with super()._undoing(*timeline.arrays, *(sampler.arrays if sampler else [self._tree]), *others):
                yield
        except BaseException:
            timeline.queue = queue
            if sampler:
                sampler.reserve = reserve
            self._bind()
            raise

    def add(self, arm: Name) -> None:
        """Add an arm. The default tries it at once; the papers' learner starts it at the learner's own total loss."""
        with self._lock, self._undone_if_failing(self._potential):
            self._check_floor()
            self._arms.add(arm)
            self._add_member()
            self._timeline.add()
            if self._sampler:
                self._sampler.add()
            self._build_tree()

    def remove(self, arm: Name) -> None:
        """Remove an arm. Feedback on its pending decisions is still accepted."""
        with self._lock, self._undone_if_failing(self._potential):
            position = self._arms.remove(arm)
            self._remove_member(position)
            self._timeline.remove(position)
            if self._sampler:
                self._sampler.remove(position)
            self._build_tree()

    def _measure(self) -> Measured:
        return (
            self._sampler.measure(self._leader, self._scalars, self._timeline) if self._sampler else super()._measure()
        )

    def _promise(self, decisions: int, best_loss: float | None) -> tuple[float | None, str]:
        if self._sampler is None:
            return super()._promise(decisions, best_loss)
        if self._timeline.clock.dropped:
            return None, "No guarantee in advance is known once a decision has been dropped."
        delay, claim = self._timeline.longest_wait, "The guarantee bounds the true regret in expectation"
        claim += f", if no feedback takes more than {delay:,} later decisions." if delay else ", if feedback is prompt."
        return guarantee(len(self._arms), decisions, float(self._scalars[0].floor), delay), claim

    def guarantee_after(
        self, rounds: int, best_loss: float, *, longest_wait: int = 0, total_wait: int = 0
    ) -> float | None:
        if self._sampler is None or self._leader.discount < 1:
            return super().guarantee_after(rounds, best_loss, total_wait=total_wait)
        return guarantee(len(self._arms), rounds, float(self._scalars[0].floor), longest_wait)

    def copies(self, seeds: Any) -> BanditCopies:
        """A copy for each seed, for a simulation's kernel to play. Only the papers' learners have them."""
        if self._sampler:
            raise ValueError("the default bandit has no copies; play each by `run`")
        return BanditCopies(self._leader, self._scalars, self._tree, seeds)


def _numbered(ticket: Ticket) -> Ticket:
    """A ticket of format version 1, which did not number its decisions, in today's form."""
    serial, probability, share, added, serials = ticket
    return serial, probability, share, added, NO_NUMBER, serials
