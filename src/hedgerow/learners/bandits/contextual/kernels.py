"""A round: predict each allowed arm's loss, smooth the least with a potential, draw an arm, and learn its loss."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.pinned import Pinned
from hedgerow.compiled.pointers import address_of
from hedgerow.compiled.vector_math import greater, least_of, lesser
from hedgerow.learners.bandits.contextual import regression
from hedgerow.learners.bandits.contextual.changes import WATCH, count_play, has_changed
from hedgerow.learners.bandits.contextual.columns import observe
from hedgerow.learners.bandits.contextual.layout import Model, Scratch, noise
from hedgerow.learners.bandits.contextual.model import blank_model, new_scratch
from hedgerow.learners.bandits.contextual.regression import PREDICTED, unit
from hedgerow.learners.bandits.estimators import uniform
from hedgerow.learners.bandits.sampling import scan
from hedgerow.potentials.contract import LEVEL, call_solver
from hedgerow.support.checks import Flags, Floats, Integers

EXPLORATION = 0.04
"""The self-tuned scale is this times the noise, over √(arms × rounds)."""
_FADE_AT, _LEAST_FADE = 0.8, 1e-3  # fading is slow, so a discount is saved up

_FLOATS = (
    "floor", "discount",
    "fixed_scale",  # or 0
    "unfaded",  # the discount that has been saved up
    # For the certificate, and never discounted:
    "least_scale", "penalty", "regret", "loss", "squared_error", "squared_allowance",
)  # fmt: skip
_COUNTS = ("issued", "heard", "restarts", "next_uniform", "generator")
SCALARS = np.dtype((np.record, [(name, "f8") for name in _FLOATS] + [(name, "i8") for name in _COUNTS]))
"""A contextual bandit's options and running totals."""


class Policy(NamedTuple):
    """All but the regression."""

    scalars: NDArray[Any]
    watches: NDArray[Any]
    solvers: Integers
    """For each count of allowed arms, the addresses of the potential's routine and of its parameters."""
    allowed: Integers
    """The positions of the arms that were allowed in the last round."""
    room: Floats


CHANCES, OPTIMISTIC, MEMO = range(3)
"""The rows of `Policy.room`. The first two are in the order of `allowed`."""


def new_policy(scalars: Any, watches: Any) -> Policy:
    """With no solver yet."""
    arms = len(watches)
    solvers, allowed = np.zeros((arms + 1, 2), np.int64), np.zeros(arms, np.int64)
    return Policy(scalars, watches, solvers, allowed, np.zeros((3, max(arms, 2))))


_EXAMPLE = blank_model(2, 2)
STATE = Pinned((new_policy(np.zeros(1, SCALARS), np.zeros(2, WATCH)), _EXAMPLE, new_scratch(_EXAMPLE)))
"""A policy, its model and their scratch."""
_state_at = STATE.read


@inline
def scale_of(policy: Policy, model: Model, arms: int) -> float:
    """The scale for a choice among so many arms."""
    fixed: float = policy.scalars[0].fixed_scale
    return fixed if fixed else EXPLORATION * noise(model) / math.sqrt(arms * (model.totals[0].plays + 1))


@lean_kernel
def current_scale(policy: Policy, model: Model) -> float:
    """The scale when every arm is allowed."""
    return scale_of(policy, model, len(model.arms))


@lean_kernel
def weigh(policy: Policy, model: Model, scratch: Scratch, row: Floats, flags: Flags) -> int:
    """Write the allowed arms and their chances. Return their count, or 0 if the potential failed.

    Empty `flags` allow every arm.
    """
    count = 0
    for arm in range(len(model.arms)):
        if len(flags) == 0 or flags[arm]:
            policy.allowed[count] = arm
            count += 1
    regression.predict(model, scratch, row, policy.allowed[:count])
    chances, losses, memo = policy.room[CHANCES, :count], policy.room[OPTIMISTIC, :count], policy.room[MEMO]
    for k in range(count):
        losses[k] = scratch.forecasts[k].optimistic
    least = least_of(losses)
    memo[LEVEL] = least
    lags = (policy.solvers[count, 1], address_of(losses), count, least, 1 / scale_of(policy, model, count))
    total = call_solver(policy.solvers[count, 0], (*lags, address_of(chances), address_of(memo), 0))
    floor = policy.scalars[0].floor
    for k in range(count):
        chances[k] = lesser(greater(1 - count * floor, 0.0) * (chances[k] / total) + floor, 1.0)
    return count if total > 0 else 0


@lean_kernel
def choose(
    policy: Policy, model: Model, scratch: Scratch, row: Floats, flags: Flags, notes: Floats
) -> tuple[int, float, int]:
    """The arm, or −1 if the potential failed; its probability; and its number among that arm's plays."""
    count = weigh(policy, model, scratch, row, flags)
    if count == 0:
        return -1, 0.0, 0
    scalars, chances, scale = policy.scalars[0], policy.room[CHANCES, :count], scale_of(policy, model, count)
    drawn = scan(chances, uniform(scalars))[0]
    arm, best, expected = policy.allowed[drawn], 1.0, 0.0
    for k in range(count):
        predicted = unit(scratch.forecasts[k].loss)
        best = lesser(best, predicted)
        expected += chances[k] * predicted
        scalars.squared_allowance += chances[k] * (predicted - scratch.forecasts[k].optimistic) ** 2
    scalars.issued += 1
    scalars.regret += greater(expected - best, 0.0)
    scalars.penalty += (count - 1) * (scale + scalars.floor)
    scalars.least_scale = lesser(scalars.least_scale, scale)
    regression.take_notes(scratch, drawn, row, notes)
    observe(model, row)
    return arm, chances[drawn], count_play(policy.watches[arm], model.arms[arm].plays)


@lean_kernel
def learn(policy: Policy, model: Model, scratch: Scratch, arm: int, play: int, notes: Floats, loss: float) -> None:
    """An arm of −1 has been removed, and its loss is only counted."""
    scalars, error = policy.scalars[0], loss - notes[PREDICTED]
    scalars.heard += 1
    scalars.loss += loss
    scalars.squared_error += error * error
    scalars.unfaded *= scalars.discount
    if scalars.unfaded < _FADE_AT:
        regression.fade(model, scratch, greater(scalars.unfaded, _LEAST_FADE))
        scalars.unfaded = 1.0
    if arm >= 0:
        if has_changed(policy.watches[arm], play, error):
            regression.restart(model, arm)
            scalars.restarts += 1
        regression.learn(model, scratch, arm, notes, loss)


@lean_kernel
def choose_pinned(state: int, row: Floats, flags: Flags, notes: Floats) -> tuple[int, float, int]:
    """`choose`, given the address of a `STATE`."""
    policy, model, scratch = _state_at(state)
    return choose(policy, model, scratch, row, flags, notes)


@lean_kernel
def learn_pinned(state: int, arm: int, play: int, notes: Floats, loss: float) -> None:
    """`learn`, given the address of a `STATE`."""
    policy, model, scratch = _state_at(state)
    learn(policy, model, scratch, arm, play, notes, loss)


@lean_kernel
def play_rounds(
    policy: Policy, model: Model, scratch: Scratch, rows: Floats, notes: Floats, flags: Flags,
    losses: Floats, low: float, width: float, choices: Integers, chances: Floats, suffered: Floats,
) -> bool:  # fmt: skip
    """`flags` has a row for each round, or one for all. False if the potential failed."""
    for t in range(len(rows)):
        allowed = flags[t if len(flags) > 1 else 0]
        arm, chances[t], play = choose(policy, model, scratch, rows[t], allowed, notes)
        if arm < 0:
            return False
        choices[t], suffered[t] = arm, losses[t, arm]
        learn(policy, model, scratch, arm, play, notes, (losses[t, arm] - low) / width)
    return True
