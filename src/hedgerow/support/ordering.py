"""Sorting for long arrays, which are often in order already."""

from __future__ import annotations

from typing import Any

import numpy as np

from hedgerow.support.checks import Flags, Integers


def starts_of_runs(values: Any) -> Flags:
    """Which values differ from the one before."""
    starts = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def run_lengths(starts: Flags) -> Integers:
    return np.diff(np.flatnonzero(np.append(starts, True)))


def is_sorted(values: Any) -> bool:
    return bool((values[1:] >= values[:-1]).all())


def sorted_distinct(values: Any) -> Any:
    """As `np.unique`, which hashes whole numbers and is then many times slower."""
    values = values[starts_of_runs(values)]
    if is_sorted(values):
        return values
    values.sort()
    return values[starts_of_runs(values)]
