"""What a method promises in advance about Σ slope · (prediction − x_i), which bounds the regret.

Each proof needs every outcome to be learnt by the very weights that forecast it. A method's kernel therefore marks a
group as `UNPROVEN` when another outcome came in between.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hedgerow.forecasting.methods import mlpol
from hedgerow.forecasting.methods.events import UNPROVEN
from hedgerow.forecasting.methods.mixers import Mixers
from hedgerow.support.checks import Floats


def mlpol_guarantees(variances: Floats, scalars: Floats) -> Floats:
    """For each group, √(max V + B) · (√A + J √(N/2)), with A = (2 / ln 3) Σ_i ln((V_i + B) / B_1).

    Let Φ = Σ_i max(R_i, 0)² / (V_i + B). The weights make Σ w_i r_i = 0, so a round adds at most Σ_i r_i² / (V_i + B)
    to Φ. Unless B more than doubles, each of those terms x is at most 2, and so at most (2 / ln 3) ln(1 + x); they sum
    to at most A. In each of the J other rounds the triangle inequality raises √Φ by at most √(N/2).
    """
    largest, first = (scalars[:, at, None] + mlpol.TINY for at in (mlpol.LARGEST, mlpol.FIRST_LARGEST))
    steady = 2 / math.log(3) * np.sum(np.log(variances + largest) - np.log(first), axis=1, where=variances > 0)
    jumps = scalars[:, mlpol.JUMPS] * np.sqrt(np.count_nonzero(variances, axis=1) / 2)
    width: Floats = np.sqrt(variances.max(axis=1, initial=0.0) + scalars[:, mlpol.LARGEST])
    return width * (np.sqrt(steady) + jumps)  # type: ignore[no-any-return]


def penalty_and_guarantees(mixers: Mixers) -> tuple[float, Floats | None]:
    """The part of the bound that smoothing costs, and each group's guarantee if all have one."""
    if mixers.method == "auto":
        return 0.0, None
    proven = not mixers.scalars[:, UNPROVEN].any()
    if mixers.method == "mlpol":
        return 0.0, mlpol_guarantees(mixers.lanes[:, 1], mixers.scalars) if proven else None

    from hedgerow.forecasting.methods import smoothed_kernels as kernels  # the other methods need not wait for SciPy
    from hedgerow.learners.experts.bounds import Seen, self_tuned_guarantee

    states = mixers.scalars.ravel().view(kernels.STATE)
    regrets = states["own_loss"] - states["least_loss"]
    penalty = float(np.maximum(states["relative_value"] + regrets, 0).sum())
    if not proven:
        return penalty, None
    tallies = (states["learnt"], np.maximum(states["excess"] - regrets, 0), *(states[name] for name in kernels.RANGES))
    members = np.count_nonzero(mixers.lanes[:, kernels.KNOWN], axis=1)
    each: list[Any] = [
        self_tuned_guarantee(mixers.method, experts, Seen(*seen)) if experts else 0.0
        for experts, *seen in zip(members.tolist(), *(column.tolist() for column in tallies), strict=True)
    ]
    return penalty, None if None in each else np.array(each, dtype=np.float64)
