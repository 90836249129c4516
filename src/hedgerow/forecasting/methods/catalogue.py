"""From what a caller types to a loss and a method."""

from __future__ import annotations

import re
from typing import Any

from hedgerow.forecasting.methods.auto.method import Auto
from hedgerow.forecasting.methods.losses import LOSSES
from hedgerow.forecasting.methods.method import Method
from hedgerow.forecasting.methods.mlpol import MLpol
from hedgerow.forecasting.methods.smoothed import Smoothed
from hedgerow.support.checks import as_number, one_of

NAMES = ("auto", "mlpol")


def as_loss(loss: str) -> tuple[str, float]:
    """A loss's name and its quantile level, which is 0.5 unless spelt out as in "pinball_0.9"."""
    if isinstance(loss, str) and (spelt := re.fullmatch(r"(?i)pinball[ _:(]?(\d*\.?\d+(e-\d+)?)\)?", loss)):
        return "pinball", as_number(float(spelt[1]), "the quantile level", above=0, below=1)
    return one_of(loss, "loss", LOSSES), 0.5


def as_method(method: Any) -> Any:
    """One of `NAMES`, or a potential."""
    if isinstance(method, str) and method.lower() in NAMES:
        return method.lower()
    from hedgerow.potentials.catalogue import POTENTIALS, as_potential, find_potential  # loads SciPy

    if isinstance(method, str) and find_potential(method) is None:
        one_of(method, "method", [*NAMES, *POTENTIALS])
    return as_potential(method)


def method_name(method: Any) -> str:
    """A checked method as a user would type it."""
    if isinstance(method, str):
        return method
    from hedgerow.potentials.catalogue import POTENTIALS

    return next((name for name, potential in POTENTIALS.items() if potential == method), repr(method))


def new_method(method: Any, loss: str, pool: bool | None = None) -> Method:
    """Learners with no groups and no experts yet."""
    method = as_method(method)
    if method == "auto":
        return Auto(loss, "points", pool)
    return MLpol(loss) if method == "mlpol" else Smoothed(loss, method)
