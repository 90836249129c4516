"""Random streams whose whole state is one number: SplitMix64 (Steele, Lea and Flood).

They serve many short runs, since setting up a NumPy generator takes as long as a thousand rounds.
"""

from __future__ import annotations

import numpy as np

from hedgerow.compiled.jit import inline
from hedgerow.compiled.pointers import floats_at


@inline
def advanced(state: np.uint64, steps: int) -> np.uint64:
    """The state so many draws later."""
    return np.add(state, np.multiply(np.uint64(steps), np.uint64(0x9E3779B97F4A7C15)))  # type: ignore[no-any-return]


@inline
def as_uniform(state: np.uint64) -> float:
    """The draw from [0, 1) that a state stands for."""
    state = np.multiply(state ^ (state >> np.uint64(30)), np.uint64(0xBF58476D1CE4E5B9))
    state = np.multiply(state ^ (state >> np.uint64(27)), np.uint64(0x94D049BB133111EB))
    return float(np.int64((state ^ (state >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@inline
def uniform_at(seed: np.uint64, position: int) -> float:
    """Any one draw of a stream, counting from 0."""
    return as_uniform(advanced(seed, position + 1))


def next_uniform(address: int) -> float:
    """The next draw of the stream whose state is at this address."""
    cell = floats_at(address, 1)
    state = advanced(np.float64(cell[0]).view(np.uint64), 1)
    cell[0] = np.uint64(state).view(np.float64)
    return as_uniform(state)
