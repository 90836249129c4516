"""When a formula counts as giving a column."""

from __future__ import annotations

import numpy as np

from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS
from hedgerow.support.checks import Floats


def rounding_of(values: Floats) -> Floats:
    """For each column, the most that rounding can have moved a value."""
    slack = 1e-6 * np.fmax.reduce(np.abs(values), initial=0)  # single precision
    half_units = np.zeros(values.shape[1])
    for digits in range(6, -1, -1):
        half_units[~(np.abs(values.round(digits) - values) > 1e-9).any(axis=0)] = 0.5 / 10**digits
    return half_units + slack  # type: ignore[no-any-return]


def reproduces(statistic: Floats, column: Floats, rounding: float) -> bool:
    """It must match far more closely than the statistic can be foretold from its own past, which a model may know."""
    past = np.stack([np.roll(statistic, 1), np.roll(statistic, 2), np.ones(len(statistic))], axis=1)[2:]
    statistic, gaps = statistic[2:], np.abs(statistic - column)[2:]
    rows = ~np.isnan(gaps + past.sum(axis=1))
    matches = rows & (gaps <= rounding)
    past, statistic = past[matches], statistic[matches]
    if (np.abs(statistic - past[:, 0]) > rounding).sum() < ENOUGH_ROWS or matches.sum() < 0.95 * rows.sum():
        return False
    surprises = np.abs(statistic - past @ np.linalg.lstsq(past, statistic)[0])
    return bool(3 * gaps[matches].mean() + 1e-9 * np.abs(statistic).max() < surprises.mean())
