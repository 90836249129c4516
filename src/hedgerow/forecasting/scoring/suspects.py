"""Which values of a table look mistyped."""

from __future__ import annotations

import numpy as np

from hedgerow.forecasting.inputs.entries import Entries, column_of
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.scoring.result import Suspect
from hedgerow.forecasting.scoring.suspects_kernels import MOST_SUSPECTS, mark_suspects
from hedgerow.support.checks import Floats, Integers
from hedgerow.support.ordering import is_sorted

MOST_LISTED = 1000


def suspects_among(
    entries: Entries, rows: Integers, groups: Integers, yardsticks: Floats, roles: Roles
) -> list[Suspect]:
    """The values that stand far apart in the given entries, which are in issuing order. `yardsticks` takes them in."""
    if not is_sorted(own := groups[rows]):
        rows = rows[np.argsort(own, kind="stable")]
    spans, marked = np.empty(len(rows)), np.empty(len(rows), dtype=np.bool_)
    widest = np.empty(MOST_SUSPECTS + 1)
    mark_suspects(rows, groups, entries.forecasts, entries.outcomes, yardsticks, spans, widest, marked)
    found = {}
    for entry in np.sort(rows[marked])[:MOST_LISTED].tolist():
        values = np.append(entries.forecasts[entry], entries.outcomes[entry])
        known = values[~np.isnan(values)]
        middle = float(np.median(known) if len(known) > 2 else known[np.abs(known).argmin()])
        at, key = int(np.nanargmax(np.abs(values - middle))), entries.keys.row(entry, named=True)
        column = column_of(roles, key.get("level"), entries.experts[at]) if at < len(values) - 1 else roles.target
        found[key["row"], column] = Suspect(row=key["row"], column=column, value=float(values[at]), expected=middle)
    return [found[place] for place in sorted(found)]
