"""Parts as a user would write them, and the built-in domains as SciPy sees them."""

import numpy as np
from scipy.special import softmax, xlogy

import hedgerow as hr

DIAMOND = [(0, 1), (0, 2), (1, 3), (2, 3), (1, 2), (0, 3)]
TWO_WAY = [*DIAMOND, (2, 1)]


class Disc(hr.Domain):
    """The unit ball."""

    diameter = 2.0

    def __init__(self, dim):
        self.dim = dim

    def __repr__(self):
        return "Disc"

    def project(self, point):
        return point / max(1.0, np.linalg.norm(point))

    def minimise(self, direction):
        return -direction / np.linalg.norm(direction)


class Weighted(hr.Regularizer):
    """A quadratic on the unit ball in three dimensions, left to the solver."""

    weights, spread = np.array([1.0, 4.0, 9.0]), 4.5

    def value(self, point):
        return self.weights @ point**2 / 2

    def gradient(self, point):
        return self.weights * point

    def dual_norm(self, gradient):
        return np.sqrt(gradient**2 @ (1 / self.weights))


class Entropy(hr.Regularizer):
    """On the simplex in three dimensions, with its leader in closed form."""

    spread = np.log(3)

    def value(self, point):
        return xlogy(point, point).sum()

    def gradient(self, point):
        return np.log(point) + 1

    def dual_norm(self, gradient):
        return np.abs(gradient).max()

    def leader(self, cumulative, scale, domain, start):
        return softmax(-cumulative / scale)


def square_loss(point, x, y):
    return (x @ point - y) ** 2, 2 * (x @ point - y) * x


def small_domains(dim):
    low = np.resize([-1.0, 0.5, -2.0, 0.25], dim)
    return [hr.Ball(dim, 2.0), hr.Box(low, low + np.resize([2.0, 1.0, 3.0, 0.0], dim)), hr.Simplex(dim)]


def constraints_of(domain):
    """Arguments for `scipy.optimize.minimize`."""
    options = {"method": "SLSQP", "options": {"ftol": 1e-14, "maxiter": 500}}
    if isinstance(domain, hr.Box):
        return {"bounds": domain.limits.T, **options}
    if isinstance(domain, hr.Simplex):
        return {"bounds": domain.limits.T, "constraints": [{"type": "eq", "fun": lambda w: w.sum() - 1}], **options}
    return {"constraints": [{"type": "ineq", "fun": lambda w: domain.diameter**2 / 4 - w @ w}], **options}
