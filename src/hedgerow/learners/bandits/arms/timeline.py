"""Feedback, put back in the order of the decisions, and each arm's tally of it.

Clicks are heard sooner than their absence, so the order of arrival is biased. A reward is therefore held in a queue
until every earlier decision has been heard. A decision that keeps the queue waiting too long is passed over: it is
then overdue, and is counted whenever it comes.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.vector_math import greater
from hedgerow.learners.bandits.arms.rewards import REWARDS, add_reward, forget_rewards, lose_bets, shows_change
from hedgerow.saving.archive import Storable
from hedgerow.saving.fields import Fields, Record, Records

MOST_HELD = 10_000
"""With more rewards held than this, the queue moves on even where it would rather wait."""
CERTAIN_CHANGE = 1e5
"""The alarm at which the tallies start again. It is far above the sampler's, since a false one would be told."""
_PATIENCE = 1.25  # times the longest recent delay
_PATIENCE_LOST = 1 / 16  # with each decision
_LEAST_ROOM = 16

NO_ARM = -1
NO_NUMBER = -1
"""For a ticket that is older than the timeline."""
UNHEARD, DROPPED = -1.0, -2.0
"""In place of a reward."""

_COUNTS = (
    "issued",  # the number of the next decision
    "head",  # the number of the oldest decision in the queue
    "latest",  # the greatest number heard
    "held",
    "deadline",  # decisions before this one are not waited for
    "deadline_at",  # `issued` when that was set
    "must_wait",  # whether every decision will be heard, and silence says something
    "longest_delay",
    "dropped",
    "overdue",
    "first_overdue",  # the number of the first since there were none
    "complete_at",  # `head` when the tallies were last copied
    "since",  # the number of the first decision that the tallies cover
    "changed_arm",
    "changes",
)
CLOCK = np.dtype((np.record, [*((name, "i8") for name in _COUNTS), ("patience", "f8")]))
ENTRY = np.dtype((np.record, [("arm", "i4"), ("had_rivals", "i4"), ("reward", "f8")]))
# The `complete` fields are a copy from a time when nothing was overdue.
_EXTRAS = ("overdue", "complete_count", "complete_total", "complete_squares")
TALLY = np.dtype((np.record, [*REWARDS, *((name, "f8") for name in _EXTRAS)]))


@inline
def reward_of(loss: float) -> float:
    """From a loss in [0, 1], or `DROPPED`."""
    return DROPPED if loss == DROPPED else 1 - loss


@inline
def is_full(clock: Any, queue: Any) -> bool:
    """Whether `Timeline.make_room` must come before the next decision."""
    return bool(clock.issued - clock.head >= len(queue))


@inline
def enqueue(clock: Any, queue: Any, arm: int, had_rivals: bool) -> int:
    """Enter a decision, and give its number."""
    number: int = clock.issued
    entry = queue[number & (len(queue) - 1)]
    entry.arm, entry.had_rivals, entry.reward = arm, had_rivals, UNHEARD
    clock.issued += 1
    return number


@inline
def set_deadline(clock: Any) -> None:
    """Before feedback, decide how long to wait. Only a decision moves it, so a batch may be shuffled."""
    elapsed = clock.issued - clock.deadline_at
    if elapsed > 0:
        deadline = 0 if clock.must_wait else clock.issued - int(clock.patience)
        if clock.held > MOST_HELD:
            deadline = max(deadline, clock.head + 2 * elapsed)
        clock.deadline, clock.deadline_at = min(deadline, clock.latest), clock.issued
        clock.patience = greater(clock.patience - _PATIENCE_LOST * elapsed, 0.0)


@inline
def receive(clock: Any, queue: Any, tallies: Any, number: int, arm: int, had_rivals: bool, reward: float) -> bool:
    """Take a reward, or `DROPPED`. True if the queue now holds it, and false if it was overdue."""
    if not 0 <= number < clock.issued:
        return False
    if reward == DROPPED:
        clock.dropped += 1
    else:
        delay = clock.issued - 1 - number
        clock.longest_delay = max(clock.longest_delay, delay)
        clock.patience = greater(clock.patience, _PATIENCE * delay)
    entry = queue[number & (len(queue) - 1)]
    if number >= clock.head:
        clock.held += entry.reward == UNHEARD
        clock.latest = max(clock.latest, number)
        entry.arm, entry.reward = arm, reward
        return True
    clock.overdue = max(clock.overdue - 1, 0)
    if arm != NO_ARM and had_rivals and number >= clock.since:
        tally = tallies[arm]
        tally.overdue = greater(tally.overdue - 1, 0.0)
        if reward != DROPPED:
            add_reward(tally, reward)
    return False


@inline
def can_advance(clock: Any, queue: Any) -> bool:
    """Whether the oldest decision has been heard, or is not to be waited for."""
    if clock.head == clock.issued:
        return False
    return bool(queue[clock.head & (len(queue) - 1)].reward != UNHEARD or clock.head < clock.deadline)


@inline
def advance(clock: Any, queue: Any, tallies: Any) -> tuple[int, float]:
    """Take the oldest decision off the queue and tally it. Give its arm, or `NO_ARM` if it teaches nothing."""
    entry = queue[clock.head & (len(queue) - 1)]
    arm, reward = int(entry.arm), entry.reward
    is_tallied = arm != NO_ARM and entry.had_rivals != 0
    if reward == UNHEARD:
        _pass_over(clock, tallies)
        if is_tallied:
            tallies[arm].overdue += 1
            lose_bets(tallies[arm])
    else:
        clock.held -= 1
        if is_tallied and reward != DROPPED:
            _tally(clock, tallies, arm, reward)
    clock.head += 1
    return arm if reward >= 0 else NO_ARM, reward


@inline
def _tally(clock: Any, tallies: Any, arm: int, reward: float) -> None:
    if shows_change(tallies[arm], reward, CERTAIN_CHANGE, len(tallies)):
        _start_again(clock, tallies, arm)
    else:
        add_reward(tallies[arm], reward)


@inline
def _pass_over(clock: Any, tallies: Any) -> None:
    if clock.overdue == 0:
        clock.first_overdue = clock.head
        if clock.head - clock.complete_at >= len(tallies):  # so that copying costs O(1) a decision
            clock.complete_at = clock.head
            for i in range(len(tallies)):
                tally = tallies[i]
                tally.complete_count, tally.complete_total = tally.count, tally.total
                tally.complete_squares = tally.squares
    clock.overdue += 1


@inline
def _start_again(clock: Any, tallies: Any, arm: int) -> None:
    clock.since, clock.changed_arm = clock.head + 1, arm
    clock.changes += 1
    for i in range(len(tallies)):
        tally = tallies[i]
        forget_rewards(tally)
        tally.overdue = tally.complete_count = tally.complete_total = tally.complete_squares = 0.0


@inline
def tally_feedback(
    clock: Any, queue: Any, tallies: Any, number: int, arm: int, had_rivals: bool, reward: float
) -> None:
    """All of the above, for a learner that does not itself need its feedback in order."""
    set_deadline(clock)
    while can_advance(clock, queue):
        advance(clock, queue, tallies)
    receive(clock, queue, tallies, number, arm, had_rivals, reward)
    while can_advance(clock, queue):
        advance(clock, queue, tallies)


@inline
def tally_prompt(clock: Any, queue: Any, tallies: Any, arm: int, had_rivals: bool, reward: float) -> None:
    """`enqueue` and `tally_feedback`, for a decision that is heard at once. It skips a queue that is idle."""
    if clock.head < clock.issued or clock.patience > 0:
        tally_feedback(clock, queue, tallies, enqueue(clock, queue, arm, had_rivals), arm, had_rivals, reward)
        return
    if had_rivals:
        _tally(clock, tallies, arm, reward)
    clock.latest = clock.issued
    clock.head = clock.issued = clock.deadline_at = clock.issued + 1


class Timeline(Storable):
    """The arrays of these kernels. The queue is a ring, whose length is a power of two."""

    _saved: ClassVar[Fields] = {
        "clock": Record("clocks", CLOCK),
        "queue": Records("queue", ENTRY),
        "tallies": Records("tallies", TALLY),
    }

    def __init__(self, arms: int) -> None:
        self.clocks: Any = np.zeros(1, CLOCK)
        self.queue: Any = np.zeros(_LEAST_ROOM, ENTRY)
        self.tallies: Any = np.zeros(arms, TALLY)

    def __getstate__(self) -> dict[str, Any]:
        waiting = self.queue[self._places(len(self.queue))]  # the rest of the ring is idle
        return {**super().__getstate__(), "queue": Records("queue", ENTRY).pack(waiting)}

    def _restore(self) -> None:
        waiting, clock = self.queue, self.clock
        arms = np.append(waiting["arm"], clock.changed_arm)
        if len(waiting) != clock.issued - clock.head or not NO_ARM <= arms.min() <= arms.max() < len(self):
            raise ValueError("its queue of decisions does not fit it")
        self._lay_out(waiting)

    def __len__(self) -> int:
        return len(self.tallies)

    @property
    def clock(self) -> Any:
        """The record of scalars."""
        return self.clocks[0]

    @property
    def arrays(self) -> tuple[Any, Any, Any]:
        """As kernels take them."""
        return self.clocks, self.queue, self.tallies

    @property
    def is_full(self) -> bool:
        """Whether `make_room` must come before the next decision."""
        return bool(self.clock.issued - self.clock.head >= len(self.queue))

    @property
    def longest_wait(self) -> int:
        """The most later decisions that any feedback has taken, or may still be taking."""
        clock = self.clock
        oldest = clock.first_overdue if clock.overdue else clock.head
        return int(max(clock.longest_delay, clock.issued - 1 - oldest))

    def _places(self, room: int) -> Any:
        return np.arange(self.clock.head, self.clock.issued) & (room - 1)

    def _lay_out(self, waiting: Any) -> None:
        self.queue = np.zeros(max(_LEAST_ROOM, 1 << len(waiting).bit_length()), ENTRY)
        self.queue[self._places(len(self.queue))] = waiting

    def make_room(self) -> None:
        """Move to a ring with room for another decision."""
        self._lay_out(self.queue[self._places(len(self.queue))])

    def add(self) -> None:
        """Append an arm."""
        self.tallies = np.append(self.tallies, np.zeros(1, TALLY)).view(TALLY)

    def remove(self, position: int) -> None:
        """Drop an arm, and move the later ones up."""
        self.tallies = np.delete(self.tallies, position)
        for arms in (self.queue["arm"], self.clocks["changed_arm"]):
            arms[:] = np.where(arms == position, NO_ARM, arms - (arms > position))
