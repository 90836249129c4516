"""The fixed mixture of the experts that would have been best under square loss."""

from __future__ import annotations

import numpy as np

from hedgerow.support.checks import Floats, Integers

MOST_MIXED = 200
"""The best fixed mixture is sought among at most this many experts; its cost grows as their square."""
_PRODUCTS_PER_STEP = 250_000
"""For more, BLAS starts threads, which on a busy machine spin for a hundred times longer than the work takes."""


def error_products(forecasts: Floats, outcomes: Floats, rows: Integers) -> Floats | None:
    """Σ (x_i − y)(x_j − y) over these rows; `None` if they have gaps or too many experts."""
    experts = forecasts.shape[1]
    if not 0 < experts <= MOST_MIXED:
        return None
    products, size = np.zeros((experts, experts)), max(32, _PRODUCTS_PER_STEP // experts**2)
    for first in range(0, len(rows), size):
        own = rows[first : first + size]
        errors = forecasts.take(own, axis=0) - outcomes[own, None]
        products += errors.T @ errors
        if np.isnan(products.trace()):
            return None
    return products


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
