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
    """The weights on the simplex that minimise w' · products · w."""
    from scipy.optimize import nnls  # slow to import, and `combine` itself does not need it

    sizes = np.sqrt(products.diagonal())
    if not sizes.all():
        return np.asarray(1.0 * (np.arange(len(sizes)) == sizes.argmin()))
    # The point of the errors' hull that is nearest to 0 is a multiple of this non-negative fit.
    values, vectors = np.linalg.eigh(products / np.outer(sizes, sizes))
    relative = sizes.min() / sizes
    system = np.vstack([np.sqrt(np.maximum(values, 0))[:, None] * vectors.T, relative])
    weights = nnls(system, np.append(np.zeros(len(sizes)), 1.0), maxiter=100 * len(sizes))[0] * relative
    return np.asarray(weights / weights.sum())
