"""Rounds of Algorithm 3: turn weights on experts into a draw of an arm, and its loss into one for each expert.

Advice is experts × arms of probabilities, or experts × 1 of positions of arms. What an expert advises outside the
allowed arms counts as sleep: that share of it is charged the learner's own loss.
"""

from __future__ import annotations

from typing import Any

from hedgerow.compiled.jit import inline, lean_kernel
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.learners.bandits.arms.kernels import teaches, weigh
from hedgerow.learners.bandits.estimators import (
    REDUCED_VARIANCE,
    Scalars,
    baseline_limit,
    count_decision,
    count_loss,
    raised,
    uniform,
    update_lower_bound,
)
from hedgerow.learners.bandits.sampling import all_set, scan, total_of
from hedgerow.learners.core.leader_kernels import PLAY, SCRATCH, WEIGHTS, State, charge, restrict
from hedgerow.support.checks import Flags, Floats, Integers

# Rows of the table of arms: their probabilities before the clip and the floor, after them, and room to work.
ADVISED, PLAYED, PER_ARM = range(3)
# Rows of a decision's notes on the experts: the advice for the arm played, the share asleep, and the baseline.
BACKED, ASLEEP, BASELINE = range(3)
# A decision's other notes: the arm's probability before the clip and the floor, and two sums over baselines.
SHARE, ARM_BASELINE, OWN_BASELINE, HEADER = range(4)


@inline
def _rows_of(notes: Floats, experts: int) -> tuple[Floats, Floats, Floats]:
    """A decision's notes on the experts: `BACKED`, `ASLEEP` and `BASELINE`. A row that it did not need is empty."""
    rows = notes[HEADER:]
    return rows[BACKED * experts :][:experts], rows[ASLEEP * experts :][:experts], rows[BASELINE * experts :]


@inline
def _expect(advice: Floats, per_arm: Floats, out: Floats) -> None:
    """Each expert's mean of a value per arm."""
    for i in range(len(out)):
        if advice.shape[1] != len(per_arm):
            out[i] = per_arm[int(advice[i, 0])]
        else:
            mean = 0.0
            for j in range(len(per_arm)):
                mean += advice[i, j] * per_arm[j]
            out[i] = mean


@inline
def _spread(
    state: State,
    table: Floats,
    bandit: Scalars,
    arms: Floats,
    advice: Floats,
    allowed: Flags,
    awake: Flags,
    asleep: Floats,
) -> None:
    """Write each arm's probability, and each expert's share asleep."""
    weights, advised, played, count = table[WEIGHTS], arms[ADVISED], arms[PLAYED], arms.shape[1]
    in_play, anyone = count, False
    if len(allowed):
        for j in range(count):
            arms[PER_ARM, j] = allowed[j]
            in_play -= not allowed[j]
        _expect(advice, arms[PER_ARM], asleep)
        for i in range(len(awake)):
            awake[i], asleep[i] = asleep[i] > 0, greater(1 - asleep[i], 0.0)
            anyone |= awake[i]
        if anyone:
            restrict(state, table, awake)
            weights = table[PLAY]
    for j in range(count):
        advised[j] = 0.0
    for i in range(len(weights)):
        if advice.shape[1] != count:
            advised[int(advice[i, 0])] += weights[i]
        else:
            weight = weights[i]
            for j in range(count):
                advised[j] += weight * advice[i, j]
    for j in range(len(allowed)):
        advised[j] = advised[j] if allowed[j] else 0.0
    if not total_of(advised) > 0:  # nobody advises an allowed arm
        for j in range(len(allowed)):
            advised[j] = allowed[j]
    total, most = total_of(advised), 0.0
    for j in range(count):
        advised[j] /= total
        most = greater(most, advised[j])
    threshold = lesser(bandit.threshold, most)  # the likeliest arm stays, whatever rounding says
    for j in range(count):
        played[j] = advised[j] if advised[j] >= threshold else 0.0
    kept = greater(1 - in_play * bandit.floor, 0.0) / total_of(played)
    for j in range(count):
        played[j] = lesser(kept * played[j] + bandit.floor, 1.0) if len(allowed) == 0 or allowed[j] else 0.0


@inline
def own_loss_rule(bandit: Scalars, discount: float, arms: int) -> tuple[float, float]:
    """The clip and the scale, from as much of the learner's total loss as the discount remembers."""
    remembered = bandit.total_loss if discount == 1 else lesser(bandit.total_loss, bandit.baseline / (1 - discount))
    clipped = bandit.clip_size / (27 * bandit.clip_size**3 + remembered) ** (1 / 3)
    clip = clipped / max(arms - 1, 1)
    return clip, bandit.hazard / (2 * clipped * clip)


@lean_kernel
def own_loss_tuning(scalars: Any, discount: float, arms: int) -> tuple[float, float]:
    """`own_loss_rule`, for Python."""
    return own_loss_rule(scalars[0], discount, arms)


@lean_kernel
def first_fault(advice: Floats, tolerance: float) -> int:
    """The first row that is not a distribution, or −1. The rows before it are rescaled to sum to 1."""
    arms = advice.shape[1]
    for i in range(len(advice)):
        row = advice[i]
        total, negative = total_of(row), 0
        for j in range(arms):
            negative += row[j] < 0
        if negative or not abs(total - 1) <= tolerance:
            return i
        if abs(total - 1) > 1e-12:  # so that advice which is checked twice, as in a store, keeps its last bit
            for j in range(arms):
                row[j] *= 1 / total
    return -1


@lean_kernel
def spread(
    states: Any, table: Floats, scalars: Any, arms: Floats, advice: Floats, allowed: Flags, awake: Flags, asleep: Floats
) -> None:
    """`_spread`, for Python."""
    _spread(states[0], table, scalars[0], arms, advice, allowed, awake, asleep)


@lean_kernel
def draw(
    states: Any, table: Floats, scalars: Any, arms: Floats, advice: Floats, allowed: Flags, awake: Flags, notes: Floats
) -> tuple[int, float]:
    """Draw an arm and fill in the decision's notes. Return the arm and its probability."""
    state, bandit = states[0], scalars[0]
    experts, count = table.shape[1], arms.shape[1]
    backed, asleep, baselines = _rows_of(notes, experts)
    for i in range(len(notes)):
        notes[i] = 0.0
    _spread(state, table, bandit, arms, advice, allowed, awake, asleep)
    played = arms[PLAYED]
    arm = scan(played, uniform(bandit))[0]
    count_decision(bandit)
    notes[SHARE] = arms[ADVISED, arm]
    for i in range(experts):
        backed[i] = advice[i, arm] if advice.shape[1] == count else advice[i, 0] == arm
    if bandit.estimator == REDUCED_VARIANCE:
        limit = baseline_limit(bandit, state.scale, count)
        for j in range(count):
            arms[PER_ARM, j] = (
                lesser(bandit.baseline, limit * raised(played[j], 1 - bandit.power)) if played[j] else 0.0
            )
        _expect(advice, arms[PER_ARM], baselines)
        notes[ARM_BASELINE] = arms[PER_ARM, arm]
        for i in range(experts):
            estimate = baselines[i] - backed[i] * arms[PER_ARM, arm] / played[arm]
            notes[OWN_BASELINE] += estimate * table[WEIGHTS, i] / state.total_weight
    return arm, played[arm]


@lean_kernel
def learn(
    states: Any,
    table: Floats,
    scalars: Any,
    martingales: Any,
    notes: Floats,
    arms: int,
    probability: float,
    loss: float,
) -> None:
    """Learn the loss, in [0, 1], of a decision."""
    state, bandit = states[0], scalars[0]
    experts, estimates = table.shape[1], table[SCRATCH]
    backed, asleep, baselines = _rows_of(notes, experts)
    inverse, own = weigh(state, bandit, probability, notes[SHARE], loss)
    excess = (loss - notes[ARM_BASELINE]) * inverse
    for i in range(experts):
        estimates[i] = backed[i] * excess
        if backed[i] * loss > 0:
            update_lower_bound(martingales[i], backed[i] * loss / probability)
    for i in range(len(asleep)):
        estimates[i] += asleep[i] * own
        martingales[i].excused += asleep[i] * loss
    for i in range(len(baselines)):
        estimates[i] += baselines[i]
    count_loss(bandit, loss, state.discount)
    if bandit.clip_size > 0:
        bandit.threshold, state.scale = own_loss_rule(bandit, state.discount, arms)
    if teaches(state, bandit, loss):
        charge(state, table, estimates, own + notes[OWN_BASELINE])


@lean_kernel
def play(
    states: Any, table: Floats, scalars: Any, martingales: Any, arms: Floats, advice: Floats, allowed: Flags,
    awake: Flags, notes: Floats, losses: Floats, low: float, width: float, choices: Integers, probabilities: Floats,
    suffered: Floats,
) -> None:  # fmt: skip
    """Play rows of losses with their advice. `allowed` has one row for all rounds, perhaps empty, or one per round."""
    for t in range(len(losses)):
        flags = allowed[min(t, len(allowed) - 1)]
        flags = flags[:0] if all_set(flags) else flags
        arm, probability = draw(states, table, scalars, arms, advice[t], flags, awake, notes)
        choices[t], probabilities[t], suffered[t] = arm, probability, losses[t, arm]
        learn(states, table, scalars, martingales, notes, arms.shape[1], probability, (losses[t, arm] - low) / width)
