"""What the `run` methods share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

ROUNDING = 1e-12
"""The share of the losses' total size that a measured bound allows for rounding."""
LENIENCY = 1 + 1e-6
"""A stated limit stretches by this factor, so that a vector normalised in single precision passes."""


@contextlib.contextmanager
def all_or_nothing(*arrays: NDArray[Any]) -> Iterator[None]:
    """Put the arrays back as they were if the block fails or is interrupted."""
    copies = [array.copy() for array in arrays]
    try:
        yield
    except BaseException:
        for array, copy in zip(arrays, copies, strict=True):
            array[...] = copy
        raise


def chunks(start: int, stop: int, width: int) -> Iterator[slice]:
    """Runs of rows that are short enough for Ctrl-C to be heard."""
    step = 1 + 4_000_000 // (width + 10)
    return (slice(row, min(row + step, stop)) for row in range(start, stop, step))
