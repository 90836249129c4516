"""The environment's side of many runs of one learner, whose copies play side by side."""

from __future__ import annotations

from typing import Any

import numpy as np

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.learners.bandits.arms import copies as bandits
from hedgerow.learners.core.copies import likeliest, total_weight, weight_of
from hedgerow.learners.core.streams import advanced, as_uniform
from hedgerow.learners.experts import copies as experts
from hedgerow.support.checks import Floats, Integers

EXACT, RANDOM, ADAPTIVE = range(3)
RUN = np.dtype((np.record, [("stream", "u8"), ("total", "f8")]))
"""The state of the environment's random stream, and the total of the learner's mean losses."""


@inline
def _record(runs: Any, arm_totals: Floats, mark: int, losses: Floats, arm_losses: Floats) -> None:
    for at in range(len(runs)):
        losses[at, mark] = runs[at].total
        for arm in range(arm_losses.shape[2]):
            arm_losses[at, mark, arm] = arm_totals[at, arm]


@inline
def _draw_loss(run: Any, mean: float, kind: int) -> float:
    run.stream = advanced(run.stream)
    return 1.0 * (as_uniform(run.stream) < mean) if kind == RANDOM else mean


@lean_kernel
def play_bandits(
    copies: bandits.Arrays, runs: Any, arm_totals: Floats, kind: int, start: int, ends: Integers, means: Floats,
    marks: Integers, losses: Floats, arm_losses: Floats,
) -> None:  # fmt: skip
    """Play these phases in every run, drawing only the loss of the arm played. Write the totals at each mark.

    An `ADAPTIVE` adversary's losses go to `arm_totals`, and at each mark to `arm_losses`.
    """
    phase, mark = 0, 0
    for played in range(start + 1, ends[-1] + 1):
        phase += played > ends[phase]
        bandits.draw_each(copies)
        for at in range(len(runs)):
            step = copies.steps[at]
            if kind == ADAPTIVE:
                target = likeliest(copies, at)
                arm_totals[at, target] += 1
                mean = 1.0 * (step.arm == target)
            else:
                mean = means[phase, step.arm]
            step.loss = _draw_loss(runs[at], mean, kind)
            runs[at].total += mean
        bandits.learn_each(copies)
        if mark < len(marks) and played == marks[mark]:
            _record(runs, arm_totals, mark, losses, arm_losses)
            mark += 1


@lean_kernel
def play_experts(
    copies: experts.Arrays, runs: Any, arm_totals: Floats, kind: int, start: int, ends: Integers, means: Floats,
    marks: Integers, losses: Floats, arm_losses: Floats,
) -> None:  # fmt: skip
    """`play_bandits`, with full information."""
    count, phase, mark = copies.tables.shape[2], 0, 0
    for played in range(start + 1, ends[-1] + 1):
        phase += played > ends[phase]
        for at in range(len(runs)):
            run, target, suffered = runs[at], likeliest(copies, at) if kind == ADAPTIVE else -1, 0.0
            for i in range(count):
                mean = 1.0 * (i == target) if kind == ADAPTIVE else means[phase, i]
                suffered += weight_of(copies, at, i) * mean
                experts.set_loss(copies, at, i, _draw_loss(run, mean, kind))
            run.total += suffered / total_weight(copies, at)
            if kind == ADAPTIVE:
                arm_totals[at, target] += 1
        experts.learn_each(copies)
        if mark < len(marks) and played == marks[mark]:
            _record(runs, arm_totals, mark, losses, arm_losses)
            mark += 1
