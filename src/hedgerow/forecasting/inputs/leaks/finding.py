"""Every test for a leak, each on the rows that it needs."""

from __future__ import annotations

import numpy as np
import polars as pl

from hedgerow.forecasting.inputs.leaks.blends import blends
from hedgerow.forecasting.inputs.leaks.own_rows import OF_OUTCOME, from_own_rows
from hedgerow.forecasting.inputs.leaks.windows import WIDEST, from_windows
from hedgerow.forecasting.inputs.samples import ENOUGH_ROWS, as_matrix, earliest_rows, rows_of_one_series


@np.errstate(all="ignore")
def leaking_columns(columns: pl.DataFrame, outcomes: pl.Series, keys: pl.DataFrame) -> dict[str, str]:
    """The reason for each, by the table's earliest rows and by those of one series."""
    early = earliest_rows(keys["time"], outcomes)
    if len(early) < ENOUGH_ROWS or not columns.width:
        return {}
    along = rows_of_one_series(keys, outcomes, early)
    along = along.filter(keys["time"][along].is_first_distinct()).head(2 * WIDEST)
    found = from_windows(columns.columns, as_matrix(columns, along), outcomes[along].to_numpy())
    values, observed = as_matrix(columns, early), outcomes[early].to_numpy()
    found |= from_own_rows(columns.columns, values, observed)
    blended = blends(columns.columns, values, observed, known=found.keys())
    return found | dict.fromkeys(blended, OF_OUTCOME)
