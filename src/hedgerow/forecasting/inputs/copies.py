"""Rows that repeat another row, or that hold a quantile which nobody asked for."""

from __future__ import annotations

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.chronology import in_repeated_hour
from hedgerow.forecasting.inputs.keys import Keys
from hedgerow.forecasting.inputs.labels import TELL_APART, count_distinct, first_rows
from hedgerow.forecasting.inputs.long import places_of
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.support.checks import Integers
from hedgerow.tables.cells import refuse_first


def without_copies(
    keys: Keys, forecasts: pl.DataFrame, roles: Roles, ignored: pl.DataFrame
) -> tuple[Integers | None, Integers, int]:
    """The rows to keep, or `None` for all; each row's place among them; and how many were copies.

    Where the table has cutoffs, a copy counts once and a conflict is refused. Rows of other levels are left out.
    """
    frame, places, copies = keys.frame, np.arange(keys.frame.height), 0
    kept = None
    identity = [*frame.drop("known", "arrives", "horizon", strict=False), *ignored.select(~pl.selectors.float())]
    if "cutoff" in frame.columns and count_distinct(identity) < frame.height:
        first = first_rows(identity)
        values = [*keys.outcomes, *forecasts]
        differs = pl.select(pl.any_horizontal(column.gather(first).ne_missing(column) for column in values)).to_series()
        apart = differs & (frame["cutoff"].is_null() | in_repeated_hour(frame["time"]))
        shared = " and ".join(name for name in ("series", "time", "cutoff", "level") if name in frame.columns)
        problem = f"an earlier row has the same {shared}, but other values; {TELL_APART}"
        refuse_first(differs & ~apart, frame["time"].alias(roles.time or ""), problem)
        kept, places = places_of(pl.Series(places, dtype=first.dtype).zip_with(apart, first))
        copies = frame.height - len(kept)
    if roles.level and len(roles.quantile_experts) < frame["level"].n_unique():
        kept = np.arange(frame.height) if kept is None else kept
        wanted = frame["level"].gather(kept).is_in([round(level, 10) for level in roles.quantile_experts]).to_numpy()
        kept, places = kept[wanted], np.where(wanted, wanted.cumsum() - 1, -1)[places]
    return kept, places, copies
