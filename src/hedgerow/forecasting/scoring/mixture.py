"""The fixed mixture of the experts that would have been best under square loss."""

from __future__ import annotations

import numpy as np

from hedgerow.support.checks import Flags, Floats, Integers

MOST_MIXED = 200
"""The best fixed mixture is sought among at most this many experts; its cost grows as their square."""
_PRODUCTS_PER_STEP = 250_000
"""For more, BLAS starts threads, which on a busy machine spin for a hundred times longer than the work takes."""
_RIDGE = 1e-14
"""About the rounding in the products. It keeps twin experts from making a system singular."""
_STEPS_PER_EXPERT = 5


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
    sizes = np.sqrt(products.diagonal())
    if not sizes.all():
        return np.asarray(1.0 * (np.arange(len(sizes)) == sizes.argmin()))
    # The point of the errors' hull that is nearest to 0 is a multiple of this non-negative fit.
    relative = sizes.min() / sizes
    weights = _non_negative_fit(products / np.outer(sizes, sizes) + np.outer(relative, relative), relative) * relative
    return np.asarray(weights / weights.sum())


def _non_negative_fit(gram: Floats, moments: Floats) -> Floats:
    """The x ≥ 0 that minimises x' · gram · x − 2 moments · x, by Lawson and Hanson's active set.

    SciPy's `nnls` takes longer to import than most tables take to combine.
    """
    gram = gram + _RIDGE * np.eye(len(gram))
    x = np.zeros(len(gram))
    for _ in range(_STEPS_PER_EXPERT * len(x)):
        descent = np.where(x > 0, 0.0, moments - gram @ x)
        if descent.max() <= _RIDGE * x.sum():
            break
        free = x > 0
        free[descent.argmax()] = True
        x = _fit_of_free(gram, moments, x, free)
    return x


def _fit_of_free(gram: Floats, moments: Floats, x: Floats, free: Flags) -> Floats:
    """Move from x towards the best fit of the free entries, and fix at 0 each that gets there on the way."""
    while True:
        best = np.zeros(len(x))
        best[free] = np.linalg.solve(gram[free][:, free], moments[free])
        negative = np.flatnonzero(best < 0)
        if not len(negative):
            return best
        steps = x[negative] / (x[negative] - best[negative])
        x = np.maximum(x + steps.min() * (best - x), 0.0)
        free[negative[steps.argmin()]] = False
