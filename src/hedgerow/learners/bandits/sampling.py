"""Drawing from weights: by a scan, or in O(log K) by a tree of sums.

Level d of a tree holds FAN^d sums, each of FAN entries of the level below. The weights are the level after the last.
"""

from __future__ import annotations

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.support.checks import Flags, Floats

_BITS = 4
_FAN = 1 << _BITS


def new_tree(count: int) -> Floats:
    """Room for the sums over this many weights. A few weights need none."""
    size, level = 0, 1
    while level * _FAN < count:
        level *= _FAN
        size += level
    return np.zeros(size if count > 2 * _FAN else 0)


@inline
def total_of(values: Floats) -> float:
    """Their sum."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@inline
def all_set(flags: Flags) -> bool:
    """Whether a mask leaves everything in play."""
    unset = 0
    for i in range(len(flags)):
        unset += not flags[i]
    return unset == 0


@inline
def scan(weights: Floats, target: float) -> tuple[int, float]:
    """The first position whose running sum exceeds the target, and what is left of the target there."""
    running, before, position = 0.0, 0.0, 0
    for i in range(len(weights)):  # no early exit, since its branch could not be predicted
        running += weights[i]
        position += running <= target
        before = running if running <= target else before
    if position == len(weights):  # rounding put the target past the end
        position -= 1
        while position > 0 and not weights[position] > 0:
            position -= 1
    return position, target - before


@inline
def descend(tree: Floats, weights: Floats, target: float) -> int:
    """`scan`, through the tree."""
    if len(tree) == 0:
        return scan(weights, target)[0]
    start, size, node = 0, _FAN, 0
    while start < len(tree):
        step, target = scan(tree[start + node : start + node + _FAN], target)
        start, size, node = start + size, size * _FAN, (node + step) * _FAN
    return node + scan(weights[node : node + _FAN], target)[0]


@inline
def rebuild(tree: Floats, weights: Floats) -> None:
    """Compute every sum."""
    below, end = weights, len(tree)
    while end > 0:
        size = end - end // _FAN + 1
        level, whole = tree[end - size : end], len(below) // _FAN
        for node in range(whole):
            block, total = below[node * _FAN :], 0.0
            for i in range(_FAN):
                total += block[i]
            level[node] = total
        if whole < size:
            level[whole] = total_of(below[whole * _FAN :])
        below, end = level, end - size


@inline
def repair(tree: Floats, weights: Floats, position: int) -> float:
    """Recompute the sums above one changed weight, so that no error builds up. Return the total."""
    below, end = weights, len(tree)
    while end > 0:
        size = end - end // _FAN + 1
        level, position = tree[end - size : end], position >> _BITS
        level[position] = total_of(below[position * _FAN : (position + 1) * _FAN])
        below, end = level, end - size
    return total_of(below)
