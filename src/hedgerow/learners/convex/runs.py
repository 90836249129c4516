"""What the `run` methods share."""

from __future__ import annotations

from collections.abc import Iterator

ROUNDING = 1e-12
"""The share of the losses' total size that a measured bound allows for rounding."""
LENIENCY = 1 + 1e-6
"""A stated limit stretches by this factor, so that a vector normalised in single precision passes."""


def chunks(start: int, stop: int, width: int) -> Iterator[slice]:
    """Runs of rows that are short enough for Ctrl-C to be heard."""
    step = 1 + 4_000_000 // (width + 10)
    return (slice(row, min(row + step, stop)) for row in range(start, stop, step))
