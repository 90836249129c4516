"""What can be said once a run is over: which values look mistyped, and which fixed mixture would have been best."""

from __future__ import annotations

import numpy as np

from hedgerow.forecasting.inputs.entries import Entries, column_of
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.methods.method import CELLS_PER_CALL
from hedgerow.forecasting.scoring.ledger import Ledger
from hedgerow.forecasting.scoring.result import Suspect
from hedgerow.forecasting.scoring.tallies import MOST_SUSPECTS, add_products, mark_suspects
from hedgerow.support.checks import Floats, Integers

MOST_MIXED = 200
"""The best fixed mixture is sought among at most this many experts; its cost grows as their square."""
MOST_LISTED = 1000
_ROWS_PER_BLOCK = 224  # a power of two would map every expert's errors to the same lines of the cache


def suspects_among(entries: Entries, rows: Integers, groups: Integers, ledger: Ledger, roles: Roles) -> list[Suspect]:
    """The values that stand far apart in the given entries, which are in issuing order."""
    if (np.diff(own := groups[rows]) < 0).any():
        rows = rows[np.argsort(own, kind="stable")]
    spans, marked = np.empty(len(rows)), np.empty(len(rows), dtype=np.bool_)
    scratch = np.empty(MOST_SUSPECTS + 1)
    mark_suspects(rows, groups, entries.forecasts, entries.outcomes, ledger.totals, spans, scratch, marked)
    found = {}
    for entry in np.sort(rows[marked])[:MOST_LISTED].tolist():
        values = np.append(entries.forecasts[entry], entries.outcomes[entry])
        known = values[~np.isnan(values)]
        middle = float(np.median(known) if len(known) > 2 else known[np.abs(known).argmin()])
        at, key = int(np.nanargmax(np.abs(values - middle))), entries.keys.row(entry, named=True)
        column = column_of(roles, key.get("level"), entries.experts[at]) if at < len(values) - 1 else roles.target
        found[key["row"], column] = Suspect(row=key["row"], column=column, value=float(values[at]), expected=middle)
    return [found[place] for place in sorted(found)]


def error_products(entries: Entries) -> Floats | None:
    """Σ_t (x_i − y)(x_j − y) over the entries with an outcome; `None` if they have gaps or too many experts."""
    experts = len(entries.experts)
    if experts > MOST_MIXED:
        return None
    products, errors = np.zeros((experts, experts)), np.empty((experts, _ROWS_PER_BLOCK))
    rows, size = np.flatnonzero(entries.has_forecast & ~np.isnan(entries.outcomes)), CELLS_PER_CALL // experts
    for first in range(0, len(rows), size):
        add_products(rows[first : first + size], entries.forecasts, entries.outcomes, errors, products)
        if np.isnan(products.trace()):
            return None
    return products + np.tril(products, -1).T


def best_mixture(products: Floats) -> Floats:
    """The weights on the simplex that minimise w' · products · w."""
    from scipy.optimize import nnls

    # With the errors scaled to length 1, the nearest point of their hull is a multiple of this non-negative fit.
    sizes = np.sqrt(products.diagonal())
    if not sizes.all():
        return np.asarray(1.0 * (np.arange(len(sizes)) == sizes.argmin()))
    values, vectors = np.linalg.eigh(products / np.outer(sizes, sizes))
    relative = sizes.min() / sizes
    system = np.vstack([np.sqrt(np.maximum(values, 0))[:, None] * vectors.T, relative])
    weights = nnls(system, np.append(np.zeros(len(sizes)), 1.0))[0] * relative
    return np.asarray(weights / weights.sum())
