"""Contextual bandits, by reduction to online regression."""

from __future__ import annotations

import collections
import contextlib
import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.jit import bind, read_only
from hedgerow.compiled.pointers import python_address_of, raise_failure
from hedgerow.learners.bandits.base import EVERY_ARM, MOST_PENDING, BanditBase, refuse_unit_loss
from hedgerow.learners.bandits.contextual import kernels
from hedgerow.learners.bandits.contextual import model as models
from hedgerow.learners.bandits.contextual.certificate import ContextualCertificate, certify
from hedgerow.learners.bandits.contextual.changes import WATCH
from hedgerow.learners.bandits.contextual.features import Features, Value
from hedgerow.learners.bandits.contextual.regression import NOTED_ROW
from hedgerow.learners.bandits.estimators import attach_generator
from hedgerow.learners.bandits.pending import Decision, Ticket, pack, unpack
from hedgerow.learners.core.certificate import Trace
from hedgerow.learners.core.roster import Members, Name, Roster
from hedgerow.potentials.base import Potential, Solver, solver_for
from hedgerow.potentials.catalogue import as_potential
from hedgerow.saving.fields import Fields, Packed, Record, Records
from hedgerow.support.checks import Flags, Floats, Seed, as_number

# A ticket is (the arm's serial number, its probability, the place in the queue, the arm's count of plays, notes).
# The queue holds the same, with the loss where the place was. They are plain tuples, which are quicker to make.
_PLACE = _LOSS = 2
_PROMPT = -1  # the place of a ticket that is not queued
_UNHEARD = -1.0  # the loss of a queued ticket that has none yet


class ContextualBandit(BanditBase):
    """Choose among arms by the features of each occasion, hearing only the loss of the arm chosen.

    Online regression predicts each arm's loss, less an allowance for doubt, and the potential turns those into
    probabilities. With the default, that is pₐ = 1 / (ν + (lossₐ − least loss) / scale), as in Foster and Rakhlin's
    SquareCB. It needs no tuning, and is safe to share between threads.

    Args:
        arms: A count, or a list of names.
        features: A count, or a list of names. A feature is a number in any units, text for a category, or `None`.
        potential: A `Potential` or the name of one.
        scale: A number, or `None` to self-tune. It applies to losses mapped to [0, 1].
        bounds: The least and the greatest loss or reward.
        floor: The least probability of each allowed arm.
        discount: Below 1, past losses fade by this factor at each feedback.
        wait: A decision expires once more than this many later ones are made. In a `Store` it is seconds.
        missing: The reward of an expired decision, or "drop" to learn nothing from it.
        seed: For the draws.

    >>> bandit = hr.ContextualBandit(["short", "long"], ["device", "age"], seed=0)
    >>> decision = bandit.choose({"device": "phone", "age": 31})
    >>> decision
    Decision(id=0, arm='long', probability=0.5)
    >>> bandit.update(decision.id, reward=1.0)
    """

    __slots__ = ("_choose", "_features", "_learn", "_positions", "_queue", "_serials", "_state", "_widest", "_width")
    _saved: ClassVar[Fields] = {
        "features": "_features",
        "potential": "_potential",
        "serials": "_serials",
        "era": "_arms_added",
        "book": Record("_scalars", kernels.SCALARS, skip=("next_uniform", "generator")),
        "watches": Records("_watches", WATCH),
        "model": Packed("_model", models.pack_model, models.unpack_model),
        "queue": Packed("_queue", pack, lambda saved: collections.OrderedDict(unpack(saved))),
        "queued": "_queued",
    }
    _transient = (
        "_policy", "_scratch", "_solvers", "_positions", "_width", "_widest",
        "_state", "_pinned", "_choose", "_learn",
    )  # fmt: skip

    def __init__(
        self, arms: Members, features: Members, *, potential: Potential | str = "log-barrier",
        scale: float | None = None, bounds: tuple[float, float] = (0, 1), floor: float = 0.0, discount: float = 1.0,
        wait: float | None = None, missing: float | Literal["drop"] | None = None, seed: Seed = None,
    ) -> None:  # fmt: skip
        roster = Roster(arms, "arm")
        super().__init__(roster, bounds=bounds, wait=wait, missing=missing, seed=seed)
        self._features, self._potential = Features(features), as_potential(potential)
        self._model = models.new_model(len(roster), self._features.width)
        self._watches: Any = np.zeros(len(roster), WATCH)
        self._scalars: Any = np.zeros(1, kernels.SCALARS)
        scalars = self._scalars[0]
        scalars.floor, scalars.discount = self._as_floor(floor), as_number(discount, "discount", above=0, most=1)
        scalars.unfaded, scalars.least_scale = 1.0, math.inf
        scalars.fixed_scale = 0.0 if scale is None else as_number(scale, "scale", above=0, least=1e-100)
        # An arm's serial number is never reused, so a ticket outlives changes to the arms.
        self._serials, self._arms_added = list(range(len(roster))), len(roster)
        self._queue: collections.OrderedDict[int, Ticket] = collections.OrderedDict()
        self._queued = 0
        self._restore()

    def _restore(self) -> None:
        super()._restore()
        arms = len(self._arms)
        is_whole = len(self._serials) == len(self._watches) == arms
        if not (is_whole and models.fits(self._model, arms, self._features.width)):
            raise ValueError("its arrays do not fit its arms and features")
        self._bind()

    def _bind(self) -> None:
        arms = len(self._arms)
        model = self._model = models.aligned(self._model)
        attach_generator(self._scalars[0], self._generator)
        self._positions = {serial: position for position, serial in enumerate(self._serials)}
        self._width, self._widest = self._features.width, models.most_columns(arms)
        self._scratch = models.new_scratch(model)
        self._policy = kernels.new_policy(self._scalars, self._watches)
        self._solvers: dict[int, Solver] = {}
        self._prepare_solver(arms)
        (self._state, self._pinned), floats = kernels.STATE.pin((self._policy, model, self._scratch)), np.zeros(2)
        self._choose = bind(kernels.choose_pinned, self._state, floats, EVERY_ARM, floats)
        self._learn = bind(kernels.learn_pinned, self._state, 0, 0, floats, 0.0)

    def _prepare_solver(self, count: int) -> None:
        if count not in self._solvers:
            solver = self._solvers[count] = solver_for(self._potential, count)
            self._policy.solvers[count] = solver.routine.address, python_address_of(solver.parameters)

    def _make_columns(self) -> None:
        """Give the model the columns that the features have gained."""
        self._model = models.widened(self._model, self._features.width)
        self._bind()

    def __repr__(self) -> str:
        scale = self.options()["scale"]
        return f"ContextualBandit({self._arms!r}, {self._features!r}, potential={self._potential!r}, scale={scale!r})"

    @property
    def features(self) -> list[Name]:
        """The features' names."""
        return self._features.names

    @property
    def potential(self) -> Potential:
        """The potential."""
        return self._potential

    @property
    def scale(self) -> float:
        """The scale now, for losses mapped from `bounds` to [0, 1]."""
        with self._lock:
            return kernels.current_scale(self._policy, self._model)

    def options(self) -> dict[str, Any]:
        """The constructor's arguments as they now stand, apart from the seed."""
        scalars = self._scalars[0]
        return {
            "arms": self.arms, "features": self.features, "potential": self._potential,
            "scale": float(scalars.fixed_scale) or None, "bounds": self.bounds, "floor": float(scalars.floor),
            "discount": float(scalars.discount), "wait": self.wait, "missing": self.missing,
        }  # fmt: skip

    def configure(self, **options: Any) -> None:
        """Change any of `floor`, `wait` and `missing`. What has been learnt stays, and pending decisions obey."""
        with self._lock:
            super().configure(**options)
            if not self._keeps_order():
                heard = {place: queued for place, queued in self._queue.items() if queued[_LOSS] != _UNHEARD}
                self._queue = collections.OrderedDict(heard)
                self._learn_in_order()

    def _keeps_order(self) -> bool:
        return self._pending.wait is not None and self._pending.missing != "drop"

    def _set_floor(self, floor: float) -> None:
        self._scalars[0].floor = floor

    def plain_context(self, context: Any) -> list[Value] | dict[str, Value]:
        """Check a context, and give it as JSON can hold it. The bandit treats the two alike."""
        return self._features.plain(context)

    def probabilities(self, context: Any, allowed: Iterable[Any] | None = None) -> Floats:
        """The chance of each arm in this context. `allowed` lists the arms in play, and the rest get 0."""
        with self._lock:
            count, chances = self._weigh(context, self._mask(allowed)), np.zeros(len(self._arms))
            chances[self._policy.allowed[:count]] = self._policy.room[kernels.CHANCES, :count]
        return chances

    def predicted_losses(self, context: Any) -> Floats:
        """Each arm's predicted loss in this context, in the units of `bounds`."""
        with self._lock:
            self._weigh(context, EVERY_ARM)
            low, high = self.bounds
            return np.asarray(low + (high - low) * self._scratch.forecasts["loss"].clip(0, 1))

    def predicted_rewards(self, context: Any) -> Floats:
        """Each arm's predicted reward in this context."""
        return sum(self.bounds) - self.predicted_losses(context)

    def _weigh(self, context: Any, flags: Flags) -> int:
        row = np.array(self._features.row(context, 0))
        self._prepare_solver(int(np.count_nonzero(flags)) or len(self._arms))
        count = kernels.weigh(self._policy, self._model, self._scratch, row, np.array(flags))
        if not count:
            self._fail()
        return count

    def _fail(self) -> None:
        raise_failure(f"{self._potential!r} gave no finite probabilities")

    def choose(self, context: Any, allowed: Iterable[Any] | None = None) -> Decision:
        """Draw an arm from `probabilities`. The context is a dict by feature, or a list or array in their order."""
        self._lock.acquire()  # twice as quick as a with statement
        try:
            flags = EVERY_ARM if allowed is None else self._mask(allowed)
            row = self._features.row(context, self._widest)
            if self._features.width != self._width:
                self._make_columns()
            if self._pending.tickets:
                self._make_room()
            return self._pending.add(self._issue(row, flags))
        finally:
            self._lock.release()

    def issue(self, context: Any, allowed: Iterable[Any] | None = None) -> tuple[Name, Ticket]:
        """`choose`, with no lock and no record: the arm, and a ticket for `settle` whose [1] is its probability."""
        flags = self._mask(allowed)
        row = self._features.row(context, self._widest)
        if self._features.width != self._width:
            self._make_columns()
        return self._issue(row, flags)

    def _issue(self, row: Floats, flags: Flags) -> tuple[Name, Ticket]:
        if flags is not EVERY_ARM:
            self._prepare_solver(flags.tobytes().count(1))
        notes = np.empty(NOTED_ROW + self._width)
        arm, probability, play = self._choose(self._state, row, flags, notes)
        if arm < 0:
            self._fail()
        place = _PROMPT
        if self._keeps_order():
            place, self._queued = self._queued, self._queued + 1
            self._queue[place] = (0, 0.0, _UNHEARD, 0, None)
        return self._arms.names[arm], (self._serials[arm], probability, place, play, notes)

    def settle(self, ticket: Ticket, unit_loss: float) -> None:
        """Learn from a ticket.

        Where silence means a reward, losses are learnt in the order of the decisions. Successes are heard before
        silences, and would otherwise flatter whichever arm was played last.
        """
        if not 0.0 <= unit_loss <= 1.0:
            refuse_unit_loss(unit_loss)
        serial, probability, place, play, notes = ticket
        if place != _PROMPT and place in self._queue:
            self._queue[place] = (serial, probability, float(unit_loss), play, notes)
            self._learn_in_order()
        else:
            self._learn(self._state, self._positions.get(serial, -1), play, notes, unit_loss)

    def drop(self, ticket: Ticket) -> None:
        """Give up on a ticket's feedback."""
        if self._queue.pop(ticket[_PLACE], None):
            self._learn_in_order()

    def _learn_in_order(self) -> None:
        while self._queue and next(iter(self._queue.values()))[_LOSS] != _UNHEARD:
            serial, _, unit_loss, play, notes = self._queue.popitem(last=False)[1]
            self._learn(self._state, self._positions.get(serial, -1), play, notes, unit_loss)

    def _most_pending(self) -> int:
        return min(MOST_PENDING, max(1000, 100 * MOST_PENDING // self._width))

    def run(self, contexts: Any, losses: ArrayLike, allowed: Any = None) -> Trace:
        """Play rounds as `choose` and `update` would, seeing only the chosen entry of each row of losses.

        `contexts` is a frame, a matrix or a list of contexts, and `losses` is rounds × arms. `allowed` is as for
        `Bandit.run`. The trace's `choices` are positions in `arms`.
        """
        with self._lock:
            table, flags = self._check_run(losses, allowed)
            given = self._features.table(contexts)
            if len(given) != len(table):
                raise ValueError(f"there are {len(given):,} contexts for {len(table):,} rounds of losses")

            def play(rounds: slice, flags: Flags, *rest: Any) -> None:
                rows = read_only(self._features.rows(given, rounds, self._widest))
                if self._features.width != self._width:
                    self._make_columns()
                for count in np.unique(flags.sum(axis=1)).tolist():
                    self._prepare_solver(count or len(self._arms))
                state = (self._policy, self._model, self._scratch)
                notes = np.empty(NOTED_ROW + self._width)
                if not kernels.play_rounds(*state, rows, notes, flags, *rest):
                    self._fail()

            return self._run(play, table, flags, max(2048, 64 * self._width, self._potential.effort))

    @contextlib.contextmanager
    def _undoing(self, *others: Floats) -> Iterator[None]:
        queue = self._queue.copy()
        before = copy.deepcopy((self._features, self._model, self._scalars, self._watches))
        try:
            yield
        except BaseException:
            self._queue = queue
            self._features, self._model, self._scalars, self._watches = before
            self._bind()
            raise

    def add(self, arm: Name) -> None:
        """Add an arm. Nothing is known of it, so it is tried at once."""
        with self._lock:
            self._check_floor()
            model = models.with_new_arms(self._model, 1)
            self._arms.add(arm)
            self._model, self._watches = model, np.append(self._watches, np.zeros(1, WATCH)).view(WATCH)
            self._serials.append(self._arms_added)
            self._arms_added += 1
            self._bind()

    def remove(self, arm: Name) -> None:
        """Remove an arm. Feedback on its pending decisions is still accepted."""
        with self._lock:
            position = self._arms.remove(arm)
            self._model, self._watches = models.without_arm(self._model, position), np.delete(self._watches, position)
            del self._serials[position]
            self._bind()

    def certificate(self, *, model_error: float | None = None) -> ContextualCertificate:
        """What is known of the regret; see `ContextualCertificate`.

        `model_error` is your own bound on how far `predicted_losses` have been from the true mean losses, in root
        mean square and in the units of `bounds`. There is a guarantee only on that assumption.
        """
        if model_error is not None:
            model_error = as_number(model_error, "model_error", least=0)
        with self._lock:
            return certify(self._scalars[0], self._potential, self.bounds, model_error)
