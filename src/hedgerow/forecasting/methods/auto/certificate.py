"""The default method's certificate, from the safety net's sums."""

from __future__ import annotations

import numpy as np

from hedgerow.forecasting.methods.auto.constants import PATIENCE
from hedgerow.forecasting.methods.auto.state import COVERED, EXCUSED, MET, State
from hedgerow.forecasting.methods.bounds import ROUNDING, Bounds

OLDER_ROWS = " Rows learnt by an earlier release count as chosen elsewhere, and not against the median."


def bounds_of(state: State, rounds: int, loss: str, shape: str, has_older_rows: bool) -> Bounds:
    """For each series: regret = max R, bound = ‖R₊‖, and guarantee = (1 + PATIENCE) √Q + X."""
    regrets, met = state.rivals[:, COVERED] + state.rivals[:, EXCUSED], state.rivals[:, MET] > 0
    largest = np.where(met.any(axis=1), np.max(regrets, axis=1, where=met, initial=-np.inf), 0.0)
    norms = np.hypot.reduce(np.maximum(regrets, 0), axis=1)
    promised = (1 + PATIENCE) * np.sqrt(state.series["variance"]) + state.series["excused"]

    over = {"points": "", "classes": " over the classes"}.get(shape, " over the levels")
    claim = (
        f"In total {loss} loss{over}, on the forecasts as issued and the outcomes as learnt. The regret is against the "
        "best of the models, each on its own rows, their median and their mean. The guarantee holds in advance, under "
        "any delay, for all data whose rows have regrets of these sizes. It includes in full any regret against a "
        "forecast left out as wild, and on rows whose forecast was chosen elsewhere."
    )
    if shape == "classes":
        claim += " Each rival's probabilities are scaled to sum to 1."
    if shape == "intervals":
        claim += " A rival gives its point forecast at every level."
    if has_older_rows:
        claim += OLDER_ROWS
    return Bounds(rounds, largest, norms, np.zeros(len(norms)), promised * (1 + ROUNDING), claim, "series")
