"""Prediction with expert advice: the paper's Algorithm 2."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.jit import bind, read_only
from hedgerow.compiled.pointers import raise_failure
from hedgerow.learners.core.certificate import Certificate, Trace
from hedgerow.learners.core.leader import SLACK, Leader, Measured
from hedgerow.learners.core.leader_kernels import OFFSETS
from hedgerow.learners.core.roster import Members, Name, Roster
from hedgerow.learners.core.tuning import Scale, Tuned, as_scale
from hedgerow.learners.experts import kernels
from hedgerow.learners.experts.bounds import Seen, fixed_guarantee, self_tuned_guarantee, tuned_scale
from hedgerow.learners.experts.copies import ExpertsCopies
from hedgerow.potentials.base import Potential
from hedgerow.potentials.catalogue import as_potential
from hedgerow.saving.archive import Saveable
from hedgerow.saving.fields import Fields, Record
from hedgerow.support.checks import (
    LARGEST,
    Flags,
    Floats,
    Seed,
    as_floats,
    as_rows,
    chunks_of,
    own_generator,
    require_finite,
)

_ALL_AWAKE, _NO_WEIGHTS = np.zeros((0, 0), dtype=np.bool_), np.zeros((0, 0))


class Experts(Saveable):
    """Follow the smoothed leader among experts whose losses are all seen.

    Each round it plays p = ∇Ψ(L), where Ψ is the potential and L the cumulative losses.

    Args:
        experts: A count, or a list of names.
        potential: A `Potential` or the name of one. "shannon" gives Hedge.
        scale: A number, `Tuned(...)`, or `None` to self-tune, which needs no horizon and ignores the losses' units.
        prior: Positive weights to start from, in order or by name.
        discount: Below 1, past losses fade by this factor each round.
        seed: For `choose`.

    >>> learner = hr.Experts(["cautious", "bold"], scale=1.0)
    >>> learner.update([0.0, 1.0])
    0.5
    >>> learner.probabilities().round(3)
    array([0.731, 0.269])
    """

    _saved: ClassVar[Fields] = {
        "roster": "_roster",
        "tuning": "_tuning",
        "leader": "_leader",
        "roster_changed": "_roster_changed",
        "generator": "_generator",
        "tallies": Record("_tallies", kernels.TALLIES),
    }
    _transient = ("_play", "_own_loss")

    def __init__(
        self, experts: Members, *, potential: Potential | str = "shannon", scale: Scale = None,
        prior: ArrayLike | dict[Name, float] | None = None, discount: float = 1.0, seed: Seed = None,
    ) -> None:  # fmt: skip
        self._roster = Roster(experts, "expert")
        self._tuning = as_scale(scale)
        potential, count = as_potential(potential), len(self._roster)
        self._leader = Leader(
            potential, count, self._fixed_scale(potential), prior=self._as_prior(prior), discount=discount
        )
        self._tallies: Any = np.zeros(1, kernels.TALLIES)
        self._roster_changed = False
        self._generator = own_generator(seed)
        self._restore()

    def _restore(self) -> None:
        if len(self._leader) != len(self._roster):
            raise ValueError("its arrays do not fit its experts")
        self._own_loss = np.zeros(1)
        example = (self._tallies, read_only(_NO_WEIGHTS), read_only(_ALL_AWAKE), self._own_loss, _NO_WEIGHTS)
        self._play = bind(kernels.play, self._leader.states, self._leader.table, *example)

    def _fixed_scale(self, potential: Potential) -> float | None:
        tuning = self._tuning
        return tuned_scale(potential, len(self._roster), tuning) if isinstance(tuning, Tuned) else tuning

    def _as_prior(self, prior: Any) -> Floats | None:
        if prior is None:
            return None
        weights = require_finite(
            as_floats(self._roster.in_order(prior, "prior"), "prior", (len(self._roster),)), "prior"
        )
        if not weights.min() > 1e-50 * max(weights.max(), 0):
            raise ValueError("every weight of the prior must be positive; leave out an expert that should get none")
        return np.asarray(weights / weights.sum())

    def __repr__(self) -> str:
        return f"Experts({self._roster!r}, potential={self.potential!r}, scale={self._tuning!r})"

    @property
    def experts(self) -> list[Name]:
        """The experts' names, in the order of every array."""
        return list(self._roster.names)

    @property
    def potential(self) -> Potential:
        """The potential."""
        return self._leader.potential

    @property
    def leader(self) -> Leader:
        """The smoothed leader inside, to read from."""
        return self._leader

    @property
    def scale(self) -> float:
        """The scale for the next round. Self-tuning starts at 0, which is follow-the-leader."""
        return self._leader.scale

    @property
    def rounds(self) -> int:
        """The rounds played."""
        return int(self._tallies[0]["rounds"])

    def probabilities(self, awake: Iterable[Any] | None = None) -> Floats:
        """The weight of each expert. `awake` lists those in play, and the rest get 0."""
        return self._leader.probabilities(None if awake is None else self._roster.mask(awake, "awake"))

    def choose(self, awake: Iterable[Any] | None = None) -> Name:
        """Draw an expert from `probabilities`."""
        cumulative = self.probabilities(awake).cumsum()
        return self._roster.names[int(cumulative.searchsorted((1 - self._generator.random()) * cumulative[-1]))]

    def update(self, losses: ArrayLike | dict[Name, float], awake: Iterable[Any] | None = None) -> float:
        """Learn one loss per expert, in order or by name, and return the learner's expected loss.

        The losses of sleeping experts are ignored, and may be NaN or left out of a dict.
        """
        ordered = self._roster.in_order(losses, "losses", None if awake is None else np.nan)
        row = as_floats(ordered, "losses", (len(self._roster),))[None]
        flags = _ALL_AWAKE if awake is None else self._roster.mask(awake, "awake")[None]
        leader = self._leader
        if leader.potential._users_own:  # only a user's code can fail once the state has begun to change
            return float(self.run(row, awake=None if awake is None else flags).losses[0])
        if not self._play(leader.states, leader.table, self._tallies, row, flags, self._own_loss, _NO_WEIGHTS):
            self._refuse(row[0], flags[0] if len(flags) else None, "")
        return float(self._own_loss[0])

    def run(self, losses: ArrayLike, awake: Any = None, *, keep_weights: bool = False) -> Trace:
        """Play rounds × experts of losses, exactly as `update` would row by row. On an error, nothing is learnt.

        `awake` is rounds × experts of booleans, a list of experts for each round, or one list for all rounds.
        """
        leader, count = self._leader, len(self._roster)
        ordered = self._roster.in_order(losses, "losses", None if awake is None else np.nan, columns=True)
        table = as_rows(ordered, "losses", count)
        flags = _ALL_AWAKE if awake is None else self._roster.masks(awake, len(table), "awake")
        own, weights = np.empty(len(table)), np.empty(table.shape) if keep_weights else _NO_WEIGHTS
        with leader.all_or_nothing(self._tallies):
            for part, rows in chunks_of(table, leader.potential.effort):
                in_play = flags[part] if len(flags) > 1 else flags
                played = self._play(leader.states, leader.table, self._tallies, rows, in_play, own[part], weights[part])
                if played < len(rows):
                    mask = in_play[min(played, len(in_play) - 1)] if len(flags) else None
                    self._refuse(rows[played], mask, f" in round {part.start + played}")
        return Trace(losses=own, weights=weights if keep_weights else None)

    def _refuse(self, row: Floats, awake: Flags | None, when: str) -> None:
        invalid = ~(np.abs(row) <= LARGEST)
        if awake is not None:
            invalid &= awake
        if invalid.any():
            position = invalid.argmax()
            raise ValueError(
                f"the loss of expert {self._roster.names[position]!r}{when} is {row[position]}; "
                f"losses must be finite and at most {LARGEST:g} in size"
            )
        raise_failure(f"{self.potential!r} gave no finite probabilities")

    def add(self, expert: Name) -> None:
        """Add an expert. It starts at the learner's own cumulative loss, as if it had been asleep."""
        with self._undone_if_failing(self.potential):
            self._roster.add(expert)
            self._leader.add(self._fixed_scale(self.potential))
            self._roster_changed |= self.rounds > 0 or self._leader.has_prior

    def remove(self, expert: Name) -> None:
        """Remove an expert. Regret is no longer measured against it."""
        with self._undone_if_failing(self.potential):
            self._leader.remove(self._roster.remove(expert), self._fixed_scale(self.potential))
            self._roster_changed |= self.rounds > 0 or self._leader.has_prior

    def certificate(self) -> Certificate:
        """The regret so far, its measured bound, and the guarantee."""
        measured = self._leader.measure()
        guarantee, promise = self._guarantee(measured)
        return Certificate(
            rounds=self.rounds, regret=measured.regret, penalty=measured.penalty, stability=measured.stability,
            guarantee=guarantee,
            claim="The bound covers this run's regret, in expected loss under the weights (not the loss of sampled "
            f"choices), against each current expert on the rounds when it was awake. {promise}",
        )  # fmt: skip

    def _guarantee(self, measured: Measured) -> tuple[float | None, str]:
        if self._leader.discount < 1:
            return None, "A discount has no guarantee in advance against a fixed expert."
        if self._roster_changed:
            return None, "No guarantee in advance is known once the experts have changed."
        tallies = self._tallies[0]
        seen = Seen(
            rounds=self.rounds, best_loss=max(float(tallies.excess) - measured.regret, 0.0),
            largest_range=float(tallies.largest_range), ranges=float(tallies.ranges),
            squared_ranges=float(tallies.squared_ranges), offset=measured.offset, offset_spread=measured.offset_spread,
        )  # fmt: skip
        guarantee = self._guarantee_at(seen)
        if guarantee is None:
            return None, "This potential states no hazard rate, so there is no guarantee in advance."
        return guarantee * (1 + SLACK), "The guarantee holds for all losses with these ranges and this best loss."

    def _guarantee_at(self, seen: Seen) -> float | None:
        if self._leader.self_tuned:
            return self_tuned_guarantee(self.potential, len(self._roster), seen)
        return fixed_guarantee(self.potential, len(self._roster), self.scale, seen)

    def guarantee_after(self, rounds: int, best_loss: float) -> float | None:
        """What a new learner like this one promises for losses in [0, 1] with this best total, if anything."""
        if self._leader.discount < 1:
            return None
        offset = float(self._leader.table[OFFSETS].max())
        return self._guarantee_at(Seen(rounds, best_loss, 1.0, rounds, rounds, offset))

    def design(self) -> tuple[Any, ...]:
        """A value that is equal for two new learners if they differ only in their seeds."""
        return self._leader.design()

    def reseed(self, seed: int) -> None:
        """From now on, draw as a learner made with this seed would."""
        self._generator = own_generator(seed)

    def copies(self, seeds: Any) -> ExpertsCopies:
        """A copy for each seed, for a simulation's kernel to play."""
        return ExpertsCopies(self._leader, len(seeds))
