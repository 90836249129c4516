"""Forecasting many rows with a learner that stands still, so that its weights are worked out only once."""

from __future__ import annotations

import numpy as np

from hedgerow.compiled.direct import Direct
from hedgerow.forecasting.methods import frozen_kernels
from hedgerow.forecasting.methods.auto import MEMBERS, NOTES
from hedgerow.forecasting.methods.events import ISSUE, KINDS
from hedgerow.forecasting.methods.mixers import CELLS_PER_CALL, Mixers
from hedgerow.support.checks import Floats

_ROWS_PER_BLOCK = 200
_issue_ordinary = Direct(frozen_kernels.issue_ordinary)


def predict_rows(mixers: Mixers, table: Floats) -> Floats:
    """What the first group would now issue for each row. Nothing shared is written, so threads may call it at once."""
    predictions, size = np.empty(len(table)), max(1, CELLS_PER_CALL // mixers.experts)
    auto = mixers.method == "auto"
    if auto:
        room = np.empty((3, mixers.experts)), np.empty(MEMBERS), np.empty((NOTES, _ROWS_PER_BLOCK))
    else:
        weights = mixers.explain(np.zeros((1, mixers.experts)))[0][0]
    for first in range(0, len(table), size):
        rows, issued = table[first : first + size], predictions[first : first + size]
        if auto:
            _issue_ordinary.call(rows, mixers.lanes[0], mixers.scalars[0], mixers.loss_code, *room, issued)
        else:
            np.einsum("ri,i->r", rows, weights, out=issued)
            if mixers.loss == "log":  # rounding must not take a probability past 1
                np.minimum(issued, 1.0, out=issued)
        # A row with a gap or a wild forecast has weights of its own.
        if len(others := np.flatnonzero(np.isnan(issued))):
            unused = np.zeros(len(rows))
            batch = mixers.batch(np.zeros(len(rows), np.int64), rows, unused, delayed=False)
            mixers.step(KINDS * others + ISSUE, batch._replace(predictions=issued))
    return predictions
