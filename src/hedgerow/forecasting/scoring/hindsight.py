"""What can be said once a run is over: which values look mistyped, and which fixed mixture would have been best."""

from __future__ import annotations

import numpy as np

from hedgerow.forecasting.inputs.entries import Entries, column_of
from hedgerow.forecasting.inputs.roles import Roles
from hedgerow.forecasting.methods.mixers import CELLS_PER_CALL
from hedgerow.forecasting.scoring.ledger import Ledger
from hedgerow.forecasting.scoring.result import Suspect
from hedgerow.forecasting.scoring.tallies import MOST_SUSPECTS, add_products, mark_suspects
from hedgerow.support.checks import Floats, Integers

MOST_MIXED = 200
"""The best fixed mixture is sought among at most this many experts; its cost grows as their square."""
MOST_LISTED = 1000
_ROWS_PER_BLOCK = 224  # a power of two would map every expert's errors to the same lines of the cache


def suspects_among(entries: Entries, rows: Integers, groups: Integers, ledger: Ledger, roles: Roles) -> list[Suspect]:
    """The values that stand far apart in the given entries, which are sorted by group."""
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
    """The weights on the simplex that minimise w' · products · w, by Wolfe's method for the nearest point.

    Importing SciPy's solver would take longer than combining most tables does.
    """
    sizes, weights = np.sqrt(products.diagonal()), np.zeros(len(products))
    weights[sizes.argmin()] = 1.0
    for _ in range(20 * len(products)):
        slopes = products @ weights
        total = weights @ slopes
        if total <= 1e-15 * sizes.min() ** 2:
            break
        gains = (total - slopes) / sizes
        if gains.max() <= 1e-10 * np.sqrt(total):
            break
        active = np.union1d(np.flatnonzero(weights), gains.argmax())
        while True:  # towards the best affine mixture of the active experts, dropping any whose weight reaches 0
            unit = sizes.min() / sizes[active]
            system = products[np.ix_(active, active)] / np.outer(sizes[active], sizes[active]) + np.outer(unit, unit)
            target = np.linalg.solve(system + 1e-14 * np.eye(len(unit)), unit) * unit
            target, now = target / target.sum(), weights[active]
            if target.min() >= 0:
                weights[active] = target
                break
            room = np.divide(now, now - target, out=np.full(len(now), np.inf), where=target < 0)
            weights[active] = np.maximum(now + room.min() * (target - now), 0)
            weights[active[room.argmin()]] = 0.0
            active = np.delete(active, room.argmin())
    return weights
