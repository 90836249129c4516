"""Targets and losses of supervised examples."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgerow.support.checks import LARGEST, Floats, as_floats, as_number, require_finite

_LABELS = "logistic loss takes the labels 0 and 1"


def as_target(value: Any, logistic: bool) -> float:
    """One outcome or label."""
    target = float(value) if isinstance(value, float | int) and -LARGEST <= value <= LARGEST else as_number(value, "y")
    if logistic and target not in (0, 1):
        raise ValueError(f"y is {target:g}; {_LABELS}")
    return target


def as_targets(values: ArrayLike, count: int, logistic: bool) -> Floats:
    """One outcome or label for each of `count` rows."""
    targets = require_finite(as_floats(values, "y", (count,)), "y")
    if logistic:
        for row in np.flatnonzero((targets != 0) & (targets != 1)):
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
