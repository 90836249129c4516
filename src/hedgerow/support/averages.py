"""Averages of rows that have gaps."""

from __future__ import annotations

import numpy as np

from hedgerow.support.checks import Floats


def median_and_mean(values: Floats) -> tuple[Floats, Floats]:
    """Of each row's values, which it reorders. NumPy's own `nanmedian` takes ten times as long."""
    values.sort(axis=1)  # gaps go last
    width = values.shape[1]
    if not np.isnan(values[:, -1]).any():
        return (values[:, (width - 1) // 2] + values[:, width // 2]) / 2, np.einsum("ij->i", values) / width
    present, rows = ~np.isnan(values), np.arange(len(values))
    counts = present.sum(axis=1)
    totals = np.where(present, values, 0.0).sum(axis=1)
    median = (values[rows, (counts - 1) // 2] + values[rows, counts // 2]) / 2
    return median, totals / np.where(counts, counts, np.nan)
