"""Targets and losses of supervised examples."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.learners.core.rows import as_array, one_row
from hedgerow.support.checks import LARGEST, Floats, as_floats, require_finite

_PLAIN = (float, int)
_LABELS = "logistic loss takes the labels 0 and 1"


def as_target(value: Any, logistic: bool) -> float:
    """One outcome or label."""
    if isinstance(value, _PLAIN) and -LARGEST <= value <= LARGEST:
        target = float(value)
    else:
        target = float(require_finite(one_row(value, "y", 1).reshape(()), "y"))
    if logistic and target not in (0, 1):
        raise ValueError(f"y is {target:g}; {_LABELS}")
    return target


def as_targets(values: ArrayLike, count: int, logistic: bool) -> Floats:
    """One outcome or label for each of `count` rows."""
    array = as_array(values, "y")
    targets = require_finite(as_floats(array[:, 0] if array.shape[1:] == (1,) else array, "y", (count,)), "y")
    if logistic and (invalid := (targets != 0) & (targets != 1)).any():
        row = invalid.argmax()
        raise ValueError(f"y[{row}] is {targets[row]:g}; {_LABELS}")
    return targets


def probabilities(scores: Floats) -> Floats:
    """1/(1 + exp(−score))."""
    chances: Floats = 1 / (1 + np.exp(np.minimum(-scores, 700.0)))
    return chances


def logistic_losses(scores: Floats, labels: Floats) -> Floats:
    """−ln of the probability given to each label."""
    losses: Floats = np.maximum(scores * (1 - 2 * labels), 0.0) + np.log1p(np.exp(-np.abs(scores)))
    return losses
