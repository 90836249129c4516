"""What the learners play against. Every loss is in [0, 1]."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.compiled.direct import Direct
from hedgerow.simulation import kernels
from hedgerow.support.checks import Floats, Integers, as_bounds, as_count, as_floats, require_unit

MOST_ARMS = 100_000
_ENTRIES = 2**15  # in one piece of losses, which should stay in the cache
_MOST_SEQUENCES, _MOST_SEQUENCE_STEPS = 10**7, 10**11
_extend_sequences = Direct(kernels.extend_sequences)


class Phases(NamedTuple):
    """Successive stretches of rounds, in each of which the mean losses stay the same."""

    start: int
    ends: Integers
    means: Floats

    def by_round(self) -> Floats:
        """Rounds × arms."""
        return self.means.repeat(np.diff(self.ends, prepend=self.start), axis=0)


def pieces(start: int, stop: int, arms: int) -> Iterator[tuple[int, int]]:
    """These rounds in parts that are small enough to hold a loss for every arm."""
    step = max(1, _ENTRIES // arms)
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


def within(marks: Integers, start: int, stop: int) -> slice:
    """Which marks are reached by playing these rounds."""
    return slice(*marks.searchsorted([start, stop], side="right").tolist())


class Environment:
    """A source of losses."""

    arms: int
    is_random = False
    """Whether each loss is 0 or 1, drawn with the given mean. Otherwise it is the mean itself."""
    length: int | None = None
    """The rounds that it holds, unless it is endless."""
    least, unit = 0.0, 1.0
    """In the user's units, a loss x is least + unit · x."""
    experts: int | None = None
    """How many give advice, if any do."""

    def advice(self, start: int, stop: int) -> Any:
        """A row for each round. Where no advice is given, each arm has an expert who always advises it."""
        return np.tile(np.arange(self.arms), (stop - start, 1))

    def part(self, start: int, stop: int) -> Environment:
        """As much of it as a worker needs to play these rounds."""
        return self


class Oblivious(Environment, abc.ABC):
    """Losses that do not react to the learner."""

    @abc.abstractmethod
    def phases(self, start: int, stop: int) -> Iterator[Phases]:
        """The mean losses of these rounds, in pieces of bounded size."""

    def mean_losses(self, rounds: int, start: int = 0) -> Floats:
        """A row for each round from `start` until `rounds`."""
        parts = [piece.by_round() for piece in self.phases(start, rounds)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def rivals(self) -> Oblivious:
        """The losses of what regret is measured against, as if each were an arm."""
        return self

    def changes_of_best(self, rounds: int) -> int:
        """How often the first of the best arms changes. So many switches are enough to be best in every round."""
        changes, last = 0, None
        for piece in self.phases(0, rounds):
            best = piece.means.argmin(axis=1)
            changes += int(np.count_nonzero(np.diff(best, prepend=best[0] if last is None else last)))
            last = best[-1]
        return changes

    def best_losses(self, marks: Integers, switches: int = 0) -> Floats:
        """The least total mean loss of any arm, after each of these increasing numbers of rounds.

        With `switches`, it is that of any sequence of arms that changes at most so often.
        """
        if switches:
            return self._best_sequences(marks, switches)
        best, before = np.empty(len(marks)), np.zeros(self.arms)
        for start, ends, means in self.phases(0, int(marks[-1])):
            totals = before + np.cumsum(np.diff(ends, prepend=start)[:, None] * means, axis=0)
            inside = within(marks, start, ends[-1])
            for first, last in pieces(inside.start, inside.stop, self.arms):
                rounds = marks[first:last]
                rows = ends.searchsorted(rounds)
                best[first:last] = (totals[rows] - (ends[rows] - rounds)[:, None] * means[rows]).min(axis=1)
            before = totals[-1]
        return np.maximum(best, 0.0)

    def _best_sequences(self, marks: Integers, switches: int) -> Floats:
        rounds = int(marks[-1])
        is_free = switches >= self.changes_of_best(rounds)
        if not is_free:
            sequences, phases = (switches + 1) * self.arms, sum(len(piece.ends) for piece in self.phases(0, rounds))
            if sequences > _MOST_SEQUENCES or sequences * phases > _MOST_SEQUENCE_STEPS:
                raise ValueError(f'{switches:,} switches are too many to search among; ask for fewer, or for "any"')
        best, totals = np.empty(len(marks)), np.zeros((1, 1) if is_free else (switches + 1, self.arms))
        for start, ends, means in self.phases(0, rounds):
            inside = within(marks, start, ends[-1])
            stops = np.union1d(ends, marks[inside])
            lengths, rows, found = np.diff(stops, prepend=start), ends.searchsorted(stops), np.empty(len(stops))
            choices = means.min(axis=1, keepdims=True) if is_free else means
            for first, last in pieces(0, len(stops), self.arms):
                _extend_sequences.call(totals, lengths[first:last], choices[rows[first:last]], found[first:last])
            best[inside] = found[stops.searchsorted(marks[inside])]
        return best


class Bernoulli(Oblivious):
    """Losses of 0 or 1, drawn with these means. With several rows of means, the next starts at each of `changes`.

    >>> swapping = hr.Bernoulli([[0.2, 0.8], [0.8, 0.2]], changes=[2])
    >>> swapping.mean_losses(3)[:, 0]
    array([0.2, 0.2, 0.8])
    """

    is_random = True

    def __init__(self, means: ArrayLike, *, changes: Sequence[int] = ()) -> None:
        starts = [as_count(change, "a round in changes") for change in changes]
        if starts != sorted(set(starts)):
            raise ValueError(f"changes must increase, unlike {starts}")
        table = as_floats(means, "means", (len(starts) + 1, None) if starts else (None,))
        self._means = np.array(require_unit(table, "means"), ndmin=2)
        self._ends = np.array([*starts, 2**62], dtype=np.int64)
        self.arms = as_count(self._means.shape[1], "the number of arms", most=MOST_ARMS)

    def phases(self, start: int, stop: int) -> Iterator[Phases]:
        rows = slice(self._ends.searchsorted(start, side="right"), self._ends.searchsorted(stop) + 1)
        yield Phases(start, np.minimum(self._ends[rows], stop), self._means[rows])


class Listed(Oblivious):
    """Losses that may change in every round."""

    @abc.abstractmethod
    def rows(self, start: int, stop: int) -> Floats:
        """Rounds × arms."""

    def phases(self, start: int, stop: int) -> Iterator[Phases]:
        for first, last in pieces(start, stop, self.arms):
            yield Phases(first, np.arange(first + 1, last + 1), self.rows(first, last))


class LossTable(Listed):
    """Your own losses, as rounds × arms. Learners see them mapped to [0, 1], and regret is in your units.

    >>> costs = hr.LossTable([[3, 9], [8, 2], [1, 7]], bounds=(0, 10))
    >>> hr.simulate("ftl", costs).summary["regret"].round(6).item()
    6.0
    """

    def __init__(self, losses: ArrayLike, *, bounds: tuple[float, float] = (0, 1)) -> None:
        low, high = as_bounds(bounds)
        table = as_floats(losses, "losses", (None, None))
        self.length = as_count(len(table), "the number of rounds in the table")
        self.arms = as_count(table.shape[1], "the number of arms", most=MOST_ARMS)
        if not low <= table.min() <= table.max() <= high:
            row, arm = np.argwhere(~((table >= low) & (table <= high)))[0]
            raise ValueError(f"losses[{row}, {arm}] is {table[row, arm]}, outside the bounds ({low:g}, {high:g})")
        self._table, self._first, self.least, self.unit = table, 0, low, high - low
        self.columns = [str(name) for name in getattr(losses, "columns", ())]

    def in_order(self, names: Sequence[object]) -> Self:
        """With its columns in the order of a learner's names, if they are the same names."""
        if names == self.columns or len(names) != self.arms or set(names) != set(self.columns):
            return self
        ordered, places = copy.copy(self), {name: at for at, name in enumerate(self.columns)}
        ordered._table = self._table[:, [places[str(name)] for name in names]]
        ordered.columns = list(map(str, names))
        return ordered

    def rows(self, start: int, stop: int) -> Floats:
        return (self._table[start - self._first : stop - self._first] - self.least) / self.unit

    def part(self, start: int, stop: int) -> Self:
        part = copy.copy(self)
        part._table, part._first = self._table[start - self._first : stop - self._first], start
        return part


class Alternating(Listed):
    """Two arms lose (½, 0), then (0, 1), (1, 0), (0, 1), ..., so the leader always loses. Any others lose 1."""

    def __init__(self, arms: int) -> None:
        self.arms = arms

    def rows(self, start: int, stop: int) -> Floats:
        losses, rounds = np.ones((stop - start, self.arms)), np.arange(start, stop)
        losses[rounds - start, 1 - rounds % 2] = 0
        losses[0, 0] /= 1 + (start == 0)
        return losses


class Turns(Listed):
    """Groups of arms take turns to lose 1, until each has lost `best_loss`. Then all but the last arm keep losing.

    The turns punish a scale that is too small, and the rest of the run one that is too large.
    """

    def __init__(self, arms: int, best_loss: int, groups: int) -> None:
        self.arms, self._groups, self._turns = arms, groups, groups * best_loss

    def rows(self, start: int, stop: int) -> Floats:
        rounds, arms = np.arange(start, stop)[:, None], np.arange(self.arms)
        losing = np.where(rounds < self._turns, rounds % self._groups == arms % self._groups, arms < self.arms - 1)
        return losing.astype(np.float64)


Rule = Callable[[int, Floats], ArrayLike]


class Adversary(Environment):
    """Losses that react to the learner: `rule(round, probabilities)` gives one for each arm, before the arm is drawn.

    With no rule, the learner's likeliest arm loses 1 and the others 0.

    >>> spite = hr.Adversary(2, lambda round, probabilities: probabilities.round())
    >>> spite.losses(0, np.array([0.3, 0.7]))
    array([0., 1.])
    """

    def __init__(self, arms: int, rule: Rule | None = None) -> None:
        if not (rule is None or callable(rule)):
            raise ValueError(f"rule must be a function of the round and the probabilities, not {rule!r}")
        self.arms, self.rule = as_count(arms, "the number of arms", most=MOST_ARMS), rule

    def losses(self, round_: int, probabilities: Floats) -> Floats:
        """One round's losses."""
        if self.rule is not None:
            name = "the adversary's losses"
            return require_unit(as_floats(self.rule(round_, probabilities.copy()), name, (self.arms,)), name)
        losses = np.zeros(self.arms)
        losses[probabilities.argmax()] = 1
        return losses
