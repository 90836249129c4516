"""A run as a list of events: issue this row's forecast, learn that row's outcome.

Every method is one kernel over such a list, so stepping, whole tables and late outcomes share one code path.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from hedgerow.support.checks import Flags, Floats, Integers

ISSUE, LEARN, KINDS = range(3)
"""An event is `KINDS * row + kind`."""
POINTS, QUANTILES, INTERVALS, CLASSES = range(4)
"""What is forecast. Intervals are quantiles made from point forecasts."""
SHAPES = {"points": POINTS, "quantiles": QUANTILES, "intervals": INTERVALS, "classes": CLASSES}

UNWATCHED, NO_ROWS = np.empty(0, np.int64), np.empty((0, 0))


class Batch(NamedTuple):
    """Rows as the kernels take them."""

    groups: Integers
    forecasts: Floats
    outcomes: Floats
    predictions: Floats
    """Written on issuing."""
    notes: Any
    """Records of whatever else learning will need, written on issuing."""
    slots: Integers
    """Each row's place in the notes. Rows that never wait at the same time may share one."""
    watch: Integers
    """Each row's place in `weights`, or −1. It may be empty."""
    weights: Floats
    """Zeros, to which issuing a watched row writes the experts' weights."""
    horizons: Any
    """Bytes: how many earlier times the row's series forecast at the same moment."""
    follows: Flags
    """Whether the row is a further level or class of the forecast issued just before it."""


def batch_of(groups: Integers, forecasts: Floats, outcomes: Floats, notes: Any) -> Batch:
    """Rows that are each one step ahead, with a note each or else one for all."""
    rows = len(groups)
    return Batch(
        groups=groups,
        forecasts=forecasts,
        outcomes=outcomes,
        predictions=np.full(rows, np.nan),
        notes=notes,
        slots=np.arange(rows) if len(notes) == rows else np.zeros(rows, np.int64),
        watch=UNWATCHED,
        weights=NO_ROWS,
        horizons=np.zeros(rows, np.uint8),
        follows=np.zeros(rows, np.bool_),
    )
