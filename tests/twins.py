"""Slow versions of the potentials and learners, written straight from the formulas."""

import math

import numpy as np
from scipy import integrate, optimize, special, stats

import hedgerow as hr


class _ExcessWeibull:
    def __init__(self, k):
        self.k = k

    def logsf(self, z):
        return 1 - (1 + z) ** self.k

    def logcdf(self, z):
        return np.log1p(-np.exp(self.logsf(z)))

    def logpdf(self, z):
        return math.log(self.k) + (self.k - 1) * np.log1p(z) + self.logsf(z)

    def isf(self, q):
        return (1 - np.log(q)) ** (1 / self.k) - 1

    def ppf(self, p):
        return np.expm1(np.log1p(-np.log1p(-p)) / self.k)


def noise_law(potential, experts):
    shape = getattr(potential, "shape", None) or 2 + math.log(experts)
    return {
        hr.Gumbel: stats.gumbel_r,
        hr.Gamma: lambda: stats.gamma(shape),
        hr.Weibull: lambda: _ExcessWeibull(shape),
        hr.Frechet: lambda: stats.invweibull(shape),
        hr.Pareto: lambda: stats.pareto(shape),
        hr.Gaussian: stats.norm,
        hr.Laplace: stats.laplace,
    }[type(potential)]()


def _panels(law, lags, kinked):
    """Gauss–Legendre nodes and weights on some hundreds of short panels, which end at every kink."""
    tails = np.exp(-np.arange(1, 70, 0.4))
    edges = np.concatenate([law.ppf(tails), law.isf(tails), law.ppf(np.linspace(0.3, 0.7, 9))])
    if kinked:
        edges = np.concatenate([edges, -np.sort(lags)[:100][np.sort(lags)[:100] < 60]])
    if isinstance(law, _ExcessWeibull):  # its quantiles can be orders of magnitude apart
        edges = np.concatenate([edges, np.geomspace(0.1, edges.max(), 600)])
    edges = np.unique(edges)
    points, weights = special.roots_legendre(12)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + points)).ravel(), (half * weights).ravel()


def perturbed(potential, lags):
    """Value and probabilities at scale 1, for lags whose least is 0."""
    law = noise_law(potential, len(lags))
    nodes, weights = _panels(law, lags, isinstance(potential, hr.Laplace))
    distinct, where, counts = np.unique(lags, return_inverse=True, return_counts=True)
    with np.errstate(all="ignore"):
        points = nodes[:, None] + distinct
        log_cdf = np.maximum(law.logcdf(points), -1e4)
        log_all, log_tied = log_cdf @ counts, len(lags) * log_cdf[:, 0]
        probabilities = weights @ np.nan_to_num(np.exp(law.logpdf(points) + log_all[:, None] - log_cdf))
    return weights @ (np.expm1(log_all) - np.expm1(log_tied)), probabilities[where]


def regularized(potential, lags):
    count = len(lags)
    if isinstance(potential, hr.Shannon | hr.Gumbel):
        return math.log(count) - special.logsumexp(-lags), special.softmax(-lags)
    if isinstance(potential, hr.LogBarrier):
        leader, cost, low, high = lambda x: 1 / (lags + x), lambda p: -np.log(p).sum(), 0.5, count + 1
    else:
        a = potential.alpha
        leader, cost = lambda x: ((1 - a) / a * (lags + x)) ** (-1 / (1 - a)), lambda p: -(p**a).sum() / (1 - a)
        low, high = a / (1 - a) * 0.999, a / (1 - a) * (count + 1) ** (1 - a)
    p = leader(optimize.brentq(lambda x: leader(x).sum() - 1, low, high, xtol=1e-18, rtol=1e-15))
    return p @ lags + cost(p) - cost(np.full(count, 1 / count)), p


def evaluate(potential, losses, scale=1.0):
    losses = np.asarray(losses, dtype=float)
    lags = (losses - losses.min()) / scale
    closed = isinstance(potential, hr.Shannon | hr.Gumbel | hr.Tsallis | hr.LogBarrier)
    value, probabilities = (regularized if closed else perturbed)(potential, lags)
    return losses.min() + scale * value, probabilities


def reach(potential, experts):
    """E max Z − E Z."""
    law = noise_law(potential, experts)
    size = lambda e: law.isf(math.exp(-e)) * (experts * (-math.expm1(-e)) ** (experts - 1) - 1) * math.exp(-e)  # noqa: E731
    return integrate.quad(size, 0, 600, points=[0.7, 5, 20, 80], limit=200)[0]


def experts(potential, losses, scale=None, awake=None, discount=1.0):
    """Algorithm 2, with the gap rule if no scale is given. Returns each round's weights, and the cumulative gap.

    It takes the potential's values from the package, which other tests check against the twins above.
    """
    count = losses.shape[1]
    awake = np.ones(losses.shape, dtype=bool) if awake is None else awake

    def smoothed(totals, eta):
        leaders = totals == totals.min()
        return potential.evaluate(totals, eta) if eta else (totals.min(), leaders / leaders.sum())

    totals, gaps, played = np.zeros(count), 0.0, []
    for row, flags in zip(losses, awake, strict=True):
        eta = scale or gaps / potential.constants(count).reach
        p = smoothed(totals, eta)[1] * flags
        played.append(p / p.sum())
        own = played[-1][flags] @ row[flags]
        totals, gaps, eta = discount * totals, discount * gaps, eta if scale else discount * eta
        after = totals + np.where(flags, row, own)
        gaps += own - (smoothed(after, eta)[0] - smoothed(totals, eta)[0])
        totals = after
    return np.array(played), gaps
