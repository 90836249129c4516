"""Leaving arrays as they were when a change to them fails."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray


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
