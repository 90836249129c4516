"""The environment's side of a simulation: its draws, its rival, and many runs of a learner side by side."""

from __future__ import annotations

from typing import Any

import numpy as np

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import least_of, lesser
from hedgerow.learners.bandits.arms import copies as bandits
from hedgerow.learners.baselines import copies as index_policies
from hedgerow.learners.core.copies import likeliest, total_weight, weight_of
from hedgerow.learners.core.streams import uniform_at
from hedgerow.learners.experts import copies as experts
from hedgerow.support.checks import Floats, Integers

EXACT, RANDOM, ADAPTIVE = range(3)
_ARM, _LOSS = range(2)  # of a play whose feedback waits
RUN = np.dtype((np.record, [("key", "u8"), ("total", "f8")]))
"""The seed of the environment's draws, and the total of the learner's mean losses."""


@inline
def _draw_loss(key: np.uint64, round_: int, arms: int, arm: int, mean: float) -> float:
    """It depends on the run, the round and the arm alone, so every learner meets the same losses."""
    return 1.0 * (uniform_at(key, round_ * arms + arm) < mean)


@lean_kernel
def draw_losses(key: np.uint64, start: int, means: Floats, losses: Floats) -> None:
    """Every arm's loss in these rounds of a run."""
    arms = means.shape[1]
    for t in range(len(means)):
        for arm in range(arms):
            losses[t, arm] = _draw_loss(key, start + t, arms, arm, means[t, arm])


@lean_kernel
def extend_sequences(totals: Floats, lengths: Integers, means: Floats, best: Floats) -> None:
    """Go on through these phases, and write the least total after each. A switch within a phase gains nothing.

    `totals[m, i]` is the least loss of a sequence of arms that has at most m switches and ends at arm i.
    """
    for phase in range(len(lengths)):
        for switches in range(len(totals) - 1, -1, -1):
            by_switching = least_of(totals[switches - 1]) if switches else np.inf
            for arm in range(totals.shape[1]):
                totals[switches, arm] = lesser(totals[switches, arm], by_switching) + lengths[phase] * means[phase, arm]
        best[phase] = least_of(totals[-1])


@inline
def _record(runs: Any, arm_totals: Floats, mark: int, losses: Floats, arm_losses: Floats) -> None:
    for at in range(len(runs)):
        losses[at, mark] = runs[at].total
        for arm in range(arm_losses.shape[2]):
            arm_losses[at, mark, arm] = arm_totals[at, arm]


@inline
def _arriving(played: int, delay: int, batch: int) -> Any:
    """The rounds whose feedback arrives once this many have been played."""
    end = played - delay
    return range(end - batch if end > 0 and end % batch == 0 else end, end)


@lean_kernel
def play_bandits(
    copies: bandits.Arrays, runs: Any, arm_totals: Floats, waiting: Floats, delay: int, batch: int, kind: int,
    start: int, ends: Integers, means: Floats, marks: Integers, losses: Floats, arm_losses: Floats,
) -> None:  # fmt: skip
    """Play these phases in every run, drawing only the loss of the arm played. Write the totals at each mark.

    An `ADAPTIVE` adversary's losses go to `arm_totals`, and at each mark to `arm_losses`.
    `waiting` is a ring of late feedback, as rounds × runs × numbers. It is empty if feedback is prompt.
    """
    arms, phase, mark = copies.tables.shape[2], 0, 0
    for played in range(start + 1, ends[-1] + 1):
        phase += played > ends[phase]
        bandits.draw_each(copies)
        for at in range(len(runs)):
            step, run = copies.steps[at], runs[at]
            if kind == ADAPTIVE:
                target = likeliest(copies, at)
                arm_totals[at, target] += 1
                mean = 1.0 * (step.arm == target)
            else:
                mean = means[phase, step.arm]
            step.loss = _draw_loss(run.key, played - 1, arms, step.arm, mean) if kind == RANDOM else mean
            run.total += mean
        if len(waiting):
            bandits.put_aside(copies, waiting[(played - 1) % len(waiting)])
        for heard in _arriving(played, delay, batch):
            if len(waiting):
                bandits.take_up(copies, waiting[heard % len(waiting)])
            bandits.learn_each(copies)
        if mark < len(marks) and played == marks[mark]:
            _record(runs, arm_totals, mark, losses, arm_losses)
            mark += 1


@lean_kernel
def play_experts(
    copies: experts.Arrays, runs: Any, arm_totals: Floats, waiting: Floats, delay: int, batch: int, kind: int,
    start: int, ends: Integers, means: Floats, marks: Integers, losses: Floats, arm_losses: Floats,
) -> None:  # fmt: skip
    """`play_bandits`, with full information."""
    arms, phase, mark = copies.tables.shape[2], 0, 0
    for played in range(start + 1, ends[-1] + 1):
        phase += played > ends[phase]
        for at in range(len(runs)):
            run, target, suffered = runs[at], likeliest(copies, at) if kind == ADAPTIVE else -1, 0.0
            for i in range(arms):
                mean = 1.0 * (i == target) if kind == ADAPTIVE else means[phase, i]
                suffered += weight_of(copies, at, i) * mean
                loss = _draw_loss(run.key, played - 1, arms, i, mean) if kind == RANDOM else mean
                experts.set_loss(copies, at, i, loss)
            run.total += suffered / total_weight(copies, at)
            if kind == ADAPTIVE:
                arm_totals[at, target] += 1
        if len(waiting):
            experts.put_aside(copies, waiting[(played - 1) % len(waiting)])
        for heard in _arriving(played, delay, batch):
            if len(waiting):
                experts.take_up(copies, waiting[heard % len(waiting)])
            experts.learn_each(copies)
        if mark < len(marks) and played == marks[mark]:
            _record(runs, arm_totals, mark, losses, arm_losses)
            mark += 1


@lean_kernel
def play_index_policies(
    copies: index_policies.Arrays, runs: Any, arm_totals: Floats, waiting: Floats, delay: int, batch: int, kind: int,
    start: int, ends: Integers, means: Floats, marks: Integers, losses: Floats, arm_losses: Floats,
) -> None:  # fmt: skip
    """`play_bandits`, for learners that have no probabilities to show an adversary."""
    arms, phase, mark = means.shape[1], 0, 0
    for played in range(start + 1, ends[-1] + 1):
        phase += played > ends[phase]
        index_policies.draw_each(copies)
        slot = (played - 1) % max(len(waiting), 1)
        for at in range(len(runs)):
            run, arm = runs[at], copies.chosen[at]
            mean = means[phase, arm]
            loss = _draw_loss(run.key, played - 1, arms, arm, mean) if kind == RANDOM else mean
            run.total += mean
            if len(waiting):
                waiting[slot, at, _ARM], waiting[slot, at, _LOSS] = arm, loss
            else:
                index_policies.learn(copies, at, arms, arm, loss)
        if len(waiting):
            for heard in _arriving(played, delay, batch):
                rows = waiting[heard % len(waiting)]
                for at in range(len(runs)):
                    index_policies.learn(copies, at, arms, int(rows[at, _ARM]), rows[at, _LOSS])
        if mark < len(marks) and played == marks[mark]:
            _record(runs, arm_totals, mark, losses, arm_losses)
            mark += 1
