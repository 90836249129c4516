"""The rounds of `Combinatorial`."""

from __future__ import annotations

import math

import numpy as np

from hedgerow.compiled.jit import inline, kernel, lean_kernel
from hedgerow.compiled.vector_math import greater, lesser
from hedgerow.domains.geometry import square_up
from hedgerow.domains.search import cheapest
from hedgerow.support.checks import LARGEST, Floats, Integers

# The entries of `totals`. A round's ceiling is the most that any action can lose in it.
ROUNDS, SCALE, LOSS, LARGEST_LOSS, LARGEST_CEILING, CEILINGS, SQUARED_CEILINGS, TOTALS = range(8)
# The entries of `rule`.
SIZE, SAME_SIZE, SHIFT, GROWTH, REDRAW, RULE = range(6)


@lean_kernel
def perturb(cumulative: Floats, totals: Floats, rule: Floats, noise: Floats, costs: Floats) -> None:
    # Before any loss is known every action ties, and the noise alone picks one.
    scale = totals[SCALE] if totals[LARGEST_LOSS] > 0 else 1.0
    shift = rule[SHIFT]
    lowest = 0.0 if shift > 0 else -math.inf
    for i in range(len(costs)):
        costs[i] = cumulative[i] + scale * greater(noise[i] + shift, lowest)


@inline
def _gap_bound(loss: float, scale: float) -> float:
    """y − η(1 − exp(−y/η)), which is at most y and at most y²/(2η)."""
    if loss >= 1e-4 * scale:
        return loss + scale * math.expm1(-loss / scale) if scale > 0 else loss
    return loss * (loss / scale) / 2


@lean_kernel
def learn(cumulative: Floats, totals: Floats, rule: Floats, losses: Floats, action: Integers) -> float:
    """Return the action's loss, or NaN with nothing changed if the losses are not valid."""
    least, most, total = losses[0], losses[0], 0.0
    for i in range(len(losses)):
        least, most, total = lesser(least, losses[i]), greater(most, losses[i]), total + losses[i]
    if math.isnan(total) or most > LARGEST or least < (-LARGEST if rule[SAME_SIZE] else 0.0):
        return math.nan
    # Where all actions have one size, a loss common to all items changes nothing.
    floor = least if rule[SAME_SIZE] else 0.0
    played, excess, total = 0.0, 0.0, 0.0
    for i in range(len(losses)):
        loss = losses[i]
        cumulative[i] += loss - floor
        total += loss - floor
        played += loss if action[i] else 0.0
        excess += loss - floor if action[i] else 0.0
    ceiling = min(rule[SIZE] * (most - floor), total)
    totals[ROUNDS] += 1
    totals[LOSS] += excess
    totals[LARGEST_LOSS] = max(totals[LARGEST_LOSS], most - floor)
    totals[LARGEST_CEILING] = max(totals[LARGEST_CEILING], ceiling)
    totals[CEILINGS] += ceiling
    totals[SQUARED_CEILINGS] += square_up(ceiling)
    # With one draw for the whole run, the scale must not depend on what was played.
    totals[SCALE] += rule[GROWTH] * _gap_bound(excess if rule[REDRAW] else ceiling, totals[SCALE])
    return played


@kernel
def play(
    kind: int, starts: Integers, arcs: Integers, cumulative: Floats, totals: Floats, rule: Floats, noise: Floats,
    losses: Floats, actions: Integers, played: Floats,
) -> bool:  # fmt: skip
    """Play each row of `losses`, and say whether all were valid."""
    costs = np.empty(len(cumulative))
    for row in range(len(losses)):
        perturb(cumulative, totals, rule, noise[row if rule[REDRAW] else 0], costs)
        cheapest(kind, int(rule[SIZE]), starts, arcs, costs, actions[row])
        played[row] = learn(cumulative, totals, rule, losses[row], actions[row])
        if math.isnan(played[row]):
            return False
    return True
